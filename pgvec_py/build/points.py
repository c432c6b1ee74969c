"""Holds distinct vectors with their byte codes, before they have a place in a segment."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.output import BLOCK_BYTES, Output
from pgvec_py.build.workspace import SPAN
from pgvec_py.build.workspace import Ids as Ids
from pgvec_py.runtime import coding
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate
from pgvec_py.runtime.pending import Scanned
from pgvec_py.runtime.search import Plan, Searcher
from pgvec_py.runtime.segment import Selection

if TYPE_CHECKING:
    from pgvec_py.runtime.signatures import SegmentStruct

Matrix = NDArray[np.float32]
PIVOTS = 32  # the most groups into which `near_together` splits a group at once
SPLITS = 6  # the most times that it splits one


class Points:
    """The vectors that a builder arranges, with a query for each thread to compare them by."""

    def __init__(self, vectors: Matrix, metric: str, scratch: Output, *, coded: bool = True) -> None:
        """`metric` is the one that relates the points to each other: l2 or l1."""
        self.vectors = vectors
        self.metric = metric
        self.workers = scratch.workers
        self.workspace = scratch.workspace
        self.count, self.dims = vectors.shape
        self.arrays: dict[str, NDArray[Any]] = {"vectors": vectors}  # a row for each point
        self.values: dict[str, float] = {"dims": self.dims, "nodes": self.count, "stride": 0}
        self.centre = vectors[:: max(1, self.count // 4096)].mean(0, dtype=np.float64).astype(np.float32)
        self.searchers = [Searcher(metric, self.dims) for _ in range(self.workers.threads)]
        self.queries = [searcher.reserve(self.count, 1) for searcher in self.searchers]
        for query in self.queries:
            query.set(visited=self.workspace.zeros(self.count // 64 + 1, np.int64))
        if coded and (stride := coding.stride_of(metric, self.dims)):
            self._encode(scratch, stride)

    def struct(self) -> SegmentStruct:
        """Presents the points to kernels as a segment that has no rows."""
        return library("layout").Segment.from_fields({"centre": self.centre, **self.arrays, **self.values})

    def _encode(self, scratch: Output, stride: int) -> None:
        factors = self.workspace.zeros((self.count, 2), np.float32)
        errors = self.workspace.zeros(self.count, np.float32)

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
        flat.struct.set(rows=self.count, keys=allocate(self.count, "q"))  # never written, so they take no memory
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
        order = self.workspace.arange(self.count)
        self._gather([order] if self.count > 2 * PIVOTS else [], rng, SPLITS)
        return order

    def _gather(self, groups: list[Ids], rng: np.random.Generator, splits: int) -> None:
        """Reorders each group in place. It finishes a batch of them before the next, so that few are ever listed."""
        batch: list[Ids] = []
        members = 0
        for group in groups if splits else []:
            batch.append(group)
            members += len(group)
            if members >= SPAN or group is groups[-1]:
                self._gather(self._split(batch, rng), rng, splits - 1)
                batch = []
                members = 0

    def _split(self, groups: list[Ids], rng: np.random.Generator) -> list[Ids]:
        """Sorts each group by the nearest of some pivots. Returns the parts that are large enough to split again."""
        struct = self.struct()
        jobs = []
        labels = [self.workspace.zeros(len(group), np.int32) for group in groups]
        for group, nearest in zip(groups, labels, strict=True):
            pivots = group[rng.integers(len(group), size=min(PIVOTS, len(group) // 16))]
            jobs += [(group[i : i + 8192], pivots, nearest[i : i + 8192]) for i in range(0, len(group), 8192)]
        self.workers.each(jobs, lambda t, job: library("arrange").nearest_pivots(self.queries[t], struct, *job))
        parts = []
        for group, nearest in zip(groups, labels, strict=True):
            group[:] = self.workspace.take(group, self.workspace.argsort(nearest))
            ends = self.workspace.counts(nearest, PIVOTS).cumsum().tolist()
            parts += [group[start:stop] for start, stop in pairwise([0, *ends]) if stop - start > 2 * PIVOTS]
        return parts
