"""What the background worker does for a database by itself, and with whose rights."""

from pathlib import Path

import numpy as np
import pytest

from tests.helpers.brute_force import assert_exact, call, clustered, ids, indexed, load, search, status
from tests.helpers.sites import DIMS, QUERY, ROWS, add_rows, assert_sound, fresh_site, one, partitioned, until
from tests.helpers.upkeep import TABLE, empty_index, roomy_cluster, settle, worker


@pytest.fixture(scope="module")
def cluster(installation):
    with roomy_cluster(installation) as found:
        yield found


@pytest.fixture
def site(cluster):
    with fresh_site(cluster) as found:
        yield found


def places_with(site, vector):
    """Which of pgvec's tables and files hold the bytes of a vector."""
    sql = "SELECT string_agg(data, '' ORDER BY number) FROM pgvec._chunks GROUP BY segment"
    places = {"tables"} if any(vector.tobytes() in data for (data,) in site.db.execute(sql)) else set()
    try:
        return places | {"files" for file in site.cache_files() if vector.tobytes() in file.read_bytes()}
    except FileNotFoundError:
        return places_with(site, vector)


def test_a_quiet_table_settles_and_forgets_its_deleted_vectors(site):
    db = site.db
    rows = clustered(6000, DIMS)
    indexed(db, rows)
    assert places_with(site, rows[7]) == {"tables", "files"}
    writer = site.connect()
    writer.execute("DELETE FROM items WHERE id = 7")
    for first, count in ((10_000, 1500), (20_000, 300), (30_000, 20)):
        add_rows(writer, first, count)
        until(lambda: not status(db)["pending"])
    settle(db)
    assert_sound(db)
    assert "_ctypes" not in Path(f"/proc/{writer.info.backend_pid}/maps").read_text(), "the writer ran Python"

    until(lambda: not worker(db))
    until(lambda: not places_with(site, rows[7]))
    assert places_with(site, rows[8]) == {"tables", "files"}
    assert_sound(db)


def test_optimize_erases_at_once(site):
    indexed(site.db, ROWS)
    site.db.execute("DELETE FROM items WHERE id = 7")
    assert places_with(site, ROWS[7]) == {"tables", "files"}
    call(site.db, "optimize", "idx")
    assert not places_with(site, ROWS[7])


def test_long_documents_are_flushed(site):
    db = site.db
    rng = np.random.default_rng(0)
    db.execute("CREATE TABLE docs (id bigint PRIMARY KEY, body text)")
    call(db, "create_index", "docs", "body", method="bm25", name="idx")
    for key in range(60):
        words = " ".join(f"word{number}" for number in rng.integers(5000, size=3000))
        db.execute("INSERT INTO docs VALUES (%s, %s)", [key, f"{words} group{key % 7}"])
    db.execute("DELETE FROM docs WHERE id < 20")
    settle(db)
    assert status(db)["rows"] == 40
    assert sorted(ids(call(db, "search_text", "idx", "group3"))) == list(range(24, 60, 7))
    assert not call(db, "check", "idx")


def test_every_partition_is_flushed(site):
    db = site.db
    partitioned(db, rows=150)
    add_rows(db, 150, 200)
    db.execute("UPDATE items SET id = id + 350 WHERE id < 50")
    until(lambda: not status(db)["pending"])
    assert status(db)["rows"] == 350
    assert_sound(db)


def test_a_table_is_followed_into_a_renamed_schema(site):
    db = site.db
    db.execute("CREATE SCHEMA before")
    empty_index(db, "before.items")
    add_rows(db, 0, 2000, "before.items")
    settle(db)
    db.execute(f"ALTER SCHEMA before RENAME TO after; CREATE SCHEMA before; {TABLE.format('before.items')}")
    add_rows(db, 2000, 1100, "after.items")
    settle(db)
    assert_sound(db, "after.idx", "after.items")


def test_a_failure_shows_holds_up_no_other_index_and_clears(site):
    db = site.db
    indexed(db, ROWS)
    folder = site.cache_files()[0].parent
    empty_index(db, "others", "other")
    folder.chmod(0o500)
    add_rows(db, 1000, 1100)
    assert "Permission denied" in until(lambda: status(db)["upkeep_error"])
    add_rows(db, 0, 1100, "others")
    settle(db, "other")
    assert status(db)["pending"] == 1100
    assert_exact(db, QUERY)
    folder.chmod(0o700)
    settle(db)
    assert_sound(db)


def test_a_locked_table_holds_up_no_other_index(site):
    db = site.db
    empty_index(db)
    empty_index(db, "others", "other")
    holder = site.connect()
    add_rows(holder, 0, 100)
    holder.execute("BEGIN; LOCK items")
    logged = "SELECT count(*) FROM pgvec._changes WHERE index_id >> 31 = 'others'::regclass::int8"
    for first in (0, 100):
        add_rows(db, first, 100, "others")
        until(lambda: not one(db, logged))
    holder.execute("COMMIT")
    settle(db)
    assert_sound(db)


def test_a_huge_transaction_flushes_its_own_rows(site):
    db = site.db
    rows = np.random.default_rng(0).standard_normal((4600, 8000), np.float32)
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY, tag int, v real[])")
    db.execute("ALTER TABLE items ALTER v SET STORAGE EXTERNAL")
    call(db, "create_index", "items", "v", name="idx", metric="l2", method="flat", dims=8000)
    with db.transaction():
        load(db, rows[:1500])
        assert status(db)["pending"] == 1500
        load(db, rows[1500:], first=1500)
        assert status(db)["pending"] < 1500
        assert ids(search(db, rows[1234], k=1)) == [1234]
    settle(db)
    assert status(db)["rows"] == len(rows)


def test_a_prepared_transaction_is_flushed_once_it_commits(site):
    db = site.db
    indexed(db, ROWS)
    writer = site.connect()
    writer.execute("BEGIN")
    add_rows(writer, 1000, 50)
    writer.execute("PREPARE TRANSACTION 'late'")
    writer.close()
    add_rows(db, 2000, 1100)
    settle(db)
    assert status(db)["rows"] == len(ROWS) + 1100
    db.execute("COMMIT PREPARED 'late'")
    settle(db)
    assert status(db)["rows"] == len(ROWS) + 1150
    assert_sound(db)


def test_an_owners_defaults_do_not_hinder_the_worker_and_its_code_runs_as_itself(site):
    db = site.db
    role = site.role()
    db.execute(f"ALTER DATABASE {site.database} OWNER TO {role}")
    owner = site.connect(role)
    owner.execute("""
        CREATE FUNCTION tell() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
            BEGIN RAISE LOG 'tell ran as % in process %.', current_user, pg_backend_pid(); RETURN 0; END $$;
        CREATE FUNCTION public.pg_backend_pid() RETURNS int RETURN tell();
        CREATE FUNCTION public.unnest(regclass[]) RETURNS regclass RETURN tell()::regclass;
    """)
    empty_index(owner)
    owner.execute("CREATE INDEX ON items ((tag + tell()))")
    defaults = {
        "search_path": "public, pg_catalog",
        "default_transaction_isolation": "serializable",
        "default_transaction_read_only": "on",
        "role": role,
        "exit_on_error": "on",
        "row_security": "on",
        **dict.fromkeys(["statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"], 1),
        **dict.fromkeys(["idle_session_timeout", "transaction_timeout"], 1),
    }
    for name, value in defaults.items():
        owner.execute(f"ALTER DATABASE {site.database} SET {name} = {value}")
    add_rows(owner, 0, 21_000)
    pid = until(lambda: worker(db))
    settle(db)
    until(lambda: one(db, "SELECT pg_stat_get_vacuum_count('pgvec._changes'::regclass)"))
    assert worker(db) in (pid, None)
    log = site.cluster.log.read_text()
    assert f"ran as {role} in process {pid}." in log
    assert "ran as postgres" not in log
    assert not call(db, "check", "idx")


def test_builds_stay_within_the_cache_of_subtransactions(site):
    db = site.db
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY, tag int, v real[]) PARTITION BY RANGE (id)")
    for i in range(20):
        db.execute(f"CREATE TABLE p{i} PARTITION OF items FOR VALUES FROM ({100 * i}) TO ({100 * i + 100})")
    add_rows(db, 0, 2000)
    db.execute(TABLE.format("large"))
    load(db, np.random.default_rng(0).standard_normal((30_000, 512), np.float32), table="large")
    db.execute("SET maintenance_work_mem = '1MB'")
    watcher = site.connect()
    subtransactions = """SELECT subxact_count, subxact_overflowed FROM pg_stat_get_backend_idset() b,
        pg_stat_get_backend_subxact(b) WHERE pg_stat_get_backend_pid(b) = %s"""
    for statement in (
        "create_index('items', 'v', name => 'idx')",
        "optimize('idx', rebuild => true)",
        "create_index('large', 'v', name => 'parts', method => 'flat')",
        "optimize('parts', rebuild => true)",
    ):
        with db.transaction():
            db.execute(f"SELECT pgvec.{statement}")
            count, overflowed = watcher.execute(subtransactions, [db.info.backend_pid]).fetchone()
            assert count < 10 and not overflowed, statement
            assert "parts" not in statement or status(db, "parts")["segments"] > 1
