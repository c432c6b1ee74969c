"""Opens only those partitions of an index that a filter can match. PostgreSQL's planner says which they are."""

from __future__ import annotations

import json
from time import monotonic

from pgvec_py.core.errors import NOT_SUPPORTED, PgvecError
from pgvec_py.server.catalog.registry import remember
from pgvec_py.server.filters.condition import condition_for, scope_key
from pgvec_py.server.pg import spi
from pgvec_py.server.query.index import IDLE_SECONDS, Index

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from pgvec_py.server.filters.condition import Condition
    from pgvec_py.server.query.index import Scope

_COLUMNS = "SELECT rel::oid::int8, pg_relation_filenode(rel)::int8 AS file"
_ALL = f"{_COLUMNS} FROM pg_partition_tree($1) t (rel) WHERE isleaf"
_NAMED = f"""{_COLUMNS}, name FROM unnest($2) name, to_regclass(name) rel
    WHERE $1 IN (SELECT pg_partition_ancestors(rel))"""
# In a plan made only of these, a foreign scan returns exactly the rows of its shard that pass.
_PLAIN_NODES = ("Append", "Result", "Foreign Scan", "Seq Scan", "Index", "Bitmap")


def leaf_files(rel: int) -> dict[int, int | None]:
    """The file of each partition that holds rows; None for a foreign table."""
    return {row["rel"]: row["file"] for row in spi.read(_ALL, "regclass", rel)}


def narrow(whole: Index, scope: Scope | None) -> Index:
    """`whole` has no partition open. It keeps what is found here, for as long as that holds."""
    filter, params = scope or (None, None)
    key = scope_key(filter, params)
    index = whole.narrowed.get(key)
    if index is None or not index.intact():
        condition = condition_for(whole, filter)
        steady = condition is None or not whole.guarded and condition.is_immutable(params)
        files, queries = whole.planned.get(key) or (
            _planned(whole, condition, params) if condition else (leaf_files(whole.entry.rel), {})
        )
        index = open_local(whole, files)
        if foreign := [rel for rel, file in files.items() if file is None]:
            from pgvec_py.server.shards import shards

            index = shards.with_shards(index, foreign, queries, filter)
        if steady:
            remember(whole.planned, key, (files, queries))
            remember(whole.narrowed, key, index)
    if index.shards and scope is None:
        raise PgvecError(
            NOT_SUPPORTED,
            f"index {whole.entry.name} has shards, and this function does not reach them",
            "Use search, search_rows or search_batch, or call this function on each shard.",
        )
    return index


def open_local(whole: Index, files: dict[int, int | None]) -> Index:
    """Filters that leave the same partitions share one Index, and so its plans."""
    local = {rel: file for rel, file in files.items() if file is not None}
    index = whole.narrowed.get(frozenset(local))
    if index is None or not index.intact():
        earlier = whole.latest.get(frozenset(local))
        index = earlier.renewed() if earlier and earlier.intact() else None
        index = remember(whole.narrowed, frozenset(local), index or Index(whole.entry, whole.kept, local))
        remember(whole.latest, frozenset(local), index)
        kept, now = whole.kept, monotonic()
        kept.opened.update(dict.fromkeys(local, now))
        for rel in [rel for rel, opened in kept.opened.items() if opened < now - IDLE_SECONDS]:  # it may be dropped
            del kept.opened[rel]
            kept.views.pop(rel, None)
    return index


def _nodes(plan: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield plan
    for child in plan.get("Plans", ()):
        yield from _nodes(child)


def _planned(
    whole: Index, condition: Condition, params: list[Any] | None
) -> tuple[dict[int, int | None], dict[int, str] | None]:
    """The partitions that SELECT would read, and the query that it would send to each foreign one.

    There are no queries if some of the filter, or of row-level security, can only be checked on this server.
    """
    statement = f"SELECT FROM {whole.table.name} WHERE {condition.with_constants(params)[0]}"
    text = spi.value(spi.run("SELECT pgvec._plan($1)", "text", statement))
    nodes = list(_nodes(json.loads(text)[0]["Plan"]))
    scans = {f"{spi.quote(n['Schema'])}.{spi.quote(n['Relation Name'])}": n for n in nodes if "Relation Name" in n}
    rows = spi.read(_NAMED, "regclass text[]", whole.entry.rel, list(scans))
    shipped = all(
        node["Node Type"].startswith(_PLAIN_NODES)
        and "Subplan Name" not in node
        and "One-Time Filter" not in node
        and not ("Filter" in node and node["Node Type"] in ("Foreign Scan", "Result"))
        for node in nodes
    )
    queries = {row["rel"]: scans[row["name"]].get("Remote SQL", "") for row in rows}
    return {row["rel"]: row["file"] for row in rows}, queries if shipped else None
