"""The short way of a search whose arguments were checked before, and whose filter needs no visit to the table."""

from __future__ import annotations

from pgvec_py.core.vectors import FLOAT8, INT8, unpacked
from pgvec_py.runtime.library import library
from pgvec_py.runtime.search import Plan
from pgvec_py.server.filters.condition import condition_for
from pgvec_py.server.filters.strategy import known_matches
from pgvec_py.server.pg import backend
from pgvec_py.server.query import results

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgvec_py.runtime.segment import Selection
    from pgvec_py.server.filters.condition import Params
    from pgvec_py.server.query.index import Index
    from pgvec_py.server.query.request import Request

MOST_HITS = 1000  # trades the memory of a prepared search's buffers against setting them up each time

_repeat = library("search").repeat.raw


def _wanted(request: Request) -> int:
    """Returns the hits to look for: a stable search finds its whole first block."""
    return request.first_block if request.first_block and not request.is_exact() else request.k


def can_prepare(request: Request) -> bool:
    """Tells whether searches like this one, which has just run, come down to one small plan."""
    return bool(request.plans) and not request.index.unindexed and request.k <= _wanted(request) <= MOST_HITS


class PreparedSearch:
    """Repeats a search for another query, filter or snapshot. The kernel writes straight into the result."""

    def __init__(self, request: Request, key_type: str | None) -> None:
        index = request.index
        self._key_type = key_type
        self.k = request.k
        self._want = _wanted(request)
        self._is_stable = bool(request.first_block)
        self.recall = request.recall
        # A shortcut returns keys as it holds them, and does not convert them from UTF-8.
        self.suits_shortcut = backend.IN_UTF8 if index.table.key_kind.is_text else key_type != "text"
        self._settings = request.recall, request.options, 0, index.spec.tuning
        distances, keys = (bytearray(results.packed([0] * self._want, element)) for element in (FLOAT8, INT8))
        as_written = key_type != "text" and not index.table.key_kind.is_text and self.k == self._want
        self._result = (distances, keys, None) if as_written else None
        self._struct = library("search").Repeat(
            query=index.searcher.query, keys=unpacked(keys, "q"), distances=unpacked(distances, "d")
        )
        self._address = self._struct.address
        self._plan = Plan([], self._want, *self._settings)
        self.counts = index.counts()

    def run(self, index: Index, datum: bytes, filter: str | None, params: Params) -> results.PackedHits | None:
        """Returns the hits, or None if the search has to go the long way."""
        selections: list[Selection] | None = index.selections
        if filter is not None or index.guarded:
            condition = condition_for(index, filter)
            selections = known_matches(index, condition, params) if condition and not self._is_stable else None
        if selections is None or index.shards or (params and filter is None):
            return None
        if selections is not self._plan.source:
            self._plan = Plan(selections, self._want, *self._settings)
            self._struct.set(plan=self._plan.addresses)
            index.searcher.reserve(self._plan.nodes, self._want)
        count = _repeat(self._address, datum, len(datum))
        if self._result and count == self.k:
            return self._result
        if count < 0:  # the query is one to refuse or skip
            return None
        count = min(count, self.k)
        keys = index.table.key_kind.from_handles(self._struct.held["keys"][:count])
        return results.hits(index.table, self._key_type, keys, self._struct.held["distances"][:count])
