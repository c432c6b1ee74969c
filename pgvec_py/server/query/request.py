"""Checks the arguments that the searching functions share, and runs queries with them."""

from __future__ import annotations

from pgvec_py.core import jsontext, vectors
from pgvec_py.core.errors import BAD_PARAMETER, OVER_LIMIT, WRONG_OBJECT_TYPE, WRONG_TYPE, PgvecError
from pgvec_py.core.methods import METHODS
from pgvec_py.core.options import FIRST_BLOCK, MAX_K, check_k, check_options, check_recall
from pgvec_py.runtime.library import library
from pgvec_py.runtime.pending import FAULTY
from pgvec_py.runtime.search import INFINITY, Plan, Searcher
from pgvec_py.server.pg import spi
from pgvec_py.server.session import remember
from pgvec_py.server.storage.store import stored_segments

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgvec_py.runtime.segment import Selection
    from pgvec_py.runtime.types import Key
    from pgvec_py.server.catalog.table import Table
    from pgvec_py.server.filters.condition import Params
    from pgvec_py.server.filters.protocols import Hits, Run
    from pgvec_py.server.query.index import Index

# A radius is taken as covered once this many times its rows were looked for: trades time against misses at its edge.
RADIUS_MARGIN = 1.5
FIRST_IN_RADIUS = 16  # rows looked for at first, where all within a distance are wanted
# A later page has only the last ranks of its search, which are missed two or three times as often as the mean.
PAGE_MISSES = 0.25  # the fraction of the target's misses that such a search may have


def check_key_type(table: Table, key_type: str | None) -> None:
    """Raises unless the table's keys can be returned as the type that the caller's overload has."""
    if key_type is None:
        raise PgvecError(
            BAD_PARAMETER, "key_type is not NULL; expected a typed NULL", "Name the arguments, as in k => 10."
        )
    if key_type not in (table.key.sql_type, "text", "any"):
        raise PgvecError(
            WRONG_TYPE,
            f"the key of {table.name} is ({', '.join(key.type for key in table.key.columns)}), not {key_type}",
            f"Pass key_type => NULL::{table.key.sql_type}, or use pgvec.search_rows.",
        )


def check_params(filters: tuple[str | None, ...], params: Params) -> None:
    if params and all(text is None for text in filters):
        raise PgvecError(BAD_PARAMETER, f"params has {len(params)} values, but there is no filter")


def page_start(table: Table, name: str, measure: float | None, key: str | None) -> Key | None:
    """Checks the place that a page follows, whose distance or score is the argument `name`, and returns its key."""
    if measure is not None:
        _number(name, measure)
    if key is None:
        return None
    if measure is None:
        raise PgvecError(BAD_PARAMETER, f"after_id is given without {name}; expected both")
    keys = table.key.parse([key])
    if not keys:
        raise PgvecError(BAD_PARAMETER, f"after_id is {key!r:.80}; expected an integer")
    return keys[0]


class SearchArguments:
    """Holds the arguments of a search, unchecked, under their names in SQL. None stands for NULL."""

    def __init__(
        self,
        k: int | None,
        *,
        filter: str | None = None,
        params: Params = None,
        max_distance: float | None = None,
        after_distance: float | None = None,
        after_id: str | None = None,
        recall: float | None = None,
        options: str | None = None,
        first_block: int = 0,
    ) -> None:
        self.k = k
        self.filter = filter
        self.params = params
        self.max_distance = max_distance
        self.after_distance = after_distance
        self.after_id = after_id
        self.recall = recall
        self.options = options  # as JSON
        self.first_block = first_block  # unless 0, it makes the search stable, as `paging` describes


def _option_names(method_name: str, has_pages: bool) -> list[str]:
    """Lists the options that a search of an index with this method takes."""
    names = []
    for method in METHODS.values() if method_name == "auto" else [METHODS[method_name]]:
        if method.effort:
            names.append(method.effort)
        if "finger" in method.options:
            names.append("finger")
    if has_pages:
        names.append("stable")
    return list(dict.fromkeys(names))


class Request:
    """Checks a search's arguments against an open index, runs queries with them, and counts the work for explain."""

    def __init__(self, index: Index, arguments: SearchArguments, has_pages: bool = False) -> None:
        if index.spec.of_text:
            raise PgvecError(WRONG_OBJECT_TYPE, f"{index.record.name} is not a vector index", "Use pgvec.search_text.")
        self.index = index
        self.arguments = arguments
        max_distance = arguments.max_distance
        self.unbounded = arguments.k is None and max_distance is not None  # all rows within the distance are wanted
        self.k = MAX_K + 1 if self.unbounded else check_k(arguments.k)
        self.max_distance = INFINITY if max_distance is None else _number("max_distance", max_distance)
        self.recall = index.spec.recall if arguments.recall is None else arguments.recall
        check_recall(self.recall)
        self.options = {}
        if arguments.options is not None:
            self.options = jsontext.loads(arguments.options)
            check_options(self.options, _option_names(index.spec.method, has_pages))
        self.first_block = FIRST_BLOCK if self.options.pop("stable", False) else arguments.first_block
        if arguments.recall == 1:
            self.options = {}
        self._after = -INFINITY
        self._after_block = b""
        self._rows_before = 0
        self.plans: list[Plan] = []  # each that was run
        self.scored = 0
        self.scans = 0
        self.effort = 0  # that the last search ended with
        self.skips_nearest = False  # whether a filter takes only the last ranks of the search now running

    def continue_after(self, distance: float | None, key: Key | None, rows_before: int = 0) -> None:
        """Leaves out the rows up to this one, which are known to number `rows_before` or more."""
        self._after = -INFINITY if distance is None else distance
        self._after_block = self.index.table.key_kind.to_block([] if key is None else [key])
        self._rows_before = rows_before

    def is_exact(self) -> bool:
        """Tells whether every way to search this server's rows gives the same hits."""
        if self.recall == 1 and not self.options:
            return True
        return not any(segment.search and segment.method.effort for segment in stored_segments(self.index.selections))

    def plan(self, selections: list[Selection], want: int) -> Plan:
        """Returns the plan to find `want` rows of some selections, which is cached if they last for the snapshot."""
        only_last_ranks = self.skips_nearest or self._after > -INFINITY
        recall = 1 - PAGE_MISSES * (1 - self.recall) if only_last_ranks else self.recall
        key = id(selections), want, recall, self.arguments.options
        plan = self.index.snapshot_cache.plans.get(key)
        if plan is None:
            plan = Plan(selections, want, recall, self.options, tuning=self.index.spec.tuning)
            if selections is self.index.selections or any(
                selections is cached for cached in self.index.snapshot_cache.matches.values()
            ):
                remember(self.index.snapshot_cache.plans, key, plan)  # which keeps the list, and so its id
        return plan

    def accepts(self, datum: bytes | None) -> bool:
        """Tells whether a query can have results: it is neither NULL nor, under cosine, zero. Raises if faulty."""
        if datum is None:
            return False
        status = library("search").load_query(self.index.searcher.query, datum) if self.index.spec.dims else FAULTY
        if status == FAULTY:
            vectors.check(datum, self.index.spec.dims, "the query")
        return not status

    def runner(self, datum: bytes) -> Run:
        """Returns the function that searches some selections for this query."""

        def run(selections: list[Selection], k: int, skips_nearest: bool = False) -> Hits:
            searcher = self.index.searcher
            self.skips_nearest = skips_nearest
            library("search").load_query(searcher.query, datum)
            hits = self.run_loaded(searcher, selections, k)
            self.scored += searcher.query.scored
            self.scans += searcher.query.scans
            self.effort = searcher.query.effort
            return hits

        return run

    def run_loaded(self, searcher: Searcher, selections: list[Selection], k: int) -> Hits:
        """Searches for the query that the searcher holds.

        A method finds the `want` nearest rows, so `want` grows until it covers earlier pages, or the radius.
        """
        key_kind = self.index.table.key_kind
        query = searcher.query
        query.max_distance = self.max_distance
        query.after_distance = self._after
        query.has_after_key = len(self._after_block)
        query.after_key = key_kind.handles(self._after_block)[0] if self._after_block else 0
        want = FIRST_IN_RADIUS if k > MAX_K else k
        if self._after > -INFINITY:
            want += self._rows_before or want
            want += want // 8  # for the rows that earlier pages missed
        try:
            while True:
                plan = self.plan(selections, want)
                self.plans.append(plan)
                searcher.reserve(plan.nodes, max(1, min(k, plan.rows)))
                count = library("search").run(query, plan.addresses)
                within = count < k and self.max_distance < INFINITY  # then the radius ended the list
                needed = query.skipped + (int(RADIUS_MARGIN * count) + 1 if within else k)
                if plan.exact or want >= min(needed, k + query.skipped):
                    return [*key_kind.from_handles(searcher.keys[:count])], [*searcher.distances[:count]]
                want = max(needed, 2 * want if count < k else want + want // 8)
                spi.allow_cancel()
        finally:
            query.max_distance = INFINITY
            query.after_distance = -INFINITY
            query.has_after_key = 0

    def check_count(self, count: int) -> None:
        if count > MAX_K:
            raise PgvecError(OVER_LIMIT, f"more than {MAX_K} rows lie within max_distance {self.max_distance}")


def _number(name: str, value: float) -> float:
    if value != value:
        raise PgvecError(BAD_PARAMETER, f"{name} is NaN; expected a number")
    return value
