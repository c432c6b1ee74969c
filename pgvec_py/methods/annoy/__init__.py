"""Searches a forest of trees that split the vectors by hyperplanes, as Annoy does."""

from pgvec_py.core.methods import LEAF_SIZES, METRICS, Method

METHOD = Method(
    metrics=METRICS,
    kernel=("annoy", "Forest"),
    inner_structs={"planes": ("planes", "Planes"), "candidates": ("candidates", "Candidates")},
    options={"trees": range(1, 257), "leaf_size": LEAF_SIZES},
    effort="search_k",
    least_effort=64,
    row_bytes=140,
    rank=7,
)
