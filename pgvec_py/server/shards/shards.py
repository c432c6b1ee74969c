"""Searches partitions that are postgres_fdw foreign tables, by asking pgvec on their servers, and merges the answers.

A filter never goes to a shard as it was written, since its names and settings would mean other things there. Either
postgres_fdw has translated all of it, row-level security included, or the keys that pass are listed here and sent.
"""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterator
from copy import copy
from math import inf
from typing import Any

import plpy

from pgvec_py.core.errors import BAD_TABLE, NO_SUCH_OBJECT, NOT_SUPPORTED, PgvecError
from pgvec_py.core.options import FIRST_BLOCK
from pgvec_py.server.catalog import registry
from pgvec_py.server.catalog.table import Table
from pgvec_py.server.filters import filtering
from pgvec_py.server.filters.condition import condition_for, prepared
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.query import paging, results
from pgvec_py.server.query.index import Index
from pgvec_py.server.query.request import Request
from pgvec_py.server.shards.links import Fanout, Shard

Numbered = tuple[Any, Any, Any]  # query numbers, keys and distances

_SHARDS = """
    SELECT c.oid::int8 AS rel, c.oid::regclass::text AS name, s.srvname AS server,
        concat(s.oid, '/', s.xmin, ARRAY(SELECT xmin FROM pg_user_mapping WHERE umserver = s.oid ORDER BY oid))
            AS stamp,
        has_server_privilege($2, s.oid, 'USAGE') AS usable,
        format('%I.%I', coalesce(o.given ->> 'schema_name', n.nspname), coalesce(o.given ->> 'table_name', c.relname))
            AS remote,
        (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'dblink') AS dblink
    FROM pg_foreign_table f JOIN pg_class c ON c.oid = f.ftrelid JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_foreign_server s ON s.oid = f.ftserver,
        LATERAL (SELECT json_object_agg(option_name, option_value) AS given FROM pg_options_to_table(f.ftoptions)) o
    WHERE f.ftrelid = ANY ($1) ORDER BY c.oid
"""
_REMOTE_NAMES = """
    SELECT attname, coalesce((SELECT option_value FROM pg_options_to_table(attfdwoptions)), attname) AS remote
    FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
"""


class Route:
    """A shard, with what a search has to tell it."""

    def __init__(self, shard: Shard, query: str | None = "") -> None:
        """`query` is what postgres_fdw would send; None if the filter has to be checked here."""
        self.shard = shard
        self.names = {row["attname"]: row["remote"] for row in spi.read(_REMOTE_NAMES, "oid", shard.rel)}
        start = f"SELECT NULL FROM {shard.remote}"
        self.shipped = query in ("", start) or (query or "").startswith(f"{start} WHERE ")
        self.filter = (query or "")[len(f"{start} WHERE ") :] or None

    def statement(self, column: str, metric: str, datum: bytes | None = None, **request: Any) -> tuple[Shard, str]:
        text = json.dumps({"column": self.names[column], "metric": metric, **request})
        arguments = ", ".join(map(plpy.quote_nullable, (self.shard.remote, text, datum and rf"\x{datum.hex()}")))
        return self.shard, f"SELECT * FROM pgvec._answer_as_shard({arguments})"


def _routes(rels: list[int], queries: dict[int, str] | None) -> list[Route]:
    shards = map(Shard, spi.read(_SHARDS, "oid[] oid", rels, backend.user()))
    return [Route(shard, None if queries is None else queries.get(shard.rel, "")) for shard in shards]


def with_shards(local: Index, rels: list[int], queries: dict[int, str] | None, filter: str | None) -> Index:
    index = copy(local)
    index.shards, index.shortcuts, index.local_filter = _routes(rels, queries), {}, filter
    if local.by_table and (filter is not None or local.guarded):
        # The local partitions' bounds spare the filter a visit to the shards.
        sql = "SELECT string_agg(pg_get_partition_constraintdef(rel), ' OR ' ORDER BY rel) FROM unnest($1) rel"
        bounds = spi.value(spi.read(sql, "oid[]", [*local.by_table, *(table.oid for table in local.unindexed)]))
        index.local_filter = f"({filter or 'true'}\n) AND ({bounds or 'true'})"
    return index


def survey(rels: list[int], column: str, metric: str) -> list[tuple[Shard, list[str], int]]:
    """For each shard, the names that its index's key has here, and its vectors' length."""
    routes = _routes(rels, {})
    with Fanout([route.statement(column, metric) for route in routes]) as fanout:
        answers = [json.loads(rows[0]) for _, rows in fanout.answers()]
    found = []
    for route, answer in zip(routes, answers, strict=True):
        local = {remote: name for name, remote in route.names.items()}
        if missing := [name for name in answer["key"] if name not in local]:
            raise route.shard.error(BAD_TABLE, f"its key column {missing[0]} is not in the foreign table")
        found.append((route.shard, [local[name] for name in answer["key"]], answer["dims"]))
    return found


def _ask(request: Request, datum: bytes, filter: str | None, params: list[Any] | None, **more: Any) -> Fanout:
    index, statements = request.index, []
    passing = None if all(route.shipped for route in index.shards) else _passing(index, filter, params)
    for route in index.shards:
        key = [route.names[column["name"]] for column in index.table.keys]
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
            statements.append(
                route.statement(index.table.column["name"], index.spec.metric, datum, **arguments, **more)
            )
    return Fanout(statements)


def _passing(index: Index, filter: str | None, params: list[Any] | None) -> dict[int, str]:
    """The keys of each partition's rows that pass, as the text of an array."""
    bound, table = prepared(index, filter).bind(params), index.table
    sql = f"""SELECT tableoid::bigint AS rel,
            pg_catalog.array_agg({table.key_text(table.name)})::pg_catalog.text AS keys
        FROM {table.name} WHERE {bound.filters[0]} GROUP BY 1"""
    return {row["rel"]: row["keys"] for row in bound.rows(sql)}


def nearest(
    request: Request, datum: bytes, filter: str | None, params: list[Any] | None, after: tuple[Any, Any]
) -> filtering.Hits:
    """Merges the servers' hits. Where each server's list is stable, so is the result."""
    index, usable = request.index, request.accepts(datum)
    hits: filtering.Hits = [], []
    with _ask(request, datum, filter, params, after=after, stable=bool(request.first_block)) as fanout:
        if usable and (index.selections or index.unindexed):
            condition = condition_for(index, index.local_filter)
            hits = paging.nearest(request, datum, condition, params)[0]
        for _, rows in fanout.answers():
            hits = filtering.merge(hits, json.loads(rows[1]), request.k)
    request.check_count(len(hits[0]))
    return hits


def nearest_to_each(
    request: Request, datum: bytes, filter: str | None, params: list[Any] | None, local: Iterator[Numbered]
) -> Iterator[Numbered]:
    """`local` gives the hits of this server's partitions, and is run while the shards work."""
    with _ask(request, datum, filter, params) as fanout:
        blocks = [*local, *(json.loads(row) for _, rows in fanout.answers() for row in rows[1:])]
    by_query: dict[int, list[tuple[float, Any]]] = {}
    while blocks:
        numbers, keys, distances = blocks.pop()
        for number, hit in zip(numbers, zip(distances, keys, strict=True), strict=True):
            by_query.setdefault(number, []).append(hit)
        spi.allow_cancel()
    for number in sorted(by_query):
        best = sorted(by_query.pop(number))[: request.k]
        request.check_count(len(best))
        keys, distances = [key for _, key in best], array("d", [distance for distance, _ in best])
        yield (
            array("q", [number] * len(best)),
            keys if request.index.table.key_kind.is_text else array("q", keys),
            distances,
        )


def row_statement(table: Table) -> str:
    """As `search.row_statement`, with one query to each shard in place of one for each hit."""
    keys = "$2" if table.key_kind.is_text else "$1"
    return f"""
        SELECT r.item, hit.d
        FROM ROWS FROM (pg_catalog.unnest({keys}), pg_catalog.unnest($3)) WITH ORDINALITY hit (k, d, place) JOIN (
            SELECT {table.key("t")} AS k, t.*::{table.name} AS item FROM {table.name} t
            WHERE {table.may_have_key("t", keys)} OFFSET 0
        ) r ON r.k OPERATOR(pg_catalog.=) hit.k ORDER BY hit.place
    """


def answer(rel: str, text: str, datum: bytes | None) -> Iterator[str]:
    """The shard's side: a line that describes the index, then blocks of hits. It has only the caller's rights."""
    from pgvec_py.server.query import bulk, search

    try:
        asked = json.loads(text)
        column, metric = asked["column"], asked["metric"]
        if datum is not None:
            key, k, filter, among = asked["key"], asked["k"], asked["filter"], asked["among"]
            max_distance, recall, options = asked["max_distance"], asked["recall"], asked["options"]
    except (ValueError, TypeError, KeyError):
        raise PgvecError(NOT_SUPPORTED, "the request is not one that this version of pgvec sends") from None
    entry = _index_on(rel, column, metric)
    table, name = entry.table, entry.qualified_name
    table.admit()
    own_key = [part["name"] for part in table.keys]
    yield json.dumps({"key": own_key, "dims": entry.dims})
    if datum is None:
        return
    if key != [own_key, table.key_kind.is_text]:
        raise PgvecError(BAD_TABLE, f"the key of {table.name} is not ({', '.join(key[0])}) with the same types")
    params = None
    if among is not None:
        keys = "$1::pg_catalog.text::pg_catalog." + table.key_array
        filter = f"{table.may_have_key(table.name, keys)} AND {table.key(table.name)} IN (SELECT unnest({keys}))"
        params = [among]
    if "after" in asked:
        after_distance, after_id = asked["after"]
        first_block = FIRST_BLOCK if asked.get("stable") else 0
        found = search.search(
            name, datum, "any", k, filter, params, max_distance, after_distance, after_id, recall, options, first_block
        )
        yield json.dumps(results.read(found))
        return
    for block in bulk.numbered_hits(name, datum, "any", k, filter, params, max_distance, recall, options):
        yield json.dumps([list(column) for column in block[1:]])


def _index_on(rel: str, column: str, metric: str) -> registry.Entry:
    for entry in registry.entries("i.rel = $1 AND i.id = i.root ORDER BY i.name", "regclass", rel):
        if (entry.table.column["name"], entry.spec.metric) == (column, metric):
            if entry.keyless:  # which could lead back to the asker
                raise PgvecError(NOT_SUPPORTED, f"{rel} has no primary key; a shard cannot have shards of its own")
            return entry
    raise PgvecError(
        NO_SUCH_OBJECT,
        f"{rel} has no index on column {column} with the metric {metric}",
        "Run pgvec.create_index on the shard.",
    )
