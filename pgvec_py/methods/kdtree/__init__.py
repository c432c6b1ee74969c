"""Searches a k-d tree, which is exact, and quick in few dimensions."""

from pgvec_py.core.methods import LEAF_SIZES, METRICS, Method

METHOD = Method(
    metrics=METRICS,
    kernel=("kdtree", "Tree"),
    options={"leaf_size": LEAF_SIZES},
    rank=5,
)
