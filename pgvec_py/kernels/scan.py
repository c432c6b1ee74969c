"""Exact search over a run of nodes. Codes rule out most; the rest are scored in float32."""

import numpy as np

from pgvec_py.kernels.abi import I32, I64, jit
from pgvec_py.kernels.codes import could_hit, estimate_all, estimate_four, exact, reach
from pgvec_py.kernels.hits import allowed, offer
from pgvec_py.kernels.layout import Part, Query, query_at
from pgvec_py.kernels.simd import less, lowest_bit, splat, store

BLOCK = 256  # q.estimates has room for this many and 64 more
TOGETHER = 32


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
    nodes, count = q.touched, 0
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


@jit
def scan_for_all(queries: I64, part: Part) -> None:
    """`scan` for the queries at these addresses, which share a few nodes at a time in the first-level cache."""
    segment, nodes = part.segment, query_at(queries[0]).touched[BLOCK:]
    # Near nodes are stored together, so starting at a hidden one rules out most others early.
    blocks, first = -(-segment.nodes // TOGETHER), max(0, query_at(queries[0]).hidden) // TOGETHER
    for block in range(blocks):
        start = (first + block) % blocks * TOGETHER
        count = min(TOGETHER, segment.nodes - start)
        for i in range(count):
            nodes[i] = start + i
        for address in queries:
            q = query_at(address)
            if not q.quantised:
                scan(q, part, start, start + count)
                continue
            limit = splat(np.float32(reach(q, segment.worst_error, segment.longest, 1.0)), 4)
            for i in range(0, count, 4):
                estimates = estimate_four(q, segment, nodes, i, count - 1)
                if less(limit, estimates) != 15:
                    store(q.estimates, 0, estimates)
                    for node in range(start + i, start + min(count, i + 4)):
                        if allowed(q, part, node) and could_hit(q, segment, node, q.estimates[node & 3], 1.0):
                            offer(q, part, node, exact(q, segment, node))
