"""Chooses the method that builds a segment, where the user has left that to pgvec."""

from pgvec_py.core.options import Spec

SCANNED_BYTES = 1 << 20  # codes of this size are scanned about as fast as any structure is searched
TREE_DIMS = 10  # up to here a k-d tree prunes well on any data


def is_small(nodes: int, dims: int) -> bool:
    return nodes * max(dims, 256) <= SCANNED_BYTES


def choose(spec: Spec, nodes: int) -> tuple[str, str]:
    """Returns the method for `nodes` distinct vectors, and the reason for it."""
    if spec.method != "auto":
        return spec.method, "named in create_index"
    data = f"{nodes} vectors of {spec.dims} dimensions"
    if spec.dims <= TREE_DIMS and nodes > max(256, 8 << spec.dims):
        return "kdtree", f"a k-d tree searches {data} quickly and exactly"
    if is_small(nodes, spec.dims):
        return "flat", f"{data} are quickest to scan"
    return "hnsw", f"a graph is the quickest search of {data}"
