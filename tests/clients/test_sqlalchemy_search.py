"""`nearest` and `neighbors` against brute force over what an ordinary SELECT matches."""

import asyncio
import datetime
import uuid
from decimal import Decimal

import numpy as np
import pytest
from sqlalchemy import (
    Column,
    Float,
    Integer,
    MetaData,
    String,
    Table,
    TypeDecorator,
    and_,
    bindparam,
    event,
    exc,
    func,
    insert,
    or_,
    select,
    text,
    true,
    tuple_,
    type_coerce,
    union_all,
    update,
)
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import aliased, contains_eager, joinedload, selectinload, subqueryload, with_loader_criteria

from pgvec_py.sqlalchemy import nearest, neighbors
from tests.helpers.orm_schema import (
    QUERY,
    ROWS,
    VECTORS,
    Book,
    Chunk,
    Colour,
    Tag,
    best,
    driver_url,
    fill,
    filled_session,
    ids_of,
)

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")


@pytest.fixture
def session(url):
    with filled_session(url) as session:
        yield session


class Lowered(TypeDecorator):
    impl = String
    cache_ok = True

    def bind_expression(self, value):
        return func.lower(value)


def conditions():
    early = select(Book.id).where(Book.id < 2).cte()
    return [
        Chunk.tenant == 7,
        Chunk.tenant > 7.5,
        Chunk.tenant % 5 == 1,
        Chunk.tenant.between(2, 3),
        Chunk.tenant.in_([1, 2]),
        Chunk.tenant.in_([]),
        Chunk.tenant.not_in([]),
        Chunk.tenant.not_in([0, 1, 2, 3, 4, 5, 6]),
        Chunk.tenant.in_([1, Chunk.book_id]),
        Chunk.note.not_in(["y", None]),
        tuple_(Chunk.tenant, Chunk.body).in_([(1, "it's 100%"), (2, "a\\b $1")]),
        Chunk.body == "it's 100%",
        Chunk.body == "it's 100%'); DROP TABLE tags; --",
        Chunk.body.in_(["a\\b $1", "NULL", 'q",{']),
        Chunk.body.contains("100%", autoescape=True),
        Chunk.body.ilike("PLAIN%"),
        Chunk.body.regexp_match(r"\$\d"),
        type_coerce(Chunk.body, Lowered) == "PLAIN :WORD",
        type_coerce(Chunk.body, Lowered).in_(["PLAIN :WORD"]),
        Chunk.colour == Colour.green,
        Chunk.colour.in_([Colour.red]),
        Chunk.day >= datetime.date(2024, 7, 1),
        Chunk.day.in_([datetime.date(2024, 1, 5)]),
        Chunk.price > Decimal("1.75"),
        Chunk.token == uuid.UUID(int=5),
        Chunk.token.in_([uuid.UUID(int=5), uuid.UUID(int=6)]),
        Chunk.note.is_not(None),
        Chunk.extra["n"].as_integer() == 3,
        Chunk.extra["list"][1].as_integer() == 4,
        Chunk.extra[("list", 0)].astext == "1",
        Chunk.extra.contains({"n": 2}),
        Chunk.extra.has_key("missing"),
        Chunk.labels == ["a1", 'q",{'],
        or_(Chunk.tenant == 1, and_(Chunk.tenant == 2, Chunk.note.is_(None))),
        Chunk.tags.any(Tag.name == "a"),
        Chunk.book.has(Book.title.in_(["book 3"])),
        Chunk.book_id.in_(select(early.c.id)),
        Chunk.embedding.l2_distance(VECTORS[3]) < 3.0,
        text("tenant = :t OR body LIKE 'it''s%' AND tenant = 2").bindparams(t=4),
    ]


def check_conditions(session):
    for condition in conditions():
        matching = session.scalars(select(Chunk.id).where(condition)).all()
        assert ids_of(session, nearest(Chunk.embedding, QUERY).where(condition)) == best(matching), str(condition)


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_conditions_go_inside_the_search(url, driver):
    with filled_session(url, driver) as session:
        check_conditions(session)


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_asynchronous_drivers(url, driver):
    async def run():
        engine = create_async_engine(driver_url(url, driver))
        try:
            async with AsyncSession(engine) as session:
                await (await session.connection()).run_sync(fill)
                statement = nearest(Chunk.embedding, QUERY, recall=1, options={}).where(Chunk.tenant == 7).limit(3)
                page = (await session.execute(statement)).all()
                page += (await session.execute(statement.after(page[-1]))).all()
                assert [chunk.id for chunk, _ in page] == best(range(7, ROWS, 10), 6)
                assert page[0].Chunk.embedding == VECTORS[page[0].Chunk.id].tolist()
                await session.run_sync(check_conditions)
        finally:
            await engine.dispose()

    asyncio.run(run())


def test_rows_are_instances_with_distances(session):
    rows = session.execute(nearest(Chunk.embedding, QUERY.tolist())).all()
    assert [chunk.id for chunk, _ in rows] == best()
    assert [row.distance for row in rows] == pytest.approx(np.linalg.norm(VECTORS[best()] - QUERY, axis=1), rel=1e-5)


def test_new_values_reuse_the_compiled_statement(session):
    seen = []
    event.listen(session.bind, "after_cursor_execute", lambda *call: seen.append((call[2], call[4].cache_hit.name)))
    rng = np.random.default_rng(2)
    for _ in range(12):
        query, limit, least = rng.normal(size=8), int(rng.integers(0, 30)), int(rng.integers(100))
        tenants = rng.integers(10, size=rng.integers(4)).tolist()
        statement = nearest(Chunk.embedding, query).where(Chunk.tenant.in_(tenants), Chunk.id > least).limit(limit)
        matching = [i for i in range(least + 1, ROWS) if i % 10 in tenants]
        assert ids_of(session, statement) == best(matching, limit, query)
    assert [hit for _, hit in seen[1:]] == ["CACHE_HIT"] * 11
    assert len({sql.partition("\nWHERE")[0] for sql, _ in seen}) == 1


def test_values_given_at_execution(session):
    statement = nearest(Chunk.embedding, bindparam("q")).limit(bindparam("n"))
    statement = statement.where(Chunk.tenant.in_(bindparam("tenants")), Chunk.id > bindparam("least"))
    for tenant in (3, 4):
        found = ids_of(session, statement, q=QUERY, n=tenant, tenants=[tenant], least=9)
        assert found == best(range(10 + tenant, ROWS, 10), tenant)


def test_loader_criteria_go_inside_the_search(session):
    def per_tenant(state):
        tenants = [session.info["tenant"]]
        criteria = with_loader_criteria(Chunk, lambda cls: cls.tenant.in_(tenants), include_aliases=True)
        state.statement = state.statement.options(criteria)

    event.listen(session, "do_orm_execute", per_tenant)
    for tenant in (1, 2):
        session.info["tenant"] = tenant
        expected = best(range(tenant, ROWS, 10))
        assert ids_of(session, nearest(Chunk.embedding, QUERY)) == expected
        assert ids_of(session, nearest(aliased(Chunk).embedding, QUERY)) == expected
        assert session.scalars(select(nearest(Chunk.embedding, QUERY).subquery().c.id)).all() == expected
        pairs = session.execute(neighbors(Chunk.embedding, 2)).all()
        assert len(pairs) == 48 and {i % 10 for pair in pairs for i in pair[:2]} == {tenant}


def test_loader_criteria_of_other_classes(session):
    search = nearest(Chunk.embedding, QUERY).options(with_loader_criteria(Book, Book.id == 3))
    assert ids_of(session, search.join(Chunk.book)) == best(range(3, ROWS, 12))
    assert ids_of(session, search.where(Chunk.book_id.in_(select(Book.id)))) == best(range(3, ROWS, 12))
    assert ids_of(session, search.options(joinedload(Chunk.book))) == best()


def test_joins_go_inside_the_search(session):
    search, of_book = nearest(Chunk.embedding, QUERY), best(range(3, ROWS, 12))
    assert ids_of(session, search.join(Book).where(Book.title == "book 3")) == of_book
    assert ids_of(session, search.where(Chunk.book_id == Book.id, Book.title == "book 3")) == of_book
    assert ids_of(session, search.join(Chunk.book).options(contains_eager(Chunk.book)).filter(Book.id == 3)) == of_book
    assert ids_of(session, search.filter_by(book_id=3)) == of_book
    assert ids_of(session, search.join(Chunk.tags).distinct().limit(7)) == best(range(0, ROWS, 6), 7)
    tag = aliased(Tag)
    untagged = search.outerjoin(tag, Chunk.tags).where(tag.name.is_(None)).limit(40)
    assert ids_of(session, untagged) == best([i for i in range(ROWS) if i % 6], 40)


@pytest.mark.parametrize("loader", [joinedload, selectinload, subqueryload])
def test_eager_loading(session, loader):
    statement = nearest(Chunk.embedding, QUERY).where(Chunk.tenant == 2).options(loader(Chunk.tags), loader(Chunk.book))
    statement = statement.limit(6)
    rows = session.execute(statement).unique().all()
    rows += session.execute(statement.after(rows[-1])).unique().all()
    session.expunge_all()
    loaded = [(chunk.id, chunk.book.id, len(chunk.tags)) for chunk, _ in rows]
    assert loaded == [(i, i % 12, 0 if i % 6 else 2) for i in best(range(2, ROWS, 10), 12)]


@pytest.mark.parametrize("loader", [joinedload, selectinload, subqueryload])
def test_eager_loading_with_no_limit(session, loader):
    rows = session.execute(nearest(Chunk.embedding, QUERY).options(loader(Chunk.tags), loader(Chunk.book))).unique()
    loaded = [(chunk.id, chunk.book.id, len(chunk.tags)) for chunk, _ in rows]
    assert loaded == [(i, i % 12, 0 if i % 6 else 2) for i in best()]


def test_how_many_rows(session):
    search, order = nearest(Chunk.embedding, QUERY), best(k=ROWS)
    radius = float(np.linalg.norm(VECTORS[order[29:31]] - QUERY, axis=1).mean())
    assert ids_of(session, search.limit(1000)) == order
    assert ids_of(session, search.limit(5).offset(20)) == order[20:25]
    assert ids_of(session, search.fetch(15)) == order[:15]
    assert ids_of(session, search.where(search.distance < radius)) == order[:30]
    assert ids_of(session, nearest(Chunk.embedding, QUERY, max_distance=radius)) == order[:30]
    assert ids_of(session, nearest(Chunk.embedding, QUERY, max_distance=radius).limit(4)) == order[:4]
    reordered = nearest(Chunk.embedding, QUERY, k=50).order_by(None).order_by(Chunk.id).limit(3)
    assert ids_of(session, reordered) == sorted(order[:50])[:3]
    with pytest.raises(exc.CompileError, match="too few rows"):
        session.execute(search.where(search.distance > 1))


def test_paging_by_columns_or_by_values(session):
    search = nearest(Chunk.embedding, QUERY).limit(5)
    narrow = search.with_only_columns(Chunk.id, search.distance)
    last = session.execute(narrow).all()[-1]
    assert session.scalars(narrow.after(last)).all() == best()[5:]
    assert ids_of(session, search.after(key=last.id, distance=last.distance)) == best()[5:]
    with pytest.raises(exc.ArgumentError, match="primary key and distance"):
        search.after(session.execute(search.with_only_columns(Chunk.body, search.distance)).first())


def test_search_as_part_of_a_statement(session):
    like_five = select(Chunk.embedding).where(Chunk.id == 5).scalar_subquery()
    assert ids_of(session, nearest(Chunk.embedding, like_five)) == best(query=VECTORS[5])

    def keys(query, k):
        return nearest(Chunk.embedding, query).with_only_columns(Chunk.id).limit(k)

    both = union_all(keys(QUERY, 2), keys(-QUERY, 3))
    assert sorted(session.scalars(both)) == sorted(best(k=2) + best(k=3, query=-QUERY))
    inner = keys(-QUERY, 10).where(Chunk.tenant.in_([1, 2]), Chunk.body != "a\\b $1")
    shortlist = best([i for i in range(ROWS) if i % 10 in (1, 2) and i % 3 != 1], query=-QUERY)
    assert ids_of(session, nearest(Chunk.embedding, QUERY).where(Chunk.id.in_(inner)).limit(4)) == best(shortlist, 4)

    probe = aliased(Chunk)
    each = keys(probe.embedding, 2).where(Chunk.tenant == probe.tenant, Chunk.id != probe.id).lateral()
    rows = session.execute(select(probe.id, each.c.id).join_from(probe, each, true()).where(probe.id < 3)).all()
    assert set(rows) == {(i, j) for i in range(3) for j in best(range(i + 10, ROWS, 10), 2, VECTORS[i])}


def test_search_feeds_other_statements(session):
    search, expected = (
        nearest(Chunk.embedding, QUERY).where(Chunk.tenant.in_([3])).limit(4),
        best(range(3, ROWS, 10), 4),
    )
    keys = search.with_only_columns(Chunk.id)
    assert session.scalar(select(func.count()).select_from(search.subquery())) == 4
    assert ids_of(session, select(aliased(Chunk, search.cte()))) == expected
    assert ids_of(session, select(Chunk).from_statement(search)) == expected
    assert ids_of(session, search.with_for_update(of=Chunk)) == expected
    named = nearest(Chunk.embedding, QUERY).where(Chunk.tenant == bindparam("t")).limit(4)
    assert ids_of(session, named.params(t=3)) == expected
    marked = update(Chunk).where(Chunk.id.in_(keys)).values(note="near").returning(Chunk.id)
    assert set(session.scalars(marked)) == set(expected)
    session.execute(insert(Tag).from_select(["chunk_id", "name"], keys.add_columns(Chunk.note)))
    assert set(session.scalars(select(Tag.chunk_id).where(Tag.name == "near"))) == set(expected)

    copied = search.with_only_columns(Chunk.id + 1000, *Chunk.__table__.c[1:])
    session.execute(insert(Chunk.__table__).from_select(Chunk.__table__.c.keys(), copied))
    assert session.get(Chunk, 1000 + expected[0]).embedding == VECTORS[expected[0]].tolist()


def test_a_view_holds_vectors_and_not_bytes(session, db):
    sql = select(Chunk.embedding).where(Chunk.id == 1).compile(session.bind, compile_kwargs={"literal_binds": True})
    db.execute(f"CREATE VIEW one AS {sql}")
    assert db.execute("SELECT pg_typeof(embedding)::text FROM one").fetchone() == ("real[]",)


def test_sql_with_its_values_written_out_runs(session, db):
    statement = nearest(Chunk.embedding, QUERY).where(Chunk.tenant.in_([1]), Chunk.body != "it's").limit(3)
    sql = str(statement.compile(session.bind, compile_kwargs={"literal_binds": True}))
    assert [row[0] for row in db.execute(sql)] == best(range(1, ROWS, 10), 3)
    assert "pgvec.search(" in str(statement)


def test_neighbors_fill_a_table(session):
    columns = [Column("id", Integer), Column("other", Integer), Column("distance", Float), Column("rank", Integer)]
    similar = Table("similar", MetaData(), *columns)
    similar.create(session.connection())
    pairs = neighbors(Chunk.embedding, 2, source=Chunk.id < 30, same=[Chunk.tenant]).where(Chunk.book_id != 1)
    session.execute(insert(similar).from_select(similar.c.keys(), pairs))
    eligible = [i for i in range(ROWS) if i % 12 != 1]
    expected = {
        (i, j, rank)
        for i in eligible
        if i < 30
        for rank, j in enumerate(best([j for j in eligible if j != i and j % 10 == i % 10], 2, VECTORS[i]), 1)
    }
    assert set(session.execute(select(*similar.c["id", "other", "rank"]))) == expected


def test_neighbors_as_instances(session):
    other = aliased(Chunk)
    pairs = neighbors(Chunk.embedding, 1).where(Chunk.tenant == 4).join_neighbor(other).with_only_columns(Chunk, other)
    group = range(4, ROWS, 10)
    assert [(a.id, b.id) for a, b in session.execute(pairs)] == [(i, best(group, 2, VECTORS[i])[1]) for i in group]


def test_mistakes_are_named(session):
    with pytest.raises(exc.ArgumentError, match="expected a column"):
        nearest("embedding", QUERY)
    with pytest.raises(exc.InvalidRequestError, match="typo"):
        nearest(Chunk.embedding, QUERY).filter_by(typo=1)
    with pytest.raises(exc.ArgumentError, match="is None"):
        nearest(Chunk.embedding, None)
    with pytest.raises(exc.StatementError, match=r"expected a vector, got ndarray of shape \(2, 8\)"):
        session.execute(nearest(Chunk.embedding, VECTORS[:2]))
    with pytest.raises(exc.DBAPIError, match="dimensions"):
        session.execute(nearest(Chunk.embedding, [1, 2]))
