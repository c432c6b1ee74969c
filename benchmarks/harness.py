"""What the benchmarks share: one server with both extensions, loaded tables, timing, and reports."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psycopg
from pgvector import Vector
from pgvector.psycopg import register_vector
from psycopg.types.json import Jsonb

from benchmarks.datasets import CACHE, Dataset, Matrix
from pgvec_py.deploy import embedded
from pgvec_py.psycopg import as_vector, copy_vectors

Ask = Callable[[Matrix], Sequence[Any]]  # a query's rows, each with the id first
Connection = psycopg.Connection[Any]
CACHE_FOLDER = "pgsql_tmp_pgvec"  # pgvec's cache files, in a server's data folder
RESULTS = CACHE / "results"
OPERATORS = {"l2": "<->", "cosine": "<=>", "ip": "<#>"}
EFFORTS = (10, 14, 20, 28, 40, 56, 80, 112, 160, 224, 320, 448, 640, 1000)
# The peer's tables and indexes fit in shared buffers, and its builds fit in memory and use every core.
SETTINGS = {
    "shared_buffers": "8GB",
    "maintenance_work_mem": "4GB",
    "max_wal_size": "16GB",
    "max_connections": 120,
    "max_parallel_maintenance_workers": 4,
    "jit": "off",
}


@contextmanager
def server() -> Iterator[str]:
    """The URL of the benchmark's server. Its tables stay from run to run."""
    cluster = embedded.start(embedded.default_folder().with_name("benchmark"), pgvector=True, settings=SETTINGS)
    try:
        yield cluster.url()
    finally:
        cluster.stop()


def connect(url: str) -> Connection:
    db = psycopg.connect(url, autocommit=True)
    db.execute("CREATE EXTENSION IF NOT EXISTS vector")
    register_vector(db)
    return db


def load_table(db: Connection, table: str, column: str, rows: Matrix) -> None:
    """Makes a table (id, tag, v) with a B-tree on `tag`, which is uniform in 0..999. `column` is the type of `v`."""
    tags = np.random.default_rng(0).integers(1000, size=len(rows)).tolist()
    with db.transaction():
        db.execute(f"CREATE TABLE {table} (id bigint PRIMARY KEY, tag int, v {column} STORAGE PLAIN)")
        copy_vectors(db, table, "v", rows, {"id": range(len(rows)), "tag": tags})
        db.execute(f"CREATE INDEX ON {table} (tag)")
    db.execute(f"VACUUM ANALYZE {table}")


def load_tables(db: Connection, name: str, rows: Matrix, *, fresh: bool = False) -> tuple[str, str]:
    """Our table and the peer's, which an earlier run may have left."""
    tables = {f"ours_{name}": "real[]", f"peer_{name}": f"vector({rows.shape[1]})"}
    for table, column in tables.items():
        if fresh:
            db.execute(f"DROP TABLE IF EXISTS {table}")
        if db.execute("SELECT to_regclass(%s) IS NULL", [table]).fetchall()[0][0]:
            load_table(db, table, column, rows)
    ours, peer = tables
    return ours, peer


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def build_ours(db: Connection, table: str, metric: str, method: str = "hnsw", **options: Any) -> float:
    """Makes the index `<table>_idx` anew, and returns the seconds that create_index took."""
    db.execute("SELECT pgvec.drop_index(%s, if_exists => true)", [f"{table}_idx"])
    db.execute("VACUUM pgvec._chunks")  # or it would start by itself, beside what is timed
    db.execute("CHECKPOINT")
    sql = "SELECT pgvec.create_index(%s, 'v', %s, %s, %s, options => %s)"
    return seconds(lambda: db.execute(sql, [table, method, metric, f"{table}_idx", Jsonb(options)]))


def build_peer(db: Connection, table: str, metric: str, using: str = "hnsw", given: str = "") -> float:
    """Likewise for pgvector, by default with m 16 and ef_construction 64. `given` is the text of a WITH clause."""
    db.execute(f"DROP INDEX IF EXISTS {table}_idx")
    db.execute("CHECKPOINT")
    sql = f"CREATE INDEX {table}_idx ON {table} USING {using} (v vector_{metric}_ops) {given and f'WITH ({given})'}"
    taken = seconds(lambda: db.execute(sql))
    db.execute(f"COMMENT ON INDEX {table}_idx IS '{taken}'")
    return taken


def peer_graph_seconds(db: Connection, table: str, metric: str) -> float:
    """The time of pgvector's HNSW build: of the index that is there, if one is, since sift's takes minutes."""
    sql = "SELECT obj_description(to_regclass(indexname)) FROM pg_indexes WHERE indexname = %s AND indexdef ~ 'hnsw'"
    kept = db.execute(sql, [f"{table}_idx"]).fetchone()
    return float(kept[0]) if kept and kept[0] else build_peer(db, table, metric)


def prewarm(db: Connection, *relations: str) -> None:
    db.execute("CREATE EXTENSION IF NOT EXISTS pg_prewarm")
    db.execute("SELECT pg_prewarm(name) FROM unnest(%s::text[]) name", [list(relations)])


def ensure_ours(db: Connection, data: Dataset) -> str:
    """Our table with a default HNSW index, which an earlier run may have left."""
    ours = load_tables(db, data.name, data.rows)[0]
    sql = "SELECT 1 FROM pgvec.indexes WHERE name = %s AND method = 'hnsw' AND options = '{}' AND pending = 0"
    if not db.execute(sql, [f"{ours}_idx"]).rowcount:
        build_ours(db, ours, data.metric)
    return ours


def ensure_indexes(db: Connection, data: Dataset) -> tuple[str, str]:
    """Both tables likewise, in shared buffers."""
    ours, peer = ensure_ours(db, data), load_tables(db, data.name, data.rows)[1]
    peer_graph_seconds(db, peer, data.metric)
    db.execute("VACUUM ANALYZE pgvec._chunks")  # or these would start by themselves, beside what is timed
    db.execute("CHECKPOINT")
    prewarm(db, ours, peer, f"{peer}_idx")
    return ours, peer


def load_queries(db: Connection, data: Dataset) -> None:
    """The table `queries`, with each as a real[] and as a vector."""
    db.execute("DROP TABLE IF EXISTS queries")
    db.execute("CREATE TABLE queries (id int PRIMARY KEY, ours real[] STORAGE PLAIN, peer vector STORAGE PLAIN)")
    copy_vectors(db, "queries", "ours", data.queries, {"id": range(len(data.queries))})
    db.execute("UPDATE queries SET peer = ours")
    db.execute("VACUUM FULL ANALYZE queries")


def ask_peer(db: Connection, table: str, metric: str, k: int = 10, where: str = "true") -> Ask:
    """pgvector's usual query: prepared, binary, and with a cursor that is reused, as ours is."""
    sql = f"SELECT id, v {OPERATORS[metric]} %b AS distance FROM {table} WHERE {where} ORDER BY distance LIMIT {k}"
    cursor = db.cursor(binary=True)
    return lambda query: cursor.execute(sql, [Vector(query)], prepare=True).fetchall()


def ask_ours(db: Connection, table: str, ef: object) -> Ask:
    """Likewise in plain SQL, with the query as a real[]."""
    sql = f"""SELECT id, distance FROM pgvec.search('{table}_idx', %b, options => '{{"ef": {ef}}}')"""
    cursor = db.cursor(binary=True)
    return lambda query: cursor.execute(sql, [as_vector(query)], prepare=True).fetchall()


@dataclass
class Point:
    setting: object
    recall: float
    seconds: float  # a query


def measure(
    data: Dataset, ask: Ask, setting: object = None, k: int = 10, count: int = 1000, truth: Any = None
) -> Point:
    """One pass for the answers, which also warms the caches, and the quicker of two more for the time."""
    queries = data.queries[:count]
    answers = [[row[0] for row in ask(query)] for query in queries]
    taken = min(seconds(lambda: [ask(query) for query in queries]) for _ in range(2))
    return Point(setting, data.recall(answers, k, truth), taken / len(queries))


def measure_busy(
    url: str, data: Dataset, ask: Ask, setting: object = None, count: int = 1000, truth: Any = None
) -> Point:
    """As on a busy server: before each query another connection commits, which is not timed."""
    queries, passes = data.queries[:count], []
    with psycopg.connect(url, autocommit=True) as other:
        for _ in range(3):
            answers, taken = [], 0.0
            for query in queries:
                other.execute("SELECT pg_current_xact_id()", prepare=True)
                start = time.perf_counter()
                rows = ask(query)
                taken += time.perf_counter() - start
                answers.append([row[0] for row in rows])
            passes.append(taken / len(queries))
    return Point(setting, data.recall(answers, 10, truth), min(passes))


def sweep(settings: Iterable[Any], point: Callable[[Any], Point], until: float) -> list[Point]:
    """A point for each setting in turn, up to the first that reaches the recall `until`."""
    points = []
    for setting in settings:
        points.append(point(setting))
        if points[-1].recall >= until:
            break
    return points


def time_at(points: Sequence[Point], recall: float) -> float:
    """The seconds a query at this recall, between the two points around it; NaN if none reaches it."""
    for before, after in zip([None, *points], points, strict=False):
        if after.recall >= recall:
            if before is None:
                return after.seconds
            misses = np.log([1.0001 - before.recall, 1.0001 - recall, 1.0001 - after.recall])
            share = (misses[1] - misses[0]) / (misses[2] - misses[0])
            return float(before.seconds * (after.seconds / before.seconds) ** share)
    return float("nan")


def report(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a Markdown table, and keeps it among the results."""

    def cell(value: object) -> str:
        return (
            f"{value:,.0f}"
            if isinstance(value, float) and value >= 100
            else f"{value:.3g}"
            if isinstance(value, float)
            else str(value)
        )

    lines = [header, ["---"] * len(header), *([cell(value) for value in row] for row in rows)]
    text = f"## {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
    print(text, flush=True)
    result_path(title, "md").write_text(text)


def plot(title: str, panels: dict[str, dict[str, Sequence[Point]]]) -> None:
    """Recall against queries a second: a panel for each data set, and a line for each contender."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.2 * len(panels), 3.6), layout="constrained")
    for axes, (name, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for label, points in lines.items():
            axes.semilogy([p.recall for p in points], [1 / p.seconds for p in points], "o-", markersize=3, label=label)
        axes.set(title=name, xlabel="recall", ylabel="queries a second")
        axes.grid(which="both", alpha=0.3)
        axes.legend(fontsize="small")
    figure.savefig(result_path(title, "png"), dpi=100)
    result_path(title, "json").write_text(json.dumps(panels, default=vars))
    print(f"plot: {result_path(title, 'png')}", flush=True)


def result_path(title: str, extension: str) -> Path:
    RESULTS.mkdir(parents=True, exist_ok=True)
    return RESULTS / f"{'-'.join(title.lower().replace(',', '').split())}.{extension}"
