"""What pgvec needs of the backend that SQL does not give: acting as another role, and a cheap look at the snapshot.

None of the C functions called here raises an error, which would jump over Python's frames.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_bool, c_char_p, c_int, c_uint, c_void_p
from struct import Struct

_pg = ctypes.PyDLL(None)
_pg.GetActiveSnapshot.restype = c_void_p
_pg.GetCurrentStatementStartTimestamp.restype = ctypes.c_int64
_pg.ActiveSnapshotSet.restype = c_bool
_pg.IsTransactionBlock.restype = c_bool
_isolation = c_int.in_dll(_pg, "XactIsoLevel")
_search_path = c_char_p.in_dll(_pg, "namespace_search_path")
_invalidations = ctypes.c_uint64.in_dll(_pg, "SharedInvalidMessageCounter")
_maintenance_memory = c_int.in_dll(_pg, "maintenance_work_mem")
_snapshot_head = Struct("4xII12xI12xi").unpack  # SnapshotData's xmin, xmax, xcnt and subxcnt
_SnapshotHead = ctypes.c_char * 44

BOOTSTRAP_SUPERUSER = 10
READ_COMMITTED, SERIALIZABLE = 1, 3
LOCAL_CHANGE, RESTRICTED, NO_FORCED_POLICIES = 1, 2, 4
USER_SETTING, FROM_SESSION, SAVE, WARNING = 6, 13, 2, 19

DATABASE = c_uint.in_dll(_pg, "MyDatabaseId").value
user = _pg.GetUserId
in_block = _pg.IsTransactionBlock  # between BEGIN and COMMIT
outer_user = _pg.GetOuterUserId  # outside any SECURITY DEFINER function


def isolation() -> int:
    return max(_isolation.value, READ_COMMITTED)


def maintenance_memory() -> int:
    return _maintenance_memory.value * 1024


def moment() -> tuple[tuple[int, ...], tuple[object, ...], bool] | None:
    """The snapshot; all else that decides what a name means and who may read it; and whether this is READ COMMITTED.

    A snapshot is (xmin, xmax, running transactions, running subtransactions): with xmax fixed, those below it can only
    grow fewer, so their count stands for their list. Any change to the catalogs sends an invalidation message, but for
    the transaction's own: one that has written has no moment. Nor has a serializable one, whose reads must be seen.
    """
    level = _isolation.value
    if level == SERIALIZABLE or _pg.GetTopTransactionIdIfAny() or not _pg.ActiveSnapshotSet():
        return None
    snapshot = _snapshot_head(_SnapshotHead.from_address(_pg.GetActiveSnapshot()))
    return snapshot, (user(), _search_path.value, _invalidations.value), level <= READ_COMMITTED


def command() -> tuple[object, ...]:
    """Equal for two calls only within one statement, with no command or rollback between them, by the same role."""
    snapshot = _pg.ActiveSnapshotSet() and _snapshot_head(_SnapshotHead.from_address(_pg.GetActiveSnapshot()))
    within = _pg.GetCurrentCommandId(False), _pg.GetCurrentSubTransactionId()
    return _pg.GetCurrentStatementStartTimestamp(), within, snapshot, user(), _search_path.value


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


_SAFE = ((b"search_path", b"pg_catalog, pg_temp"), (b"jit", b"off"))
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
