"""Creates, alters and drops indexes. Their triggers define them, and `reconcile` builds or forgets them to match."""

from __future__ import annotations

import json
import secrets
from typing import TYPE_CHECKING

import plpy

from pgvec_py.core.errors import (
    BAD_PARAMETER,
    BAD_TABLE,
    DUPLICATE_OBJECT,
    NO_SUCH_COLUMN,
    NO_SUCH_OBJECT,
    NOT_READY,
    NOT_SUPPORTED,
    NULL_NOT_ALLOWED,
    WRONG_OBJECT_TYPE,
    PgvecError,
)
from pgvec_py.core.names import check_name, default_index_names, usual_index_name
from pgvec_py.core.options import Spec, check_recall
from pgvec_py.server.catalog import by_column, filter_columns, key_rules, lookup, old_snapshots, registry, triggers
from pgvec_py.server.catalog.column_kinds import kind_of
from pgvec_py.server.catalog.columns import column_numbers
from pgvec_py.server.catalog.definition import TAG_BITS, Definition, with_changes
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.catalog.table import Table
from pgvec_py.server.ddl import reconcile
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.storage import garbage, log_position, new_files

if TYPE_CHECKING:
    from pgvec_py.core.options import Tuning
    from pgvec_py.server.catalog.definition import Changes


@new_files.discarded_on_failure()
def create_index(
    table_name: str | None,
    column: str | None,
    method: str,
    metric: str,
    name: str | None,
    dims: int | None,
    recall: float,
    options: str | None,
    build: bool | None,
    if_not_exists: bool | None,
    filters: list[object] | None,
) -> str:
    """Does the work of pgvec.create_index. Returns the name, with its schema if the search_path needs that."""
    if table_name is None or column is None:
        raise PgvecError(NULL_NOT_ALLOWED, "table_name and column_name must not be NULL")
    if dims is not None and dims < 1:
        raise PgvecError(BAD_PARAMETER, f"dims is {dims}; expected at least 1")
    spec = Spec(method, metric, dims or 0, recall, json.loads(options or "{}"))
    spec.check()
    rel = spi.integer(spi.run("SELECT $1::pg_catalog.oid", "regclass", table_name))
    spi.read("SELECT pgvec._check_snapshot_layout()")
    definition = Definition(name or "", secrets.randbelow(2**TAG_BITS - 1) + 1, spec)
    table, bare_name, schema = _open(rel, column, definition)

    siblings = by_column.indexes_on(rel, column)
    if name is None:
        name = _default_name(schema, bare_name, column, siblings)
    check_name(name)
    qualified = spi.quote_qualified(schema, name)
    existing = _claim(schema, name)
    if existing is None:
        key_rules.check(table)
        definition.name = name
        table.kind.validate_column(table, definition)
        columns = filter_columns.define(table, filters or ())
        definition.filter_columns = [column.shown for column in columns]
        with reconcile.own_ddl():
            triggers.create(table, definition, columns)
        garbage.collect()
        reconcile.reconcile(_family(table.oid), build=build is not False, new=True)
    elif not _is_among(existing, siblings):
        raise _name_taken(existing)
    elif if_not_exists:
        plpy.notice(f"pgvec: index {qualified} already exists, skipping")
    else:
        raise PgvecError(
            DUPLICATE_OBJECT, f"index {qualified} already exists", "Pass another name, or if_not_exists => true."
        )
    old_snapshots.require_current([rel])
    return _shortest_name(schema, name)


def _shortest_name(schema: str, name: str) -> str:
    """Spells an index's name as SQL does, with its schema if the search_path needs that."""
    found = registry.look_up(spi.quote(name))
    return spi.quote(name) if found and found.schema == schema else spi.quote_qualified(schema, name)


def _name_taken(holder: IndexRecord) -> PgvecError:
    place = holder.table.describe(None)
    return PgvecError(
        DUPLICATE_OBJECT, f"index {holder.qualified_name} already exists, on {place}", "Pass another name."
    )


def check_snapshot_layout() -> None:
    """Raises if this server lays out snapshots otherwise than `backend` assumes, which would make searches stale.

    Its SQL function is STABLE, so that the query here runs in the very snapshot that `backend` reads.
    """
    snapshot = log_position.parse_snapshot(spi.text(spi.read("SELECT pg_current_snapshot()::text")), 0)
    if not backend.reads_snapshot_as(snapshot.xmax, snapshot.running):
        raise PgvecError(
            NOT_SUPPORTED,
            "this build of PostgreSQL lays out its snapshots in a way that pgvec does not know",
            "Use a version of PostgreSQL that this version of pgvec supports.",
        )


def _is_among(record: IndexRecord, others: list[IndexRecord]) -> bool:
    return any(other.id == record.id for other in others)


def _claim(schema: str, name: str) -> IndexRecord | None:
    """Keeps other transactions from giving this name to an index, and returns the index that has it already."""
    registry.lock_name(schema, name)
    return registry.look_up(spi.quote_qualified(schema, name))


def _default_name(schema: str, table: str, column: str, siblings: list[IndexRecord]) -> str:
    """Returns the first default name that no other column's index has. `siblings` are the indexes on this column."""
    earlier = by_column.default_named(siblings, column)
    for name in default_index_names(table, column):
        if earlier and name != usual_index_name(table, column):
            return earlier.name
        holder = _claim(schema, name)
        if holder is None or _is_among(holder, siblings):
            break
    return name


def _family(rel: int) -> list[int]:
    """Returns a table and all its partitions, at every level."""
    sql = "SELECT relid::oid::int8 AS rel FROM pg_partition_tree($1) WHERE level > 0"
    return [rel, *(row["rel"] for row in spi.read(sql, "regclass", rel))]


def _open(rel: int, column: str, definition: Definition) -> tuple[Table, str, str]:
    """Checks and locks a table, and notes in `definition` if it is keyless. Also returns its bare name and schema."""
    sql = """
        SELECT c.oid::regclass::text AS name, c.relname, c.relowner::int8,
            (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace) AS schema,
            (SELECT attnum FROM pg_attribute WHERE attrelid = c.oid AND attname::text = $2 AND attnum > 0) AS column,
            (i.indkey::int2[])[:i.indnkeyatts - 1] AS key, i.indimmediate, c.relkind
        FROM pg_class c LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisprimary WHERE c.oid = $1
    """
    for row in spi.read(sql, "oid text", rel, column):
        registry.require_owner(row["relowner"], row["name"])
        reconcile.check_table(rel)
        with backend.as_owner(row["relowner"]):
            plpy.execute(f"LOCK TABLE {row['name']} IN SHARE ROW EXCLUSIVE MODE")
    for row in spi.read(sql, "oid text", rel, column):
        name = row["name"]
        if row["column"] is None:
            raise PgvecError(NO_SUCH_COLUMN, f"column {column!r:.80} of {name} does not exist")
        key = row["key"]
        definition.keyless = key is None
        if not key and row["relkind"] == "p":
            key = _key_of_partitions(rel, column, definition.spec)
        if not key:
            raise PgvecError(BAD_TABLE, f"{name} has no primary key", "Add one: searches return it.")
        if row["indimmediate"] is False:
            raise PgvecError(NOT_SUPPORTED, f"the primary key of {name} is deferrable; expected one that is not")
        table = Table(rel, [row["column"], *key], kind_of(rel, definition))
        if table.column.generated == "v":
            raise PgvecError(NOT_SUPPORTED, f"column {column} is virtual; expected a stored column")
        return table, row["relname"], row["schema"]
    raise PgvecError(NO_SUCH_OBJECT, f"table {rel} does not exist")


def _key_of_partitions(rel: int, column: str, spec: Spec) -> list[int]:
    """Finds the key of a table that has none, as with foreign partitions, from its partitions and shards.

    The shards also give `spec` its length.
    """
    # Not at the top, since few tables need them.
    from pgvec_py.server.query import partitions
    from pgvec_py.server.shards import routes

    files = partitions.partition_files(rel)
    sql = """SELECT ARRAY(SELECT attname FROM unnest((indkey::int2[])[:indnkeyatts - 1]) WITH ORDINALITY u (n, place)
            JOIN pg_attribute ON attrelid = indrelid AND attnum = n ORDER BY place)
        FROM pg_index WHERE indrelid = ANY ($1) AND indisprimary ORDER BY indrelid LIMIT 1"""
    key = spi.value(spi.read(sql, "oid[]", list(files)))
    foreign = [partition for partition, file in files.items() if file is None]
    if foreign and spec.of_text:
        raise PgvecError(NOT_SUPPORTED, "a text index cannot have foreign partitions")
    for shard, its_key, dims in routes.survey(foreign, column, spec.metric) if foreign else ():
        key = key or its_key
        spec.dims = spec.dims or dims
        if its_key != key:
            raise shard.error(BAD_TABLE, f"its key is ({', '.join(its_key)}); expected ({', '.join(key)})")
        if dims not in (0, spec.dims):
            raise shard.error(BAD_TABLE, f"its vectors have {dims} dimensions; expected {spec.dims}")
    return column_numbers(rel, key or [])


def alter_index(index: str | None, recall: float | None, name: str | None) -> str:
    """Does the work of pgvec.alter_index. Returns the name that the index then has, as `create_index` does."""
    root = lookup.find_owned(index)
    changes: Changes = {}
    if recall is not None:
        if root.spec.of_text:
            raise PgvecError(WRONG_OBJECT_TYPE, f"index {root.name} is a text index, which is exact and has no recall")
        check_recall(recall)
        changes["recall"] = recall
    if name is not None:
        check_name(name)
        changes["name"] = name
    if not changes:
        raise PgvecError(BAD_PARAMETER, f"nothing to change in index {root.name}; expected a recall, a name or both")
    return _shortest_name(root.schema, _redefine(root, changes))


def set_tuning(root: IndexRecord, tuning: Tuning | None) -> None:
    """Stores what `tune` has learned of an index."""
    if root.state == "stale":
        raise PgvecError(NOT_READY, f"index {root.name} is stale", "Enable its triggers first.")
    _redefine(root, {"tuning": tuning})


def _redefine(root: IndexRecord, changes: Changes) -> str:
    """Changes an index's definition, in the triggers too, so that a dump carries it. Returns the index's name.

    Writers wait meanwhile, and readers do not. The index stays in the state that it was in.
    """
    root.table.lock_in_mode("SHARE ROW EXCLUSIVE MODE")
    if "name" in changes:
        holder = _claim(root.schema, changes["name"])
        if holder and holder.id != root.id:
            raise _name_taken(holder)
    # The root is read again, since another transaction may have changed it while this one waited.
    sql = "SELECT name, definition FROM pgvec._indexes WHERE root = $1 ORDER BY id <> root, id FOR NO KEY UPDATE"
    current = spi.read(sql, "int8", root.id)[0]
    name = changes.get("name", current["name"])
    definition = with_changes(current["definition"], changes)
    family = _family(root.rel)
    _replace_triggers(_triggers_of(root, family), definition)
    sql = """UPDATE pgvec._indexes SET definition = $2, name = CASE WHEN id = root THEN $3 END,
        version = gen_random_uuid() WHERE root = $1"""
    spi.write(sql, "int8 text text", root.id, definition, name)
    old_snapshots.require_current(family)
    return name


def _triggers_of(root: IndexRecord, family: list[int]) -> list[triggers.Trigger]:
    """Returns an index's triggers on its table and on all the partitions."""
    groups = triggers.read(family).values()
    return [trigger for group in groups for trigger in group if trigger.tag == root.definition.tag]


def _replace_triggers(found: list[triggers.Trigger], definition: str) -> None:
    """Gives triggers another definition. That resets when they and their clones fire, so each is then set as it was."""
    with reconcile.own_ddl():
        for trigger in found:
            if not trigger.cloned:
                trigger.redefine(definition)
        for trigger in found:
            if trigger.disabled:
                trigger.alter("ALTER TABLE ONLY {table} DISABLE TRIGGER {trigger}")
            elif trigger.fires_always:
                trigger.alter("ALTER TABLE ONLY {table} ENABLE ALWAYS TRIGGER {trigger}")


def drop_index(name: str | None, if_exists: bool | None) -> None:
    """Does the work of pgvec.drop_index: drops the triggers, and then all that was stored."""
    try:
        record = lookup.find(name)
    except PgvecError as failure:
        if not if_exists or failure.sqlstate != NO_SUCH_OBJECT:
            raise
        plpy.notice(f"pgvec: index {name} does not exist, skipping")
        return
    registry.require_owner(record.table.owner, record.table.name)
    family = _family(record.rel)
    with reconcile.own_ddl():
        for trigger in _triggers_of(record, family):
            if not trigger.cloned:
                trigger.drop()
    reconcile.reconcile(family, dropping=True)
    old_snapshots.require_current(family)
    garbage.collect()
