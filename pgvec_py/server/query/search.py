"""search, search_rows and explain."""

from __future__ import annotations

from time import perf_counter

from pgvec_py.core import jsontext
from pgvec_py.core.errors import WRONG_TYPE, PgvecError
from pgvec_py.core.vectors import FLOAT8, INT8, unpacked
from pgvec_py.runtime.library import library
from pgvec_py.server.catalog import registry
from pgvec_py.server.filters import filtering
from pgvec_py.server.filters.condition import condition_for, scope_key
from pgvec_py.server.query import paging, results
from pgvec_py.server.query.index import open_index, open_root
from pgvec_py.server.query.request import Request, check_key_type, check_params, page_start

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pgvec_py.runtime.search import Plan
    from pgvec_py.server.query.index import Index

_repeat = library("search").repeat.raw
MOST_REPEATED = 1000  # hits of a search that is kept ready


class Shortcut:
    """Arguments that were checked before, and came down to one plan. The kernel writes straight into the result."""

    def __init__(self, index: Index, plan: Plan, key_type: str | None, k: int) -> None:
        self._table, self._key_type, self._count = index.table, key_type, min(k, plan.hits)
        distances, keys = (bytearray(results.packed([0] * plan.hits, element)) for element in (FLOAT8, INT8))
        as_written = key_type != "text" and not index.table.key_kind.is_text and k >= plan.hits
        self._result = (distances, keys, None) if as_written else None
        self._struct = library("search").Repeat(
            query=index.searcher.reserve(plan.nodes, plan.hits),
            plan=plan.addresses,
            keys=unpacked(keys, "q"),
            distances=unpacked(distances, "d"),
        )
        self._address, self.plan = self._struct.address, plan

    def run(self, datum: bytes) -> tuple[Any, ...] | None:
        count = _repeat(self._address, datum, len(datum))
        if self._result and count == self._count:
            return self._result
        if count < 0:
            return None
        count = min(count, self._count)
        keys, distances = self._struct.held["keys"][:count], self._struct.held["distances"][:count]
        return results.hits(self._table, self._key_type, self._table.key_kind.from_handles(keys), distances)


def search(
    name: str,
    datum: bytes | None,
    key_type: str | None,
    k: int | None,
    filter: str | None,
    params: list[Any] | None,
    max_distance: float | None,
    after_distance: float | None,
    after_id: str | None,
    recall: float | None,
    options: str | None,
    first_block: int = 0,
) -> tuple[Any, ...]:
    """A pgvec._hits, which the next search may overwrite. A `first_block` makes it stable, as `paging` describes."""
    index = open_index(name, (filter, params))
    plain = max_distance is None and after_distance is None and after_id is None
    arguments = key_type, k, recall, options, first_block, scope_key(filter, params)
    shortcut = index.shortcuts.get(arguments) if plain else None
    if shortcut and datum and (result := shortcut.run(datum)):
        return result

    check_key_type(index.table, key_type)
    request = Request(index, k, max_distance, recall, options, has_pages=True)
    request.first_block = request.first_block or first_block
    (keys, distances), how = _answer(index, request, datum, filter, params, after_distance, after_id)
    if plain and how in ("none", "kept matches") and not index.unindexed and len(request.plans) == 1:
        if request.plans[0].hits <= MOST_REPEATED:
            registry.remember(index.shortcuts, arguments, Shortcut(index, request.plans[0], key_type, request.k))
    return results.hits(index.table, key_type, keys, distances)


def _answer(
    index: Index,
    request: Request,
    datum: bytes | None,
    filter: str | None,
    params: list[Any] | None,
    after_distance: float | None,
    after_id: str | None,
) -> tuple[filtering.Hits, str]:
    check_params((filter,), params)
    request.continue_after(after_distance, page_start(index.table, "after_distance", after_distance, after_id))
    if index.shards and datum is not None:
        from pgvec_py.server.shards import shards

        return shards.nearest(request, datum, filter, params, (after_distance, after_id)), "shards"
    condition = condition_for(index, filter)
    if datum is None or not request.accepts(datum):
        return ([], []), "none"
    hits, how = paging.nearest(request, datum, condition, params)
    request.check_count(len(hits[0]))
    return hits, how


def explain(
    name: str,
    datum: bytes | None,
    k: int | None,
    filter: str | None,
    params: list[Any] | None,
    max_distance: float | None,
    after_distance: float | None,
    after_id: str | None,
    recall: float | None,
    options: str | None,
) -> str:
    start = perf_counter()
    registry.find_owned(name)  # the counts would tell others about rows that they cannot see
    index = open_index(name, (filter, params))
    request = Request(index, k, max_distance, recall, options, has_pages=True)
    (keys, _), how = _answer(index, request, datum, filter, params, after_distance, after_id)
    plan = request.plans[-1] if request.plans else None
    searched = [(s, part) for s, part in zip(plan.selections, plan.parts, strict=True) if part.search] if plan else []
    walked = len(searched) > request.scans
    details = {
        "strategy": searched[0][0].segment.header["method"] if walked else "scan",
        "filter": how,
        "metric": index.spec.metric,
        "exact": plan is None or plan.exact or not walked,
        "effort": request.effort or None,
        "finger": walked and "records" in searched[0][0].segment.arrays and request.options.get("finger", True),
        "scored": request.scored,
    }
    if index.shards:
        details |= {"shards": len(index.shards), "exact": request.recall == 1}
    return explanation(index, start, len(keys), details)


def explanation(index: Index, start: float, rows: int, details: dict[str, Any]) -> str:
    """The result of explain: the `details` of a search that began at `start`, and what any kind of index can tell."""
    shared: dict[str, Any] = {
        "segments": sum(hasattr(s.segment, "file") for s in index.selections),
        "pending": sum(s.count for s in index.selections if not hasattr(s.segment, "file")),
        "rows": rows,
        "milliseconds": round(1000 * (perf_counter() - start), 3),
    }
    if index.unindexed:
        shared["strategy"] = "table scan"
    if index.table.partitioned:
        shared["partitions"] = len(index.by_table) + len(index.unindexed)
    return jsontext.dumps(details | shared)


def row_statement(name: str, row_type: str) -> str:
    """SQL that turns the three arrays of a pgvec._hits into rows of the table."""
    index = open_root(name)
    table = index.table
    if int(row_type) != int(table.column["row_type"]):
        raise PgvecError(WRONG_TYPE, f"the first argument is not a row of {table.name}", f"Pass NULL::{table.name}.")
    if table.partitioned and index.entry.keyless:
        from pgvec_py.server.shards import shards

        return shards.row_statement(table)
    return f"""
        SELECT (SELECT t.*::{table.name} FROM {table.name} t WHERE {table.has_key("t", "hit.k")}), hit.d
        FROM ROWS FROM (pg_catalog.unnest({"$2" if table.key_kind.is_text else "$1"}), pg_catalog.unnest($3)) hit (k, d)
    """
