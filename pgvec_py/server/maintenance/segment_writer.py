"""Builds segments inside a backend, storing their chunks while the other cores compute."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

import plpy

from pgvec_py.core import vectors
from pgvec_py.core.options import Spec
from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.types import Key
from pgvec_py.runtime.workers import Workers, signals_blocked
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.maintenance import schedule
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.storage import chunks, inventory, new_files
from pgvec_py.server.storage.progress import Progress

with signals_blocked():  # NumPy's linear algebra starts threads as it loads
    from pgvec_py.build.choose import is_small
    from pgvec_py.build.segment_builder import SegmentBuilder, new_builder

__all__ = ["build_all", "new_builder", "spec_for", "writing"]


def spec_for(spec: Spec, rows: int) -> Spec:
    """Returns the settings for rows that join other segments: so few that a scan is as quick get no structure."""
    return spec.replace(method="auto") if not spec.of_text and is_small(rows, spec.dims) else spec


@contextmanager
def writing(
    record: IndexRecord, check: Callable[[], None], *, strict: bool = False, row_count: int = 0
) -> Iterator[SegmentWriter]:
    """Yields a `SegmentWriter`, and stores the last of its rows at the end of the block.

    `check` is called often, and raises to give up. With `strict` a faulty vector is an error, and without it is left
    out; only the owner may see such errors. Give `row_count` where the rows join other segments.
    """
    spec = spec_for(record.spec, row_count) if row_count else record.spec
    # A builder reports progress until it is closed, so the progress file must outlast it.
    with closing(Progress(record)) as progress, ExitStack() as open_draft:
        made = SegmentWriter(record, spec, strict, check, progress, open_draft)
        yield made
        made.finish_segment()


class SegmentWriter:
    """Takes rows, and stores a segment whenever it has as many as one can hold."""

    def __init__(
        self,
        record: IndexRecord,
        spec: Spec,
        strict: bool,
        check: Callable[[], None],
        progress: Progress,
        open_draft: ExitStack,
    ) -> None:
        self.record = record
        self.spec = spec
        self.strict = strict
        self.segments = 0
        self._check = check
        self._progress = progress
        self._open_draft = open_draft
        self._workers = Workers(self._tick)
        self._limit = schedule.segment_rows(spec, backend.maintenance_memory())
        self._builder: SegmentBuilder | None = None
        self._stored = 0

    def _report(self) -> None:
        self._progress.show(self._workers)
        self._check()

    def _tick(self, workers: Workers) -> bool:
        """Stores a batch of finished chunks if the other threads are busy. Returns whether it did."""
        self._report()
        if not workers.covered or self._builder is None or self._builder.out.settled() < self._stored + chunks.BATCH:
            spi.allow_cancel()
            return False
        self._stored = chunks.write(self._builder.out.header["id"], self._builder.out.read, self._stored)
        return True

    def _current(self) -> SegmentBuilder:
        """Returns the builder that takes the next rows, first finishing one that is full."""
        if self._builder is not None and self._builder.rows >= self._limit:
            self.finish_segment()
        if self._builder is None:
            builder = new_builder(self.spec, self.record.table.key_kind, self.record.folder, self._workers)
            self._builder = self._open_draft.enter_context(builder)
            self._stored = 0
            new_files.register(self.record.folder, builder.out.header["id"])
            self._workers.begin("reading rows", 0)
        return self._builder

    def add_rows(self, batches: Iterable[tuple[Sequence[Key], Sequence[bytes]]]) -> None:
        for keys, datums in batches:
            faulty = self._current().add_datums(keys, datums) if keys else None
            if faulty is not None and self.strict:
                vectors.check(datums[faulty], self.spec.dims, self.record.table.describe(keys[faulty]))
            self._workers.done += len(keys)
            self._report()

    def add_selection(self, selection: Selection) -> None:
        self._current().add_selection(selection)

    def finish_segment(self) -> None:
        """Builds and stores a segment of the rows taken since the last one."""
        builder = self._builder
        if builder is None:
            return
        if builder.rows:
            header = builder.finish(backend.maintenance_memory())
            self._workers.begin("storing", header["size"])
            while self._stored < header["size"]:
                self._workers.done = self._stored = chunks.write(header["id"], builder.out.read, self._stored)
                self._report()
            inventory.save(self.record.id, header, builder.rows)
            self.segments += 1
        self._open_draft.close()
        self._builder = None


def build_all(record: IndexRecord, check: Callable[[], None], *, strict: bool) -> None:
    """Builds segments of the whole table."""
    with writing(record, check, strict=strict) as built:
        built.add_rows(record.table.scan(4 * record.spec.width))
    if strict and built.segments > 1:
        plpy.notice(
            f"pgvec: {record.table.name} was indexed in {built.segments} parts, to stay within maintenance_work_mem",
            hint="Searches are faster with one part. Raise maintenance_work_mem and run pgvec.optimize.",
        )
