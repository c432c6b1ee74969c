"""Searches nodes exactly. Codes rule out most; the rest are scored in float32."""

import numpy as np

from pgvec_py.kernels.common.codes import could_hit, estimate_all, exact, fetch_vector, pack, reach, unpack
from pgvec_py.kernels.common.heap import push, replace
from pgvec_py.kernels.common.hits import offer
from pgvec_py.kernels.common.layout import Part, Query
from pgvec_py.kernels.toolchain.abi import F32, I32, I64, inline, jit
from pgvec_py.kernels.toolchain.simd import less, load, lowest_bit, move, popcount, prefetch, splat, store, view

BLOCK = 256  # q.estimates has room for this many and 64 more
LONG_BLOCK = 960  # and in fact for this many: each block starts with a wait for memory
ROUND = 16384  # nodes that are all estimated before any is scored; their estimates stay in the processor's cache
GROUP = 16  # estimates that are compared at once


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
    waiting = -1  # a node whose vector is on its way from memory
    for first in range(start, start + count, BLOCK + 64):
        size = min(BLOCK + 64, start + count - first)
        estimate_all(q, segment, nodes, first, size)
        limit = reach(q, segment.worst_error, segment.longest, 1.0)
        for i in range(size):
            if q.estimates[i] <= limit and could_hit(q, segment, nodes[first + i], q.estimates[i], 1.0):
                fetch_vector(segment, nodes[first + i])
                if waiting >= 0:
                    offer(q, part, waiting, exact(q, segment, waiting))
                waiting = nodes[first + i]
    if waiting >= 0:
        offer(q, part, waiting, exact(q, segment, waiting))


@jit
def list_allowed(q: Query, part: Part, start: int, stop: int, enough: int) -> tuple[int, int]:
    """Lists allowed nodes from `start` on in q.touched, until `stop` or until there are `enough` or up to 63 more.

    Returns their number, and the node to go on from.
    """
    nodes = q.touched
    bits = part.nodes
    hidden = q.hidden
    sparse = part.eligible < len(bits) // 4  # most words are empty, so a branch on that can be predicted
    count = 0
    base = start & -64
    while base < stop and count < enough:
        word = bits[base >> 6] if len(bits) else -1
        if sparse and not word:
            base += 64
            continue
        if base < start:
            word &= -1 << (start - base)
        if stop - base < 64:
            word &= (1 << (stop - base)) - 1
        if hidden & -64 == base:
            word &= ~(1 << (hidden & 63))
        place = count
        count += popcount(word)
        while True:  # four at a time, whether or not there are four, since a branch for each could not be predicted
            for i in range(4):
                nodes[np.uint64(place + i)] = base + lowest_bit(word)
                word &= word - 1
            place += 4
            if not word:
                break
        base += 64
    return count, base


@jit
def scan(q: Query, part: Part, start: int, stop: int) -> None:
    """Offers the hits among the allowed nodes from `start` to `stop`. Overwrites the start of q.touched."""
    while start < stop:
        count, start = list_allowed(q, part, start, stop, BLOCK)
        offer_all(q, part, q.touched, 0, count)


@inline
def round_size(q: Query) -> int:
    """Returns how many nodes to list for `offer_best`, which needs room in q.beam for each."""
    return min(ROUND, len(q.beam) // 2 - 128)


@inline
def round_scratch(q: Query) -> tuple[I64, F32]:
    """Divides q.beam into room for a heap of a round's nodes, and for their estimates."""
    middle = round_size(q) + 64
    return q.beam[:middle], view(q.beam[middle:], np.float32)


@inline
def _below(estimates: F32, start: int, limit: float) -> int:
    return less(load(estimates, start, GROUP), splat(np.float32(limit), GROUP))


@inline
def _least(estimates: F32, count: int, want: int, limit: float, heap: I64) -> int:
    """Makes a heap of `~pack(estimate, place)` for up to `want` of the least below `limit`. Returns its size."""
    size = 0
    for first in range(0, count, GROUP):
        places = _below(estimates, first, limit)
        while places:
            place = first + lowest_bit(places)
            places &= places - 1
            entry = ~pack(estimates[place], place)
            if size < want:
                size = push(heap, size, entry)
            elif entry > heap[0]:
                replace(heap, size, entry)
        if size == want:
            limit = np.float64(unpack(~heap[0]))
    return size


@jit
def offer_best(q: Query, part: Part, count: int) -> None:
    """Estimates q.touched[:count] into `round_scratch`, and offers the best, whose estimates become infinite.

    That all but settles the cutoff. Taken in their stored order, several times as many would be read in float32.
    """
    segment = part.segment
    nodes = q.touched
    heap, estimates = round_scratch(q)
    for first in range(0, count, LONG_BLOCK):
        size = min(LONG_BLOCK, count - first)
        estimate_all(q, segment, nodes, first, size)
        move(estimates, first, q.estimates, 0, size)
    store(estimates, count, splat(np.float32(np.inf), GROUP))
    best = _least(estimates, count, max(q.k, part.want), q.cutoff, heap)
    for i in range(best):
        place = ~heap[i] & 0xFFFFFFFF
        estimates[place] = np.inf
        heap[i] = nodes[place]
        prefetch(segment.keys, heap[i])
        prefetch(segment.vectors, heap[i] * segment.dims)
    for i in range(best):
        fetch_vector(segment, heap[min(i + 1, best - 1)])
        offer(q, part, heap[i], exact(q, segment, heap[i]))


@jit
def keep_within(q: Query, count: int, limit: float) -> int:
    """Keeps those of a round's nodes and estimates that are within `limit` and not yet offered. Returns how many."""
    nodes = q.touched
    _, estimates = round_scratch(q)
    limit += 1e-6 * abs(limit) + 1e-37  # so that rounding it to float32 loses none
    kept = 0
    for first in range(0, count, GROUP):
        places = _below(estimates, first, limit)
        while places:
            place = first + lowest_bit(places)
            places &= places - 1
            nodes[kept] = nodes[place]
            estimates[kept] = estimates[place]
            kept += 1
    return kept


@jit
def scan_part(q: Query, part: Part) -> None:
    """Does what `scan` does for a whole part, with fewer reads of float32 vectors. Overwrites q.beam too."""
    segment = part.segment
    if not q.quantised:
        scan(q, part, 0, segment.nodes)
        return
    start = 0
    while start < segment.nodes:
        count, start = list_allowed(q, part, start, segment.nodes, round_size(q))
        offer_best(q, part, count)
        doubtful = keep_within(q, count, reach(q, segment.worst_error, segment.longest, 1.0))
        offer_all(q, part, q.touched, 0, doubtful)
        q.scored -= doubtful  # each node counts once
