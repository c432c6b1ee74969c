"""search_batch and neighbors."""

import numpy as np
import psycopg
import pytest

from tests.helpers.brute_force import call, clustered, distances, indexed, load, search

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("named", [{}, {"k": 200}, {"filter": "tag < 20", "recall": 1}, {"max_distance": 6.0}])
def test_a_batch_gives_the_rows_of_a_loop(db, named):
    rows, queries = clustered(6000, 24), clustered(1000, 24, seed=1)
    indexed(db, rows, method="hnsw")
    load(db, rows[:30] + 0.1, 9000)
    batch = call(db, "search_batch", "idx", queries, **named)
    assert [hit[0] for hit in batch] == sorted(hit[0] for hit in batch)
    for number in range(1, 1001, 37):
        assert [hit[1:] for hit in batch if hit[0] == number] == search(db, queries[number - 1], **named)


def test_empty_batches_and_null_members(db):
    indexed(db, np.array([[1, 0], [0, 1]], np.float32), "cosine")
    assert call(db, "search_batch", "idx", "{}") == call(db, "search_batch", "idx", None) == []
    assert call(db, "search_batch", "idx", "{{NULL,NULL},{0,3},{0,0},{2,0}}", k=1) == [(2, 1, 0), (4, 0, 0)]


@pytest.mark.parametrize("build", [True, False])
@pytest.mark.parametrize(
    "named",
    [
        {"k": 5},
        {"k": 2, "filter": "tag % 3 = $1", "source_filter": "id < $2", "params": ["1", "40"]},
        {"k": 3, "same": ["Shop"]},
        {"k": None, "max_distance": 9.0},
        {"k": None, "max_distance": 5.0, "unique_pairs": True},
    ],
)
def test_neighbors_against_brute_force(db, named, build):
    rows = clustered(700, 24)
    rows[1] = rows[0]
    indexed(db, rows[:650], method="hnsw", build=build)
    load(db, rows[650:], 650)
    db.execute('ALTER TABLE items ADD "Shop" int; UPDATE items SET "Shop" = id % 7')
    expected, number = [], np.arange(700)
    for source in range(40 if "source_filter" in named else 700):
        true = distances("l2", rows, rows[source])
        allowed = (number != source) & (true <= named.get("max_distance", np.inf))
        allowed &= number % 3 == 1 if "filter" in named else number % 7 == source % 7 if "same" in named else True
        best = [other for other in np.argsort(true, kind="stable").tolist() if allowed[other]][: named["k"]]
        expected += [(source, other, rank) for rank, other in enumerate(best, 1)]
    found = [(a, b, rank) for a, b, _, rank in call(db, "neighbors", "idx", recall=1, **named)]
    if "unique_pairs" in named:
        assert sorted(pair[:2] for pair in found) == sorted(pair[:2] for pair in expected if pair[0] < pair[1])
    else:
        assert sorted(found) == sorted(expected)


def test_neighbors_reach_the_recall_with_text_keys(db):
    rows = clustered(8000, 32)
    indexed(db, rows, build=False)
    db.execute("CREATE TABLE named AS SELECT 'k' || id AS id, v FROM items; ALTER TABLE named ADD PRIMARY KEY (id)")
    call(db, "create_index", "named", "v", name="by_name", metric="l2")
    found = {pair[:2] for pair in call(db, "neighbors", "by_name", k=5, key_type="text")}
    true = {(f"k{a}", f"k{b}") for a in range(300) for b in np.argsort(distances("l2", rows, rows[a]))[1:6]}
    assert len(found) == 40_000 and len(true & found) >= 0.95 * len(true)


def test_bulk_calls_can_be_cancelled(db):
    indexed(db, clustered(60_000, 64), method="flat")
    db.execute("SET statement_timeout = '200ms'")
    with pytest.raises(psycopg.errors.QueryCanceled):
        call(db, "neighbors", "idx", select="count(*)")
    db.execute("RESET statement_timeout")
    assert len(search(db, clustered(1, 64)[0])) == 10
