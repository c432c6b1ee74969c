"""One table's rows as a snapshot sees them: its segments less the dirty keys, and the current rows of those keys.

A backend keeps the view between statements, and fetches only what the log says may differ in the new snapshot.
"""

from __future__ import annotations

from pgvec_py.runtime.layers import GrowingLayer
from pgvec_py.runtime.library import library
from pgvec_py.runtime.rows import Rows, StoredLayers, as_parts
from pgvec_py.server.pg import backend, guard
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
    from pgvec_py.server.catalog.filter_columns import FilterColumns
    from pgvec_py.server.catalog.registry import IndexRecord
    from pgvec_py.server.catalog.table import RowBatch, Table
    from pgvec_py.server.session import IndexCache
    from pgvec_py.server.storage.log_position import LogPosition

TIDY_SEGMENTS = 2  # that a table has once it has been quiet for a while

# The bytes of Python's objects, as measured.
VIEW_BYTES = 2 << 10
FILE_BYTES = 5 << 10  # counting these also limits the number of files that are mapped
LOG_ROW_BYTES = 600  # while the row is being read

NO_LAYERS = StoredLayers([], [])
NO_ROWS = Rows([], NO_LAYERS)


class View:
    """Holds one table's rows for searching, and follows the change log from snapshot to snapshot."""

    _position: LogPosition
    _seen: set[int]  # other transactions whose rows were read
    _newest: int  # of those
    _own: tuple[int, int] | None  # the last row read of the backend's own transaction

    def __init__(self, cache: IndexCache, rel: int) -> None:
        self._cache = cache
        self._rel = rel
        self._version: object = None
        self._pending: Pending | None = None
        self._changed: GrowingLayer | None = None  # the filter columns of the dirty rows
        self._too_large = "", 0  # the last version whose pending rows did not fit, and the bytes that one took
        self._stored: list[Selection] = []  # as they were loaded
        self._layers = NO_LAYERS
        self.watched: list[CacheFile] = []  # the view is reset unless all are intact
        self.rows = NO_ROWS  # another whenever the rows change; any pending ones come last

    def intact(self) -> bool:
        return all(item.intact() for item in self.watched)

    def is_of(self, record: IndexRecord) -> bool:
        return self._version == (record.version, record.dims)

    def unread(self) -> tuple[LogPosition, tuple[int, int]]:
        """Returns what is unread, and the xid and seq of the last own row that was read, or zeros."""
        return self._position, self._own or (0, 0)

    def needs_upkeep(self) -> bool:
        """Tells whether a worker would find something to do, or the pending rows did not even fit."""
        if self._version is None or self._seen or len(self._stored) > TIDY_SEGMENTS:
            return True
        return any(segment.is_overdue for segment in store.stored_segments(self._stored))

    def size(self) -> int:
        changed = self._changed.size() if self._changed else 0
        return VIEW_BYTES + FILE_BYTES * len(self.watched) + changed + (self._pending.size() if self._pending else 0)

    def release(self) -> None:
        self._forget_pending()
        self._stored = []
        self._layers = NO_LAYERS
        if self._cache.views.get(self._rel) is self:
            del self._cache.views[self._rel]

    def _forget_pending(self) -> None:
        if self._pending:
            self._cache.forget_opened(self._rel)
        self._version = None
        self._pending = None
        self._changed = None
        self.rows = NO_ROWS

    def update(self, record: IndexRecord, snapshot: log_position.Snapshot) -> bool:
        """Brings the rows up to a snapshot. Returns false if those that are dirty take too much memory to keep."""
        if not self.intact():
            self._version = None
        if self.catch_up(record, snapshot):
            return True
        self._forget_pending()
        ledger.resize(self)
        return False

    def catch_up(self, record: IndexRecord, snapshot: log_position.Snapshot) -> bool:
        """Does the work of `update` while the files are intact. It also fails if the snapshot has another version."""
        pending = self._pending
        usable = self.is_of(record)
        self._version = None  # so that a failure midway leaves nothing half done
        # An older snapshot, as a cursor has, may not see what was fetched.
        if not (pending and usable) or self._newest >= snapshot.xmax or not self._seen.isdisjoint(snapshot.running):
            pending = self._reset(record, snapshot)
        limit = self._most_rows(record, pending)
        rows = self._read_log(record, limit)
        if rows is not None and self._has_lost(rows, snapshot):
            pending = self._reset(record, snapshot)
            limit = self._most_rows(record, pending)
            rows = self._read_log(record, limit)
        if rows is None or len(rows) == limit:
            return False

        # Another transaction's rows all appear at once, so those of one seen before are not new.
        fresh = [row for row in rows if row[0] not in self._seen]
        new = fresh[:]
        if self._own:  # the last own row is always read again, to notice a rollback
            new.remove(next(row for row in fresh if row[:2] == self._own))
        if new and not self._refresh(record, pending, new):
            self._too_large = record.version, pending.row_size()
            return False
        self._advance(fresh, snapshot)
        self._version = record.version, record.dims
        return True

    def _read_log(self, record: IndexRecord, limit: int) -> list[changelog.Change] | None:
        if backend.isolation() == backend.SERIALIZABLE:
            doubted = self._own[0] if self._own else 0
            return changelog.read_serializably(record.id, record.rel, self._position, limit, doubted)
        return changelog.read(record, self._position, limit)

    def _most_rows(self, record: IndexRecord, pending: Pending) -> int:
        """Returns the number of log rows for which there is no room. Texts that did not fit showed their size."""
        version, row_size = self._too_large
        if version != record.version:
            row_size = pending.usual_row_size
        return max(0, ledger.room()) // (row_size + LOG_ROW_BYTES) + 1

    def _advance(self, fresh: list[changelog.Change], snapshot: log_position.Snapshot) -> None:
        """Notes which transactions' rows have been read, and moves the log position past them."""
        me = snapshot.me
        own = 0
        for xid, seq, _, _ in fresh:
            if xid == me:
                own = max(own, seq)
            else:
                self._seen.add(xid)
                self._newest = max(self._newest, xid)
        self._own = (me, own) if own else None
        self._position = snapshot.position(own or (me and log_position.first_unread_seq(self._position, me)))

    def _has_lost(self, rows: list[changelog.Change], snapshot: log_position.Snapshot) -> bool:
        """Tells whether the snapshot lacks a fetched change, which then is missing from the `rows` just read."""
        # A rollback removes the last rows of a transaction, and an earlier command sees only the first.
        if self._own and not any(row[:2] == self._own for row in rows):
            return True
        if self._newest < snapshot.open_from:
            return False
        # A snapshot taken in recovery does not say which of these it sees.
        return not {xid for xid in self._seen if xid >= snapshot.open_from} <= {row[0] for row in rows}

    def _reset(self, record: IndexRecord, snapshot: log_position.Snapshot) -> Pending:
        """Starts again from the stored segments, and returns the empty holder of pending rows."""
        self._forget_pending()
        self._stored = store.load(record, store.stored_segments(self._stored))
        if record.writer != snapshot.me:
            store.remove_old_files(record, self._stored)
        self.watched = [stored.file for stored in store.with_layers(self._stored)]
        types = _filter_columns(record).types if record.definition.filter_columns else []
        self._layers = StoredLayers([segment.layers for segment in store.stored_segments(self._stored)], types)
        self.rows = Rows(self._stored, self._layers)
        pending = self._pending = record.table.kind.pending(record.spec, record.table.key_kind)
        pending.kept = True
        self._position = log_position.from_json(record.log_position)
        self._seen = set()
        self._newest = 0
        self._own = None
        ledger.resize(self)
        return pending

    def _refresh(self, record: IndexRecord, pending: Pending, changes: list[changelog.Change]) -> bool:
        """Masks the changed rows, and fetches what the table now has for them. Returns whether that fits."""
        table = record.table
        columns = _filter_columns(record) if record.definition.filter_columns else None
        if columns and columns.types != self._layers.types:  # a trigger was replaced by hand
            return False
        selections = self.rows.selections
        values: list[RowBatch] = []
        if keys := table.key.parse([key for _, _, filter_only, key in changes if not filter_only]):
            selections = self._masked(table, pending, keys)
            pending.reserve(len(keys))
            if not self._fetch(table, pending, keys, columns, values):
                return False
            selections.append(pending.selection())
        if columns:
            if keys := table.key.parse([key for _, _, filter_only, key in changes if filter_only]):
                values += table.fetch(keys, 0, columns.sql)
            try:
                self._add_values(table, selections, columns, values)
            except BaseException:  # earlier rows share the layer, which a cancel leaves out of order
                self._forget_pending()
                raise
        self.rows = Rows(selections, self._layers, self._changed)
        return ledger.resize(self)

    def _masked(self, table: Table, pending: Pending, keys: Sequence[Key]) -> list[Selection]:
        """Removes the pending rows that have these keys, and returns the stored rows without them."""
        block = table.key_kind.to_block(keys)
        handles = table.key_kind.handles(block)
        stored = self.rows.selections[: len(self._stored)]
        for number in self.rows.holders(handles):
            if number < len(stored):
                stored[number] = stored[number].without(handles)
            else:
                pending.remove(handles)
        return stored

    def _fetch(
        self, table: Table, pending: Pending, keys: Sequence[Key], columns: FilterColumns | None, values: list[RowBatch]
    ) -> bool:
        """Adds the rows with these keys to the pending ones, and their filter columns to `values`, while they fit."""
        if columns:
            batches = table.fetch_with(keys, pending.row_bytes, columns.sql)
        else:
            batches = ((batch, []) for batch in table.fetch(keys, pending.row_bytes))
        for batch, packed in batches:
            pending.add(*batch)
            values.append((batch[0], packed))
            if len(keys) > 1 and not ledger.resize(self):
                return False
        return True

    def _add_values(
        self, table: Table, selections: list[Selection], columns: FilterColumns, values: list[RowBatch]
    ) -> None:
        parts = as_parts(selections)
        values = [batch for batch in values if batch[0]]
        if not values:
            return
        layer = self._changed = self._changed or GrowingLayer(columns.orders)
        for keys, packed in values:
            block = table.key_kind.to_block(keys)
            layer.add(parts, table.key_kind.handles(block), b"".join(packed))
        kernels = library("layers")
        with guard.subtransaction():
            guard.call(kernels.arrange.address, layer.struct.address, kernels.compare_entries.address)


def _filter_columns(record: IndexRecord) -> FilterColumns:
    from pgvec_py.server.catalog import filter_columns  # not at the top, since most indexes have none

    return filter_columns.of(record)


def stream(table: Table, spec: Spec) -> Iterator[Selection]:
    """Yields the table's rows a batch at a time, for when its segments cannot be used."""
    for keys, datums in table.scan(4 * spec.width):
        batch = table.kind.pending(spec, table.key_kind)
        batch.add(keys, datums)
        yield batch.selection()
