"""Starts workers: one for a database, and at most `pgvec.max_workers` for the server.

A worker holds two locks, its database's and a turn. SQL can take neither, so no role can pose as a worker. A database
that finds no free turn, or has work for later, leaves a file in the queue. While there are files, a launcher with no
connection and no Python starts their workers as they fall due.
"""

from pgvec_py.kernels.toolchain.abi import jit
from pgvec_py.native.kernels import externs as c
from pgvec_py.native.kernels import offsets as at
from pgvec_py.native.kernels.foreign import call_at, load, static, store, text, zeroed
from pgvec_py.native.kernels.protocol import CACHE, LIBRARY_PATH, QUEUE

DEFAULT_TURNS = 2
MOST_TURNS = 1024
NO_TURN = -1
LAUNCHING = f"{QUEUE}/launching"  # where a file of the queue lies while its worker is registered
RETRY_MICROSECONDS = 1_000_000  # before a backend starts another worker; every worker stays longer than this
LAUNCH_MILLISECONDS = 100  # for a new worker to take its turn
MOST_REFUSALS = 10  # of a slot, in a row, after which the launcher leaves: its own may be the only one
NAME_BYTES = 96
PATH_BYTES = 256
WORKER_BYTES = 2048  # more than any version's BackgroundWorker

# The kinds of lock.
DATABASE = 1
TURN = 2
LAUNCHER = 3
NEXT_TURN = 4  # which the launcher has while it waits, or busy databases would always be quicker to a free turn
OURS = int.from_bytes(b"pgvc")  # tells them from other extensions' locks

# PostgreSQL's own numbers, from lock.h, lockdefs.h, bgworker.h, latch.h, wait_event.h and guc.h; and those of Linux.
USER_LOCK = 9
USER_LOCK_METHOD = 2
SHARE = 5
EXCLUSIVE = 7
SHARED_MEMORY = 1
WITH_CONNECTION = 3
AFTER_RECOVERY = 2
NO_RESTART = -1
LATCH_TIMEOUT_OR_POSTMASTER_DEATH = 1 | 8 | 32
WAITING_IN_EXTENSION = 0x07000000
ON_RELOAD = 2
SIGHUP = 1
SIGTERM = 15
WRITE_OR_CREATE = 0o101

_next_try = static("next_try", 8)
_started = static("started", 8)
_refusals = static("refusals", 8)


@jit
def _fill_tag(tag: int, kind: int, number: int) -> int:
    store(tag, 32, OURS)
    store(tag + 4, 32, kind)
    store(tag + 8, 32, number)
    store(tag + 14, 8, USER_LOCK)
    store(tag + 15, 8, USER_LOCK_METHOD)
    return tag


@jit
def is_taken(kind: int, number: int) -> bool:
    """Tells whether another process has a lock."""
    tag = _fill_tag(zeroed(16), kind, number)
    if not c.LockAcquire(tag, SHARE, 1, 1):
        return True
    c.LockRelease(tag, SHARE, 1)
    return False


@jit
def take(kind: int, number: int) -> bool:
    """Takes a lock for the life of the process, unless another has taken it. One that only looks is waited out."""
    tag = _fill_tag(zeroed(16), kind, number)
    while not c.LockAcquire(tag, EXCLUSIVE, 1, 1):
        if is_taken(kind, number):
            return False
    return True


@jit
def release(kind: int, number: int) -> None:
    c.LockRelease(_fill_tag(zeroed(16), kind, number), EXCLUSIVE, 1)


@jit
def turn_count() -> int:
    setting = c.GetConfigOption(text("pgvec.max_workers"), 1, 0)
    if not setting or not ord("0") <= load(setting, 8) <= ord("9"):
        return DEFAULT_TURNS
    return min(c.atoi(setting), MOST_TURNS)


@jit
def has_free_turn() -> bool:
    for turn in range(turn_count()):
        if not is_taken(TURN, turn) and not c.LockHeldByMe(_fill_tag(zeroed(16), TURN, turn), EXCLUSIVE, 0):
            return True
    return False


@jit
def take_turn() -> int:
    for turn in range(turn_count()):
        if take(TURN, turn):
            return turn
    return NO_TURN


@jit
def _register(name: int, entry_point: int, flags: int, database: int) -> bool:
    """Asks the postmaster for a process. Returns false if `max_worker_processes` leaves no slot."""
    version = c.major_version() - at.OLDEST
    worker = zeroed(WORKER_BYTES)
    c.snprintf(worker, NAME_BYTES, name)
    c.snprintf(worker + at.WORKER_TYPE, NAME_BYTES, name)
    store(worker + at.WORKER_FLAGS, 32, flags)
    store(worker + at.WORKER_FLAGS + 4, 32, AFTER_RECOVERY)
    store(worker + at.WORKER_FLAGS + 8, 32, NO_RESTART)
    c.snprintf(worker + at.WORKER_LIBRARY, NAME_BYTES, text(LIBRARY_PATH))
    c.snprintf(worker + at.WORKER_FUNCTION[version], NAME_BYTES, entry_point)
    store(worker + at.WORKER_ARGUMENT[version], 64, database)
    return c.RegisterDynamicBackgroundWorker(worker, 0) != 0


@jit
def _start_worker(database: int) -> bool:
    return _register(text("pgvec worker"), text("pgvec_door_work"), WITH_CONNECTION, database)


@jit
def ensure_launcher() -> None:
    if not is_taken(LAUNCHER, 0):
        _register(text("pgvec launcher"), text("pgvec_door_launch"), SHARED_MEMORY, 0)


@jit
def defer(due: int) -> None:
    """Queues this database for a worker, at so many seconds since the epoch. The file names the database's folder."""
    c.mkdir(text(CACHE), 0o700)
    c.mkdir(text(QUEUE), 0o700)
    path = zeroed(PATH_BYTES)
    c.snprintf(path, PATH_BYTES, text("%s/%ld.%ld"), text(QUEUE), c.this_database(), due)
    file = c.open_file(path, WRITE_OR_CREATE, 0o600)
    if file == c.FAILED:
        return
    folder = load(c.DatabasePath(), 64)
    c.write(file, folder, c.strlen(folder))
    c.close(file)
    ensure_launcher()


@jit
def ensure_worker() -> bool:
    """Tells whether this database has a worker or is about to, after starting one if need be."""
    if is_taken(DATABASE, c.this_database()):
        return True
    if c.RecoveryInProgress() or load(c.IsBinaryUpgrade(), 8) or not turn_count():
        return False
    now = c.GetCurrentTimestamp()
    if not 0 < load(_next_try(), 64) - now <= RETRY_MICROSECONDS:  # the clock may have been set back
        store(_next_try(), 64, now + RETRY_MICROSECONDS)
        may_start = not is_taken(NEXT_TURN, 0) and has_free_turn()
        store(_started(), 64, int(may_start and _start_worker(c.this_database())))
        if not load(_started(), 64):
            defer(0)
    return bool(load(_started(), 64))


@jit
def handle_signals(on_terminate: int) -> None:
    set_handler = c.dlsym(0, text("pqsignal_be"))  # its name from version 18 on
    if not set_handler:
        set_handler = c.dlsym(0, text("pqsignal"))
    call_at(set_handler, SIGTERM, on_terminate)
    call_at(set_handler, SIGHUP, c.SignalHandlerForConfigReload())
    c.BackgroundWorkerUnblockSignals()


@jit
def pause(milliseconds: int) -> None:
    """Waits for so long, or for a signal, and takes in a reloaded configuration."""
    latch = load(c.MyLatch(), 64)
    c.WaitLatch(latch, LATCH_TIMEOUT_OR_POSTMASTER_DEATH, milliseconds, WAITING_IN_EXTENSION)
    c.ResetLatch(latch)
    if load(c.ConfigReloadPending(), 32):
        store(c.ConfigReloadPending(), 32, 0)
        c.ProcessConfigFile(ON_RELOAD)


@jit
def _must_stop() -> bool:
    return bool(load(c.ShutdownRequestPending(), 32)) or not turn_count() or load(_refusals(), 64) >= MOST_REFUSALS


@jit
def _was_dropped(path: int) -> bool:
    """Tells whether the database of a file in the queue is gone."""
    file = c.open_file(path, 0)
    if file == c.FAILED:
        return False
    folder = zeroed(PATH_BYTES)
    size = c.read(file, folder, PATH_BYTES - 1)
    c.close(file)
    return size > 0 and c.access(folder, 0) != 0


@jit
def _launch(path: int, database: int) -> None:
    """Starts a worker. Its file leaves the queue first, since one that finds no turn after all writes it again."""
    if c.rename(path, text(LAUNCHING)) == c.FAILED:
        return
    if _start_worker(database):
        c.unlink(text(LAUNCHING))
        store(_refusals(), 64, 0)
    else:
        c.rename(text(LAUNCHING), path)
        store(_refusals(), 64, load(_refusals(), 64) + 1)
    pause(LAUNCH_MILLISECONDS)


@jit
def _launch_if_due(name: int) -> bool:
    """Starts the worker that a file in the queue asks for, once a turn is free. Returns whether to look again."""
    end = zeroed(8)
    database = c.strtol(name, end, 10)
    if not database or load(load(end, 64), 8) != ord("."):
        return False
    path = zeroed(PATH_BYTES)
    c.snprintf(path, PATH_BYTES, text("%s/%s"), text(QUEUE), name)
    if _was_dropped(path):
        c.unlink(path)
        return False
    if c.strtol(load(end, 64) + 1, 0, 10) > c.time(0) or is_taken(DATABASE, database):
        return True
    must_wait = not has_free_turn() and take(NEXT_TURN, 0)
    while not _must_stop() and not has_free_turn():
        pause(LAUNCH_MILLISECONDS)
    if not _must_stop():
        _launch(path, database)
    if must_wait:
        release(NEXT_TURN, 0)
    return True


@jit
def _pass_over_queue() -> bool:
    """Gives each database that is due a worker, in turn. Returns whether any file may be left."""
    folder = c.opendir(text(QUEUE))
    if not folder:
        return False
    any_left = False
    entry = c.readdir(folder)
    while entry:
        any_left |= _launch_if_due(entry + at.ENTRY_NAME)
        entry = c.readdir(folder)
    c.closedir(folder)
    return any_left


@jit
def serve_queue() -> None:
    """Is the launcher's life. A file that is written once it has let go of its lock comes with a new launcher."""
    handle_signals(c.SignalHandlerForShutdownRequest())
    while take(LAUNCHER, 0):
        while _pass_over_queue() and not _must_stop():
            pause(5 * LAUNCH_MILLISECONDS)
        release(LAUNCHER, 0)
        if _must_stop() or not _pass_over_queue():
            return
