"""When a writer flushes, and how much its statement may be made to do."""

import random

import pytest

from pgvec_py.server.maintenance.budget import Budget, base_rows, flush_threshold

MILLION = 1_000_000


@pytest.mark.parametrize(("width", "rows"), [(0, 1024), (3, 1024), (512, 1024), (1536, 341), (16_000, 128)])
def test_pending_rows_fill_about_two_megabytes(width, rows):
    assert flush_threshold(width) == rows


def test_any_writer_can_flush_twice_the_threshold():
    assert all(base_rows(width) >= 2 * flush_threshold(width) for width in range(16_001))


@pytest.mark.parametrize(
    ("sizes", "rows"),
    [
        ([(MILLION, MILLION)], 125_000),
        ([(MILLION, MILLION)] + [(1000, 1000)] * 6, 125_000),
        ([(MILLION, MILLION)] + [(1000, 1000)] * 7, 1_200_000),
        ([(MILLION, MILLION)] * 20, 125_000),
        ([(790_000, MILLION)], 125_000),
        ([(770_000, MILLION)], 1_200_000),
    ],
)
def test_a_writer_does_more_once_merges_lag(sizes, rows):
    assert Budget(sizes, 128, MILLION, dirty=100_000, written=100_000).rows == rows


def test_a_small_write_does_not_pay_for_a_large_one():
    budget = Budget([(10, MILLION)], 128, MILLION, dirty=MILLION, written=1)
    assert budget.rows == base_rows(128) and not budget.rebuilds


def test_a_load_into_an_empty_table_builds_it_whole():
    assert Budget([], 128, MILLION, dirty=MILLION, written=MILLION).rebuilds


def test_a_few_changes_rebuild_nothing():
    assert not Budget([(5000, 5000)], 128, MILLION, dirty=1024, written=1024).rebuilds


def test_work_is_bounded_by_what_was_written():
    rng = random.Random(0)
    for _ in range(3000):
        stored = [int(10 ** rng.uniform(0, 6)) for _ in range(rng.randrange(10))]
        sizes = [(rng.choice([rows, rng.randint(1, rows)]), rows) for rows in stored]
        width = rng.choice([2, 128, 1536, 16_000])
        dirty = int(10 ** rng.uniform(2, 6))
        written = rng.randint(0, dirty)
        budget = Budget(sizes, width, MILLION, dirty, written)
        assert written <= budget.rows <= max(base_rows(width), 12 * written)
        assert budget.merge_bytes >= 4 * width * budget.rows
        assert not budget.rebuilds or sum(live for live, _ in sizes) + dirty <= budget.rows
