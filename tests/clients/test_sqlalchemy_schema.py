"""The column type, the indexes, and tables with unusual keys and names."""

import asyncio
import datetime
import subprocess
import sys
import uuid

import numpy as np
import pgvector.asyncpg
import pgvector.psycopg
import pgvector.psycopg2
import pytest
from pgvector.sqlalchemy import HALFVEC, VECTOR
from sqlalchemy import (
    Column,
    Date,
    DateTime,
    ForeignKey,
    Integer,
    MetaData,
    String,
    Table,
    Uuid,
    event,
    exc,
    select,
    text,
)
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from pgvec_py.sqlalchemy import Vector, VectorIndex, hybrid, mean, nearest, neighbors, search_text
from tests.helpers.orm_schema import QUERY, VECTORS, Base, Chunk, best, driver_url, engine_for, filled_session, ids_of

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")


@pytest.fixture
def engine(url):
    with engine_for(url) as engine:
        yield engine


def vector_table(*items, name="items", column=None, **options):
    items = items or [Column("id", Integer, primary_key=True)]
    index = VectorIndex(f"{name} near", "v", metric="l2", method="flat")
    return Table(name, MetaData(), *items, Column("v", column or Vector(8)), index, **options)


def test_clients_import_no_compiler_and_leave_numpy_arrays_unclaimed():
    code = """
import sys, numpy, psycopg, pytest
import pgvec_py.alembic, pgvec_py.langchain, pgvec_py.psycopg, pgvec_py.sqlalchemy
assert not {"numba", "llvmlite"} & set(sys.modules)
with pytest.raises(psycopg.ProgrammingError):
    psycopg.adapters.get_dumper(numpy.ndarray, psycopg.adapt.PyFormat.AUTO)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def round_trip(connection):
    table = vector_table(schema="elsewhere")
    table.create(connection)
    strided, big_endian = np.repeat(VECTORS[2], 2)[::2], VECTORS[3].astype(">f8")
    values = [VECTORS[0], VECTORS[1].tolist(), strided, big_endian, pgvector.Vector(VECTORS[4]), None]
    connection.execute(table.insert(), [{"id": i, "v": value} for i, value in enumerate(values)])
    assert connection.scalars(select(table.c.v).order_by(table.c.id)).all() == [*VECTORS[:5].tolist(), None]
    assert connection.scalars(nearest(table.c.v, QUERY)).all() == best(range(5))
    textual = text("SELECT v FROM elsewhere.items WHERE id = 1").columns(table.c.v)
    assert connection.scalar(textual) == pytest.approx(VECTORS[1])
    reflected = Table("items", MetaData(), schema="elsewhere", autoload_with=connection)
    assert connection.scalars(nearest(reflected.c.v, QUERY, index="items near")).all() == best(range(5))


@pytest.mark.parametrize("codecs", [False, True])
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "asyncpg"])
def test_every_driver_works_with_or_without_pgvectors_codecs(url, db, driver, codecs):
    db.execute("CREATE SCHEMA elsewhere; CREATE EXTENSION vector")

    async def run():
        engine = create_async_engine(driver_url(url, driver))
        if codecs:
            event.listen(engine.sync_engine, "connect", lambda c, _: c.run_async(pgvector.asyncpg.register_vector))
        async with engine.begin() as connection:
            await connection.run_sync(round_trip)
        await engine.dispose()

    if driver == "asyncpg":
        return asyncio.run(run())
    with engine_for(url, driver) as engine:
        if codecs:
            event.listen(engine, "connect", lambda c, _: getattr(pgvector, driver).register_vector(c))
        with engine.begin() as connection:
            round_trip(connection)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([1, 2], "expected 8 dimensions, not 2"),
        ([np.nan] * 8, "NaN"),
        ([None] * 8, "only real numbers"),
        ("a", "got str"),
    ],
)
def test_bad_vectors_are_refused_without_an_index(engine, value, message):
    table = Table("bare", MetaData(), Column("v", Vector(8)))
    table.create(engine)
    with engine.connect() as connection, pytest.raises(exc.StatementError, match=message):
        connection.execute(table.insert(), {"v": value})


def test_distances_and_updates(url):
    with filled_session(url) as session:
        v, column = VECTORS[5], Chunk.embedding
        names = ("l2_distance", "cosine_distance", "l1_distance", "max_inner_product")
        row = select(*(getattr(column, name)(QUERY) for name in names), column.norm(), column.dims(), column[1])
        norm = np.linalg.norm
        expected = (
            norm(v - QUERY),
            1 - v @ QUERY / norm(v) / norm(QUERY),
            norm(v - QUERY, 1),
            -v @ QUERY,
            norm(v),
            8,
            v[0],
        )
        assert tuple(session.execute(row.where(Chunk.id == 5)).one()) == pytest.approx(expected, rel=1e-5)
        assert session.scalar(select(column.l2_normalize()).where(column == v)) == pytest.approx(v / norm(v), rel=1e-5)
        assert session.scalar(select(mean(column))) == pytest.approx(VECTORS.mean(axis=0), abs=1e-5)

        chunk = session.get(Chunk, 5)
        chunk.embedding = v.copy()
        assert not session.is_modified(chunk)
        chunk.embedding = QUERY
        assert ids_of(session, nearest(column, QUERY).limit(1)) == [5]


def test_indexes_come_and_go_with_their_tables(engine, db):
    def indexes():
        return db.execute("SELECT schema::text, name::text, metric, dims FROM pgvec.indexes ORDER BY 1, 2").fetchall()

    for _ in range(2):
        Base.metadata.create_all(engine)
    assert indexes() == [("public", "chunks_vec", "l2", 8)]
    Base.metadata.drop_all(engine)
    assert indexes() == []

    db.execute("CREATE SCHEMA copied")
    table = vector_table().to_metadata(MetaData(), schema="copied")
    table.create(engine)
    late = VectorIndex("late", table.c.v, recall=0.9, method="hnsw", options={"m": 8})
    with engine.begin() as connection:
        late.create(connection)
        late.create(connection, checkfirst=True)
    assert indexes() == [("copied", "items near", "l2", 8), ("copied", "late", "cosine", 8)]
    with pytest.raises(exc.ArgumentError, match="choose one with index="):
        nearest(table.c.v, QUERY)
    with engine.begin() as connection:
        late.drop(connection)
        late.drop(connection, checkfirst=True)
    assert len(indexes()) == 1
    with pytest.raises(exc.ArgumentError, match="no column 'typo'"):
        Table("t", MetaData(), VectorIndex("i", "typo"))


KEYS = {
    "uuid": ([Uuid], lambda i: (uuid.uuid5(uuid.NAMESPACE_OID, str(i)),)),
    "text": ([String(20, collation="und-x-icu")], lambda i: ("aBcD é'"[i % 7] + str(i),)),
    "date": ([Date], lambda i: (datetime.date(2024, 1, 1) + datetime.timedelta(i),)),
    "time": ([DateTime(timezone=True)], lambda i: (datetime.datetime(2024, 1, 1, 0, i, tzinfo=datetime.UTC),)),
    "composite": ([Integer, String], lambda i: (i % 12, f'a "{i}", b')),
}


@pytest.mark.parametrize("kind", KEYS)
def test_any_key_pages_through_ties(engine, kind):
    types, key = KEYS[kind]
    table = vector_table(*(Column(f"k{i}", t, primary_key=True) for i, t in enumerate(types)), Column("n", Integer))
    with engine.begin() as connection:
        connection.execute(text("SET TimeZone = 'Asia/Tokyo'"))
        table.create(connection)
        connection.execute(table.insert().values([(*key(i), i, VECTORS[i % 4]) for i in range(40)]))
        search = nearest(table.c.v, QUERY).where(table.c.n >= 4).limit(7)
        rows = connection.execute(search).all()
        for _ in range(6):
            rows += connection.execute(search.after(rows[-1])).all()
        assert sorted(row.n for row in rows) == list(range(4, 40))
        assert [row.n % 4 for row in rows] == np.repeat(best(range(4)), 9).tolist()
        page = connection.execute(search.distinct()).all()
        assert len(page) == 7
        if kind == "uuid":
            assert page + connection.execute(search.distinct().after(page[-1])).all() == rows[:14]
        else:
            with pytest.raises(exc.CompileError, match="tied rows would repeat"):
                connection.execute(search.distinct().after(page[-1]))
        twins = connection.execute(neighbors(table.c.v, 1).where(table.c.n.in_([1, 5]))).all()
        assert {tuple(row[:-2]) for row in twins} == {key(1) + key(5), key(5) + key(1)}


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
@pytest.mark.parametrize("translated", [False, True])
def test_awkward_names(url, db, driver, translated):
    db.execute("""CREATE SCHEMA "Ten.ant's $$" """)
    schema, columns = "Ten.ant's $$", [Column("Id", Integer, primary_key=True), Column("select 50%", Integer, key="n")]
    table = vector_table(*columns, name='My "100%" it\'s\\', schema=None if translated else schema)
    options = {"schema_translate_map": {None: schema}} if translated else {}
    with engine_for(url, driver, execution_options=options) as engine, engine.begin() as connection:
        table.create(connection)
        connection.execute(table.insert().values([(i, i % 2, VECTORS[i]) for i in range(40)]))
        assert connection.scalars(nearest(table.c.v, QUERY).where(table.c.n == 1)).all() == best(range(1, 40, 2))
        alias = table.alias()
        assert connection.scalars(nearest(alias.c.v, QUERY).where(alias.c.n == 0)).all() == best(range(0, 40, 2))


def test_a_search_finds_the_index_of_its_own_column(engine, db):
    name = "workspace_0123456789abcdef0123456789abcdef_0123456789_chunks"
    db.execute(f"CREATE TABLE {name} (id int PRIMARY KEY, of_title real[], of_body real[], title text, body text)")
    rows = "(1, '{1,0}', '{0,1}', 'cat', 'fish'), (2, '{0,1}', '{1,0}', 'fish', 'cat')"
    db.execute(f"INSERT INTO {name} VALUES {rows}")
    for column, method in (("of_title", "flat"), ("of_body", "flat"), ("title", "bm25")):
        db.execute("SELECT pgvec.create_index(%s, %s, method => %s)", [name, column, method])
    db.execute("SELECT pgvec.create_index(%s, 'body', method => 'bm25', name => 'any_name')", [name])
    table = Table(name, MetaData(), autoload_with=engine)
    with engine.connect() as connection:
        assert connection.scalar(nearest(table.c.of_title, [1, 0])) == 1
        assert connection.scalar(nearest(table.c.of_body, [1, 0])) == 2
        assert connection.scalar(search_text(table.c.title, "fish")) == 2
        assert connection.scalar(search_text(table.c.body, "fish")) == 1
        assert connection.scalar(hybrid(table.c.of_title, [1, 0], table.c.body, "fish")) == 1


def test_a_named_index_of_another_column_or_table_is_refused(engine, db):
    table = vector_table(Column("id", Integer, primary_key=True), Column("w", Vector(8)))
    table.create(engine)
    db.execute("CREATE TABLE others (id int PRIMARY KEY, v real[])")
    others = Table("others", MetaData(), autoload_with=engine)
    with engine.begin() as connection:
        for each in (table, others):
            connection.execute(each.insert(), {"id": 1, "v": QUERY.tolist()})
    declared = VectorIndex("items near", others.c.v)
    for statement in (nearest(table.c.w, QUERY, index="items near"), nearest(others.c.v, QUERY), neighbors(others.c.v)):
        with engine.connect() as connection, pytest.raises(exc.DBAPIError, match="items near is not on column"):
            connection.execute(statement)
    with engine.begin() as connection, pytest.raises(exc.DBAPIError, match="is not on column"):
        declared.drop(connection)
    with engine.begin() as connection:
        declared.drop(connection, checkfirst=True)
    assert db.execute("SELECT name::text FROM pgvec.indexes").fetchall() == [("items near",)]


def test_the_index_is_that_of_the_table_that_search_path_finds(engine, db):
    db.execute("CREATE SCHEMA early; CREATE SCHEMA late")
    decoy = Table("decoy", MetaData(), Column("id", Integer, primary_key=True), Column("v", Vector(8)), schema="early")
    VectorIndex("items near", decoy.c.v)
    with engine.begin() as connection:
        decoy.create(connection)
        vector_table(schema="late").create(connection)
        connection.execute(text("SET LOCAL search_path = early, late"))
        table = vector_table()
        connection.execute(table.insert(), [{"id": i, "v": VECTORS[i]} for i in range(40)])
        assert connection.scalars(nearest(table.c.v, QUERY)).all() == best(range(40))


@pytest.mark.parametrize("column", [VECTOR(8), HALFVEC(8)])
def test_a_column_typed_by_pgvector_python(engine, db, column):
    db.execute("CREATE EXTENSION vector")
    table = vector_table(column=column)
    with engine.begin() as connection:
        table.create(connection)
        connection.execute(table.insert(), [{"id": i, "v": VECTORS[i]} for i in range(40)])
        rows = connection.execute(nearest(table.c.v, QUERY).add_columns(table.c.v.l2_distance(QUERY))).all()
    assert [row.id for row in rows] == best(range(40))
    assert [row.distance for row in rows] == pytest.approx([row[-1] for row in rows], rel=1e-2)


def test_inheritance(engine):
    class Model(DeclarativeBase):
        pass

    class Item(Model):
        __tablename__ = "items"
        id: Mapped[int] = mapped_column("item_id", primary_key=True)
        kind: Mapped[str]
        vector = mapped_column("v", Vector(8))
        __table_args__ = (VectorIndex("items_vec", vector, metric="l2"),)
        __mapper_args__ = {"polymorphic_on": "kind", "polymorphic_identity": "item"}

    class Single(Item):
        __mapper_args__ = {"polymorphic_identity": "single"}

    class Joined(Item):
        __tablename__ = "joined"
        id: Mapped[int] = mapped_column("item_id", ForeignKey("items.item_id"), primary_key=True)
        __mapper_args__ = {"polymorphic_identity": "joined"}

    Model.metadata.create_all(engine)
    with Session(engine) as session:
        session.add_all((Item, Single, Joined)[i % 3](id=i, vector=VECTORS[i]) for i in range(60))
        for mapped, ids in ((Item, range(60)), (Single, range(1, 60, 3)), (Joined, range(2, 60, 3))):
            search = nearest(mapped.vector, QUERY).limit(5)
            page = session.execute(search).all()
            assert [item.id for item, _ in page] + ids_of(session, search.after(page[-1])) == best(ids)
