"""The candidates that graphs are linked from, against brute force."""

import numpy as np
import pytest

from pgvec_py.build.output import Output
from pgvec_py.build.points import Points
from pgvec_py.methods.hnsw.leaves import Leaves
from pgvec_py.runtime.workers import Workers
from tests.helpers.brute_force import clustered

pytestmark = pytest.mark.kernels
NO_NAMES = np.empty(0, np.int32)


@pytest.fixture
def candidates(tmp_path):
    def find(rows, names=NO_NAMES):
        with Output(str(tmp_path), Workers(), scratch=True) as scratch:
            return Leaves(Points(rows, "l2", scratch), 48).candidates(len(names) or len(rows), names)

    return find


def share_found(rows, found, k=5):
    picks = np.arange(len(rows))[:: len(rows) // 200 + 1]
    nearest = [np.square(rows - rows[i].astype(np.float64)).sum(1).argsort()[1 : k + 1] for i in picks]
    return np.mean([np.isin(true, found[i]).mean() for i, true in zip(picks, nearest, strict=True)])


@pytest.mark.parametrize(
    ("count", "dims"), [(7, 3), (17, 33), (100, 30), (509, 100), (512, 56), (513, 17), (9000, 64), (3000, 1001)]
)
def test_most_near_neighbours_are_candidates(candidates, count, dims):
    rows = clustered(count, dims) + 100
    found = candidates(rows)
    assert found.min() >= -1 and found.max() < count and not (found == np.arange(count)[:, None]).any()
    assert share_found(rows, found) > (0.99 if count < 513 else 0.9)


def test_a_level_is_linked_among_its_own_nodes(candidates):
    rows = clustered(5000, 32)
    names = np.random.default_rng(0).choice(5000, 1500, replace=False).astype(np.int32)
    assert share_found(rows[names], candidates(rows, names)) > 0.9


def test_points_that_codes_cannot_tell_apart_are_split_all_the_same(candidates):
    rows = np.ones((6000, 32), np.float32)
    rows[:, 0] += np.arange(6000) * 1e-6
    rows[-10:] = 1000 * clustered(10, 32)
    assert (candidates(rows)[:-10] >= 0).any(1).all()
