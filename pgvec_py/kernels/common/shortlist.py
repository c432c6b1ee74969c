"""Ranks candidates by their codes, and scores in float32 only those that end up near the top.

The list is q.beam[:size]: a max-heap of the `part.want` best `pack(estimate, node)` entries, and then all the others.
"""

import numpy as np

from pgvec_py.kernels.common.codes import estimate_all, pack, reach, rerank, unpack, usual_caution
from pgvec_py.kernels.common.heap import push, replace, sort_complements
from pgvec_py.kernels.common.layout import Part, Query
from pgvec_py.kernels.common.scan import BLOCK
from pgvec_py.kernels.toolchain.abi import I32, inline, jit


@jit
def consider(q: Query, part: Part, size: int, nodes: I32) -> int:
    """Adds nodes that are allowed and new to the list. Returns its new size."""
    beam = q.beam
    estimates = q.estimates
    want = part.want
    for first in range(0, len(nodes), BLOCK):
        count = min(BLOCK, len(nodes) - first)
        estimate_all(q, part.segment, nodes, first, count)
        for i in range(count):
            entry = pack(estimates[i], nodes[first + i])
            if size < want:
                push(beam, size, ~entry)
            else:
                beam[size] = ~replace(beam, want, ~entry) if entry < ~beam[0] else entry
            size += 1
    return size


@inline
def last_listed(q: Query, part: Part, size: int) -> float:
    """Returns the estimate of the last of the best, or infinity if there are too few."""
    return np.float64(unpack(~q.beam[0])) if size >= part.want else np.inf


@inline
def worst_wanted(q: Query, part: Part, size: int) -> float:
    """Returns roughly the score that a further candidate has to beat."""
    return min(q.cutoff, last_listed(q, part, size))


@jit
def conclude(q: Query, part: Part, size: int) -> None:
    """Offers the best, and then those of the others that their coding error leaves in doubt."""
    beam = q.beam
    segment = part.segment
    best = min(size, part.want)
    scored = q.scored
    sort_complements(beam, best)
    rerank(q, part, beam, best)
    limit = max(reach(q, segment.worst_error, segment.longest, usual_caution(segment)), -2.9e38)
    doubtful = 0
    for i in range(best, size):
        if unpack(beam[i]) <= limit:
            doubtful = push(beam, doubtful, ~beam[i])
    sort_complements(beam, doubtful)
    rerank(q, part, beam, doubtful)
    q.scored = scored  # each node counts once
