"""Merges segments in a thread of the worker, and then stores the result, a portion to a transaction.

The thread reads and writes only files, and holds no lock or snapshot. So nothing waits for it, and to lose it at any
moment loses nothing but its work.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress

from pgvec_py.core.merging import MergePlan, SegmentFacts
from pgvec_py.runtime.files import CacheFile
from pgvec_py.runtime.segment import Segment, Selection
from pgvec_py.runtime.workers import Workers, signals_blocked
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.maintenance import rebuild, segment_writer, versions
from pgvec_py.server.pg import backend
from pgvec_py.server.storage import cache_folders, chunks, inventory, store
from pgvec_py.server.storage.progress import Progress

STORED_AT_ONCE = 2 * chunks.BATCH  # a writer's commit has to wait for the WAL that is written before its own
NICER = 10  # than the worker's flushes; on Linux each thread has its own priority
KEYS_AT_ONCE = 1 << 16


class Abandoned(Exception):
    """Ends the thread of a merge that is no longer wanted."""


class Merge:
    """A merge from its start until its result replaces its sources, or it is abandoned."""

    def __init__(self, record: IndexRecord, plan: MergePlan) -> None:
        wanted = {segment.id for segment in plan.sources}
        selections = {store.segment_of(selection).id: selection for selection in store.load(record)}
        self.sources = {name: selection for name, selection in selections.items() if name in wanted}
        self.index_id = record.id
        self.rows = sum(selection.count for selection in self.sources.values())
        self.result: Segment | None = None
        self.ended = False
        self._tidies = plan.tidies
        self._failure: BaseException | None = None
        self._progress = Progress(record)
        spec = segment_writer.spec_for(record.spec, self.rows)
        self._builder = segment_writer.new_builder(
            spec, record.table.key_kind, cache_folders.MERGES, Workers(self._tick)
        )
        self._thread = threading.Thread(target=self._build, args=(backend.maintenance_memory(),), daemon=True)
        with signals_blocked():
            self._thread.start()

    def _tick(self, workers: Workers) -> None:
        if self.ended:
            raise Abandoned
        self._progress.show(workers)

    def _build(self, memory: int) -> None:
        try:
            os.nice(NICER)
            with self._builder as builder:
                for selection in self.sources.values():
                    builder.add_selection(selection)
                header = builder.finish(memory)
                self._data = builder.out.view()
                self.result = Segment(header, self._data)
        except BaseException as failure:
            self._failure = failure
        finally:
            del self._builder
            self._progress.close()

    def is_built(self) -> bool:
        return not self._thread.is_alive()

    def end(self) -> None:
        """Stops the thread, and removes the result's file unless it has been moved to its index."""
        self.ended = True
        self._thread.join()
        if self.result:
            with suppress(FileNotFoundError):
                os.unlink(CacheFile(cache_folders.MERGES, self.result.header).path)

    def is_wanted(self, segments: list[SegmentFacts]) -> bool:
        """Tells whether the sources still have most of their rows, given the index's segments as they are now."""
        return 2 * sum(segment.live for segment in segments if segment.id in self.sources) > self.rows

    def store_more(self, record: IndexRecord, check: Callable[[], None]) -> None:
        """Stores the next portion of a built merge, and after the last one ends it. The record is locked."""
        if record.state != "ready" or not self.is_wanted(inventory.facts(record.id)):
            return self.end()
        if self._failure:
            raise self._failure
        assert self.result is not None
        header = self.result.header
        stored = chunks.stored_bytes(header["id"])
        if not stored:
            inventory.save(record.id, header, 0)
        stop = min(header["size"], stored + STORED_AT_ONCE)
        while stored < stop:
            stored = chunks.write(header["id"], lambda start, size: self._data[start : start + size], stored)
        if stored >= header["size"]:
            self._replace_sources(record, self.result, check)
            self.end()

    def _replace_sources(self, record: IndexRecord, result: Segment, check: Callable[[], None]) -> None:
        """Puts the result in their place, less the rows that they have lost meanwhile."""
        known = store.stored_segments(self.sources.values())
        current = {store.segment_of(selection).id: selection for selection in store.load(record, known)}
        merged = Selection(result)
        for name, before in self.sources.items():
            lost = int.from_bytes(before.bits(), "little")
            if name in current:
                lost &= ~int.from_bytes(current[name].bits(), "little")
            for keys, _ in Selection(before.segment, lost.to_bytes(len(before.bits()), "little")).blocks(KEYS_AT_ONCE):
                merged = merged.without(keys)
        inventory.save(record.id, result.header, merged.count, merged.rows, tidied=self._tidies)
        inventory.retire(list(self.sources))
        os.makedirs(record.folder, 0o700, exist_ok=True)
        with suppress(FileNotFoundError):  # then it is written again from the tables
            os.replace(*(CacheFile(folder, result.header).path for folder in (cache_folders.MERGES, record.folder)))
        rebuild.add_missing_layers(record, check)
        versions.publish(record, record.log_position, "ready")
