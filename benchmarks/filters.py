"""Filtered searches and bulk searches against pgvector."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from pgvector import Vector

from benchmarks import harness
from benchmarks.datasets import Dataset, Matrix, exact
from benchmarks.harness import EFFORTS, OPERATORS, Point, seconds, sweep, time_at
from benchmarks.queries import peer_curve
from pgvec_py.psycopg import as_vector, search_batch

QUERIES = 200
VALUES = 10  # of the filter's parameter, taken in turn


def _filtered(url: str, db: Any, data: Dataset, tables: tuple[str, str], width: int) -> tuple[Any, ...]:
    """The filter is `width` of the thousand tags, from one of VALUES starts."""
    tags, queries = (
        np.array(db.execute(f"SELECT tag FROM {tables[0]} ORDER BY id").fetchall())[:, 0],
        data.queries[:QUERIES],
    )
    starts = [(1000 - width) * (i % VALUES) // VALUES for i in range(QUERIES)]
    truth = np.empty((QUERIES, 10), np.int64)
    for i, start in enumerate(starts[:VALUES]):
        passing = np.flatnonzero((tags >= start) & (tags < start + width))
        truth[i::VALUES] = passing[exact(data.rows[passing], queries[i::VALUES], 10)]
    cursor = db.cursor(binary=True)

    def asking(sql: str, arguments: Any) -> harness.Ask:
        turn = count()

        def ask(query: Matrix) -> Any:
            start = starts[next(turn) % QUERIES]
            return cursor.execute(sql, arguments(query, start, start + width), prepare=True).fetchall()

        return ask

    def peer(order: str, ef: int) -> Point:
        db.execute(f"SET hnsw.ef_search = {ef}")
        sql = f"""SELECT id, (v {OPERATORS[data.metric]} %b) {order} AS d FROM {tables[1]}
            WHERE tag >= %s AND tag < %s ORDER BY d LIMIT 10"""
        ask = asking(sql, lambda query, low, high: (Vector(query), low, high))
        return harness.measure(data, ask, ef, count=QUERIES, truth=truth)

    ours = asking(
        (
            f"SELECT * FROM pgvec.search('{tables[0]}_idx', %b, filter => 'tag >= $1"
            f" AND tag < $2', params => ARRAY[%s, %s])"
        ),
        lambda query, low, high: (as_vector(query), str(low), str(high)),
    )
    busy = harness.measure_busy(url, data, ours, count=QUERIES, truth=truth)
    quiet = [harness.measure(data, ours, count=QUERIES, truth=truth) for _ in range(3)][-1]
    db.execute(f"CREATE INDEX covering ON {tables[0]} (tag) INCLUDE (id)")
    covered = harness.measure_busy(url, data, ours, count=QUERIES, truth=truth)
    db.execute("DROP INDEX covering")
    # Adding zero keeps the HNSW index out of the plan, so that the B-tree serves it. With half the rows it cannot win.
    best = peer("+ 0", 40).seconds if width < 500 else np.inf
    with db.transaction(force_rollback=True):
        db.execute(f"DROP INDEX {tables[1]}_tag_idx; SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off")
        db.execute("SET LOCAL hnsw.iterative_scan = relaxed_order; SET LOCAL hnsw.max_scan_tuples = 1000000")
        db.execute("SET LOCAL hnsw.scan_mem_multiplier = 16")
        if width * len(tags) > 3_000_000:  # with fewer matches the walk is many times slower than the B-tree
            best = np.fmin(best, time_at(sweep(EFFORTS, lambda ef: peer("", ef), 0.95), 0.95))
    points = quiet, busy, covered
    times = (cell for point in points for cell in (1e6 * point.seconds, best / point.seconds))
    return data.name, f"{width / 10:g}%", min(point.recall for point in points), 1e6 * best, *times


def filtered(url: str, sets: Iterable[Dataset]) -> None:
    db, rows = harness.connect(url), []
    for data in sets:
        tables = harness.ensure_indexes(db, data)
        rows += [_filtered(url, db, data, tables, width) for width in (500, 100, 10, 1)]
    ways = ("pgvec, µs", "ratio", "after a commit, µs", "ratio", "and with INCLUDE (id), µs", "ratio")
    header = "data", "matching", "pgvec's recall", "pgvector, µs", *ways
    harness.report("Filters", header, rows)


def bulk(url: str, sets: Iterable[Dataset]) -> None:
    db, rows = harness.connect(url), []
    for data in sets:
        rows += _bulk(db, data)
    header = "data", "call", "recall", "pgvector, s", "recall", "pgvec, s", "ratio"
    harness.report("Bulk searches", header, rows)


def _bulk(db: Any, data: Dataset) -> list[tuple[Any, ...]]:
    """pgvec runs as it comes; pgvector with the least `ef_search` of the ladder that reaches 0.95."""
    ours, peer = harness.ensure_indexes(db, data)
    harness.load_queries(db, data)
    operator, found = OPERATORS[data.metric], []

    def timed(action: Any) -> float:
        return seconds(lambda: found.append(action()))

    def answers(pairs: Any, sources: Iterable[int]) -> list[list[int]]:
        lists: dict[int, list[int]] = {source: [] for source in sources}
        for source, other, *_ in pairs:
            lists.get(source, []).append(other)
        return list(lists.values())

    theirs = peer_curve(db, data, peer, 0.95)[-1]
    sql = f"""SELECT q.id, t.* FROM queries q,
        LATERAL (SELECT id, v {operator} q.peer AS d FROM {peer} ORDER BY d LIMIT 10) t"""
    slow = min(timed(lambda: db.execute(sql, binary=True).fetchall()) for _ in range(2))
    fast = min(timed(lambda: search_batch(db, f"{ours}_idx", data.queries)) for _ in range(3))
    rows = [(data.name, "search_batch", theirs.recall, slow, data.recall(found[-1][0].tolist(), 10), fast, slow / fast)]

    sources = range(0, len(data.rows), len(data.rows) // 1000)
    stored = replace(data, queries=data.rows[sources], truth=exact(data.rows, data.rows[sources], 6)[:, 1:])
    sql = f"""SELECT a.id, t.* FROM {peer} a,
        LATERAL (SELECT b.id, b.v {operator} a.v AS d FROM {peer} b WHERE b.id <> a.id ORDER BY d LIMIT 5) t"""
    fast = timed(lambda: db.execute(f"SELECT * FROM pgvec.neighbors('{ours}_idx', k => 5)", binary=True).fetchall())
    mine = stored.recall(answers(found[-1], sources), 5)
    for ef in EFFORTS:  # up to pgvec's recall: stored rows are easy queries for both
        db.execute(f"SET hnsw.ef_search = {ef}")
        recall = stored.recall(answers(db.execute(f"{sql} WHERE a.id = ANY (%s)", [list(sources)]), sources), 5)
        if recall >= mine:
            break
    slow = timed(lambda: db.execute(sql, binary=True).fetchall())
    return [*rows, (data.name, "neighbors", recall, slow, mine, fast, slow / fast)]
