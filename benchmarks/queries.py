"""HNSW against pgvector's: builds, single queries, many clients, and a small table."""

import re
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.datasets import Dataset, exact
from benchmarks.harness import EFFORTS, Point, measure, sweep, time_at
from pgvec_py.psycopg import searcher


def builds(url: str, sets: Iterable[Dataset]) -> None:
    db, rows = harness.connect(url), []
    for data in sets:
        ours, peer = harness.load_tables(db, data.name, data.rows)
        harness.prewarm(db, ours, peer)
        theirs, mine = harness.build_peer(db, peer, data.metric), harness.build_ours(db, ours, data.metric)
        rows.append((data.name, theirs, mine, theirs / mine))
    harness.report("HNSW builds", ("data", "pgvector, s", "pgvec, s", "ratio"), rows)


def our_curve(db: Any, data: Dataset, table: str, until: float, k: int = 10, **options: Any) -> list[Point]:
    def point(ef: int) -> Point:
        return measure(data, searcher(db, f"{table}_idx", k, options={"ef": ef, **options}), ef, k)

    return sweep((ef for ef in (1, 2, 4, 7, *EFFORTS) if ef >= k), point, until)


def peer_curve(db: Any, data: Dataset, table: str, until: float, k: int = 10, count: int = 1000) -> list[Point]:
    def point(ef: int) -> Point:
        db.execute(f"SET hnsw.ef_search = {ef}")
        return measure(data, harness.ask_peer(db, table, data.metric, k), ef, k, count)

    return sweep((ef for ef in EFFORTS if ef >= k), point, until)


def curves(url: str, sets: Iterable[Dataset]) -> None:
    db, rows, panels = harness.connect(url), [], {}
    for data in sets:
        ours, peer = harness.ensure_indexes(db, data)
        lines = panels[data.name] = {
            "pgvec": our_curve(db, data, ours, 0.995),
            "pgvector": peer_curve(db, data, peer, 0.99),
        }
        by_array = [measure(data, harness.ask_ours(db, ours, p.setting), p.setting) for p in lines["pgvec"]]
        asks = {p.setting: searcher(db, f"{ours}_idx", options={"ef": p.setting}) for p in lines["pgvec"]}
        busy = [harness.measure_busy(url, data, ask, ef) for ef, ask in asks.items()]
        for recall in (0.9, 0.95, 0.99):
            theirs, *mine = (
                1e6 * time_at(line, recall) for line in (lines["pgvector"], lines["pgvec"], by_array, busy)
            )
            rows.append((data.name, recall, theirs, *(cell for taken in mine for cell in (taken, theirs / taken))))
    ways = ("pgvec, µs", "ratio", "as real[], µs", "ratio", "after a commit, µs", "ratio")
    header = "data", "recall", "pgvector, µs", *ways
    harness.report("HNSW queries", header, rows)
    harness.plot("HNSW queries", panels)


def throughput(url: str, sets: Iterable[Dataset]) -> None:
    """Each side runs with the least `ef` of the ladder that reaches recall 0.95."""
    db, rows = harness.connect(url), []
    pgbench = Path(db.execute("SELECT setting FROM pg_config WHERE name = 'BINDIR'").fetchall()[0][0], "pgbench")

    def rate(sql: str, clients: int) -> float:
        with tempfile.NamedTemporaryFile("w") as script:
            print(f"\\set i random(0, 999)\n{sql}", file=script, flush=True)
            command = [pgbench, *f"-n -M prepared -T 8 -j 2 -c {clients} -f".split(), script.name, url]
            output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return float(re.findall(r"tps = ([\d.]+)", output)[0])

    for data in sets:
        ours, peer = harness.ensure_indexes(db, data)
        harness.load_queries(db, data)
        for k in (10, 100):
            mine, theirs = our_curve(db, data, ours, 0.95, k)[-1], peer_curve(db, data, peer, 0.95, k)[-1]
            db.execute(f"ALTER ROLE CURRENT_USER SET hnsw.ef_search = {theirs.setting}")
            our_sql = f"""SELECT hit.* FROM queries q,
                pgvec.search('{ours}_idx', q.ours, k => {k}, options => '{{"ef": {mine.setting}}}') hit
                    WHERE q.id = :i"""
            peer_sql = f"""SELECT id, v {harness.OPERATORS[data.metric]} (SELECT peer FROM queries
                WHERE id = :i) AS distance
                FROM {peer} ORDER BY distance LIMIT {k}"""
            for clients in (2, 32):
                slow, fast = rate(peer_sql, clients), rate(our_sql, clients)
                rows.append((data.name, k, clients, theirs.recall, slow, mine.recall, fast, fast / slow))
    db.execute("ALTER ROLE CURRENT_USER RESET hnsw.ef_search")
    header = "data", "k", "clients", "recall", "pgvector, a second", "recall", "pgvec, a second", "ratio"
    harness.report("Throughput under pgbench", header, rows)


def small(url: str, sets: Iterable[Dataset]) -> None:
    db, rows = harness.connect(url), []
    for whole in sets:
        some = whole.rows[:: len(whole.rows) // 1000][:1000]
        data = replace(whole, name=f"{whole.name}_small", rows=some, truth=exact(some, whole.queries))
        ours, peer = harness.load_tables(db, data.name, data.rows, fresh=True)
        scanned = measure(data, harness.ask_peer(db, peer, data.metric)).seconds
        harness.build_peer(db, peer, data.metric)
        harness.build_ours(db, ours, data.metric, "auto")
        theirs = min(scanned, time_at(peer_curve(db, data, peer, 0.95), 0.95))
        mine = measure(data, searcher(db, f"{ours}_idx"))
        rows.append((whole.name, 1e6 * theirs, 1e6 * mine.seconds, mine.recall, theirs / mine.seconds))
    harness.report("A table of 1,000 rows", ("data", "pgvector at 0.95, µs", "pgvec, µs", "its recall", "ratio"), rows)
