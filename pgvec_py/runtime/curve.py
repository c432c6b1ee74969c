"""Reads the effort for a recall off a segment's calibration.

A curve is a list of [k, points], by ascending k. A point is [effort, recall, nodes scored], by ascending effort; its
recall is a lower confidence bound.
"""

from __future__ import annotations

from math import log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pgvec_py.core.options import Tuning

LEVELLED_OFF = 0.97  # a curve that ends below this is not extended
STEEPEST = 4  # where misses fall by a higher power of the effort, the curve is a step, and could be anywhere in between


def _between(low: Sequence[float], high: Sequence[float], fraction: float) -> tuple[float, ...]:
    """Interpolates geometrically, item by item."""
    return tuple(a * (b / a) ** fraction for a, b in zip(low, high, strict=True))


def read_curve(points: list[list[float]], recall: float) -> tuple[float, ...] | None:
    """Returns the effort for a recall and the nodes that it scores, or None where only a scan reaches it."""
    miss = 1 - recall
    for i, (effort, reached, scored) in enumerate(points):
        if reached >= recall:
            if i == 0:
                return effort, scored
            last = points[i - 1]
            fall = (1 - last[1]) / (1 - reached)
            if fall > (effort / last[0]) ** STEEPEST:
                return effort, scored
            return _between((last[0], last[2]), (effort, scored), log((1 - last[1]) / miss) / log(fall))
    effort, reached, scored = points[-1]
    if reached < LEVELLED_OFF:
        return None
    more = (1 - reached) / miss  # misses fall at least as fast as the effort grows
    return effort * more, scored * more


def effort_for(curve: Tuning, k: int, recall: float) -> tuple[int, float] | None:
    """Returns the effort for k hits and the nodes that it scores, or None where only a scan reaches the recall."""
    low_k, low_points = ([pair for pair in curve if pair[0] <= k] or curve[:1])[-1]
    high_k, high_points = ([pair for pair in curve if pair[0] >= k] or curve[-1:])[0]
    low = read_curve(low_points, recall)
    high = read_curve(high_points, recall)
    if low is None or high is None:
        return None
    if low_k == high_k:
        effort, scored = (value * max(1, k / high_k) for value in high)
    else:
        effort, scored = _between(low, high, log(k / low_k) / log(high_k / low_k))
    return int(effort + 0.999), scored
