"""Runs SQL with cached plans."""

from __future__ import annotations

from ctypes import c_uint64

import plpy

from pgvec_py.native.kernels.offsets import PLAN_OF_OBJECT
from pgvec_py.server import session
from pgvec_py.server.pg.backend import as_extension

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any, Protocol

    from pgvec_py.server.pg.writing import Written

    class Rows(Protocol):
        """The result of a statement. Only its SQL knows the columns' types, so callers name them as they read."""

        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[dict[str, Any]]: ...
        def __getitem__(self, place: int) -> dict[str, Any]: ...
        def nrows(self) -> int: ...

    class Statement(Protocol):
        """A statement that PL/Python has prepared."""

        def execute(self, arguments: Sequence[object] = ...) -> Rows: ...
        def cursor(self, arguments: Sequence[object]) -> Iterator[dict[str, Any]]: ...


quote: Callable[[str], str] = plpy.quote_ident


def quote_qualified(schema: str, name: str) -> str:
    return f"{quote(schema)}.{quote(name)}"


def prepare(sql: str, types: str = "") -> Statement:
    """Prepares a statement. `types` lists its parameters' types, by their names in pg_catalog, with spaces between."""
    statement: Statement = plpy.prepare(sql, [f"pg_catalog.{name}" for name in types.split()])
    return statement


def plan_address(statement: Statement) -> int:
    """Returns a statement as SPI's C functions take it. It lasts as long as the statement."""
    return c_uint64.from_address(id(statement) + PLAN_OF_OBJECT).value


def run(sql: str, types: str = "", *args: object) -> Rows:
    """Runs a fixed statement as the current role. For the caller's role, it must qualify every name."""
    statement = session.statements.get(sql)
    if statement is None:
        statement = session.statements[sql] = prepare(sql, types)
    return statement.execute(args)


def read(sql: str, types: str = "", *args: object) -> Rows:
    """Runs a fixed statement that reads pgvec's tables or the catalogs, with the extension's rights."""
    with as_extension():
        return run(sql, types, *args)


def write(sql: str, types: str = "", *args: object) -> Written:
    """Runs a statement that changes pgvec's tables, with the extension's rights."""
    from pgvec_py.server.pg import writing  # not at the top, where every first search would wait for it

    with as_extension(writing=True):
        return writing.execute(sql, types, *args)


def value(rows: Rows) -> Any:
    """Returns the first column of the first row, or None if there are no rows."""
    return next(iter(rows[0].values())) if len(rows) else None


def integer(rows: Rows) -> int:
    """Returns the one value of a query as an int. PL/Python gives an oid or an xid8 as text."""
    return int(value(rows))


def text(rows: Rows) -> str:
    """Returns the one value of a query, which is text and not NULL."""
    found: str = value(rows)
    return found


def allow_cancel(*_: object) -> None:
    """Raises if the statement was cancelled or timed out, which PL/Python notices only while it runs SQL."""
    run("SELECT")
