"""Layers: the filter columns of some rows, as `native.kernels.layers` keeps them.

A stored segment has one layer of all its rows, and then smaller ones of the rows whose values have changed. A
connection adds one for what is still in the change log.
"""

from __future__ import annotations

from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate, locate, numbers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from pgvec_py.runtime.signatures import LayerStruct, RunStruct
    from pgvec_py.runtime.types import SegmentHeader

ENTRY_BYTES = 16  # no packed element is smaller
LEAST_ROOM = 4096  # bytes of an array, so that single rows seldom move it
RUN_ARRAYS = ("entries", "heap", "nulls", "holes", "boundaries", "prefixes")


def _layer_of(runs: Sequence[RunStruct], slots: int) -> LayerStruct:
    return library("layers").Layer(runs=numbers([run.address for run in runs]), slots=slots)


class Layer:
    """A stored layer. `data` holds the arrays that `header` describes; those of column i end in that number."""

    def __init__(self, header: SegmentHeader, data: memoryview) -> None:
        self.header = header
        arrays = {name: data[start : start + size] for name, (start, size) in header["arrays"].items()}
        self.runs = []
        for column in range(len(header["types"])):
            own = {name: arrays[f"{name}{column}"] for name in RUN_ARRAYS}
            sizes = {"size": len(own["entries"]) // ENTRY_BYTES, "heap_size": len(own["heap"])}
            self.runs.append(library("layers").Run.from_fields({**own, **sizes}))
        self.struct = _layer_of(self.runs, int(header["values"]["slots"]))
        self.struct.set(places=arrays["places"])


class GrowingLayer:
    """Collects rows' values. Slots are only ever added, so a search that counted fewer is not disturbed."""

    def __init__(
        self, orders: Iterable[tuple[int, int]], rows: int = 0, memory: Callable[[int], memoryview] = allocate
    ) -> None:
        """`orders` has each column's comparison function and collation.

        With `rows`, the slots are those of one segment. `memory` gives zeroed bytes.
        """
        self.runs = [library("layers").Run(function=function, collation=collation) for function, collation in orders]
        self.struct = _layer_of(self.runs, rows)
        self._has_places = not rows
        self._memory = memory
        self._spare_slots = self._spare_bytes = 0

    def size(self) -> int:
        return 8 * self.struct.places_length + sum(ENTRY_BYTES * run.size + run.heap_size for run in self.runs)

    def add(self, parts: bytes, handles: memoryview, values: bytes) -> None:
        """Adds the packed `values` of the rows with these keys among `parts`. They need `arrange` before a search."""
        self._spare_slots -= len(handles)
        self._spare_bytes -= len(values)
        if self._spare_slots < 0 or self._spare_bytes < 0:
            self.make_room(len(handles), len(values))
        library("layers").append.raw(
            self.struct.address, parts, len(parts) // 8, locate(handles)[0], len(handles), values, len(values)
        )

    def make_room(self, slots: int, size: int) -> None:
        """Makes room for so many more slots and bytes, which might all be of one column, and for some to spare."""
        layer = self.struct
        self._spare_slots = layer.slots + LEAST_ROOM // 8
        self._spare_bytes = max(LEAST_ROOM, size)
        room = layer.slots + (slots + self._spare_slots if self._has_places else 0)
        if self._has_places:
            self._grow(layer, "places", 8 * layer.slots, 8 * room)
        for run in self.runs:
            self._grow(run, "entries", ENTRY_BYTES * run.size, ENTRY_BYTES * run.size + size + self._spare_bytes)
            self._grow(run, "heap", run.heap_size, run.heap_size + size + self._spare_bytes)
            for name in ("nulls", "holes"):
                self._grow(run, name, len(run.held.get(name, b"")), (room + 63) // 64 * 8)

    def _grow(self, struct: LayerStruct | RunStruct, name: str, used: int, size: int) -> None:
        old = struct.held.get(name, b"")
        if len(old) < size:
            larger = self._memory(2 * size if name in ("entries", "heap") else size)
            larger[:used] = old[:used]
            struct.set_fields({name: larger})
