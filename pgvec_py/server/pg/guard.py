"""Calls the C functions of PostgreSQL that may raise an error, which must not jump over Python's frames.

After such an error nothing but a rollback is safe. So it travels as `_Raised`, which only `subtransaction` catches.
"""

from __future__ import annotations

import ctypes
from ctypes import c_bool, c_char_p, c_int, c_int64, c_void_p

import plpy

from pgvec_py.core.errors import PgvecError
from pgvec_py.runtime.library import library
from pgvec_py.server import session
from pgvec_py.server.pg import failures

MOST_ARGUMENTS = 7
UTF8 = 6  # in pg_wchar.h

_pg = ctypes.PyDLL(None)
# Python's lock is kept, since a trigger may come back into PL/Python.
_guarded = ctypes.PYFUNCTYPE(c_int64, *[c_void_p] * (2 + MOST_ARGUMENTS))(library("door").guarded.address)
_error = c_void_p()
_error_address = ctypes.addressof(_error)
_NO_ARGUMENTS = (0,) * MOST_ARGUMENTS


class _ErrorData(ctypes.Structure):
    """The start of PostgreSQL's ErrorData."""

    _fields_ = (
        ("elevel", c_int),
        ("flags", c_bool * 4),
        ("filename", c_char_p),
        ("lineno", c_int),
        ("funcname", c_char_p),
        ("domain", c_char_p),
        ("context_domain", c_char_p),
        ("sqlerrcode", c_int),
        ("message", c_char_p),
        ("detail", c_char_p),
        ("detail_log", c_char_p),
        ("hint", c_char_p),
    )


class _Raised(BaseException):
    """An error of PostgreSQL on its way to a rollback."""

    def __init__(self, data: _ErrorData) -> None:
        self.sqlstate = failures.unpacked_sqlstate(data.sqlerrcode)
        self.message: bytes = data.message or b""
        self.hint: bytes | None = data.hint


class subtransaction:
    """Runs a block in a subtransaction, unless it is in one of these already. An exception rolls that back.

    An error in a `call` leaves the outermost block as a `PgvecError`.
    """

    def __enter__(self) -> None:
        self._outer = session.guarded_subtransaction
        self._own = None
        if self._outer != _pg.GetCurrentSubTransactionId():
            self._own = plpy.subtransaction()
            self._own.enter()
            session.guarded_subtransaction = _pg.GetCurrentSubTransactionId()

    def __exit__(self, kind: type[BaseException] | None, failure: BaseException | None, traceback: object) -> None:
        if self._own is None:
            return
        session.guarded_subtransaction = self._outer
        self._own.exit(kind, failure, traceback)
        if isinstance(failure, _Raised):
            hint = from_server(failure.hint) if failure.hint else None
            raise PgvecError(failure.sqlstate, from_server(failure.message), hint) from None


def call(function: str | int, *arguments: int | bytes) -> int:
    """Calls a function, given by name or address, within a `subtransaction`. Bytes are passed as their address.

    The result is a whole register: the caller masks one that is narrower.
    """
    address = _pg[function] if isinstance(function, str) else function
    result: int = _guarded(_error_address, address, *arguments, *_NO_ARGUMENTS[len(arguments) :])
    if _error.value:
        data = _ErrorData.from_address(_error.value)
        _error.value = None
        raise _Raised(data)
    return result


def to_server(text: str) -> bytes:
    """Returns a text in the database's encoding. Call it within a `subtransaction`."""
    encoded = text.encode()
    return ctypes.string_at(call("pg_any_to_server", encoded, len(encoded), UTF8))


def from_server(text: bytes) -> str:
    """Reads a text that is in the database's encoding."""
    with subtransaction():
        return ctypes.string_at(call("pg_server_to_any", text, len(text), UTF8)).decode()
