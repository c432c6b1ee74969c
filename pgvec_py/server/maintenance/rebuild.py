"""Builds an index anew from its table, as pgvec.optimize does, and fixes the length of its vectors.

The log is always emptied before the table is read. A change that commits in between is then both in the new segment
and still in the log, which is harmless; the other way round it would be in neither. Builders are imported where they
are needed, since they bring NumPy, which an empty table does without.
"""

from __future__ import annotations

import os
from collections.abc import Callable

import plpy

from pgvec_py.core.errors import LOCK_NOT_AVAILABLE, NOT_READY, PgvecError
from pgvec_py.server.catalog import lookup
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.catalog.table import Table
from pgvec_py.server.maintenance import schedule, versions
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.pg.failures import sqlstate
from pgvec_py.server.storage import changelog, inventory, new_files, store


def fix_dims(record: IndexRecord) -> None:
    """Gives an index with no length yet that of its table's first vector."""
    if not record.dims and (dims := record.table.kind.first_length(record.table)):
        sql = """UPDATE pgvec._indexes SET dims = CASE dims WHEN 0 THEN $2 ELSE dims END, writer = pg_current_xact_id()
            WHERE id = $1 RETURNING dims"""
        record.dims = int(spi.write(sql, "int8 int4", record.root, dims).value or dims)


def has_spare_length(record: IndexRecord) -> bool:
    """Tells whether an index took its length from a vector, and its table now has none."""
    inferred = record.dims and not record.definition.spec.dims
    return bool(inferred) and record.id == record.root and record.table.first() is None


def release_dims(root: IndexRecord) -> None:
    """Lets the next vector fix the length anew. The caller keeps writers out, and empties the segments."""
    spi.write("UPDATE pgvec._indexes SET dims = 0, samples = NULL WHERE id = $1", "int8", root.id)
    # Not nextval, which would change what lastval() gives the user.
    spi.write("SELECT setval('pgvec._length_epoch', $1)", "int8", int.from_bytes(os.urandom(7)) + 1)
    root.dims = 0


def _try_to_lock_out_writers(table: Table) -> bool:
    """Tells whether the lock was free, and the next statement will see all that earlier writers did."""
    if backend.isolation() != backend.READ_COMMITTED:
        return False
    try:
        table.lock_in_mode("SHARE MODE NOWAIT")
    except plpy.SPIError as failure:
        if sqlstate(failure) != LOCK_NOT_AVAILABLE:
            raise
        return False
    return True


def rebuild(record: IndexRecord, *, strict: bool, check: Callable[[], None] = lambda: None) -> None:
    """Replaces all of a record's segments with ones built from its table. With `strict` a faulty vector is an error."""
    position = changelog.clear(record.id, record.log_position)
    old = inventory.segment_ids(record.id)
    if spi.value(spi.read("SELECT pg_relation_size($1)", "regclass", record.rel)):
        from pgvec_py.server.maintenance import segment_writer

        fix_dims(record)
        segment_writer.build_all(record, check, strict=strict)
    inventory.delete(old)
    add_missing_layers(record, check)
    versions.publish(record, position, "ready")
    if old:
        changelog.wake_worker()  # to remove their files, once this has committed


def add_missing_layers(record: IndexRecord, check: Callable[[], None]) -> None:
    """Stores the filter columns of the segments that were just made, if the index has any."""
    if record.definition.filter_columns:
        from pgvec_py.server.maintenance import layer_writer

        layer_writer.add_missing(record, check)


def can_build(record: IndexRecord) -> bool:
    """Tells whether the snapshot will do. One from before the triggers were there misses rows that no log has."""
    if backend.isolation() == backend.READ_COMMITTED or record.since != versions.my_xid():
        return True
    return not spi.value(spi.read("SELECT pg_relation_size($1)", "regclass", record.rel))


@new_files.discarded_on_failure()
def optimize(name: str, force: bool | None) -> None:
    """Does the work of pgvec.optimize: rebuilds each table's index that would gain by it, or with `force` all."""
    from pgvec_py.server.storage import garbage

    root = lookup.find_owned(name)
    if force and has_spare_length(root) and _try_to_lock_out_writers(root.table) and has_spare_length(root):
        release_dims(root)
    for partition in root.partitions():
        record = versions.lock_in_turn(partition)
        if record is None:
            continue
        if record.state == "stale":
            raise PgvecError(
                NOT_READY,
                f"index {root.name} is stale: one of its triggers on {record.table.name} is disabled or missing",
                "Enable the triggers, which rebuilds it; or drop it and create it again.",
            )
        if not can_build(record):
            raise PgvecError(
                NOT_READY, f"index {root.name} cannot be built in this transaction's snapshot", "Commit first."
            )
        if force or not _is_optimal(record):
            rebuild(record, strict=True)
            versions.set_error(record.id, None)
        # At once, for whoever has to erase a vector. After a rollback, a search writes them again.
        store.remove_files(store.unused_files(record.folder, inventory.ids_in_use(record.id)))
    garbage.collect()


def _is_optimal(record: IndexRecord) -> bool:
    """Tells whether an index is built and calibrated, in the fewest segments, with no dead or pending rows."""
    sql = """SELECT count(*) AS segments, coalesce(sum(rows), 0) AS rows,
            count(*) FILTER (WHERE live IS NOT NULL OR rows = 0) AS with_dead_rows
        FROM pgvec._segments WHERE index_id = $1"""
    found = spi.read(sql, "int8", record.id)[0]
    fewest = -(-found["rows"] // schedule.segment_rows(record.spec, backend.maintenance_memory()))
    if record.state != "ready" or found["with_dead_rows"] or found["segments"] > fewest:
        return False
    return not inventory.lacks_rules(record.id) and not changelog.count(record.id, record.log_position, 1).rows
