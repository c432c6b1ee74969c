"""Makes the registry agree with the triggers, after any DDL that concerns an indexed table.

Once all of an index's triggers exist and are enabled, it is registered and built; this is also how a restore brings it
back. While one is disabled or missing it is stale, and searches scan the table. When the last is gone, so is the index.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import plpy

from pgvec_py.core.errors import (
    BAD_TABLE,
    DUPLICATE_OBJECT,
    NOT_SUPPORTED,
    SERIALIZATION_FAILURE,
    STILL_NEEDED,
    PgvecError,
)
from pgvec_py.server import session
from pgvec_py.server.catalog import registry, triggers
from pgvec_py.server.catalog.definition import parse_checked
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.catalog.triggers import Trigger
from pgvec_py.server.maintenance import rebuild, versions
from pgvec_py.server.pg import spi
from pgvec_py.server.storage import garbage, log_position, new_files


@contextmanager
def own_ddl() -> Iterator[None]:
    """Keeps the DDL in its block from coming back here through the event triggers."""
    before = session.in_own_ddl
    session.in_own_ddl = True
    try:
        yield
    finally:
        session.in_own_ddl = before


@new_files.discarded_on_failure()
def after_ddl(rels: list[str], event: str) -> None:
    """Does the work of the event triggers, for the tables that a command touched."""
    if session.in_own_ddl:
        return
    numbers = [int(rel) for rel in rels]
    if event == "table_rewrite":
        return _rewritten(numbers)
    reconcile(numbers, dropping=event == "sql_drop")


def _rewritten(rels: list[int]) -> None:
    """Marks indexes on generated columns stale, so that the end of the command builds them again.

    A rewrite computes those columns anew, and fires no row trigger.
    """
    for record in registry.records("i.rel = ANY ($1) AND i.state = 'ready' AND c.relkind = 'r'", "regclass[]", rels):
        if _uses_column(record, "attgenerated <> ''"):
            versions.publish(record, record.log_position, "stale")


def check_table(rel: int) -> None:
    """Refuses tables whose rows can change with no trigger fired."""
    sql = """SELECT oid::regclass::text AS name, relkind, relpersistence,
            relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AS inherited
        FROM pg_class c WHERE oid = $1"""
    found = spi.read(sql, "oid", rel)[0]
    name = found["name"]
    if found["relkind"] not in "rp":
        raise PgvecError(NOT_SUPPORTED, f"{name} is not a table", "pgvec indexes plain and partitioned tables.")
    if found["relpersistence"] != "p":
        raise PgvecError(
            NOT_SUPPORTED, f"{name} cannot be both indexed and temporary or unlogged", "Use a logged table."
        )
    if found["inherited"]:
        raise PgvecError(NOT_SUPPORTED, f"{name} cannot be both indexed and inherited from", "Use partitioning.")


def reconcile(rels: list[int], *, dropping: bool = False, build: bool = True, new: bool = False) -> None:
    """Brings the records of these tables into line with their triggers. `new` tells create_index from a restore."""
    with own_ddl():
        found = triggers.read(rels)
        known = {
            row["id"] for row in spi.read("SELECT id FROM pgvec._indexes WHERE rel = ANY ($1)", "regclass[]", rels)
        }
        roots = {index_id: _root(index_id, group) for index_id, group in found.items()}
        for index_id in known - found.keys():
            garbage.forget(index_id)
        for index_id in sorted(found, key=lambda i: (i != roots[i], i)):
            if found[index_id][0].on_foreign_table:
                _sync_shard(found[index_id])
                continue
            record = _sync_index(index_id, roots[index_id], found[index_id], dropping, build)
            # A parallel restore may make the triggers before the key, so a key is looked for only when it may be gone.
            joins_index = index_id not in known and (new or roots[index_id] in known)
            if record and (dropping or (record.definition.keyless and joins_index)):
                _check_key(record)


def _root(index_id: int, group: list[Trigger]) -> int:
    """Returns the id of the record of the table that these triggers were created on, or cloned from."""
    if not any(trigger.cloned for trigger in group):
        return index_id
    sql = """SELECT t.tgrelid::int8 FROM pg_partition_ancestors($1) WITH ORDINALITY a (rel, place)
        JOIN pg_trigger t ON t.tgrelid = a.rel
        WHERE t.tgparentid = 0 AND t.tgname = (parse_ident($2))[1] ORDER BY place LIMIT 1"""
    name = next(trigger.name for trigger in group if trigger.cloned)
    root = spi.value(spi.read(sql, "regclass text", group[0].rel, name))
    if root is None:
        raise PgvecError(SERIALIZATION_FAILURE, "the table was indexed after this transaction began")
    return registry.index_id(root, group[0].tag)


def _sync_shard(group: list[Trigger]) -> None:
    """Disables the triggers that PostgreSQL clones to a foreign table, since a shard logs its own changes."""
    sql = """SELECT FROM pg_foreign_table t JOIN pg_foreign_server s ON s.oid = t.ftserver
        JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw JOIN pg_proc p ON p.oid = w.fdwhandler
        WHERE t.ftrelid = $1 AND p.prosrc = 'postgres_fdw_handler'"""
    if not len(spi.read(sql, "oid", group[0].rel)):
        raise PgvecError(NOT_SUPPORTED, f"{group[0].table} is a foreign table, but not one of postgres_fdw")
    for trigger in group:
        if not trigger.disabled:
            trigger.alter("ALTER TABLE ONLY {table} DISABLE TRIGGER {trigger}")


def _sync_index(index_id: int, root: int, group: list[Trigger], dropping: bool, build: bool) -> IndexRecord | None:
    """Brings one table's record into line with its triggers. Returns the record, if it has one after this."""
    record = registry.by_id(index_id)
    if record and (record.root != root or _lost_column(record)):  # a detached partition, or DROP COLUMN ... CASCADE
        for trigger in group:
            if not trigger.cloned:
                trigger.drop()
        garbage.forget(index_id)
        return None
    if root != index_id and not dropping:
        check_table(group[0].rel)
        if registry.by_id(root) is None:
            return None
        group = _with_one_truncate(index_id, group)

    events = {trigger.event: trigger for trigger in group}
    if len(events) < len(triggers.EVENTS) or any(trigger.disabled for trigger in group):
        if record and record.state != "stale":
            versions.publish(record, record.log_position, "stale")
        return record
    if dropping:
        return record
    check_table(group[0].rel)
    for trigger in group:
        if not trigger.fires_always:  # so that it fires for logical replication too
            trigger.alter("ALTER TABLE ONLY {table} ENABLE ALWAYS TRIGGER {trigger}")
    if record is None or record.state == "stale":
        record = _register(index_id, root, events)
        _start(record, build)
    _check_name(record)
    return record


def _with_one_truncate(index_id: int, group: list[Trigger]) -> list[Trigger]:
    """Leaves a partition with exactly one trigger for TRUNCATE, and returns its triggers after that."""
    truncates = [trigger for trigger in group if trigger.event == "truncate"]
    if not truncates:
        group[0].add_truncate()
    for spare in truncates[:-1]:
        spare.drop()
    return triggers.read([group[0].rel])[index_id]


def _start(record: IndexRecord, build: bool) -> None:
    """Brings an index that was just registered as far as this transaction can."""
    if record.partitioned:
        return versions.publish(record, record.log_position, "ready")
    rebuild.fix_dims(record)
    if build and rebuild.can_build(record):
        rebuild.rebuild(record, strict=True)
    elif build:
        plpy.notice(
            f"pgvec: {record.table.name} cannot be indexed in this transaction's snapshot; searches will scan it",
            hint="Run pgvec.optimize after the commit.",
        )


def _register(index_id: int, root: int, events: dict[str, Trigger]) -> IndexRecord:
    """Writes the record of an index whose triggers are all there, as unbuilt."""
    first = events["insert"]
    definition = parse_checked(first.definition)
    if definition is None or not first.columns() or not events["delete"].columns():
        raise first.not_ours()
    columns = [first.columns()[0], *events["delete"].columns()]
    name = definition.name if root == index_id else None
    sql = """
        INSERT INTO pgvec._indexes VALUES ($1, $2, $3, $4, $5, $6, $7, 'unbuilt', pg_current_xact_id(),
            gen_random_uuid(), pg_current_xact_id(), clock_timestamp(), $8, NULL, NULL, $9)
        ON CONFLICT (id) DO UPDATE SET state = 'unbuilt', since = excluded.since, version = excluded.version,
            columns = $6, used_columns = $9
    """
    values = index_id, root, first.rel, name, first.definition, columns, definition.spec.dims, log_position.EVERYTHING
    spi.write(
        sql, "int8 int8 regclass text text int2[] int4 text int2[]", *values, [*{*columns, *events["update"].columns()}]
    )
    return registry.records("i.id = $1", "int8", index_id)[0]


def _lost_column(record: IndexRecord) -> bool:
    return _uses_column(record, "attisdropped")


def _uses_column(record: IndexRecord, condition: str) -> bool:
    """Tells whether an index reads a column whose row of pg_attribute meets a condition."""
    sql = f"""SELECT FROM pgvec._indexes JOIN pg_attribute ON attrelid = rel AND attnum = ANY (columns || used_columns)
        WHERE id = $1 AND {condition}"""
    return bool(len(spi.read(sql, "int8", record.id)))


def _check_key(record: IndexRecord) -> None:
    """Raises unless the columns that an index takes as its key are still sure to be unique."""
    if (
        record.definition.keyless and record.partitioned
    ):  # PostgreSQL's own rule for a key that is unique across partitions
        sql = "SELECT FROM pg_partitioned_table WHERE partrelid = $1 AND partattrs::int2[] <@ $2"
        if not len(spi.read(sql, "oid int2[]", record.rel, record.columns[1:])):
            key = ", ".join(record.table.key.names())
            raise PgvecError(
                BAD_TABLE,
                f"{record.table.name} is partitioned by more than the columns of the key ({key}), so keys could repeat",
                "Put the partitioning columns in every partition's primary key.",
            )
        return
    sql = """SELECT FROM pg_index WHERE indrelid = $1 AND indisprimary AND indimmediate
        AND (indkey::int2[])[:indnkeyatts - 1] <@ $2"""
    if not len(spi.read(sql, "oid int2[]", record.rel, record.columns[1:])):
        name = record.definition.name
        if record.since == versions.my_xid() and record.definition.keyless:
            key = ", ".join(record.table.key.names())
            raise PgvecError(
                BAD_TABLE, f"index {name} needs partition {record.table.name} to have the primary key ({key})"
            )
        raise PgvecError(
            STILL_NEEDED,
            f"index {name} depends on the primary key of {record.table.name}",
            "Drop it first with pgvec.drop_index, and create it again once the table has its new key.",
        )


def _check_name(record: IndexRecord) -> None:
    """Raises if another index in the schema has this one's name, as after a move or a restore."""
    if record.name is None:
        return
    registry.lock_name(record.schema, record.name)
    if sum(other.schema == record.schema for other in registry.records("i.name = $1", "text", record.name)) > 1:
        raise PgvecError(DUPLICATE_OBJECT, f"index {record.name} already exists in schema {record.schema}")
