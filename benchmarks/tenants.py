"""A table for each tenant: what searching them all costs one connection."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import psycopg

from benchmarks import footprint, harness, upkeep
from benchmarks.datasets import Dataset, Matrix
from benchmarks.harness import Connection
from pgvec_py.psycopg import copy_vectors

TABLES, ROWS, DIMS = 500, 300, 768
LAPS = 3


def _descriptors(db: Connection) -> tuple[int, int]:
    """How many files the backend has open, and how many of those are pgvec's cache files."""
    targets = []
    for link in Path(f"/proc/{db.info.backend_pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(str(link.readlink()))
    return len(targets), sum(harness.CACHE_FOLDER in target for target in targets)


def _search_all(url: str, query: Matrix) -> tuple[float, int, int, float]:
    """A new connection's most private MB and descriptors after any lap, and its last lap's µs a search."""
    with psycopg.connect(url, autocommit=True) as db:

        def lap() -> None:
            for number in range(TABLES):
                db.execute("SELECT * FROM pgvec.search(%s, %s::bytea)", [f"tenant{number}_idx", query.tobytes()])

        laps = [(harness.seconds(lap), footprint.private_megabytes(db), *_descriptors(db)) for _ in range(LAPS)]
    taken, memory, descriptors, cached = zip(*laps, strict=True)
    return max(memory), max(descriptors), max(cached), 1e6 * taken[-1] / TABLES


def run(url: str, sets: Iterable[Dataset]) -> None:
    """Each table is indexed while empty, and then given a few random rows."""
    rows, results = np.random.default_rng(0).standard_normal((ROWS, DIMS), np.float32), []
    with harness.connect(url) as db:
        db.execute("SET synchronous_commit = off")
        for number in range(TABLES):
            table = f"tenant{number}"
            db.execute(f"CREATE TABLE {table} (id bigint PRIMARY KEY, v real[] STORAGE PLAIN)")
            db.execute("SELECT pgvec.create_index(%s, 'v', name => %s, dims => %s)", [table, f"{table}_idx", DIMS])
            copy_vectors(db, table, "v", rows, {"id": range(ROWS)})

        def look(label: str) -> None:
            pending = db.execute("SELECT sum(pending) FROM pgvec.indexes").fetchall()[0][0]
            results.append((label, pending, *_search_all(url, rows[0])))

        look("right after loading")
        upkeep.settle(db)
        look("once the worker has left")
    header = ("", "pending", "private MB", "descriptors", "of those, cache files", "µs a search")
    harness.report(f"A connection that searches {TABLES} small tables", header, results)
