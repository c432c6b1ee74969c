"""Collects the k best rows, ordered by distance and then by key."""

import numpy as np

from pgvec_py.kernels.common.distance import to_cutoff, to_distance
from pgvec_py.kernels.common.layout import Part, Query, Segment
from pgvec_py.kernels.toolchain.abi import I64, address_of, array_at, inline, jit


@inline
def has_bit(bits: I64, i: int) -> bool:
    return (bits[i >> 6] >> (i & 63)) & 1 != 0


@inline
def set_bit(bits: I64, i: int) -> None:
    bits[i >> 6] |= 1 << (i & 63)


@inline
def allowed(q: Query, part: Part, node: int) -> bool:
    """Says whether a node has a row that may be returned."""
    return node != q.hidden and (len(part.nodes) == 0 or has_bit(part.nodes, node))


@inline
def key_of(segment: Segment, row: int) -> int:
    """Returns the row's key as hits hold it: itself, or the address of its text."""
    return segment.keys[row] + (address_of(segment.key_text) if len(segment.key_text) else 0)


@jit
def compare_keys(text: int, a: int, b: int) -> int:
    """Returns a negative number, zero or a positive one as key handle `a` sorts before, with or after `b`."""
    if not text:
        return -1 if a < b else int(a > b)
    first = array_at(a, 1 << 30, np.uint8)
    second = array_at(b, 1 << 30, np.uint8)
    i = 0
    while first[i] == second[i] and first[i] != 0:
        i += 1
    return int(np.int64(first[i]) - np.int64(second[i]))


@inline
def _later(q: Query, distance: float, key: int, slot: int) -> bool:
    """Says whether a hit sorts after the one in `slot`."""
    other = q.distances[slot]
    return distance > other or (distance == other and compare_keys(q.text_keys, key, q.keys[slot]) > 0)


@jit
def _sink(q: Query, size: int, distance: float, key: int) -> None:
    """Replaces the root of the heap's first `size` hits."""
    distances = q.distances
    keys = q.keys
    slot = 0
    child = 1
    while child < size:
        if child + 1 < size and _later(q, distances[child + 1], keys[child + 1], child):
            child += 1
        if _later(q, distance, key, child):
            break
        distances[slot], keys[slot] = distances[child], keys[child]
        slot = child
        child = 2 * child + 1
    distances[slot] = distance
    keys[slot] = key


@inline
def begin(q: Query) -> None:
    """Empties the query's hits before a search."""
    q.count = 0
    q.skipped = 0
    q.twin = -1
    q.effort = 0
    q.cutoff = to_cutoff(q.metric, q.max_distance)


@jit
def offer_row(q: Query, distance: float, key: int) -> None:
    """Adds a row to the hits, if it is among the k best and belongs to this page."""
    if distance > q.max_distance or (q.has_own_key and compare_keys(q.text_keys, key, q.own_key) == 0):
        return
    if distance < q.after_distance or (
        distance == q.after_distance and not (q.has_after_key and compare_keys(q.text_keys, key, q.after_key) > 0)
    ):
        q.skipped += 1
        return
    if q.count < q.k:
        slot = q.count
        q.count += 1
        while slot > 0 and _later(q, distance, key, (slot - 1) >> 1):
            q.distances[slot], q.keys[slot] = q.distances[(slot - 1) >> 1], q.keys[(slot - 1) >> 1]
            slot = (slot - 1) >> 1
        q.distances[slot] = distance
        q.keys[slot] = key
    elif not _later(q, distance, key, 0):
        _sink(q, q.count, distance, key)
    if q.count == q.k:
        q.cutoff = to_cutoff(q.metric, q.distances[0])


@jit
def offer(q: Query, part: Part, node: int, value: float) -> None:
    """Offers the eligible rows of a node whose exact `distance.score` is `value`. Offer a node at most once."""
    if value > q.cutoff or node == q.twin:
        return
    segment = part.segment
    distance = to_distance(q.metric, value)
    if len(part.rows) == 0 or has_bit(part.rows, node):
        offer_row(q, distance, key_of(segment, node))
    extra = segment.extra_nodes
    low = 0
    high = len(extra)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if extra[middle] < node else (low, middle)
    while low < len(extra) and extra[low] == node:
        if len(part.rows) == 0 or has_bit(part.rows, segment.nodes + low):
            offer_row(q, distance, key_of(segment, segment.nodes + low))
        low += 1


@jit
def finish(q: Query) -> None:
    """Sorts the hits, best first."""
    for last in range(q.count - 1, 0, -1):
        distance = q.distances[last]
        key = q.keys[last]
        q.distances[last], q.keys[last] = q.distances[0], q.keys[0]
        _sink(q, last, distance, key)
