"""Finds each of some nodes' nearest among others, roughly, at a third of the cost of `codes.estimate` for each pair.

Both sides are coded afresh around the targets' own centre, with a length of at most LENGTH. Their products then fit 16
bits, whatever wraps around on the way. Each lane of a register is one source, so its best targets are kept with no
branch and no sum across lanes.
"""

import math

import numpy as np

from pgvec_py.kernels.common.codes import MIDDLE, fetch_node, subtract
from pgvec_py.kernels.common.distance import ZERO
from pgvec_py.kernels.common.layout import Segment
from pgvec_py.kernels.toolchain.abi import F32, I8, I32, Struct, inline, jit, kernel
from pgvec_py.kernels.toolchain.simd import (
    absolute,
    convert,
    dot_pairs,
    largest,
    load,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
    total,
    transpose,
    view,
)

LENGTH = 172
SOURCES = 16  # in a tile
PLACES = 4096  # targets at most: a place takes the low bits of a score


class Tiles(Struct):
    """One thread's scratch space."""

    segment: Segment
    stride: int  # the dimensions, rounded up to a multiple of 8
    centre: F32  # these two are padded with zeros to a multiple of 32
    row: F32
    codes: I8  # a row for each target, then for each source of a tile, then some to run over into
    factors: F32  # by row: the scale, and the squared length
    sums: I32  # by row
    lanes: I32  # a tile's sources, four dimensions of each in turn
    lane_factors: F32
    best: I32  # k x SOURCES
    saved: I32  # where the sources are the targets: for each tile, targets x SOURCES scores


@inline
def _read(tiles: Tiles, node: int) -> None:
    """Sets `row` to the node, less the centre."""
    segment = tiles.segment
    row = tiles.row
    centre = tiles.centre
    if segment.stride == 0:
        subtract(segment.vectors, node * segment.dims, centre[: segment.dims], 1.0, row)
        return
    codes = segment.codes[node * segment.stride :]
    scale = segment.factors[2 * node]
    for i in range(0, tiles.stride, 16):
        whole = convert(load(codes, i, 16), np.int32) - MIDDLE
        store(row, i, convert(whole, np.float32) * scale - load(centre, i, 16))


@jit
def _code(tiles: Tiles, nodes: I32, i: int, place: int) -> None:
    row = tiles.row
    codes = tiles.codes
    stride = tiles.stride
    fetch_node(tiles.segment, nodes[min(i + 2, len(nodes) - 1)])
    _read(tiles, nodes[i])
    peaks = squares = splat(ZERO, 32)
    for j in range(0, stride, 32):
        part = load(row, j, 32)
        peaks = maximum(peaks, absolute(part))
        squares = squares + part * part
    scale = np.float32(max(largest(peaks) / (MIDDLE - 1), math.sqrt(total(squares)) / LENGTH, 1e-30))
    sums = splat(np.int32(0), 32)
    for j in range(0, stride, 32):  # what runs over is overwritten by the next row
        whole = convert(load(row, j, 32) * (1 / scale), np.int32)
        store(codes, place * stride + j, convert(whole, np.int8))
        sums += whole
    tiles.factors[2 * place], tiles.factors[2 * place + 1], tiles.sums[place] = scale, total(squares), total(sums)


@jit
def _code_targets(tiles: Tiles, targets: I32) -> None:
    centre = tiles.centre
    count = min(len(targets), 8)
    centre[:] = 0
    for i in range(count):  # a running mean
        _read(tiles, targets[i * len(targets) // count])
        for j in range(0, tiles.stride, 8):
            store(centre, j, load(centre, j, 8) + load(tiles.row, j, 8) * (1 / (i + 1)))
    for i in range(len(targets)):
        _code(tiles, targets, i, i)


@inline
def _keep(tiles: Tiles, scores: I32, half: int, place: int, k: int) -> None:
    """Sorts a target into the best of each source in half of the tile."""
    entry = (scores & -PLACES) + place
    best = tiles.best
    i = half
    while i < k * SOURCES:
        old = load(best, i, 8)
        store(best, i, minimum(old, entry))
        entry = maximum(old, entry)
        i += SOURCES


@inline
def _finish(tiles: Tiles, sums: I32, half: int, place: int, k: int, saved: I32) -> None:
    pairs = reinterpret(sums, np.int32)
    products = convert(pairs + ((pairs - MIDDLE * tiles.sums[place]) << 16), np.float32)
    scores = load(tiles.lane_factors, SOURCES + half, 8) + tiles.factors[2 * place + 1]
    scores -= products * load(tiles.lane_factors, half, 8) * tiles.factors[2 * place]
    if len(saved):
        store(saved, SOURCES * place + half, reinterpret(scores, np.int32))
    _keep(tiles, reinterpret(scores, np.int32), half, place, k)


@jit
def _recall(tiles: Tiles, first: int, count: int, k: int) -> None:
    """Takes the scores of the targets before `first` from when those were the sources."""
    for earlier in range(0, first, SOURCES):
        square = tiles.saved[earlier * count + first * SOURCES :]
        for half in (0, 8):
            for quarter in (0, 8):
                columns = transpose(square, SOURCES * half + quarter, SOURCES)
                for i in range(8):
                    _keep(tiles, columns[i], half, earlier + quarter + i, k)


@jit
def _score(tiles: Tiles, start: int, count: int, k: int, saved: I32) -> None:
    words = view(tiles.codes, np.int32)
    lanes = view(tiles.lanes, np.uint8)
    width = tiles.stride >> 2
    for first in range(start, count, 4):
        a = b = c = d = e = f = g = h = splat(np.int16(0), 16)
        for j in range(width):
            low = load(lanes, 64 * j, 32)
            high = load(lanes, 64 * j + 32, 32)
            four = reinterpret(splat(words[np.uint64(first * width + j)], 8), np.int8)
            a, b = dot_pairs(a, low, four), dot_pairs(b, high, four)
            four = reinterpret(splat(words[np.uint64((first + 1) * width + j)], 8), np.int8)
            c, d = dot_pairs(c, low, four), dot_pairs(d, high, four)
            four = reinterpret(splat(words[np.uint64((first + 2) * width + j)], 8), np.int8)
            e, f = dot_pairs(e, low, four), dot_pairs(f, high, four)
            four = reinterpret(splat(words[np.uint64((first + 3) * width + j)], 8), np.int8)
            g, h = dot_pairs(g, low, four), dot_pairs(h, high, four)
        for place, left, right in ((first, a, b), (first + 1, c, d), (first + 2, e, f), (first + 3, g, h)):
            if place < count:
                _finish(tiles, left, 0, place, k, saved)
                _finish(tiles, right, 8, place, k, saved)


@kernel
def nearest(tiles: Tiles, sources: I32, targets: I32, k: int, places: I32) -> int:
    """Writes the places of each source's k nearest targets, nearest first.

    With no sources, the targets are the sources too.
    """
    _code_targets(tiles, targets)
    words = view(tiles.codes, np.int32)
    lanes = tiles.lanes
    width = tiles.stride >> 2
    count = len(sources) or len(targets)
    for first in range(0, count, SOURCES):
        size = min(SOURCES, count - first)
        start = len(targets) if len(sources) else first
        for lane in range(size):
            if len(sources):
                _code(tiles, sources, first + lane, start + lane)
            tiles.lane_factors[lane] = tiles.factors[2 * (start + lane)] / 32768
            tiles.lane_factors[SOURCES + lane] = tiles.factors[2 * (start + lane) + 1]
        for j in range(0, width, 8):
            for half in (0, 8):
                columns = transpose(words, (start + half) * width + j, width)
                for i in range(8):  # adds MIDDLE to each byte
                    store(lanes, SOURCES * (j + i) + half, ((columns[i] & 0x7F7F7F7F) + 0x40404040) & 0x7F7F7F7F)
        tiles.best[: k * SOURCES] = 0x7FFFFFFF
        known = 0 if len(sources) else first
        _recall(tiles, known, count, k)
        _score(tiles, known, len(targets), k, tiles.saved[:0] if len(sources) else tiles.saved[first * count :])
        for lane in range(size):
            for j in range(k):
                places[(first + lane) * k + j] = min(tiles.best[SOURCES * j + lane] & PLACES - 1, len(targets) - 1)
    return 0
