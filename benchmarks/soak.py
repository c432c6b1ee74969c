"""pgvec under strain: mixed clients with crashes and a worker that is ended at work, and many connections.

python -m benchmarks.soak [PART ...] [--seconds N] [--kills N] [--rows N]

The part `mix` ends with status 1 if a row was lost or wrong, if anything deadlocked or failed unexpectedly, or if
upkeep left anything undone.
"""

import argparse
import logging
import os
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import psycopg

from benchmarks import datasets, footprint, harness, upkeep
from benchmarks.datasets import Dataset
from benchmarks.harness import Connection
from benchmarks.servers import scratch_server
from pgvec_py.deploy.cluster import Cluster
from pgvec_py.psycopg import as_vector, copy_vectors, searcher

CLIENTS = 8
LEVELS = ("READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")
TAGS = 200
FILTER_COLUMNS = ["shelf", "labels", f"source % {TAGS}"]
FILTERS = (
    f"source % {TAGS} = $1",
    "shelf BETWEEN $1 AND $1 + 1",
    f"labels && ARRAY[$1::int::text] AND NOT shelf > {TAGS // 2}",
    f"shelf IS NULL AND source % {TAGS} = $1 AND id % 2 = 0",  # PostgreSQL checks the last clause
    f"id % {TAGS} = $1",  # and all of this
)
PARTS = ("mix", "memory")
ENDINGS = ("pg_cancel_backend", "pg_terminate_backend", "SIGKILL")  # of the worker, once each between two kills


class Wrong(Exception):
    """pgvec broke a promise."""


def reconnect(cluster: Cluster) -> Connection:
    deadline = time.monotonic() + 600
    while True:
        try:
            return cluster.connect()
        except psycopg.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


class Client:
    """Writes only keys of its own, so any deadlock is pgvec's. `rows` is what it knows it has committed.

    A row's `source` is the number of its vector in the data set. Its `shelf` and `labels` change by themselves.
    """

    def __init__(self, number: int, cluster: Cluster, data: Dataset, start: int) -> None:
        self.number, self.cluster, self.data, self.rng = number, cluster, data, np.random.default_rng(number)
        self.rows = {key: key for key in range(number, start, CLIENTS)}
        self.usual, self.next_key = len(self.rows), (start // CLIENTS + 1) * CLIENTS + number
        self.commits, self.counts = 0, Counter[str]()
        self.in_doubt: dict[int, int] | None = None  # the rows, if the last COMMIT arrived

    def run(self, stop: threading.Event) -> None:
        try:
            while True:
                try:
                    with reconnect(self.cluster) as self.db:
                        self.recover()
                        while not stop.is_set():
                            self.step()
                        return
                except psycopg.OperationalError as error:
                    if error.sqlstate and not error.sqlstate.startswith(("57P", "08")):
                        raise
                    self.counts["connections lost"] += 1
        finally:
            stop.set()

    def recover(self) -> None:
        commits = self.db.execute("SELECT commits FROM ledger WHERE client = %s", [self.number]).fetchall()[0][0]
        if commits == self.commits + 1 and self.in_doubt is not None:
            self.rows, self.commits = self.in_doubt, commits
        self.in_doubt = None
        found = dict(self.db.execute("SELECT id, source FROM items WHERE id %% %s = %s", [CLIENTS, self.number]))
        if found != self.rows:
            raise Wrong(f"client {self.number} has {len(found.items() ^ self.rows.items())} rows lost or changed")

    def step(self) -> None:
        level, rows, draw = LEVELS[self.rng.integers(3)], dict(self.rows), self.rng.random()
        try:
            self.db.execute(f"BEGIN ISOLATION LEVEL {level}")
            if draw < 0.01:
                self.upkeep(draw)
            for _ in range(self.rng.integers(1, 4)):
                self.db.execute("SAVEPOINT step")
                undone = self.rng.random() < 0.1
                self.write(dict(rows) if undone else rows)
                self.search()
                if undone:
                    self.db.execute("ROLLBACK TO step")
                    self.search()
            if draw > 0.9:
                self.db.execute("ROLLBACK")
                return
            self.db.execute("UPDATE ledger SET commits = commits + 1 WHERE client = %s", [self.number])
            self.in_doubt = rows
            self.db.execute("COMMIT")
            self.rows, self.commits = rows, self.commits + 1
            self.counts[f"commits, {level.lower()}"] += 1
        except psycopg.errors.SerializationFailure:
            if level == LEVELS[0]:
                raise
            self.db.rollback()
            self.counts[f"serialization failures, {level.lower()}"] += 1
        self.in_doubt = None

    def upkeep(self, draw: float) -> None:
        if draw < 0.001:
            self.db.execute("SELECT pgvec.optimize('idx')")
            self.counts["optimize"] += 1
        elif draw < 0.004:
            check(self.db)
            self.counts["check"] += 1
        else:
            self.db.execute("SELECT pgvec.prewarm('idx')")

    def write(self, rows: dict[int, int]) -> None:
        count = int(self.rng.choice([1, 5, 40, 300], p=[0.5, 0.3, 0.17, 0.03]))
        keys = self.rng.choice(list(rows), min(count, len(rows)), replace=False).tolist()
        fresh = list(range(self.next_key, self.next_key + CLIENTS * count, CLIENTS))
        self.next_key += CLIENTS * count
        sources = self.rng.integers(len(self.data.rows), size=count).tolist()
        draw = self.rng.random()
        if draw < 0.25 and keys:
            sql = "UPDATE items SET source = %s, v = %s WHERE id = %s"
            changes = list(zip(sources, keys, strict=False))
            self.db.cursor().executemany(sql, [(s, as_vector(self.data.rows[s]), key) for s, key in changes])
            rows.update({key: source for source, key in changes})
        elif draw < 0.35 and keys:
            self.db.execute("UPDATE items SET id = %s WHERE id = %s", [fresh[0], keys[0]])
            rows[fresh[0]] = rows.pop(keys[0])
        elif draw < 0.55 and keys:
            sql = f"""UPDATE items SET shelf = nullif((id + %s) %% {TAGS}, 0),
                labels = ARRAY[(%s %% {TAGS})::text, 'all'] WHERE id = ANY (%s)"""
            self.db.execute(sql, [sources[0], sources[-1], keys])
        elif len(rows) > self.usual * self.rng.uniform(0.8, 1.2):
            self.db.execute("DELETE FROM items WHERE id = ANY (%s)", [keys])
            for key in keys:
                del rows[key]
        else:
            copy_vectors(self.db, "items", "v", self.data.rows[sources], {"id": fresh, "source": sources})
            rows.update(zip(fresh, sources, strict=True))
        self.counts["writes"] += 1

    def search(self) -> None:
        """Each statement asks the index and the table, which therefore share its snapshot."""
        query, tag = self.data.queries[self.rng.integers(len(self.data.queries))], int(self.rng.integers(TAGS))
        nearest = self.db.execute(
            "SELECT id, distance, source FROM pgvec.search('idx', %s) LEFT JOIN items USING (id)", [as_vector(query)]
        ).fetchall()
        filter = FILTERS[self.rng.integers(len(FILTERS))]
        where = filter.replace("%", "%%").replace("$1", str(tag))
        tagged = self.db.execute(
            f"""SELECT id, distance, source
            FROM pgvec.search('idx', %s, k => 1000000, filter => %s, params => ARRAY[%s])
            FULL JOIN (SELECT id, source FROM items WHERE {where}) t USING (id)""",
            [as_vector(query), filter, str(tag)],
        ).fetchall()
        if len({key for key, _, _ in nearest}) != 10 or len({key for key, _, _ in tagged}) != len(tagged):
            raise Wrong(f"a search was short or repeated a key: {nearest}")
        if faulty := [row for row in nearest + tagged if None in row]:
            raise Wrong(f"rows are in only one of the index and the table: {faulty[:5]}")
        _, found, sources = zip(*nearest, *tagged, strict=True)
        if not np.allclose(found, self.data.distances(query, np.array(sources)), rtol=1e-4, atol=1e-4):
            raise Wrong("a search gave the distance of another vector")
        self.counts["searches"] += 2


def check(db: Connection) -> None:
    if faults := db.execute("SELECT * FROM pgvec.check('idx')").fetchall():
        raise Wrong(f"check found {len(faults)} faults: {faults[:5]}")


def crash(cluster: Cluster, whole: bool) -> None:
    """SIGKILL for a client's backend, which restarts them all, or a stop of the server with no checkpoint."""
    if whole:
        return cluster.restart("immediate")
    with reconnect(cluster) as db:
        sql = """SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'
            ORDER BY pid = pg_backend_pid(), query_start LIMIT 1"""  # the longest statement is likeliest to be upkeep
        os.kill(db.execute(sql).fetchall()[0][0], signal.SIGKILL)


def end_worker(cluster: Cluster, ending: str) -> bool:
    """Ends the worker in one of the ENDINGS, and says whether there was one. SIGKILL restarts every backend."""
    deadline = time.monotonic() + upkeep.ABSENT_SECONDS
    with suppress(ProcessLookupError, psycopg.OperationalError), reconnect(cluster) as db:
        while (pid := upkeep.worker(db)) is None:
            if time.monotonic() > deadline:
                return False
            time.sleep(upkeep.POLL_SECONDS)
        if ending != "SIGKILL":
            return db.execute(f"SELECT {ending}(%s)", [pid]).fetchall()[0][0]
        os.kill(pid, signal.SIGKILL)
        return True
    return False  # it had just left, or the last kill has only now taken effect


def disturb(cluster: Cluster, stop: threading.Event, seconds: float, kills: int) -> Counter[str]:
    """Ends the worker and crashes the server at even intervals, and counts what it did."""
    counts = Counter[str]()
    interval = seconds / (kills * (len(ENDINGS) + 1) + 1)
    for kill in range(kills):
        for ending in ENDINGS:
            if stop.wait(interval):
                return counts
            counts[f"worker ended by {ending}" if end_worker(cluster, ending) else "no worker to end"] += 1
        if stop.wait(interval):
            return counts
        crash(cluster, whole=kill % 2 == 1)
        counts["kills"] += 1
    stop.wait(interval)
    return counts


def check_upkeep(cluster: Cluster, db: Connection) -> float:
    """Checks that the worker, with no prompting, leaves nothing undone. Returns the seconds until it left."""
    waited = upkeep.settle(db)
    if np.isnan(waited):
        raise Wrong(f"the worker was still there {upkeep.PATIENCE_SECONDS:.0f} s after the last write")
    pending, error = db.execute("SELECT pending, upkeep_error FROM pgvec.indexes WHERE name = 'idx'").fetchall()[0]
    if pending or error is not None:
        raise Wrong(f"the worker left {pending} rows pending, and its error is {error!r}")
    sql = """WITH used AS (SELECT id, layers FROM pgvec._segments WHERE rows > 0)
        SELECT id::text FROM used UNION SELECT json_array_elements(layers::json) ->> 'id' FROM used"""
    segments = tuple(segment for (segment,) in db.execute(sql))
    files = (cluster.data / harness.CACHE_FOLDER).glob("[0-9]*/*/**/*")  # in the folders of indexes
    if stray := [file.name for file in files if file.is_file() and not file.name.startswith(segments)]:
        raise Wrong(f"{len(stray)} cache files belong to no segment: {stray[:5]}")
    return waited


def mix(data: Dataset, seconds: float, kills: int, rows: int) -> None:
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # it warns of each pipeline that an error cuts short
    with scratch_server() as cluster:
        with cluster.connect() as db:
            db.execute("CREATE TABLE items (id bigint PRIMARY KEY, source int, shelf int, labels text[], v real[])")
            for indexed in ("(shelf)", "USING gin (labels)", f"((id % {TAGS}))"):
                db.execute(f"CREATE INDEX ON items {indexed}")
            db.execute(f"CREATE INDEX ON items ((source % {TAGS}))")
            db.execute("CREATE TABLE ledger (client int PRIMARY KEY, commits bigint)")
            db.execute("INSERT INTO ledger SELECT generate_series(0, %s), 0", [CLIENTS - 1])
            copy_vectors(db, "items", "v", data.rows[:rows], {"id": range(rows), "source": range(rows)})
            sql = "SELECT pgvec.create_index('items', 'v', metric => 'l2', name => 'idx', filter_columns => %s)"
            db.execute(sql, [FILTER_COLUMNS])
        clients, stop = [Client(number, cluster, data, rows) for number in range(CLIENTS)], threading.Event()
        with ThreadPoolExecutor(CLIENTS) as pool:
            futures = [pool.submit(client.run, stop) for client in clients]
            try:
                disturbances = disturb(cluster, stop, seconds, kills)
            finally:
                stop.set()
        for future in futures:
            future.result()
        with reconnect(cluster) as db:
            settling = check_upkeep(cluster, db)
            for client in clients:
                client.db = db
                client.recover()
            check(db)
        log = cluster.log.read_text(errors="replace")
        # Only the kills may have ended a process, and no deadlock may have hidden behind one.
        if "deadlock detected" in log or log.count("was terminated by signal") > log.count("by signal 9"):
            raise Wrong("the server's log tells of a deadlock or a crash")
    counts = sum((client.counts for client in clients), disturbances)
    results = [
        ("seconds", round(seconds)),
        ("seconds until the worker left", settling),
        *sorted(counts.items()),
        ("rows lost or wrong", 0),
    ]
    harness.report(f"Soak, {data.name}", ("", "count"), results)


def memory(url: str, data: Dataset, connections: int = 80) -> None:
    table = harness.ensure_ours(harness.connect(url), data)
    with ExitStack() as stack:
        opened = [stack.enter_context(psycopg.connect(url, autocommit=True)) for _ in range(connections)]
        for db in opened:
            search = searcher(db, f"{table}_idx")
            for query in data.queries:
                search(query)
        total = sum(map(footprint.private_megabytes, opened))
    header = ("connections", "private MB in all", "MB each")
    harness.report(f"Connections, {data.name}", header, [(connections, total, total / connections)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {', '.join(PARTS)} (default: all)")
    parser.add_argument("--seconds", type=float, default=600, help="how long the mix runs")
    parser.add_argument("--kills", type=int, default=20, help="the worker is ended three times before each")
    parser.add_argument("--rows", type=int, default=40_000, help="in the mix's table")
    parser.add_argument("--data", choices=list(datasets.SOURCES), default="sift")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    if "mix" in parts:
        data = datasets.load(arguments.data)
        try:
            mix(data, arguments.seconds, arguments.kills, min(arguments.rows, len(data.rows)))
        except Wrong as fault:
            sys.exit(f"soak failed: {fault}")
    if "memory" in parts:
        with harness.server() as url:
            memory(url, datasets.load(arguments.data))


if __name__ == "__main__":
    main()
