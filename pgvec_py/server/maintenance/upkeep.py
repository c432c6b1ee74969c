"""Keeps one index in shape for the worker. Each method is a step that fits in one short transaction."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from pgvec_py.core.merging import SegmentFacts, next_merge
from pgvec_py.server.catalog import registry
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.maintenance import flush, schedule, versions
from pgvec_py.server.pg import backend
from pgvec_py.server.storage import garbage, inventory, store

if TYPE_CHECKING:
    from pgvec_py.server.maintenance.merges import Merge

FLUSHED_AT_ONCE = 512 << 20  # bytes, or some seconds, for which the database's other indexes wait
DELETED_AT_ONCE = 64 << 20  # bytes of a segment that is out of use
SMALLER_BY = 4  # a merge starts beside others only if it is so much smaller, which bounds their memory
LOOK_AGAIN_SECONDS = 0.25  # after a merge had to wait for others
UNKNOWN_ROW_BYTES = schedule.PENDING_BYTES // 16  # until the first flush has shown the size of a row


class Busy(Exception):
    """Another transaction has, or wants, a lock that upkeep needs."""


class Upkeep:
    """What the worker knows of the index on one table, and when that next needs something."""

    def __init__(self, index_id: int) -> None:
        self.id = index_id
        self.version = ""
        self.backlog: schedule.Backlog | None = None  # while it has logged rows
        self.row_bytes = UNKNOWN_ROW_BYTES
        self.merges: list[Merge] = []
        self.review_at = 0.0  # times are seconds since the epoch
        self.retry_at = 0.0  # nothing is tried before this
        self.failures = 0
        self.shows_error = False  # in its record
        self.flush_works = False  # whether the last one succeeded

    def is_flush_due(self, rows: int) -> bool:
        """Takes note of the number of logged rows."""
        now = time.time()
        self.backlog = (self.backlog or schedule.Backlog(now)) if rows else None
        return self.backlog is not None and self.backlog.is_due(rows, schedule.flush_threshold(self.row_bytes), now)

    def _locked(self) -> IndexRecord:
        record = versions.lock(self.id, wait=False)
        if record is None:
            raise Busy
        return record

    def _claimed(self) -> set[str]:
        return {name for merge in self.merges for name in merge.sources}

    def flush(self, check: Callable[[], None]) -> None:
        self.flush_works = False
        seen = registry.by_id(self.id)
        if seen is None:  # its table is gone
            return garbage.forget(self.id)
        seen.table.lock()
        record = self._locked()
        self.row_bytes = flush.row_bytes(record)
        most_rows = schedule.rows_within(FLUSHED_AT_ONCE, self.row_bytes)
        flush.flush(record, most_rows, flush.small_rows(self.row_bytes), check, self._claimed())
        self.backlog = None
        self.flush_works = True

    def store_merge(self, merge: Merge, check: Callable[[], None]) -> None:
        seen = registry.by_id(self.id)
        if seen and seen.definition.filter_columns:  # which are read from the table
            seen.table.lock()
        merge.store_more(self._locked(), check)
        self._forget_ended_merges()

    def _forget_ended_merges(self) -> None:
        if any(merge.ended for merge in self.merges):
            self.merges = [merge for merge in self.merges if not merge.ended]
            self.review_at = 0.0

    def abandon_merges(self, *, only_built: bool = False) -> None:
        for merge in self.merges:
            if merge.is_built() or not only_built:
                merge.end()
        self._forget_ended_merges()

    def review(self, running: list[Merge]) -> None:
        """Removes what is out of use, and starts a merge if one is due beside those `running` for all indexes."""
        record = registry.by_id(self.id)
        if record is None:
            return garbage.forget(self.id)
        segments = inventory.facts(self.id)
        for merge in self.merges:
            if not merge.is_wanted(segments):
                merge.end()
        self._forget_ended_merges()
        self.review_at = math.inf
        self._clean(segments)
        free = [segment for segment in segments if segment.live and segment.id not in self._claimed()]
        if record.state == "ready" and (len(free) > 1 or any(segment.live < segment.rows for segment in free)):
            self._merge(record, free, running)
        if not self.merges and self.review_at > time.time() and (self.flush_works or not self.backlog):
            self.failures = 0
            if self.shows_error:
                versions.set_error(self._locked().id, None)

    def remove_unused_files(self) -> None:
        """Removes all cache files but those of the segments in use."""
        folder = registry.cache_folder(self.id)
        if store.unused_files(folder, inventory.ids_in_use(self.id)):
            self._locked()  # or they may be of a build that has not committed yet
            store.remove_files(store.unused_files(folder, inventory.ids_in_use(self.id)))

    def _clean(self, segments: list[SegmentFacts]) -> None:
        """Deletes unused files, and some of a segment that is out of use."""
        self.remove_unused_files()
        arriving = {merge.result.header["id"] for merge in self.merges if merge.result}
        retired = [segment.id for segment in segments if not segment.live and segment.id not in arriving]
        if retired:
            self._locked()
            inventory.delete_some(retired[0], DELETED_AT_ONCE)
            self.review_at = 0.0

    def _merge(self, record: IndexRecord, free: list[SegmentFacts], running: list[Merge]) -> None:
        """Starts the merge that is due, or else notes when one will be."""
        now = time.time()
        quiet_since = math.inf if self.backlog or self.merges else record.written
        most_rows = max(
            schedule.segment_rows(record.spec, backend.maintenance_memory()), *(segment.rows for segment in free)
        )
        plan = next_merge(free, most_rows, quiet_since)
        if plan.at > now:
            self.review_at = min(self.review_at, plan.at)
            return
        self.review_at = min(self.review_at, now + LOOK_AGAIN_SECONDS)
        room = min([most_rows, *(merge.rows // SMALLER_BY for merge in running if not merge.ended)])
        if sum(segment.live for segment in plan.sources) > room:
            plan = next_merge(free, room, math.inf)
        if plan.at <= now:
            from pgvec_py.server.maintenance.merges import Merge  # not at the top, since it brings NumPy

            self.merges.append(Merge(record, plan))
