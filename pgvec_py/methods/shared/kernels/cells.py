"""Holds what the trees have in common: their layout, the k-d split, and the scan of a leaf.

A tree is an array of cells, three ints each: the range of nodes that the cell holds, and its first child, whose sibling
comes next. A leaf has a first child of 0 or less.
"""

import numpy as np

from pgvec_py.core.constants import COSINE, L2
from pgvec_py.kernels.common.codes import exact, pack, unpack
from pgvec_py.kernels.common.distance import sum_terms
from pgvec_py.kernels.common.heap import select
from pgvec_py.kernels.common.hits import allowed, offer
from pgvec_py.kernels.common.layout import Part, Query
from pgvec_py.kernels.common.scan import scan
from pgvec_py.kernels.toolchain.abi import F32, I32, inline, jit, kernel
from pgvec_py.kernels.toolchain.simd import lowest_bit, prefetch, view

SAMPLE = 256  # points that stand for a larger cell's spread or mean


@inline
def rounding(dims: int) -> float:
    """Returns an upper bound on the relative error of a float32 sum over `dims` terms."""
    return 1.2e-7 * (dims + 8)


@inline
def _within(vector: F32, vectors: F32, start: int, stop: int, dims: int, limit: np.float32) -> int:
    bits = 0
    for node in range(stop - 1, start - 1, -1):
        bits = 2 * bits + int(sum_terms(L2, vector, 0, vectors, node * dims, dims) <= limit)
    return bits


@jit
def scan_leaf(q: Query, part: Part, start: int, stop: int) -> None:
    """Does what `scan` does, with loops of its own for the short vectors that trees are good at."""
    segment = part.segment
    dims = segment.dims
    vector = q.vector
    vectors = segment.vectors
    if q.quantised or q.metric > COSINE:
        scan(q, part, start, stop)
        return
    for i in range(start * dims, min(stop * dims, start * dims + 512), 16):
        prefetch(vectors, i)
    for i in range(start, min(stop, start + 32) if q.count < q.k else start, 8):
        prefetch(segment.keys, i)
    for first in range(start, stop, 32):
        last = min(first + 32, stop)
        limit = np.float32(q.cutoff * (1 + rounding(dims)) + 1e-30 if q.cutoff < 1e38 else np.inf)
        if dims == 2:
            bits = _within(vector, vectors, first, last, 2, limit)
        elif dims == 3:
            bits = _within(vector, vectors, first, last, 3, limit)
        elif dims == 4:
            bits = _within(vector, vectors, first, last, 4, limit)
        elif dims == 8:
            bits = _within(vector, vectors, first, last, 8, limit)
        else:
            bits = _within(vector, vectors, first, last, dims, limit)
        while bits:
            node = first + lowest_bit(bits)
            bits &= bits - 1
            if allowed(q, part, node):
                offer(q, part, node, exact(q, segment, node))
    q.scored += stop - start


@jit
def _widest_axis(q: Query, vectors: F32, members: I32) -> int:
    dims = len(q.vector)
    room = view(q.tables, np.float32)
    lows = room[:dims]
    highs = room[dims : 2 * dims]
    for axis in range(dims):
        lows[axis] = np.inf
        highs[axis] = -np.inf
    for i in range(0, len(members), len(members) // SAMPLE + 1):
        point = vectors[members[i] * dims :]
        for axis in range(dims):
            lows[axis], highs[axis] = min(lows[axis], point[axis]), max(highs[axis], point[axis])
    best = 0
    for axis in range(dims):
        best = max(best, pack(highs[axis] - lows[axis], axis))
    return best & 0xFFFFFFFF


@jit
def halve(q: Query, vectors: F32, members: I32) -> tuple[int, float, float]:
    """Splits two or more points at the median of their widest axis.

    Returns the axis, the greatest coordinate of members[: len(members) // 2], and the least of the others.
    """
    dims = len(q.vector)
    axis = _widest_axis(q, vectors, members)
    middle = len(members) // 2
    entries = q.beam[: len(members)]
    for i in range(len(members)):
        entries[i] = pack(vectors[members[i] * dims + axis], members[i])
    select(entries, middle)
    below = entries[0]
    for i in range(middle):
        below = max(below, entries[i])
    for i in range(len(members)):
        members[i] = entries[i] & 0xFFFFFFFF
    return axis, unpack(below), unpack(entries[middle])


@kernel
def halve_all(q: Query, vectors: F32, order: I32, ranges: I32, splits: F32) -> int:
    """Calls `halve` for each (start, stop) range of `order`, and writes its three results to `splits`."""
    for i in range(len(ranges) // 2):
        members = order[ranges[2 * i] : ranges[2 * i + 1]]
        splits[3 * i], splits[3 * i + 1], splits[3 * i + 2] = halve(q, vectors, members)
    return 0


@jit
def mean(q: Query, vectors: F32, members: I32, out: F32) -> None:
    dims = len(q.vector)
    sums = view(q.tables, np.float64)
    count = 0
    for axis in range(dims):
        sums[axis] = 0.0
    step = len(members) // (4 * SAMPLE) + 1
    for i in range(0, len(members), step):
        for axis in range(0, min(dims, 512), 16):
            prefetch(vectors, members[min(i + 2 * step, len(members) - 1)] * dims + axis)
        point = vectors[members[i] * dims :]
        for axis in range(dims):
            sums[axis] += point[axis]
        count += 1
    for axis in range(dims if count else 0):
        out[axis] = sums[axis] / count


@kernel
def means(q: Query, vectors: F32, order: I32, ranges: I32, out: F32) -> int:
    """Writes the mean of the points in each (start, stop) range of `order`. An empty range leaves its row as it is."""
    for i in range(len(ranges) // 2):
        mean(q, vectors, order[ranges[2 * i] : ranges[2 * i + 1]], out[i * len(q.vector) :])
    return 0
