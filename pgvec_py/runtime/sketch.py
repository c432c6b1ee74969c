"""A count-min sketch of document frequencies, with the totals that weightings need beside it."""

from __future__ import annotations

import math
from array import array

from pgvec_py.core.errors import BAD_PARAMETER, CORRUPTED, PgvecError
from pgvec_py.core.vectorizing import COUNTERS, sketch_shape
from pgvec_py.runtime.library import library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Self

    from pgvec_py.runtime.records import Records
    from pgvec_py.runtime.types import SketchHeader


def counter_values(top: int, reserved: int, max_count: int) -> array[float]:
    """Returns what each logarithmic counter stands for.

    The steps grow by the ratio that makes the last one `max_count`.
    """

    def value(counter: int, rate: float) -> float:
        return reserved + math.expm1((counter - reserved) * rate) / math.expm1(rate)

    low = 0.0
    high = math.log(max_count) / (top - reserved - 1)
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if value(top, middle) < max_count else (low, middle)
    return array("d", [*range(reserved + 1), *(value(c, high) for c in range(reserved + 1, top)), max_count])


class Sketch:
    """Counts in how many records each feature occurs, approximately and in fixed space."""

    def __init__(self, **options: object) -> None:
        self.shape = shape = sketch_shape(options)
        size = COUNTERS[shape["sketch"]][0]
        self.cells = bytearray(size * shape["width"] * shape["depth"])
        self.records = 0
        self.length = 0.0  # the length is the sum of the records' counts, as a record's own is
        self.struct = library("sketch").Sketch(
            width=shape["width"], depth=shape["depth"], reserved=shape["num_reserved"]
        )
        self.struct.set_fields({shape["sketch"]: self.cells})  # each kind of counter has a field of its own
        if shape["sketch"] != "linear":
            self.struct.set(values=counter_values(256**size - 1, shape["num_reserved"], shape["max_count"]))

    def add_read(self, records: Records) -> None:
        """Counts each record's distinct features once."""
        self.length += library("sketch").add(self.struct, records.struct, records.text, True)
        self.records += records.struct.size

    def merge(self, other: Sketch) -> None:
        """Adds the counts of a sketch that has the same options."""
        if other.shape != self.shape:
            raise PgvecError(BAD_PARAMETER, f"a sketch with {other.shape} cannot be merged into one with {self.shape}")
        library("sketch").merge(self.struct, other.struct)
        self.records = self.records + other.records
        self.length = self.length + other.length

    def header(self) -> SketchHeader:
        """Returns all that `restore` needs besides `cells`."""
        return {"shape": self.shape, "records": self.records, "length": self.length, "draws": self.struct.draws}

    @classmethod
    def restore(cls, header: SketchHeader, cells: bytes) -> Self:
        sketch = cls(**header["shape"])
        if len(cells) != len(sketch.cells):
            raise PgvecError(CORRUPTED, f"the sketch has {len(cells)} bytes; expected {len(sketch.cells)}")
        sketch.cells[:] = cells
        sketch.records = int(header["records"])
        sketch.length = float(header["length"])
        sketch.struct.draws = header["draws"] % 2**62
        return sketch

    def __reduce__(self) -> tuple[Callable[[SketchHeader, bytes], Self], tuple[SketchHeader, bytes]]:
        return type(self).restore, (self.header(), bytes(self.cells))
