"""Writing to an indexed table: against one with no vector index, against pgvector, and with searches meanwhile."""

import multiprocessing
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from pgvector import Vector

from benchmarks import harness, upkeep
from benchmarks.datasets import Dataset, Matrix, exact
from benchmarks.harness import Connection
from benchmarks.queries import our_curve, peer_curve
from pgvec_py.psycopg import as_vector, copy_vectors, searcher

WRITTEN = 20_000
RATE, PACED = 200, 3000  # inserts a second beside the queries, and how many
WATCHED, SLOW_SECONDS = 60_000, 0.025  # inserts among which the slow ones are counted, and what is slow
TURN = 100  # inserts into one table before the other's turn: far too few for the worker to find the table quiet


def _session(url: str) -> Connection:
    db = harness.connect(url)
    db.execute("SET synchronous_commit = off")
    return db


def _insert(db: Connection, table: str, rows: Matrix, first: int, rate: float | None = None) -> list[float]:
    adapt, cursor, taken = Vector if table.startswith("peer") else as_vector, db.cursor(), []
    begun = time.perf_counter()
    for i, row in enumerate(rows):
        if rate:
            time.sleep(max(0.0, begun + i / rate - time.perf_counter()))
        start = time.perf_counter()
        cursor.execute(f"INSERT INTO {table} VALUES (%b::bigint, 0, %b)", [first + i, adapt(row)], prepare=True)
        taken.append(time.perf_counter() - start)
    return taken


def insert(url: str, table: str, rows: Matrix, first: int, rate: float | None = None) -> list[float]:
    """One transaction for each row, on a new connection. Returns the seconds that each took."""
    with _session(url) as db:
        return _insert(db, table, rows, first, rate)


def _copy(db: Connection, table: str, rows: Matrix, first: int) -> float:
    return harness.seconds(lambda: copy_vectors(db, table, "v", rows, {"id": range(first, first + len(rows))}))


def _shuffled(data: Dataset) -> Matrix:
    return np.random.default_rng(0).permutation(data.rows)


def _prepare(db: Connection, rows: Matrix, metric: str) -> None:
    """Makes the tables `indexed` and `bare`, which differ only in the vector index."""
    for table in ("indexed", "bare"):
        db.execute(f"DROP TABLE IF EXISTS {table}")
        harness.load_table(db, table, "real[]", rows)
    harness.build_ours(db, "indexed", metric)
    _rest(db)


def _rest(db: Connection) -> None:
    """Gets done what would otherwise run beside the next measurement."""
    upkeep.settle(db)
    db.execute("VACUUM ANALYZE pgvec._chunks")
    db.execute("CHECKPOINT")


def _in_turns(url: str, db: Connection, base: Matrix, rows: Matrix, metric: str) -> tuple[list[float], list[float]]:
    """The times of inserts into a bare and an indexed table by turns. Drift cancels, but the worker slows both."""
    _prepare(db, base, metric)
    bare, indexed = [], []
    with _session(url) as one, _session(url) as other:
        for start in range(0, len(rows), TURN):
            bare += _insert(one, "bare", rows[start : start + TURN], len(base) + start)
            indexed += _insert(other, "indexed", rows[start : start + TURN], len(base) + start)
    db.execute("DROP TABLE bare, indexed")
    return bare, indexed


def _apart(url: str, db: Connection, base: Matrix, rows: Matrix, metric: str) -> tuple[list[float], list[float]]:
    """Likewise with the indexed table at full speed. The bare one gets half before and half after, with no worker."""
    _prepare(db, base, metric)
    half = len(rows) // 2
    bare = insert(url, "bare", rows[:half], len(base))
    indexed = insert(url, "indexed", rows, len(base))
    db.execute("DROP TABLE indexed")
    _rest(db)
    bare += insert(url, "bare", rows[half:], len(base) + half)
    db.execute("DROP TABLE bare")
    return bare, indexed


def _against_bare(title: str, url: str, sets: Iterable[Dataset], count: int, unused: int = 0) -> None:
    """Inserts `count` rows of each set into tables that hold the others, bar `unused` ones."""
    db, results = harness.connect(url), []
    for data in sets:
        base, rows = np.split(_shuffled(data)[: len(data.rows) - unused], [-count])
        for order, run in {"in turns": _in_turns, "apart": _apart}.items():
            bare, indexed = map(np.array, run(url, db, base, rows, data.metric))
            for table, taken in {"no vector index": bare, "pgvec": indexed}.items():
                usual = 1e6 * taken.mean(), taken.mean() / bare.mean(), 1e6 * np.median(taken)
                slowest = 1e3 * np.quantile(taken, 0.999), 1e3 * taken.max(), (taken > SLOW_SECONDS).sum()
                results.append((data.name, order, table, *usual, *slowest))
    header = ("data", "order", "table", "mean, µs", "ratio", "median, µs", "99.9th percentile, ms", "longest, ms")
    harness.report(title, (*header, f"over {1e3 * SLOW_SECONDS:.0f} ms, of {count:,}"), results)


def inserts(url: str, sets: Iterable[Dataset]) -> None:
    """The inserts that `run` times against pgvector."""
    _against_bare("Single-row inserts", url, sets, WRITTEN, unused=WRITTEN)


def slow_inserts(url: str, sets: Iterable[Dataset]) -> None:
    _against_bare("Slow inserts", url, sets, WATCHED)


def _beside(url: str, table: str, ask: harness.Ask, data: Dataset, rows: Matrix) -> list[float]:
    """The mean and the 99th percentile of query times, in microseconds, while another process inserts."""
    writer = multiprocessing.Process(target=insert, args=(url, table, rows, len(data.rows), RATE))
    writer.start()
    taken: list[float] = []
    while writer.is_alive():
        taken += [harness.seconds(lambda query=query: ask(query)) for query in data.queries[len(taken) % 1000 :][:50]]
    return [1e6 * float(np.mean(taken)), 1e6 * float(np.quantile(taken, 0.99))]


def _writes(url: str, db: Connection, whole: Dataset) -> list[tuple[Any, ...]]:
    """Each step follows the last with no pause, so the COPY meets whatever upkeep the inserts set off."""
    base, paced, single, copied = np.split(_shuffled(whole), [-2 * WRITTEN - PACED, -2 * WRITTEN, -WRITTEN])
    data = replace(whole, name=f"{whole.name}_written", rows=base, truth=exact(base, whole.queries))
    harness.load_tables(db, data.name, base, fresh=True)
    ours, peer = harness.ensure_indexes(db, data)
    ef = our_curve(db, data, ours, 0.95)[-1].setting
    peer_curve(db, data, peer, 0.95)  # which leaves hnsw.ef_search set
    asks = {peer: harness.ask_peer(db, peer, data.metric), ours: searcher(db, f"{ours}_idx", options={"ef": ef})}
    figures = []
    for table, ask in asks.items():
        queries = _beside(url, table, ask, data, paced)
        inserting = sum(insert(url, table, single, len(base) + PACED))
        copying = _copy(db, table, copied, len(whole.rows) - WRITTEN)
        waiting = upkeep.until_indexed(db, table) if table == ours else 0.0
        figures.append([*queries, inserting, copying, copying + waiting])
        db.execute(f"DROP TABLE {table}")
    names = [f"query beside {RATE} inserts a second, {what}, µs" for what in ("mean", "99th percentile")]
    names += [f"{WRITTEN:,} single-row inserts, s", f"COPY of {WRITTEN:,} rows, s", "and until nothing is pending, s"]
    return [(whole.name, name, theirs, mine, theirs / mine) for name, theirs, mine in zip(names, *figures, strict=True)]


def run(url: str, sets: Iterable[Dataset]) -> None:
    db = harness.connect(url)
    rows = [row for data in sets for row in _writes(url, db, data)]
    harness.report("Writes", ("data", "", "pgvector", "pgvec", "ratio"), rows)


def copies(url: str, sets: Iterable[Dataset]) -> None:
    """The inserts and the COPY of `run`, against a table with no vector index, which is far quicker to wait for."""
    db, results = harness.connect(url), []
    for data in sets:
        base, single, copied = np.split(_shuffled(data), [-2 * WRITTEN, -WRITTEN])
        _prepare(db, base, data.metric)
        taken = []
        for table in ("bare", "indexed"):
            insert(url, table, single, len(base))
            taken.append(_copy(db, table, copied, len(base) + WRITTEN))
        bare, indexed = taken
        results.append((data.name, bare, indexed, indexed / bare, indexed + upkeep.until_indexed(db, "indexed")))
        db.execute("DROP TABLE bare, indexed")
    header = ("data", "no vector index, s", "pgvec, s", "ratio", "and until nothing is pending, s")
    harness.report(f"COPY of {WRITTEN:,} rows", header, results)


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
