"""Opens only those partitions of an index that a filter can match. PostgreSQL's planner says which they are."""

from __future__ import annotations

import json

from pgvec_py.core.errors import NOT_SUPPORTED, PgvecError
from pgvec_py.server.filters.condition import condition_for, scope_key
from pgvec_py.server.pg import spi
from pgvec_py.server.query.index import Index, load
from pgvec_py.server.session import remember

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from pgvec_py.server.filters.condition import Condition, Params

_COLUMNS = "SELECT rel::oid::int8, pg_relation_filenode(rel)::int8 AS file"
_ALL = f"{_COLUMNS} FROM pg_partition_tree($1) t (rel) WHERE isleaf"
_NAMED = f"""{_COLUMNS}, name FROM unnest($2) name, to_regclass(name) rel
    WHERE $1 IN (SELECT pg_partition_ancestors(rel))"""
# In a plan made only of these, a foreign scan returns exactly the rows of its shard that pass.
_PLAIN_NODES = ("Append", "Result", "Foreign Scan", "Seq Scan", "Index", "Bitmap")


class Pruned:
    """Lists the partitions that a filter leaves."""

    def __init__(self, files: dict[int, int | None], remote_queries: dict[int, str] | None) -> None:
        self.files = files  # as `partition_files` gives them
        # What SELECT would send to each foreign one. None if some of the filter, or of row-level security, can only be
        # checked on this server.
        self.remote_queries = remote_queries


def partition_files(rel: int) -> dict[int, int | None]:
    """Returns the file of each partition that holds rows, by its oid; None for a foreign table."""
    return {row["rel"]: row["file"] for row in spi.read(_ALL, "regclass", rel)}


def narrow(root: Index, scope: tuple[str | None, Params] | None) -> Index:
    """Returns the index with the partitions open that the scope's filter can match. `root` has none open."""
    filter, params = scope or (None, None)
    key = scope_key(filter, params)
    index = root.snapshot_cache.narrowed.get(key)
    if index is None or not index.intact():
        condition = condition_for(root, filter)
        immutable = condition is None or (not root.guarded and condition.is_immutable(params))
        pruned = root.partition_cache.pruned.get(key) or _prune(root, condition, params)
        index = _open_pruned(root, pruned, filter)
        if immutable:
            remember(root.partition_cache.pruned, key, pruned)
            remember(root.snapshot_cache.narrowed, key, index)
    if index.shards and scope is None:
        raise PgvecError(
            NOT_SUPPORTED,
            f"index {root.record.name} has shards, and this function does not reach them",
            "Use search, search_rows or search_batch, or call this function on each shard.",
        )
    return index


def _open_pruned(root: Index, pruned: Pruned, filter: str | None) -> Index:
    """Opens the local partitions that are left, and adds the routes to the foreign ones."""
    local = open_local(root, pruned.files)
    foreign = [rel for rel, file in pruned.files.items() if file is None]
    if not foreign:
        return local
    from pgvec_py.server.shards.routes import routes_to  # not at the top, since few indexes have shards

    routes = routes_to(foreign, pruned.remote_queries)
    if local.by_table and (filter is not None or local.guarded):
        # The local partitions' bounds spare the filter a visit to the shards.
        sql = "SELECT string_agg(pg_get_partition_constraintdef(rel), ' OR ' ORDER BY rel) FROM unnest($1) rel"
        bounds = spi.value(spi.read(sql, "oid[]", [*local.by_table, *(table.oid for table in local.unindexed)]))
        filter = f"({filter or 'true'}\n) AND ({bounds or 'true'})"
    return local.with_shards(routes, filter)


def open_local(root: Index, files: dict[int, int | None]) -> Index:
    """Opens the local ones of these partitions. Filters that leave the same ones get one Index, and so its plans."""
    local = {rel: file for rel, file in files.items() if file is not None}
    key = frozenset(local)
    index = root.snapshot_cache.narrowed.get(key)
    if index is None or not index.intact():
        earlier = root.partition_cache.latest.get(key)
        renewed = earlier.renewed() if earlier and earlier.intact() else None
        index = renewed or load(root.record, root.cache, local)
        remember(root.snapshot_cache.narrowed, key, index)
        remember(root.partition_cache.latest, key, index)
    return index


def _nodes(plan: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield plan
    for child in plan.get("Plans", ()):
        yield from _nodes(child)


def _prune(root: Index, condition: Condition | None, params: Params) -> Pruned:
    """Asks the planner which partitions a SELECT with this condition would read."""
    if condition is None:
        return Pruned(partition_files(root.record.rel), {})
    statement = f"SELECT FROM {root.table.name} WHERE {condition.with_constants(params)[0]}"
    text = spi.value(spi.run("SELECT pgvec._plan($1)", "text", statement))
    nodes = list(_nodes(json.loads(text)[0]["Plan"]))
    scans = {f"{spi.quote(n['Schema'])}.{spi.quote(n['Relation Name'])}": n for n in nodes if "Relation Name" in n}
    rows = spi.read(_NAMED, "regclass text[]", root.record.rel, list(scans))
    shipped = all(
        node["Node Type"].startswith(_PLAIN_NODES)
        and "Subplan Name" not in node
        and "One-Time Filter" not in node
        and not ("Filter" in node and node["Node Type"] in ("Foreign Scan", "Result"))
        for node in nodes
    )
    queries = {row["rel"]: scans[row["name"]].get("Remote SQL", "") for row in rows}
    return Pruned({row["rel"]: row["file"] for row in rows}, queries if shipped else None)
