"""Records of features and counts, and reading them from PostgreSQL's bytes.

Any role can hand a function any bytes, so every claim in a datum is checked against its size.
"""

import numpy as np

from pgvec_py.core.constants import MALFORMED
from pgvec_py.kernels.text.hashes import fasthash64, home, little_endian
from pgvec_py.kernels.toolchain.abi import F64, I32, I64, U8, Struct, inline, jit, kernel

JSON_OBJECT = 2
JSON_NUMBER = 1


class Records(Struct):
    """An entry is a feature of one record. The features' bytes lie in a buffer that is passed beside this."""

    size: int  # the number of records
    ends: I64  # record r has the entries from ends[r] to ends[r + 1]
    starts: I64
    sizes: I64
    counts: F64
    hashes: I64
    slots: I32  # scratch: two for each entry


@jit
def _close(records: Records, text: U8, stop: int) -> int:
    """Makes a record of the entries after the last one, up to `stop`. A repeated feature's counts are added up.

    Returns where the record ends, or -1 - entry for a count that is negative or not finite.
    """
    starts = records.starts
    sizes = records.sizes
    counts = records.counts
    hashes = records.hashes
    slots = records.slots
    kept = first = records.ends[records.size]
    room = 2 * (stop - first)
    for slot in range(room):
        slots[slot] = -1
    for entry in range(first, stop):
        if not 0 <= counts[entry] < np.inf:
            return -1 - entry
        if counts[entry] > 0:
            value = fasthash64(text, starts[entry], sizes[entry], 0)
            slot = home(value, room)
            while slots[slot] >= 0 and hashes[first + slots[slot]] != value:
                slot = slot + 1 if slot + 1 < room else 0
            if slots[slot] >= 0:
                counts[first + slots[slot]] += counts[entry]
            else:
                starts[kept], sizes[kept], counts[kept] = starts[entry], sizes[entry], counts[entry]
                slots[slot] = kept - first
                hashes[kept] = value
                kept += 1
    records.size += 1
    records.ends[records.size] = kept
    return kept


@kernel
def read_lists(records: Records, text: U8, lengths: I64, starts: I64, sizes: I64, counts: F64) -> int:
    """Reads records, of which the r-th has lengths[r] features. Fails as `_close` does.

    With no `starts`, the features lie end to end in `text`.
    """
    records.size = given = start = end = 0
    for length in lengths:
        for entry in range(end, end + length):
            start = starts[given] if len(starts) else start
            records.starts[entry], records.sizes[entry], records.counts[entry] = start, sizes[given], counts[given]
            start += sizes[given]
            given += 1
        end = _close(records, text, end + length)
        if end < 0:
            break
    return end


@jit
def _words(records: Records, data: U8, start: int, stop: int) -> int:
    """Adds one record from tsvectors that lie end to end: a count, entries of four bytes, then words with positions."""
    entry = records.ends[records.size]
    while start < stop:
        count = little_endian(data, start, 4) if start + 4 <= stop else stop
        table = start + 4
        end = start + 4 + 4 * count
        if end > stop or entry + count > len(records.starts):
            return MALFORMED
        body = end
        for i in range(count):
            packed = little_endian(data, table + 4 * i, 4)  # whether it has positions, 11 bits of size, and its place
            size = packed >> 1 & 0x7FF
            place = packed >> 12
            end = body + ((place + size + 1) & -2)
            if not packed & 1 or end + 2 > stop:
                return MALFORMED
            positions = little_endian(data, end, 2)
            records.starts[entry] = body + place
            records.sizes[entry] = size
            records.counts[entry] = positions
            entry = entry + 1
            end = end + 2 + 2 * positions
        start = end
    return _close(records, data, entry)


@inline
def _number(data: U8, start: int, stop: int) -> float:
    """Reads a jsonb numeric, whose digits are to base 10,000. Returns NaN for anything else."""
    size = little_endian(data, start, 4) >> 2 if start + 6 <= stop else 0
    if size < 6 or start + size > stop:
        return np.nan
    header = little_endian(data, start + 4, 2)
    if header >> 14 == 2:
        negative = header & 0x2000
        weight = (header & 0x3F) - (header & 0x40)
        first = start + 6
    elif header >> 14 == 3 or size < 8:
        return np.nan
    else:
        negative = header & 0x4000
        weight = (little_endian(data, start + 6, 2) ^ 0x8000) - 0x8000
        first = start + 8
    value = 0.0
    digits = min(6, (start + size - first) // 2)
    for i in range(digits):
        value = value * 10000 + little_endian(data, first + 2 * i, 2)
    power = weight + 1 - digits
    value = value * 10000.0**power if power >= 0 else value / 10000.0**-power
    return -value if negative else value


@jit
def _object(records: Records, data: U8, start: int, stop: int) -> int:
    """Adds one record from a jsonb object: a count, an entry for each key and then for each value, and their bytes."""
    header = little_endian(data, start, 4) if start + 4 <= stop else 0
    count = header & 0xFFFFFFF
    first = records.ends[records.size]
    body = at = start + 4 + 8 * count
    if header >> 28 != JSON_OBJECT or body > stop or first + count > len(records.starts):
        return MALFORMED
    for i in range(2 * count):
        packed = little_endian(data, start + 4 + 4 * i, 4)  # whether it has an end or a size, its type, and that number
        end = (body if packed >> 31 else at) + (packed & 0xFFFFFFF)
        if not at <= end <= stop:
            return MALFORMED
        if i < count:
            records.starts[first + i] = at
            records.sizes[first + i] = end - at
        else:
            numeric = packed >> 28 & 7 == JSON_NUMBER
            records.counts[first + i - count] = _number(data, at + ((body - at) & 3), end) if numeric else np.nan
        at = end
    return _close(records, data, first + count)


@kernel
def read_datum(records: Records, data: U8, is_json: int) -> int:
    records.size = 0
    return _object(records, data, 0, len(data)) if is_json else _words(records, data, 0, len(data))


@kernel
def read_datums(records: Records, data: U8, sizes: I64, is_json: int) -> int:
    """Returns the number of entries, MALFORMED, or as `_close` fails."""
    records.size = start = end = 0
    for size in sizes:
        end = _object(records, data, start, start + size) if is_json else _words(records, data, start, start + size)
        if end < 0:
            break
        start += size
    return end
