"""Autogenerate, upgrade and downgrade through Alembic's own commands."""

import io
import traceback
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.operations import Operations
from pgvector.sqlalchemy import VECTOR
from sqlalchemy import BigInteger, Column, Integer, MetaData, Table, Text, exc

from pgvec_py.alembic import DEFAULTS
from pgvec_py.sqlalchemy import TextIndex, Vector, VectorIndex
from tests.helpers.orm_schema import engine_for
from tests.helpers.sites import one, refused, until

ENV = """
from alembic import context
import pgvec_py.alembic

options = dict(context.config.attributes)
engine = options.pop("engine")
if context.is_offline_mode():
    context.configure(dialect_name="postgresql", dialect_opts={"paramstyle": "named"})
    with context.begin_transaction():
        context.run_migrations()
else:
    with engine.connect() as connection:
        context.configure(connection, include_schemas=True, **options)
        with context.begin_transaction():
            context.run_migrations()
"""


class Project:
    def __init__(self, folder, engine, db):
        self.db = db
        self.config = Config(folder / "alembic.ini", stdout=io.StringIO())
        command.init(self.config, str(folder / "migrations"))
        (folder / "migrations/env.py").write_text(ENV)
        self.config = Config(folder / "alembic.ini", output_buffer=io.StringIO(), attributes={"engine": engine})

    def migrate(self, *items, schema=None, key=Integer):
        """Move to a table of `items` (no table without any), see that nothing is left to do, and return the script."""
        metadata = self.config.attributes["target_metadata"] = MetaData()
        if items:
            Table("Items", metadata, Column("id", key, primary_key=True), *items, schema=schema)
        script = command.revision(self.config, autogenerate=True)
        command.upgrade(self.config, "head")
        command.check(self.config)
        with open(script.path) as source:
            return source.read()

    def indexes(self):
        return self.db.execute("SELECT name::text, method, metric FROM pgvec.indexes ORDER BY 1").fetchall()

    def recalls(self):
        """Each index's recall and id, by name. An index that is made again has another id."""
        sql = "SELECT name, recall, id FROM pgvec.indexes JOIN pgvec._indexes USING (name)"
        return {name: (recall, index_id) for name, recall, index_id in self.db.execute(sql)}

    def offline(self, run, revisions):
        """The statements of an offline script."""
        self.config.output_buffer = io.StringIO()
        run(self.config, revisions, sql=True)
        return [part for part in self.config.output_buffer.getvalue().split(";\n\n") if part.strip()]


@pytest.fixture
def project(tmp_path, url, db):
    with engine_for(url) as engine:
        yield Project(tmp_path, engine, db)


@pytest.mark.filterwarnings("ignore:autoincrement")
@pytest.mark.parametrize("schema", [None, "public", "My Schema"])
def test_each_change_is_found_once_and_can_be_undone(project, db, schema):
    db.execute('CREATE SCHEMA "My Schema"')

    def v(**settings):
        return Column("v", Vector(3)), VectorIndex("Near 100%", "v", **settings)

    tuned = {"method": "hnsw", "metric": "l2", "recall": 0.9, "options": {"m": 8, "finger": False}}
    steps = [
        (v(), Integer, [("Near 100%", "auto", "cosine")]),
        (v(**tuned), Integer, [("Near 100%", "hnsw", "l2")]),
        (v(**tuned), BigInteger, [("Near 100%", "hnsw", "l2")]),
        ([Column("w", Vector()), VectorIndex("other", "w")], BigInteger, [("other", "auto", "cosine")]),
        ([], None, []),
    ]
    for items, key, expected in steps:
        project.migrate(*items, schema=schema, key=key)
        assert project.indexes() == expected
    for expected in reversed([[], *(step[2] for step in steps[:-1])]):
        command.downgrade(project.config, "-1")
        assert project.indexes() == expected


def test_filter_columns_are_compared_by_meaning(project, db):
    def migrate(*inside, shop=Integer, more=()):
        columns = Column("Shop", shop), Column("body", Text), Column("v", Vector(3)), *more
        return project.migrate(*columns, VectorIndex("near", "v", filter_columns=inside))

    def kept():
        return one(db, "SELECT filter_columns FROM pgvec.indexes")

    assert """filter_columns=['"Shop"', "body||'%:a'"]""" in migrate("Shop", "body||'%:a'")
    first = kept()
    assert "pgvec_index" not in migrate('("Shop")', "BODY || '%:a'::text")
    assert "drop_pgvec_index" in migrate("Shop", "body||'%:a'", shop=BigInteger)
    migrate("Shop", "added", shop=BigInteger, more=[Column("added", Integer)])
    assert kept() == ['"Shop"', "added"]
    migrate(shop=BigInteger)
    assert kept() is None
    command.downgrade(project.config, "-3")
    assert kept() == first

    command.downgrade(project.config, "base")
    db.execute("DROP TABLE alembic_version")
    for statement in project.offline(command.upgrade, "head"):
        db.execute(statement)
    assert kept() is None


def test_a_text_index(project):
    script = project.migrate(Column("body", Text), TextIndex("words", "body", options={"language": "simple"}))
    assert "op.create_pgvec_index('words', 'Items', 'body', method='bm25', options={'language': 'simple'})" in script
    project.migrate(Column("body", Text))
    command.downgrade(project.config, "-1")
    assert [index[:2] for index in project.indexes()] == [("words", "bm25")]


def test_a_script_carries_its_imports_and_the_extension(project, db):
    db.execute("DROP EXTENSION pgvec CASCADE; CREATE EXTENSION vector")
    script = project.migrate(Column("v", Vector(3)), Column("old", VECTOR(3)), VectorIndex("near", "old"))
    assert "from pgvec_py.sqlalchemy import Vector" in script and "import pgvec_py.alembic" in script
    assert project.indexes() == [("near", "auto", "cosine")]
    command.downgrade(project.config, "base")

    db.execute("DROP TABLE alembic_version")
    command.upgrade(project.config, "head", sql=True)
    db.execute(project.config.output_buffer.getvalue())
    assert project.indexes() == [("near", "auto", "cosine")]


def test_the_users_own_hooks_still_hold(project, db):
    db.execute("CREATE TABLE theirs (id int PRIMARY KEY, v real[]); SELECT pgvec.create_index('theirs', 'v')")
    project.config.attributes["include_object"] = lambda item, name, *_: name not in ("theirs", "skipped")
    project.config.attributes["render_item"] = lambda kind, item, _: isinstance(item, Text) and "sa.TEXT()"
    script = project.migrate(Column("v", Vector(3)), Column("body", Text), VectorIndex("skipped", "v"))
    assert "sa.TEXT()" in script
    assert [index[0] for index in project.indexes()] == ["theirs_v_pgvec"]


def test_an_index_of_the_same_name_on_a_table_that_is_left_out_is_not_dropped(project, db):
    db.execute("CREATE TABLE theirs (id int PRIMARY KEY, v real[])")
    db.execute("SELECT pgvec.create_index('theirs', 'v', name => 'near')")
    project.config.attributes["include_object"] = lambda item, name, *_: name != "theirs"
    with pytest.raises(exc.DBAPIError, match="already exists"):
        project.migrate(Column("v", Vector(3)), VectorIndex("near", "v"))
    assert db.execute("SELECT table_name::text FROM pgvec.indexes").fetchall() == [("theirs",)]


def test_an_index_of_the_same_name_in_another_schema_is_left_alone(project, db):
    db.execute("CREATE SCHEMA other; CREATE TABLE other.theirs (id int PRIMARY KEY, v real[])")
    db.execute("SELECT pgvec.create_index('other.theirs', 'v', name => 'near', metric => 'l1')")
    project.config.attributes["include_object"] = lambda item, name, *_: name != "theirs"
    project.migrate(Column("v", Vector(3)), VectorIndex("near", "v"))
    assert sorted(project.indexes()) == [("near", "auto", "cosine"), ("near", "auto", "l1")]
    project.migrate(Column("v", Vector(3)))
    assert project.indexes() == [("near", "auto", "l1")]


def test_two_indexes_of_one_name_are_refused(project):
    columns = Column("v", Vector(3)), Column("w", Vector(3))
    with pytest.raises(exc.ArgumentError, match="two pgvec indexes of one schema are named 'near'"):
        project.migrate(*columns, VectorIndex("near", "v"), VectorIndex("near", "w"))


def test_a_name_is_never_cut_short(project):
    longest = "n" * 63
    project.migrate(Column("v", Vector(3)), VectorIndex(longest, "v"))
    with pytest.raises(exc.DBAPIError, match="64 bytes"):
        project.migrate(Column("v", Vector(3)), VectorIndex(longest + "x", "v"))
    assert project.indexes() == [(longest, "auto", "cosine")]


def test_the_defaults_that_scripts_leave_out_are_those_of_sql(db):
    db.execute("CREATE TABLE plain (id int PRIMARY KEY, v real[])")
    db.execute("SELECT pgvec.create_index('plain', 'v')")
    assert db.execute(f"SELECT {', '.join(DEFAULTS)} FROM pgvec.indexes").fetchone() == tuple(DEFAULTS.values())


@pytest.mark.parametrize("schema", [None, "My Schema"])
def test_a_new_recall_or_name_keeps_the_index(project, db, schema):
    db.execute('CREATE SCHEMA "My Schema"')
    steps = [("near", None), ("near", 0.99), ("It's 100%", 0.99), ("Near", None), ("Near", 1)]
    seen = []
    for name, recall in steps:
        script = project.migrate(Column("v", Vector(3)), VectorIndex(name, "v", recall=recall), schema=schema)
        assert script.count("op.alter_pgvec_index") == (2 if seen else 0)
        seen.append(project.recalls())
    index_id = seen[0]["near"][1]
    assert seen == [{name: (recall or 0.95, index_id)} for name, recall in steps]
    for expected in reversed(seen[:-1]):
        command.downgrade(project.config, "-1")
        assert project.recalls() == expected

    first = one(db, "SELECT version_num FROM alembic_version")
    for run, revisions, expected in [(command.upgrade, f"{first}:head", -1), (command.downgrade, f"head:{first}", 0)]:
        for statement in project.offline(run, revisions):
            db.execute(statement)
        assert project.recalls() == seen[expected]


def test_names_can_pass_from_one_index_to_another(project, db):
    def declare(**columns):
        indexes = [VectorIndex(name, column) for name, column in columns.items()]
        project.migrate(Column("v", Vector(3)), Column("w", Vector(3)), *indexes)

    steps = [{"a": "v", "b": "w"}, {"a": "w", "b": "v"}, {"a": "v"}, {"b": "v", "c": "v"}, {"d": "w"}]
    for step in steps:
        declare(**step)
    for step in reversed(steps):
        assert dict(db.execute("SELECT name, column_name FROM pgvec.indexes").fetchall()) == step
        command.downgrade(project.config, "-1")


def test_a_text_index_is_renamed(project):
    project.migrate(Column("body", Text), TextIndex("words", "body"))
    script = project.migrate(Column("body", Text), TextIndex("terms", "body"))
    assert "op.alter_pgvec_index('words', new_name='terms')" in script


def test_a_concurrent_index_gets_a_block_of_its_own_unless_its_table_is_new(project, db):
    def declare(**settings):
        columns = Column("v", Vector(3)), Column("body", Text)
        near = VectorIndex("near", "v", postgresql_concurrently=True, **settings)
        return project.migrate(*columns, near, *([TextIndex("words", "body")] if settings else []))

    assert "concurrently" not in declare()
    first = one(db, "SELECT version_num FROM alembic_version")
    db.execute("""INSERT INTO "Items" VALUES (1, '{1,2,3}', 'tea')""")
    assert declare(metric="l2").count("autocommit_block") == 2
    states = "SELECT name, metric, state, rows FROM pgvec.indexes ORDER BY 1"
    upgraded = [("near", "l2", "ready", 1), ("words", None, "ready", 1)]
    assert db.execute(states).fetchall() == upgraded
    command.downgrade(project.config, "-1")
    assert db.execute(states).fetchall() == [("near", "cosine", "ready", 1)]

    statements = project.offline(command.upgrade, f"{first}:head")
    with refused("25001", "inside a transaction"), db.transaction():
        for statement in statements:
            if statement not in ("BEGIN", "COMMIT"):
                db.execute(statement)
    for statement in statements:
        db.execute(statement)
    assert db.execute(states).fetchall() == upgraded


@pytest.fixture
def create(url, db):
    """Runs `op.create_pgvec_index` concurrently on `items`, which has 50 rows."""
    db.execute("CREATE TABLE items (id int PRIMARY KEY, v real[])")
    db.execute("INSERT INTO items SELECT g, ARRAY[g, 1] FROM generate_series(1, 50) g")

    def run(driver="psycopg", **settings):
        with engine_for(url, driver) as engine, engine.connect() as connection:
            context = MigrationContext.configure(connection)
            with context.begin_transaction(), context.autocommit_block():
                Operations(context).create_pgvec_index("near", "items", "v", postgresql_concurrently=True, **settings)

    return run


def hold_up_the_build(db, holder):
    """Stops any build at its end, where it stores a segment, until `holder` commits. Returns a wait for the builder."""
    holder.execute("BEGIN; LOCK pgvec._chunks IN SHARE MODE")
    waiting = "SELECT min(pid) FROM pg_locks WHERE relation = 'pgvec._chunks'::regclass AND NOT granted"
    return lambda: until(lambda: one(db, waiting))


def test_a_writer_gets_through_during_a_concurrent_build(create, db, connect):
    with ThreadPoolExecutor() as pool, connect() as holder:
        builder = hold_up_the_build(db, holder)
        build = pool.submit(create, metric="l2")
        builder()
        db.execute("SET lock_timeout = '20s'")
        db.execute("INSERT INTO items VALUES (0, '{0,1}'); DELETE FROM items WHERE id = 1")
        db.execute("UPDATE items SET v = '{0.5,1}' WHERE id = 50")
        nearest = "SELECT array_agg(id) FROM pgvec.search('near', '[0,1]', k => 3)"
        assert one(db, nearest) == [0, 50, 2]
        assert not build.done()
    build.result()
    assert one(db, "SELECT state FROM pgvec.indexes") == "ready"
    assert one(db, nearest) == [0, 50, 2]
    assert db.execute("SELECT * FROM pgvec.check('near')").fetchall() == []


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_failed_concurrent_build_leaves_nothing(create, db, driver):
    db.execute("INSERT INTO items VALUES (51, '{1,NaN}')")
    with pytest.raises(exc.DataError, match="51"):
        create(driver)
    assert one(db, "SELECT count(*) FROM pg_trigger WHERE tgrelid = 'items'::regclass") == 0
    db.execute("DELETE FROM items WHERE id = 51")
    create(driver)
    with pytest.raises(exc.DBAPIError, match="already exists"):
        create(driver)
    assert one(db, "SELECT state FROM pgvec.indexes") == "ready"


def test_a_concurrent_build_that_loses_its_connection_can_be_finished(create, db, connect):
    with ThreadPoolExecutor() as pool, connect() as holder:
        builder = hold_up_the_build(db, holder)
        build = pool.submit(create)
        db.execute("SELECT pg_terminate_backend(%s)", [builder()])
        with pytest.raises(exc.SQLAlchemyError) as caught:
            build.result()
    assert "The index near is left unbuilt" in "".join(traceback.format_exception(caught.value))
    assert one(db, "SELECT state FROM pgvec.indexes") == "unbuilt"
    create(if_not_exists=True)
    assert one(db, "SELECT state FROM pgvec.indexes") == "ready"


def test_a_declared_index_is_created_concurrently_only_outside_a_transaction(url, db):
    index = VectorIndex("near", "v", postgresql_concurrently=True)
    table = Table("items", MetaData(), Column("id", Integer, primary_key=True), Column("v", Vector(2)), index)
    with engine_for(url) as engine:
        with engine.begin() as connection:
            table.create(connection)
            connection.execute(table.insert(), {"v": [1, 2]})
            index.drop(connection)
        with pytest.raises(exc.DBAPIError, match="autocommit_block") as caught, engine.begin() as connection:
            index.create(connection)
        assert isinstance(caught.value.orig, psycopg.errors.ActiveSqlTransaction)
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            index.create(connection)
            index.create(connection, checkfirst=True)
    assert db.execute("SELECT state, rows FROM pgvec.indexes").fetchall() == [("ready", 1)]
