"""Decides when a writer flushes, and how much work its statement may be made to do. It runs no SQL.

The constants trade the delay of one write against the number of segments, and dead rows, that searches pass through.
"""

from __future__ import annotations

from collections.abc import Sequence

from pgvec_py.core import merging

PENDING_FLOATS = 2**19  # two megabytes, which every search scans
LEAST_PENDING_ROWS = 128
MOST_PENDING_ROWS = 1024
BASE_WORK = 2**21  # in dimensions: some tenths of a second of building
ROW_WORK = 128  # what building a row costs beside its dimensions
ROWS_PER_WRITTEN = 1.25  # a statement may rebuild this many rows for each that it wrote
ROWS_PER_WRITTEN_IF_BEHIND = 12  # and this many, once merges in the background lag by either measure below
MOST_SMALL_SEGMENTS = 6
MOST_STORED_PER_LIVE = 1.28
LEAST_MERGE_BYTES = 24 << 20  # of a finished merge, that any flush stores


def flush_threshold(width: int) -> int:
    """Returns the number of logged rows at which a writer flushes them. `width` is a row's size in dimensions."""
    return max(LEAST_PENDING_ROWS, min(MOST_PENDING_ROWS, PENDING_FLOATS // max(1, width)))


def base_rows(width: int) -> int:
    """Returns the number of rows that any writer may be made to rebuild."""
    return max(2 * flush_threshold(width), BASE_WORK // (width + ROW_WORK))


class Budget:
    """Says how much one flush may do."""

    def __init__(
        self, sizes: Sequence[tuple[int, int]], width: int, segment_rows: int, dirty: int, written: int
    ) -> None:
        """`sizes` has each segment's live and stored rows, and `segment_rows` is the most that a new one can hold.

        `dirty` is the number of logged rows, of which this transaction has `written` some.
        """
        live = sum(count for count, _ in sizes)
        too_many_dead_rows = sum(stored for _, stored in sizes) > MOST_STORED_PER_LIVE * live
        too_many_segments = len([count for count, _ in sizes if count < segment_rows // 2]) > MOST_SMALL_SEGMENTS
        rate = ROWS_PER_WRITTEN_IF_BEHIND if too_many_dead_rows or too_many_segments else ROWS_PER_WRITTEN
        self.rows = max(base_rows(width), int(rate * written))  # to build
        self.merge_bytes = max(LEAST_MERGE_BYTES, 4 * width * self.rows)  # to store of each finished merge
        worth_rebuilding = too_many_dead_rows or dirty * merging.RATIO >= live
        self.rebuilds = worth_rebuilding and live + dirty <= self.rows  # whether to build all anew from the table
