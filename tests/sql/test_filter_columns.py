"""Filters that are answered inside an index, against the same WHERE in a SELECT.

`test_filter_meaning` asks random questions of every type.
"""

import os

import pytest
from psycopg.sql import Literal

from tests.helpers.brute_force import call, ids, search, status
from tests.helpers.flushing import stray_files, turn_worker_off, wait_for_flush
from tests.helpers.sites import assert_nothing_stored, one, refused, until

COLUMNS = ["tenant", "price", "in_stock", "name", "tags", "meta->>'source'"]
TABLE = """CREATE TABLE items (id bigint PRIMARY KEY, v real[], body text, tenant int, price numeric, in_stock bool,
    name varchar, tags int[], meta jsonb, other int)"""
FILTERS = [
    ("tenant = $1", "5"),
    ("tenant IN (1, 2, $1)", "9"),
    ("tenant <> ALL ($1)", "{1,2}"),
    ("NOT (tenant = ANY ($1))", "{1,NULL}"),
    ("in_stock AND price BETWEEN $1 AND $1::numeric + 40", "20.5"),
    ("in_stock IS NOT TRUE OR tenant IS NULL",),
    ("price > 10 AND NOT in_stock",),
    ("name >= 'n17' AND 30 < tenant",),
    ("name IN ('n1', 'n2') OR name IN ($1, $2)", "n3", "n99"),
    ("tags && '{1,6}'",),
    ("tags @> '{1,2}' OR tags <@ '{0,3}'",),
    ("NOT (3 = ANY (tags))",),
    ("meta->>'source' = $1 AND ($2::int IS NULL OR tenant = $2)", "s1", None),
    ("tenant = (SELECT length(current_setting('TimeZone')))",),
]
WRITES = [
    "UPDATE items SET tenant = 5, price = 21, tags = '{}' WHERE id % 97 = 0",
    "UPDATE items SET v = '{1,1}', name = 'n99' WHERE id % 101 = 0",
    "DELETE FROM items WHERE id % 89 = 0",
    "UPDATE items SET id = -id, in_stock = NULL WHERE id % 83 = 0",
    "UPDATE items SET v = NULL, tenant = 5 WHERE id % 79 = 0",
    'UPDATE items SET tenant = 9, meta = \'{"source": "s1"}\' WHERE id % 101 = 0 OR id % 79 = 0',
    "UPDATE items SET v = '{2,2}' WHERE v IS NULL",
]


def fill(db, first, last):
    """Many rows share a vector."""
    db.execute(f"""INSERT INTO items SELECT g, ARRAY[g % 701, g % 2], 'word' || repeat(' w' || g % 9, g % 4),
            nullif(g % 50, 7), nullif(g % 1000, 3) / 10.0, nullif(g % 3, 2) = 1, 'n' || g % 20,
            CASE WHEN g % 11 > 0 THEN ARRAY[g % 5, nullif(g % 7, 6)] END,
            jsonb_build_object('source', 's' || g % 4), g % 2
        FROM generate_series({first}, {last}) g""")


def index(db, columns=COLUMNS, **named):
    call(db, "create_index", "items", "v", **{"name": "idx", "metric": "l2", "filter_columns": columns, **named})


def make(db, rows=300):
    db.execute(TABLE)
    fill(db, 1, rows)
    index(db)
    return db


@pytest.fixture
def items(site):
    return make(site.db)


def explain(db, filter, *params, index="idx"):
    return call(db, "explain", index, "[0,0]", filter=filter, params=[*params])[0][0]


def assert_as_select(db, filter, *params, how="inside"):
    """`how` begins what explain says, which only an owner may ask."""
    where = filter or "true"
    for number, text in enumerate(params, 1):
        where = where.replace(f"${number}", Literal(text).as_string())
    expected = ids(db.execute(f"SELECT id FROM items WHERE v IS NOT NULL AND ({where}) ORDER BY id").fetchall())
    assert sorted(ids(search(db, "[0,0]", k=100_000, filter=filter, params=[*params]))) == expected, filter
    for _ in range(5):  # a search that is repeated takes shorter ways
        found = ids(search(db, "[0,0]", k=10, filter=filter, params=[*params]))
        assert len(found) == min(10, len(expected)) and set(found) <= set(expected), filter
    if how:
        found = explain(db, filter, *params)["filter"]
        assert found.startswith("inside") == how.startswith("inside") and ("then" in found) == ("then" in how), filter


def assert_all_as_select(db):
    for filter in FILTERS:
        assert_as_select(db, *filter)
    assert call(db, "check", "idx") == []


def segments(db):
    return db.execute("SELECT id, rows FROM pgvec._segments ORDER BY id").fetchall()


def test_filters_follow_writes_flushes_and_merges(site):
    db = make(site.db, 6000)
    for statement in WRITES:
        db.execute(statement)
        for filter in FILTERS[::3]:
            assert_as_select(db, *filter)
    assert_all_as_select(db)
    for first in range(10_000, 16_000, 1500):
        fill(db, first, first + 1499)
        db.execute(f"UPDATE items SET tenant = tenant + 1, name = 'n3' WHERE id % 61 = {first % 61}")
        wait_for_flush(db)
        assert_as_select(db, "tenant < 9 AND name <> 'n3'")
    until(lambda: status(db)["segments"] <= 2)
    assert_all_as_select(db)
    assert_as_select(db, "tenant = 5 AND other = 1", how="inside, then")
    call(db, "optimize", "idx")
    assert not stray_files(site)
    assert status(db)["bytes"] == call(db, "prewarm", "idx")[0][0]
    db.execute("TRUNCATE items")
    fill(db, 1, 50)
    assert_all_as_select(db)
    call(db, "drop_index", "idx")
    assert_nothing_stored(db)


def test_an_update_of_filter_columns_indexes_no_vector(db, each_flusher):
    make(db, 6000)
    before = segments(db)
    for where in ("id % 97 = 0", "id % 89 = 0", "true", "id % 2 = 0"):
        db.execute(f"UPDATE items SET tenant = (tenant + 1) % 50, tags = tags || 1 WHERE {where}")
        assert_as_select(db, "tenant = 5 OR tags <@ '{0,1}'")
        if one(db, "SELECT current_setting('pgvec.max_workers', true)") != "0":
            wait_for_flush(db)
        assert explain(db, "tenant > 0")["pending"] == 0
        assert segments(db) == before
    assert status(db)["pending"] < 6000
    assert_all_as_select(db)


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_snapshots_savepoints_and_cursors(db, connect, level):
    make(db)
    other = connect()
    found = "SELECT ARRAY(SELECT id FROM pgvec.search('idx', '[0,0]', k => 999 + g, filter => 'tenant = 5') ORDER BY 1)"
    db.execute(f"BEGIN ISOLATION LEVEL {level}")
    at_first = one(db, "SELECT ARRAY(SELECT id FROM items WHERE tenant = 5 ORDER BY 1)")
    db.execute(f"DECLARE early CURSOR FOR {found} FROM generate_series(1, 9) g")
    other.execute("UPDATE items SET tenant = 5 WHERE id BETWEEN 200 AND 220")
    call(other, "optimize", "idx")
    for statement in (
        "UPDATE items SET tenant = 5 WHERE id < 20",
        "SAVEPOINT s; UPDATE items SET tenant = 6 WHERE id < 100",
        "DELETE FROM items WHERE id = 105",
        "ROLLBACK TO s",
        "UPDATE items SET tenant = NULL WHERE id = 7",
    ):
        db.execute(statement)
        assert_as_select(db, "tenant = 5")
        assert one(db, "FETCH early") == at_first
    db.execute("ROLLBACK")
    assert_as_select(db, "tenant = 5")


def test_a_standby_and_a_dump(new_site):
    primary = new_site(shared_buffers="32MB")
    db = make(primary.db)
    standby = new_site(standby_of=primary.cluster, shared_buffers="32MB")
    for change in (lambda: db.execute("; ".join(WRITES)), lambda: wait_for_flush(db)):
        change()
        position = one(db, "SELECT pg_current_wal_flush_lsn()::text")
        until(lambda: one(standby.db, "SELECT pg_last_wal_replay_lsn() >= %s", position))  # noqa: B023
        assert_all_as_select(standby.db)
    db.execute("CREATE DATABASE copy")
    primary.cluster.run("psql", "-v", "ON_ERROR_STOP=1", "copy", input=primary.cluster.run("pg_dump", "postgres"))
    copy = primary.beside("copy").db
    copy.execute(WRITES[0])
    assert_all_as_select(copy)


def test_every_kind_of_search_leaves_the_table_alone(site):
    """The answers are those of indexes with no filter columns, under a policy too."""
    db, role = make(site.db), site.role()
    index(db, None, name="plain")
    call(db, "create_index", "items", "body", name="words", method="bm25", filter_columns=COLUMNS)
    call(db, "create_index", "items", "body", name="plain_words", method="bm25")
    turn_worker_off(db)
    db.execute("; ".join(WRITES))
    db.execute(f"""CREATE POLICY own ON items USING (tenant < current_setting('app.tenant')::int);
        ALTER TABLE items ENABLE ROW LEVEL SECURITY; GRANT SELECT ON items TO {role}; SET app.tenant = 30""")
    questions = [
        "search_batch('{0}', '[[0,0],[90,1]]', recall => 1, filter => {2})",
        "neighbors('{0}', k => 2, recall => 1, filter => {2})",
        "neighbors('{0}', k => 2, recall => 1, filter => 'price > 9', source_filter => {2})",
        "search_text('{1}', 'w3 word', filter => {2})",
        "search_hybrid('{0}', '[9,0]', '{1}', 'w3', recall => 1, filter => {2})",
        "search('{0}', '[9,0]', recall => 1, filter => {2}, group_by => 'name', per_group => 2)",
        "neighbors('{0}', k => 2, recall => 1, filter => {2}, same => '{{name}}')",
    ]
    scans = "SELECT seq_scan + idx_scan FROM pg_stat_xact_user_tables WHERE relname = 'items'"
    for user in ("NONE", role):
        db.execute(f"SET ROLE {user}")
        for question in questions:
            for filter in ("NULL", "'in_stock'", "'tenant = 999'", "'in_stock AND other = 1'"):
                ours, plain = (
                    f"SELECT * FROM pgvec.{question.format(*names, filter)} ORDER BY 1, 2"
                    for names in (("idx", "words"), ("plain", "plain_words"))
                )
                assert db.execute(ours).fetchall() == db.execute(plain).fetchall(), ours
                if "other" not in filter and "name" not in question:
                    with db.transaction():
                        db.execute(ours)
                        before = one(db, scans)
                        db.execute(ours)
                        assert one(db, scans) == before, ours


def test_policies_and_rights_are_followed_at_once(site, items):
    role, db = site.role(), site.connect()
    items.execute(f"GRANT SELECT ON items TO {role}; CREATE SCHEMA hidden; CREATE TABLE chosen AS SELECT 3 AS n")
    items.execute(f"GRANT SELECT ON chosen TO {role}; CREATE FUNCTION hidden.four() RETURNS int STABLE RETURN 4")
    changes = [
        "ALTER TABLE items ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY own ON items USING (tenant = current_setting('app.tenant')::int)",
        "CREATE POLICY cheap ON items FOR SELECT USING (price < 9)",
        "CREATE POLICY stocked ON items AS RESTRICTIVE USING (in_stock)",
        "ALTER POLICY stocked ON items USING (other = 1)",
        "ALTER POLICY stocked ON items USING (tenant > hidden.four())",
        "ALTER POLICY stocked ON items USING (tenant > (SELECT n FROM chosen))",
        "ALTER POLICY stocked ON items TO pg_monitor",
        f"GRANT pg_monitor TO {role}",
        f"ALTER ROLE {role} BYPASSRLS",
        f"ALTER ROLE {role} NOBYPASSRLS",
        f"ALTER TABLE items OWNER TO {role}",
        "ALTER TABLE items FORCE ROW LEVEL SECURITY",
    ]

    def compare():
        for tenant in (25, 28):
            db.execute(f"SET ROLE {role}; SET app.tenant = {tenant}")
            assert_as_select(db, None, how=None)
            assert_as_select(db, "price > $1", "2", how=None)
        db.execute("RESET ROLE")
        assert_as_select(db, "price > $1", "2")

    for change in changes:
        db.execute("BEGIN; UPDATE items SET price = price + 1 WHERE id = 1")
        compare()
        db.execute(f"SAVEPOINT s; {change}")
        compare()
        db.execute("ROLLBACK TO s")
        compare()
        db.execute("ROLLBACK; BEGIN; UPDATE chosen SET n = n + 1")
        compare()
        items.execute(change) if "ROLE" in change or "GRANT" in change else db.execute(f"COMMIT; {change}; BEGIN")
        compare()
        db.execute("COMMIT")
    db.execute(f"DROP POLICY stocked ON items; SET ROLE {role}")
    assert_as_select(db, None)
    db.execute("SET row_security = off")
    with refused("42501"):
        search(db, "[0,0]")


def test_a_filter_needs_the_rights_that_select_does(site):
    db, role = site.db, site.role()
    db.execute(f"{TABLE}; CREATE FUNCTION secret(int) RETURNS int IMMUTABLE RETURN $1 % 3")
    fill(db, 1, 50)
    index(db, ["tenant", "secret(other)"])
    db.execute(f"""GRANT SELECT (id, v, tenant, other) ON items TO {role};
        CREATE FUNCTION as_owner() RETURNS bigint SECURITY DEFINER
        RETURN (SELECT count(*) FROM pgvec.search('idx', '[0,0]', filter => 'tenant = 5'))""")
    reader = site.connect(role)
    assert_as_select(reader, "tenant = 5", how=None)
    assert_as_select(reader, "secret(other) = $1", "1", how=None)
    db.execute(f"REVOKE SELECT (tenant) ON items FROM {role}; REVOKE ALL ON FUNCTION secret FROM PUBLIC")
    assert one(reader, "SELECT as_owner()") == 1
    assert search(reader, "[0,0]", filter="secret(other) = $1", params=[None]) == []  # which the planner drops
    for filter, params in (("tenant = 5", None), ("secret(other) = $1", ["1"])):
        with refused("42501"):
            search(reader, "[0,0]", filter=filter, params=params)


def test_operators_collations_and_casts_keep_their_meaning(site):
    db = site.db
    db.execute("""CREATE EXTENSION citext; CREATE SCHEMA mine;
        CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
        CREATE OPERATOR mine.= (FUNCTION = int4gt, LEFTARG = int, RIGHTARG = int);
        CREATE TABLE items (id int PRIMARY KEY, v real[], n int, a text COLLATE blind, b text COLLATE "und-x-icu",
            c citext, cs citext[], at timestamp, long text, longs text[]);
        INSERT INTO items SELECT g, ARRAY[g, 0], g - 9, w, w, w, ARRAY[w],
            '2024-03-10 01:00'::timestamp + g * '5 min'::interval, long, ARRAY[w, long]
        FROM generate_series(1, 40) g, LATERAL (SELECT (ARRAY['a', 'A', 'á', 'B', 'b'])[g % 5 + 1]) s (w),
            LATERAL (SELECT w || CASE WHEN g % 2 = 0 THEN repeat('x', 9000)
                ELSE (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 400) i) END) l (long)""")
    index(db, ["n", "a", "b", 'b COLLATE "C"', "c", "c::text", "cs", "at", "long", "longs"])
    db.execute("UPDATE items SET n = n + 1 WHERE id % 3 = 0; SET TimeZone = 'UTC'")
    inside = ["a = 'a'", "a > 'A'", "b < 'B'", "b COLLATE \"C\" < 'a'", "c = 'a'", "c::text = 'a'", "cs && '{a}'"]
    inside += ["long = 'a' || repeat('x', 9000)", "long > 'b'", "longs @> ARRAY['B' || repeat('x', 9000)]"]
    for filter in (*inside, "n = 3", "n < 5000000000", "at < '2024-03-10 03:10+00'::timestamptz"):
        assert_as_select(db, filter)
    db.execute("SET search_path = mine, pg_catalog, public; SET TimeZone = 'America/New_York'")
    outside = ["n = 3", "n::oid > 5", "n < 2.5", "a = 'a' COLLATE \"C\"", "cs::text[] && '{a}'"]
    for filter in (*outside, "at < '2024-03-10 03:10'::timestamptz"):
        assert_as_select(db, filter, how="outside")
    assert call(db, "check", "idx") == []


@pytest.mark.parametrize("encoding", ["UTF8", "LATIN1", "EUC_JP"])
def test_text_keys_zero_vectors_and_encodings(site, encoding):
    site.db.execute(f"CREATE DATABASE {site.database}_e TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'")
    db = site.beside(f"{site.database}_e").db
    db.execute("SET client_encoding = 'UTF8'; CREATE EXTENSION pgvec CASCADE")
    db.execute("""CREATE TABLE items (id text PRIMARY KEY, v real[], "A {x}" text);
        INSERT INTO items SELECT 'é' || g, ARRAY[g % 3, 0], 'é' || g % 2 FROM generate_series(1, 30) g""")
    index(db, ["A {x}"], metric="cosine")
    flip = """UPDATE items SET "A {x}" = CASE WHEN "A {x}" = 'é1' THEN 'é0' ELSE 'é1' END WHERE id < 'é2'"""
    for filter in ('"A {x}" = $1', """("A {x}") = E'\\u00e91' AND $1 > ''""", '$1 IS NULL OR "A {x}" = $1'):
        db.execute(flip)
        expected = db.execute("""SELECT id FROM items WHERE v[1] > 0 AND "A {x}" = 'é1'""").fetchall()
        assert sorted(ids(search(db, "[1,0]", k=99, filter=filter, params=["é1"], key_type="text"))) == sorted(
            ids(expected)
        )
        assert call(db, "check", "idx") == []
    assert call(db, "explain", "idx", "[1,0]", filter='"A {x}" = $1', params=["é1"])[0][0]["filter"] == "inside"
    if encoding != "UTF8":
        with refused("0A000", "ASCII"):
            search(db, "[1,0]", filter="id = 'é1'", key_type="text")
        with refused("0A000", "ASCII"):
            index(db, ["id || E'\\u00e9'"], name="other")


def test_partitions_with_other_column_numbers(site):
    db = site.db
    db.execute(f"{TABLE} PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF items FOR VALUES FROM (-999) TO (200)")
    fill(db, 1, 199)
    index(db)
    db.execute("""CREATE TABLE high (gone int, other int, meta jsonb, tags int[], name varchar, in_stock bool,
            price numeric, tenant int, body text, v real[], id bigint PRIMARY KEY);
        ALTER TABLE high DROP gone; INSERT INTO high (id, v, tenant, other) VALUES (999, '{1,2}', 5, 6);
        ALTER TABLE items ATTACH PARTITION high FOR VALUES FROM (200) TO (1000)""")
    fill(db, 200, 400)
    db.execute("; ".join(WRITES))
    assert_all_as_select(db)
    assert_as_select(db, "tenant = 5 AND id > 300", how="inside, then")
    assert search(db, "[0,0]", filter="tenant = 5 AND id > 5000") == []


def test_ddl(items):
    items.execute("SET extra_float_digits = -9; ALTER TABLE items RENAME tenant TO shop")
    items.execute("ALTER TABLE items RENAME other TO tenant; UPDATE items SET shop = 5 WHERE id < 9")
    assert status(items)["filter_columns"][0] == "shop"
    assert_as_select(items, "shop = 5")
    assert_as_select(items, "tenant = 1", how="outside")
    index(items, ["price * '0.123456789012'::float8"], name="scaled")
    call(items, "alter_index", "scaled", recall=0.9)
    assert "0.123456789012" in status(items, "scaled")["filter_columns"][0]
    with refused("0A000"):
        items.execute("ALTER TABLE items ALTER shop TYPE text")
    with refused("2BP01"):
        items.execute("ALTER TABLE items DROP price")
    items.execute("ALTER TABLE items DROP price CASCADE")
    assert_nothing_stored(items)


def test_a_function_that_is_replaced_or_dropped(db):
    db.execute(f"{TABLE}; CREATE FUNCTION f(int) RETURNS int IMMUTABLE RETURN $1")
    fill(db, 1, 20)
    index(db, ["f(other)"])
    db.execute("CREATE OR REPLACE FUNCTION f(int) RETURNS int IMMUTABLE RETURN 2 * $1")
    assert ids(call(db, "check", "idx")) == ["wrong filter value"] * 10
    call(db, "optimize", "idx", rebuild=True)
    assert_as_select(db, "f(other) = 2")
    db.execute("DROP FUNCTION f CASCADE")
    fill(db, 21, 30)
    assert status(db)["state"] == "stale"
    assert_as_select(db, "other = 1", how="outside")
    call(db, "drop_index", "idx")
    assert_nothing_stored(db)


def test_an_expression_that_fails_refuses_the_row(db):
    db.execute(TABLE)
    fill(db, 1, 20)
    with refused("22012"):
        index(db, ["1 / other"])
    db.execute("UPDATE items SET v = NULL WHERE other = 0")
    index(db, ["1 / other"])
    for change in ("other = 0 WHERE id = 1", "v = '{1,1}' WHERE id = 2"):
        with refused("22012"):
            db.execute(f"UPDATE items SET {change}")
    db.execute(
        "UPDATE items SET v = NULL, other = 0 WHERE id = 1; UPDATE items SET v = '{1,1}', other = 1 WHERE id = 2"
    )
    assert len(search(db, "[0,0]", k=99, filter="1 / other = 1")) == 10
    assert call(db, "check", "idx") == []


def test_bad_filter_columns(db):
    db.execute(f"""{TABLE}; CREATE DOMAIN numbers AS int[];
        CREATE FUNCTION pg_temp.f(int) RETURNS int IMMUTABLE RETURN 1;
        ALTER TABLE items ADD nested numbers[], ADD vectors oidvector[], ADD doc json""")
    faults = {
        "42703": ["missing"],
        "42601": ["", "tenant) IS NULL OR (other", "tenant; SELECT 1"],
        "42P17": ["1", "ctid", "items", "items.*", "tenant + random()"],
        "42704": ["doc", "tenant, other", "nested", "vectors"],
        "42803": ["max(tenant)"],
        "42P02": ["tenant + $1"],
        "0A000": ["(SELECT tenant)", "unnest(tags)", "pg_temp.f(tenant)"],
        "22004": [None],
    }
    for sqlstate, texts in faults.items():
        for text in texts:
            with refused(sqlstate):
                index(db, ["tenant", text])
    with refused("22023"):
        index(db, [["tenant"]])
    with refused("54000"):
        index(db, [f"tenant + {n}" for n in range(33)])
    assert_nothing_stored(db)


def test_explain_names_the_columns_that_would_help(site):
    db = site.db
    db.execute(TABLE)
    fill(db, 1, 50)
    index(db, None)
    advice = {
        "tenant = 1 AND other = 2": ["tenant", "other"],
        "in_stock OR NOT name IN ('a', 'b')": ["in_stock", "name"],
        "meta->>'x' = 'y'": ["(meta ->> 'x'::text)"],
        "tags && '{1}'": ["tags"],
        "tenant = other": [],
        "tenant = 1 OR name LIKE 'a%'": [],
        "meta @> '{}'": [],
        "tenant + random() > 1": [],
        "tenant IN (SELECT other FROM items) AND items IS NOT NULL AND ctid > '(0,1)'": [],
        "tenant = (SELECT max(other) FROM items)": [],
        "true OR tenant + 1 / 0 > 1": [],
    }
    for number, (filter, columns) in enumerate(advice.items()):
        found = explain(db, filter)
        assert (found["inside"], found["worth_adding"]) == ([], columns), filter
        assert found["outside"]
        if columns:
            index(db, columns, name=f"better{number}")
            found = explain(db, filter, index=f"better{number}")
            assert (found["filter"], found["outside"], found["worth_adding"]) == ("inside", [], [])
    found = explain(db, "tenant = $1 AND price > 1", "3", index="better0")
    assert [found[key] for key in ("inside", "outside")] == [["(tenant = $1)"], ["(price > (1)::numeric)"]]
    for name in ("idx", "better0"):
        assert explain(db, "$1 IS NULL OR tenant = $1", "3", index=name)["rows"] == 1
        assert explain(db, "tenant" + " + 0" * 1100 + " = 3", index=name)["rows"] == 1
        assert explain(db, "NOT " * 200 + "tenant = 3", index=name)["rows"] == 1


def test_check_finds_faults_of_layers(site, no_worker):
    db = make(site.db)
    db.execute("UPDATE items SET name = 'x' WHERE id = 7; UPDATE items SET tags = '{NULL}' WHERE id = 9")
    db.execute("SET pgvec.own_write = on; DELETE FROM pgvec._changes")
    faults = call(site.connect(), "check", "idx")
    assert sorted((fault, detail[-5:]) for fault, detail in faults) == [
        ("wrong filter value", f"key {n}") for n in (7, 9)
    ]
    call(db, "optimize", "idx", rebuild=True)
    assert call(db, "check", "idx") == []

    layer = one(db, "SELECT layers::json -> 0 ->> 'id' FROM pgvec._segments")
    (path,) = (path for path in site.cache_files() if path.name.startswith(layer))
    before = path.stat()
    with path.open("r+b") as file:
        file.write(b"damage")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ids(call(db, "check", "idx")) == ["corrupt cache file"]
    assert_all_as_select(db)
    db.execute("UPDATE pgvec._chunks SET data = overlay(data PLACING 'damage' FROM 1) WHERE segment = %s", [layer])
    assert ids(call(db, "check", "idx")) == ["corrupt segment"]


def test_check_finds_a_changed_collation(site):
    site.db.execute(f"""CREATE COLLATION mine FROM "C"; {TABLE}; ALTER TABLE items ALTER name TYPE text COLLATE mine;
        INSERT INTO items (id, v, name) VALUES (1, '{{1,1}}', 'a'), (2, '{{1,2}}', 'B')""")
    index(site.db, ["name"])
    site.db.execute("""
        CREATE TEMP TABLE c AS SELECT * FROM pg_collation WHERE collname = 'und-x-icu';
        UPDATE c SET oid = 'mine'::regcollation, collname = 'mine', collnamespace = 'public'::regnamespace;
        DELETE FROM pg_collation WHERE collname = 'mine'; INSERT INTO pg_collation TABLE c""")
    db = site.connect()
    assert ids(call(db, "check", "idx")) == ["misordered filter column"]
    call(db, "optimize", "idx", rebuild=True)
    assert_as_select(db, "name < 'B'")
