"""One table's rows as a snapshot sees them: its segments less the dirty keys, and the current rows of those keys.

A backend keeps the view between statements, and fetches only what the log says may differ in the new snapshot.
"""

from __future__ import annotations

from pgvec_py.core import jsontext
from pgvec_py.server.storage import changelog, merges, store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from pgvec_py.core.options import Spec
    from pgvec_py.runtime.segment import Selection
    from pgvec_py.server.catalog.registry import Entry
    from pgvec_py.server.catalog.table import Table

MAX_PENDING_BYTES = 256 << 20  # past this a backend scans the table and keeps nothing


class View:
    _unread: list[list[Any]]
    _seen: set[int]  # other transactions whose rows were read
    _newest: int  # of those
    _own: tuple[int, str] | None  # the last row read of the backend's own transaction

    def __init__(self) -> None:
        self._version: object = None
        self.stored: list[Selection] = []
        self._mapped: list[Any] = []  # segments
        self.watched: list[Any] = []  # files and running merges: the view is reset unless all are intact
        self.selections: list[Selection] = []  # a new list whenever the rows change

    def intact(self) -> bool:
        return all(item.intact() for item in self.watched)

    def update(self, entry: Entry, snapshot: changelog.Snapshot) -> bool:
        """Returns false if too many rows are dirty to keep."""
        version, self._version = self._version, None  # so that a failure midway leaves nothing half done
        usable = version == (entry.version, entry.dims) and self.intact()
        # An older snapshot, as a cursor has, may not see what was fetched.
        if not usable or self._newest >= snapshot.xmax or not self._seen.isdisjoint(snapshot.running):
            self._reset(entry, snapshot)
        limit = MAX_PENDING_BYTES // (self.pending.row_bytes + 100)
        rows = changelog.read(entry.id, self._unread, limit)
        if self._has_lost(rows, snapshot):
            self._reset(entry, snapshot)
            rows = changelog.read(entry.id, self._unread, limit)
        if len(rows) == limit:
            return False

        # Another transaction's rows all appear at once, so those of one seen before are not new.
        fresh = [row for row in rows if row["xid"] not in self._seen]
        if len(fresh) > bool(self._own):
            self._refresh(entry.table, entry.table.parse_keys([row["key"] for row in fresh]))
        self._seen.update(row["xid"] for row in fresh if row["xid"] != snapshot.me)
        self._newest = max([self._newest, *(row["xid"] for row in fresh if row["xid"] != snapshot.me)])
        own = max((row["seq"] for row in rows if row["xid"] == snapshot.me), key=changelog.seq_order, default=None)
        self._own = (snapshot.me, own) if own else None
        flushed = (seq for first, seq, last in self._unread if first == last == snapshot.me)
        self._unread = snapshot.unread(own or next(flushed, changelog.START))
        self._version = entry.version, entry.dims
        return True

    def _has_lost(self, rows: list[dict[str, Any]], snapshot: changelog.Snapshot) -> bool:
        """Whether the snapshot lacks a change that was fetched, which then is missing from the `rows` just read."""
        # A rollback removes the last rows of a transaction, and an earlier command sees only the first.
        if self._own and not any((row["xid"], row["seq"]) == self._own for row in rows):
            return True
        if self._newest < snapshot.open_from:
            return False
        # A snapshot taken in recovery does not say which of these it sees.
        return not {xid for xid in self._seen if xid >= snapshot.open_from} <= {row["xid"] for row in rows}

    def _reset(self, entry: Entry, snapshot: changelog.Snapshot) -> None:
        loaded = store.load(entry, self._mapped)
        if entry.writer != snapshot.me:
            store.sweep(entry, loaded)
        self.stored, running = merges.with_results(entry.folder, loaded, self._mapped)
        self._mapped = [selection.segment for selection in (*loaded, *self.stored)]
        self.watched = [*(selection.segment.file for selection in self.stored), *running]
        self.selections = self.stored[:]
        self.pending = entry.table.kind.pending(entry.spec, entry.table.key_kind)
        self.pending.kept = True
        self._unread, self._seen, self._newest, self._own = jsontext.loads(entry.unread), set(), 0, None

    def _refresh(self, table: Table, keys: list[Any]) -> None:
        block = table.key_kind.to_block(keys)
        handles = table.key_kind.handles(block)
        self.stored = [selection.without(handles) for selection in self.stored]
        self.pending.remove(handles)
        for batch in table.fetch(keys, self.pending.row_bytes):
            self.pending.add(*batch)
        self.selections = [*self.stored, self.pending.selection()]


def stream(table: Table, spec: Spec) -> Iterator[Selection]:
    """The table's rows, a batch at a time, for when its segments cannot be used."""
    for keys, datums in table.scan(4 * spec.width):
        batch = table.kind.pending(spec, table.key_kind)
        batch.add(keys, datums)
        yield batch.selection()
