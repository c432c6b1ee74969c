"""Estimates distances from byte codes, bounds their error, and re-ranks in float32.

Under l2 and cosine an estimate is the squared distance between the decoded query and the decoded node, so by the
triangle inequality its root is off by no more than the two coding errors together.
"""

import math

import numpy as np

from pgvec_py.core.constants import IP
from pgvec_py.kernels.common.distance import ZERO, dot, score
from pgvec_py.kernels.common.hits import offer
from pgvec_py.kernels.common.layout import NIBBLES, Part, Query, Segment
from pgvec_py.kernels.toolchain.abi import F32, I8, I32, I64, U8, inline, jit
from pgvec_py.kernels.toolchain.simd import (
    BYTES,
    LANES,
    absolute,
    bits_as,
    convert,
    dot_bytes,
    dot_pairs,
    largest,
    load,
    maximum,
    move,
    prefetch,
    reinterpret,
    splat,
    store,
    total,
    totals,
    unzip,
    view,
    widen,
)

# The code of zero.
MIDDLE = 64
NIBBLE_MIDDLE = 8
FINEST = 127  # the greatest value in the code of a query
PAIRED = 8  # strides into q.tables, and so after those of FINGER, lies the code that `_pair_code` writes
FETCHED_BYTES = 12288  # of codes on their way from memory; with a quarter of it, a cold scan takes a tenth longer
ROUNDING = 2e-3  # fraction of a vector's length added to its coding error, to cover float32 rounding in an estimate


@inline
def code_dot(codes: U8, start: int, query: I8, stride: int) -> int:
    sums = splat(np.int32(0), LANES)
    done = 0
    while done < stride:
        for i in range(0, 64, BYTES):
            sums = dot_bytes(sums, load(codes, start + done + i, BYTES), load(query, done + i, BYTES))
        done += 64
    return total(sums)


@jit
def quantise(values: F32, stride: int, top: int, code: I8) -> tuple[float, int, float, float]:
    """Rounds `values` to -top..top. Returns the scale, the code's sum, its decoded squared length, and the error."""
    peaks = splat(ZERO, LANES)
    for i in range(0, stride, LANES):
        peaks = maximum(peaks, absolute(load(values, i, LANES)))
    scale = np.float32(max(largest(peaks) / top, 1e-30))
    sums = squares = splat(np.int32(0), LANES)
    errors = splat(ZERO, LANES)
    for i in range(0, stride, LANES):
        given = load(values, i, LANES)
        whole = convert(given * (1 / scale), np.int32)
        store(code, i, convert(whole, np.int8))
        missed = given - convert(whole, np.float32) * scale
        sums += whole
        squares += whole * whole
        errors += missed * missed
    squared = np.float64(scale) * scale * total(squares)
    return float(np.float64(scale)), total(sums), squared, math.sqrt(total(errors)) + ROUNDING * math.sqrt(squared)


@jit
def subtract(a: F32, start: int, b: F32, weight: float, out: F32) -> None:
    """Sets out = a[start:] - weight * b, over the length of b."""
    whole = len(b) - len(b) % LANES
    for i in range(0, whole, LANES):
        store(out, i, load(a, start + i, LANES) - load(b, i, LANES) * weight)
    for i in range(whole, len(b)):
        out[i] = a[start + i] - weight * b[i]


@inline
def _pair_code(q: Query, stride: int) -> None:
    """Copies the query's code into the order of the low halves of 64 bytes of nibbles, and then the high halves."""
    paired = view(q.tables, np.int8)[PAIRED * stride :]
    for i in range(0, stride & -128, 128):
        for to, start in ((0, 0), (32, 64), (64, 32), (96, 96)):
            store(paired, i + to, load(q.code, i + start, 32))


@jit
def encode_query(q: Query, segment: Segment, top: int) -> None:
    """Codes the query for a segment, in -top..top. One that float32 arithmetic could not estimate stays as it is."""
    q.quantised = 0
    if segment.stride == 0:
        return
    q.weight = 0.0 if q.metric == IP else 1.0
    subtract(q.vector, 0, segment.centre, q.weight, q.centred)
    squared = dot(q.centred, 0, q.centred, 0, segment.dims)
    if not 1e-24 < squared < 1e30:
        return
    scale, summed, decoded, q.error = quantise(q.centred, segment.stride, top, q.code)
    if BYTES == 64 and len(segment.nibbles):
        _pair_code(q, segment.stride)
    q.quantised = 1
    q.offset = MIDDLE * summed
    q.length = math.sqrt(squared)
    if q.metric == IP:
        q.scale = scale
        q.bias = score(IP, q.vector, 0, segment.centre, 0, segment.dims)
    else:
        q.scale = 2 * scale
        q.bias = decoded


@jit
def use_node_as_query(q: Query, segment: Segment, node: int) -> None:
    """Makes a stored node the query, for estimates under l2 or l1 alone."""
    q.quantised = segment.stride
    if segment.stride == 0:
        move(q.vector, 0, segment.vectors, node * segment.dims, segment.dims)
        return
    codes = segment.codes
    code = q.code
    sums = splat(np.int32(0), LANES)
    ones = splat(np.int8(1), BYTES)
    for i in range(0, segment.stride, BYTES):
        stored = load(codes, node * segment.stride + i, BYTES)
        store(code, i, reinterpret(stored - MIDDLE, np.int8))
        sums = dot_bytes(sums, stored, ones)
    q.offset = MIDDLE * (total(sums) - MIDDLE * segment.stride)
    q.scale = 2 * segment.factors[2 * node]
    q.bias = segment.factors[2 * node + 1]
    q.weight = 1.0


@inline
def exact(q: Query, segment: Segment, node: int) -> float:
    return score(q.metric, q.vector, 0, segment.vectors, node * segment.dims, segment.dims)


@inline
def estimate(q: Query, segment: Segment, node: int) -> float:
    """Returns the node's `distance.score`: from its byte code if the query is quantised, else exact.

    Always fits a float32.
    """
    if not q.quantised:
        return max(min(exact(q, segment, node), 3e38), -3e38)
    product = code_dot(segment.codes, node * segment.stride, q.code, segment.stride) - q.offset
    return q.bias + q.weight * segment.factors[2 * node + 1] - q.scale * segment.factors[2 * node] * product


@inline
def fetch_vector(segment: Segment, node: int) -> None:
    for i in range(0, min(segment.dims, 512), 16):
        prefetch(segment.vectors, node * segment.dims + i)


@inline
def _fetch_code(codes: U8, factors: F32, stride: int, node: int) -> None:
    prefetch(factors, 2 * node)
    prefetch(codes, node * stride)
    i = 64
    while i < stride:
        prefetch(codes, node * stride + i)
        i += 64
    if stride & 32:
        prefetch(codes, node * stride + stride - 1)


@inline
def fetch_node(segment: Segment, node: int) -> None:
    if segment.stride:
        _fetch_code(segment.codes, segment.factors, segment.stride, node)
    else:
        fetch_vector(segment, node)


@inline
def _four(nodes: I32, start: int, last: int) -> tuple[int, int, int, int]:
    a, b = np.int64(nodes[np.uint64(start)]), np.int64(nodes[np.uint64(min(start + 1, last))])
    c, d = np.int64(nodes[np.uint64(min(start + 2, last))]), np.int64(nodes[np.uint64(min(start + 3, last))])
    return int(a), int(b), int(c), int(d)


@inline
def _from_products(q: Query, factors: F32, a: int, b: int, c: int, d: int, products: I32) -> F32:
    scales, squares = unzip(
        load(factors, 2 * a, 2), load(factors, 2 * b, 2), load(factors, 2 * c, 2), load(factors, 2 * d, 2)
    )
    return squares * q.weight + q.bias - scales * q.scale * convert(products, np.float32)


@inline
def estimate_four(q: Query, segment: Segment, nodes: I32, start: int, last: int) -> F32:
    """Returns a vector of the estimates of nodes[start : start + 4], with nodes[last] in place of any after it.

    Four at a time share the query's loads and the summing of lanes.
    """
    a, b, c, d = _four(nodes, start, last)
    codes = segment.codes
    stride = segment.stride
    code = q.code
    first = second = third = fourth = splat(np.int32(0), LANES)
    j = 0
    while j < stride:
        part = load(code, j, BYTES)
        first = dot_bytes(first, load(codes, a * stride + j, BYTES), part)
        second = dot_bytes(second, load(codes, b * stride + j, BYTES), part)
        third = dot_bytes(third, load(codes, c * stride + j, BYTES), part)
        fourth = dot_bytes(fourth, load(codes, d * stride + j, BYTES), part)
        j += BYTES
    return _from_products(q, segment.factors, a, b, c, d, totals(first, second, third, fourth) - q.offset)


@inline
def _dot_nibbles(nibbles: U8, start: int, low: I8, high: I8) -> I32:
    both = load(nibbles, start, 32)
    return widen(dot_pairs(dot_pairs(splat(np.int16(0), 16), both & 15, low), both >> 4, high))


@inline
def _dot_wide_nibbles(sums: I32, nibbles: U8, start: int, low: I8, high: I8) -> I32:
    both = load(nibbles, start, BYTES)
    return dot_bytes(dot_bytes(sums, both & 15, low), both >> 4, high)


@inline
def _four_from_nibbles(q: Query, segment: Segment, nodes: I32, start: int, last: int) -> F32:
    a, b, c, d = _four(nodes, start, last)
    nibbles = segment.nibbles
    size = segment.stride >> 1
    code = q.code
    products = splat(np.int32(-q.offset // (MIDDLE // NIBBLE_MIDDLE)), 4)
    j = 0
    if BYTES == 64:  # whole cache lines at a time take a third of the instructions
        paired = view(q.tables, np.int8)[PAIRED * segment.stride :]
        first = second = third = fourth = splat(np.int32(0), LANES)
        while j + 64 <= size:
            low = load(paired, 2 * j, BYTES)
            high = load(paired, 2 * j + 64, BYTES)
            first = _dot_wide_nibbles(first, nibbles, a * size + j, low, high)
            second = _dot_wide_nibbles(second, nibbles, b * size + j, low, high)
            third = _dot_wide_nibbles(third, nibbles, c * size + j, low, high)
            fourth = _dot_wide_nibbles(fourth, nibbles, d * size + j, low, high)
            j += 64
        products += totals(first, second, third, fourth)
    if j < size:
        first = second = third = fourth = splat(np.int32(0), 8)
        while j < size:
            low = load(code, 2 * j, 32)
            high = load(code, 2 * j + 32, 32)
            first += _dot_nibbles(nibbles, a * size + j, low, high)
            second += _dot_nibbles(nibbles, b * size + j, low, high)
            third += _dot_nibbles(nibbles, c * size + j, low, high)
            fourth += _dot_nibbles(nibbles, d * size + j, low, high)
            j += 32
        products += totals(first, second, third, fourth)
    return _from_products(q, segment.nibble_factors, a, b, c, d, products)


@inline
def _codes_in_use(q: Query, segment: Segment) -> tuple[U8, F32, int]:
    """Returns the codes that the query's estimates come from, their factors, and the size of each."""
    if q.quantised == NIBBLES:
        return segment.nibbles, segment.nibble_factors, segment.stride >> 1
    return segment.codes, segment.factors, segment.stride


@inline
def squared_length(q: Query, segment: Segment, node: int) -> float:
    """Returns that of the node less the centre, from the factors that its estimate has already brought to the cache."""
    return np.float64(_codes_in_use(q, segment)[1][2 * node + 1])


@inline
def fetch_codes(q: Query, segment: Segment, nodes: I32, start: int, stop: int) -> None:
    """Starts to read what `estimate_fetched` needs for nodes[start:stop]. The query is quantised."""
    codes, factors, size = _codes_in_use(q, segment)
    for i in range(start, stop):
        _fetch_code(codes, factors, size, nodes[np.uint64(i)])


@inline
def estimate_all(q: Query, segment: Segment, nodes: I32, start: int, count: int) -> None:
    """Estimates nodes[start : start + count] into q.estimates, fetching ahead since they lie anywhere in memory."""
    estimate_fetched(q, segment, nodes, start, count, 0)


@jit
def estimate_fetched(q: Query, segment: Segment, nodes: I32, start: int, count: int, fetched: int) -> None:
    """Does what `estimate_all` does, where the codes of the first `fetched` nodes are already on their way."""
    q.scored += count
    if not q.quantised:
        ahead = 2 if segment.dims > 128 else 12
        for i in range(count):
            while fetched < min(count, i + ahead + 1):
                fetch_vector(segment, nodes[start + fetched])
                fetched += 1
            q.estimates[i] = estimate(q, segment, nodes[start + i])
        return
    narrow = q.quantised == NIBBLES
    codes, factors, size = _codes_in_use(q, segment)
    ahead = max(8, FETCHED_BYTES // size)
    for i in range(0, count, 4):
        while fetched < min(count, i + ahead):
            _fetch_code(codes, factors, size, nodes[np.uint64(start + fetched)])
            fetched += 1
        if narrow:
            store(q.estimates, i, _four_from_nibbles(q, segment, nodes, start + i, start + count - 1))
        else:
            store(q.estimates, i, estimate_four(q, segment, nodes, start + i, start + count - 1))


@inline
def reach(q: Query, error: float, length: float, caution: float) -> float:
    """Returns the greatest estimate of a node, with this coding error and decoded length, that could still be a hit.

    That is certain with `caution` 1; `usual_caution` relies on the errors pointing in no special direction.
    """
    if not q.quantised:
        return q.cutoff + 1e-6 * abs(q.cutoff) + 1e-37
    if q.metric == IP:
        return q.cutoff + caution * (q.length * error + q.error * length) + 1e-5 * abs(q.bias)
    radius = math.sqrt(q.cutoff) + caution * (q.error + error)
    return radius * radius + (0.0 if caution == 1 else q.error * q.error + error * error)


@inline
def nibble_deviation(q: Query, segment: Segment, value: float) -> float:
    """Returns the deviation of an estimate from nibbles, for a node with this score, per unit of the node's length."""
    apart = q.length if q.metric == IP else 2 * math.sqrt(max(value, 0.0))
    return apart * segment.nibble_error / math.sqrt(segment.dims)


@inline
def nibbles_could_reach(segment: Segment, node: int, estimated: float, doubt: float, value: float) -> bool:
    """Says whether a node's score could be as low as `value`. `doubt` is some multiple of `nibble_deviation`."""
    return estimated - doubt * math.sqrt(segment.nibble_factors[2 * node + 1]) <= value


@inline
def usual_caution(segment: Segment) -> float:
    return min(1.0, 2.5 / math.sqrt(segment.dims))


@inline
def could_hit(q: Query, segment: Segment, node: int, estimated: float, caution: float) -> bool:
    if not q.quantised:
        return estimated <= max(reach(q, 0.0, 0.0, 1.0), -3e38 * (1 - 1e-6))
    return estimated <= reach(q, segment.errors[node], math.sqrt(segment.factors[2 * node + 1]), caution)


@inline
def pack(estimated: float, payload: int) -> int:
    """Returns an int that sorts as the estimate does, with `payload` in its low 32 bits."""
    bits = np.int64(bits_as(np.float32(estimated), np.int32))
    return int((bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32 | payload)


@inline
def unpack(entry: int) -> float:
    bits = entry >> 32
    return bits_as(np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)), np.float32)


@inline
def insert_sorted(entries: I64, size: int, entry: int) -> int:
    """Inserts into entries[:size], which is ascending, and returns the place."""
    place = 0
    span = size + 1
    while span > 1:
        half = span >> 1
        place += half * (entries[place + half - 1] < entry)
        span -= half
    move(entries, place + 1, entries, place, size - place)
    entries[place] = entry
    return place


@jit
def rerank(q: Query, part: Part, entries: I64, count: int) -> None:
    """Offers, at their exact distances, those of the ascending `pack(estimate, node)` entries that could be hits."""
    segment = part.segment
    caution = usual_caution(segment)
    for i in range(min(count, part.want)):
        node = entries[i] & 0xFFFFFFFF
        prefetch(segment.keys, node)
        prefetch(segment.errors, node)
        prefetch(segment.vectors, node * segment.dims)
    for i in range(count):
        node = entries[i] & 0xFFFFFFFF
        estimated = unpack(entries[i])
        if q.quantised and estimated > reach(q, segment.worst_error, segment.longest, caution):
            break
        if could_hit(q, segment, node, estimated, caution):
            if i + 1 < count:
                fetch_vector(segment, entries[i + 1] & 0xFFFFFFFF)
            offer(q, part, node, exact(q, segment, node))
            q.scored += q.quantised
