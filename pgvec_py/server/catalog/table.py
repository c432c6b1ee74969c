"""Reads the indexed rows of a user's table, as its owner."""

from __future__ import annotations

import plpy

from pgvec_py.server import session
from pgvec_py.server.catalog.columns import primary_key, read_columns
from pgvec_py.server.pg import spi
from pgvec_py.server.pg.backend import as_owner
from pgvec_py.server.pg.failures import sqlstate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any, Protocol

    from pgvec_py.core.options import Spec
    from pgvec_py.runtime.keys import KeyKind
    from pgvec_py.runtime.pending import Pending
    from pgvec_py.runtime.search import Searcher
    from pgvec_py.runtime.types import Key
    from pgvec_py.server.catalog.definition import Definition

    RowBatch = tuple[list[Key], list[bytes]]  # the keys of some rows, and their datums

    class ColumnKind(Protocol):
        """Does what differs between indexing a column of vectors and one of text. `row` names the table in SQL."""

        def validate_column(self, table: Table, definition: Definition) -> None:
            """Raises unless the column suits a new index, and completes its definition from the column."""

        def first_length(self, table: Table) -> int:
            """Returns the length of the table's first vector, or 0 if it has none."""

        def datum(self, table: Table, row: str) -> str:
            """Returns SQL for the indexed column as the bytes that kernels take."""

        def compared(self, table: Table, row: str) -> str:
            """Returns SQL for a value that differs between two rows if their datums do."""

        def checked(self, table: Table, key: str, definition: Definition) -> str:
            """Returns SQL for a trigger that gives `key`, unless the row NEW must be refused."""

        def pending(self, spec: Spec, key_kind: KeyKind) -> Pending:
            """Makes an empty holder of pending rows."""

        def searcher(self, spec: Spec, key_kind: KeyKind) -> Searcher:
            """Makes the scratch space for searches."""


BATCH_BYTES = 4 << 20  # read from a table at a time: trades memory against the number of calls
NOT_THE_INPUTS_FAULT = ("08", "40", "53", "55", "57", "58")  # classes of SQLSTATE


def batch_rows(row_bytes: int, last: Sequence[bytes]) -> int:
    """Returns how many rows to read next. Texts have any size, so the first batch is small and guides the next."""
    size = max(1, row_bytes, sum(map(len, last)) // max(1, len(last)))
    return max(16, min(4096, 16 * len(last) or 64, BATCH_BYTES // size))


class Table:
    """An indexed table: its indexed column, its key, and the statements that read them."""

    def __init__(self, oid: int, columns: Sequence[int], kind: ColumnKind) -> None:
        """`columns` are the numbers of the indexed column and then of the key's."""
        self.oid = oid
        self.kind = kind
        self.column, *key_columns = read_columns(oid, columns)
        self.name = self.column.table
        self.owner = self.column.owner
        self.partitioned = self.column.partitioned
        self.key = primary_key(key_columns, self.column)
        self.key_kind = self.key.kind
        # PostgreSQL locks the table and checks the privileges of a subquery that it drops, but opens none of its files.
        names = ", ".join(column.quoted for column in (self.column, *self.key.columns))
        self._privilege_check = (
            f"SELECT pg_catalog.row_security_active({oid}::pg_catalog.oid) AS guarded"
            f" WHERE NOT EXISTS (SELECT FROM (SELECT {names} FROM {self.name} OFFSET 0) t WHERE false)"
        )

    def _statement(self, sql: str, types: str = "") -> spi.Statement:
        """Returns a prepared statement that serves only this description of the table."""
        statements = session.table_statements
        statement = statements.pop((self, sql), None) or spi.prepare(sql, types)  # and so it becomes the newest
        return session.remember(statements, (self, sql), statement, session.MAX_TABLE_STATEMENTS)

    def lock_and_check_privileges(self) -> bool:
        """Does both as a SELECT of the key and the column does. Returns whether row-level security applies."""
        return bool(self._statement(self._privilege_check).execute()[0]["guarded"])

    def lock_in_mode(self, mode: str) -> None:
        """Runs LOCK TABLE as the owner. `mode` is all that follows IN."""
        with as_owner(self.owner):
            plpy.execute(f"LOCK TABLE {self.name} IN {mode}")

    def lock(self) -> None:
        """Takes the lock of a SELECT, as the owner, since planning any query on the table can run the owner's code."""
        with as_owner(self.owner):
            self.lock_and_check_privileges()

    def _select(self, value: str | None = None) -> str:
        return f"SELECT {self.key.value('t')} AS k, {value or self.kind.datum(self, 't')} AS v FROM"

    def _select_all(self, value: str | None = None) -> str:
        return f"{self._select(value)} {self.name} t WHERE t.{self.column.quoted} IS NOT NULL"

    def describe(self, key: object) -> str:
        """Names the indexed column, and the row with this key if one is given, for an error message."""
        return f"column {self.column.name} of {self.name}" + ("" if key is None else f" at key {key!s:.200}")

    def first(self) -> tuple[Key, bytes] | None:
        """Returns the key and the datum of some row that has a value to index."""
        with as_owner(self.owner):
            return next(((row["k"], row["v"]) for row in plpy.execute(f"{self._select_all()} LIMIT 1")), None)

    def first_key_where(self, condition: str) -> bytes | None:
        """Returns the key, in the server's encoding, of a row `t` that has a value and meets `condition`."""
        sql = f"""SELECT convert_to({self.key.text("t")}, getdatabaseencoding()) FROM {self.name} t
            WHERE t.{self.column.quoted} IS NOT NULL AND {condition} LIMIT 1"""
        with as_owner(self.owner):
            key: bytes | None = spi.value(plpy.execute(sql))
        return key

    def check_look_up(self) -> None:
        """Raises if rows cannot be found by their keys, as every search and flush will need."""
        key = f"(SELECT NULL::{self.key.array_type.removesuffix('[]')})"
        with as_owner(self.owner):
            spi.prepare(f"SELECT FROM {self.name} t WHERE {self.key.equals('t', key)}")

    def scan(self, row_bytes: int, value: str | None = None) -> Iterator[RowBatch]:
        """Yields all the rows that have a value to index, in batches. `value` is SQL to read in place of the datum."""
        with as_owner(self.owner):
            cursor = plpy.cursor(self._select_all(value))
            datums = list[bytes]()
        while True:
            with as_owner(self.owner):
                rows = cursor.fetch(batch_rows(row_bytes, datums))
            if not len(rows):
                cursor.close()
                return
            datums = [row["v"] for row in rows]
            yield [row["k"] for row in rows], datums

    def fetch(self, keys: Sequence[Key], row_bytes: int, value: str | None = None) -> Iterator[RowBatch]:
        """Yields the rows that have these distinct keys and a value to index, in batches. `value` is as in `scan`."""
        for rows in self._fetch(keys, row_bytes, value):
            yield [row["k"] for row in rows], [row["v"] for row in rows]

    def fetch_with(self, keys: Sequence[Key], row_bytes: int, other: str) -> Iterator[tuple[RowBatch, list[bytes]]]:
        """Is like `fetch`, and gives beside each batch what the SQL `other` is for its rows."""
        for rows in self._fetch(keys, row_bytes, f"{other} AS other, {self.kind.datum(self, 't')}"):
            yield ([row["k"] for row in rows], [row["v"] for row in rows]), [row["other"] for row in rows]

    def _fetch(self, keys: Sequence[Key], row_bytes: int, value: str | None) -> Iterator[list[dict[str, Any]]]:
        stop = 0
        rows: list[dict[str, Any]] = []
        while stop < len(keys):
            start = stop
            stop = start + batch_rows(row_bytes, [row["v"] for row in rows])
            with as_owner(self.owner, by_key=True):
                rows = [row for row in self._look_up(keys[start:stop], value) if row["v"] is not None]
            yield rows

    def one_row_statement(self, other: str) -> spi.Statement:
        """Prepares the owner's look-up of the key $1, for its datum if $2 is true, and for the SQL `other`."""
        datum = f"CASE WHEN $2 THEN {self.kind.datum(self, 't')} END"
        sql = f"SELECT {datum}, {other} FROM {self.name} t WHERE {self.key.equals('t', '$1')}"
        with as_owner(self.owner, by_key=True):
            return self._statement(sql, f"{self.key.array_type.removesuffix('[]')} bool")

    def mean_bytes(self, keys: Sequence[Key]) -> int:
        """Returns the mean size of the values of the rows with these keys, without reading those from TOAST."""
        with as_owner(self.owner, by_key=True):
            sizes = [row["v"] or 0 for row in self._look_up(keys, f"octet_length({self.kind.compared(self, 't')})")]
        return sum(sizes) // max(1, len(sizes))

    def _look_up(self, keys: Sequence[Key], value: str | None = None) -> spi.Rows:
        """Reads the rows with these keys, leaving out any text that is no key of this table."""
        # OFFSET keeps it a look-up for each key, even if the plan was made while the table was empty.
        sql = (
            f"SELECT r.* FROM unnest($1) u (k), LATERAL ({self._select(value)} {self.name} t"
            f" WHERE {self.key.equals('t', 'u.k')} OFFSET 0) r"
        )
        try:
            return self._statement(sql, self.key.array_type).execute([keys])
        except plpy.SPIError as failure:
            if not self.key_kind.is_text or sqlstate(failure).startswith(NOT_THE_INPUTS_FAULT):
                raise
        # A role that writes the table can log any text, and one that is no key must not break the index.
        return self._statement(sql, self.key.array_type).execute([self._well_formed(keys)])

    def _well_formed(self, keys: Sequence[Key]) -> list[Key]:
        """Returns those of these texts that the key's types accept, by halving the list wherever it fails."""
        values = ", ".join(self.key.values_from_text("k"))
        try:
            self._statement(f"SELECT {values} FROM unnest($1) k", "text[]").execute([keys])
            return list(keys)
        except plpy.SPIError as failure:
            if sqlstate(failure).startswith(NOT_THE_INPUTS_FAULT):
                raise
        half = len(keys) // 2
        return self._well_formed(keys[:half]) + self._well_formed(keys[half:]) if half else []
