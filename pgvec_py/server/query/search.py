"""Answers pgvec.search, search_rows and explain."""

from __future__ import annotations

from time import perf_counter

from pgvec_py.core import jsontext
from pgvec_py.core.errors import WRONG_TYPE, PgvecError
from pgvec_py.server import session
from pgvec_py.server.catalog import lookup
from pgvec_py.server.filters.condition import condition_for
from pgvec_py.server.pg import backend
from pgvec_py.server.pg.counters import SEARCHES
from pgvec_py.server.query import paging, results
from pgvec_py.server.query.opening import open_index, open_root
from pgvec_py.server.query.prepared import PreparedSearch, can_prepare
from pgvec_py.server.query.request import Request, SearchArguments, check_key_type, check_params, page_start
from pgvec_py.server.storage import store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Hashable

    from pgvec_py.server.filters.condition import Params
    from pgvec_py.server.filters.protocols import Hits
    from pgvec_py.server.query.index import Index


def search(
    name: str,
    datum: bytes | None,
    key_type: str | None,
    k: int | None,
    filter: str | None,
    params: Params,
    max_distance: float | None,
    after_distance: float | None,
    after_id: str | None,
    recall: float | None,
    options: str | None,
    first_block: int = 0,
    searches: int = 1,
) -> results.PackedHits:
    """Does the work of pgvec.search. The next search may overwrite the result.

    The arguments come one by one, so that a repeated search allocates nothing for them. Other code calls `nearest`.
    `searches` is what this adds to the index's count.
    """
    index = open_index(name, (filter, params))
    plain = max_distance is None and after_distance is None and after_id is None
    key = key_type, k, recall, options, first_block
    prepared = index.prepared.get(key) if plain else None
    if prepared and datum and (result := prepared.run(index, datum, filter, params)):
        prepared.counts[SEARCHES] += searches
        return result

    check_key_type(index.table, key_type)
    arguments = SearchArguments(
        k,
        filter=filter,
        params=params,
        max_distance=max_distance,
        after_distance=after_distance,
        after_id=after_id,
        recall=recall,
        options=options,
        first_block=first_block,
    )
    request = Request(index, arguments, has_pages=True)
    (keys, distances), how = _answer(request, datum)
    if datum is not None:
        index.count(searches)
    if plain and not prepared and how != "shards" and can_prepare(request):
        session.remember(index.prepared, key, PreparedSearch(request, key_type))
    return results.hits(index.table, key_type, keys, distances)


def search_and_learn(
    name: str,
    datum: bytes | None,
    key_type: str | None,
    k: int | None,
    filter: str | None,
    params: Params,
    max_distance: float | None,
    after_distance: float | None,
    after_id: str | None,
    recall: float | None,
    options: str | None,
) -> results.PackedHits:
    """Is `search` as SQL calls it. It leaves a shortcut for a search that is repeated."""
    key = session.shortcuts and session.shortcuts.wanted_key()
    hits = search(name, datum, key_type, k, filter, params, max_distance, after_distance, after_id, recall, options)
    if key:
        _leave_shortcut(key, name, (key_type, k, recall, None, 0), filter)
    elif session.shortcuts is None:
        session.searches_before_shortcuts -= 1
        if session.searches_before_shortcuts <= 0 and backend.allows_shortcuts():
            from pgvec_py.server.query.shortcuts import Shortcuts  # not at the top, since a first search would wait

            session.shortcuts = Shortcuts()
    return hits


def _leave_shortcut(key: bytes, name: str, arguments: Hashable, filter: str | None) -> None:
    """Does so if the search was a prepared one, of a plain table, with all of its filter inside the index."""
    last = session.last_opened.get(name)
    if session.shortcuts is None or last is None or last.fingerprint != backend.snapshot_fingerprint():
        return
    index = last.index
    prepared = index.prepared.get(arguments)
    if prepared is None or not prepared.suits_shortcut or index.table.partitioned or index.needs_upkeep:
        return
    condition = condition_for(index, filter)
    inside = condition.insides.get(0) if condition else None
    if condition is None or (inside and inside.is_whole and inside.is_current() and not condition.reads_clock):
        session.shortcuts.add(key, index, last.follows_catalogs, inside, prepared.k, prepared.recall)


def nearest(name: str, datum: bytes | None, given: SearchArguments, searches: int = 1) -> Hits:
    """Runs `search`, and returns its hits as lists."""
    which = given.k, given.filter, given.params, given.max_distance
    page = given.after_distance, given.after_id
    hits = search(name, datum, "any", *which, *page, given.recall, given.options, given.first_block, searches)
    return results.read(hits)


def _answer(request: Request, datum: bytes | None) -> tuple[Hits, str]:
    """Returns the hits from this server and any shards, and how the filter was applied."""
    index = request.index
    arguments = request.arguments
    check_params((arguments.filter,), arguments.params)
    after_key = page_start(index.table, "after_distance", arguments.after_distance, arguments.after_id)
    request.continue_after(arguments.after_distance, after_key)
    if index.shards and datum is not None:
        from pgvec_py.server.query import coordinator  # not at the top, since few indexes have shards

        return coordinator.nearest(request, datum), "shards"
    condition = condition_for(index, arguments.filter)
    if datum is None or not request.accepts(datum):
        return ([], []), "none"
    hits, how = paging.nearest(request, datum, condition, arguments.params)
    request.check_count(len(hits[0]))
    return hits, how


def explain(
    name: str,
    datum: bytes | None,
    k: int | None,
    filter: str | None,
    params: Params,
    max_distance: float | None,
    after_distance: float | None,
    after_id: str | None,
    recall: float | None,
    options: str | None,
) -> str:
    """Runs a search, and tells as JSON how it went."""
    start = perf_counter()
    lookup.find_owned(name)  # the counts would tell others about rows that they cannot see
    index = open_index(name, (filter, params))
    request = Request(
        index,
        SearchArguments(
            k,
            filter=filter,
            params=params,
            max_distance=max_distance,
            after_distance=after_distance,
            after_id=after_id,
            recall=recall,
            options=options,
        ),
        has_pages=True,
    )
    (keys, _), how = _answer(request, datum)
    if datum is not None:
        index.count(1)
    plan = request.plans[-1] if request.plans else None
    searched = [s for s, part in zip(plan.selections, plan.parts, strict=True) if part.method] if plan else []
    scanned_quickly = plan is not None and any(part.search and not part.method for part in plan.parts)
    walked = store.segment_of(searched[0]) if len(searched) > request.scans else None
    details: dict[str, object] = {
        "strategy": walked.header["method"] if walked else "scan",
        "filter": how,
        "metric": index.spec.metric,
        "exact": plan is None or plan.exact or not (walked or scanned_quickly),
        "effort": request.effort or None,
        "finger": walked is not None and store.has_finger(walked.header) and request.options.get("finger", True),
        "scored": request.scored,
    }
    if index.shards:
        details |= {"shards": len(index.shards), "exact": request.recall == 1}
    return explanation(index, start, len(keys), details | clause_details(index, filter, params, how))


def clause_details(index: Index, filter: str | None, params: Params, how: str) -> dict[str, object]:
    """Tells which clauses of a filter were answered inside the index, and which columns would take in more."""
    from pgvec_py.server.filters import inside  # not at the top, where every first search would wait for it

    condition = condition_for(index, filter)
    return {**inside.explain(index, condition, params, how.startswith("inside"))} if condition else {}


def explanation(index: Index, start: float, rows: int, details: dict[str, object]) -> str:
    """Completes the `details` of a search that began at `start` with what any kind of index can tell."""
    shared: dict[str, object] = {
        "segments": len(store.stored_segments(index.selections)),
        "pending": sum(s.count for s in index.selections if not isinstance(s.segment, store.StoredSegment)),
        "rows": rows,
        "milliseconds": round(1000 * (perf_counter() - start), 3),
    }
    if index.unindexed:
        shared["strategy"] = "table scan"
    if index.table.partitioned:
        shared["partitions"] = len(index.by_table) + len(index.unindexed)
    return jsontext.dumps(details | shared)


def row_statement(name: str, row_type: str) -> str:
    """Returns SQL that turns the three arrays of a pgvec._hits into rows of the table."""
    index = open_root(name)
    table = index.table
    if int(row_type) != table.column.row_type:
        raise PgvecError(WRONG_TYPE, f"the first argument is not a row of {table.name}", f"Pass NULL::{table.name}.")
    keys = "$2" if table.key_kind.is_text else "$1"
    hits = f"ROWS FROM (pg_catalog.unnest({keys}), pg_catalog.unnest($3))"
    if table.partitioned and index.record.definition.keyless:  # one query to each shard, not one for each hit
        return f"""
            SELECT r.item, hit.d FROM {hits} WITH ORDINALITY hit (k, d, place) JOIN (
                SELECT {table.key.value("t")} AS k, t.*::{table.name} AS item FROM {table.name} t
                WHERE {table.key.may_be_among("t", keys)} OFFSET 0
            ) r ON r.k OPERATOR(pg_catalog.=) hit.k ORDER BY hit.place
        """
    return f"""
        SELECT (SELECT t.*::{table.name} FROM {table.name} t WHERE {table.key.equals("t", "hit.k")}), hit.d
        FROM {hits} hit (k, d)
    """
