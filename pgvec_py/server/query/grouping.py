"""A search's `group_by`: SQL on the user's table, run with the caller's rights, that tells which rows belong together.

A group's value never leaves PostgreSQL, so rows are compared by its type's own equality and collation. Python knows a
group by the key of one of its rows.
"""

from __future__ import annotations

import plpy

from pgvec_py.core.errors import BAD_PARAMETER, SYNTAX_ERROR, PgvecError
from pgvec_py.server import session
from pgvec_py.server.filters.condition import prepare_condition
from pgvec_py.server.pg import spi
from pgvec_py.server.query.group_costs import GroupStats
from pgvec_py.server.session import MAX_TABLE_STATEMENTS, remember

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgvec_py.runtime.types import Key
    from pgvec_py.server.catalog.table import Table
    from pgvec_py.server.filters.condition import BoundCondition, Condition, Params
    from pgvec_py.server.query.index import Index

# A type's name, and the operator with which GROUP BY compares it. One with no class of its own uses a built-in one.
_EQUALITY = """
    SELECT format_type($1, -1) AS type, coalesce(own.name, 'pg_catalog.=') AS operator,
        array_remove(ARRAY[t.typnamespace, own.schema], 'pg_catalog'::regnamespace::oid) AS schemas
    FROM pg_type t LEFT JOIN (
        SELECT format('%s.%s', o.oprnamespace::regnamespace, o.oprname) AS name, o.oprnamespace AS schema
        FROM pg_opclass c JOIN pg_am m ON m.oid = c.opcmethod
            JOIN pg_amop a ON a.amopfamily = c.opcfamily AND a.amoplefttype = $1 AND a.amoprighttype = $1
            JOIN pg_operator o ON o.oid = a.amopopr
        WHERE c.opcintype = $1 AND c.opcdefault AND (m.amname, a.amopstrategy) IN (('btree', 3), ('hash', 1))
        ORDER BY m.amname LIMIT 1
    ) own ON true WHERE t.oid = $1
"""
_MAY_USE = "SELECT pg_catalog.has_schema_privilege($1, 'USAGE')"


class Grouping:
    """Sorts the rows of a table into groups by one expression."""

    def __init__(self, table: Table, expression: str) -> None:
        self._table = table
        self._stats: dict[tuple[str | None, int], GroupStats] = {}  # by filter and k; bounded
        # WHERE refuses aggregates and sets, and coalesce() turns a domain into its base type.
        probe = f"SELECT coalesce({expression}, NULL) FROM {table.name} WHERE false AND {expression} IS NULL"
        type_id = spi.integer(plpy.execute(f"SELECT pg_catalog.pg_typeof(({probe}))::pg_catalog.oid"))
        equality = spi.read(_EQUALITY, "oid", type_id)[0]
        self._value = expression
        self._schemas: list[str] = [schema for schema in equality["schemas"] if schema]
        as_base = f"::{equality['type']}"
        self._equals = f'{expression}{as_base} OPERATOR({equality["operator"]}) "pgvec group"{as_base}'
        self._places = spi.prepare(
            f"""SELECT (pg_catalog.array_agg("pgvec place" ORDER BY "pgvec place"))[:$3] AS places
            FROM {self._rows_of("$1")} GROUP BY "pgvec group" ORDER BY pg_catalog.min("pgvec place") LIMIT $2""",
            f"{table.key.array_type} int8 int4",
        )

    def _rows_of(self, keys: str) -> str:
        """Returns a FROM list with the place, from 0, and the group of each row whose key is in the array `keys`."""
        table = self._table
        return f"""(
            SELECT "pgvec number" OPERATOR(pg_catalog.-) 1 AS "pgvec place", "pgvec group"
            FROM pg_catalog.unnest({keys}) WITH ORDINALITY "pgvec given" ("pgvec key", "pgvec number"), LATERAL (
                SELECT {self._value} AS "pgvec group" FROM {table.name}
                WHERE {table.key.equals(table.name, '"pgvec given"."pgvec key"')} OFFSET 0) "pgvec row"
            ) "pgvec rows" """

    def _in_group(self) -> str:
        """Returns a condition that a row is in "pgvec group", which is not NULL. An index can serve the usual one."""
        if all(spi.value(spi.run(_MAY_USE, "oid", schema)) for schema in self._schemas):
            return self._equals
        # The caller may not name the type or its operator, but arrays compare by that operator too.
        return f"""ARRAY[{self._value}] OPERATOR(pg_catalog.=) ARRAY["pgvec group"]
            AND {self._value} IS DISTINCT FROM NULL AND "pgvec group" IS DISTINCT FROM NULL"""

    def stats_for(self, filter: str | None, k: int) -> GroupStats:
        """Returns what searches like this one have learned."""
        return self._stats.get((filter, k)) or remember(self._stats, (filter, k), GroupStats(k))

    def first_groups(self, keys: list[Key], groups: int, per_group: int) -> list[list[int]]:
        """Returns the places of the first `per_group` keys of each of the first groups that occur among `keys`."""
        return [row["places"] for row in self._places.execute([keys, groups, per_group])] if keys else []

    def members(self, keys: list[Key], condition: BoundCondition) -> list[bytes]:
        """Returns a block for each of these rows: the keys of the rows in its group that meet a condition."""
        table = self._table
        array = f"ARRAY[{', '.join(spi.literal(str(key)) for key in keys)}]::pg_catalog.{table.key.array_type}"
        select = f'SELECT "pgvec place" AS place, {table.key.block(table.name)} AS block'
        passing = f'FROM "pgvec groups", {table.name} WHERE {condition.filters[0]}'
        # IS NULL would also hold for a row value whose fields are all NULL.
        sql = f"""
            WITH "pgvec groups" AS MATERIALIZED (SELECT * FROM {self._rows_of(array)})
            {select} {passing} AND {self._in_group()} GROUP BY 1
            UNION ALL
            {select} {passing} AND {self._value} IS NOT DISTINCT FROM NULL
                AND EXISTS (SELECT FROM "pgvec groups" WHERE "pgvec group" IS NOT DISTINCT FROM NULL)
                AND "pgvec group" IS NOT DISTINCT FROM NULL GROUP BY 1"""
        blocks = {row["place"]: table.key.to_block(row["block"]) for row in condition.rows(sql)}
        return [blocks.get(place, b"") for place in range(len(keys))]


def _parsed(index: Index, group_by: str) -> Condition:
    try:
        return prepare_condition(index, group_by)
    except PgvecError as failure:
        if failure.sqlstate != SYNTAX_ERROR:
            raise
        hint = "Spell a column as in SQL, in double quotes if it needs them."
        raise PgvecError(SYNTAX_ERROR, f"group_by {group_by!r:.200} is not an SQL expression", hint) from None


def grouping_for(index: Index, group_by: str, filter: str | None, params: Params) -> tuple[Grouping, Params]:
    """Returns the grouping, with the values of its parameters written in, and the `params` that the filter takes."""
    parsed = _parsed(index, group_by)
    expression = parsed.expressions[0]
    if expression.parameter_count:
        texts = params or ()
        of_filter = prepare_condition(index, filter).expressions[0].parameter_count
        count = max(of_filter, expression.parameter_count)
        if len(texts) != count or not all(text is None or isinstance(text, str) for text in texts):
            raise PgvecError(
                BAD_PARAMETER, f"params has {len(texts)} values; filter and group_by expect a 1-D array of {count}"
            )
        parsed = _parsed(index, expression.filled(lambda number: spi.literal(texts[number - 1])))
        params = texts[:of_filter]
    grouping = session.groupings.get(parsed)
    if grouping is None:
        grouping = Grouping(index.table, parsed.expressions[0].text)
        remember(session.groupings, parsed, grouping, MAX_TABLE_STATEMENTS)
    return grouping, params
