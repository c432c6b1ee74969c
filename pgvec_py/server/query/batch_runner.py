"""Runs many queries on all cores, a block of results at a time."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from typing import NamedTuple

from pgvec_py.runtime.keys import KeyKind
from pgvec_py.runtime.library import library
from pgvec_py.runtime.search import Searcher
from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.types import Key
from pgvec_py.runtime.workers import Workers
from pgvec_py.server.filters import strategy
from pgvec_py.server.filters.protocols import Hits
from pgvec_py.server.pg import spi
from pgvec_py.server.query.index import Index
from pgvec_py.server.query.request import FIRST_IN_RADIUS, Request

BLOCK_HITS = 131_072  # in one block of results: trades memory against the number of rounds
NEARLY_FULL = FIRST_IN_RADIUS * 2 // 3  # a query with this many rows in its radius may have more


def key_column(key_kind: KeyKind, keys: list[Key]) -> array[int] | list[Key]:
    """Puts keys in the form that a `Block` holds them in."""
    return keys if key_kind.is_text else array("q", key_kind.to_block(keys))


class NumberedHits(NamedTuple):
    """Some hits, each with the number of its query."""

    numbers: array[int]
    keys: array[int] | list[Key]
    distances: array[float]


class Block(NamedTuple):
    """The hits of some queries, end to end."""

    keys: array[int] | list[Key]  # the array for integers, and the list for texts
    distances: array[float]
    counts: array[int]  # for each query

    def spread(self, sources: memoryview) -> tuple[array[int], array[int]]:
        """Returns for each hit its query's item in the int64 buffer `sources`, and its rank from 1."""
        repeated, ranks = (array("q", bytes(8 * len(self.distances))) for _ in range(2))
        library("search").spread(sources, self.counts, repeated, ranks)
        return repeated, ranks

    def split(self) -> Iterator[Hits]:
        """Yields the hits of each query."""
        start = 0
        for count in self.counts:
            yield list(self.keys[start : start + count]), self.distances[start : start + count].tolist()
            start += count


class BatchRunner:
    """Runs the queries of one request, with a searcher for each thread."""

    def __init__(self, request: Request, index: Index) -> None:
        """`index` is the request's, or some of its rows."""
        self.request = request
        self.index = index
        self.workers = Workers(spi.allow_cancel)
        spec = self.index.spec
        self.key_kind = self.index.table.key_kind
        self.searchers = self.index.scratch.batch_searchers
        if len(self.searchers) < self.workers.threads:
            self.searchers[:] = (Searcher(spec.metric, spec.dims, self.key_kind) for _ in range(self.workers.threads))
        self._k = FIRST_IN_RADIUS if request.unbounded else request.k
        self._restricted: tuple[bytes | None, list[Selection]] = None, self.index.selections

    def layers(self, block: bytes | None) -> Iterator[list[Selection]]:
        """Is like `strategy.portions`, and keeps the rows of the last block."""
        if self.index.unindexed:
            yield from strategy.portions(self.index, block)
            return
        if block is not self._restricted[0]:
            selections = self.index.selections
            self._restricted = (
                block,
                selections if block is None else strategy.restrict(selections, block, self.key_kind),
            )
        yield self._restricted[1]

    def search(
        self,
        block: bytes | None,
        queries: memoryview[int] | memoryview[float],
        picks: memoryview,
        own_keys: memoryview | bytes = b"",
    ) -> Iterator[tuple[int, Block]]:
        """Yields the hits of queries[picks] in blocks, each with the place in `picks` where it starts.

        `own_keys` has, for each query that is a row of the index, the handle of the key to leave out.
        """
        step = max(self.workers.threads, BLOCK_HITS // self._k)
        for start in range(0, len(picks), step):
            found = self._join([])
            for layer in self.layers(block):
                more = self._search_layer(layer, queries, picks[start : start + step], own_keys[start : start + step])
                pairs = zip(found.split(), more.split(), strict=True)
                found = self._join([strategy.merge(*pair, self.request.k) for pair in pairs]) if found.keys else more
            yield start, found

    def _search_layer(
        self,
        layer: list[Selection],
        queries: memoryview[int] | memoryview[float],
        picks: memoryview,
        own_keys: memoryview | bytes,
    ) -> Block:
        """Runs some queries on one portion of the rows, in slices that the threads take in turn."""
        request = self.request
        k = self._k
        plan = request.plan(layer, k + 1 if len(own_keys) else k)  # a row finds itself too

        def work(thread: int, start: int, stop: int) -> tuple[memoryview, memoryview[float], memoryview]:
            self.searchers[thread].query.max_distance = request.max_distance
            return self.searchers[thread].run_many(plan, k, queries, picks[start:stop], own_keys[start:stop])

        size = min(plan.slice_size(), max(32, len(picks) // (4 * self.workers.threads)))
        found = self._join([])
        for keys, distances, counts in self.workers.ranges(len(picks), size, work):
            if isinstance(found.keys, list):
                found.keys.extend(self.key_kind.from_handles(keys))
            else:
                found.keys.frombytes(keys.tobytes())
            found.distances.frombytes(distances.tobytes())
            found.counts.frombytes(counts.tobytes())
        if request.unbounded and max(found.counts) >= NEARLY_FULL:
            return self._widen(found, layer, queries, picks, own_keys)
        return found

    def _widen(
        self,
        found: Block,
        layer: list[Selection],
        queries: memoryview[int] | memoryview[float],
        picks: memoryview,
        own_keys: memoryview | bytes,
    ) -> Block:
        """Searches again, one at a time, for the queries whose radius may hold more rows than were looked for."""
        request = self.request
        searcher = self.searchers[0]
        dims = self.index.spec.dims
        wider = list(found.split())
        for i, (keys, _) in enumerate(wider):
            if len(keys) >= NEARLY_FULL:
                searcher.vector[:] = queries.cast("B").cast("f")[picks[i] * dims :][:dims]
                searcher.query.set(has_own_key=len(own_keys), own_key=own_keys[i] if len(own_keys) else 0)
                wider[i] = request.run_loaded(searcher, layer, request.k)
                request.plans.clear()
                request.check_count(len(wider[i][0]))
                spi.allow_cancel()
        return self._join(wider)

    def _join(self, hits: list[Hits]) -> Block:
        all_keys: list[Key] = []
        all_distances = array("d")
        counts = array("i")
        for keys, distances in hits:
            all_keys += keys
            all_distances.extend(distances)
            counts.append(len(keys))
        return Block(key_column(self.key_kind, all_keys), all_distances, counts)
