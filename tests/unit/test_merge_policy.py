"""Which segments are merged, tested without a server."""

import math
import random

import pytest

from pgvec_py.core.merging import DEAD_SHARE, RATIO, SMALL_RATIO, due

NO_LIMIT = 10**12


def all_live(*rows):
    return [(count, count) for count in rows]


@pytest.mark.parametrize(
    ("sizes", "incoming", "limit", "expected"),
    [
        pytest.param([], 100, NO_LIMIT, [], id="no segments"),
        pytest.param(all_live(1000), 499, NO_LIMIT, [], id="small, under half"),
        pytest.param(all_live(1000), 500, NO_LIMIT, [0], id="small, half"),
        pytest.param(all_live(100_000), 24_999, NO_LIMIT, [], id="large, under a quarter"),
        pytest.param(all_live(100_000), 25_000, NO_LIMIT, [0], id="large, a quarter"),
        pytest.param(all_live(100_000, 200, 600), 100, NO_LIMIT, [1, 2], id="cascade"),
        pytest.param(all_live(1000, 2000), 10, NO_LIMIT, [0, 1], id="smaller ones come along"),
        pytest.param(all_live(200, 600), 100, 899, [0], id="limit"),
        pytest.param([(800, 1000)], 0, NO_LIMIT, [], id="a fifth dead"),
        pytest.param([(799, 1000)], 0, NO_LIMIT, [0], id="over a fifth dead"),
        pytest.param([(100, 100), (700, 1000)], 0, 750, [1], id="dead rows, rewritten alone"),
        pytest.param([(700, 1000)], 100, 750, [], id="dead rows, no room"),
    ],
)
def test_examples(sizes, incoming, limit, expected):
    assert due(sizes, incoming, limit) == expected


def flush(sizes, incoming, limit=NO_LIMIT):
    """Adds rows as upkeep would. Returns the segments afterwards, and the number of rows written."""
    chosen = due(sizes, incoming, limit)
    written = incoming + sum(sizes[place][0] for place in chosen)
    untouched = [size for place, size in enumerate(sizes) if place not in chosen]
    return [*untouched, (written, written)], written


@pytest.mark.parametrize("seed", range(5))
def test_segments_and_rewrites_grow_as_the_logarithm_of_the_rows(seed):
    rng = random.Random(seed)
    least_flush = 100
    sizes = []
    total = written = 0
    for _ in range(3000):
        incoming = rng.randint(least_flush, 2000)
        sizes, rows = flush(sizes, incoming)
        total += incoming
        written += rows
        assert len(sizes) <= 1 + math.log(total / least_flush, SMALL_RATIO)
    assert sum(live for live, _ in sizes) == total
    # A rewrite puts a row in a segment that is larger by at least one part in RATIO.
    assert written / total <= 1 + math.log(total / least_flush, 1 + 1 / RATIO)


@pytest.mark.parametrize("seed", range(5))
def test_dead_rows_stay_a_small_fraction(seed):
    rng = random.Random(seed)
    sizes = all_live(500_000)
    for _ in range(500):
        sizes = [(live - rng.randint(0, live // 20), rows) for live, rows in sizes]
        sizes, _ = flush(sizes, rng.randint(1, 5000))
        assert all(live >= (1 - DEAD_SHARE) * rows for live, rows in sizes)


@pytest.mark.parametrize("seed", range(5))
def test_a_merge_stays_within_the_limit(seed):
    rng = random.Random(seed)
    for _ in range(500):
        totals = [rng.randint(1, 60_000) for _ in range(rng.randint(0, 8))]
        sizes = [(rng.randint(rows // 2, rows), rows) for rows in totals]
        limit = rng.randint(1, 100_000)
        incoming = rng.randint(0, limit)
        chosen = due(sizes, incoming, limit)
        assert len(set(chosen)) == len(chosen)
        assert incoming + sum(sizes[place][0] for place in chosen) <= limit
