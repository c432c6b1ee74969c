"""Runs statements on cursors of our own, whatever factories the connection has."""

from weakref import WeakKeyDictionary, proxy

from psycopg import AsyncConnection, AsyncCursor, Connection, Cursor
from psycopg.rows import DictRow, TupleRow, dict_row, tuple_row

from pgvec_py.client.calls import Call

MAX_CACHED_ROWS = 1000  # a cursor holds on to its last result, so one with a larger result is not cached

# A new cursor must look up its adapters, which is a sixth of a search. So each connection has idle
# cursors, by statement and client encoding. They refer to it weakly, and go when it does.
_idle_cursors: WeakKeyDictionary[Connection[object], dict[object, Cursor[TupleRow]]] = WeakKeyDictionary()


def rows(conn: Connection[object], statement: Call) -> list[TupleRow]:
    """Run a statement and return its rows. It is prepared, unless the connection has prepare_threshold=None."""
    return Cursor(conn, row_factory=tuple_row).execute(*statement, prepare=True, binary=True).fetchall()


def scalar(conn: Connection[object], statement: Call) -> object:
    """Run a statement that gives one value, and return that."""
    return rows(conn, statement)[0][0]


def hits(conn: Connection[object], statement: Call) -> list[TupleRow]:
    """Do as `rows` does on a cached cursor, for a search that is likely to be repeated."""
    idle = _idle_cursors.get(conn) or _idle_cursors.setdefault(conn, {})
    key = statement[0], conn.pgconn.parameter_status(b"client_encoding")
    cursor = idle.pop(key, None) or Cursor(proxy(conn), row_factory=tuple_row)  # no two threads pop the same
    found = cursor.execute(*statement, prepare=True, binary=True).fetchall()
    # The user may yet change the adapters for the values of `params`, which a cached cursor would not notice.
    if len(found) <= MAX_CACHED_ROWS and "params =>" not in statement[0]:
        idle[key] = cursor
    return found


async def rows_async(conn: AsyncConnection[object], statement: Call) -> list[TupleRow]:
    cursor = await AsyncCursor(conn, row_factory=tuple_row).execute(*statement, prepare=True, binary=True)
    return await cursor.fetchall()


def records(conn: Connection[object], statement: Call) -> list[DictRow]:
    """Run a statement without preparing it, and return its rows as dicts."""
    return Cursor(conn, row_factory=dict_row).execute(*statement).fetchall()
