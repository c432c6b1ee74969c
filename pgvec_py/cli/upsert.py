"""Does `pgvec load --upsert`: the file goes into a temporary table, and from there adds or changes the table's rows."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import click
from psycopg import sql

from pgvec_py.cli import common
from pgvec_py.cli.blame import write_or_blame
from pgvec_py.cli.common import Connection
from pgvec_py.cli.files.source import BATCH_ROWS, BadFile, Source, column_name

STAGE = 'pg_temp."pgvec upsert"'
PLACE = "pgvec place"  # the stage's column for a row's place in the file, which several rows may share
NUMBER = "pgvec number"  # and for its order

UNIQUE_COLUMNS = """
SELECT attname AS name FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
WHERE indrelid = %s::regclass AND indisunique AND indisvalid AND indnkeyatts = 1 AND indpred IS NULL
"""

# The stage has the table's types and collations, so keys are equal in it just when they are in the table.
CREATE_STAGE = """
CREATE TEMPORARY TABLE {stage} ON COMMIT DROP AS SELECT {columns} FROM {table} WITH NO DATA;
ALTER TABLE {stage} ADD {place} bigint, ADD {number} bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY
"""
FIRST_WITHOUT_KEY = "SELECT {place} FROM {stage} WHERE num_nulls({key}) > 0 ORDER BY {number} LIMIT 1"
DROP_REPEATS = """
DELETE FROM {stage} WHERE {number} IN (
    SELECT {number} FROM (
        SELECT {number}, {number} < max({number}) OVER (PARTITION BY {key}) AS is_replaced FROM {stage}
    ) AS ranked WHERE is_replaced
)
"""
NEXT_ROWS = "SELECT {number}, {place} FROM {stage} WHERE {number} > {after} ORDER BY {number} LIMIT {rows}"
# ON CONFLICT alone would check a row that exists as a new one, and so refuse a file that lacks a NOT NULL column.
# Here it is for a key that another transaction adds meanwhile, whose row is left for UPDATE.
INSERT = """
WITH added AS (
    INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE
    SELECT {columns} FROM {stage} AS staged
    WHERE {among} AND NOT EXISTS (SELECT FROM {table} AS stored WHERE {same_key}) ORDER BY {number}
    ON CONFLICT ({key}) DO NOTHING RETURNING {key}
)
DELETE FROM {stage} AS staged USING added AS stored WHERE {among} AND {same_key}
"""
# Values are compared as bytes, since json has no equality, and that of numeric holds 1.10 the same as 1.1.
UPDATE = """
UPDATE {table} AS stored SET ({values}) = ROW({staged_values}) FROM {stage} AS staged
WHERE {among} AND {same_key} AND record_image_ne(ROW({stored_values}), ROW({staged_values}))
"""


class Upsert:
    """Makes the stage, which the caller fills with the table's `columns` and with PLACE, and then applies it."""

    def __init__(
        self, connection: Connection, source: Source, table: str, columns: Sequence[str], key: str | None
    ) -> None:
        """`key` names a unique column to match rows by, in place of the primary key."""
        self._connection = connection
        self._source = source
        self._key = _key_columns(connection, table, key)
        if missing := [name for name in self._key if name not in columns]:
            raise BadFile(
                f"{source.path.name} has no column {missing[0]}, by which --upsert finds the rows of {table}."
                " Name another unique column with --key, or leave out --upsert to add every row"
            )
        values = [name for name in columns if name not in self._key] or self._key
        self._parts: dict[str, sql.Composable] = {
            "table": sql.SQL(table),
            "stage": sql.SQL(STAGE),
            "place": sql.Identifier(PLACE),
            "number": sql.Identifier(NUMBER),
            "columns": _names(columns),
            "key": _names(self._key),
            "same_key": sql.SQL("({}) = ({})").format(_names(self._key, "stored"), _names(self._key, "staged")),
            "values": _names(values),
            "stored_values": _names(values, "stored"),
            "staged_values": _names(values, "staged"),
        }
        self.inserted = 0
        self.updated = 0
        self.repeated = 0  # rows of the file that a later one with the same key replaced
        connection.execute(self._statement(CREATE_STAGE))

    @property
    def unchanged(self) -> int:
        return self._source.rows - self.repeated - self.inserted - self.updated

    def apply(self) -> None:
        """Adds the staged rows whose keys are new, and writes the others over the table's where they differ."""
        self._connection.execute(self._statement("ANALYZE {stage} ({number}, {key})"))
        for (place,) in self._connection.execute(self._statement(FIRST_WITHOUT_KEY)):
            raise self._source.fault(place, f"the key ({', '.join(self._key)}) is missing, and --upsert needs it")
        self.repeated = self._connection.execute(self._statement(DROP_REPEATS)).rowcount
        with common.progress_bar("Upserting", self._source.rows - self.repeated) as advance:
            for numbers, places in self._batches():
                write_or_blame(self._source, places, partial(self._write, numbers))
                advance(len(numbers))

    def _batches(self) -> Iterator[tuple[list[int], list[int]]]:
        """Yields the numbers and the places of the staged rows, in the file's order."""
        after = 0
        while rows := self._connection.execute(self._statement(NEXT_ROWS, after=after, rows=BATCH_ROWS)).fetchall():
            yield [number for number, _ in rows], [place for _, place in rows]
            after = rows[-1][0]

    def _write(self, numbers: Sequence[int], rows: slice) -> None:
        chosen = numbers[rows]
        among = self._statement("{number} BETWEEN {first} AND {last}", first=chosen[0], last=chosen[-1])
        with self._connection.transaction():
            inserted = self._connection.execute(self._statement(INSERT, among=among)).rowcount
            updated = self._connection.execute(self._statement(UPDATE, among=among)).rowcount
        self.inserted += inserted
        self.updated += updated

    def _statement(self, template: str, **values: int | sql.Composable) -> sql.Composed:
        return sql.SQL(template).format(**self._parts, **values)


def _names(columns: Iterable[str], *qualifier: str) -> sql.Composed:
    return sql.SQL(", ").join(sql.Identifier(*qualifier, name) for name in columns)


def _key_columns(connection: Connection, table: str, key: str | None) -> list[str]:
    """Returns the columns that rows are matched by: the unique one that `key` names, or else the primary key's."""
    if key is None:
        names = [column["name"] for column in common.primary_key(connection, table)]
        fault = f"{table} has no primary key, by which --upsert finds its rows: name a unique column with --key"
    else:
        unique = [column["name"] for column in common.records(connection, UNIQUE_COLUMNS, [table])]
        names = [key] if key in unique else [name for name in unique if column_name(name) == column_name(key)][:1]
        fault = f"{table} has no unique column {key}, by which --upsert could find its rows"
    if not names:
        raise click.ClickException(fault)
    return names
