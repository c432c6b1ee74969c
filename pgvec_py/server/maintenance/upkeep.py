"""Flushes, merges and rebuilds. Each holds its index's registry row locked, and ends by giving it a new version.

The log is always emptied before the table is read. A change that commits in between is then both in the new segment
and still in the log, which is harmless; the other way round it would be in neither.
"""

from __future__ import annotations

import json
import os

import plpy

from pgvec_py.core import merging
from pgvec_py.core.errors import LOCK_NOT_AVAILABLE, NOT_READY, SERIALIZATION_FAILURE, PgvecError
from pgvec_py.server.catalog import old_snapshots, registry
from pgvec_py.server.catalog.registry import Entry
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.pg.failures import sqlstate
from pgvec_py.server.storage import changelog, new_files, store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgvec_py.runtime.segment import Selection
    from pgvec_py.server.catalog.table import Table

OWN_ROWS_SHARE = 1.25  # a statement may rebuild this many rows for each that it wrote
CROWDED, CROWDED_SHARE = 6, 12  # and this many, once merges in the background lag by so many segments
WORN = 1.28  # or by so many stored rows for each live one
CHUNK_SHARE = 24 << 20  # bytes of a finished merge that one flush stores
MOST_TAKEN = 1_000_000  # log rows held in memory


def flush_rows(dims: int) -> int:
    """Every search scans the pending rows, so they are flushed once they fill about two megabytes."""
    return max(128, min(1024, 2**19 // max(1, dims)))


def base_share(dims: int) -> int:
    """The rows that any writer may be made to rebuild: some tenths of a second."""
    return max(2 * flush_rows(dims), 2**21 // (dims + 128))


def lock(index_id: int, *, wait: bool) -> Entry | None:
    sql = "SELECT FROM pgvec._indexes WHERE id = $1 FOR NO KEY UPDATE"
    try:
        if not len(spi.read(sql if wait else f"{sql} SKIP LOCKED", "int8", index_id)):
            return None
    except plpy.SPIError as failure:
        if wait or sqlstate(failure) != SERIALIZATION_FAILURE:
            raise
        return None
    return next(iter(registry.entries("i.id = $1", "int8", index_id)), None)


def lock_in_turn(leaf: Entry) -> Entry | None:
    """Waits only in the order of ids. An earlier write's flush may hold a later row: waiting could then deadlock."""
    leaf.table.lock()  # which comes before the row's, as in TRUNCATE
    sql = "SELECT FROM pgvec._indexes WHERE id > $1 AND writer = pg_current_xact_id_if_assigned() LIMIT 1"
    in_order = not len(spi.read(sql, "int8", leaf.id))
    entry = lock(leaf.id, wait=in_order)
    if entry is None and not in_order:
        plpy.warning(
            f"pgvec: skipping {leaf.table.name}, whose index another transaction is changing",
            hint="Call this in a transaction of its own, where it can wait.",
        )
    return entry


def publish(entry: Entry, unread: str, state: str) -> None:
    sql = """UPDATE pgvec._indexes SET version = gen_random_uuid(), writer = pg_current_xact_id(),
        written = clock_timestamp(), unread = $2, state = $3 WHERE id = $1"""
    spi.write(sql, "int8 text text", entry.id, unread, state)


def my_xid() -> int:
    return int(spi.value(spi.read("SELECT pg_current_xact_id()::text")))


@new_files.discarded_on_failure()
def maintain(rel: str, definition: str, truncated: bool) -> None:
    """What the triggers call, at the end of a statement."""
    index_id = registry.index_id(int(rel), json.loads(definition)["tag"])
    if truncated:
        entry = lock(index_id, wait=True)
        if entry is None:
            return old_snapshots.require_current([int(rel)])
        if _has_spare_length(entry):
            _release_dims(entry)
        if entry.state == "ready" and entry.relkind != "p":
            rebuild(entry, strict=False)
        return
    # Reading the log makes serializable writers conflict, so they look seldom.
    if backend.isolation() == backend.SERIALIZABLE and os.urandom(1)[0] % 16:
        return
    for entry in registry.entries("i.id = $1", "int8", index_id):
        threshold = flush_rows(entry.spec.width)
        if changelog.count(entry.id, entry.unread, threshold)[0] == threshold and (
            locked := lock(index_id, wait=False)
        ):
            if locked.state == "ready":
                flush(locked)
            else:  # whatever builds it will read the whole table
                publish(locked, changelog.clear(locked.id, locked.unread), locked.state)


def flush(entry: Entry) -> None:
    """Turns dirty rows into a segment, and merges as much as this transaction's share of the work allows."""
    from pgvec_py.server.maintenance import background, building
    from pgvec_py.server.storage import cleaning

    dirty, own = changelog.count(entry.id, entry.unread, 2**62)
    selections, part = store.load(entry), building.part_rows(entry.spec)
    live = sum(selection.count for selection in selections)
    worn = sum(selection.segment.struct.rows for selection in selections) > WORN * live
    crowded = worn or sum(selection.count < part // 2 for selection in selections) > CROWDED
    budget = max(base_share(entry.spec.width), int((CROWDED_SHARE if crowded else OWN_ROWS_SHARE) * own))
    if entry.writer != my_xid():
        store.sweep(entry, selections)
    cleaning.sweep_files_now_and_then()
    if (worn or dirty * merging.RATIO >= live) and live + dirty <= budget:
        return rebuild(entry, strict=False)

    selections, jobs = background.advance(entry, selections, max(CHUNK_SHARE, 4 * entry.spec.width * budget))
    claimed = {name for job in jobs for name in job.sources}
    unread, emptied, left = entry.unread, False, budget
    while not emptied and left > 0:
        texts, unread, emptied = changelog.take(entry.id, unread, min(left, part, MOST_TAKEN))
        keys = entry.table.parse_keys(texts)
        left -= len(texts)
        free = [s for s in _mask(entry, selections, keys) if s.segment.id not in claimed]
        merged = _due(free, len(keys), min(budget, part)) if emptied or left <= 0 else []
        with building.builder(entry, beside=len(keys) + sum(s.count for s in merged)) as builder:
            builder.add_rows(entry.table.fetch(keys, 4 * entry.spec.width))
            for selection in merged:
                builder.add_selection(selection)
        store.delete([selection.segment.id for selection in merged])
        selections = store.load(entry, (selection.segment for selection in selections))

    sources = _due([s for s in selections if s.segment.id not in claimed], 0, part)
    if sources and len(jobs) < background.MAX_JOBS:
        background.start(entry, sources)
    publish(entry, unread, "ready")


def _due(selections: list[Selection], incoming: int, limit: int) -> list[Selection]:
    sizes = [(selection.count, selection.segment.struct.rows) for selection in selections]
    return [selections[place] for place in merging.due(sizes, incoming, limit)]


def _mask(entry: Entry, selections: list[Selection], keys: list[object]) -> list[Selection]:
    """Stores that the segments' rows with these keys are dead, and returns the segments that still have rows."""
    block = entry.table.key_kind.to_block(keys)
    handles, left = entry.table.key_kind.handles(block), []
    for before in selections:
        after = before.without(handles)
        if not after.count:
            store.delete([after.segment.id])
            continue
        if after is not before:
            store.save(entry, after.segment.header, after.count, after.rows)
        left.append(after)
    return left


def fix_dims(entry: Entry) -> None:
    """Gives an index with no length yet that of its table's first vector."""
    if not entry.dims and (dims := entry.table.kind.first_length(entry.table)):
        sql = """UPDATE pgvec._indexes SET dims = CASE dims WHEN 0 THEN $2 ELSE dims END, writer = pg_current_xact_id()
            WHERE id = $1 RETURNING dims"""
        entry.dims = spi.value(spi.write(sql, "int8 int4", entry.root, dims))


def _has_spare_length(entry: Entry) -> bool:
    """Whether an index took its length from a vector, and its table now has none."""
    inferred = entry.dims and not json.loads(entry.definition)["dims"]
    return bool(inferred) and entry.id == entry.root and entry.table.first() is None


def _release_dims(root: Entry) -> None:
    """Lets the next vector fix the length anew. The caller keeps writers out, and empties the segments."""
    spi.write("UPDATE pgvec._indexes SET dims = 0, samples = NULL WHERE id = $1", "int8", root.id)
    # Not nextval, which would change what lastval() gives the user.
    spi.write("SELECT setval('pgvec._length_epoch', $1)", "int8", int.from_bytes(os.urandom(7)) + 1)
    root.dims = 0


def _try_to_lock_out_writers(table: Table) -> bool:
    """Whether the lock was free, and the next statement will see all that the writers before it did."""
    if backend.isolation() != backend.READ_COMMITTED:
        return False
    try:
        with backend.as_owner(table.owner):
            plpy.execute(f"LOCK TABLE {table.name} IN SHARE MODE NOWAIT")
    except plpy.SPIError as failure:
        if sqlstate(failure) != LOCK_NOT_AVAILABLE:
            raise
        return False
    return True


def rebuild(entry: Entry, *, strict: bool) -> None:
    from pgvec_py.server.maintenance import background

    background.cancel(entry)
    unread, old = changelog.clear(entry.id, entry.unread), store.segment_ids(entry.id)
    if spi.value(spi.read("SELECT pg_relation_size($1)", "regclass", entry.rel)):
        from pgvec_py.server.maintenance import building

        fix_dims(entry)
        building.build_all(entry, strict=strict)
    store.delete(old)
    publish(entry, unread, "ready")


def can_build(entry: Entry) -> bool:
    """A snapshot taken before the triggers were there misses rows that no log has."""
    if backend.isolation() == backend.READ_COMMITTED or entry.since != my_xid():
        return True
    return not spi.value(spi.read("SELECT pg_relation_size($1)", "regclass", entry.rel))


@new_files.discarded_on_failure()
def optimize(name: str, force: bool | None) -> None:
    from pgvec_py.server.maintenance import building
    from pgvec_py.server.storage import cleaning

    root = registry.find_owned(name)
    if force and _has_spare_length(root) and _try_to_lock_out_writers(root.table) and _has_spare_length(root):
        _release_dims(root)
    for leaf in root.leaves():
        entry = lock_in_turn(leaf)
        if entry is None:
            continue
        if entry.state == "stale":
            raise PgvecError(
                NOT_READY,
                f"index {root.name} is stale: one of its triggers on {entry.table.name} is disabled or missing",
                "Enable the triggers, which rebuilds it; or drop it and create it again.",
            )
        if not can_build(entry):
            raise PgvecError(
                NOT_READY, f"index {root.name} cannot be built in this transaction's snapshot", "Commit first."
            )
        sql = """SELECT count(*) AS parts, coalesce(sum(rows), 0) AS rows,
                count(*) FILTER (WHERE live IS NOT NULL OR rows = 0) AS worn
            FROM pgvec._segments WHERE index_id = $1"""
        found = spi.read(sql, "int8", entry.id)[0]
        scattered = found["parts"] > -(-found["rows"] // building.part_rows(entry.spec))
        if (
            force
            or entry.state != "ready"
            or found["worn"]
            or scattered
            or store.lacks_rules(entry.id)
            or changelog.count(entry.id, entry.unread, 1)[0]
        ):
            rebuild(entry, strict=True)
    cleaning.sweep()
