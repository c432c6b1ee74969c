"""The extension's functions: the only code that runs SQL. What a search imports must stay light, NumPy above all."""

from __future__ import annotations

import errno
import os
from itertools import chain, islice

import plpy

from pgvec_py import __version__
from pgvec_py.core import errors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

# PL/Python puts the class's name before every message.
Report = type("pgvec", (plpy.Error,), {"__module__": "builtins"})
FAILURES = (errors.PgvecError, plpy.SPIError, OSError, MemoryError)
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or NumPy's idle threads spin on the cores that builds need
GENERATOR = 0x20  # of a code object's flags


def _report(failure: Any) -> Exception:
    report = Report(str(failure) or "out of memory")
    if isinstance(failure, errors.PgvecError):
        report.sqlstate, report.hint = failure.sqlstate, failure.hint
    elif isinstance(failure, plpy.SPIError):
        report.sqlstate, report.detail, report.hint = sqlstate(failure), failure.spidata[1], failure.spidata[2]
    elif isinstance(failure, MemoryError) or failure.errno == errno.ENOMEM:
        report.sqlstate = errors.OUT_OF_MEMORY
    else:
        report.sqlstate = errors.DISK_FULL if failure.errno in (errno.ENOSPC, errno.EDQUOT) else errors.IO_ERROR
    return report


def sqlstate(failure: Any) -> str:
    """Of an SPIError. Its attribute of that name is missing for codes that PL/Python has no class for."""
    return "".join(chr((failure.spidata[0] >> shift & 63) + 48) for shift in range(0, 30, 6))


def entry(path: str, version: str) -> Callable[..., Any]:
    """The function `module.name` of this package, with its failures turned into PostgreSQL errors."""
    if version != __version__:
        raise _report(
            errors.PgvecError(
                errors.NOT_READY, f"this session loaded version {__version__}; the extension is {version}", "Reconnect."
            )
        )
    module, _, name = path.rpartition(".")
    function = getattr(__import__(f"{__name__}.{module}", fromlist=[name]), name)

    def call(*args: Any) -> Any:
        try:
            return function(*args)
        except FAILURES as failure:
            raise _report(failure) from None

    def generate(*args: Any) -> Iterator[Any]:
        try:
            yield from function(*args)
        except FAILURES as failure:
            raise _report(failure) from None

    def start(*args: Any) -> Iterator[Any]:
        # PL/Python words an error in an iterator as its own, so what precedes the first row runs here.
        rows = generate(*args)
        return chain(list(islice(rows, 1)), rows)

    return start if function.__code__.co_flags & GENERATOR else call
