"""`.group_by()` on a search finds the best rows of the best groups, unless the statement aggregates."""

import pytest
from sqlalchemy import bindparam, exc, func, select
from sqlalchemy.orm import aliased, joinedload, selectinload, subqueryload

from pgvec_py.sqlalchemy import hybrid, nearest, search_text
from tests.helpers.orm_schema import QUERY, ROWS, Book, Chunk, Tag, best, filled_session, ids_of

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")


@pytest.fixture
def session(url, request):
    with filled_session(url, getattr(request, "param", "psycopg")) as session:
        yield session


def first_of_groups(ranked, group_of, k, per_group=1):
    groups = {}
    for i in ranked:
        groups.setdefault(group_of(i), []).append(i)
    kept = {i for group in list(groups.values())[:k] for i in group[:per_group]}
    return [i for i in ranked if i in kept]


def by_book(k, per_group=1, among=range(ROWS)):
    return first_of_groups(best(among, ROWS), lambda i: i % 12, k, per_group)


@pytest.mark.parametrize("session", ["psycopg", "psycopg2"], indirect=True)
def test_the_limit_counts_groups(session):
    search = nearest(Chunk.embedding, QUERY)
    assert ids_of(session, search.group_by(Chunk.book_id)) == by_book(10)
    for k, per_group in ((5, 3), (2, 4), (0, 2)):  # the later ones come from the cache
        expected = by_book(k, per_group)
        grouped = search.group_by(Chunk.book_id, per_group=per_group)
        assert ids_of(session, grouped.limit(k)) == ids_of(session, grouped.limit(9).fetch(k)) == expected
        assert ids_of(session, search.limit(k).group_by("book_id", per_group=per_group)) == expected
        assert ids_of(session, grouped.limit(bindparam("n")), n=k) == expected
    assert ids_of(session, search.group_by(Chunk.book_id).limit(5).group_by(None)) == best(k=5)
    with_k = nearest(Chunk.embedding, QUERY, k=4).group_by(Chunk.book_id, per_group=2)
    assert ids_of(session, with_k) == by_book(4, 2)
    assert ids_of(session, with_k.limit(3).offset(1)) == by_book(4, 2)[1:4]


def test_terms_conditions_and_loaders(session):
    search = nearest(Chunk.embedding, QUERY).limit(4)
    ranked = best(k=ROWS)
    title = select(Book.title).where(Book.id == Chunk.book_id).scalar_subquery()
    for terms, group_of in (
        ([Chunk.extra["n"].astext], lambda i: i % 7),
        ([Chunk.id % 5], lambda i: i % 5),
        ([Chunk.id % 9], lambda i: i % 9),
        ([Chunk.colour, Chunk.note], lambda i: (i % 3, i % 4 == 0)),
        ([Chunk.tenant > 4], lambda i: i % 10 > 4),
        ([title], lambda i: i % 12),
    ):
        statement = search.where(Chunk.id > 20).group_by(*terms, per_group=2)
        assert ids_of(session, statement) == first_of_groups([i for i in ranked if i > 20], group_of, 4, 2)

    grouped = search.group_by(Chunk.book_id, per_group=2)
    assert ids_of(session, grouped.join(Tag)) == by_book(4, 2, range(0, ROWS, 6))
    assert session.scalars(select(grouped.with_only_columns(Chunk.id).subquery())).all() == by_book(4, 2)
    other = aliased(Chunk)
    assert ids_of(session, nearest(other.embedding, QUERY).group_by(other.book_id).limit(4)) == by_book(4)
    table = Chunk.__table__.c
    assert session.scalars(nearest(table.embedding, QUERY).group_by(table.book_id).limit(4)).all() == by_book(4)
    for loader in (joinedload, selectinload, subqueryload):
        session.expunge_all()
        chunks = session.scalars(search.group_by(Chunk.book_id, per_group=9).options(loader(Chunk.tags))).unique()
        assert [(one.id, len(one.tags)) for one in chunks] == [(i, 2 * (i % 6 == 0)) for i in by_book(4, 9)]


def test_text_and_hybrid(session):
    session.execute(select(func.pgvec.create_index("chunks", "body", "bm25")))
    for search in (search_text(Chunk.body, "plain"), hybrid(Chunk.embedding, QUERY, Chunk.body, "plain")):
        expected = first_of_groups(ids_of(session, search.limit(ROWS)), lambda i: i % 12, 3, 2)
        assert ids_of(session, search.group_by(Chunk.book_id, per_group=2).limit(3)) == expected


def test_a_statement_that_aggregates_has_sqls_own_group_by(session):
    for k in (30, None):
        search = nearest(Chunk.embedding, QUERY, k=k)
        counts = search.limit(2).group_by(Chunk.colour).with_only_columns(func.count()).order_by(None)
        if k is None:
            with pytest.raises(exc.CompileError, match=r"GROUP BY.*k="):
                session.execute(counts)
        else:
            expected = [sum(i % 3 == colour for i in best(k=30)) for colour in (0, 1)]
            assert session.scalars(counts.order_by(Chunk.colour)).all() == expected
    search = nearest(Chunk.embedding, QUERY).limit(5)
    for distance in (search.distance, "distance"):
        counted = search.group_by(Chunk.id).group_by(distance).add_columns(func.count())
        assert ids_of(session, counted) == best(k=5)


def test_what_a_grouped_search_refuses(session):
    search = nearest(Chunk.embedding, QUERY).limit(3)
    grouped = search.group_by(Chunk.book_id)
    for words, statement in (
        ("no pages", grouped.offset(3)),
        ("no pages", grouped.after(key=1, distance=1.0)),
        ("foreign key", search.join(Book).group_by(Book.title)),
        ("k=", grouped.where(search.distance < 9).order_by(None).order_by(Chunk.day)),
    ):
        with pytest.raises(exc.CompileError, match=words):
            session.execute(statement)
