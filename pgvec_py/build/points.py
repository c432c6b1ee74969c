"""Holds distinct vectors with their byte codes, before they have a place in a segment."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.output import BLOCK_BYTES, Output
from pgvec_py.runtime import coding
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate
from pgvec_py.runtime.pending import Scanned
from pgvec_py.runtime.search import Plan, Searcher
from pgvec_py.runtime.segment import Selection

if TYPE_CHECKING:
    from pgvec_py.runtime.signatures import SegmentStruct

Matrix = NDArray[np.float32]
Ids = NDArray[np.int32]
PIVOTS = 32  # the most groups into which `near_together` splits a group at once


class Points:
    """The vectors that a builder arranges, with a query for each thread to compare them by."""

    def __init__(self, vectors: Matrix, metric: str, scratch: Output, *, coded: bool = True) -> None:
        """`metric` is the one that relates the points to each other: l2 or l1."""
        self.vectors = vectors
        self.metric = metric
        self.workers = scratch.workers
        self.count, self.dims = vectors.shape
        self.arrays: dict[str, NDArray[Any]] = {"vectors": vectors}  # a row for each point
        self.values: dict[str, float] = {"dims": self.dims, "nodes": self.count, "stride": 0}
        self.centre = vectors[:: max(1, self.count // 4096)].mean(0, dtype=np.float64).astype(np.float32)
        self.searchers = [Searcher(metric, self.dims) for _ in range(self.workers.threads)]
        self.queries = [searcher.reserve(self.count, 1) for searcher in self.searchers]
        if coded and (stride := coding.stride_of(metric, self.dims)):
            self._encode(scratch, stride)

    def struct(self) -> SegmentStruct:
        """Presents the points to kernels as a segment that has no rows."""
        return library("layout").Segment.from_fields({"centre": self.centre, **self.arrays, **self.values})

    def _encode(self, scratch: Output, stride: int) -> None:
        factors = np.empty((self.count, 2), np.float32)
        errors = np.empty(self.count, np.float32)

        def encode(thread: int, start: int) -> NDArray[np.uint8]:
            rows = slice(start, min(self.count, start + step))
            # Mapped, because malloc would keep what a thread has freed.
            codes = np.asarray(allocate((rows.stop - start) * stride))
            query = self.queries[thread]
            library("arrange").encode(
                query, self.vectors[rows], self.centre, stride, codes, factors[rows], errors[rows]
            )
            self.workers.done += rows.stop - start
            return codes

        step = BLOCK_BYTES // stride
        self.workers.begin("coding vectors", self.count)
        codes = scratch.add_blocks("codes", self.workers.stream(range(0, self.count, step), encode), np.uint8)
        codes = codes.reshape(-1, stride)
        longest = float(np.sqrt(factors[:, 1].max()))
        if coding.in_range(longest):
            self.arrays |= {"codes": codes, "factors": factors, "errors": errors}
            self.values |= {"stride": stride, "longest": longest, "worst_error": float(errors.max())}

    def drop_coarse_codes(self) -> None:
        """Falls back to float32 where near neighbours lie so close that codes could not tell them apart."""
        if not self.values["stride"] or self.count < 64:
            return
        flat = Scanned(self.struct())
        flat.struct.set(rows=self.count, keys=np.zeros(self.count, np.int64))
        picks = np.linspace(0, self.count - 1, 12).astype(np.int32)
        plan = Plan([Selection(flat)], 10, 1.0, {})
        tenth = self.workers.ranges(
            len(picks),
            1,
            lambda t, i, j: self.searchers[t].run_many(plan, 10, self.vectors, picks[i:j], hidden=picks[i:j])[1][-1],
        )
        if np.quantile(np.array(tenth) / (self.arrays["errors"][picks] + 1e-30), 0.2) < 5:
            self.arrays = {"vectors": self.vectors}
            self.values["stride"] = 0

    def near_together(self, rng: np.random.Generator) -> Ids:
        """Returns an order that mostly keeps near points near: a search touches fewer pages, and a build stays in
        cache.
        """
        order = np.arange(self.count, dtype=np.int32)
        struct = self.struct()
        groups = [order]
        for _ in range(6):
            groups = [group for group in groups if len(group) > 2 * PIVOTS]
            jobs = []
            labels = [np.empty(len(group), np.int32) for group in groups]
            for group, nearest in zip(groups, labels, strict=True):
                pivots = group[rng.integers(len(group), size=min(PIVOTS, len(group) // 16))]
                jobs += [(group[i : i + 8192], pivots, nearest[i : i + 8192]) for i in range(0, len(group), 8192)]
            self.workers.each(jobs, lambda t, job: library("arrange").nearest_pivots(self.queries[t], struct, *job))
            smaller = []
            for group, nearest in zip(groups, labels, strict=True):
                group[:] = group[nearest.astype(np.uint8).argsort(kind="stable")]
                ends = np.bincount(nearest).cumsum().tolist()
                smaller += [group[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]
            groups = smaller
        return order
