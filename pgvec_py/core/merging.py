"""Which segments to merge."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

RATIO = 4  # a segment is merged with all smaller ones once they hold a quarter as many rows
SMALL_RATIO = 2  # likewise below SMALL rows, where a segment is quick to search and rewriting it often would not pay
SMALL = 20_000
DEAD_SHARE = 0.2


def due(sizes: Sequence[tuple[int, int]], incoming: int, limit: int) -> list[int]:
    """Places in `sizes`, each (live rows, all rows), to rebuild together with `incoming` rows, within `limit` rows."""
    order = sorted(range(len(sizes)), key=lambda place: sizes[place][0])
    total, chosen = incoming, 0
    for count, place in enumerate(order, 1):
        live, rows = sizes[place]
        if total + live > limit:
            break
        if total * (SMALL_RATIO if live < SMALL else RATIO) >= live or live < (1 - DEAD_SHARE) * rows:
            chosen = count
        total += live
    if chosen:
        return order[:chosen]
    worn = (p for p in order if sizes[p][0] < (1 - DEAD_SHARE) * sizes[p][1] and incoming + sizes[p][0] <= limit)
    return list(worn)[:1]
