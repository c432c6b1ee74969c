"""Builds segments inside a backend, storing their chunks while the other cores compute."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import plpy

from pgvec_py.core import vectors
from pgvec_py.core.methods import method_named
from pgvec_py.core.options import EF_CONSTRUCTION, Spec, graph_candidates
from pgvec_py.runtime.files import CacheFile
from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.workers import Workers, signals_blocked
from pgvec_py.server import backend, chunks, spi, store
from pgvec_py.server.catalog import Entry
from pgvec_py.server.progress import Progress

with signals_blocked():  # NumPy's linear algebra starts threads as it loads
    import numpy as np

    from pgvec_py.build.choose import is_small
    from pgvec_py.build.draft import Draft, new_draft

LEAST_PART = 10_000
MOST_PART = 100_000_000  # the kernels number nodes in 30 bits


def part_rows(spec: Spec) -> int:
    """How many rows can be built together within maintenance_work_mem."""
    row_bytes = method_named("ivf" if spec.method == "auto" else spec.method).row_bytes
    row_bytes += 5 * max(0, graph_candidates(spec.options) - EF_CONSTRUCTION)
    return max(LEAST_PART, min(MOST_PART, backend.maintenance_memory() // row_bytes))


def samples(entry: Entry) -> bytes | None:
    return spi.value(spi.read("SELECT samples FROM pgvec._indexes WHERE id = $1", "int8", entry.root))


class Builder:
    """Takes rows, and stores a segment whenever it has a part's worth, and at the end of its `with` block."""

    def __init__(self, entry: Entry, *, strict: bool = False, beside: int = 0) -> None:
        """With `strict` a faulty vector is an error, and without it is left out. Only the owner may see such errors.

        `beside` is the number of rows, where they join other segments. So few that a scan is as quick get no structure.
        """
        self.entry, self.spec, self.strict, self.parts = entry, entry.spec, strict, 0
        if beside and not self.spec.of_text and is_small(beside, self.spec.dims):
            self.spec = self.spec.but(method="auto")
        self._progress, self._workers, self._limit = Progress(entry), Workers(self._tick), part_rows(self.spec)
        self._draft: Draft | None = None
        self._stored = 0
        self._files: list[str] = []

    def __enter__(self) -> Builder:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            if kind is None:
                self._finish()
                self._files.clear()
        finally:
            for path in self._files:  # of a build that failed
                Path(path).unlink(missing_ok=True)
            self._progress.end()
            if self._draft:
                self._draft.close()

    def _tick(self, workers: Workers) -> bool:
        self._progress.show(workers)
        if not workers.covered or self._draft is None or self._draft.out.settled() < self._stored + chunks.BATCH:
            spi.allow_cancel()
            return False
        self._stored = chunks.write(self._draft.out.header["id"], self._draft.out.read, self._stored)
        return True

    def _current(self) -> Draft:
        if self._draft is not None and self._draft.rows >= self._limit:
            self._finish()
        if self._draft is None:
            self._draft, self._stored = (
                new_draft(self.spec, self.entry.table.text_keys, self.entry.folder, self._workers),
                0,
            )
            self._workers.begin("reading rows", 0)
        return self._draft

    def add_rows(self, batches: Iterable[tuple[Sequence[Any], Sequence[bytes]]]) -> None:
        for keys, datums in batches:
            faulty = self._current().add_datums(keys, datums) if keys else None
            if faulty is not None and self.strict:
                vectors.check(datums[faulty], self.spec.dims, self.entry.table.describe(keys[faulty]))
            self._workers.done += len(keys)
            self._progress.show(self._workers)

    def add_selection(self, selection: Selection) -> None:
        self._current().add_selection(selection)

    def _finish(self) -> None:
        draft = self._draft
        if draft is None:
            return
        if draft.rows:
            if given := samples(self.entry):
                draft.samples = np.frombuffer(given, np.float32).reshape(-1, self.spec.dims)
            header = draft.finish(backend.maintenance_memory())
            self._files.append(CacheFile(self.entry.folder, header).path)
            self._workers.begin("storing", header["size"])
            while self._stored < header["size"]:
                self._workers.done = self._stored = chunks.write(header["id"], draft.out.read, self._stored)
                self._progress.show(self._workers)
            store.save(self.entry, header, draft.rows)
            self.parts += 1
        draft.close()
        self._draft = None


def build_all(entry: Entry, *, strict: bool) -> None:
    """Builds segments of the whole table."""
    with Builder(entry, strict=strict) as builder:
        builder.add_rows(entry.table.scan(4 * entry.spec.width))
    if strict and builder.parts > 1:
        plpy.notice(
            f"pgvec: {entry.table.name} was indexed in {builder.parts} parts, to stay within maintenance_work_mem",
            hint="Searches are faster with one part. Raise maintenance_work_mem and run pgvec.optimize.",
        )
