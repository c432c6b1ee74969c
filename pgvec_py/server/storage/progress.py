"""Tells other connections how a build is going, through a small file for each: a table would need a commit."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from time import monotonic

from pgvec_py.runtime.workers import Workers
from pgvec_py.server.catalog import registry
from pgvec_py.server.pg import backend, spi

FOLDER = f"{registry.CACHE}/{registry.UNCOPIED}progress"
INTERVAL = 0.2  # seconds between reports: often enough for a person who watches
FILE_BYTES = 1024  # every report is padded to this, so that it covers the one before


class Progress:
    """Reports on one build, until it is closed. A build that ends within INTERVAL writes no file."""

    def __init__(self, record: registry.IndexRecord) -> None:
        self._index = [record.table.owner, record.definition.name]  # now, since a merge's thread may run no SQL
        self._path = f"{FOLDER}/{backend.DATABASE}.{os.getpid()}.{id(self)}"
        self._due = monotonic() + INTERVAL
        self._file: int | None = None

    def show(self, workers: Workers) -> None:
        if monotonic() < self._due:
            return
        self._due = monotonic() + INTERVAL
        if self._file is None:
            os.makedirs(FOLDER, 0o700, exist_ok=True)
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        total = max(workers.done, workers.total) if workers.total else None
        row = [*self._index, workers.phase, workers.done, total]
        # In place: making a new file would wait for the disk, which the build keeps busy.
        os.pwrite(self._file, json.dumps(row).encode().ljust(FILE_BYTES), 0)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            with suppress(FileNotFoundError):
                os.unlink(self._path)


def report() -> list[tuple[object, ...]]:
    """Returns the rows of the view pgvec.progress, and removes the files of backends that died."""
    rows = []
    for name in os.listdir(FOLDER) if os.path.isdir(FOLDER) else ():
        with suppress(FileNotFoundError, ValueError):  # gone, or being written
            database, pid, _ = map(int, name.split("."))
            if not len(spi.read("SELECT FROM pg_locks WHERE pid = $1", "int4", pid)):
                os.unlink(f"{FOLDER}/{name}")
            elif database == backend.DATABASE:
                with open(f"{FOLDER}/{name}") as file:
                    owner, *row = json.load(file)
                if registry.owns(owner) or registry.monitors():
                    rows.append((pid, *row))
    return rows
