"""The choice between checking candidates and listing matches, with made-up timings in place of a server."""

import random

import pytest

from pgvec_py.server.filters import costs
from pgvec_py.server.filters.costs import FilterStats

K = 10
ROWS = 100_000


def search(stats, by_candidates, by_matches):
    """Takes the way that the statistics choose, and returns its time."""
    if stats.choose_matches(K, ROWS):
        stats.record_matches(by_matches, ROWS // 10, ROWS)
        return by_matches
    stats.record_candidates(by_candidates, K, object(), finished=True)
    return by_candidates


def test_with_no_timings_only_a_small_table_lists_its_matches():
    assert FilterStats().choose_matches(K, 100)
    assert not FilterStats().choose_matches(K, ROWS)


def test_searches_cost_little_more_than_the_quicker_way():
    rng = random.Random(0)
    for _ in range(30):
        times = [10 ** rng.uniform(-4, -2) for _ in range(2)]
        stats = FilterStats()
        spent = [search(stats, *times) for _ in range(8000)]
        assert sum(spent[3000:]) < 1.1 * 5000 * min(times)


def test_a_way_that_became_quicker_is_found_again():
    stats = FilterStats()
    for _ in range(2000):
        search(stats, 1e-3, 5e-3)
    assert [search(stats, 1e-3, 1e-4) for _ in range(2000)][-50:].count(1e-4) >= 48


def test_caching_pays_only_within_one_snapshot():
    stats = FilterStats()
    snapshot = object()
    stats.record_matches(0.01, 1000, ROWS)
    stats.record_candidates(0.006, K, snapshot, finished=True)
    assert not stats.caching_would_pay(snapshot, ROWS)
    stats.record_candidates(0.006, K, snapshot, finished=True)
    assert stats.caching_would_pay(snapshot, ROWS)
    assert not stats.caching_would_pay(object(), ROWS)


def test_the_pass_rate_is_learned_and_handed_to_other_parameters():
    stats = FilterStats()
    for _ in range(50):
        stats.record_passes(10, 500)
    assert FilterStats(stats).pass_rate == pytest.approx(0.02, rel=0.01)


@pytest.mark.parametrize("pass_rate", [0.02, 0.2, 0.9])
def test_one_round_of_candidates_is_mostly_enough(pass_rate):
    rng = random.Random(0)
    count = costs.candidates_for(K, pass_rate)
    passes = [sum(rng.random() < pass_rate for _ in range(count)) for _ in range(300)]
    assert sum(passed >= K for passed in passes) > 0.8 * len(passes)


def test_a_filter_that_shuns_the_nearest_rows_is_told_from_a_sparse_one():
    assert costs.rejects_nearest(list(range(41, 51)))
    assert not costs.rejects_nearest(list(range(50, 501, 50)))
