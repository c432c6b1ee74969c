"""The k best rows that pass a filter, by whichever of two ways has been quicker for that filter.

*Candidates*: search with no filter for more than k rows, and have PostgreSQL check them in order until k pass.
*Matches*: have PostgreSQL list the keys that pass, and search only those. `runtime.search.Plan` then chooses between
walking the structure with a mask and scanning the matches.

What PostgreSQL's part costs depends on the table's other indexes, so it is timed and not modelled.
"""

from __future__ import annotations

from time import perf_counter

from pgvec_py.runtime import keys as key_blocks
from pgvec_py.server.catalog import remember

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from pgvec_py.runtime.segment import Selection
    from pgvec_py.server.condition import BoundCondition, Condition
    from pgvec_py.server.index import Index

    Hits = tuple[list[Any], list[float]]  # keys and distances, best first
    Run = Callable[[list[Selection], int], Hits]

CANDIDATE_SECONDS, MATCH_SECONDS = 3e-6, 5e-7  # to find and check one, and to list one, until those have been timed
FIXED_CANDIDATES, FIXED_MATCHES = 30, 200  # as many as take the time that either way costs with none
RETRY_AFTER = 50  # the slower way is tried again once the quicker has taken this many times as long in all
MAX_MASK_BITS = 1 << 27  # that a backend keeps for an index


class Habit:
    """What searches with one filter have cost."""

    def __init__(self) -> None:
        self.share = 0.5  # of candidates that pass
        self.candidates, self.matches = 0.0, 0.0  # seconds; 0 if not known
        self.per_candidate, self.per_match = CANDIDATE_SECONDS, MATCH_SECONDS
        self.spent = 0.0  # since the other way was tried
        self.spent_in: tuple[object, float] = (None, 0.0)  # in one snapshot

    def listing(self, matches: float) -> float:
        return self.matches or (matches + FIXED_MATCHES) * self.per_match


def restrict(selections: list[Selection], block: bytes, text_keys: bool) -> list[Selection]:
    handles = key_blocks.handles(block, text_keys)
    return [selection.only(handles) for selection in selections if selection.count]


def merge(first: Hits, second: Hits, k: int) -> Hits:
    if not first[0]:
        return second
    pairs = sorted(zip(first[1] + second[1], first[0] + second[0], strict=True))[:k]
    return [key for _, key in pairs], [distance for distance, _ in pairs]


def nearest(index: Index, condition: Condition | None, params: list[Any] | None, k: int, run: Run) -> tuple[Hits, str]:
    """The hits, and how the filter was applied. `run` finds the best rows of some selections."""
    if condition is None and not index.unindexed:
        return run(index.selections, k), "none"
    if condition is None or index.unindexed:
        block = condition.bind(params).matches() if condition else None
        hits: Hits = [], []
        for layer in index.layers():
            hits = merge(hits, run(layer if block is None else restrict(layer, block, index.table.text_keys), k), k)
        return hits, "matches" if condition else "none"

    identity = condition, repr(params or ())
    if identity in index.matches:
        return run(index.matches[identity], k), "kept matches"
    bound = condition.bind(params)

    def can_keep() -> bool:
        return not index.guarded and condition.is_immutable(params)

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
    by_matches = by_matches or in_snapshot > listing and can_keep()  # kept ones would have paid for themselves by now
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
    selections = restrict(index.selections, bound.matches(), index.table.text_keys)
    hits = run(selections, k)
    taken = perf_counter() - start
    habit.matches, habit.spent = _blend(habit.matches, taken), habit.spent + taken
    count = sum(selection.count for selection in selections)
    habit.per_match = habit.matches / (count + FIXED_MATCHES)
    if not habit.candidates:
        habit.share = (count + 1) / (rows + 1)
    if can_keep():
        if len(index.matches) * rows > MAX_MASK_BITS:
            index.matches.clear()
        remember(index.matches, identity, selections)
    return hits, "matches"


def _blend(old: float, new: float) -> float:
    """A first run is slowed by planning and page faults, so a lower time is believed sooner than a higher one."""
    return new if not old or new < old / 2 else 0.8 * old + 0.2 * new


def _by_candidates(index: Index, bound: BoundCondition, k: int, run: Run, habit: Habit, rows: int) -> Hits | None:
    """None once listing the matches looks quicker."""
    enough = k + 1.3 * k**0.5  # passes to expect, so that most searches need one round
    count = int(enough / habit.share) + 1
    while True:
        start = perf_counter()
        keys, distances = run(index.selections, count)
        places = bound.passing(keys, k)
        if len(places) == k or len(keys) < count:
            if places:
                habit.share = 1 / (0.8 / habit.share + 0.2 * places[-1] / len(places))
            return [keys[place - 1] for place in places], [distances[place - 1] for place in places]
        share = (len(places) + 0.5) / count
        more = max(1.5 * count, enough / share) / count
        expected = (perf_counter() - start) * more
        if expected > habit.listing(share * rows):
            habit.share = min(habit.share, share)
            habit.candidates = _blend(habit.candidates, 2 * expected) if habit.matches else 0.0
            return None
        count = int(count * more) + 1
