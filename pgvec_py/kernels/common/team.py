"""Exact search for many queries at once, which is how a build learns the true answers.

Each lane of a register is one query, so nothing is summed across lanes. Queries are coded coarsely enough that their
products with a STRETCH of any node's code fit 16 bits; the bounds of `codes` allow for that.
"""

import numpy as np

from pgvec_py.kernels.common.codes import FINEST, MIDDLE, aim, could_hit, exact, reach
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

TILE = 16  # queries
STRETCH = 64  # dimensions, half of which go into each 16-bit sum
HEAVIEST = 32767 // (MIDDLE - 1)  # the sum of the sizes of a query's values in such a half
BLOCK = 32  # nodes, which stay in the first-level cache for all tiles


class Team(Struct):
    """Queries, and scratch space for a whole number of tiles."""

    queries: I64  # their addresses
    lanes: I8  # by tile: four dimensions of each query in turn
    starts: I32  # by tile, stretch and query: the two 16-bit sums that cancel MIDDLE in the nodes' codes
    scales: F32  # these three by query
    biases: F32
    limits: F32  # no node with a greater estimate is a hit


@inline
def _half_sums(q: Query, start: int, of_sizes: bool) -> tuple[int, int]:
    even = odd = 0
    for i in range(start, start + STRETCH):
        value = int(np.int64(q.code[i]))
        value = abs(value) if of_sizes else value
        even, odd = (even, odd + value) if i & 2 else (even + value, odd)
    return even, odd


@jit
def _seat(team: Team, segment: Segment, place: int) -> None:
    q, stride = query_at(team.queries[place]), segment.stride
    aim(q, segment, FINEST)
    if not q.quantised:
        return
    heaviest = 0
    for start in range(0, stride, STRETCH):
        heaviest = max(heaviest, max(_half_sums(q, start, True)))
    if heaviest > HEAVIEST:  # each rounding moves a value by up to a half
        aim(q, segment, FINEST * (HEAVIEST - STRETCH // 4) // (heaviest + STRETCH // 4))
    first, lane = place - place % TILE, place % TILE
    for j in range(stride // 4):
        view(team.lanes, np.int32)[first * stride // 4 + TILE * j + lane] = view(q.code, np.int32)[j]
    for start in range(0, stride, STRETCH):
        even, odd = _half_sums(q, start, False)
        team.starts[(first * stride + TILE * start) // STRETCH + lane] = -MIDDLE * even & 0xFFFF | -MIDDLE * odd << 16
    team.scales[place], team.biases[place] = q.scale, q.bias
    team.limits[place] = reach(q, segment.worst_error, segment.longest, 1.0)


@jit
def _offer(team: Team, part: Part, node: int, first: int, lanes: int, estimates: F32) -> None:
    segment = part.segment
    while lanes:
        lane = lowest_bit(lanes)
        q, lanes = query_at(team.queries[first + lane]), lanes & lanes - 1
        if allowed(q, part, node) and could_hit(q, segment, node, estimates[lane], 1.0):
            offer(q, part, node, exact(q, segment, node))
            team.limits[first + lane] = reach(q, segment.worst_error, segment.longest, 1.0)


@inline
def _judge(team: Team, part: Part, node: int, first: int, products: I32) -> None:
    """For the eight queries from `first` on."""
    factors, leader = part.segment.factors, query_at(team.queries[0])
    squares = load(team.biases, first, 8) + leader.weight * factors[2 * node + 1]
    estimates = squares - load(team.scales, first, 8) * factors[2 * node] * convert(products, np.float32)
    lanes = less(estimates, load(team.limits, first, 8))
    if lanes:
        store(leader.estimates, 0, estimates)
        _offer(team, part, node, first, lanes, leader.estimates)


@jit
def _scan_four(team: Team, part: Part, first: int, start: int, last: int) -> None:
    """The tile of the queries from `first` on, against the nodes from `start` on, but none after `last`."""
    stride = part.segment.stride
    words, width, lanes = view(part.segment.codes, np.int32), stride >> 2, team.lanes[first * stride :]
    one, two, three = min(start + 1, last), min(start + 2, last), min(start + 3, last)
    s = t = u = v = w = x = y = z = splat(np.int32(0), 8)
    for stretch in range(stride // STRETCH):
        place = first * stride // STRETCH + TILE * stretch
        a = c = e = g = reinterpret(load(team.starts, place, 8), np.int16)
        b = d = f = h = reinterpret(load(team.starts, place + 8, 8), np.int16)
        for j in range(stretch * STRETCH // 4, (stretch + 1) * STRETCH // 4):
            low, high = load(lanes, 64 * j, 32), load(lanes, 64 * j + 32, 32)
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
            _judge(team, part, node, first, left)
            _judge(team, part, node, first + 8, right)


@jit
def _scan(team: Team, part: Part) -> None:
    segment, queries = part.segment, team.queries
    team.limits[:] = -np.inf
    coded = 0
    for place in range(len(queries)):
        _seat(team, segment, place)
        coded += query_at(queries[place]).quantised
    # Near nodes are stored together, so starting at a hidden one rules out most others early.
    blocks, origin = -(-segment.nodes // BLOCK), max(0, query_at(queries[0]).hidden) // BLOCK
    for block in range(blocks):
        start = (origin + block) % blocks * BLOCK
        stop = min(start + BLOCK, segment.nodes)
        for first in range(0, len(queries) if coded else 0, TILE):
            for node in range(start, stop, 4):
                _scan_four(team, part, first, node, stop - 1)
        for address in queries[: len(queries) if coded < len(queries) else 0]:
            if not query_at(address).quantised:
                scan(query_at(address), part, start, stop)


@kernel
def search(team: Team, plan: I64) -> int:
    for address in team.queries:
        begin(query_at(address))
    for address in plan:
        _scan(team, part_at(address))
    for address in team.queries:
        finish(query_at(address))
    return 0
