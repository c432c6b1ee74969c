"""Searches for many queries in one call, and returns the hits as NumPy matrices."""

from collections.abc import Iterable
from typing import Any, TypeAlias, Unpack

import numpy as np
from numpy.typing import NDArray
from psycopg import AsyncConnection, Connection
from psycopg.rows import TupleRow

from pgvec_py.client import running
from pgvec_py.client.arrays import MatrixLike, numbers
from pgvec_py.client.calls import call, sql_key_type
from pgvec_py.client.keywords import Key, Searching
from pgvec_py.core import vectors

# The ids are int64, or Python objects where keys are not integers.
Matrices: TypeAlias = tuple[NDArray[Any], NDArray[np.float64]]


class _Batch:
    """Makes the call for a matrix of queries, and reads its result."""

    def __init__(self, index: str, queries: MatrixLike, k: int, arguments: Searching[Key]) -> None:
        matrix = numbers(queries, 2)
        if k is None:
            raise ValueError("search_batch needs a k: it is the width of the matrices")
        self._shape = (len(matrix), k)
        self._key_type: type = arguments.get("key_type", int)
        datum = vectors.matrix_header(*matrix.shape) + matrix.astype("<f4", copy=False).tobytes()
        required = {"index": index, "datum": datum, "asked": sql_key_type(self._key_type)}
        self.call = call("_search_batch", required, {"k": k, **arguments, "key_type": None})

    def matrices(self, blocks: Iterable[TupleRow]) -> Matrices:
        """Unpack the result, each of whose rows holds the hits of a run of queries."""
        has_integer_keys = self._key_type is int
        ids = np.full(self._shape, -1, np.int64) if has_integer_keys else np.full(self._shape, None, object)
        distances = np.full(self._shape, np.inf)
        for query_numbers, _, hit_distances, integer_keys, text_keys, _ in blocks:
            row_of_hit = np.asarray(vectors.unpacked(query_numbers, "q")) - 1
            if not len(row_of_hit):
                continue
            # The hits come query by query, so each query's fill the start of its row.
            rows = slice(row_of_hit[0], row_of_hit[-1] + 1)
            filled = np.arange(self._shape[1]) < np.bincount(row_of_hit - row_of_hit[0])[:, None]
            if has_integer_keys:
                ids[rows][filled] = vectors.unpacked(integer_keys, "q")
            else:
                ids[rows][filled] = list(map(self._key_type, text_keys))
            distances[rows][filled] = vectors.unpacked(hit_distances, "d")
        return ids, distances


def search_batch(
    conn: Connection[object], index: str, queries: MatrixLike, k: int = 10, **arguments: Unpack[Searching[Key]]
) -> Matrices:
    """Return the ids and distances for each row of `queries`, as two matrices of shape (len(queries), k).

    Where fewer than `k` rows match, the rest have distance infinity and id -1 (None unless keys are integers).
    """
    batch = _Batch(index, queries, k, arguments)
    return batch.matrices(running.rows(conn, batch.call))


async def search_batch_async(
    conn: AsyncConnection[object], index: str, queries: MatrixLike, k: int = 10, **arguments: Unpack[Searching[Key]]
) -> Matrices:
    """Run `search_batch` on an asynchronous connection."""
    batch = _Batch(index, queries, k, arguments)
    return batch.matrices(await running.rows_async(conn, batch.call))
