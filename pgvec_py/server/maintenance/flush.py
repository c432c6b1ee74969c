"""Turns logged changes into segments at the end of a writer's statement, with the index's record locked.

As in `rebuild`, the log is emptied before the table is read. Builders are imported only once a flush is due, since they
bring NumPy, and most calls end before that.
"""

from __future__ import annotations

import os

from pgvec_py.core import merging
from pgvec_py.server.catalog import old_snapshots, registry
from pgvec_py.server.catalog.definition import tag_of
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.maintenance import rebuild, versions
from pgvec_py.server.maintenance.budget import Budget, flush_threshold
from pgvec_py.server.pg import backend
from pgvec_py.server.storage import changelog, new_files, store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pgvec_py.runtime.segment import Selection
    from pgvec_py.runtime.types import Key

MOST_TAKEN = 1_000_000  # log rows held in memory
SERIALIZABLE_ODDS = 16  # reading the log makes serializable writers conflict, so only one in this many looks


@new_files.discarded_on_failure()
def maintain(rel: str, definition: str, truncated: bool) -> None:
    """Does the work of the triggers' function, at the end of a statement."""
    tag = tag_of(definition)
    if tag is None:  # such a trigger belongs to no index
        return
    index_id = registry.index_id(int(rel), tag)
    if truncated:
        _after_truncate(int(rel), index_id)
    elif backend.isolation() != backend.SERIALIZABLE or os.urandom(1)[0] % SERIALIZABLE_ODDS == 0:
        _flush_if_due(index_id)


def _after_truncate(rel: int, index_id: int) -> None:
    record = versions.lock(index_id, wait=True)
    if record is None:
        old_snapshots.require_current([rel])
        return
    if rebuild.has_spare_length(record):
        rebuild.release_dims(record)
    if record.state == "ready" and not record.partitioned:
        rebuild.rebuild(record, strict=False)


def _flush_if_due(index_id: int) -> None:
    """Flushes if enough rows are logged, unless another writer is at it."""
    seen = registry.by_id(index_id)
    if seen is None:
        return
    threshold = flush_threshold(seen.spec.width)
    if changelog.count(seen.id, seen.log_position, threshold)[0] < threshold:
        return
    record = versions.lock(index_id, wait=False)
    if record is None:
        return
    if record.state == "ready":
        flush(record)
    else:  # whatever builds it will read the whole table
        versions.publish(record, changelog.clear(record.id, record.log_position), record.state)


def flush(record: IndexRecord) -> None:
    """Turns dirty rows into a segment, and merges as much as this transaction's budget allows."""
    from pgvec_py.server.maintenance import merge_scheduler, segment_writer

    dirty, written = changelog.count(record.id, record.log_position)
    selections = store.load(record)
    segment_rows = segment_writer.segment_rows(record.spec)
    budget = Budget(_sizes(selections), record.spec.width, segment_rows, dirty, written)
    _remove_unused_files(record, selections)
    if budget.rebuilds:
        rebuild.rebuild(record, strict=False)
        return

    selections, jobs = merge_scheduler.advance(record, selections, budget.merge_bytes)
    claimed = {segment_id for job in jobs for segment_id in job.sources}
    selections, position = _drain_log(record, selections, claimed, budget.rows, segment_rows)
    sources = _due(_unclaimed(selections, claimed), 0, segment_rows)
    if sources and len(jobs) < merge_scheduler.MAX_JOBS:
        merge_scheduler.start(record, sources)
    versions.publish(record, position, "ready")


def _remove_unused_files(record: IndexRecord, selections: list[Selection]) -> None:
    from pgvec_py.server.storage import cache_folders

    if record.writer != versions.my_xid():  # or a rollback could need the files of the version before
        store.remove_old_files(record, selections)
    cache_folders.remove_unused_now_and_then()


def _drain_log(
    record: IndexRecord, selections: list[Selection], claimed: set[str], budget_rows: int, segment_rows: int
) -> tuple[list[Selection], str]:
    """Moves up to `budget_rows` logged rows into segments. Returns all the segments, and the new log position.

    The last new segment also takes in the small ones that are due, but for those that a running merge has `claimed`.
    """
    position = record.log_position
    left = budget_rows
    while True:
        texts, position, emptied = changelog.take(record.id, position, min(left, segment_rows, MOST_TAKEN))
        left -= len(texts)
        is_last = emptied or left <= 0
        keys = record.table.key.parse(texts)
        free = _unclaimed(_mask(record, selections, keys), claimed)
        merged = _due(free, len(keys), min(budget_rows, segment_rows)) if is_last else []
        _write_segment(record, keys, merged)
        selections = store.load(record, store.stored_segments(selections))
        if is_last:
            return selections, position


def _write_segment(record: IndexRecord, keys: Sequence[Key], merged: list[Selection]) -> None:
    """Stores the current rows of these keys in one segment with the `merged` ones, which it replaces."""
    from pgvec_py.server.maintenance import segment_writer

    with segment_writer.writing(record, row_count=len(keys) + sum(s.count for s in merged)) as writer:
        writer.add_rows(record.table.fetch(keys, 4 * record.spec.width))
        for selection in merged:
            writer.add_selection(selection)
    store.delete([segment.id for segment in store.stored_segments(merged)])


def _sizes(selections: list[Selection]) -> list[tuple[int, int]]:
    return [(selection.count, selection.segment.struct.rows) for selection in selections]


def _unclaimed(selections: list[Selection], claimed: set[str]) -> list[Selection]:
    return [selection for selection in selections if store.segment_of(selection).id not in claimed]


def _due(selections: list[Selection], incoming: int, limit: int) -> list[Selection]:
    """Picks the segments to merge with `incoming` new rows, within `limit` rows in all."""
    return [selections[place] for place in merging.due(_sizes(selections), incoming, limit)]


def _mask(record: IndexRecord, selections: list[Selection], keys: Sequence[Key]) -> list[Selection]:
    """Stores that the segments' rows with these keys are dead, and returns the segments that still have rows."""
    block = record.table.key_kind.to_block(keys)
    handles = record.table.key_kind.handles(block)
    left = []
    for before in selections:
        after = before.without(handles)
        if not after.count:
            store.delete([store.segment_of(after).id])
            continue
        if after is not before:
            store.save(record, store.segment_of(after).header, after.count, after.rows)
        left.append(after)
    return left
