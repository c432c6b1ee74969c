"""Replaces an index's rows over and over, with no manual upkeep: its queries and its size, against a fresh index."""

import statistics
from collections.abc import Iterable

import numpy as np

from benchmarks import harness, upkeep
from benchmarks.datasets import Dataset
from benchmarks.harness import Connection
from pgvec_py.psycopg import copy_vectors, searcher

ROUNDS = 20
TRANSACTION_ROWS = 500
TABLES = """SELECT sum(pg_total_relation_size(oid))::float8 / 2 ^ 20 FROM pg_class
    WHERE relnamespace = 'pgvec'::regnamespace AND relkind = 'r'"""
STATE = "SELECT segments, pending, dead_rows, bytes / 2 ^ 20 FROM pgvec.indexes WHERE name = 'churned_idx'"


def _megabytes(db: Connection) -> float:
    """The size of all of pgvec's tables, with their indexes. The server has no other pgvec index."""
    return db.execute(TABLES, prepare=True).fetchall()[0][0]


def _queries(data: Dataset, search: harness.Ask) -> tuple[float, float, float]:
    """The recall, and the µs a query in the first pass over the queries and in the quicker of two more."""
    answers: list[list[int]] = []

    def ask_all() -> None:
        answers[:] = ([key % len(data.rows) for key, _ in search(query)] for query in data.queries)

    first = harness.seconds(ask_all)
    recall = data.recall(answers, 10)
    later = min(harness.seconds(ask_all) for _ in range(2))
    return recall, 1e6 * first / len(answers), 1e6 * later / len(answers)


def _replace_a_tenth(db: Connection, data: Dataset, keys: np.ndarray, rng: np.random.Generator) -> list[float]:
    """Deletes rows and adds their vectors under new keys, so the exact answers stay. Returns each commit's size."""
    chosen, sizes = rng.choice(len(keys), len(keys) // 10, replace=False), []
    for some in np.array_split(chosen, max(1, len(chosen) // TRANSACTION_ROWS)):
        with db.transaction():
            db.execute("DELETE FROM churned WHERE id = ANY (%s)", [keys[some].tolist()])
            keys[some] += len(keys)
            copy_vectors(db, "churned", "v", data.rows[some], {"id": keys[some].tolist()})
        sizes.append(_megabytes(db))
    return sizes


def _churn(db: Connection, data: Dataset) -> None:
    keys, rng = np.arange(len(data.rows)), np.random.default_rng(0)
    db.execute("CREATE TABLE churned (id bigint PRIMARY KEY, v real[])")
    copy_vectors(db, "churned", "v", data.rows, {"id": keys.tolist()})
    harness.build_ours(db, "churned", data.metric, "auto")
    search, looks, sizes = searcher(db, "churned_idx"), {}, []

    def look(label: object) -> None:
        looks[label] = (*_queries(data, search), _megabytes(db), *db.execute(STATE).fetchall()[0])

    upkeep.settle(db)
    look("fresh")
    for number in range(1, ROUNDS + 1):
        sizes += _replace_a_tenth(db, data, keys, rng)
        look(number)
    upkeep.settle(db)
    look("settled")
    harness.build_ours(db, "churned", data.metric, "auto")
    upkeep.settle(db)
    look("fresh again")
    db.execute("DROP TABLE churned")

    header = ("round", "recall", "first pass, µs", "later, µs", "pgvec's tables, MB", "segments", "pending")
    rows = [(label, f"{recall:.3f}", *rest) for label, (recall, *rest) in looks.items()]
    harness.report(f"Churn by round, {data.name}", (*header, "dead rows", "index MB"), rows)

    fresh_recall, _, fresh_time, fresh_size, *_ = looks["fresh"]
    fresh_time = min(fresh_time, looks["fresh again"][2])  # so that drift cannot flatter the rounds
    recalls, firsts, laters, round_sizes, *_ = zip(*(looks[number] for number in range(1, ROUNDS + 1)), strict=True)
    measures = {
        "a query, µs": (fresh_time, laters),
        "in the first pass after a round, µs": (fresh_time, firsts),
        "pgvec's tables, MB": (fresh_size, [*sizes, *round_sizes]),
    }
    summary: list[tuple[object, ...]] = [("recall", fresh_recall, statistics.median(recalls), "", min(recalls), "")]
    for name, (fresh, values) in measures.items():
        typical, worst = statistics.median(values), max(values)
        summary.append((name, fresh, typical, typical / fresh, worst, worst / fresh))
    harness.report(f"Churn, {data.name}", ("", "fresh", "median", "ratio", "worst", "ratio"), summary)


def run(url: str, sets: Iterable[Dataset]) -> None:
    for data in sets:
        with harness.connect(url) as db:
            db.execute("VACUUM FULL")  # or an earlier data set's pages would count as the fresh index's
            _churn(db, data)
