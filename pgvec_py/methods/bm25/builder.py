"""Builds posting lists. Triples wait in the scratch file, so private memory grows with terms and not with text."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.segment_builder import SegmentBuilder
from pgvec_py.core.options import Spec
from pgvec_py.runtime.keys import KeyKind
from pgvec_py.runtime.library import library
from pgvec_py.runtime.postings import BY_TERM, Terms
from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.types import Key, SegmentHeader
from pgvec_py.runtime.workers import Workers

SLICE = 1 << 20  # postings between two looks for a cancel
MOST_PASSES = 16  # over the triples, even if that takes more memory than was allowed


def _runs(starts: NDArray[np.int64], postings: int) -> Iterator[tuple[int, int]]:
    """Runs of terms that have about this many postings, or else are one term."""
    first = 0
    while first < len(starts) - 1:
        last = max(first + 1, int(starts.searchsorted(starts[first] + postings, "right")) - 1)
        yield first, last
        first = last


class TextSegmentBuilder(SegmentBuilder):
    """Collects text rows, and inverts them into a segment."""

    def __init__(self, spec: Spec, key_kind: KeyKind, folder: str, workers: Workers) -> None:
        super().__init__(spec, key_kind, folder, workers)
        self._terms = Terms()

    def add_datums(self, keys: Sequence[Key], datums: Sequence[bytes]) -> None:
        self._add(keys, self._terms.add(datums))

    def add_selection(self, selection: Selection) -> None:
        terms = self._terms
        segment = selection.segment
        postings = segment.method_struct
        assert isinstance(postings, library("postings").Postings)
        terms.reserve(selection.count, postings.term_count)
        renumbered = np.full(segment.struct.rows, -1, np.int32)
        lengths = np.frombuffer(segment.arrays["lengths"], np.int32)
        for keys, nodes in selection.blocks():
            rows = np.asarray(nodes)
            renumbered[rows] = np.arange(self.rows, self.rows + len(rows))
            np.asarray(terms.struct.held["lengths"])[self.rows : self.rows + len(rows)] = lengths[rows]
            self._add(self.key_kind.from_handles(keys), np.empty(0, np.float32))
        terms.rows = self.rows
        starts = np.frombuffer(segment.arrays["starts"], np.int64)
        for first, last in _runs(starts, SLICE):
            triples = np.empty((starts[last] - starts[first], 3), np.int32)
            add = library("inverting").add_postings
            self._spool(triples[: add(terms.struct, terms.sizes, postings, first, last, renumbered, triples)])
            self.workers.tick()

    def finish(self, memory: int) -> SegmentHeader:
        terms = self._terms
        out = self.out
        count = self._terms.struct.term_count
        self.workers.begin("inverting", 0)
        terms.index(count)
        starts = np.asarray(terms.starts())
        out.header |= {"method": self.spec.method, "reason": "named in create_index"}
        out.values |= {"nodes": self.rows, "term_count": count}
        for name, size in {"lengths": self.rows, "term_slots": None, **dict.fromkeys(BY_TERM, count)}.items():
            out.add(name, np.asarray(terms.struct.held[name])[:size])
        out.add("starts", starts)
        out.add_blocks("postings", self._postings(starts, max(memory // 24, starts[-1] // MOST_PASSES)), np.int32)
        out.add_keys(*self.collected_keys())
        return out.finish()

    def _postings(self, starts: NDArray[np.int64], at_once: int) -> Iterator[NDArray[np.int32]]:
        triples = np.frombuffer(self._spooled(), np.int32)
        cursors = starts.copy()
        for first, last in _runs(starts, at_once):
            postings = np.empty(2 * (starts[last] - starts[first]), np.int32)
            for at in range(0, len(triples), 3 * SLICE):
                part = triples[at : at + 3 * SLICE]
                library("inverting").invert(part, first, last, cursors, int(starts[first]), postings)
                self.workers.tick()
            yield postings
