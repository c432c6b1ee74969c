"""Decides which vectors get byte codes, and codes pending rows. `kernels.common.codes` says what a code is."""

from __future__ import annotations

from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate
from pgvec_py.runtime.search import Searcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgvec_py.runtime.signatures import QueryStruct, SegmentStruct

_scratches: dict[int, QueryStruct] = {}  # for the last length that was coded


def stride_of(metric: str, dims: int) -> int:
    """Returns the bytes of a code; 0 for none.

    Below 24 dimensions a float32 vector is about as small as a padded code.
    """
    return (dims + 63) // 64 * 64 if metric != "l1" and dims >= 24 else 0


def in_range(longest: float) -> bool:
    """Says whether float32 can hold the estimates of codes whose greatest length this is."""
    return 1e-9 < longest < 1e15


def _scratch(dims: int) -> QueryStruct:
    """Returns space in which to code vectors of this length, which all tables' pending rows share."""
    if dims not in _scratches:
        _scratches.clear()
        _scratches[dims] = Searcher("l2", dims).query
    return _scratches[dims]


class GrowingCodes:
    """Keeps the codes of a segment whose vectors are only ever appended to. The first is their centre."""

    def __init__(self, stride: int, segment: SegmentStruct) -> None:
        self._stride = stride
        self._segment = segment
        self._count = 0
        self._squared = 0.0
        segment.set(centre=bytes(segment.held["vectors"][: 4 * segment.dims]))
        segment.set(codes=allocate(0), factors=allocate(0, "f"), errors=allocate(0, "f"))

    def catch_up(self) -> None:
        """Codes the new rows. The segment has a stride only while float32 can hold the estimates of all."""
        segment = self._segment
        first = self._count
        count = segment.rows - first
        if not count:
            return
        if segment.rows > segment.errors_length:
            self._grow(2 * segment.rows)
        dims = segment.dims
        stride = self._stride
        held = segment.held
        library("arrange").encode(
            _scratch(dims),
            held["vectors"][4 * dims * first : 4 * dims * segment.rows],
            held["centre"],
            stride,
            held["codes"][stride * first : stride * segment.rows],
            factors := held["factors"][2 * first : 2 * segment.rows],
            errors := held["errors"][first : segment.rows],
        )
        self._count = segment.rows
        self._squared = max(self._squared, *factors[1::2]) if sum(errors) < float("inf") else float("inf")
        segment.worst_error = max(segment.worst_error, *errors)
        segment.longest = self._squared**0.5
        segment.stride = stride if in_range(segment.longest) else 0

    def _grow(self, room: int) -> None:
        held = self._segment.held
        codes = allocate(room * self._stride)
        used = self._count * self._stride
        codes[:used] = held["codes"][:used]
        factors = allocate(2 * room, "f")
        factors[: len(held["factors"])] = held["factors"]
        errors = allocate(room, "f")
        errors[: len(held["errors"])] = held["errors"]
        self._segment.set(codes=codes, factors=factors, errors=errors)
