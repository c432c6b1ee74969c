"""What every vector method must do, and what each does of its own. Brute force in NumPy is the answer."""

from collections import Counter, defaultdict

import numpy as np
import psycopg
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pgvec_py.build.choose import choose
from pgvec_py.core.methods import METHODS
from pgvec_py.core.options import Spec
from pgvec_py.psycopg import search_batch
from pgvec_py.runtime.search import Plan, Searcher
from pgvec_py.runtime.segment import Selection
from tests.helpers.brute_force import (
    METRICS,
    built,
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
every_method = pytest.mark.parametrize("method", METHODS)
PAIRS = [(name, metric) for name, method in METHODS.items() for metric in method.metrics]
TREES = [("kdtree", {}), *(("balltree", {"construction": c}) for c in ("split", "online", "bottom_up"))]
# Efforts at which a method is used however small the index, and finds everything in these tests' tables.
THOROUGH = {"hnsw": {"ef": 2000}, "ivf": {"nprobe": 2000}, "lsh": {"probes": 64}, "annoy": {"search_k": 100_000}}


def data_for(method, rows, seed=0):
    """Vectors on which a plan prefers the method to a scan."""
    return clustered(rows, 4 if method in ("kdtree", "balltree") else 40, seed)


def strategy(db, query, **named):
    return call(db, "explain", "idx", query, **named)[0][0]["strategy"]


def assert_answers(metric, rows, queries, answers, k, least, among=slice(None)):
    """Each answer is complete, in order and at true distances, and together they reach the recall `least`."""
    permitted = np.arange(len(rows))[among]
    for query, hits in zip(queries, answers, strict=True):
        assert len(hits) == len(set(ids(hits))) == min(k, len(permitted))
        assert np.isin(ids(hits), permitted).all()
        assert hits == sorted(hits, key=lambda hit: hit[::-1])
        true = distances(metric, rows[ids(hits)], query)
        np.testing.assert_allclose([d for _, d in hits], true, rtol=1e-4, atol=1e-5 * (1 + np.abs(true).max()))
    assert recall(metric, rows, queries, map(ids, answers), k, among) >= least


def batch(db, queries, k=10, **named):
    keys, found = search_batch(db, "idx", queries, k, **named)
    return [list(zip(a[a >= 0].tolist(), b[a >= 0].tolist(), strict=True)) for a, b in zip(keys, found, strict=True)]


def promised(method):
    """The default recall, less what a sample of queries may miss it by."""
    return 0.93 if METHODS[method].effort else 0.999


@pytest.mark.parametrize(("method", "metric"), PAIRS)
def test_default_recall_under_each_metric(db, method, metric):
    rows, queries = data_for(method, 6000), data_for(method, 150, seed=1)
    indexed(db, rows, metric, method=method)
    assert strategy(db, queries[0]) == ("scan" if method == "flat" else method)
    for k in (1, 10, 50):
        assert_answers(metric, rows, queries, batch(db, queries, k), k, promised(method) - 0.03 * (k == 1))
    assert batch(db, queries[:5]) == [search(db, query) for query in queries[:5]]
    assert_answers(metric, rows, queries, batch(db, queries, recall=1), 10, 0.999)


@every_method
def test_filters(db, method):
    rows, queries = data_for(method, 6000), data_for(method, 60, seed=1)
    indexed(db, rows, method=method)
    tags, edge = np.arange(len(rows)) % 1000, float(np.median(rows[:, 0]))
    filters = {f"tag < {limit}": tags < limit for limit in (900, 400, 50, 1)}
    filters[f"v[1] > {edge!r}"] = rows[:, 0] > edge  # shuts many queries out of their own neighbourhood
    for condition, among in filters.items():
        assert_answers("l2", rows, queries, batch(db, queries, filter=condition), 10, promised(method), among)
        if method in THOROUGH:
            hits = [search(db, query, filter=condition, options=THOROUGH[method]) for query in queries[:5]]
            assert_answers("l2", rows, queries[:5], hits, 10, 0.95, among)
    assert search(db, queries[0], filter="tag < 0") == []


@every_method
def test_pages_radius_and_neighbors(db, method):
    rows, queries = data_for(method, 5000), data_for(method, 10, seed=1)
    indexed(db, rows, method=method)
    paged, ranged = [], []
    for query in queries:
        hits = search(db, query, k=20)
        for _ in range(4):
            hits += search(db, query, k=20, after_distance=hits[-1][1], after_id=str(hits[-1][0]))
        paged.append(hits)
        radius = float(np.sort(distances("l2", rows, query))[59:61].mean())
        within = search(db, query, k=None, max_distance=radius)
        assert all(distance <= radius for _, distance in within)
        ranged.append(len(within) / 60)
    assert_answers("l2", rows, queries, paged, 100, promised(method) - 0.03)
    assert np.mean(ranged) >= promised(method) - 0.03

    found = defaultdict(list)
    for key, other, *_ in call(db, "neighbors", "idx", k=9, source_filter="id < 100"):
        found[key].append(other)
    assert all(len(others) == 9 and key not in others for key, others in found.items())
    assert recall("l2", rows, rows[:100], ([key, *found[key]] for key in range(100)), 10) >= promised(method)


@every_method
def test_transactions(db, connect, method):
    rows = data_for(method, 4000)
    indexed(db, rows[:3000], method=method)
    writer, reader = connect(autocommit=False), connect(autocommit=False)
    reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ

    def finds(connection, row):
        return ids(search(connection, rows[row], k=1, options=THOROUGH.get(method, {}))) == [row]

    def write():
        load(writer, rows[3000:], first=3000)
        writer.execute("DELETE FROM items WHERE id < 1000")

    assert finds(reader, 7)
    write()
    assert (finds(writer, 7), finds(writer, 3007)) == (False, True)
    assert (finds(db, 7), finds(db, 3007)) == (True, False)
    writer.rollback()
    assert (finds(writer, 7), finds(writer, 3007)) == (True, False)
    write()
    writer.commit()
    for _ in range(2):
        assert (finds(db, 7), finds(db, 3007)) == (False, True)
        assert (finds(reader, 7), finds(reader, 3007)) == (True, False)
        queries = data_for(method, 60, seed=1)
        assert_answers("l2", rows, queries, batch(db, queries), 10, promised(method), slice(1000, None))
        call(db, "optimize", "idx")
    assert call(db, "check", "idx") == []


def degenerate():
    spread = clustered(600, 30)
    constant, outlier = spread.copy(), spread.copy()
    constant[:, ::2], outlier[0] = 7, 1e9
    return {
        "one row": spread[:1],
        "two rows": spread[:2],
        "all equal": np.ones((300, 30), np.float32),
        "few distinct": np.tile(spread[:15], (40, 1)),
        "one dimension": clustered(600, 1),
        "constant dimensions": constant,
        "grid": np.indices((8, 8, 8), np.float32).reshape(3, -1).T.copy(),
        "outlier": outlier,
        "far from the origin": spread + np.float32(1e4),
        "huge": spread * np.float32(1e30),
        "tiny": spread * np.float32(1e-30),
        "exponential": np.float32(1.2) ** np.arange(400, dtype=np.float32)[:, None],
    }


@every_method
def test_degenerate_data(db, method):
    indexed(db, [], method=method, dims=3)
    assert search(db, np.ones(3, np.float32)) == []
    for rows in degenerate().values():
        db.execute("DROP TABLE items")
        indexed(db, rows, method=method, options={"lists": 1000} if method == "ivf" else {})
        queries = np.concatenate([rows[:: len(rows) // 10 + 1], [rows.mean(0, np.float64)]]).astype(np.float32)
        for options, least in (({}, 0.85), (THOROUGH.get(method, {}), 0.95)):
            answers = [search(db, query, options=options) for query in queries]
            assert_answers("l2", rows, queries, answers, 10, least if method in THOROUGH else 1)


def walked(segment, metric, queries, k, options, kept=None):
    """The distances that the method's own kernel finds, whatever a scan would cost, and the nodes scored a query."""
    segment.header["scored"] = 0
    selection = Selection(segment) if kept is None else Selection(segment).only(kept)
    searcher, picks = Searcher(metric, queries.shape[1]), np.arange(len(queries), dtype=np.int32)
    _, found, _ = searcher.run_many(Plan([selection], k, 1.0, options), k, queries, picks)
    assert not any(searcher.query.held["visited"])
    return np.reshape(found, (len(queries), -1)), searcher.query.scored / len(queries)


@pytest.mark.parametrize(("method", "options"), [*TREES, *((name, {}) for name in ("ivf", "lsh", "annoy"))])
@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    seed=st.integers(0, 2**32),
    count=st.integers(1, 400),
    dims=st.sampled_from([1, 2, 3, 4, 7, 8, 24, 65, 130]),
    metric=st.sampled_from(["l2", "ip", "l1"]),
    scale=st.sampled_from([1, 1, 1e-38, 1e-20, 1e-6, 1e12, 1e19, 1e38]),
    coarse=st.booleans(),
    size=st.sampled_from([1, 2, 5, 24]),
    masked=st.booleans(),
)
def test_any_finite_input(
    installation, tmp_path, method, options, seed, count, dims, metric, scale, coarse, size, masked
):
    """Every method returns k rows, and a tree returns just what a scan does, ties and rounding included."""
    rng, metric = np.random.default_rng(seed), metric if metric in METHODS[method].metrics else "l2"
    points = rng.uniform(-3, 3, (count + 6, dims))
    points = ((points.round() if coarse else points) * scale).astype(np.float32) + np.float32(0)
    rows, queries = points[:count], points[-8:] * np.float32(1)
    queries[0], queries[1] = 0, 3e38
    kept = np.flatnonzero((rng.random(count) < 0.7) | (np.arange(count) == 0)) if masked else None
    knobs = {"leaf_size": size, "lists": size, "bits": size, "tables": 3, "trees": 3, "center": coarse}
    segment = built(tmp_path, rows, method, metric, **options, **knobs)
    found, _ = walked(segment, metric, queries, 5, {"nprobe": 2, "probes": 2, "search_k": 20}, kept)
    true, _ = walked(built(tmp_path, rows, "flat", metric), metric, queries, 5, {}, kept)
    assert found.shape == true.shape
    assert (found >= true).all() if METHODS[method].effort else (found == true).all()


@pytest.mark.parametrize(("method", "options"), TREES)
def test_a_tree_prunes_in_few_dimensions_and_scans_in_many(db, method, options):
    rng = np.random.default_rng(0)
    for dims, expected, most in ((3, method, 0.08), (40, "scan", 1)):
        rows = rng.random((10_000, dims), np.float32)
        db.execute("DROP TABLE IF EXISTS items")
        indexed(db, rows, method=method, options=options)
        plan = call(db, "explain", "idx", rng.random(dims, np.float32))[0][0]
        assert (plan["strategy"], plan["exact"]) == (expected, True)
        assert plan["scored"] <= most * len(rows)


@pytest.mark.parametrize("method", METHODS)
def test_builds_are_repeatable(installation, tmp_path, method):
    first, second = (built(tmp_path, clustered(3000, 30), method, finger=False).header for _ in range(2))
    assert first["checksum"] == second["checksum"]


@pytest.mark.parametrize("dims", [24, 200, 2100])
def test_signs_lose_nothing_when_every_list_is_probed(installation, tmp_path, dims):
    rows, queries = clustered(1500, dims), clustered(30, dims, seed=1)
    for metric in ("l2", "ip"):
        segment = built(tmp_path, rows, "ivf", metric, lists=16)
        assert segment.struct.stride
        found, scored = walked(segment, metric, queries, 10, {"nprobe": 16})
        assert scored == len(rows)
        np.testing.assert_allclose(found, [np.sort(distances(metric, rows, q))[:10] for q in queries], rtol=1e-4)


def test_ivf_lists_are_balanced_and_nprobe_counts_them(db):
    rows = clustered(8000, 40)
    indexed(db, rows, method="ivf", options={"lists": 50})
    lists = call(db, "ivf_lists", "idx", select="size, centroid, ids::int[]")
    assert len(lists) == 50
    assert sorted(key for *_, keys in lists for key in keys) == list(range(len(rows)))
    for size, centroid, keys in lists:
        assert size == len(keys) <= 2.5 * len(rows) / 50
        assert np.linalg.norm(rows[keys].mean(0) - centroid) < 0.05 * np.linalg.norm(rows.std(0))
    query = np.array(lists[7][1], np.float32)
    assert set(ids(search(db, query, options={"nprobe": 1}))) <= set(lists[7][2])
    assert call(db, "explain", "idx", query, options={"nprobe": 1})[0][0]["scored"] == lists[7][0]


def test_ivf_retrains_as_the_table_grows_and_drifts(db):
    indexed(db, clustered(500, 40), method="ivf")
    before = len(call(db, "ivf_lists", "idx", select="list"))
    load(db, clustered(6000, 40, seed=1) + 20, first=500)
    call(db, "optimize", "idx")
    sizes = [size for (size,) in call(db, "ivf_lists", "idx", select="size")]
    assert len(sizes) > 5 * before
    assert max(sizes) < 3 * np.mean(sizes)


def test_lsh_buckets_and_centring(db):
    rows, largest = clustered(3000, 40) + 30, {}
    rows[-5:] = rows[0]
    for center in (True, False):
        db.execute("DROP TABLE IF EXISTS items")
        indexed(db, rows, "cosine", method="lsh", options={"bits": 6, "tables": 3, "center": center})
        buckets = call(db, "lsh_buckets", "idx", select="table_no, bucket, size, ids::int[]")
        assert Counter(key for *_, keys in buckets for key in keys) == dict.fromkeys(range(len(rows)), 3)
        assert all(1 <= table <= 3 and 0 <= bucket < 64 and size == len(keys) for table, bucket, size, keys in buckets)
        largest[center] = max(size for _, _, size, _ in buckets)
    assert 3 * largest[True] < largest[False]


def test_lsh_probes_each_bucket_once(installation, tmp_path):
    rows = np.random.default_rng(0).normal(size=(4000, 30)).astype(np.float32)
    segment = built(tmp_path, rows, "lsh", bits=5, tables=1)
    scored = [walked(segment, "l2", rows[:1] * 1.5, 1, {"probes": probes})[1] for probes in range(1, 33)]
    assert sorted(np.diff([0, *scored])) == sorted(np.diff(np.frombuffer(segment.arrays["buckets"], np.int64)[1::2]))


@pytest.mark.parametrize(("method", "options"), [*TREES, ("annoy", {"trees": 3})])
def test_tree_nodes_describe_their_rows(db, method, options):
    rows = clustered(1500, 5)
    rows[-3:] = rows[0]
    indexed(db, rows, method=method, options={"leaf_size": 20, **options})
    columns = "node, parent, depth, size, axis, normal, split, center, radius, ids::int[]"
    nodes, children, roots = call(db, "tree_nodes", "idx", select=columns), defaultdict(list), []
    for node, parent, depth, size, axis, normal, split, center, radius, keys in reversed(nodes):
        if keys is None:
            above, below = children[node]
            keys = below + above
            if method != "balltree":
                along = rows[:, axis - 1] if axis else rows @ normal
                assert along[below].max() - 1e-4 <= split <= along[above].min() + 1e-4
        else:
            assert len(np.unique(rows[keys], axis=0)) <= 20
        if method == "balltree":
            assert distances("l2", rows[keys], center).max() == pytest.approx(radius, rel=1e-4)
        assert size == len(keys)
        assert (depth == 0) == (parent is None)
        (children[parent] if parent else roots).append(keys)
    assert [sorted(keys) for keys in roots] == [list(range(len(rows)))] * options.get("trees", 1)


@pytest.mark.parametrize(
    ("function", "method"), [("ivf_lists", "ivf"), ("lsh_buckets", "lsh"), ("tree_nodes", "annoy")]
)
def test_structures_are_for_the_owner_and_the_right_method(db, connect, function, method):
    indexed(db, clustered(100, 4), method=method)
    role = f"reader_of_{function}"
    db.execute(f"CREATE ROLE {role} LOGIN; GRANT SELECT ON items TO {role}")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        call(connect(role), function, "idx")
    call(db, "create_index", "items", "v", name="other", method="flat")
    with pytest.raises(psycopg.errors.WrongObjectType, match=method):
        call(db, function, "other")


def test_refusals_name_what_would_do(db):
    indexed(db, clustered(10, 4))
    for named, message in (
        ({"method": "lsh", "metric": "l1"}, "lsh does not take the metric l1.*hnsw"),
        ({"method": "ivf", "options": {"lists": 0}}, "lists is 0; expected a whole number from 1"),
        ({"method": "kdtree", "options": {"trees": 2}}, "unknown option 'trees'.*leaf_size"),
        ({"method": "balltree", "options": {"construction": "best"}}, "one of: split, online, bottom_up"),
    ):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=message):
            call(db, "create_index", "items", "v", name="other", **named)
    assert {metric for _, metric in PAIRS} == set(METRICS)


@pytest.mark.parametrize(
    ("nodes", "dims", "expected"),
    [(100, 3, "flat"), (10**6, 3, "kdtree"), (2000, 384, "flat"), (10**5, 384, "hnsw"),
     (500_000, 384, "hnsw"), (10**8, 384, "hnsw")],
)  # fmt: skip
def test_auto_weighs_rows_and_dimensions(nodes, dims, expected):
    assert choose(Spec("auto", "l2", dims, 0.95, {}), nodes)[0] == expected


def test_auto_picks_again_as_the_table_grows(db):
    rows, picked = clustered(25_000, 24), []
    indexed(db, rows[:500])
    db.execute("SET maintenance_work_mem = '4MB'")
    for start, stop in ((500, 600), (600, 8000), (8000, 25_000)):
        load(db, rows[start:stop], first=start)
        call(db, "optimize", "idx")
        picked.append(status(db)["chosen_method"])
    assert picked == ["flat", "hnsw", "hnsw"]
    assert status(db)["segments"] == 1
