"""Makes the registry agree with the triggers, after any DDL that concerns an indexed table.

Once all of an index's triggers exist and are enabled, it is registered and built; this is also how a restore brings it
back. While one is disabled or missing it is stale, and searches scan the table. When the last is gone, so is the index.
"""

from __future__ import annotations

import json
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
from pgvec_py.core.options import Spec
from pgvec_py.server.catalog import registry, triggers
from pgvec_py.server.catalog.registry import Entry
from pgvec_py.server.catalog.triggers import Trigger
from pgvec_py.server.maintenance import upkeep
from pgvec_py.server.pg import spi
from pgvec_py.server.storage import changelog, cleaning, new_files

_busy = False


@contextmanager
def own_ddl() -> Iterator[None]:
    """DDL in this block does not come back here through the event triggers."""
    global _busy
    before, _busy = _busy, True
    try:
        yield
    finally:
        _busy = before


@new_files.discarded_on_failure()
def after_ddl(rels: list[str], event: str) -> None:
    if _busy:
        return
    numbers = [int(rel) for rel in rels]
    if event == "table_rewrite":
        return _rewritten(numbers)
    reconcile(numbers, dropping=event == "sql_drop")


def _rewritten(rels: list[int]) -> None:
    """A rewrite computes generated columns anew, and fires no row trigger. The end of the command builds again."""
    for entry in registry.entries("i.rel = ANY ($1) AND i.state = 'ready' AND c.relkind = 'r'", "regclass[]", rels):
        table = entry.table
        if any(column["generated"] for column in (table.column, *table.keys)):
            upkeep.publish(entry, entry.unread, "stale")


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
    """`new` is for create_index, as against a restore."""
    with own_ddl():
        found = triggers.read(rels)
        known = {
            row["id"] for row in spi.read("SELECT id FROM pgvec._indexes WHERE rel = ANY ($1)", "regclass[]", rels)
        }
        roots = {index_id: _root(index_id, group) for index_id, group in found.items()}
        for index_id in known - found.keys():
            cleaning.forget(index_id)
        for index_id in sorted(found, key=lambda i: (i != roots[i], i)):
            if found[index_id][0].kind == "f":
                _settle_shard(found[index_id])
                continue
            entry = _settle(index_id, roots[index_id], found[index_id], dropping, build)
            # A parallel restore may make the triggers before the key, so a key is looked for only when it may be gone.
            if entry and (dropping or entry.keyless and index_id not in known and (new or roots[index_id] in known)):
                _check_key(entry)


def _root(index_id: int, group: list[Trigger]) -> int:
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


def _settle_shard(group: list[Trigger]) -> None:
    """A shard logs its own changes, so the triggers that PostgreSQL clones to its foreign table stay off."""
    sql = """SELECT FROM pg_foreign_table t JOIN pg_foreign_server s ON s.oid = t.ftserver
        JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw JOIN pg_proc p ON p.oid = w.fdwhandler
        WHERE t.ftrelid = $1 AND p.prosrc = 'postgres_fdw_handler'"""
    if not len(spi.read(sql, "oid", group[0].rel)):
        raise PgvecError(NOT_SUPPORTED, f"{group[0].table} is a foreign table, but not one of postgres_fdw")
    for trigger in group:
        if trigger.enabled != "D":
            trigger.alter("ALTER TABLE ONLY {table} DISABLE TRIGGER {trigger}")


def _settle(index_id: int, root: int, group: list[Trigger], dropping: bool, build: bool) -> Entry | None:
    """Returns the entry, if the table has one after this."""
    entry = next(iter(registry.entries("i.id = $1", "int8", index_id)), None)
    events = {trigger.event: trigger for trigger in group}
    if entry and (entry.root != root or _lost_column(entry)):  # a detached partition, or DROP COLUMN ... CASCADE
        for trigger in group:
            if not trigger.cloned:
                trigger.drop()
        cleaning.forget(index_id)
        return None
    if root != index_id and not dropping:
        check_table(group[0].rel)
        if not registry.entries("i.id = $1", "int8", root):
            return None
        if "truncate" not in events:
            group[0].add_truncate()
        for spare in [trigger for trigger in group if trigger.event == "truncate"][:-1]:
            spare.drop()
        group = triggers.read([group[0].rel])[index_id]
        events = {trigger.event: trigger for trigger in group}

    if len(events) < len(triggers.EVENTS) or any(trigger.enabled == "D" for trigger in group):
        if entry and entry.state != "stale":
            upkeep.publish(entry, entry.unread, "stale")
        return entry
    if dropping:
        return entry
    check_table(group[0].rel)
    for trigger in group:
        if trigger.enabled != "A":  # so that it fires for logical replication too
            trigger.alter("ALTER TABLE ONLY {table} ENABLE ALWAYS TRIGGER {trigger}")
    if entry is None or entry.state == "stale":
        entry = _register(index_id, root, events)
        _start(entry, build)
    _check_name(entry)
    return entry


def _start(entry: Entry, build: bool) -> None:
    """Brings an index that was just registered as far as this transaction can."""
    if entry.relkind == "p":
        return upkeep.publish(entry, entry.unread, "ready")
    upkeep.fix_dims(entry)
    if build and upkeep.can_build(entry):
        upkeep.rebuild(entry, strict=True)
    elif build:
        plpy.notice(
            f"pgvec: {entry.table.name} cannot be indexed in this transaction's snapshot; searches will scan it",
            hint="Run pgvec.optimize after the commit.",
        )


def _register(index_id: int, root: int, events: dict[str | None, Trigger]) -> Entry:
    first = events["insert"]
    try:
        given = json.loads(first.definition)
        spec = Spec(given["method"], given["metric"], given["dims"], given["recall"], given["options"])
        spec.check()
        columns = [first.columns()[0], *events["delete"].columns()]
        name = given["name"] + "" if root == index_id else None
        if len(columns) < 2 or type(spec.dims) is not int or spec.dims < 0:
            raise TypeError
    except (KeyError, TypeError, IndexError):
        raise PgvecError(BAD_TABLE, f"trigger {first.name} on {first.table} is not one that pgvec made") from None
    sql = """
        INSERT INTO pgvec._indexes VALUES ($1, $2, $3, $4, $5, $6, $7, 'unbuilt', pg_current_xact_id(),
            gen_random_uuid(), pg_current_xact_id(), clock_timestamp(), $8)
        ON CONFLICT (id) DO UPDATE SET state = 'unbuilt', since = excluded.since, version = excluded.version,
            columns = $6
    """
    values = index_id, root, first.rel, name, first.definition, columns, spec.dims, changelog.EVERYTHING
    spi.write(sql, "int8 int8 regclass text text int2[] int4 text", *values)
    return registry.entries("i.id = $1", "int8", index_id)[0]


def _lost_column(entry: Entry) -> bool:
    sql = "SELECT FROM pg_attribute WHERE attrelid = $1 AND attnum = ANY ($2) AND attisdropped"
    return bool(len(spi.read(sql, "oid int2[]", entry.rel, entry.columns)))


def _check_key(entry: Entry) -> None:
    if entry.keyless and entry.relkind == "p":  # PostgreSQL's own rule for a key that is unique across partitions
        sql = "SELECT FROM pg_partitioned_table WHERE partrelid = $1 AND partattrs::int2[] <@ $2"
        if not len(spi.read(sql, "oid int2[]", entry.rel, entry.columns[1:])):
            key = ", ".join(column["name"] for column in entry.table.keys)
            raise PgvecError(
                BAD_TABLE,
                f"{entry.table.name} is partitioned by more than the columns of the key ({key}), so keys could repeat",
                "Put the partitioning columns in every partition's primary key.",
            )
        return
    sql = """SELECT FROM pg_index WHERE indrelid = $1 AND indisprimary AND indimmediate
        AND (indkey::int2[])[:indnkeyatts - 1] <@ $2"""
    if not len(spi.read(sql, "oid int2[]", entry.rel, entry.columns[1:])):
        name = json.loads(entry.definition)["name"]
        if entry.since == upkeep.my_xid() and entry.keyless:
            key = ", ".join(column["name"] for column in entry.table.keys)
            raise PgvecError(
                BAD_TABLE, f"index {name} needs partition {entry.table.name} to have the primary key ({key})"
            )
        raise PgvecError(
            STILL_NEEDED,
            f"index {name} depends on the primary key of {entry.table.name}",
            "Drop it first with pgvec.drop_index, and create it again once the table has its new key.",
        )


def _check_name(entry: Entry) -> None:
    if entry.name is None:
        return
    registry.lock_name(entry.schema, entry.name)
    if sum(other.schema == entry.schema for other in registry.entries("i.name = $1", "text", entry.name)) > 1:
        raise PgvecError(DUPLICATE_OBJECT, f"index {entry.name} already exists in schema {entry.schema}")
