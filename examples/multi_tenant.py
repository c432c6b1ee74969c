"""Retrieval for many tenants from one table: each session finds only its own tenant's passages.

    DATABASE_URL=postgresql://... python examples/multi_tenant.py

The vectors come from a built-in vectorizer, so no model is needed. With a model, pass its arrays instead.
"""

import os

from sqlalchemy import create_engine, event, make_url, text
from sqlalchemy.orm import DeclarativeBase, Mapped, ORMExecuteState, Session, mapped_column, with_loader_criteria

from pgvec_py.sqlalchemy import TextIndex, Vector, VectorIndex, hybrid, vectorize

PASSAGES = {
    "bakery": [
        "Refunds for cakes are given within two days of collection.",
        "Our bread is baked each morning from stone-ground flour.",
        "Wedding cakes must be ordered a month ahead.",
    ],
    "airline": [
        "Refunds for cancelled flights reach your card within a week.",
        "Each passenger may bring one cabin bag of up to eight kilos.",
        "Check-in closes forty minutes before departure.",
    ],
}


class Base(DeclarativeBase):
    pass


class Passage(Base):
    __tablename__ = "example_passages"
    id: Mapped[int] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    body: Mapped[str]
    embedding = mapped_column(Vector(256))
    # Each index keeps the tenant, so it finds a tenant's rows without visiting the table.
    __table_args__ = (
        VectorIndex("example_passages_vec", "embedding", filter_columns=["tenant"]),
        TextIndex("example_passages_text", "body", filter_columns=["tenant"]),
    )


class TenantSession(Session):
    """A session that sees only the rows of `info["tenant"]`."""


@event.listens_for(TenantSession, "do_orm_execute")
def only_own_rows(state: ORMExecuteState) -> None:
    # pgvec moves this condition inside the search, so a small tenant still gets a full page.
    own = with_loader_criteria(Passage, Passage.tenant == state.session.info["tenant"])
    state.statement = state.statement.options(own)


def main() -> None:
    engine = create_engine(make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg"))
    with engine.connect() as connection:  # never committed, so the example leaves nothing behind
        Base.metadata.create_all(connection)
        connection.execute(text("SELECT pgvec.create_vectorizer('example_words', weighting => 'tf', dims => 256)"))
        with Session(connection) as session:
            for tenant, bodies in PASSAGES.items():
                session.add_all(Passage(tenant=tenant, body=b, embedding=vectorize("example_words", b)) for b in bodies)
            session.commit()

        question = "How do I get a refund?"
        vector = vectorize("example_words", question, query=True)
        search = hybrid(Passage.embedding, vector, Passage.body, question).limit(1)
        for tenant in PASSAGES:
            with TenantSession(connection, info={"tenant": tenant}) as session:
                for passage in session.scalars(search):
                    print(f"{tenant}: {passage.body}")


if __name__ == "__main__":
    main()
