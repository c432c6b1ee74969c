"""The budget of a connection, with holders that only have a size."""

import random

import pytest

from pgvec_py.server.query.ledger import IDLE_SECONDS, LATEST, MAX_BYTES, SPARE_BYTES, Ledger


class Holder:
    def __init__(self):
        self.bytes = 0

    def size(self):
        return self.bytes

    def release(self):
        self.bytes = 0


def search(ledger, holders, size, now=0):
    """Gives each holder this size if it fits, as views do, and returns how many did."""
    ledger.use(holders, now)
    for holder in holders:
        holder.bytes = size
        if not ledger.resize(holder):
            holder.bytes = 0
            ledger.resize(holder)
    return sum(holder.bytes == size for holder in holders)


@pytest.mark.parametrize("seed", range(10))
def test_the_budget_holds_in_any_order(seed):
    rng, ledger = random.Random(seed), Ledger()
    holders = [Holder() for _ in range(60)]
    for now in range(300):
        used = rng.sample(holders, rng.choice([1, 1, 2, 20]))
        search(ledger, used, rng.choice([1 << 10, 1 << 20, 30 << 20, 300 << 20]), now)
        assert ledger.total == sum(holder.bytes for holder in holders) <= MAX_BYTES
        assert ledger.room() == MAX_BYTES - sum(holder.bytes for holder in used)


def test_the_latest_stay_and_the_oldest_go_first():
    ledger, holders = Ledger(), [Holder() for _ in range(20)]
    for holder in holders:
        search(ledger, [holder], SPARE_BYTES // 2)
    assert [holder for holder in holders if holder.bytes] == holders[-LATEST - 2 :]


def test_others_make_room_but_not_in_vain():
    ledger, first, second = Ledger(), Holder(), Holder()
    search(ledger, [first], MAX_BYTES // 2)
    assert not search(ledger, [second], MAX_BYTES + 1) and first.bytes
    assert search(ledger, [second], MAX_BYTES) and not first.bytes
    assert search(ledger, [Holder() for _ in range(9)], MAX_BYTES // 4) == 4


def test_an_idle_holder_goes_while_another_is_repeated():
    ledger, idle, busy = Ledger(), Holder(), Holder()
    search(ledger, [idle], 1)
    for now in range(IDLE_SECONDS + 5):
        search(ledger, [busy], 1, now)
    assert (idle.bytes, busy.bytes) == (0, 1)
