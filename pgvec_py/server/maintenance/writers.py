"""Does what no worker can, at the end of a writer's statement: follows a TRUNCATE, and sometimes flushes.

A writer flushes rows of its own that are too many for its searches to keep, and others' while no worker is free. It
takes a bounded portion, and gives up in time for its `statement_timeout`.
"""

from __future__ import annotations

import os
from contextlib import suppress

from pgvec_py.server import session
from pgvec_py.server.catalog import old_snapshots, registry
from pgvec_py.server.catalog.definition import tag_of
from pgvec_py.server.maintenance import flush, rebuild, schedule, versions
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.storage import changelog, new_files, store

OWN_BYTES = 128 << 20  # half of what a connection keeps of pending rows
SERIALIZABLE_ODDS = 16  # a flush makes serializable writers conflict, so only one in this many looks
TIME_ALLOWED = 0.5  # of statement_timeout, by the end of which a flush is given up
NO_WORKER = "no background worker was free; see max_worker_processes and pgvec.max_workers"
_LOGGED = """SELECT pg_stat_get_xact_tuples_inserted(log) - pg_stat_get_xact_tuples_deleted(log)
    FROM (VALUES ('pgvec._changes'::regclass)) v (log)"""


class OutOfTime(Exception):
    """The statement has too little time left for its flush."""


def maintain(rel: str, definition: str, truncated: bool) -> None:
    """Does the work of the triggers' function."""
    tag = tag_of(definition)
    if tag is None:  # such a trigger belongs to no index
        return
    index_id = registry.index_id(int(rel), tag)
    if truncated:
        return _after_truncate(int(rel), index_id)
    logged = spi.integer(spi.read(_LOGGED))  # the counts can include those of the transactions just before
    moment = backend.transaction_start(), logged
    if session.flush_considered.get(index_id) != moment:  # a statement queues many calls
        session.remember(session.flush_considered, index_id, moment)
        with suppress(OutOfTime):
            _flush_if_needed(index_id, max(0, logged))


@new_files.discarded_on_failure()
def _after_truncate(rel: int, index_id: int) -> None:
    record = versions.lock(index_id, wait=True)
    if record is None:
        old_snapshots.require_current([rel])
        return
    if rebuild.has_spare_length(record):
        rebuild.release_dims(record)
    if record.state == "ready" and not record.partitioned:
        rebuild.rebuild(record, strict=False)


def _flush_if_needed(index_id: int, logged: int) -> None:
    """`logged` is about the number of rows that this transaction has in the log, for all indexes."""
    seen = registry.by_id(index_id)
    if seen is None or not _has_time():
        return
    row_bytes = flush.row_bytes(seen)
    threshold = schedule.flush_threshold(row_bytes)
    has_worker = changelog.wake_worker()
    if logged * row_bytes < OWN_BYTES:
        if has_worker or (backend.isolation() == backend.SERIALIZABLE and os.urandom(1)[0] % SERIALIZABLE_ODDS):
            return
    counts = changelog.count(index_id, seen.log_position, 2 * logged + threshold)
    if (counts.own if has_worker else counts.rows) < threshold:
        return
    small = max(1, flush.small_rows(row_bytes) >> session.flushes_given_up)
    try:
        _flush(index_id, max(small, 2 * counts.own), small, has_worker)
    except OutOfTime:
        session.flushes_given_up += small > 1
        raise
    if session.flushes_given_up and backend.timeout_used() < TIME_ALLOWED / 2:  # twice as many would have fitted
        session.flushes_given_up -= 1


def _has_time() -> bool:
    return backend.timeout_used() < TIME_ALLOWED


def _check_time() -> None:
    if not _has_time():
        raise OutOfTime


@new_files.discarded_on_failure()
def _flush(index_id: int, most_rows: int, small_rows: int, has_worker: bool) -> None:
    """Flushes up to `most_rows` rows, unless another is at it."""
    record = versions.lock(index_id, wait=False)
    if record is None:
        return
    if record.writer != versions.my_xid():  # or a rollback could need the files of the version before
        store.remove_old_files(record, store.load(record))
    if not has_worker:
        versions.set_error(index_id, NO_WORKER)
    flush.flush(record, most_rows, small_rows, _check_time)
