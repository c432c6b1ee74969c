"""The entry points of `pgvec.so`. PostgreSQL's errors may jump out of any but `guarded`, so no Python calls those."""

from pgvec_py.kernels.toolchain.abi import jit, kernel
from pgvec_py.native.kernels import externs as c
from pgvec_py.native.kernels import offsets as at
from pgvec_py.native.kernels import turns
from pgvec_py.native.kernels.foreign import call_at, load, static, store, text, zeroed
from pgvec_py.native.kernels.protocol import LEAVE, LIBRARY_PATH, NEVER, SHORTCUTS, VACUUM
from pgvec_py.native.kernels.values import pack_arguments

SECONDS_AFTER_FAILURE = 10  # until a worker that was ended or failed is replaced
LARGE_TRANSACTION = 1024  # logged rows, from which `server.maintenance.writers` decides whether the writer flushes
LOCK_TIMEOUT = "20ms"  # far below deadlock_timeout, so that the worker is always the one to give up
FUNCTION_INFO_BYTES = 128  # more than an FmgrInfo, whose first field is the function's address
SEARCH_CALL_BYTES = at.FIRST_ARGUMENT + 11 * 16  # a FunctionCallInfo with the arguments of pgvec._search
JUMP_BUFFER_BYTES = 512  # more than a sigjmp_buf
# To truncate a table that is in constant use, a vacuum would try for five seconds, and cancel searches on standbys.
VACUUM_SMALL_TABLES = "VACUUM (SKIP_LOCKED, TRUNCATE false) pgvec._changes, pgvec._segments, pgvec._indexes"
VACUUM_CHUNKS = "VACUUM (SKIP_LOCKED) pgvec._chunks"

# PostgreSQL's own numbers, from xact.h, lockdefs.h, block.h, guc.h, bgworker.h and pg_authid.dat.
SERIALIZABLE = 3
NO_LOCK = 0
ACCESS_SHARE = 1
NO_BLOCK = 2**32 - 1
SUPERUSER_SETTING = 5
OVERRIDE = 10
EVEN_IF_CLOSED_TO_CONNECTIONS = 1
BOOTSTRAP_SUPERUSER = 10

_magic = static("magic", max(at.MAGIC_SIZE))
_version_1 = static("version_1", 4)
_shortcuts = static("shortcuts", 8)
_in_python = static("in_python", 16)  # the oid of that function, and the count of invalidations at which it held
_transaction = static("transaction", 8)
_rows_logged = static("rows_logged", 8)  # by that transaction


@kernel
def magic() -> int:
    """Describes the server that the library suits. PostgreSQL refuses a library whose description is not its own."""
    version = min(max(c.major_version(), at.OLDEST), at.NEWEST)
    block = _magic()
    for place, value in enumerate((at.MAGIC_SIZE[version - at.OLDEST], 100 * version, 100, 32, 64, 1)):
        store(block + 4 * place, 32, value)
    c.snprintf(block + 24, 32, text("PostgreSQL"))
    return block


@kernel
def version_1() -> int:
    """Names the calling convention of the SQL functions here."""
    store(_version_1(), 32, 1)
    return _version_1()


@kernel
def wake(call: int) -> int:
    """Is pgvec._wake()."""
    return int(turns.ensure_worker())


@kernel
def pack(call: int) -> int:
    """Is pgvec._values(...)."""
    return pack_arguments(call)


@kernel
def search(call: int) -> int:
    """Is pgvec._search: a shortcut if Python has left one, and otherwise pgvec._search_in_python."""
    if not load(_shortcuts(), 64):
        store(_shortcuts(), 64, c.find_rendezvous_variable(text(SHORTCUTS)))
    table = load(load(_shortcuts(), 64), 64)
    result: int = call_at(load(table, 64), table, call) if table else 0
    if result:
        return result
    catalogs = load(c.SharedInvalidMessageCounter(), 64)
    if not load(_in_python(), 64) or load(_in_python() + 8, 64) != catalogs or c.GetTopTransactionIdIfAny():
        store(_in_python(), 64, c.DirectFunctionCall1Coll(c.regprocin(), 0, text("pgvec._search_in_python")))
        store(_in_python() + 8, 64, -1 if c.GetTopTransactionIdIfAny() else catalogs)
    function = zeroed(FUNCTION_INFO_BYTES)
    c.fmgr_info(load(_in_python(), 64), function)
    same_arguments = zeroed(SEARCH_CALL_BYTES)
    c.memmove(same_arguments, call, SEARCH_CALL_BYTES)
    store(same_arguments, 64, function)
    hits: int = call_at(load(function, 64), same_arguments)
    return hits


@kernel
def note_read(call: int) -> int:
    """Is pgvec._note_read(table)."""
    table = c.relation_open(load(call + at.FIRST_ARGUMENT, 32), ACCESS_SHARE)
    c.PredicateLockRelation(table, c.GetActiveSnapshot())
    c.relation_close(table, NO_LOCK)
    return 0


@kernel
def note_write(call: int) -> int:
    """Is pgvec._note_write(table)."""
    if load(c.XactIsoLevel(), 32) == SERIALIZABLE:
        table = c.relation_open(load(call + at.FIRST_ARGUMENT, 32), ACCESS_SHARE)
        c.CheckForSerializableConflictIn(table, 0, NO_BLOCK)
        c.relation_close(table, NO_LOCK)
    if load(_transaction(), 64) != c.GetTopTransactionIdIfAny():
        store(_transaction(), 64, c.GetTopTransactionIdIfAny())
        store(_rows_logged(), 64, 0)
    store(_rows_logged(), 64, load(_rows_logged(), 64) + 1)
    is_large = load(_rows_logged(), 64) > LARGE_TRANSACTION and c.IsTransactionBlock() != 0
    return int(not turns.ensure_worker() or is_large)


@kernel
def guarded(error: int, function: int, a: int, b: int, d: int, e: int, f: int, g: int, h: int) -> int:
    """Calls a function with seven arguments, as PG_TRY does. An error's data goes to `error`."""
    outer_handler = load(c.PG_exception_stack(), 64)
    outer_context = load(c.error_context_stack(), 64)
    memory = load(c.CurrentMemoryContext(), 64)
    handler = zeroed(JUMP_BUFFER_BYTES)
    if c.sigsetjmp(handler, 0):
        store(c.PG_exception_stack(), 64, outer_handler)
        store(c.error_context_stack(), 64, outer_context)
        store(c.CurrentMemoryContext(), 64, memory)
        store(error, 64, c.CopyErrorData())
        c.FlushErrorState()
        return 0
    store(c.PG_exception_stack(), 64, handler)
    result: int = call_at(function, a, b, d, e, f, g, h)
    store(c.PG_exception_stack(), 64, outer_handler)
    return result


@jit
def _set(name: int, value: int) -> None:
    if c.GetConfigOption(name, 1, 0):  # older versions lack some
        c.SetConfigOption(name, value, SUPERUSER_SETTING, OVERRIDE)


@jit
def _override_settings() -> None:
    """Undoes what the database's owner may have set for its sessions, before the first transaction."""
    c.SetUserIdAndSecContext(BOOTSTRAP_SUPERUSER, 0)
    _set(text("search_path"), text("pg_catalog, pg_temp"))
    _set(text("default_transaction_isolation"), text("read committed"))
    _set(text("default_transaction_read_only"), text("off"))
    _set(text("transaction_timeout"), text("0"))
    _set(text("exit_on_error"), text("off"))
    _set(text("vacuum_cost_delay"), text("0"))
    _set(text("synchronous_commit"), text("local"))
    _set(text("lock_timeout"), text(LOCK_TIMEOUT))


@jit
def _run_round(name: int, without_extension: int) -> int:
    """Calls one of the extension's functions in a transaction of its own."""
    c.SetCurrentStatementStartTimestamp()
    c.StartTransactionCommand()
    c.PushActiveSnapshot(c.GetTransactionSnapshot())
    result = without_extension
    if c.get_extension_oid(text("pgvec"), 1):  # or anyone could have made a function of that name
        result = c.OidFunctionCall0Coll(c.DirectFunctionCall1Coll(c.regprocin(), 0, name), 0)
    c.PopActiveSnapshot()
    c.CommitTransactionCommand()
    c.pgstat_report_stat(0)
    return result


@jit
def _parsed(sql: int) -> int:
    first = load(load(c.raw_parser(sql, 0) + at.LIST_ELEMENTS, 64), 64)
    return int(load(first + at.RAW_STATEMENT, 64))


@jit
def _vacuum(statement: int) -> None:
    """Runs VACUUM, which no function can, since it commits."""
    c.SetCurrentStatementStartTimestamp()
    c.StartTransactionCommand()
    store(c.PortalContext(), 64, load(c.TopMemoryContext(), 64))
    c.ExecVacuum(c.make_parsestate(0), statement, 1)
    store(c.PortalContext(), 64, 0)
    c.CommitTransactionCommand()


@jit
def _run_rounds(turn: int) -> None:
    """Calls pgvec._work until it says to leave. Between calls Python's lock is free, so that merges go on."""
    vacuums = _parsed(text(VACUUM_SMALL_TABLES)), _parsed(text(VACUUM_CHUNKS))
    while turn < turns.turn_count():  # which a reload may lower
        next_step = _run_round(text("pgvec._work"), LEAVE)
        if next_step == LEAVE:
            return
        python = call_at(c.dlsym(0, text("PyEval_SaveThread")))
        if next_step == VACUUM:
            c.pgstat_report_stat(1)  # or the deletions would be counted after the vacuum that removed them
            for statement in vacuums:
                _vacuum(statement)
        else:
            turns.pause(next_step)
        if load(c.InterruptPending(), 32):
            c.ProcessInterrupts()
        call_at(c.dlsym(0, text("PyEval_RestoreThread")), python)


@kernel
def work(database: int) -> int:
    """Is a worker's life."""
    turns.handle_signals(c.die())
    c.BackgroundWorkerInitializeConnectionByOid(database, 0, EVEN_IF_CLOSED_TO_CONNECTIONS)
    if not turns.take(turns.DATABASE, database):
        return 0
    turn = turns.take_turn()
    if turn == turns.NO_TURN:
        if turns.turn_count():
            turns.defer(0)
        return 0
    c.before_shmem_exit(c.load_external_function(text(LIBRARY_PATH), text("pgvec_door_at_exit"), 1, 0), 0)
    _override_settings()
    _run_rounds(turn)
    # A writer logs and then looks for this lock. So either it starts another worker, or this last look finds it.
    turns.release(turns.DATABASE, database)
    seconds = _run_round(text("pgvec._next_work"), NEVER)
    if seconds != NEVER:
        turns.defer(c.time(0) + seconds)
    turns.ensure_launcher()  # for other databases, whose launcher found no slot or met a restart
    return 0


@kernel
def at_exit(status: int) -> int:
    """Has a worker that did not leave by itself replaced."""
    if status & c.FAILED:
        turns.defer(c.time(0) + SECONDS_AFTER_FAILURE)
    c.on_exit(c.exit_at_once(), 0)  # ahead of libraries' destructors, which would pull the ground from under a merge
    return 0


@kernel
def launch() -> int:
    """Is the launcher's life."""
    turns.serve_queue()
    return 0


@kernel
def has_free_turn() -> int:
    """Tells whether a database that waits for a worker can have one. Call it through `guarded`."""
    return int(turns.has_free_turn())
