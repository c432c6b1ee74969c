"""Keeps the filter columns of some rows in order, by their types' own comparison functions.

The kernels that compare call PostgreSQL, and so may raise: Python calls those through `guard`.
"""

import numpy as np

from pgvec_py.kernels.common.hits import set_bit
from pgvec_py.kernels.common.places import ROW, place_of
from pgvec_py.kernels.toolchain.abi import I64, U8, Struct, address_of, array_at, inline, jit, kernel, struct_at
from pgvec_py.kernels.toolchain.simd import move
from pgvec_py.native.kernels import externs as c
from pgvec_py.native.kernels.foreign import load, store, zeroed
from pgvec_py.native.kernels.values import BY_VALUE, NULL, WORD, after_element, after_value, datum_at, head

INSERTED = 16  # so many new entries are put in their places one by one; more have the whole run sorted
# A comparison: the collation, the address of a run's heap or 0, and an FmgrInfo.
COMPARISON_BYTES = 128
HEAP = 8
FUNCTION = 16


class Run(Struct):
    """One column of a layer. An array has an entry for each element that is not NULL."""

    entries: I64  # pairs, ascending by value: a datum or its offset in the heap, and a slot
    size: int  # the number of pairs
    in_order: int  # how many of them are sorted
    heap: U8
    heap_size: int  # 0 for a type that is passed by value
    nulls: I64  # a bit for each slot whose value is NULL
    holes: I64  # a bit for each slot whose array has a NULL element
    # For long runs of scalars: some places among the entries, and for each the bits of the slots before it.
    boundaries: I64
    prefixes: I64
    function: int  # the oid of the B-tree comparison, and its collation, by which `arrange` sorts
    collation: int


class Layer(Struct):
    """The filter columns of some rows. Each row has a slot."""

    runs: I64  # the address of each column's
    slots: int
    places: I64  # by slot; see `common.places`. Empty where the slots are the rows of one segment


run_at = struct_at(Run)
layer_at = struct_at(Layer)


@jit
def _add_value(run: Run, value: int, slot: int) -> None:
    if head(value) == NULL:
        set_bit(run.nulls, slot)
    element = value + WORD
    for _ in range(head(value)):
        following = after_element(element)
        if head(element) == NULL:
            set_bit(run.holes, slot)
        else:
            run.entries[2 * run.size] = datum_at(element) if head(element) == BY_VALUE else run.heap_size
            run.entries[2 * run.size + 1] = slot
            run.size += 1
            if head(element) != BY_VALUE:
                size = following - element - WORD
                move(run.heap, run.heap_size, array_at(element + WORD, size, np.uint8), 0, size)
                run.heap_size += size
        element = following


@kernel
def append(layer: Layer, parts: I64, keys: I64, values: U8) -> int:
    """Adds the packed values of each key's columns, if one of `parts` has its row. The layer has room for them."""
    value = address_of(values)
    for key in keys:
        place = place_of(parts, key)
        slot = layer.slots if len(layer.places) else place & ROW
        if place >= 0 and len(layer.places):
            layer.places[slot] = place
            layer.slots += 1
        for address in layer.runs:
            if place >= 0:
                _add_value(run_at(address), value, slot)
            value = after_value(value)
    return 0


@jit
def prepare(comparison: int, run: Run, function: int, collation: int) -> None:
    """Fills a comparison of a run's entries."""
    store(comparison, 64, collation)
    store(comparison + HEAP, 64, address_of(run.heap) if run.heap_size else 0)
    c.fmgr_info(function, comparison + FUNCTION)


@inline
def _datum(comparison: int, stored: int) -> int:
    return int(load(comparison + HEAP, 64) + stored)


@inline
def _compare(comparison: int, stored: int, datum: int) -> int:
    order = c.FunctionCall2Coll(comparison + FUNCTION, load(comparison, 64), _datum(comparison, stored), datum)
    return int(np.int32(order))


@jit
def count_below(comparison: int, run: Run, start: int, stop: int, datum: int, or_equal: bool) -> int:
    """Returns the place of the first entry from `start` on that is not below a datum, or else `stop`."""
    while start < stop:
        middle = (start + stop) >> 1
        if _compare(comparison, run.entries[2 * middle], datum) < or_equal:
            start = middle + 1
        else:
            stop = middle
    return start


@kernel
def compare_entries(first: int, second: int, comparison: int) -> int:
    """Is what PostgreSQL's sort calls."""
    return _compare(comparison, load(first, 64), _datum(comparison, load(second, 64)))


@kernel
def arrange(layer: Layer, compare_address: int) -> int:
    """Sorts the entries that `append` has added. `compare_address` is that of `compare_entries`."""
    comparison = zeroed(COMPARISON_BYTES)
    for address in layer.runs:
        run = run_at(address)
        entries = run.entries
        prepare(comparison, run, run.function, run.collation)
        if run.size - run.in_order > INSERTED:
            c.qsort_interruptible(address_of(entries), run.size, 2 * WORD, compare_address, comparison)
            run.in_order = run.size
        for last in range(run.in_order, run.size):
            stored = entries[2 * last]
            slot = entries[2 * last + 1]
            place = count_below(comparison, run, 0, last, _datum(comparison, stored), True)
            move(entries, 2 * place + 2, entries, 2 * place, 2 * (last - place))
            entries[2 * place] = stored
            entries[2 * place + 1] = slot
            run.in_order = last + 1
    return 0


@kernel
def is_in_order(run: Run, function: int, collation: int) -> int:
    """Tells whether a run's entries ascend, which a new version of their collation can undo."""
    comparison = zeroed(COMPARISON_BYTES)
    prepare(comparison, run, function, collation)
    for i in range(1, run.size):
        if _compare(comparison, run.entries[2 * i - 2], _datum(comparison, run.entries[2 * i])) > 0:
            return 0
    return 1


@kernel
def first_equal(run: Run, place: int) -> int:
    """Returns the place of the first entry that equals the one at `place`."""
    comparison = zeroed(COMPARISON_BYTES)
    prepare(comparison, run, run.function, run.collation)
    return count_below(comparison, run, 0, place, _datum(comparison, run.entries[2 * place]), False)
