"""Stores the layers of segments' filter columns. It always reads them from the table, so no vector is touched.

Like a flush, it must run with the record locked and after the log was emptied: whatever changes later is logged again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from pgvec_py.runtime.files import scratch_array
from pgvec_py.runtime.layers import ENTRY_BYTES, GrowingLayer
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate
from pgvec_py.runtime.rows import as_parts
from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.types import SegmentHeader
from pgvec_py.runtime.workers import Workers, signals_blocked
from pgvec_py.server.catalog import filter_columns
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.pg import backend, guard, spi
from pgvec_py.server.storage import chunks, inventory, new_files, store

if TYPE_CHECKING:
    from pgvec_py.server.catalog.table import RowBatch

with signals_blocked():  # NumPy's linear algebra starts threads as it loads
    import numpy as np

    from pgvec_py.build.output import Output

SCANNED_SHARE = 0.2  # of a table, from which reading it all is quicker than finding each row
PATCHED_SHARE = 1 / 32  # of a segment's rows: trades the time that each search spends on them against rewriting all
LEAST_PATCHED = 512
PREFIXES = 32  # of a run: each takes a bit a row, and between two of them a search goes entry by entry
LEAST_PREFIXED = 4096  # entries
ROW_BYTES = 64  # about what the values of a row take
PRIVATE_SHARE = 1 / 64  # of maintenance_work_mem, up to which an array is not kept in a file


def add_missing(record: IndexRecord, check: Callable[[], None]) -> None:
    """Gives each segment that has no layer its first."""
    selections = store.load(record)
    rows = sum(selection.count for selection in selections)
    for selection in selections:
        if not store.segment_of(selection).layers:
            _replace_layers(record, selection, [], selection.count > SCANNED_SHARE * rows, check)


def patch(record: IndexRecord, selection: Selection, handles: memoryview, check: Callable[[], None]) -> None:
    """Stores the current values of those rows of a segment that have these keys.

    The new layer takes in the latest ones while they are no larger, so that a segment has few.
    """
    changed = selection.only(handles)
    if not changed.count:
        return
    segment = store.segment_of(selection)
    first, *patches = segment.layers
    if changed.count + sum(layer.struct.slots for layer in patches) > max(
        LEAST_PATCHED, PATCHED_SHARE * selection.count
    ):
        rows = sum(facts.live for facts in inventory.facts(record.id))
        return _replace_layers(record, selection, [], selection.count > SCANNED_SHARE * rows, check)
    bits = np.unpackbits(np.frombuffer(changed.bits(), np.uint8), bitorder="little")
    while patches and patches[-1].struct.slots <= 2 * np.count_nonzero(bits):
        bits[np.frombuffer(patches.pop().struct.held["places"], np.int64)] = 1
    wanted = np.packbits(bits, bitorder="little") & np.frombuffer(selection.bits(), np.uint8)
    changed = Selection(segment, wanted.tobytes(), int(np.bitwise_count(wanted).sum()))
    _replace_layers(record, changed, [layer.header for layer in (first, *patches)], False, check)


def _replace_layers(
    record: IndexRecord, selection: Selection, kept: list[SegmentHeader], by_scan: bool, check: Callable[[], None]
) -> None:
    """Leaves a segment with the `kept` layers, and a new one of the selected rows. With none kept, those are all."""
    columns = filter_columns.of(record)
    segment = store.segment_of(selection)
    layer = GrowingLayer(columns.orders, 0 if kept else segment.struct.rows, partial(_memory, record.folder))
    parts = as_parts([selection])
    layer.add(parts, allocate(0, "q"), b"")  # so that it has its arrays, even if no row is left
    for keys, values in _read(record, selection, columns.sql, by_scan):
        block = record.table.key_kind.to_block(keys)
        layer.add(parts, record.table.key_kind.handles(block), b"".join(values))
        check()
    with guard.subtransaction():
        kernels = library("layers")
        guard.call(kernels.arrange.address, layer.struct.address, kernels.compare_entries.address)
        header = _store(record, layer, columns, check)
    dropped = [old.header["id"] for old in segment.layers[len(kept) :]]
    inventory.set_layers(segment.id, [*kept, header], dropped)


def _memory(folder: str, size: int) -> memoryview:
    return allocate(size) if size <= PRIVATE_SHARE * backend.maintenance_memory() else scratch_array(folder, size)


def _read(record: IndexRecord, selection: Selection, sql: str, by_scan: bool) -> Iterator[RowBatch]:
    table = record.table
    if by_scan:
        yield from table.scan(ROW_BYTES, sql)
        return
    for handles, _ in selection.blocks():
        yield from table.fetch(table.key_kind.from_handles(handles), ROW_BYTES, sql)


def _store(
    record: IndexRecord, layer: GrowingLayer, columns: filter_columns.FilterColumns, check: Callable[[], None]
) -> SegmentHeader:
    slots = layer.struct.slots
    words = (slots + 63) // 64
    with Output(record.folder, Workers(spi.allow_cancel)) as out:
        new_files.register(record.folder, out.header["id"])
        out.header |= {"method": "layer", "types": columns.types}
        out.values["slots"] = slots
        out.add("places", np.frombuffer(layer.struct.held.get("places", b""), np.int64)[:slots])
        for number, (run, column) in enumerate(zip(layer.runs, columns.columns, strict=True)):
            entries = np.frombuffer(run.held["entries"][: ENTRY_BYTES * run.size], np.int64)
            out.add(f"entries{number}", entries)
            out.add(f"heap{number}", np.frombuffer(run.held["heap"], np.uint8)[: run.heap_size])
            for name in ("nulls", "holes"):
                out.add(f"{name}{number}", np.frombuffer(run.held[name], np.int64)[: max(1, words)])
            boundaries = [] if column.order.is_array else _boundaries(run.address, run.size)
            out.add(f"boundaries{number}", np.array(boundaries, np.int64))
            out.add_blocks(f"prefixes{number}", _prefixes(entries[1::2], boundaries, words), np.uint8)
        header = out.finish()
        stored = 0
        while stored < header["size"]:
            stored = chunks.write(header["id"], out.read, stored)
            check()
    return header


def _boundaries(run_address: int, size: int) -> list[int]:
    """Returns evenly spread places where the value changes, so that a column of few values needs only its prefixes."""
    if size < LEAST_PREFIXED:
        return []
    first_equal = library("layers").first_equal.address
    return sorted({guard.call(first_equal, run_address, size * i // PREFIXES) for i in range(PREFIXES)} | {size})


def _prefixes(slots: np.ndarray, boundaries: list[int], words: int) -> Iterator[np.ndarray]:
    bits = np.zeros(64 * words, np.uint8)
    for start, stop in zip([0, *boundaries], boundaries, strict=False):
        bits[slots[start:stop]] = 1
        yield np.packbits(bits, bitorder="little")
