"""Autogenerate, upgrade and downgrade through Alembic's own commands."""

import io

import pytest
from alembic import command
from alembic.config import Config
from pgvector.sqlalchemy import VECTOR
from sqlalchemy import BigInteger, Column, Integer, MetaData, Table, Text, exc

from pgvec_py.alembic import DEFAULTS
from pgvec_py.sqlalchemy import TextIndex, Vector, VectorIndex
from tests.helpers.orm_schema import engine_for

ENV = """
from alembic import context
import pgvec_py.alembic

options = dict(context.config.attributes)
engine = options.pop("engine")
if context.is_offline_mode():
    context.configure(dialect_name="postgresql", dialect_opts={"paramstyle": "named"})
    context.run_migrations()
else:
    with engine.begin() as connection:
        context.configure(connection, include_schemas=True, **options)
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
