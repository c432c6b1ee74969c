"""A segment as kernels see it, and the choice of its rows that a search may return."""

from __future__ import annotations

from struct import Struct as Packing

from pgvec_py.core.errors import NOT_READY, PgvecError
from pgvec_py.core.methods import method_named
from pgvec_py.runtime.library import library, library_named
from pgvec_py.runtime.memory import allocate, bitmap, locate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from typing import Any

    from pgvec_py.core.options import Tuning
    from pgvec_py.runtime.effort import Efforts
    from pgvec_py.runtime.library import Struct
    from pgvec_py.runtime.search import Ladder
    from pgvec_py.runtime.signatures import SegmentStruct, SelectedPostingsStruct
    from pgvec_py.runtime.types import Bits, Buffer, Field, SearchableSegment, SegmentHeader

FORMAT = 1
_two_words = Packing("2q").pack


class Segment:
    """A stored segment, ready to be searched. `data` holds the arrays that `header` describes."""

    def __init__(self, header: SegmentHeader, data: memoryview) -> None:
        if header["format"] != FORMAT:
            raise PgvecError(
                NOT_READY,
                f"a segment has format {header['format']}; this version of pgvec reads format {FORMAT}",
                "Install the newer pgvec, or run pgvec.optimize(index, rebuild => true).",
            )
        self.header = header
        self.method = method_named(header["method"])
        self.arrays = {name: data[start : start + size] for name, (start, size) in header["arrays"].items()}
        shared = library("layout").Segment
        self.struct: SegmentStruct = shared.from_fields(self._stored_fields(shared.kinds))
        self.method_struct: Any = None  # its class depends on the method
        self.search = 0  # the address of the method's search kernel; 0 to scan
        # The efforts of the last plan, after the k, recall and tuning that they are for; see `search.Plan`.
        self.last_efforts: tuple[tuple[int, float, Tuning | None], Efforts] | None = None
        self.last_ladder: tuple[tuple[int, float, Tuning | None], Ladder] | None = None  # likewise
        if self.method.kernel:
            module, struct_name = self.method.kernel
            self.method_struct = self._method_struct(module, struct_name)
            self.search = library_named(module).kernel("search").address

    def _stored_fields(self, kinds: Mapping[str, str]) -> dict[str, Field]:
        """Finds the stored array or value that has the name of each field of a struct.

        A field that has none is left out, and so is zero or empty, which kernels take to mean "absent". That is how
        optional structures (codes, nibbles, FINGER) are switched off, and how segments written before an array or
        value existed stay readable. It also means that the names of these fields are part of the stored format.
        """
        stored: dict[str, Field] = {**self.header["values"], **self.arrays}
        return {name: stored[name] for name in kinds if name in stored}

    def _method_struct(self, module: str, struct_name: str) -> Struct:
        """Fills one of the method's structs, and the structs inside it, which the method's description names."""
        struct_class = library_named(module).struct_class(struct_name)
        fields = self._stored_fields(struct_class.kinds)
        for name, kind in struct_class.kinds.items():
            if kind == "struct":
                fields[name] = self._method_struct(*self.method.inner_structs[name])
        return struct_class.from_fields(fields)


class Selection:
    """Some rows of a segment: those whose bits are set in `rows`, or all of them."""

    text_struct: SelectedPostingsStruct | None = None  # see `postings.TextSelections`

    def __init__(
        self, segment: SearchableSegment, rows: Bits | None = None, count: int | None = None, address: int = 0
    ) -> None:
        """`address` is that of `rows`, where the caller has it at hand."""
        self.segment = segment
        self.rows = rows
        self.count: int = segment.struct.rows if count is None else count
        self.address = address or (0 if rows is None else locate(rows)[0])
        self._nodes: tuple[Bits, int] | None = None
        self._part = b""

    def part(self) -> bytes:
        """Returns the selection as `kernels.common.places` takes it."""
        self._part = self._part or _two_words(self.segment.struct.address, self.address)
        return self._part

    def bits(self) -> Bits:
        """Returns a bit for each row of the segment, set if the row is selected."""
        return bitmap(self.segment.struct.rows, full=True) if self.rows is None else self.rows

    def nodes(self) -> tuple[Bits | None, int]:
        """Returns the bits of the nodes that have a selected row, or None for all, and their number."""
        struct = self.segment.struct
        if self.rows is None or struct.nodes == struct.rows:
            return self.rows, min(self.count, struct.nodes)
        if self._nodes is None:
            bits = bitmap(struct.nodes)
            self._nodes = bits, library("rows").mark_nodes(struct, self.rows, bits)
        return self._nodes

    def without(self, keys: Buffer) -> Selection:
        """Leaves out the rows that have these key handles."""
        bits = bytearray(self.bits())
        removed = library("rows").mark(self.segment.struct, keys, bits, 0)
        return Selection(self.segment, bits, self.count - removed) if removed else self

    def only(self, keys: Buffer) -> Selection:
        """Keeps only the rows that have these key handles."""
        bits = bitmap(self.segment.struct.rows)
        count = library("rows").mark(self.segment.struct, keys, bits, 1)
        if self.rows is not None:
            count = library("rows").intersect(bits, self.rows)
        return Selection(self.segment, bits, count)

    def blocks(self, size: int = 4096) -> Iterator[tuple[memoryview, memoryview]]:
        """Yields the key handles and the nodes of the rows, at most `size` (64 or more) at a time."""
        bits = self.bits()
        place = allocate(1, "q")
        size = min(size, self.count + 64)
        while place[0] < len(bits) // 8:
            keys = allocate(size, "q")
            nodes = allocate(size, "i")
            if count := library("rows").list_rows(self.segment.struct, bits, place, keys, nodes):
                yield keys[:count], nodes[:count]


def largest_first(selections: Iterable[Selection]) -> list[Selection]:
    """Returns the selections that have rows, in the order in which a plan searches them."""
    return sorted((selection for selection in selections if selection.count), key=lambda selection: -selection.count)
