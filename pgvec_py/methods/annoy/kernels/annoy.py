"""Searches a forest of two-means splits through one priority queue, after Annoy (Bernhardsson, 2013).

A cell's priority is the farthest that the query lies on the wrong side of any plane above it.
"""

import math

import numpy as np

from pgvec_py.core.constants import IP, L2
from pgvec_py.kernels.common.codes import FINEST, encode_query, estimate_all, pack, unpack
from pgvec_py.kernels.common.distance import score
from pgvec_py.kernels.common.heap import pop, push
from pgvec_py.kernels.common.layout import Part, Query, Segment
from pgvec_py.kernels.common.rows import mix
from pgvec_py.kernels.common.scan import BLOCK
from pgvec_py.kernels.common.shortlist import consider
from pgvec_py.kernels.toolchain.abi import F32, F64, I32, Struct, inline, jit, kernel, struct_at
from pgvec_py.kernels.toolchain.simd import move, prefetch
from pgvec_py.methods.shared.kernels.candidates import GIVE_UP, Candidates, gather, next_goal, settle
from pgvec_py.methods.shared.kernels.planes import Planes, face, fetch_plane, value

STEPS = 200  # of two-means
LOPSIDED = 0.95
TRIES = 6


class Forest(Struct):
    trees: int
    cells: I32  # see `cells`. The roots come first, and a leaf's first child is minus the number of its tree
    planes: Planes  # one for each pair of children; the second child lies above it
    candidates: Candidates


forest_at = struct_at(Forest)


@kernel
def search(q: Query, part: Part) -> int:
    """Searches the forest. The effort is the number of candidates to gather, counting repeats."""
    forest = forest_at(part.method)
    segment = part.segment
    gain = face(q, segment, True)
    cells = forest.cells
    trees = forest.trees
    members = forest.candidates.members
    if gain == 0:
        return 0
    heap = q.beam[segment.nodes :]
    for tree in range(trees):
        heap[tree] = pack(-np.inf, tree)
    size = trees
    goal = 0.0
    listed = found = met = seen = 0
    while size:
        if met >= goal and found >= part.want:
            listed = consider(q, part, listed, q.touched[listed:found])
            goal = next_goal(q, part, listed, float(met))
            if goal <= met:
                return settle(q, part, listed, found, goal != GIVE_UP)
        if size + 1 >= len(heap) or seen - met > 8 * part.eligible + 4096:  # a scan is then the cheaper
            return settle(q, part, listed, found, False)
        entry = pop(heap, size)
        size -= 1
        cell = entry & 0xFFFFFFFF
        wrong = np.float64(unpack(entry))
        child = cells[3 * cell + 2]
        if child <= 0:
            start = cells[3 * cell]
            stop = cells[3 * cell + 1]
            found, more = gather(q, part, members[-child * segment.nodes :], start, stop, found)
            met += more
            seen += stop - start
            continue
        margin = value(q, segment, forest.planes, (child - trees) >> 1, gain)
        size = push(heap, size, pack(max(wrong, margin), child))
        size = push(heap, size, pack(max(wrong, -margin), child + 1))
        near = child + (margin > 0)
        if cells[3 * near + 2] > 0:
            fetch_plane(segment, forest.planes, (cells[3 * near + 2] - trees) >> 1)
        else:
            prefetch(members, cells[3 * near] - cells[3 * near + 2] * segment.nodes)
    return settle(q, part, listed, found, True)


@inline
def _draw(state: int, count: int) -> tuple[int, int]:
    state = mix(state + 1, count)
    return state, (state & 0x7FFFFFFF) % count


@jit
def _two_means(segment: Segment, members: I32, state: int, first: F32, second: F32) -> int:
    """Finds two centres, each pulled by the random points that it wins.

    Weighting each by its wins keeps the split balanced.
    """
    dims = segment.dims
    vectors = segment.vectors
    state, i = _draw(state, len(members))
    state, j = _draw(state, len(members) - 1)
    move(first, 0, vectors, members[i] * dims, dims)
    move(second, 0, vectors, members[j + (j >= i)] * dims, dims)
    firsts = seconds = 1
    state, i = _draw(state, len(members))
    for _ in range(min(STEPS, len(members))):
        point = vectors[members[i] * dims :]
        state, i = _draw(state, len(members))
        for axis in range(0, min(dims, 512), 16):
            prefetch(vectors, members[i] * dims + axis)
        wins = firsts * score(L2, first, 0, point, 0, dims) < seconds * score(L2, second, 0, point, 0, dims)
        firsts = firsts + wins
        seconds = seconds + 1 - wins
        centre = first if wins else second
        fraction = np.float32(1 / (firsts if wins else seconds))
        for axis in range(dims):
            centre[axis] = centre[axis] * (np.float32(1) - fraction) + point[axis] * fraction
    return state


@jit
def _partition(q: Query, segment: Segment, members: I32, level: float) -> int:
    """Moves the members whose product with q.vector exceeds `level` to the end, and counts the others."""
    encode_query(q, segment, FINEST)
    below = above = 0
    for first in range(0, len(members), BLOCK):
        count = min(BLOCK, len(members) - first)
        estimate_all(q, segment, members, first, count)
        for i in range(count):
            members[below] = q.touched[above] = members[first + i]
            side = -q.estimates[i] > level
            below = below + 1 - side
            above = above + side
    move(members, below, q.touched, 0, above)
    return below


@kernel
def split_all(
    q: Query, segment: Segment, order: I32, ranges: I32, seed: int, middles: I32, normals: F32, levels: F64
) -> int:
    """Splits each (start, stop) range of `order` where <normal, x> = level. A zero normal marks an arbitrary split."""
    dims = segment.dims
    normal = q.vector
    metric = q.metric
    q.metric = IP
    for i in range(len(middles)):
        members = order[ranges[2 * i] : ranges[2 * i + 1]]
        first = normals[i * dims : (i + 1) * dims]
        state = mix(mix(seed, ranges[2 * i]), len(members))
        below = 0
        for attempt in range(TRIES):
            state = _two_means(segment, members, state, first, normal)
            apart = math.sqrt(score(L2, first, 0, normal, 0, dims))
            for axis in range(dims):
                a, b = np.float64(first[axis]), np.float64(normal[axis])
                first[axis] = (a + b) / 2
                normal[axis] = (b - a) / apart if apart > 0 else 0.0
            if attempt >= TRIES // 2:  # outliers keep winning a centre, so cut through the crowd
                state, pick = _draw(state, len(members))
                move(first, 0, segment.vectors, members[pick] * dims, dims)
            levels[i] = -score(IP, normal, 0, first, 0, dims)
            below = _partition(q, segment, members, levels[i])
            if max(below, len(members) - below) <= LOPSIDED * len(members):
                break
        else:
            below = len(members) // 2
            levels[i] = 0.0
            for axis in range(dims):
                normal[axis] = 0.0
        move(first, 0, normal, 0, dims)
        middles[i] = ranges[2 * i] + below
    q.metric = metric
    return 0
