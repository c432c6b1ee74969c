"""Runs searches from psycopg, and returns their hits as tuples."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Unpack, cast, overload

from psycopg import AsyncConnection, Connection, Cursor, sql
from psycopg.pq import Format
from psycopg.rows import DictRow, tuple_row

from pgvec_py.client import running
from pgvec_py.client.arrays import VectorLike, as_vector, packed
from pgvec_py.client.calls import Call, call
from pgvec_py.client.keywords import Fused, Fusing, Grouping, Key, Paging, RawFused, Searching, SearchingOne


def _one_query(function: str, index: str, query: VectorLike, k: int | None, arguments: Mapping[str, object]) -> Call:
    return call(function, {"index": index, "packed": packed(query)}, {"k": k, **arguments})


def search(
    conn: Connection[object], index: str, query: VectorLike, k: int | None = 10, **arguments: Unpack[Paging[Key]]
) -> list[tuple[Key, float]]:
    """Return the `k` nearest rows as (id, distance), nearest first. `k=None` gives all within `max_distance`."""
    return running.hits(conn, _one_query("search", index, query, k, arguments))


def searcher(
    conn: Connection[object], index: str, k: int | None = 10, **arguments: Unpack[SearchingOne[Key]]
) -> Callable[[VectorLike], list[tuple[Key, float]]]:
    """Return `search` with all but the query fixed beforehand, for a loop. It keeps a cursor: one thread only."""
    text, values = call("search", {"index": index, "packed": None}, {"k": k, **arguments})
    named_values = values[2:]  # after the index and the query
    # Quoted once as literals, the fixed values need not be converted and sent with each query.
    literals = [sql.Literal(value).as_string(conn).replace("%", "%%") for value in (index, *named_values)]
    statement = (text % (literals[0], "%b", *literals[1:])).encode(conn.info.encoding)
    cursor = Cursor(conn, row_factory=tuple_row)
    cursor.format = Format.BINARY

    def run(query: VectorLike) -> list[tuple[Key, float]]:
        return cursor.execute(statement, [packed(query)], prepare=True).fetchall()

    return run


async def search_async(
    conn: AsyncConnection[object], index: str, query: VectorLike, k: int | None = 10, **arguments: Unpack[Paging[Key]]
) -> list[tuple[Key, float]]:
    """Run `search` on an asynchronous connection."""
    return await running.rows_async(conn, _one_query("search", index, query, k, arguments))


def explain(
    conn: Connection[object], index: str, query: VectorLike, k: int | None = 10, **arguments: Unpack[Paging[Key]]
) -> DictRow:
    """Run a search and say how it went: its strategy, its effort and the distances computed. `query` may be text."""
    if isinstance(query, str):
        statement = call("explain", {"index": index, "text": query}, {"k": k, **arguments})
    else:
        # The SQL function has one form for all keys.
        statement = _one_query("explain", index, query, k, {**arguments, "key_type": str})
    return cast(DictRow, running.scalar(conn, statement))


def neighbors(
    conn: Connection[object],
    index: str,
    k: int | None = 10,
    *,
    source_filter: str | None = None,
    same: Sequence[str] | None = None,
    unique_pairs: bool | None = None,
    **arguments: Unpack[Searching[Key]],
) -> list[tuple[Key, Key, float, int]]:
    """Return each row's `k` nearest other rows, as (id, neighbor_id, distance, rank)."""
    own = {"k": k, "source_filter": source_filter, "same": same, "unique_pairs": unique_pairs}
    return running.rows(conn, call("neighbors", {"index": index}, {**own, **arguments}))


def search_text(
    conn: Connection[object], index: str, text: str, k: int = 10, **arguments: Unpack[Grouping[Key]]
) -> list[tuple[Key, float]]:
    """Return the `k` best rows by BM25, as (id, score)."""
    return running.hits(conn, call("search_text", {"index": index, "text": text}, {"k": k, **arguments}))


@overload
def search_hybrid(
    conn: Connection[object],
    index: str,
    query: VectorLike,
    text_index: str,
    text: str,
    k: int = 10,
    *,
    raw: Literal[False] = False,
    **arguments: Unpack[Fusing[Key]],
) -> list[Fused[Key]]: ...


@overload
def search_hybrid(
    conn: Connection[object],
    index: str,
    query: VectorLike,
    text_index: str,
    text: str,
    k: int = 10,
    *,
    raw: Literal[True],
    **arguments: Unpack[Fusing[Key]],
) -> list[RawFused[Key]]: ...


def search_hybrid(
    conn: Connection[object],
    index: str,
    query: VectorLike,
    text_index: str,
    text: str,
    k: int = 10,
    *,
    raw: bool = False,
    **arguments: Unpack[Fusing[Key]],
) -> list[Fused[Key]] | list[RawFused[Key]]:
    """Fuse a vector search and a text search by rank, and return (id, score, vector rank, text rank).

    With `raw`, each hit ends with its distance and its BM25 score too.
    """
    required = {"index": index, "query": as_vector(query), "text_index": text_index, "text": text}
    after = arguments.pop("after", None)
    page = {} if after is None else {"after_id": after[0], "after_score": after[1]}
    hits = running.hits(conn, call("search_hybrid", required, {"k": k, **page, **arguments}))
    return hits if raw else [hit[:4] for hit in hits]
