"""Works out which rows of the change log have yet to be read. It runs no SQL.

A log position is a list of ranges (first xid, first seq, last xid): whatever lies outside them has been read. Each is
one range of the log's index, so rows that were read or deleted before are never visited again.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    LogRange = tuple[int, str, int]
    LogPosition = list[LogRange]

START = "0/0"  # the least seq, which is a position in the WAL
LAST_XID = 2**63 - 1
EVERYTHING = f'[[0, "{START}", {LAST_XID}]]'  # the position at which nothing has been read, as JSON


class Snapshot:
    """Says which transactions a snapshot sees."""

    def __init__(self, text: str, me: int) -> None:
        """`text` is that of a pg_snapshot, and `me` is the reading transaction, or 0 if it has not written."""
        xmin, xmax, running = text.split(":")
        self.xmax = int(xmax)
        self.me = me
        self.running = {int(xid) for xid in running.split(",")} if running else set()
        # A snapshot taken in recovery lists no running transactions, even after a promotion, so any since xmin may yet
        # commit. It is known by its xmin, which in any other snapshot is listed, or is this transaction, or is xmax.
        listed = self.running or int(xmin) == me
        self.open_from = self.xmax if listed else int(xmin)

    def position(self, own_seq: str) -> LogPosition:
        """Returns the position after reading all that this sees, with the transaction's own rows before `own_seq`."""
        ranges = [(xid, START, xid) for xid in self.running]
        if self.me:  # which `running` never lists
            ranges.append((self.me, own_seq, self.me))
        if self.me < self.open_from:
            return [*ranges, (self.open_from, START, LAST_XID)]
        return [*ranges, (self.open_from, START, self.me - 1), (self.me + 1, START, LAST_XID)]


def first_unread_seq(position: LogPosition, xid: int) -> str:
    """Returns where the unread rows of a transaction begin."""
    return next((seq for first, seq, last in position if first == last == xid), START)


def seq_order(seq: str) -> tuple[int, ...]:
    """Returns a key that sorts seqs as PostgreSQL does."""
    return tuple(int(half, 16) for half in seq.split("/"))
