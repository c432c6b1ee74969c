"""How a statement carries the values of its search to the compiler."""

from typing import Any

import numpy as np
from sqlalchemy import ClauseElement, ColumnElement
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.cache_key import HasCacheKey
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.visitors import InternalTraversal
from sqlalchemy.types import NullType

# Annotations on a column.
QUESTION = "pgvec_question"  # the `Question` that a distance or a score belongs to
TIE_BREAK = "pgvec_tie_break"  # a key that pgvec itself put in ORDER BY


class Question(HasCacheKey):
    """What a search looks for. All searches of a column share their hits, so this tells their distances apart."""

    def __init__(self, *queries: object) -> None:
        self.queries = queries

    def is_same(self, other: "Question") -> bool:
        return len(self.queries) == len(other.queries) and all(map(_is_same, self.queries, other.queries))

    def _gen_cache_key(self, anon_map: Any, bindparams: object) -> tuple[int]:
        """Key a statement by which of its questions are the same, and not by what they are."""
        seen: list[Question] = anon_map.setdefault(QUESTION, [])
        for number, other in enumerate(seen):
            if self.is_same(other):
                return (number,)
        seen.append(self)
        return (len(seen) - 1,)


def is_expression(value: object) -> bool:
    return isinstance(value, ClauseElement) or hasattr(value, "__clause_element__")


def _is_same(one: Any, other: Any) -> bool:
    return one is other or not (is_expression(one) or is_expression(other)) and np.array_equal(one, other)


class Arguments(ColumnElement[Any]):
    """The values of one search. They ride in the WHERE list, where they render as nothing.

    So all searches of a column start from one ready-made SELECT, and a later value overrides an earlier one.
    """

    type = NullType()
    inherit_cache = True
    _traverse_internals = [
        ("question", InternalTraversal.dp_has_cache_key),
        ("names", InternalTraversal.dp_plain_obj),
        ("values", InternalTraversal.dp_clauseelement_tuple),
    ]

    def __init__(self, question: Question, values: dict[str, ColumnElement[Any]]) -> None:
        self.question = question
        self.names = tuple(values)
        self.values = tuple(values.values())


@compiles(Arguments)
def _render_nothing(element: Arguments, compiler: SQLCompiler, **kw: Any) -> str:
    return ""
