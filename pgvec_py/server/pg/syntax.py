"""Keeps a user's SQL expression in its place in a statement."""

from __future__ import annotations

import plpy

from pgvec_py.core.errors import NOT_SUPPORTED, OVER_LIMIT, SYNTAX_ERROR, PgvecError
from pgvec_py.server.pg import spi
from pgvec_py.server.pg.failures import sqlstate

MAX_LENGTH = 10_000_000
NO_SUCH_TABLE = "42P01"


def check_expression(text: str, name: str, kind: str = "expression") -> None:
    """Raises unless the argument `name` is one SQL expression.

    Text that parses inside both kinds of bracket closes neither, so it cannot reach out of its place in a query.
    """
    if len(text) > MAX_LENGTH:
        raise PgvecError(OVER_LIMIT, f"{name} has {len(text)} characters; the limit is {MAX_LENGTH}")
    if not spi.can_send(text):
        raise PgvecError(
            NOT_SUPPORTED,
            f"{name} {text!r:.200} has letters beyond ASCII; expected none in a database that is not in UTF-8",
            "Pass such values in params.",
        )
    for opening, closing in (("ARRAY[", "]"), ("(", ")")):
        try:
            # The whole text is parsed before any of it is analysed, and analysis stops at the missing table.
            plpy.prepare(f'SELECT FROM pgvec."no table" WHERE {opening}true AND {text}\n{closing}')
        except plpy.SPIError as failure:
            if sqlstate(failure) == SYNTAX_ERROR:
                raise PgvecError(SYNTAX_ERROR, f"{name} {text!r:.200} is not one SQL {kind}: {failure}") from None
            if sqlstate(failure) != NO_SUCH_TABLE:
                raise
