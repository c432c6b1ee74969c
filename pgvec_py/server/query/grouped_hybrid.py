"""Answers search_hybrid where it is given `group_by`. Grouping chooses among the rows, and changes no row's score."""

from __future__ import annotations

from pgvec_py.core.options import check_k
from pgvec_py.server.pg import spi
from pgvec_py.server.query import hybrid, rankings
from pgvec_py.server.query.grouping import grouping_for
from pgvec_py.server.query.groups import GroupSearch, check_ungrouped, refuse_pages
from pgvec_py.server.query.opening import open_root
from pgvec_py.server.query.paging import GROWTH
from pgvec_py.server.query.request import SearchArguments

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pgvec_py.runtime.types import Key
    from pgvec_py.server.filters.condition import Params
    from pgvec_py.server.query.rankings import Ranked, Ranking


class FusedRanking:
    """Ranks by the negated score of a hybrid search, for which it deepens the sides only as far as it must.

    A side has no rank for a row that its approximate list missed, or that lies past its greatest depth. Such rows come
    last with a score of 0, so that no group is lost. `alone` ranks each side that has weight and rows by itself.
    """

    def __init__(self, fusion: hybrid.Fusion, alone: list[Ranking]) -> None:
        self._sides = fusion.sides
        self._key_kind = fusion.index.table.key_kind
        self._alone = alone

    def best(self, count: int) -> Ranked:
        [best] = self._settled(lambda scores: [_best(scores, count)], [count])
        return best if len(best) == count else _filled(best, [side.best(count) for side in self._alone], count)

    def best_outside(self, block: bytes, count: int) -> Ranked:
        aside = set(rankings.keys_in(block, self._key_kind))
        alone = [side.best_outside(block, count) for side in self._alone]

        def pick(scores: dict[Key, float]) -> list[Ranked]:
            return [_best({key: score for key, score in scores.items() if key not in aside}, count)]

        [best] = self._settled(pick, [len(_filled([], alone, count))])
        return _filled(best, alone, count)

    def best_of_each(self, blocks: list[bytes], count: int) -> list[Ranked]:
        members = [rankings.keys_in(block, self._key_kind) for block in blocks]
        by_side = [side.best_of_each(blocks, count) for side in self._alone]
        alone = [[lists[i] for lists in by_side] for i in range(len(blocks))]

        def pick(scores: dict[Key, float]) -> list[Ranked]:
            return [_best({key: scores[key] for key in keys if key in scores}, count) for keys in members]

        best = self._settled(pick, [len(_filled([], lists, count)) for lists in alone])
        return [_filled(group, lists, count) for group, lists in zip(best, alone, strict=True)]

    def _settled(self, pick: Callable[[dict[Key, float]], list[Ranked]], sizes: list[int]) -> list[Ranked]:
        """Deepens the sides until the lists that `pick` makes from the scores have these sizes, and cannot change."""
        while True:
            lists = pick(hybrid.scores_of(self._sides))
            lasts = [
                -best[-1][0] if len(best) >= size else 0.0 for best, size in zip(lists, sizes, strict=True) if size
            ]
            shallow = hybrid.too_shallow(self._sides, min(lasts)) if lasts else []
            if not shallow:
                return lists
            for side in shallow:
                side.deepen(GROWTH * side.depth)
            spi.allow_cancel()


def _best(scores: dict[Key, float], count: int) -> Ranked:
    return sorted((-score, key) for key, score in scores.items())[:count]


def _filled(best: Ranked, others: list[Ranked], count: int) -> Ranked:
    """Fills a list up to `count` with the rows of some others, at a score of 0."""
    present = {key for _, key in best}
    missing = dict.fromkeys(key for ranked in others for _, key in ranked if key not in present)
    return [*best, *((-0.0, key) for key in missing)][:count]


def search_hybrid(
    name: str,
    datum: bytes | None,
    text_name: str,
    text: str | None,
    key_type: str | None,
    k: int | None,
    filter: str | None,
    params: Params,
    weight: float | None,
    max_distance: float | None,
    after_score: float | None,
    after_id: str | None,
    recall: float | None,
    group_by: str | None,
    per_group: int | None,
) -> tuple[object, ...]:
    """Returns a pgvec._fused."""
    queries = name, datum, text_name, text
    if group_by is None:
        check_ungrouped(per_group)
        page = after_score, after_id
        return hybrid.search_hybrid(*queries, key_type, k, filter, params, weight, max_distance, *page, recall)
    refuse_pages(after_score is not None or after_id is not None)
    k = check_k(k)
    grouping, params = grouping_for(open_root(name), group_by, filter, params)
    given = SearchArguments(k, filter=filter, params=params, max_distance=max_distance, recall=recall)
    fusion = hybrid.Fusion(*queries, key_type, weight, given)
    index = fusion.index
    groups = GroupSearch(index, grouping, per_group, filter, params)

    for side in fusion.sides:
        side.deepen(hybrid.SUMMED_RANKS)
    alone: list[Ranking] = []
    if fusion.by_vector.weight and fusion.by_vector.ranks and datum is not None:
        alone.append(rankings.by_distance(name, index, datum, given))
    if fusion.by_text.weight and fusion.by_text.ranks:
        alone.append(rankings.by_score(fusion.query, filter, params))
    keys, negated = groups.best(FusedRanking(fusion, alone), k)
    return fusion.result(keys, [-score for score in negated])
