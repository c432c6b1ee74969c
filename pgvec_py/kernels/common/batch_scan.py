"""Searches exactly for many queries at once, which is how a build learns the true answers.

Each lane of a register is one query, so nothing is summed across lanes. Queries are coded coarsely enough that their
products with a SPAN of any node's code fit 16 bits; the bounds of `codes` allow for that.
"""

import numpy as np

from pgvec_py.core.constants import TILE
from pgvec_py.kernels.common.codes import FINEST, MIDDLE, could_hit, encode_query, exact, reach
from pgvec_py.kernels.common.hits import allowed, begin, finish, offer
from pgvec_py.kernels.common.layout import Part, Query, Segment, part_at, query_at
from pgvec_py.kernels.common.scan import scan
from pgvec_py.kernels.toolchain.abi import F32, I8, I32, I64, Struct, inline, jit, kernel
from pgvec_py.kernels.toolchain.simd import (
    convert,
    dot_pairs,
    less,
    load,
    lowest_bit,
    reinterpret,
    splat,
    store,
    view,
    widen,
)

SPAN = 64  # dimensions, half of which go into each 16-bit sum
HEAVIEST = 32767 // (MIDDLE - 1)  # the sum of the sizes of a query's values in such a half
BLOCK = 32  # nodes, which stay in the first-level cache for all tiles


class BatchScan(Struct):
    """Queries, and scratch space for a whole number of tiles."""

    queries: I64  # their addresses
    lanes: I8  # by tile: four dimensions of each query in turn
    starts: I32  # by tile, span and query: the two 16-bit sums that cancel MIDDLE in the nodes' codes
    scales: F32  # these three by query
    biases: F32
    limits: F32  # no node with a greater estimate is a hit


@inline
def _half_sums(q: Query, start: int, of_sizes: bool) -> tuple[int, int]:
    even = odd = 0
    for i in range(start, start + SPAN):
        value = int(np.int64(q.code[i]))
        value = abs(value) if of_sizes else value
        even, odd = (even, odd + value) if i & 2 else (even + value, odd)
    return even, odd


@jit
def _load_query(batch: BatchScan, segment: Segment, place: int) -> None:
    """Codes one query for a segment, and writes it into its lane."""
    q = query_at(batch.queries[place])
    stride = segment.stride
    encode_query(q, segment, FINEST)
    if not q.quantised:
        return
    heaviest = 0
    for start in range(0, stride, SPAN):
        heaviest = max(heaviest, max(_half_sums(q, start, True)))
    if heaviest > HEAVIEST:  # each rounding moves a value by up to a half
        encode_query(q, segment, FINEST * (HEAVIEST - SPAN // 4) // (heaviest + SPAN // 4))
    first = place - place % TILE
    lane = place % TILE
    for j in range(stride // 4):
        view(batch.lanes, np.int32)[first * stride // 4 + TILE * j + lane] = view(q.code, np.int32)[j]
    for start in range(0, stride, SPAN):
        even, odd = _half_sums(q, start, False)
        batch.starts[(first * stride + TILE * start) // SPAN + lane] = -MIDDLE * even & 0xFFFF | -MIDDLE * odd << 16
    batch.scales[place] = q.scale
    batch.biases[place] = q.bias
    batch.limits[place] = reach(q, segment.worst_error, segment.longest, 1.0)


@jit
def _offer(batch: BatchScan, part: Part, node: int, first: int, lanes: int, estimates: F32) -> None:
    segment = part.segment
    while lanes:
        lane = lowest_bit(lanes)
        q = query_at(batch.queries[first + lane])
        lanes = lanes & lanes - 1
        if allowed(q, part, node) and could_hit(q, segment, node, estimates[lane], 1.0):
            offer(q, part, node, exact(q, segment, node))
            batch.limits[first + lane] = reach(q, segment.worst_error, segment.longest, 1.0)


@inline
def _offer_near(batch: BatchScan, part: Part, node: int, first: int, products: I32) -> None:
    """Estimates a node for the eight queries from `first` on, and offers it to those for which it could be a hit."""
    factors = part.segment.factors
    leader = query_at(batch.queries[0])
    squares = load(batch.biases, first, 8) + leader.weight * factors[2 * node + 1]
    estimates = squares - load(batch.scales, first, 8) * factors[2 * node] * convert(products, np.float32)
    lanes = less(estimates, load(batch.limits, first, 8))
    if lanes:
        store(leader.estimates, 0, estimates)
        _offer(batch, part, node, first, lanes, leader.estimates)


@jit
def _scan_four(batch: BatchScan, part: Part, first: int, start: int, last: int) -> None:
    """Compares the tile of queries from `first` on with four nodes from `start` on, but none after `last`."""
    stride = part.segment.stride
    words = view(part.segment.codes, np.int32)
    width = stride >> 2
    lanes = batch.lanes[first * stride :]
    one = min(start + 1, last)
    two = min(start + 2, last)
    three = min(start + 3, last)
    s = t = u = v = w = x = y = z = splat(np.int32(0), 8)
    for span in range(stride // SPAN):
        place = first * stride // SPAN + TILE * span
        a = c = e = g = reinterpret(load(batch.starts, place, 8), np.int16)
        b = d = f = h = reinterpret(load(batch.starts, place + 8, 8), np.int16)
        for j in range(span * SPAN // 4, (span + 1) * SPAN // 4):
            low = load(lanes, 64 * j, 32)
            high = load(lanes, 64 * j + 32, 32)
            four = reinterpret(splat(words[np.uint64(start * width + j)], 8), np.uint8)
            a, b = dot_pairs(a, four, low), dot_pairs(b, four, high)
            four = reinterpret(splat(words[np.uint64(one * width + j)], 8), np.uint8)
            c, d = dot_pairs(c, four, low), dot_pairs(d, four, high)
            four = reinterpret(splat(words[np.uint64(two * width + j)], 8), np.uint8)
            e, f = dot_pairs(e, four, low), dot_pairs(f, four, high)
            four = reinterpret(splat(words[np.uint64(three * width + j)], 8), np.uint8)
            g, h = dot_pairs(g, four, low), dot_pairs(h, four, high)
        s, t, u, v = s + widen(a), t + widen(b), u + widen(c), v + widen(d)
        w, x, y, z = w + widen(e), x + widen(f), y + widen(g), z + widen(h)
    for node, left, right in ((start, s, t), (start + 1, u, v), (start + 2, w, x), (start + 3, y, z)):
        if node <= last:
            _offer_near(batch, part, node, first, left)
            _offer_near(batch, part, node, first + 8, right)


@jit
def _scan(batch: BatchScan, part: Part) -> None:
    segment = part.segment
    queries = batch.queries
    batch.limits[:] = -np.inf
    coded = 0
    for place in range(len(queries)):
        _load_query(batch, segment, place)
        coded += query_at(queries[place]).quantised
    # Near nodes are stored together, so starting at a hidden one rules out most others early.
    blocks = -(-segment.nodes // BLOCK)
    origin = max(0, query_at(queries[0]).hidden) // BLOCK
    for block in range(blocks):
        start = (origin + block) % blocks * BLOCK
        stop = min(start + BLOCK, segment.nodes)
        for first in range(0, len(queries) if coded else 0, TILE):
            for node in range(start, stop, 4):
                _scan_four(batch, part, first, node, stop - 1)
        for address in queries[: len(queries) if coded < len(queries) else 0]:
            if not query_at(address).quantised:
                scan(query_at(address), part, start, stop)


@kernel
def search(batch: BatchScan, plan: I64) -> int:
    """Finds the exact hits of every query of the batch. `plan` holds the addresses of parts."""
    for address in batch.queries:
        begin(query_at(address))
    for address in plan:
        _scan(batch, part_at(address))
    for address in batch.queries:
        finish(query_at(address))
    return 0
