"""pgvec from psycopg 3, with NumPy arrays sent in binary. No connection needs setting up.

`table` and `index` are names as in SQL: they may have a schema, and need double quotes to keep capitals.
No function here commits: each works in the connection's current transaction, like `conn.execute`.
"""

from pgvec_py.client.arrays import as_vector
from pgvec_py.client.batch import search_batch, search_batch_async
from pgvec_py.client.copy import copy_vectors
from pgvec_py.client.management import (
    alter_index,
    check,
    create_index,
    create_vectorizer,
    drop_index,
    drop_vectorizer,
    indexes,
    measure_recall,
    optimize,
    prewarm,
    tune,
    vectorize,
)
from pgvec_py.client.searches import explain, neighbors, search, search_async, search_hybrid, search_text, searcher

__all__ = [
    "alter_index",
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
