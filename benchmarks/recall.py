"""What asking for a recall delivers, on rows that come in groups and on queries that are unlike the rows too."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
import psycopg

from benchmarks import harness
from benchmarks.datasets import Dataset
from benchmarks.harness import Point, measure, sweep, time_at
from pgvec_py.core.methods import METHODS
from pgvec_py.psycopg import search_batch, searcher

TARGETS = (0.9, 0.95, 0.99)
KS = (1, 10, 50, 100, 1000)
TIMED_QUERIES = 400
DEEPEST_QUERIES = 100  # for the greatest k, where each has a thousand hits to miss


def run(url: str, sets: Iterable[Dataset]) -> None:
    db, delivered, timed = harness.connect(url), [], []
    for data in sets:
        table = harness.load_tables(db, data.name, data.rows)[0]
        for method in ("ivf", "hnsw"):
            harness.build_ours(db, table, data.metric, method)
            cells = [" ".join(f"{_recalls(db, data, table, k, target).mean():.3f}" for target in TARGETS) for k in KS]
            delivered.append((data.name, method, *cells))
            timed.append((data.name, method, *_against_fixed_effort(db, data, table, method)))
    harness.report("Recall delivered for 0.9, 0.95 and 0.99", ("data", "method", *(f"k = {k}" for k in KS)), delivered)
    header = "data", "method", "under half, %", "default, µs", "least fixed effort, µs", "ratio"
    harness.report("A default search", header, timed)


def _recalls(db: psycopg.Connection[Any], data: Dataset, table: str, k: int, target: float) -> Any:
    queries = data.queries[: DEEPEST_QUERIES if k == KS[-1] else None]
    return data.recalls(search_batch(db, f"{table}_idx", queries, k, recall=target)[0].tolist(), k)


def _against_fixed_effort(db: psycopg.Connection[Any], data: Dataset, table: str, method: str) -> tuple[float, ...]:
    """The share of default searches that lose half of their hits, and their time against the least that would do."""
    option, least = METHODS[method].effort, METHODS[method].least_effort or 10

    def point(effort: int) -> Point:
        return measure(data, searcher(db, f"{table}_idx", options={option: effort}), effort, count=TIMED_QUERIES)

    fixed = time_at(sweep((round(least * 1.5**step) for step in count()), point, 0.95), 0.95)
    default = measure(data, searcher(db, f"{table}_idx"), count=TIMED_QUERIES).seconds
    return 100 * float(np.mean(_recalls(db, data, table, 10, 0.95) < 0.5)), 1e6 * default, 1e6 * fixed, default / fixed
