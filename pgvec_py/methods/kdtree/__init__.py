"""Searches a k-d tree, which is exact, and quick in few dimensions."""

from pgvec_py.core.methods import LEAF_SIZES, METRICS, Method

METHOD = Method(
    metrics=METRICS,
    kernel=("kdtree", "Tree"),
    options={"leaf_size": LEAF_SIZES},
    row_bytes=120,
    rank=5,
)
