"""When logged rows are flushed, tested without a server."""

import random

import pytest

from pgvec_py.core.options import Spec
from pgvec_py.server.maintenance import schedule
from pgvec_py.server.maintenance.schedule import MOST_PENDING_SECONDS, QUIET_SECONDS, Backlog


@pytest.mark.parametrize(("row_bytes", "rows"), [(0, 1024), (32, 1024), (4 * 1536, 341), (2 << 20, 1), (1 << 30, 1)])
def test_the_threshold_counts_bytes(row_bytes, rows):
    assert schedule.flush_threshold(row_bytes) == rows


def test_a_portion_fits_its_bytes_and_is_never_empty():
    rng = random.Random(0)
    for _ in range(1000):
        size, row_bytes = rng.randrange(1 << 28), rng.randrange(1 << rng.randrange(1, 30))
        rows = schedule.rows_within(size, row_bytes)
        assert rows == 1 or 0 <= rows * row_bytes < size
        assert rows >= 1


@pytest.mark.parametrize("method", ["auto", "flat", "hnsw", "ivf"])
def test_more_memory_gives_larger_segments_within_bounds(method):
    rows = [schedule.segment_rows(Spec(method, "l2", 8, 0.95, {}), 1 << bits) for bits in range(10, 50)]
    assert rows == sorted(rows)
    assert (rows[0], rows[-1]) == (schedule.LEAST_SEGMENT_ROWS, schedule.MOST_SEGMENT_ROWS)


@pytest.mark.parametrize("method", ["auto", "flat", "hnsw", "ivf", "kdtree"])
def test_the_stock_memory_setting_allows_the_largest_segment(method):
    assert schedule.segment_rows(Spec(method, "l2", 8, 0.95, {}), 64 << 20) == schedule.MOST_SEGMENT_ROWS


def test_a_full_backlog_is_due_at_once():
    assert Backlog(0).is_due(100, 100, 0)
    assert not Backlog(0).is_due(99, 100, 0)


def test_a_backlog_is_due_once_it_stops_growing():
    backlog = Backlog(0)
    assert not backlog.is_due(1, 100, 0)
    assert not backlog.is_due(2, 100, 5)
    assert not backlog.is_due(2, 100, 5 + 0.9 * QUIET_SECONDS)
    assert backlog.is_due(2, 100, 5 + QUIET_SECONDS)


@pytest.mark.parametrize("seed", range(5))
def test_a_trickle_cannot_put_a_flush_off(seed):
    rng = random.Random(seed)
    backlog = Backlog(0)
    now = 0
    for rows in range(1, 200):
        assert backlog.is_due(rows, 1000, now) == (now >= MOST_PENDING_SECONDS)
        now += rng.uniform(0, QUIET_SECONDS / 2)
