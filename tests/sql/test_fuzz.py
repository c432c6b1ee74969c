"""Whatever reaches one of pgvec's SQL functions, the server stays up and the error, if any, is one that was meant."""

import json
import math
import os
import struct

import psycopg
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from psycopg.sql import Literal

from pgvec_py.core.methods import METHODS, METRICS, all_options
from tests.helpers.brute_force import call, clustered, indexed
from tests.helpers.sites import one, refused

pytestmark = pytest.mark.kernels
DIMS = 4
EXAMPLES = int(os.environ.get("PGVEC_FUZZ_EXAMPLES", 40))  # for each function
FUZZ = settings(
    deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
)

# An example is a list of SQL expressions. Most are good, or few calls would get past the first check.
TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=12)
FLOATS = st.floats(width=32) | st.floats() | st.floats(-2, 2, width=32)
INTEGERS = st.integers(-2, 40) | st.sampled_from([16_000, 16_001, 10**6, 10**6 + 1, 2**31 - 1, -(2**31)])


def quoted(value):
    return Literal(str(value)).as_string()


def braces(values):
    return "{" + ",".join("NULL" if value is None else str(value) for value in values) + "}"


def mostly(good, bad):
    return st.integers(0, 7).flatmap(lambda draw: bad if draw == 7 else good)


def words(*good):
    return mostly(st.sampled_from(good), TEXT)


def vectors(lengths):
    return lengths.flatmap(
        lambda n: st.lists(mostly(st.floats(-9, 9, width=16), FLOATS | st.none()), min_size=n, max_size=n)
    )


LENGTHS = mostly(st.just(DIMS), st.integers(0, 70))
VECTOR = vectors(LENGTHS).map(braces)
MATRIX = LENGTHS.flatmap(lambda n: st.lists(vectors(st.just(n)).map(braces), max_size=5)).map(braces)
ODD_ARRAYS = st.text('[]{}(),.:=-+e0123456789 "nNaULif', max_size=24) | st.just("[-3:0]={1,2,3,4}")
JSON = st.recursive(
    st.none() | st.booleans() | INTEGERS | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)
KNOBS = mostly(
    st.dictionaries(st.sampled_from(sorted(all_options())), mostly(INTEGERS | st.booleans(), JSON), max_size=1), JSON
)
FILTERS = words("true", "tag < 5", "tag = $1", "id = ANY ($1)", "v[1] > 0", "1 / (tag - 3) > 0", "NULL", "$2", "tag")
HEADERS = st.sampled_from([(1, 0, 700, DIMS, 1), (1, 0, 701, DIMS, 1), (2, 0, 700, 2, DIMS, 1, 1)])
NUMBERS = st.lists(st.floats(-9, 9, width=32), max_size=3 * DIMS) | st.sampled_from([[1] * DIMS, [1] * 2 * DIMS])


@st.composite
def datums(draw):
    """The inside of an array, which may have a false header, or too few or too many elements."""
    header, numbers = list(draw(HEADERS)), draw(NUMBERS)
    if draw(st.booleans()):
        header[draw(st.integers(0, len(header) - 1))] = draw(INTEGERS)
    datum = struct.pack(f"{len(header)}i{len(numbers)}f", *header, *numbers)
    return datum[: draw(mostly(st.none(), st.integers(0, 40)))]


BY_NAME = {
    "index": words("idx", "idx", "by_text", "parted", "words", "public.idx", '"', "a.b.c"),
    "text_index": words("words", "idx"),
    "table_name": st.sampled_from(["items", "items", "keyed", "parts", "pg_class", "items_pkey", "0", "4000000000"]),
    "column_name": words("v", "v", "body", "id", "ctid"),
    "method": words("auto", "bm25", *METHODS),
    "metric": words(*METRICS),
    "weighting": words("tf", "tfidf", "bm25"),
    "name": words("made", "plain"),
    "filter": mostly(st.none(), FILTERS) | FILTERS,
    "source_filter": FILTERS,
    "group_by": words("tag", "tag % 3", "id, tag", "v", "tag + $1", "max(tag)"),
    "per_group": mostly(st.integers(1, 2), INTEGERS),
    "params": mostly(st.just("{}"), st.sampled_from(["{1}", '{"{1,2}"}', "{NULL}", "{{1},{2}}", "{x,y}"])),
    "same": st.sampled_from(["{tag}", "{}", "{NULL}", "{nothing}", "{{tag}}"]),
    "recall": mostly(st.floats(0.01, 1), FLOATS),
    "dims": mostly(st.just(DIMS), INTEGERS),
    "key_type": mostly(st.none(), st.sampled_from(["1", "any", "bigint"])),
    "after_id": words("3", "-1", "9" * 30),
    "queries": mostly(MATRIX, VECTOR | ODD_ARRAYS),
    **dict.fromkeys(("query", "a", "b"), mostly(VECTOR, MATRIX | ODD_ARRAYS)),
}
BY_TYPE = {
    "integer": INTEGERS,
    "bigint": INTEGERS | st.integers(-(2**63), 2**63 - 1),
    "oid": st.integers(0, 20_000),
    "oid[]": st.lists(st.integers(0, 20_000), max_size=2).map(braces),
    "double precision": FLOATS,
    "boolean": st.booleans(),
    "jsonb": KNOBS.map(json.dumps),
    "bytea": datums().map(lambda datum: rf"\x{datum.hex()}"),
    "uuid": st.uuids(),
    "real[]": VECTOR | MATRIX,
    "anyarray": VECTOR | MATRIX,
    "bigint[]": st.lists(INTEGERS | st.none(), max_size=5).map(braces),
    "text[]": st.lists(st.sampled_from(["a", "1", "NULL"]), max_size=3).map(braces),
}
FUNCTIONS = """
    SELECT proname, coalesce(proargnames[:pronargs], array_fill(''::text, ARRAY[pronargs])),
        (proargtypes::regtype[])[:]::text[], pronargs - pronargdefaults, prokind = 'a'
    FROM pg_proc WHERE pronamespace = 'pgvec'::regnamespace AND has_function_privilege(%s, oid, 'EXECUTE')
        AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype) ORDER BY oid::regprocedure::text
"""


def argument(name, kind):
    if name == "row_type" and kind == "anyelement":
        return st.sampled_from(["NULL::items", "NULL::keyed", "NULL::parts", "1"])
    values = BY_TYPE["bytea"] if kind == "bytea" else BY_NAME.get(name, BY_TYPE.get(kind, TEXT))
    values = VECTOR if kind.startswith("any") and name not in BY_NAME else values
    casts = st.sampled_from(["real[]", "float8[]"] if kind.startswith("any") else [kind])
    return st.builds(
        lambda value, cast: f"{'NULL' if value is None else quoted(value)}::{cast}", mostly(values, st.none()), casts
    )


@st.composite
def calls(draw, name, names, kinds, required, aggregate):
    if name == "search_text":  # few of the usual indexes are of text
        names = [draw(st.sampled_from(["text_index", "index"])), *names[1:]]
    given = [draw(argument(*pair)) for pair in zip(names[:required], kinds, strict=False)]
    optional = list(zip(names[required:], kinds[required:], strict=True))
    chosen = draw(st.lists(st.sampled_from(optional), max_size=3, unique=True)) if optional else []
    given += [f"{pair[0]} => {draw(argument(*pair))}" for pair in chosen]
    return f"SELECT {'' if aggregate else '* FROM '}pgvec.{name}({', '.join(given)})"


@pytest.fixture
def owner(db, connect, no_worker):
    """An ordinary role, with indexes that have segments, dead rows and pending rows."""
    role = f"owner_{db.info.dbname[-12:]}"
    db.execute(f"CREATE ROLE {role} LOGIN; GRANT CREATE ON SCHEMA public TO {role}")
    owner = connect(role)
    indexed(owner, clustered(200, DIMS), method="hnsw")
    owner.execute("""ALTER TABLE items ADD body text DEFAULT 'some words';
        CREATE TABLE keyed AS SELECT id::text, tag, v FROM items; ALTER TABLE keyed ADD PRIMARY KEY (id);
        CREATE TABLE parts (LIKE items INCLUDING ALL) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (50); CREATE TABLE rest PARTITION OF parts DEFAULT;
        INSERT INTO parts TABLE items""")
    call(owner, "create_index", "keyed", "v", name="by_text", method="hnsw", metric="ip")
    call(owner, "create_index", "parts", "v", name="parted")
    call(owner, "create_index", "items", "body", name="words", method="bm25")
    call(owner, "create_vectorizer", "plain", weighting="tf", dims=DIMS)
    owner.execute("UPDATE items SET v[1] = 0 WHERE id < 20; DELETE FROM keyed WHERE tag < 20")
    owner.execute("SET statement_timeout = '5s'")
    return owner


def attempt(db, statement):
    """The error, if there is one."""
    try:
        with db.transaction(force_rollback=True):
            db.execute(statement, prepare=False)
    except psycopg.Error as error:
        assert not db.broken, statement
        return error


@pytest.mark.parametrize("private", [False, True], ids=["public", "private"])
def test_every_function(owner, private):
    """pgvec's private functions can be called too. Those owe nobody a clear error, but must not crash."""
    functions = owner.execute(FUNCTIONS, [owner.info.user]).fetchall()
    outcomes = []
    for name in sorted({row[0] for row in functions if row[0].startswith("_") == private}):

        @settings(FUZZ, max_examples=EXAMPLES)
        @given(st.just(name), st.one_of(calls(*row) for row in functions if row[0] == name))
        def run(name, statement):
            outcomes.append((name, statement, attempt(owner, statement)))

        run()
    if not private:
        # Python's own exceptions come as class 38, and PostgreSQL's internal errors as XX.
        assert [(text, error) for _, text, error in outcomes if error and error.sqlstate[:2] in ("38", "XX")] == []
        assert {name for name, _, error in outcomes if not error} == {name for name, _, _ in outcomes}
    for index in ("idx", "by_text", "parted", "words"):
        assert call(owner, "check", index) == []


def test_what_is_written(owner):
    @settings(FUZZ, max_examples=150)
    @given(VECTOR | MATRIX)
    def run(text):
        try:
            values = one(owner, "SELECT %s::real[]", text)
        except psycopg.DataError:
            return
        if len(values) == DIMS and all(type(value) is float and math.isfinite(value) for value in values):
            owner.execute("UPDATE items SET v = %s WHERE id = 1", [text])
            assert call(owner, "search", "idx", text, recall=1, filter="id = 1") == [(1, 0)]
        else:
            with pytest.raises(psycopg.DataError, match="column v of public.items at key 1"):
                owner.execute("UPDATE items SET v = %s WHERE id = 1", [text])

    run()
    assert call(owner, "check", "idx") == []


def test_vector_text_is_read_as_written(db):
    @settings(FUZZ, max_examples=100)
    @given(
        st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=1),
        st.sampled_from(["[]", "{}"]),
        st.sampled_from([",", " , "]),
    )
    def run(values, brackets, comma):
        text = brackets[0] + comma.join(map(repr, values)) + brackets[1]
        assert db.execute("SELECT pgvec.scale(%s::text, 1)::float8[]", [text]).fetchone() == (values,)

    run()


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("pgvec.search('idx', '[1,2,3,4]', k => 1000001)", "the limit is 1000000"),
        ("pgvec.search('idx', array_fill(1, '{16001}'))", "the limit is 16000"),
        ("pgvec.search('idx', '[1,2,3,4]', filter => repeat(' ', 10000001))", "the limit is 10000000"),
        ("pgvec.search_batch('idx', array_fill(1::real, '{1000001, 4}'))", "the limit is 1000000"),
        ("pgvec.create_index('items', 'v', dims => 16001)", "the limit is 16000"),
    ],
)
def test_limits(db, statement, words):
    indexed(db, clustered(10, DIMS))
    with refused("54000", words):
        db.execute(f"SELECT * FROM {statement}")
