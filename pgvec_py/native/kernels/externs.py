"""The functions and variables of PostgreSQL and the C library that the native library uses."""

from pgvec_py.kernels.toolchain.abi import jit
from pgvec_py.native.kernels.foreign import function, load, symbol, text

BOOL = 8
INT = 32
FAILED = 2**INT - 1  # -1, as a function of INT bits returns it

# The C library.
access = function("access", INT)
atoi = function("atoi", INT)
close = function("close")
closedir = function("closedir")
dlsym = function("dlsym")
exit_at_once = symbol("_exit")
mkdir = function("mkdir")
on_exit = function("on_exit")
open_file = function("open", INT)
opendir = function("opendir")
read = function("read")
readdir = function("readdir")
rename = function("rename", INT)
sigsetjmp = function("__sigsetjmp", INT, returns_twice=True)
strlen = function("strlen")
strtol = function("strtol")
time = function("time")
unlink = function("unlink")
write = function("write")

# Processes and signals.
BackgroundWorkerInitializeConnectionByOid = function("BackgroundWorkerInitializeConnectionByOid")
BackgroundWorkerUnblockSignals = function("BackgroundWorkerUnblockSignals")
ConfigReloadPending = symbol("ConfigReloadPending")
InterruptPending = symbol("InterruptPending")
IsBinaryUpgrade = symbol("IsBinaryUpgrade")
MyLatch = symbol("MyLatch")
ProcessConfigFile = function("ProcessConfigFile")
ProcessInterrupts = function("ProcessInterrupts")
RecoveryInProgress = function("RecoveryInProgress", BOOL)
RegisterDynamicBackgroundWorker = function("RegisterDynamicBackgroundWorker", BOOL)
ResetLatch = function("ResetLatch")
ShutdownRequestPending = symbol("ShutdownRequestPending")
SignalHandlerForConfigReload = symbol("SignalHandlerForConfigReload")
SignalHandlerForShutdownRequest = symbol("SignalHandlerForShutdownRequest")
WaitLatch = function("WaitLatch")
before_shmem_exit = function("before_shmem_exit")
die = symbol("die")
pgstat_report_stat = function("pgstat_report_stat")

# Transactions and locks.
CheckForSerializableConflictIn = function("CheckForSerializableConflictIn")
CommitTransactionCommand = function("CommitTransactionCommand")
GetActiveSnapshot = function("GetActiveSnapshot")
GetCurrentTimestamp = function("GetCurrentTimestamp")
GetTopTransactionIdIfAny = function("GetTopTransactionIdIfAny", INT)
GetTransactionSnapshot = function("GetTransactionSnapshot")
IsTransactionBlock = function("IsTransactionBlock", BOOL)
LockAcquire = function("LockAcquire", INT)
LockHeldByMe = function("LockHeldByMe", BOOL)
LockRelease = function("LockRelease")
PopActiveSnapshot = function("PopActiveSnapshot")
PredicateLockRelation = function("PredicateLockRelation")
PushActiveSnapshot = function("PushActiveSnapshot")
SetCurrentStatementStartTimestamp = function("SetCurrentStatementStartTimestamp")
StartTransactionCommand = function("StartTransactionCommand")
XactIsoLevel = symbol("XactIsoLevel")
relation_close = function("relation_close")
relation_open = function("relation_open")

# Errors and memory.
CopyErrorData = function("CopyErrorData")
CurrentMemoryContext = symbol("CurrentMemoryContext")
FlushErrorState = function("FlushErrorState")
PG_exception_stack = symbol("PG_exception_stack")
PortalContext = symbol("PortalContext")
TopMemoryContext = symbol("TopMemoryContext")
error_context_stack = symbol("error_context_stack")

# The rest.
DatabasePath = symbol("DatabasePath")
DirectFunctionCall1Coll = function("DirectFunctionCall1Coll")
ExecVacuum = function("ExecVacuum")
GetConfigOption = function("GetConfigOption")
MyDatabaseId = symbol("MyDatabaseId")
OidFunctionCall0Coll = function("OidFunctionCall0Coll")
SetConfigOption = function("SetConfigOption")
SetUserIdAndSecContext = function("SetUserIdAndSecContext")
get_extension_oid = function("get_extension_oid", INT)
load_external_function = function("load_external_function")
make_parsestate = function("make_parsestate")
raw_parser = function("raw_parser")
regprocin = symbol("regprocin")
snprintf = function("pg_snprintf")


@jit
def major_version() -> int:
    return atoi(GetConfigOption(text("server_version_num"), 0, 0)) // 10000


@jit
def this_database() -> int:
    return int(load(MyDatabaseId(), 32))
