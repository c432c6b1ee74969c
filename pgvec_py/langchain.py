"""A LangChain `VectorStore` on one table."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self
from uuid import uuid4

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance
from sqlalchemy import (
    Column,
    ColumnElement,
    Engine,
    Index,
    MetaData,
    Row,
    Table,
    Text,
    and_,
    any_,
    cast,
    create_engine,
    false,
    func,
    make_url,
    or_,
    select,
    text,
    true,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, insert

from pgvec_py.sqlalchemy import Vector, VectorIndex, nearest

Filter = dict[str, Any]

ORDERINGS = {"$lt": operator.lt, "$lte": operator.le, "$gt": operator.gt, "$gte": operator.ge}
OPERATORS = ("$eq", "$ne", *ORDERINGS, "$between", "$in", "$nin", "$exists", "$like", "$ilike")

# LangChain wants 1 for the best match and 0 for the worst. `ip` and `l2` are scaled for vectors of unit length.
RELEVANCE: dict[str, Callable[[float], float]] = {
    "cosine": lambda distance: 1 - distance,
    "ip": lambda distance: -distance,
    "l2": lambda distance: 1 - distance / 2**0.5,
    "l1": lambda distance: 1 / (1 + distance),
}
STORED_METRICS = text("""
SELECT metric FROM pgvec.indexes
WHERE column_name = 'embedding'
    AND table_name = concat_ws('.', quote_ident(CAST(:schema AS text)), quote_ident(:table))::regclass
""")


def _comparison(metadata: Any, field: str, name: str, value: Any) -> ColumnElement[bool]:
    """Values are compared as JSON, so 7 is not "7". The result is never NULL, so that `$not` is its opposite."""
    stored = metadata[field]
    if name in ("$in", "$nin", "$between") and not isinstance(value, list | tuple | set):
        raise ValueError(f"{name} takes a list, not {value!r}")
    match name:
        case "$eq" if not isinstance(value, dict | list):
            return metadata.contains({field: value})  # which the GIN index serves
        case "$eq":
            return and_(metadata.has_key(field), stored == cast(value, JSONB))
        case "$ne" | "$nin":
            return ~_comparison(metadata, field, "$eq" if name == "$ne" else "$in", value)
        case "$in":
            return and_(metadata.has_key(field), stored.in_(select(func.jsonb_array_elements(cast([*value], JSONB)))))
        case "$between":
            low, high = value
            return and_(_comparison(metadata, field, "$gte", low), _comparison(metadata, field, "$lte", high))
        case "$exists":
            return metadata.has_key(field) if value else ~metadata.has_key(field)
        case "$like" | "$ilike":
            return func.coalesce(stored.astext.like(value) if name == "$like" else stored.astext.ilike(value), false())
        case _ if name in ORDERINGS:
            bound = cast(value, JSONB)
            same_kind = func.jsonb_typeof(stored) == func.jsonb_typeof(bound)
            return and_(metadata.has_key(field), same_kind, ORDERINGS[name](stored, bound))
    raise ValueError(f"unknown filter operator {name!r}: expected one of {', '.join(OPERATORS)}")


def _condition(metadata: Any, filter: Filter) -> ColumnElement[bool]:
    if not isinstance(filter, dict):
        raise ValueError(f"a filter is a dict, not {filter!r}")
    parts = []
    for field, test in filter.items():
        if field in ("$and", "$or", "$not"):
            inner = [_condition(metadata, part) for part in (test if isinstance(test, list) else [test])]
            parts.append(and_(true(), *inner) if field == "$and" else or_(false(), *inner))
            if field == "$not":
                parts[-1] = ~parts[-1]
        elif field.startswith("$"):
            raise ValueError(f"unknown filter operator {field!r}: expected a field's name, $and, $or or $not")
        else:
            tests = test if isinstance(test, dict) and test else {"$eq": test}
            parts += [_comparison(metadata, field, name, value) for name, value in tests.items()]
    return and_(true(), *parts)


class PgvecVectorStore(VectorStore):
    """Documents in the table `table`, which is made, with its index, if it is missing.

    `connection` is a PostgreSQL URL or a synchronous SQLAlchemy engine; the asynchronous methods use threads.
    """

    def __init__(
        self,
        embedding: Embeddings,
        connection: str | Engine,
        table: str = "documents",
        *,
        schema: str | None = None,
        metric: str = "cosine",
    ) -> None:
        if metric not in RELEVANCE:
            raise ValueError(f"unknown metric {metric!r}: expected one of {', '.join(RELEVANCE)}")
        if isinstance(connection, str):
            connection = create_engine(make_url(connection).set(drivername="postgresql+psycopg"))
        self._embedding, self._metric, self.engine = embedding, metric, connection
        self.table = Table(
            table,
            MetaData(),
            Column("id", Text, primary_key=True),
            Column("content", Text, nullable=False),
            Column("metadata", JSONB, nullable=False),
            Column("embedding", Vector(), nullable=False),
            Index(None, "metadata", postgresql_using="gin", postgresql_ops={"metadata": "jsonb_path_ops"}),
            # Only the owner sees the stored metric. For other roles a wrong one fails by the index's name.
            VectorIndex(f"{table}_{metric}", "embedding", metric=metric),
            schema=schema,
        )
        with self.engine.begin() as transaction:
            # Workers that start together must not both create the table.
            transaction.execute(select(func.pg_advisory_xact_lock(func.hashtext(f"pgvec {table}"))))
            self.table.create(transaction, checkfirst=True)
            stored = transaction.scalars(STORED_METRICS, {"schema": schema, "table": table}).all()
        if stored and metric not in stored:
            raise ValueError(f"table {table!r} was made with metric {stored[0]}, not {metric}")

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        store = cls(embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        texts = list(texts)
        return self.add_embeddings(texts, self._embedding.embed_documents(texts) if texts else [], metadatas, ids=ids)

    def add_embeddings(
        self,
        texts: Sequence[str],
        embeddings: Any,
        metadatas: Sequence[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
    ) -> list[str]:
        """Add texts whose vectors you have, in one transaction. A known id is overwritten."""
        keys = [str(uuid4() if key is None else key) for key in ids or [None] * len(texts)]
        columns = {"ids": keys, "embeddings": embeddings, "metadatas": metadatas or [{}] * len(texts)}
        for name, values in columns.items():
            if len(values) != len(texts):
                raise ValueError(f"{len(texts)} texts came with {len(values)} {name}")
        rows = {
            key: {"id": key, "content": content, "embedding": vector, "metadata": metadata or {}}
            for content, key, vector, metadata in zip(texts, *columns.values(), strict=True)
        }
        if rows:
            statement = insert(self.table)
            changes = {name: statement.excluded[name] for name in ("content", "embedding", "metadata")}
            with self.engine.begin() as transaction:
                transaction.execute(
                    statement.on_conflict_do_update(index_elements=["id"], set_=changes), [*rows.values()]
                )
        return keys

    def _among(self, ids: Iterable[str]) -> ColumnElement[bool]:
        return self.table.c.id == any_(cast([str(key) for key in ids], ARRAY(Text)))

    def delete(self, ids: list[str] | None = None, filter: Filter | None = None, **kwargs: Any) -> bool:
        """Delete the documents that have one of `ids` and match `filter`. With neither given, none is deleted."""
        if ids is None and not filter:
            return False
        statement = self.table.delete().where(_condition(self.table.c.metadata, filter or {}))
        with self.engine.begin() as transaction:
            transaction.execute(statement if ids is None else statement.where(self._among(ids)))
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        with self.engine.connect() as connection:
            rows = connection.execute(select(*self.table.c["id", "content", "metadata"]).where(self._among(ids)))
            found = {row.id: _document(row) for row in rows}
        return [found[key] for key in dict.fromkeys(map(str, ids)) if key in found]

    def _search(
        self, embedding: Any, k: int, filter: Filter | None = None, recall: float | None = None
    ) -> Sequence[Row[Any]]:
        statement = nearest(self.table.c.embedding, embedding, recall=recall).limit(k)
        if filter:
            statement = statement.where(_condition(self.table.c.metadata, filter))
        with self.engine.connect() as connection:
            return connection.execute(statement).all()

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Documents with their distances, nearest first. Every search also takes `recall`."""
        return [(_document(row), row.distance) for row in self._search(embedding, k, filter, kwargs.get("recall"))]

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        return self.similarity_search_with_score_by_vector(self._embedding.embed_query(query), k, filter, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter | None = None, **kwargs: Any
    ) -> list[Document]:
        return [document for document, _ in self.similarity_search_with_score_by_vector(embedding, k, filter, **kwargs)]

    def similarity_search(self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, filter, **kwargs)

    def max_marginal_relevance_search_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        rows = self._search(embedding, max(k, fetch_k), kwargs.get("filter"), kwargs.get("recall"))
        chosen = maximal_marginal_relevance(np.array(embedding), [row.embedding for row in rows], lambda_mult, k)
        return [_document(rows[i]) for i in chosen]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        embedding = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(embedding, k, fetch_k, lambda_mult, **kwargs)

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return lambda distance: min(1.0, max(0.0, RELEVANCE[self._metric](distance)))


def _document(row: Row[Any]) -> Document:
    return Document(id=row.id, page_content=row.content, metadata=row.metadata)
