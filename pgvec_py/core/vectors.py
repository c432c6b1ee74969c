"""Vectors as PostgreSQL holds them: the body of a `real[]` or `float8[]` datum, in the machine's byte order.

A query that was given as bytea is BARE and then its float32 values.
"""

from __future__ import annotations

from struct import pack, unpack_from

from pgvec_py.core.constants import DATUM_HEADER_BYTES
from pgvec_py.core.constants import FLOAT4 as FLOAT4
from pgvec_py.core.constants import FLOAT8 as FLOAT8
from pgvec_py.core.errors import BAD_DATA, NULL_NOT_ALLOWED, OUT_OF_RANGE, OVER_LIMIT, PgvecError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal

MAX_DIMS = 16_000
INT8 = 20  # the type's OID
PADDING = bytes(112)  # ends a pgvec._packed, whose stored definition needs it for alignment; see migration 001
BARE = b"\xff" * 4
COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)  # starts a binary COPY
FLOAT32_LIMIT = 3.4028235677973366e38  # the least magnitude that rounds to infinity


def shape(datum: bytes) -> tuple[int, ...]:
    """Returns the length of each axis of an array, and no lengths for an empty one."""
    if datum.startswith(BARE):
        if len(datum) % 4:
            raise PgvecError(BAD_DATA, f"a vector has {len(datum) - 4} bytes; expected four for each float32")
        return (len(datum) // 4 - 1,) if len(datum) > 4 else ()
    return unpack_from(f"{unpack_from('i', datum)[0]}i", datum, 12)


def elements(datum: bytes) -> memoryview[float]:
    """Returns the elements that are not NULL, in order."""
    if datum.startswith(BARE):
        return memoryview(datum)[4:].cast("f")
    axes, offset, element = unpack_from("3i", datum)
    body = memoryview(datum)[offset - 4 if offset else 12 + 8 * axes :]
    return body.cast("f") if element == FLOAT4 else body.cast("d")


def presence(datum: bytes) -> bytes:
    """Returns a bit for each element, clear where it is NULL; empty where the datum keeps no such bits."""
    axes, offset = unpack_from("2i", datum)
    return datum[12 + 8 * axes : offset - 4] if offset else b""


def header(dims: int, element: int = FLOAT4) -> bytes:
    """Returns what precedes the elements in the datum of a vector."""
    return pack("5i", 1, 0, element, dims, 1)


def unpacked(field: bytes | bytearray, code: Literal["q", "d"]) -> memoryview[Any]:
    """Returns the elements of a pgvec._packed."""
    return memoryview(field)[DATUM_HEADER_BYTES : -len(PADDING)].cast(code)


def matrix_header(rows: int, dims: int) -> bytes:
    return pack("7i", 2, 0, FLOAT4, rows, dims, 1, 1)


def check_dims(dims: int, what: str) -> None:
    if dims > MAX_DIMS:
        raise PgvecError(OVER_LIMIT, f"{what} has {dims} dimensions; the limit is {MAX_DIMS}")


def check(datum: bytes, dims: int | None, what: str) -> int:
    """Raises for the fault in a vector, if it has one, and else returns its length."""
    axes = shape(datum)
    if not axes:
        raise PgvecError(BAD_DATA, f"{what} is empty; expected at least 1 dimension")
    if len(axes) > 1:
        raise PgvecError(BAD_DATA, f"{what} is a {len(axes)}-D array; expected a 1-D array")
    check_dims(axes[0], what)
    if dims and axes[0] != dims:
        raise PgvecError(BAD_DATA, f"{what} has {axes[0]} dimensions; expected {dims}")
    values = elements(datum)
    if len(values) != axes[0]:
        raise PgvecError(NULL_NOT_ALLOWED, f"{what} has a NULL element; expected finite numbers")
    for place, value in enumerate(values, 1):
        if not abs(value) < FLOAT32_LIMIT:
            if value - value == 0:
                raise PgvecError(OUT_OF_RANGE, f"{what} has {value} at position {place}; expected the range of real")
            name = "NaN" if value != value else "infinity"
            raise PgvecError(BAD_DATA, f"{what} has {name} at position {place}; expected finite numbers")
    return axes[0]
