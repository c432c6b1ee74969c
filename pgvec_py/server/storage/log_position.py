"""Works out which rows of the change log have yet to be read. It runs no SQL.

A log position is a list of ranges (first xid, first seq, last xid): whatever lies outside them has been read. Each is
one range of the log's index, so rows that were read or deleted before are never visited again.
"""

from __future__ import annotations

from pgvec_py.core import jsontext

TYPE_CHECKING = False
if TYPE_CHECKING:
    LogRange = tuple[int, int, int]
    LogPosition = list[LogRange]

START = 0  # the least seq, which is a position in the WAL
LAST_XID = 2**63 - 1
EVERYTHING = f'[[0, "0/0", {LAST_XID}]]'  # the position at which nothing has been read, as JSON


class Snapshot:
    """Says which transactions a snapshot sees."""

    def __init__(self, xmin: int, xmax: int, running: set[int], me: int) -> None:
        """`me` is the reading transaction, or 0 if it has not written."""
        self.xmax = xmax
        self.me = me
        self.running = running
        # A snapshot taken in recovery lists no running transactions, even after a promotion, so any since xmin may yet
        # commit. It is known by its xmin, which in any other snapshot is listed, or is this transaction, or is xmax.
        self.open_from = xmax if running or xmin == me else xmin

    def position(self, own_seq: int) -> LogPosition:
        """Returns the position after reading all that this sees, with the transaction's own rows before `own_seq`."""
        ranges = [(xid, START, xid) for xid in self.running]
        if self.me:  # which `running` never lists
            ranges.append((self.me, own_seq, self.me))
        if self.me < self.open_from:
            return [*ranges, (self.open_from, START, LAST_XID)]
        return [*ranges, (self.open_from, START, self.me - 1), (self.me + 1, START, LAST_XID)]


def parse_snapshot(text: str, me: int) -> Snapshot:
    """Reads the text of a pg_snapshot."""
    xmin, xmax, running = text.split(":")
    return Snapshot(int(xmin), int(xmax), {int(xid) for xid in running.split(",") if xid}, me)


def first_unread_seq(position: LogPosition, xid: int) -> int:
    """Returns where the unread rows of a transaction begin."""
    return next((seq for first, seq, last in position if first == last == xid), START)


def parse_seq(text: str) -> int:
    """Reads the text of a pg_lsn."""
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def spelled(position: LogPosition) -> list[tuple[int, str, int]]:
    """Returns a position with each seq as SQL takes it, and as a record stores it."""
    return [(first, f"{seq >> 32:X}/{seq % 2**32:X}", last) for first, seq, last in position]


def from_json(text: str) -> LogPosition:
    return [(first, parse_seq(seq), last) for first, seq, last in jsontext.loads(text)]
