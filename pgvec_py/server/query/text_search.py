"""Answers pgvec.search_text, and the text side of a hybrid search."""

from __future__ import annotations

from time import perf_counter

from pgvec_py.core.errors import BAD_PARAMETER, WRONG_OBJECT_TYPE, PgvecError
from pgvec_py.core.options import check_k
from pgvec_py.runtime.postings import Ranker
from pgvec_py.server.catalog import lookup
from pgvec_py.server.catalog.text_columns import TextColumn, words_of
from pgvec_py.server.filters import strategy
from pgvec_py.server.filters.condition import condition_for
from pgvec_py.server.query import results
from pgvec_py.server.query.opening import open_index
from pgvec_py.server.query.request import check_key_type, check_params
from pgvec_py.server.query.search import clause_details, explanation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgvec_py.runtime.segment import Selection
    from pgvec_py.runtime.types import Key
    from pgvec_py.server.filters.condition import Params
    from pgvec_py.server.filters.protocols import Hits
    from pgvec_py.server.query.index import Index


class TextQuery:
    """Ranks rows by BM25 for one text.

    Statistics come from all the rows that the role can see: no filter changes a score, and no hidden row does.
    """

    def __init__(self, index: Index, text: str | None) -> None:
        self.index = index
        assert isinstance(index.searcher, Ranker) and isinstance(index.table.kind, TextColumn)
        self.ranker = index.searcher
        self.layer: list[Selection] = []  # the last that was gathered
        self._can_match = False
        self._is_null = text is None
        if text is not None:
            self.datum = words_of(index.table.kind.config, text)
            self._allowed, self._visible = strategy.passing(index, condition_for(index, None), None)
            self._can_match = self.load()

    def load(self) -> bool:
        """Gives the ranker the query and its statistics. Returns whether any row can match."""
        ranker = self.ranker
        if not ranker.load(self.datum):
            return False
        for layer in strategy.portions(self._allowed, self._visible):
            self.layer = layer
            ranker.gather(layer)
        ranker.loaded = self.datum
        return ranker.gathered

    def run(self, selections: list[Selection], k: int, skips_nearest: bool = False) -> Hits:
        """Finds the k best rows of some selections. It is exact, so `skips_nearest` changes nothing."""
        ranker = self.ranker
        if ranker.loaded is not self.datum:  # the filter searched this index too
            self.load()
        count = ranker.search(selections, k)
        keys = self.index.table.key_kind.from_handles(ranker.keys[:count])
        return [*keys], [*ranker.distances[:count]]

    def best(self, k: int, filter: str | None, params: Params) -> tuple[Hits, str]:
        """Returns the hits, and how the filter was applied."""
        check_params((filter,), params)
        condition = condition_for(self.index, filter)
        if not self._can_match:
            return ([], []), "none"
        if filter is None and not self.index.unindexed:
            by_columns = self._allowed is not self.index
            return self.run(self.layer, k), strategy.way("none" if self._visible is None else "matches", by_columns)
        return strategy.nearest(self.index, condition, params, k, self.run)

    def count(self) -> None:
        """Counts this as one search of the index, however many times it was run."""
        if not self._is_null:
            self.index.count(1)

    def measure(self, keys: list[Key]) -> dict[Key, float]:
        """Returns the negated score of each of these rows that has a word of the query."""
        return strategy.measure(self.index, keys, self.run) if keys and self._can_match else {}


def open_text_index(name: str) -> Index:
    index = open_index(name)
    if not index.spec.of_text:
        raise PgvecError(
            WRONG_OBJECT_TYPE, f"{index.record.name} is not a text index", "Make one with method => 'bm25'."
        )
    return index


def explain(
    name: str, text: str | None, k: int | None, filter: str | None, params: Params, has_vector_arguments: bool
) -> str | None:
    """Runs a text search, and tells how it went. Returns None for an index of vectors."""
    start = perf_counter()
    if not lookup.find_owned(name).spec.of_text:
        return None
    if has_vector_arguments:
        raise PgvecError(BAD_PARAMETER, f"{name} is a text index; expected only the arguments k, filter and params")
    index = open_text_index(name)
    query = TextQuery(index, text)
    (keys, _), how = query.best(check_k(k), filter, params)
    query.count()
    details = {"strategy": index.spec.method, "filter": how, "exact": True}
    return explanation(index, start, len(keys), details | clause_details(index, filter, params, how))


def search_text(
    name: str, text: str | None, key_type: str | None, k: int | None, filter: str | None, params: Params
) -> results.PackedHits:
    """Does the work of pgvec.search_text. The hits' distances are their scores, negated."""
    index = open_text_index(name)
    check_key_type(index.table, key_type)
    query = TextQuery(index, text)
    hits, _ = query.best(check_k(k), filter, params)
    query.count()
    return results.hits(index.table, key_type, *hits)
