"""Decides which segments to merge, so that an index has few segments and each row is rewritten seldom."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

RATIO = 4  # a segment is merged with all smaller ones once they hold a quarter as many rows
SMALL_RATIO = 2  # likewise below SMALL rows, where a segment is quick to search and rewriting it often would not pay
SMALL = 20_000
DEAD_SHARE = 0.2  # a segment is rewritten once more than this fraction of its rows are dead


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
