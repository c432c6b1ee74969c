"""Tells a worker what other processes want of it: its locks, its database or its turn."""

from __future__ import annotations

import time
from pathlib import Path

from pgvec_py.native.kernels.protocol import QUEUE
from pgvec_py.runtime.library import library
from pgvec_py.server.maintenance.upkeep import Busy
from pgvec_py.server.pg import backend, guard, spi

LOOK_SECONDS = 0.1  # between looks at the server's locks, which briefly hold up all who take one

# DROP, RENAME and CREATE DATABASE ... TEMPLATE lock the database, and then wait five seconds for others to leave it.
_LOCKS = """SELECT
        coalesce(bool_or(classid = 'pg_database'::regclass AND objid = $1 AND locktype = 'object'
            AND mode IN ('ShareLock', 'AccessExclusiveLock')), false) AS need_the_database,
        coalesce(bool_or(CASE WHEN NOT granted THEN pg_backend_pid() = ANY (pg_blocking_pids(pid)) END), false) AS wait,
        coalesce(bool_or(database = $1 AND relation = 'pgvec._changes'::regclass AND mode = 'RowExclusiveLock'), false)
            AS write
    FROM pg_locks WHERE pid IS DISTINCT FROM pg_backend_pid()"""


class Neighbours:
    """Answers from a look at the server's locks that is at most LOOK_SECONDS old."""

    def __init__(self) -> None:
        self._seen: dict[str, bool] = {}
        self._next_look = 0.0

    def _look(self) -> dict[str, bool]:
        if time.monotonic() >= self._next_look:
            self._seen = spi.read(_LOCKS, "oid", backend.DATABASE)[0]
            self._next_look = time.monotonic() + LOOK_SECONDS
        return self._seen

    def need_the_database(self) -> bool:
        return self._look()["need_the_database"]

    def are_writing(self) -> bool:
        """Tells whether a transaction that has logged a change is still open, or prepared."""
        return self._look()["write"]

    def give_way(self) -> None:
        """Raises if anyone waits for this process."""
        if self._look()["wait"] or self.need_the_database():
            raise Busy

    def leave_queue(self) -> None:
        for file in Path(QUEUE).glob(f"{backend.DATABASE}.*"):
            file.unlink(missing_ok=True)

    def wait_for_a_turn(self) -> bool:
        """Tells whether another database is due for a worker, and no turn is free."""
        for file in Path(QUEUE).glob("[0-9]*.[0-9]*"):
            if file.stem != str(backend.DATABASE) and int(file.suffix[1:]) <= time.time():
                with guard.subtransaction():
                    return not guard.call(library("door").has_free_turn.address)
        return False
