"""Collects candidates from groups that overlap, as the buckets of LSH and the leaves of a forest do.

They go to q.touched, and from there to the shortlist, which has the first `nodes` entries of q.beam.
"""

import numpy as np

from pgvec_py.kernels.common.effort import note_effort, should_scan, wanted_effort
from pgvec_py.kernels.common.hits import allowed
from pgvec_py.kernels.common.layout import Part, Query
from pgvec_py.kernels.common.shortlist import conclude, consider, last_listed
from pgvec_py.kernels.toolchain.abi import I32, Struct, inline, jit

GIVE_UP = -1.0
CHECK_STEP = 1.5  # a search reconsiders its effort whenever it has spent this many times as much


class Candidates(Struct):
    members: I32  # every node, once for each table or tree


@inline
def gather(q: Query, part: Part, members: I32, start: int, stop: int, count: int) -> tuple[int, int]:
    """Appends the allowed, unvisited members[start:stop] to q.touched[:count].

    Returns the new count, and how many of these members are allowed, visited or not.
    """
    visited = q.visited
    touched = q.touched
    met = 0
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
def next_goal(q: Query, part: Part, size: int, spent: float) -> float:
    """Returns the effort at which to ask again, with `size` nodes listed.

    At most `spent` ends the search; so does GIVE_UP.
    """
    wanted = wanted_effort(q, part, last_listed(q, part, size))
    if should_scan(part, wanted, spent):
        return GIVE_UP
    if wanted <= spent:
        note_effort(q, wanted)
    return min(wanted, CHECK_STEP * spent) if len(part.contrasts) else wanted


@jit
def settle(q: Query, part: Part, size: int, count: int, complete: bool) -> int:
    """Ends a search that has gathered `count` nodes and considered `size`, with the result that its kernel returns."""
    for i in range(count):
        q.visited[q.touched[i] >> 6] = 0
    if not complete or count < part.want:
        return 0
    conclude(q, part, consider(q, part, size, q.touched[size:count]))
    return 1
