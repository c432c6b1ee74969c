"""Turns logged changes into a segment, with the index's record locked.

As in `rebuild`, the log is emptied before the table is read. Builders are imported only once a flush is due, since they
bring NumPy.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from pgvec_py.core import merging
from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.types import Key
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.maintenance import rebuild, schedule, versions
from pgvec_py.server.pg import backend
from pgvec_py.server.storage import changelog, inventory, new_files, store

MOST_TAKEN = 1_000_000  # log rows held in memory
WEIGHED_TEXTS = 256  # of the logged ones, whose mean size stands for all
TEXT_COST = 16  # finding the words in a byte of text takes about as long as building so many bytes of vectors


def row_bytes(record: IndexRecord) -> int:
    """Returns what a logged row costs to fetch and to build, in bytes of vectors."""
    if not record.spec.of_text:
        return 4 * record.spec.dims
    texts = changelog.some_keys(record.id, record.log_position, WEIGHED_TEXTS)
    return TEXT_COST * record.table.mean_bytes(record.table.key.parse(texts))


@new_files.discarded_on_failure()
def flush(
    record: IndexRecord, most_rows: int, small_rows: int, check: Callable[[], None], claimed: Collection[str] = ()
) -> None:
    """Moves up to `most_rows` logged rows into a new segment. `check` is called often, and raises to give up.

    The segment also takes in those that are due within `small_rows`, but for those that a merge has `claimed`.
    """
    if record.state != "ready":  # whatever builds it will read the whole table
        return versions.publish(record, changelog.clear(record.id, record.log_position), record.state)
    from pgvec_py.server.maintenance import segment_writer

    most_rows = min(most_rows, MOST_TAKEN, schedule.segment_rows(record.spec, backend.maintenance_memory()))
    selections = store.load(record)
    live = sum(selection.count for selection in selections)
    logged = changelog.count(record.id, record.log_position, most_rows)
    if live <= logged.rows - logged.filter_only and logged.rows + live < most_rows:
        return rebuild.rebuild(record, strict=False, check=check)  # reading it all is quicker than finding each row

    taken = changelog.take(record.id, record.log_position, most_rows)
    keys = record.table.key.parse(taken.keys)
    left = _mask(record, selections, keys)
    free = [selection for selection in left if store.segment_of(selection).id not in claimed]
    sizes = [(selection.count, selection.segment.struct.rows) for selection in free]
    merged = [free[place] for place in merging.due(sizes, len(keys), small_rows)] if keys else []
    with segment_writer.writing(record, check, row_count=len(keys) + sum(s.count for s in merged)) as writer:
        writer.add_rows(record.table.fetch(keys, 4 * record.spec.width))
        for selection in merged:
            writer.add_selection(selection)
    inventory.delete([segment.id for segment in store.stored_segments(merged)])
    rebuild.add_missing_layers(record, check)
    if taken.filter_only and record.definition.filter_columns:
        _patch(record, [selection for selection in left if selection not in merged], taken.filter_only, check)
    versions.publish(record, taken.position, "ready")


def _patch(record: IndexRecord, selections: list[Selection], texts: list[str], check: Callable[[], None]) -> None:
    """Stores the current filter columns of the rows with these logged keys."""
    from pgvec_py.server.maintenance import layer_writer

    block = record.table.key_kind.to_block(record.table.key.parse(texts))
    for selection in selections:
        layer_writer.patch(record, selection, record.table.key_kind.handles(block), check)


def small_rows(bytes_per_row: int) -> int:
    """Returns how many rows a flush can build without holding anything up for long."""
    return schedule.rows_within(schedule.SMALL_BYTES, bytes_per_row)


def _mask(record: IndexRecord, selections: list[Selection], keys: Sequence[Key]) -> list[Selection]:
    """Stores that the segments' rows with these keys are dead, and returns the segments that still have rows."""
    block = record.table.key_kind.to_block(keys)
    handles = record.table.key_kind.handles(block)
    left = []
    for before in selections:
        after = before.without(handles)
        if not after.count:
            inventory.delete([store.segment_of(after).id])
            continue
        if after is not before:
            inventory.save(record.id, store.segment_of(after).header, after.count, after.rows)
        left.append(after)
    return left
