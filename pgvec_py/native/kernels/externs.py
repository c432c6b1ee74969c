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
memcmp = function("memcmp", INT)
memmove = function("memmove")
mkdir = function("mkdir")
on_exit = function("on_exit")
open_file = function("open", INT)
opendir = function("opendir")
read = function("read")
readdir = function("readdir")
rename = function("rename", INT)
sigsetjmp = function("__sigsetjmp", INT, returns_twice=True)
statx = function("statx", INT)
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
ActiveSnapshotSet = function("ActiveSnapshotSet", BOOL)
BeginInternalSubTransaction = function("BeginInternalSubTransaction")
GetTopFullTransactionIdIfAny = function("GetTopFullTransactionIdIfAny")
LockRelationOid = function("LockRelationOid")
ReadNextFullTransactionId = function("ReadNextFullTransactionId")
ReleaseCurrentSubTransaction = function("ReleaseCurrentSubTransaction")
RollbackAndReleaseCurrentSubTransaction = function("RollbackAndReleaseCurrentSubTransaction")
xactGetCommittedInvalidationMessages = function("xactGetCommittedInvalidationMessages")
CurrentResourceOwner = symbol("CurrentResourceOwner")
SharedInvalidMessageCounter = symbol("SharedInvalidMessageCounter")

# Statements, and the role and settings that they run with.
AtEOXact_GUC = function("AtEOXact_GUC")
GetUserIdAndSecContext = function("GetUserIdAndSecContext")
NewGUCNestLevel = function("NewGUCNestLevel", INT)
SPI_connect = function("SPI_connect")
SPI_execute_plan = function("SPI_execute_plan")
SPI_finish = function("SPI_finish")
SPI_getbinval = function("SPI_getbinval")
set_config_option = function("set_config_option")
SPI_processed = symbol("SPI_processed")
SPI_tuptable = symbol("SPI_tuptable")

# Errors and memory.
ReThrowError = function("ReThrowError")
CopyErrorData = function("CopyErrorData")
CurrentMemoryContext = symbol("CurrentMemoryContext")
FlushErrorState = function("FlushErrorState")
PG_exception_stack = symbol("PG_exception_stack")
PortalContext = symbol("PortalContext")
TopMemoryContext = symbol("TopMemoryContext")
error_context_stack = symbol("error_context_stack")
palloc = function("palloc")
palloc0 = function("palloc0")
pfree = function("pfree")

# Values.
DecrTupleDescRefCount = function("DecrTupleDescRefCount")
HeapTupleHeaderGetDatum = function("HeapTupleHeaderGetDatum")
OidInputFunctionCall = function("OidInputFunctionCall")
construct_array = function("construct_array")
cstring_to_text = function("cstring_to_text")
heap_form_tuple = function("heap_form_tuple")
lookup_rowtype_tupdesc = function("lookup_rowtype_tupdesc")
FunctionCall2Coll = function("FunctionCall2Coll")
appendBinaryStringInfo = function("appendBinaryStringInfo")
datumGetSize = function("datumGetSize")
deconstruct_array = function("deconstruct_array")
fmgr_info = function("fmgr_info")
get_base_element_type = function("get_base_element_type", INT)
get_fn_expr_argtype = function("get_fn_expr_argtype", INT)
get_typlenbyvalalign = function("get_typlenbyvalalign")
initStringInfo = function("initStringInfo")
pg_detoast_datum = function("pg_detoast_datum")
pq_begintypsend = function("pq_begintypsend")
pq_endtypsend = function("pq_endtypsend")
qsort_interruptible = function("qsort_interruptible")
text_to_cstring = function("text_to_cstring")

# Tables.
ScanKeyInit = function("ScanKeyInit")
get_namespace_oid = function("get_namespace_oid", INT)
get_relname_relid = function("get_relname_relid", INT)
heap_deform_tuple = function("heap_deform_tuple")
systable_beginscan = function("systable_beginscan")
systable_endscan = function("systable_endscan")
systable_getnext = function("systable_getnext")
table_close = function("table_close")
table_open = function("table_open")

# The rest.
DatabasePath = symbol("DatabasePath")
DirectFunctionCall1Coll = function("DirectFunctionCall1Coll")
ExecVacuum = function("ExecVacuum")
GetConfigOption = function("GetConfigOption")
MyDatabaseId = symbol("MyDatabaseId")
OidFunctionCall0Coll = function("OidFunctionCall0Coll")
SetConfigOption = function("SetConfigOption")
SetUserIdAndSecContext = function("SetUserIdAndSecContext")
find_rendezvous_variable = function("find_rendezvous_variable")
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
