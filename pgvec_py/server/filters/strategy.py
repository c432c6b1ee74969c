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
from pgvec_py.server.filters import costs
from pgvec_py.server.session import remember

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import TypeVar

    from pgvec_py.runtime.segment import Selection
    from pgvec_py.runtime.types import Key
    from pgvec_py.server.filters.condition import BoundCondition, Condition, Params
    from pgvec_py.server.filters.inside import Inside
    from pgvec_py.server.filters.protocols import Hits, OpenIndex, Run

    Open = TypeVar("Open", bound=OpenIndex)

MAX_MASK_BITS = 1 << 27  # of the matches cached for an index: 16 MB


def restrict(selections: list[Selection], block: bytes, key_kind: KeyKind) -> list[Selection]:
    """Narrows selections to the rows whose keys are in a block."""
    handles = key_kind.handles(block)
    return [selection.only(handles) for selection in selections if selection.count]


def merge(first: Hits, second: Hits, k: int) -> Hits:
    """Returns the k best of two lists of hits."""
    if not first[0]:
        return second
    pairs = sorted(zip(first[1] + second[1], first[0] + second[0], strict=True))[:k]
    return [key for _, key in pairs], [distance for distance, _ in pairs]


def portions(index: OpenIndex, block: bytes | None) -> Iterator[list[Selection]]:
    """Yields the rows with the keys in `block`, or all rows, in portions that fit in memory."""
    for layer in index.layers():
        yield layer if block is None else restrict(layer, block, index.table.key_kind)


def _in_layers(index: OpenIndex, block: bytes | None, k: int, run: Run) -> Hits:
    """Finds the best of the rows whose keys are in `block`, or of all rows, indexed or not."""
    hits: Hits = [], []
    for layer in portions(index, block):
        hits = merge(hits, run(layer, k), k)
    return hits


def measure(index: OpenIndex, keys: list[Key], run: Run) -> dict[Key, float]:
    """Returns the distance that `run` gives each of these rows, where it gives one."""
    block = index.table.key_kind.to_block(keys)
    return dict(zip(*_in_layers(index, block, len(keys), run), strict=True))


def _inside(index: OpenIndex, condition: Condition, params: Params, number: int) -> Inside | None:
    """Returns what an index's filter columns can answer of one of the filters; None if they cannot be used."""
    if not index.record.definition.filter_columns or index.unindexed or index.shards:
        return None
    known = condition.insides.get(number)
    if known is None or not known.is_current():
        if condition.arguments(params) is None:
            return None
        from pgvec_py.server.filters.inside import Inside  # not at the top, since most indexes have no such columns

        known = condition.insides[number] = Inside(index.record, condition, number, params)
    return known


def known_matches(index: OpenIndex, condition: Condition, params: Params) -> list[Selection] | None:
    """Returns the rows that pass, if they can be had with no visit to the table."""
    inside = _inside(index, condition, params, 0)
    if inside and inside.is_whole:
        return inside.passing(index, params)
    return index.snapshot_cache.matches.get(_identity(condition, params))


def narrowed(
    index: Open, condition: Condition | None, params: Params, number: int = 0
) -> tuple[Open, Condition | None]:
    """Applies what the index can answer of a filter. Returns the rows left, and the condition unless it is met."""
    inside = _inside(index, condition, params, number) if condition else None
    selections = inside.passing(index, params) if inside else None
    if inside is None or selections is None:
        return index, condition
    return index.only(selections), None if inside.is_whole else condition


def passing(index: Open, condition: Condition | None, params: Params) -> tuple[Open, bytes | None]:
    """Returns all the rows that pass, as `portions` takes them."""
    rest, left_over = narrowed(index, condition, params)
    return rest, left_over.bind(params).matches() if left_over else None


def nearest(index: OpenIndex, condition: Condition | None, params: Params, k: int, run: Run) -> tuple[Hits, str]:
    """Returns the k best rows that pass, and how the filter was applied, in the words of pgvec.explain."""
    rest, left_over = narrowed(index, condition, params)
    hits, how = _nearest_outside(rest, left_over, params, k, run)
    return hits, way(how, rest is not index)


def way(outside: str, went_inside: bool) -> str:
    """Returns the words of pgvec.explain for a filter of which PostgreSQL's part was applied as `outside` says."""
    if not went_inside:
        return outside
    return "inside" if outside == "none" else f"inside, then {outside}"


def _nearest_outside(
    index: OpenIndex, condition: Condition | None, params: Params, k: int, run: Run
) -> tuple[Hits, str]:
    if condition is None and not index.unindexed:
        return run(index.selections, k), "none"
    if condition is None:
        return _in_layers(index, None, k, run), "none"
    if index.unindexed:
        return _in_layers(index, condition.bind(params).matches(), k, run), "matches"
    cached = index.snapshot_cache.matches.get(_identity(condition, params))
    if cached is not None:
        return run(cached, k), "kept matches"
    return _by_quicker_way(index, condition, params, k, run)


def _by_quicker_way(index: OpenIndex, condition: Condition, params: Params, k: int, run: Run) -> tuple[Hits, str]:
    """Takes the way that the timings favour, and adds to them."""
    bound = condition.bind(params)
    stats = condition.stats_for(params, k)
    rows = sum(selection.count for selection in index.selections)
    snapshot = index.snapshot_cache.matches  # stands for the snapshot, without keeping its plans alive
    by_matches = stats.choose_matches(k, rows)
    if not by_matches and stats.caching_would_pay(snapshot, rows):
        by_matches = _can_cache(index, condition, params)

    if not by_matches:
        start = perf_counter()
        found = _by_candidates(index, bound, k, run, stats, rows)
        stats.record_candidates(perf_counter() - start, k, snapshot, finished=found is not None)
        if found is not None:
            return found, "candidates"

    start = perf_counter()
    matches = restrict(index.selections, bound.matches(), index.table.key_kind)
    hits = run(matches, k)
    stats.record_matches(perf_counter() - start, sum(selection.count for selection in matches), rows)
    _cache_matches(index, condition, params, matches)
    return hits, "matches"


def _by_candidates(
    index: OpenIndex, bound: BoundCondition, k: int, run: Run, stats: costs.FilterStats, rows: int
) -> Hits | None:
    """Checks ever more candidates until k pass. Returns None once listing the matches looks quicker."""
    count = costs.candidates_for(k, stats.pass_rate)
    while True:
        start = perf_counter()
        hits, places = _check_candidates(index, bound, k, run, count)
        if len(places) == k or len(hits[0]) < count:
            if places:
                stats.record_passes(len(places), places[-1])
            return _at(places, hits)
        pass_rate = costs.pass_rate_of(len(places), count)
        growth = costs.growth(k, count, pass_rate)
        next_round = (perf_counter() - start) * growth
        if next_round > stats.matches_cost(pass_rate * rows):
            stats.record_giving_up(pass_rate, next_round)
            return None
        count = int(count * growth) + 1


def _identity(condition: Condition, params: Params) -> tuple[Condition, str]:
    """Returns the key under which a filter's matches are cached."""
    return condition, repr(params or ())


def _can_cache(index: OpenIndex, condition: Condition, params: Params) -> bool:
    return not index.guarded and condition.is_immutable(params)


def _cache_matches(index: OpenIndex, condition: Condition, params: Params, matches: list[Selection]) -> None:
    """Keeps a filter's matches for later searches in this snapshot, if they cannot change."""
    if _can_cache(index, condition, params):
        if len(index.snapshot_cache.matches) * sum(selection.count for selection in index.selections) > MAX_MASK_BITS:
            index.snapshot_cache.matches.clear()
        remember(index.snapshot_cache.matches, _identity(condition, params), matches)


def _at(places: list[int], hits: Hits) -> Hits:
    """Picks the hits at these places, which count from 1."""
    keys, distances = hits
    return [keys[place - 1] for place in places], [distances[place - 1] for place in places]


def _check_candidates(index: OpenIndex, bound: BoundCondition, k: int, run: Run, count: int) -> tuple[Hits, list[int]]:
    """Searches for `count` rows, and returns them with the places of the first k that pass.

    A filter that rejects the query's neighbourhood leaves only the last ranks, where most of a search's misses are.
    """
    hits = run(index.selections, count)
    places = bound.passing(hits[0], k)
    if len(places) == k and costs.rejects_nearest(places):
        hits = run(index.selections, count, skips_nearest=True)
        places = bound.passing(hits[0], k)
    return hits, places


class StableSearch:
    """Finds the blocks of one stable list, in a way that depends on the rows and the query alone.

    It checks candidates until their pass rate says that listing the matches is quicker, and then searches those.
    """

    def __init__(self, index: OpenIndex, condition: Condition | None, params: Params, run: Run) -> None:
        self._index, self._condition = narrowed(index, condition, params)
        self._went_inside = self._index is not index
        self._params = params
        self._run = run
        self._pass_rate = costs.FIRST_PASS_RATE
        self._matches: list[Selection] | None = None

    def nearest(self, k: int) -> tuple[Hits, str]:
        """Returns the hits, and how the filter was applied."""
        hits, how = self._nearest_outside(k)
        return hits, way(how, self._went_inside)

    def _nearest_outside(self, k: int) -> tuple[Hits, str]:
        index = self._index
        condition = self._condition
        params = self._params
        if condition is None or index.unindexed:  # which leaves no choice
            return _nearest_outside(index, condition, params, k, self._run)
        if self._matches is None:
            bound = condition.bind(params)
            if hits := self._by_candidates(bound, k):
                return hits, "candidates"
            self._matches = index.snapshot_cache.matches.get(_identity(condition, params))
            if self._matches is None:
                self._matches = restrict(index.selections, bound.matches(), index.table.key_kind)
                _cache_matches(index, condition, params, self._matches)
        return self._run(self._matches, k), "matches"

    def _by_candidates(self, bound: BoundCondition, k: int) -> Hits | None:
        """Checks ever more candidates until k pass. Returns None once the counts favour the matches."""
        rows = sum(selection.count for selection in self._index.selections)
        count = 0
        while True:
            count = max(2 * count, costs.candidates_for(k, self._pass_rate))
            if costs.matches_win_by_count(count, self._pass_rate, rows):
                return None
            hits, places = _check_candidates(self._index, bound, k, self._run, count)
            if len(places) == k:
                self._pass_rate = k / places[-1]
            if len(places) == k or len(hits[0]) < count:
                return _at(places, hits)
            self._pass_rate = costs.pass_rate_of(len(places), count)
