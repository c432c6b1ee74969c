"""Byte codes; see `kernels.codes`."""

from __future__ import annotations

from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate
from pgvec_py.runtime.search import Searcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def stride_of(metric: str, dims: int) -> int:
    """The bytes of a code; 0 for none. Below 24 dimensions a float32 vector is about as small as a padded code."""
    return (dims + 63) // 64 * 64 if metric != "l1" and dims >= 24 else 0


def in_range(longest: float) -> bool:
    """Whether float32 can hold the estimates of codes whose greatest length this is."""
    return 1e-9 < longest < 1e15


class GrowingCodes:
    """The codes of vectors that are only ever appended to. The first is their centre."""

    def __init__(self, stride: int, dims: int) -> None:
        self._stride, self._dims, self._scratch = stride, dims, Searcher("l2", dims).query
        self._count, self._squared, self._error = 0, 0.0, 0.0
        self._arrays = {"codes": allocate(0), "factors": allocate(0, "f"), "errors": allocate(0, "f")}

    def fields(self, vectors: Any, count: int) -> dict[str, Any]:
        """Those of a segment that has the first `count` of `vectors`, which are bytes."""
        arrays, first, size = self._arrays, self._count, 4 * self._dims
        widths = {"codes": self._stride, "factors": 2, "errors": 1}
        if count > len(arrays["errors"]):
            for name, old in arrays.items():
                arrays[name] = allocate(2 * count * widths[name], old.format)
                arrays[name][: len(old)] = old
        if count > first:
            codes, factors, errors = (arrays[name][first * width : count * width] for name, width in widths.items())
            new = vectors[first * size : count * size]
            library("arrange").encode(self._scratch, new, vectors[:size], self._stride, codes, factors, errors)
            self._squared = max(self._squared, *factors[1::2]) if sum(errors) < float("inf") else float("inf")
            self._count, self._error = count, max(self._error, *errors)
        values = {"stride": self._stride, "longest": self._squared**0.5, "worst_error": self._error}
        return {"centre": vectors[:size], **arrays, **values} if in_range(values["longest"]) else {}
