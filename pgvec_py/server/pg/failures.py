"""Turns a Python exception into a PostgreSQL error that has its SQLSTATE and hint, and no Python traceback.

PL/Python adds a traceback to every exception that leaves a function. So the function returns instead, and leaves the
error to a callback on the memory context that PL/Python deletes straight afterwards, when no Python frame is left.
"""

from __future__ import annotations

import ctypes
import errno
from ctypes import c_char_p, c_int, c_size_t, c_void_p

import plpy

from pgvec_py.core import errors

EXPECTED = (errors.PgvecError, plpy.SPIError, OSError, MemoryError)  # any other is a fault in pgvec
PREFIX = "pgvec: "
ERROR = 21  # the level in elog.h


class _Callback(ctypes.Structure):
    """PostgreSQL's MemoryContextCallback."""

    _fields_ = (("function", c_void_p), ("argument", c_void_p), ("next", c_void_p))


def sqlstate(failure: plpy.SPIError) -> str:
    """Returns a failure's SQLSTATE. Its attribute of that name is missing for codes that PL/Python has no class for."""
    return unpacked_sqlstate(failure.spidata[0])


def unpacked_sqlstate(packed: int) -> str:
    return "".join(chr((packed >> shift & 63) + ord("0")) for shift in range(0, 30, 6))


def _packed_sqlstate(code: str) -> int:
    """Packs a SQLSTATE into six bits for each letter, as MAKE_SQLSTATE does."""
    return sum((ord(letter) - ord("0")) << (6 * place) for place, letter in enumerate(code))


def raise_on_return(failure: Exception) -> None:
    """Has the running PL/Python function end with this error, whatever it returns. It must return at once."""
    code, detail, hint = describe(failure)
    message = PREFIX + (str(failure) or "out of memory").removeprefix(PREFIX)
    fields = {"errmsg_internal": message, "errdetail_internal": detail, "errhint": hint}
    encoded = {setter: _in_server_encoding(text) for setter, text in fields.items() if text}

    pg = ctypes.PyDLL(None)
    pg.CopyErrorData.restype = pg.palloc.restype = c_void_p
    pg.errstart(ERROR, None)
    pg.errcode(c_int(_packed_sqlstate(code)))
    for setter, text in encoded.items():
        pg[setter](b"%s", c_char_p(text))
    error = pg.CopyErrorData()
    pg.FlushErrorState()

    callback = _Callback.from_address(pg.palloc(c_size_t(ctypes.sizeof(_Callback))))
    callback.function = ctypes.cast(pg.ThrowErrorData, c_void_p)
    callback.argument = error
    pg.MemoryContextRegisterResetCallback(c_void_p.in_dll(pg, "CurrentMemoryContext"), ctypes.byref(callback))


def describe(failure: Exception) -> tuple[str, str | None, str | None]:
    """Returns the SQLSTATE, the detail and the hint to report for a failure."""
    if isinstance(failure, errors.PgvecError):
        return failure.sqlstate, None, failure.hint
    if isinstance(failure, plpy.SPIError):
        return sqlstate(failure), failure.spidata[1], failure.spidata[2]
    if not isinstance(failure, OSError) or failure.errno == errno.ENOMEM:
        return errors.OUT_OF_MEMORY, None, None
    return errors.DISK_FULL if failure.errno in (errno.ENOSPC, errno.EDQUOT) else errors.IO_ERROR, None, None


def _in_server_encoding(text: str) -> bytes:
    if text.isascii():
        return text.encode()
    sql = "SELECT pg_catalog.convert_to($1, pg_catalog.getdatabaseencoding()) AS text"
    return bytes(plpy.prepare(sql, ["pg_catalog.text"]).execute([text])[0]["text"])
