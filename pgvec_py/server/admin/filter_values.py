"""Compares the layers of an index's filter columns with its table, by a fingerprint of each row's values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pgvec_py.core.errors import REBUILD
from pgvec_py.runtime.layers import ENTRY_BYTES, GrowingLayer, Layer
from pgvec_py.runtime.library import library
from pgvec_py.runtime.rows import Rows
from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.workers import signals_blocked
from pgvec_py.server.catalog import filter_columns
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.maintenance.layer_writer import ROW_BYTES
from pgvec_py.server.pg import guard
from pgvec_py.server.storage import store

with signals_blocked():
    import numpy as np
    from numpy.typing import NDArray

if TYPE_CHECKING:
    from pgvec_py.runtime.signatures import RunStruct

Prints = NDArray[np.uint64]
MIXER = np.uint64(0x9E3779B97F4A7C15)  # any large odd number would do
PART_SHIFT = 32  # of a place; see `kernels.common.places`


def faults(record: IndexRecord, rows: Rows) -> Iterator[tuple[str, str]]:
    """Yields the columns that are out of order, and the rows whose values are not the table's."""
    columns = filter_columns.of(record)
    table = record.table
    layers = [layer for segment in store.stored_segments(rows.selections) for layer in segment.layers]
    for number, column in enumerate(columns.columns):
        if not all(_is_in_order(layer.runs[number], column.order) for layer in layers):
            yield "misordered filter column", f"{column.shown} of {table.name} now sorts another way. {REBUILD}"
    starts = np.cumsum([0, *(selection.segment.struct.rows for selection in rows.selections)])
    stored = _stored_prints(rows, starts)
    for keys, values in table.scan(ROW_BYTES, columns.sql):
        block = table.key_kind.to_block(keys)
        wanted = GrowingLayer(columns.orders)
        wanted.add(rows.parts, table.key_kind.handles(block), b"".join(values))
        for place in _places(wanted)[stored[_positions(wanted, starts)] != _prints(wanted)]:
            part, row = divmod(int(place), 1 << PART_SHIFT)
            yield "wrong filter value", table.describe(_key_at(record, rows, part, row))


def _is_in_order(run: RunStruct, order: filter_columns.Order) -> bool:
    with guard.subtransaction():
        return bool(guard.call(library("layers").is_in_order.address, run.address, order.function, order.collation))


def _key_at(record: IndexRecord, rows: Rows, part: int, row: int) -> object:
    segment = rows.selections[part].segment
    bits = (1 << row).to_bytes((segment.struct.rows + 63) // 64 * 8, "little")
    handles, _ = next(Selection(segment, bits, 1).blocks())
    return record.table.key_kind.from_handles(handles)[0]


def _stored_prints(rows: Rows, starts: NDArray[np.int64]) -> Prints:
    """Returns the fingerprint of each row as a search would find it. Those of selection i begin at starts[i]."""
    found = np.zeros(starts[-1], np.uint64)
    for number, segment in enumerate(store.stored_segments(rows.selections)):
        first, *patches = segment.layers
        found[starts[number] : starts[number + 1]] = _prints(first)
        for patch in patches:
            found[_positions(patch, starts[number:])] = _prints(patch)
    if rows.changed:
        positions, last = np.unique(_positions(rows.changed, starts)[::-1], return_index=True)
        found[positions] = _prints(rows.changed)[::-1][last]
    return found


def _places(layer: Layer | GrowingLayer) -> NDArray[np.int64]:
    return np.frombuffer(layer.struct.held.get("places", b""), np.int64)[: layer.struct.slots]


def _positions(layer: Layer | GrowingLayer, starts: NDArray[np.int64]) -> NDArray[np.int64]:
    parts, rows = np.divmod(_places(layer), 1 << PART_SHIFT)
    return np.asarray(starts[parts] + rows)


def _mixed(words: Prints) -> Prints:
    spread = (words + np.uint64(1)) * MIXER
    return np.asarray((spread ^ spread >> np.uint64(32)) * MIXER)


def _prints(layer: Layer | GrowingLayer) -> Prints:
    """Returns a fingerprint for each slot, which does not depend on the order of an array's elements."""
    slots = layer.struct.slots
    prints = np.zeros(slots, np.uint64)
    for run in layer.runs:
        for name in ("nulls", "holes"):
            prints = _mixed(prints + np.unpackbits(np.frombuffer(run.held[name], np.uint8), bitorder="little")[:slots])
        entries = np.frombuffer(run.held["entries"][: ENTRY_BYTES * run.size], np.int64)
        elements = _heap_prints(run, entries[::2] // 8) if run.heap_size else entries[::2].astype(np.uint64)
        np.add.at(prints, entries[1::2], _mixed(elements))
    return prints


def _heap_prints(run: RunStruct, starts: NDArray[np.int64]) -> Prints:
    """Returns a fingerprint of each of a run's elements, which start at these words of its heap and fill it."""
    words = np.frombuffer(run.held["heap"][: run.heap_size], np.uint64)
    ascending = np.sort(starts)
    within = np.arange(len(words)) - np.repeat(ascending, np.diff(ascending, append=len(words)))
    sums: Prints = np.add.reduceat(_mixed(words + _mixed(within.astype(np.uint64))), ascending)
    return sums[np.searchsorted(ascending, starts)]
