"""Creates, alters, inspects, tunes and drops indexes and vectorizers from psycopg."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray
from psycopg import Connection
from psycopg.rows import DictRow

from pgvec_py.client import running
from pgvec_py.client.arrays import MatrixLike, RealArray, numbers
from pgvec_py.client.calls import call
from pgvec_py.client.filter_columns import listed


def create_index(
    conn: Connection[object],
    table: str,
    column: str,
    *,
    method: str | None = None,
    metric: str | None = None,
    name: str | None = None,
    dims: int | None = None,
    recall: float | None = None,
    options: Mapping[str, object] | None = None,
    build: bool | None = None,
    if_not_exists: bool | None = None,
    filter_columns: Sequence[str] | None = None,
) -> str:
    """Index `column` and return the index's name. What is left out has `pgvec.create_index`'s default.

    `filter_columns` are kept inside the index. Each is a column or an expression, spelled as in SQL.
    """
    settings = {"method": method, "metric": metric, "name": name, "dims": dims, "recall": recall, "options": options}
    optional = {
        **settings,
        "build": build,
        "if_not_exists": if_not_exists,
        "filter_columns": listed(filter_columns) or None,
    }
    return cast(str, running.scalar(conn, call("create_index", {"table_name": table, "column_name": column}, optional)))


def alter_index(conn: Connection[object], index: str, *, recall: float | None = None, name: str | None = None) -> str:
    """Change the index's default recall, its name or both, with no build. Return the name that it then has."""
    return cast(str, running.scalar(conn, call("alter_index", {"index": index}, {"recall": recall, "name": name})))


def drop_index(conn: Connection[object], index: str, *, if_exists: bool = False) -> None:
    """Drop the index. Its table and the vectors in it stay."""
    running.records(conn, call("drop_index", {"index": index}, {"if_exists": if_exists}))


def optimize(conn: Connection[object], index: str, *, rebuild: bool = False) -> None:
    """Fold recent changes into the index and merge its segments. Blocks neither readers nor writers."""
    running.records(conn, call("optimize", {"index": index}, {"rebuild": rebuild}))


def prewarm(conn: Connection[object], index: str) -> int:
    """Bring the index into memory, so that the first search does not have to, and return its size in bytes."""
    return cast(int, running.scalar(conn, call("prewarm", {"index": index}, {})))


def check(conn: Connection[object], index: str) -> list[DictRow]:
    """Return the faults found in the index: an empty list for a sound one."""
    return running.records(conn, call("check", {"index": index}, {}))


def _queries(queries: MatrixLike | None) -> dict[str, RealArray]:
    return {} if queries is None else {"queries": RealArray(numbers(queries, 2))}


def measure_recall(
    conn: Connection[object], index: str, queries: MatrixLike | None = None, k: int = 10
) -> list[DictRow]:
    """Measure recall and time at each effort, on your own `queries` if you give a matrix of them."""
    return running.records(conn, call("measure_recall", {"index": index}, {**_queries(queries), "k": k}))


def tune(conn: Connection[object], index: str, queries: MatrixLike | None = None, k: int = 10) -> list[DictRow]:
    """Measure as `measure_recall` does, and store the curve for later searches to choose their effort by."""
    return running.records(conn, call("tune", {"index": index}, {**_queries(queries), "k": k}))


def indexes(conn: Connection[object]) -> list[DictRow]:
    """Return the rows of the view `pgvec.indexes`."""
    return running.records(conn, ("SELECT * FROM pgvec.indexes ORDER BY schema, name", []))


def create_vectorizer(
    conn: Connection[object],
    name: str,
    table: str | None = None,
    column: str | None = None,
    *,
    weighting: str | None = None,
    dims: int | None = None,
    options: Mapping[str, object] | None = None,
) -> None:
    """Make a vectorizer, fitted to `column` of `table`. The weighting "tf" needs no table."""
    optional = {"table_name": table, "column_name": column, "weighting": weighting, "dims": dims, "options": options}
    running.records(conn, call("create_vectorizer", {"name": name}, optional))


def drop_vectorizer(conn: Connection[object], name: str, *, if_exists: bool = False) -> None:
    """Drop the vectorizer."""
    running.records(conn, call("drop_vectorizer", {"name": name}, {"if_exists": if_exists}))


def vectorize(conn: Connection[object], name: str, text: str, *, query: bool = False) -> NDArray[np.float32] | None:
    """Return a vectorizer's vector for `text`, or None where no feature is left. `query` is as in SQL."""
    vector = running.scalar(conn, ("SELECT pgvec.vectorize(%s::text, %s::text, %s)", [name, text, query]))
    return None if vector is None else np.array(vector, np.float32)
