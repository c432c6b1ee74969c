"""One table's rows as a snapshot sees them: its segments less the dirty keys, and the current rows of those keys.

A backend keeps the view between statements, and fetches only what the log says may differ in the new snapshot.
"""

from __future__ import annotations

from pgvec_py.core import jsontext
from pgvec_py.server.pg import backend
from pgvec_py.server.query.ledger import ledger
from pgvec_py.server.storage import changelog, log_position, store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from pgvec_py.core.options import Spec
    from pgvec_py.runtime.files import CacheFile
    from pgvec_py.runtime.pending import Pending
    from pgvec_py.runtime.segment import Selection
    from pgvec_py.runtime.types import Key
    from pgvec_py.server.catalog.registry import IndexRecord
    from pgvec_py.server.catalog.table import Table
    from pgvec_py.server.session import IndexCache
    from pgvec_py.server.storage.log_position import LogPosition

TIDY_SEGMENTS = 2  # that a table has once it has been quiet for a while

# The bytes of Python's objects, as measured.
VIEW_BYTES = 2 << 10
SEGMENT_BYTES = 5 << 10  # counting these also limits the number of files that are mapped
LOG_ROW_BYTES = 600  # while the row is being read


class View:
    """Holds one table's rows for searching, and follows the change log from snapshot to snapshot."""

    _position: LogPosition
    _seen: set[int]  # other transactions whose rows were read
    _newest: int  # of those
    _own: tuple[int, str] | None  # the last row read of the backend's own transaction

    def __init__(self, cache: IndexCache, rel: int) -> None:
        self._cache = cache
        self._rel = rel
        self._version: object = None
        self._pending: Pending | None = None
        self._too_large = "", 0  # the last version whose pending rows did not fit, and the bytes that one took
        self.stored: list[Selection] = []
        self.watched: list[CacheFile] = []  # the view is reset unless all are intact
        self.selections: list[Selection] = []  # a new list whenever the rows change

    def intact(self) -> bool:
        return all(item.intact() for item in self.watched)

    def needs_upkeep(self) -> bool:
        """Tells whether a worker would find something to do, or the pending rows did not even fit."""
        if self._version is None or self._seen or len(self.stored) > TIDY_SEGMENTS:
            return True
        return any(segment.is_overdue for segment in store.stored_segments(self.stored))

    def size(self) -> int:
        return VIEW_BYTES + SEGMENT_BYTES * len(self.stored) + (self._pending.size() if self._pending else 0)

    def release(self) -> None:
        self._forget_pending()
        self.stored = []
        if self._cache.views.get(self._rel) is self:
            del self._cache.views[self._rel]

    def _forget_pending(self) -> None:
        if self._pending:
            self._cache.forget_opened(self._rel)
        self._version = None
        self._pending = None
        self.selections = []

    def update(self, record: IndexRecord, snapshot: log_position.Snapshot) -> bool:
        """Brings the rows up to a snapshot. Returns false if those that are dirty take too much memory to keep."""
        if self._catch_up(record, snapshot):
            return True
        self._forget_pending()
        ledger.resize(self)
        return False

    def _catch_up(self, record: IndexRecord, snapshot: log_position.Snapshot) -> bool:
        version = self._version
        pending = self._pending
        self._version = None  # so that a failure midway leaves nothing half done
        usable = version == (record.version, record.dims) and self.intact()
        # An older snapshot, as a cursor has, may not see what was fetched.
        if not (pending and usable) or self._newest >= snapshot.xmax or not self._seen.isdisjoint(snapshot.running):
            pending = self._reset(record, snapshot)
        limit = self._most_rows(record, pending)
        rows = self._read_log(record, limit)
        if self._has_lost(rows, snapshot):
            pending = self._reset(record, snapshot)
            limit = self._most_rows(record, pending)
            rows = self._read_log(record, limit)
        if len(rows) == limit:
            return False

        # Another transaction's rows all appear at once, so those of one seen before are not new.
        fresh = [row for row in rows if row["xid"] not in self._seen]
        read_again = 1 if self._own else 0  # the last own row is always read again, to notice a rollback
        if len(fresh) > read_again:
            keys = record.table.key.parse([row["key"] for row in fresh])
            if not self._refresh(record.table, pending, keys):
                self._too_large = record.version, pending.row_size()
                return False
        self._advance(fresh, snapshot)
        self._version = record.version, record.dims
        return True

    def _read_log(self, record: IndexRecord, limit: int) -> list[changelog.Change]:
        if backend.isolation() == backend.SERIALIZABLE:
            doubted = self._own[0] if self._own else 0
            return changelog.read_serializably(record.id, record.rel, self._position, limit, doubted)
        return changelog.read(record.id, self._position, limit)

    def _most_rows(self, record: IndexRecord, pending: Pending) -> int:
        """Returns the number of log rows for which there is no room. Texts that did not fit showed their size."""
        version, row_size = self._too_large
        if version != record.version:
            row_size = pending.usual_row_size
        return max(0, ledger.room()) // (row_size + LOG_ROW_BYTES) + 1

    def _advance(self, fresh: list[changelog.Change], snapshot: log_position.Snapshot) -> None:
        """Notes which transactions' rows have been read, and moves the log position past them."""
        others = {row["xid"] for row in fresh if row["xid"] != snapshot.me}
        self._seen |= others
        self._newest = max([self._newest, *others])
        own = max((row["seq"] for row in fresh if row["xid"] == snapshot.me), key=log_position.seq_order, default=None)
        self._own = (snapshot.me, own) if own else None
        self._position = snapshot.position(own or log_position.first_unread_seq(self._position, snapshot.me))

    def _has_lost(self, rows: list[changelog.Change], snapshot: log_position.Snapshot) -> bool:
        """Tells whether the snapshot lacks a fetched change, which then is missing from the `rows` just read."""
        # A rollback removes the last rows of a transaction, and an earlier command sees only the first.
        if self._own and not any((row["xid"], row["seq"]) == self._own for row in rows):
            return True
        if self._newest < snapshot.open_from:
            return False
        # A snapshot taken in recovery does not say which of these it sees.
        return not {xid for xid in self._seen if xid >= snapshot.open_from} <= {row["xid"] for row in rows}

    def _reset(self, record: IndexRecord, snapshot: log_position.Snapshot) -> Pending:
        """Starts again from the stored segments, and returns the empty holder of pending rows."""
        self._forget_pending()
        self.stored = store.load(record, store.stored_segments(self.stored))
        if record.writer != snapshot.me:
            store.remove_old_files(record, self.stored)
        self.watched = [segment.file for segment in store.stored_segments(self.stored)]
        self.selections = self.stored[:]
        pending = self._pending = record.table.kind.pending(record.spec, record.table.key_kind)
        pending.kept = True
        self._position = jsontext.loads(record.log_position)
        self._seen = set()
        self._newest = 0
        self._own = None
        ledger.resize(self)
        return pending

    def _refresh(self, table: Table, pending: Pending, keys: Sequence[Key]) -> bool:
        """Masks the rows with these keys, and fetches what the table now has for them. Returns whether that fits."""
        block = table.key_kind.to_block(keys)
        handles = table.key_kind.handles(block)
        self.stored = [selection.without(handles) for selection in self.stored]
        pending.remove(handles)
        pending.reserve(len(keys))
        for batch in table.fetch(keys, pending.row_bytes):
            pending.add(*batch)
            if not ledger.resize(self):
                return False
        self.selections = [*self.stored, pending.selection()]
        return True


def stream(table: Table, spec: Spec) -> Iterator[Selection]:
    """Yields the table's rows a batch at a time, for when its segments cannot be used."""
    for keys, datums in table.scan(4 * spec.width):
        batch = table.kind.pending(spec, table.key_kind)
        batch.add(keys, datums)
        yield batch.selection()
