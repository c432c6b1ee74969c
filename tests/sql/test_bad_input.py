"""Bad input gets a clear error with its SQLSTATE, and changes nothing."""

import psycopg
import pytest

from tests.helpers.brute_force import call, clustered, indexed, search

pytestmark = pytest.mark.usefixtures("no_worker")  # so that only the refused statement could change STATE
FAULTS = [
    ("{1,2}", "22000", "has 2 dimensions; expected 3"),
    ("{1,NaN,3}", "22000", "NaN at position 2"),
    ("{1,2,-Infinity}", "22000", "infinity at position 3"),
    ("{1,NULL,3}", "22004", "NULL element"),
    ("{}", "22000", "is empty"),
    ("{{1,2,3}}", "22000", "2-D array"),
    ("{1,2,4e38}", "22003", "range of real"),
]
STATE = """SELECT (SELECT json_agg(i)::text FROM pgvec.indexes i), (SELECT count(*) FROM pg_trigger),
    (SELECT count(*) FROM pgvec._chunks), (SELECT json_agg(t ORDER BY id)::text FROM items t)"""


def refused(db, sql, sqlstate, *words):
    before = db.execute(STATE).fetchall()
    with pytest.raises(psycopg.Error) as caught:
        db.execute(sql)
    assert caught.value.sqlstate == sqlstate, sql
    assert all(word in caught.value.diag.message_primary for word in words), caught.value
    assert db.execute(STATE).fetchall() == before


@pytest.mark.parametrize("made_empty", [False, True])
def test_faulty_vectors(db, made_empty):
    indexed(db, clustered(0 if made_empty else 5, 3), column="float8[]")
    db.execute("INSERT INTO items VALUES (50, 0, '{1,2,3}')")
    for vector, sqlstate, fault in FAULTS:
        refused(db, f"INSERT INTO items VALUES (77, 0, '{vector}')", sqlstate, fault, "column v", "key 77")
        refused(db, f"UPDATE items SET v = '{vector}' WHERE id = 50", sqlstate, fault, "column v", "key 50")
        refused(db, f"SELECT * FROM pgvec.search('idx', '{vector}')", sqlstate, fault, "the query")
        refused(db, f"SELECT pgvec.l2_distance('[1,2,3]', '{vector}')", sqlstate, fault)
        with db.transaction(force_rollback=True):
            call(db, "drop_index", "idx")
            db.execute(f"INSERT INTO items VALUES (77, 0, '{vector}')")
            with pytest.raises(psycopg.Error, match=f"column v .* key 77 .*{fault}"):
                call(db, "create_index", "items", "v")


def test_an_array_that_once_held_a_null_is_fine(db):
    indexed(db, [], dims=2)
    db.execute("DO $$DECLARE a real[] := '{3,NULL}'; BEGIN a[2] := 4; INSERT INTO items VALUES (1, 0, a); END$$")
    assert call(db, "search", "idx", "[0,0]") == [(1, 5)]


def test_bad_arguments(db):
    indexed(db, clustered(5, 3), method="hnsw")
    db.execute("""
        CREATE TABLE keyless (v real[]); CREATE TABLE words (id uuid PRIMARY KEY, v real[], n int);
        CREATE VIEW seen AS TABLE items; SELECT pgvec.create_index('words', 'v')""")
    for sql, sqlstate, word in [
        ("search('nothing', '[1,2,3]')", "42704", "'nothing' does not exist"),
        ("search(NULL, '[1,2,3]')", "22004", "index is NULL"),
        ("search('idx', '[1,2,x]')", "22P02", '"x"'),
        ("search('idx', 'abcde'::bytea)", "22000", "5 bytes"),
        ("search('idx', 'abcd'::bytea)", "22000", "has 1 dimensions; expected 3"),
        ("search('idx', '[1,2,3]', k => 0)", "22023", "k is 0"),
        ("search('idx', '[1,2,3]', k => NULL)", "22023", "k is NULL"),
        ("search('idx', '[1,2,3]', k => 2000000)", "54000", "limit is 1000000"),
        ("search('idx', '[1,2,3]', recall => 1.5)", "22023", "recall is 1.5"),
        ("search('idx', '[1,2,3]', max_distance => 'NaN')", "22023", "max_distance"),
        ("search('idx', '[1,2,3]', after_id => 3)", "22023", "after_distance"),
        ("""search('idx', '[1,2,3]', options => '{"nprobe": 3}')""", "22023", "unknown option 'nprobe'"),
        ("""search('idx', '[1,2,3]', options => '{"ef": 0}')""", "22023", "option ef is 0"),
        ("search('idx', '[1,2,3]', options => '[]')", "22023", "JSON object"),
        ("search('idx', '[1,2,3]', '5')", "22023", "key_type"),
        ("search('idx', '[1,2,3]', key_type => NULL::uuid)", "42804", "is (bigint)"),
        ("search('words_v_pgvec', '[1,2,3]')", "42804", "is (uuid)"),
        ("search_rows(NULL::words, 'idx', '[1,2,3]')", "42804", "not a row of public.items"),
        ("search_batch('idx', '[1,2,3]')", "22000", "expected a 2-D array"),
        ("search_batch('idx', '[[1,2]]')", "22000", "expected 3"),
        ("search_batch('idx', '[[1,2,3],[1,NaN,3]]')", "22000", "query 2 has NaN"),
        ("search_batch('idx', '[[1,2,3],[1,NULL,3]]')", "22004", "query 2"),
        ("neighbors('idx', same => '{nothing}')", "42703", "nothing"),
        ("create_index('keyless', 'v')", "42P16", "no primary key"),
        ("create_index('seen', 'v')", "0A000", "not a table"),
        ("create_index('items', 'w')", "42703", "'w'"),
        ("create_index('words', 'n')", "42804", "has type integer"),
        ("create_index('items', 'v', name => 'idx')", "42710", "already exists"),
        ("create_index('items', 'v', name => repeat('n', 64))", "22023", "64 bytes"),
        ("create_index('items', 'v', method => 'magic')", "22023", "unknown method 'magic'"),
        ("create_index('items', 'v', metric => 'L2')", "22023", "unknown metric 'L2'"),
        ("create_index('items', 'v', dims => 4)", "22000", "expected 4"),
        ("create_index('items', 'v', dims => 16001)", "54000", "limit is 16000"),
        ("create_index('items', 'v', recall => 0)", "22023", "recall is 0"),
        ("""create_index('items', 'v', options => '{"mm": 3}')""", "22023", "unknown option 'mm'"),
        ("""create_index('items', 'v', options => '{"m": "8"}')""", "22023", "option m is '8'"),
        ("drop_index('nothing')", "42704", "does not exist"),
        ("optimize('nothing')", "42704", "does not exist"),
    ]:
        refused(db, f"SELECT * FROM pgvec.{sql}", sqlstate, word)
    call(db, "drop_index", "nothing", if_exists=True)
    assert call(db, "create_index", "items", "v", name="idx", if_not_exists=True) == [("idx",)]


@pytest.mark.parametrize(
    ("statement", "sqlstate"),
    [
        ("SELECT pgvec.search('idx', '[1]')", "22000"),
        ("SELECT pgvec.search('né', '[1,1]')", "42704"),
        ("SELECT pgvec.search('idx', '[1,1]', filter => 'tag / 0 = 1')", "22012"),
        ("SELECT pgvec.search('idx', 'some words')", "22P02"),
        ("SELECT pgvec.neighbors('idx', k => 0)", "22023"),
        ("SELECT pgvec.check('missing')", "42704"),
        ("SELECT pgvec.create_index('items', 'tag')", "42804"),
        ("INSERT INTO items VALUES (-1, 0, '{NaN,1}')", "22000"),
        ("ALTER TABLE items SET UNLOGGED", "0A000"),
    ],
)
def test_an_error_carries_no_traceback(db, statement, sqlstate):
    indexed(db, clustered(20, 2))
    for wrapped in (statement, f"DO $$ BEGIN EXECUTE $x${statement}$x$; EXCEPTION WHEN OTHERS THEN RAISE; END $$"):
        with pytest.raises(psycopg.Error) as caught:
            db.execute(wrapped)
        assert caught.value.sqlstate == sqlstate
        assert caught.value.diag.message_primary.count("pgvec: ") == 1
        assert "Traceback" not in str(caught.value) and ".py" not in str(caught.value)
    assert len(search(db, "[1,1]")) == 10
