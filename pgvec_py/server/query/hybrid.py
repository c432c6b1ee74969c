"""search_hybrid, which fuses the ranks of a vector search and a text search.

A side gives a row the term weight / (60 + rank). The row's score is the sum of its terms for ranks up to 50, or its
best single term if that is more. So no score depends on how deep the sides were searched: a term that lies deeper than
they went is less than the score of every row that its side has listed.
"""

from __future__ import annotations

from pgvec_py.core.errors import BAD_PARAMETER, PgvecError
from pgvec_py.core.options import MAX_K, check_k
from pgvec_py.server.filters import strategy
from pgvec_py.server.query import results, search
from pgvec_py.server.query.opening import open_index
from pgvec_py.server.query.request import Request, SearchArguments, check_key_type, page_start
from pgvec_py.server.query.text_search import TextQuery, open_text_index

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pgvec_py.runtime.types import Key
    from pgvec_py.server.filters.condition import Params
    from pgvec_py.server.filters.protocols import Hits
    from pgvec_py.server.query.index import Index

RANK_CONSTANT = 60  # the usual one of reciprocal rank fusion
SUMMED_RANKS = 50  # the least depth of each side: trades a search's time against how far down agreement counts


class Side:
    """The best rows of one of the two searches. `find` gives a list that begins every longer one."""

    def __init__(self, weight: float, find: Callable[[int], Hits]) -> None:
        self.weight = weight
        self.depth = 0
        self.ranks: dict[Key, int] = {}
        self.distances: dict[Key, float] = {}
        self._find = find

    def term(self, rank: int) -> float:
        return self.weight / (RANK_CONSTANT + rank)

    def rank_at(self, score: float) -> int:
        """Returns the last rank whose term reaches a positive score."""
        return int(max(0, min(self.weight / score - RANK_CONSTANT, MAX_K)))

    def deepen(self, depth: int) -> None:
        self.depth = min(max(depth, SUMMED_RANKS), MAX_K) if self.weight else SUMMED_RANKS
        keys, distances = self._find(self.depth)
        self.ranks = {key: rank for rank, key in enumerate(keys, 1)}
        self.distances = dict(zip(keys, distances, strict=True))

    def unseen(self) -> float:
        """Returns the greatest term that a deeper search could give."""
        return self.term(self.depth + 1) if len(self.ranks) == self.depth < MAX_K else 0.0

    def counted_rank(self, key: Key, score: float) -> int | None:
        """Returns a row's rank, unless it is one that only a search for more rows than this one would know."""
        rank = self.ranks.get(key)
        return rank if rank and (rank <= SUMMED_RANKS or self.term(rank) == score) else None


def scores_of(sides: Sequence[Side]) -> dict[Key, float]:
    scores: dict[Key, float] = {}
    deep = []
    for side in sides:
        for key, rank in side.ranks.items() if side.weight else ():
            if rank <= SUMMED_RANKS:
                scores[key] = scores.get(key, 0) + side.term(rank)
            else:
                deep.append((key, side.term(rank)))
    for key, term in deep:
        scores[key] = max(scores.get(key, 0), term)
    return scores


def too_shallow(sides: Sequence[Side], least: float) -> list[Side]:
    """Returns the sides on which a deeper search could find a row that scores `least` or more."""
    return [side for side in sides if side.unseen() and side.unseen() >= least]


def _follows(key: Key, other: Key) -> bool:
    """Compares two keys of one table, which are both integers or both texts."""
    return key > int(other) if isinstance(key, int) else key > str(other)


def _page(sides: Sequence[Side], k: int, after_score: float | None, after_key: Key | None) -> Hits:
    """Returns the keys and scores of the k best rows that follow a place in the order."""
    if after_score is not None and after_score <= 0:
        return [], []
    for side in sides:
        side.deepen(k if after_score is None else k + side.rank_at(after_score))
    while True:
        scores = scores_of(sides)
        best = sorted(sorted(scores), key=scores.__getitem__, reverse=True)
        if after_score is not None:
            tied = (
                []
                if after_key is None
                else [key for key in best if scores[key] == after_score and _follows(key, after_key)]
            )
            best = tied + [key for key in best if scores[key] < after_score]
        least = scores[best[k - 1]] if len(best) >= k else 0.0
        shallow = too_shallow(sides, least)
        if not shallow:
            return best[:k], [scores[key] for key in best[:k]]
        for side in shallow:
            side.deepen(2 * side.depth)


def _distances_of(index: Index, datum: bytes | None, keys: list[Key]) -> dict[Key, float]:
    """Returns the distance of each of these rows that has a vector."""
    request = Request(index, SearchArguments(max(1, len(keys)), recall=1))
    if not keys or datum is None or not request.accepts(datum):
        return {}
    return strategy.measure(index, keys, request.runner(datum))


class Fusion:
    """The two sides of one hybrid search. `given` has the filter, and the vector side's `max_distance` and `recall`."""

    def __init__(
        self,
        name: str,
        datum: bytes | None,
        text_name: str,
        text: str | None,
        key_type: str | None,
        weight: float | None,
        given: SearchArguments,
    ) -> None:
        if weight is None or not 0 <= weight <= 1:
            raise PgvecError(BAD_PARAMETER, f"weight is {weight}; expected 0 (text alone) to 1 (vectors alone)")
        text_index = open_text_index(text_name)
        self.index = open_index(name)
        table = self.index.table
        if table.oid != text_index.table.oid:
            raise PgvecError(
                BAD_PARAMETER, f"index is on {table.name} and text_index on {text_index.table.name}; expected one table"
            )
        check_key_type(table, key_type)
        self._key_type = key_type
        self._datum = datum
        self.query = query = TextQuery(text_index, text)

        def nearest(depth: int) -> Hits:
            arguments = SearchArguments(
                depth,
                filter=given.filter,
                params=given.params,
                max_distance=given.max_distance,
                recall=given.recall,
                first_block=SUMMED_RANKS,
            )
            return search.nearest(name, datum, arguments, searches=0)

        self.by_vector = Side(2 * weight, nearest)
        self.by_text = Side(2 - 2 * weight, lambda depth: query.best(depth, given.filter, given.params)[0])
        self.sides = self.by_vector, self.by_text

    def result(self, keys: list[Key], scores: list[float]) -> tuple[object, ...]:
        """Counts the search, and returns a pgvec._fused of these rows."""
        by_vector, by_text = self.sides
        if self._datum is not None:
            self.index.count(1)
        self.query.count()

        unranked = [key for key in keys if key not in by_vector.ranks]
        distances = by_vector.distances | _distances_of(self.index, self._datum, unranked)
        negated = by_text.distances
        if len(by_text.ranks) == by_text.depth:  # a shorter list has every row with a word of the query
            negated |= self.query.measure([key for key in keys if key not in by_text.ranks])
        return (
            *results.hits(self.index.table, self._key_type, keys, scores),
            list(map(by_vector.counted_rank, keys, scores)),
            list(map(by_text.counted_rank, keys, scores)),
            [distances.get(key) for key in keys],
            [-negated[key] if key in negated else None for key in keys],
        )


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
) -> tuple[object, ...]:
    """Returns a pgvec._fused. At the default weight of a half, a term is 1 / (60 + rank)."""
    given = SearchArguments(k, filter=filter, params=params, max_distance=max_distance, recall=recall)
    fusion = Fusion(name, datum, text_name, text, key_type, weight, given)
    after_key = page_start(fusion.index.table, "after_score", after_score, after_id)
    return fusion.result(*_page(fusion.sides, check_k(k), after_score, after_key))
