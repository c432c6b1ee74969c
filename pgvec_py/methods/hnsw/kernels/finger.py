"""FINGER (Chen et al., 2023): rules out a node's neighbours without reading their vectors.

Around the node c being expanded, the query q and a neighbour x split into parts along c and residuals orthogonal to
it. Only the residuals' product is unknown. It is estimated from the signs of x's residual in a learned basis, against
the query's unrounded coordinates. With t = <q, c> / <c, c> and s the sum of those coordinates under the signs,

    distance(q, x) = distance(q, c) + A - t B - s G - margin |q's residual| E

where A, B, G and E are stored for each edge. All vectors are taken from the segment's centre.
"""

import math

import numpy as np

from pgvec_py.core.constants import IP
from pgvec_py.kernels.common.codes import code_dot, estimate_all, squared_length, use_node_as_query
from pgvec_py.kernels.common.distance import ZERO
from pgvec_py.kernels.common.layout import Query, Segment
from pgvec_py.kernels.toolchain.abi import F32, I32, U8, Struct, address_of, array_at, inline, jit, kernel
from pgvec_py.kernels.toolchain.simd import absolute, convert, fold, less, load, look_up, prefetch, splat, store, total

EDGES = 32  # in a block
TERMS = 4 * EDGES
SIGNS = np.array([1 if nibble >> bit & 1 else -1 for bit in range(4) for nibble in range(16)], np.float32)
BYTE_SIGNS = np.array([1 if byte >> bit & 1 else -1 for byte in range(256) for bit in range(8)], np.float32)


class Finger(Struct):
    bits: int  # of an edge's code: a multiple of 8, or 0 where the graph has none
    blocks: int  # a node
    basis: U8  # bits x stride, coded as nodes are
    basis_scales: F32
    # A record for each block. First 16 bytes for each four bits: byte i holds edge i in its low half and edge i + 16 in
    # its high half. Then A, B, G and E in float32, each for every edge.
    records: U8
    margin: float


@jit
def tabulate(q: Query, segment: Segment, finger: Finger) -> tuple[float, float]:
    """Fills q.tables so that s = step * (the sum of an edge's entries) + low. Returns step and low."""
    coordinates = q.estimates
    widest = 1e-30
    for i in range(finger.bits):
        product = code_dot(finger.basis, i * segment.stride, q.code, segment.stride) - q.offset
        coordinates[i] = product * finger.basis_scales[i] * q.scale * (1.0 if q.metric == IP else 0.5)
    for i in range(0, finger.bits, 4):
        widest = max(widest, total(absolute(load(coordinates, i, 4))))
    step = widest / 127
    for i in range(0, finger.bits, 4):
        entries = splat(np.float32(128), 16)
        for bit in range(4):
            entries += load(SIGNS, 16 * bit, 16) * (coordinates[i + bit] / step)
        store(q.tables, 4 * i, convert(entries, np.uint8))
    return step, -128 * step * (finger.bits // 4)


@inline
def _record(finger: Finger, node: int, block: int) -> tuple[U8, F32]:
    """Returns the signs and the terms of a block."""
    size = 4 * (finger.bits + TERMS)
    record = finger.records[(node * finger.blocks + block) * size :][:size]
    return record, array_at(address_of(record) + 4 * finger.bits, len(record) // 4 - finger.bits, np.float32)


@inline
def fetch_edges(finger: Finger, node: int) -> None:
    size = 4 * (finger.bits + TERMS)
    for i in range(0, size, 64):
        prefetch(finger.records, node * finger.blocks * size + i)


@inline
def screen(
    q: Query, segment: Segment, finger: Finger, node: int, block: int, at: float, bound: float, step: float, low: float
) -> int:
    """Returns a bit for each edge in a block whose far end may lie within `bound`.

    The node itself lies `at` from the query.
    """
    squared = squared_length(q, segment, node)
    product = q.bias - at if q.metric == IP else (q.bias + squared - at) / 2
    t = product / squared if squared > 0 else 0.0
    slack = finger.margin * math.sqrt(max(q.length * q.length - t * product, 0.0))

    record, terms = _record(finger, node, block)
    first = second = splat(np.uint16(0), 32)
    for i in range(0, 4 * finger.bits, 32):
        tables = load(q.tables, i, 32)
        signs = load(record, i, 32)
        first += convert(look_up(tables, signs & 15), np.uint16)
        second += convert(look_up(tables, signs >> 4), np.uint16)

    limit = splat(np.float32((bound - at) * (2 - q.weight)), 16)
    survivors = 0
    for half in range(2):
        s = convert(fold(second if half else first), np.float32) * step + low
        i = 16 * half
        gain = load(terms, i + EDGES, 16) * t + load(terms, i + 2 * EDGES, 16) * s
        gain += load(terms, i + 3 * EDGES, 16) * slack
        survivors |= less(load(terms, i, 16) * q.weight - gain, limit) << (16 * half)
    return survivors


@kernel
def encode(
    q: Query,
    segment: Segment,
    finger: Finger,
    links: I32,
    degree: int,
    projected: F32,
    slope: float,
    start: int,
    stop: int,
) -> int:
    """Fills the zeroed records, which begin at node `start`. `projected` is each node in the basis."""
    bits = finger.bits
    zeros = splat(ZERO, 8)
    for c in range(start, stop):
        count = 0
        while count < degree and links[c * degree + count] >= 0:
            for i in range(0, bits, 16):
                prefetch(projected, links[c * degree + count] * bits + i)
            count += 1
        use_node_as_query(q, segment, c)
        estimate_all(q, segment, links, c * degree, count)
        cc = np.float64(segment.factors[2 * c + 1])
        for edge in range(count):
            x = links[c * degree + edge]
            xx = np.float64(segment.factors[2 * x + 1])
            xc = (xx + cc - q.estimates[edge]) / 2
            b = xc / cc if cc > 0 else 0.0
            signs, terms = _record(finger, c - start, edge // EDGES)
            lane = edge % EDGES
            squares = sizes = centres = zeros
            for i in range(0, bits, 8):
                centre = load(projected, c * bits + i, 8)
                z = load(projected, x * bits + i, 8) - centre * b
                positive = less(zeros, z)
                place = 4 * i + (lane & 15)
                signs[place] |= (positive & 15) << (lane >> 4 << 2)
                signs[place + 16] |= (positive >> 4) << (lane >> 4 << 2)
                squares += z * z
                sizes += absolute(z)
                centres += centre * load(BYTE_SIGNS, 8 * positive, 8)
            g = 2 * slope * total(squares) / max(total(sizes), 1e-30)
            terms[lane] = xx - cc
            terms[lane + EDGES] = 2 * (xc - cc) - g * total(centres)
            terms[lane + 2 * EDGES] = g
            terms[lane + 3 * EDGES] = 2 * math.sqrt(max(xx - b * xc, 0.0))
    return 0
