"""The graph kernel on one core, outside PostgreSQL: with and without FINGER, and against hnswlib."""

import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.datasets import Dataset
from benchmarks.harness import EFFORTS, Point, seconds, sweep, time_at
from benchmarks.queries import our_curve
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


def curve(data: Dataset, segment: Segment, flags: int = 0) -> tuple[list[Point], list[Point]]:
    """Points whose `seconds` are the time of a query, and points whose `seconds` are the distances that it computes."""
    searcher, counted = Searcher(data.metric, data.rows.shape[1]), []
    picks = np.arange(len(data.queries), dtype=np.int32)

    def point(ef: int) -> Point:
        plan, searcher.query.scored = Plan([Selection(segment)], 10, 1.0, {"ef": ef}, flags), 0
        recall = data.recall(np.reshape(searcher.run_many(plan, 10, data.queries, picks)[0], (-1, 10)).tolist(), 10)
        counted.append(Point(ef, recall, searcher.query.scored / len(picks)))
        taken = min(seconds(lambda: searcher.run_many(plan, 10, data.queries, picks)) for _ in range(3))
        return Point(ef, recall, taken / len(picks))

    return sweep(EFFORTS, point, RECALLS[-1]), counted


def finger(url: str, sets: Iterable[Dataset]) -> None:
    db, rows = harness.connect(url), []
    for data in sets:
        segment = build(data, finger=True)
        (on, on_count), (off, off_count) = curve(data, segment), curve(data, segment, NO_FINGER)
        float_on, float_off = curve(data, segment, NO_CODES)[0], curve(data, segment, NO_CODES | NO_FINGER)[0]
        table = harness.ensure_ours(db, data)
        kept = db.execute("SELECT finger FROM pgvec.indexes WHERE name = %s", [f"{table}_idx"]).fetchall()[0][0]
        with db.transaction(force_rollback=True):
            harness.build_ours(db, table, data.metric, finger=True)
            sql_on, sql_off = (our_curve(db, data, table, RECALLS[-1], finger=choice) for choice in (True, False))
        for recall in RECALLS:
            plain, screened = (1e6 * time_at(points, recall) for points in (off, on))
            gone = 1 - time_at(on_count, recall) / time_at(off_count, recall)
            saved = 1 - time_at(float_on, recall) / time_at(float_off, recall)
            in_sql = time_at(sql_off, recall) / time_at(sql_on, recall)
            rows.append(
                (data.name, recall, f"{gone:.0%}", plain, screened, plain / screened, in_sql, f"{saved:.0%}", kept)
            )
    header = ("data", "recall", "distances gone", "kernel without, µs", "with, µs", "ratio", "ratio in SQL")
    harness.report("FINGER", (*header, "time saved on float32", "kept by default"), rows)


def against_hnswlib(url: str, sets: Iterable[Dataset]) -> None:
    rows = [row for data in sets for row in _against_hnswlib(data)]
    harness.report("The kernel against hnswlib", ("data", "recall", "hnswlib, µs", "pgvec, µs", "ratio"), rows)


def _against_hnswlib(data: Dataset) -> list[tuple[Any, ...]]:
    import hnswlib

    peer = hnswlib.Index(data.metric, data.rows.shape[1])
    peer.init_index(len(data.rows), M=16, ef_construction=200)
    peer.add_items(data.rows)

    def point(ef: int) -> Point:
        peer.set_ef(ef)
        recall = data.recall(peer.knn_query(data.queries, 10)[0].tolist(), 10)
        return Point(
            ef, recall, min(seconds(lambda: peer.knn_query(data.queries, 10, 1)) for _ in range(3)) / len(data.queries)
        )

    lines = sweep(EFFORTS, point, RECALLS[-1]), curve(data, build(data))[0]
    times = [[1e6 * time_at(line, recall) for line in lines] for recall in RECALLS]
    return [
        (data.name, recall, theirs, mine, theirs / mine) for recall, (theirs, mine) in zip(RECALLS, times, strict=True)
    ]
