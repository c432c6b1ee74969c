"""Keeps what a connection holds of all its indexes within one budget, by letting go of the least recently used."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    class Holder(Protocol):
        """Keeps something in private memory that can be read again."""

        def size(self) -> int:
            """Returns about how many bytes it keeps."""

        def release(self) -> None:
            """Frees those, and whatever else refers to them."""


MAX_BYTES = 256 << 20  # in all; a table whose pending rows would pass this is scanned
SPARE_BYTES = 8 << 20  # for all but the latest searches: trades memory against opening an index again
LATEST = 3  # different searches that keep all they need, so that a few busy indexes do not push each other out
IDLE_SECONDS = 600  # after which an index or partition that was not searched is let go, since it may have been dropped
LOOK_SECONDS = 1  # between looks for idle ones, while the same search is repeated


class Ledger:
    """Counts the bytes of each holder. Those of the search now being opened are in use, and are never released."""

    def __init__(self) -> None:
        self.total = 0
        self._sizes: dict[Holder, int] = {}  # the least recently used first
        self._used_at: dict[Holder, float] = {}
        self._latest: list[frozenset[Holder]] = []
        self._in_use: list[Holder] = []
        self._bytes_in_use = 0
        self._next_look = 0.0

    def use(self, holders: list[Holder], now: float) -> None:
        """Begins a search that needs these holders, which will be released in this order."""
        if holders == self._in_use and now < self._next_look:
            return
        self._next_look = now + LOOK_SECONDS
        for holder in self._in_use:  # which may have grown while they were searched
            self._record(holder)
        for holder in holders:
            self._sizes[holder] = self._sizes.pop(holder, 0)
            self._used_at[holder] = now
        self._in_use = holders
        self._bytes_in_use = sum(self._sizes[holder] for holder in holders)
        group = frozenset(holders)
        if not any(group < earlier for earlier in self._latest):  # as a partitioned index is, before its partitions
            self._latest = [*(earlier for earlier in self._latest if not earlier <= group), group][-LATEST:]
        while self._used_at[self._oldest()] < now - IDLE_SECONDS:
            self._release(self._oldest())
        self._trim_spare()

    def room(self) -> int:
        """Returns by how many bytes the holders in use may still grow."""
        return MAX_BYTES - self._bytes_in_use

    def resize(self, holder: Holder) -> bool:
        """Takes the new size of a holder in use, and releases others to make room. Returns whether it fits."""
        if holder not in self._sizes:  # code that ran while it read its table has searched other indexes
            return False
        self._bytes_in_use += self._record(holder)
        if self.room() < 0:
            return False
        while self.total > MAX_BYTES and self._oldest() is not self._in_use[0]:
            self._release(self._oldest())
        return True

    def _oldest(self) -> Holder:
        return next(iter(self._sizes))

    def _record(self, holder: Holder) -> int:
        """Notes a holder's size, and returns by how much it has grown."""
        growth = holder.size() - self._sizes[holder]
        self._sizes[holder] += growth
        self.total += growth
        return growth

    def _trim_spare(self) -> None:
        """Releases holders that none of the latest searches needed, until the rest of them fit SPARE_BYTES."""
        if self.total <= SPARE_BYTES:
            return
        needed = {holder for group in self._latest for holder in group}
        excess = self.total - SPARE_BYTES - sum(self._sizes.get(holder, 0) for holder in needed)
        unwanted = []
        for holder, size in self._sizes.items():
            if excess <= 0:
                break
            if holder not in needed:
                unwanted.append(holder)
                excess -= size
        for holder in unwanted:
            self._release(holder)

    def _release(self, holder: Holder) -> None:
        self.total -= self._sizes.pop(holder)
        del self._used_at[holder]
        holder.release()


ledger = Ledger()  # of this connection
