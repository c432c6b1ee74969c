"""The exact answers that builds calibrate on, against brute force."""

import numpy as np
import pytest

from pgvec_py.build.recall_probe import RecallProbe
from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.workers import Workers
from tests.helpers.brute_force import built, clustered, distances

pytestmark = pytest.mark.kernels


def signs(count, dims, seed=0):
    """Every code is as large as can be, and agrees with many others nearly everywhere: the worst case for 16 bits."""
    rng = np.random.default_rng(seed)
    return (rng.choice([-1, 1], (count, 1)) * rng.choice([-1, 1], (count, dims), p=[0.1, 0.9])).astype(np.float32)


def nearest(metric, rows, queries, k):
    return [np.sort(distances(metric, rows, query))[:k] for query in queries]


@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
@pytest.mark.parametrize("make", [clustered, signs])
@pytest.mark.parametrize(("count", "dims"), [(3, 30), (301, 8), (1030, 65), (700, 1000)])
def test_given_queries(tmp_path, metric, make, count, dims):
    rows, queries = make(count, dims), make(75, dims, seed=1)
    queries[5], queries[20] = 0, queries[20] * 1e17  # which cannot be coded
    kept = np.flatnonzero(np.arange(count) % 7 != 1)
    selection = Selection(built(tmp_path, rows, "flat", metric)).only(kept)
    truth = RecallProbe([selection], metric, Workers(), queries, 12).truth
    for found, true in zip(truth, nearest(metric, rows[kept], queries, 12), strict=True):
        np.testing.assert_allclose(found, true, rtol=1e-4, atol=1e-5 * np.abs(true).max())


def test_stored_vectors_stand_in_without_finding_themselves(tmp_path):
    rows = clustered(15_000, 48)
    probe = RecallProbe([Selection(built(tmp_path, rows, "flat"))], "l2", Workers(), None)
    vectors, hidden, _ = probe.queries
    true = np.array(nearest("l2", rows, vectors, 101))
    true = np.where(hidden[:, None] >= 0, true[:, 1:], true[:, :-1])
    assert len(probe.deep) < len(probe.everyone) and 0 < (hidden >= 0).sum() < len(hidden)
    np.testing.assert_allclose(probe.truth[:, :10], true[:, :10], rtol=1e-4)
    np.testing.assert_allclose(probe.truth[probe.deep], true[probe.deep], rtol=1e-4)
