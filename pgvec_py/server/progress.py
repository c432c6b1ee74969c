"""Tells other connections how a build is going, through a small file for each backend: a table would need a commit."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from time import monotonic
from typing import Any

from pgvec_py.runtime.workers import Workers
from pgvec_py.server import catalog, spi

FOLDER = f"{catalog.CACHE}/progress"
INTERVAL = 0.2


class Progress:
    def __init__(self, entry: catalog.Entry) -> None:
        self._entry, self._path, self._due = entry, f"{FOLDER}/{os.getpid()}", monotonic() + INTERVAL
        self._shown = False

    def show(self, workers: Workers) -> None:
        if monotonic() < self._due:
            return
        entry, self._due, self._shown = self._entry, monotonic() + INTERVAL, True
        about = [entry.table.owner, json.loads(entry.definition)["name"]]
        os.makedirs(FOLDER, 0o700, exist_ok=True)
        with open(f"{self._path}.new", "w") as file:
            json.dump(
                [*about, workers.phase, workers.done, max(workers.done, workers.total) if workers.total else None], file
            )
        os.replace(f"{self._path}.new", self._path)

    def end(self) -> None:
        if self._shown:
            with suppress(FileNotFoundError):
                os.unlink(self._path)


def report() -> list[tuple[Any, ...]]:
    """Also removes the files of backends that died."""
    rows = []
    for name in os.listdir(FOLDER) if os.path.isdir(FOLDER) else ():
        with suppress(FileNotFoundError):
            sql = (
                "SELECT bool_or(database = (SELECT oid FROM pg_database WHERE datname = current_database()))"
                " FROM pg_locks WHERE pid = $1"
            )
            here = spi.read(f"{sql} HAVING count(*) > 0", "int4", int(name.removesuffix(".new")))
            if not len(here):
                os.unlink(f"{FOLDER}/{name}")
            elif spi.value(here) and name.isdigit():
                with open(f"{FOLDER}/{name}") as file:
                    owner, *row = json.load(file)
                if catalog.owns(owner):
                    rows.append((int(name), *row))
    return rows
