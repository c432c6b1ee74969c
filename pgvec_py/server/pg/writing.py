"""Runs the statements that write.

PL/Python gives each statement a subtransaction, and each that writes takes a transaction id. PostgreSQL caches 64 of
those, and past that every other connection's snapshot is slower to use. Here all the statements within one
`guard.subtransaction` share an id.
"""

from __future__ import annotations

import ctypes
from ctypes import addressof, c_uint, c_uint64, c_void_p

from pgvec_py.server.pg import guard

_pg = ctypes.PyDLL(None)
_processed = c_uint64.in_dll(_pg, "SPI_processed")
_result = c_void_p.in_dll(_pg, "SPI_tuptable")
_read_type_name = c_void_p.from_buffer(_pg.regtypein).value or 0


class Written:
    """Says how many rows a statement processed, and gives the first value that it returned, as text."""

    def __init__(self, count: int, value: str | None) -> None:
        self.count = count
        self.value = value


def _as_text(value: object) -> str:
    """Spells a value as the input function of its SQL type reads it."""
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    if isinstance(value, (list, tuple)):
        escaped = [_as_text(item).replace("\\", "\\\\").replace('"', '\\"') for item in value]
        return "{" + ",".join(f'"{item}"' for item in escaped) + "}"
    return str(value)


def input_function(type_oid: int) -> tuple[int, int]:
    """Returns the oid of a type's input function, and the argument that this takes."""
    reader = c_uint()
    parameter = c_uint()
    guard.call("getTypeInputInfo", type_oid, addressof(reader), addressof(parameter))
    return reader.value, parameter.value


def _datum(value: object, type_oid: int) -> int:
    reader, parameter = input_function(type_oid)
    return guard.call("OidInputFunctionCall", reader, guard.to_server(_as_text(value)), parameter, -1)


def _first_value() -> str | None:
    if not _result.value or not _processed.value:
        return None
    description, rows = (c_uint64 * 2).from_address(_result.value)  # the first fields of an SPITupleTable
    text = guard.call("SPI_getvalue", c_uint64.from_address(rows).value, description, 1)
    return guard.from_server(ctypes.string_at(text)) if text else None


def execute(sql: str, types: str = "", *args: object) -> Written:
    """Runs a statement as the current role, like `spi.run`. A failure is a `PgvecError`, and rolls back all that the
    outermost `guard.subtransaction` has done.
    """
    with guard.subtransaction():
        names = [f"pg_catalog.{name}".encode() for name in types.split()]
        oids = [guard.call("DirectFunctionCall1Coll", _read_type_name, 0, name) for name in names]
        datums = [0 if value is None else _datum(value, oid) for value, oid in zip(args, oids, strict=True)]
        nulls = b"".join(b"n" if value is None else b" " for value in args)
        arrays = bytes((c_uint * len(oids))(*oids)), bytes((c_uint64 * len(datums))(*datums)), nulls
        guard.call("SPI_execute_with_args", guard.to_server(sql), len(args), *arrays, False, 0)
        written = Written(_processed.value, _first_value())
        guard.call("SPI_freetuptable", _result.value or 0)
    return written
