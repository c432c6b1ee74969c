"""Answers another server that has one of this server's tables as a foreign partition; see `coordinator`."""

from __future__ import annotations

import json
from collections.abc import Iterator

from pgvec_py.core.errors import BAD_TABLE, NO_SUCH_OBJECT, NOT_SUPPORTED, PgvecError
from pgvec_py.core.options import FIRST_BLOCK
from pgvec_py.server.catalog import registry
from pgvec_py.server.query import bulk, search
from pgvec_py.server.query.opening import open_index
from pgvec_py.server.query.request import SearchArguments


def answer(rel: str, text: str, datum: bytes | None) -> Iterator[str]:
    """Yields a line that describes the index, and then blocks of hits. It has only the caller's rights."""
    try:
        asked = json.loads(text)
        column = asked["column"]
        metric = asked["metric"]
        if datum is not None:
            key = asked["key"]
            among = asked["among"]
            arguments = SearchArguments(
                asked["k"],
                filter=asked["filter"],
                max_distance=asked["max_distance"],
                recall=asked["recall"],
                options=asked["options"],
            )
    except (ValueError, TypeError, KeyError):
        raise PgvecError(NOT_SUPPORTED, "the request is not one that this version of pgvec sends") from None
    record = _index_on(rel, column, metric)
    table = record.table
    name = record.qualified_name
    table.lock_and_check_privileges()
    own_key = table.key.names()
    yield json.dumps({"key": own_key, "dims": record.dims})
    if datum is None:
        return
    if key != [own_key, table.key_kind.is_text]:
        raise PgvecError(BAD_TABLE, f"the key of {table.name} is not ({', '.join(key[0])}) with the same types")
    if among is not None:
        keys = "$1::pg_catalog.text::pg_catalog." + table.key.array_type
        arguments.filter = (
            f"{table.key.may_be_among(table.name, keys)} AND {table.key.value(table.name)} IN (SELECT unnest({keys}))"
        )
        arguments.params = [among]
    if "after" in asked:
        arguments.after_distance, arguments.after_id = asked["after"]
        arguments.first_block = FIRST_BLOCK if asked.get("stable") else 0
        yield json.dumps(search.nearest(name, datum, arguments))
        return
    for block in bulk.numbered_hits(open_index(name, (arguments.filter, arguments.params)), datum, arguments):
        yield json.dumps([list(block.numbers), list(block.keys), list(block.distances)])


def _index_on(rel: str, column: str, metric: str) -> registry.IndexRecord:
    """Finds the index that serves a coordinator's, which has the same column and metric."""
    for record in registry.records("i.rel = $1 AND i.id = i.root ORDER BY i.name", "regclass", rel):
        if (record.table.column.name, record.spec.metric) == (column, metric):
            if record.definition.keyless:  # which could lead back to the asker
                raise PgvecError(NOT_SUPPORTED, f"{rel} has no primary key; a shard cannot have shards of its own")
            return record
    raise PgvecError(
        NO_SUCH_OBJECT,
        f"{rel} has no index on column {column} with the metric {metric}",
        "Run pgvec.create_index on the shard.",
    )
