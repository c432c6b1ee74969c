"""Searches a run of nodes exactly. Codes rule out most; the rest are scored in float32."""

from pgvec_py.kernels.common.codes import could_hit, estimate_all, exact, reach
from pgvec_py.kernels.common.hits import offer
from pgvec_py.kernels.common.layout import Part, Query
from pgvec_py.kernels.toolchain.abi import I32, jit
from pgvec_py.kernels.toolchain.simd import lowest_bit

BLOCK = 256  # q.estimates has room for this many and 64 more


@jit
def offer_all(q: Query, part: Part, nodes: I32, start: int, count: int) -> None:
    """Offers every one of nodes[start : start + count] that is a hit. They are allowed and distinct."""
    segment = part.segment
    if not q.quantised:
        for i in range(start, start + count):
            value = exact(q, segment, nodes[i])
            if value <= q.cutoff:
                offer(q, part, nodes[i], value)
        q.scored += count
        return
    for first in range(start, start + count, BLOCK + 64):
        size = min(BLOCK + 64, start + count - first)
        estimate_all(q, segment, nodes, first, size)
        limit = reach(q, segment.worst_error, segment.longest, 1.0)
        for i in range(size):
            if q.estimates[i] <= limit and could_hit(q, segment, nodes[first + i], q.estimates[i], 1.0):
                offer(q, part, nodes[first + i], exact(q, segment, nodes[first + i]))


@jit
def scan(q: Query, part: Part, start: int, stop: int) -> None:
    """Offers the hits among the allowed nodes from `start` to `stop`. Overwrites the start of q.touched."""
    nodes = q.touched
    count = 0
    for base in range(start & -64, stop, 64):
        word = part.nodes[base >> 6] if len(part.nodes) else -1
        if base < start:
            word &= -1 << (start - base)
        if stop - base < 64:
            word &= (1 << (stop - base)) - 1
        while word:
            nodes[count] = base + lowest_bit(word)
            count += nodes[count] != q.hidden
            word &= word - 1
        if count >= BLOCK:
            offer_all(q, part, nodes, 0, count)
            count = 0
    offer_all(q, part, nodes, 0, count)
