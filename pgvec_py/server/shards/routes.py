"""Describes how to reach each shard of an index, and what its columns are called there."""

from __future__ import annotations

import json

import plpy

from pgvec_py.core.errors import BAD_TABLE
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.shards.dblink import Fanout, Shard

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

    def statement(self, column: str, metric: str, datum: bytes | None = None, **request: object) -> tuple[Shard, str]:
        """Returns the shard with the SQL that asks it a question. With no `datum` it only describes its index."""
        text = json.dumps({"column": self.names[column], "metric": metric, **request})
        arguments = ", ".join(map(plpy.quote_nullable, (self.shard.remote, text, datum and rf"\x{datum.hex()}")))
        return self.shard, f"SELECT * FROM pgvec._answer_as_shard({arguments})"


def routes_to(rels: list[int], queries: dict[int, str] | None) -> list[Route]:
    """Returns the routes to these foreign tables. `queries` are those that postgres_fdw would send to each."""
    shards = map(Shard, spi.read(_SHARDS, "oid[] oid", rels, backend.user()))
    return [Route(shard, None if queries is None else queries.get(shard.rel, "")) for shard in shards]


def survey(rels: list[int], column: str, metric: str) -> list[tuple[Shard, list[str], int]]:
    """Asks each shard for its index's key, by the names that the columns have here, and for its vectors' length."""
    routes = routes_to(rels, {})
    with Fanout([route.statement(column, metric) for route in routes]) as fanout:
        answers = [json.loads(rows[0]) for _, rows in fanout.answers()]
    found = []
    for route, answer in zip(routes, answers, strict=True):
        local = {remote: name for name, remote in route.names.items()}
        if missing := [name for name in answer["key"] if name not in local]:
            raise route.shard.error(BAD_TABLE, f"its key column {missing[0]} is not in the foreign table")
        found.append((route.shard, [local[name] for name in answer["key"]], answer["dims"]))
    return found
