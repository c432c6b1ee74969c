"""Where PostgreSQL keeps the fields that the native library touches. A test compares these with its headers."""

OLDEST = 15
NEWEST = 18

# The same in every version, in bytes.
ERROR_CODE = 48  # ErrorData.sqlerrcode
PLAN_OF_OBJECT = 16  # PLyPlanObject.plan
SNAPSHOT_XMAX = 8  # SnapshotData.xmax
SNAPSHOT_RUNNING = 16  # SnapshotData.xip
SNAPSHOT_COUNT = 24  # SnapshotData.xcnt
SNAPSHOT_IN_RECOVERY = 45  # SnapshotData.takenDuringRecovery
TUPLE_DATA = 16  # HeapTupleData.t_data
ARGUMENT_COUNT = 30  # FunctionCallInfoBaseData.nargs
RELATION_DESCRIPTION = 64  # RelationData.rd_att
SCAN_KEY_SIZE = 72  # sizeof(ScanKeyData)
FIRST_ARGUMENT = 32  # FunctionCallInfoBaseData.args
LIST_ELEMENTS = 16  # List.elements
RAW_STATEMENT = 8  # RawStmt.stmt
WORKER_TYPE = 96  # BackgroundWorker.bgw_type
WORKER_FLAGS = 192  # and then bgw_start_time and bgw_restart_time
WORKER_LIBRARY = 204
ENTRY_NAME = 19  # dirent.d_name

# By major version, from OLDEST on.
MAGIC_SIZE = (56, 56, 56, 72)  # sizeof(Pg_magic_struct)
WORKER_FUNCTION = (300, 300, 1228, 1228)  # BackgroundWorker.bgw_function_name
WORKER_ARGUMENT = (400, 400, 1328, 1328)  # BackgroundWorker.bgw_main_arg
