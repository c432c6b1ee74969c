"""Codes vectors in one bit a dimension (RaBitQ; Gao and Long, 2024), and scans 32 at a time by table look-ups.

A node x in the list around c keeps the signs y of its randomly rotated residual r = x - c. For any s, rotated alike,
f <y, s> with f = |r|^2 / <y, r> is an unbiased estimate of <r, s>, with a deviation of about DEVIATION f |s|. So

    score(q, x) = score(q, c) + A - F <y, q>

where A and F are stored for each node, and one table of the query's sums serves every list.
"""

import numpy as np

from pgvec_py.kernels.common.codes import subtract
from pgvec_py.kernels.common.distance import ZERO
from pgvec_py.kernels.common.layout import Query, Segment
from pgvec_py.kernels.toolchain.abi import F32, I32, I64, U8, Struct, inline, jit, kernel
from pgvec_py.kernels.toolchain.simd import (
    absolute,
    convert,
    fold,
    less,
    load,
    look_up,
    prefetch,
    reinterpret,
    splat,
    store,
    swap_lanes,
    total,
    view,
)
from pgvec_py.methods.hnsw.kernels.finger import BYTE_SIGNS, SIGNS

NODES = 32  # in a block
DEVIATION = 0.6  # sqrt(1 - 2 / pi)
RUN = 4 * 2048  # bytes of signs whose sums fit 16 bits
BUTTERFLIES = np.array([-1 if lane & distance else 1 for distance in (1, 2, 4) for lane in range(8)], np.float32)


class Signs(Struct):
    # The rotation is three rounds of: shuffle, multiply by +-1/8, and a Hadamard transform of each 64 coordinates.
    shuffles: I32  # 3 x stride
    flips: F32
    # A record for each block. First 16 bytes for each four dimensions: node 8g + i of the block has the half g >> 1 of
    # byte 2i + (g & 1). Then A and F in float32, each for every node.
    blocks: U8


@jit
def _round(signs: Signs, number: int, source: F32, out: F32) -> None:
    shuffle = signs.shuffles[number * len(out) :]
    flips = signs.flips[number * len(out) :]
    for i in range(len(out)):
        out[i] = source[np.uint32(shuffle[i])]
    for i in range(0, len(out), 8):
        x = load(out, i, 8) * load(flips, i, 8)
        x = x * load(BUTTERFLIES, 0, 8) + swap_lanes(x, 1)
        x = x * load(BUTTERFLIES, 8, 8) + swap_lanes(x, 2)
        store(out, i, x * load(BUTTERFLIES, 16, 8) + swap_lanes(x, 4))
    for block in range(0, len(out), 64):
        for level in range(3):
            for pair in range(4):
                i = block + 8 * (pair + (pair >> level << level))
                a, b = load(out, i, 8), load(out, i + (8 << level), 8)
                store(out, i, a + b)
                store(out, i + (8 << level), a - b)


@inline
def _buffers(q: Query, stride: int) -> tuple[F32, F32, F32]:
    """Returns room for three vectors in q.tables, after the look-up tables."""
    room = view(q.tables, np.float32)
    return room[stride : 2 * stride], room[2 * stride : 3 * stride], room[3 * stride : 4 * stride]


@inline
def _rotate(signs: Signs, source: F32, out: F32, spare: F32) -> None:
    _round(signs, 0, source, out)
    _round(signs, 1, out, spare)
    _round(signs, 2, spare, out)


@jit
def tabulate(q: Query, signs: Signs, stride: int) -> tuple[float, float]:
    """Fills q.tables so that <y, q> = step * (the sum of a node's entries) + low. Returns step and low.

    Entries have seven bits, so that two add up in a byte.
    """
    rotated, spare, _ = _buffers(q, stride)
    _rotate(signs, q.centred, rotated, spare)
    widest = np.float32(1e-30)
    for i in range(0, stride, 4):
        widest = max(widest, total(absolute(load(rotated, i, 4))))
    gain = np.float32(63) / widest
    for i in range(0, stride, 4):
        entries = splat(np.float32(64), 16)
        for bit in range(4):
            entries += load(SIGNS, 16 * bit, 16) * (rotated[i + bit] * gain)
        store(q.tables, 4 * i, convert(entries, np.uint8))
    return 1 / np.float64(gain), -16 * stride / np.float64(gain)


@inline
def _record(blocks: U8, stride: int, block: int) -> tuple[U8, F32]:
    size = 4 * stride + 8 * NODES
    record = blocks[block * size : (block + 1) * size]
    return record, view(record[4 * stride :], np.float32)


@inline
def screen(
    q: Query, signs: Signs, stride: int, block: int, upcoming: int, step: float, low: float, limit: float
) -> int:
    """Returns a bit for each node of a block whose A - F (step * sum + low) is below `limit`.

    Fetches the `upcoming` block.
    """
    record, terms = _record(signs.blocks, stride, block)
    tables = q.tables
    ahead = (upcoming - block) * len(record)
    for i in range(4 * stride, 4 * stride + 8 * NODES, 64):
        prefetch(record, ahead + i)
    s0 = s1 = s2 = s3 = splat(ZERO, 8)
    done = 0
    while done < 4 * stride:
        # A word's high byte is summed apart, and afterwards taken out of the sum of whole words.
        lows = lows_odd = highs = highs_odd = splat(np.uint16(0), 16)
        stop = min(done + RUN, 4 * stride)
        while done < stop:
            prefetch(record, ahead + done)
            a, b = load(record, done, 32), load(record, done + 32, 32)
            for_a = load(tables, done, 32)
            for_b = load(tables, done + 32, 32)
            found = reinterpret(look_up(for_a, a & 15) + look_up(for_b, b & 15), np.uint16)
            lows += found
            lows_odd += found >> 8
            found = reinterpret(look_up(for_a, a >> 4) + look_up(for_b, b >> 4), np.uint16)
            highs += found
            highs_odd += found >> 8
            done += 64
        s0 += convert(fold(lows - (lows_odd << 8)), np.float32)
        s1 += convert(fold(lows_odd), np.float32)
        s2 += convert(fold(highs - (highs_odd << 8)), np.float32)
        s3 += convert(fold(highs_odd), np.float32)

    survivors = 0
    limits = splat(np.float32(limit), 8)
    for group in range(4):
        sums = s0 if group == 0 else s1 if group == 1 else s2 if group == 2 else s3
        scores = load(terms, 8 * group, 8) - load(terms, NODES + 8 * group, 8) * (sums * step + low)
        survivors |= less(scores, limits) << (8 * group)
    return survivors


@kernel
def encode(
    q: Query,
    segment: Segment,
    signs: Signs,
    centroids: F32,
    starts: I64,
    first_list: int,
    start: int,
    stop: int,
    ip: int,
) -> int:
    """Fills the zeroed signs.blocks, which begin at node `start` in `first_list`."""
    dims = segment.dims
    stride = segment.stride
    zeros = splat(ZERO, 8)
    rotated_centroid, residual, spare = _buffers(q, stride)
    number = first_list
    node = start
    while node < stop:
        centroid = centroids[number * dims : (number + 1) * dims]
        subtract(centroid, 0, segment.centre, 1.0, q.centred)
        _rotate(signs, q.centred, rotated_centroid, spare)
        while node < min(stop, starts[number + 1]):
            subtract(segment.vectors, node * dims, centroid, 1.0, q.centred)
            _rotate(signs, q.centred, residual, spare)
            record, terms = _record(signs.blocks, stride, (node - start) // NODES)
            lane = node % NODES
            byte = 2 * (lane & 7) + (lane >> 3 & 1)
            shift = lane >> 4 << 2
            squares = sizes = along = zeros
            for i in range(0, stride, 8):
                r = load(residual, i, 8)
                positive = less(zeros, r)
                record[4 * i + byte] |= (positive & 15) << shift
                record[4 * i + 16 + byte] |= (positive >> 4) << shift
                squares += r * r
                sizes += absolute(r)
                along += load(rotated_centroid, i, 8) * load(BYTE_SIGNS, 8 * positive, 8)
            f = total(squares) / max(total(sizes), 1e-30)
            terms[lane] = 0.0 if ip else total(squares) + 2 * f * total(along)
            terms[NODES + lane] = f if ip else 2 * f
            node += 1
        number += 1
    return 0
