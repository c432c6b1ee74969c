"""search_batch and neighbors."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from itertools import chain
from typing import Any

from pgvec_py.core import vectors
from pgvec_py.core.errors import BAD_DATA, NULL_NOT_ALLOWED, OVER_LIMIT, PgvecError
from pgvec_py.core.methods import METRICS
from pgvec_py.core.options import Spec
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate
from pgvec_py.runtime.pending import FAULTY
from pgvec_py.server.filters.condition import condition_for, prepared
from pgvec_py.server.query import results
from pgvec_py.server.query.batch import Batch
from pgvec_py.server.query.index import open_index
from pgvec_py.server.query.request import Request, check_key_type, check_params

MAX_QUERIES = 1_000_000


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


def numbered_hits(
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
    """Blocks of the table, query numbers, keys and distances. Those are arrays, but for text keys."""
    index = open_index(name, (filter, params))
    check_key_type(index.table, key_type)
    check_params((filter,), params)
    request = Request(index, k, max_distance, recall, options)
    condition = condition_for(index, index.local_filter if index.shards else filter)
    queries, numbers = decode_queries(index.spec, datum) if datum is not None else (b"", [])

    def own_hits() -> Iterator[tuple[Any, Any, Any]]:
        if not numbers or not index.spec.dims or index.shards and not (index.selections or index.unindexed):
            return
        block = condition.bind(params).matches() if condition else None
        picks = memoryview(array("i", range(len(numbers))))
        sources = memoryview(array("q", numbers))
        for start, found in Batch(request).search(block, queries, picks):
            yield found.spread(sources[start:])[0], found.keys, found.distances

    hits = own_hits()
    if index.shards and datum is not None and numbers:
        from pgvec_py.server.shards import shards

        hits = shards.nearest_to_each(request, datum, filter, params, hits)
    for hit in hits:
        yield index.table, *hit


def search_batch(name: str, datum: bytes | None, key_type: str | None, *arguments: Any) -> Iterator[tuple[Any, ...]]:
    for table, numbers, keys, distances in numbered_hits(name, datum, key_type, *arguments):
        yield results.pairs(table, key_type, (results.packed(numbers), None), [], keys, distances)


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
    batch = Batch(Request(index, k, max_distance, recall, options))
    groups: Any = [(None, None)]
    if same or condition_for(index, filter, source_filter):
        groups = prepared(index, filter, source_filter).bind(params).groups(same or ())
    for targets, sources in groups:
        for selection in chain.from_iterable(batch.layers(sources)):
            for own_keys, nodes in selection.blocks(8192):
                for start, found in batch.search(targets, selection.segment.arrays["vectors"], nodes, own_keys):
                    repeated, ranks = found.spread(own_keys[start:])
                    own = results.keys_as_asked(table, key_type, table.key_kind.from_handles(repeated))
                    yield results.pairs(table, key_type, own, ranks, found.keys, found.distances)
