"""The k best rows that pass a filter, by whichever of two ways has been quicker for that filter.

*Candidates*: search with no filter for more than k rows, and have PostgreSQL check them in order until k pass.
*Matches*: have PostgreSQL list the keys that pass, and search only those. `runtime.search.Plan` then chooses between
walking the structure with a mask and scanning the matches.

What PostgreSQL's part costs depends on the table's other indexes, so it is timed and not modelled. The two ways
miss different rows, though, so a stable search chooses by counts alone.
"""

from __future__ import annotations

from time import perf_counter

from pgvec_py.runtime.keys import KeyKind
from pgvec_py.server.catalog.registry import remember

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    from pgvec_py.runtime.segment import Selection
    from pgvec_py.server.filters.condition import BoundCondition, Condition, Params
    from pgvec_py.server.query.index import Index

    Key = Any  # an int or a str, and the same for all of a table's rows
    Hits = tuple[list[Key], list[float]]  # keys and distances, best first

    class Run(Protocol):
        """Finds the k best rows of some selections, and with `skips_nearest` takes more care over the last of them."""

        def __call__(self, selections: list[Selection], k: int, skips_nearest: bool = False) -> Hits: ...


CANDIDATE_SECONDS, MATCH_SECONDS = 3e-6, 5e-7  # to find and check one, and to list one, until those have been timed
FIXED_CANDIDATES, FIXED_MATCHES = 30, 200  # as many as take the time that either way costs with none
FIRST_SHARE = 0.5  # of candidates that are expected to pass, until some have been checked
FEW_REJECTED, SKIPPED_SHARE = 4, 0.3  # a filter that starts by rejecting more is taken to go against the query
RETRY_AFTER = 50  # the slower way is tried again once the quicker has taken this many times as long in all
MAX_MASK_BITS = 1 << 27  # that a backend keeps for an index


class Habit:
    """What searches with one filter have cost."""

    def __init__(self) -> None:
        self.share = FIRST_SHARE  # of candidates that pass
        self.candidates, self.matches = 0.0, 0.0  # seconds; 0 if not known
        self.per_candidate, self.per_match = CANDIDATE_SECONDS, MATCH_SECONDS
        self.spent = 0.0  # since the other way was tried
        self.spent_in: tuple[object, float] = (None, 0.0)  # in one snapshot

    def listing(self, matches: float) -> float:
        return self.matches or (matches + FIXED_MATCHES) * self.per_match


def restrict(selections: list[Selection], block: bytes, key_kind: KeyKind) -> list[Selection]:
    handles = key_kind.handles(block)
    return [selection.only(handles) for selection in selections if selection.count]


def merge(first: Hits, second: Hits, k: int) -> Hits:
    if not first[0]:
        return second
    pairs = sorted(zip(first[1] + second[1], first[0] + second[0], strict=True))[:k]
    return [key for _, key in pairs], [distance for distance, _ in pairs]


def _in_layers(index: Index, block: bytes | None, k: int, run: Run) -> Hits:
    """Finds the best of the rows whose keys are in `block`, or of all rows, indexed or not."""
    hits: Hits = [], []
    for layer in index.layers():
        hits = merge(hits, run(layer if block is None else restrict(layer, block, index.table.key_kind), k), k)
    return hits


def measure(index: Index, keys: list[Key], run: Run) -> dict[Key, float]:
    """Returns the distance that `run` gives each of these rows, where it gives one."""
    block = index.table.key_kind.to_block(keys)
    return dict(zip(*_in_layers(index, block, len(keys), run), strict=True))


def nearest(index: Index, condition: Condition | None, params: list[Any] | None, k: int, run: Run) -> tuple[Hits, str]:
    """The hits, and how the filter was applied. `run` finds the best rows of some selections."""
    if condition is None and not index.unindexed:
        return run(index.selections, k), "none"
    if condition is None or index.unindexed:
        block = condition.bind(params).matches() if condition else None
        return _in_layers(index, block, k, run), "matches" if condition else "none"

    identity = _identity(condition, params)
    if identity in index.matches:
        return run(index.matches[identity], k), "kept matches"
    bound = condition.bind(params)

    habit = condition.habits.get((identity[1], k))
    if habit is None:  # other values of the parameters are the best guess
        habit, last = remember(condition.habits, (identity[1], k), Habit()), condition.habits.get(None) or Habit()
        habit.share, habit.per_candidate, habit.per_match = last.share, last.per_candidate, last.per_match
    condition.habits[None] = habit

    rows = sum(selection.count for selection in index.selections)
    listing = habit.listing(habit.share * rows)
    checking = habit.candidates or (k / habit.share + FIXED_CANDIDATES) * habit.per_candidate
    in_snapshot = habit.spent_in[1] if habit.spent_in[0] is index.matches else 0.0
    by_matches = listing < checking
    if habit.spent > RETRY_AFTER * max(listing, checking):
        by_matches, habit.spent = not by_matches, 0.0
    if not by_matches and in_snapshot > listing:  # kept matches would have paid for themselves by now
        by_matches = _can_keep(index, condition, params)
    start = perf_counter()
    if not by_matches:
        found = _by_candidates(index, bound, k, run, habit, rows)
        taken = perf_counter() - start
        habit.spent, habit.spent_in = habit.spent + taken, (index.matches, in_snapshot + taken)
        if found is not None:
            habit.candidates = _blend(habit.candidates, taken)
            habit.per_candidate = habit.candidates / (k / habit.share + FIXED_CANDIDATES)
            return found, "candidates"

    start = perf_counter()
    selections = restrict(index.selections, bound.matches(), index.table.key_kind)
    hits = run(selections, k)
    taken = perf_counter() - start
    habit.matches, habit.spent = _blend(habit.matches, taken), habit.spent + taken
    count = sum(selection.count for selection in selections)
    habit.per_match = habit.matches / (count + FIXED_MATCHES)
    if not habit.candidates:
        habit.share = (count + 1) / (rows + 1)
    _keep(index, condition, params, selections)
    return hits, "matches"


def _identity(condition: Condition, params: Params) -> tuple[Condition, str]:
    return condition, repr(params or ())


def _can_keep(index: Index, condition: Condition, params: Params) -> bool:
    return not index.guarded and condition.is_immutable(params)


def _keep(index: Index, condition: Condition, params: Params, matches: list[Selection]) -> None:
    """Keeps a filter's matches for later searches in this snapshot, if they cannot change."""
    if _can_keep(index, condition, params):
        if len(index.matches) * sum(selection.count for selection in index.selections) > MAX_MASK_BITS:
            index.matches.clear()
        remember(index.matches, _identity(condition, params), matches)


def _blend(old: float, new: float) -> float:
    """A first run is slowed by planning and page faults, so a lower time is believed sooner than a higher one."""
    return new if not old or new < old / 2 else 0.8 * old + 0.2 * new


def _enough(k: int) -> float:
    """Returns the passes to expect, so that most searches need one round of candidates."""
    return k + 1.3 * k**0.5


def _at(places: list[int], hits: Hits) -> Hits:
    keys, distances = hits
    return [keys[place - 1] for place in places], [distances[place - 1] for place in places]


def _check_candidates(index: Index, bound: BoundCondition, k: int, run: Run, count: int) -> tuple[Hits, list[int]]:
    """Searches for `count` rows, and returns them with the places of the first k that pass.

    A filter that rejects the query's neighbourhood leaves only the last ranks, where most of a search's misses are.
    """
    hits = run(index.selections, count)
    places = bound.passing(hits[0], k)
    if len(places) == k and places[0] > FEW_REJECTED + SKIPPED_SHARE * places[-1]:
        hits = run(index.selections, count, skips_nearest=True)
        places = bound.passing(hits[0], k)
    return hits, places


def _by_candidates(index: Index, bound: BoundCondition, k: int, run: Run, habit: Habit, rows: int) -> Hits | None:
    """None once listing the matches looks quicker."""
    enough = _enough(k)
    count = int(enough / habit.share) + 1
    while True:
        start = perf_counter()
        (keys, distances), places = _check_candidates(index, bound, k, run, count)
        if len(places) == k or len(keys) < count:
            if places:
                habit.share = 1 / (0.8 / habit.share + 0.2 * places[-1] / len(places))
            return _at(places, (keys, distances))
        share = (len(places) + 0.5) / count
        more = max(1.5 * count, enough / share) / count
        expected = (perf_counter() - start) * more
        if expected > habit.listing(share * rows):
            habit.share = min(habit.share, share)
            habit.candidates = _blend(habit.candidates, 2 * expected) if habit.matches else 0.0
            return None
        count = int(count * more) + 1


class Steady:
    """Finds the blocks of one stable list, in a way that depends on the rows and the query alone.

    It checks candidates until their share says that listing the matches is quicker, and from then on searches those.
    """

    def __init__(self, index: Index, condition: Condition | None, params: list[Any] | None, run: Run) -> None:
        self._index = index
        self._condition = condition
        self._params = params
        self._run = run
        self._share = FIRST_SHARE
        self._matches: list[Selection] | None = None

    def nearest(self, k: int) -> tuple[Hits, str]:
        """Returns the hits, and how the filter was applied."""
        index, condition, params = self._index, self._condition, self._params
        if condition is None or index.unindexed:  # which leaves no choice
            return nearest(index, condition, params, k, self._run)
        if self._matches is None:
            bound = condition.bind(params)
            if hits := self._by_candidates(bound, k):
                return hits, "candidates"
            self._matches = index.matches.get(_identity(condition, params))
            if self._matches is None:
                self._matches = restrict(index.selections, bound.matches(), index.table.key_kind)
                _keep(index, condition, params, self._matches)
        return self._run(self._matches, k), "matches"

    def _by_candidates(self, bound: BoundCondition, k: int) -> Hits | None:
        rows = sum(selection.count for selection in self._index.selections)
        count = 0
        while True:
            count = max(2 * count, int(_enough(k) / self._share) + 1)
            if count * CANDIDATE_SECONDS > self._share * rows * MATCH_SECONDS:
                return None
            hits, places = _check_candidates(self._index, bound, k, self._run, count)
            if len(places) == k:
                self._share = k / places[-1]
            if len(places) == k or len(hits[0]) < count:
                return _at(places, hits)
            self._share = (len(places) + 0.5) / count
