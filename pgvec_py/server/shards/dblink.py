"""Runs a statement on each of several shards at the same time, through dblink, as the caller's user mapping."""

from __future__ import annotations

import os
import time
from contextlib import suppress

import plpy

from pgvec_py.core.errors import NOT_READY, PgvecError
from pgvec_py.server import session
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.pg.failures import sqlstate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# What postgres_fdw sets, and so what the conditions that it writes count on.
SESSION = """SET search_path = pg_catalog; SET TimeZone = 'UTC'; SET DateStyle = ISO; SET IntervalStyle = postgres;
    SET extra_float_digits = 3"""
LOST = ("08", "57P")  # the starts of the SQLSTATEs of a connection that broke
LONGEST_SLEEP = 0.005  # seconds between polls: trades their cost against the delay of an answer


class Shard:
    """A partition that is a foreign table."""

    def __init__(self, row: dict[str, Any]) -> None:
        self.rel: int = row["rel"]
        self.name: str = row["name"]
        self.server: str = row["server"]
        self.stamp: str = row["stamp"]  # changes with the server's definition or its user mappings
        self.usable: bool = row["usable"]  # by the caller
        self.remote: str = row["remote"]  # the table's name on the shard, as postgres_fdw writes it
        self.dblink: str | None = row["dblink"]  # the quoted schema of that extension

    def error(self, state: str, message: object, hint: str | None = None) -> PgvecError:
        return PgvecError(state, f"shard {self.name} on server {self.server}: {message}", hint)


class Link:
    """Sends one statement to a shard and collects its answer, which must be one column of text."""

    def __init__(self, shard: Shard, statement: str) -> None:
        self.shard = shard
        self._statement = statement
        self._key = (backend.user(), shard.rel)
        self._connection: str | None = None
        self._reused = False

    def _call(self, function: str, *args: str, columns: str = "") -> spi.Rows:
        places = ", ".join(f"${place + 1}" for place in range(len(args) + 1))
        sql = f"SELECT * FROM {self.shard.dblink}.dblink_{function}({places}) {columns}"
        return spi.run(sql, "text " * (len(args) + 1), self._connection, *args)

    def send(self) -> None:
        """Sends the statement, on an idle connection if there is one that is still valid."""
        if self.shard.dblink is None:
            raise self.shard.error(NOT_READY, "the extension dblink is missing here", "Run CREATE EXTENSION dblink.")
        stamp, self._connection = session.idle_links.pop(self._key, ("", None))
        self._reused = stamp == self.shard.stamp and self.shard.usable
        try:
            if not self._reused:
                self.close()
                self._connection = f"pgvec_{os.urandom(8).hex()}"
                self._call("connect", self.shard.server)
                self._call("exec", SESSION)
            self._call("send_query", self._statement)
        except plpy.SPIError as failure:
            self._failed(failure)

    def receive(self) -> list[str] | None:
        """Returns the answer's lines, or None until the shard has answered."""
        try:
            if spi.value(self._call("is_busy")):
                return None
            rows = [row["line"] for row in self._call("get_result", columns="r (line pg_catalog.text)")]
            self._call("get_result", columns="r (line pg_catalog.text)")  # the end of the results
        except plpy.SPIError as failure:
            self._failed(failure)
            return None
        if not rows:  # every answer has a row; dblink gives none, and no error, for a query that it could not send
            self._retry("08006", "the connection was lost")
            return None
        # Whoever calls a SECURITY DEFINER function could otherwise go on using its owner's connection.
        if backend.user() == backend.outer_user() and self._connection:
            session.idle_links[self._key] = (self.shard.stamp, self._connection)
            self._connection = None
        return rows

    def _failed(self, failure: plpy.SPIError) -> None:
        state = sqlstate(failure)
        _, detail, hint, *_ = failure.spidata
        self._retry(state, f"{failure}{f' ({detail.strip()})' if detail else ''}", hint)

    def _retry(self, state: str, message: str, hint: str | None = None) -> None:
        """Sends again if a reused connection was lost, which may have happened long ago. Otherwise it raises."""
        if not (self._reused and state.startswith(LOST)):
            raise self.shard.error(state, message, hint) from None
        self.close()
        self.send()

    def close(self) -> None:
        if self._connection:
            with suppress(plpy.SPIError):  # it may never have opened
                if spi.value(self._call("is_busy")):
                    self._call("cancel_query")
                self._call("disconnect")
            self._connection = None


class Fanout:
    """Sends the statements as its block begins, so that this server can do its own work meanwhile."""

    def __init__(self, statements: list[tuple[Shard, str]]) -> None:
        self._links = [Link(shard, statement) for shard, statement in statements]

    def __enter__(self) -> Fanout:
        try:
            for link in self._links:
                link.send()
        except BaseException:
            self.__exit__()
            raise
        return self

    def answers(self) -> list[tuple[Shard, list[str]]]:
        """Waits for every shard's lines. It polls, since before PostgreSQL 17 dblink notices no cancel."""
        answers = []
        start = time.monotonic()
        for link in self._links:
            while (rows := link.receive()) is None:
                time.sleep(min(LONGEST_SLEEP, (time.monotonic() - start) / 20))
            answers.append((link.shard, rows))
        return answers

    def __exit__(self, *exception: object) -> None:
        for link in self._links:
            link.close()
