"""A filter passes the rows that the same WHERE would: for any type and parameter, and under any setting."""

import os
import random

import psycopg
import pytest
from psycopg.sql import Literal

from pgvec_py.core.lexer import Expression
from tests.helpers.brute_force import call, ids, search
from tests.helpers.flushing import wait_for_flush
from tests.helpers.sites import one

STEPS = 5 * int(os.environ.get("PGVEC_FUZZ_EXAMPLES", 40))
ROWS = 60
LONG_RUN = 6000  # rows, so that a column has prefixes even without its NULLs
TYPES = """CREATE EXTENSION pg_trgm; CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'glad', 'today');
    CREATE DOMAIN flag AS boolean; CREATE DOMAIN code AS char(2); CREATE TYPE pair AS (a boolean, b date);
    CREATE FUNCTION is_chosen(int, int) RETURNS boolean STABLE RETURN $1 % $2 = current_setting('app.n')::int;
    CREATE OPERATOR === (FUNCTION = is_chosen, LEFTARG = int, RIGHTARG = int);
    CREATE SCHEMA other; CREATE TABLE chosen AS SELECT 1 AS n; CREATE TABLE other.chosen AS SELECT 2.0 AS n;
    CREATE FUNCTION twice(int) RETURNS int IMMUTABLE RETURN 2 * $1;
    CREATE FUNCTION other.twice(numeric) RETURNS numeric IMMUTABLE RETURN 2.5 * $1"""
# Texts for the rows, the constants and the parameters of each type. Many are read differently under some setting.
VALUES = {
    "smallint": ["1", "-3", "7"],
    "bigint": ["1", "9007199254740993", "9007199254740992"],
    "numeric(6, 2)": ["1.10", "1.104", "NaN"],
    "real": ["0.1", "0.30000001", "-Infinity"],
    "float8": ["0.1", "0.30000000000000004", "0.3", "NaN", "0", "-0"],
    "money": ["1.50", "-2"],
    "boolean": ["t", "f", "no"],
    "flag": ["t", "off"],
    "text": ["running shoe", "runs", "it's $1", "a\\b", "", "NULL", "today"],
    "varchar(3)": ["ab", "abc", "ab "],
    "char(2)": ["US", "U", "DE"],
    "code": ["US", "U"],
    '"char"': ["a", "bc"],
    "name": ["a", "B"],
    "citext": ["Ab", "aB", "c"],
    "bit(3)": ["101", "100"],
    "varbit": ["1", "10", "101"],
    "bytea": ["\\x00ff", "a", "\\001"],
    "uuid": ["00000000-0000-0000-0000-000000000001", "{00000000000000000000000000000002}"],
    "date": ["2024-01-02", "01/02/2024", "02/01/2024", "today", "tomorrow"],
    "time": ["03:00", "now", "24:00"],
    "timetz": ["03:00", "03:00+00", "03:00 IST"],
    "timestamp": ["2024-01-02 03:00", "01/02/2024 03:00", "now", "infinity"],
    "timestamptz": ["2024-01-02", "2024-01-02 03:00+00", "2024-01-02 05:00 IST", "01/02/2024", "now", "yesterday"],
    "interval": ["-1 2:00", "-22 hours", "-26 hours", "1 month"],
    "inet": ["10.0.0.1", "10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03", "0800.2b01.0204"],
    "jsonb": ['{"a": 1}', '{"a": 1.0}', "[true]", "null"],
    "tsvector": ["run:1 shoe", "running"],
    "mood": ["sad", "glad", "today"],
    "pair": ["(f,01/02/2024)", "(t,2024-01-02)"],
    "oid": ["1", "4294967295"],
    "regclass": ["pg_class", "chosen"],
    "oidvector": ["1 2", "3"],
    "pg_lsn": ["0/1", "1/0"],
    "box": ["(0,0),(1,1)", "(0,0),(2,2)"],
    "int4range": ["[1,3)", "[1,2]", "empty"],
    "tstzrange": ["[2024-01-02,)", "[2024-01-02 00:00+00,)"],
    "datemultirange": ["{[01/02/2024,)}", "{}"],
    "int[]": ["{1,2}", "[0:1]={1,2}", "{{1},{2}}", "{}", "{1,NULL}"],
    "text[]": ["{NULL}", '{"NULL"}', '{a,"b c"}'],
    "boolean[]": ["{f}", "{t,f}"],
    "bytea[]": ['{"\\\\x00"}', "{a}"],
    "char(2)[]": ["{US}", "{U}"],
    "float8[]": ["{0.30000000000000004}", "{0.3}"],
    "varchar[]": ["{a,b}", "{b}", "{}"],
    "citext[]": ["{Ab,c}", "{aB}", "{NULL,c}"],
    "numeric[]": ["{1.0,NaN}", "{1.00}", "{{1,2},{NaN,1}}"],
    "mood[]": ["{sad,glad}", "{glad}"],
    "flag[]": ["{t}", "{f,NULL}"],
    "timestamptz[]": ["{2024-01-02}", '{"2024-01-02 00:00+00"}'],
}
SETTINGS = {
    "TimeZone": ["UTC", "America/New_York", "Asia/Kolkata"],
    "DateStyle": ["ISO, MDY", "SQL, DMY", "German, MDY"],
    "IntervalStyle": ["postgres", "sql_standard"],
    "timezone_abbreviations": ["Default", "India"],
    "extra_float_digits": ["1", "-3"],
    "bytea_output": ["hex", "escape"],
    "array_nulls": ["on", "off"],
    "standard_conforming_strings": ["on", "off"],
    "transform_null_equals": ["on", "off"],
    "quote_all_identifiers": ["on", "off"],
    "default_text_search_config": ["english", "simple"],
    "pg_trgm.similarity_threshold": ["0.1", "0.9"],
    "search_path": ["public", "other, public"],
    "plan_cache_mode": ["auto", "force_generic_plan", "force_custom_plan"],
    "enable_seqscan": ["on", "off"],
    "app.n": ["0", "1"],
}
COLUMNS = {kind: f"c{place}" for place, kind in enumerate(VALUES)}
TEXT, FLOAT, BYTES, MOMENT = (COLUMNS[kind] for kind in ("text", "float8", "bytea", "timestamptz"))
ORDERED = [column for kind, column in COLUMNS.items() if kind not in ("box", "pair")]
CROSS_TYPES = {
    "smallint": "bigint",
    "bigint": "numeric",
    "real": "float8",
    "date": "timestamptz",
    "timestamp": "timestamptz",
    "timestamptz": "timestamp",
    "name": "text",
    "text": "name",
    "citext": "text",
    "varchar(3)": "bpchar",
}
ELEMENTS = {"int[]": "1", "text[]": "a", "varchar[]": "b", "citext[]": "AB", "numeric[]": "NaN", "mood[]": "sad"}
OTHER_CONDITIONS = [
    (f"{TEXT} % {{}}", "running shoes"),
    (f"{TEXT} @@ {{}}", "running"),
    (f"{TEXT} LIKE {{}} /* $9 /* ' */ */ AND $a$ $8 ' $a$ <> E'\\'$7'", "%s%"),
    (f"{FLOAT}::text = {{}}", "0.3"),
    (f"{BYTES}::text = {{}}", "a"),
    (f"{MOMENT}::date = {{}}", "2024-01-02"),
    (f"{MOMENT} < now() - {{}}::interval", "1 hour"),
    (f"{TEXT} = NULL OR id = {{}}", "3"),
    ("id === {}", "2"),
    ("twice(id) < {}", "40"),
    ("id - (SELECT n FROM chosen) > {}", "30"),
    ("id % 2 = current_setting({})::int", "app.n"),
]


def constant(text):
    return "NULL" if text is None else Literal(text).as_string()


class Question:
    """A random condition. `where` has every value as a constant, and `filter` has some of them in `params`."""

    def __init__(self, rng):
        self.params = []
        template, values = self._condition(rng, 2)
        self.where = template.format(*map(constant, values))
        self.filter = template.format(*(self._parameter_or_constant(rng, value) for value in values))

    def _parameter_or_constant(self, rng, value):
        if rng.random() < 0.4 or value is None:  # under transform_null_equals, `= NULL` is not `= $1`
            return constant(value)
        self.params.append(value)
        return f"${len(self.params)}"

    def _condition(self, rng, depth):
        if depth and rng.random() < 0.3:
            (left, first), (right, second) = (self._condition(rng, depth - 1) for _ in range(2))
            return f"({left}) {rng.choice(['AND', 'OR', 'AND NOT'])} ({right})", first + second
        if depth and rng.random() < 0.3:
            inner, values = self._condition(rng, depth - 1)
            test = rng.choice(["NOT (%s)", "NOT (%s)", "(%s) IS NOT TRUE", "(%s) IS FALSE", "(%s) IS UNKNOWN"])
            return test % inner, values
        if rng.random() < 0.1:
            kind = rng.choice(list(ELEMENTS))
            test = f"{rng.choice(['=', '<>', '<', '>='])} {rng.choice(['ANY', 'ALL'])}"
            return f"{{}} {test} ({COLUMNS[kind]})", [None if rng.random() < 0.2 else ELEMENTS[kind]]
        if rng.random() < 0.2:
            template, value = rng.choice(OTHER_CONDITIONS)
            return template, [value]
        kind = rng.choice(list(VALUES))
        column, picked = COLUMNS[kind], rng.choices(VALUES[kind], k=2)
        cast = "::pair" if kind == "pair" else "::regclass" if kind == "regclass" else ""
        if rng.random() < 0.05:
            return f"{column} IS {rng.choice(['', 'NOT'])} NULL", []
        if kind.endswith("]") and rng.random() < 0.7:
            return rng.choice([" && ", " @> ", " <@ "]).join(rng.sample([column, "{}"], 2)), picked[:1]
        if kind in CROSS_TYPES and rng.random() < 0.5:
            cast = f"::{CROSS_TYPES[kind]}"
        if not kind.endswith("]") and rng.random() < 0.3:
            members = ['"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"')) for text in picked]
            array = "{" + (";" if kind == "box" else ",").join(members + ["NULL"] * (rng.random() < 0.2)) + "}"
            test = rng.choice(["= ANY", "<> ALL", "< ANY", "<> ANY", ">= ALL", "= ALL"])
            return f"{column} {test} ({{}}{cast and cast + '[]'})", ["{}" if rng.random() < 0.1 else array]
        if rng.random() < 0.2:
            return f"{column} {rng.choice(['BETWEEN {0} AND {0}', 'IN ({0}, {0})']).format('{}' + cast)}", picked
        operator = rng.choice(["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM"])
        return f" {operator} ".join(rng.sample([column, "{}" + cast], 2)), [None if rng.random() < 0.05 else picked[0]]


def outcome(db, sql):
    """The sorted ids, or the error."""
    try:
        with db.transaction():
            return db.execute(f"SELECT array_agg(id ORDER BY id)::text FROM ({sql}) found", prepare=False).fetchone()
    except (psycopg.DataError, psycopg.ProgrammingError, psycopg.NotSupportedError) as error:
        return error


def arguments_of(question):
    params = ", ".join(map(constant, question.params))
    return f"filter => {constant(question.filter)}, params => ARRAY[{params}]::text[]"


def searches(question, rows):
    arguments = f"k => {rows}, {arguments_of(question)}"
    return [
        f"SELECT id FROM pgvec.search('public.idx', '[0]', {arguments})",
        f"SELECT id FROM pgvec.search_batch('public.idx', '[[0]]', {arguments})",
        f"SELECT id FROM pgvec.search_text('public.words', 'word', {arguments})",
    ]


@pytest.mark.parametrize(
    ("partitioned", "inside", "rows"),
    [(False, False, ROWS), (True, False, ROWS), (False, True, LONG_RUN), (True, True, ROWS)],
)
def test_random_filters_agree_with_select(site, partitioned, inside, rows):
    """A few questions are asked again and again, between changes of settings and rows, so that all caches are used."""
    db, writer, rng = site.db, site.connect(), random.Random(f"{partitioned} {inside} {STEPS}")
    db.execute(TYPES)
    columns = ", ".join(f"{name} {kind}" for kind, name in COLUMNS.items())
    partitioning = "PARTITION BY RANGE (id)" if partitioned else ""
    db.execute(f"CREATE TABLE items (id int PRIMARY KEY, v real[], body text, {columns}) {partitioning}")
    for low in range(0, ROWS, 30) if partitioned else ():
        db.execute(f"CREATE TABLE from_{low} PARTITION OF items FOR VALUES FROM ({low}) TO ({low + 30})")

    def write_row(key):
        values = ", ".join(constant(rng.choice([*texts, None])) for texts in VALUES.values())
        writer.execute(f"DELETE FROM items WHERE id = {key}")
        writer.execute(f"INSERT INTO items VALUES ({key}, '{{{key}}}', 'word', {values})")

    for key in range(ROWS):
        write_row(key)
    db.execute(f"""INSERT INTO items SELECT g, ARRAY[g], body, {", ".join(COLUMNS.values())}
        FROM generate_series({ROWS}, {rows - 1}) g JOIN items ON id = g % {ROWS}""")
    kept = rng.sample(ORDERED, len(ORDERED)) * inside  # an index takes 32, so two share them out
    call(db, "create_index", "items", "v", name="idx", metric="l2", filter_columns=kept[:32])
    call(db, "create_index", "items", "body", name="words", method="bm25", filter_columns=kept[-32:])
    db.execute("SET app.n = 0; SET escape_string_warning = off")

    answered = 0
    ways = []
    for step in range(STEPS):
        if step % (3 if inside else 8) == 0:
            questions = [Question(rng) for _ in range(4)]
        if rng.random() < 0.1:
            write_row(rng.randrange(ROWS))
        if inside and rng.random() < 0.3:
            changes = [f"{COLUMNS[kind]} = {constant(rng.choice([*VALUES[kind], None]))}" for kind in VALUES]
            writer.execute(f"UPDATE items SET {', '.join(rng.sample(changes, 9))} WHERE id % 599 = {step % ROWS}")
        if inside and step % 90 == 89:
            wait_for_flush(db)
        with db.transaction():
            for name in rng.sample(list(SETTINGS), rng.choice([0, 1, 8])):
                db.execute("SELECT set_config(%s, %s, %s)", [name, rng.choice(SETTINGS[name]), rng.random() < 0.3])
            for question in questions:
                expected = outcome(db, f"SELECT id FROM items WHERE {question.where}")
                if isinstance(expected, psycopg.Error):
                    continue
                answered += 1
                for sql in rng.choices(searches(question, rows), [4, 1, 1 + 2 * inside], k=2 - inside):
                    assert outcome(db, sql) == expected, (step, sql)
                if step % 9 == 0:
                    sql = f"SELECT pgvec.explain('public.idx', '[0]', {arguments_of(question)}) ->> 'filter'"
                    ways.append(db.execute(sql, prepare=False).fetchone()[0])
    assert answered > 3 * STEPS
    assert ways.count("inside") >= inside * len(ways) / 5
    assert call(db, "check", "public.idx") == call(db, "check", "public.words") == []


@pytest.fixture
def items(db):
    db.execute(f"""{TYPES}; CREATE TABLE items (id int PRIMARY KEY, at timestamptz, title text, v real[]);
        INSERT INTO items SELECT i, '2024-01-01 03:00+00', (ARRAY['running shoe', 'runs shoes box'])[i], ARRAY[i]
        FROM generate_series(1, 3) i""")
    call(db, "create_index", "items", "v", name="idx", metric="l2")
    return db


@pytest.mark.parametrize(
    ("text", "params", "setting", "answers"),
    [
        ("at >= '2024-01-01'", None, "TimeZone", {"UTC": [1, 2, 3], "America/New_York": []}),
        ("at >= $1", ["2024-01-01"], "TimeZone", {"UTC": [1, 2, 3], "America/New_York": []}),
        ("at < '01/02/2024'::date - 9", None, "DateStyle", {"ISO, DMY": [1, 2, 3], "ISO, MDY": []}),
        ("title % 'running shoe'", None, "pg_trgm.similarity_threshold", {"0.1": [1, 2], "0.9": [1]}),
        ("title @@ $1", ["running"], "default_text_search_config", {"english": [1, 2], "simple": [1]}),
        ("id === 2", None, "app.n", {"0": [2], "1": [1, 3]}),
        ("$1 = 0 OR id === 2", ["1"], "app.n", {"0": [2], "1": [1, 3]}),
        ("twice(id) < $1", ["5"], "search_path", {"public": [1, 2], "other, public": [1, 2]}),
    ],
)
def test_a_change_of_setting_is_followed_at_once(items, text, params, setting, answers):
    for value, expected in [*answers.items()] * 2:
        items.execute("SELECT set_config(%s, %s, false)", [setting, value])
        for _ in range(30):
            assert ids(search(items, "[0]", filter=text, params=params)) == expected


@pytest.mark.parametrize(("text", "params"), [("at <= 'now'", None), ("at <= $1", ["NOW"]), ("at <= E'n\\x6fw'", None)])
def test_the_clock_is_read_for_each_transaction(items, text, params):
    items.execute("UPDATE items SET at = now() + '0.5 s' WHERE id = 3")
    while True:
        with items.transaction():
            has_come = one(items, "SELECT at <= now() FROM items WHERE id = 3")
            assert ids(search(items, "[0]", filter=text, params=params)) == [1, 2, 3][: 2 + has_come]
        if has_come:
            break


def test_a_parameter_follows_its_columns_type(items):
    for _ in range(20):
        assert search(items, "[0]", filter="title = $1", params=["RUNNING SHOE"]) == []
    items.execute("ALTER TABLE items ALTER title TYPE citext")
    assert ids(search(items, "[0]", filter="title = $1", params=["RUNNING SHOE"])) == [1]


def test_a_parameter_that_has_no_single_type(items):
    assert ids(search(items, "[0]", filter="$1 IS NULL OR id = $1", params=[None])) == [1, 2, 3]
    assert ids(search(items, "[0]", filter="$1 IS NULL OR id = $1", params=["2"])) == [2]


@pytest.mark.parametrize("parts", ["", "PARTITION BY RANGE (id); CREATE TABLE p PARTITION OF t DEFAULT"])
def test_params_in_a_materialized_view(site, parts):
    site.db.execute(f"CREATE TABLE t (id int PRIMARY KEY, name text, v real[]) {parts}")
    site.db.execute("INSERT INTO t SELECT i, 'it''s $' || i, ARRAY[i] FROM generate_series(1, 9) i")
    call(site.db, "create_index", "t", "v", name="idx", metric="l2")
    site.connect().execute("""CREATE MATERIALIZED VIEW near AS SELECT id FROM pgvec.search('public.idx', '[0]',
        filter => $$id = ANY ($1) OR name = $2 OR name = 'it''s $1'$$, params => ARRAY['{3,4}', 'it''s $2'])""")
    site.db.execute("DELETE FROM t WHERE id = 4")
    site.connect().execute("REFRESH MATERIALIZED VIEW near")
    assert ids(site.db.execute("TABLE near").fetchall()) == [1, 2, 3]


@pytest.mark.parametrize("standard", [True, False])
def test_the_lexer_finds_the_parameters_that_postgresql_does(db, standard):
    rng = random.Random(0)
    pieces = ["$1", "$2", "'$1'", "'''$2'", "E'\\'$1'", "$$'$1$$", "$é1$ $$ $1 $é1$", "a$1", '"$1"', "e'a'\n'\\'$1'"]
    pieces += ["/* $1 /* ' */ $2 */ ''", "'' -- $1 ' \n", "'\\'" if standard else "'\\'$1'", "'a' -- x\n'$2'"]
    db.execute(f"SET standard_conforming_strings = {standard}; SET escape_string_warning = off")
    db.prepare_threshold = None
    source = """FROM (VALUES ('x', 'y')) t (a$1, "$1")"""
    for _ in range(200):
        text = " || ".join(rng.choices(pieces, k=4))
        db.execute(f"DEALLOCATE ALL; PREPARE p (text, text) AS SELECT {text} {source}", prepare=False)
        filled = Expression(text, standard).filled(lambda number: f"'<{number}>'")
        assert one(db, f"SELECT {filled} {source}") == one(db, "EXECUTE p ('<1>', '<2>')"), text
