"""Log positions, against a model that keeps every row and knows which transactions have committed."""

import json
import random

import pytest

from pgvec_py.server.storage.log_position import (
    EVERYTHING,
    LAST_XID,
    START,
    first_unread_seq,
    from_json,
    parse_seq,
    parse_snapshot,
    spelled,
)


def is_unread(position, xid, seq):
    """Asks what the log's query does."""
    return any((xid, seq) >= (first, start) and xid <= last for first, start, last in position)


def test_at_first_everything_is_unread():
    assert is_unread(from_json(EVERYTHING), 3, START)


def test_running_transactions_stay_unread():
    assert sorted(parse_snapshot("5:9:5,7", 0).position(START)) == [(5, START, 5), (7, START, 7), (9, START, LAST_XID)]


def test_a_snapshot_from_recovery_leaves_all_since_xmin_unread():
    assert parse_snapshot("5:9:", 0).position(START) == [(5, START, LAST_XID)]


def test_seqs_sort_as_numbers():
    assert sorted(["1/0", "0/10", "0/F"], key=parse_seq) == ["0/F", "0/10", "1/0"]


@pytest.mark.parametrize("seed", range(5))
def test_exactly_the_rows_that_a_snapshot_misses_are_unread(seed):
    rng = random.Random(seed)
    for _ in range(200):
        xmax = rng.randint(10, 20)
        me = rng.choice([0, rng.randint(3, 25)])
        running = sorted(xid for xid in rng.sample(range(3, xmax), rng.randrange(4)) if xid != me)
        xmin = min([*running, xmax, me or xmax])
        position = parse_snapshot(f"{xmin}:{xmax}:{','.join(map(str, running))}", me).position(0x20)
        assert not me or first_unread_seq(position, me) == 0x20
        for xid in range(3, 30):
            for seq in (0x10, 0x20):
                expected = seq == 0x20 if xid == me else xid >= xmax or xid in running
                assert is_unread(position, xid, seq) == expected
                assert sum(is_unread([bounds], xid, seq) for bounds in position) <= 1


def test_a_position_is_stored_as_it_always_was():
    position = [(5, 0x1_0000_00AB, 5)]
    assert json.dumps(spelled(position)) == '[[5, "1/AB", 5]]'
    assert from_json('[[5, "1/AB", 5]]') == position
