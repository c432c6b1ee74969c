"""Decides which vectors get byte codes, and codes pending rows. `kernels.common.codes` says what a code is."""

from __future__ import annotations

from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate
from pgvec_py.runtime.search import Searcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgvec_py.runtime.signatures import QueryStruct
    from pgvec_py.runtime.types import Field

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
    """The codes of vectors that are only ever appended to. The first is their centre."""

    def __init__(self, stride: int, dims: int) -> None:
        self._stride = stride
        self._dims = dims
        self._count = 0
        self._squared = 0.0
        self._error = 0.0
        self._codes = allocate(0)
        self._factors = allocate(0, "f")
        self._errors = allocate(0, "f")

    def fields(self, vectors: memoryview, count: int) -> dict[str, Field]:
        """Codes the first `count` of `vectors`, which are bytes. Returns the fields that give a segment those codes."""
        if count > len(self._errors):
            self._grow(2 * count)
        if count > self._count:
            self._encode(vectors, count)
        longest = self._squared**0.5
        if not in_range(longest):
            return {}
        return {
            "centre": vectors[: 4 * self._dims],
            "codes": self._codes,
            "factors": self._factors,
            "errors": self._errors,
            "stride": self._stride,
            "longest": longest,
            "worst_error": self._error,
        }

    def _grow(self, room: int) -> None:
        codes = allocate(room * self._stride)
        used = self._count * self._stride
        codes[:used] = self._codes[:used]
        self._codes = codes
        factors = allocate(2 * room, "f")
        factors[: len(self._factors)] = self._factors
        self._factors = factors
        errors = allocate(room, "f")
        errors[: len(self._errors)] = self._errors
        self._errors = errors

    def _encode(self, vectors: memoryview, count: int) -> None:
        first = self._count
        size = 4 * self._dims
        codes = self._codes[first * self._stride : count * self._stride]
        factors = self._factors[2 * first : 2 * count]
        errors = self._errors[first:count]
        new = vectors[first * size : count * size]
        library("arrange").encode(_scratch(self._dims), new, vectors[:size], self._stride, codes, factors, errors)
        self._squared = max(self._squared, *factors[1::2]) if sum(errors) < float("inf") else float("inf")
        self._error = max(self._error, *errors)
        self._count = count
