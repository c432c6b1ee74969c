"""The arguments that the searching functions share, checked; and running a query with them."""

from __future__ import annotations

from pgvec_py.core import jsontext, vectors
from pgvec_py.core.errors import BAD_PARAMETER, OVER_LIMIT, WRONG_OBJECT_TYPE, WRONG_TYPE, PgvecError
from pgvec_py.core.methods import METHODS
from pgvec_py.core.options import FIRST_BLOCK, MAX_K, check_k, check_options, check_recall
from pgvec_py.runtime.library import library
from pgvec_py.runtime.pending import FAULTY
from pgvec_py.runtime.search import INFINITY, Plan, Searcher
from pgvec_py.server.catalog.registry import remember
from pgvec_py.server.pg import spi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pgvec_py.runtime.segment import Selection
    from pgvec_py.server.catalog.table import Table
    from pgvec_py.server.filters.filtering import Hits, Key, Run
    from pgvec_py.server.query.index import Index

FIRST_IN_RADIUS = 16  # rows looked for at first, where all within a distance are wanted
# A later page has only the last ranks of its search, which are missed two or three times as often as the mean.
PAGE_MISSES = 0.25  # the share of the target's misses that such a search may have


def check_key_type(table: Table, key_type: str | None) -> None:
    if key_type is None:
        raise PgvecError(
            BAD_PARAMETER, "key_type is not NULL; expected a typed NULL", "Name the arguments, as in k => 10."
        )
    if key_type not in (table.key_type, "text", "any"):
        raise PgvecError(
            WRONG_TYPE,
            f"the key of {table.name} is ({', '.join(key['type'] for key in table.keys)}), not {key_type}",
            f"Pass key_type => NULL::{table.key_type}, or use pgvec.search_rows.",
        )


def check_params(filters: tuple[str | None, ...], params: list[Any] | None) -> None:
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
    keys = table.parse_keys([key])
    if not keys:
        raise PgvecError(BAD_PARAMETER, f"after_id is {key!r:.80}; expected an integer")
    return keys[0]


class Request:
    def __init__(
        self,
        index: Index,
        k: int | None,
        max_distance: float | None,
        recall: float | None,
        options: str | None,
        has_pages: bool = False,
    ) -> None:
        if index.spec.of_text:
            raise PgvecError(WRONG_OBJECT_TYPE, f"{index.entry.name} is not a vector index", "Use pgvec.search_text.")
        self.index, self.unbounded = index, k is None and max_distance is not None
        self.k = MAX_K + 1 if self.unbounded else check_k(k)
        self.max_distance = INFINITY if max_distance is None else _number("max_distance", max_distance)
        self.recall = index.spec.recall if recall is None else recall
        check_recall(self.recall)
        self.options, self._options_text = {} if options is None else jsontext.loads(options), options
        if options is not None:
            methods = METHODS.values() if index.spec.method == "auto" else [METHODS[index.spec.method]]
            names = [name for m in methods for name in (m.effort, "finger" * ("finger" in m.options)) if name]
            check_options(self.options, dict.fromkeys([*names, "stable"] if has_pages else names))
        self.first_block = FIRST_BLOCK if self.options.pop("stable", False) else 0  # see `paging`; 0 if not stable
        if recall == 1:
            self.options = {}
        self._after, self._after_block = -INFINITY, b""
        self._rows_before = 0
        self.plans: list[Plan] = []  # each that was run
        self.scored = self.scans = 0
        self.effort = 0  # that the last search settled on
        self.skips_nearest = False  # whether a filter takes only the last ranks of the search now running

    def continue_after(self, distance: float | None, key: Key | None, rows_before: int = 0) -> None:
        """Leaves out the rows up to this one, which are known to number `rows_before` or more."""
        self._after = -INFINITY if distance is None else distance
        self._after_block = self.index.table.key_kind.to_block([] if key is None else [key])
        self._rows_before = rows_before

    def is_exact(self) -> bool:
        """Whether every way to search this server's rows gives the same hits."""
        segments = (selection.segment for selection in self.index.selections)
        return self.recall == 1 and not self.options or not any(s.search and s.method.effort for s in segments)

    def plan(self, selections: list[Selection], want: int) -> Plan:
        only_last_ranks = self.skips_nearest or self._after > -INFINITY
        recall = 1 - PAGE_MISSES * (1 - self.recall) if only_last_ranks else self.recall
        key = id(selections), want, recall, self._options_text
        plan = self.index.plans.get(key)
        if plan is None:
            plan = Plan(selections, want, recall, self.options, tuning=self.index.spec.tuning)
            if selections is self.index.selections or any(selections is kept for kept in self.index.matches.values()):
                remember(self.index.plans, key, plan)  # which keeps the list, and so its id
        return plan

    def accepts(self, datum: bytes | None) -> bool:
        """Whether a query can have results: it is neither NULL nor, under cosine, zero. Raises if it is faulty."""
        if datum is None:
            return False
        status = library("search").load_query(self.index.searcher.query, datum) if self.index.spec.dims else FAULTY
        if status == FAULTY:
            vectors.check(datum, self.index.spec.dims, "the query")
        return not status

    def runner(self, datum: bytes) -> Run:
        """The function that searches some selections for this query."""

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
        """A method finds the `want` nearest rows, so `want` grows until it covers earlier pages, or the radius."""
        key_kind, query = self.index.table.key_kind, searcher.query
        query.max_distance, query.after_distance = self.max_distance, self._after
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
                needed = query.skipped + (int(1.5 * count) + 1 if within else k)
                if plan.exact or want >= min(needed, k + query.skipped):
                    return key_kind.from_handles(searcher.keys[:count]), searcher.distances[:count].tolist()
                want = max(needed, 2 * want if count < k else want + want // 8)
                spi.allow_cancel()
        finally:
            query.max_distance, query.after_distance, query.has_after_key = INFINITY, -INFINITY, 0

    def check_count(self, count: int) -> None:
        if count > MAX_K:
            raise PgvecError(OVER_LIMIT, f"more than {MAX_K} rows lie within max_distance {self.max_distance}")


def _number(name: str, value: float) -> float:
    if value != value:
        raise PgvecError(BAD_PARAMETER, f"{name} is NaN; expected a number")
    return value
