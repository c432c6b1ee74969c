"""A filter or a policy never costs rows."""

import numpy as np
import psycopg
import pytest

from tests.helpers.brute_force import assert_exact, call, clustered, distances, ids, indexed, load, recall, search

pytestmark = pytest.mark.kernels


def test_full_count_and_recall_at_every_selectivity(db):
    rows, queries = clustered(20_000, 32), clustered(40, 32, seed=1)
    indexed(db, rows, method="hnsw")
    number = np.arange(20_000)
    far = np.argsort(distances("l2", rows, queries[0]))[10_000:]
    db.execute("ALTER TABLE items ADD far boolean")
    db.execute("UPDATE items SET far = true WHERE id = ANY (%s)", [far.tolist()])
    filters = {f"tag < {limit}": number % 1000 < limit for limit in (500, 100, 10, 1, 0)}
    filters |= {"id IN (5, 50, 500)": np.isin(number, [5, 50, 500]), "far": np.isin(number, far)}
    for text, passing in filters.items():
        for variant in (text, f"{text} AND now() IS NOT NULL"):  # the matches of the first can be kept
            answers = [ids(search(db, query, filter=variant)) for query in queries]
            assert {len(set(answer)) for answer in answers} == {min(10, passing.sum())}, variant
            assert all(passing[answer].all() for answer in answers), variant
            assert not passing.any() or recall("l2", rows, queries, answers, 10, passing) >= 0.95, variant
        assert_exact(db, queries[0], where=text)


def test_each_way_of_filtering_is_used(db):
    rows = clustered(30_000, 32)
    indexed(db, rows, method="hnsw")

    def way(text):
        plan = call(db, "explain", "idx", rows[0], filter=text)[0][0]
        return plan["filter"], plan["strategy"]

    assert way("tag < 900") == ("candidates", "hnsw")
    assert way("id < 5") == ("matches", "scan")
    for _ in range(1000):
        search(db, rows[0], filter="tag < 900")
    assert way("tag < 900") == ("kept matches", "hnsw")


@pytest.mark.parametrize(
    ("text", "params", "expected"),
    [
        ("tag = $1", ["7"], [7]),
        ("tag = ANY ($1)", ["{3,4}"], [3, 4]),
        ("flag = $1 AND tag < $2", ["false", "4"], [1, 3]),
        ("name = $1", ["x'; DROP TABLE items; --"], []),
        ("name = ANY ($1)", ['{n2,"n,9"}'], [2]),
        ("meta @> $1", ['{"n": 5}'], [5]),
        ("day < $1", ["2020-01-03"], [0, 1]),
        ("blob = $1", ["\\x00000006"], [6]),
        ("tag = $1", [None], []),
        ("name = '$1' OR items.tag IN (SELECT 8) -- a comment", None, [8]),
        ("name <> ')' AND /* ] */ tag = 1", None, [1]),
    ],
)
def test_params_take_their_types_from_the_condition(db, text, params, expected):
    db.execute("""CREATE TABLE items AS SELECT i AS id, i AS tag, i % 2 = 0 AS flag, 'n' || i AS name,
        ARRAY[i]::real[] AS v,
        jsonb_build_object('n', i) AS meta, date '2020-01-01' + i AS day, int4send(i) AS blob
            FROM generate_series(0, 9) i""")
    db.execute("ALTER TABLE items ADD PRIMARY KEY (id)")
    call(db, "create_index", "items", "v", name="idx", metric="l2")
    db.execute("SET default_transaction_read_only = on")
    assert ids(search(db, "[0]", filter=text, params=params)) == expected
    assert [hit[1] for hit in call(db, "search_batch", "idx", "[[0]]", filter=text, params=params)] == expected


@pytest.mark.parametrize(
    ("text", "params", "sqlstate"),
    [
        ("tag = = 1", None, "42601"),
        ("", None, "42601"),
        ("true; DELETE FROM items", None, "42601"),
        ("true); DELETE FROM items; SELECT (1", None, "42601"),
        ("false) UNION SELECT (99", None, "42601"),
        ("false) OR (true", None, "42601"),
        ("tag = $1) OR (true", ["1"], "42601"),
        ("true /*", None, "42601"),
        ("missing = 1", None, "42703"),
        ("tag", None, "42804"),
        ("tag = $1", ["seven"], "22P02"),
        ("tag = $1", None, "22023"),
        ("tag = 1", ["1"], "22023"),
        (None, ["1"], "22023"),
    ],
)
def test_bad_filters(db, text, params, sqlstate):
    indexed(db, clustered(20, 2))
    with pytest.raises(psycopg.Error) as caught:
        search(db, "[1,1]", filter=text, params=params)
    assert caught.value.sqlstate == sqlstate
    assert len(search(db, "[1,1]", k=99)) == 20


def test_kept_matches_follow_commits_and_settings(db, connect):
    indexed(db, np.arange(100, dtype=np.float32)[:, None])
    for tag in (3, 4):
        db.execute(f"SET app.tag = {tag}")
        for _ in range(30):
            assert ids(search(db, "[0]", filter="tag = current_setting('app.tag')::int")) == [tag]
            assert ids(search(db, "[0]", filter="tag = $1", params=[str(tag)])) == [tag]
    connect().execute("UPDATE items SET tag = 4 WHERE id = 50")
    assert ids(search(db, "[0]", filter="tag = $1", params=["4"])) == [4, 50]


def test_a_filter_may_search_too(db):
    indexed(db, np.arange(100, dtype=np.float32)[:, None])
    text = "id IN (SELECT id FROM pgvec.search('idx', '[90]', k => 3))"
    assert search(db, "[0]", filter=text) == [(89, 89), (90, 90), (91, 91)]


def test_row_level_security_does_not_starve_a_tenant(db, connect):
    rows, query = clustered(20_000, 32), clustered(1, 32, seed=1)[0]
    indexed(db, rows, method="hnsw")
    db.execute("""
        CREATE ROLE filter_tenant LOGIN; GRANT SELECT ON items TO filter_tenant;
        ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON items USING (id % 400 = current_setting('app.tenant')::int)""")
    load(db, rows[:400], 20_000)
    tenant = connect("filter_tenant")
    for number in (1, 2):
        tenant.execute(f"SET app.tenant = {number}")
        for _ in range(5):
            assert [key % 400 for key in ids(search(tenant, query))] == [number] * 10
        assert_exact(tenant, query)
        assert_exact(tenant, query, where="tag < 500")
        assert {hit[1] % 400 for hit in call(tenant, "search_batch", "idx", rows[:5])} == {number}
        assert {key % 400 for pair in call(tenant, "neighbors", "idx") for key in pair[:2]} == {number}
