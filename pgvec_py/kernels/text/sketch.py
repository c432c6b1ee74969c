"""Updates and reads count-min sketches, with conservative update. A logarithmic counter c stands for values[c]."""

import math

import numpy as np

from pgvec_py.kernels.text.hashes import GOLDEN, fasthash64, plus, remainder, splitmix64
from pgvec_py.kernels.text.records import Records
from pgvec_py.kernels.toolchain.abi import F64, U8, U16, U32, Struct, inline, jit, kernel

MOST = 2**32 - 1


class Sketch(Struct):
    width: int
    depth: int
    linear: U32  # depth x width; two of these three are empty
    log16: U16
    log8: U8
    values: F64
    reserved: int  # counters up to this are exact
    draws: int  # random numbers used so far, which makes the same input give the same sketch


@inline
def _get(s: Sketch, cell: int) -> int:
    return int(np.int64(s.linear[cell] if len(s.linear) else s.log16[cell] if len(s.log16) else s.log8[cell]))


@inline
def _put(s: Sketch, cell: int, counter: int) -> None:
    if len(s.linear):
        s.linear[cell] = counter
    elif len(s.log16):
        s.log16[cell] = counter
    else:
        s.log8[cell] = counter


@inline
def _cell(s: Sketch, row: int, records: Records, text: U8, entry: int) -> int:
    value = fasthash64(text, records.starts[entry], records.sizes[entry], row)
    return row * s.width + (remainder(value, s.width) if s.width & (s.width - 1) else value & (s.width - 1))


@jit
def _least(s: Sketch, records: Records, text: U8, entry: int) -> int:
    least = MOST
    for row in range(s.depth):
        least = min(least, _get(s, _cell(s, row, records, text, entry)))
    return least


@inline
def estimate(s: Sketch, records: Records, text: U8, entry: int) -> float:
    counter = _least(s, records, text, entry)
    return s.values[counter] if len(s.values) else float(counter)


@inline
def _uniform(s: Sketch) -> float:
    """Draws a random number in (0, 1]."""
    s.draws += 1
    return ((splitmix64(plus(0, GOLDEN, s.draws)) & (2**53 - 1)) + 1) / 2.0**53


@jit
def _raised(s: Sketch, counter: int, amount: float) -> int:
    if len(s.linear):
        return int(min(counter + amount, MOST))
    exact = int(max(0, min(amount, s.reserved - counter)))
    counter = counter + exact
    amount = amount - exact
    while amount > 0 and counter + 1 < len(s.values):
        # The additions until the next step are geometric, so one draw stands for all of them.
        chance = 1 / (s.values[counter + 1] - s.values[counter])
        amount -= 1 + (np.floor(math.log(_uniform(s)) / math.log1p(-chance)) if chance < 1 else 0.0)
        counter += amount >= 0
    return counter


@kernel
def add(s: Sketch, records: Records, text: U8, once: int) -> float:
    """Adds each entry's count or, with `once`, 1. Returns the sum of the counts."""
    total = 0.0
    for entry in range(records.ends[records.size]):
        total += records.counts[entry]
        counter = _raised(s, _least(s, records, text, entry), 1.0 if once else records.counts[entry])
        for row in range(s.depth):
            cell = _cell(s, row, records, text, entry)
            _put(s, cell, max(counter, _get(s, cell)))
    return total


@kernel
def estimate_all(s: Sketch, records: Records, text: U8, out: F64) -> int:
    for entry in range(len(out)):
        out[entry] = estimate(s, records, text, entry)
    return 0


@kernel
def merge(s: Sketch, other: Sketch) -> int:
    """Adds one sketch's counts to another's.

    A sum between two counters goes to either at random, so that small counts added to a large one are not lost.
    """
    values = s.values
    for cell in range(s.width * s.depth):
        ours = _get(s, cell)
        theirs = _get(other, cell)
        if len(values) == 0 or ours + theirs <= s.reserved:
            _put(s, cell, min(ours + theirs, MOST))
            continue
        total = values[ours] + values[theirs]
        low = max(ours, theirs)
        high = len(values) - 1
        while low < high:
            middle = (low + high + 1) >> 1
            low, high = (middle, high) if values[middle] <= total else (low, middle - 1)
        if low + 1 < len(values) and _uniform(s) * (values[low + 1] - values[low]) <= total - values[low]:
            low += 1
        _put(s, cell, low)
    return 0
