"""Orders ints: selection, and a binary min-heap in heap[:size], which complemented entries make a max-heap."""

import numpy as np

from pgvec_py.kernels.common.rows import mix
from pgvec_py.kernels.toolchain.abi import I64, inline, jit


@inline
def push(heap: I64, size: int, entry: int) -> int:
    """Returns the new size."""
    slot = size
    while slot > 0 and entry < heap[(slot - 1) >> 1]:
        heap[slot] = heap[(slot - 1) >> 1]
        slot = (slot - 1) >> 1
    heap[slot] = entry
    return size + 1


@inline
def replace(heap: I64, size: int, entry: int) -> int:
    """Puts `entry` in place of the least, which it returns."""
    least = heap[0]
    slot = 0
    child = 1
    while child < size:
        child += heap[min(child + 1, size - 1)] < heap[child]
        if entry <= heap[child]:
            break
        heap[slot] = heap[child]
        slot = child
        child = 2 * child + 1
    heap[slot] = entry
    return least


@inline
def pop(heap: I64, size: int) -> int:
    """Returns the least, and leaves the others in heap[: size - 1]."""
    return replace(heap, size - 1, heap[size - 1])


@jit
def sort_complements(heap: I64, size: int) -> None:
    """Turns a heap of complements into the entries themselves, ascending."""
    for last in range(size, 0, -1):
        heap[last - 1] = ~pop(heap, last)


@jit
def select(entries: I64, place: int) -> None:
    """Moves distinct entries so that those before `place` are less than it, and those after it greater."""
    low = 0
    high = len(entries) - 1
    state = len(entries)
    while low < high:
        state = mix(state, entries[low])
        pick = low + (state & 0x7FFFFFFF) % (high - low + 1)
        pivot = entries[pick]
        entries[pick] = entries[high]
        split = low
        for i in range(low, high):
            entry = entries[np.uint64(i)]
            entries[np.uint64(i)] = entries[np.uint64(split)]
            entries[np.uint64(split)] = entry
            split += entry < pivot
        entries[high] = entries[split]
        entries[split] = pivot
        low = split + 1 if split <= place else low
        high = split - 1 if split >= place else high
