"""The types that the runtime's signatures use. Modules that a search imports take them under TYPE_CHECKING only."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NotRequired, Protocol, TypeAlias, TypedDict

if TYPE_CHECKING:
    from array import array
    from collections.abc import Mapping

    from numpy.typing import NDArray

    from pgvec_py.runtime.library import Struct
    from pgvec_py.runtime.signatures import SegmentStruct

# Contiguous memory that a kernel can take. The kernel decides the type of the items.
Buffer: TypeAlias = "bytes | bytearray | memoryview[int] | memoryview[float] | array[int] | array[float] | NDArray[Any]"
Bits: TypeAlias = "bytes | bytearray | memoryview"  # a bit for each row or node, in whole 64-bit words
Field: TypeAlias = "float | Buffer | Struct"  # what a field of a struct is set from
Key: TypeAlias = int | str  # a row's primary key


class Rule(TypedDict):
    """A segment's calibration for one value of k; `runtime.effort` reads it."""

    k: int
    contrasts: list[float]  # ascending; between them the effort falls exponentially, and beyond them is level
    gains: list[float]  # the effort at each, over that at the highest
    curve: list[list[float]]  # see `runtime.curve`; its efforts are those at the high contrast
    steady_effort: float  # the least at which hardly any query loses half of its hits
    cutoff_factor: float  # on the effort, where a cutoff gives the contrast and the hits found do not
    far_work: list[list[float]]  # ascending pairs of an effort and the nodes that it scores, far from the rows


class SegmentHeader(TypedDict):
    """The description of a segment's file, which is stored as JSON in pgvec._segments."""

    format: int
    id: str
    method: str
    arrays: dict[str, tuple[int, int]]  # the offset and size of each, in bytes
    values: dict[str, float]
    size: NotRequired[int]  # this and the checksum are set once the file is complete
    checksum: NotRequired[int]
    reason: NotRequired[str]  # why this method was chosen
    rules: NotRequired[list[Rule]]  # for an approximate method
    curve: NotRequired[list[object]]  # the calibration of version 0.1.0, which `rules` replaces
    types: NotRequired[list[int]]  # for a layer, which is stored as a segment is: the oid of each column's
    scored: NotRequired[int]  # for an exact method: the nodes that a typical search scores
    node_cost: NotRequired[float]  # of a node that the method scores, against one that a scan does


class SearchableSegment(Protocol):
    """What stored segments and pending rows have in common. Only a `runtime.segment.Segment` has a header."""

    @property
    def struct(self) -> SegmentStruct: ...

    @property
    def arrays(self) -> Mapping[str, memoryview]: ...

    @property
    def method_struct(self) -> Struct | None: ...

    @property
    def search(self) -> int:
        """The address of the method's search kernel, or 0 if the segment can only be scanned."""


class SketchShape(TypedDict):
    """A count-min sketch's options, with their defaults filled in."""

    sketch: str
    width: int
    depth: int
    max_count: int
    num_reserved: int


class SketchHeader(TypedDict):
    """All that is stored of a sketch besides its counters."""

    shape: SketchShape
    records: int
    length: float
    draws: int


class StoredVectorizer(TypedDict):
    """The column `settings` of a vectorizer's table."""

    format: int
    weighting: str
    dims: int
    options: dict[str, object]
    statistics: SketchHeader | None
