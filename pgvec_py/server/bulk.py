"""search_batch and neighbors: many queries on all cores, a block of results at a time."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

from pgvec_py.core import vectors
from pgvec_py.core.errors import BAD_DATA, NULL_NOT_ALLOWED, OVER_LIMIT, PgvecError
from pgvec_py.core.methods import METRICS
from pgvec_py.core.options import Spec
from pgvec_py.runtime import keys as key_blocks
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate
from pgvec_py.runtime.pending import FAULTY
from pgvec_py.runtime.search import INFINITY, Searcher
from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.workers import Workers
from pgvec_py.server import filtering, spi
from pgvec_py.server.condition import condition_for, prepared
from pgvec_py.server.index import open_index
from pgvec_py.server.request import FIRST_IN_RADIUS, Request, as_asked, check_key_type, check_params
from pgvec_py.server.search import distance_bits

MAX_QUERIES = 1_000_000
BLOCK_HITS = 65_536
Block = tuple[list[Any], list[int], list[int]]  # keys, the bits of their distances, and how many each query has


def decode_queries(spec: Spec, datum: bytes) -> tuple[Any, list[int]]:
    """The queries of a 2-D array in their stored form, and the number, from 1, of each that can have results."""
    shape = vectors.shape(datum)
    if not shape:
        return b"", []
    if len(shape) != 2:
        raise PgvecError(BAD_DATA, f"queries is a {len(shape)}-D array; expected a 2-D array with a query in each row")
    count, dims = shape
    if count > MAX_QUERIES:
        raise PgvecError(OVER_LIMIT, f"there are {count} queries; the limit is {MAX_QUERIES}")
    vectors.check(vectors.header(dims) + bytes(4 * min(dims, vectors.MAX_DIMS)), spec.dims, "each query")
    values, numbers = vectors.elements(datum), list(range(1, count + 1))
    if len(values) != count * dims:  # a row of NULLs stands for a NULL query
        bits, whole = vectors.presence(datum), (1 << dims) - 1
        rows = [
            int.from_bytes(bits[i >> 3 : (i + dims + 7) >> 3], "little") >> (i & 7) & whole
            for i in range(0, count * dims, dims)
        ]
        for number, row in zip(numbers, rows, strict=True):
            if row not in (0, whole):
                raise PgvecError(NULL_NOT_ALLOWED, f"query {number} has a NULL element; expected finite numbers")
        numbers = [number for number, row in zip(numbers, rows, strict=True) if row]
    out, status = allocate(len(values), "f"), bytearray(len(numbers))
    library("rows").decode_matrix(METRICS.index(spec.metric), values, values.itemsize, dims, out, status)
    if FAULTY in status:
        place = status.index(FAULTY)
        header = vectors.header(dims, vectors.FLOAT4 if values.itemsize == 4 else vectors.FLOAT8)
        vectors.check(header + values[place * dims :][:dims], dims, f"query {numbers[place]}")
    return out, [number for number, fault in zip(numbers, status, strict=True) if not fault] if any(status) else numbers


class _Batch:
    def __init__(self, request: Request) -> None:
        self.request, self.index, self.workers = request, request.index, Workers(spi.allow_cancel)
        spec, self.text_keys = self.index.spec, self.index.table.text_keys
        self.searchers = [Searcher(spec.metric, spec.dims, self.text_keys) for _ in range(self.workers.threads)]
        self.step = max(64, BLOCK_HITS // (FIRST_IN_RADIUS if request.unbounded else request.k) // 64 * 64)
        self._restricted: tuple[bytes | None, list[Selection]] = None, self.index.selections

    def layers(self, block: bytes | None) -> Iterator[list[Selection]]:
        """The rows with the keys in `block`, or all."""
        if self.index.unindexed:
            for layer in self.index.layers():
                yield layer if block is None else filtering.restrict(layer, block, self.text_keys)
            return
        if block is not self._restricted[0]:
            selections = self.index.selections
            self._restricted = (
                block,
                selections if block is None else filtering.restrict(selections, block, self.text_keys),
            )
        yield self._restricted[1]

    def search(self, block: bytes | None, queries: Any, picks: Any, own_keys: Any = b"") -> Iterator[tuple[int, Block]]:
        """The hits of queries[picks], as blocks that each come with the place in `picks` where they start."""
        step = (
            min(self.step, max(self.workers.threads, BLOCK_HITS // self.request.k))
            if not self.request.unbounded
            else self.step
        )
        for start in range(0, len(picks), step):
            found: Block = [], [], [0] * len(picks[start : start + step])
            for layer in self.layers(block):
                more = self._search_layer(layer, queries, picks[start : start + step], own_keys[start : start + step])
                found = self._merge(found, more) if found[0] else more
            yield start, found

    def _search_layer(self, layer: list[Selection], queries: Any, picks: Any, own_keys: Any) -> Block:
        request = self.request
        k = FIRST_IN_RADIUS if request.unbounded else request.k
        plan = request.plan(layer, k + bool(len(own_keys)))

        def work(thread: int, start: int, stop: int) -> tuple[Any, Any, Any]:
            self.searchers[thread].query.max_distance = request.max_distance
            return self.searchers[thread].run_many(plan, k, queries, picks[start:stop], own_keys[start:stop])

        size = min(plan.slice_size(), max(32, len(picks) // (4 * self.workers.threads)))
        found: Block = [], [], []
        for keys, distances, counts in self.workers.ranges(len(picks), size, work):
            found[0].extend(key_blocks.from_handles(keys, self.text_keys))
            found[1].extend(array("q", distances.tobytes()).tolist())
            found[2].extend(counts.tolist())
        if not request.unbounded or max(found[2]) < k * 2 // 3:
            return found

        # A query with this many rows in its radius may have more, and widens by itself.
        searcher, dims, wider = self.searchers[0], self.index.spec.dims, list(_split(found))
        for i, (keys, _) in enumerate(wider):
            if len(keys) >= k * 2 // 3:
                searcher.vector[:] = memoryview(queries).cast("B").cast("f")[picks[i] * dims :][:dims]
                searcher.query.set(has_own_key=len(own_keys), own_key=own_keys[i] if len(own_keys) else 0)
                wider[i] = request.run_loaded(searcher, layer, request.k)
                request.plans.clear()
                request.check_count(len(wider[i][0]))
                spi.allow_cancel()
        searcher.query.max_distance = INFINITY
        return _join(wider)

    def _merge(self, first: Block, second: Block) -> Block:
        return _join(
            [filtering.merge(a, b, self.request.k) for a, b in zip(_split(first), _split(second), strict=True)]
        )


def _split(block: Block) -> Iterator[Any]:
    distances, start = array("d", array("q", block[1]).tobytes()).tolist(), 0
    for count in block[2]:
        yield block[0][start : start + count], distances[start : start + count]
        start += count


def _join(hits: list[Any]) -> Block:
    distances = [distance for _, some in hits for distance in some]
    return [key for keys, _ in hits for key in keys], distance_bits(distances), [len(keys) for keys, _ in hits]


def _repeated(items: list[Any], counts: list[int]) -> list[Any]:
    return list(chain.from_iterable(map(repeat, items, counts)))


def search_batch(
    name: str,
    datum: bytes | None,
    key_type: str | None,
    k: int | None,
    filter: str | None,
    params: list[Any] | None,
    max_distance: float | None,
    recall: float | None,
    options: str | None,
) -> Iterator[tuple[Any, ...]]:
    index = open_index(name, (filter, params))
    check_key_type(index.table, key_type)
    check_params((filter,), params)
    request = Request(index, k, max_distance, recall, options)
    condition = condition_for(index, index.local_filter if index.shards else filter)
    queries, numbers = decode_queries(index.spec, datum) if datum is not None else (b"", [])

    def own_hits() -> Iterator[tuple[list[int], list[Any], list[int]]]:
        if not numbers or not index.spec.dims or index.shards and not (index.selections or index.unindexed):
            return
        block = condition.matches(condition.bind(params)) if condition else None
        picks = memoryview(array("i", range(len(numbers))))
        for start, (keys, bits, counts) in _Batch(request).search(block, queries, picks):
            yield _repeated(numbers[start : start + len(counts)], counts), keys, bits

    hits = own_hits()
    if index.shards and datum is not None and numbers:
        from pgvec_py.server import shards

        hits = shards.nearest_to_each(request, datum, filter, params, hits)
    for sources, keys, bits in hits:
        yield sources, None, *as_asked(index.table, key_type, keys), bits, None


def neighbors(
    name: str,
    key_type: str | None,
    k: int | None,
    filter: str | None,
    params: list[Any] | None,
    max_distance: float | None,
    recall: float | None,
    options: str | None,
    source_filter: str | None,
    same: list[str] | None,
) -> Iterator[tuple[Any, ...]]:
    index = open_index(name)
    table = index.table
    check_key_type(table, key_type)
    check_params((filter, source_filter), params)
    if any(type(column) is not str for column in same or ()):
        raise PgvecError(NULL_NOT_ALLOWED, f"same is {same!r:.200}; expected a 1-D array of column names")
    batch = _Batch(Request(index, k, max_distance, recall, options))
    groups: Any = [(None, None)]
    if same or condition_for(index, filter, source_filter):
        condition = prepared(index, filter, source_filter)
        groups = condition.groups(condition.bind(params), same or ())
    for targets, sources in groups:
        for selection in chain.from_iterable(batch.layers(sources)):
            for own_keys, nodes in selection.blocks(batch.step):
                source_keys = key_blocks.from_handles(own_keys, table.text_keys)
                for start, (keys, bits, counts) in batch.search(
                    targets, selection.segment.arrays["vectors"], nodes, own_keys
                ):
                    repeated = _repeated(source_keys[start : start + len(counts)], counts)
                    ranks = [rank for count in counts for rank in range(1, count + 1)]
                    yield *as_asked(table, key_type, repeated), *as_asked(table, key_type, keys), bits, ranks
