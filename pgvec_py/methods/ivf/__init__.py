"""Clusters the vectors into lists, and searches the lists nearest to the query."""

from pgvec_py.core.methods import METRICS, Method

METHOD = Method(
    metrics=METRICS,
    kernel=("ivf", "Lists"),
    inner_structs={"planes": ("planes", "Planes"), "signs": ("signs", "Signs")},
    options={"lists": range(1, 32769)},
    effort="nprobe",
    least_effort=1,
    stand_in_misses=1.9,  # with less, the chunks of `benchmarks recall` fall short of 0.99
    rank=3,
)
