"""pgvec from psycopg 3, with NumPy arrays sent in binary. No connection needs setting up.

`table` and `index` are names as in SQL: they may have a schema, and need double quotes to keep capitals.
No function here commits: each works in the connection's current transaction, like `conn.execute`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from psycopg import AsyncConnection, Connection, Cursor, sql
from psycopg.pq import Format
from psycopg.rows import tuple_row

from pgvec_py.client import copy, running
from pgvec_py.client.arrays import RealArray, as_vector, numbers, packed
from pgvec_py.client.calls import Call, call, sql_key_type
from pgvec_py.core import vectors

__all__ = [
    "as_vector",
    "check",
    "copy_vectors",
    "create_index",
    "create_vectorizer",
    "drop_index",
    "drop_vectorizer",
    "explain",
    "indexes",
    "measure_recall",
    "neighbors",
    "optimize",
    "prewarm",
    "search",
    "search_async",
    "search_batch",
    "search_batch_async",
    "search_hybrid",
    "search_text",
    "searcher",
    "tune",
    "vectorize",
]

Matrices = tuple[NDArray[Any], NDArray[np.float64]]
Record = dict[str, Any]
Fused = tuple[Any, float, int | None, int | None]  # id, score, vector rank, text rank
RawFused = tuple[Any, float, int | None, int | None, float | None, float | None]  # and distance, BM25 score


class Filtering(TypedDict, total=False):
    filter: str | None  # one SQL condition on the table
    params: Sequence[Any] | None  # Python values for its $1, $2, ...
    key_type: type  # int (the default), uuid.UUID, or str for any other key


class Searching(Filtering, total=False):
    max_distance: float | None
    recall: float | None
    options: dict[str, Any] | None


class Paging(Searching, total=False):
    after: tuple[Any, float] | None  # the last (id, distance) of the page before


class Fusing(Filtering, total=False):
    weight: float | None
    max_distance: float | None
    recall: float | None
    after: tuple[Any, float] | Fused | RawFused | None  # the last hit of the page before, or its (id, score)


def _one_query(function: str, index: str, query: ArrayLike, k: int | None, arguments: Paging) -> Call:
    return call(function, {"index": index, "packed": packed(query)}, {"k": k, **arguments})


def search(
    conn: Connection[Any], index: str, query: ArrayLike, k: int | None = 10, **arguments: Unpack[Paging]
) -> list[tuple[Any, float]]:
    """The `k` nearest rows as (id, distance), nearest first. `k=None` gives all within `max_distance`."""
    return running.hits(conn, _one_query("search", index, query, k, arguments))


def searcher(
    conn: Connection[Any], index: str, k: int | None = 10, **arguments: Unpack[Searching]
) -> Callable[[ArrayLike], list[tuple[Any, float]]]:
    """`search` with all but the query settled beforehand, for a loop. It keeps a cursor: one thread only."""
    text, (_, _, *rest) = call("search", {"index": index, "packed": None}, {"k": k, **arguments})
    # Quoted once as literals, the settled values need not be converted and sent with each query.
    literals = [sql.Literal(value).as_string(conn).replace("%", "%%") for value in (index, *rest)]
    statement = (text % (literals[0], "%b", *literals[1:])).encode(conn.info.encoding)
    cursor = Cursor(conn, row_factory=tuple_row)
    cursor.format = Format.BINARY

    def run(query: ArrayLike) -> list[tuple[Any, float]]:
        return cursor.execute(statement, [packed(query)], prepare=True).fetchall()

    return run


async def search_async(
    conn: AsyncConnection[Any], index: str, query: ArrayLike, k: int | None = 10, **arguments: Unpack[Paging]
) -> list[tuple[Any, float]]:
    """`search` on an asynchronous connection."""
    return await running.rows_async(conn, _one_query("search", index, query, k, arguments))


def explain(
    conn: Connection[Any], index: str, query: ArrayLike, k: int | None = 10, **arguments: Unpack[Paging]
) -> Record:
    """Run a search and say how it went: its strategy, its effort and the distances computed. `query` may be text."""
    if isinstance(query, str):
        return running.rows(conn, call("explain", {"index": index, "text": query}, {"k": k, **arguments}))[0][0]
    arguments["key_type"] = str  # the SQL function has one form for all keys
    return running.rows(conn, _one_query("explain", index, query, k, arguments))[0][0]


def _batch(index: str, queries: ArrayLike, k: int, arguments: Searching) -> tuple[Call, Callable[..., Matrices]]:
    matrix, key = numbers(queries, 2), arguments.get("key_type", int)
    if k is None:
        raise ValueError("search_batch needs a k: it is the width of the matrices")
    datum = vectors.matrix_header(*matrix.shape) + matrix.astype("<f4", copy=False).tobytes()

    def shape(blocks: list[Any]) -> Matrices:
        ids = np.full((len(matrix), k), -1 if key is int else None, np.int64 if key is int else object)
        distances = np.full(ids.shape, np.inf)
        for query_numbers, _, found, integers, texts, _ in blocks:
            # The hits come query by query, so each query's fill the start of its row.
            row = np.asarray(vectors.unpacked(query_numbers, "q")) - 1
            if len(row):
                rows = slice(row[0], row[-1] + 1)
                filled = np.arange(k) < np.bincount(row - row[0])[:, None]
                ids[rows][filled] = vectors.unpacked(integers, "q") if key is int else list(map(key, texts))
                distances[rows][filled] = vectors.unpacked(found, "d")
        return ids, distances

    required = {"index": index, "datum": datum, "asked": sql_key_type(key)}
    return call("_search_batch", required, {"k": k, **arguments, "key_type": None}), shape


def search_batch(
    conn: Connection[Any], index: str, queries: ArrayLike, k: int = 10, **arguments: Unpack[Searching]
) -> Matrices:
    """Ids and distances for each row of `queries`, as two matrices of shape (len(queries), k).

    Where fewer than `k` rows match, the rest have distance infinity and id -1 (None unless keys are integers).
    """
    statement, shape = _batch(index, queries, k, arguments)
    return shape(running.rows(conn, statement))


async def search_batch_async(
    conn: AsyncConnection[Any], index: str, queries: ArrayLike, k: int = 10, **arguments: Unpack[Searching]
) -> Matrices:
    """`search_batch` on an asynchronous connection."""
    statement, shape = _batch(index, queries, k, arguments)
    return shape(await running.rows_async(conn, statement))


def neighbors(
    conn: Connection[Any],
    index: str,
    k: int | None = 10,
    *,
    source_filter: str | None = None,
    same: Sequence[str] | None = None,
    unique_pairs: bool | None = None,
    **arguments: Unpack[Searching],
) -> list[tuple[Any, Any, float, int]]:
    """Each row's `k` nearest other rows, as (id, neighbor_id, distance, rank)."""
    own = {"k": k, "source_filter": source_filter, "same": same, "unique_pairs": unique_pairs}
    return running.rows(conn, call("neighbors", {"index": index}, {**own, **arguments}))


def search_text(
    conn: Connection[Any], index: str, text: str, k: int = 10, **arguments: Unpack[Filtering]
) -> list[tuple[Any, float]]:
    """The `k` best rows by BM25, as (id, score)."""
    return running.hits(conn, call("search_text", {"index": index, "text": text}, {"k": k, **arguments}))


@overload
def search_hybrid(
    conn: Connection[Any],
    index: str,
    query: ArrayLike,
    text_index: str,
    text: str,
    k: int = 10,
    *,
    raw: Literal[False] = False,
    **arguments: Unpack[Fusing],
) -> list[Fused]: ...


@overload
def search_hybrid(
    conn: Connection[Any],
    index: str,
    query: ArrayLike,
    text_index: str,
    text: str,
    k: int = 10,
    *,
    raw: Literal[True],
    **arguments: Unpack[Fusing],
) -> list[RawFused]: ...


def search_hybrid(
    conn: Connection[Any],
    index: str,
    query: ArrayLike,
    text_index: str,
    text: str,
    k: int = 10,
    *,
    raw: bool = False,
    **arguments: Unpack[Fusing],
) -> list[Fused] | list[RawFused]:
    """A vector search and a text search fused by rank, as (id, score, vector rank, text rank).

    With `raw`, each hit ends with its distance and its BM25 score too.
    """
    required = {"index": index, "query": as_vector(query), "text_index": text_index, "text": text}
    after = arguments.pop("after", None)
    page = {} if after is None else {"after_id": after[0], "after_score": after[1]}
    hits = running.hits(conn, call("search_hybrid", required, {"k": k, **page, **arguments}))
    return hits if raw else [hit[:4] for hit in hits]


def copy_vectors(
    conn: Connection[Any],
    table: str,
    column: str,
    vectors: ArrayLike | Sequence[ArrayLike | None],
    columns: Mapping[str, Any] | None = None,
    *,
    advance: Callable[[int], object] = lambda rows: None,
) -> int:
    """Add a row to `table` for each vector, in one binary COPY, and return how many. All go in, or none.

    `vectors` is a matrix (a memory-mapped one is streamed), or a list of vectors with None for NULL.
    `columns` gives other columns a value for each row: `{"id": ids, "title": titles}`. Strings are read as
    PostgreSQL reads the column's type. `advance` is told the number of rows in each block sent.
    """
    statement, stream = copy.prepare(conn, table, column, vectors, columns or {})
    with Cursor(conn) as cursor:
        with cursor.copy(statement) as sink:
            for data, rows in stream:
                sink.write(data)
                advance(rows)
        return cursor.rowcount


def create_index(
    conn: Connection[Any],
    table: str,
    column: str,
    *,
    method: str | None = None,
    metric: str | None = None,
    name: str | None = None,
    dims: int | None = None,
    recall: float | None = None,
    options: dict[str, Any] | None = None,
    build: bool | None = None,
    if_not_exists: bool | None = None,
) -> str:
    """Index `column` and return the index's name. What is left out has `pgvec.create_index`'s default."""
    settings = {"method": method, "metric": metric, "name": name, "dims": dims, "recall": recall, "options": options}
    optional = {**settings, "build": build, "if_not_exists": if_not_exists}
    return running.rows(conn, call("create_index", {"table_name": table, "column_name": column}, optional))[0][0]


def drop_index(conn: Connection[Any], index: str, *, if_exists: bool = False) -> None:
    running.records(conn, call("drop_index", {"index": index}, {"if_exists": if_exists}))


def optimize(conn: Connection[Any], index: str, *, rebuild: bool = False) -> None:
    """Fold recent changes into the index and merge its segments. Blocks neither readers nor writers."""
    running.records(conn, call("optimize", {"index": index}, {"rebuild": rebuild}))


def prewarm(conn: Connection[Any], index: str) -> int:
    """Bring the index into memory, so that the first search does not have to, and return its size in bytes."""
    return running.rows(conn, call("prewarm", {"index": index}, {}))[0][0]


def check(conn: Connection[Any], index: str) -> list[Record]:
    """The faults found in the index: an empty list for a sound one."""
    return running.records(conn, call("check", {"index": index}, {}))


def _queries(queries: ArrayLike | None) -> Record:
    return {} if queries is None else {"queries": RealArray(numbers(queries, 2))}


def measure_recall(conn: Connection[Any], index: str, queries: ArrayLike | None = None, k: int = 10) -> list[Record]:
    """Recall and time at each effort, on your own `queries` if you give a matrix of them."""
    return running.records(conn, call("measure_recall", {"index": index}, {**_queries(queries), "k": k}))


def tune(conn: Connection[Any], index: str, queries: ArrayLike | None = None, k: int = 10) -> list[Record]:
    """Measure as `measure_recall` does, and store the curve for later searches to choose their effort by."""
    return running.records(conn, call("tune", {"index": index}, {**_queries(queries), "k": k}))


def indexes(conn: Connection[Any]) -> list[Record]:
    """The rows of the view `pgvec.indexes`."""
    return running.records(conn, ("SELECT * FROM pgvec.indexes ORDER BY schema, name", []))


def create_vectorizer(
    conn: Connection[Any],
    name: str,
    table: str | None = None,
    column: str | None = None,
    *,
    weighting: str | None = None,
    dims: int | None = None,
    options: dict[str, Any] | None = None,
) -> None:
    """Make a vectorizer, fitted to `column` of `table`. The weighting "tf" needs no table."""
    optional = {"table_name": table, "column_name": column, "weighting": weighting, "dims": dims, "options": options}
    running.records(conn, call("create_vectorizer", {"name": name}, optional))


def drop_vectorizer(conn: Connection[Any], name: str, *, if_exists: bool = False) -> None:
    running.records(conn, call("drop_vectorizer", {"name": name}, {"if_exists": if_exists}))


def vectorize(conn: Connection[Any], name: str, text: str, *, query: bool = False) -> NDArray[np.float32] | None:
    """The vector that a vectorizer gives for `text`, or None where no feature is left. `query` is as in SQL."""
    vector = running.rows(conn, ("SELECT pgvec.vectorize(%s::text, %s::text, %s)", [name, text, query]))[0][0]
    return None if vector is None else np.array(vector, np.float32)
