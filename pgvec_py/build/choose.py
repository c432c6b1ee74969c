"""Which method builds a segment."""

from pgvec_py.core.methods import METHODS
from pgvec_py.core.options import Spec
from pgvec_py.runtime.coding import stride_of

SCANNED_BYTES = 1 << 20  # codes of this size are scanned about as fast as any structure is searched
TREE_DIMS = 10  # up to here a k-d tree prunes well on any data
LEAST_GRAPH = 16_384  # a graph this small is built whatever the memory setting


def is_small(nodes: int, dims: int) -> bool:
    return nodes * max(dims, 256) <= SCANNED_BYTES


def scanned_bytes(spec: Spec) -> int:
    """What a scan's work on one node is worth in bytes read."""
    return max(256, stride_of(spec.metric, spec.dims) or 4 * spec.dims)


def choose(spec: Spec, nodes: int, memory: int) -> tuple[str, str]:
    """The method for `nodes` distinct vectors within `memory` bytes, and the reason."""
    if spec.method != "auto":
        return spec.method, "named in create_index"
    data = f"{nodes} vectors of {spec.dims} dimensions"
    if spec.dims <= TREE_DIMS and nodes > max(256, 8 << spec.dims):
        return "kdtree", f"a k-d tree searches {data} quickly and exactly"
    if is_small(nodes, spec.dims):
        return "flat", f"{data} are quickest to scan"
    if nodes > max(LEAST_GRAPH, memory // METHODS["hnsw"].row_bytes):
        return "ivf", f"a graph of {data} could not be built within maintenance_work_mem"
    return "hnsw", f"a graph is the quickest search of {data}"
