"""Takes vectors and keys from PostgreSQL's bytes, and finds rows by key.

A vector arrives as the body of a `real[]` or `float8[]` datum. Keys arrive as a block: int64 values, or texts that each
end in a zero byte.
"""

import math

import numpy as np

from pgvec_py.core.constants import COSINE, DATUM_HEADER_BYTES, FAULTY, FLOAT4, FLOAT8, IP, VALID, ZERO_VECTOR
from pgvec_py.kernels.common.distance import dot, score, to_distance
from pgvec_py.kernels.common.hits import compare_keys, has_bit, key_of, set_bit
from pgvec_py.kernels.common.layout import Segment
from pgvec_py.kernels.toolchain.abi import F32, F64, I32, I64, U8, address_of, array_at, inline, jit, kernel
from pgvec_py.kernels.toolchain.simd import LANES, bits_as, load, lowest_bit, popcount, prefetch, splat, store

BARE = -1  # `core.vectors.BARE`, read as an int32
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@jit
def prepare(metric: int, source: F32, start: int, out: F32, to: int, dims: int) -> int:
    """Copies a vector in its stored form: no negative zeros, and of unit length under cosine."""
    squared: float = np.float64(dot(source, start, source, start, dims))
    if not 1e-30 < squared < 3e38:
        squared = -score(IP, source, start, source, start, dims)
    if not squared < np.inf:
        return FAULTY
    if metric == COSINE and squared == 0:
        return ZERO_VECTOR
    factor = 1 / math.sqrt(squared) if metric == COSINE else 1.0
    whole = dims - dims % LANES if 1e-30 < factor < 1e30 else 0
    for i in range(0, whole, LANES):
        store(out, to + i, load(source, start + i, LANES) * factor + splat(np.float32(0), LANES))
    for i in range(whole, dims):
        out[to + i] = source[start + i] * factor + 0.0
    return VALID


@jit
def _take(metric: int, address: int, width: int, out: F32, to: int, dims: int) -> int:
    """Does what `prepare` does, from floats that are `width` bytes each."""
    if width == 4:
        return prepare(metric, array_at(address, dims, np.float32), 0, out, to, dims)
    wide = array_at(address, 2 * dims, np.uint32)  # in halves, since they may not be aligned
    for i in range(dims):
        out[to + i] = bits_as(np.uint64(wide[2 * i]) | np.uint64(wide[2 * i + 1]) << np.uint64(32), np.float64)
    return prepare(metric, out, to, out, to, dims)


@jit
def decode(metric: int, data: U8, start: int, size: int, out: F32, to: int, dims: int) -> int:
    """Does what `prepare` does, from an array datum, whose every claim is checked against its size."""
    if size == 4 + 4 * dims and array_at(address_of(data) + start, 1, np.int32)[0] == BARE:
        return _take(metric, address_of(data) + start + 4, 4, out, to, dims)
    if size < DATUM_HEADER_BYTES:
        return FAULTY
    header = array_at(address_of(data) + start, 5, np.int32)  # axes, data offset, element type, length, lower bound
    skip = header[1] - 4 if header[1] else DATUM_HEADER_BYTES
    width = 4 if header[2] == FLOAT4 else 8 if header[2] == FLOAT8 else 0
    if header[0] != 1 or header[3] != dims or width == 0 or skip < DATUM_HEADER_BYTES or size - skip != dims * width:
        return FAULTY  # a NULL element takes no room, so the last test finds it
    return _take(metric, address_of(data) + start + skip, width, out, to, dims)


@kernel
def decode_all(metric: int, data: U8, sizes: I64, dims: int, out: F32, status: U8) -> int:
    """Decodes datums that lie end to end. The valid ones go to `out` with no gaps; returns their number."""
    start = kept = 0
    for i in range(len(sizes)):
        status[i] = decode(metric, data, start, sizes[i], out, kept * dims, dims)
        kept += status[i] == VALID
        start += sizes[i]
    return kept


@kernel
def decode_matrix(metric: int, data: U8, width: int, dims: int, out: F32, status: U8) -> int:
    """Does what `decode_all` does, for the rows of a matrix of floats that are `width` bytes each."""
    kept = 0
    for i in range(len(status)):
        status[i] = _take(metric, address_of(data) + i * dims * width, width, out, kept * dims, dims)
        kept += status[i] == VALID
    return kept


@kernel
def add_to(sums: F64, vector: F32) -> int:
    for i in range(len(vector)):
        sums[i] += vector[i]
    return 0


@kernel
def pair_distance(metric: int, vectors: F32, dims: int) -> float:
    return to_distance(metric, score(metric, vectors, 0, vectors, dims, dims))


@inline
def mix(state: int, value: int) -> int:
    """Mixes a value into a hash."""
    mixed = (np.uint64(state) ^ np.uint64(value)) * GOLDEN
    return int(np.int64(mixed ^ (mixed >> np.uint64(32))))


@inline
def _home(segment: Segment, text: int, key: int) -> int:
    """Returns the slot of key_slots at which the search for a key starts."""
    state = 0
    if text:
        letters = array_at(key, 1 << 30, np.uint8)
        i = 0
        while letters[i]:
            state = mix(state, letters[i])
            i += 1
    return ((mix(mix(state, 0 if text else key), 0) & 0x7FFFFFFF) * len(segment.key_slots)) >> 31


@inline
def slot_of(segment: Segment, text: int, key: int) -> int:
    """Returns the slot that holds a key, or the free one where it belongs."""
    slots = segment.key_slots
    slot = _home(segment, text, key)
    while slots[slot] and compare_keys(text, key_of(segment, slots[slot] - 1), key):
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


@kernel
def split_keys(block: U8, origin: int, out: I64) -> int:
    """Writes where each text of a block starts, counted from `origin`, and returns their number."""
    count = 0
    for i in range(len(block)):
        if i == 0 or block[i - 1] == 0:
            out[count] = origin + i
            count += 1
    return count


@kernel
def index_keys(segment: Segment, start: int) -> int:
    """Enters the rows from `start` on into key_slots. A later row takes the place of an earlier with its key."""
    text = len(segment.key_text)
    for row in range(start, segment.rows):
        segment.key_slots[slot_of(segment, text, key_of(segment, row))] = row + 1
    return 0


@kernel
def mark(segment: Segment, keys: I64, bits: I64, value: int) -> int:
    """Sets or clears the bits of the rows that have these keys, given as hits hold them. Returns how many changed."""
    text = len(segment.key_text)
    changed = 0
    for i in range(len(keys) if segment.rows else 0):
        if not text and i + 8 < len(keys):
            prefetch(segment.key_slots, _home(segment, 0, keys[i + 8]))
        row = segment.key_slots[slot_of(segment, text, keys[i])] - 1
        if row >= 0 and has_bit(bits, row) != (value != 0):
            bits[row >> 6] ^= 1 << (row & 63)
            changed += 1
    return changed


@kernel
def find_rows(segment: Segment, keys: I64, rows: I32) -> int:
    """Writes the row of each key, or -1. The segment must have rows."""
    for i in range(len(keys)):
        rows[i] = segment.key_slots[slot_of(segment, len(segment.key_text), keys[i])] - 1
    return 0


@kernel
def intersect(bits: I64, other: I64) -> int:
    """Keeps the bits that `other` has too, and counts them."""
    count = 0
    for i in range(len(bits)):
        bits[i] &= other[i]
        count += popcount(bits[i])
    return count


@kernel
def mark_nodes(segment: Segment, rows: I64, nodes: I64) -> int:
    """Sets the bit of each node that has one of `rows`, and counts them."""
    count = 0
    for i in range(len(nodes)):
        nodes[i] = rows[i] if 64 * i + 64 <= segment.nodes else rows[i] & ((1 << (segment.nodes & 63)) - 1)
    for i in range(len(segment.extra_nodes)):
        if has_bit(rows, segment.nodes + i):
            set_bit(nodes, segment.extra_nodes[i])
    for word in nodes:
        count += popcount(word)
    return count


@kernel
def list_rows(segment: Segment, bits: I64, place: I64, keys: I64, nodes: I32) -> int:
    """Writes the keys and nodes of the set rows from the word place[0] on, and returns their number.

    place[0] moves on for as long as a whole word's rows would fit.
    """
    count = 0
    i = place[0]
    while i < len(bits) and count + 64 <= len(keys):
        word = bits[i]
        while word:
            row = 64 * i + lowest_bit(word)
            keys[count] = key_of(segment, row)
            nodes[count] = row if row < segment.nodes else segment.extra_nodes[row - segment.nodes]
            count += 1
            word &= word - 1
        i += 1
    place[0] = i
    return count
