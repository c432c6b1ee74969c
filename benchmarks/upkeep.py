"""Watches the background worker, and measures the state in which it leaves a table that has gone quiet."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.datasets import Dataset, Matrix
from benchmarks.harness import Connection
from pgvec_py.psycopg import as_vector, copy_vectors

WORKER = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pgvec worker' AND datname = current_database()"
POLL_SECONDS = 0.1
ABSENT_SECONDS = 2.0  # a worker that was asked for shows within this
PATIENCE_SECONDS = 300.0
QUIET_ROWS, QUIET_SECONDS = 100_000, 60.0
HELD_ROWS = 2000  # of a transaction that stays open


def worker(db: Connection) -> int | None:
    """The process id of the database's worker, if it has one now."""
    found = db.execute(WORKER).fetchone()
    return found[0] if found else None


def settle(db: Connection, limit: float = PATIENCE_SECONDS) -> float:
    """Waits for the worker to leave, and returns the seconds until it did; NaN if it is still there at the limit."""
    start = seen = time.perf_counter()
    while (now := time.perf_counter()) - seen < ABSENT_SECONDS:
        if now - start > limit:
            return float("nan")
        if worker(db):
            seen = now
        time.sleep(POLL_SECONDS)
    return seen - start


def state(db: Connection, table: str) -> tuple[int, int]:
    """The pending rows and the segments of the index `<table>_idx`."""
    return db.execute("SELECT pending, segments FROM pgvec.indexes WHERE name = %s", [f"{table}_idx"]).fetchall()[0]


def until_indexed(db: Connection, table: str) -> float:
    """Waits until nothing is pending, and returns the seconds that took; NaN if it never happens."""
    start = time.perf_counter()
    while state(db, table)[0]:
        if time.perf_counter() - start > PATIENCE_SECONDS:
            return float("nan")
        time.sleep(POLL_SECONDS)
    return time.perf_counter() - start


def _copy(db: Connection, rows: Matrix, first: int = 0) -> None:
    copy_vectors(db, "quiet", "v", rows, {"id": range(first, first + len(rows))})


def _in_one_copy(url: str, db: Connection, rows: Matrix) -> None:
    _copy(db, rows)


def _in_batches(url: str, db: Connection, rows: Matrix) -> None:
    for first in range(0, len(rows), 500):
        _copy(db, rows[first : first + 500], first)


def _row_by_row(url: str, db: Connection, rows: Matrix) -> None:
    for key, row in enumerate(rows):
        db.execute("INSERT INTO quiet VALUES (%b::bigint, %b)", [key, as_vector(row)], prepare=True)


def _beside_an_open_transaction(url: str, db: Connection, rows: Matrix) -> None:
    with harness.connect(url) as other, other.transaction():
        _copy(other, rows[:HELD_ROWS])
        _copy(db, rows[HELD_ROWS:], HELD_ROWS)


def _left_after(
    url: str, write: Callable[[str, Connection, Matrix], None], rows: Matrix, metric: str
) -> tuple[Any, ...]:
    """Fills a table that was indexed while empty. Nothing reads the table or its index until the wait is over."""
    with harness.connect(url) as db:
        db.execute("SET synchronous_commit = off")
        db.execute("CREATE TABLE quiet (id bigint PRIMARY KEY, v real[] STORAGE EXTERNAL)")
        sql = "SELECT pgvec.create_index('quiet', 'v', metric => %s, name => 'quiet_idx', dims => %s)"
        db.execute(sql, [metric, rows.shape[1]])
        writing = harness.seconds(lambda: write(url, db, rows))
        figures = writing, settle(db, QUIET_SECONDS), *state(db, "quiet")
        db.execute("DROP TABLE quiet")
        settle(db)
    return f"{len(rows):,} × {rows.shape[1]}", *figures


def quiet(url: str, sets: Iterable[Dataset]) -> None:
    """Writes a table in several ways, and looks at its index a minute after, or as soon as the worker has left."""
    ways = {"one COPY": _in_one_copy, "500 rows a transaction": _in_batches, "a row a transaction": _row_by_row}
    results = [
        (data.name, label, *_left_after(url, write, data.rows[:QUIET_ROWS], data.metric))
        for data in sets
        for label, write in ways.items()
    ]
    # So wide that the backlog is more than a connection will hold.
    rng = np.random.default_rng(0)
    wide = rng.standard_normal((QUIET_ROWS, 32), np.float32) @ rng.standard_normal((32, 768), np.float32)
    figures = _left_after(url, _beside_an_open_transaction, wide, "cosine")
    results.append(("synthetic", "one COPY, beside an open transaction", *figures))
    header = ("data", "written by", "rows", "writing, s", "until the worker left, s", "pending", "segments")
    harness.report("A quiet table", header, results)
