"""Reads a segment's calibration: the effort that a recall needs, at each contrast of a query's hits.

`kernels.common.effort` says what a contrast is. A segment has a rule for each of two values of k.
"""

from __future__ import annotations

from math import exp, log

from pgvec_py.core.constants import CALIBRATED
from pgvec_py.runtime.curve import read_curve
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import numbers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pgvec_py.runtime.types import Rule


USUAL_RECALL = 0.95
TUNING_UNIT = 1000  # the effort in a tuning that stands for the calibrated efforts at the usual recall
MANY_HITS_POWER = 0.85  # past the greater k, efforts grow as this power of k
FADING = 0.8  # and contrasts fall by this fraction of what they do between the two ks, for each such step
BEYOND_CURVE = 1e9  # an effort that no scan costs as much as


class Efforts:
    """The efforts of one segment's searches for `want` rows at some recall, in the form that kernels take."""

    def __init__(self, rules: Sequence[Rule], want: int, recall: float, scale: float = 1.0) -> None:
        """`scale` multiplies every effort."""
        few, many = rules
        want = max(want, few["k"])  # few hits are a noisy guide, and a search for ten finds the first as often
        growth = max(1.0, want / many["k"])
        fading = FADING * log(growth) / log(many["k"] / few["k"])
        shift = fading * max(0.0, few["contrasts"][0] - many["contrasts"][0])
        lines = [_Line(few, recall, scale), _Line(many, recall, scale * growth**MANY_HITS_POWER, shift)]
        along = min(1.0, log(want / few["k"]) / log(many["k"] / few["k"]))
        contrasts = sorted({contrast for line in lines for contrast in line.contrasts})
        log_efforts = [(1 - along) * lines[0].at(contrast) + along * lines[1].at(contrast) for contrast in contrasts]
        self.part = library("layout").Part(  # which each plan copies
            want=want,
            contrasts=numbers(contrasts, "d"),
            log_efforts=numbers(log_efforts, "d"),
            cutoff_factor=few["cutoff_factor"] ** (1 - along) * many["cutoff_factor"] ** along,
            flags=CALIBRATED,
        )
        self.least = exp(log_efforts[-1])
        self.most = exp(log_efforts[0])
        self.least_work = lines[0].work ** (1 - along) * lines[1].work ** along
        self._far_work = (many if along > 0.5 else few)["far_work"]

    def within(self, work: float) -> float:
        """Returns the effort at which a query far from the rows scores this many nodes."""
        effort, scored = next((pair for pair in self._far_work if pair[1] >= work), self._far_work[-1])
        return effort * work / scored


class _Line:
    """One rule at one recall: the logarithm of the effort, by contrast."""

    def __init__(self, rule: Rule, recall: float, scale: float, shift: float = 0.0) -> None:
        effort, work = read_curve(rule["curve"], recall) or (BEYOND_CURVE, BEYOND_CURVE)
        if recall >= USUAL_RECALL:
            scale *= max(1.0, rule["steady_effort"] / effort)
        self.contrasts = [contrast - shift for contrast in rule["contrasts"]]
        self.work = work * scale
        self._log_efforts = [log(effort * scale * gain) for gain in rule["gains"]]

    def at(self, contrast: float) -> float:
        if contrast <= self.contrasts[0]:
            return self._log_efforts[0]
        for i in range(1, len(self.contrasts)):
            if contrast < self.contrasts[i]:
                along = (contrast - self.contrasts[i - 1]) / (self.contrasts[i] - self.contrasts[i - 1])
                return self._log_efforts[i - 1] + along * (self._log_efforts[i] - self._log_efforts[i - 1])
        return self._log_efforts[-1]
