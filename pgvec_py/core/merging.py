"""Decides which segments to merge, so that an index has few segments and each row is rewritten seldom."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

RATIO = 4  # a segment is merged with all smaller ones once they hold a quarter as many rows
SMALL_RATIO = 2  # likewise below SMALL rows, where a segment is quick to search and rewriting it often would not pay
SMALL = 20_000
DEAD_SHARE = 0.2  # a segment is rewritten once more than this fraction of its rows are dead
TIDY_SECONDS = 2.0  # with no flush, after which the smaller segments become one
RESTED_BYTES_A_SECOND = 50_000  # bounds the WAL of rewrites that are only for erasure or tidiness: 4 GB a day
LEAST_REST_SECONDS = 10
MOST_REST_SECONDS = 24 * 3600


def rest_seconds(size: int) -> float:
    """Returns how long a segment of `size` bytes keeps its first dead row, or stays as it was tidied."""
    return min(max(LEAST_REST_SECONDS, size / RESTED_BYTES_A_SECOND), MOST_REST_SECONDS)


def _has_many_dead_rows(live: int, rows: int) -> bool:
    return live < (1 - DEAD_SHARE) * rows


def due(sizes: Sequence[tuple[int, int]], incoming: int, limit: int) -> list[int]:
    """Chooses the segments to merge with `incoming` new rows, into a segment of at most `limit` rows.

    `sizes` has each segment's live rows and all its rows. The result is places in `sizes`, smallest segment first.
    """
    order = sorted(range(len(sizes)), key=lambda place: sizes[place][0])
    total = incoming
    chosen = 0
    for count, place in enumerate(order, 1):
        live, rows = sizes[place]
        if total + live > limit:
            break
        ratio = SMALL_RATIO if live < SMALL else RATIO
        if total * ratio >= live or _has_many_dead_rows(live, rows):
            chosen = count
        total += live
    if chosen:
        return order[:chosen]
    # A segment that is too large to take the smaller ones in may still be rewritten by itself.
    for place in order:
        live, rows = sizes[place]
        if _has_many_dead_rows(live, rows) and incoming + live <= limit:
            return [place]
    return []


class SegmentFacts(NamedTuple):
    """What the choice of merges needs to know of a segment. Times are seconds since the epoch."""

    id: str
    live: int
    rows: int
    erase_by: float  # when it is rewritten for its dead rows, however few; infinite if it has none
    tidy_after: float  # until when it is not rewritten merely to have fewer segments


class MergePlan(NamedTuple):
    """Segments to merge into one, from some time on."""

    at: float
    sources: Sequence[SegmentFacts] = ()
    tidies: bool = False  # whether the only gain is fewer segments


def next_merge(segments: Sequence[SegmentFacts], most_rows: int, quiet_since: float) -> MergePlan:
    """Returns the merge that falls due first, if nothing more is written. It has at most `most_rows` rows."""
    fitting = sorted((segment for segment in segments if segment.live <= most_rows), key=lambda segment: segment.live)
    places = due([(segment.live, segment.rows) for segment in fitting], 0, most_rows)
    if places:
        return MergePlan(-math.inf, [fitting[place] for place in places])
    plans = [MergePlan(math.inf)]
    for place, segment in enumerate(fitting):
        if segment.erase_by < math.inf:
            plans.append(MergePlan(segment.erase_by, _within([segment, *fitting[:place]], most_rows)))
    smaller = _within(fitting[: len(segments) - 1], most_rows)
    for start in {segment.tidy_after for segment in smaller}:
        free = [segment for segment in smaller if segment.tidy_after <= start]
        if len(free) > 1:
            plans.append(MergePlan(max(start, quiet_since + TIDY_SECONDS), free, tidies=True))
    return min(plans, key=lambda plan: (plan.at, -len(plan.sources)))


def _within(segments: Sequence[SegmentFacts], most_rows: int) -> list[SegmentFacts]:
    """Returns as many of the first segments as have at most `most_rows` live rows together."""
    chosen = []
    for segment in segments:
        most_rows -= segment.live
        if most_rows < 0:
            break
        chosen.append(segment)
    return chosen
