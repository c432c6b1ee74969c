"""Answers pgvec.search_batch and pgvec.neighbors."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from pgvec_py.core import vectors
from pgvec_py.core.errors import BAD_DATA, NULL_NOT_ALLOWED, OVER_LIMIT, PgvecError
from pgvec_py.core.methods import METRICS
from pgvec_py.core.options import Spec
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate
from pgvec_py.runtime.pending import FAULTY
from pgvec_py.server.filters import strategy
from pgvec_py.server.filters.condition import condition_for, prepare_condition
from pgvec_py.server.query import results
from pgvec_py.server.query.batch_runner import BatchRunner, NumberedHits
from pgvec_py.server.query.index import Index
from pgvec_py.server.query.opening import open_index
from pgvec_py.server.query.request import Request, SearchArguments, check_key_type, check_params

if TYPE_CHECKING:
    from pgvec_py.server.filters.condition import Params

MAX_QUERIES = 1_000_000
SOURCE_ROWS = 8192  # that `neighbors` takes as queries at a time: trades memory against the number of rounds


def _numbers_of_present(datum: bytes, count: int, dims: int) -> list[int]:
    """Returns the numbers of the queries that are not all NULL. Raises for one that is partly so."""
    bits = vectors.presence(datum)
    whole = (1 << dims) - 1
    numbers = []
    for number, start in enumerate(range(0, count * dims, dims), 1):
        present = (int.from_bytes(bits[start >> 3 : (start + dims + 7) >> 3], "little") >> (start & 7)) & whole
        if present not in (0, whole):
            raise PgvecError(NULL_NOT_ALLOWED, f"query {number} has a NULL element; expected finite numbers")
        if present:
            numbers.append(number)
    return numbers


def decode_queries(spec: Spec, datum: bytes) -> tuple[memoryview[float], list[int]]:
    """Returns the queries of a 2-D array in stored form, and the number, from 1, of each that can have results."""
    shape = vectors.shape(datum)
    if not shape:
        return allocate(0, "f"), []
    if len(shape) != 2:
        raise PgvecError(BAD_DATA, f"queries is a {len(shape)}-D array; expected a 2-D array with a query in each row")
    count, dims = shape
    if count > MAX_QUERIES:
        raise PgvecError(OVER_LIMIT, f"there are {count} queries; the limit is {MAX_QUERIES}")
    vectors.check(vectors.header(dims) + bytes(4 * min(dims, vectors.MAX_DIMS)), spec.dims, "each query")
    values = vectors.elements(datum)
    numbers = list(range(1, count + 1))
    if len(values) != count * dims:  # a row of NULLs stands for a NULL query
        numbers = _numbers_of_present(datum, count, dims)
    out = allocate(len(values), "f")
    status = bytearray(len(numbers))
    library("rows").decode_matrix(METRICS.index(spec.metric), values, values.itemsize, dims, out, status)
    if FAULTY in status:
        place = status.index(FAULTY)
        header = vectors.header(dims, vectors.FLOAT4 if values.itemsize == 4 else vectors.FLOAT8)
        vectors.check(header + values[place * dims :][:dims], dims, f"query {numbers[place]}")
    return out, [number for number, fault in zip(numbers, status, strict=True) if not fault] if any(status) else numbers


def numbered_hits(index: Index, datum: bytes | None, arguments: SearchArguments) -> Iterator[NumberedHits]:
    """Returns the hits of each row of a 2-D array, in blocks, from this server and any shards."""
    check_params((arguments.filter,), arguments.params)
    request = Request(index, arguments)
    condition = condition_for(index, index.local_filter if index.shards else arguments.filter)
    queries, numbers = decode_queries(index.spec, datum) if datum is not None else (allocate(0, "f"), [])
    index.count(len(numbers))

    def own_hits() -> Iterator[NumberedHits]:
        only_shards = index.shards and not (index.selections or index.unindexed)
        if not numbers or not index.spec.dims or only_shards:
            return
        rest, block = strategy.passing(index, condition, arguments.params)
        picks = memoryview(array("i", range(len(numbers))))
        sources = memoryview(array("q", numbers))
        for start, found in BatchRunner(request, rest).search(block, queries, picks):
            yield NumberedHits(found.spread(sources[start:])[0], found.keys, found.distances)

    if index.shards and datum is not None and numbers:
        from pgvec_py.server.query import coordinator  # not at the top, since few indexes have shards

        return coordinator.nearest_to_each(request, datum, own_hits())
    return own_hits()


def search_batch(
    name: str,
    datum: bytes | None,
    key_type: str | None,
    k: int | None,
    filter: str | None,
    params: Params,
    max_distance: float | None,
    recall: float | None,
    options: str | None,
) -> Iterator[tuple[object, ...]]:
    """Does the work of pgvec.search_batch, and yields a pgvec._pairs for each block of hits."""
    index = open_index(name, (filter, params))
    check_key_type(index.table, key_type)
    arguments = SearchArguments(
        k, filter=filter, params=params, max_distance=max_distance, recall=recall, options=options
    )
    for numbers, keys, distances in numbered_hits(index, datum, arguments):
        yield results.pairs(index.table, key_type, (results.packed(numbers), None), [], keys, distances)


def neighbors(
    name: str,
    key_type: str | None,
    k: int | None,
    filter: str | None,
    params: Params,
    max_distance: float | None,
    recall: float | None,
    options: str | None,
    source_filter: str | None,
    same: list[str] | None,
) -> Iterator[tuple[object, ...]]:
    """Does the work of pgvec.neighbors, and yields a pgvec._pairs for each block of hits."""
    index = open_index(name)
    table = index.table
    check_key_type(table, key_type)
    check_params((filter, source_filter), params)
    if any(type(column) is not str for column in same or ()):
        raise PgvecError(NULL_NOT_ALLOWED, f"same is {same!r:.200}; expected a 1-D array of column names")
    request = Request(index, SearchArguments(k, max_distance=max_distance, recall=recall, options=options))
    condition = None if same else condition_for(index, filter, source_filter)
    target_rows, targets_left = strategy.narrowed(index, condition, params, 0)
    source_rows, sources_left = strategy.narrowed(index, condition, params, 1)
    batch = BatchRunner(request, target_rows)
    groups: Iterable[Sequence[bytes | None]] = [(None, None)]
    if same or targets_left or sources_left:
        groups = prepare_condition(index, filter, source_filter).bind(params).groups(same or ())
    for targets, sources in groups:
        for selection in chain.from_iterable(strategy.portions(source_rows, sources)):
            for own_keys, nodes in selection.blocks(SOURCE_ROWS):
                index.count(len(nodes))
                for start, found in batch.search(targets, selection.segment.arrays["vectors"], nodes, own_keys):
                    repeated, ranks = found.spread(own_keys[start:])
                    own = results.keys_as_asked(table, key_type, table.key_kind.from_handles(memoryview(repeated)))
                    yield results.pairs(table, key_type, own, ranks, found.keys, found.distances)
