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
        row_bytes: int,
    ) -> None:
        self.metrics = metrics
        self.kernel = kernel  # the module and its struct
        self.options = options  # to build
        self.effort = effort  # the search option that sets the effort; None for an exact method
        self.row_bytes = row_bytes  # private memory that a build needs for each row


TEXT_METHODS = {"bm25": Method((), kernel=("postings", "Postings"), options=("language", "k1", "b"), row_bytes=200)}
METHODS = {
    "flat": Method(METRICS, kernel=None, row_bytes=100),
    "hnsw": Method(
        METRICS, kernel=("hnsw", "Graph"), options=("m", "ef_construction", "finger"), effort="ef", row_bytes=300
    ),
}


def method_named(name: str) -> Method:
    return METHODS.get(name) or TEXT_METHODS[name]
