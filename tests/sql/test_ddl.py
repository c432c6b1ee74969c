"""DDL, and writes that get past ordinary triggers: each leaves searches right, or is refused with the remedy."""

import pytest

from tests.helpers.brute_force import assert_exact, call, indexed, search, status
from tests.helpers.flushing import wait_for_flush
from tests.helpers.sites import QUERY, RANDOM, ROWS, add_rows, assert_nothing_stored, assert_sound, one, refused, stored

VECTOR = f"'{{{', '.join(map(str, QUERY))}}}'::real[]"


@pytest.fixture
def db(site):
    indexed(site.db, ROWS)
    return site.db


def trigger(db, event):
    return one(db, "SELECT tgname FROM pg_trigger WHERE tgrelid = 'items'::regclass AND tgname ~ %s", f"_{event}$")


def test_harmless_ddl(site, db):
    reader, role = site.connect(), site.role()
    for first, statement in enumerate(
        (
            "VACUUM FULL",
            "CLUSTER items USING items_pkey",
            "REINDEX TABLE CONCURRENTLY items",
            "ALTER TABLE items ADD extra float8 DEFAULT random()",
            "ALTER TABLE items ALTER tag TYPE bigint",
            "ALTER TABLE items DROP extra",
            f"ALTER TABLE items OWNER TO {role}",
            f"ALTER TRIGGER {trigger(db, 'insert')} ON items RENAME TO first",
            f"ALTER TABLE items ENABLE REPLICA TRIGGER {trigger(db, 'delete')}",
            "CREATE TABLE twin (LIKE items INCLUDING ALL); INSERT INTO twin VALUES (1, 1, '{1}')",
            "BEGIN; TRUNCATE items; ROLLBACK",
            "BEGIN; DROP TABLE items; ROLLBACK",
            "BEGIN; SELECT pgvec.drop_index('idx'); ROLLBACK",
            "DISCARD ALL",
        ),
        1000,
    ):
        db.execute(statement)
        add_rows(db, first, 1)
        db.execute(f"DELETE FROM items WHERE id = {first - 1000}")
        assert_sound(reader)
    assert stored(db)["indexes"] == 1


def test_renames_and_moves(site, db):
    reader = site.connect()
    expected = search(reader, QUERY, filter="tag > 5")
    db.execute("""ALTER TABLE items RENAME v TO "Ve ctor"; ALTER TABLE items RENAME id TO v;
        ALTER TABLE items RENAME TO "it""ems"; CREATE TABLE items (id int)""")
    assert search(reader, QUERY, filter="tag > 5") == expected
    db.execute("""CREATE SCHEMA a; ALTER TABLE "it""ems" SET SCHEMA a""")
    assert search(reader, QUERY, "a.idx", filter="tag > 5") == expected
    db.execute(f"""ALTER SCHEMA a RENAME TO "B"; INSERT INTO "B"."it""ems" VALUES (999, 9, {VECTOR})""")
    assert search(reader, QUERY, '"B".idx', filter="tag > 5") == [(999, 0), *expected[:9]]
    assert status(db)["column_name"] == "Ve ctor"
    with refused("42704"):
        search(reader, QUERY)


def test_a_move_onto_a_taken_name_is_refused(db):
    db.execute("CREATE SCHEMA a; CREATE TABLE a.other (LIKE items INCLUDING ALL)")
    assert call(db, "create_index", "a.other", "v", name="idx") == [("a.idx",)]
    with refused("42710", "idx already exists"):
        db.execute("ALTER TABLE a.other SET SCHEMA public")


@pytest.mark.parametrize(
    ("statement", "sqlstate", "words"),
    [
        ("ALTER TABLE items DROP CONSTRAINT items_pkey", "2BP01", "pgvec.drop_index"),
        ("ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (tag)", "2BP01", "primary key"),
        ("ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (id) DEFERRABLE", "2BP01", "primary key"),
        ("ALTER TABLE items DROP v", "2BP01", "CASCADE"),
        ("ALTER TABLE items ALTER v TYPE float8[]", "0A000", "trigger"),
        ("ALTER TABLE items ALTER id TYPE int", "0A000", "trigger"),
        ("ALTER TABLE items SET UNLOGGED", "0A000", "logged table"),
        ("CREATE TABLE child () INHERITS (items)", "0A000", "partitioning"),
        ("CREATE TABLE child (LIKE items); ALTER TABLE child INHERIT items", "0A000", "partitioning"),
        ("DROP EXTENSION pgvec", "2BP01", "CASCADE"),
    ],
)
def test_refused_ddl(db, statement, sqlstate, words):
    with refused(sqlstate, words):
        db.execute(statement)
    assert_sound(db)


def test_tables_that_cannot_be_indexed(site):
    db = site.db
    cases = [
        ("CREATE TEMP TABLE t (id int PRIMARY KEY, v real[])", "0A000"),
        ("CREATE UNLOGGED TABLE t (id int PRIMARY KEY, v real[])", "0A000"),
        ("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v real[])", "0A000"),
        ("CREATE TABLE t (id int PRIMARY KEY, v real[]); CREATE TABLE child () INHERITS (t)", "0A000"),
        ("CREATE TABLE t (id int UNIQUE, v real[])", "42P16"),
        ("CREATE TABLE t (id int, v real[]) PARTITION BY HASH (id)", "42P16"),
        ("CREATE VIEW t AS SELECT 1 AS id, '{1}'::real[] AS v", "0A000"),
        ("CREATE MATERIALIZED VIEW t AS SELECT 1 AS id, '{1}'::real[] AS v", "0A000"),
    ]
    if site.cluster.installation.version >= 18:
        cases.append(("CREATE TABLE t (id int PRIMARY KEY, v real[] GENERATED ALWAYS AS (ARRAY[id]) VIRTUAL)", "0A000"))
    for statement, sqlstate in cases:
        with refused(sqlstate), db.transaction():
            db.execute(statement)
            call(db, "create_index", "t", "v")
    assert_nothing_stored(db)


@pytest.mark.parametrize(
    "statement",
    [
        "DROP TABLE items",
        "DROP SCHEMA public CASCADE",
        "ALTER TABLE items DROP v CASCADE",
        "ALTER TABLE items DROP id CASCADE",
        "SELECT pgvec.drop_index('idx')",
        "SET session_replication_role = replica; DROP TABLE items",
        "ALTER TABLE items OWNER TO {role}; DROP OWNED BY {role}",
    ],
)
def test_a_drop_leaves_nothing(site, db, statement):
    add_rows(db, 1000, 5)
    search(db, QUERY)
    assert site.cache_files()
    db.execute(statement.format(role=site.role()))
    assert_nothing_stored(db)
    assert site.cache_files() == []
    with refused("42704"):
        search(db, QUERY)


def test_dropping_the_extension_frees_the_table(db):
    db.execute(
        "DROP EXTENSION pgvec CASCADE; INSERT INTO items VALUES (-1, 0, '{NaN}'); DELETE FROM items WHERE id < 0"
    )
    db.execute("CREATE EXTENSION pgvec")
    call(db, "create_index", "items", "v", name="idx", metric="l2")
    assert_sound(db)


def test_disabled_triggers_mean_exact_scans_until_enabled(site, db):
    reader = site.connect()
    search(reader, QUERY)
    db.execute("ALTER TABLE items DISABLE TRIGGER ALL; DELETE FROM items WHERE id < 100")
    add_rows(db, 1000, 100)
    assert_sound(reader, state="stale")
    assert call(db, "explain", "idx", QUERY)[0][0]["strategy"] == "table scan"
    with refused("55000", "Enable the triggers"):
        call(db, "optimize", "idx")
    db.execute("ALTER TABLE items ENABLE TRIGGER ALL; SET session_replication_role = replica")
    add_rows(db, 2000, 10)
    assert_sound(reader)


def test_a_dropped_trigger(db):
    db.execute(f"DROP TRIGGER {trigger(db, 'delete')} ON items; DELETE FROM items WHERE id < 100")
    assert_sound(db, state="stale")
    call(db, "drop_index", "idx")
    assert_nothing_stored(db)


def test_triggers_that_pgvec_did_not_make_are_refused(db):
    name = trigger(db, "insert")
    argument = one(
        db, "SELECT substring(pg_get_triggerdef(oid) FROM 'EXECUTE.*') FROM pg_trigger WHERE tgname = %s", name
    )
    for statement in (
        f"CREATE OR REPLACE TRIGGER {name} AFTER INSERT ON items FOR EACH ROW WHEN (false) {argument}",
        f"CREATE TRIGGER early BEFORE INSERT ON items FOR EACH ROW {argument}",
        f"CREATE CONSTRAINT TRIGGER late AFTER INSERT ON items INITIALLY DEFERRED FOR EACH ROW {argument}",
        "CREATE TRIGGER bare AFTER TRUNCATE ON items EXECUTE FUNCTION pgvec._upkeep()",
        "CREATE TRIGGER odd AFTER TRUNCATE ON items EXECUTE FUNCTION pgvec._upkeep('[1]')",
    ):
        with refused("42P16", "not one that pgvec made"):
            db.execute(statement)
    assert_sound(db)


def test_the_users_own_triggers(db):
    """One sets the vector though the statement does not name it; another searches before the statement ends."""
    db.execute(f"""
        CREATE FUNCTION move() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.v := {VECTOR}; RETURN NEW; END $$;
        CREATE TRIGGER move BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION move();
        CREATE TABLE seen (rows bigint);
        CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO seen SELECT count(*) FROM pgvec.search('idx', NEW.v, k => 1000); RETURN NULL; END $$;
        CREATE TRIGGER a_first AFTER INSERT ON items FOR EACH ROW EXECUTE FUNCTION look();
        UPDATE items SET tag = 0 WHERE id = 7""")
    assert search(db, QUERY)[0] == (7, 0)
    add_rows(db, 1000, 2)
    assert db.execute("TABLE seen").fetchall() == [(302,), (302,)]


def test_every_way_to_write(db):
    db.execute("CREATE TABLE shops (tag int PRIMARY KEY); INSERT INTO shops SELECT generate_series(0, 999)")
    db.execute("ALTER TABLE items ADD FOREIGN KEY (tag) REFERENCES shops ON DELETE CASCADE")
    for statement in (
        f"INSERT INTO items VALUES (1, 1, {VECTOR}) ON CONFLICT (id) DO UPDATE SET v = excluded.v",
        f"""MERGE INTO items USING generate_series(290, 310) g ON id = g
            WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (g, 0, {RANDOM})""",
        "WITH d AS (DELETE FROM items WHERE id < 9 RETURNING *) INSERT INTO items SELECT id + 5000, tag, v FROM d",
        "DELETE FROM shops WHERE tag BETWEEN 20 AND 40",
        "SET session_replication_role = replica; UPDATE items SET v[1] = 3 WHERE id < 60; RESET ALL",
        "BEGIN; DELETE FROM items WHERE id > 250; PREPARE TRANSACTION 'ddl test'",
        "COMMIT PREPARED 'ddl test'",
        "TRUNCATE shops CASCADE",
    ):
        db.execute(statement)
        assert_sound(db)


def test_a_generated_column(site):
    db = site.db
    db.execute("CREATE TABLE items (id int PRIMARY KEY, x int, v real[] GENERATED ALWAYS AS (ARRAY[x, 1]) STORED)")
    db.execute("INSERT INTO items SELECT g, g FROM generate_series(1, 50) g")
    call(db, "create_index", "items", "v", name="idx", metric="l2")
    db.execute("UPDATE items SET x = -x WHERE id < 9")
    assert_sound(db, query=QUERY[:2])
    if site.cluster.installation.version >= 17:
        db.execute("ALTER TABLE items ALTER v SET EXPRESSION AS (ARRAY[2, x])")
        assert_sound(db, query=QUERY[:2])


def test_an_enum_in_the_key(site):
    db = site.db
    db.execute("""CREATE TYPE shop AS ENUM ('a', 'b'); CREATE TYPE unused AS ENUM ('a');
        CREATE TABLE t (shop shop, id int, v real[], PRIMARY KEY (shop, id)); INSERT INTO t VALUES ('a', 1, '{1}')""")
    call(db, "create_index", "t", "v", name="idx", metric="l2")
    with refused("2BP01", "pgvec.drop_index"):
        db.execute("ALTER TYPE shop RENAME VALUE 'a' TO 'z'")
    for statement in ("unused RENAME VALUE 'a' TO 'z'", "shop ADD VALUE 'c'", "shop RENAME TO store"):
        db.execute(f"ALTER TYPE {statement}")
    db.execute("INSERT INTO t VALUES ('c', 1, '{2}')")
    assert search(db, "[0]", key_type="text") == [("{a,1}", 1), ("{c,1}", 2)]


def test_other_columns_cost_the_index_nothing(db):
    db.execute("UPDATE items SET tag = tag + 1; UPDATE items SET v = v, id = id")
    assert stored(db)["changes"] == 0


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_a_build_from_an_old_snapshot_misses_no_row(site, level):
    db, other = site.db, site.connect()
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY, tag int, v real[])")
    add_rows(db, 0, 20)
    db.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT")
    add_rows(other, 100, 5)
    call(db, "create_index", "items", "v", name="idx", metric="l2")
    db.execute("COMMIT")
    assert_sound(db, state="unbuilt")
    call(db, "optimize", "idx")
    assert_sound(db)


@pytest.mark.usefixtures("each_flusher")
def test_a_transaction_older_than_the_index(site):
    db, old = site.db, site.connect()
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY, tag int, v real[])")
    add_rows(db, 0, 20)
    late = [site.connect(), site.connect()]
    for connection in (old, *late):
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    call(db, "create_index", "items", "v", name="idx", metric="l2")
    add_rows(old, 100, 3000)
    old.execute("COMMIT")
    for connection, statement in zip(late, ("ALTER TABLE items DISABLE TRIGGER ALL", "TRUNCATE items"), strict=True):
        with refused("40001"):
            connection.execute(statement)
        connection.execute("ROLLBACK")
    assert_sound(db)


def test_a_drop_from_a_snapshot_older_than_the_index(site):
    db, old = site.db, site.connect()
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY, tag int, v real[])")
    add_rows(db, 0, 20)
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    call(db, "create_index", "items", "v", name="idx", metric="l2")
    add_rows(db, 100, 5)
    old.execute("DROP TABLE items; COMMIT")
    indexed(db, ROWS)
    call(db, "drop_index", "idx")
    assert_nothing_stored(db)


def test_truncate_under_an_old_snapshot(site, db):
    old = site.connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    db.execute("TRUNCATE items")
    add_rows(db, 1000, 5)
    assert_exact(old, QUERY)


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.usefixtures("each_flusher")
def test_anothers_flush_does_not_fail_a_writer(site, db, level):
    writer = site.connect()
    writer.execute(f"BEGIN ISOLATION LEVEL {level}")
    add_rows(writer, 1000, 1)
    add_rows(db, 10_000, 3000)
    wait_for_flush(db, below=3000)
    add_rows(writer, 20_000, 3000)
    writer.execute("COMMIT")
    assert_sound(db)


@pytest.mark.usefixtures("each_flusher")
def test_serializable_writers_commit_together(site, db):
    writers = [site.connect(), site.connect()]
    for step in range(20):
        for place, writer in enumerate(writers):
            writer.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
            add_rows(writer, 1000 + 2 * step + place, 1)
        for writer in writers:
            writer.execute("COMMIT")
    assert_sound(db)


@pytest.mark.usefixtures("each_flusher")
def test_a_search_skips_the_logs_dead_rows(site, db):
    """Even with a plan from when the log was empty, and a transaction that keeps those rows from vacuum."""
    reader, holder = site.connect(), site.connect()
    for first in range(1000, 1007):
        add_rows(db, first, 1)
        search(reader, QUERY)
    holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    add_rows(db, 10_000, 20_000)
    wait_for_flush(db)
    search(reader, QUERY)
    add_rows(db, 2000, 1)
    sql = """SELECT pg_stat_get_xact_blocks_fetched('pgvec._changes'::regclass)"""
    with reader.transaction():
        before = one(reader, sql)
        search(reader, QUERY)
        assert one(reader, sql) - before < 10


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE child () INHERITS (items)",
        "ALTER TABLE items DROP v CASCADE",
        "ALTER TABLE items DROP CONSTRAINT items_pkey",
        "ALTER TABLE items SET UNLOGGED",
        "ALTER TABLE items DISABLE TRIGGER USER",
        "CREATE TABLE child (LIKE items); ALTER TABLE child INHERIT items",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'glum'",
        "SELECT pgvec.create_index('twin', 'v', name => 'idx')",
    ],
)
def test_ddl_from_a_snapshot_older_than_the_index(site, level, statement):
    db, old = site.db, site.connect()
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY, tag int, v real[]); CREATE TYPE mood AS ENUM ('sad')")
    db.execute("CREATE TABLE twin (id mood PRIMARY KEY, v real[])")
    add_rows(db, 0, 20)
    old.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT")
    call(db, "create_index", "items", "v", name="idx", metric="l2")
    call(db, "create_index", "twin", "v")
    old.execute("CREATE TABLE unrelated (a int); ALTER TABLE unrelated ADD b int")
    with refused("40001"):
        old.execute(statement)
    old.execute("ROLLBACK")
    assert_sound(db)


@pytest.mark.parametrize(
    "change",
    [
        "CREATE TABLE child () INHERITS (items)",
        "ALTER TABLE items SET UNLOGGED",
        "ALTER TABLE items DROP CONSTRAINT items_pkey",
    ],
)
def test_create_index_from_a_snapshot_older_than_the_table(site, change):
    db, old = site.db, site.connect()
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY, tag int, v real[])")
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    db.execute(change)
    with refused("40001"):
        call(old, "create_index", "items", "v")
    old.execute("ROLLBACK")
    assert_nothing_stored(db)


def test_disabling_triggers_from_a_snapshot_in_which_they_were_off(site, db):
    old = site.connect()
    db.execute("ALTER TABLE items DISABLE TRIGGER ALL")
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    db.execute("ALTER TABLE items ENABLE TRIGGER ALL")
    with refused("40001"):
        old.execute("ALTER TABLE items DISABLE TRIGGER ALL")
    old.execute("ROLLBACK")
    assert_sound(db)
