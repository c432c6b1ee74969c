"""Runs SQL with cached plans."""

from __future__ import annotations

import plpy

from pgvec_py.server.pg.backend import as_extension

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_plans: dict[str, Any] = {}
quote = plpy.quote_ident


def quote_qualified(schema: str, name: str) -> str:
    return f"{quote(schema)}.{quote(name)}"


def prepare(sql: str, types: str = "") -> Any:
    """`types` are those of the parameters, by their names in pg_catalog and apart by spaces."""
    return plpy.prepare(sql, [f"pg_catalog.{name}" for name in types.split()])


def run(sql: str, types: str = "", *args: Any) -> Any:
    """Runs a fixed statement as the current role. For the caller's role, it must qualify every name."""
    plan = _plans.get(sql) or _plans.setdefault(sql, prepare(sql, types))
    return plan.execute(args)


def read(sql: str, types: str = "", *args: Any) -> Any:
    with as_extension():
        return run(sql, types, *args)


def write(sql: str, types: str = "", *args: Any) -> Any:
    with as_extension(writing=True):
        return run(sql, types, *args)


def value(rows: Any) -> Any:
    """The first column of the first row, or None."""
    return next(iter(rows[0].values())) if len(rows) else None


def allow_cancel(*_: object) -> None:
    """PL/Python notices a cancel or a timeout only while it runs SQL."""
    run("SELECT")
