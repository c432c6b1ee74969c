"""Shows an index's stored structures as rows, to its table's owner. A node appears as the key of its first row."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from pgvec_py.core.errors import NO_PRIVILEGE, WRONG_OBJECT_TYPE, PgvecError
from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.types import Key
from pgvec_py.runtime.workers import signals_blocked
from pgvec_py.server.catalog import lookup
from pgvec_py.server.query.opening import open_index
from pgvec_py.server.storage.store import StoredSegment, stored_segments

with signals_blocked():
    import numpy as np
    from numpy.typing import NDArray

Scalar = TypeVar("Scalar", bound=np.generic)
Rows = Iterator[tuple[object, ...]]


def segments(name: str, *methods: str) -> Iterator[tuple[int, StoredSegment, list[Key]]]:
    """Yields each segment that one of `methods` built, with its number from 1 and the key of each of its rows."""
    record = lookup.find_owned(name)
    if record.spec.method not in ("auto", *methods):
        raise PgvecError(
            WRONG_OBJECT_TYPE, f"index {record.name} uses {record.spec.method}; expected {' or '.join(methods)}"
        )
    index = open_index(name)
    if index.guarded:  # FORCE ROW LEVEL SECURITY hides rows from the owner too
        raise PgvecError(NO_PRIVILEGE, f"row-level security on {record.table.name} applies to the current role")
    for number, segment in enumerate(stored_segments(index.selections), 1):
        if segment.header["method"] in methods:
            blocks = Selection(segment).blocks()
            yield (
                number,
                segment,
                [k for keys, _ in blocks for k in index.table.key_kind.from_handles(keys)],
            )


def hnsw_edges(name: str) -> Rows:
    """Yields each link of each graph, the bottom level first."""
    for number, segment, keys in segments(name, "hnsw"):
        arrays = segment.arrays
        graph = segment.method_struct
        for place, other in enumerate(arrays["links"].cast("i")):
            if other >= 0:
                yield number, 0, keys[place // graph.degree], keys[other]
        names = arrays["upper_nodes"].cast("i")
        degree = graph.upper_degree
        stop = len(arrays["upper_links"]) // (4 * degree)
        for level, start in enumerate(reversed(memoryview(arrays["upper_starts"].tobytes()).cast("q")), 1):
            for place, other in enumerate(arrays["upper_links"].cast("i")[start * degree : stop * degree]):
                if other >= 0:
                    yield number, level, keys[names[place // degree]], keys[names[other]]
            stop = start


def _array(segment: StoredSegment, name: str, dtype: type[Scalar]) -> NDArray[Scalar]:
    return np.frombuffer(segment.arrays[name], dtype)


def _key_lister(segment: StoredSegment, keys: list[Key]) -> Callable[[Iterable[int]], list[Key]]:
    """Makes the function that gives the keys of all rows of some nodes."""
    twins: dict[int, list[Key]] = {}
    for node, key in zip(_array(segment, "extra_nodes", np.int32).tolist(), keys[segment.struct.nodes :], strict=True):
        twins.setdefault(node, []).append(key)
    return lambda nodes: [key for node in nodes for key in (keys[node], *twins.get(node, ()))]


def _plane(segment: StoredSegment, number: int) -> tuple[NDArray[np.float64], float]:
    """Returns the normal and the offset of one of a segment's hyperplanes."""
    dims = segment.struct.dims
    stride = segment.struct.stride
    scale, offset = _array(segment, "plane_terms", np.float64)[2 * number :][:2]
    if stride:
        return scale * (_array(segment, "plane_codes", np.uint8)[number * stride :][:dims] - 64.0), float(offset)
    return scale * _array(segment, "plane_normals", np.float32)[number * dims :][:dims], float(offset)


def ivf_lists(name: str) -> Rows:
    """Yields each list of each inverted file, with its centroid and its rows."""
    factor = 1 if lookup.find_owned(name).spec.metric == "ip" else 2  # see `methods.ivf`
    for number, segment, keys in segments(name, "ivf"):
        keys_of = _key_lister(segment, keys)
        starts = _array(segment, "list_starts", np.int64)
        for i in range(len(starts) - 1):
            ids = keys_of(range(starts[i], starts[i + 1]))
            centroid = _array(segment, "centre", np.float32) - _plane(segment, i)[0] / factor
            yield number, i + 1, len(ids), centroid.tolist(), ids


def lsh_buckets(name: str) -> Rows:
    """Yields each bucket of each hash table, with its rows."""
    for number, segment, keys in segments(name, "lsh"):
        keys_of = _key_lister(segment, keys)
        members = _array(segment, "members", np.int32)
        buckets = segment.arrays["buckets"].cast("q")
        for i in range(0, len(buckets) - 2, 2):
            table, bucket = divmod(buckets[i], 1 << segment.method_struct.key_bits)
            ids = keys_of(members[buckets[i + 1] : buckets[i + 3]].tolist())
            yield number, table + 1, bucket, len(ids), ids


def tree_nodes(name: str) -> Rows:
    """Yields each cell of each tree, depth first."""
    from_centre = lookup.find_owned(name).spec.metric != "ip"
    for number, segment, keys in segments(name, "kdtree", "balltree", "annoy"):
        keys_of = _key_lister(segment, keys)
        cells = _array(segment, "cells", np.int32).reshape(-1, 3)
        nodes = segment.struct.nodes
        forest = segment.header["method"] == "annoy"
        listed = _array(segment, "members", np.int32) if forest else np.arange(nodes, dtype=np.int32)
        trees = listed.reshape(-1, nodes)
        rows_of = 1 + np.bincount(_array(segment, "extra_nodes", np.int32), minlength=nodes)
        for tree, members in enumerate(trees):
            rows_before = np.r_[0, rows_of[members].cumsum()]
            waiting: list[tuple[int, int | None, int]] = [(tree, None, 0)]
            while waiting:
                cell, parent, depth = waiting.pop()
                start, stop, child = cells[cell].tolist()
                size = int(rows_before[stop] - rows_before[start])
                shape = _shape(segment, cell, child, from_centre)
                ids = keys_of(members[start:stop].tolist()) if child <= 0 else None
                yield number, tree + 1, cell + 1, parent, depth, size, *shape, ids
                if child > 0:
                    waiting += (child + 1, cell + 1, depth + 1), (child, cell + 1, depth + 1)


def _shape(segment: StoredSegment, cell: int, child: int, from_centre: bool) -> tuple[object, ...]:
    """Returns a cell's axis, normal, split, center and radius, as far as its kind of tree has them."""
    method = segment.header["method"]
    dims = segment.struct.dims
    if method == "balltree":
        centre = _array(segment, "centres", np.float32)[cell * dims :][:dims]
        return None, None, None, centre.tolist(), float(_array(segment, "radii", np.float64)[cell])
    if child <= 0:
        return (None,) * 5
    if method == "kdtree":
        axis, low, high = _array(segment, "splits", np.float32)[3 * cell :][:3].tolist()
        return int(axis) + 1, None, (low + high) / 2, None, None
    normal, offset = _plane(segment, (child - segment.method_struct.trees) // 2)
    origin = float(normal @ _array(segment, "centre", np.float32)) if from_centre else 0.0
    level = origin - offset
    return None, normal.tolist(), level, None, None
