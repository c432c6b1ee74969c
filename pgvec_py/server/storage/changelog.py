"""Reads and empties the log of changed keys.

A position in the log is a list of stretches [first xid, first seq, last xid]: whatever lies outside them has been read.
Each is one range of the log's index, so rows that were read or deleted before are never visited again.
"""

from __future__ import annotations

from pgvec_py.core import jsontext
from pgvec_py.server.pg import spi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

START = "0/0"
LAST_XID = 2**63 - 1
EVERYTHING = f'[[0, "{START}", {LAST_XID}]]'

SNAPSHOT = "pg_current_snapshot()::text AS snapshot, coalesce(pg_current_xact_id_if_assigned()::text::int8, 0) AS me"
_STRETCH = """SELECT ctid, xid, seq, key FROM pgvec._changes c
    WHERE index_id = $1 AND (c.xid, c.seq) >= ({}, {}) AND c.xid <= {} OFFSET 0"""
FEW_STRETCHES = 4  # that are quicker spelled out than passed as arrays
_statements: dict[tuple[str, int], tuple[str, str]] = {}


class Snapshot:
    def __init__(self, row: dict[str, Any]) -> None:
        """From a row with the columns of SNAPSHOT."""
        xmin, xmax, running = row["snapshot"].split(":")
        self.xmax, self.me = int(xmax), row["me"]
        self.running = {int(xid) for xid in running.split(",")} if running else set()
        # A snapshot taken in recovery lists no running transactions, even after a promotion, so any since xmin may yet
        # commit. It is known by its xmin, which in any other snapshot is listed, or is this transaction, or is xmax.
        listed = self.running or int(xmin) == self.me
        self.open_from = self.xmax if listed else int(xmin)

    def unread(self, own_seq: str) -> list[list[Any]]:
        """The position after reading all that this snapshot sees, with this transaction's own rows up to `own_seq`."""
        stretches = [[xid, START, xid] for xid in self.running]
        if self.me:  # which `running` never lists
            stretches.append([self.me, own_seq, self.me])
        if self.me < self.open_from:
            return [*stretches, [self.open_from, START, LAST_XID]]
        return [*stretches, [self.open_from, START, self.me - 1], [self.me + 1, START, LAST_XID]]


def seq_order(seq: str) -> tuple[int, ...]:
    return tuple(int(half, 16) for half in seq.split("/"))


def _over_unread(run: Any, sql: str, types: str, unread: list[list[Any]], *args: Any) -> Any:
    """Runs `sql`, in which {unread} is the rows at a position, named c. The first of `args` is the index's id."""
    count = len(unread) if len(unread) <= FEW_STRETCHES else 0
    if (sql, count) not in _statements:
        places = [[f"${len(args) + 3 * i + j}" for j in (1, 2, 3)] for i in range(count or 1)]
        rows = " UNION ALL ".join(f"({_STRETCH.format(*stretch)})" for stretch in places)
        if not count:
            rows = f"""SELECT c.* FROM unnest({", ".join(places[0])}) s (first, seq, last),
                LATERAL ({_STRETCH.format("s.first", "s.seq", "s.last")}) c"""
        more = " xid8 pg_lsn xid8" * count or " xid8[] pg_lsn[] xid8[]"
        _statements[sql, count] = sql.format(unread=f"({rows}) c"), types + more
    values = [value for stretch in unread for value in stretch] if count else zip(*unread, strict=True)
    return run(*_statements[sql, count], *args, *values)


def read(index_id: int, unread: list[list[Any]], limit: int) -> Any:
    sql = "SELECT c.xid, c.seq, c.key FROM {unread} LIMIT $2"
    rows = _over_unread(spi.read, sql, "int8 int8", unread, index_id, limit)
    return [row | {"xid": int(row["xid"])} for row in rows]


def is_quiet(index_id: int, version: str, unread: list[list[Any]]) -> bool | None:
    """Whether an index has nothing unread; None unless it still has this version. The role is the extension's."""
    sql = "SELECT NOT EXISTS (SELECT FROM {unread}) AS quiet FROM pgvec._indexes WHERE id = $1 AND version = $2"
    rows = _over_unread(spi.run, sql, "int8 uuid", unread, index_id, version)
    return rows[0]["quiet"] if rows else None


def count(index_id: int, unread: str, limit: int) -> tuple[int, int]:
    """How many rows there are, up to `limit`, and how many of those this transaction wrote."""
    sql = """SELECT count(*) AS rows, count(*) FILTER (WHERE xid = pg_current_xact_id_if_assigned()) AS own
        FROM (SELECT c.xid FROM {unread} LIMIT $2) c"""
    row = _over_unread(spi.read, sql, "int8 int8", jsontext.loads(unread), index_id, limit)[0]
    return row["rows"], row["own"]


def take(index_id: int, unread: str, limit: int, *, keys: bool = True) -> tuple[list[str], str, bool]:
    """Deletes up to `limit` rows. Returns their keys, the new position, and whether that was all that could be seen."""
    sql = f"""
        WITH taken AS (
            DELETE FROM pgvec._changes WHERE ctid = ANY (ARRAY(SELECT c.ctid FROM {{unread}} LIMIT $2)) RETURNING key
        ) SELECT array_agg(key) FILTER (WHERE $3) AS keys, count(*), pg_current_wal_insert_lsn() AS seq, {SNAPSHOT}
        FROM taken
    """
    row = _over_unread(spi.write, sql, "int8 int8 bool", jsontext.loads(unread), index_id, limit, keys)[0]
    emptied = row["count"] < limit
    return row["keys"] or [], jsontext.dumps(Snapshot(row).unread(row["seq"])) if emptied else unread, emptied


def clear(index_id: int, unread: str) -> str:
    """Deletes all rows that can be seen, and returns the new position."""
    emptied = False
    while not emptied:
        _, unread, emptied = take(index_id, unread, 4_000_000, keys=False)
    return unread
