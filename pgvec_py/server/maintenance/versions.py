"""Locks an index's record for a flush or a rebuild, and gives it the new version that ends one."""

from __future__ import annotations

import plpy

from pgvec_py.core.errors import SERIALIZATION_FAILURE
from pgvec_py.server.catalog import registry
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.pg import spi
from pgvec_py.server.pg.failures import sqlstate


def lock(index_id: int, *, wait: bool) -> IndexRecord | None:
    """Locks a record and reads it again. Returns None if it is gone, or without `wait` if another has it."""
    sql = "SELECT id FROM pgvec._indexes WHERE id = $1 FOR NO KEY UPDATE"
    if wait:  # as a write, so that locking each partition's takes no transaction id of its own
        return registry.by_id(index_id) if spi.write(sql, "int8", index_id).count else None
    try:
        if not len(spi.read(f"{sql} SKIP LOCKED", "int8", index_id)):
            return None
    except plpy.SPIError as failure:
        if sqlstate(failure) != SERIALIZATION_FAILURE:
            raise
        return None
    return registry.by_id(index_id)


def lock_in_turn(partition: IndexRecord) -> IndexRecord | None:
    """Locks a table and then its record, waiting only in the order of ids.

    An earlier write's flush may hold a later record, and waiting could then deadlock.
    """
    partition.table.lock()  # which comes before the row's, as in TRUNCATE
    sql = "SELECT FROM pgvec._indexes WHERE id > $1 AND writer = pg_current_xact_id_if_assigned() LIMIT 1"
    in_order = not len(spi.read(sql, "int8", partition.id))
    record = lock(partition.id, wait=in_order)
    if record is None and not in_order:
        plpy.warning(
            f"pgvec: skipping {partition.table.name}, whose index another transaction is changing",
            hint="Call this in a transaction of its own, where it can wait.",
        )
    return record


def publish(record: IndexRecord, position: str, state: str) -> None:
    """Gives a record a new version, which tells every reader to load its segments again."""
    sql = """UPDATE pgvec._indexes SET version = gen_random_uuid(), writer = pg_current_xact_id(),
        written = clock_timestamp(), unread = $2, state = $3 WHERE id = $1"""
    spi.write(sql, "int8 text text", record.id, position, state)


def set_error(index_id: int, message: str | None) -> None:
    """Sets what pgvec.indexes shows as `upkeep_error`. The record is locked."""
    sql = "UPDATE pgvec._indexes SET upkeep_error = $2 WHERE id = $1 AND upkeep_error IS DISTINCT FROM $2"
    spi.write(sql, "int8 text", index_id, message)


def my_xid() -> int:
    return spi.integer(spi.read("SELECT pg_current_xact_id()::text"))
