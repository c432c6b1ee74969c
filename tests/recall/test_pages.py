"""Pages by `after` and by OFFSET repeat no row, and hold the target's share of the true nearest."""

from functools import partial

import numpy as np
import pytest
import sqlalchemy as sa

from pgvec_py.psycopg import copy_vectors
from pgvec_py.sqlalchemy import Vector, hybrid, nearest
from tests.helpers.brute_force import call, distances, ids, indexed, recall, search
from tests.helpers.flushing import turn_worker_off
from tests.helpers.orm_schema import engine_for
from tests.helpers.sites import refused

ROWS = np.random.default_rng(0).normal(size=(12_000, 24)).astype(np.float32)
QUERIES = np.random.default_rng(1).normal(size=(60, 24)).astype(np.float32)
STABLE = {"stable": True}
ROUGH = {"recall": 0.6}  # so that searches for different numbers of rows disagree
FILTERS = (None, "tag % 2 = 0", "tag % 9 = 0", "tag < 8")
# For each kind of key: its columns, and their SQLAlchemy types.
KEYS = {"id": {"id": sa.Integer}, "name": {"name": sa.Text}, "tag, name": {"tag": sa.Integer, "name": sa.Text}}


def after_pages(find, measure, sizes):
    hits = []
    for size in sizes:
        hits += find(k=size, **({"after_id": hits[-1][0], f"after_{measure}": hits[-1][1]} if hits else {}))
    return hits


def documents(db, key="id"):
    """Makes `docs`, whose vectors and texts both tie, with dead and pending rows. Row i has ROWS[i % 5000]."""
    turn_worker_off(db)
    db.execute(f"CREATE TABLE docs (id int, name text, tag int, body text, v real[], PRIMARY KEY ({key}))")

    def add(numbers):
        columns = {
            "id": numbers,
            "name": [f"é {i}" if i % 2 else f'Z"{i}' for i in numbers],
            "tag": [i % 1000 for i in numbers],
            "body": [f"w{i % 7} " * (1 + i % 3) + f"x{i % 11}" for i in numbers],
        }
        copy_vectors(db, "docs", "v", ROWS[np.array(numbers) % 5000], columns)

    add(range(6000))
    call(db, "create_index", "docs", "v", name="idx", metric="l2", method="hnsw")
    call(db, "create_index", "docs", "body", name="words", method="bm25")
    add(range(6000, 6100))
    db.execute("DELETE FROM docs WHERE id % 100 = 3")


@pytest.mark.parametrize("method", ["hnsw", "ivf"])
def test_five_pages_hold_the_target(db, method):
    indexed(db, ROWS, method=method)
    everything = slice(None)
    for among, named in [
        (everything, {}),
        (everything, {"max_distance": 7}),
        (slice(None, None, 2), {"filter": "tag % 2 = 0"}),
    ]:
        by_after = [ids(after_pages(partial(search, db, query, **named), "distance", [10] * 5)) for query in QUERIES]
        by_offset = [ids(search(db, query, k=50, options=STABLE, **named)) for query in QUERIES]
        for answers in (by_after, by_offset):
            assert all(len(set(answer)) == 50 for answer in answers)
            assert recall("l2", ROWS, QUERIES, answers, 50, among) >= 0.95, named


def test_a_stable_result_begins_every_longer_one(db, connect):
    documents(db)
    other = connect()
    for where in FILTERS:
        for query in QUERIES[:4]:
            named = {"filter": where, "options": STABLE, **ROUGH}
            whole = search(other, query, k=300, **named)
            assert whole == sorted(set(whole), key=lambda hit: hit[::-1])
            for k in (1, 3, 3, 10, 11, 40, 41, 170):
                assert search(db, query, k=k, **named) == whole[:k], (where, k)
            radius = {**named, "max_distance": whole[30][1]}
            assert search(db, query, k=20, **radius) == search(other, query, k=None, **radius)[:20]
    assert search(db, QUERIES[0], options=STABLE, **ROUGH) == search(db, QUERIES[0], **ROUGH)


def test_only_searches_with_pages_can_be_stable(db):
    indexed(db, ROWS[:20])
    with refused("22023", "unknown option 'stable'"):
        call(db, "neighbors", "idx", options=STABLE)
    with refused("22023", "true or false"):
        search(db, QUERIES[0], options={"stable": 1})


@pytest.mark.parametrize("weight", [0.5, 0.1, 1])
def test_hybrid_pages_follow_the_formula(db, weight):
    documents(db)
    query = QUERIES[0]
    for where in FILTERS[::2]:
        by_vector = search(db, query, k=7000, filter=where, recall=1)
        by_text = dict(call(db, "search_text", "words", "w1 x2", k=7000, filter=where))
        terms = {}
        for share, keys in ((2 * weight, ids(by_vector)), (2 - 2 * weight, by_text)):
            for rank, key in enumerate(keys, 1):
                terms.setdefault(key, []).append((share / (60 + rank), rank))
        scores = {key: max(sum(t for t, rank in own if rank <= 50), max(own)[0]) for key, own in terms.items()}
        best = sorted(scores, key=lambda key: (-scores[key], key))[:200]

        find = partial(call, db, "search_hybrid", "idx", query, "words", "w1 x2", filter=where, weight=weight)
        hits = find(k=200, recall=1)
        assert [hit[:2] for hit in hits] == [(key, scores[key]) for key in best]
        assert [hit[4] for hit in hits] == pytest.approx(distances("l2", ROWS[np.array(best) % 5000], query), rel=1e-5)
        assert [hit[5] for hit in hits] == [by_text.get(key) for key in best]
        rough = partial(find, **ROUGH)
        assert after_pages(rough, "score", [7, 43, 1, 60, 9, 80]) == rough(k=200)
        assert rough(k=60) == rough(k=400)[:60]


def test_a_radius_bounds_the_vector_side_of_a_hybrid_search(db):
    documents(db)
    near = search(db, QUERIES[0], recall=1)
    radius = near[4][1]
    find = partial(call, db, "search_hybrid", "idx", QUERIES[0], "words", "x2", max_distance=radius, recall=1)
    hits = find(k=2000)
    within = {key for key, distance in near if distance <= radius}
    assert {key for key, _, vector_rank, *_ in hits if vector_rank} == within
    assert set(ids(hits)) == within | set(ids(call(db, "search_text", "words", "x2", k=2000)))
    assert after_pages(find, "score", [300] * 4) == hits


@pytest.mark.parametrize("key", KEYS)
def test_sqlalchemy_pages_are_parts_of_one_list(db, url, key):
    documents(db, key)
    keys = [sa.Column(name, kind, primary_key=True) for name, kind in KEYS[key].items()]
    others = {"id": sa.Integer, "body": sa.Text, "v": Vector()}
    docs = sa.Table("docs", sa.MetaData(), *keys, *(sa.Column(n, t) for n, t in others.items() if n not in KEYS[key]))
    by_vector = nearest(docs.c.v, QUERIES[0], **ROUGH)
    by_effort = nearest(docs.c.v, QUERIES[1], options={"ef": 10})
    by_both = hybrid(docs.c.v, QUERIES[0], docs.c.body, "w1 x2", max_distance=9, **ROUGH)
    with engine_for(url) as engine, engine.connect() as connection:

        def rows(statement):
            return connection.execute(statement).all()

        for unfiltered in (by_vector, by_effort, by_both):
            for statement in (unfiltered, unfiltered.where(docs.c.id % 3 == 0)):
                whole = rows(statement.offset(0).limit(120))
                assert len({row.id for row in whole}) == 120
                for start, size in ((0, 4), (4, 10), (14, 25), (39, 31), (70, 50)):
                    assert rows(statement.offset(start).limit(size)) == whole[start : start + size]
            for size in (1, 5, 10):
                assert rows(unfiltered.limit(size)) == rows(unfiltered.offset(0).limit(30))[:size]
        whole = rows(by_both.limit(120))
        assert rows(by_both.after(whole[69]).limit(50)) == whole[70:]
        assert len(rows(by_both)) == 10
