"""Which method builds a segment."""

from pgvec_py.core.options import Spec

SCANNED_BYTES = 1 << 20  # codes of this size are scanned about as fast as any structure is searched


def choose(spec: Spec, nodes: int, memory: int) -> tuple[str, str]:
    """The method for `nodes` distinct vectors within `memory` bytes, and the reason."""
    if spec.method != "auto":
        return spec.method, "named in create_index"
    if nodes * max(spec.dims, 256) <= SCANNED_BYTES:
        return "flat", f"{nodes} vectors of {spec.dims} dimensions are quickest to scan"
    return "hnsw", f"a graph is the quickest search of {nodes} vectors of {spec.dims} dimensions"
