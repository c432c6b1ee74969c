"""What pgvec needs of the backend that SQL does not give: acting as another role, and a cheap look at the snapshot.

None of the C functions called here raises an error, which would jump over Python's frames.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_bool, c_char_p, c_int, c_uint, c_void_p, string_at
from struct import Struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    SnapshotKey = tuple[int, bytes]  # xmax, and the array of the running transactions below it

_pg = ctypes.PyDLL(None)
_pg.GetActiveSnapshot.restype = c_void_p
_pg.GetLatestSnapshot.restype = c_void_p
_pg.GetConfigOption.restype = c_char_p
_pg.GetCurrentStatementStartTimestamp.restype = ctypes.c_int64
_pg.GetCurrentTransactionStartTimestamp.restype = ctypes.c_int64
_pg.ActiveSnapshotSet.restype = c_bool
_pg.IsTransactionBlock.restype = c_bool
_pg.InSecurityRestrictedOperation.restype = c_bool
_isolation = c_int.in_dll(_pg, "XactIsoLevel")
_search_path = c_char_p.in_dll(_pg, "namespace_search_path")
_invalidations = ctypes.c_uint64.in_dll(_pg, "SharedInvalidMessageCounter")
_maintenance_memory = c_int.in_dll(_pg, "maintenance_work_mem")
_standard_strings = c_bool.in_dll(_pg, "standard_conforming_strings")
# The settings that PostgreSQL reads while it parses a statement, or in a built-in function that it calls immutable.
_SETTINGS: tuple[ctypes._SimpleCData[Any], ...] = (
    _search_path,
    _standard_strings,
    c_void_p.in_dll(_pg, "session_timezone"),
    c_char_p.in_dll(_pg, "locale_monetary"),
    *(c_int.in_dll(_pg, name) for name in ("DateStyle", "DateOrder", "IntervalStyle", "xmloption", "xmlbinary")),
    *(c_int.in_dll(_pg, name) for name in ("extra_float_digits", "bytea_output")),
    *(c_bool.in_dll(_pg, name) for name in ("Array_nulls", "Transform_null_equals", "quote_all_identifiers")),
)
_snapshot_head = Struct("8xI4xPIPixb").unpack  # SnapshotData's xmax, xip, xcnt, subxip, subxcnt, takenDuringRecovery
_SnapshotHead = ctypes.c_char * 46
XID_BYTES = 4

BOOTSTRAP_SUPERUSER = 10
READ_COMMITTED, SERIALIZABLE = 1, 3
LOCAL_CHANGE, RESTRICTED, NO_FORCED_POLICIES = 1, 2, 4
USER_SETTING, FROM_SESSION, SAVE, WARNING = 6, 13, 2, 19

DATABASE = c_uint.in_dll(_pg, "MyDatabaseId").value
IN_UTF8 = _pg.GetDatabaseEncoding() == 6  # the numbers are those of pg_wchar.h
IN_SQL_ASCII = _pg.GetDatabaseEncoding() == 0
user = _pg.GetUserId
in_block = _pg.IsTransactionBlock  # between BEGIN and COMMIT
outer_user = _pg.GetOuterUserId  # outside any SECURITY DEFINER function
in_restricted_operation = _pg.InSecurityRestrictedOperation
transaction_start = _pg.GetCurrentTransactionStartTimestamp


def isolation() -> int:
    return max(_isolation.value, READ_COMMITTED)


def maintenance_memory() -> int:
    return _maintenance_memory.value * 1024


def standard_strings() -> bool:
    return _standard_strings.value


def catalog_version() -> int:
    """A number that rises whenever this backend learns of a committed change to the catalogs."""
    return _invalidations.value


def settings() -> tuple[object, ...]:
    """Everything about the session that decides how the text of a filter, or of one of its parameters, is read."""
    abbreviations = _pg.GetConfigOption(b"timezone_abbreviations", True, False)
    return user(), in_restricted_operation(), abbreviations, *[setting.value for setting in _SETTINGS]


def _snapshot_key() -> SnapshotKey:
    """Equal for two snapshots only if they see the same transactions. One taken in recovery lists them elsewhere."""
    xmax, xids, count, subxids, subcount, in_recovery = _snapshot_head(
        _SnapshotHead.from_address(_pg.GetActiveSnapshot())
    )
    if in_recovery:
        xids, count = subxids, subcount
    return xmax, string_at(xids, XID_BYTES * count) if count else b""


def is_later(snapshot: SnapshotKey, other: SnapshotKey) -> bool:
    """Whether a transaction ended between `other` and `snapshot`. One that is being prepared is listed twice."""
    if snapshot[0] != other[0]:
        return (snapshot[0] - other[0]) % 2**32 < 2**31  # transaction ids wrap around
    return set(memoryview(snapshot[1]).cast("I")) < set(memoryview(other[1]).cast("I"))


def moment() -> tuple[SnapshotKey, tuple[object, ...], bool] | None:
    """The snapshot; all else that decides what a name means and who may read it; and whether this is READ COMMITTED.

    Any change to the catalogs sends an invalidation message, but for the transaction's own: one that has written has no
    moment. Nor has a serializable one, whose reads must be seen.
    """
    level = _isolation.value
    if level == SERIALIZABLE or _pg.GetTopTransactionIdIfAny() or not _pg.ActiveSnapshotSet():
        return None
    return _snapshot_key(), (user(), _search_path.value, _invalidations.value), level <= READ_COMMITTED


def command() -> tuple[object, ...]:
    """Equal for two calls only within one statement, with no command or rollback between them, by the same role."""
    snapshot = _pg.ActiveSnapshotSet() and _snapshot_key()
    within = _pg.GetCurrentCommandId(False), _pg.GetCurrentSubTransactionId()
    return _pg.GetCurrentStatementStartTimestamp(), within, snapshot, user(), _search_path.value


class LatestSnapshot:
    """Has the queries of a STABLE function see all that is committed, as PostgreSQL's own look-ups in catalogs do."""

    def __enter__(self) -> None:
        _pg.PushActiveSnapshot(c_void_p(_pg.GetLatestSnapshot()))

    def __exit__(self, *exception: object) -> None:
        _pg.PopActiveSnapshot()


class Role:
    """Runs a block as another role, with settings that the caller cannot subvert, as maintenance commands do."""

    def __init__(self, role: int, settings: tuple[tuple[bytes, bytes], ...]) -> None:
        self._role, self._settings = role, settings

    def __enter__(self) -> None:
        self._user, self._context = c_uint(), c_int()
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


def as_extension(writing: bool = False) -> Role:
    """For pgvec's own tables and the catalogs. Never for a user's table: planning on it runs its owner's code."""
    return Role(BOOTSTRAP_SUPERUSER, (*_BY_KEY, (b"pgvec.own_write", b"on")) if writing else _BY_KEY)


def as_owner(owner: int, by_key: bool = False) -> Role:
    return Role(owner, (*(_BY_KEY if by_key else _SAFE), (b"row_security", b"off")))
