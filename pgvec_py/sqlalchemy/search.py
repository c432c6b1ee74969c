"""Builds searches as SELECT statements, whose conditions, joins, loader criteria and limit go inside the search."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import cast

from sqlalchemy import ColumnElement, Double, Integer, SQLColumnExpression, exc

from pgvec_py.sqlalchemy.aliases import SqlType
from pgvec_py.sqlalchemy.arguments import SearchQuery
from pgvec_py.sqlalchemy.hits import SearchCall
from pgvec_py.sqlalchemy.indexes import index_on
from pgvec_py.sqlalchemy.quoting import IndexReference
from pgvec_py.sqlalchemy.source import ColumnLike, Source, table_column
from pgvec_py.sqlalchemy.statements import Hybrid, Nearest, Neighbors, Ranked, Search
from pgvec_py.sqlalchemy.types import VectorArgument

TextArgument = str | SQLColumnExpression[str | None]

# The columns that each SQL function returns besides its keys.
MEASURES: dict[str, dict[str, SqlType]] = {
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


@lru_cache(maxsize=512, typed=True)
def _template(kind: type[Search], function: str, column: ColumnLike, *indexes: IndexReference) -> Search:
    """Return the statement without its values. Building it costs about as much as the search, so it is cached."""
    source = Source.of(column)
    hits = SearchCall(function, indexes, source.table, source.keys).hits(MEASURES[function])
    return kind.over_hits(source, hits)


def _required(name: str, value: object) -> object:
    if value is None:
        raise exc.ArgumentError(f"the {name} to search for is None")
    return value


def nearest(
    column: ColumnLike,
    query: VectorArgument,
    *,
    index: str | None = None,
    k: int | None = None,
    max_distance: float | None = None,
    recall: float | None = None,
    options: Mapping[str, object] | None = None,
) -> Nearest:
    """Select (row, distance) for the rows whose `column` is nearest to `query`: a vector or a SQL expression.

    The search finds as many as the statement's limit asks for: without one 10, or all within `max_distance`.
    `k` sets that number apart from the limit. A statement that re-orders or groups the hits needs it, or a radius.
    """
    statement = cast(Nearest, _template(Nearest, "search", column, index_on(table_column(column), index)))
    search_query = SearchQuery(_required("query", query))
    return statement.with_arguments(
        search_query, query=query, k=k, max_distance=max_distance, recall=recall, options=options
    )


def search_text(column: ColumnLike, text: TextArgument, *, index: str | None = None, k: int | None = None) -> Ranked:
    """Select (row, score) for the rows whose `column` best matches `text` by BM25."""
    statement = cast(Ranked, _template(Ranked, "search_text", column, index_on(table_column(column), index)))
    return statement.with_arguments(SearchQuery(_required("text", text)), text=text, k=k)


def hybrid(
    column: ColumnLike,
    query: VectorArgument,
    text_column: ColumnLike,
    text: TextArgument,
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
    vectors = table_column(column)
    texts = table_column(text_column)
    if vectors.table is not texts.table:
        raise exc.ArgumentError(f"{vectors} and {texts} are not in the same table")
    statement = cast(
        Hybrid, _template(Hybrid, "search_hybrid", column, index_on(vectors, index), index_on(texts, text_index))
    )
    search_query = SearchQuery(_required("query", query), _required("text", text))
    return statement.with_arguments(
        search_query, query=query, text=text, weight=weight, k=k, max_distance=max_distance, recall=recall
    )


def neighbors(
    column: ColumnLike,
    k: int | None = None,
    *,
    source: ColumnElement[bool] | None = None,
    same: Sequence[ColumnLike] = (),
    unique_pairs: bool | None = None,
    index: str | None = None,
    max_distance: float | None = None,
    recall: float | None = None,
    options: Mapping[str, object] | None = None,
) -> Neighbors:
    """Select (id, neighbor_id, distance, rank) for each row's `k` nearest others: 10, or all within `max_distance`.

    The statement's conditions hold for both rows of a pair, and `source` for the first alone. The two rows agree in
    the columns `same`. `unique_pairs` gives a pair once, not once from each side.
    """
    statement = cast(Neighbors, _template(Neighbors, "neighbors", column, index_on(table_column(column), index)))
    names = [table_column(other).name for other in same] or None
    return statement.with_arguments(
        SearchQuery(),
        k=k,
        source=source,
        same=names,
        unique_pairs=unique_pairs,
        max_distance=max_distance,
        recall=recall,
        options=options,
    )
