"""Loads vectors by binary COPY, whose stream is built a block of rows at a time with NumPy."""

import json
import struct
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import cast

import numpy as np
from numpy.typing import NDArray
from psycopg import Connection, Cursor, errors, sql
from psycopg.abc import Buffer
from psycopg.adapt import PyFormat, Transformer
from psycopg.rows import TupleRow, tuple_row

from pgvec_py.client.arrays import MatrixLike, VectorLike, array_header, cell, numbers
from pgvec_py.core.vectors import COPY_HEADER, MAX_DIMS

TRAILER = b"\xff\xff"
NULL = b"\xff\xff\xff\xff"
# Small enough to stay in the processor's cache, and for the server to parse one block while the next is built.
BLOCK_BYTES = 1 << 17
CONVERSION_ROWS = 10_000  # values that the server converts in one query: more take fewer round trips, and more memory

VECTOR_TYPES = {"_float4": ">f4", "_float8": ">f8", "vector": ">f4", "halfvec": ">f2"}
NUMBER_TYPES = {"int2": ">i2", "int4": ">i4", "int8": ">i8", "float4": ">f4", "float8": ">f8", "bool": "?"}
TEXT_TYPES = {"text", "varchar", "bpchar"}

# A domain travels as its base type. The name carries no length limit, because a cast would cut a long value
# short where COPY refuses it.
COLUMNS = """
SELECT a.attrelid::regclass::text, a.attname, base.typname, format_type(base.oid, -1)
FROM pg_attribute a
JOIN pg_type t ON t.oid = a.atttypid
JOIN pg_type base ON base.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
WHERE a.attrelid = %s::regclass AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attnum
"""

Vectors = MatrixLike | Sequence[VectorLike | None]
Values = Collection[object]  # one for each row
# One column's fields, sizes included: a record array where all have one width, else bytes for each row.
Fields = NDArray[np.void] | list[bytes]


@dataclass
class Target:
    """Describes a column that is copied into."""

    name: str
    type: str  # as pg_type names it
    sql_type: str  # as a cast names it


class VectorFields:
    """Encodes vectors for a column. `vectors` is a matrix, or a sequence of vectors with None for NULL."""

    def __init__(self, target: Target, vectors: Vectors) -> None:
        if target.type not in VECTOR_TYPES:
            raise errors.DatatypeMismatch(
                f'column "{target.name}" is {target.sql_type}: expected real[], double precision[], vector or halfvec'
            )
        self.name = target.name
        self.rows: Sequence[VectorLike | None] | NDArray[np.generic] = (
            vectors if isinstance(vectors, list | tuple) else numbers(cast(MatrixLike, vectors), 2)
        )
        self.dims = next((len(numbers(row, 1)) for row in self.rows if row is not None), 1)
        if not 1 <= self.dims <= MAX_DIMS:
            raise ValueError(f"a vector has 1 to {MAX_DIMS:,} dimensions, not {self.dims:,}")
        self.element = np.dtype(VECTOR_TYPES[target.type])
        self.is_array = target.type.startswith("_")
        self.head = (
            array_header((self.dims,), self.element.itemsize) if self.is_array else struct.pack(">hh", self.dims, 0)
        )
        body = cell(self.element.str) if self.is_array else self.element
        self.dtype = np.dtype([("size", ">i4"), ("head", f"V{len(self.head)}"), ("body", body, (self.dims,))])

    def __getitem__(self, block: slice) -> Fields:
        rows = self.rows[block]
        if isinstance(rows, np.ndarray):
            return self._encode(rows, block.start)
        matrix = np.zeros((len(rows), self.dims))
        for i, row in enumerate(rows):
            if row is not None:
                vector = numbers(row, 1)
                if len(vector) != self.dims:
                    raise ValueError(f"vector {block.start + i} has {len(vector)} dimensions: expected {self.dims}")
                matrix[i] = vector
        fields = _split(self._encode(matrix, block.start))
        return [NULL if row is None else field for row, field in zip(rows, fields, strict=True)]

    def _encode(self, matrix: NDArray[np.generic], first: int) -> NDArray[np.void]:
        """Encode a block of vectors. `first` is the number of its first row, for an error."""
        with np.errstate(over="ignore"):
            values = matrix.astype(self.element.newbyteorder("="), copy=False)
        if not np.isfinite(values).all():
            row, position = np.argwhere(~np.isfinite(values))[0]
            raise ValueError(
                f'vector {first + row} holds {matrix[row, position]}: column "{self.name}" takes finite {values.dtype}'
            )
        fields = np.empty(len(values), self.dtype)
        fields["size"] = self.dtype.itemsize - 4
        fields["head"] = np.void(self.head)
        if self.is_array:
            fields["body"]["size"] = self.element.itemsize
            fields["body"]["value"] = values
        else:
            fields["body"] = values
        return fields


def _split(records: NDArray[np.void]) -> list[bytes]:
    """Return the bytes of each record."""
    fields: list[bytes] = records.view(f"V{records.itemsize}").tolist()
    return fields


def _sized(value: Buffer | None) -> bytes:
    """Return a value as a field, which starts with its size."""
    return NULL if value is None else len(value).to_bytes(4, "big") + value


def _number_fields(target: Target, values: Values) -> NDArray[np.void] | None:
    """Encode `values` if they are all numbers that fit the column. Anything else is the server's to judge."""
    dtype = np.dtype(NUMBER_TYPES[target.type])
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in {"i": "iu", "f": "fiu", "b": "b"}[dtype.kind]:
        return None
    fields = np.empty(len(array), cell(dtype.str))
    fields["size"] = dtype.itemsize
    with np.errstate(over="ignore"):
        fields["value"] = array
    fits = np.isinf(fields["value"]) == np.isinf(array) if dtype.kind == "f" else fields["value"] == array
    return fields if fits.all() else None


def _column_fields(cursor: Cursor[TupleRow], target: Target, values: Values) -> Fields:
    """Encode the values of a column other than the vectors', in the quickest way that its type allows."""
    if target.type in NUMBER_TYPES:
        fields = _number_fields(target, values)
        if fields is not None:
            return fields
    adapter = Transformer(cursor)

    def text(value: object) -> bytes | None:
        if isinstance(value, np.ndarray):
            value = value.tolist()
        if value is None:
            return None
        if target.type in ("json", "jsonb") and isinstance(value, dict | list | bool):
            value = json.dumps(value)
        dumped = adapter.get_dumper(value, PyFormat.TEXT).dump(value)
        return None if dumped is None else bytes(dumped)

    if isinstance(values, np.ndarray):
        values = (values.astype("datetime64[us]") if values.dtype.kind == "M" else values).tolist()
    texts = [text(value) for value in values]
    if target.type in TEXT_TYPES:
        return [_sized(value) for value in texts]
    return _converted_fields(cursor, target, texts, adapter.encoding)


def _converted_fields(
    cursor: Cursor[TupleRow], target: Target, texts: list[bytes | None], encoding: str
) -> list[bytes]:
    """Have the server turn texts into the column's binary form, since it knows both forms of every type."""
    convert = f"SELECT v::{target.sql_type.replace('%', '%%')} FROM unnest(%b::text[]) AS v"
    converted = []
    for start in range(0, len(texts), CONVERSION_ROWS):
        block = [t if t is None else t.decode(encoding) for t in texts[start : start + CONVERSION_ROWS]]
        result = cursor.execute(convert, [block], binary=True).pgresult
        assert result is not None
        converted += [_sized(result.get_value(row, 0)) for row in range(len(block))]
    return converted


def _join(columns: Sequence[Fields]) -> bytes:
    """Interleave the columns' fields into rows, each of which starts with its number of fields."""
    records = [fields for fields in columns if isinstance(fields, np.ndarray)]
    count = struct.pack(">h", len(columns))
    if len(records) < len(columns):
        lists = [fields if isinstance(fields, list) else _split(fields) for fields in columns]
        return b"".join(chain.from_iterable(zip(repeat(count), *lists)))
    rows = len(records[0])
    counts = np.broadcast_to(np.frombuffer(count, np.uint8), (rows, 2))
    return np.hstack([counts, *(fields.view(np.uint8).reshape(rows, -1) for fields in records)]).tobytes()


def _prepare(
    conn: Connection[object], table: str, column: str, vectors: Vectors, columns: Mapping[str, Values]
) -> tuple[sql.Composed, Iterator[tuple[bytes, int]]]:
    """Return the COPY statement, and its stream as pairs of bytes and the number of rows in them."""
    with Cursor(conn, row_factory=tuple_row) as cursor:
        found = cursor.execute(COLUMNS, [table]).fetchall()
        targets = {row[1]: Target(*row[1:]) for row in found}
        for name in (column, *columns):
            if name not in targets:
                raise errors.UndefinedColumn(f'{table} has no column "{name}": it has {", ".join(targets)}')
        encoder = VectorFields(targets[column], vectors)
        total = len(encoder.rows)
        for name, values in columns.items():
            if isinstance(values, str | bytes) or len(values) != total:
                raise ValueError(f'column "{name}" needs a sequence of {total} values, one for each vector')
        others = [_column_fields(cursor, targets[name], values) for name, values in columns.items()]

    def stream() -> Iterator[tuple[bytes, int]]:
        yield COPY_HEADER, 0
        step = max(1, BLOCK_BYTES // encoder.dtype.itemsize)
        for start in range(0, total, step):
            block = slice(start, min(start + step, total))
            yield _join([encoder[block], *(fields[block] for fields in others)]), block.stop - start
        yield TRAILER, 0

    names = sql.SQL(", ").join(map(sql.Identifier, (column, *columns)))
    return sql.SQL("COPY {} ({}) FROM STDIN (FORMAT binary)").format(sql.SQL(found[0][0]), names), stream()


def copy_vectors(
    conn: Connection[object],
    table: str,
    column: str,
    vectors: Vectors,
    columns: Mapping[str, Values] | None = None,
    *,
    advance: Callable[[int], object] = lambda rows: None,
) -> int:
    """Add a row to `table` for each vector, in one binary COPY, and return how many. All go in, or none.

    `vectors` is a matrix (a memory-mapped one is streamed), or a list of vectors with None for NULL.
    `columns` gives other columns a value for each row: `{"id": ids, "title": titles}`. Strings are read as
    PostgreSQL reads the column's type. `advance` is told the number of rows in each block sent.
    """
    statement, stream = _prepare(conn, table, column, vectors, columns or {})
    with Cursor(conn) as cursor:
        with cursor.copy(statement) as sink:
            for data, rows in stream:
                sink.write(data)
                advance(rows)
        return cursor.rowcount
