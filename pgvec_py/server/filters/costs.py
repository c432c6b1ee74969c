"""Estimates which of `strategy`'s two ways to apply a filter is quicker. It runs no SQL and reads no clock."""

from __future__ import annotations

# Starting guesses, which timings replace. A wrong one costs a few slow searches; a stable search never leaves them.
CANDIDATE_SECONDS = 3e-6  # to find and check one candidate
MATCH_SECONDS = 5e-7  # to list one match
FIRST_PASS_RATE = 0.5
# Each way has a fixed cost, which is that of this many items.
FIXED_CANDIDATES = 30
FIXED_MATCHES = 200

# The slower way is tried again once searches have taken this many times its cost: trades waste against staleness.
RETRY_AFTER = 50
NEW_WEIGHT = 0.2  # of a new observation in a running mean: trades noise against lag
SPARE_DEVIATIONS = 1.3  # of the count of passes, which is about Poisson: trades spare candidates against second rounds
LEAST_GROWTH = 1.5  # of the candidates from one round to the next, which bounds the number of rounds
# A filter that rejects more than this many rows, and this fraction of all checked, before its first pass is taken to
# go against the query. They trade needless second searches against recall under such filters.
FEW_REJECTED = 4
REJECTED_FRACTION = 0.3


def passes_to_expect(k: int) -> float:
    """Returns how many passes to aim for, so that most searches find k in one round of candidates."""
    return float(k + SPARE_DEVIATIONS * k**0.5)


def candidates_for(k: int, pass_rate: float) -> int:
    return int(passes_to_expect(k) / pass_rate) + 1


def pass_rate_of(passed: int, checked: int) -> float:
    """Estimates a pass rate from a round that fell short. It is never zero."""
    return (passed + 0.5) / checked


def growth(k: int, checked: int, pass_rate: float) -> float:
    """Returns how many times as many candidates the round after one of `checked` takes."""
    return max(LEAST_GROWTH * checked, passes_to_expect(k) / pass_rate) / checked


def rejects_nearest(places: list[int]) -> bool:
    """Tells from the places, counted from 1, of the rows that passed whether the filter shuns the nearest rows."""
    return places[0] > FEW_REJECTED + REJECTED_FRACTION * places[-1]


def matches_win_by_count(candidates: int, pass_rate: float, rows: int) -> bool:
    """Chooses with no timings, as a stable search must."""
    return candidates * CANDIDATE_SECONDS > pass_rate * rows * MATCH_SECONDS


def blend(old: float, new: float) -> float:
    """Updates a time, where 0 is unknown. Planning and page faults slow a first run, so a far lower time wins."""
    if not old or new < old / 2:
        return new
    return (1 - NEW_WEIGHT) * old + NEW_WEIGHT * new


class FilterStats:
    """Records what searches with one filter, one set of parameters and one k have cost. Times are in seconds."""

    def __init__(self, similar: FilterStats | None = None) -> None:
        """`similar` are those of the same filter with other parameters, which are the best first guess."""
        self.pass_rate: float = similar.pass_rate if similar else FIRST_PASS_RATE
        self._per_candidate: float = similar._per_candidate if similar else CANDIDATE_SECONDS
        self._per_match: float = similar._per_match if similar else MATCH_SECONDS
        self._by_candidates = 0.0  # the time of a whole search in each way; 0 until it is known
        self._by_matches = 0.0
        self._since_retry: float = similar._since_retry if similar else 0.0
        self._snapshot: object = None
        self._in_snapshot = 0.0  # spent on candidates in that snapshot

    def matches_cost(self, matches: float) -> float:
        return self._by_matches or (matches + FIXED_MATCHES) * self._per_match

    def choose_matches(self, k: int, rows: int) -> bool:
        """Tells whether the next search should list the matches. Now and then it picks the slower way, to time it."""
        listing = self.matches_cost(self.pass_rate * rows)
        checking = self._by_candidates or (k / self.pass_rate + FIXED_CANDIDATES) * self._per_candidate
        if self._since_retry > RETRY_AFTER * max(listing, checking):
            self._since_retry = 0.0
            return listing >= checking
        return listing < checking

    def caching_would_pay(self, snapshot: object, rows: int) -> bool:
        """Tells whether checking candidates has cost more in this snapshot than listing the matches once would."""
        return snapshot is self._snapshot and self._in_snapshot > self.matches_cost(self.pass_rate * rows)

    def record_passes(self, passed: int, checked: int) -> None:
        self.pass_rate = 1 / ((1 - NEW_WEIGHT) / self.pass_rate + NEW_WEIGHT * checked / passed)

    def record_giving_up(self, pass_rate: float, next_round: float) -> None:
        """Notes that a search turned to the matches, since its next round of candidates would have taken so long."""
        self.pass_rate = min(self.pass_rate, pass_rate)
        self._by_candidates = blend(self._by_candidates, 2 * next_round) if self._by_matches else 0.0

    def record_candidates(self, seconds: float, k: int, snapshot: object, finished: bool) -> None:
        self._since_retry += seconds
        if snapshot is not self._snapshot:
            self._snapshot = snapshot
            self._in_snapshot = 0.0
        self._in_snapshot += seconds
        if finished:
            self._by_candidates = blend(self._by_candidates, seconds)
            self._per_candidate = blend(self._per_candidate, seconds / (k / self.pass_rate + FIXED_CANDIDATES))

    def record_matches(self, seconds: float, matches: int, rows: int) -> None:
        self._since_retry += seconds
        self._by_matches = blend(self._by_matches, seconds)
        self._per_match = blend(self._per_match, seconds / (matches + FIXED_MATCHES))
        if not self._by_candidates:
            self.pass_rate = (matches + 1) / (rows + 1)
