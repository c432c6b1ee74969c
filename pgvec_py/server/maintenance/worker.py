"""The background worker of one database: it flushes, merges and cleans, and leaves when there is nothing to do.

`native/kernels/door.py` starts it, and calls `work` again and again, each time in a new transaction. So `Worker.live`
is a generator: each `yield` commits, and says how many milliseconds to wait.
"""

from __future__ import annotations

import math
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import plpy

from pgvec_py.core.errors import CANCELED, LOCK_NOT_AVAILABLE
from pgvec_py.native.kernels.protocol import LEAVE, NEVER, VACUUM
from pgvec_py.server import session
from pgvec_py.server.catalog.definition import TAG_BITS
from pgvec_py.server.maintenance import schedule, versions
from pgvec_py.server.maintenance.neighbours import Neighbours
from pgvec_py.server.maintenance.upkeep import Busy, Upkeep
from pgvec_py.server.pg import descriptors, failures, guard, spi
from pgvec_py.server.storage import cache_folders, changelog
from pgvec_py.server.storage.chunks import CHUNK

if TYPE_CHECKING:
    from pgvec_py.server.maintenance.merges import Merge

NICE = 5  # searches and writes come first, but on a saturated server a lower priority lets the log run away
POLL_SECONDS = 0.05  # between looks at the log: trades their cost against the rows that gather meanwhile
POLL_SHARE = 0.05  # of its time, at most, that a worker spends looking; a look takes longer with many indexes
IDLE_SECONDS = 4.0  # before it leaves: trades a slot and some memory against loading NumPy again
TURN_SECONDS = 1.0  # after which it makes way for a database that waits, once it has no merge running
OPEN_WRITER_SECONDS = 10  # for which it waits for an open transaction's commit, and then between looks for that
BUSY_SECONDS = 0.25  # before it tries again for a lock
MOST_RETRY_SECONDS = 60  # after failures
STORING_SECONDS = 2.0  # that it spends on storing a merge between looks at the log
MERGE_DESCRIPTORS = 3 * 8  # two files and its progress, for each of the most merges that can run at once
VACUUMED_SHARE = 0.1  # of the chunks, whose deletion calls for a vacuum; autovacuum comes too seldom under churn
VACUUMED_CHUNKS = 1024
VACUUMED_LOG_ROWS = 20_000
MOST_VACUUMED_BYTES = 2 << 30  # a worker cannot give way during a vacuum, so larger tables are left to autovacuum
INTERNAL_ERROR = "XX000"

_DELETED = """SELECT pg_stat_get_tuples_deleted(t) + pg_stat_get_xact_tuples_deleted(t) AS rows,
        pg_relation_size(t) AS bytes
    FROM unnest('{pgvec._chunks, pgvec._changes}'::regclass[]) t"""


def work() -> int:
    """Is pgvec._work."""
    if session.worker is None:
        session.worker = Worker()
    try:
        return next(session.worker.rounds, LEAVE)
    except failures.EXPECTED as failure:
        if failures.describe(failure)[0] != CANCELED:
            raise
        return LEAVE


def next_work() -> int:
    """Is pgvec._next_work."""
    try:
        return session.worker.seconds_until_needed() if session.worker else 0
    except plpy.SPIError:
        return OPEN_WRITER_SECONDS


class Worker:
    """Looks after the indexes of one database."""

    def __init__(self) -> None:
        self.indexes: dict[int, Upkeep] = {}
        self.neighbours = Neighbours()
        self.rounds = self.live()
        self._deleted_at_vacuum: list[int] = []

    def live(self) -> Iterator[int]:
        self._settle_in()
        began = active_at = time.time()
        while not self.neighbours.need_the_database():
            is_last_pass = time.time() > began + TURN_SECONDS and self.neighbours.wait_for_a_turn()
            due, needs_vacuum, pause = self._look(is_last_pass and not self._merges())
            if needs_vacuum:
                yield VACUUM
            for index, step in self._steps(due):
                self._attempt(index, step)
                pause = 0
                active_at = time.time()
                yield 0
                if self.neighbours.need_the_database():
                    return
            if self._next_need() <= time.time() + IDLE_SECONDS / 2:
                active_at = time.time()
            patience = OPEN_WRITER_SECONDS if self.neighbours.are_writing() else IDLE_SECONDS
            if time.time() > active_at + patience or (is_last_pass and not self._merges()):
                break
            yield int(1000 * pause)
        else:
            return
        for index in self.indexes.values():  # a rolled-back build leaves its files, and no new version
            if index.retry_at <= time.time():
                self._attempt(index, index.remove_unused_files)

    def _look(self, in_a_hurry: bool) -> tuple[list[Upkeep], bool, float]:
        """Returns the indexes to flush, whether to vacuum, and the seconds until the next look."""
        began = time.perf_counter()
        try:
            due = self._survey(in_a_hurry)
            return due, self._needs_vacuum(), max(POLL_SECONDS, (time.perf_counter() - began) / POLL_SHARE)
        except plpy.SPIError as failure:
            if failures.sqlstate(failure) != LOCK_NOT_AVAILABLE:
                raise
            return [], False, BUSY_SECONDS

    def _settle_in(self) -> None:
        os.nice(NICE)
        with suppress(OSError):  # where Linux shares the cores out by session, only this counts
            Path("/proc/self/autogroup").write_text(str(NICE))
        descriptors.reserve(MERGE_DESCRIPTORS)
        self.neighbours.leave_queue()
        shutil.rmtree(cache_folders.MERGES, ignore_errors=True)
        cache_folders.remove_unused_now_and_then()

    def _survey(self, in_a_hurry: bool = False) -> list[Upkeep]:
        """Looks at every index's record and log, and returns those that are due to be flushed."""
        rows = changelog.survey(schedule.MOST_PENDING_ROWS)
        before = self.indexes
        self.indexes = {}
        due = []
        for row in rows:
            index = self.indexes[row["id"]] = before.pop(row["id"]) if row["id"] in before else Upkeep(row["id"])
            index.shows_error = row["shows_error"]
            if index.version != row["version"]:
                index.version = row["version"]
                index.review_at = 0.0
            if index.is_flush_due(row["logged"]) or (in_a_hurry and row["logged"]):
                due.append(index)
        for dropped in before.values():
            dropped.abandon_merges()
        return due

    def _merges(self) -> list[Merge]:
        return [merge for index in self.indexes.values() for merge in index.merges]

    def _steps(self, due: list[Upkeep]) -> Iterator[tuple[Upkeep, Callable[[], None]]]:
        """Yields all that can be done now, with each step's index."""
        for index in self.indexes.values():
            for merge in index.merges:
                stop = time.time() + STORING_SECONDS
                while merge.is_built() and not merge.ended and index.retry_at <= time.time() < stop:
                    yield index, partial(index.store_merge, merge, self.neighbours.give_way)
        for index in due:
            if index.retry_at <= time.time():
                yield index, partial(index.flush, self.neighbours.give_way)
        for index in self.indexes.values():
            if max(index.review_at, index.retry_at) <= time.time():
                yield index, partial(index.review, self._merges())

    def _attempt(self, index: Upkeep, step: Callable[[], None]) -> None:
        """Runs a step. One that fails is rolled back and tried again later, so that no index holds up the others."""
        try:
            with guard.subtransaction():
                return step()
        except Exception as failure:
            code = failures.describe(failure)[0] if isinstance(failure, failures.EXPECTED) else INTERNAL_ERROR
            if code == CANCELED:
                raise
            index.review_at = 0.0
            if isinstance(failure, Busy) or code == LOCK_NOT_AVAILABLE:
                index.retry_at = time.time() + BUSY_SECONDS
                return
            message = f"{code}: {str(failure) or type(failure).__name__}"
        index.abandon_merges(only_built=True)
        index.failures += 1
        is_old = index.shows_error and index.failures == 1  # an earlier worker failed too
        index.retry_at = time.time() + (MOST_RETRY_SECONDS if is_old else min(2**index.failures, MOST_RETRY_SECONDS))
        plpy.warning(f"pgvec: upkeep of the index on the table with oid {index.id >> TAG_BITS} failed: {message}")
        with suppress(*failures.EXPECTED), guard.subtransaction():
            if versions.lock(index.id, wait=False):
                versions.set_error(index.id, message)

    def _needs_vacuum(self) -> bool:
        chunks, log = spi.read(_DELETED)
        deleted = [chunks["rows"], log["rows"]]
        self._deleted_at_vacuum = self._deleted_at_vacuum or deleted
        dead_chunks, dead_log_rows = (now - then for now, then in zip(deleted, self._deleted_at_vacuum, strict=True))
        enough = max(VACUUMED_CHUNKS, VACUUMED_SHARE * chunks["bytes"] / CHUNK)
        if chunks["bytes"] > MOST_VACUUMED_BYTES or (dead_chunks < enough and dead_log_rows < VACUUMED_LOG_ROWS):
            return False
        self._deleted_at_vacuum = deleted
        return True

    def _next_need(self) -> float:
        """Returns when some index next needs a step, if nothing more is written."""
        times = [max(i.retry_at, 0 if i.backlog or i.merges else i.review_at) for i in self.indexes.values()]
        return min(times, default=math.inf)

    def seconds_until_needed(self) -> int:
        """Ends all merges, and tells when the database needs its next worker."""
        for index in self.indexes.values():
            index.abandon_merges()
        if self.neighbours.need_the_database():
            return OPEN_WRITER_SECONDS
        # In this order, so that a transaction that ends in between is seen by one or the other.
        seconds = OPEN_WRITER_SECONDS if Neighbours().are_writing() else math.inf
        self._survey()
        seconds = min(seconds, self._next_need() - time.time())
        return NEVER if seconds == math.inf else max(0, math.ceil(seconds))
