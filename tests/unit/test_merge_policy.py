"""Which segments are merged, tested without a server."""

import math
import random

import pytest

from pgvec_py.core.merging import (
    DEAD_SHARE,
    RATIO,
    RESTED_BYTES_A_SECOND,
    SMALL_RATIO,
    TIDY_SECONDS,
    SegmentFacts,
    due,
    next_merge,
    rest_seconds,
)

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


@pytest.mark.parametrize(("size", "seconds"), [(0, 10), (1_000_000, 20), (100_000_000, 2000), (10**12, 24 * 3600)])
def test_a_segment_rests_by_its_size(size, seconds):
    assert rest_seconds(size) == seconds


def facts(live, dead=0, erase_by=math.inf, tidy_after=0.0):
    return SegmentFacts(str(live), live, live + dead, erase_by, tidy_after)


@pytest.mark.parametrize(
    ("segments", "quiet_since", "at", "sources"),
    [
        pytest.param([], 0, math.inf, [], id="no segments"),
        pytest.param([facts(1000), facts(10)], 0, math.inf, [], id="two are tidy"),
        pytest.param([facts(1000), facts(600)], math.inf, -math.inf, [600, 1000], id="by size, at once"),
        pytest.param([facts(1000), facts(100), facts(10)], 50, 50 + TIDY_SECONDS, [10, 100], id="tidied when quiet"),
        pytest.param([facts(1000), facts(100), facts(10)], math.inf, math.inf, [10, 100], id="not while written"),
        pytest.param([facts(1000), facts(100, tidy_after=70), facts(10)], 50, 70, [10, 100], id="after its rest"),
        pytest.param([facts(9000), facts(1000, 1, erase_by=30), facts(10)], math.inf, 30, [10, 1000], id="erasure"),
    ],
)
def test_the_next_merge(segments, quiet_since, at, sources):
    plan = next_merge(segments, NO_LIMIT, quiet_since)
    assert (plan.at, sorted(segment.live for segment in plan.sources)) == (at, sources)


ROW_BYTES = 1000


def merged(segments, plan, now):
    """Carries a plan out as the worker would. Returns the segments afterwards, and the number of rows written."""
    rows = sum(segment.live for segment in plan.sources)
    result = facts(rows, tidy_after=now + rest_seconds(rows * ROW_BYTES) if plan.tidies else 0.0)
    return [*(s for s in segments if not any(s is source for source in plan.sources)), result], rows


@pytest.mark.parametrize("most_rows", [NO_LIMIT, 50_000])
@pytest.mark.parametrize("seed", range(5))
def test_a_quiet_index_settles(seed, most_rows):
    rng = random.Random(seed)
    for _ in range(200):
        segments = []
        for _ in range(rng.randint(1, 14)):
            live = int(50_000 ** rng.random())
            dead = rng.choice([0, rng.randint(1, live)])
            segments.append(facts(live, dead, rng.uniform(0, 99) if dead else math.inf, rng.uniform(0, 99)))
        rows = sum(segment.live for segment in segments)
        now = 0
        for _ in range(2 * len(segments)):
            plan = next_merge(segments, most_rows, now)
            if plan.at < math.inf:
                now = max(now, plan.at)
                segments, written = merged(segments, plan, now)
                assert 0 < written <= most_rows
        assert next_merge(segments, most_rows, now).at == math.inf
        assert sum(segment.rows for segment in segments) == rows
        assert len(segments) <= 2 or most_rows < rows


@pytest.mark.parametrize("seed", range(3))
def test_a_trickle_of_writes_causes_bounded_rewriting(seed):
    rng = random.Random(seed)
    segments = [facts(1_000_000), facts(100_000)]
    now = written = 0
    for _ in range(3000):
        segments = [*segments, facts(rng.randint(1, 3))]
        next_write = now + rng.uniform(3, 10)
        while (plan := next_merge(segments, NO_LIMIT, now)).at < next_write:
            now = max(now, plan.at)
            segments, rows = merged(segments, plan, now)
            written += rows
        now = next_write
        assert len(segments) <= 8
    # Tidying the second segment after every write would cost three hundred times as much.
    assert written * ROW_BYTES <= 5 * RESTED_BYTES_A_SECOND * now
