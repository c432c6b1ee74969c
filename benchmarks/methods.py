"""Each method against the best library of its kind, at equal recall on one core.

    python -m benchmarks.methods [--rows N] [ivf faiss flat trees constructions annoy overview]

Against a library, our side is timed through `search_batch`, so it includes the trip to the server and back.
"""

import argparse
import os
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
import psycopg

from benchmarks import harness
from benchmarks.datasets import Dataset, exact, load
from benchmarks.harness import Point, report, seconds, sweep, time_at
from pgvec_py.psycopg import explain, indexes, search_batch, searcher

K = 10
MICRO = 1e6
EFFORTS = [int(1.4**i) for i in (0, *range(3, 40))]
RECALLS = (0.5, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995)
TREES = 16


class Bench:
    def __init__(self, db: psycopg.Connection[Any], rows: int | None) -> None:
        self.db, self.rows = db, rows
        self.data = cache(self._data)

    def _data(self, name: str) -> Dataset:
        """A data set, cut to `rows`; `uniformN` is a million points in the unit cube of N dimensions."""
        if name.startswith("uniform"):
            points = np.random.default_rng(0).random((10_000 + (self.rows or 10**6), int(name[7:])), np.float32)
            rows, queries = points[10_000:], points[:10_000]
            return Dataset(f"{name}_{len(rows)}", "l2", rows, queries, exact(rows, queries[:100]))
        return load(name).cut(self.rows) if self.rows else load(name)

    def build(self, data: Dataset, method: str, **options: Any) -> tuple[str, float]:
        """Our index's name, and the seconds that it took."""
        table, _ = harness.load_tables(self.db, data.name, data.rows)
        return f"{table}_idx", harness.build_ours(self.db, table, data.metric, method, **options)

    def batched(self, data: Dataset, index: str, recall: float | None = None) -> Point:
        """With the backend held to one core, since `search_batch` would use them all."""
        backend, cores = self.db.info.backend_pid, os.sched_getaffinity(0)
        os.sched_setaffinity(backend, {min(cores)})
        try:
            return timed(data, recall, lambda: search_batch(self.db, index, data.queries, K, recall=recall)[0])
        finally:
            os.sched_setaffinity(backend, cores)

    def curve(self, data: Dataset, index: str, until: float) -> list[Point]:
        return sweep(RECALLS, lambda recall: self.batched(data, index, recall), until)

    def ivf(self) -> None:
        rows = []
        for name in ("wordnet", "sift"):
            data = self.data(name)
            index, build = self.build(data, "ivf")
            ours = self._single(data, index)
            peer = harness.load_tables(self.db, data.name, data.rows)[1]
            graph = harness.peer_graph_seconds(self.db, peer, data.metric)
            theirs = self._ivfflat(data, peer)
            rows.append((name, MICRO * ours, MICRO * theirs, theirs / ours, build, graph, graph / build))
        header = ("data", "ivf, µs", "IVFFlat, µs", "ratio", "ivf build, s", "pgvector HNSW build, s", "ratio")
        report("IVF against pgvector", header, rows)

    def _single(self, data: Dataset, index: str) -> float:
        points = sweep(RECALLS, lambda r: harness.measure(data, searcher(self.db, index, K, recall=r), r), 0.95)
        return time_at(points, 0.95)

    def _ivfflat(self, data: Dataset, table: str) -> float:
        """pgvector's time at recall 0.95, with the square root of the rows as its lists."""
        harness.build_peer(self.db, table, data.metric, "ivfflat", f"lists = {int(len(data.rows) ** 0.5)}")

        def point(probes: int) -> Point:
            self.db.execute(f"SET ivfflat.probes = {probes}; SET enable_seqscan = off")
            return harness.measure(data, harness.ask_peer(self.db, table, data.metric), probes, count=300)

        points = sweep(EFFORTS[:30], point, 0.95)
        self.db.execute(f"RESET enable_seqscan; DROP INDEX {table}_idx")
        return time_at(points, 0.95)

    def faiss(self) -> None:
        import faiss

        data = self.data("wordnet")
        ours = time_at(self.curve(data, self.build(data, "ivf")[0], 0.95), 0.95)
        lists, dims = min(1024, len(data.rows) // 40), data.rows.shape[1]
        rows = [("pgvec ivf", MICRO * ours, 1.0)]
        for factory in (f"IVF{lists},Flat", f"IVF{lists},PQ{dims // 2}x4fs,RFlat"):
            index = faiss.index_factory(dims, factory, faiss.METRIC_INNER_PRODUCT)
            index.train(data.rows)
            index.add(data.rows)
            threads = faiss.omp_get_max_threads()
            faiss.omp_set_num_threads(1)

            def point(setting: str, index: Any = index) -> Point:
                faiss.ParameterSpace().set_index_parameters(index, setting)
                return timed(data, setting, lambda: index.search(data.queries, K)[1])

            probes = [n for n in EFFORTS if n <= lists]
            endings = [f",k_factor_rf={factor}" for factor in (3, 6, 12)] if "RFlat" in factory else [""]
            theirs = np.nanmin([time_at(sweep((f"nprobe={n}{e}" for n in probes), point, 0.95), 0.95) for e in endings])
            faiss.omp_set_num_threads(threads)
            rows.append((f"Faiss {factory}", MICRO * theirs, theirs / ours))
        report("IVF against Faiss", ("wordnet, recall 0.95", "µs a query", "ratio"), rows)

    def flat(self) -> None:
        data = self.data("wordnet")
        ours = harness.measure(data, searcher(self.db, self.build(data, "flat")[0], K), count=200)
        peer = harness.load_tables(self.db, data.name, data.rows)[1]
        self.db.execute(f"DROP INDEX IF EXISTS {peer}_idx; SET max_parallel_workers_per_gather = 0")
        theirs = harness.measure(data, harness.ask_peer(self.db, peer, data.metric), count=50)
        self.db.execute("RESET max_parallel_workers_per_gather")
        row = ("wordnet", ours.recall, MICRO * ours.seconds, MICRO * theirs.seconds, theirs.seconds / ours.seconds)
        report("Exact scans", ("data", "recall", "flat, µs", "pgvector, µs", "ratio"), [row])

    def trees(self) -> None:
        from scipy.spatial import cKDTree
        from sklearn.neighbors import BallTree

        rows = []
        for dims in (3, 8):
            data = self.data(f"uniform{dims}")
            for method, peer, count in (
                ("kdtree", cKDTree, 10_000),
                ("balltree", BallTree, 10_000 if dims < 8 else 500),
            ):
                ours = self.batched(data, self.build(data, method)[0])
                tree, queries = peer(data.rows), data.queries[:count].astype(np.float64)
                theirs = timed(data, None, lambda tree=tree, queries=queries: tree.query(queries, K)[1])
                times = MICRO * ours.seconds, MICRO * theirs.seconds, theirs.seconds / ours.seconds
                rows.append((method, peer.__name__, dims, ours.recall, *times))
        report("Exact trees", ("method", "peer", "dimensions", "recall", "ours, µs", "peer, µs", "ratio"), rows)

    def constructions(self) -> None:
        rows = []
        for data in (self.data("uniform3"), self.data("uniform8"), self._clusters()):
            for construction in ("split", "online", "bottom_up"):
                index, build = self.build(data, "balltree", construction=construction)
                scored = float(np.mean([explain(self.db, index, query)["scored"] for query in data.queries[:100]]))
                rows.append((data.name, construction, build, scored, MICRO * self.batched(data, index).seconds))
        report("Ball tree constructions", ("data", "construction", "build, s", "distances a query", "µs a query"), rows)

    def _clusters(self) -> Dataset:
        """200 Gaussian clusters of unequal size and width, in 8 dimensions."""
        rng, count = np.random.default_rng(0), (self.rows or 10**6) + 10_000
        labels = rng.choice(200, count, p=rng.dirichlet(np.ones(200)))
        points = rng.random((200, 8))[labels] + rng.uniform(0.002, 0.05, (200, 1))[labels] * rng.normal(size=(count, 8))
        queries, rows = np.split(points.astype(np.float32), [10_000])
        return Dataset(f"clusters8_{len(rows)}", "l2", rows, queries, exact(rows, queries[:100]))

    def annoy(self) -> None:
        from annoy import AnnoyIndex

        rows = []
        for name in ("fashion", "wordnet"):
            data = self.data(name)
            ours = time_at(self.curve(data, self.build(data, "annoy", trees=TREES)[0], 0.9), 0.9)
            forest = AnnoyIndex(data.rows.shape[1], "angular" if data.metric == "cosine" else "euclidean")
            for i, row in enumerate(data.rows):
                forest.add_item(i, row.tolist())
            forest.build(TREES)
            queries = data.queries.tolist()

            def point(effort: int, data: Dataset = data, forest: Any = forest, queries: Any = queries) -> Point:
                return timed(data, effort, lambda: [forest.get_nns_by_vector(q, K, effort) for q in queries])

            theirs = time_at(sweep(EFFORTS[12:], point, 0.9), 0.9)
            rows.append((name, TREES, MICRO * ours, MICRO * theirs, theirs / ours))
        report("Forests", ("data, recall 0.9", "trees", "annoy, µs", "Annoy, µs", "ratio"), rows)

    def overview(self) -> None:
        """Every method that suits many dimensions, with nothing set."""
        rows, panels = [], {}
        for name in ("wordnet", "fashion", "sift"):
            data, panels[name] = self.data(name), {}
            for method in ("flat", "hnsw", "ivf", "annoy", "lsh"):
                index, build = self.build(data, method)
                size = next(found["bytes"] for found in indexes(self.db) if found["name"] == index)
                default = self.batched(data, index)
                panels[name][method] = [default] if method == "flat" else self.curve(data, index, 0.99)
                rows.append((name, method, build, size / 1e6, default.recall, MICRO * default.seconds))
        report("Methods", ("data", "method", "build, s", "MB", "default recall", "µs a query"), rows)
        harness.plot("Methods", panels)


def timed(data: Dataset, setting: object, answer: Callable[[], Iterable[Any]]) -> Point:
    """`answer` gives the ids for all queries at once. As in `harness.measure`, it runs three times."""
    answers = [[key for key in ids if key >= 0] for ids in answer()]
    return Point(setting, data.recall(answers, K), min(seconds(answer) for _ in range(2)) / len(answers))


def main() -> None:
    parts = ["ivf", "faiss", "flat", "trees", "constructions", "annoy", "overview"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="all of them, if none is named")
    parser.add_argument("--rows", type=int, help="cut every data set to this many rows, for a quick run")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown part {min(unknown)}; expected some of: {', '.join(parts)}")
    with harness.server() as url, harness.connect(url) as db:
        bench = Bench(db, arguments.rows)
        for part in arguments.parts or parts:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
