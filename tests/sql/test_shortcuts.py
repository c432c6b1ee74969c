"""Searches that a connection repeats, which native code answers, against SELECT in the same statement."""

import random

import psycopg
import pytest

from tests.helpers.brute_force import call
from tests.helpers.sites import one, refused

KEYS = {"bigint": "{}", "uuid": "md5({}::text)::uuid", "text": "'k' || {}"}
HITS = """CREATE FUNCTION shortcut_hits() RETURNS int LANGUAGE plpython3u AS $$
from pgvec_py.server import session
return session.shortcuts.struct.hits if session.shortcuts else 0
$$"""
# Distances are whole numbers, and ties go by key.
BOTH = """SELECT
    ARRAY(SELECT (id::text, distance)::text FROM pgvec.search('idx', '{{0}}', key_type => NULL::{kind}, k => 400,
        recall => 1, filter => {filter}, params => {params})),
    ARRAY(SELECT (id::text, abs(v[1])::float8)::text FROM items WHERE v IS NOT NULL AND {where}
        ORDER BY abs(v[1]), {order} LIMIT 400)"""


def make(db, kind="bigint", columns=("tenant", "label"), rows=300):
    db.execute(f"CREATE TABLE items (id {kind} PRIMARY KEY, n int UNIQUE, tenant int, label text, v real[]); {HITS}")
    key = KEYS[kind].format("g")
    db.execute(f"INSERT INTO items SELECT {key}, g, g % 5, 'a', ARRAY[g % 200] FROM generate_series(1, {rows}) g")
    call(db, "create_index", "items", "v", name="idx", metric="l1", filter_columns=list(columns) or None)


def both(kind="bigint", tenant=None):
    order = "id" if kind == "bigint" else 'id::text COLLATE "C"'
    if tenant is None:
        return BOTH.format(kind=kind, filter="NULL", params="NULL", where="true", order=order)
    filter = "$$tenant = $1 AND label < 'c'$$"
    return BOTH.format(
        kind=kind, filter=filter, params=f"'{{{tenant}}}'", where=f"tenant = {tenant} AND label < 'c'", order=order
    )


def assert_right(db, *args, times=1):
    for _ in range(times):
        found, expected = db.execute(both(*args)).fetchone()
        assert found == expected


def write(db, rng, kind, numbers):
    """Changes one of the rows with these numbers."""
    n, other = rng.choice(numbers), rng.choice(numbers)
    vector = rng.choice(["NULL", *(f"ARRAY[{rng.randrange(200)}]" for _ in range(9))])
    statements = [
        f"INSERT INTO items VALUES ({KEYS[kind].format(n)}, {n}, {n % 5}, 'b', {vector}) ON CONFLICT DO NOTHING",
        f"DELETE FROM items WHERE n = {n}",
        f"UPDATE items SET v = {vector} WHERE n = {n}",
        f"UPDATE items SET tenant = nullif({rng.randrange(6)}, 5) WHERE n IN ({n}, {other})",
        f"UPDATE items SET label = '{rng.choice('abc')}' WHERE n = {n}",
    ]
    db.execute(rng.choice(statements))


@pytest.mark.parametrize(("kind", "columns"), [(kind, ("tenant", "label")) for kind in KEYS] + [("bigint", ())])
def test_random_writes_and_transactions(site, kind, columns):
    rng = random.Random(kind)
    db, others = site.db, [site.connect(), site.connect()]
    make(db, kind, columns)
    own, *theirs = (range(start, 400, 3) for start in range(3))
    cursors = []
    for step in range(1200):
        draw = rng.random()
        in_block = db.info.transaction_status == psycopg.pq.TransactionStatus.INTRANS
        if draw < 0.5:
            number = rng.randrange(2)
            write(others[number], rng, kind, theirs[number])
            if rng.random() < 0.3:
                others[number].execute(rng.choice(["BEGIN", "COMMIT", "COMMIT", "ROLLBACK"]))
        elif draw < 0.7:
            write(db, rng, kind, own)
        elif draw < 0.8 and not in_block:
            db.execute(f"BEGIN ISOLATION LEVEL {rng.choice(['READ COMMITTED', 'REPEATABLE READ'])}; SAVEPOINT s")
        elif draw < 0.76:
            db.execute(rng.choice(["COMMIT", "ROLLBACK", "ROLLBACK TO s"]))
            cursors.clear()
        elif draw < 0.85 and in_block:
            cursors.append(f"c{step}")
            db.execute(f"DECLARE c{step} CURSOR FOR {both(kind)}")
        elif cursors:
            found, expected = db.execute(f"FETCH {cursors.pop(rng.randrange(len(cursors)))}").fetchone()
            assert found == expected
        assert_right(db, kind, rng.choice([None, rng.randrange(5)]))
    assert one(db, "SELECT shortcut_hits()") > 200


@pytest.fixture
def reader(site):
    """A role's connection whose searches have shortcuts."""
    make(site.db)
    role = site.role()
    site.db.execute(f"GRANT SELECT ON items TO {role}")
    db = site.connect(role)
    for tenant in (None, 1):
        for _ in range(8):
            site.db.execute("SELECT pg_current_xact_id()")
            assert_right(db, "bigint", tenant)
    assert one(db, "SELECT shortcut_hits()") > 4
    return db


def test_rights_and_policies_are_followed_at_once(site, reader):
    site.db.execute("ALTER TABLE items ENABLE ROW LEVEL SECURITY")
    site.db.execute("CREATE POLICY own ON items USING (tenant = current_setting('app.tenant')::int)")
    before = one(reader, "SELECT shortcut_hits()")
    for tenant in (1, 2, 3) * 4:
        reader.execute(f"SET app.tenant = {tenant}")
        assert_right(reader)
    assert one(reader, "SELECT shortcut_hits()") > before
    reader.execute("SET app.tenant = 'none'")
    with refused("22P02"):
        reader.execute("SELECT FROM pgvec.search('idx', '{0}', key_type => NULL::bigint, k => 400, recall => 1)")
    site.db.execute(f"REVOKE SELECT ON items FROM {reader.info.user}")
    with refused("42501"):
        reader.execute("SELECT FROM pgvec.search('idx', '{0}', key_type => NULL::bigint, k => 400, recall => 1)")


@pytest.mark.parametrize(
    "change",
    [
        "TRUNCATE items",
        "SELECT pgvec.optimize('idx', rebuild => true)",
        "UPDATE items SET tenant = 1",
        "ALTER TABLE items DISABLE TRIGGER USER; DELETE FROM items WHERE n < 100",
        "ALTER TABLE items RENAME tenant TO shop; ALTER TABLE items ADD tenant int DEFAULT 1",
    ],
)
def test_a_change_is_followed_in_its_own_transaction_and_after(site, reader, change):
    assert_right(site.db, "bigint", 1, times=8)
    for ending in ("ROLLBACK", "COMMIT"):
        site.db.execute(f"BEGIN; {change}")
        assert_right(site.db, "bigint", 1, times=3)
        site.db.execute(ending)
        assert_right(site.db, "bigint", 1, times=3)
        assert_right(reader, "bigint", 1, times=3)


def test_bad_arguments_are_still_refused(reader):
    sql = """SELECT FROM pgvec.search('idx', %s::real[], key_type => NULL::bigint, k => 400, recall => 1,
        filter => $$tenant = $1 AND label < 'c'$$, params => %s::text[])"""
    for query, params, sqlstate in (("{0,0}", "{1}", "22000"), ("{0}", "{1,2}", "22023"), ("{0}", "{x}", "22P02")):
        with refused(sqlstate):
            reader.execute(sql, [query, params])
        assert_right(reader, "bigint", 1)


def test_a_filters_value_may_search_too(site):
    make(site.db)
    site.db.execute(
        """CREATE FUNCTION first_tenant() RETURNS int STABLE LANGUAGE sql
        AS $$ SELECT (id % 5)::int FROM pgvec.search('idx', '{7}', k => 1) $$"""
    )
    sql = "SELECT array_agg(id) FROM pgvec.search('idx', '{0}', k => 3, filter => 'tenant = first_tenant()')"
    for n in range(20):
        site.db.execute(f"UPDATE items SET label = 'x{n}' WHERE id = 9")
        assert one(site.db, sql) == [2, 202, 7]


def test_a_shortcut_gives_the_same_approximate_hits(db):
    db.execute(
        f"""SELECT setseed(0); {HITS}; CREATE TABLE items (id bigint PRIMARY KEY, tenant int, v real[]);
        INSERT INTO items SELECT g, g % 100, ARRAY(SELECT random() + 0 * g FROM generate_series(1, 32))
        FROM generate_series(1, 20000) g"""
    )
    call(db, "create_index", "items", "v", name="idx", method="hnsw", filter_columns=["tenant"])
    sql = """SELECT array_agg(hit ORDER BY q.id, distance)::text FROM items q, pgvec.search('idx', q.v[1:31] || 0::real,
        filter => 'tenant < $1', params => ARRAY[(q.id * 2)::text], max_distance => %s) hit WHERE q.id <= 50"""
    assert one(db, sql, None) == one(db, sql, float("inf"))
    assert one(db, "SELECT shortcut_hits()") > 40
