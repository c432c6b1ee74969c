"""An index as one role sees it in one snapshot."""

from __future__ import annotations

from _weakref import ref  # weakref itself would slow every connection's first search
from time import monotonic

from pgvec_py.server import session
from pgvec_py.server.catalog.columns import column_numbers
from pgvec_py.server.catalog.table import Table
from pgvec_py.server.pg import backend, counters, spi
from pgvec_py.server.query.ledger import ledger
from pgvec_py.server.query.view import View, stream
from pgvec_py.server.session import IndexCache, PartitionCache, Scratch, SnapshotCache
from pgvec_py.server.storage import changelog, log_position

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from pgvec_py.core.options import Spec
    from pgvec_py.runtime.files import CacheFile
    from pgvec_py.runtime.rows import Rows
    from pgvec_py.runtime.segment import Selection
    from pgvec_py.server.catalog.registry import IndexRecord
    from pgvec_py.server.query.ledger import Holder
    from pgvec_py.server.session import PreparedSearches
    from pgvec_py.server.shards.routes import Route

WAKE_SECONDS = 1.0  # between a connection's vain attempts to wake a worker
# TRUNCATE and rewrites are not MVCC: a snapshot that still sees the old file finds the new one's rows, or none.
_FILE = "SELECT pg_relation_filenode($1)::int8"


def _scratch_for(table: Table, spec: Spec) -> Scratch:
    """Returns the scratch space for indexes of this shape. A search loads its query into it after any SQL has run."""
    shape = spec.metric, spec.dims, table.key_kind.is_text, spec.of_text and repr(spec.options)
    known = session.scratches.get(shape)
    scratch = known() if known else None
    if scratch is None:
        scratch = Scratch(table.kind.searcher(spec, table.key_kind))
        session.remember(session.scratches, shape, ref(scratch))
    return scratch


class Contents:
    """Checks the caller's rights and opens an index's views. Later snapshots reuse it while the versions last."""

    def __init__(self, record: IndexRecord, cache: IndexCache, files: dict[int, int]) -> None:
        """`files` has the current file of each partition to open, if the table has partitions."""
        self.record = record
        self.cache = cache
        self.table = record.table
        self.spec = record.spec
        self.guarded = self.table.lock_and_check_privileges()
        self.partition_cache = PartitionCache()
        self.prepared: PreparedSearches = {}  # bounded
        self.views: list[tuple[IndexRecord, View]] = []
        self.unindexed: list[Table] = []
        self.watched: list[CacheFile] = []
        self.needs_upkeep = False  # and no worker is known to be at it

        snapshot = log_position.Snapshot(*backend.active_snapshot())
        if self.table.partitioned:
            opened = {partition.rel: partition for partition in record.partitions(list(files))} if files else {}
        else:
            files = {record.rel: spi.value(spi.read(_FILE, "regclass", record.rel))}
            opened = {record.rel: record}
        self.records = list(opened.values()) or [record]
        cache.views.update({rel: View(cache, rel) for rel in opened if rel not in cache.views})
        self.holders: list[Holder] = [*(cache.views[rel] for rel in opened), cache]
        ledger.use(self.holders, monotonic())
        for rel, file in files.items():
            self._add_table(rel, file, opened.get(rel), snapshot)

        if not self.spec.dims:  # rows that no trigger saw have not fixed the length
            self.spec.dims = next(filter(None, (table.kind.first_length(table) for table in self.unindexed)), 0)
        self.scratch = cache.scratch = _scratch_for(self.table, self.spec)

    def _add_table(self, rel: int, file: int, record: IndexRecord | None, snapshot: log_position.Snapshot) -> None:
        """Brings a table's view up to the snapshot, or else lists the table as one to scan."""
        if record is None:  # a partition that SELECT reads, though it was attached after the snapshot
            numbers = column_numbers(rel, [self.table.column.name, *self.table.key.names()])
            self.unindexed.append(Table(rel, numbers, self.table.kind))
            return
        view = self.cache.views.get(rel)
        if view and record.state == "ready" and record.file == file and view.update(record, snapshot):
            self.views.append((record, view))
            self.watched += view.watched
        else:
            self.unindexed.append(record.table)
        self.needs_upkeep |= bool(view and record.state == "ready" and view.needs_upkeep())


class Index:
    """An index as one role sees it in one snapshot. Its rows never change, so a filter may safely search again."""

    def __init__(
        self,
        contents: Contents,
        rows: list[Rows],
        snapshot_cache: SnapshotCache,
        shards: Sequence[Route] = (),
        local_filter: str | None = None,
    ) -> None:
        self._contents = contents
        self.snapshot_cache = snapshot_cache
        self.shards = shards  # the foreign partitions to ask
        self.local_filter = local_filter  # for the other partitions, where there are shards
        # Searches read these often, so they are plain attributes.
        self.record = contents.record
        self.cache = contents.cache
        self.partition_cache = contents.partition_cache
        self.table = contents.table
        self.spec = contents.spec
        self.scratch = contents.scratch
        self.searcher = contents.scratch.searcher
        self.guarded = contents.guarded  # by row-level security
        self.prepared = contents.prepared
        self.rows = rows  # of each open table
        self.selections = rows[0].selections if len(rows) == 1 else [s for each in rows for s in each.selections]
        self.unindexed = contents.unindexed  # the tables that have to be scanned
        self.needs_upkeep = contents.needs_upkeep
        self._watched = contents.watched

    @property
    def by_table(self) -> dict[int, list[Selection]]:
        """The selections of each open table, by its oid."""
        return {record.rel: rows.selections for (record, _), rows in zip(self._contents.views, self.rows, strict=True)}

    def only(self, selections: list[Selection]) -> Index:
        """Returns the index with just some of its rows to search."""
        narrowed = Index(self._contents, self.rows, self.snapshot_cache, self.shards, self.local_filter)
        narrowed.selections = selections
        return narrowed

    def wake_worker(self) -> None:
        """Starts a worker if there is none. The one that a write woke may have found no slot, or met a restart."""
        if monotonic() > session.next_wake:
            self.needs_upkeep = self._contents.needs_upkeep = not changelog.wake_worker()
            session.next_wake = monotonic() + WAKE_SECONDS if self.needs_upkeep else 0.0

    def intact(self) -> bool:
        """Tells whether its cache files are untouched."""
        for item in self._watched:  # a generator would cost each search more than the checks do
            if not item.intact():
                return False
        return True

    def renewed(self) -> Index | None:
        """Returns the index in a later snapshot with the same catalogs, or None if that takes looking it up anew."""
        if self.unindexed or not (self.spec.dims or self.spec.of_text):
            return None
        contents = self._contents
        if not contents.views and changelog.read(self.record, [], 1) is None:
            return None
        ledger.use(contents.holders, monotonic())
        snapshot = log_position.Snapshot(*backend.active_snapshot())
        rows = []
        for record, view in contents.views:
            if not (view.is_of(record) and view.catch_up(record, snapshot)):
                return None
            rows.append(view.rows)
        unchanged = rows == self.rows and not self.snapshot_cache.matches
        return Index(contents, rows, SnapshotCache(self.snapshot_cache.plans if unchanged else {}))

    def counts(self) -> memoryview:
        """Returns the counts of `pgvec.indexes` to which this backend adds."""
        if self.cache.counts is None:
            self.cache.counts = counters.of_index(self.record.id)
        return self.cache.counts

    def count(self, searches: int) -> None:
        """Adds some searches of these rows to the index's counts."""
        counts = self.counts()
        counts[counters.SEARCHES] += searches
        if self.unindexed:
            counts[counters.TABLE_SCANS] += searches

    def with_shards(self, shards: Sequence[Route], local_filter: str | None) -> Index:
        """Returns these rows together with some shards."""
        return Index(self._contents, self.rows, self.snapshot_cache, shards, local_filter)

    def layers(self) -> Iterator[list[Selection]]:
        """Yields all the rows, in portions that fit in memory."""
        if self.selections:
            yield self.selections
        for table in self.unindexed:
            for selection in stream(table, self.spec):
                yield [selection]


def load(record: IndexRecord, cache: IndexCache, files: dict[int, int] | None = None) -> Index:
    """Opens an index in the current snapshot, with those of its partitions whose current `files` are given."""
    contents = Contents(record, cache, files or {})
    return Index(contents, [view.rows for _, view in contents.views], SnapshotCache({}))
