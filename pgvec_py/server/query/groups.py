"""Finds the best rows of the k best groups, in any ranking of rows.

The k best groups are the first k that occur in the ranking, so one search for enough candidates usually has them. Where
a few large groups fill the candidates, their rows are set aside and the search goes on among the rest. A group with too
few rows among the candidates has all its rows ranked by themselves.
"""

from __future__ import annotations

from time import perf_counter

from pgvec_py.core.errors import BAD_PARAMETER, NOT_SUPPORTED, OVER_LIMIT, PgvecError
from pgvec_py.core.options import MAX_K
from pgvec_py.server.filters.condition import prepare_condition
from pgvec_py.server.query import group_costs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgvec_py.runtime.types import Key
    from pgvec_py.server.filters.condition import Params
    from pgvec_py.server.filters.protocols import Hits
    from pgvec_py.server.query.grouping import Grouping
    from pgvec_py.server.query.index import Index
    from pgvec_py.server.query.rankings import Ranked, Ranking


def check_ungrouped(per_group: int | None) -> None:
    if per_group not in (None, 1):
        raise PgvecError(BAD_PARAMETER, f"per_group is {per_group}, but there is no group_by")


def refuse_pages(is_paged: bool) -> None:
    if is_paged:
        raise PgvecError(NOT_SUPPORTED, "a search with group_by has no pages", "Ask for more groups with k.")


class GroupSearch:
    """Runs one grouped search, and counts its work for explain."""

    def __init__(
        self, index: Index, grouping: Grouping, per_group: int | None, filter: str | None, params: Params
    ) -> None:
        if per_group is None or per_group < 1:
            shown = "NULL" if per_group is None else per_group
            raise PgvecError(BAD_PARAMETER, f"per_group is {shown}; expected at least 1")
        if per_group > MAX_K:
            raise PgvecError(OVER_LIMIT, f"per_group is {per_group}; the limit is {MAX_K}")
        if index.shards:
            raise PgvecError(NOT_SUPPORTED, f"index {index.record.name} has shards, and group_by does not reach them")
        self._index = index
        self._per_group = per_group
        self._filter = filter
        self._params = params
        self._grouping = grouping
        self.groups: list[Ranked] = []
        self.candidates = 0  # that the last round asked for
        self.rounds = 0
        self.listings = 0

    def best(self, ranking: Ranking, k: int) -> Hits:
        """Returns the best rows of the k best groups, all in the ranking's order."""
        stats = self._grouping.stats_for(self._filter, k)
        rows = sum(selection.count for selection in self._index.selections)
        count = stats.first_count()
        aside = b""
        while True:
            ranked = ranking.best_outside(aside, count) if aside else ranking.best(count)
            wanted = k - len(self.groups)
            found, needed = self._first_groups(ranked, count, wanted)
            if len(found) == wanted or len(ranked) < count:
                break
            longer = group_costs.next_count(count, len(found), wanted)
            if stats.should_set_aside(longer, rows):
                start = perf_counter()
                aside += b"".join(self._members(found))
                # A volatile expression can leave candidates out of their own groups, and the search must still end.
                aside += self._index.table.key_kind.to_block([key for _, key in ranked])
                stats.record_listing(perf_counter() - start)
                self.groups += found
                longer = min(longer, group_costs.LEAST_GROWTH * count)
            count = longer
        if not aside:
            stats.record_needed(needed if len(found) == wanted else len(ranked) + 1)
        settled = len(self.groups)
        self.groups += found
        self._complete(ranking, settled if len(ranked) < count else len(self.groups))
        return self._hits()

    def among(self, ranked: Ranked) -> Hits:
        """Returns the best rows of every group, given all the rows that there are."""
        self.groups, _ = self._first_groups(ranked, len(ranked), len(ranked))
        return self._hits()

    def _first_groups(self, ranked: Ranked, count: int, wanted: int) -> tuple[list[Ranked], int]:
        """Returns the first groups among a round's candidates, and how many candidates it took to meet them all."""
        self.candidates = count
        self.rounds += 1
        places = self._grouping.first_groups([key for _, key in ranked], wanted, self._per_group)
        return [[ranked[place] for place in group] for group in places], places[-1][0] + 1 if places else 0

    def _members(self, groups: list[Ranked]) -> list[bytes]:
        """Lists the rows of each group that pass the filter."""
        if not groups:
            return []
        self.listings += 1
        keys: list[Key] = [group[0][1] for group in groups]
        return self._grouping.members(keys, prepare_condition(self._index, self._filter).bind(self._params))

    def _complete(self, ranking: Ranking, count: int) -> None:
        """Ranks all the rows of those of the first `count` groups that the candidates left short."""
        short = [group for group in self.groups[:count] if len(group) < self._per_group]
        if short:
            for group, best in zip(short, ranking.best_of_each(self._members(short), self._per_group), strict=True):
                group[:] = best or group

    def _hits(self) -> Hits:
        ranked = sorted({hit for group in self.groups for hit in group})
        return [key for _, key in ranked], [distance for distance, _ in ranked]
