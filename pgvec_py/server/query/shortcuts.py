"""Hands searches that a connection repeats to `native.kernels.shortcut`, with all that it needs worked out."""

from __future__ import annotations

import ctypes
from struct import pack
from typing import TYPE_CHECKING

from pgvec_py.core.methods import METRICS
from pgvec_py.native.kernels.protocol import SHORTCUTS
from pgvec_py.runtime.layers import GrowingLayer
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate, bitmap, locate, numbers
from pgvec_py.runtime.search import ladder
from pgvec_py.server import session
from pgvec_py.server.pg import backend, guard, spi
from pgvec_py.server.pg.counters import SEARCHES
from pgvec_py.server.storage import store

if TYPE_CHECKING:
    from pgvec_py.runtime.files import CacheFile
    from pgvec_py.runtime.library import Struct
    from pgvec_py.server.filters.inside import Inside
    from pgvec_py.server.query.index import Index
    from pgvec_py.server.query.view import View

MOST_SHORTCUTS = 32
KEY_BYTES = 8192  # a search with a longer filter has none
MOST_PARTS = 64
# What a follower holds before the view has to catch up. They trade the time of that against scanning in float32.
ADDED_BYTES = 192 << 10
MOST_ADDED = 256
CHANGED_SLOTS = 512
CHANGED_BYTES = 96  # for each slot
TEXT_BYTES = 64  # for each added row's key
MOST_RUNNING = 250  # transactions in a snapshot
IN_VAIN = 16  # after a shortcut that was never used, so many searches go by before another is made


class Follower:
    """Owns a `native.kernels.follower.Follower`, which starts from a view's present rows."""

    def __init__(self, index: Index, view: View, may_move: bool) -> None:
        self.catalogs = backend.catalog_version()
        self.selections = view.rows.selections
        self.rows = view.rows
        self.struct = library("follower").Follower(is_valid=1, may_move=may_move, found=library("log").Found())
        self._kept_alive: list[object] = []
        self._start_at(index, view)
        self._copy_rows(index)
        self._prepare_fetch(index, self._add_layer(index))

    def _start_at(self, index: Index, view: View) -> None:
        position, own = view.unread()
        words = [number for bounds in position for number in bounds]
        room = allocate(len(words) + 3 * MOST_RUNNING, "q")
        room[: len(words)] = numbers(words)
        self.struct.set(index_id=index.record.id, version=index.record.version_bytes, own_xid=own[0], own_seq=own[1])
        self.struct.set(position=room, words=len(words), next_position=allocate(len(room), "q"))

    def _copy_rows(self, index: Index) -> None:
        dims = index.spec.dims
        room = min(MOST_ADDED, max(8, ADDED_BYTES // (4 * dims)))
        added = library("layout").Segment(
            dims=dims,
            vectors=allocate(room * dims, "f"),
            keys=allocate(room, "q"),
            key_slots=allocate(2 * room, "i"),
            key_text=allocate(room * TEXT_BYTES * index.table.key_kind.is_text),
        )
        masks = [*(bytearray(selection.bits() or bytes(8)) for selection in self.selections), bitmap(room)]
        segments = [*(selection.segment.struct for selection in self.selections), added]
        parts = [
            number for pair in zip(segments, masks, strict=True) for number in (pair[0].address, locate(pair[1])[0])
        ]
        counts = bytearray(numbers([*(selection.count for selection in self.selections), 0]))
        self.struct.set(parts=numbers(parts), counts=counts, added=added, metric=METRICS.index(index.spec.metric))
        self.words = sum(len(mask) // 8 for mask in masks)
        self.most_nodes = max(room, *(segment.nodes for segment in segments))
        self._kept_alive.append(masks)

    def _add_layer(self, index: Index) -> str:
        """Makes room for changed filter columns, if there are any, and returns the SQL that reads them."""
        if not index.record.definition.filter_columns:
            return "NULL::pg_catalog.bytea"
        from pgvec_py.server.catalog import filter_columns  # not at the top, since most indexes have none

        columns = filter_columns.of(index.record)
        layer = GrowingLayer(columns.orders)
        layer.make_room(CHANGED_SLOTS, CHANGED_SLOTS * CHANGED_BYTES)
        self.struct.set(
            layers=bytearray(self.rows.layers + pack("3q", layer.struct.address, 0, 0)),
            changed=layer.struct,
            spare_bytes=CHANGED_SLOTS * CHANGED_BYTES,
            compare_entries=library("layers").compare_entries.address,
        )
        self.struct.is_valid = columns.types == self.rows.types
        self._kept_alive.append(layer)
        return columns.sql

    def _prepare_fetch(self, index: Index, values: str) -> None:
        statement = index.table.one_row_statement(values)
        settings = [text for pair in backend.OWNER_BY_KEY for text in pair]
        self.struct.set(
            fetch=spi.plan_address(statement),
            owner=index.table.owner,
            settings=numbers([locate(text)[0] for text in settings]),
        )
        self._kept_alive.append(statement)


def _shortcut(key: bytes, index: Index, follower: Follower, inside: Inside | None, k: int, recall: float) -> Struct:
    """Makes a `native.kernels.shortcut.Shortcut`, whose `held` keeps alive all that it points to."""
    ladders = [ladder(selection.segment, k, recall, index.spec.tuning) for selection in follower.selections]
    ladders.append(ladder(None, k, recall, None))
    stored = store.with_layers(follower.selections) if inside else store.stored_segments(follower.selections)
    files: list[CacheFile] = [each.file for each in stored]
    paths = [file.path.encode() for file in files]
    struct = library("shortcut").Shortcut(
        key=key,
        follower=follower.struct,
        rel=index.record.rel,
        files=numbers([n for file, path in zip(files, paths, strict=True) for n in (locate(path)[0], *file.mapped)]),
        searches=index.counts()[SEARCHES:],
        query=index.searcher.reserve(follower.most_nodes, k),
        k=k,
        ladders=b"".join(each.addresses for each in ladders),
        nodes=allocate(follower.words, "q"),
        plan=allocate(2 * len(ladders), "q"),
    )
    if inside and inside.statement:
        struct.set(
            program=inside.program.address,
            values_plan=spi.plan_address(inside.statement),
            inputs=numbers(inside.inputs()),
            narrowed=allocate(len(ladders) + follower.words, "q"),
        )
    struct.held["the rest"] = follower, ladders, paths, inside
    return struct


class Shortcuts:
    """Holds a connection's shortcuts, where `pgvec._search` finds them."""

    def __init__(self) -> None:
        kernels = library("shortcut")
        scalars, strings = backend.watched_variables()
        self.struct = kernels.Shortcuts(
            attempt=kernels.attempt.address,
            key=allocate(KEY_BYTES),
            scalars=numbers(scalars),
            strings=numbers(strings),
            guarded=library("door").guarded.address,
            find_rows=kernels.find_rows.address,
            narrow=library("narrowing").narrow.address,
            load_query=library("search").load_query.address,
            run=library("search").run.address,
        )
        self._shortcuts: dict[bytes, tuple[int, Struct]] = {}  # by key, with the id of the index
        self._followers: dict[int, Follower] = {}  # by that id
        self._missed: dict[bytes, None] = {}  # the last keys that had none
        self._in_use: list[object] = []  # what must outlast a search that is running
        self._type_read_in = -1
        self._hits_at_last = -1
        self._to_skip = 0
        with guard.subtransaction():
            self._slot = ctypes.c_void_p.from_address(guard.call("find_rendezvous_variable", SHORTCUTS.encode()))
        self._slot.value = self.struct.address

    def __del__(self) -> None:
        if self._slot.value == self.struct.address:  # an updated extension loads other modules
            self._slot.value = None

    def wanted_key(self) -> bytes | None:
        """Returns the key of the call that has just found no shortcut, if that seems worth having."""
        if not self.struct.key_size:
            return None
        key = bytes(self.struct.held["key"][: self.struct.key_size])
        if key not in self._missed and key not in self._shortcuts:
            session.remember(self._missed, key, None, MOST_SHORTCUTS)
            return None
        if self.struct.hits == self._hits_at_last and self._to_skip:
            self._to_skip -= 1
            return None
        return key

    def add(self, key: bytes, index: Index, may_move: bool, inside: Inside | None, k: int, recall: float) -> None:
        """Makes a shortcut for a search that has just been answered from `index`, if the view still has its rows."""
        view = index.cache.views.get(index.record.rel)
        if view is None or index.rows != [view.rows] or len(index.selections) > MOST_PARTS or self.struct.is_busy:
            return
        follower = self._followers.get(index.record.id)
        if follower is None or not follower.struct.is_valid or follower.catalogs != backend.catalog_version():
            self.forget(index.record.id)
            follower = self._followers[index.record.id] = Follower(index, view, may_move)
        if self._type_read_in != backend.catalog_version():
            self.struct.result_type = spi.integer(spi.read("SELECT 'pgvec._hits'::regtype::oid"))
            self._type_read_in = backend.catalog_version()
        made = index.record.id, _shortcut(key, index, follower, inside, k, recall)
        session.remember(self._shortcuts, key, made, MOST_SHORTCUTS)
        self._publish()
        self._to_skip = IN_VAIN if self.struct.hits == self._hits_at_last else 0
        self._hits_at_last = self.struct.hits

    def forget(self, index_id: int) -> None:
        """Drops an index's shortcuts, and with them its rows."""
        if self._followers.pop(index_id, None):
            self._shortcuts = {key: made for key, made in self._shortcuts.items() if made[0] != index_id}
            self._publish()

    def _publish(self) -> None:
        structs = [struct for _, struct in self._shortcuts.values()]
        self._in_use = [*self._in_use, *structs] if self.struct.is_busy else [*structs]
        self.struct.set(shortcuts=numbers([struct.address for struct in structs]))
        wanted = {index_id for index_id, _ in self._shortcuts.values()}
        self._followers = {index_id: follower for index_id, follower in self._followers.items() if index_id in wanted}
