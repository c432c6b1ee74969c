"""Runs SQL with cached plans."""

from __future__ import annotations

from ctypes import c_uint64

import plpy

from pgvec_py.native.kernels.offsets import PLAN_OF_OBJECT
from pgvec_py.server import session
from pgvec_py.server.pg.backend import IN_SQL_ASCII, IN_UTF8, as_extension

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any, Protocol

    from pgvec_py.server.pg.writing import Written

    class Rows(Protocol):
        """The result of a statement. Only its SQL knows the columns' types, so callers name them as they read."""

        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[dict[str, Any]]: ...
        def __getitem__(self, place: int) -> dict[str, Any]: ...

    class Statement(Protocol):
        """A statement that PL/Python has prepared."""

        def execute(self, arguments: Sequence[object] = ...) -> Rows: ...
        def cursor(self, arguments: Sequence[object]) -> Iterator[dict[str, Any]]: ...


def quote(name: str) -> str:
    """Spells a name as SQL. PL/Python's own quoting garbles all but ASCII in a database that is not in UTF-8."""
    return str(plpy.quote_ident(name)) if name.isascii() else '"' + name.replace('"', '""') + '"'


def literal(text: str | None) -> str:
    """Spells a text, or NULL, as an SQL constant."""
    if text is None or can_send(text):
        return str(plpy.quote_nullable(text))
    return "E'" + "".join(f"\\U{ord(letter):08x}" for letter in text) + "'"


def can_send(sql: str) -> bool:
    """Tells whether SQL reaches PostgreSQL as it is. PL/Python sends it as UTF-8, whatever the database's encoding."""
    return IN_UTF8 or IN_SQL_ASCII or sql.isascii()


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
