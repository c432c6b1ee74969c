"""`filter_columns` from psycopg, SQLAlchemy and the command line, and the form of SQLAlchemy's filters."""

import re

import pytest
from sqlalchemy import Column, Integer, MetaData, Table, Text, event, exc, func, insert, select, text
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import DeclarativeBase, Mapped, aliased, mapped_column

from pgvec_py import psycopg as pgvec
from pgvec_py.client.filter_columns import are_same, names_in
from pgvec_py.sqlalchemy import TextIndex, Vector, VectorIndex, nearest
from tests.helpers.loading import load  # noqa: F401
from tests.helpers.orm_schema import QUERY, VECTORS, Chunk, best, engine_for, filled_session, ids_of

ODD_KEYS = ["plain", "it's", "a\\b", "$1", "100%", "%(x)s", ":word", "') OR true --", 'é"$$']


def same(db, table, ours, theirs):
    return are_same(table, ours, theirs, lambda statement: db.execute(statement).fetchone()[0])


def kept(db):
    return dict(db.execute("SELECT name::text, filter_columns FROM pgvec.indexes").fetchall())


def last_filter(connection, statement):
    """Runs a search, and returns its rows and the text that its `filter` argument comes to."""
    sent = []
    event.listen(connection, "before_cursor_execute", lambda *call: sent.append(call[2:4]), once=True)
    rows = connection.execute(statement).all()
    sql, values = sent[0]
    argument = re.search(r"filter => (.*?)(, params => |\)\) AS anon)", sql)[1]
    return rows, connection.exec_driver_sql(f"SELECT {argument}", values).scalar()


def test_lists_are_compared_by_meaning(db):
    db.execute('CREATE TABLE t (a int, "B c" varchar, m jsonb) PARTITION BY LIST (a)')
    assert same(db, "t", ['"a"', "m->>'k' -- why", 'LOWER("B c")'], ["a", "(m ->> 'k'::text)", 'lower("B c"::text)'])
    assert not same(db, "t", ["m->>'k'"], ["m->>'K'"])
    assert not same(db, "t", ["a", "m"], ["m", "a"])
    assert not same(db, "t", ["a"], [])
    assert names_in(["""("B ""c" || 'it''s a'::text)""", "m"]) == {'B "c', "text", "m"}


def test_from_psycopg(db):
    db.execute("CREATE TABLE t (id int PRIMARY KEY, shop int, m jsonb, v real[])")
    pgvec.create_index(db, "t", "v", name="kept", filter_columns=("shop", "m->>'a,\"b'"))
    pgvec.create_index(db, "t", "v", name="without", filter_columns=[])
    assert same(db, "t", ["shop", "m->>'a,\"b'"], kept(db)["kept"]) and kept(db)["without"] is None
    with pytest.raises(TypeError, match="expected a list"):
        pgvec.create_index(db, "t", "v", filter_columns="shop")


def test_each_way_to_declare_one(url, db):
    class Base(DeclarativeBase):
        pass

    class Item(Base):
        __tablename__ = "items"
        id: Mapped[int] = mapped_column(primary_key=True)
        shop: Mapped[int] = mapped_column("Shop 100%")
        order: Mapped[int]
        body: Mapped[str]
        m = mapped_column(JSONB)
        v = mapped_column(Vector(3))
        __table_args__ = (VectorIndex("near", "v", filter_columns=[shop, "order", m["a\\'%"].astext]),)

    TextIndex("words", Item.body, filter_columns=[Item.shop, Item.order % 7, text("m->>'b'"), "length(body)"])
    with engine_for(url) as engine:
        Base.metadata.create_all(engine)
    assert same(db, "items", ['"Shop 100%"', '"order"', "m->>'a\\''%'"], kept(db)["near"])
    assert same(db, "items", ['"Shop 100%"', '"order" % 7', "m->>'b'", "length(body)"], kept(db)["words"])


def test_what_is_no_filter_column_is_refused():
    table = Table("t", MetaData(), Column("tenant", Integer), Column("v", Vector(3)))
    with pytest.raises(TypeError, match="expected a list"):
        VectorIndex("near", "v", filter_columns="tenant")
    with pytest.raises(exc.ArgumentError, match="not 7"):
        VectorIndex("near", "v", filter_columns=[7])
    with pytest.raises(exc.ArgumentError, match="is not in table 't'"):
        VectorIndex("near", table.c.v, filter_columns=[Chunk.tenant]).settings_for(table)


def test_a_filter_leaves_its_columns_bare(url):
    forms = {
        "chunks.tenant = $1::INTEGER": Chunk.tenant == 3,
        "chunks.tenant = ANY ($1::INTEGER[])": Chunk.tenant.in_([1, 2]),
        "chunks.tenant BETWEEN $1::INTEGER AND $2::INTEGER": Chunk.tenant.between(1, 2),
        "chunks.body != $1::VARCHAR OR chunks.note IS NULL": (Chunk.body != "a") | Chunk.note.is_(None),
        "chunks.labels && $1::VARCHAR[]": Chunk.labels.bool_op("&&")(["a1"]),
        "(chunks.extra ->> 'n'::TEXT) = $1::VARCHAR": Chunk.extra["n"].astext == "3",
    }
    with filled_session(url) as session:
        for form, condition in forms.items():
            assert last_filter(session.connection(), nearest(Chunk.embedding, QUERY).where(condition))[1] == form
            passing = session.scalars(select(Chunk.id).where(condition)).all()
            assert ids_of(session, nearest(Chunk.embedding, QUERY).where(condition)) == best(passing)


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_filter_spells_an_expression_as_the_index_does(url, db, driver):
    columns = Column("id", Integer, primary_key=True), Column("note", Text), Column("m", JSONB), Column("v", Vector(8))
    table = Table("t", MetaData(), *columns)
    rows = [{"id": i, "note": None, "m": {key: [i % (n + 2)] for n, key in enumerate(ODD_KEYS)}} for i in range(40)]

    def expressions(key, number):
        inside = table.c.m[key][0].as_integer(), table.c.m[(key if key.isalpha() else "plain", 0)].as_integer()
        return [*inside, func.length(func.coalesce(table.c.note, key), type_=Integer) % number]

    with engine_for(url, driver) as engine, engine.connect() as connection:
        table.create(connection)
        connection.execute(insert(table), [{**row, "v": VECTORS[row["id"]]} for row in rows])
        connection.exec_driver_sql("SELECT pgvec.create_index('t', 'v', metric => 'l2', name => 'near')")
        connection.commit()
        VectorIndex("near", table.c.v, filter_columns=expressions("plain", 2))
        for number, key in enumerate(ODD_KEYS, 2):  # all but the first are found in SQLAlchemy's cache
            for expression in expressions(key, -number):
                found, spelled = last_filter(connection, nearest(table.c.v, QUERY).where(expression == 1))
                assert [row.id for row in found] == best(connection.scalars(select(table.c.id).where(expression == 1)))
                index = VectorIndex("other", "v", filter_columns=[expression])
                index.table = table
                assert same(db, "t", index.settings_for(table)["filter_columns"], [spelled.rpartition(" = $")[0]])


def test_groups_by_a_json_key(url):
    with filled_session(url) as session:
        search = nearest(Chunk.embedding, QUERY).group_by(Chunk.extra["n"].astext).limit(7)
        firsts = [best(range(n, len(VECTORS), 7), 1)[0] for n in range(7)]
        assert ids_of(session, search) == best(firsts)


def test_from_the_command_line(load, db):  # noqa: F811
    content = 'id,Shop Name,embedding\n1,a,"[1,2]"\n'
    options = "--upsert", "--filter-column", "Shop Name", "--filter-column", "LENGTH(shop_name)+1"
    for _ in range(2):
        load("rows.csv", content, *options, index=True)
    (columns,) = kept(db).values()
    assert same(db, "items", ["shop_name", "length(shop_name) + 1"], columns)
    load("rows.csv", content, "--upsert", "--filter-column", "id", "--index-name", "second", index=True)
    assert kept(db)["second"] == ["id"]


def test_searches_of_a_table_or_of_a_new_alias_share_a_compiled_statement(url):
    with filled_session(url) as session:
        for entity in (lambda: Chunk, lambda: aliased(Chunk)):
            cache = {}
            for tenant in range(3):
                chunk = entity()
                search = nearest(chunk.embedding, VECTORS[tenant]).where(chunk.tenant == tenant).limit(3)
                found = [hit.id for hit in session.scalars(search, execution_options={"compiled_cache": cache})]
                assert found == best(range(tenant, len(VECTORS), 10), 3, VECTORS[tenant])
            assert len(cache) == 1
