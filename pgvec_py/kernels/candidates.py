"""Collects candidates from groups that overlap, as the buckets of LSH and the leaves of a forest do.

They go to q.touched, and from there to the shortlist, which has the first `nodes` entries of q.beam.
"""

import numpy as np

from pgvec_py.kernels.abi import I32, Struct, inline, jit
from pgvec_py.kernels.distance import score
from pgvec_py.kernels.hits import allowed
from pgvec_py.kernels.layout import L2, Part, Query
from pgvec_py.kernels.shortlist import ADAPT, conclude, consider, squared_reach

LEAST, MOST = 0.5, 16.0  # times the effort; a large k lowers the contrast too, and needs the room


class Candidates(Struct):
    members: I32  # every node, once for each table or tree
    # A query's contrast is its mean squared distance to all nodes over that to its tenth nearest.
    spread: float  # the nodes' mean squared distance from the centre
    contrast: float  # of a typical query; 0 if unknown


@inline
def gather(q: Query, part: Part, members: I32, start: int, stop: int, count: int) -> tuple[int, int]:
    """Appends the allowed, unvisited members[start:stop] to q.touched[:count].

    Returns the new count, and how many of these members are allowed, visited or not.
    """
    visited, touched, met = q.visited, q.touched, 0
    for i in range(start, stop):
        node = members[np.uint64(i)]
        if allowed(q, part, node):
            word = visited[np.uint64(node >> 6)]
            visited[np.uint64(node >> 6)] = word | 1 << (node & 63)
            touched[np.uint64(count)] = node
            count += ~word >> (node & 63) & 1
            met += 1
    return count, met


@jit
def next_goal(q: Query, part: Part, candidates: Candidates, size: int, work: float) -> float:
    """How many times its effort a search should have spent before it asks again; at most `work` once it may stop.

    A query of low contrast, as one that is unlike the rows has, gets more.
    """
    if not part.flags & ADAPT or candidates.contrast == 0:
        return 1.0
    if work < LEAST:
        return LEAST
    typical = candidates.spread + score(L2, q.vector, 0, part.segment.centre, 0, len(q.vector))
    need = (candidates.contrast * squared_reach(q, part, size) / typical) ** 5
    return need if need < min(MOST, 2 * work) else min(MOST, 2 * work)


@jit
def settle(q: Query, part: Part, size: int, count: int, complete: bool) -> int:
    """Ends a search that has gathered `count` nodes and considered `size`, with the result that its kernel returns."""
    for i in range(count):
        q.visited[q.touched[i] >> 6] = 0
    if not complete or count < part.want:
        return 0
    conclude(q, part, consider(q, part, size, q.touched[size:count]))
    return 1
