"""All that a connection keeps between statements. Nothing here is needed for a correct answer to the next one.

Each cache says what it is keyed by and what empties it. One that is called bounded is filled by `remember`. The caches
of one index have three lifetimes: `IndexCache` outlasts snapshots, `PartitionCache` lasts while the catalogs and the
index stay the same, and `SnapshotCache` belongs to one snapshot. `query.ledger` keeps them within a budget of
bytes. The types are those of the modules that fill them.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Hashable
    from pathlib import Path
    from typing import TypeVar
    from weakref import ReferenceType

    from pgvec_py.runtime.search import Plan, Searcher
    from pgvec_py.runtime.segment import Selection
    from pgvec_py.server.catalog.filter_columns import FilterColumns
    from pgvec_py.server.catalog.table import Table
    from pgvec_py.server.filters.condition import Condition
    from pgvec_py.server.filters.inside import Inside
    from pgvec_py.server.functions.vectorizers import Vectorizer
    from pgvec_py.server.maintenance.worker import Worker
    from pgvec_py.server.pg.spi import Statement
    from pgvec_py.server.query.grouping import Grouping
    from pgvec_py.server.query.index import Index
    from pgvec_py.server.query.opening import LastOpened
    from pgvec_py.server.query.partitions import Pruned
    from pgvec_py.server.query.prepared import PreparedSearch
    from pgvec_py.server.query.shortcuts import Shortcuts
    from pgvec_py.server.query.view import View

    # Two caches of other classes: by a search's arguments but the query and the filter, and by a filter's number.
    PreparedSearches = dict[Hashable, PreparedSearch]
    Insides = dict[int, Inside]
    K = TypeVar("K")
    V = TypeVar("V")

MAX_REMEMBERED = 256  # items of a bounded cache: trades memory against preparing an evicted item again
MAX_INDEXES = 1024  # the same, for a cache with a small item for each index
MAX_TABLE_STATEMENTS = 64  # the same, for plans, of which each takes about 30 kB
INDEX_BYTES = 4 << 10  # of the objects that describe an open index, as measured
CONDITION_BYTES = 64 << 10  # of a filter with its plans


def remember(cache: dict[K, V], key: K, value: V, limit: int = MAX_REMEMBERED) -> V:
    """Adds to a bounded cache, which forgets its oldest item when full, and returns the value."""
    if len(cache) >= limit and key not in cache:
        del cache[next(iter(cache))]
    cache[key] = value
    return value


class Scratch:
    """Holds the scratch space that all indexes of one shape share: for one search, and for each thread of a batch."""

    def __init__(self, searcher: Searcher) -> None:
        self.searcher = searcher
        self.batch_searchers: list[Searcher] = []


class IndexCache:
    """Holds what a connection keeps of one index from snapshot to snapshot. The ledger releases it, and each view."""

    def __init__(self) -> None:
        # By table oid. A view brings itself up to date.
        self.views: dict[int, View] = {}
        # Where this backend counts the index's searches, from the first of them.
        self.counts: memoryview | None = None
        # Replaced when the vectors' length changes.
        self.scratch: Scratch | None = None
        # By the filters' text and `backend.settings`. Bounded; an item is replaced unless `Condition.is_current`.
        # Each holds its own statements, and the timings of its searches.
        self.conditions: dict[Hashable, Condition] = {}

    def size(self) -> int:
        return INDEX_BYTES + CONDITION_BYTES * len(self.conditions)

    def release(self) -> None:
        for name in self._names():
            del last_opened[name]
        for index_id in [index_id for index_id, cache in index_caches.items() if cache is self]:
            del index_caches[index_id]
            if shortcuts:
                shortcuts.forget(index_id)
        self.conditions.clear()

    def forget_opened(self, rel: int) -> None:
        """Drops every opened form of the index that has rows of this table, since it keeps them in memory."""
        for name in self._names():
            root = last_opened[name].index
            if rel in root.by_table:
                del last_opened[name]
                if shortcuts:
                    shortcuts.forget(root.record.id)
            _forget_with(root.snapshot_cache.narrowed, rel)
            _forget_with(root.partition_cache.latest, rel)

    def _names(self) -> list[str]:
        return [name for name, last in last_opened.items() if last.index.cache is self]


def _forget_with(opened: dict[K, Index], rel: int) -> None:
    for key in [key for key, index in opened.items() if rel in index.by_table]:
        del opened[key]


class PartitionCache:
    """Holds what was learned of a partitioned index. It is dropped whenever the index has to be opened anew."""

    def __init__(self) -> None:
        # By `scope_key`: the partitions that an immutable filter leaves. Bounded.
        self.pruned: dict[Hashable, Pruned] = {}
        # By a set of partitions: the index last opened on them, in any snapshot, which may be renewed. Bounded.
        self.latest: dict[frozenset[int], Index] = {}


class SnapshotCache:
    """Holds what searches have worked out for one index in one snapshot. All of it is bounded."""

    def __init__(self, plans: dict[Hashable, Plan]) -> None:
        # By the id of a list of selections, the rows wanted, the recall and the options.
        self.plans = plans
        # By condition and parameters: the rows that pass an immutable filter. Emptied at `strategy.MAX_MASK_BITS`.
        self.matches: dict[Hashable, list[Selection]] = {}
        # By `scope_key`, and by a set of partitions: the index with those open. Replaced unless `Index.intact`.
        self.narrowed: dict[Hashable, Index] = {}


# By SQL text: pgvec's fixed statements. Never emptied; PostgreSQL plans one again when it must.
statements: dict[str, Statement] = {}
# By SQL template and number of log ranges: the full text and the parameters' types. Never emptied.
log_statements: dict[tuple[str, int], tuple[str, str]] = {}
# By a name as it was given: its schema, if any, and its bare name. Bounded.
split_names: dict[str, tuple[str | None, str]] = {}
# By index id: a table. Bounded; replaced when `IndexRecord.shape`, beside it, changes.
tables: dict[int, tuple[str, Table]] = {}
# By a table and SQL text: the statements that read it. Bounded.
table_statements: dict[tuple[Table, str], Statement] = {}
# By index id: the `backend.catalog_epoch` and settings under which they were read. Bounded.
filter_columns: dict[int, tuple[object, FilterColumns]] = {}
# By the shape of an index: scratch space, which lasts while an index of that shape is held. Bounded.
scratches: dict[Hashable, ReferenceType[Scratch]] = {}
# By index id. An item goes when it is released.
index_caches: dict[int, IndexCache] = {}
# By an index's name as it was given. Bounded; replaced when the snapshot's fingerprint or a cache file changes, and
# dropped when what it refers to is released.
last_opened: dict[str, LastOpened] = {}
# By the parsed `group_by`, which is replaced whenever parsing it again could give another meaning. Bounded.
groupings: dict[Condition, Grouping] = {}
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
shortcuts: Shortcuts | None = None  # those of an index go when it or its view is released
searches_before_shortcuts = 3  # since loading their library would slow a connection that searches only once
worker: Worker | None = None  # if this process is one
flush_considered: dict[int, tuple[int, int]] = {}  # by index id: the transaction's start, and its rows then. Bounded
next_wake = 0.0  # the monotonic time before which no search wakes the worker again
flushes_given_up = 0  # for want of time; each halves the next
changed_catalogs_in = 0  # the last transaction that is known to have run DDL
in_own_ddl = False  # whether the DDL now running is pgvec's
copy_file = 0  # the descriptor of the file in memory from which COPY reads chunks; 0 until one is needed
