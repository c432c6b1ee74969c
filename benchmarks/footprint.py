"""What a connection costs: its first query, its private memory, and the bytes that searches keep hot."""

import json
import re
import statistics
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import psycopg

from benchmarks import harness
from benchmarks.datasets import Dataset
from pgvec_py.psycopg import searcher

# A search reads these for a dozen nodes, as pgvector reads the table for ten; it wanders over all the others.
COLD_ARRAYS = ("vectors", "key_slots")
COLD_BESIDE_NIBBLES = ("codes", "factors")  # for two dozen


def private_megabytes(db: psycopg.Connection[Any]) -> float:
    status = Path(f"/proc/{db.info.backend_pid}/status").read_text()
    return int(re.findall(r"RssAnon:\s+(\d+)", status)[0]) / 1024


def run(url: str, sets: Iterable[Dataset]) -> None:
    db, rows = harness.connect(url), []
    for data in sets:
        ours, peer = harness.ensure_indexes(db, data)
        connecting, first = [], []
        for query in data.queries[:20]:
            start = time.perf_counter()
            with psycopg.connect(url, autocommit=True) as fresh:
                connecting.append(time.perf_counter() - start)
                ask = searcher(fresh, f"{ours}_idx")
                first.append(harness.seconds(lambda ask=ask, query=query: ask(query)))
        with psycopg.connect(url, autocommit=True) as fresh:
            harness.measure(data, searcher(fresh, f"{ours}_idx"))
            memory = private_megabytes(fresh)
        sql = "SELECT header FROM pgvec._segments s JOIN pgvec._indexes i ON i.id = s.index_id WHERE i.name = %s"
        (header,) = db.execute(sql, [f"{ours}_idx"]).fetchall()[0]
        sizes = {name: size / 2**20 for name, (_, size) in json.loads(header)["arrays"].items()}
        cold = COLD_ARRAYS + (COLD_BESIDE_NIBBLES if "nibbles" in sizes else ())
        hot = sum(size for name, size in sizes.items() if name not in cold)
        theirs = db.execute("SELECT pg_relation_size(%s)", [f"{peer}_idx"]).fetchall()[0][0] / 2**20
        connect, query = 1000 * statistics.median(connecting), 1000 * statistics.median(first)
        whole = sum(sizes.values())
        rows.append((data.name, connect, query, query / connect, memory, theirs, whole, hot, hot / theirs))
    header = ("data", "connect, ms", "first query, ms", "ratio", "private MB")
    harness.report("Footprint", (*header, "pgvector's index, MB", "pgvec's, MB", "hot MB", "share"), rows)
