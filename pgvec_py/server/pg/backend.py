"""What pgvec needs of the backend that SQL does not give: acting as another role, and a cheap look at the snapshot.

None of the C functions called here raises an error, which would jump over Python's frames.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_bool, c_char_p, c_int, c_uint, c_void_p, string_at
from struct import Struct

from pgvec_py.server import session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    SnapshotKey = tuple[int, bytes]  # xmax, and the array of the running transactions below it
    CatalogKey = tuple[int, bytes | None, int]  # the role, the search_path, and `catalog_version`
    Fingerprint = tuple[SnapshotKey, CatalogKey, bool, int]  # see `snapshot_fingerprint`

_pg = ctypes.PyDLL(None)
_pg.GetActiveSnapshot.restype = c_void_p
_pg.GetLatestSnapshot.restype = c_void_p
_pg.GetConfigOption.restype = c_char_p
_pg.GetCurrentStatementStartTimestamp.restype = ctypes.c_int64
_pg.GetCurrentTransactionStartTimestamp.restype = ctypes.c_int64
_pg.GetCurrentTimestamp.restype = ctypes.c_int64
_pg.ReadNextFullTransactionId.restype = ctypes.c_uint64
_pg.GetTopFullTransactionIdIfAny.restype = ctypes.c_uint64
_pg.RecoveryInProgress.restype = c_bool
_pg.ActiveSnapshotSet.restype = c_bool
_pg.IsTransactionBlock.restype = c_bool
_pg.InSecurityRestrictedOperation.restype = c_bool
_isolation = c_int.in_dll(_pg, "XactIsoLevel")
_search_path = c_char_p.in_dll(_pg, "namespace_search_path")
_invalidations = ctypes.c_uint64.in_dll(_pg, "SharedInvalidMessageCounter")
_maintenance_memory = c_int.in_dll(_pg, "maintenance_work_mem")
_statement_timeout = c_int.in_dll(_pg, "StatementTimeout")
_standard_strings = c_bool.in_dll(_pg, "standard_conforming_strings")
# The settings that PostgreSQL reads while it parses a statement, or in a built-in function that it calls immutable.
_SETTINGS: tuple[c_char_p | c_bool | c_void_p | c_int, ...] = (
    _search_path,
    _standard_strings,
    c_void_p.in_dll(_pg, "session_timezone"),
    c_char_p.in_dll(_pg, "locale_monetary"),
    *(c_int.in_dll(_pg, name) for name in ("DateStyle", "DateOrder", "IntervalStyle", "xmloption", "xmlbinary")),
    *(c_int.in_dll(_pg, name) for name in ("extra_float_digits", "bytea_output")),
    *(c_bool.in_dll(_pg, name) for name in ("Array_nulls", "Transform_null_equals", "quote_all_identifiers")),
    c_bool.in_dll(_pg, "row_security"),
)
_snapshot_head = Struct(
    "4xII4xPIPixb"
).unpack  # SnapshotData's xmin, xmax, xip, xcnt, subxip, subxcnt, takenDuringRecovery
_SnapshotHead = ctypes.c_char * 46
XID_BYTES = 4

# PostgreSQL's own numbers, from pg_authid.dat, snapshot.h, xact.h, miscadmin.h, guc.h and elog.h.
BOOTSTRAP_SUPERUSER = 10
SNAPSHOT_ANY = 2
READ_COMMITTED = 1
SERIALIZABLE = 3
LOCAL_CHANGE = 1
RESTRICTED = 2
NO_FORCED_POLICIES = 4
USER_SETTING = 6
FROM_SESSION = 13
SAVE = 2
WARNING = 19

_has_assertions = _pg.GetConfigOption(b"debug_assertions", False, False) == b"on"

DATABASE = c_uint.in_dll(_pg, "MyDatabaseId").value
IN_UTF8 = _pg.GetDatabaseEncoding() == 6  # the numbers are those of pg_wchar.h
IN_SQL_ASCII = _pg.GetDatabaseEncoding() == 0
user: Callable[[], int] = _pg.GetUserId
in_block: Callable[[], bool] = _pg.IsTransactionBlock  # between BEGIN and COMMIT
outer_user: Callable[[], int] = _pg.GetOuterUserId  # outside any SECURITY DEFINER function
in_restricted_operation: Callable[[], bool] = _pg.InSecurityRestrictedOperation
transaction_start: Callable[[], int] = _pg.GetCurrentTransactionStartTimestamp


def isolation() -> int:
    """Returns the transaction's isolation level, with READ UNCOMMITTED as the READ COMMITTED that it is."""
    return max(_isolation.value, READ_COMMITTED)


def maintenance_memory() -> int:
    """Returns maintenance_work_mem in bytes."""
    return _maintenance_memory.value * 1024


def timeout_used() -> float:
    """Returns the fraction of statement_timeout that has passed, which is 0 if there is none."""
    microseconds: int = _pg.GetCurrentTimestamp() - _pg.GetCurrentStatementStartTimestamp()
    return microseconds / 1000 / _statement_timeout.value if _statement_timeout.value else 0.0


def standard_strings() -> bool:
    return _standard_strings.value


def has_fixed_time_zone() -> bool:
    """Tells whether the session's time zone has only ever had one offset from UTC."""
    return bool(_pg.pg_get_timezone_offset(c_void_p.in_dll(_pg, "session_timezone"), byref(ctypes.c_long())) & 0xFF)


def catalog_version() -> int:
    """Returns a number that rises whenever this backend learns of a committed change to the catalogs."""
    return _invalidations.value


def settings() -> tuple[object, ...]:
    """Returns everything about the session that decides how a filter, or one of its parameters, is read."""
    abbreviations = _pg.GetConfigOption(b"timezone_abbreviations", True, False)
    return user(), in_restricted_operation(), abbreviations, *[setting.value for setting in _SETTINGS]


def allows_shortcuts() -> bool:
    """Tells whether native code could follow this server's snapshots, and notice a transaction's DDL."""
    return not _has_assertions and not _pg.RecoveryInProgress()


def watched_variables() -> tuple[list[int], list[int]]:
    """Returns where `settings` and a fingerprint are read: the address and size of each scalar, and of each string's
    pointer the address.
    """
    variables = (*_SETTINGS, _isolation, _invalidations)
    scalars = [variable for variable in variables if not isinstance(variable, c_char_p)]
    strings = [ctypes.addressof(variable) for variable in variables if isinstance(variable, c_char_p)]
    return [number for scalar in scalars for number in (ctypes.addressof(scalar), ctypes.sizeof(scalar))], strings


def _snapshot_key() -> SnapshotKey:
    """Returns a value that is equal for two snapshots only if they see the same transactions.

    A snapshot taken in recovery lists its running transactions as subtransactions.
    """
    _, xmax, xids, count, subxids, subcount, in_recovery = _snapshot_head(
        _SnapshotHead.from_address(_pg.GetActiveSnapshot())
    )
    if in_recovery:
        xids = subxids
        count = subcount
    return xmax, string_at(xids, XID_BYTES * count) if count else b""


def active_snapshot() -> tuple[int, int, set[int], int]:
    """Returns what pg_current_snapshot gives, as xmin, xmax and the running transactions; and this one's id, or 0."""
    xmin, xmax, xids, count, *_ = _snapshot_head(_SnapshotHead.from_address(_pg.GetActiveSnapshot()))
    newest = _pg.ReadNextFullTransactionId()  # which has the epoch that a snapshot's ids lack
    running = memoryview(string_at(xids, XID_BYTES * count)).cast("I") if count else ()
    full = [newest - (newest - xid) % 2**32 for xid in (xmin, xmax, *running)]
    return full[0], full[1], set(full[2:]), _pg.GetTopFullTransactionIdIfAny()


def has_changed_catalogs() -> bool:
    """Tells whether this transaction has run DDL, of which `catalog_version` knows nothing until it commits."""
    me = _pg.GetTopFullTransactionIdIfAny()
    if me and me != session.changed_catalogs_in:
        messages = c_void_p()
        if not _has_assertions:  # which allow the question only outside a subtransaction
            _pg.xactGetCommittedInvalidationMessages(byref(messages), byref(c_bool()))
        if messages.value or _has_assertions:
            session.changed_catalogs_in = me
    return bool(me) and me == session.changed_catalogs_in


def catalog_epoch() -> object:
    """Returns a value that is equal at two times only if the catalogs are the same."""
    return (_invalidations.value, command()) if has_changed_catalogs() else _invalidations.value


def reads_snapshot_as(xmax: int, running: set[int]) -> bool:
    """Tells whether the fields at the offsets assumed here agree with what SQL reports of the active snapshot."""
    _, head_xmax, _, count, *_ = _snapshot_head(_SnapshotHead.from_address(_pg.GetActiveSnapshot()))
    if head_xmax != xmax % 2**32 or (count == 0) != (not running):  # then the pointers cannot be trusted
        return False
    return not running or set(memoryview(_snapshot_key()[1]).cast("I")) == {xid % 2**32 for xid in running}


def is_later(snapshot: SnapshotKey, other: SnapshotKey) -> bool:
    """Tells whether a transaction ended between `other` and `snapshot`. One being prepared is listed twice."""
    if snapshot[0] != other[0]:
        return (snapshot[0] - other[0]) % 2**32 < 2**31  # transaction ids wrap around
    return set(memoryview(snapshot[1]).cast("I")) < set(memoryview(other[1]).cast("I"))


def snapshot_fingerprint() -> Fingerprint | None:
    """Returns a value that is equal for two statements only if an index looks the same to both.

    It holds the snapshot, all else that decides what a name means and who may read it, whether this is READ COMMITTED,
    and the transaction's id. Equal ones that have an id may still differ by the transaction's own writes. It is a plain
    tuple because every search makes one; unpack it to read it.

    A transaction that has run DDL gets None. So does a serializable one, whose reads PostgreSQL must see.
    """
    level = _isolation.value
    me = _pg.GetTopTransactionIdIfAny()
    if level == SERIALIZABLE or not _pg.ActiveSnapshotSet() or (me and has_changed_catalogs()):
        return None
    return _snapshot_key(), (user(), _search_path.value, _invalidations.value), level <= READ_COMMITTED, me


def command() -> tuple[object, ...]:
    """Returns a value that is equal for two calls by one role in one statement, with no command or rollback between."""
    snapshot = _pg.ActiveSnapshotSet() and _snapshot_key()
    within = _pg.GetCurrentCommandId(False), _pg.GetCurrentSubTransactionId()
    return _pg.GetCurrentStatementStartTimestamp(), within, snapshot, user(), _search_path.value


class LatestSnapshot:
    """Has the queries of a STABLE function see all that is committed, as PostgreSQL's own look-ups in catalogs do."""

    def __enter__(self) -> None:
        _pg.PushActiveSnapshot(c_void_p(_pg.GetLatestSnapshot()))

    def __exit__(self, *exception: object) -> None:
        _pg.PopActiveSnapshot()


class EveryVersion:
    """Has the queries of a STABLE function see every version of every row, which takes no predicate locks."""

    def __enter__(self) -> None:
        _pg.PushCopiedSnapshot(c_void_p(_pg.GetActiveSnapshot()))
        c_int.from_address(_pg.GetActiveSnapshot()).value = SNAPSHOT_ANY

    def __exit__(self, *exception: object) -> None:
        _pg.PopActiveSnapshot()


class Role:
    """Runs a block as another role, with settings that the caller cannot subvert, as maintenance commands do."""

    def __init__(self, role: int, settings: tuple[tuple[bytes, bytes], ...]) -> None:
        self._role = role
        self._settings = settings

    def __enter__(self) -> None:
        self._user = c_uint()
        self._context = c_int()
        _pg.GetUserIdAndSecContext(byref(self._user), byref(self._context))
        self._level = _pg.NewGUCNestLevel()
        _pg.SetUserIdAndSecContext(
            c_uint(self._role), self._context.value | LOCAL_CHANGE | RESTRICTED | NO_FORCED_POLICIES
        )
        for name, value in self._settings:
            _pg.set_config_option(name, value, USER_SETTING, FROM_SESSION, SAVE, True, WARNING, False)

    def __exit__(self, *exception: object) -> None:
        _pg.AtEOXact_GUC(False, self._level)
        _pg.SetUserIdAndSecContext(self._user, self._context)


_SAFE = ((b"search_path", b"pg_catalog, pg_temp"), (b"jit", b"off"), (b"quote_all_identifiers", b"off"))
# One plan serves every look-up, so it must stay good once a table that was empty holds many rows, live or dead.
_BY_KEY = (
    *_SAFE,
    (b"enable_seqscan", b"off"),
    (b"enable_bitmapscan", b"off"),
    (b"plan_cache_mode", b"force_generic_plan"),
)
_ALL_ROWS = b"row_security", b"off"
OWNER_BY_KEY = (*_BY_KEY, _ALL_ROWS)


def as_extension(writing: bool = False) -> Role:
    """Runs a block as the superuser, for pgvec's own tables and the catalogs.

    Never use it on a user's table: planning a query on one runs its owner's code.
    """
    return Role(BOOTSTRAP_SUPERUSER, (*_BY_KEY, (b"pgvec.own_write", b"on")) if writing else _BY_KEY)


def as_speller() -> Role:
    """Runs a block as `as_extension` does, with settings under which any session reads a constant's text back."""
    exact = (b"extra_float_digits", b"3"), (b"DateStyle", b"ISO"), (b"IntervalStyle", b"postgres")
    return Role(BOOTSTRAP_SUPERUSER, (*_BY_KEY, *exact))


def as_owner(owner: int, by_key: bool = False) -> Role:
    """Runs a block as a table's owner, to read all its rows. `by_key` is for look-ups by the primary key."""
    return Role(owner, OWNER_BY_KEY if by_key else (*_SAFE, _ALL_ROWS))
