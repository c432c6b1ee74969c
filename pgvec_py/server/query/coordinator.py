"""Searches partitions that are postgres_fdw foreign tables, by asking pgvec on their servers, and merges the answers.

A filter never goes to a shard as it was written, since its names and settings would mean other things there. Either
postgres_fdw has translated all of it, row-level security included, or the keys that pass are listed here and sent.
"""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterator
from math import inf
from typing import TYPE_CHECKING

from pgvec_py.runtime.types import Key
from pgvec_py.server.filters import strategy
from pgvec_py.server.filters.condition import condition_for, prepare_condition
from pgvec_py.server.filters.protocols import Hits
from pgvec_py.server.pg import spi
from pgvec_py.server.query import paging
from pgvec_py.server.query.batch_runner import NumberedHits, key_column
from pgvec_py.server.query.index import Index
from pgvec_py.server.query.request import Request
from pgvec_py.server.shards.dblink import Fanout

if TYPE_CHECKING:
    from pgvec_py.server.filters.condition import Params


def _ask(request: Request, datum: bytes, **more: object) -> Fanout:
    """Prepares the question for each shard that may have hits. Entering the result sends them."""
    index = request.index
    statements = []
    filter = request.arguments.filter
    params = request.arguments.params
    passing = None if all(route.shipped for route in index.shards) else _passing(index, filter, params)
    for route in index.shards:
        key = [route.names[column.name] for column in index.table.key.columns]
        if passing is None or route.shard.rel in passing:
            arguments = {
                "key": [key, index.table.key_kind.is_text],
                "k": None if request.unbounded else request.k,
                "filter": route.filter if passing is None else None,
                "among": passing and passing[route.shard.rel],
                "max_distance": request.max_distance if request.unbounded or request.max_distance < inf else None,
                "recall": request.recall,
                "options": json.dumps(request.options) if request.options else None,
            }
            statements.append(route.statement(index.table.column.name, index.spec.metric, datum, **arguments, **more))
    return Fanout(statements)


def _passing(index: Index, filter: str | None, params: Params) -> dict[int, str]:
    """Returns the keys of each partition's rows that pass, as the text of an array."""
    bound = prepare_condition(index, filter).bind(params)
    table = index.table
    sql = f"""SELECT tableoid::bigint AS rel,
            pg_catalog.array_agg({table.key.text(table.name)})::pg_catalog.text AS keys
        FROM {table.name} WHERE {bound.filters[0]} GROUP BY 1"""
    return {row["rel"]: row["keys"] for row in bound.rows(sql)}


def nearest(
    request: Request,
    datum: bytes,
) -> Hits:
    """Merges the servers' hits. Where each server's list is stable, so is the result."""
    index = request.index
    usable = request.accepts(datum)
    hits: Hits = [], []
    after = request.arguments.after_distance, request.arguments.after_id
    with _ask(request, datum, after=after, stable=bool(request.first_block)) as fanout:
        if usable and (index.selections or index.unindexed):
            condition = condition_for(index, index.local_filter)
            hits = paging.nearest(request, datum, condition, request.arguments.params)[0]
        for _, rows in fanout.answers():
            hits = strategy.merge(hits, json.loads(rows[1]), request.k)
    request.check_count(len(hits[0]))
    return hits


def nearest_to_each(request: Request, datum: bytes, local: Iterator[NumberedHits]) -> Iterator[NumberedHits]:
    """Merges the servers' hits for a batch. `local` gives this server's, and is run while the shards work."""
    with _ask(request, datum) as fanout:
        blocks = [*local, *(json.loads(row) for _, rows in fanout.answers() for row in rows[1:])]
    by_query: dict[int, list[tuple[float, Key]]] = {}
    while blocks:
        numbers, keys, distances = blocks.pop()
        for number, hit in zip(numbers, zip(distances, keys, strict=True), strict=True):
            by_query.setdefault(number, []).append(hit)
        spi.allow_cancel()
    for number in sorted(by_query):
        best = sorted(by_query.pop(number))[: request.k]
        request.check_count(len(best))
        keys = [key for _, key in best]
        distances = array("d", [distance for distance, _ in best])
        yield NumberedHits(
            array("q", [number] * len(best)),
            key_column(request.index.table.key_kind, keys),
            distances,
        )
