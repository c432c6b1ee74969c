"""Decides when logged rows are flushed, and how many at a time. It runs no SQL.

The constants trade what searches pay for pending rows and small segments against the CPU and WAL of upkeep.
"""

from __future__ import annotations

from pgvec_py.core.methods import method_named
from pgvec_py.core.options import Spec

PENDING_BYTES = 2 << 20  # which every connection fetches, and every search scans
MOST_PENDING_ROWS = 1024
SMALL_BYTES = 8 << 20  # so much is built in some tenths of a second
ROW_BYTES = 512  # what building a row costs, beside its value
QUIET_SECONDS = 1.0  # with no write, after which the pending rows are flushed, however few
MOST_PENDING_SECONDS = 10.0
LEAST_BUILD_BYTES = 1 << 20  # which a build takes before its first row
LEAST_SEGMENT_ROWS = 10_000  # however little memory is allowed, since every search visits every segment
MOST_SEGMENT_ROWS = 100_000_000  # the kernels number nodes in 30 bits


def flush_threshold(row_bytes: int) -> int:
    """Returns the number of logged rows that are flushed without waiting."""
    return max(1, min(MOST_PENDING_ROWS, PENDING_BYTES // max(1, row_bytes)))


def rows_within(size: int, row_bytes: int) -> int:
    """Returns how many rows can be built for the cost of `size` bytes."""
    return max(1, size // (row_bytes + ROW_BYTES))


def segment_rows(spec: Spec, memory: int) -> int:
    """Returns how many rows can be built into one segment within `memory` bytes."""
    row_bytes = method_named("hnsw" if spec.method == "auto" else spec.method).row_bytes
    return max(LEAST_SEGMENT_ROWS, min(MOST_SEGMENT_ROWS, int((memory - LEAST_BUILD_BYTES) / row_bytes)))


class Backlog:
    """Follows the number of an index's logged rows over time, to tell when they are due."""

    def __init__(self, now: float) -> None:
        self._rows = 0
        self._began = now
        self._grew = now

    def is_due(self, rows: int, threshold: int, now: float) -> bool:
        if rows != self._rows:
            self._rows = rows
            self._grew = now
        return rows >= threshold or now >= min(self._grew + QUIET_SECONDS, self._began + MOST_PENDING_SECONDS)
