"""Fill a "similar products" table in one statement: the two nearest products in stock, from the same department.

DATABASE_URL=postgresql://... python examples/similar_products.py
"""

import os

from sqlalchemy import ForeignKey, create_engine, insert, make_url, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship, selectinload

from pgvec_py.sqlalchemy import Vector, VectorIndex, neighbors

# Name, department, in stock, and a toy embedding: warm, waterproof, formal.
CATALOGUE = [
    ("rain jacket", "coats", True, [0.3, 1.0, 0.1]),
    ("parka", "coats", True, [1.0, 0.7, 0.1]),
    ("poncho", "coats", False, [0.2, 1.0, 0.0]),
    ("trench coat", "coats", True, [0.4, 0.7, 0.8]),
    ("blazer", "coats", True, [0.3, 0.0, 1.0]),
    ("rubber boots", "shoes", True, [0.3, 1.0, 0.0]),
    ("snow boots", "shoes", True, [1.0, 0.8, 0.0]),
    ("brogues", "shoes", True, [0.2, 0.2, 1.0]),
]


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "example_products"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    department: Mapped[str]
    in_stock: Mapped[bool]
    embedding = mapped_column(Vector(3))
    similar: Mapped[list["Similar"]] = relationship(foreign_keys="Similar.product_id", order_by="Similar.rank")
    __table_args__ = (VectorIndex("example_products_vec", "embedding"),)


class Similar(Base):
    __tablename__ = "example_similar"
    product_id: Mapped[int] = mapped_column(ForeignKey(Product.id), primary_key=True)
    other_id: Mapped[int] = mapped_column(ForeignKey(Product.id), primary_key=True)
    distance: Mapped[float]
    rank: Mapped[int]
    other: Mapped[Product] = relationship(foreign_keys=other_id)


def main() -> None:
    engine = create_engine(make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg"))
    with Session(engine) as session:  # never committed, so the example leaves nothing behind
        Base.metadata.create_all(session.connection())
        session.add_all(Product(name=n, department=d, in_stock=s, embedding=e) for n, d, s, e in CATALOGUE)
        session.flush()

        pairs = neighbors(Product.embedding, k=2, same=[Product.department]).where(Product.in_stock)
        session.execute(insert(Similar).from_select(["product_id", "other_id", "distance", "rank"], pairs))

        for product in session.scalars(select(Product).where(Product.in_stock).options(selectinload(Product.similar))):
            print(f"{product.name}: {', '.join(link.other.name for link in product.similar)}")


if __name__ == "__main__":
    main()
