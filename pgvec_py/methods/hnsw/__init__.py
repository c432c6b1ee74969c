"""Searches a hierarchical navigable small world graph."""

from pgvec_py.core.methods import METRICS, Method

METHOD = Method(
    metrics=METRICS,
    kernel=("hnsw", "Graph"),
    inner_structs={"finger": ("finger", "Finger")},
    options={"m": range(2, 65), "ef_construction": range(4, 1001), "finger": bool},
    effort="ef",
    effort_work=10,
    squared_effort_work=1e-4,  # each entry shifts the beam: uncounted, calibration would outgrow the rows on hard data
    stand_in_misses=1.2,
    rank=2,
)
