"""Projects sparse vectors onto dense random directions, and weighs the features that vectorizers project.

The matrix is never stored: 64 of a column's signs are the bits of one hash.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from pgvec_py.kernels.text.hashes import GOLDEN, murmur3, plus, remainder, splitmix64
from pgvec_py.kernels.text.records import Records
from pgvec_py.kernels.text.sketch import Sketch, estimate
from pgvec_py.kernels.toolchain.abi import F32, F64, I64, U8, Struct, inline, jit, kernel, primitive
from pgvec_py.kernels.toolchain.simd import Vector, splat, store

TF, TFIDF, BM25 = range(3)  # the order of core.vectorizing.WEIGHTINGS
FLOAT32_LIMIT = 3.4028234e38


class Weighting(Struct):
    kind: int
    dims: int
    hash_dim: int
    normalize: int
    power: float
    k1: float
    b: float
    sketch: Sketch  # of depth 0 where there are no statistics
    documents: float
    mean_length: float
    min_df: float
    max_df: float
    min_n_features: int
    min_n_observations: float
    listed: I64  # the hashes of the filter's features, ascending
    filter_out: int


@primitive
def _choose(_: Any, bits: Any, ones: Any, zeros: Any) -> Any:
    """Returns a vector whose lane i is that of `ones` where bit i is set, and else that of `zeros`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.bitcast(args[0], ir.VectorType(ir.IntType(1), 64)), args[1], args[2])

    return Vector(types.float64, 64)(types.int64, ones, zeros), generate


@jit
def _project(columns: I64, weights: F64, start: int, stop: int, dims: int, sums: F64) -> None:
    """Sets `sums`, which has room for a multiple of 64, to the projection times the square root of `dims`."""
    words = (dims + 63) >> 6
    for word in range(words):
        total = splat(0.0, 64)
        for i in range(start, stop):
            # Multiples of 64 give Pocket Dimension's numbers. Other sizes are free to mix neighbouring columns better.
            seed = plus(splitmix64(columns[i]), GOLDEN, word) if dims & 63 else plus(word, columns[i], words)
            total += _choose(splitmix64(seed), splat(weights[i], 64), splat(-weights[i], 64))
        store(sums, 64 * word, total)


@jit
def _write(sums: F64, dims: int, factor: float, out: F32, to: int) -> bool:
    """Writes out a finished vector, and says whether every element fits a float32."""
    faults = 0
    row = out[to : to + dims]
    for i in range(dims):
        row[i] = sums[i] * factor + 0.0
        faults += not abs(row[i]) <= FLOAT32_LIMIT
    return faults == 0


@kernel
def project(ends: I64, columns: I64, weights: F64, dims: int, sums: F64, out: F32) -> int:
    """Projects the rows of a CSR matrix. Returns -1 if a result is out of range."""
    for row in range(len(ends) - 1):
        _project(columns, weights, ends[row], ends[row + 1], dims, sums)
        if not _write(sums, dims, 1 / math.sqrt(dims), out, row * dims):
            return -1
    return 0


@inline
def _is_listed(listed: I64, value: int) -> bool:
    low = 0
    high = len(listed)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if listed[middle] < value else (low, middle)
    return low < len(listed) and listed[low] == value


@jit
def _weigh(w: Weighting, records: Records, text: U8, start: int, stop: int, is_query: int) -> int:
    """Overwrites a record's hashes and counts with columns and signed weights, and returns where those end."""
    hashes = records.hashes
    counts = records.counts
    length = 0.0
    observations = 0.0
    kept = start
    for entry in range(start, stop):
        length += counts[entry]
    for entry in range(start, stop):
        if _is_listed(w.listed, hashes[entry]) == (w.filter_out != 0):
            continue
        frequency = estimate(w.sketch, records, text, entry) if w.sketch.depth else 0.0
        frequency = min(frequency, w.documents)
        if not w.min_df <= frequency <= w.max_df:
            continue
        observations += counts[entry]
        weight = counts[entry] if w.power == 1 else counts[entry] ** w.power
        if w.kind == TFIDF:
            weight *= math.log10(max(1.0, w.documents / (1 + frequency)))
        elif w.kind == BM25 and is_query:
            weight = 1.0
        elif w.kind == BM25:
            saturation = w.k1 * (1 - w.b + w.b * length / w.mean_length)
            weight = math.log((w.documents + 1) / (frequency + 0.5)) / (1 + saturation / weight)
        if w.hash_dim < 2**31:
            value = murmur3(text, records.starts[entry], records.sizes[entry])
            hashes[kept] = abs(value) % w.hash_dim if abs(value) >= w.hash_dim else abs(value)
        else:
            value = hashes[entry]
            hashes[kept] = remainder(value & (2**63 - 1), w.hash_dim)
        counts[kept] = -weight if value < 0 else weight
        kept += 1
    return kept if kept - start >= w.min_n_features and observations >= w.min_n_observations else start


@kernel
def vectorize(w: Weighting, records: Records, text: U8, is_query: int, sums: F64, out: F32) -> int:
    """Uses the records up. Returns how many have a vector, or -1 if one is out of range; the others get zeros."""
    made = 0
    dims = w.dims
    weights = records.counts
    for record in range(records.size):
        start = records.ends[record]
        stop = _weigh(w, records, text, start, records.ends[record + 1], is_query)
        largest = 0.0
        for i in range(start, stop):
            largest = max(largest, abs(weights[i]))
        for i in range(start, stop if largest > 0 else start):  # so that no square overflows or vanishes
            weights[i] /= largest
        _project(records.hashes, weights, start, stop, dims, sums)
        first = second = third = fourth = 0.0
        for i in range(dims, len(sums)):
            sums[i] = 0
        for i in range(0, len(sums), 4):
            first = first + sums[i] * sums[i]
            second = second + sums[i + 1] * sums[i + 1]
            third = third + sums[i + 2] * sums[i + 2]
            fourth = fourth + sums[i + 3] * sums[i + 3]
        length = np.sqrt(first + second + third + fourth)
        made += length > 0
        factor = 1 / length if w.normalize and length > 0 else largest / math.sqrt(dims)
        if not _write(sums, dims, factor, out, record * dims):
            return -1
    return made
