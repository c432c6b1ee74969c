"""Standbys, logical subscribers and a pooler."""

import os
import subprocess

import psycopg
import pytest

from pgvec_py.deploy import host
from tests.helpers.brute_force import assert_exact, call, clustered, ids, indexed, search
from tests.helpers.clusters import open_folder
from tests.helpers.flushing import turn_worker_off, wait_for_flush
from tests.helpers.sites import QUERY, ROWS, add_rows, assert_sound, one, refused, stored, until

SMALL = {"shared_buffers": "32MB"}


@pytest.fixture(params=["installation", "debian"], ids=["embedded", "debian"])
def primary(request, new_site):
    return new_site(request.getfixturevalue(request.param), **SMALL)


def replayed(primary, standby):
    position = one(primary.db, "SELECT pg_current_wal_flush_lsn()::text")
    until(lambda: one(standby.db, "SELECT pg_last_wal_replay_lsn() >= %s", position))
    return standby.db


def test_a_standby_follows_and_takes_over(primary, new_site):
    db, writer = primary.db, primary.connect()
    indexed(db, ROWS)
    standby = new_site(standby_of=primary.cluster, **SMALL)
    for change in (
        lambda: add_rows(db, 1000, 20),
        lambda: (writer.execute("BEGIN"), add_rows(writer, 2000, 5), add_rows(db, 2100, 5)),
        lambda: writer.execute("COMMIT"),  # which the standby's snapshots never listed as running
        lambda: db.execute("DELETE FROM items WHERE id % 4 = 0"),
        lambda: add_rows(db, 3000, 3000),
        lambda: wait_for_flush(db),
        lambda: call(db, "optimize", "idx", rebuild=True),
        lambda: db.execute("TRUNCATE items"),
        lambda: add_rows(db, 0, 50),
    ):
        change()
        assert_sound(replayed(primary, standby))
        assert search(standby.db, QUERY, filter="tag > $1", params=["9"]) == search(db, QUERY, filter="tag > 9")
    wait_for_flush(db)
    assert call(replayed(primary, standby), "prewarm", "idx") == call(db, "prewarm", "idx")
    for function in ("optimize", "drop_index", "tune"):
        with refused("25006"):
            call(standby.db, function, "idx")

    writer.execute("BEGIN")
    add_rows(writer, 9000, 5)
    add_rows(db, 9100, 5)
    replayed(primary, standby)
    primary.cluster.stop("immediate")
    standby.cluster.run("pg_ctl", "promote")
    add_rows(standby.db, 9000, 3)
    assert_sound(standby.db)
    add_rows(standby.db, 10_000, 3000)
    standby.cluster.restart("immediate")
    assert_sound(standby.connect())


def test_snapshots_taken_in_recovery(primary, new_site):
    """They list no running transactions, on the standby and also once it has been promoted."""
    turn_worker_off(primary.db)  # after a flush the standby would start afresh, and not follow the log
    db, writer = primary.db, primary.connect()
    indexed(db, ROWS[:1])
    standby = new_site(standby_of=primary.cluster, **SMALL)
    with_cursor, old = standby.connect(), standby.connect()
    writer.execute("BEGIN; DELETE FROM items")
    add_rows(writer, 1000, 1)
    add_rows(db, 2000, 1)
    replayed(primary, standby)
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    seen = "id, pg_current_snapshot()::text, ARRAY(SELECT id FROM items)"  # shows, on a failure, what SELECT saw
    with_cursor.execute(f"BEGIN; DECLARE c CURSOR FOR SELECT {seen} FROM pgvec.search('idx', '{QUERY.tolist()}')")
    writer.execute("COMMIT")
    replayed(primary, standby)
    assert sorted(ids(search(with_cursor, QUERY))) == [1000, 2000]
    fetched = with_cursor.execute("FETCH ALL c").fetchall()
    assert sorted(ids(fetched)) == [0, 2000], fetched

    standby.cluster.run("pg_ctl", "promote")
    assert sorted(ids(search(old, QUERY))) == [0, 2000]
    old.execute("COMMIT")
    add_rows(standby.db, 3000, 1)
    assert sorted(ids(search(old, QUERY))) == [1000, 2000, 3000]


def test_pg_rewind_leaves_the_cache_out(new_site):
    settings = {"wal_log_hints": "on", "full_page_writes": "on", "wal_keep_size": "256MB", **SMALL}
    primary = new_site(**settings)
    standby = new_site(standby_of=primary.cluster, **settings)
    standby.cluster.run("pg_ctl", "promote")
    indexed(standby.db, ROWS)
    standby.db.execute("CHECKPOINT")
    assert standby.cache_files()
    primary.cluster.stop()
    primary.cluster.run("pg_rewind", "--no-sync", "-D", primary.cluster.data, "--source-server", standby.cluster.url())
    assert [path for path in (primary.cluster.data / "pgsql_tmp_pgvec").rglob("*") if path.is_file()] == []


def test_a_standby_lets_go_of_a_dropped_index(new_site):
    primary = new_site(**SMALL)
    indexed(primary.db, ROWS)
    standby = new_site(standby_of=primary.cluster, **SMALL)
    search(standby.db, QUERY)
    (old,) = standby.cache_files()
    primary.db.execute("DROP TABLE items")
    indexed(primary.db, ROWS)
    os.utime(old.parent.parent, (0, 0))  # as if the last sweep were long ago
    assert_sound(replayed(primary, standby))
    assert len(standby.cache_files()) == 1 and not old.exists()


@pytest.mark.parametrize("published", ["TABLE items", "ALL TABLES"])
def test_a_logical_subscriber(primary, new_site, published):
    db, subscriber = primary.db, new_site(primary.cluster.installation, wal_retrieve_retry_interval=50, **SMALL).db
    indexed(db, ROWS)
    add_rows(db, 500, 5)
    indexed(subscriber, [])
    db.execute(f"CREATE PUBLICATION changes FOR {published}")
    subscriber.execute(f"CREATE SUBSCRIPTION changes CONNECTION '{primary.cluster.url()}' PUBLICATION changes")
    until(lambda: one(subscriber, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"))
    contents = "SELECT md5(string_agg(t::text, '' ORDER BY id)) FROM items t"
    for change in (
        lambda: None,
        lambda: db.execute("UPDATE items SET v[1] = 9, id = -id WHERE id % 5 = 1; DELETE FROM items WHERE id % 5 = 2"),
        lambda: add_rows(db, 1000, 4000),
        lambda: (call(db, "optimize", "idx"), add_rows(db, 6000, 1)),
        lambda: db.execute("TRUNCATE items"),
        lambda: (call(db, "drop_index", "idx"), add_rows(db, 0, 50)),
    ):
        change()
        until(lambda: one(db, contents) == one(subscriber, contents))
        assert_sound(subscriber)
        wait_for_flush(subscriber, below=3000)
        assert stored(subscriber)["indexes"] == 1
    assert one(subscriber, "SELECT apply_error_count + sync_error_count FROM pg_stat_subscription_stats") == 0


@pytest.mark.system
def test_pgbouncer_in_transaction_mode(new_site):
    site = new_site(**SMALL)
    indexed(site.db, clustered(5000, 8), method="hnsw")
    role = site.role()
    site.db.execute(f"""GRANT SELECT ON items TO {role}; ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON items USING (tag = current_setting('app.tag')::int)""")
    with open_folder() as folder:
        host.give_to_server(folder)
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host={site.cluster.socket_dir} user=postgres\n[pgbouncer]\nauth_type = any\n"
            f"unix_socket_dir = {folder}\nunix_socket_mode = 0700\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        pooler = subprocess.Popen(["/usr/sbin/pgbouncer", "-q", folder / "pgbouncer.ini"], **host.as_server())
        try:
            until((folder / ".s.PGSQL.6432").exists)
            options = {"host": str(folder), "port": 6432, "dbname": "postgres", "prepare_threshold": None}
            with psycopg.connect(autocommit=True, **options) as a, psycopg.connect(autocommit=True, **options) as b:
                assert one(a, "SELECT pg_backend_pid()") == one(b, "SELECT pg_backend_pid()")
                effort = call(b, "explain", "idx", QUERY)[0][0]["effort"]
                for step in range(3):
                    assert call(a, "explain", "idx", QUERY, options={"ef": 77})[0][0]["effort"] == 77
                    assert call(b, "explain", "idx", QUERY)[0][0]["effort"] == effort
                    with a.transaction(force_rollback=True):
                        add_rows(a, 10_000, 5)
                        a.execute(f"SET LOCAL ROLE {role}; SET LOCAL app.tag = {step}")
                        assert {key % 1000 for key, _ in search(a, QUERY)} == {step}
                    assert_exact(b, QUERY, k=10_000)
                    assert len(search(b, QUERY, filter="tag > $1", params=["5"])) == 10
                    b.execute("DISCARD ALL")
        finally:
            pooler.kill()
            pooler.wait()
