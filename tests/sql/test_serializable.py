"""A serializable search conflicts with the writers of its own table, and with no others."""

import itertools

import psycopg
import pytest

from tests.helpers.brute_force import assert_exact, call, ids, indexed, search, status
from tests.helpers.sites import QUERY, ROWS, add_rows, one, until
from tests.helpers.upkeep import empty_index

BEGIN = "BEGIN ISOLATION LEVEL SERIALIZABLE"
ORDERS = sorted(set(itertools.permutations([0, 0, 0, 1, 1, 1])))  # whose turn it is, for two transactions' three steps


def commits(connections, steps, order):
    """Runs two steps and a commit on each connection, interleaved. Returns how many of the transactions committed."""
    left = [iter([*own, connection.commit]) for connection, own in zip(connections, steps, strict=True)]
    failed = set()
    for connection in connections:
        connection.execute(BEGIN)
    for who in order:
        try:
            if who not in failed:
                next(left[who])()
        except psycopg.errors.SerializationFailure:
            connections[who].rollback()
            failed.add(who)
    return len(connections) - len(failed)


@pytest.mark.parametrize("backlog", [0, 20_000])
def test_unrelated_tables_never_conflict(db, connect, backlog):
    names = ["a", "b"]
    for name in names:
        empty_index(db, name, f"{name}_idx")
        add_rows(db, 0, 50, name)
        call(db, "optimize", f"{name}_idx")
    if backlog:
        connect().execute("BEGIN; SELECT FROM pgvec._indexes FOR NO KEY UPDATE")  # so that nobody flushes it
        for name in names:
            add_rows(db, 100, backlog, name)
    connections = [connect(), connect()]
    keys = itertools.count(10**6)
    for order, writes_first in itertools.product(ORDERS, [False, True]):
        steps = [
            [lambda c=c, n=n: search(c, QUERY, f"{n}_idx"), lambda c=c, n=n: add_rows(c, next(keys), 1, n)]
            for c, n in zip(connections, names, strict=True)
        ]
        assert commits(connections, [own[::-1] if writes_first else own for own in steps], order) == 2, order
    assert status(db, "a_idx")["pending"] >= backlog


@pytest.mark.parametrize(
    "write", ["INSERT INTO items SELECT %s + 1000, 0, v FROM fresh", "DELETE FROM items WHERE id = %s"]
)
@pytest.mark.parametrize("writes_first", list(itertools.product([False, True], repeat=2)), ids=str)
def test_write_skew_through_a_search_is_caught_in_every_order(db, connect, write, writes_first):
    indexed(db, ROWS)
    db.execute("CREATE TABLE fresh AS SELECT v FROM items LIMIT 1")
    connections = [connect(), connect()]
    keys = itertools.count()
    for order in ORDERS:
        steps = [
            [lambda c=c: search(c, QUERY, k=1000), lambda c=c: c.execute(write, [next(keys)])][:: -1 if first else 1]
            for c, first in zip(connections, writes_first, strict=True)
        ]
        one_after_the_other = len(set(order[:3])) == 1
        assert commits(connections, steps, order) == (2 if one_after_the_other else 1), order


def test_a_conflict_is_found_after_the_write_was_flushed(db, connect):
    indexed(db, ROWS)
    db.execute("CREATE TABLE notes (n int)")
    late, early = connect(), connect()
    late.execute(f"{BEGIN}; SELECT 1")
    early.execute(f"{BEGIN}; SELECT count(*) FROM notes")
    add_rows(early, 1000, 1100)
    early.commit()
    until(lambda: not status(db)["pending"])
    with pytest.raises(psycopg.errors.SerializationFailure):
        assert max(ids(search(late, QUERY, k=2000))) < 1000
        late.execute("INSERT INTO notes VALUES (1); COMMIT")


def test_own_writes_and_savepoints_are_seen_and_others_are_not(db, connect):
    indexed(db, ROWS)
    other = connect()
    other.execute("BEGIN; DELETE FROM items WHERE id < 20; ROLLBACK")
    other.execute("BEGIN; DELETE FROM items WHERE id >= 290")
    db.execute(BEGIN)
    for step in (
        "SELECT",
        "UPDATE items SET v[1] = 7 WHERE id < 30",
        "SAVEPOINT a; DELETE FROM items WHERE id < 100",
        "SAVEPOINT b; INSERT INTO items SELECT id + 1000, tag, v FROM items",
        "ROLLBACK TO b",
        "UPDATE items SET v[2] = 7 WHERE id BETWEEN 100 AND 120; RELEASE b",
        "ROLLBACK TO a",
    ):
        db.execute(step)
        assert_exact(db, QUERY, k=1000)
    other.commit()
    assert_exact(db, QUERY, k=1000)
    assert one(db, "SELECT count(*) FROM items") == len(ROWS)
    db.commit()
    assert_exact(db, QUERY, k=1000)
