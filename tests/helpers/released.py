"""Runs a past release from git history, and fills a database with every kind of thing that it can store."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from pgvec_py.deploy import host, scripts
from tests.helpers.brute_force import call, clustered
from tests.helpers.sites import DIMS, RANDOM, add_rows, one, partitioned

CHECKOUT = scripts.PACKAGE.parent
OWNER = "keeper"
QUERIES = clustered(20, DIMS, seed=7)
ROWS = 6000

# For each table of (id, tag, v), what `create_index` is given. The index is named `<table>_idx`.
VECTOR_TABLES = {
    "auto": {"metric": "cosine"},
    "flat": {"method": "flat", "metric": "l1"},
    "hnsw": {"method": "hnsw", "metric": "l2", "options": {"m": 8}},
    "finger": {"method": "hnsw", "metric": "cosine", "options": {"finger": True}},
    "tuned": {"method": "hnsw", "metric": "ip", "recall": 0.99},
    "ivf": {"method": "ivf", "metric": "l2", "options": {"lists": 16}},
    "lsh": {"method": "lsh", "metric": "cosine"},
    "kdtree": {"method": "kdtree", "metric": "l2"},
    "balltree": {"method": "balltree", "metric": "l2"},
    "annoy": {"method": "annoy", "metric": "l2"},
}
# For each type of key, the key of row `g`.
KEYS = {
    "smallint": "g",
    "integer": "-g",
    "text": "'clé \"' || g",
    "varchar(20)": "g",
    "char(8)": "g",
    "uuid": "md5(g::text)::uuid",
    "numeric": "g / 4.0",
    "float8": "g / 3.0",
    "date": "'2020-01-01'::date + g",
    "timestamptz": "'2020-01-01 00:00+00'::timestamptz + g * interval '1.5 second'",
    "bytea": "int4send(g)",
}
# For each table with another kind of key or column: its columns, and the key of row `g`.
KEYED_TABLES = {
    **{
        f"by_{kind.partition('(')[0]}": (f"id {kind} PRIMARY KEY, tag int, v real[]", key) for kind, key in KEYS.items()
    },
    "by_pair": ("id text, tag int, v real[], PRIMARY KEY (tag, id)", "'a,' || g"),
    "by_enum": ("id mood, tag int, v real[], PRIMARY KEY (id, tag)", "(enum_range(NULL::mood))[1 + g % 2]"),
    "by_domain": ("id positive PRIMARY KEY, tag int, v real[]", "g"),
    "doubles": ("id bigint PRIMARY KEY, tag int, v float8[]", "g"),
    "long_" + "x" * 58: ("id bigint PRIMARY KEY, tag int, v real[]", "g"),
}
WORDS = "(ARRAY['red cats', 'running dogs', 'blue fish', 'green frogs', 'old bread', 'new cakes', 'tall trees'])"
TEXT = f"{WORDS}[1 + g % 7] || ' and ' || {WORDS}[1 + g % 5] || repeat(' word' || g % 97, 1 + g % 4)"

STORES = {"documents": "cosine", "My Docs": "l2"}
MAKE_STORES = f"""
import sys
from langchain_core.embeddings import DeterministicFakeEmbedding
from pgvec_py.langchain import PgvecVectorStore

for table, metric in {STORES}.items():
    store = PgvecVectorStore(DeterministicFakeEmbedding(size=8), sys.argv[1], table, metric=metric)
    store.add_texts(["rye", "seed", "spelt"], [dict(n=1), dict(n=2), dict(n=3)], ids=["a", "b", "c"])
"""


@dataclass(frozen=True)
class Release:
    version: str
    source: Path

    @classmethod
    def from_history(cls, version):
        """Its folder is the same in each run, since the embedded server keeps a PostgreSQL for each copy of pgvec."""
        commit = scripts.RELEASES[version]["commit"]
        archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, capture_output=True)
        if archive.returncode:
            pytest.fail(
                f"release {version} is the commit {commit}, which git cannot find ({archive.stderr.decode().strip()})."
                " Run the tests in a clone with its whole history (git fetch --unshallow).",
                pytrace=False,
            )
        folder = host.cache_home() / f"release-{version}-{host.short_hash((CHECKOUT, commit))}"
        with host.locked(folder), tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            for member in filter(tarfile.TarInfo.isfile, files):
                host.publish(folder / member.name, files.extractfile(member).read())
        release = cls(version, folder)
        assert release.python("-c", "import pgvec_py; print(pgvec_py.__version__)") == version
        return release

    def python(self, *arguments, **variables):
        environment = {**os.environ, **variables, "PYTHONPATH": str(self.source)}
        return host.run(sys.executable, *arguments, cwd=self.source, env=environment).strip()

    def pgvec(self, *arguments):
        return self.python("-m", "pgvec_py.cli", *arguments)

    def remove_from(self, installation):
        shutil.rmtree(installation.home.with_name(self.version), ignore_errors=True)
        (installation.extension_dir / f"pgvec--{self.version}.sql").unlink(missing_ok=True)


def tables(db):
    """Returns the name of the vector index of each table that has the columns id, tag and v."""
    sql = "SELECT table_name::text, name FROM pgvec.indexes WHERE column_name = 'v' ORDER BY 1"
    return dict(db.execute(sql).fetchall())


def add_keyed_rows(db, table, first, count):
    key = KEYED_TABLES[table][1]
    db.execute(f"INSERT INTO {table} SELECT {key}, g, {RANDOM} FROM generate_series({first}, {first + count - 1}) g")


def add_texts(db, first, count):
    rows = f"SELECT g, g % 1000, {RANDOM}, {TEXT} FROM generate_series({first}, {first + count - 1}) g"
    db.execute(f"INSERT INTO texts {rows}")


def fill(db):
    """Makes every kind of index, each with dead rows in its segments and pending rows in its log."""
    for table, settings in VECTOR_TABLES.items():
        db.execute(f"CREATE TABLE {table} (id bigint PRIMARY KEY, tag int, v real[])")
        add_rows(db, 0, ROWS, table)
        call(db, "create_index", table, "v", name=f"{table}_idx", **settings)
    call(db, "tune", "tuned_idx", clustered(200, DIMS, seed=8))

    db.execute("CREATE TYPE mood AS ENUM ('glad', 'sad'); CREATE DOMAIN positive AS bigint CHECK (VALUE > 0)")
    for table, (columns, _) in KEYED_TABLES.items():
        db.execute(f"CREATE TABLE {table} ({columns})")
        add_keyed_rows(db, table, 1, 200)
        call(db, "create_index", table, "v", metric="l2")
        add_keyed_rows(db, table, 201, 20)

    db.execute("CREATE TABLE texts (id bigint PRIMARY KEY, tag int, v real[], body text)")
    add_texts(db, 0, ROWS)
    call(db, "create_index", "texts", "v", name="texts_idx", method="flat", metric="l2")
    call(db, "create_index", "texts", "body", name="texts_words", method="bm25")
    for weighting in ("tf", "tfidf", "bm25"):
        call(db, "create_vectorizer", weighting, table_name="texts", column_name="body", weighting=weighting, dims=64)

    # These are enough changes for a flush and too few for a rebuild, so they leave dead rows and a second segment.
    for table in (*VECTOR_TABLES, "texts"):
        db.execute(f"DELETE FROM {table} WHERE id % 20 = 3")
    for table in VECTOR_TABLES:
        add_rows(db, ROWS, 900, table)
    add_texts(db, ROWS, 900)

    partitioned(db)
    for table, settings in {"unbuilt": {"build": False}, "empty": {}}.items():
        db.execute(f"CREATE TABLE {table} (id bigint PRIMARY KEY, tag int, v real[])")
        add_rows(db, 0, 100 if settings else 0, table)
        call(db, "create_index", table, "v", name=f"{table}_idx", metric="l2", **settings)
    if one(db, "SELECT to_regtype('vector') IS NOT NULL"):
        for kind in ("vector", "halfvec"):
            db.execute(f"CREATE TABLE of_{kind} (id bigint PRIMARY KEY, tag int, v {kind}({DIMS}))")
            add_rows(db, 0, 200, f"of_{kind}")
            call(db, "create_index", f"of_{kind}", "v", metric="l2")

    for table in tables(db):
        db.execute(f"DELETE FROM {table} WHERE tag = 11")
        db.execute(f"UPDATE {table} SET v = %s::real[] WHERE tag = 12", [QUERIES[0].tolist()])

    query = f"'{QUERIES[0].tolist()}'"
    array = f"ARRAY{QUERIES[0].tolist()}::real[]"
    db.execute(f"""
        CREATE VIEW near AS SELECT * FROM pgvec.search('hnsw_idx', {query}, k => 5, recall => 1);
        CREATE VIEW near_rows AS SELECT (item).tag FROM pgvec.search_rows(NULL::flat, 'flat_idx', {query});
        CREATE VIEW near_keys AS SELECT * FROM pgvec.search('by_uuid_v_pgvec', {query}, NULL::uuid, recall => 1);
        CREATE VIEW worded AS SELECT * FROM pgvec.search_text('texts_words', 'red cat word5');
        CREATE VIEW fused AS SELECT * FROM pgvec.search_hybrid('texts_idx', {query}, 'texts_words', 'word7');
        CREATE MATERIALIZED VIEW fused_keys AS SELECT * FROM pgvec.search_hybrid(
            'public.texts_idx', {array}, 'public.texts_words', 'word7', NULL::text, weight => 0.3) WITH NO DATA;
        CREATE FUNCTION fuse(words text) RETURNS TABLE (id bigint, score float8, a int, b int) BEGIN ATOMIC
            SELECT * FROM pgvec.search_hybrid('texts_idx', {array}, 'texts_words', words, 5, 'tag < 500');
        END;
        CREATE VIEW pairs AS SELECT * FROM pgvec.neighbors('idx', k => 1, recall => 1) ORDER BY id;
        CREATE VIEW states AS SELECT name, metric, dims FROM pgvec.indexes ORDER BY name;
        CREATE MATERIALIZED VIEW kept AS SELECT pgvec.l2_distance(v, {query}) FROM flat WHERE id < 5 ORDER BY id
    """)


def answers(db):
    """Asks each question that has a single right answer, and returns the answers as flat lists of values."""
    found = {}
    for index in tables(db).values():
        for number, query in enumerate(QUERIES[:2]):
            found[index, number] = call(db, "search", index, query, key_type="text", recall=1)
        found[index, "filter"] = call(
            db, "search", index, QUERIES[0], key_type="text", recall=1, filter="tag < $1", params=["15"]
        )
    found["batch"] = call(db, "search_batch", "ivf_idx", QUERIES, recall=1)
    found["bm25"] = call(db, "search_text", "texts_words", "running frog word12", k=30)
    for weighting in ("tf", "tfidf", "bm25"):
        found["vectorizer", weighting] = [one(db, "SELECT pgvec.vectorize(%s, 'red cats word3')", weighting)]
    found["fuse"] = db.execute("SELECT * FROM fuse('word7')").fetchall()
    db.execute("REFRESH MATERIALIZED VIEW fused_keys")
    for view in ("fused_keys", "near", "near_rows", "near_keys", "worded", "fused", "pairs", "states", "kept"):
        found[view] = db.execute(f"TABLE {view}").fetchall()
    return {question: [value for row in rows for value in row] for question, rows in found.items()}
