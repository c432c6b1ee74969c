"""What each past release stored opens in today's code, by every route of upgrading."""

import shutil
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import psycopg
import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding

from pgvec_py import __version__
from pgvec_py.core.methods import METHODS, TEXT_METHODS
from pgvec_py.deploy import embedded, host, installation, scripts
from pgvec_py.deploy.cluster import Cluster
from pgvec_py.deploy.install import install
from pgvec_py.langchain import PgvecVectorStore
from pgvec_py.runtime.segment import FORMAT
from tests.clients.test_examples import output_of
from tests.helpers import released
from tests.helpers.brute_force import assert_exact, call, ids, search, status
from tests.helpers.clusters import open_folder, running
from tests.helpers.flushing import turn_worker_off, wait_for_flush
from tests.helpers.orm_schema import engine_for
from tests.helpers.released import OWNER, QUERIES, Release
from tests.helpers.sites import add_rows, one
from tests.helpers.versions import definition
from tests.operations.test_deploy import pgvec

PAST = [version for version in scripts.RELEASES if version != __version__]
# Databases that hold the extension and nothing else, with what was run in each before it was created.
BARE = {
    "plain": "",
    "hardened": "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;",
    "frozen": "ALTER DATABASE {database} SET default_transaction_read_only = on;",
    "hurried": "ALTER DATABASE {database} SET statement_timeout = 20;",
}
AMPLE_EFFORT = {"hnsw": {"ef": 200}, "ivf": {"nprobe": 12}, "lsh": {"probes": 200}, "annoy": {"search_k": 2000}}


@dataclass
class Record:
    """What a release said of the database `app`, which it filled."""

    answers: dict
    definitions: list
    storage: dict
    dump: str


def as_owner(cluster, database="app"):
    return psycopg.connect(cluster.url(database, OWNER), autocommit=True)


def create_bare(cluster, prefix):
    for name, preparation in BARE.items():
        database = f"{prefix}_{name}"
        with cluster.connect() as db:
            db.execute(f"CREATE DATABASE {database}")
        with cluster.connect(database) as db:
            db.execute(f"{preparation.format(database=database)} CREATE EXTENSION pgvec CASCADE")


def definitions(db):
    columns = "name, table_name::text, column_name, method, metric, dims, recall, options"
    return db.execute(f"SELECT {columns} FROM pgvec.indexes ORDER BY name").fetchall()


def storage(cluster):
    """Returns all that a build or a flush would change."""
    questions = {
        "counts": "SELECT name, chosen_method, state, rows, dead_rows, pending, segments, bytes FROM pgvec.indexes",
        "segments": "SELECT id, md5((header::jsonb - 'curve' - 'rules')::text), md5(live) FROM pgvec._segments",
    }
    with cluster.connect("app") as db:
        return {name: db.execute(f"{sql} ORDER BY 1").fetchall() for name, sql in questions.items()}


def fill(release, cluster):
    """Makes the databases on a server that runs `release`."""
    with cluster.connect() as db:
        db.execute(f"CREATE ROLE {OWNER} LOGIN")
        db.execute(f"CREATE DATABASE app OWNER {OWNER}")
    with cluster.connect("app") as db:
        db.execute("CREATE EXTENSION pgvec CASCADE")
        assert extension_version(db) == release.version
        turn_worker_off(db)  # so that what is stored stays as the release left it; a copy has its worker
        if one(db, "SELECT count(*) FROM pg_available_extensions WHERE name = 'vector'"):
            db.execute("CREATE EXTENSION vector")
    create_bare(cluster, "old")
    release.python("-c", released.MAKE_STORES, cluster.url("app", OWNER))
    with as_owner(cluster) as db:
        released.fill(db)
        return Record(released.answers(db), definitions(db), storage(cluster), cluster.run("pg_dump", "app"))


def extension_version(db):
    return one(db, "SELECT extversion FROM pg_extension WHERE extname = 'pgvec'")


@contextmanager
def embedded_server(release, copy_of=None):
    """Gives the folder of an embedded server that `release` has started."""
    with open_folder() as folder:
        if copy_of:
            host.run("cp", "-a", f"{copy_of}/.", folder)
        try:
            release.pgvec("server", "start", "--dir", folder, "--with-pgvector")
            yield folder
        finally:
            if cluster := embedded.find(folder):
                cluster.stop("immediate")


@pytest.fixture(scope="module", params=PAST)
def release(request):
    return Release.from_history(request.param)


@pytest.fixture(scope="module")
def filled(release):
    """The folder of a stopped embedded server that the release has filled, and its record."""
    with embedded_server(release) as folder:
        cluster = embedded.find(folder)
        with cluster.connect() as db:
            db.execute("ALTER SYSTEM SET fsync = off")
            db.execute("ALTER SYSTEM SET shared_buffers = '128MB'")
            db.execute("SELECT pg_reload_conf()")
        record = fill(release, cluster)
        cluster.stop()
        yield folder, record


def install_and_update(cluster, record):
    """A database answers on the old code until its update. That runs in a connection that has the old code loaded."""
    pgvec("install", "--pg-config", cluster.installation.bindir / "pg_config")
    with as_owner(cluster) as db:
        assert released.answers(db) == record.answers
    for database in ("app", *(f"old_{name}" for name in BARE)):
        with cluster.connect(database) as db:
            db.execute("SET statement_timeout = 0; SET default_transaction_read_only = off")
            db.execute("TABLE pgvec.indexes")
            db.execute("ALTER EXTENSION pgvec UPDATE")


@dataclass
class Upgraded:
    cluster: Cluster
    record: Record


@pytest.fixture(scope="module", params=["start-elsewhere", "start-in-place", "install", "debian"])
def upgraded(request, release):
    """A server that the release filled and still ran when today's code took it over.

    A package that pip replaces in place keeps its PostgreSQL. One in a new environment gets another, with no old code.
    """
    with ExitStack() as stack:
        if request.param == "debian":
            debian = request.getfixturevalue("debian")
            stack.callback(release.remove_from, debian)
            stack.callback(install, debian)
            release.pgvec("install", "--pg-config", debian.bindir / "pg_config")
            cluster = stack.enter_context(running(debian))
            record = fill(release, cluster)
        else:
            original, record = request.getfixturevalue("filled")
            folder = stack.enter_context(embedded_server(release, original))
            cluster = embedded.find(folder)
            stack.callback(shutil.rmtree, cluster.installation.home, ignore_errors=True)
        if request.param.startswith("start"):
            with pytest.MonkeyPatch.context() as patch:
                in_place = request.param == "start-in-place"
                if in_place:
                    patch.setattr(installation, "PACKAGE", release.source.resolve() / "pgvec_py")
                before, cluster = cluster, embedded.start(folder)
            assert (cluster.installation == before.installation) == in_place
        else:
            install_and_update(cluster, record)
        yield Upgraded(cluster, record)


@contextmanager
def scratch_database(cluster, template):
    with cluster.connect() as db:
        db.execute(f"CREATE DATABASE scratch OWNER {OWNER} TEMPLATE {template}")
        try:
            yield "scratch"
        finally:
            db.execute("DROP DATABASE scratch WITH (FORCE)")


def assert_same_answers(db, record):
    assert extension_version(db) == __version__
    assert definitions(db) == record.definitions
    answers = released.answers(db)
    assert answers.keys() == record.answers.keys()
    for question, expected in record.answers.items():
        near = [pytest.approx(value, rel=1e-5, abs=1e-6) if isinstance(value, float) else value for value in expected]
        assert answers[question] == near, question


def assert_sound(db):
    """No index has a fault, and searches find the rows that brute force does."""
    for name, *_ in definitions(db):
        assert call(db, "check", psycopg.sql.Identifier(name).as_string()) == [], name
    for table, index in released.tables(db).items():
        hits = search(db, QUERIES[0], index, key_type="text", k=100_000)
        assert len(set(ids(hits))) == one(db, f"SELECT count(*) FROM {table}"), table
    for table, settings in released.VECTOR_TABLES.items():
        index = f"{table}_idx"
        assert_exact(db, QUERIES[0], settings["metric"], table=table, index=index)
        truth = {hit[:2] for hit in call(db, "search_batch", index, QUERIES, recall=1)}
        # By default so small an index may be scanned. A given effort makes the search walk its structure.
        for options in ({}, AMPLE_EFFORT.get(settings.get("method"), {})):
            found = {hit[:2] for hit in call(db, "search_batch", index, QUERIES, options=options)}
            assert len(found & truth) >= 0.93 * len(truth), (table, options)


def test_the_release_stored_every_kind_of_thing(filled):
    _, record = filled
    counts = {name: rest for name, *rest in record.storage["counts"]}
    assert {method for method, *_ in counts.values()} >= {*METHODS, *TEXT_METHODS}
    for index in ("texts_words", *(f"{table}_idx" for table in released.VECTOR_TABLES)):
        _, state, _, dead_rows, pending, segments, _ = counts[index]
        assert (state, dead_rows > 0, pending > 0, segments) == ("ready", True, True, 2), index
    assert [question for question, values in record.answers.items() if not values and "empty_idx" not in question] == []


def test_answers_are_the_same_and_nothing_is_rebuilt(release, upgraded):
    with as_owner(upgraded.cluster) as db:
        assert_same_answers(db, upgraded.record)
        assert_sound(db)
    if scripts.RELEASES[release.version]["segment_format"] == FORMAT:
        assert storage(upgraded.cluster) == upgraded.record.storage


def test_segments_are_calibrated_anew_and_a_tuning_is_kept(upgraded):
    with upgraded.cluster.connect("app") as db:
        headers = [header for (header,) in db.execute("SELECT header::json FROM pgvec._segments WHERE rows > 0")]
        tuned = db.execute("SELECT name FROM pgvec._indexes WHERE definition::json ->> 'tuning' IS NOT NULL").fetchall()
    assert {header["method"] for header in headers if "rules" in header} == {"hnsw", "ivf", "lsh", "annoy"}
    assert not any("curve" in header for header in headers)
    assert tuned == [("tuned_idx",)]


def test_writes_flushes_and_optimize_work(upgraded):
    with scratch_database(upgraded.cluster, "app") as database, as_owner(upgraded.cluster, database) as db:
        tables = released.tables(db)
        for table in tables:
            db.execute(f"DELETE FROM {table} WHERE tag = 12")
            db.execute(f"UPDATE {table} SET v = %s::real[] WHERE tag = 13", [QUERIES[1].tolist()])
        for table in (*released.VECTOR_TABLES, "empty"):
            add_rows(db, 10_000, 1600, table)
        for table in released.KEYED_TABLES:
            released.add_keyed_rows(db, table, 10_000, 1600)
        released.add_texts(db, 10_000, 1600)
        db.execute("TRUNCATE p1; CREATE TABLE p4 PARTITION OF items DEFAULT")
        add_rows(db, 10_000, 1600)
        indexes = [*tables.values(), "texts_words"]
        for index in indexes:
            wait_for_flush(db, index)
        assert_sound(db)

        for index in indexes:
            call(db, "optimize", index)
            after = status(db, index)
            assert (after["state"], after["pending"], after["dead_rows"]) == ("ready", 0, 0), index
        assert_sound(db)

        call(db, "drop_index", "hnsw_idx")
        call(db, "create_index", "hnsw", "v", name="again", metric="l2")
        assert_exact(db, QUERIES[0], table="hnsw", index="again")


def test_langchain_stores_keep_their_indexes(upgraded):
    with engine_for(upgraded.cluster.url("app", OWNER)) as engine, as_owner(upgraded.cluster) as db:
        for table, metric in released.STORES.items():
            store = PgvecVectorStore(DeterministicFakeEmbedding(size=8), engine, table, metric=metric)
            assert [found.id for found in store.similarity_search("seed", 1, filter={"n": {"$gt": 1}})] == ["b"]
        assert definitions(db) == upgraded.record.definitions


def test_objects_and_grants_equal_a_fresh_install(upgraded):
    create_bare(upgraded.cluster, "new")
    for name in BARE:
        with upgraded.cluster.connect(f"old_{name}") as db:
            db.execute("SET statement_timeout = 0")
            assert extension_version(db) == __version__
        assert definition(upgraded.cluster, f"old_{name}") == definition(upgraded.cluster, f"new_{name}"), name


def assert_restores(cluster, dump, record):
    with cluster.connect() as db:
        db.execute(f"CREATE ROLE {OWNER} LOGIN")
        db.execute(f"CREATE DATABASE app OWNER {OWNER}")
    cluster.run("psql", "-v", "ON_ERROR_STOP=1", "app", input=dump)
    with as_owner(cluster) as db:
        assert_same_answers(db, record)
        assert_sound(db)


def test_a_dump_restores(filled, new_cluster):
    _, record = filled
    assert_restores(new_cluster(), record.dump, record)


def test_a_dump_made_after_the_update_restores(upgraded, new_cluster):
    assert_restores(new_cluster(), upgraded.cluster.run("pg_dump", "app"), upgraded.record)


def test_the_examples_print_the_same(release, filled, url):
    examples = sorted((release.source / "examples").glob("*.py"))
    assert examples
    with embedded_server(release, filled[0]) as folder:
        for example in examples:
            expected = release.python(example, DATABASE_URL=embedded.find(folder).url()).splitlines()
            assert expected
            assert sorted(output_of(example, url)) == sorted(expected)


def test_a_missing_commit_is_named(monkeypatch):
    monkeypatch.setitem(scripts.RELEASES, "0.0.1", {"commit": "1" * 40})
    with pytest.raises(pytest.fail.Exception, match="release 0.0.1 is the commit 1{40}.*whole history"):
        Release.from_history("0.0.1")
