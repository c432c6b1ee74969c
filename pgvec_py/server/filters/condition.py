"""A filter, and row-level security with it: SQL on the user's table, run with the caller's rights.

A filter must mean what it would in a SELECT written now, though its plans are kept. Parsing it reads the session's
settings, the catalogs and perhaps the clock, so a `Condition` is kept only while all of those stay as they were.
"""

from __future__ import annotations

import plpy

from pgvec_py.core.errors import BAD_PARAMETER, PgvecError
from pgvec_py.server.filters.costs import FilterStats
from pgvec_py.server.filters.parameters import ParameterType, infer_types
from pgvec_py.server.pg import backend, spi, syntax
from pgvec_py.server.session import remember

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import Any

    from pgvec_py.core.lexer import Expression
    from pgvec_py.runtime.types import Key
    from pgvec_py.server.catalog.table import Table
    from pgvec_py.server.filters.protocols import OpenIndex
    from pgvec_py.server.session import Insides

    Params = Sequence[str | None] | None

# Text whose value as a date or time may depend on when it is read: a word such as today; a time of day, whose offset
# from UTC is today's; and a constant whose escapes or line breaks could hide either.
_CLOCK = r"""(?is)(?<![a-z])(now|today|tomorrow|yesterday)(?![a-z])|(^|['$"{,])\s*\d+:\d|\\[0-9xu+]|'\s*(--|\n|\r)"""

# PostgreSQL's planner drops a scan whose conditions contradict each other, but only if they are immutable.
_PROBE = """SELECT (SELECT pg_catalog.count(*) FROM pg_catalog.generate_series(1, 2) "pgvec probe"
    WHERE coalesce({filter}, false) AND NOT coalesce({filter}, false)) FROM ONLY {table}"""


class Condition:
    """Some filters that share parameters. The first decides which rows may be results."""

    def __init__(self, table: Table, expressions: Sequence[Expression]) -> None:
        self.table = table
        self.expressions = expressions
        self.stats: dict[tuple[str, int], FilterStats] = {}  # by parameters and k; bounded
        self.last_stats: FilterStats | None = None
        self.reads_clock = _may_read_clock(text for expression in expressions for text in expression.strings)
        self._parsed_in = self._epoch()
        self._count = max(expression.parameter_count for expression in expressions)
        self._types: Sequence[ParameterType] | None = None
        self._immutable: bool | None = None
        self._statements: dict[str, spi.Statement] = {}
        self.insides: Insides = {}

    def _epoch(self) -> tuple[int, int]:
        return backend.catalog_version(), backend.transaction_start() if self.reads_clock else 0

    def is_current(self, table: Table) -> bool:
        """Tells whether parsing the filters again, under the same settings, would give the same statements."""
        return self.table is table and self._parsed_in == self._epoch()

    def stats_for(self, params: Params, k: int) -> FilterStats:
        """Returns the timings of searches like this one. New ones start from those of the last search."""
        key = repr(params or ()), k
        self.last_stats = self.stats.get(key) or remember(self.stats, key, FilterStats(self.last_stats))
        return self.last_stats

    def parameter_types(self) -> Sequence[ParameterType]:
        if self._types is None:
            where = " AND ".join(expression.text for expression in self.expressions)
            self._types = infer_types(f"SELECT FROM {self.table.name} WHERE {where}", self._count)
        return self._types

    def _checked(self, params: Params) -> Sequence[str | None]:
        texts = params or ()
        elements: Sequence[object] = texts  # those of a 2-D array are lists
        if len(texts) != self._count or any(type(element) is list for element in elements):
            raise PgvecError(
                BAD_PARAMETER, f"params has {len(texts)} values; the filter expects a 1-D array of {self._count}"
            )
        return texts

    def with_constants(self, params: Params) -> list[str]:
        """Returns the filters with the values of their parameters written in."""
        texts = self._checked(params)
        constants = [kind.constant(text) for kind, text in zip(self.parameter_types(), texts, strict=True)]
        return [expression.filled(lambda number: constants[number - 1]) for expression in self.expressions]

    def arguments(self, params: Params) -> list[object] | None:
        """Returns the values as a prepared statement takes them, or None if one of them cannot be bound."""
        values = []
        for kind, text in zip(self.parameter_types(), self._checked(params), strict=True):
            if not kind.can_bind(text):
                return None
            values.append(kind.argument(text))
        return values

    def bind(self, params: Params) -> BoundCondition:
        """Gives the parameters their values. Those that cannot be bound are written in, and planned for each search."""
        self._checked(params)
        values = self.arguments(params)
        if values is None:
            return BoundCondition(self.table, self.with_constants(params), [], [], {})
        filters = [expression.text for expression in self.expressions]
        types = [kind.name for kind in self.parameter_types()]
        return BoundCondition(self.table, filters, types, values, self._statements)

    def is_immutable(self, params: Params) -> bool:
        """Tells whether the first filter, with these values, passes the same rows while snapshot and settings last."""
        if self.reads_clock or _may_read_clock(self._checked(params)):
            return False
        if self._immutable is None:
            types = self.parameter_types()
            self._immutable = all(kind.is_known for kind in types) and self._planner_finds_immutable(types)
        return self._immutable

    def _planner_finds_immutable(self, types: Sequence[ParameterType]) -> bool:
        def any_value(number: int) -> str:
            """Stands for a parameter, and is no constant that could simplify part of the filter away."""
            return f'CASE WHEN "pgvec probe" IS NULL THEN {types[number - 1].constant(None)} END'

        probe = _PROBE.format(filter=self.expressions[0].filled(any_value), table=self.table.name)
        plan = spi.value(spi.run("SELECT pgvec._plan($1)", "text", probe))
        return '"Node Type": "Aggregate"' in plan and '"Alias": "pgvec probe"' not in plan


class BoundCondition:
    """A condition with the values of its parameters, and the queries that a search runs on it."""

    def __init__(
        self,
        table: Table,
        filters: list[str],
        types: list[str],
        values: list[object],
        statements: dict[str, spi.Statement],
    ) -> None:
        self.table = table
        self.filters = filters
        self._types = types
        self._values = values
        self._statements = statements

    def rows(self, sql: str) -> Iterator[dict[str, Any]]:
        """Opens a cursor over a query that holds the filters."""
        statement: spi.Statement = plpy.prepare(sql, self._types)
        return statement.cursor(self._values)

    def passing(self, keys: list[Key], limit: int) -> list[int]:
        """Returns the places, from 1, of the first `limit` keys whose rows pass."""
        if "passing" not in self._statements:
            table = self.table
            taken = len(self._types)
            match = table.key.equals(table.name, '"pgvec candidate"."pgvec key"')
            self._statements["passing"] = plpy.prepare(
                f"""SELECT ARRAY(
                    SELECT "pgvec place" FROM pg_catalog.unnest(${taken + 1})
                        WITH ORDINALITY "pgvec candidate" ("pgvec key", "pgvec place")
                    WHERE EXISTS (SELECT FROM {table.name} WHERE {match} AND {self.filters[0]} OFFSET 0)
                    LIMIT ${taken + 2})""",
                [*self._types, f"pg_catalog.{table.key.array_type}", "pg_catalog.int8"],
            )
        places: list[int] = spi.value(self._statements["passing"].execute([*self._values, keys, limit]))
        return places

    def matches(self) -> bytes:
        """Returns the keys of all the rows that pass, as a block."""
        table = self.table
        if "matches" not in self._statements:
            sql = f"SELECT {table.key.block(table.name)} FROM {table.name} WHERE {self.filters[0]}"
            self._statements["matches"] = plpy.prepare(sql, self._types)
        return table.key.to_block(spi.value(self._statements["matches"].execute(self._values)))

    def groups(self, same: Sequence[str]) -> Iterator[list[bytes]]:
        """Yields a block of keys for each filter, for each set of rows that agree in the columns `same`."""
        table = self.table
        names = [spi.quote(name) for name in same]
        blocks = ", ".join(f'{table.key.block(table.name, text)} AS "pgvec {i}"' for i, text in enumerate(self.filters))
        present = "".join(f" AND {name} IS NOT NULL" for name in names)
        sql = (
            f"SELECT {blocks} FROM {table.name} WHERE ({' OR '.join(self.filters)}){present}"
            f" GROUP BY ({', '.join(names)})"
        )
        for row in self.rows(sql):
            yield [table.key.to_block(block) for block in row.values()]


def condition_for(index: OpenIndex, *filters: str | None) -> Condition | None:
    """Returns the condition that rows must meet, or None if there is no filter and no row-level security."""
    if not index.guarded and not any(text is not None for text in filters):
        return None
    return prepare_condition(index, *filters)


def prepare_condition(index: OpenIndex, *filters: str | None) -> Condition:
    """Returns the condition for these filters, from the index's cache if it is still current."""
    key = filters, backend.settings()
    known = index.cache.conditions.get(key)
    if known is not None and known.is_current(index.table):
        return known
    condition = Condition(index.table, known.expressions if known else [_parse(text) for text in filters])
    if known is not None:
        condition.stats = known.stats
        condition.last_stats = known.last_stats
    return remember(index.cache.conditions, key, condition)


def scope_key(filter: str | None, params: Params) -> tuple[object, ...]:
    """Returns a key that is equal for two searches of an open index only if an immutable filter means the same."""
    return filter, repr(params) if params else None, backend.settings() if filter else None


def _may_read_clock(texts: Iterable[str | None]) -> bool:
    import re  # not at the top, where every connection's first search would wait for it

    return any(re.search(_CLOCK, text) for text in texts if text)


def _parse(text: str | None) -> Expression:
    from pgvec_py.core.lexer import (
        Expression,  # not at the top, where every connection's first search would wait for it
    )

    if text is None:
        return Expression("true")
    syntax.check_expression(text, "filter", "condition")
    return Expression(f"({text}\n)", backend.standard_strings())
