"""The exact scan and the one on four-bit codes, against brute force."""

import numpy as np
import pytest

from pgvec_py.core.constants import NO_FINGER
from pgvec_py.methods.hnsw import builder
from pgvec_py.runtime.library import library
from pgvec_py.runtime.search import Plan, Searcher
from pgvec_py.runtime.segment import Selection
from tests.helpers.brute_force import built, clustered, distances, recall

pytestmark = pytest.mark.kernels


def embeddings(count, dims, seed=0):
    """Clusters, with noise enough that four bits can tell neighbours apart, and unequal lengths."""
    rng = np.random.default_rng(seed + 100)
    rows = clustered(count, dims, seed) + 3 * rng.normal(size=(count, dims))
    return (rows * rng.lognormal(0, 0.1, (count, 1))).astype(np.float32)


def with_nibbles(monkeypatch, folder, rows, metric, **options):
    monkeypatch.setattr(builder, "CACHED", 0)
    monkeypatch.setattr(builder.nibbles, "NOISE", 1.0)
    segment = built(folder, rows, "hnsw", metric, **options)
    assert segment.struct.nibbles_length
    return segment


def quick(selection, k):
    plan = Plan([selection], k, 1.0, {})
    plan.parts[0].search = library("quick_scan").search.address
    return plan


def answers(searcher, plan, queries):
    keys, _, counts = searcher.run_many(plan, plan.want, queries, np.arange(len(queries), dtype=np.int32))
    return np.split(np.array(keys), np.cumsum(counts)[:-1])


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize(("metric", "dims"), [("l2", 64), ("cosine", 128), ("ip", 170)])
def test_both_scans_find_a_filters_nearest(monkeypatch, tmp_path, metric, dims):
    rows, queries = embeddings(3000, dims), embeddings(30, dims, seed=1)
    queries[:10] *= 300  # the error of their own codes then outweighs that of the rows'
    rows, queries = (unit(rows), unit(queries)) if metric == "cosine" else (rows, queries)
    rows[2000:2020] = rows[:20]
    segment = with_nibbles(monkeypatch, tmp_path, rows, metric)
    rng = np.random.default_rng(0)
    for count, k in ((3, 10), (70, 1), (1000, 10), (3000, 100)):
        kept = rng.choice(len(rows), count, replace=False)
        selection = Selection(segment).only(kept)
        for plan, least in ((Plan([selection], k, 1.0, {}), 1), (quick(selection, k), 0.997)):
            searcher = Searcher(metric, dims)
            found = answers(searcher, plan, queries)
            assert all(len(set(ids) & set(kept)) == len(ids) == min(k, count) for ids in found)
            assert recall(metric, rows, queries, found, k, kept) >= least
            assert searcher.query.scored == len(queries) * selection.nodes()[1]


def test_both_scans_keep_to_a_page_and_a_radius_over_several_rounds(monkeypatch, tmp_path):
    rows, queries = embeddings(17_000, 32), embeddings(4, 32, seed=1)
    queries[3] *= 1e17  # which cannot be coded
    selection = Selection(with_nibbles(monkeypatch, tmp_path, rows, "l2"))
    for plan in (Plan([selection], 10, 1.0, {}), quick(selection, 10)):
        assert len(answers(Searcher("l2", 32), plan, queries[3:])[0]) == 10
        for query in queries[:3]:
            true = distances("l2", rows, query)
            order = true.argsort()
            searcher = Searcher("l2", 32)
            searcher.query.after_distance = true[order[49:51]].mean()
            assert answers(searcher, plan, query[None])[0].tolist() == order[50:60].tolist()
            searcher.query.max_distance = true[order[53:55]].mean()
            assert answers(searcher, plan, query[None])[0].tolist() == order[50:54].tolist()


@pytest.mark.parametrize(("metric", "m"), [("l2", 12), ("ip", 64)])
def test_finger_works_with_nibbles(monkeypatch, tmp_path, metric, m):
    rows, queries = embeddings(3000, 192), embeddings(50, 192, seed=1)
    selection = Selection(with_nibbles(monkeypatch, tmp_path, rows, metric, finger=True, m=m))
    scored = []
    for flags in (0, NO_FINGER):
        searcher = Searcher(metric, 192)
        found = answers(searcher, Plan([selection], 10, 1.0, {"ef": 100}, flags), queries)
        assert recall(metric, rows, queries, found, 10) >= 0.97
        scored.append(searcher.query.scored)
    assert scored[0] < scored[1]
