"""pgvec alone on a million rows and on ten million, at PostgreSQL's stock `maintenance_work_mem`."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from benchmarks import harness
from benchmarks.datasets import Dataset, Matrix
from benchmarks.footprint import private_megabytes
from benchmarks.servers import scratch_server
from pgvec_py.deploy.cluster import Cluster
from pgvec_py.psycopg import copy_vectors

SIZES = (1_000_000, 10_000_000)
QUERIES = 200
K = 10
TAGS = 100  # so one tag is 1% of the rows
BLOCK = 50_000  # rows that are made at a time
DISK_PER_VALUE = 26  # bytes: the table, the index in its tables and its cache file, and a build's scratch files
LEAST_MEMORY = 512 << 20  # that the server runs in
SAMPLING_SECONDS = 0.02
# At this `wal_level`, loading a new table writes no WAL. The index still does.
SETTINGS = {"maintenance_work_mem": "64MB", "wal_level": "minimal", "max_wal_senders": 0}

Ids = NDArray[np.int64]


class Spliced:
    """Makes any number of rows, each from the first half of one stored vector and the second half of another."""

    def __init__(self, data: Dataset, count: int) -> None:
        random = np.random.default_rng(0)
        self.count = count
        self.halves = [np.ascontiguousarray(half) for half in np.array_split(data.rows, 2, axis=1)]
        self.sources = random.integers(len(data.rows), size=(2, count))
        self.tags = random.integers(TAGS, size=count)
        front, back = np.array_split(data.queries[:QUERIES], 2, axis=1)
        self.queries = np.hstack([front, np.roll(back, 1, axis=0)])
        self.query_tags = np.arange(len(self.queries)) % TAGS
        # For each query, the score of its K-th nearest row: among all rows, and among those of its tag.
        self.limits = self._limits(self.queries, np.arange(count))
        self.tag_limits = np.empty_like(self.limits)
        for tag in np.unique(self.query_tags):
            asking = self.query_tags == tag
            self.tag_limits[asking] = self._limits(self.queries[asking], np.flatnonzero(self.tags == tag))

    def rows(self, ids: Ids) -> Matrix:
        return np.hstack([half[sources[ids]] for half, sources in zip(self.halves, self.sources, strict=True)])

    def scores(self, queries: Matrix, ids: Ids) -> Matrix:
        """Returns numbers in the order of the Euclidean distances. They are exact for SIFT's small integers."""
        rows = self.rows(ids)
        return np.einsum("ij,ij->i", rows, rows) / 2 - queries @ rows.T

    def _limits(self, queries: Matrix, ids: Ids) -> NDArray[np.float32]:
        best = np.full((len(queries), K), np.inf, np.float32)
        for start in range(0, len(ids), BLOCK):
            for own, scores in zip(best, self.scores(queries, ids[start : start + BLOCK]), strict=True):
                own[:] = np.partition(np.concatenate([own, scores[scores < own[-1]]]), K - 1)[:K]
        return best[:, -1]

    def recall(self, answers: Sequence[Ids], *, filtered: bool) -> float:
        found = 0
        for number, ids in enumerate(answers):
            limit = (self.tag_limits if filtered else self.limits)[number]
            passing = ids[self.tags[ids] == self.query_tags[number]] if filtered else ids
            found += (self.scores(self.queries[number], passing) <= limit + 1e-6 * abs(limit)).sum()
        return float(found / (K * len(answers)))


def _load(db: harness.Connection, data: Spliced) -> None:
    with db.transaction():
        db.execute("CREATE TABLE items (id bigint, tag int, v real[] STORAGE PLAIN) WITH (autovacuum_enabled = off)")
        for start in range(0, data.count, BLOCK):
            ids = np.arange(start, min(start + BLOCK, data.count))
            copy_vectors(db, "items", "v", data.rows(ids), {"id": ids, "tag": data.tags[ids]})
        db.execute("SET LOCAL maintenance_work_mem = '1GB'")
        db.execute("ALTER TABLE items ADD PRIMARY KEY (id)")
    db.execute("ANALYZE items (id, tag)")
    db.execute("CHECKPOINT")


def _build(url: str, columns: Sequence[str]) -> tuple[float, float]:
    """Returns the seconds that a new backend takes to build the index, and the most private megabytes that it holds."""
    inside = f", filter_columns => '{{{','.join(columns)}}}'" if columns else ""
    sql = f"SELECT pgvec.create_index('items', 'v', metric => 'l2', name => 'items_idx'{inside})"
    with harness.connect(url) as db:
        sizes, finished = [private_megabytes(db)], threading.Event()

        def watch() -> None:
            while not finished.wait(SAMPLING_SECONDS):
                sizes.append(private_megabytes(db))

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            taken = harness.seconds(lambda: db.execute(sql))
        finally:
            finished.set()
            watcher.join()
        db.execute("VACUUM ANALYZE pgvec._chunks")  # or these would start by themselves, beside what is timed
        db.execute("CHECKPOINT")
    return taken, max(sizes)


def _searches(url: str, data: Spliced, passes: int) -> list[float]:
    """Returns the microseconds and the recall with no filter, and then with one. Another connection commits each time.

    The time is that of the quickest pass. Only the first has queries that the server has not seen.
    """
    cells = []
    with harness.connect(url) as db, harness.connect(url) as other:
        cursor = db.cursor(binary=True)
        for filtering in ("", ", filter => 'tag = $1', params => ARRAY[%(tag)s]"):
            sql = f"SELECT id FROM pgvec.search('items_idx', %(query)b{filtering})"
            cursor.execute(sql, {"query": data.rows(np.arange(1)).tobytes(), "tag": "0"})  # opens the index
            times = []
            for _ in range(passes):
                answers, taken = [], 0.0
                for query, tag in zip(data.queries, data.query_tags, strict=True):
                    other.execute("SELECT pg_current_xact_id()", prepare=True)
                    values = {"query": query.tobytes(), "tag": str(tag)}
                    start = time.perf_counter()
                    rows = cursor.execute(sql, values, prepare=True).fetchall()
                    taken += time.perf_counter() - start
                    answers.append(np.array(rows, np.int64).ravel())
                times.append(1e6 * taken / len(answers))
            cells += [min(times), data.recall(answers, filtered=bool(filtering))]
    return cells


def _limited(memory: int) -> list[str] | None:
    """Returns the words that run a command in this many bytes, page cache included, or None if systemd cannot."""
    manager = [] if os.geteuid() == 0 else ["--user"]
    words = ["systemd-run", *manager, "--scope", "--quiet", "-p", f"MemoryMax={memory}", "-p", "MemorySwapMax=0"]
    if not shutil.which(words[0]) or subprocess.run([*words, "true"], capture_output=True, check=False).returncode:
        return None
    return words


def _restart_under(cluster: Cluster, words: Sequence[str]) -> None:
    """Restarts the server as a child of `words`. It writes its cache files anew, so they count against a limit."""
    cluster.stop()
    cluster.settings["shared_buffers"] = "128MB"
    start = "import pickle, sys; pickle.load(sys.stdin.buffer).start()"
    subprocess.run([*words, sys.executable, "-c", start], input=pickle.dumps(cluster), check=True)


def _measure(data: Spliced, columns: Sequence[str]) -> Iterator[list[object]]:
    """Measures one size on a server of its own: with the machine's memory, and then with half as much as the index."""
    with scratch_server() as cluster:
        cluster.settings |= SETTINGS
        cluster.restart()
        url = cluster.url()
        with harness.connect(url) as db:
            _load(db, data)
            build = _build(url, columns)
            method, size = db.execute("SELECT chosen_method, bytes FROM pgvec.indexes").fetchall()[0]
        index = [f"{data.count:,}", method, size / 2**20]
        yield [*index, "all", *build, *_searches(url, data, passes=3)]
        memory = size // 2
        if memory < LEAST_MEMORY:
            print(f"{data.count:,} rows: no run with less memory than the index, which is too small")
        elif words := _limited(memory):
            _restart_under(cluster, words)
            yield [*index, memory / 2**20, "", "", *_searches(url, data, passes=1)]
        else:
            print(f"{data.count:,} rows: no run with less memory than the index, since systemd-run cannot limit it")


def run(sets: Iterable[Dataset], sizes: Sequence[int] = SIZES, columns: Sequence[str] = ("tag",)) -> None:
    index = "rows", "auto picked", "index, MB", "memory, MB", "build, s", "its private MB"
    header = *index, "query, µs", "recall", "1% filter, µs", "recall"
    for data in sets:
        rows: list[list[object]] = []
        for count in sizes:
            needed = count * data.rows.shape[1] * DISK_PER_VALUE
            free = shutil.disk_usage(tempfile.gettempdir()).free
            if needed > free:
                print(f"{count:,} rows: skipped, since they need {needed >> 30} GB of disk and {free >> 30} are free")
                continue
            rows += _measure(Spliced(data, count), columns)
            harness.report(f"Scale, {data.name}", header, rows)  # after each size, since the next takes minutes
