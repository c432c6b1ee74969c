"""A primary key of any type, in any encoding, either works throughout or is refused at once."""

import uuid
from contextlib import contextmanager

import psycopg
import pytest

from tests.helpers.brute_force import call, ids, search
from tests.helpers.sites import one, refused

TYPES = """CREATE EXTENSION ltree; CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'glad', 'NULL');
    CREATE DOMAIN moody AS mood; CREATE DOMAIN code AS char(3); CREATE TYPE pair AS (a int, b int);
    CREATE DOMAIN price AS money; CREATE TYPE moods AS RANGE (subtype = mood)"""
KEYS = {
    "boolean": ["t", "f"],
    '"char"': ["a", "\\351"],
    "name": ["a b", ""],
    "char(3)": ["a", "NUL"],
    "code": ["a", "b c"],
    "varchar(9)": ["NULL", '"{,\\'],
    "citext": ["Ab", "é"],
    "bytea": ["\\x00ff", ""],
    "bit(3)": ["101", "100"],
    "varbit": ["1", "10"],
    "oid": ["4294967295", "0"],
    "numeric": ["1.10", "NaN"],
    "real": ["0.1", "-Infinity"],
    "float8": ["0.30000000000000004", "-0"],
    "date": ["2024-02-01", "0044-03-15 BC"],
    "time": ["24:00", "01:02:03.000004"],
    "timetz": ["01:00+05:30", "01:00-03"],
    "timestamp": ["2024-02-01 03:04", "infinity"],
    "timestamptz": ["2024-02-01 03:04+05", "1800-01-01 00:00+00"],
    "interval": ["-1 year +2 days -3 hours", "1 day"],
    "inet": ["10.0.0.1", "::1/64"],
    "cidr": ["10.0.0.0/8", "10.0.0.0/32"],
    "macaddr": ["08:00:2b:01:02:03", "08:00:2b:01:02:04"],
    "jsonb": ['{"a": [1.0]}', "null"],
    "tsvector": ["a:1 b", "'it''s'"],
    "pg_lsn": ["0/1", "FF/0"],
    "xid8": ["1", "18446744073709551615"],
    "oidvector": ["1 2", "3"],
    "int[]": ["{1,NULL}", "[0:1]={1,2}"],
    "tstzrange": ["[2024-02-01 03:04+05,)", "empty"],
    "int4multirange": ["{[1,2),[4,5)}", "{}"],
    "ltree": ["a.b", "a"],
    "mood": ["sad", "NULL"],
    "moody": ["sad", "glad"],
    "moods": ["[sad,glad)", "empty"],
}
ODD_SETTINGS = """SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'; SET IntervalStyle = sql_standard;
    SET extra_float_digits = -5; SET bytea_output = escape; SET quote_all_identifiers = on"""


@pytest.mark.parametrize("key", ["id", "id, part"])
def test_every_type_of_key(site, key):
    db, reader = site.db, site.connect()
    db.execute(TYPES)
    reader.execute(ODD_SETTINGS)
    for kind, (first, second) in KEYS.items():
        db.execute(f"CREATE TABLE items (id {kind}, part int DEFAULT 0, n int, v real[], PRIMARY KEY ({key}))")
        db.execute("INSERT INTO items (id, n, v) VALUES (%s, 1, '{1}')", [first], prepare=False)
        call(db, "create_index", "items", "v", name="idx", metric="l2")
        reader.execute("INSERT INTO items (id, n, v) VALUES (%s, 2, '{2}')", [second], prepare=False)
        sql = "SELECT (item).n FROM pgvec.search_rows(NULL::items, 'idx', '[0]', filter => %s)"
        for step, expected in (("SELECT", [1, 2]), ("UPDATE items SET v = '{3}' WHERE n = 1", [2, 1])):
            reader.execute(step)
            for condition in (None, "n > 0"):
                assert ids(reader.execute(sql, [condition], prepare=False).fetchall()) == expected, kind
        reader.execute("DELETE FROM items WHERE n = 1")
        assert (len(search(db, "[0]", key_type="text")), call(db, "check", "idx")) == (1, []), kind
        db.execute("DROP TABLE items")


@pytest.mark.parametrize("kind", ["money", "price", "money[]", "regclass", "regtype", "pair", "pair[]"])
def test_a_key_whose_text_can_change_is_refused(db, kind):
    db.execute(f"{TYPES}; CREATE TABLE items (n int, id {kind}, v real[], PRIMARY KEY (n, id))")
    with refused("0A000", "key column id .* whose text can change"):
        call(db, "create_index", "items", "v")


def test_a_label_within_a_range_cannot_be_renamed(db):
    db.execute(f"{TYPES}; CREATE TABLE items (id moods PRIMARY KEY, v real[]); SELECT pgvec.create_index('items', 'v')")
    with refused("2BP01"):
        db.execute("ALTER TYPE mood RENAME VALUE 'sad' TO 'glum'")


@pytest.mark.parametrize(("kind", "good", "bad"), [("ltree", "a", "a..b"), ("tsquery", "a", "&"), ("oid", "1", "x")])
def test_a_logged_text_that_is_no_key(db, kind, good, bad):
    db.execute(f"{TYPES}; CREATE TABLE items (id {kind} PRIMARY KEY, v real[])")
    call(db, "create_index", "items", "v", name="idx", metric="l2")
    with db.transaction():
        db.execute("INSERT INTO items VALUES (%s, '{1}')", [good])
        db.execute("SELECT pgvec._note(rel, (id %% 2147483648)::int, %s) FROM pgvec._indexes", [bad])
    assert len(search(db, "[0]", key_type="text")) == 1


@contextmanager
def database_in(server, encoding):
    name = f"encoded_{uuid.uuid4().hex}"
    with server.connect() as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'")
        with psycopg.connect(server.url(name), autocommit=True, client_encoding="UTF8") as db:
            db.execute("CREATE EXTENSION pgvec CASCADE")
            yield db
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.parametrize("method", ["flat", "bm25"])
@pytest.mark.parametrize(("encoding", "bad"), [("SQL_ASCII", "e9"), ("WIN1252", "81"), ("EUC_JP", "a9a1")])
def test_a_key_with_no_form_in_utf8(server, encoding, bad, method):
    key = f"convert_from('\\x41{bad}', '{encoding}')"
    kind, value = ("text", "'word'") if method == "bm25" else ("real[]", "'{1}'")
    function = "search_text" if method == "bm25" else "search"
    found = f"SELECT array_agg(id) FROM pgvec.{function}('idx', {value}, NULL::text, filter => %s)"
    with database_in(server, encoding) as db:
        db.execute(f"CREATE TABLE items (id text PRIMARY KEY, v {kind})")
        db.execute(f"INSERT INTO items VALUES ('é', {value}), ({key}, {value})")
        with refused("22P05", "has no form in UTF-8"):
            call(db, "create_index", "items", "v", method=method, build=False)
        db.execute("UPDATE items SET v = NULL WHERE id <> 'é'")
        call(db, "create_index", "items", "v", method=method, name="idx")
        for statement in (f"INSERT INTO items VALUES ({key} || 'x', {value})", f"UPDATE items SET v = {value}"):
            with refused("22P05", "has no form in UTF-8"):
                db.execute(statement)
        assert [one(db, found, condition) for condition in [None, *["id <> ''"] * 20]] == [["é"]] * 21
        db.execute("DELETE FROM items WHERE v IS NULL")
        with refused("42704", "'né' does not exist"):
            call(db, "check", "né")
        assert call(db, "check", "idx") == []
