"""Does the steps that every build needs: coding vectors, and putting near nodes next to each other."""

import math

import numpy as np

from pgvec_py.kernels.common.codes import (
    MIDDLE,
    NIBBLE_MIDDLE,
    estimate_all,
    pack,
    quantise,
    subtract,
    use_node_as_query,
)
from pgvec_py.kernels.common.distance import dot
from pgvec_py.kernels.common.layout import Query, Segment
from pgvec_py.kernels.toolchain.abi import F32, I32, U8, inline, kernel
from pgvec_py.kernels.toolchain.simd import convert, load, maximum, minimum, reinterpret, splat, store, total


@kernel
def encode(q: Query, vectors: F32, centre: F32, stride: int, codes: U8, factors: F32, errors: F32) -> int:
    for node in range(len(errors)):
        subtract(vectors, node * len(centre), centre, 1.0, q.centred)
        factors[2 * node], _, factors[2 * node + 1], errors[node] = quantise(q.centred, stride, MIDDLE - 1, q.code)
        for i in range(0, stride, 32):
            store(codes, node * stride + i, reinterpret(load(q.code, i, 32) + MIDDLE, np.uint8))
    return 0


@inline
def _nibble(values: F32, i: int, step: float) -> I32:
    whole = convert(load(values, i, 8) * (1 / step), np.int32)
    return minimum(maximum(whole, splat(np.int32(-NIBBLE_MIDDLE), 8)), splat(np.int32(NIBBLE_MIDDLE - 1), 8))


@kernel
def encode_nibbles(q: Query, segment: Segment, start: int, nibbles: U8, factors: F32, errors: F32) -> int:
    """Writes the four-bit codes of the nodes from `start` on. Each error is a fraction of the vector's length."""
    values = q.centred
    stride = segment.stride
    for node in range(len(errors)):
        subtract(segment.vectors, (start + node) * segment.dims, segment.centre, 1.0, values)
        squared = dot(values, 0, values, 0, stride)
        widest = segment.factors[2 * (start + node)] * MIDDLE / NIBBLE_MIDDLE
        best = -1.0
        best_step = 0.0
        best_product = 0.0
        for step in (widest, 0.75 * widest, 0.55 * widest):  # cutting off the largest values leaves more for the rest
            products = squares = splat(np.float32(0), 8)
            for i in range(0, stride, 8):
                whole = convert(_nibble(values, i, step), np.float32)
                products = products + whole * load(values, i, 8)
                squares = squares + whole * whole
            product = np.float64(total(products))
            explained = product * product / max(total(squares), 1)
            if explained > best:
                best = explained
                best_step = step
                best_product = product
        factors[2 * node] = squared / best_product if best > 0 else 0
        factors[2 * node + 1] = squared
        errors[node] = math.sqrt(max(squared / best - 1, 0.0)) if best > 0 else 0
        for i in range(0, stride, 64):
            for j in range(i, i + 32, 8):
                low = _nibble(values, j, best_step)
                high = _nibble(values, j + 32, best_step)
                store(
                    nibbles,
                    (node * stride >> 1) + j - (i >> 1),
                    convert(low + (high << 4) + 17 * NIBBLE_MIDDLE, np.uint8),
                )
    return 0


@kernel
def nearest_pivots(q: Query, segment: Segment, nodes: I32, pivots: I32, nearest: I32) -> int:
    """Sets nearest[i] to the place of the pivot that is nearest to nodes[i]. There are at most 256 pivots."""
    for i in range(len(nodes)):
        use_node_as_query(q, segment, nodes[i])
        estimate_all(q, segment, pivots, 0, len(pivots))
        best = pack(q.estimates[0], 0)
        for j in range(1, len(pivots)):
            best = min(best, pack(q.estimates[j], j))
        nearest[i] = best & 0xFFFFFFFF
    return 0
