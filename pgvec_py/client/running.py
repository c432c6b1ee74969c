"""Runs statements on cursors of our own, whatever factories the connection has."""

from typing import Any
from weakref import WeakKeyDictionary, proxy

from psycopg import AsyncConnection, AsyncCursor, Connection, Cursor
from psycopg.rows import dict_row, tuple_row

from pgvec_py.client.calls import Call

MOST_KEPT_ROWS = 1000  # a cursor holds on to its last result

# A new cursor must look up its adapters, which is a sixth of a search. These refer weakly to their connections.
_spare: WeakKeyDictionary[Connection[Any], dict[object, Cursor[Any]]] = WeakKeyDictionary()


def rows(conn: Connection[Any], statement: Call) -> list[Any]:
    """Prepared, unless the connection has prepare_threshold=None."""
    return Cursor(conn, row_factory=tuple_row).execute(*statement, prepare=True, binary=True).fetchall()


def hits(conn: Connection[Any], statement: Call) -> list[Any]:
    """As `rows`, for a search that is likely to be repeated."""
    spare = _spare.get(conn) or _spare.setdefault(conn, {})
    key = statement[0], conn.pgconn.parameter_status(b"client_encoding")
    cursor = spare.pop(key, None) or Cursor(proxy(conn), row_factory=tuple_row)  # no two threads pop the same
    found = cursor.execute(*statement, prepare=True, binary=True).fetchall()
    if len(found) <= MOST_KEPT_ROWS and "params =>" not in statement[0]:  # whose adapters the user may yet change
        spare[key] = cursor
    return found


async def rows_async(conn: AsyncConnection[Any], statement: Call) -> list[Any]:
    cursor = await AsyncCursor(conn, row_factory=tuple_row).execute(*statement, prepare=True, binary=True)
    return await cursor.fetchall()


def records(conn: Connection[Any], statement: Call) -> list[dict[str, Any]]:
    return Cursor(conn, row_factory=dict_row).execute(*statement).fetchall()
