"""Finds the rows that pass a filter from the layers of their filter columns. Python calls it through `guard`."""

import numpy as np

from pgvec_py.kernels.common.hits import has_bit, set_bit
from pgvec_py.kernels.common.places import ROW, segment_at, words_for
from pgvec_py.kernels.toolchain.abi import I64, Struct, address_of, array_at, inline, jit, kernel
from pgvec_py.kernels.toolchain.simd import move, popcount
from pgvec_py.native.kernels import externs as c
from pgvec_py.native.kernels import steps
from pgvec_py.native.kernels.foreign import zeroed
from pgvec_py.native.kernels.layers import COMPARISON_BYTES, Layer, Run, count_below, layer_at, prepare, run_at
from pgvec_py.native.kernels.values import NULL, WORD, after_element, after_value, datum_at, head

ALL = -1  # a word of set bits


class Program(Struct):
    """A filter; see `steps`."""

    steps: I64
    depth: int  # of its stack


@inline
def _fill(bits: I64, word: int) -> None:
    for i in range(len(bits)):
        bits[i] = word


@inline
def _nearest(boundaries: I64, place: int) -> int:
    best = 0
    for i in range(len(boundaries)):
        if abs(boundaries[i] - place) < abs(boundaries[best] - place):
            best = i
    return best


@inline
def _flip(run: Run, one: int, other: int, bits: I64) -> None:
    entries = run.entries
    for i in range(min(one, other), max(one, other)):
        slot = entries[2 * i + 1]
        bits[slot >> 6] ^= 1 << (slot & 63)


@jit
def _mark(run: Run, start: int, stop: int, bits: I64, spare: I64) -> None:
    """Sets the bits of the slots of some entries. For many, it corrects the difference of two prefixes."""
    words = len(bits)
    if len(run.boundaries) and stop - start > words:
        first = _nearest(run.boundaries, start)
        last = _nearest(run.boundaries, stop)
        if abs(run.boundaries[first] - start) + abs(run.boundaries[last] - stop) + words < stop - start:
            before = run.prefixes[first * words : (first + 1) * words]
            through = run.prefixes[last * words : (last + 1) * words]
            for i in range(words):
                spare[i] = before[i] ^ through[i]
            _flip(run, run.boundaries[first], start, spare)
            _flip(run, run.boundaries[last], stop, spare)
            for i in range(words):
                bits[i] |= spare[i]
            return
    entries = run.entries
    for i in range(start, stop):
        set_bit(bits, entries[2 * i + 1])


@inline
def _equal_range(comparison: int, run: Run, element: int) -> tuple[int, int]:
    start = count_below(comparison, run, 0, run.size, datum_at(element), False)
    return start, count_below(comparison, run, start, run.size, datum_at(element), True)


@jit
def _mark_any(comparison: int, run: Run, value: int, accepted: int, bits: I64, spare: I64) -> bool:
    """Sets the slots with an entry that is in an accepted order to any element. Returns whether an element is NULL."""
    has_null = False
    below = 0
    above = run.size
    element = value + WORD
    for _ in range(head(value)):
        if head(element) == NULL:
            has_null = True
        else:
            start, stop = _equal_range(comparison, run, element)
            if accepted & steps.BELOW:
                below = max(below, stop if accepted & steps.EQUAL else start)
            if accepted & steps.ABOVE:
                above = min(above, start if accepted & steps.EQUAL else stop)
            if accepted == steps.EQUAL:
                _mark(run, start, stop, bits, spare)
        element = after_element(element)
    _mark(run, 0, below, bits, spare)
    _mark(run, above, run.size, bits, spare)
    return has_null


@jit
def _mark_containing(comparison: int, run: Run, value: int, bits: I64, spare: I64) -> None:
    """Sets the slots that have every element."""
    for i in range(len(bits)):
        bits[i] = ~run.nulls[i]
    element = value + WORD
    for _ in range(head(value)):
        _fill(spare, 0)
        if head(element) != NULL:
            start, stop = _equal_range(comparison, run, element)
            _mark(run, start, stop, spare, spare)  # a run of arrays has no prefixes
        for i in range(len(bits)):
            bits[i] &= spare[i]
        element = after_element(element)


@jit
def _mark_contained(comparison: int, run: Run, value: int, bits: I64) -> None:
    """Sets the slots whose entries are all among the elements."""
    words = words_for(run.size + 1)
    among = array_at(c.palloc0(WORD * words), words, np.int64)
    element = value + WORD
    for _ in range(head(value)):
        if head(element) != NULL:
            start, stop = _equal_range(comparison, run, element)
            for i in range(start, start if has_bit(among, start) else stop):
                set_bit(among, i)
        element = after_element(element)
    for i in range(run.size):
        if not has_bit(among, i):
            set_bit(bits, run.entries[2 * i + 1])
    for i in range(len(bits)):
        bits[i] = ~(bits[i] | run.nulls[i] | run.holes[i])
    c.pfree(address_of(among))


@jit
def _test(step: I64, run: Run, value: int, bits: I64, spare: I64) -> None:
    """Sets in empty `bits` the slots for which a test with a value that is not NULL is true, or if negated false."""
    kind, negated, _, accepted, function, collation = step[0], step[1], step[2], step[3], step[4], step[5]
    comparison = zeroed(COMPARISON_BYTES)
    prepare(comparison, run, function, collation)
    if kind == steps.CONTAINS:
        _mark_containing(comparison, run, value, bits, spare)
    elif kind == steps.IS_CONTAINED:
        _mark_contained(comparison, run, value, bits)
    elif _mark_any(comparison, run, value, accepted, bits, spare) and negated and kind == steps.COMPARES:
        _fill(bits, 0)
        return
    if negated:
        unknown_if_null = 0 if kind == steps.COMPARES and head(value) == 0 else ALL
        unknown_if_holed = ALL if kind == steps.ANY_ELEMENT else 0
        for i in range(len(bits)):
            bits[i] = ~(bits[i] | run.nulls[i] & unknown_if_null | run.holes[i] & unknown_if_holed)


@jit
def _push(step: I64, layer: Layer, value: int, bits: I64, spare: I64) -> None:
    """Writes the bitmap of a step that takes nothing off the stack."""
    kind = step[0]
    negated = step[1]
    if kind == steps.CONSTANT:
        _fill(bits, ALL if head(value) != NULL and (datum_at(value + WORD) & 1) != negated else 0)
        return
    run = run_at(layer.runs[step[2]])
    _fill(bits, 0)
    if kind == steps.IS_NULL:
        for i in range(len(bits)):
            bits[i] = run.nulls[i] ^ -negated
    elif head(value) != NULL:
        _test(step, run, value, bits, spare)
    elif negated and kind == steps.ANY_ELEMENT:  # NULL compares with no element of an empty array
        _mark(run, 0, run.size, bits, spare)
        for i in range(len(bits)):
            bits[i] = ~(bits[i] | run.nulls[i] | run.holes[i])


@jit
def _evaluate(program: Program, layer: Layer, value: int, stack: I64) -> None:
    """Leaves first on the stack the bits of the slots that pass; those past the last slot may be set too."""
    words = words_for(layer.slots)
    spare = stack[words * program.depth :]
    top = -1
    for start in range(0, len(program.steps), steps.STEP_WORDS):
        step = program.steps[start : start + steps.STEP_WORDS]
        top += 1 if step[0] >= steps.IS_NULL else 0 if step[0] == steps.COMPLEMENT else -1
        bits = stack[words * top : words * (top + 1)]
        other = stack[words * (top + 1) :]
        if step[0] == steps.AND:
            for i in range(words):
                bits[i] &= other[i]
        elif step[0] == steps.OR:
            for i in range(words):
                bits[i] |= other[i]
        elif step[0] == steps.COMPLEMENT:
            for i in range(words):
                bits[i] = ~bits[i]
        else:
            _push(step, layer, value, bits, spare)
            value = value if step[0] == steps.IS_NULL else after_value(value)


@jit
def _keep_live(mask: I64, live: I64, rows: int) -> int:
    """Clears the bits of dead rows, and counts the others."""
    if rows & 63:
        mask[rows >> 6] &= (1 << (rows & 63)) - 1
    for i in range(len(live)):
        mask[i] &= live[i]
    count = 0
    for i in range(len(mask)):
        count += popcount(mask[i])
    return count


@kernel
def narrow(program: Program, values: int, parts: I64, layers: I64, zeros: int) -> int:
    """Writes to `zeros` each selection's count of rows that pass, and after all those each one's bits.

    `layers` has three words for each: its address, the selection from which its places count, and the slots to use.
    A later slot of a row takes the place of an earlier.
    """
    part_count = len(parts) // 2
    size = part_count
    for part in range(part_count):
        array_at(zeros, part_count, np.int64)[part] = size  # until it is counted, where its bits start
        size += words_for(segment_at(parts[2 * part]).rows)
    out = array_at(zeros, size, np.int64)
    for start in range(0, len(layers), 3):
        layer = layer_at(layers[start])
        words = words_for(layer.slots)
        room = words * (program.depth + 1)
        passed = array_at(c.palloc(WORD * room), room, np.int64)
        _evaluate(program, layer, values, passed)
        if len(layer.places) == 0:
            move(out, out[layers[start + 1]], passed, 0, words)
        places = layer.places
        for slot in range(min(layers[start + 2], len(places))):
            row = places[slot] & ROW
            word = out[layers[start + 1] + (places[slot] >> 32)] + (row >> 6)
            out[word] = out[word] & ~(1 << (row & 63)) | (passed[slot >> 6] >> (slot & 63) & 1) << (row & 63)
        c.pfree(address_of(passed))
    for part in range(part_count):
        rows = segment_at(parts[2 * part]).rows
        live = array_at(parts[2 * part + 1], words_for(rows) if parts[2 * part + 1] else 0, np.int64)
        out[part] = _keep_live(out[out[part] : out[part] + words_for(rows)], live, rows)
    return 0
