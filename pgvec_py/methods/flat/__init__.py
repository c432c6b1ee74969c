"""Scans every vector, which is exact and needs no structure."""

from pgvec_py.core.methods import METRICS, Method

METHOD = Method(
    metrics=METRICS,
    kernel=None,
    rank=1,
)
