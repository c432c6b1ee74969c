"""Finds a key's live row among the selections of a table.

`parts` has two words for each selection: the address of its segment, and that of its bits, or 0 for all rows. A row's
place is the number of its selection, and then its own in the low 32 bits.
"""

import numpy as np

from pgvec_py.kernels.common.hits import has_bit
from pgvec_py.kernels.common.layout import Segment
from pgvec_py.kernels.common.rows import slot_of
from pgvec_py.kernels.toolchain.abi import I64, array_at, inline, jit, kernel, struct_at

ROW = 0xFFFFFFFF
segment_at = struct_at(Segment)


@inline
def words_for(bits: int) -> int:
    return (bits + 63) >> 6


@jit
def place_of(parts: I64, key: int) -> int:
    """Returns the place of the row with this key handle, or -1."""
    for part in range(len(parts) // 2):
        segment = segment_at(parts[2 * part])
        if segment.rows:
            row = segment.key_slots[slot_of(segment, len(segment.key_text), key)] - 1
            bits = parts[2 * part + 1]
            if row >= 0 and (bits == 0 or has_bit(array_at(bits, words_for(segment.rows), np.int64), row)):
                return int(part << 32 | row)
    return -1


@kernel
def holders(parts: I64, keys: I64) -> int:
    """Returns a bit for each selection that has one of these keys. Past the 62nd they share the last bit."""
    found = 0
    for key in keys:
        place = place_of(parts, key)
        if place >= 0:
            found |= 1 << min(place >> 32, 62)
    return found
