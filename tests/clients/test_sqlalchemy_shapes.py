"""Each kind of statement gives the rows that it means, or asks for k=. Trip i lies at distance i from the origin."""

import datetime
from decimal import Decimal

import pytest
from sqlalchemy import (
    ARRAY,
    REAL,
    Column,
    Double,
    Integer,
    MetaData,
    Numeric,
    Table,
    Text,
    any_,
    bindparam,
    column,
    desc,
    event,
    exc,
    exists,
    func,
    literal,
    literal_column,
    select,
    text,
    true,
    union,
    values,
)
from sqlalchemy.dialects import postgresql

from pgvec_py.sqlalchemy import TextIndex, Vector, VectorIndex, functions, hybrid, nearest, neighbors, search_text
from tests.helpers.orm_schema import engine_for

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning", "ignore:Passing expression to ``distinct``")

ROWS = 40
ORIGIN = [0, 0]
trips = Table(
    "trips",
    MetaData(),
    Column("id", Integer, primary_key=True, autoincrement=False),
    *(Column(name, Integer) for name in ("doc", "distance", "score", "rank", "position", "key_0")),
    Column("stops", ARRAY(Integer)),
    Column("share", REAL),
    Column("price", Numeric(4, 1)),
    Column("began", postgresql.TIMESTAMP(precision=0)),
    Column("body", Text),
    Column("v", Vector(2)),
    VectorIndex("near", "v", metric="l1", method="flat"),
    TextIndex("words", "body"),
)
t = trips.c
NOON = datetime.datetime(2024, 1, 1, 12)


def trip(i):
    return {
        "id": i,
        "doc": i // 8,
        **dict.fromkeys(("distance", "score", "rank", "position", "key_0"), ROWS - i),
        "stops": [] if i < 20 else [i],
        "share": i // 10 / 10,
        "price": Decimal(i) / 2,
        "began": NOON + datetime.timedelta(seconds=i),
        "body": "fish" + " boat" * i,
        "v": [i, 0],
    }


@pytest.fixture
def connection(url, request):
    with engine_for(url, getattr(request, "param", "psycopg")) as engine, engine.begin() as connection:
        trips.create(connection)
        connection.execute(trips.insert(), [trip(i) for i in range(ROWS)])
        yield connection


def ids(search):
    return search.with_only_columns(t.id)


def reordered(search, *terms):
    return search.order_by(None).order_by(*terms)


def joined_on(search, condition):
    other = trips.alias()
    return ids(search).join(other, (other.c.id == t.id) & condition(other.c))


def in_subquery(make):
    other = trips.alias()
    return make(other.c).where(other.c.id == t.id)


# The words of each refusal, the statement from a search and its distance, and the first three values that it means.
NEED_MORE_HITS = [
    ("GROUP BY", lambda s, d: reordered(s.with_only_columns(t.doc), func.min(d)).group_by(t.doc), [0, 1, 2]),
    ("HAVING", lambda s, d: ids(s).group_by(t.id, d).having(func.min(d) > 20), [21, 22, 23]),
    ("count()", lambda s, d: reordered(s.with_only_columns(func.count())), [ROWS]),
    ("max()", lambda s, d: reordered(s.with_only_columns(literal_column("max(doc)"))), [4]),
    ("window", lambda s, d: s.with_only_columns(func.count().over()), [ROWS] * 3),
    ("window", lambda s, d: s.with_only_columns(func.rank().over(order_by=t.rank)), [40, 39, 38]),
    ("window", lambda s, d: s.with_only_columns(text("count(*) OVER ()")), [ROWS] * 3),
    ("unnest()", lambda s, d: s.with_only_columns(func.unnest(t.stops)), [20, 21, 22]),
    ("DISTINCT over", lambda s, d: reordered(s.with_only_columns(t.doc), t.doc).distinct(), [0, 1, 2]),
    ("DISTINCT ON", lambda s, d: reordered(ids(s), t.doc, d).distinct(t.doc), [0, 8, 16]),
    ("ORDER BY", lambda s, d: reordered(ids(s), d - 100 * t.doc), [32, 33, 34]),
    ("ORDER BY", lambda s, d: reordered(ids(s), d.desc()), [39, 38, 37]),
    ("ORDER BY", lambda s, d: reordered(ids(s), t.distance), [39, 38, 37]),
    ("ORDER BY", lambda s, d: reordered(ids(s), text("id DESC")), [39, 38, 37]),
    ("ORDER BY", lambda s, d: reordered(ids(s).add_columns((-d).label("distance")), "distance"), [39, 38, 37]),
    ("condition", lambda s, d: ids(s).where(d > 20), [21, 22, 23]),
    ("condition", lambda s, d: ids(s).where(t.distance < d), [21, 22, 23]),
    ("condition", lambda s, d: ids(s).where(d < any_(t.stops.concat(t.doc * t.doc * t.doc))), [24, 25, 26]),
    ("condition", lambda s, d: ids(s).where(in_subquery(lambda o: exists().where(o.rank < d))), [21, 22, 23]),
    ("condition", lambda s, d: ids(s).where(d < in_subquery(lambda o: select(o.doc * 9)).label(None)), [8, 16, 17]),
    ("random()", lambda s, d: ids(s).where(func.random() < t.doc), [8, 9, 10]),
    ("join", lambda s, d: joined_on(s, lambda other: other.rank < d), [21, 22, 23]),
    ("prefix", lambda s, d: s.with_only_columns(t.id, d).prefix_with("DISTINCT"), [0, 1, 2]),
    ("SKIP LOCKED", lambda s, d: ids(s).with_for_update(of=trips, skip_locked=True), [0, 1, 2]),
]


def test_a_statement_that_needs_more_hits_than_its_limit_asks_for_k_or_a_radius(connection):
    for words, make, expected in NEED_MORE_HITS:
        search = nearest(t.v, ORIGIN)
        for statement in (make(search, search.distance), make(search, search.distance).limit(3)):
            with pytest.raises(exc.CompileError, match="k=") as refusal:
                connection.execute(statement)
            assert words in str(refusal.value)
        for search in (nearest(t.v, ORIGIN, k=ROWS), nearest(t.v, ORIGIN, max_distance=ROWS)):
            assert connection.scalars(make(search, search.distance).limit(3)).all() == expected, words


def test_a_statement_whose_rows_follow_the_hits_needs_no_k(connection):
    search = nearest(t.v, ORIGIN).limit(3).offset(11)
    distance, other = search.distance, trips.alias()
    for statement in (
        reordered(ids(search), distance.asc().nulls_last()),
        reordered(search.with_only_columns(t.id, distance.label("d")), "d", t.id, t.doc.desc()),
        search.with_only_columns(func.row_number().over(order_by=distance) - 1),
        search.with_only_columns(func.round(func.abs(distance))),
        search.with_only_columns(t.id, distance).distinct(),
        search.with_only_columns(func.min(t.id)).group_by(t.id, distance),
        ids(search).outerjoin(other, other.c.id == distance + 100),
        ids(search).limit(None).fetch(3, with_ties=True).offset(11),
        ids(search).prefix_with("/* a hint */"),
    ):
        assert connection.scalars(statement).all() == [11, 12, 13], str(statement)


def test_any_kind_of_table_can_be_joined(connection):
    search, other = ids(nearest(t.v, ORIGIN)).limit(3), trips.alias()
    steps = select(literal(20).label("n")).cte(recursive=True)
    steps = steps.union_all(select(steps.c.n + 1).where(steps.c.n < 30))
    listed = values(column("n", Integer), name="listed").data([(n,) for n in range(20, 30)])
    united = union(select(other.c.id).where(other.c.id >= 20), select(literal(21))).subquery()
    stops = func.unnest(t.stops).table_valued("n").render_derived()
    for table in (steps, listed, united, stops):
        assert connection.scalars(search.join(table, table.c[0] == t.id)).all() == [20, 21, 22]
        assert connection.scalars(search.where(table.c[0] == t.id)).all() == [20, 21, 22]
    assert connection.scalars(search.where(lambda: t.id >= 20)).all() == [20, 21, 22]


def test_ties_at_the_cut(connection):
    search = nearest(t.v, [10.5, 0])
    for statement in (
        reordered(ids(search), search.distance, t.id.desc()).limit(1),
        reordered(ids(search), search.distance).fetch(1, with_ties=True),
        reordered(ids(search), search.distance).after(key=10, distance=0.5),
    ):
        with pytest.raises(exc.CompileError, match="(?i)ties.*k="):
            connection.execute(statement)
        assert connection.scalar(statement.where(search.distance < 1, t.id != 10)) == 11
    within = reordered(ids(search), search.distance, t.id.desc()).where(search.distance < 5)
    assert connection.scalars(within.limit(1)).all() == [11]


def test_a_full_join_asks_for_k_even_with_a_radius(connection):
    other = trips.alias()
    with pytest.raises(exc.CompileError, match="FULL JOIN.*k="):
        connection.execute(nearest(t.v, ORIGIN, max_distance=3).join(other, other.c.id == t.id, full=True))


@pytest.mark.skipif(not hasattr(postgresql, "distinct_on"), reason="SQLAlchemy 2.0 has no extensions of SELECT")
def test_distinct_on_as_an_extension_asks_for_k(connection):
    search = nearest(t.v, ORIGIN)
    with pytest.raises(exc.CompileError, match="DISTINCT ON.*k="):
        connection.execute(search.ext(postgresql.distinct_on(search.distance)))


def test_text_and_hybrid_searches_keep_to_the_same_rules(connection):
    for search in (search_text(t.body, "fish"), hybrid(t.v, ORIGIN, t.body, "fish")):
        assert connection.scalars(reordered(ids(search), desc(search.score)).limit(12)).all() == list(range(12))
        assert connection.scalars(ids(search).where(t.score > 38, search.score > 0)).all() == [0, 1]
        for statement in (reordered(search, search.score), search.where(search.score > t.score)):
            with pytest.raises(exc.CompileError, match="k="):
                connection.execute(statement.limit(3))


def test_a_null_limit_is_no_limit_and_a_null_offset_is_none(connection):
    for search in (nearest(t.v, ORIGIN), search_text(t.body, "fish"), hybrid(t.v, ORIGIN, t.body, "fish")):
        statement = ids(search).limit(bindparam("n", type_=Integer)).offset(bindparam("skip", type_=Integer))
        assert connection.scalars(statement, {"n": None, "skip": 5}).all() == list(range(5, ROWS))
        assert connection.scalars(statement, {"n": 3, "skip": None}).all() == [0, 1, 2]


def test_a_radius_can_be_flipped_or_null_or_nan(connection):
    search = nearest(t.v, ORIGIN)
    assert connection.scalars(ids(search).where(literal(15) > search.distance)).all() == list(range(15))
    within = ids(search).where(search.distance <= bindparam("x", type_=Double))
    for x, count in ((15, 16), (None, 0), (float("nan"), ROWS), (-1, 0)):
        assert connection.scalars(within, {"x": x}).all() == list(range(count))


def test_a_users_columns_can_have_the_names_of_the_hits(connection):
    search, other = nearest(t.v, ORIGIN), trips.alias()
    for name in ("distance", "score", "rank", "position", "key_0"):
        assert connection.scalars(search.where(t[name] < 4)).all() == [37, 38, 39]
        assert connection.scalars(search.filter_by(**{name: 4})).all() == [36]
        assert connection.scalars(ids(search).filter_by(**{name: 4})).all() == [36]
    pairs = neighbors(t.v).join_neighbor(other).where(other.c.distance < 2)
    assert [pair[:2] for pair in connection.execute(pairs)] == [(i, 39) for i in range(34, 39)]


def test_a_subquery_on_the_neighbour_applies_after_the_search(connection):
    other, third = trips.alias(), trips.alias()
    is_last = exists().where(third.c.id == other.c.id, third.c.rank == 1)
    pairs = neighbors(t.v, 2).join_neighbor(other).where(is_last)
    assert [pair[:2] for pair in connection.execute(pairs)] == [(38, 39)]


def test_text_with_a_bare_or_binds_as_it_does_in_where(connection):
    search = ids(nearest(t.v, ORIGIN))
    assert connection.scalars(search.where(text("id = 30 OR doc = 0"), t.id < 2)).all() == [0, 1, 30]
    with pytest.raises(exc.CompileError, match="k="):
        connection.execute(search.where(text("id = 30 OR doc = 0"), search.distance < 2))


def test_the_distance_of_another_search_is_refused(connection):
    search = nearest(t.v, [0, 0]).limit(2)
    same, other = nearest(t.v, [0, 0]), nearest(t.v, [9, 0])
    for _ in range(2):  # the second time, a compiled statement of the same form is in the cache
        assert connection.scalars(search.with_only_columns(same.distance)).all() == [0, 1]
        for measure in (other.distance, search_text(t.body, "fish").score):
            with pytest.raises(exc.CompileError, match="another search"):
                connection.execute(search.with_only_columns(measure))
    with pytest.raises(exc.CompileError, match="another search"):
        connection.execute(select(search.distance))
    far = other.with_only_columns(t.id, other.distance).limit(4).subquery()
    both = search.with_only_columns(t.id, far.c.distance).join(far, far.c.id == t.id)
    assert connection.execute(both).all() == [(7, 2), (8, 1)]


def test_a_statement_that_uses_its_distance_is_compiled_once(connection):
    seen = []
    event.listen(connection, "after_cursor_execute", lambda *call: seen.append(call[4].cache_hit.name))
    for i in range(4):
        search = nearest(t.v, [i, 0])
        statement = search.with_only_columns(search.distance, t.id).where(search.distance <= i).limit(1)
        assert connection.execute(statement).one()._mapping[search.distance] == 0
        assert connection.execute(statement).one().id == i
    assert seen[1:] == ["CACHE_HIT"] * 7


@pytest.mark.parametrize("connection", ["psycopg", "psycopg2"], indirect=True)
def test_a_value_is_compared_in_the_type_that_the_statement_gives_it(connection):
    for condition in (
        t.doc.not_in([0, 0.75]),
        t.price.in_([12, 12.5]),
        t.share.not_in([0, 0.1]),
        t.share.not_in([0.1]),
        t.share.in_([0.1, 0.2]),
        t.began >= NOON + datetime.timedelta(seconds=20.25),
    ):
        expected = connection.scalars(select(t.id).where(condition).order_by(t.id).limit(12)).all()
        assert connection.scalars(nearest(t.v, ORIGIN).where(condition).limit(12)).all() == expected, str(condition)


def test_a_lateral_search_compares_with_a_real_of_the_outer_row(connection):
    probe = trips.alias()
    first = ids(nearest(t.v, ORIGIN)).where(t.share == probe.c.share).limit(1).lateral()
    assert connection.scalars(select(first.c.id).join_from(probe, first, true()).where(probe.c.id == 15)).all() == [10]


def test_the_listed_functions_are_what_the_database_says(db):
    kinds = """
        SELECT array_agg(DISTINCT CASE WHEN proretset THEN 'set' ELSE prokind::text END), bool_or(provolatile = 'v')
        FROM pg_proc WHERE pronamespace = %s::regnamespace AND proname = %s
    """

    def kinds_of(name):
        schema, _, function = name.rpartition(".")
        return db.execute(kinds, [schema or "pg_catalog", function]).fetchone()

    assert {name for name in functions.SCALARS if kinds_of(name) != (["f"], False)} == set()
    assert {name for name in functions.AGGREGATES if kinds_of(name)[0] != ["a"]} == set()
    assert {name for name in functions.SYNTAX if kinds_of(name)[0] not in (None, ["f"])} == set()
