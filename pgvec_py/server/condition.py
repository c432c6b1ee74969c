"""A filter, and row-level security with it: SQL on the user's table, run with the caller's rights."""

from __future__ import annotations

import os

import plpy

from pgvec_py.core.errors import BAD_PARAMETER, OVER_LIMIT, SYNTAX_ERROR, PgvecError
from pgvec_py.server import spi, sqlstate
from pgvec_py.server.catalog import remember

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

    from pgvec_py.server.index import Index
    from pgvec_py.server.table import Table

MAX_FILTER_LENGTH = 10_000_000
# PL/Python hands a str to these types' input functions. It would take any str as true, and iterate one as an array.
TAKE_TEXT = {
    "smallint",
    "integer",
    "bigint",
    "real",
    "double precision",
    "numeric",
    "text",
    "character varying",
    "uuid",
}
STEADY_TYPES = TAKE_TEXT | {"boolean", "jsonb", "character"}  # no setting and no clock changes how these compare
STEADY_WORDS = "and or not in is null between any all array true false like ilike distinct from as cast"
STEADY_CASTS = "smallint int integer bigint real double precision float numeric text varchar uuid boolean jsonb"
_TOKEN = r"""\s+|'[^'\\]*'|\$\d+|\d[\d.]*|(?!--|/\*)[-+*/%<>=!@?&|#~.,:()\[\]]|("[^"]+"|[^\W\d]\w*)(\s*\()?|(.)"""


class Condition:
    """Some filters that share parameters. The first decides which rows may be results."""

    def __init__(self, table: Table, filters: Sequence[str | None]) -> None:
        for text in filters:
            _check_syntax(text)
        self.table, self.filters = table, ["true" if text is None else f"({text}\n)" for text in filters]
        statement = f"SELECT FROM {table.name} WHERE {' AND '.join(self.filters)}"
        self.types: list[str] = []
        if "$" in statement:  # a cancel could leave the name taken, so it is never used twice
            name = f"pgvec_{os.urandom(8).hex()}"
            self.types = spi.value(spi.run("SELECT pgvec._parameter_types($1, $2)", "text text", statement, name))
        keys, match = f"${len(self.types) + 1}", table.has_key(table.name, '"pgvec candidate"."pgvec key"')
        self._passing = plpy.prepare(
            f"""SELECT ARRAY(
                SELECT "pgvec place" FROM pg_catalog.unnest({keys})
                    WITH ORDINALITY "pgvec candidate" ("pgvec key", "pgvec place")
                WHERE EXISTS (SELECT FROM {table.name} WHERE {match} AND {self.filters[0]} OFFSET 0)
                LIMIT ${len(self.types) + 2})""",
            [*self.types, f"pg_catalog.{table.key_array}", "pg_catalog.int8"],
        )
        self._matches = plpy.prepare(
            f"SELECT {table.key_block(table.name)} FROM {table.name} WHERE {self.filters[0]}", self.types
        )
        self._conversions = {
            place: spi.prepare(f"SELECT $1::{kind}", "text")
            for place, kind in enumerate(self.types)
            if kind.endswith("]") or kind not in TAKE_TEXT and _is_converted(kind)
        }
        self.steady = _is_steady(table, filters[0] or "", self.types)
        self.habits: dict[Any, Any] = {}  # see `filtering`

    def bind(self, params: list[Any] | None) -> list[Any]:
        values = list(params or ())
        if len(values) != len(self.types) or any(type(value) is list for value in values):
            raise PgvecError(
                BAD_PARAMETER, f"params has {len(values)} values; the filter expects a 1-D array of {len(self.types)}"
            )
        for place, plan in self._conversions.items():
            values[place] = spi.value(plan.execute([values[place]]))
        return values

    def passing(self, values: list[Any], keys: list[Any], limit: int) -> list[int]:
        """The places, from 1, of the first `limit` keys whose rows pass."""
        return spi.value(self._passing.execute([*values, keys, limit]))

    def matches(self, values: list[Any]) -> bytes:
        """The keys of all the rows that pass, as a block."""
        return self.table.to_block(spi.value(self._matches.execute(values)))

    def groups(self, values: list[Any], same: Sequence[str]) -> Iterator[list[bytes]]:
        """For each set of rows that agree in the columns `same`, a block of keys for each filter."""
        table, names = self.table, [spi.quote(name) for name in same]
        blocks = ", ".join(f'{table.key_block(table.name, text)} AS "pgvec {i}"' for i, text in enumerate(self.filters))
        present = "".join(f" AND {name} IS NOT NULL" for name in names)
        sql = (
            f"SELECT {blocks} FROM {table.name} WHERE ({' OR '.join(self.filters)}){present}"
            f" GROUP BY ({', '.join(names)})"
        )
        for row in plpy.prepare(sql, self.types).cursor(values):
            yield [table.to_block(block) for block in row.values()]


def condition_for(index: Index, *filters: str | None) -> Condition | None:
    """None where every row passes."""
    if not index.guarded and not any(text is not None for text in filters):
        return None
    return prepared(index, *filters)


def prepared(index: Index, *filters: str | None) -> Condition:
    known = index.kept.conditions.get(filters)
    if known is None or known.table is not index.table:
        known = remember(index.kept.conditions, filters, Condition(index.table, filters))
    return known


def _check_syntax(text: str | None) -> None:
    """Text that parses inside both kinds of bracket closes neither, so it cannot reach out of its place in a query."""
    if text is None:
        return
    if len(text) > MAX_FILTER_LENGTH:
        raise PgvecError(OVER_LIMIT, f"filter has {len(text)} characters; the limit is {MAX_FILTER_LENGTH}")
    for opening, closing in ("[]", "()"):
        try:
            # The whole text is parsed before any of it is analysed, and analysis stops at the missing table.
            plpy.prepare(
                f'SELECT FROM pgvec."no table" WHERE {"ARRAY" * (opening == "[")}{opening}true AND {text}\n{closing}'
            )
        except plpy.SPIError as failure:
            if sqlstate(failure) == SYNTAX_ERROR:
                raise PgvecError(SYNTAX_ERROR, f"filter {text!r:.200} is not one SQL condition: {failure}") from None
            if sqlstate(failure) != "42P01":
                raise


def _is_converted(kind: str) -> bool:
    sql = (
        "SELECT typtype OPERATOR(pg_catalog.=) 'd' OR oid OPERATOR(pg_catalog.=) ANY ('{16,17}')"
        " FROM pg_catalog.pg_type WHERE oid OPERATOR(pg_catalog.=) $1"
    )
    return bool(spi.value(spi.run(sql, "regtype", kind)))  # a domain, boolean or bytea


def _is_steady(table: Table, text: str, types: list[str]) -> bool:
    """Whether a filter has only operators, values and plain columns, and so the same rows throughout a snapshot."""
    import re  # not at the top, where every connection's first search would wait for it

    sql = "SELECT attname, atttypid::regtype::text AS type FROM pg_attribute WHERE attrelid = $1 AND attnum > 0"
    columns = {row["attname"]: row["type"].removesuffix("[]") for row in spi.read(sql, "oid", table.oid)}
    own_names = set(re.findall(r'"([^"]+)"', table.name)) | set(re.findall(r"\w+", table.name))
    for word, call, strange in re.findall(_TOKEN, text):
        name = word[1:-1] if word.startswith('"') else word.lower()
        if strange or word and word.lower() not in STEADY_WORDS.split():
            known = (
                columns[name] in STEADY_TYPES if name in columns else name in own_names or name in STEADY_CASTS.split()
            )
            if (
                strange
                or call
                or not known
                or word.lower() in ("select", "table", "user")
                or word.lower().startswith("current_")
            ):
                return False
    return all(kind.removesuffix("[]") in STEADY_TYPES for kind in types)
