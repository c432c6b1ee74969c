"""The orders in which a grouped search can take rows: by a vector's distance, and by a text's score."""

from __future__ import annotations

from pgvec_py.server.filters import strategy
from pgvec_py.server.filters.condition import condition_for
from pgvec_py.server.pg import spi
from pgvec_py.server.query import search
from pgvec_py.server.query.request import Request, SearchArguments

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Protocol

    from pgvec_py.runtime.keys import KeyKind
    from pgvec_py.runtime.segment import Selection
    from pgvec_py.runtime.types import Key
    from pgvec_py.server.filters.condition import Params
    from pgvec_py.server.filters.protocols import Hits, Run
    from pgvec_py.server.query.index import Index
    from pgvec_py.server.query.text_search import TextQuery

    Ranked = list[tuple[float, Key]]  # distances, or negated scores, with their keys; best first

    class Ranking(Protocol):
        """Orders the rows that pass a search's filter. A list is shorter than `count` only if there are no more."""

        def best(self, count: int) -> Ranked: ...

        def best_outside(self, block: bytes, count: int) -> Ranked:
            """Returns the best rows whose keys are not in a block."""

        def best_of_each(self, blocks: list[bytes], count: int) -> list[Ranked]:
            """Returns the very best rows of each block, all of whose rows pass."""


# Small groups are measured whole and together, since each search costs a pass over a bitmap of all the rows.
SMALL_GROUP = 500  # rows
POOLED_ROWS = 50_000  # measured in one search: trades the number of searches against the time to cancel one


def ranked(hits: Hits) -> Ranked:
    return list(zip(hits[1], hits[0], strict=True))


def keys_in(block: bytes, key_kind: KeyKind) -> list[Key]:
    return [*key_kind.from_handles(key_kind.handles(block))]


class IndexRanking:
    """Ranks the rows of one index. `find` is its ordinary search; `run` is as exact as that, and `run_exact` wholly."""

    def __init__(
        self, index: Index, filter: str | None, params: Params, find: Callable[[int], Hits], run: Run, run_exact: Run
    ) -> None:
        self._index = index
        self._key_kind = index.table.key_kind
        self._filter = filter
        self._params = params
        self._find = find
        self._run = run
        self._run_exact = run_exact
        self._passing: tuple[Index, bytes | None] | None = None  # the arguments of `strategy.portions`

    def best(self, count: int) -> Ranked:
        return ranked(self._find(count))

    def best_outside(self, block: bytes, count: int) -> Ranked:
        self._passing = self._passing or strategy.passing(
            self._index, condition_for(self._index, self._filter), self._params
        )
        handles = self._key_kind.handles(block)

        def search_layer(layer: list[Selection]) -> Hits:
            return self._run([rows.without(handles) for rows in layer if rows.count], count, skips_nearest=True)

        return _best_of_layers(strategy.portions(*self._passing), search_layer, count)

    def best_of_each(self, blocks: list[bytes], count: int) -> list[Ranked]:
        sizes = [len(self._key_kind.handles(block)) for block in blocks]
        small = {i: keys_in(block, self._key_kind) for i, block in enumerate(blocks) if sizes[i] <= SMALL_GROUP}
        pooled = [key for keys in small.values() for key in keys]
        distances: dict[Key, float] = {}
        for start in range(0, len(pooled), POOLED_ROWS):
            distances |= strategy.measure(self._index, pooled[start : start + POOLED_ROWS], self._run_exact)
            spi.allow_cancel()
        return [
            sorted((distances[key], key) for key in small[i] if key in distances)[:count]
            if i in small
            else self._best_of(block, count)
            for i, block in enumerate(blocks)
        ]

    def _best_of(self, block: bytes, count: int) -> Ranked:
        return _best_of_layers(strategy.portions(self._index, block), lambda rows: self._run_exact(rows, count), count)


def _best_of_layers(layers: Iterable[list[Selection]], run: Callable[[list[Selection]], Hits], count: int) -> Ranked:
    best: Ranked = []
    for layer in layers:
        best = sorted(best + ranked(run(layer)))[:count]
        spi.allow_cancel()
    return best


def by_distance(name: str, index: Index, datum: bytes, given: SearchArguments) -> IndexRanking:
    """Ranks by the distance to a query that `Request.accepts`. The `k` that is given plays no part."""

    def arguments(k: int, recall: float | None) -> SearchArguments:
        return SearchArguments(
            k,
            filter=given.filter,
            params=given.params,
            max_distance=given.max_distance,
            recall=recall,
            options=given.options,
        )

    def runner(recall: float | None) -> Run:
        def run(selections: list[Selection], k: int, skips_nearest: bool = False) -> Hits:
            return Request(index, arguments(k, recall), has_pages=True).runner(datum)(selections, k, skips_nearest)

        return run

    def find(count: int) -> Hits:
        return search.nearest(name, datum, arguments(count, given.recall), searches=0)

    return IndexRanking(index, given.filter, given.params, find, runner(given.recall), runner(1))


def by_score(query: TextQuery, filter: str | None, params: Params) -> IndexRanking:
    """Ranks by the negated BM25 score. Only `best` may be asked of a query that matches nothing."""

    def find(count: int) -> Hits:
        return query.best(count, filter, params)[0]

    return IndexRanking(query.index, filter, params, find, query.run, query.run)
