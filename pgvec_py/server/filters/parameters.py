"""Gives a filter's `params`, which come as text, the types that PostgreSQL infers for them."""

from __future__ import annotations

import os

import plpy

from pgvec_py.server.pg import backend, spi
from pgvec_py.server.pg.failures import sqlstate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

UNTYPED = "pg_catalog.unknown"  # as a quoted constant is, until its place in the condition gives it a type
NO_SINGLE_TYPE = ("42P08", "42P18")  # PREPARE's errors for a parameter that has two types, or none

# PL/Python hands a str to a type's input function. But it takes any str as a true boolean, as the bytes of a bytea, and
# as the elements of an array. So `by_way_of` names a type that the text must be cast to first, with nothing lost.
_TYPES = """
    SELECT format('%s.%I', t.typnamespace::regnamespace, t.typname) AS name, t.oid::int8,
        CASE WHEN t.oid IN ('bool'::regtype, 'bytea'::regtype) THEN t.typname::text
            WHEN e.oid IS NOT NULL THEN 'text[]' END AS by_way_of,
        CASE WHEN e.oid IS NULL THEN t.typtype IN ('b', 'e', 'r', 'm') AND t.typcategory <> 'A'
            ELSE e.typtype IN ('b', 'e', 'r', 'm') AND e.typcategory <> 'A' AND e.typdelim = ','
                AND e.oid NOT IN ('bool'::regtype, 'bytea'::regtype) END AS bindable
    FROM unnest($1) WITH ORDINALITY u (type, place) JOIN pg_type t ON t.oid = u.type
        LEFT JOIN pg_type e ON e.oid = t.typelem AND e.typarray = t.oid
    ORDER BY u.place
"""


class ParameterType:
    """The type of one parameter, and how a value of it is passed to a prepared statement."""

    def __init__(self, name: str, by_way_of: str | None = None, bindable: bool = False, oid: int = 0) -> None:
        self.oid = oid
        self.name = name
        self.is_known = name != UNTYPED
        self._by_way_of = by_way_of
        self._bindable = bindable

    def can_bind(self, text: str | None) -> bool:
        """Tells whether the value reaches a statement unchanged. An array with bounds, as [0:1]={a,b}, would not."""
        has_bounds = self._by_way_of == "text[]" and text is not None and text.lstrip().startswith("[")
        return self._bindable and not has_bounds

    def argument(self, text: str | None) -> object:
        """Converts the value to what PL/Python must be given."""
        if self._by_way_of is None:
            return text
        return spi.value(spi.run(f"SELECT $1::pg_catalog.{self._by_way_of}", "text", text))

    def constant(self, text: str | None) -> str:
        """Spells the value as an SQL constant."""
        return f"{spi.literal(text)}::{self.name}"


def infer_types(statement: str, count: int) -> Sequence[ParameterType]:
    """Returns the types of a statement's parameters. They stay untyped where PREPARE cannot tell or may not run."""
    untyped = [ParameterType(UNTYPED)] * count
    if not count or backend.in_restricted_operation():  # such as filling a materialized view
        return untyped
    name = f"pgvec_{os.urandom(8).hex()}"
    try:
        types = spi.value(spi.run("SELECT pgvec._parameter_oids($1, $2)", "text text", statement, name))
    except plpy.SPIError as failure:
        if sqlstate(failure) not in NO_SINGLE_TYPE:
            raise
        return untyped
    return [ParameterType(**row) for row in spi.read(_TYPES, "oid[]", types)]
