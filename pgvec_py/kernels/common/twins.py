"""Finds a node by its vector, so that a stored vector, as a query, always finds itself."""

import numpy as np

from pgvec_py.kernels.common.layout import Segment
from pgvec_py.kernels.common.rows import mix
from pgvec_py.kernels.toolchain.abi import F32, I32, address_of, array_at, jit, kernel

SALT = np.uint32(0x9E3779B1)


@jit
def _slot_of(wanted: F32, vectors: F32, slots: I32) -> int:
    """Returns the slot that names one of `vectors` which has the bits of `wanted`, or else the free one where that
    belongs.
    """
    vector = array_at(address_of(wanted), len(wanted), np.uint32)
    words = array_at(address_of(vectors), len(vectors), np.uint32)
    dims = len(vector)
    state = 0
    for i in range(dims):
        salt = np.uint32(np.uint32(i) * SALT)
        mixed = np.uint32(np.uint32(vector[i] ^ vector[i] >> np.uint32(16) ^ salt) * SALT)
        state += int(np.int64(np.uint32(np.uint32(mixed ^ mixed >> np.uint32(15)) * SALT)))
    slot = ((mix(mix(state, 0), 0) & 0x7FFFFFFF) * len(slots)) >> 31
    while slots[slot]:
        other = words[(slots[slot] - 1) * dims :]
        i = 0
        while i < dims and vector[i] == other[i]:
            i += 1
        if i == dims:
            break
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


@kernel
def find_twins(vectors: F32, dims: int, slots: I32, twins: I32, start: int, stop: int) -> int:
    """Sets twins[i] to the first row with the same vector, and fills `slots`: a zeroed table, larger than `twins`."""
    for row in range(start, stop):
        slot = _slot_of(vectors[row * dims : (row + 1) * dims], vectors, slots)
        if slots[slot] == 0:
            slots[slot] = row + 1
        twins[row] = slots[slot] - 1
    return 0


@jit
def node_with(segment: Segment, vector: F32) -> int:
    """Returns the node whose vector this is, or -1."""
    slots = segment.vector_slots
    return slots[_slot_of(vector, segment.vectors, slots)] - 1 if len(slots) else -1
