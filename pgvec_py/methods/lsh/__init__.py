"""Hashes vectors by the sides of hyperplanes on which they lie, and searches the nearest buckets."""

from pgvec_py.core.methods import Method

METHOD = Method(
    metrics=("l2", "cosine", "ip"),  # hyperplanes hash by angle, which says nothing of l1
    kernel=("lsh", "Tables"),
    inner_structs={"planes": ("planes", "Planes"), "candidates": ("candidates", "Candidates")},
    options={"bits": range(1, 25), "tables": range(1, 257), "center": bool},
    effort="probes",
    effort_work=16,
    least_effort=1,
    row_bytes=140,
    rank=4,
)
