"""A small mapped schema with rows in it, and brute-force answers, for the SQLAlchemy tests."""

import datetime
import enum
import uuid
from contextlib import contextmanager
from decimal import Decimal

import numpy as np
from sqlalchemy import ARRAY, ForeignKey, Numeric, String, create_engine, insert, make_url
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from pgvec_py.sqlalchemy import Vector, VectorIndex

ROWS = 240
VECTORS = np.random.default_rng(0).normal(size=(ROWS, 8)).astype(np.float32)
QUERY = np.random.default_rng(1).normal(size=8).astype(np.float32)


class Colour(enum.Enum):
    red = 0
    green = 1
    blue = 2


class Base(DeclarativeBase):
    pass


class Book(Base):
    __tablename__ = "books"
    id: Mapped[int] = mapped_column(primary_key=True)
    title: Mapped[str]


class Tag(Base):
    __tablename__ = "tags"
    chunk_id: Mapped[int] = mapped_column(ForeignKey("chunks.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)


class Chunk(Base):
    __tablename__ = "chunks"
    id: Mapped[int] = mapped_column(primary_key=True)
    book_id: Mapped[int] = mapped_column(ForeignKey("books.id"))
    tenant: Mapped[int]
    body: Mapped[str] = mapped_column(String(12))
    colour: Mapped[Colour]
    day: Mapped[datetime.date]
    price: Mapped[Decimal] = mapped_column(Numeric(6, 1))
    token: Mapped[uuid.UUID]
    note: Mapped[str | None]
    extra = mapped_column(JSONB)
    labels = mapped_column(ARRAY(String))
    embedding = mapped_column(Vector(8))
    book: Mapped[Book] = relationship()
    tags: Mapped[list[Tag]] = relationship()
    __table_args__ = (VectorIndex("chunks_vec", "embedding", metric="l2", method="flat"),)


def chunk(i):
    return {
        "id": i,
        "book_id": i % 12,
        "tenant": i % 10,
        "body": ["it's 100%", "a\\b $1", "plain :word"][i % 3],
        "colour": Colour(i % 3),
        "day": datetime.date(2024, 1, 1) + datetime.timedelta(i),
        "price": Decimal(i % 20) / 10,
        "token": uuid.UUID(int=i),
        "note": None if i % 4 else "x",
        "extra": {"n": i % 7, "list": [i % 2, i % 5]},
        "labels": [f"a{i % 4}", 'q",{'],
        "embedding": VECTORS[i],
    }


def fill(connection):
    Base.metadata.create_all(connection)
    connection.execute(insert(Book), [{"id": i, "title": f"book {i}"} for i in range(12)])
    connection.execute(insert(Chunk), [chunk(i) for i in range(ROWS)])
    connection.execute(insert(Tag), [{"chunk_id": i, "name": name} for i in range(0, ROWS, 6) for name in "ab"])


def driver_url(url, driver):
    return make_url(url).set(drivername=f"postgresql+{driver}")


@contextmanager
def engine_for(url, driver="psycopg", **options):
    engine = create_engine(driver_url(url, driver), **options)
    try:
        yield engine
    finally:
        engine.dispose()


@contextmanager
def filled_session(url, driver="psycopg"):
    with engine_for(url, driver) as engine:
        with engine.begin() as connection:
            fill(connection)
        with Session(engine) as session:
            yield session


def best(ids=range(ROWS), k=10, query=QUERY):
    """The `k` of `ids` that are nearest to `query`."""
    return sorted(ids, key=lambda i: np.linalg.norm(VECTORS[i] - query))[:k]


def ids_of(session, statement, **parameters):
    return [row[0].id for row in session.execute(statement, parameters).unique()]
