"""A search sees exactly the rows that SELECT does."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest

from tests.helpers.brute_force import assert_exact, call, clustered, ids, indexed, load, search, status
from tests.helpers.flushing import turn_worker_off
from tests.helpers.sites import one, until

DIMS = 3
VECTOR = "ARRAY[random(), random(), random()]::real[]"


class Client:
    """A connection that takes random steps. It writes only keys of its own, so that it never waits for another."""

    def __init__(self, db, number, rng):
        self.db, self.number, self.rng, self.savepoints, self.cursor = db, number, rng, 0, False
        db.execute("SELECT setseed(%s)", [rng.random()])
        db.execute("SET lock_timeout = '50ms'")

    @property
    def open(self):
        return self.db.info.transaction_status != psycopg.pq.TransactionStatus.IDLE

    def write(self):
        size = self.rng.choice([1, 1, 1, 5, 40, 1500])
        first = self.rng.randrange(2000)
        keys = f"SELECT i * 4 + {self.number} FROM generate_series({first}, {first + size - 1}) i"
        upsert = (
            f"INSERT INTO items SELECT k, 0, {VECTOR} FROM ({keys}) s (k) ON CONFLICT (id) DO UPDATE SET v = excluded.v"
        )
        self.db.execute(
            self.rng.choice(
                [
                    upsert,
                    upsert,
                    f"UPDATE items SET v = {VECTOR} WHERE id IN ({keys})",
                    f"UPDATE items SET v = NULL WHERE id IN ({keys})",
                    f"UPDATE items SET id = -id - 4 + 2 * {self.number} WHERE id IN ({keys})",
                    f"DELETE FROM items WHERE id IN ({keys}) OR -id - 4 + 2 * {self.number} IN ({keys})",
                ]
            )
        )

    def step(self):
        choice, run = self.rng.random(), self.db.execute
        if choice < 0.45:
            self.write()
        elif not self.open:
            level = self.rng.choice(["READ COMMITTED", "REPEATABLE READ"])
            run(f"BEGIN ISOLATION LEVEL {level}" if choice < 0.95 else "SELECT pgvec.optimize('idx')")
            self.savepoints, self.cursor = 0, False
        elif choice < 0.55:
            run("SAVEPOINT s")
            self.savepoints += 1
        elif choice < 0.68 and self.savepoints:
            run("ROLLBACK TO s")
        elif choice < 0.76 and not self.savepoints and not self.cursor:
            run(f"DECLARE later CURSOR FOR {DIFFERENCE}")
            self.cursor = True
        elif choice < 0.86 and self.cursor:
            assert run("FETCH later").fetchall() == [(0,)]
            run("CLOSE later")
            self.cursor = False
        elif choice > 0.86:
            run("COMMIT" if choice < 0.96 else "ROLLBACK")


# Every row, and its distance from a point: so any row that is missing, repeated or out of date shows.
DIFFERENCE = """
    SELECT count(*) FILTER (WHERE (abs(hit.distance - abs(t.v[1] - 2) - t.v[2] - t.v[3]) < 1e-5 AND n = 1) IS NOT TRUE)
    FROM (SELECT id, min(distance) AS distance, count(*) AS n
        FROM pgvec.search('idx', '[2,0,0]', k => 100000, recall => 1) GROUP BY id) hit
    FULL JOIN (SELECT * FROM items WHERE v IS NOT NULL) t USING (id)
"""


@pytest.mark.parametrize("seed", range(4))
def test_model(db, connect, seed):
    rng = random.Random(seed)
    if seed >= 2:  # then the clients flush, in transactions that they may roll back
        turn_worker_off(db)
    indexed(db, np.random.default_rng(seed).random((4000, DIMS), np.float32), "l1", method=["hnsw", "flat"][seed % 2])
    clients, versions = [Client(connect(), number, rng) for number in range(4)], set()
    for step in range(2000):
        if step >= 300 and len(versions) > 5:
            break
        client = rng.choice(clients)
        try:
            client.step()
        except (psycopg.errors.LockNotAvailable, psycopg.errors.UniqueViolation):
            client.db.execute("ROLLBACK")
        assert rng.choice([client, *clients]).db.execute(DIFFERENCE).fetchall() == [(0,)]
        versions.add(db.execute("SELECT version FROM pgvec._indexes").fetchone())
    assert len(versions) > 5, "the run must cross flushes"
    assert_exact(db, np.full(DIMS, 0.5, np.float32), "l1")
    assert call(db, "check", "idx") == []


def line(count):
    return np.arange(count, dtype=np.float32)[:, None]


def test_own_rows_are_seen_after_the_commit_and_not_after_a_rollback(db, connect):
    indexed(db, line(3))
    for ending, expected in (("ROLLBACK", 2), ("COMMIT", 9)):
        db.execute("BEGIN; INSERT INTO items VALUES (9, 0, '{9}')")
        connect().execute("UPDATE items SET v = '{-1}' WHERE id = 0")
        assert ids(search(db, "[9]", k=1)) == [9]
        db.execute(ending)
        assert ids(search(db, "[9]", k=1)) == [expected]


def test_a_prepared_transaction(db, connect):
    indexed(db, line(3))
    db.execute("BEGIN; UPDATE items SET v = '{9}' WHERE id = 0")
    assert ids(search(db, "[9]", k=1)) == [0]
    db.execute("PREPARE TRANSACTION 'snapshots'")
    assert ids(search(db, "[9]", k=1)) == [2]
    connect().execute("COMMIT PREPARED 'snapshots'")
    assert ids(search(db, "[9]", k=1)) == [0]


def test_a_commit_while_another_transaction_is_being_prepared(new_site):
    """That one is listed twice among the running transactions, so their number stays as it was."""
    site = new_site(synchronous_standby_names="absent", synchronous_commit="local")
    db, preparing, writer, reader = site.db, site.connect(), site.connect(), site.connect()
    indexed(db, np.ones((1, 1), np.float32))
    preparing.execute("SET synchronous_commit = on; BEGIN; CREATE TABLE other ()")
    writer.execute("BEGIN; DELETE FROM items; INSERT INTO items VALUES (5, 5, '{5}')")
    db.execute("SELECT pg_current_xact_id()")
    for _ in range(3):
        assert ids(search(reader, "[0]")) == [0]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(preparing.execute, "PREPARE TRANSACTION 'held'")
        until(lambda: one(db, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
        writer.execute("COMMIT")
        found = ids(search(reader, "[0]"))
        preparing.cancel()
    assert found == [5]


def test_a_transaction_that_commits_out_of_order(db, connect):
    indexed(db, line(3))
    early = connect()
    early.execute("BEGIN; INSERT INTO items VALUES (8, 0, '{8}')")
    connect().execute("INSERT INTO items VALUES (9, 0, '{9}')")
    assert ids(search(db, "[8]", k=1)) == ids(search(db, "[8]", k=1)) == [9]
    early.execute("COMMIT")
    assert ids(search(db, "[8]", k=1)) == [8]


def test_commits_elsewhere_and_to_the_catalogs(db, connect):
    indexed(db, line(3))
    db.execute("CREATE ROLE snapshot_reader LOGIN; GRANT SELECT ON items TO snapshot_reader; CREATE TABLE other ()")
    reader = connect("snapshot_reader")
    for change, expected in [
        ("INSERT INTO other DEFAULT VALUES", [0, 1, 2]),
        ("DELETE FROM items WHERE id = 0", [1, 2]),
        ("INSERT INTO other DEFAULT VALUES", [1, 2]),
        ("CREATE POLICY p ON items USING (id = 2); ALTER TABLE items ENABLE ROW LEVEL SECURITY", [2]),
        ("TRUNCATE items", []),
    ]:
        search(reader, "[0]")
        db.execute(change)
        assert ids(search(reader, "[0]")) == expected
    db.execute("REVOKE SELECT ON items FROM snapshot_reader")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        search(reader, "[0]")


def test_a_cursor_keeps_its_snapshot_while_later_searches_move_on(db, connect):
    indexed(db, line(3))
    db.execute("BEGIN; DECLARE early CURSOR FOR SELECT id FROM pgvec.search('idx', '[0]')")
    connect().execute("DELETE FROM items WHERE id = 0")
    assert ids(search(db, "[0]")) == [1, 2]
    assert ids(db.execute("FETCH ALL early")) == [0, 1, 2]
    assert ids(search(db, "[0]")) == [1, 2]


def test_a_statement_does_not_see_its_own_changes_but_its_triggers_do(db):
    indexed(db, line(3))
    db.execute("""
        CREATE TABLE seen (id bigint);
        CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO seen SELECT id FROM pgvec.search('idx', '[9]', k => 1); RETURN NULL; END $$;
        CREATE TRIGGER a_look AFTER INSERT ON items FOR EACH ROW EXECUTE FUNCTION look()""")
    sql = "WITH new AS (INSERT INTO items VALUES (9, 0, '{9}')) SELECT id FROM pgvec.search('idx', '[9]', k => 1)"
    assert db.execute(sql).fetchall() == [(2,)]
    assert db.execute("TABLE seen").fetchall() == [(9,)]


def test_truncate(db, connect):
    indexed(db, line(50))
    old = connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    with db.transaction(force_rollback=True):
        db.execute("TRUNCATE items; INSERT INTO items VALUES (70, 0, '{1}')")
        assert ids(search(db, "[0]")) == [70]
    assert len(search(db, "[0]")) == 10
    db.execute("TRUNCATE items")
    assert search(db, "[0]") == search(old, "[0]") == old.execute("TABLE items").fetchall() == []


@pytest.mark.usefixtures("each_flusher")
def test_writes_leave_lastval_and_random_alone(db):
    db.execute("CREATE TABLE t (id serial PRIMARY KEY, v real[]); SELECT pgvec.create_index('t', 'v')")
    first = db.execute("SELECT setseed(0.5), random()").fetchone()[1]
    db.execute("SELECT setseed(0.5); INSERT INTO t (v) SELECT ARRAY[i] FROM generate_series(1, 3000) i")
    assert db.execute("SELECT lastval(), random()").fetchone() == (3000, first)


@pytest.mark.usefixtures("each_flusher")
def test_single_rows_are_flushed_whichever_connection_writes_them(db, connect):
    rows = clustered(3000, 600)
    indexed(db, [])
    for start in range(0, 3000, 100):
        with connect() as writer:
            for i in range(start, start + 100):
                load(writer, rows[i : i + 1], i)
    until(lambda: (found := status(db))["rows"] > 1000 and found["segments"] < 5)
    assert call(db, "check", "idx") == []
