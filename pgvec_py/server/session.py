"""All that a connection keeps between statements. Nothing here is needed for a correct answer to the next one.

Each cache says what it is keyed by and what empties it. One that is called bounded is filled by `remember`. The caches
of one index have three lifetimes: `IndexCache` outlasts snapshots, `PartitionCache` lasts while the catalogs and the
index stay the same, and `SnapshotCache` belongs to one snapshot. The types are those of the modules that fill them.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Hashable
    from pathlib import Path
    from typing import TypeVar

    from pgvec_py.runtime.search import Plan, Searcher
    from pgvec_py.runtime.segment import Selection
    from pgvec_py.server.catalog.table import Table
    from pgvec_py.server.filters.condition import Condition
    from pgvec_py.server.functions.vectorizers import Vectorizer
    from pgvec_py.server.pg.spi import Statement
    from pgvec_py.server.query.index import Index
    from pgvec_py.server.query.opening import LastOpened
    from pgvec_py.server.query.partitions import Pruned
    from pgvec_py.server.query.search import PreparedSearch
    from pgvec_py.server.query.view import View

    K = TypeVar("K")
    V = TypeVar("V")

MAX_REMEMBERED = 256  # items of a bounded cache: trades memory against preparing an evicted item again
IDLE_SECONDS = 600  # after which an index or partition that was not searched is let go, since it may have been dropped


def remember(cache: dict[K, V], key: K, value: V) -> V:
    """Adds to a bounded cache, which forgets its oldest item when full, and returns the value."""
    if len(cache) >= MAX_REMEMBERED and key not in cache:
        del cache[next(iter(cache))]
    cache[key] = value
    return value


class IndexCache:
    """Holds what a connection keeps of one index from snapshot to snapshot."""

    def __init__(self) -> None:
        # By table oid. A view brings itself up to date; that of a partition goes after IDLE_SECONDS unopened.
        self.views: dict[int, View] = {}
        self.opened_at: dict[int, float] = {}
        # Scratch space for one search, and for each thread of a batch. Replaced when the vectors' length changes.
        self.searcher: Searcher | None = None
        self.batch_searchers: list[Searcher] = []
        # By the filters' text and `backend.settings`. Bounded; an item is replaced unless `Condition.is_current`.
        # Each holds its own statements, and the timings of its searches.
        self.conditions: dict[Hashable, Condition] = {}
        self.used_at = 0.0

    def note_opened(self, partitions: frozenset[int], now: float) -> None:
        """Marks these partitions as in use, and lets go of the views of idle ones."""
        self.opened_at.update(dict.fromkeys(partitions, now))
        for rel, opened_at in list(self.opened_at.items()):
            if opened_at < now - IDLE_SECONDS:
                del self.opened_at[rel]
                self.views.pop(rel, None)


class PartitionCache:
    """Holds what was learned of a partitioned index. It is dropped whenever the index has to be opened anew."""

    def __init__(self) -> None:
        # By `scope_key`: the partitions that an immutable filter leaves. Bounded.
        self.pruned: dict[Hashable, Pruned] = {}
        # By a set of partitions: the index last opened on them, in any snapshot, which may be renewed. Bounded.
        self.latest: dict[frozenset[int], Index] = {}


class SnapshotCache:
    """Holds what searches have worked out for one index in one snapshot. All of it is bounded."""

    def __init__(self, plans: dict[Hashable, Plan], prepared: dict[Hashable, PreparedSearch]) -> None:
        # By the id of a list of selections, the rows wanted, the recall and the options.
        self.plans = plans
        # By all of a search's arguments but the query.
        self.prepared = prepared
        # By condition and parameters: the rows that pass an immutable filter. Emptied at `strategy.MAX_MASK_BITS`.
        self.matches: dict[Hashable, list[Selection]] = {}
        # By `scope_key`, and by a set of partitions: the index with those open. Replaced unless `Index.intact`.
        self.narrowed: dict[Hashable, Index] = {}

    def carried_over(self, selections: list[Selection]) -> SnapshotCache:
        """Returns what holds in a later snapshot with the same `selections`. A filter's columns may have changed."""
        if not self.matches:
            return SnapshotCache(self.plans, self.prepared)
        return SnapshotCache(
            {key: plan for key, plan in self.plans.items() if plan.source is selections},
            {key: search for key, search in self.prepared.items() if search.plan.source is selections},
        )


# By SQL text: pgvec's fixed statements. Never emptied; PostgreSQL plans one again when it must.
statements: dict[str, Statement] = {}
# By SQL template and number of log ranges: the full text and the parameters' types. Never emptied.
log_statements: dict[tuple[str, int], tuple[str, str]] = {}
# By a name as it was given: its schema, if any, and its bare name. Bounded.
split_names: dict[str, tuple[str | None, str]] = {}
# By index id: a table, which holds its own statements. Bounded; replaced when `IndexRecord.shape`, beside it, changes.
tables: dict[int, tuple[str, Table]] = {}
# By index id. Emptied by `forget_idle_indexes`.
index_caches: dict[int, IndexCache] = {}
# By an index's name as it was given. Bounded; replaced when the snapshot's fingerprint or a cache file changes, and
# emptied by `forget_idle_indexes`.
last_opened: dict[str, LastOpened] = {}
# By role and foreign table: the stamp of its server, and a dblink connection. Closed when it breaks or that changes.
idle_links: dict[tuple[int, int], tuple[str, str]] = {}
# By a vectorizer's name: the statement that identifies its row. Bounded.
vectorizer_statements: dict[str | None, Statement] = {}
# By the identity of its row. The oldest goes at `vectorizers.MAX_LOADED`.
loaded_vectorizers: dict[Hashable, Vectorizer] = {}
# By name: a vectorizer, valid during the `backend.command` beside it. Bounded; emptied when a loaded one goes.
last_vectorizers: dict[str | None, tuple[Hashable, Vectorizer]] = {}

# The rest is state, not caches.
new_segments: list[list[Path]] = []  # for each `discarded_on_failure` that is running, the segments begun in it
guarded_subtransaction = 0  # the id of the innermost one that `guard.subtransaction` began
in_own_ddl = False  # whether the DDL now running is pgvec's
copy_file = 0  # the descriptor of the file in memory from which COPY reads chunks; 0 until one is needed
_next_idle_check = 0.0


def forget_idle_indexes(now: float) -> None:
    """Unmaps the files of indexes that may have been dropped. It looks only a few times in IDLE_SECONDS."""
    global _next_idle_check
    if now <= _next_idle_check:
        return
    _next_idle_check = now + IDLE_SECONDS / 4
    for name, last in list(last_opened.items()):
        if last.index.cache.used_at < now - IDLE_SECONDS:
            del last_opened[name]
    for index_id, cache in list(index_caches.items()):
        if cache.used_at < now - IDLE_SECONDS:
            del index_caches[index_id]
