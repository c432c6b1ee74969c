"""Answers search, search_rows, search_text and explain with `group_by`. If that is NULL, they do not group."""

from __future__ import annotations

from time import perf_counter

from pgvec_py.core import jsontext
from pgvec_py.core.options import check_k
from pgvec_py.server.catalog import lookup
from pgvec_py.server.query import rankings, results, text_search
from pgvec_py.server.query import search as plain
from pgvec_py.server.query.grouping import grouping_for
from pgvec_py.server.query.groups import GroupSearch, check_ungrouped, refuse_pages
from pgvec_py.server.query.opening import open_index, open_root
from pgvec_py.server.query.request import Request, SearchArguments, check_key_type

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgvec_py.server.filters.condition import Params
    from pgvec_py.server.filters.protocols import Hits
    from pgvec_py.server.query.index import Index


def _nearest(name: str, index: Index, datum: bytes | None, given: SearchArguments, groups: GroupSearch) -> Hits:
    """Finds the nearest groups. `given` has the filter's own `params`."""
    request = Request(index, given, has_pages=True)
    refuse_pages(given.after_distance is not None or given.after_id is not None or request.first_block > 0)
    if datum is None or not request.accepts(datum) or given.k is None:
        return groups.among(rankings.ranked(plain.nearest(name, datum, given, searches=0)))
    return groups.best(rankings.by_distance(name, index, datum, given), given.k)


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
    group_by: str | None,
    per_group: int | None,
) -> results.PackedHits:
    """Does the work of pgvec.search and search_rows."""
    if group_by is None:
        check_ungrouped(per_group)
        page = after_distance, after_id
        return plain.search(name, datum, key_type, k, filter, params, max_distance, *page, recall, options)
    given = SearchArguments(
        k,
        filter=filter,
        params=params,
        max_distance=max_distance,
        after_distance=after_distance,
        after_id=after_id,
        recall=recall,
        options=options,
    )
    index, groups = _open(name, given, group_by, per_group)
    check_key_type(index.table, key_type)
    hits = _nearest(name, index, datum, given, groups)
    if datum is not None:
        index.count(1)
    return results.hits(index.table, key_type, *hits)


def _open(name: str, given: SearchArguments, group_by: str, per_group: int | None) -> tuple[Index, GroupSearch]:
    """Opens the partitions that the filter leaves, and takes from `given` the `params` that only `group_by` uses."""
    grouping, given.params = grouping_for(open_root(name), group_by, given.filter, given.params)
    index = open_index(name, (given.filter, given.params))
    return index, GroupSearch(index, grouping, per_group, given.filter, given.params)


def _best_by_text(
    name: str, text: str | None, given: SearchArguments, group_by: str, per_group: int | None
) -> tuple[text_search.TextQuery, GroupSearch, Hits]:
    """Finds the best groups, and takes from `given` the `params` that only `group_by` uses."""
    index = text_search.open_text_index(name)
    grouping, given.params = grouping_for(index, group_by, given.filter, given.params)
    groups = GroupSearch(index, grouping, per_group, given.filter, given.params)
    query = text_search.TextQuery(index, text)
    return query, groups, groups.best(rankings.by_score(query, given.filter, given.params), check_k(given.k))


def search_text(
    name: str,
    text: str | None,
    key_type: str | None,
    k: int | None,
    filter: str | None,
    params: Params,
    group_by: str | None,
    per_group: int | None,
) -> results.PackedHits:
    """Does the work of pgvec.search_text."""
    if group_by is None:
        check_ungrouped(per_group)
        return text_search.search_text(name, text, key_type, k, filter, params)
    query, _, hits = _best_by_text(name, text, SearchArguments(k, filter=filter, params=params), group_by, per_group)
    check_key_type(query.index.table, key_type)
    query.count()
    return results.hits(query.index.table, key_type, *hits)


def explain(
    name: str,
    datum: bytes | None,
    text: str | None,
    k: int | None,
    filter: str | None,
    params: Params,
    max_distance: float | None,
    after_distance: float | None,
    after_id: str | None,
    recall: float | None,
    options: str | None,
    group_by: str | None,
    per_group: int | None,
) -> str | None:
    """Runs a grouped search, and adds its work to what a search for its candidates tells.

    Returns None for a `text` and an index of vectors.
    """
    start = perf_counter()
    of_text = lookup.find_owned(name).spec.of_text and datum is None
    if text is not None and not of_text:
        return None
    vector_arguments = max_distance, after_distance, after_id, recall, options

    def explain_plain(count: int | None, values: Params) -> str | None:
        if of_text:
            has_any = any(argument is not None for argument in vector_arguments)
            return text_search.explain(name, text, count, filter, values, has_any)
        return plain.explain(name, datum, count, filter, values, *vector_arguments)

    if group_by is None:
        check_ungrouped(per_group)
        return explain_plain(k, params)
    given = SearchArguments(
        k,
        filter=filter,
        params=params,
        max_distance=max_distance,
        after_distance=after_distance,
        after_id=after_id,
        recall=recall,
        options=options,
    )
    if of_text:
        _, groups, hits = _best_by_text(name, text, given, group_by, per_group)
    else:
        index, groups = _open(name, given, group_by, per_group)
        hits = _nearest(name, index, datum, given, groups)
    work = {
        "groups": len(groups.groups),
        "candidates": groups.candidates,
        "rounds": groups.rounds,
        "listings": groups.listings,
        "rows": len(hits[0]),
        "milliseconds": round(1000 * (perf_counter() - start), 3),
    }
    of_candidates = explain_plain(k and max(k, groups.candidates), given.params)
    return jsontext.dumps(jsontext.loads(of_candidates or "{}") | work)
