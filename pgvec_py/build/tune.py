"""Learns how much effort a user's own queries need, as a multiple of what the segments' rules give them.

A multiple holds for the segments of later merges too, and is small enough to be part of the index's definition.
"""

from collections.abc import Sequence

import numpy as np

from pgvec_py.build.points import Ids, Matrix
from pgvec_py.build.recall_probe import FEW_HITS, MANY_HITS, RecallProbe
from pgvec_py.core.options import Tuning
from pgvec_py.runtime.effort import TUNING_UNIT, USUAL_RECALL
from pgvec_py.runtime.search import Plan
from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.workers import Workers

MULTIPLES = 1.5 ** np.arange(-3, 12)  # less than the first would not be safe once the table has changed
CONFIDENCE = 1.645  # standard errors taken off a measured recall
ENOUGH = 0.998  # the recall at which a curve ends


def learn(selections: Sequence[Selection], metric: str, workers: Workers, queries: Matrix) -> Tuning | None:
    """Measures a tuning on `queries`. Returns None if every search of these selections is exact."""
    if Plan(selections, FEW_HITS, USUAL_RECALL, {}).exact:
        return None
    probe = RecallProbe(selections, metric, workers, queries)
    return [(k, _curve(probe, k, picks)) for k, picks in ((FEW_HITS, probe.everyone), (MANY_HITS, probe.deep))]


def _curve(probe: RecallProbe, k: int, picks: Ids) -> list[list[float]]:
    """Measures a lower bound on the recall at growing multiples of the calibrated effort."""
    points: list[list[float]] = []
    for units in (TUNING_UNIT * MULTIPLES).round().tolist():
        plan = Plan(probe.selections, k, USUAL_RECALL, {}, tuning=[(k, [[units, 1.0, 1.0]])])
        recalls = probe.recalls(plan, picks)[0]
        padded = np.append(recalls, 0.5)  # one imagined miss keeps the bound below 1, however lucky the sample
        bound = round(float(padded.mean() - CONFIDENCE * padded.std() / len(padded) ** 0.5), 4)
        if not points or bound > points[-1][1]:
            points.append([units, bound, 1.0])
        if recalls.mean() >= ENOUGH:
            break
    return points
