"""The registry of index methods.

A method `name` has a builder `build/<name>.py` with `build(draft)`. Unless it only scans, it also has a module in
`kernels/` with a `search` kernel and the struct that holds its arrays.
"""

METRICS = ("l2", "cosine", "ip", "l1")


class Method:
    def __init__(
        self,
        metrics: tuple[str, ...],
        *,
        kernel: tuple[str, str] | None,
        options: tuple[str, ...] = (),
        effort: str | None = None,
        least_effort: int = 0,
        effort_work: float = 0,
        stand_in_misses: float = 1.55,
        row_bytes: int,
    ) -> None:
        self.metrics = metrics
        self.kernel = kernel  # the module and its struct
        self.options = options  # to build
        self.effort = effort  # the search option that sets the effort; None for an exact method
        self.least_effort = least_effort  # where calibration starts; 0 for k
        self.effort_work = effort_work  # what each unit of effort costs besides the nodes scored, in scored nodes
        self.stand_in_misses = stand_in_misses  # real queries miss up to this many times as much as calibration's
        self.row_bytes = row_bytes  # private memory that a build needs for each row


TEXT_METHODS = {"bm25": Method((), kernel=("postings", "Postings"), options=("language", "k1", "b"), row_bytes=200)}
METHODS = {
    "flat": Method(METRICS, kernel=None, row_bytes=100),
    "hnsw": Method(
        METRICS,
        kernel=("hnsw", "Graph"),
        options=("m", "ef_construction", "finger"),
        effort="ef",
        effort_work=10,
        stand_in_misses=1.2,
        row_bytes=350,
    ),
    "ivf": Method(METRICS, kernel=("ivf", "Lists"), options=("lists",), effort="nprobe", least_effort=1, row_bytes=110),
    "lsh": Method(
        ("l2", "cosine", "ip"),  # hyperplanes hash by angle, which says nothing of l1
        kernel=("lsh", "Tables"),
        options=("bits", "tables", "center"),
        effort="probes",
        effort_work=16,
        least_effort=1,
        row_bytes=140,
    ),
    "kdtree": Method(METRICS, kernel=("kdtree", "Tree"), options=("leaf_size",), row_bytes=120),
    "balltree": Method(METRICS, kernel=("balltree", "Tree"), options=("leaf_size", "construction"), row_bytes=130),
    "annoy": Method(
        METRICS,
        kernel=("annoy", "Forest"),
        options=("trees", "leaf_size"),
        effort="search_k",
        least_effort=64,
        row_bytes=140,
    ),
}


def method_named(name: str) -> Method:
    return METHODS.get(name) or TEXT_METHODS[name]
