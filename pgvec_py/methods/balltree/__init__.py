"""Searches a tree of nested balls, which is exact."""

from pgvec_py.core.methods import LEAF_SIZES, METRICS, Method

METHOD = Method(
    metrics=METRICS,
    kernel=("balltree", "Tree"),
    options={"leaf_size": LEAF_SIZES, "construction": ("split", "online", "bottom_up")},
    row_bytes=130,
    rank=6,
)
