"""Builds random SQLAlchemy statements, both on a search and on an exact distance, and the data for them."""

import datetime
import enum
import random
from dataclasses import dataclass

from sqlalchemy import (
    ARRAY,
    CHAR,
    REAL,
    Date,
    Double,
    Enum,
    ForeignKey,
    Integer,
    String,
    Text,
    bindparam,
    cast,
    desc,
    exists,
    func,
    insert,
    literal,
    literal_column,
    null,
    or_,
    select,
    text,
    true,
    union_all,
)
from sqlalchemy.dialects.postgresql import BIT
from sqlalchemy.orm import (
    DeclarativeBase,
    aliased,
    joinedload,
    mapped_column,
    relationship,
    selectinload,
    subqueryload,
    with_loader_criteria,
)

from pgvec_py.sqlalchemy import TextIndex, Vector, VectorIndex, nearest, search_text

ROWS = 60
WORDS = ["red", "fish", "boat", "moon"]
NEW_YEAR = datetime.date(2024, 1, 1)


class Mood(enum.Enum):
    sad = 0
    calm = 1
    glad = 2


def models(key_type):
    class Base(DeclarativeBase):
        pass

    class Doc(Base):
        __tablename__ = "docs"
        id = mapped_column(Integer, primary_key=True)
        reach = mapped_column(Integer)

    class Tag(Base):
        __tablename__ = "tags"
        item_id = mapped_column(ForeignKey("items.id"), primary_key=True)
        name = mapped_column(Text, primary_key=True)

    class Item(Base):
        __tablename__ = "items"
        id = mapped_column(key_type, primary_key=True, autoincrement=False)
        doc_id = mapped_column(ForeignKey("docs.id"))
        n = mapped_column(Integer)
        # The hits have columns of these names too.
        distance = mapped_column(Integer)
        score = mapped_column(Integer)
        position = mapped_column(Integer)
        key_0 = mapped_column(Integer)
        code = mapped_column(CHAR(3))
        bits = mapped_column(BIT(3))
        mood = mapped_column(Enum(Mood))
        day = mapped_column(Date)
        weight = mapped_column(REAL)
        labels = mapped_column(ARRAY(String(2)))
        body = mapped_column(Text)
        v = mapped_column(Vector(2))
        doc = relationship(Doc)
        tags = relationship(Tag, order_by=Tag.name)
        __table_args__ = (VectorIndex("near", "v", metric="l1", method="flat"), TextIndex("words", "body"))

    return Item, Doc, Tag


def fill(session, mapped, key):
    Item, Doc, Tag = mapped
    rng = random.Random(0)

    def item(i):
        return {
            "id": key(i),
            "doc_id": rng.choice([None, *range(6)]),
            **{name: rng.randrange(5) for name in ("n", "distance", "score", "position", "key_0")},
            "code": rng.choice(["a", "ab", "abc", None]),
            "bits": literal_column(rng.choice(["B'101'", "B'100'", "B'010'"])),
            "mood": rng.choice(list(Mood)),
            "day": NEW_YEAR + datetime.timedelta(rng.randrange(5)),
            "weight": rng.choice([0.1, 0.2, 0.5]),
            "labels": rng.sample(["x", "xy", "z"], rng.randrange(3)),
            "body": " ".join(rng.choices(WORDS, k=3)),
            "v": None if i % 9 == 4 else [rng.randrange(5), rng.randrange(5)],
        }

    Item.metadata.create_all(session.connection())
    session.execute(insert(Doc), [{"id": i, "reach": i % 4} for i in range(8)])
    session.execute(insert(Item.__table__).values([item(i) for i in rng.sample(range(ROWS), ROWS)]))
    tags = [{"item_id": key(i), "name": name} for i in range(ROWS) for name in rng.sample("abc", rng.randrange(4))]
    session.execute(insert(Tag), tags)
    session.commit()


@dataclass
class Traits:
    """What the builder knows of a statement, apart from what pgvec makes of it."""

    plain: bool = True  # it has only parts that must never be refused
    ordered: bool = True  # its ORDER BY leaves no two different rows tied
    best_first: bool = True
    cut: bool = False  # it has a LIMIT, or a radius
    full_join: bool = False


class Builder:
    """Builds the statement of one seed. The same seed makes the same choices on a search and on an exact distance."""

    def __init__(self, mapped, seed, exact, k=None, unlimited=False):
        self.rng = random.Random(seed)
        self.mapped = mapped
        self.exact = exact
        self.k = k
        self.unlimited = unlimited
        self.traits = Traits()
        self.parameters = {}
        self.is_orm = self.chance(0.5)
        self.by_text = self.chance(0.2)
        self.daring = self.rng.choice([0, 0.1, 0.3])
        Item = mapped[0]
        self.is_aliased = self.chance(0.2)
        if self.is_orm:
            self.entity = self.item = aliased(Item) if self.is_aliased else Item
            self.doc, self.tag = mapped[1:]
        else:
            self.entity = Item.__table__.alias() if self.is_aliased else Item.__table__
            self.item = self.entity.c
            self.doc, self.tag = (other.__table__.c for other in mapped[1:])
        self.docs, self.tags = (other if self.is_orm else other.__table__ for other in mapped[1:])
        self.loads = False  # whether it selects instances, and loads their relationships
        self.extra = []  # columns of joined tables

    def chance(self, share):
        return self.rng.random() < share

    def dares(self):
        """Decide whether the next part is one that may be refused."""
        dares = self.chance(self.daring)
        self.traits.plain &= not dares
        return dares

    def pick(self, *makers):
        return self.rng.choice(makers)()

    def start(self):
        item = self.item
        query = self.rng.choice(WORDS) if self.by_text else [self.rng.randrange(5), self.rng.randrange(5)]
        radius = self.rng.randrange(5) if not self.by_text and self.chance(0.1) else None
        self.traits.cut = radius is not None
        self.key = item.id if isinstance(item.id.type, Integer) else item.id.collate("C")
        if not self.exact and self.by_text:
            search = search_text(item.body, query, k=self.k)
            return search, search.score
        if not self.exact:
            search = nearest(item.v, query, max_distance=radius, k=self.k)
            return search, search.distance

        table = self.mapped[0].__table__.alias()
        if self.by_text:
            scores = func.pgvec.search_text("words", query, text(f"key_type => NULL::text, k => {ROWS}"))
            scores = scores.table_valued("id", "score")
            rows = select(cast(scores.c.id, table.c.id.type.as_generic()).label("key"), scores.c.score)
        else:
            distance = table.c.v.l1_distance(query)
            rows = select(table.c.id.label("key"), distance.label("distance"))
            rows = rows.where(distance <= (100 if radius is None else radius))
        rows = rows.subquery()
        measure = rows.c[1]
        statement = select(self.entity, measure).select_from(self.entity).join(rows, rows.c.key == item.id)
        return statement.order_by(self.best(measure), self.key), measure

    def best(self, measure):
        return desc(measure) if self.by_text else measure

    def condition(self):
        item, tag, rng = self.item, self.tag, self.rng
        n = rng.randrange(5)
        return self.pick(
            lambda: item.n != n,
            lambda: item.n.in_(rng.sample(range(5), n)),
            lambda: item.n.not_in([n, 2.5]),
            lambda: item.distance < n,
            lambda: item.score > n,
            lambda: or_(item.position == n, item.key_0 >= n),
            lambda: item.code == rng.choice(["a", "ab ", "abcd"]),
            lambda: item.code.not_in(rng.sample(["a", "ab ", "abcd"], 2)),
            lambda: item.bits != rng.choice(["101", "10", "1010"]),
            lambda: item.bits.not_in(rng.sample(["101", "10", "1010"], 2)),
            lambda: item.mood >= rng.choice(list(Mood)),
            lambda: item.mood.in_(rng.sample(list(Mood), 2)),
            lambda: item.day > NEW_YEAR + datetime.timedelta(n),
            lambda: item.day < datetime.datetime(2024, 1, 1 + n, 12),
            lambda: item.weight > rng.choice([0.1, 0.2]),
            lambda: item.weight.in_([0.1, 0.5]),
            lambda: item.labels != rng.choice([["x"], ["xyz"], []]),
            lambda: item.doc_id.is_not(None),
            lambda: exists().where(tag.item_id == item.id, tag.name == "a").correlate_except(self.tags),
            lambda: text("n <> :n").bindparams(bindparam("n", n, unique=True)),
        )

    def cutoff(self, measure):
        x = self.rng.choice([0.3, 0.5, 0.7] if self.by_text else [0, 1, 2, 2.5, 4])
        if self.by_text:
            return self.pick(lambda: measure > x, lambda: literal(x) <= measure)
        self.traits.cut = True
        return self.pick(
            lambda: measure < x,
            lambda: measure <= x,
            lambda: literal(x) > measure,
            lambda: measure.label("d") <= x,
            lambda: measure < select(func.max(self.mapped[1].__table__.alias().c.reach)).scalar_subquery(),
            lambda: measure < cast(null(), Double),
            lambda: measure < float("nan"),
        )

    def condition_on_hits(self, measure):
        item, doc = self.item, self.mapped[1].__table__.alias().c
        return self.pick(
            lambda: measure >= 2,
            lambda: measure < 0.5,
            lambda: measure.between(1, 3),
            lambda: measure < item.n,
            lambda: measure > item.n,
            lambda: item.distance < measure,
            lambda: or_(measure < 1, item.n == 2),
            lambda: measure < select(doc.reach).where(doc.id == item.doc_id).scalar_subquery(),
            lambda: exists().where(doc.id == item.doc_id, doc.reach < measure),
            lambda: text("n = 1 OR n = 2"),
        )

    def join(self, statement, measure):
        item, doc, tag = self.item, self.doc, self.tag
        if self.chance(0.25):
            self.extra.append(tag.name)
            statement = statement.join(self.tags, tag.item_id == item.id, isouter=self.chance(0.4))
            if self.chance(0.3):
                statement = statement.where(tag.name.is_distinct_from("a"))
        if not self.chance(0.35):
            return statement
        on = doc.id == item.doc_id
        if not self.dares():
            statement = statement.join(self.docs, on, isouter=self.chance(0.4))
        elif self.chance(0.3):
            self.traits.full_join = True
            statement = statement.join(self.docs, on, full=True)
        elif self.chance(0.5):
            statement = statement.join(self.docs, on & (doc.reach < measure), isouter=self.chance(0.5))
        else:
            farther = select(doc.reach).where(on, doc.reach < measure).correlate_except(self.docs).lateral()
            self.extra.append(farther.c.reach)
            return statement.join(farther, true(), isouter=self.chance(0.5))
        self.extra.append(doc.reach)
        if self.chance(0.4):
            statement = statement.where(self.pick(lambda: doc.reach > 0, lambda: doc.reach.is_(None)))
        return statement

    def computed(self, measure):
        item, best = self.item, self.best(measure)
        if not self.dares():
            return self.pick(
                lambda: func.upper(item.body),
                lambda: 1 - measure,
                lambda: func.coalesce(item.doc_id, item.distance),
                lambda: func.rank().over(order_by=best),
                lambda: func.dense_rank().over(partition_by=item.doc_id, order_by=[best]),
                lambda: select(func.count()).where(self.mapped[2].__table__.alias().c.item_id == item.id).label(None),
            )
        return self.pick(
            lambda: func.count().over(),
            lambda: func.rank().over(order_by=item.n),
            lambda: func.sum(item.n).over(order_by=best),
            lambda: func.unnest(item.labels),
            lambda: literal_column("max(n) over ()"),
            lambda: literal_column("generate_series(1, n)"),
        )

    def reshape(self, statement, measure):
        """Choose the columns, with their grouping and their order."""
        item, traits = self.item, self.traits
        if self.dares():
            return self.regroup(statement, measure)
        labelled = measure.label("d")
        columns = [item.id, labelled, *self.extra]
        self.loads = self.is_orm and self.chance(0.4)
        if self.loads:
            columns[0] = self.entity
        if self.chance(0.4):
            columns.append(self.computed(measure).label("computed"))
        statement = statement.with_only_columns(*columns)
        rest = columns[2:]
        if self.chance(0.15):
            statement = statement.distinct()
            if self.key is not item.id:  # DISTINCT cannot sort ties by their bytes
                traits.plain = traits.ordered = False
                return statement.order_by(None).order_by(self.best(measure), item.id) if self.exact else statement

        best = self.best(self.rng.choice([measure, labelled, labelled if self.loads else "d"]))
        if self.dares():
            lead = self.pick(
                lambda: [labelled.asc() if self.by_text else labelled.desc()],
                lambda: [best, item.id.desc()],
                lambda: [best, item.n],
                lambda: [measure - item.n],
                lambda: [item.distance],
                lambda: [item.score.desc()],
                lambda: [text("n DESC")],
                lambda: [],
            )
            if statement._distinct:
                statement = statement.add_columns(measure - item.n, item.n, item.distance, item.score)
            traits.best_first = bool(lead) and lead[0] is best
            return statement.order_by(None).order_by(*lead, item.id, *rest)
        if self.chance(0.2):
            traits.ordered = False
            traits.plain &= not self.loads  # joinedload adds the order of the tags, which then breaks ties
            return statement.order_by(None).order_by(best)
        if self.chance(0.2):
            traits.plain &= self.key is item.id
            return statement.order_by(None).order_by(best, item.id, *rest)
        return statement.order_by(*rest)

    def regroup(self, statement, measure):
        item = self.item
        statement = statement.order_by(None)
        least, best = func.min(measure), self.best(measure)
        kind = self.rng.randrange(7)
        self.traits.best_first = kind in (2, 3)
        if kind == 0:
            return statement.with_only_columns(item.doc_id, least).group_by(item.doc_id).order_by(least, item.doc_id)
        if kind == 1:
            return statement.with_only_columns(func.count(), func.max(measure))
        if kind in (2, 3):
            statement = statement.with_only_columns(item.id, measure, func.count()).group_by(item.id, measure)
            return (statement.having(func.count() > 1) if kind == 2 else statement).order_by(best, item.id)
        if kind == 4:
            return statement.with_only_columns(measure).distinct().order_by(best)
        if kind == 5:
            return statement.with_only_columns(measure, func.count()).group_by(measure).order_by(best)
        return statement.with_only_columns(item.id, measure).distinct(item.n).order_by(item.n, best, item.id)

    def limit(self, statement):
        traits = self.traits
        count, offset = self.rng.choice([0, 1, 3, 5, 8, 20, 100]), self.rng.choice([None, None, 0, 2, 7])
        kind = self.rng.choice(["limit"] * 5 + ["none", "fetch", "bound", "null", "ties"])
        traits.cut |= kind != "none"
        if kind == "ties" and not (statement._order_by_clauses and not self.loads):
            kind = "fetch"
        traits.plain &= kind != "ties"
        if kind == "none":
            return statement
        if self.unlimited:
            return statement.limit(10_000)  # joinedload nests a statement that has a limit, which its windows can tell
        if kind in ("bound", "null"):
            self.parameters["count"] = count if kind == "bound" else None
            return statement.limit(bindparam("count", type_=Integer)).offset(offset)
        if kind == "limit" or self.loads:  # joinedload does not nest a statement for FETCH
            return statement.limit(count).offset(offset)
        return statement.fetch(count, with_ties=kind == "ties").offset(offset)

    def wrap(self, statement):
        if self.loads:
            loader = self.rng.choice([joinedload, selectinload, subqueryload])
            if loader is subqueryload and not (self.traits.ordered and self.traits.plain):
                loader = selectinload  # subqueryload runs the statement twice, and needs the same rows each time
            return statement.options(loader(self.entity.tags), loader(self.entity.doc))
        if not (self.traits.ordered and self.traits.cut and self.chance(0.25)):
            return statement
        whole = self.pick(statement.subquery, statement.cte, lambda: union_all(statement, statement).subquery())
        return select(whole).order_by(*whole.c)

    def build(self):
        statement, measure = self.start()
        statement = self.join(statement, measure)
        for _ in range(self.rng.choice([0, 1, 1, 2])):
            statement = statement.where(self.condition())
        if self.chance(0.2):
            statement = statement.where(self.cutoff(measure))
        if self.dares():
            statement = statement.where(self.condition_on_hits(measure))
        statement = self.wrap(self.limit(self.reshape(statement, measure)))
        if self.is_orm and self.chance(0.2):
            criteria = with_loader_criteria(self.mapped[0], lambda cls: cls.n < 4, include_aliases=True)
            statement = statement.options(criteria)
        return statement

    def rows(self, session):
        session.expunge_all()
        result = session.execute(self.build(), self.parameters)
        if not self.loads:
            return [tuple(row) for row in result]
        return [
            (item.id, *rest, item.doc and item.doc.id, *(tag.name for tag in item.tags))
            for item, *rest in result.unique()
        ]
