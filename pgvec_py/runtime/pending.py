"""Rows that no stored segment holds, kept in this process as a flat segment that can grow."""

from __future__ import annotations

from pgvec_py.core.constants import FAULTY as FAULTY
from pgvec_py.core.methods import METRICS
from pgvec_py.runtime.keys import KeyKind, text_starts
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate, bitmap, numbers
from pgvec_py.runtime.segment import Selection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pgvec_py.core.options import Spec
    from pgvec_py.runtime.coding import GrowingCodes
    from pgvec_py.runtime.library import Struct
    from pgvec_py.runtime.signatures import SegmentStruct
    from pgvec_py.runtime.types import Buffer, Key

LEAST_CODED = 32  # fewer rows are scanned too quickly for codes to pay
ROW_OVERHEAD = 50  # bytes for a row's key, its places in the key tables, and the factors of its code


def decode(spec: Spec, datums: Sequence[bytes], out: Buffer) -> bytearray:
    """Writes the valid vectors to `out` in their stored form, and returns the status of each datum."""
    status = bytearray(len(datums))
    sizes = numbers([*map(len, datums)])
    library("rows").decode_all(METRICS.index(spec.metric), b"".join(datums), sizes, spec.dims, out, status)
    return status


class Scanned:
    """A segment that has no method's structure and is stored nowhere."""

    search = 0
    method_struct: Struct | None = None  # pending texts have their postings here

    def __init__(self, struct: SegmentStruct) -> None:
        self.struct = struct
        self.arrays = struct.held


class Pending:
    """The pending rows of one index. Rows are appended, and removed only by marking them dead."""

    def __init__(self, spec: Spec, key_kind: KeyKind) -> None:
        self.spec = spec
        self.key_kind = key_kind
        self.row_bytes = 4 * spec.width
        self.usual_row_size = self.row_bytes + spec.width + ROW_OVERHEAD  # in memory, with its code
        self.struct = library("layout").Segment(dims=spec.dims)
        self.arrays: dict[str, memoryview] = dict.fromkeys(("vectors", "keys", "key_text"), allocate(0))
        self._room = self._text_size = 0
        self.kept = False  # whether these rows outlive the search that read them
        self._codes: GrowingCodes | None = None
        self._dead = 0  # a bit for each row

    def size(self) -> int:
        """Returns the bytes that the rows take, dead ones too, once they can be searched."""
        return self._values_size() + ROW_OVERHEAD * self.struct.rows + self._text_size

    def _values_size(self) -> int:
        return (self.usual_row_size - ROW_OVERHEAD) * self.struct.rows

    def row_size(self) -> int:
        """Returns the bytes that a row has taken on average."""
        return self.size() // max(1, self.struct.rows)

    def _code(self) -> None:
        """Gives the rows their codes, if they are to have any.

        Coding a row costs about as much as scanning it, so it pays once the same rows are searched again.
        """
        if self._codes is None and self.kept and self.struct.rows >= LEAST_CODED:
            from pgvec_py.runtime import coding  # not at the top, where every first search would wait for it

            stride = coding.stride_of(self.spec.metric, self.spec.dims)
            if stride:
                self._codes = coding.GrowingCodes(stride, self.struct)
        if self._codes:
            self._codes.catch_up()

    def _frozen(self) -> Scanned:
        """Returns the rows as they are now: later changes only append, but for the key table, which is copied."""
        self._code()
        struct = self.struct.copy()
        struct.set(key_slots=bytearray(struct.held.get("key_slots", b"")))
        return Scanned(struct)

    def selection(self) -> Selection:
        """Returns the live rows as they are now, unaffected by later changes."""
        frozen = self._frozen()
        rows = self.struct.rows
        if not self._dead:
            return Selection(frozen)
        live = ((1 << rows) - 1) & ~self._dead
        return Selection(frozen, live.to_bytes((rows + 63) // 64 * 8, "little"), live.bit_count())

    def remove(self, handles: Buffer) -> None:
        bits = bitmap(self.struct.rows)
        if library("rows").mark(self.struct, handles, bits, 1):
            self._dead |= int.from_bytes(bits, "little")

    def reserve(self, count: int) -> None:
        """Makes room for this many more rows, so that adding them in batches copies nothing."""
        struct = self.struct
        if struct.rows + count > self._room:
            self._room = 2 * struct.rows + count
            self._grow("keys", self._room * 8, struct.rows * 8)
            struct.set(key_slots=allocate(2 * self._room, "i"))
            library("rows").index_keys(struct, 0)

    def add(self, keys: Sequence[Key], datums: Sequence[bytes]) -> None:
        """Appends rows whose keys are not here. A faulty vector, which only a disabled trigger lets in, is left out."""
        struct = self.struct
        first = struct.rows
        if not keys or not self.row_bytes:
            return
        self.reserve(len(keys))
        kept = self._store(keys, datums)
        block = self.key_kind.to_block(kept)
        if self.key_kind.is_text:
            end = self._text_size + len(block)
            if end > len(self.arrays["key_text"]):
                self._grow("key_text", 2 * end, self._text_size)
            self.arrays["key_text"][self._text_size : end] = block
            block = text_starts(block, self._text_size).tobytes()
            self._text_size = end
        self.arrays["keys"][8 * first : 8 * first + len(block)] = block
        struct.rows = struct.nodes = first + len(kept)
        library("rows").index_keys(struct, first)

    def _store(self, keys: Sequence[Key], datums: Sequence[bytes]) -> Sequence[Key]:
        """Appends the values, and returns the keys of those that it kept."""
        used = self.struct.rows * self.row_bytes
        if len(self.arrays["vectors"]) < self._room * self.row_bytes:
            self._grow("vectors", self._room * self.row_bytes, used)
        status = decode(self.spec, datums, self.arrays["vectors"][used:])
        return [key for key, fault in zip(keys, status, strict=True) if not fault]

    def _grow(self, name: str, size: int, used: int) -> None:
        """Moves an array to a larger place, whose unused part takes no memory."""
        larger = allocate(size)
        larger[:used] = self.arrays[name][:used]
        self.arrays[name] = larger
        self.struct.set_fields({name: larger})
