"""Opens an index for a statement: checks the caller's rights, and brings each table's view up to the snapshot."""

from __future__ import annotations

from time import monotonic

import plpy

from pgvec_py.runtime.search import Plan, Searcher
from pgvec_py.server.catalog import registry
from pgvec_py.server.catalog.table import Table
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.pg.failures import sqlstate
from pgvec_py.server.query.view import View, stream
from pgvec_py.server.storage import changelog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from pgvec_py.runtime.segment import Selection

    Scope = tuple[str | None, list[Any] | None]  # a filter and its parameters

IDLE_SECONDS = 600  # after which a backend lets go of an index that it has not searched

# TRUNCATE and rewrites are not MVCC: a snapshot that still sees the old file finds the new one's rows, or none.
_NOW = f"SELECT {changelog.SNAPSHOT}, pg_relation_filenode($1)::int8 AS file"


class Kept:
    """What a backend keeps of an index between statements."""

    def __init__(self) -> None:
        self.views: dict[int, View] = {}
        self.opened: dict[int, float] = {}  # when each partition last was
        self.searcher: Searcher | None = None
        self.batch_searchers: list[Searcher] = []
        self.conditions: dict[Any, Any] = {}
        self.used = 0.0


class Index:
    """An index as one role sees it in one snapshot. Its rows never change, so a filter may safely search again."""

    shards: Any = ()  # the foreign partitions to ask
    local_filter: str | None = None  # for the other partitions, where there are shards

    def __init__(self, entry: registry.Entry, kept: Kept, files: dict[int, int] | None = None) -> None:
        """`files` has the current file of each partition to open."""
        self.entry, self.kept, self.table, self.spec = entry, kept, entry.table, entry.spec
        self.guarded: bool = self.table.admit()["guarded"]  # by row-level security
        self.by_table: dict[int, list[Selection]] = {}
        self._watched: list[Any] = []
        self.unindexed: list[Table] = []
        self.plans: dict[Any, Plan] = {}
        self.shortcuts: dict[Any, Any] = {}  # see `search.Shortcut`
        self.matches: dict[Any, Any] = {}  # of filters that depend on nothing but the rows

        now = spi.read(_NOW, "regclass", entry.rel)[0]
        snapshot = changelog.Snapshot(now)
        self._unread = snapshot.unread(changelog.START)
        if self.table.partitioned:
            self.planned: dict[Any, Any] = {}  # these three are `pruning`'s
            self.narrowed: dict[Any, Index] = {}
            self.latest: dict[Any, Index] = {}
            files = files or {}
            leaves = {leaf.rel: leaf for leaf in entry.leaves(list(files))} if files else {}
        else:
            files, leaves = {entry.rel: now["file"]}, {entry.rel: entry}
        self._leaves = list(leaves.values()) or [entry]
        for rel in files:
            leaf, view = leaves.get(rel), kept.views.get(rel) or kept.views.setdefault(rel, View())
            if leaf and leaf.state == "ready" and leaf.file == files[rel] and view.update(leaf, snapshot):
                self.by_table[rel] = view.selections
                self._watched += view.watched
            else:
                self.unindexed.append(leaf.table if leaf else self._attached_since(rel))
        if not self.spec.dims:  # rows that no trigger saw have not fixed the length
            self.spec.dims = next(filter(None, (table.kind.first_length(table) for table in self.unindexed)), 0)
        self.selections = [selection for selections in self.by_table.values() for selection in selections]
        if kept.searcher is None or len(kept.searcher.vector) != self.spec.dims:
            kept.searcher = self.table.kind.searcher(self.spec, self.table.key_kind)
        self.searcher: Searcher = kept.searcher

    def intact(self) -> bool:
        for item in self._watched:  # a generator would cost each search more than the checks do
            if not item.intact():
                return False
        return True

    def renewed(self) -> Index | None:
        """The index in a later snapshot with the same catalogs, unless that takes opening it anew."""
        if self.unindexed or not (self.spec.dims or self.spec.of_text):
            return None
        with backend.as_extension():
            quiet = [changelog.is_quiet(leaf.id, leaf.version, self._unread) for leaf in self._leaves]
        if not all(quiet):
            return None if None in quiet or self.table.partitioned else Index(self.entry, self.kept)
        index = Index.__new__(Index)
        index.__dict__ = self.__dict__ | {"matches": {}}  # other columns may have changed
        if self.table.partitioned:
            index.narrowed = {}
        if self.matches:
            index.plans = {key: plan for key, plan in self.plans.items() if plan.source is self.selections}
            index.shortcuts = {key: way for key, way in self.shortcuts.items() if way.plan.source is self.selections}
        return index

    def _attached_since(self, rel: int) -> Table:
        """A partition that SELECT reads, though it was attached after the snapshot."""
        sql = (
            "SELECT attnum FROM unnest($2) WITH ORDINALITY u (name, place), pg_attribute WHERE attrelid = $1"
            " AND attname = name ORDER BY place"
        )
        names = [column["name"] for column in (self.table.column, *self.table.keys)]
        return Table(rel, [row["attnum"] for row in spi.read(sql, "oid name[]", rel, names)], self.table.kind)

    def layers(self) -> Iterator[list[Selection]]:
        """All the rows, in portions that fit in memory."""
        if self.selections:
            yield self.selections
        for table in self.unindexed:
            for selection in stream(table, self.spec):
                yield [selection]


_kept: dict[int, Kept] = {}
_last: dict[str, tuple[Any, Index, bool]] = {}
_next_tidy = 0.0


def open_index(name: str, scope: Scope | None = None) -> Index:
    """Partitions outside `scope` stay closed. A caller that gives one must also ask the index's `shards`."""
    index = open_root(name)
    if not index.table.partitioned:
        return index
    from pgvec_py.server.query import pruning

    return pruning.narrow(index, scope)


def open_root(name: str) -> Index:
    """Opens no partition. This runs no SQL while nothing has been committed, and little if nothing that matters."""
    moment, index, settled = backend.moment(), None, False
    before, last, was_settled = _last.get(name) or (None, None, False)
    if last and before and moment and before[1] == moment[1] and last.intact():
        if before == moment and (moment[2] or _still_admits(last, moment)):
            return last
        # The first snapshot after a change to the catalogs may be from before it. The next one cannot be.
        settled = backend.is_later(moment[0], before[0])  # and so it is not the older one of a cursor
        if settled and was_settled and _still_admits(last, moment):
            index = last.renewed()
    if index is None:
        entry = registry.find(name)
        index = Index(entry, _kept.get(entry.id) or _kept.setdefault(entry.id, Kept()))
    if moment is not None:
        registry.remember(_last, name, (moment, index, settled))
    index.kept.used = now = monotonic()
    if now > _next_tidy:
        _tidy(now)
    return index


def _still_admits(index: Index, moment: object) -> bool:
    """Whether the catalogs are unchanged. A backend learns of changes as a transaction begins or takes a lock."""
    if index.table.partitioned and backend.isolation() != backend.READ_COMMITTED:  # TRUNCATE locks one partition
        return False
    if not backend.in_block():
        return True
    try:
        index.table.admit()
    except plpy.SPIError as failure:
        if not sqlstate(failure).startswith(("42", "3F")):  # the name may now mean another table's index
            raise
        return False
    return backend.moment() == moment


def _tidy(now: float) -> None:
    """Unmaps the files of indexes that may have been dropped."""
    global _next_tidy
    _next_tidy = now + IDLE_SECONDS / 4
    for name in [name for name, (_, index, _) in _last.items() if index.kept.used < now - IDLE_SECONDS]:
        del _last[name]
    for index_id in [index_id for index_id, kept in _kept.items() if kept.used < now - IDLE_SECONDS]:
        del _kept[index_id]
