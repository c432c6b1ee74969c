"""Partitioned tables: one search over all partitions, which follows their changes and skips those ruled out."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest

from tests.helpers.brute_force import assert_exact, call, ids, search, status
from tests.helpers.flushing import wait_for_flush
from tests.helpers.sites import (
    QUERY,
    RANDOM,
    ROWS,
    add_rows,
    assert_nothing_stored,
    assert_sound,
    one,
    partitioned,
    refused,
    stored,
)


@pytest.fixture
def db(site):
    partitioned(site.db)
    return site.db


def test_follows_writes_and_row_movement(db):
    assert_sound(db)
    for statement in (
        "DELETE FROM items WHERE id % 7 = 0",
        "UPDATE items SET id = 350 WHERE id = 1",
        "UPDATE p2 SET v = (SELECT v FROM items WHERE id = 2) WHERE id = 201",
        "INSERT INTO p0 SELECT 0, 0, v FROM p3 LIMIT 1",
        "TRUNCATE p1",
        "TRUNCATE items",
    ):
        db.execute(statement)
        assert_sound(db)
    add_rows(db, 0, 400)
    assert_sound(db)


def test_follows_attach_detach_and_drop(site, db):
    reader = site.connect()
    db.execute("CREATE TABLE later (v real[], gone int, tag int, id bigint NOT NULL); ALTER TABLE later DROP gone")
    add_rows(db, 400, 100, "later")
    for statement in (
        "ALTER TABLE items ATTACH PARTITION later FOR VALUES FROM (400) TO (500)",
        "DELETE FROM items WHERE id > 490",
        "CREATE TABLE rest PARTITION OF items DEFAULT",
        "INSERT INTO items SELECT id + 1000, tag, v FROM p0",
        "DROP TABLE rest",
        "ALTER TABLE items DETACH PARTITION p0",
        "DELETE FROM p0 WHERE id < 50",
        "ALTER TABLE items ATTACH PARTITION p0 FOR VALUES FROM (0) TO (100)",
        "ALTER TABLE items DETACH PARTITION p1 CONCURRENTLY",
        "TRUNCATE later",
    ):
        db.execute(statement)
        assert_sound(reader)
        assert_exact(reader, QUERY, where="id < 150")
    assert one(db, "SELECT count(*) FROM pg_trigger WHERE tgrelid = 'p1'::regclass") == 0
    db.execute("UPDATE p1 SET v = '{NaN}'")
    db.execute("DROP TABLE items")
    assert_nothing_stored(db)


def test_partitions_of_partitions(db):
    db.execute("CREATE TABLE middle (LIKE items) PARTITION BY HASH (id)")
    for i in range(2):
        db.execute(f"CREATE TABLE m{i} PARTITION OF middle FOR VALUES WITH (MODULUS 2, REMAINDER {i})")
    add_rows(db, 400, 100, "middle")
    for statement in (
        "ALTER TABLE items ATTACH PARTITION middle FOR VALUES FROM (400) TO (500)",
        "TRUNCATE m0",
        "ALTER TABLE middle DETACH PARTITION m1",
        "ALTER TABLE middle ATTACH PARTITION m1 FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
        "TRUNCATE middle",
        "ALTER TABLE items DETACH PARTITION middle",
    ):
        db.execute(statement)
        assert_sound(db)
    assert stored(db)["indexes"] == 5
    call(db, "drop_index", "idx")
    assert_nothing_stored(db)


def test_a_faulty_partition_is_not_attached(db):
    db.execute("CREATE TABLE later (LIKE items); INSERT INTO later VALUES (400, 0, '{1, 2}')")
    with refused("22000", "later at key 400 has 2 dimensions; expected 8"):
        db.execute("ALTER TABLE items ATTACH PARTITION later FOR VALUES FROM (400) TO (500)")
    with refused("0A000", "unlogged"):
        db.execute("CREATE UNLOGGED TABLE quick PARTITION OF items FOR VALUES FROM (400) TO (500)")
    assert_sound(db)


@pytest.mark.usefixtures("each_flusher")
def test_an_index_made_before_any_partition(site):
    db = site.db
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY, tag int, v real[]) PARTITION BY HASH (id)")
    call(db, "create_index", "items", "v", name="idx", metric="l2")
    assert search(db, QUERY) == []
    for i in range(2):
        db.execute(f"CREATE TABLE p{i} PARTITION OF items FOR VALUES WITH (MODULUS 2, REMAINDER {i})")
    add_rows(db, 0, 6000)
    wait_for_flush(db, below=6000)
    assert_sound(db)


def test_an_old_snapshot_sees_a_partition_attached_since(site, db):
    reader = site.connect()
    db.execute("CREATE TABLE later (LIKE items)")
    add_rows(db, 400, 50, "later")
    reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    db.execute("ALTER TABLE items ATTACH PARTITION later FOR VALUES FROM (400) TO (500)")
    assert_exact(reader, QUERY, k=1000)
    assert_exact(reader, QUERY, k=1000, where="id > 350")


@pytest.mark.parametrize("table", ["items", "p2", "ONLY items"])
def test_disabled_triggers(db, table):
    db.execute(f"ALTER TABLE {table} DISABLE TRIGGER ALL; DELETE FROM items WHERE id % 2 = 0")
    assert status(db)["state"] == "stale"
    assert_exact(db, QUERY, k=1000)
    db.execute(f"ALTER TABLE {table} ENABLE TRIGGER ALL")
    assert_sound(db)


@pytest.mark.parametrize("column", ["v", "tag"])
def test_dropping_a_column(db, column):
    db.execute(f"ALTER TABLE items DROP {column} CASCADE")
    assert_nothing_stored(db) if column == "v" else assert_sound(db)


def test_a_partition_may_have_an_index_of_its_own(db):
    call(db, "create_index", "p1", "v", name="own", metric="l2")
    db.execute("DELETE FROM items WHERE id % 3 = 0; ALTER TABLE items DETACH PARTITION p1")
    assert_sound(db)
    assert_sound(db, "own", "p1")


def test_the_filter_prunes(db):
    db.execute("SET app.low = 300")
    for where, params, left in (
        ("id < 100", None, 1),
        ("items.id BETWEEN 150 AND 250 AND tag % 2 = 0", None, 2),
        ("id >= $1", ["200"], 2),
        ("id >= $1", ["300"], 1),
        ("id = ANY ($1)", ["{5, 305}"], 2),
        ("id >= current_setting('app.low')::bigint", None, 1),
        ("id > 1000", None, 0),
        ("tag < 5", None, 4),
        ("id IN (SELECT id + 1 FROM p0)", None, 4),
    ):
        assert call(db, "explain", "idx", QUERY, filter=where, params=params)[0][0]["partitions"] == left
        plain = where.replace("$1", f"'{params[0]}'") if params else where
        assert_exact(db, QUERY, where=plain.replace("%", "%%"))
        expected = search(db, QUERY, filter=plain)
        assert search(db, QUERY, filter=where, params=params) == expected
        batch = call(db, "search_batch", "idx", QUERY[None], filter=where, params=params, select="id")
        assert ids(batch) == ids(expected)
    with refused("22P02"):
        search(db, QUERY, filter="id >= $1", params=["many"])
    assert one(db, "SELECT count(*) FROM pg_prepared_statements WHERE from_sql") == 0


def test_pruning_follows_a_setting(db):
    for low in (300, 0, 200):
        db.execute(f"SET app.low = {low}")
        assert_exact(db, QUERY, k=1000, where="id >= current_setting('app.low')::bigint")


def test_a_pruned_partition_is_neither_loaded_nor_locked(site, db):
    for path in site.cache_files():
        path.unlink()
    reader = site.connect()
    reader.execute("SET lock_timeout = '10s'")
    with db.transaction():
        db.execute("LOCK p3")
        assert len(search(reader, QUERY, filter="id < 100")) == 10
    assert len(site.cache_files()) == 1


def test_a_policy_on_the_parent_prunes_and_hides(site, db):
    role = site.role()
    db.execute(f"""GRANT SELECT ON items TO {role}; ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON items USING (id >= current_setting('app.low')::bigint AND tag % 2 = 0)""")
    tenant = site.connect(role)
    for low in (350, 50):
        tenant.execute(f"SET app.low = {low}")
        assert_exact(tenant, QUERY, k=1000)


def test_a_composite_key(site):
    db = site.db
    db.execute("CREATE TABLE t (shop text, id int, v real[], PRIMARY KEY (shop, id)) PARTITION BY LIST (shop)")
    db.execute("CREATE TABLE a PARTITION OF t FOR VALUES IN ('a'); CREATE TABLE b PARTITION OF t DEFAULT")
    db.execute(f"INSERT INTO t SELECT s, g, {RANDOM} FROM generate_series(1, 50) g, unnest('{{a,b}}'::text[]) s")
    call(db, "create_index", "t", "v", name="idx", metric="l2")
    db.execute("UPDATE t SET shop = 'c', v = %s WHERE shop = 'a' AND id = 7", [ROWS[0].tolist()])
    sql = "SELECT (item).shop, (item).id, distance FROM pgvec.search_rows(NULL::t, 'idx', %s, 1, %s)"
    assert db.execute(sql, [ROWS[0].tolist(), "shop = 'c'"]).fetchall() == [("c", 7, 0)]
    assert db.execute(sql, [ROWS[0].tolist(), "shop = 'a'"]).fetchone()[2] > np.float32(0)
    assert call(db, "check", "idx") == []


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.usefixtures("each_flusher")
def test_clients_that_write_search_and_optimize_together(site, level):
    """Each writes only its own keys, so a deadlock would be pgvec's."""
    site.db.execute("CREATE TABLE items (id bigint PRIMARY KEY, tag int, v real[]) PARTITION BY HASH (id)")
    for i in range(2):
        site.db.execute(f"CREATE TABLE p{i} PARTITION OF items FOR VALUES WITH (MODULUS 2, REMAINDER {i})")
    call(site.db, "create_index", "items", "v", name="idx", metric="l2")

    def client(number):
        db, rng, rows = site.connect(), np.random.default_rng(number), 0
        for step in range(8):
            first, undone = 100_000 * number + 1000 * step, rng.random() < 0.2
            try:
                db.execute(f"BEGIN ISOLATION LEVEL {level}")
                add_rows(db, first, 300)
                db.execute(f"UPDATE items SET id = id + 500, v[1] = 0 WHERE id BETWEEN {first} AND {first + 49}")
                db.execute(f"DELETE FROM items WHERE id BETWEEN {first + 50} AND {first + 199}")
                if rng.random() < 0.15:
                    call(db, "optimize", "idx")
                assert_exact(db, QUERY, k=50)
                db.execute("ROLLBACK" if undone else "COMMIT")
                rows += 0 if undone else 150
            except psycopg.errors.SerializationFailure:
                assert level != "READ COMMITTED"
                db.rollback()
        return rows

    with ThreadPoolExecutor(5) as pool:
        assert sum(pool.map(client, range(5))) == one(site.db, "SELECT count(*) FROM items")
    assert_sound(site.db)


@pytest.mark.usefixtures("no_worker")
def test_optimize_after_a_flush_does_not_wait_out_of_turn(site):
    db, other, warnings = site.db, site.connect(), []
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY, tag int, v real[]) PARTITION BY RANGE (id)")
    db.execute("CREATE TABLE p0 PARTITION OF items FOR VALUES FROM (0) TO (9000)")
    db.execute("CREATE TABLE p1 PARTITION OF items DEFAULT")
    call(db, "create_index", "items", "v", name="idx", metric="l2", dims=8)
    db.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    db.execute("SET lock_timeout = '10s'")
    with other.transaction(), db.transaction():
        add_rows(other, 0, 3000)
        add_rows(db, 9000, 3000)
        call(db, "optimize", "idx")
    assert len(warnings) == 1 and "skipping public.p0" in warnings[0]
    assert_sound(db)
