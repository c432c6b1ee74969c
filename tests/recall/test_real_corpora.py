"""The target holds on rows that come in groups, for queries near and far, and whatever hides a query's neighbours."""

import numpy as np
import psycopg
import pytest

from tests.helpers.brute_force import call, distances, ids, indexed, load, search, status

pytestmark = pytest.mark.kernels
APPROXIMATE = ("hnsw", "ivf", "lsh", "annoy")
GROUP, GROUPS, DIMS = 20, 1500, 64
BASIS = np.random.default_rng(0).normal(size=(16, DIMS)) / 4


def topics(count, seed):
    return np.random.default_rng(seed).normal(size=(count, 16)) @ BASIS


def members(centres, seed):
    return (centres + 0.15 * np.random.default_rng(seed).normal(size=centres.shape)).astype(np.float32)


CENTRES = topics(GROUPS, 1)
ROWS = members(np.repeat(CENTRES, GROUP, 0), 2)
QUERIES = {
    "of a stored group": members(CENTRES[:150], 3),
    "of a new group": members(topics(150, 4), 5),
    "between two groups": members((CENTRES[:150] + CENTRES[150:300]) / 2, 6),
    "in any direction": np.random.default_rng(7).normal(size=(150, DIMS)).astype(np.float32),
}


def true_distances(metric, queries, rows=ROWS):
    rows = rows.astype(np.float64)
    return np.array([distances(metric, rows, query) for query in queries])


def recalls(true, answers, k):
    """`true` has each query's distance to every row, and is infinite where a row may not be returned."""
    limits = np.partition(true, k - 1, axis=1)[:, k - 1]
    pairs = zip(true, answers, limits + 1e-6 * np.abs(limits), strict=True)
    return np.array([(row[answer] <= limit).sum() / k for row, answer, limit in pairs])


def batch(db, queries, k, **named):
    return np.array([hit[1] for hit in call(db, "search_batch", "idx", queries, k=k, **named)]).reshape(-1, k)


@pytest.mark.parametrize(
    ("method", "metric"),
    [*((method, "cosine") for method in APPROXIMATE), ("hnsw", "l1"), ("hnsw", "ip"), ("ivf", "l2")],
)
def test_every_k_and_kind_of_query(db, method, metric):
    indexed(db, ROWS, metric, method=method)
    for kind, queries in QUERIES.items():
        true = true_distances(metric, queries)
        for k, target in (
            (1, 0.95),
            (10, 0.9),
            (10, 0.99),
            (25, 0.95),
            (50, 0.95),
            (50, 0.99),
            (100, 0.95),
            (400, 0.95),
        ):
            noise = 0.03 if k == 1 else 0.005
            assert recalls(true, batch(db, queries, k, recall=target), k).mean() >= target - noise, (kind, k, target)
        by_default = recalls(true, batch(db, queries, 10), 10)
        assert by_default.mean() >= 0.95 and (by_default < 0.5).sum() <= 4, kind


def test_a_query_near_the_rows_pays_for_no_far_one(db):
    indexed(db, ROWS, "cosine", method="hnsw")
    near, far = (
        np.mean([call(db, "explain", "idx", query)[0][0]["scored"] for query in QUERIES[kind][:30]])
        for kind in ("of a stored group", "of a new group")
    )
    assert 2 * near < far < len(ROWS) / 2


@pytest.mark.parametrize("method", ["hnsw", "ivf"])
def test_a_filter_or_a_deletion_that_hides_the_querys_group(db, method):
    indexed(db, ROWS, "cosine", method=method)
    queries, group = QUERIES["of a stored group"], np.arange(len(ROWS)) // GROUP
    true = true_distances("cosine", queries)
    answers = [ids(search(db, q, filter=f"id / {GROUP} <> $1", params=[str(i)])) for i, q in enumerate(queries)]
    assert recalls(np.where(group == np.arange(len(queries))[:, None], np.inf, true), answers, 10).mean() >= 0.95
    db.execute(f"DELETE FROM items WHERE id < {len(queries) * GROUP}")
    assert recalls(np.where(group < len(queries), np.inf, true), batch(db, queries, 10), 10).mean() >= 0.95


@pytest.mark.parametrize("method", ["hnsw", "ivf"])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.usefixtures("no_worker")
def test_several_segments_and_a_radius(db, method, shuffled):
    rows = np.random.default_rng(0).permutation(ROWS) if shuffled else ROWS
    db.execute("SET maintenance_work_mem = '1MB'")
    indexed(db, rows, "cosine", method=method)
    assert status(db)["segments"] == 3
    every_segment = members(CENTRES[::10], 8)
    for queries in (every_segment, QUERIES["of a new group"]):
        true = true_distances("cosine", queries, rows)
        assert recalls(true, batch(db, queries, 10), 10).mean() >= 0.95
        for within in (8, 60):
            radii = np.sort(true, axis=1)[:, within - 1 : within + 1].mean(1)
            found = [len(search(db, q, k=None, max_distance=r)) for q, r in zip(queries, radii.tolist(), strict=True)]
            assert np.mean(found) >= 0.95 * within


@pytest.mark.parametrize("method", APPROXIMATE)
def test_a_stored_vector_always_finds_itself(db, method):
    indexed(db, ROWS, "cosine", method=method)
    assert batch(db, ROWS, 1, recall=0.5).ravel().tolist() == list(range(len(ROWS)))
    twice = batch(db, ROWS[:300], 10)
    assert all(len(set(answer)) == 10 for answer in twice.tolist())


def test_the_inner_product_with_queries_centred_elsewhere(db):
    rng = np.random.default_rng(0)
    items, users = ((topics(30_000, 1) + 1) * rng.lognormal(0, 0.3, (30_000, 1))).astype(np.float32), topics(200, 2)
    indexed(db, items, "ip")
    assert recalls(true_distances("ip", users, items), batch(db, users, 10), 10).mean() >= 0.95


def test_measure_recall_does_not_flatter(db):
    indexed(db, ROWS, "cosine", method="hnsw")
    queries = QUERIES["of a new group"]
    true = true_distances("cosine", queries)
    rows = call(db, "measure_recall", "idx")
    assert sum(is_default for *_, is_default in rows) == 1
    for effort, reported, _, _, is_default in rows:
        real = recalls(true, batch(db, queries, 10, options={} if is_default else {"ef": effort}), 10).mean()
        assert reported <= real + 0.02, effort


def test_a_tuning_survives_a_dump(server, db):
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY, tag int, v real[]) PARTITION BY RANGE (id)")
    db.execute("CREATE TABLE part PARTITION OF items DEFAULT")
    load(db, ROWS)
    call(db, "create_index", "items", "v", name="idx", method="hnsw")

    def work(db):
        return sum(call(db, "explain", "idx", query)[0][0]["scored"] for query in QUERIES["of a stored group"][:50])

    untuned = work(db)
    call(db, "tune", "idx", members(CENTRES[300:900], 9))
    tuned = work(db)
    assert tuned < untuned
    db.execute("CREATE DATABASE restored")
    try:
        server.run("psql", "-qv", "ON_ERROR_STOP=1", "restored", input=server.run("pg_dump", db.info.dbname))
        with psycopg.connect(server.url("restored"), autocommit=True) as restored:
            assert work(restored) == tuned
            call(restored, "tune", "idx")
            assert (work(restored), status(restored)["state"]) == (untuned, "ready")
    finally:
        db.execute("DROP DATABASE restored WITH (FORCE)")
