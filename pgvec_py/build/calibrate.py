"""Learns the effort that each recall needs in a segment, as a function of a query's contrast.

Each stand-in query is searched at doubling efforts. The rule is then the cheapest one under which every kind of query,
and every range of contrast, reaches the recall. `runtime.types.Rule` describes one, and the kernels follow it.
"""

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.points import Ids
from pgvec_py.build.recall_probe import FEW_HITS, MANY_HITS, Floats, RecallProbe
from pgvec_py.build.stand_ins import RANDOM_KINDS, Kind
from pgvec_py.core.constants import CALIBRATED
from pgvec_py.runtime.effort import USUAL_RECALL
from pgvec_py.runtime.search import SCATTER_COST, Plan, scan_cost
from pgvec_py.runtime.segment import Segment, Selection
from pgvec_py.runtime.types import Rule
from pgvec_py.runtime.workers import Workers

# The constants up to MOST_FAILURES were set so that every cell of `python -m benchmarks recall` is met.
CONFIDENCE = 1.65  # standard errors added to a measured fraction of misses
UNLIKE_MISSES = 1.6  # texts of another source single out odd rows, and miss this many times as much as random vectors
STEEPEST = 2.5  # where misses fall by a higher power of the effort, the sample is taken to be lucky
MOST_FAILURES = 0.005  # the fraction of queries that may get under half of their hits, from the usual recall up
NEAR_TIE = 2e-4  # byte codes cannot order hits whose distances differ by less than this fraction
# The recall past which a kind of query is searched no more.
NEAR_ENOUGH = 0.996
FAR_ENOUGH = 0.98
FURTHER_FALL = 2.4  # by which those misses are then taken to fall as the effort doubles
LEAST_RISE = 1.2  # of the work as the effort doubles, so that a ladder ends
SURELY_SCANNED = 1.5  # times the effort that costs as much as a scan
FEWEST_MISSES = 1e-4  # that a curve tells of
TILTS = (1.0, 1.25, 1.6)  # powers of a measured shape that are tried
STEP_UP = 2.0
FAR_WEIGHT = 0.7  # of the other queries' efforts in choosing a shape, beside those of queries that are like the rows
KNOTS = np.array([0.04, 0.14, 0.25, 0.37, 0.52, 0.7, 0.88])  # the quantiles of contrast at which a rule has an effort
KNOT_REACH = 0.1  # and how far around each it is measured
CURVE_STEP = 1.25  # between the efforts of a curve


class Ladder:
    """The results of some queries at doubling efforts, up to the effort that costs as much as a scan."""

    def __init__(self, probe: RecallProbe, k: int, picks: Ids) -> None:
        segment = probe.segment
        effort_option = segment.method.effort
        assert effort_option, "an exact method needs no calibration"
        self.k = k
        self.kinds = probe.queries.kinds[picks]
        self.margins = np.where(np.isin(self.kinds, RANDOM_KINDS), UNLIKE_MISSES, segment.method.stand_in_misses)
        self.margins[self.kinds == Kind.BETWEEN] = 1  # these are the very queries that they stand for
        self.efforts: list[int] = []
        self.near_work: list[float] = []  # at each effort, the nodes scored for a query that is a row
        self.far_work: list[float] = []  # and for any other
        scan_work = scan_cost(segment.struct.nodes, k) / segment.header.get("node_cost", SCATTER_COST)
        true_last = np.fmax.reduce(probe.truth[picks, :k], 1)
        leeway = _leeway(self.kinds, probe.truth[picks, 0], true_last)
        misses = [np.ones(len(picks))]
        lasts = [true_last]
        while not self.efforts or self.far_work[-1] < scan_work:
            self.efforts.append(2 * self.efforts[-1] if self.efforts else segment.method.least_effort or k)
            plan = Plan(probe.selections, k, 1.0, {effort_option: self.efforts[-1]}, CALIBRATED)
            is_open = self._still_missing(misses[-1])
            misses.append(misses[-1] / FURTHER_FALL)  # where no search says better
            lasts.append(lasts[-1].copy())
            for work, is_near in ((self.near_work, True), (self.far_work, False)):
                asked = is_open & ((self.kinds == Kind.ROW) == is_near)
                if not asked.any():
                    work.append(2 * work[-1])
                    continue
                found, scored = probe.run(plan, picks[asked])
                misses[-1][asked] = 1 - probe.judge(found - leeway[asked, None], picks[asked], k)
                lasts[-1][asked] = found[:, -1]
                scored += segment.method.effort_work * self.efforts[-1]
                scored += segment.method.squared_effort_work * self.efforts[-1] ** 2
                work.append(max(scored, LEAST_RISE * work[-1] if work else 1.0))
        self._misses = np.stack(misses[1:], 1)
        self._failures = np.maximum.accumulate((self._misses > 0.5)[:, ::-1], 1)[:, ::-1].astype(float)
        contrasts = probe.contrasts(np.stack(lasts, 1), picks)
        self.true_contrasts = contrasts[:, 0]  # of each query's true last hit
        self.found_contrasts = contrasts[:, 1:]  # of the last one found, at each effort
        self.scan_effort = float(np.exp(np.interp(np.log(scan_work), np.log(self.far_work), np.log(self.efforts))))

    def _still_missing(self, misses: Floats) -> NDArray[np.bool_]:
        """Returns which queries to search again. One that has all its answers keeps them at greater efforts."""
        by_kind = np.bincount(self.kinds, misses) / np.bincount(self.kinds).clip(1)
        enough = np.where(self.kinds == Kind.ROW, NEAR_ENOUGH, FAR_ENOUGH)
        return np.asarray((misses > 0) & (1 - by_kind[self.kinds] < enough))

    def _between_rungs(self, table: Floats, efforts: Floats) -> Floats:
        """Reads each query's row of `table` at its own efforts. Past `scan_effort` a search scans, and misses none."""
        place = np.log2(efforts / self.efforts[0]).clip(0, len(self.efforts) - 1)
        low = place.astype(int)
        queries = np.arange(len(table))
        below = table[queries, low]
        above = table[queries, (low + 1).clip(max=len(self.efforts) - 1)]
        return np.where(
            efforts > SURELY_SCANNED * self.scan_effort, 0.0, below + (place - low) ** 0.8 * (above - below)
        )

    def misses(self, efforts: Floats) -> Floats:
        """Returns the fraction of its hits that each query misses.

        The last axis of `efforts` has an entry for each query.
        """
        return self._between_rungs(self._misses, efforts)

    def failures(self, efforts: Floats) -> Floats:
        """Returns the chance that each query misses more than half of its hits; `efforts` is as for `misses`."""
        return self._between_rungs(self._failures, efforts)


def _leeway(kinds: NDArray[np.int8], first: Floats, last: Floats) -> Floats:
    """Returns how far past each query's last true distance a hit still counts.

    Seen from far outside the rows, a heap of near duplicates is all at one distance. Finding the heap is enough there,
    or one such stand-in would make every search of the segment a scan. Queries among the rows get no leeway.
    """
    leeway = NEAR_TIE * np.abs(last)
    is_remote = np.isin(kinds, (Kind.REMOTE_BLEND, Kind.REMOTE_RANDOM))
    return np.where(is_remote & (last - first < leeway), leeway, 0.0)


def _upper_misses(ladder: Ladder, efforts: Floats, groups: NDArray[np.bool_]) -> Floats:
    """For each row of `efforts`, an upper bound on the misses of each group of queries."""
    misses = ladder.misses(efforts) * ladder.margins
    sizes = groups.sum(1)
    means = misses @ groups.T / sizes
    variances = (misses**2 @ groups.T / sizes - means**2).clip(0)
    return np.asarray(means + CONFIDENCE * np.sqrt(variances / sizes))


def _scales(ladder: Ladder) -> Floats:
    """Efforts from the least to one at which every search scans."""
    steps = max(0, int(np.log(SURELY_SCANNED * ladder.scan_effort / ladder.efforts[0]) / np.log(CURVE_STEP))) + 2
    return ladder.efforts[0] * CURVE_STEP ** np.arange(steps)


def _usual_effort(efforts: Floats, misses: Floats) -> float:
    """Returns the effort at which the misses along a curve fall to those of the usual recall."""
    return float(np.exp(np.interp(-np.log(1 - USUAL_RECALL), -np.log(_without_luck(misses)), np.log(efforts))))


def _shape(ladder: Ladder) -> tuple[Floats, Floats]:
    """Some ascending contrasts, and how many times as much effort as at the last the queries around each one need."""
    places = (ladder.true_contrasts.argsort().argsort() + 0.5) / len(ladder.kinds)
    around = np.abs(places - KNOTS[:, None]) <= KNOT_REACH
    efforts = _scales(ladder)
    misses = (ladder.misses(efforts[:, None]) * ladder.margins) @ around.T / around.sum(1)
    needed = np.log([_usual_effort(efforts, column) for column in misses.T])
    # Less contrast never needs less. Where the sample says that it does, both sides are taken to be off.
    needed = (np.maximum.accumulate(needed[::-1])[::-1] + np.minimum.accumulate(needed)) / 2
    contrasts = np.quantile(ladder.true_contrasts, KNOTS) + 1e-6 * np.arange(len(KNOTS))
    return contrasts, np.exp(needed - needed[-1])


def _curve(ladder: Ladder, spent: Floats) -> tuple[Floats, float]:
    """Returns the misses of the kind of query that is served worst.

    A row of `spent` has the efforts that one scale gives.

    Also returns the least scale at which hardly any query loses half of its hits. Those are too few to count by kind.
    """
    kinds = ladder.kinds == np.unique(ladder.kinds)[:, None]
    is_near = ladder.kinds == Kind.ROW
    misses = _without_luck(_upper_misses(ladder, spent, kinds).max(1))
    failures = ladder.failures(spent)
    failing = np.maximum(failures[:, is_near].mean(1), failures[:, ~is_near].mean(1)) > MOST_FAILURES
    return misses, float(CURVE_STEP * _scales(ladder)[failing].max(initial=0)) if ladder.k == FEW_HITS else 0.0


def _without_luck(misses: Floats) -> Floats:
    """Makes the misses along a curve never rise and, once they are few, fall no faster than they are known to."""
    misses = np.maximum.accumulate(misses[::-1])[::-1].clip(FEWEST_MISSES, 0.999)
    for i in range(1, len(misses)):
        misses[i] = max(misses[i], min(misses[i - 1], 0.1) / CURVE_STEP**STEEPEST)
    return misses


class Candidate:
    """One way for a rule's effort to fall with the contrast, and the recall that it reaches at each scale."""

    def __init__(self, ladder: Ladder, contrasts: Floats, gains: Floats) -> None:
        self.ladder = ladder
        self.contrasts = contrasts
        self.gains = gains
        self.scales = _scales(ladder)
        # A search stops once it has spent what its hits so far ask for.
        spent = np.maximum(self._wanted(ladder.found_contrasts), ladder.efforts).min(2)
        self.misses, self.steady_effort = _curve(ladder, spent)
        self.usual_effort = max(self.steady_effort, _usual_effort(self.scales, self.misses))
        step = min(len(self.scales) - 1, int(self.scales.searchsorted(self.usual_effort)))
        log_efforts = np.log(spent[step] * self.usual_effort / self.scales[step])
        is_near = ladder.kinds == Kind.ROW
        self.cost = float(log_efforts[is_near].mean() + FAR_WEIGHT * log_efforts[~is_near].mean())

    def _wanted(self, contrasts: Floats) -> Floats:
        return np.multiply.outer(self.scales, np.exp(np.interp(contrasts, self.contrasts, np.log(self.gains))))

    def rule(self) -> Rule:
        ladder = self.ladder
        # A cutoff tells a search its true contrast at the start.
        told_misses, told_steady_effort = _curve(ladder, self._wanted(ladder.true_contrasts))
        told_effort = max(told_steady_effort, _usual_effort(self.scales, told_misses))
        near_work = np.interp(self.scales, ladder.efforts, ladder.near_work)
        curve = np.stack([self.scales.round(2), (1 - self.misses).round(5), near_work.round()], 1)
        return {
            "k": ladder.k,
            "contrasts": self.contrasts.round(7).tolist(),
            "gains": self.gains.round(2).tolist(),
            "curve": curve[: 1 + (self.misses > 2 * FEWEST_MISSES).sum()].tolist(),
            "steady_effort": round(self.steady_effort, 2),
            "cutoff_factor": round(max(1.0, told_effort / self.usual_effort), 2),
            "far_work": [[effort, round(work)] for effort, work in zip(ladder.efforts, ladder.far_work, strict=True)],
        }


def _rule(ladder: Ladder) -> Rule:
    """A hard kind of query that shares its contrasts with easy ones needs more there than their mean, and only there.

    So steeper shapes are tried too, and shapes that are raised below some contrast.
    """
    contrasts, gains = _shape(ladder)
    below = np.arange(len(gains)) < np.arange(len(gains))[:, None]
    shapes = [gains**tilt for tilt in TILTS] + [gains * np.where(row, STEP_UP, 1) for row in below[1:]]
    return min((Candidate(ladder, contrasts, shape) for shape in shapes), key=lambda shape: shape.cost).rule()


def rules_for(probe: RecallProbe) -> list[Rule]:
    """Returns the rules of the probe's one segment."""
    return [_rule(Ladder(probe, FEW_HITS, probe.everyone)), _rule(Ladder(probe, MANY_HITS, probe.deep))]


def calibrate(segment: Segment, metric: str, workers: Workers) -> list[Rule]:
    """Measures the rules of a finished segment."""
    return rules_for(RecallProbe([Selection(segment)], metric, workers))
