"""Writing to an indexed table, against pgvector; and searching meanwhile."""

import multiprocessing
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from pgvector import Vector

from benchmarks import harness
from benchmarks.datasets import Dataset, Matrix, exact
from benchmarks.queries import our_curve, peer_curve
from pgvec_py.psycopg import as_vector, copy_vectors, searcher

WRITTEN = 20_000
RATE, PACED = 200, 3000  # inserts a second beside the queries, and how many


def insert(url: str, table: str, rows: Matrix, first: int, rate: float | None = None) -> list[float]:
    """One transaction for each row. Returns the seconds that each took."""
    with harness.connect(url) as db:
        db.execute("SET synchronous_commit = off")
        adapt, cursor, taken = Vector if table.startswith("peer") else as_vector, db.cursor(), []
        begun = time.perf_counter()
        for i, row in enumerate(rows):
            if rate:
                time.sleep(max(0.0, begun + i / rate - time.perf_counter()))
            start = time.perf_counter()
            cursor.execute(f"INSERT INTO {table} VALUES (%b::bigint, 0, %b)", [first + i, adapt(row)], prepare=True)
            taken.append(time.perf_counter() - start)
    return taken


def _beside(url: str, table: str, ask: harness.Ask, data: Dataset, rows: Matrix) -> list[float]:
    """The mean and the 99th percentile of query times, in microseconds, while another process inserts."""
    writer = multiprocessing.Process(target=insert, args=(url, table, rows, len(data.rows), RATE))
    writer.start()
    taken: list[float] = []
    while writer.is_alive():
        taken += [harness.seconds(lambda query=query: ask(query)) for query in data.queries[len(taken) % 1000 :][:50]]
    return [1e6 * float(np.mean(taken)), 1e6 * float(np.quantile(taken, 0.99))]


def _writes(url: str, db: Any, whole: Dataset) -> list[tuple[Any, ...]]:
    rows = np.random.default_rng(0).permutation(whole.rows)
    base, paced, single, copied = np.split(rows, [-2 * WRITTEN - PACED, -2 * WRITTEN, -WRITTEN])
    data = replace(whole, name=f"{whole.name}_written", rows=base, truth=exact(base, whole.queries))
    harness.load_tables(db, data.name, base, fresh=True)
    ours, peer = harness.ensure_indexes(db, data)
    ef = our_curve(db, data, ours, 0.95)[-1].setting
    peer_curve(db, data, peer, 0.95)  # which leaves hnsw.ef_search set
    asks = {peer: harness.ask_peer(db, peer, data.metric), ours: searcher(db, f"{ours}_idx", options={"ef": ef})}
    figures = []
    for table, ask in asks.items():
        keys = {"id": range(len(rows) - WRITTEN, len(rows))}
        figures.append(
            [
                *_beside(url, table, ask, data, paced),
                sum(insert(url, table, single, len(base) + PACED)),
                harness.seconds(lambda table=table, keys=keys: copy_vectors(db, table, "v", copied, keys)),
            ]
        )
        db.execute(f"DROP TABLE {table}")
    db.execute(
        f"CREATE TABLE {ours} (id bigint PRIMARY KEY, tag int, v real[] STORAGE PLAIN); CREATE INDEX ON {ours} (tag)"
    )
    bare = [
        "",
        "",
        sum(insert(url, ours, single, 0)),
        harness.seconds(lambda: copy_vectors(db, ours, "v", copied, keys)),
    ]
    db.execute(f"DROP TABLE {ours}")
    names = [f"query beside {RATE} inserts a second, {what}, µs" for what in ("mean", "99th percentile")]
    names += [f"{WRITTEN:,} single-row inserts, s", f"COPY of {WRITTEN:,} rows, s"]
    table_rows = zip(names, *figures, bare, strict=True)
    return [(whole.name, name, theirs, mine, theirs / mine, floor) for name, theirs, mine, floor in table_rows]


def run(url: str, sets: Iterable[Dataset]) -> None:
    db = harness.connect(url)
    rows = [row for data in sets for row in _writes(url, db, data)]
    harness.report("Writes", ("data", "", "pgvector", "pgvec", "ratio", "real[] with no vector index"), rows)


def stalls(url: str, sets: Iterable[Dataset]) -> None:
    """Grows a table by nearly half, a row at a time, which takes it through a merge of the whole index."""
    db, rows = harness.connect(url), []
    for data in sets:
        db.execute("DROP TABLE IF EXISTS grown")
        db.execute(
            f"CREATE TABLE grown AS TABLE {harness.ensure_ours(db, data)}; ALTER TABLE grown ADD PRIMARY KEY (id)"
        )
        harness.build_ours(db, "grown", data.metric)
        more = data.rows[: len(data.rows) * 3 // 10]
        more = more + np.random.default_rng(0).normal(0, more.std() / 2, more.shape).astype(np.float32)
        taken = insert(url, "grown", more, len(data.rows))
        taken += insert(url, "grown", more[::2] * 1.1, 2 * len(data.rows), rate=2500)
        sql = (
            "SELECT count(*), max(rows) FROM pgvec._segments s JOIN pgvec._indexes i ON i.id = s.index_id"
            " WHERE i.name = 'grown_idx' AND rows > 0"
        )
        rows.append(
            (data.name, f"{len(taken):,}", 1e6 * float(np.mean(taken)), max(taken), *db.execute(sql).fetchall()[0])
        )
        db.execute("DROP TABLE grown")
    harness.report(
        "Stalls", ("data", "inserts", "mean, µs", "longest, s", "segments after", "rows of the largest"), rows
    )
