"""Defines the table of a store and the statements on it. Each runs in a transaction that the caller holds."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from langchain_core.documents import Document
from numpy.typing import NDArray
from sqlalchemy import Column, ColumnElement, Connection, MetaData, Table, Text, any_, cast, func, select, text
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, insert

from pgvec_py.core.names import MAX_NAME_BYTES
from pgvec_py.langchain import filters
from pgvec_py.langchain.batch import CheckedDocument, check_count
from pgvec_py.langchain.values import UNSTORABLE
from pgvec_py.sqlalchemy import Vector, nearest

Embedding: TypeAlias = Sequence[float] | NDArray[np.floating]

QUOTED_NAME = text("SELECT concat_ws('.', quote_ident(CAST(:schema AS text)), quote_ident(:table))")
INDEXES = text("""
SELECT metric, name FROM pgvec.indexes
WHERE table_name = to_regclass(CAST(:table AS text)) AND column_name = 'embedding' ORDER BY name
""")
CREATE_INDEX = text("SELECT pgvec.create_index(to_regclass(CAST(:table AS text)), 'embedding', metric => :metric)")


class Hit(NamedTuple):
    """A document that a search found, with the vector that a search for diverse results needs."""

    document: Document
    distance: float
    embedding: list[float]


class DocumentTable:
    """Holds documents with their vectors. `open` comes before any other statement."""

    def __init__(self, name: str, schema: str | None, metric: str) -> None:
        for part in filter(None, (name, schema)):
            if len(part.encode()) > MAX_NAME_BYTES:  # PostgreSQL would cut it, perhaps to another store's name
                raise ValueError(f"the name {part!r} has {len(part.encode())} bytes; expected at most {MAX_NAME_BYTES}")
        self.metric = metric
        self.table = Table(
            name,
            MetaData(),
            Column("id", Text, primary_key=True),
            Column("content", Text, nullable=False),
            Column("metadata", JSONB, nullable=False),
            Column("embedding", Vector(), nullable=False),
            schema=schema,
        )
        self._index: str | None = None

    def open(self, connection: Connection) -> None:
        """Makes the table and its indexes where they are missing. The server names them, so no name is taken twice."""
        # Workers that start together must not create the same table, or choose the same name for two indexes.
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtext("pgvec langchain"))))
        schema = connection.schema_for_object(self.table)
        name = connection.scalar(QUOTED_NAME, {"schema": schema, "table": self.table.name})
        if not connection.dialect.has_table(connection, self.table.name, schema):
            self.table.create(connection)
            create = f"CREATE INDEX ON {name} USING gin (metadata jsonb_path_ops)"
            connection.exec_driver_sql(create, execution_options={"no_parameters": True})
        if not connection.execute(INDEXES, {"table": name}).all():
            connection.execute(CREATE_INDEX, {"table": name, "metric": self.metric})
        names = {index.metric: index.name for index in connection.execute(INDEXES, {"table": name})}
        if self.metric not in names:
            raise ValueError(f"table {self.table.name!r} was made with metric {', '.join(names)}, not {self.metric}")
        self._index = names[self.metric]

    def upsert(
        self, connection: Connection, documents: list[CheckedDocument], embeddings: Collection[Embedding]
    ) -> list[str]:
        """Stores the documents, and returns their ids. Of several with one id, the last stays."""
        check_count(documents, embeddings, "embeddings")
        pairs = zip(documents, embeddings, strict=True)
        rows = {
            document.id: {
                "id": document.id,
                "content": document.content,
                "metadata": document.metadata,
                "embedding": embedding,
            }
            for document, embedding in pairs
        }
        if rows:
            statement = insert(self.table)
            changes = {name: statement.excluded[name] for name in ("content", "embedding", "metadata")}
            connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=changes), [*rows.values()])
        return [document.id for document in documents]

    def delete(self, connection: Connection, ids: Iterable[object] | None, filter: filters.Filter | None) -> bool:
        """Deletes the documents that have one of `ids` and match `filter`, and says whether either was given."""
        if ids is None and filters.is_absent(filter):
            return False
        conditions = self._matching(filter)
        if ids is not None:
            conditions.append(self._among(_keys(ids)))
        if not conditions:
            raise ValueError(f"the filter {filter!r:.200} leaves no document out, so it would empty the store")
        connection.execute(self.table.delete().where(*conditions))
        return True

    def get(self, connection: Connection, ids: Iterable[object]) -> list[Document]:
        keys = _keys(ids)
        rows = connection.execute(select(*self.table.c["id", "content", "metadata"]).where(self._among(keys)))
        found = {key: Document(content, id=key, metadata=metadata) for key, content, metadata in rows}
        return [found[key] for key in keys if key in found]

    def search(
        self, connection: Connection, embedding: Embedding, k: int, filter: filters.Filter | None, recall: float | None
    ) -> list[Hit]:
        statement = nearest(self.table.c.embedding, embedding, index=self._index, recall=recall)
        rows = connection.execute(statement.where(*self._matching(filter)).limit(k))
        return [
            Hit(Document(row.content, id=row.id, metadata=row.metadata), row.distance, row.embedding) for row in rows
        ]

    def _matching(self, filter: filters.Filter | None) -> list[ColumnElement[bool]]:
        condition = filters.condition(self.table.c.metadata, filter)
        return [] if condition is None else [condition]

    def _among(self, keys: list[str]) -> ColumnElement[bool]:
        return self.table.c.id == any_(cast(keys, ARRAY(Text)))


def _keys(ids: Iterable[object]) -> list[str]:
    """Returns each id once, as text, but for those that no stored document can have."""
    if isinstance(ids, str):
        raise ValueError(f"ids is the string {ids!r:.80}; expected a list of ids")
    return [key for key in dict.fromkeys(map(str, ids)) if not UNSTORABLE.search(key)]
