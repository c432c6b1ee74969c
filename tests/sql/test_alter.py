"""pgvec.alter_index."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from pgvec_py import psycopg as client
from tests.helpers.brute_force import call, clustered, indexed, search, status
from tests.helpers.sites import DIMS, QUERY, ROWS, add_rows, assert_sound, one, partitioned, refused, until


def segments(db):
    return db.execute("SELECT id FROM pgvec._segments ORDER BY 1").fetchall()


def firing(db):
    return db.execute("SELECT tgrelid, tgname, tgenabled FROM pg_trigger ORDER BY 1, 2").fetchall()


def definitions(db):
    """The names and recalls that the triggers and the records hold."""
    sql = """SELECT DISTINCT d->>'name', (d->>'recall')::float8 FROM (
            SELECT convert_from(rtrim(tgargs, '\\x00'), 'UTF8')::json FROM pg_trigger
            WHERE tgfoid = 'pgvec._upkeep'::regproc
            UNION ALL SELECT definition::json FROM pgvec._indexes
        ) AS found (d)"""
    return db.execute(sql).fetchall()


def wait_until_blocked(db, connection):
    pid = connection.info.backend_pid
    until(lambda: one(db, "SELECT pg_blocking_pids(%s)", pid))


def test_every_connection_follows_at_once_and_nothing_is_built(db, connect):
    indexed(db, clustered(6000, DIMS), method="hnsw", recall=0.5)
    before = segments(db)
    other = connect()
    for _ in range(3):
        assert not client.explain(other, "idx", QUERY)["exact"]
        search(other, QUERY)

    assert client.alter_index(db, "idx", recall=1) == "idx"
    for connection in (db, other):
        assert client.explain(connection, "idx", QUERY)["exact"]
    assert client.alter_index(db, "items(v)", name="By V") == '"By V"'
    for connection in (db, other):
        with refused("42704"):
            search(connection, QUERY)
        assert search(connection, QUERY, '"By V"') == search(connection, QUERY, '"By V"', recall=1)
    assert segments(db) == before


def test_readers_go_on_and_a_rollback_undoes_it(db, connect):
    indexed(db, ROWS)
    reader = connect(options="-c lock_timeout=20s")
    reader.execute("BEGIN")
    hits = search(reader, QUERY)
    db.execute("SET lock_timeout = '20s'")
    with db.transaction(force_rollback=True):
        client.alter_index(db, "idx", recall=0.99, name="new")
        assert search(db, QUERY, "new") == search(reader, QUERY) == search(connect(), QUERY) == hits
    assert definitions(db) == [("idx", 0.95)]
    assert_sound(db)
    with refused("42704"):
        search(db, QUERY, "new")


@pytest.mark.parametrize(
    "build, damage, state",
    [
        (True, "", "ready"),
        (False, "", "unbuilt"),
        (True, "ALTER TABLE items DISABLE TRIGGER USER", "stale"),
        (True, "ALTER TABLE p1 DISABLE TRIGGER USER", "stale"),
    ],
)
def test_a_partitioned_index_stays_in_its_state(db, build, damage, state):
    partitioned(db, build=build)
    db.execute(damage)
    before = segments(db), firing(db)
    client.alter_index(db, "idx", recall=0.8, name="new")
    assert (segments(db), firing(db)) == before
    assert definitions(db) == [("new", 0.8)]
    assert status(db, "new")["state"] == state

    db.execute("ALTER TABLE items ENABLE TRIGGER USER; ALTER TABLE p1 ENABLE TRIGGER USER")
    db.execute("CREATE TABLE p4 PARTITION OF items FOR VALUES FROM (400) TO (500); TRUNCATE p2")
    add_rows(db, 400, 50)
    client.optimize(db, "new")
    assert definitions(db) == [("new", 0.8)]
    assert_sound(db, "new")


def test_a_dump_carries_it(site):
    partitioned(site.db)
    name = "it's \\ {é}\n"
    client.alter_index(site.db, "idx", recall=0.875, name=name)
    dump = site.cluster.run("pg_dump", site.database)
    site.db.execute(f"CREATE DATABASE {site.database}_copy")
    copy = site.beside(f"{site.database}_copy")
    site.cluster.run("psql", "-v", "ON_ERROR_STOP=1", copy.database, input=dump)
    assert definitions(copy.db) == [(name, 0.875)]
    assert_sound(copy.db, name)


def test_a_text_index_has_a_name_and_no_recall(db):
    db.execute("CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (1, 'tea')")
    client.create_index(db, "notes", "body", method="bm25", name="words")
    with refused("42809", "text index"):
        client.alter_index(db, "words", recall=0.9)
    client.alter_index(db, "words", name="terms")
    db.execute("INSERT INTO notes VALUES (2, 'bread')")
    assert [key for key, _ in client.search_text(db, "terms", "bread")] == [2]


def test_bad_arguments_change_nothing(db):
    indexed(db, ROWS)
    for named in ({}, {"name": ""}, {"name": "n" * 64}, *({"recall": r, "name": "x"} for r in (0, 1.5, float("nan")))):
        with refused("22023"):
            client.alter_index(db, "idx", **named)
    with refused("42704"):
        client.alter_index(db, "other", recall=0.9)
    with refused("22004"):
        call(db, "alter_index", None, recall=0.9)
    with refused("25006"), db.transaction():
        db.execute("SET TRANSACTION READ ONLY")
        client.alter_index(db, "idx", recall=0.9)
    assert definitions(db) == [("idx", 0.95)]


def test_only_the_owner_may(site):
    owner, other = site.role(), site.role()
    db = site.connect(owner)
    indexed(db, ROWS)
    db.execute(f"GRANT ALL ON items TO {other}")
    with refused("42501", "must be owner"):
        client.alter_index(site.connect(other), "idx", recall=0.9)
    assert client.alter_index(db, "idx", name="mine") == "mine"


def test_a_name_is_unique_in_its_schema(db, connect):
    indexed(db, ROWS)
    db.execute(
        "CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY, v real[]); CREATE TABLE t (LIKE s.t INCLUDING ALL)"
    )
    assert client.alter_index(db, client.create_index(db, "s.t", "v"), name="idx") == "s.idx"
    client.create_index(db, "t", "v", name="second")
    with refused("42710", "column v of public.items"):
        client.alter_index(db, "second", name="idx")
    assert client.alter_index(db, "idx", name="idx") == "idx"

    other = connect()
    with ThreadPoolExecutor() as pool, db.transaction():
        client.alter_index(db, "idx", name="wanted")
        rival = pool.submit(client.alter_index, other, "second", name="wanted")
        wait_until_blocked(db, other)
    with refused("42710"):
        rival.result()

    with refused("40001"), other.transaction():
        other.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT")
        client.alter_index(db, "wanted", name="unseen")
        client.alter_index(other, "second", name="unseen")


def test_changes_made_at_the_same_time_are_both_kept(db, connect):
    indexed(db, ROWS)
    other = connect()
    with ThreadPoolExecutor() as pool, db.transaction():
        client.alter_index(db, "idx", recall=0.8)
        rename = pool.submit(client.alter_index, other, "idx", name="new")
        wait_until_blocked(db, other)
    rename.result()
    assert definitions(db) == [("new", 0.8)]


def test_a_tuning_is_kept(db):
    indexed(db, clustered(3000, DIMS), method="hnsw")
    client.tune(db, "idx", clustered(100, DIMS, seed=5))
    tuning = "SELECT definition::jsonb -> 'tuning' FROM pgvec._indexes"
    before = one(db, tuning)
    client.alter_index(db, "idx", recall=0.9)
    assert before and one(db, tuning) == before


def test_random_changes_among_writes(db):
    indexed(db, ROWS)
    rng = random.Random(15)
    name, recall = "idx", 0.95
    for step in range(12):
        changes = rng.choice([{"name": f"n{step}"}, {"recall": rng.random()}, {"name": "idx", "recall": 1}])
        is_undone = rng.random() < 0.3
        with db.transaction(force_rollback=is_undone):
            add_rows(db, 1000 + 20 * step, 20)
            client.alter_index(db, name, **changes)
            db.execute("DELETE FROM items WHERE id %% 50 = %s", [step])
        if not is_undone:
            name, recall = changes.get("name", name), changes.get("recall", recall)
        assert definitions(db) == [(name, recall)]
        assert_sound(db, name)
