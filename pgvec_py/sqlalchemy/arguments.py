"""Carries the arguments of a search inside its statement, from the call that builds it to the compiler."""

from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sqlalchemy import BindParameter, Boolean, ClauseElement, ColumnElement, Double, Integer, Text, type_coerce
from sqlalchemy.dialects.postgresql import ARRAY, JSONB
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.visitors import InternalTraversal
from sqlalchemy.types import NullType

from pgvec_py.client.calls import ARGUMENT_TYPES
from pgvec_py.sqlalchemy import internals
from pgvec_py.sqlalchemy.aliases import Expression, SqlType
from pgvec_py.sqlalchemy.types import ANY_VECTOR, QUERY_BYTES

# Annotations on a column.
QUERY = "pgvec_query"  # the `SearchQuery` that a distance or a score belongs to
TIE_BREAK = "pgvec_tie_break"  # a key that pgvec itself put in ORDER BY

_TYPES_BY_SQL_NAME: dict[str, SqlType] = {
    "boolean": Boolean(),
    "float8": Double(),
    "integer": Integer(),
    "jsonb": JSONB(),
    "real[]": ANY_VECTOR,
    "text": Text(),
    "text[]": ARRAY(Text),
}
# The type that each argument is bound with. `source` is a condition, which reaches SQL as `source_filter`.
BIND_TYPES = {name: _TYPES_BY_SQL_NAME[sql] for name, sql in ARGUMENT_TYPES.items() if sql in _TYPES_BY_SQL_NAME}
BIND_TYPES["source"] = Boolean()


def _is_expression(value: object) -> bool:
    return isinstance(value, ClauseElement) or hasattr(value, "__clause_element__")


def bound(value: object, type_: SqlType) -> Expression:
    """Return a Python value or a SQL expression as an expression of `type_`."""
    if _is_expression(value):
        return type_coerce(value, type_)
    return BindParameter(None, value, type_=QUERY_BYTES if type_ is ANY_VECTOR else type_, unique=True)


class SearchQuery(internals.KeyedBySameness):
    """Holds the vector or text that a search looks for.

    All searches of a column have the same `hits` object, so only this tells their distances apart.
    """

    def __init__(self, *values: object) -> None:
        self.values = values

    def is_same(self, other: Self) -> bool:
        return len(self.values) == len(other.values) and all(map(_is_same, self.values, other.values))


def _is_same(one: object, other: object) -> bool:
    if one is other:
        return True
    if _is_expression(one) or _is_expression(other):
        return False
    return np.array_equal(cast(ArrayLike, one), cast(ArrayLike, other))


@internals.traversed(
    search_query=InternalTraversal.dp_has_cache_key,
    names=InternalTraversal.dp_plain_obj,
    values=InternalTraversal.dp_clauseelement_tuple,
)
class Arguments(ColumnElement[None]):
    """Holds the values of one search in its statement's WHERE list, where they render as nothing.

    So all searches of a column start from one ready-made SELECT, and a later value overrides an earlier one.
    """

    type = NullType()
    inherit_cache = True

    def __init__(self, search_query: SearchQuery, values: dict[str, Expression]) -> None:
        self.search_query = search_query
        self.names = tuple(values)
        self.values = tuple(values.values())


@compiles(Arguments)
def _render_nothing(element: Arguments, compiler: SQLCompiler, **kw: object) -> str:
    return ""
