"""Searches as SELECT statements. Their conditions, joins, loader criteria and limit all go inside the search."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self, TypeVar

from sqlalchemy import (
    BindParameter,
    Boolean,
    Column,
    ColumnElement,
    Double,
    FromClause,
    Integer,
    Row,
    Select,
    Table,
    TableValuedAlias,
    Text,
    and_,
    exc,
    inspect,
    type_coerce,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB
from sqlalchemy.sql.base import _generative
from sqlalchemy.types import TypeEngine

from pgvec_py.sqlalchemy.arguments import QUESTION, TIE_BREAK, Arguments, Question, is_expression
from pgvec_py.sqlalchemy.hits import SearchCall
from pgvec_py.sqlalchemy.indexes import index_on
from pgvec_py.sqlalchemy.quoting import IndexReference
from pgvec_py.sqlalchemy.shape import sorts_as_server
from pgvec_py.sqlalchemy.types import ANY_VECTOR

TYPES: dict[str, TypeEngine[Any]] = {
    **dict.fromkeys(("max_distance", "after_distance", "after_score", "recall", "weight"), Double()),
    "query": ANY_VECTOR,
    "text": Text(),
    "k": Integer(),
    "options": JSONB(),
    "same": ARRAY(Text),
    "unique_pairs": Boolean(),
    "source": Boolean(),
}
MEASURES: dict[str, dict[str, TypeEngine[Any]]] = {
    "search": {"distance": Double()},
    "neighbors": {"distance": Double(), "rank": Integer()},
    "search_text": {"score": Double()},
    "search_hybrid": {
        "score": Double(),
        "vector_rank": Integer(),
        "text_rank": Integer(),
        "distance": Double(),
        "text_score": Double(),
    },
}


def _stored(column: Any) -> Column[Any]:
    """The table's own column behind a mapped attribute or an alias."""
    found = list(getattr(getattr(column, "expression", None), "base_columns", ()))
    if len(found) != 1 or not isinstance(getattr(found[0], "table", None), Table):
        raise exc.ArgumentError(f"expected a column of a table or of a mapped class, got {column!r}")
    return found[0].table.c[found[0].key]


@dataclass(frozen=True, eq=False)
class _Source:
    """What a search returns rows of: a mapped class, a table, or an alias of either."""

    entity: Any
    table: Table
    keys: list[ColumnElement[Any]]
    attributes: list[str]  # the keys' names on a mapped instance

    @classmethod
    def of(cls, column: Any) -> Self:
        table = _stored(column).table
        if not table.primary_key:
            raise exc.ArgumentError(f"table {table.name!r} has no primary key, which a search needs")
        mapped = column.expression._annotations.get("parententity")
        selectable = column.expression.table if mapped is None else mapped.selectable
        keys = [selectable.corresponding_column(key) for key in table.primary_key]
        if mapped is None:
            return cls(selectable, table, keys, [])
        return cls(mapped.entity, table, keys, [mapped.mapper.get_property_by_column(k).key for k in table.primary_key])


def _value(value: Any, type_: TypeEngine[Any]) -> ColumnElement[Any]:
    if is_expression(value):
        return type_coerce(value, type_)
    return BindParameter(None, value, type_=type_, unique=True)


class Search(Select[Any]):
    """A SELECT over the hits of a search. `hits.c` has the search's own columns."""

    inherit_cache = True
    hits: TableValuedAlias
    _source: _Source
    _question: Question
    stringify_dialect = "postgresql"

    def filter_by(self, **values: Any) -> Self:
        """Look names up in the searched table, where SQLAlchemy would look in the hits as well, or in them alone."""
        joins = [join for part in (*self._memoized_select_entities, self) for join in part._setup_joins]
        entity = self._source.entity
        columns = entity.c if isinstance(entity, FromClause) else entity
        own = [name for name in values if len(joins) == 1 and hasattr(columns, name)]
        statement = self.where(*(getattr(columns, name) == values.pop(name) for name in own))
        return super(Search, statement).filter_by(**values)

    @_generative  # distinct_on() calls the in-place form that this adds
    def distinct(self, *expr: Any) -> Self:
        """Apply DISTINCT, and order by the distance and key in place of the hits' position, which is not selected."""
        ordered = self._order_by_clauses
        Select.distinct.non_generative(self, *expr)  # type: ignore[attr-defined]
        if not expr and [*ordered[:1]] == [self.hits.c.position]:
            keys = [key._annotate({TIE_BREAK: True}) for key in self._source.keys]
            self._order_by_clauses = (self._best_first(), *keys, *ordered[1:])
        return self

    def _best_first(self) -> ColumnElement[Any]:
        return self.hits.c.score.desc() if "score" in self.hits.c else self.hits.c.distance

    def _measure(self, name: str) -> ColumnElement[float]:
        return self.hits.c[name]._annotate({QUESTION: self._question})

    def _given(self, question: Question, **values: Any) -> Self:
        given = {name: _value(value, TYPES[name]) for name, value in values.items() if value is not None}
        statement = self.where(Arguments(question, given))
        statement._question = question
        return statement

    def _after(self, row: Row[Any] | None, key: Any, measure: str, value: float | None) -> Self:
        """Start after `row`, or after the row with this `key` whose column `measure` has this `value`."""
        source = self._source
        if row is not None:
            value = row._mapping[self.hits.c[measure]]
            instance = row._mapping.get(source.entity) if source.attributes else None
            if instance is not None:
                key = tuple(getattr(instance, name) for name in source.attributes)
            else:
                key = tuple(row._mapping.get(column) for column in source.keys)
        parts = key if isinstance(key, tuple) else (key,)
        if value is None or len(parts) != len(source.keys) or any(part is None for part in parts):
            raise exc.ArgumentError(f"after() needs a row with its primary key and {measure}, or key= and {measure}=")
        values = {f"after_key_{i}": _value(part, source.keys[i].type) for i, part in enumerate(parts)}
        return self.where(Arguments(self._question, values))._given(self._question, **{f"after_{measure}": value})

    def _keys(self, prefix: str) -> list[ColumnElement[Any]]:
        return [self.hits.c[f"{prefix}_{i}"] for i in range(len(self._source.keys))]


class Nearest(Search):
    """What `nearest` returns."""

    inherit_cache = True

    @property
    def distance(self) -> ColumnElement[float]:
        return self._measure("distance")

    def after(self, row: Row[Any] | None = None, *, key: Any = None, distance: float | None = None) -> Self:
        """The page that follows `row`, the last of a page; or that follows the row with this `key` and `distance`."""
        return self._after(row, key, "distance", distance)


class Ranked(Search):
    """What `search_text` returns."""

    inherit_cache = True

    @property
    def score(self) -> ColumnElement[float]:
        return self._measure("score")


class Hybrid(Ranked):
    """What `hybrid` returns."""

    inherit_cache = True

    def after(self, row: Row[Any] | None = None, *, key: Any = None, score: float | None = None) -> Self:
        """The page that follows `row`, the last of a page; or that follows the row with this `key` and `score`."""
        return self._after(row, key, "score", score)


class Neighbors(Search):
    """What `neighbors` returns."""

    inherit_cache = True

    @property
    def distance(self) -> ColumnElement[float]:
        return self._measure("distance")

    @property
    def rank(self) -> ColumnElement[int]:
        return self.hits.c.rank

    def join_neighbor(self, alias: Any) -> Self:
        """Join `alias`, an alias of the searched class or table, as the neighbour's row."""
        selectable = inspect(alias).selectable
        keys = [selectable.corresponding_column(key) for key in self._source.table.primary_key]
        return self.join(alias, _equal(keys, self._keys("neighbor_key")))


S = TypeVar("S", bound=Search)


def _equal(left: Sequence[Any], right: Sequence[Any]) -> ColumnElement[bool]:
    return and_(*(a == b for a, b in zip(left, right, strict=True)))


@lru_cache(maxsize=512, typed=True)
def _template(kind: type[S], function: str, column: Any, *indexes: IndexReference) -> S:
    """The statement without its values. Building it costs about as much as the search, so it is kept."""
    source = _Source.of(column)
    hits = SearchCall(function, indexes, source.table, source.keys).hits(MEASURES[function])
    statement: Any = kind().select_from(source.entity)
    statement.hits, statement._source = hits, source
    statement = statement.join(hits, _equal(source.keys, statement._keys("key")))
    if function == "neighbors":
        names = ["id"] if len(source.keys) == 1 else [key.name for key in source.keys]
        own = [key.label(name) for key, name in zip(source.keys, names, strict=True)]
        other = [key.label(f"neighbor_{n}") for key, n in zip(statement._keys("neighbor_key"), names, strict=True)]
        pairs = statement.add_columns(*own, *other, hits.c.distance, hits.c.rank)
        return pairs.order_by(*source.keys, hits.c.rank)
    measure = hits.c.distance if function == "search" else hits.c.score
    order = [statement._best_first(), *source.keys] if sorts_as_server(source.keys) else [hits.c.position]
    return statement.add_columns(source.entity, measure).order_by(*order)


def _required(name: str, value: Any) -> Any:
    if value is None:
        raise exc.ArgumentError(f"the {name} to search for is None")
    return value


def nearest(
    column: Any,
    query: Any,
    *,
    index: str | None = None,
    k: int | None = None,
    max_distance: float | None = None,
    recall: float | None = None,
    options: dict[str, Any] | None = None,
) -> Nearest:
    """Select (row, distance) for the rows whose `column` is nearest to `query`: a vector or a SQL expression.

    The search finds as many as the statement's limit asks for: without one 10, or all within `max_distance`.
    `k` sets that number apart from the limit. A statement that re-orders or groups the hits needs it, or a radius.
    """
    statement = _template(Nearest, "search", column, index_on(_stored(column), index))
    question = Question(_required("query", query))
    return statement._given(question, query=query, k=k, max_distance=max_distance, recall=recall, options=options)


def search_text(column: Any, text: Any, *, index: str | None = None, k: int | None = None) -> Ranked:
    """Select (row, score) for the rows whose `column` best matches `text` by BM25."""
    statement = _template(Ranked, "search_text", column, index_on(_stored(column), index))
    return statement._given(Question(_required("text", text)), text=text, k=k)


def hybrid(
    column: Any,
    query: Any,
    text_column: Any,
    text: Any,
    *,
    weight: float | None = None,
    index: str | None = None,
    text_index: str | None = None,
    k: int | None = None,
    max_distance: float | None = None,
    recall: float | None = None,
) -> Hybrid:
    """Select (row, score), fusing the ranks of a vector search and a text search on one table.

    `max_distance` and `recall` are the vector search's. `hits.c` has `vector_rank`, `text_rank`, `distance` and
    `text_score`, which can be added to the columns.
    """
    vectors, texts = _stored(column), _stored(text_column)
    if vectors.table is not texts.table:
        raise exc.ArgumentError(f"{vectors} and {texts} are not in the same table")
    statement = _template(Hybrid, "search_hybrid", column, index_on(vectors, index), index_on(texts, text_index))
    question = Question(_required("query", query), _required("text", text))
    return statement._given(
        question, query=query, text=text, weight=weight, k=k, max_distance=max_distance, recall=recall
    )


def neighbors(
    column: Any,
    k: int | None = None,
    *,
    source: ColumnElement[bool] | None = None,
    same: Sequence[Any] = (),
    unique_pairs: bool | None = None,
    index: str | None = None,
    max_distance: float | None = None,
    recall: float | None = None,
    options: dict[str, Any] | None = None,
) -> Neighbors:
    """Select (id, neighbor_id, distance, rank) for each row's `k` nearest others: 10, or all within `max_distance`.

    The statement's conditions hold for both rows of a pair, and `source` for the first alone. The two rows agree in
    the columns `same`. `unique_pairs` gives a pair once, not once from each side.
    """
    statement = _template(Neighbors, "neighbors", column, index_on(_stored(column), index))
    names = [_stored(other).name for other in same] or None
    tuning = {"max_distance": max_distance, "recall": recall, "options": options}
    return statement._given(Question(), k=k, source=source, same=names, unique_pairs=unique_pairs, **tuning)
