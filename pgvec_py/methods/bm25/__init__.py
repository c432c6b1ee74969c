"""Ranks texts by BM25, from an inverted index."""

from pgvec_py.core.methods import Method

METHOD = Method(
    metrics=(),
    of_text=True,
    kernel=("postings", "Postings"),
    options={"language": str, "k1": float, "b": float},
    row_bytes=200,
    rank=8,
)
