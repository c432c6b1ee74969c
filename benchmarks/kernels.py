"""The graph kernel on one core, outside PostgreSQL: with and without FINGER, and against hnswlib and SymphonyQG."""

import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import harness
from benchmarks.corpora import Matrix
from benchmarks.datasets import Dataset
from benchmarks.harness import EFFORTS, Point, sweep, time_at
from pgvec_py.build.segment_builder import SegmentBuilder
from pgvec_py.core import vectors
from pgvec_py.core.constants import NO_CODES, NO_FINGER
from pgvec_py.core.options import Spec
from pgvec_py.runtime.files import CacheFile
from pgvec_py.runtime.keys import INTEGER_KEYS
from pgvec_py.runtime.search import Plan, Searcher
from pgvec_py.runtime.segment import Segment, Selection
from pgvec_py.runtime.workers import Workers

RECALLS = (0.95, 0.98)
ROUNDS = 3


def build(data: Dataset, **options: Any) -> Segment:
    dims = data.rows.shape[1]
    with tempfile.TemporaryDirectory() as folder:
        with SegmentBuilder(Spec("hnsw", data.metric, dims, 0.95, options), INTEGER_KEYS, folder, Workers()) as builder:
            for start in range(0, len(data.rows), 4096):
                block = data.rows[start : start + 4096]
                builder.add_datums(
                    range(start, start + len(block)), [vectors.header(dims) + row.tobytes() for row in block]
                )
            header = builder.finish(1 << 32)
        return Segment(header, CacheFile(folder, header).open())


Search = Callable[[int, Matrix], NDArray[np.int64]]  # gives the ten nearest rows of each query, at an effort


def ours(data: Dataset, segment: Segment, flags: int = 0) -> tuple[Search, Searcher]:
    searcher = Searcher(data.metric, data.rows.shape[1])

    def search(ef: int, queries: Matrix) -> NDArray[np.int64]:
        plan = Plan([Selection(segment)], 10, 1.0, {"ef": ef}, flags)
        return np.reshape(searcher.run_many(plan, 10, queries, np.arange(len(queries), dtype=np.int32))[0], (-1, 10))

    return search, searcher


def curves(data: Dataset, searches: Sequence[Search]) -> list[list[Point]]:
    """The least processor time of a query, by recall. The searches take turns, so that a busy spell slows them all."""

    def recalls(search: Search) -> list[Point]:
        return sweep(EFFORTS, lambda ef: Point(ef, data.recall(search(ef, data.queries).tolist(), 10), 0), RECALLS[-1])

    lines = [recalls(search) for search in searches]
    least: dict[tuple[Search, object], float] = {}
    for _ in range(ROUNDS):
        for search, line in zip(searches, lines, strict=True):
            for point in line:
                start = time.thread_time()
                search(point.setting, data.queries)
                taken = (time.thread_time() - start) / len(data.queries)
                least[search, point.setting] = min(taken, least.get((search, point.setting), taken))
    return [
        [Point(point.setting, point.recall, least[search, point.setting]) for point in line]
        for search, line in zip(searches, lines, strict=True)
    ]


def _distances(data: Dataset, segment: Segment, flags: int, line: list[Point]) -> list[Point]:
    """The same points, with the distances that a query computes in place of its `seconds`."""
    search, searcher = ours(data, segment, flags)
    counted = []
    for point in line:
        searcher.query.scored = 0
        search(point.setting, data.queries)
        counted.append(Point(point.setting, point.recall, searcher.query.scored / len(data.queries)))
    return counted


def finger(url: str, sets: Iterable[Dataset]) -> None:
    """The same graph with FINGER and without, on the four-bit codes where it has them."""
    rows = []
    for data in sets:
        kept = "records" in build(data).arrays
        segment = build(data, finger=True)
        ways = (0, NO_FINGER, NO_CODES, NO_CODES | NO_FINGER)
        on, off, float_on, float_off = curves(data, [ours(data, segment, flags)[0] for flags in ways])
        on_count, off_count = _distances(data, segment, 0, on), _distances(data, segment, NO_FINGER, off)
        codes = "four bits" if "nibbles" in segment.arrays else "bytes"
        for recall in RECALLS:
            plain, screened = (1e6 * time_at(points, recall) for points in (off, on))
            gone = 1 - time_at(on_count, recall) / time_at(off_count, recall)
            saved = 1 - time_at(float_on, recall) / time_at(float_off, recall)
            rows.append(
                (data.name, codes, recall, f"{gone:.0%}", plain, screened, plain / screened, f"{saved:.0%}", kept)
            )
    header = ("data", "codes", "recall", "distances gone", "kernel without, µs", "with, µs", "ratio")
    harness.report("FINGER", (*header, "time saved on float32", "kept by default"), rows)


def _hnswlib(data: Dataset) -> Search:
    import hnswlib

    peer = hnswlib.Index(data.metric, data.rows.shape[1])
    peer.init_index(len(data.rows), M=16, ef_construction=200)
    peer.add_items(data.rows)

    def search(ef: int, queries: Matrix) -> NDArray[np.int64]:
        peer.set_ef(ef)
        return peer.knn_query(queries, 10, 1)[0]

    return search


def _symphony(data: Dataset, bits: int) -> Search:
    """SymphonyQG (Gou and others, 2025) at its defaults, with vectors of this many bits a dimension."""
    from rabitqlib import SymqgIndex

    peer = SymqgIndex(data.rows.shape[1], nbits=bits, metric=data.metric, seed=0)
    peer.add(data.rows)
    return lambda ef, queries: peer.search(queries, 10, ef_search=ef, num_threads=1)[0]


def _against(title: str, sets: Iterable[Dataset], peers: dict[str, Callable[[Dataset], Search]]) -> None:
    rows = []
    for data in sets:
        mine, *others = curves(data, [ours(data, build(data))[0], *(make(data) for make in peers.values())])
        for name, line in zip(peers, others, strict=True):
            for recall in RECALLS:
                theirs, own = (1e6 * time_at(points, recall) for points in (line, mine))
                rows.append((data.name, name, recall, theirs, own, theirs / own))
    harness.report(title, ("data", "peer", "recall", "peer, µs", "pgvec, µs", "ratio"), rows)


def against_hnswlib(url: str, sets: Iterable[Dataset]) -> None:
    _against("The kernel against hnswlib", sets, {"hnswlib": _hnswlib})


def against_symphony(url: str, sets: Iterable[Dataset]) -> None:
    peers = {"float32": partial(_symphony, bits=32), "8 bits": partial(_symphony, bits=8)}
    _against("The kernel against SymphonyQG", sets, peers)
