"""The ways to ask, against brute force."""

import uuid

import numpy as np
import pytest

from tests.helpers.brute_force import (
    METRICS,
    assert_exact,
    call,
    clustered,
    distances,
    ids,
    indexed,
    load,
    recall,
    search,
    status,
)

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("column", ["real[]", "float8[]", "vector(40)", "halfvec(40)"])
def test_every_metric_on_every_column_type(db, metric, column):
    db.execute("CREATE EXTENSION vector")
    rows = clustered(1500, 40).astype(np.float16).astype(np.float32)
    indexed(db, rows[:1400], metric, column, method="hnsw")
    load(db, rows[1400:], 1400)
    for query in clustered(5, 40, seed=1):
        true = distances(metric, rows, query)
        hits = search(db, query, recall=1)
        assert ids(hits) == np.argsort(true)[:10].tolist()
        np.testing.assert_allclose([d for _, d in hits], np.sort(true)[:10], rtol=1e-4)


@pytest.mark.parametrize(("metric", "operator"), [("l2", "<->"), ("cosine", "<=>"), ("ip", "<#>"), ("l1", "<+>")])
def test_distances_are_pgvectors(db, metric, operator):
    db.execute("CREATE EXTENSION vector")
    indexed(db, clustered(50, 7), metric, "vector(7)")
    sql = f"""SELECT distance, v {operator} q FROM (SELECT '[1,2,3,4,5,6,7]'::vector) x (q),
        pgvec.search('idx', q, k => 50) JOIN items USING (id)"""
    ours, theirs = zip(*db.execute(sql), strict=True)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "query",
    [
        "'[3,4]'",
        "' { 3 , 4.0 } '",
        "'[3,4]'::varchar",
        "ARRAY[3,4]",
        "ARRAY[3.0,4.0]",
        "ARRAY[3,4]::real[]",
        "ARRAY[3,4]::float8[]",
        "'[3,4]'::vector",
        "'[3,4]'::halfvec",
        r"'\x0000404000008040'::bytea",
        "'[5:6]={3,4}'::real[]",
    ],
)
def test_every_form_of_query(db, query):
    db.execute("CREATE EXTENSION vector")
    indexed(db, np.array([[0, 0], [3, 5]], np.float32))
    assert db.execute(f"SELECT * FROM pgvec.search('idx', {query})").fetchall() == [(1, 1), (0, 5)]


def test_numbers_too_small_for_real_are_zero(db):
    indexed(db, [], column="float8[]")
    db.execute("INSERT INTO items VALUES (1, 0, '{1e-50, 2}')")
    assert db.execute("SELECT * FROM pgvec.search('idx', '[1e-60, 2]')").fetchall() == [(1, 0)]


@pytest.mark.parametrize(
    ("column", "key_type", "make"),
    [
        ("smallint", "bigint", lambda i: i - 300),
        ("bigint", "bigint", lambda i: (i - 300) * 10**16),
        ("uuid", "uuid", lambda i: uuid.UUID(int=i * 2**100)),
        ("text", "text", lambda i: f"ключ '{i:03}\\\"" if i else ""),
    ],
)
def test_keys_and_ties(db, column, key_type, make):
    rows = np.repeat(clustered(200, 8), 3, axis=0)
    db.execute(f"CREATE TABLE items (id {column} PRIMARY KEY, v real[])")
    insert = db.cursor().executemany
    insert("INSERT INTO items VALUES (%s, %s)", [(make(i), rows[i].tolist()) for i in range(0, 600, 2)])
    call(db, "create_index", "items", "v", name="idx", metric="l2", method="hnsw")
    insert("INSERT INTO items VALUES (%s, %s)", [(make(i), rows[i].tolist()) for i in range(1, 600, 2)])
    db.execute("DELETE FROM items WHERE id = %s", [make(4)])
    order = [i for i in np.argsort(distances("l2", rows, rows[3]), kind="stable").tolist() if i != 4]
    assert ids(search(db, rows[3], k=20, recall=1, key_type=key_type)) == [make(i) for i in order[:20]]
    assert ids(search(db, rows[0], k=3, key_type="text")) == [str(make(i)) for i in range(3)]
    page = search(db, rows[3], k=4, recall=1, key_type=key_type, after_distance=0.0, after_id=make(3))
    assert ids(page) == [make(i) for i in order[1:5]]


def test_search_rows_with_a_composite_key_in_any_time_zone(db):
    db.execute('CREATE TABLE t (note text, v real[], "A b" text, at timestamptz, PRIMARY KEY (at, "A b"))')
    add = (
        "INSERT INTO t SELECT 'n' || i, ARRAY[i], 'x,\"' || i, to_timestamp(i * 9999)"
        " FROM generate_series(%s::int, %s) i"
    )
    db.execute(add, [1, 20])
    call(db, "create_index", "t", "v", name="idx", metric="l2")
    db.execute("SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'SQL, DMY'")
    db.execute(add, [21, 30])
    db.execute("DELETE FROM t WHERE note = 'n20'")
    db.execute("SET TimeZone = 'America/Lima'")
    sql = "SELECT (item).note, distance FROM pgvec.search_rows(NULL::t, 'idx', '[20.25]', k => 3, filter => %s)"
    assert db.execute(sql, [None]).fetchall() == [("n21", 0.75), ("n19", 1.25), ("n22", 1.75)]
    assert db.execute(sql, ["note <> 'n19'"]).fetchall() == [("n21", 0.75), ("n22", 1.75), ("n18", 2.25)]


@pytest.mark.parametrize("k", [41, 1001, 9000])
def test_large_k(db, k):
    rows, queries = clustered(8000, 32), clustered(5, 32, seed=1)
    indexed(db, rows, method="hnsw")
    answers = [ids(search(db, query, k=k)) for query in queries]
    assert [len(set(answer)) for answer in answers] == [min(k, 8000)] * 5
    assert recall("l2", rows, queries, answers, k) >= 0.95


@pytest.mark.parametrize("inside", [0, 5, 3000])
def test_radius(db, inside):
    rows, query = clustered(8000, 32), clustered(1, 32, seed=1)[0]
    indexed(db, rows, method="hnsw")
    true = np.sort(distances("l2", rows, query))
    radius = float(true[inside] + (true[inside - 1] if inside else 0)) / 2
    assert len(search(db, query, k=None, max_distance=radius, recall=1)) == inside
    hits = search(db, query, k=None, max_distance=radius)
    assert len(hits) >= 0.95 * inside and all(distance <= radius for _, distance in hits)
    assert len(search(db, query, k=3, max_distance=radius)) == min(3, inside)


@pytest.mark.parametrize("where", [None, "tag < 500"])
def test_pages_neither_repeat_nor_run_short(db, where):
    rows, query = np.tile(clustered(4000, 32), (3, 1)), clustered(1, 32, seed=1)[0]
    indexed(db, rows, method="hnsw")
    seen = search(db, query, filter=where)
    for _ in range(19):
        page = search(db, query, filter=where, after_distance=seen[-1][1], after_id=seen[-1][0])
        assert len(page) == 10
        seen += page
    assert seen == sorted(set(seen), key=lambda hit: hit[::-1])
    assert recall("l2", rows, [query], [ids(seen)], 200, np.arange(12000) % 1000 < (500 if where else 1000)) >= 0.95


def test_dead_rows_do_not_use_up_the_candidates(db, connect):
    rows, query = clustered(5000, 32), clustered(1, 32, seed=1)[0]
    indexed(db, rows, method="hnsw")
    order = np.argsort(distances("l2", rows, query)).tolist()
    old = connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = search(old, query)
    db.execute("DELETE FROM items WHERE id = ANY (%s)", [order[:200]])
    with db.transaction(force_rollback=True):
        load(db, np.tile(query, (50, 1)), 10_000)
        assert ids(search(db, query)) == list(range(10_000, 10_010))
    assert len(set(ids(search(db, query))) & set(order[200:215])) == 10
    assert search(old, query) == before


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_duplicates_do_not_hide_each_other(db, metric):
    rows, queries = clustered(6500, 32), clustered(50, 32, seed=1)
    rows[:500] = rows[0] * (np.random.default_rng(0).uniform(0.1, 9, (500, 1)) if metric == "cosine" else 1)
    indexed(db, rows, metric, method="hnsw")
    assert sorted(ids(search(db, rows[0], k=500))) == list(range(500))
    assert recall(metric, rows, queries, [ids(search(db, query)) for query in queries], 10) >= 0.95
    assert call(db, "check", "idx") == []


@pytest.mark.parametrize("seed", range(5))
def test_inner_product_with_norms_that_vary_widely(db, seed):
    rows = clustered(6000, 32, seed) * 10 ** np.random.default_rng(seed).uniform(-2, 2, (6000, 1)).astype(np.float32)
    queries = clustered(60, 32, seed=9)
    indexed(db, rows, "ip", method="hnsw")
    assert recall("ip", rows, queries, [ids(search(db, query)) for query in queries], 10) >= 0.95


@pytest.mark.parametrize("built", [False, True])
def test_null_and_zero_vectors_are_never_results(db, built):
    indexed(db, [], "cosine")
    db.execute("INSERT INTO items VALUES (1, 0, NULL), (2, 0, '{0,0}'), (3, 0, '{1,0}'), (4, 0, '{-2,0}')")
    if built:
        call(db, "optimize", "idx")
    assert search(db, "[5,0]") == search(db, "[5,0]", max_distance=2.0) == [(3, 0), (4, 2)]
    assert search(db, "[0,0]") == search(db, None) == []


@pytest.mark.parametrize("size", [1e-38, 1e-20, 1e19, 1e37])
@pytest.mark.parametrize("metric", METRICS)
def test_extreme_magnitudes(db, metric, size):
    rows = (clustered(900, 32) / 10 * size).astype(np.float32)
    indexed(db, rows[:800], metric, method="hnsw")
    load(db, rows[800:], 800)
    for query in (rows[5] * np.float32(1.1), clustered(1, 32, seed=1)[0]):
        true = np.sort(distances(metric, rows, query))[:10]
        np.testing.assert_allclose(
            [d for _, d in search(db, query, recall=1)], true, rtol=1e-3, atol=1e-6 * abs(true).max()
        )
        assert len(search(db, query, options={"ef": 20})) == 10


def test_neighbours_closer_than_codes_can_tell(db):
    rng = np.random.default_rng(0)
    centres = 1000 * rng.normal(size=(8, 48))
    rows, queries = (
        (centres[rng.integers(8, size=n)] + clustered(n, 48, n) / 10).astype(np.float32) for n in (9000, 60)
    )
    indexed(db, rows, method="hnsw")
    assert recall("l2", rows, queries, [ids(search(db, query)) for query in queries], 10) >= 0.95
    assert_exact(db, queries[0])


@pytest.mark.usefixtures("no_worker")
def test_explain_and_effort_for_each_call(db):
    rows, query = clustered(12000, 32), clustered(1, 32, seed=1)[0]
    indexed(db, rows)
    load(db, rows[:7], 20_000)

    def explain(**named):
        return call(db, "explain", "idx", query, **named)[0][0]

    usual, more, exact = explain(), explain(options={"ef": 300}), explain(recall=1)
    assert (usual["strategy"], usual["pending"], usual["metric"], usual["exact"]) == ("hnsw", 7, "l2", False)
    assert (more["effort"], exact["strategy"], exact["exact"]) == (300, "scan", True)
    assert usual["scored"] < more["scored"] < 12000 <= exact["scored"]
    assert explain()["effort"] == usual["effort"]


def test_an_unbuilt_index_scans_until_optimize(db):
    rows = clustered(9000, 32)
    indexed(db, rows[:6000], build=False)
    load(db, rows[6000:], 6000)
    assert (status(db)["state"], status(db)["segments"]) == ("unbuilt", 0)
    assert call(db, "explain", "idx", rows[0])[0][0]["strategy"] == "table scan"
    assert_exact(db, rows[0])
    assert_exact(db, rows[0], where="tag = 7")
    call(db, "optimize", "idx")
    assert [status(db)[name] for name in ("state", "rows", "pending", "segments")] == ["ready", 9000, 0, 1]
    assert_exact(db, rows[0])


def test_the_graph_has_levels_and_is_the_same_each_time(db):
    indexed(db, clustered(5000, 32), method="hnsw", options={"m": 8})
    edges = call(db, "hnsw_edges", "idx")
    levels = [{edge[2] for edge in edges if edge[1] == level} for level in range(4)]
    assert [len(level) for level in levels] == [5000, 625, 78, 9]
    assert all(upper <= lower for lower, upper in zip(levels, levels[1:], strict=False))
    assert len(set(edges)) == len(edges) and all(edge[2] != edge[3] for edge in edges)
    assert max(np.unique([edge[2] for edge in edges if edge[1] == 0], return_counts=True)[1]) <= 16
    call(db, "optimize", "idx", rebuild=True)
    assert call(db, "hnsw_edges", "idx") == edges


def test_names_follow_the_search_path(db):
    for schema, key in (("one", 1), ('"Two s"', 2)):
        db.execute(f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.t (id int PRIMARY KEY, v real[])")
        db.execute(f"INSERT INTO {schema}.t VALUES ({key}, '{{1}}')")
        assert call(db, "create_index", f"{schema}.t", "v") == [(f"{schema}.t_v_pgvec",)]
    for schema, key in (("one", 1), ('"Two s"', 2), ("one", 1)):
        db.execute(f"SET search_path = {schema}")
        assert ids(search(db, "[1]", "T_v_pgvec")) == [key]
    assert ids(search(db, "[1]", '"Two s".t_v_pgvec')) == [2]
    assert call(db, "create_index", "t", "v", name="My index") == [('"My index"',)]
    assert search(db, "[1]", "My index") == search(db, "[1]", '"My index"') == [(1, 0)]


def test_a_search_imports_neither_numpy_nor_numba(db, connect):
    indexed(db, clustered(5000, 32))
    load(db, clustered(3, 32), 9000)
    reader = connect()
    assert len(search(reader, clustered(1, 32)[0], filter="tag < 500")) == 10
    reader.execute("DO LANGUAGE plpython3u $$import sys\nassert not {'numpy', 'numba'} & set(sys.modules)$$")


@pytest.mark.kernels
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("scale", [1e-20, 1, 1e17])
@pytest.mark.usefixtures("no_worker")
def test_pending_rows_stay_exact_as_they_grow(db, metric, scale):
    rows, query = (clustered(300, 40) + 5) * np.float32(scale), (clustered(1, 40, seed=1)[0] + 5) * np.float32(scale)
    rows[250] *= 1000
    indexed(db, rows[:1], metric)
    for start, stop in ((1, 20), (20, 60), (60, 61), (61, 200), (200, 300)):
        load(db, rows[start:stop], start)
        db.execute("DELETE FROM items WHERE id = %s", [start // 2])
        left = [key for (key,) in db.execute("SELECT id FROM items")]
        nearest = sorted(left, key=distances(metric, rows, query).__getitem__)[:5]
        assert ids(search(db, query, k=5)) == nearest
    assert status(db)["pending"] > 290
