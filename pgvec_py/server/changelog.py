"""Reads and empties the log of changed keys.

A position in the log is a list of stretches [first xid, first seq, last xid]: whatever lies outside them has been read.
Each is one range of the log's index, so rows that were read or deleted before are never visited again.
"""

from __future__ import annotations

from pgvec_py.core import jsontext
from pgvec_py.server import spi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

START = "0/0"
LAST_XID = 2**63 - 1
EVERYTHING = f'[[0, "{START}", {LAST_XID}]]'

SNAPSHOT = """pg_current_snapshot()::text AS snapshot, coalesce(pg_current_xact_id_if_assigned()::text::int8, 0) AS me,
    pg_is_in_recovery() AS standby"""
_UNREAD = """
    unnest($2, $3, $4) s (first, seq, last), LATERAL (
        SELECT ctid, xid, seq, key FROM pgvec._changes c
        WHERE index_id = $1 AND (c.xid, c.seq) >= (s.first, s.seq) AND c.xid <= s.last OFFSET 0
    ) c LIMIT $5
"""
_TYPES = "int8 xid8[] pg_lsn[] xid8[] int8"


class Snapshot:
    def __init__(self, row: dict[str, Any]) -> None:
        """From a row with the columns of SNAPSHOT."""
        xmin, xmax, running = row["snapshot"].split(":")
        self.xmax, self.me = int(xmax), row["me"]
        self.running = {int(xid) for xid in running.split(",")} if running else set()
        # A standby lists no running transactions, so any since xmin may yet commit.
        self.open_from = int(xmin) if row["standby"] else self.xmax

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


def read(index_id: int, unread: list[list[Any]], limit: int) -> Any:
    sql = f"SELECT c.xid::text::int8, c.seq::text, c.key FROM {_UNREAD}"
    return spi.read(sql, _TYPES, index_id, *zip(*unread, strict=True), limit)


def is_quiet(index_id: int, version: str, unread: tuple[Any, ...]) -> bool:
    """Whether an index still has this version, and nothing unread. `unread` is a position, transposed."""
    sql = f"SELECT FROM pgvec._indexes WHERE id = $1 AND version = $6 AND NOT EXISTS (SELECT FROM {_UNREAD})"
    return bool(len(spi.read(sql, f"{_TYPES} uuid", index_id, *unread, 1, version)))


def count(index_id: int, unread: str, limit: int) -> tuple[int, int]:
    """How many rows there are, up to `limit`, and how many of those this transaction wrote."""
    sql = f"""SELECT count(*) AS rows, count(*) FILTER (WHERE xid = pg_current_xact_id_if_assigned()) AS own
        FROM (SELECT c.xid FROM {_UNREAD}) c"""
    row = spi.read(sql, _TYPES, index_id, *zip(*jsontext.loads(unread), strict=True), limit)[0]
    return row["rows"], row["own"]


def take(index_id: int, unread: str, limit: int, *, keys: bool = True) -> tuple[list[str], str, bool]:
    """Deletes up to `limit` rows. Returns their keys, the new position, and whether that was all that could be seen."""
    sql = f"""
        WITH taken AS (DELETE FROM pgvec._changes WHERE ctid = ANY (ARRAY(SELECT c.ctid FROM {_UNREAD})) RETURNING key)
        SELECT array_agg(key) FILTER (WHERE $6) AS keys, count(*), pg_current_wal_insert_lsn()::text AS seq, {SNAPSHOT}
        FROM taken
    """
    row = spi.write(sql, f"{_TYPES} bool", index_id, *zip(*jsontext.loads(unread), strict=True), limit, keys)[0]
    emptied = row["count"] < limit
    return row["keys"] or [], jsontext.dumps(Snapshot(row).unread(row["seq"])) if emptied else unread, emptied


def clear(index_id: int, unread: str) -> str:
    """Deletes all rows that can be seen, and returns the new position."""
    emptied = False
    while not emptied:
        _, unread, emptied = take(index_id, unread, 4_000_000, keys=False)
    return unread
