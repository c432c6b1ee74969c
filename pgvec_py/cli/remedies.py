"""Writes the SQL that brings an index back into use, or into upkeep."""

import json

from psycopg import sql
from psycopg.rows import DictRow

from pgvec_py.cli import common
from pgvec_py.cli.common import Connection, IndexRecord

EVENTS = 4  # an index has a trigger for each of INSERT, UPDATE, DELETE and TRUNCATE

# The index's triggers on its table and each local partition. Those of one index share the tag in their argument.
# The table is not found by a cast, since a role that only monitors may have no right to its schema.
TRIGGERS = """
WITH named AS (
    SELECT oid FROM pg_class WHERE relkind IN ('r', 'p') AND oid::regclass::text = %(table)s
), family AS (
    SELECT oid FROM pg_class WHERE relkind <> 'f' AND oid IN (
        TABLE named UNION SELECT relid FROM named, pg_partition_tree(named.oid))
), triggers AS (
    SELECT *, convert_from(rtrim(tgargs, decode('00', 'hex')), getdatabaseencoding())::json AS definition
    FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
    WHERE tgrelid IN (TABLE family) AND proname = '_upkeep' AND pronamespace = 'pgvec'::regnamespace
)
SELECT family.oid::regclass::text AS table, count(DISTINCT tgtype) AS events,
    array_agg(quote_ident(tgname) ORDER BY tgname) FILTER (WHERE tgenabled = 'D') AS disabled
FROM family LEFT JOIN triggers ON tgrelid = family.oid AND definition->>'tag' IN (
    SELECT definition->>'tag' FROM triggers WHERE tgrelid IN (TABLE named) AND definition->>'name' = %(name)s)
GROUP BY family.oid ORDER BY family.oid
"""


def fault(index: IndexRecord) -> str:
    """Says what is wrong with an index that is not ready."""
    return f"{index['index']} is {index['state']}, so its searches scan the table"


def remedy(connection: Connection, index: IndexRecord) -> str:
    """Gives the statements that make the index ready, when its table's owner runs them."""
    if index["state"] != "stale":
        return f"Run: {_optimize(connection, index)}"
    tables = common.records(connection, TRIGGERS, {"table": index["table"], "name": index["name"]})
    statements = [_enable(table) for table in tables if table["disabled"]]
    if not statements or any(table["events"] < EVENTS for table in tables):
        statements = _make_again(connection, index)
    if len(statements) > 1:
        statements = ["BEGIN", *statements, "COMMIT"]
    return "Run: " + "; ".join(statements)


def upkeep_fault(index: IndexRecord) -> str:
    """Says why the last upkeep of an index failed."""
    return common.printable(f"The upkeep of {index['index']} failed: {index['upkeep_error']}")


def upkeep_remedy(connection: Connection, index: IndexRecord) -> str:
    return f"Remove the cause, and then run: {_optimize(connection, index, ', rebuild => true')}"


def _optimize(connection: Connection, index: IndexRecord, arguments: str = "") -> str:
    return f"SELECT pgvec.optimize({sql.quote(index['index'], connection)}{arguments})"


def _enable(table: DictRow) -> str:
    """Gives the statement that enables the index's triggers by name: the user's own may be disabled on purpose."""
    actions = ", ".join(f"ENABLE ALWAYS TRIGGER {name}" for name in table["disabled"])
    return f"ALTER TABLE ONLY {table['table']} {actions}"


def _make_again(connection: Connection, index: IndexRecord) -> list[str]:
    """Gives the statements that drop the index and create it with the same settings."""
    settings: dict[str, object] = {"name": index["name"], "method": index["method"]}
    if index["method"] != "bm25":
        settings |= {"metric": index["metric"], "dims": index["dims"], "recall": index["recall"]}
    settings["options"] = json.dumps(index["options"]) if index["options"] else None
    arguments = [sql.quote(index[name], connection) for name in ("table", "column_name")]
    arguments += [f"{name} => {sql.quote(value, connection)}" for name, value in settings.items() if value is not None]
    return [
        f"SELECT pgvec.drop_index({sql.quote(index['index'], connection)})",
        f"SELECT pgvec.create_index({', '.join(arguments)})",
    ]
