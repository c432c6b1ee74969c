"""Opens an index by name for a statement, reusing as much as still holds from the last one."""

from __future__ import annotations

import plpy

from pgvec_py.server import session
from pgvec_py.server.catalog import lookup
from pgvec_py.server.pg import backend
from pgvec_py.server.pg.failures import sqlstate
from pgvec_py.server.query.index import Index, load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgvec_py.server.filters.condition import Params

NAME_ERRORS = ("42", "3F")  # the classes of SQLSTATE for a table or schema that is missing or forbidden


class LastOpened:
    """Remembers what a name was last opened as, and under which fingerprint."""

    def __init__(self, index: Index, fingerprint: backend.Fingerprint, follows_catalogs: bool) -> None:
        self.index = index
        self.fingerprint = fingerprint
        self.snapshot, self.catalogs, _, _ = fingerprint
        # Whether the snapshot is known to be younger than the last change to the catalogs. The first snapshot after a
        # change may be from before it. The next one cannot be.
        self.follows_catalogs = follows_catalogs


def open_index(name: str, scope: tuple[str | None, Params] | None = None) -> Index:
    """Opens an index, leaving closed the partitions that `scope`, a filter and its parameters, rules out.

    A caller that gives a scope must also ask the index's `shards`.
    """
    index = open_root(name)
    if index.table.partitioned:
        # Not at the top, where the first search of a plain table would wait for it.
        from pgvec_py.server.query import partitions

        index = partitions.narrow(index, scope)
    if index.needs_upkeep:
        index.wake_worker()
    return index


def open_root(name: str) -> Index:
    """Opens an index but no partition. It runs no SQL while nothing is committed, and little if no row changed."""
    fingerprint = backend.snapshot_fingerprint()
    last = session.last_opened.get(name)
    index = None
    follows_catalogs = False
    if last and fingerprint:
        snapshot, catalogs, read_committed, has_written = fingerprint
        if catalogs == last.catalogs and last.index.intact():
            if fingerprint == last.fingerprint and not has_written:
                if read_committed or _catalogs_unchanged(last.index, fingerprint):
                    return last.index
            is_same = snapshot == last.snapshot
            is_later = not is_same and backend.is_later(snapshot, last.snapshot)  # and not the older one of a cursor
            follows_catalogs = is_later or (is_same and last.follows_catalogs)
            if (is_same or (is_later and last.follows_catalogs)) and _catalogs_unchanged(last.index, fingerprint):
                index = last.index.renewed()
    if index is None:
        record = lookup.find(name)
        if record.id not in session.index_caches:
            session.index_caches[record.id] = session.IndexCache()
        index = load(record, session.index_caches[record.id])
    if fingerprint is not None:
        session.remember(
            session.last_opened, name, LastOpened(index, fingerprint, follows_catalogs), session.MAX_INDEXES
        )
    return index


def _catalogs_unchanged(index: Index, fingerprint: backend.Fingerprint) -> bool:
    """Looks for news of the catalogs, which a backend gets only as a transaction begins or takes a lock."""
    if index.table.partitioned and backend.isolation() != backend.READ_COMMITTED:  # TRUNCATE locks one partition
        return False
    if not backend.in_block():
        return True
    try:
        index.table.lock_and_check_privileges()
    except plpy.SPIError as failure:
        if not sqlstate(failure).startswith(NAME_ERRORS):  # the name may now mean another table's index
            raise
        return False
    return backend.snapshot_fingerprint() == fingerprint
