"""A segment as kernels see it, and the choice of its rows that a search may return."""

from __future__ import annotations

from pgvec_py.core.errors import NOT_READY, PgvecError
from pgvec_py.core.methods import method_named
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate, bitmap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

FORMAT = 1


class Segment:
    """`header` is {format, method, arrays: {name: [offset, size]}, values: {name: number}, ...}; `data` has the arrays.

    Each field of the shared struct and of the method's is filled from the array or value of the same name.
    """

    def __init__(self, header: dict[str, Any], data: memoryview) -> None:
        if header["format"] != FORMAT:
            raise PgvecError(
                NOT_READY,
                f"a segment has format {header['format']}; this version of pgvec reads format {FORMAT}",
                "Install the newer pgvec, or run pgvec.optimize(index, rebuild => true).",
            )
        self.header, self.method = header, method_named(header["method"])
        self.arrays = {name: data[start : start + size] for name, (start, size) in header["arrays"].items()}
        self.struct = self.fill(library("layout").Segment)
        self.method_struct: Any = None
        self.search = 0
        self.last_efforts: tuple[Any, Any] = None, None  # see `search.Plan`
        if self.method.kernel:
            module, struct = self.method.kernel
            self.method_struct, self.search = (
                self.fill(getattr(library(module), struct)),
                library(module).search.address,
            )

    def fill(self, struct: Any) -> Any:
        known = self.header["values"] | self.arrays
        for name, kind in struct.kinds.items():
            if kind == "struct":  # a field `finger` is the struct `Finger` of the module `finger`
                known[name] = self.fill(getattr(library(name), name.title()))
        return struct(**{name: known[name] for name in struct.kinds if name in known})


class Selection:
    """Some rows of a segment: those whose bits are set in `rows`, or all of them."""

    share: Any = None  # see `postings.Shares`

    def __init__(self, segment: Any, rows: Any = None, count: int | None = None) -> None:
        self.segment, self.rows = segment, rows
        self.count: int = segment.struct.rows if count is None else count
        self._nodes: tuple[Any, int] | None = None

    def bits(self) -> Any:
        return bitmap(self.segment.struct.rows, full=True) if self.rows is None else self.rows

    def nodes(self) -> tuple[Any, int]:
        """The bits of the nodes that have a selected row, and their number."""
        struct = self.segment.struct
        if self.rows is None or struct.nodes == struct.rows:
            return self.rows, min(self.count, struct.nodes)
        if self._nodes is None:
            bits = bitmap(struct.nodes)
            self._nodes = bits, library("rows").mark_nodes(struct, self.rows, bits)
        return self._nodes

    def without(self, keys: Any) -> Selection:
        """`keys` are handles, here and below."""
        bits = bytearray(self.bits())
        removed = library("rows").mark(self.segment.struct, keys, bits, 0)
        return Selection(self.segment, bits, self.count - removed) if removed else self

    def only(self, keys: Any) -> Selection:
        bits = bitmap(self.segment.struct.rows)
        count = library("rows").mark(self.segment.struct, keys, bits, 1)
        if self.rows is not None:
            count = library("rows").intersect(bits, self.rows)
        return Selection(self.segment, bits, count)

    def blocks(self, size: int = 4096) -> Iterator[tuple[Any, Any]]:
        """The key handles and the nodes of the rows, at most `size` (64 or more) at a time."""
        bits, place, size = self.bits(), allocate(1, "q"), min(size, self.count + 64)
        while place[0] < len(bits) // 8:
            keys, nodes = allocate(size, "q"), allocate(size, "i")
            if count := library("rows").list_rows(self.segment.struct, bits, place, keys, nodes):
                yield keys[:count], nodes[:count]
