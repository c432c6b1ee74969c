"""Estimates how many candidates hold k groups, and when to set the groups found aside. It runs no SQL."""

from __future__ import annotations

from pgvec_py.core.options import MAX_K
from pgvec_py.server.filters.costs import CANDIDATE_SECONDS, blend

FIRST_PER_GROUP = 8  # candidates, before anything is known
# Up to this many candidates for each group are always worth trying, and are remembered. One huge group must not make
# later searches slow.
USUAL_PER_GROUP = 128
SPARE = 1.3  # times the candidates that were needed: trades time against second rounds, and misses in the last ranks
DECAY = 0.98  # of the candidates after a search that needed fewer: trades second rounds against lag
LEAST_GROWTH = 2  # of the candidates from one round to the next, which bounds the number of rounds
MOST_GROWTH = 8
ROW_SECONDS = 1e-7  # for each row of the table, to list the rows of some groups: a guess that timings replace
SIGNIFICANT_BITS = 3  # of a count of candidates, so that a few prepared searches serve all queries


def _rounded_up(count: float) -> int:
    step = 1 << max(0, int(count).bit_length() - SIGNIFICANT_BITS)
    return min(MAX_K, int(-(-count // step)) * step)


def next_count(count: int, found: int, wanted: int) -> int:
    """Returns the candidates of the round after one in which `count` held only `found` of the wanted groups."""
    return _rounded_up(count * min(MOST_GROWTH, max(LEAST_GROWTH, SPARE * wanted / max(1, found))))


class GroupStats:
    """Records what searches for k groups, with one grouping and one filter, have needed."""

    def __init__(self, k: int) -> None:
        self._usual = USUAL_PER_GROUP * k
        self._candidates = float(FIRST_PER_GROUP * k)
        self._listing_seconds = 0.0  # until it is known

    def first_count(self) -> int:
        return _rounded_up(self._candidates)

    def should_set_aside(self, count: int, rows: int) -> bool:
        """Tells whether listing the rows of the groups found looks quicker than a round of `count` candidates."""
        if count >= MAX_K:
            return True
        return count > self._usual and count * CANDIDATE_SECONDS > (self._listing_seconds or rows * ROW_SECONDS)

    def record_needed(self, candidates: int) -> None:
        if candidates <= self._usual:
            self._candidates = max(SPARE * candidates, DECAY * self._candidates, 1)

    def record_listing(self, seconds: float) -> None:
        self._listing_seconds = blend(self._listing_seconds, seconds)
