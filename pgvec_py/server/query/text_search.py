"""search_text, and the text side of a hybrid search."""

from __future__ import annotations

from time import perf_counter

from pgvec_py.core.errors import BAD_PARAMETER, WRONG_OBJECT_TYPE, PgvecError
from pgvec_py.core.options import check_k
from pgvec_py.server.catalog import registry
from pgvec_py.server.catalog.texts import words_of
from pgvec_py.server.filters import filtering
from pgvec_py.server.filters.condition import condition_for, prepared
from pgvec_py.server.query import results
from pgvec_py.server.query.index import open_index
from pgvec_py.server.query.request import check_key_type, check_params
from pgvec_py.server.query.search import explanation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pgvec_py.runtime.segment import Selection
    from pgvec_py.server.query.index import Index


class TextQuery:
    """Statistics come from all the rows that the role can see: no filter changes a score, and no hidden row does."""

    def __init__(self, index: Index, text: str | None) -> None:
        self.index = index
        self.ranker: Any = index.searcher
        self.layer: list[Selection] = []  # the last that was gathered
        self._can_match = False
        if text is not None:
            self.datum = words_of(index.table.kind.config, text)
            self._visible = prepared(index, None).bind(None).matches() if index.guarded else None
            self._can_match = self.load()

    def load(self) -> bool:
        """Whether any row can match."""
        index, ranker, visible = self.index, self.ranker, self._visible
        if not ranker.load(self.datum):
            return False
        for layer in index.layers():
            self.layer = layer if visible is None else filtering.restrict(layer, visible, index.table.key_kind)
            ranker.gather(self.layer)
        ranker.loaded = self.datum
        return ranker.gathered

    def run(self, selections: list[Selection], k: int, skips_nearest: bool = False) -> filtering.Hits:
        """It is exact, so `skips_nearest` changes nothing."""
        ranker = self.ranker
        if ranker.loaded is not self.datum:  # the filter searched this index too
            self.load()
        count = ranker.search(selections, k)
        keys = self.index.table.key_kind.from_handles(ranker.keys[:count])
        return keys, ranker.distances[:count].tolist()

    def best(self, k: int, filter: str | None, params: list[Any] | None) -> tuple[filtering.Hits, str]:
        """Returns the hits, and how the filter was applied."""
        check_params((filter,), params)
        condition = condition_for(self.index, filter)
        if not self._can_match:
            return ([], []), "none"
        if filter is None and not self.index.unindexed:
            return self.run(self.layer, k), "none"
        return filtering.nearest(self.index, condition, params, k, self.run)

    def measure(self, keys: list[filtering.Key]) -> dict[filtering.Key, float]:
        """Returns the negated score of each of these rows that has a word of the query."""
        return filtering.measure(self.index, keys, self.run) if keys and self._can_match else {}


def open_text_index(name: str) -> Index:
    index = open_index(name)
    if not index.spec.of_text:
        raise PgvecError(
            WRONG_OBJECT_TYPE, f"{index.entry.name} is not a text index", "Make one with method => 'bm25'."
        )
    return index


def explain(
    name: str, text: str | None, k: int | None, filter: str | None, params: list[Any] | None, has_vector_arguments: bool
) -> str | None:
    """Runs a text search, and tells how it went. Returns None for an index of vectors."""
    start = perf_counter()
    if not registry.find_owned(name).spec.of_text:
        return None
    if has_vector_arguments:
        raise PgvecError(BAD_PARAMETER, f"{name} is a text index; expected only the arguments k, filter and params")
    index = open_text_index(name)
    (keys, _), how = TextQuery(index, text).best(check_k(k), filter, params)
    return explanation(index, start, len(keys), {"strategy": index.spec.method, "filter": how, "exact": True})


def search_text(
    name: str, text: str | None, key_type: str | None, k: int | None, filter: str | None, params: list[Any] | None
) -> tuple[Any, ...]:
    """The hits' distances are their scores, negated."""
    index = open_text_index(name)
    check_key_type(index.table, key_type)
    hits, _ = TextQuery(index, text).best(check_k(k), filter, params)
    return results.hits(index.table, key_type, *hits)
