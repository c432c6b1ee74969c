"""search_text and search_hybrid."""

from __future__ import annotations

from time import perf_counter

from pgvec_py.core.errors import BAD_PARAMETER, WRONG_OBJECT_TYPE, PgvecError
from pgvec_py.core.options import check_k
from pgvec_py.runtime import keys as key_blocks
from pgvec_py.server import catalog, filtering, results
from pgvec_py.server.condition import condition_for, prepared
from pgvec_py.server.index import open_index
from pgvec_py.server.request import check_key_type, check_params
from pgvec_py.server.search import explanation, search
from pgvec_py.server.texts import words_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pgvec_py.runtime.segment import Selection
    from pgvec_py.server.index import Index

RANK_CONSTANT = 60
LEAST_DEPTH = 50  # rows that each side of a hybrid search ranks


class TextQuery:
    """Statistics come from all the rows that the role can see: no filter changes a score, and no hidden row does."""

    def __init__(self, index: Index, text: str) -> None:
        self.index, self.datum = index, words_of(index.table.kind.config, text)
        self.ranker: Any = index.searcher
        self._visible = prepared(index, None).bind(None).matches() if index.guarded else None
        self.layer: list[Selection] = []  # the last that was gathered

    def load(self) -> bool:
        """Whether any row can match."""
        index, ranker, visible = self.index, self.ranker, self._visible
        if not ranker.load(self.datum):
            return False
        for layer in index.layers():
            self.layer = layer if visible is None else filtering.restrict(layer, visible, index.table.text_keys)
            ranker.gather(self.layer)
        ranker.loaded = self.datum
        return ranker.gathered

    def run(self, selections: list[Selection], k: int) -> filtering.Hits:
        ranker = self.ranker
        if ranker.loaded is not self.datum:  # the filter searched this index too
            self.load()
        count = ranker.search(selections, k)
        keys = key_blocks.from_handles(ranker.keys[:count], self.index.table.text_keys)
        return keys, ranker.distances[:count].tolist()


def _open(name: str) -> Index:
    index = open_index(name)
    if not index.spec.of_text:
        raise PgvecError(
            WRONG_OBJECT_TYPE, f"{index.entry.name} is not a text index", "Make one with method => 'bm25'."
        )
    return index


def _best(
    index: Index, text: str | None, k: int, filter: str | None, params: list[Any] | None
) -> tuple[filtering.Hits, str]:
    """The hits, and how the filter was applied."""
    check_params((filter,), params)
    condition = condition_for(index, filter)
    query = None if text is None else TextQuery(index, text)
    if query is None or not query.load():
        return ([], []), "none"
    if filter is None and not index.unindexed:
        return query.run(query.layer, k), "none"
    return filtering.nearest(index, condition, params, k, query.run)


def explain(
    name: str, text: str | None, k: int | None, filter: str | None, params: list[Any] | None, has_vector_arguments: bool
) -> str | None:
    """Runs a text search, and tells how it went. Returns None for an index of vectors."""
    start = perf_counter()
    if not catalog.find_owned(name).spec.of_text:
        return None
    if has_vector_arguments:
        raise PgvecError(BAD_PARAMETER, f"{name} is a text index; expected only the arguments k, filter and params")
    index = _open(name)
    (keys, _), how = _best(index, text, check_k(k), filter, params)
    return explanation(index, start, len(keys), {"strategy": index.spec.method, "filter": how, "exact": True})


def search_text(
    name: str, text: str | None, key_type: str | None, k: int | None, filter: str | None, params: list[Any] | None
) -> tuple[Any, ...]:
    """The hits' distances are their scores, negated."""
    index = _open(name)
    check_key_type(index.table, key_type)
    return results.hits(index.table, key_type, *_best(index, text, check_k(k), filter, params)[0])


def search_hybrid(
    name: str,
    datum: bytes | None,
    text_name: str,
    text: str | None,
    key_type: str | None,
    k: int | None,
    filter: str | None,
    params: list[Any] | None,
    weight: float | None,
) -> tuple[Any, ...]:
    """At the default weight of a half, a score is the plain sum of 1 / (60 + rank)."""
    if weight is None or not 0 <= weight <= 1:
        raise PgvecError(BAD_PARAMETER, f"weight is {weight}; expected 0 (text alone) to 1 (vectors alone)")
    index, table, depth = _open(text_name), open_index(name).table, max(check_k(k), LEAST_DEPTH)
    if table.oid != index.table.oid:
        raise PgvecError(
            BAD_PARAMETER, f"index is on {table.name} and text_index on {index.table.name}; expected one table"
        )
    check_key_type(table, key_type)
    keys = results.read(search(name, datum, "any", depth, filter, params, None, None, None, None, None))[0]
    sides = keys, _best(index, text, depth, filter, params)[0][0]
    ranks = [{key: rank for rank, key in enumerate(side, 1)} for side in sides]
    scores: dict[Any, float] = {}
    for share, side in zip((2 * weight, 2 - 2 * weight), ranks, strict=True):
        for key, rank in side.items() if share else ():
            scores[key] = scores.get(key, 0) + share / (RANK_CONSTANT + rank)
    best = sorted(sorted(scores), key=scores.__getitem__, reverse=True)[:k]
    found = ([side.get(key) for key in best] for side in ranks)
    return *results.hits(table, key_type, best, [scores[key] for key in best]), *found
