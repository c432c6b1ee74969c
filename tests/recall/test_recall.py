"""Recall is the setting: by default, after churn, with FINGER, and when tuned to the user's queries."""

import numpy as np
import pytest

from pgvec_py.runtime.curve import effort_for
from tests.helpers.brute_force import call, clustered, ids, indexed, load, recall, search, status
from tests.helpers.flushing import wait_for_flush
from tests.helpers.sites import until
from tests.helpers.upkeep import settle

pytestmark = pytest.mark.kernels


def hard(rows, seed=0):
    """Many effective dimensions, on which a graph needs real effort."""
    return (np.random.default_rng(seed).normal(size=(rows, 64)) * np.arange(1, 65) ** -0.8).astype(np.float32)


def measured(db, metric, rows, queries, k=10, among=slice(None), **named):
    hits = np.array([hit[1] for hit in call(db, "search_batch", "idx", queries, k=k, **named)]).reshape(-1, k)
    return recall(metric, rows, queries, hits, k, among)


def scored(db, queries, **named):
    return np.mean([call(db, "explain", "idx", query, **named)[0][0]["scored"] for query in queries])


def test_each_target_is_met_for_each_k(db):
    rows, queries = hard(30_000), hard(300, seed=1)
    indexed(db, rows, method="hnsw", recall=0.9, options={"m": 8})
    assert 0.9 <= measured(db, "l2", rows, queries) < 0.99
    for k in (1, 10, 40, 100):
        for target in (0.9, 0.95, 0.99):
            assert measured(db, "l2", rows, queries, k, recall=target) >= target, (k, target)
    assert scored(db, queries[:20]) < scored(db, queries[:20], recall=0.99) < 10_000


@pytest.mark.parametrize("first", [0, 1, 100])
def test_an_index_made_early_becomes_a_good_one(db, first):
    rows = np.concatenate([clustered(20_000, 32), clustered(3000, 32, seed=2) + 30])
    queries = np.concatenate([clustered(100, 32, seed=1), clustered(100, 32, seed=3) + 30])
    indexed(db, rows[:first])
    for start in range(first, 20_000, 2500):
        load(db, rows[start : min(start + 2500, 20_000)], start)
        wait_for_flush(db, below=2000)
    assert measured(db, "l2", rows[:20_000], queries[:100]) >= 0.95
    load(db, rows[20_000:], 20_000)
    settle(db)
    assert measured(db, "l2", rows, queries[100:]) >= 0.95
    assert status(db)["chosen_method"] == "hnsw" and scored(db, queries[:10]) < 6000


@pytest.mark.usefixtures("no_worker")
def test_recall_holds_across_segments(db):
    rows, queries = hard(48_000), hard(300, seed=1)
    rows = rows[np.r_[np.argsort(rows[:24_000, 0]), 24_000:48_000]]  # some parts hold a region, and some a sample
    db.execute("SET maintenance_work_mem = '1MB'")
    indexed(db, rows, method="hnsw", options={"m": 8})
    assert status(db)["segments"] >= 4
    assert measured(db, "l2", rows, queries) >= 0.95
    assert measured(db, "l2", rows, queries, recall=0.99) >= 0.99


def test_churn_leaves_every_row_reachable(db):
    rng, rows, queries = np.random.default_rng(0), hard(10_000), hard(200, seed=1)
    indexed(db, rows, method="hnsw")
    live = np.ones(10_000, bool)
    for turn in range(20):
        gone = rng.choice(np.flatnonzero(live), 1000, replace=False)
        db.execute("DELETE FROM items WHERE id = ANY (%s)", [gone.tolist()])
        load(db, hard(1000, turn + 2), len(rows))
        rows, live = np.concatenate([rows, hard(1000, turn + 2)]), np.r_[live, np.ones(1000, bool)]
        live[gone] = False
        wait_for_flush(db, below=2000)
    assert measured(db, "l2", rows, queries, among=live) >= 0.95
    assert call(db, "check", "idx") == []
    until(lambda: status(db)["dead_rows"] < 4000)


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize("m", [16, 24])
def test_finger_saves_distances_and_keeps_recall(db, metric, m):
    rows, queries = hard(20_000), hard(200, seed=1)
    indexed(db, rows, metric, method="hnsw", options={"finger": True, "m": m})
    assert status(db)["finger"]
    for finger in (True, False):
        assert measured(db, metric, rows, queries, recall=0.98, options={"finger": finger}) >= 0.98
    with_it, without = (scored(db, queries[:50], options={"finger": on, "ef": 128}) for on in (True, False))
    assert with_it < 0.6 * without


def test_measure_recall_agrees_with_brute_force_and_tune_learns_unlike_queries(db):
    rows = hard(30_000)
    unlike = np.random.default_rng(1).normal(size=(800, 64)).astype(np.float32) * np.r_[np.zeros(16), np.ones(48)]
    unlike = unlike.astype(np.float32)
    indexed(db, rows, "cosine", method="hnsw", options={"m": 6})
    curve = call(db, "measure_recall", "idx", unlike[:200])
    [default] = [point for point in curve if point[4]]
    assert default[1] == pytest.approx(measured(db, "cosine", rows, unlike[:200]), abs=0.005)
    assert curve[0][1] < curve[-1][1] and all(0 < point[2] <= 1 and point[3] > 0 for point in curve)

    call(db, "tune", "idx", unlike[:500])
    assert measured(db, "cosine", rows, unlike[500:]) >= 0.95
    call(db, "optimize", "idx", rebuild=True)
    assert measured(db, "cosine", rows, unlike[500:]) >= 0.95
    assert len(ids(search(db, unlike[0]))) == 10


@pytest.mark.usefixtures("no_worker")
def test_parts_lose_no_recall_on_queries_unlike_the_rows(db):
    rows, queries = hard(50_000), hard(400, seed=1) + 0.12 * np.random.default_rng(2).normal(size=(400, 64))
    indexed(db, rows, method="hnsw", options={"m": 6})
    whole = measured(db, "l2", rows, queries)
    db.execute("SET maintenance_work_mem = '1MB'")
    call(db, "optimize", "idx", rebuild=True)
    assert status(db)["segments"] >= 4
    assert measured(db, "l2", rows, queries) >= min(whole, 0.95) - 0.01


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize(("spread", "kept"), [(1, True), (0.09, False)])
def test_nibbles_are_kept_only_where_they_tell_neighbours_apart(db, metric, spread, kept):
    rng = np.random.default_rng(0)
    centres, basis = rng.normal(size=(8, 160)), rng.normal(size=(36, 160)) / 6
    points = (centres[rng.integers(8, size=16_200)] + spread * rng.normal(size=(16_200, 36)) @ basis).astype(np.float32)
    indexed(db, points[200:], metric, method="hnsw")
    header = db.execute("SELECT header::json FROM pgvec._segments").fetchone()[0]
    assert "codes" in header["arrays"] and ("nibbles" in header["arrays"]) == kept or metric == "ip"
    for target in (0.95, 0.99):
        assert measured(db, metric, points[200:], points[:200], recall=target) >= target


def test_a_curve_is_interpolated_but_not_across_a_step():
    smooth, step = [[10, 0.9, 100], [40, 0.975, 400]], [[10, 0.2, 100], [20, 0.99, 200]]
    assert effort_for([[10, smooth]], 10, 0.95) == (20, pytest.approx(200))
    assert effort_for([[10, step]], 10, 0.95) == (20, 200)


def test_a_filters_many_matches_are_scanned_on_four_bits_unless_the_search_is_exact(db):
    rng = np.random.default_rng(0)
    rows, queries = (rng.normal(size=(count, 24)) @ np.eye(24, 384) for count in (9000, 20))
    rows, queries = ((part + 0.1 * rng.normal(size=part.shape)).astype(np.float32) for part in (rows, queries))
    turn = np.linalg.qr(rng.normal(size=(384, 384)))[0].astype(np.float32)
    rows, queries = rows @ turn, queries @ turn
    indexed(db, rows, method="hnsw", filter_columns=["tag"])
    found = [ids(search(db, query, filter="tag < 250")) for query in queries]
    assert recall("l2", rows, queries, found, 10, np.arange(len(rows)) % 1000 < 250) >= 0.997
    for named, is_exact in (({}, False), ({"recall": 1}, True), ({"options": {"ef": 500}}, True)):
        ((plan,),) = call(db, "explain", "idx", queries[0], filter="tag < 250", **named)
        assert (plan["strategy"], plan["exact"]) == ("scan", is_exact)
