"""project and the vectorizers in SQL. test_projection.py checks the numbers of the Python API that these compare to."""

import json
import re
import uuid
from pathlib import Path

import numpy as np
import psycopg
import pytest
from psycopg import errors
from scipy import sparse

from pgvec_py.text import Vectorizer, project
from tests.helpers.brute_force import call, ids
from tests.helpers.clusters import open_folder
from tests.unit.test_projection import THREE, corpus

pytestmark = pytest.mark.kernels


def vector(db, name, source, **named):
    return call(db, "vectorize", name, source, **named)[0][0]


def fill(db, records, table="docs"):
    db.execute(f"CREATE TABLE {table} (id serial PRIMARY KEY, counts jsonb)")
    db.execute(f"INSERT INTO {table} (counts) SELECT jsonb_array_elements(%s)", [json.dumps([*records])])


def new_role(db):
    role = f"role_{uuid.uuid4().hex}"
    db.execute(f"CREATE ROLE {role} LOGIN; GRANT CREATE ON SCHEMA public TO {role}")
    return role


def test_project(db):
    matrix = sparse.csr_array(([1.5, -2, 4], [3, 2**40, 3], [0, 3]), shape=(1, 2**41))
    for dims in (1, 100, 256, 16_000):
        found = db.execute("SELECT pgvec.project(ARRAY[3, 1099511627776, 3], ARRAY[1.5, -2, 4], %s)", [dims])
        np.testing.assert_allclose(found.fetchone()[0], project(matrix, dims)[0], rtol=1e-6)
    sql = "SELECT pgvec.project('{}', '{}', 2), pgvec.project(NULL, '{1}', 2), pgvec.min_dims(1000000, 0.1)"
    assert db.execute(sql).fetchone() == ([0, 0], None, 11841)


def test_the_three_published_records(db):
    call(db, "create_vectorizer", "plain", dims=128)
    first, *others = (vector(db, "plain", record) for record in THREE)
    assert np.dot(others, first) == pytest.approx([0.992594, -0.017668], abs=1e-6)


@pytest.mark.parametrize("weighting", ["tf", "tfidf", "bm25"])
def test_sql_and_python_agree(db, weighting):
    records, options = corpus(300), {"sketch": "log16", "width": 5000, "min_df": 2, "filter": ["w2w2w2"]}
    fill(db, records)
    call(db, "create_vectorizer", "v", "docs", "counts", weighting=weighting, dims=70, options=options)
    found = [row[0] for row in db.execute("SELECT pgvec.vectorize('v', counts) FROM docs ORDER BY id")]
    np.testing.assert_allclose(found, Vectorizer.fit(records, weighting, 70, **options)(records), atol=1e-6)
    np.testing.assert_allclose(found, Vectorizer.load(db, "v")(records), atol=1e-6)
    listed = "SELECT name, schema, weighting, dims, options, records FROM pgvec.vectorizers"
    assert db.execute(listed).fetchall() == [("v", "public", weighting, 70, options, 300)]


def test_any_json_number_is_read(db):
    call(db, "create_vectorizer", "v", dims=64, options={"normalize": False})
    python = Vectorizer(dims=64, normalize=False)
    for number in ("1", "0.5", "10000", "123456789.125", "1e30", "1e-20", "0." + "3" * 100, "7." + "0" * 70):
        found = db.execute("SELECT pgvec.vectorize('v', %s::jsonb)", [f'{{"abc": {number}, "": 0}}']).fetchone()[0]
        np.testing.assert_allclose(found, python([{"abc": float(number)}])[0], rtol=1e-6)
    wide = {f"{'k' * (i % 7)}{i}": i + 1 for i in range(200)}  # jsonb stores an offset in every 32nd entry
    np.testing.assert_allclose(vector(db, "v", wide), python([wide])[0], rtol=1e-6)


def test_text_is_stemmed_and_counted_exactly(db):
    call(db, "create_vectorizer", "v", dims=64, options={"filter": ["Birds"]})
    wanted = Vectorizer(dims=64)([{"cat": 40_000, "run": 20_000, "мир": 1}])[0]
    np.testing.assert_allclose(vector(db, "v", "The cats, a cat running. " * 20_000 + "мир bird"), wanted, atol=1e-6)
    assert [vector(db, "v", empty) for empty in ("", "the of", "bird", None, {}, {"a": 0})] == [None] * 6


def test_vectors_do_not_depend_on_the_encoding(db, server):
    name = f"latin_{uuid.uuid4().hex}"
    db.execute(f"CREATE DATABASE {name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    records = [{"café": 2, "thé": 1}, {"thé": 1}, {"eau": 1}, {"vin": 1}]
    with psycopg.connect(server.url(name), autocommit=True, client_encoding="UTF8") as latin:
        latin.execute("CREATE EXTENSION pgvec CASCADE")
        fill(latin, records)
        call(latin, "create_vectorizer", "v", "docs", "counts", dims=64)
        np.testing.assert_allclose(vector(latin, "v", records[0]), Vectorizer.fit(records, dims=64)(records)[0], 1e-6)


def test_statistics_are_shared_and_merged_and_then_frozen(db):
    records = corpus(200)
    for name, part in (("a", records[:80]), ("b", records[80:])):
        fill(db, part, name)
        call(db, "create_vectorizer", name, name, "counts")
    call(db, "create_vectorizer", "merged", weighting="bm25", dims=64, options={"statistics_from": ["a", "b"]})
    call(db, "create_vectorizer", "grown", "b", "counts", "bm25", 64, options={"statistics_from": "a"})
    db.execute("SELECT pgvec.drop_vectorizer('a'), pgvec.drop_vectorizer('b'); DROP TABLE a, b")
    wanted = Vectorizer.fit(records, "bm25", 64)(records[:1])[0]
    for name in ("merged", "grown"):
        np.testing.assert_allclose(vector(db, name, dict(records[0])), wanted, atol=1e-6)


def test_a_backend_notices_a_vectorizer_that_was_replaced(db, connect):
    other = connect()
    for dims in (8, 9):
        call(db, "drop_vectorizer", "v", if_exists=True)
        call(db, "create_vectorizer", "v", dims=dims)
        assert len(vector(other, "v", "word")) == dims
    db.execute("""DO $$ BEGIN
        BEGIN
            PERFORM pgvec.drop_vectorizer('v'), pgvec.create_vectorizer('v', dims => 3);
            ASSERT cardinality(pgvec.vectorize('v', 'word')) = 3;
            RAISE division_by_zero;
        EXCEPTION WHEN division_by_zero THEN END;
        ASSERT cardinality(pgvec.vectorize('v', 'word')) = 9;
    END $$""")


def test_other_roles_need_a_grant(db, connect):
    roles = new_role(db), new_role(db)
    owner, other = map(connect, roles)
    fill(owner, corpus(20))
    call(owner, "create_vectorizer", "v", "docs", "counts")
    for statement in (
        "pgvec.vectorize('v', 'word')",
        "v_vectorizer",
        "pgvec._export_vectorizer('v')",
        "pgvec.drop_vectorizer('v')",
        "pgvec.create_vectorizer('w', 'docs', 'counts')",
        """pgvec.create_vectorizer('w', options => '{"statistics_from": "v"}')""",
    ):
        with pytest.raises(errors.InsufficientPrivilege):
            other.execute(f"SELECT * FROM {statement}")
    assert other.execute("TABLE pgvec.vectorizers").fetchall() == []
    owner.execute(f"GRANT SELECT ON v_vectorizer TO {roles[1]}")
    assert vector(other, "v", "word") == vector(owner, "v", "word")
    owner.execute(f"REVOKE SELECT ON v_vectorizer FROM {roles[1]}")
    with pytest.raises(errors.InsufficientPrivilege):
        vector(other, "v", "word")


def test_an_owner_dumps_and_restores_a_vectorizer_its_trigger_and_a_text_index(db, connect, server):
    role, copy = new_role(db), f"copy_{uuid.uuid4().hex}"
    owner = connect(role)
    owner.execute("""
        CREATE TEXT SEARCH CONFIGURATION own (COPY = english);
        CREATE TABLE docs (id int PRIMARY KEY, body text, v real[]);
        INSERT INTO docs VALUES (1, 'red cats'), (2, 'red dogs'), (3, 'blue fish'), (4, 'green frogs');
        SELECT pgvec.create_vectorizer('words', 'docs', 'body', dims => 256, options => '{"language": "own"}');
        CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN NEW.v := pgvec.vectorize('public.words', NEW.body); RETURN NEW; END $$;
        CREATE TRIGGER fill BEFORE INSERT OR UPDATE OF body ON docs FOR EACH ROW EXECUTE FUNCTION fill();
        UPDATE docs SET body = body;
        INSERT INTO docs SELECT i, 'cats' FROM generate_series(10, 20) i;
        SELECT pgvec.create_index('docs', 'v', name => 'vec'),
            pgvec.create_index('docs', 'body', 'bm25', name => 'idx', options => '{"language": "own"}')""")
    db.execute(f"CREATE DATABASE {copy} OWNER {role} TEMPLATE with_pgvec")
    with open_folder() as folder:
        folder.chmod(0o777)
        server.run("pg_dump", "-U", role, "-Fc", "-n", "public", "-x", "-f", folder / "dump", db.info.dbname)
        server.run("pg_restore", "-U", role, "-n", "public", "--exit-on-error", "-d", copy, folder / "dump")
    with psycopg.connect(server.url(copy, role), autocommit=True) as restored:
        assert vector(restored, "words", "red cats") == vector(owner, "words", "red cats")
        assert call(restored, "search_text", "idx", "red cat") == call(owner, "search_text", "idx", "red cat")
        restored.execute("UPDATE docs SET body = 'purple whales' WHERE id = 2")
        nearest = "SELECT id FROM pgvec.search('vec', pgvec.vectorize('words', 'a purple whale'), k => 1)"
        assert ids(restored.execute(nearest)) == [2]


def test_bad_calls_are_refused(db):
    fill(db, THREE)
    call(db, "create_vectorizer", "v")
    call(db, "create_vectorizer", "edited", "docs", "counts")
    db.execute("UPDATE edited_vectorizer SET pgvec_sketch = 'short'")
    for statement, sqlstate, message in [
        ("project('{1,2}', '{1}', 8)", "22000", "expected as many"),
        ("project('{1}', '{NaN}', 8)", "22000", "nan at position 1"),
        ("project('{1}', '{Infinity}', 8)", "22000", "inf at position 1"),
        ("project('{-1}', '{1}', 8)", "22000", "has -1"),
        ("project('{1,NULL}', '{1,1}', 8)", "22004", "NULL element"),
        ("project('{{1}}', '{1}', 8)", "22000", "2-D"),
        ("project('{1,1}', '{3e38,3e38}', 1)", "22003", "out of range"),
        ("project('{1}', '{1}', 16001)", "54000", "limit is 16000"),
        ("min_dims(0)", "22023", "rows is 0"),
        ("min_dims(10, 0.00001)", "22003", "out of range"),
        ("""vectorize('v', '{"a": -2}'::jsonb)""", "22000", "'a' is -2"),
        ("""vectorize('v', '{"a": "2"}'::jsonb)""", "22000", "'a' is not a number"),
        ("""vectorize('v', '{"a": 1e400}'::jsonb)""", "22000", "'a' is inf"),
        ("vectorize('v', '[1]'::jsonb)", "22000", "JSON object"),
        ("vectorize('none', 'a')", "42704", "does not exist"),
        ("vectorize('edited', 'a')", "XX001", "5 bytes"),
        ("drop_vectorizer('docs')", "42704", "does not exist"),
        ("create_vectorizer('v')", "42710", "already exists"),
        ("create_vectorizer('w', weighting => 'bm25')", "22023", "needs document frequencies"),
        ("create_vectorizer('w', 'docs')", "22023", "both or neither"),
        ("create_vectorizer('w', 'docs', 'id')", "42804", "expected text or jsonb"),
        ("create_vectorizer('w', 'docs', 'none')", "42703", "does not exist"),
        ("""create_vectorizer('w', 'docs', 'counts', options => '{"min_df": 3}')""", "22023", "no feature in any"),
        ("""create_vectorizer('w', options => '{"statistics_from": "v"}')""", "22023", "no statistics"),
        ("""create_vectorizer('w', options => '{"filter": "a"}')""", "22023", "expected a list"),
        ("_reals('short')", "23514", "check constraint"),
    ]:
        with pytest.raises(psycopg.Error, match=message) as raised:
            db.execute(f"SELECT pgvec.{statement}")
        assert raised.value.sqlstate == sqlstate, statement
    assert ids(db.execute("SELECT name FROM pgvec.vectorizers")) == ["edited", "v"]


def test_damaged_bytes_give_a_vector_or_an_error(db):
    call(db, "create_vectorizer", "v", dims=8)
    good = db.execute("SELECT pgvec._raw_counts(%s)", [json.dumps(THREE[0])]).fetchone()[0]
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(500):
        datum = bytearray(good[: rng.integers(len(good) // 2, 2 * len(good))])
        datum[rng.integers(len(datum))] = rng.integers(256)
        try:
            db.execute("SELECT pgvec._vectorize_counts('v', %s, false)", [datum])
            outcomes.add("vector")
        except psycopg.Error as error:
            outcomes.add(error.sqlstate)
    assert outcomes == {"vector", "22000"}


def test_the_examples_in_the_docs_run(db):
    page = (Path(__file__).parents[2] / "docs/text.md").read_text()
    for language, code in re.findall(r"```(sql|python)\n(.*?)```", page, re.DOTALL):
        db.execute(code) if language == "sql" else exec(code, {})
    assert ids(call(db, "search_text", "docs_text", "a cat that runs")) == [1]
    assert ids(db.execute("SELECT id FROM pgvec.search('docs_words', pgvec.vectorize('words', 'red cat'))"))[0] == 1
