"""Implements LangChain's `VectorStore`. Each method has an asynchronous twin, whose name starts with `a`."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Self, cast

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.runnables.config import run_in_executor
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance
from sqlalchemy import URL, Engine
from sqlalchemy.ext.asyncio import AsyncEngine

from pgvec_py.langchain import batch
from pgvec_py.langchain.batch import Ids, Metadatas
from pgvec_py.langchain.database import Database
from pgvec_py.langchain.filters import Filter
from pgvec_py.langchain.table import DocumentTable, Embedding, Hit

# LangChain wants 1 for the best match and 0 for the worst. `ip` and `l2` are scaled for vectors of unit length.
RELEVANCE: dict[str, Callable[[float], float]] = {
    "cosine": lambda distance: 1 - distance,
    "ip": lambda distance: -distance,
    "l2": lambda distance: 1 - distance / 2**0.5,
    "l1": lambda distance: 1 / (1 + distance),
}

Scored = list[tuple[Document, float]]


class PgvecVectorStore(VectorStore):
    """Keeps documents in the table `table`, which is made, with its index, if it is missing.

    `connection` is a PostgreSQL URL or a SQLAlchemy engine. An `AsyncEngine` serves only the asynchronous methods.
    """

    def __init__(
        self,
        embedding: Embeddings,
        connection: str | URL | Engine | AsyncEngine,
        table: str = "documents",
        *,
        schema: str | None = None,
        metric: str = "cosine",
    ) -> None:
        if metric not in RELEVANCE:
            raise ValueError(f"unknown metric {metric!r}: expected one of {', '.join(RELEVANCE)}")
        self._embedding = embedding
        self._documents = DocumentTable(table, schema, metric)
        self._database = Database(connection, self._documents.open)
        self.table = self._documents.table
        self.engine = self._database.engine

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: Metadatas | None = None,
        *,
        ids: Ids | None = None,
        **kwargs: Any,
    ) -> Self:
        store = cls(embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    async def afrom_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: Metadatas | None = None,
        *,
        ids: Ids | None = None,
        **kwargs: Any,
    ) -> Self:
        store = await run_in_executor(None, lambda: cls(embedding, **kwargs))
        await store.aadd_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self, texts: Iterable[str], metadatas: Metadatas | None = None, *, ids: Ids | None = None, **kwargs: object
    ) -> list[str]:
        self._database.synchronous_engine()  # a refusal must not wait until the embeddings are paid for
        documents = batch.checked_documents(texts, metadatas, ids)
        embeddings = self._embedding.embed_documents([each.content for each in documents]) if documents else []
        return self._database.run(self._documents.upsert, documents, embeddings)

    async def aadd_texts(
        self, texts: Iterable[str], metadatas: Metadatas | None = None, *, ids: Ids | None = None, **kwargs: object
    ) -> list[str]:
        documents = batch.checked_documents(texts, metadatas, ids)
        embeddings = await self._embedding.aembed_documents([each.content for each in documents]) if documents else []
        return await self._database.arun(self._documents.upsert, documents, embeddings)

    def add_embeddings(
        self,
        texts: Iterable[str],
        embeddings: Collection[Embedding],
        metadatas: Metadatas | None = None,
        *,
        ids: Ids | None = None,
    ) -> list[str]:
        """Add texts whose vectors you have, in one transaction. A known id is overwritten."""
        return self._database.run(self._documents.upsert, batch.checked_documents(texts, metadatas, ids), embeddings)

    async def aadd_embeddings(
        self,
        texts: Iterable[str],
        embeddings: Collection[Embedding],
        metadatas: Metadatas | None = None,
        *,
        ids: Ids | None = None,
    ) -> list[str]:
        return await self._database.arun(
            self._documents.upsert, batch.checked_documents(texts, metadatas, ids), embeddings
        )

    def delete(self, ids: Ids | None = None, filter: Filter | None = None, **kwargs: object) -> bool:
        """Delete the documents that have one of `ids` and match `filter`. With neither given, none is deleted."""
        return self._database.run(self._documents.delete, ids, filter)

    async def adelete(self, ids: Ids | None = None, filter: Filter | None = None, **kwargs: object) -> bool:
        return await self._database.arun(self._documents.delete, ids, filter)

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return self._database.run(self._documents.get, ids)

    async def aget_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return await self._database.arun(self._documents.get, ids)

    def similarity_search_with_score_by_vector(
        self, embedding: Embedding, k: int = 4, filter: Filter | None = None, **kwargs: object
    ) -> Scored:
        """Return documents with their distances, nearest first. Every search also takes `recall`."""
        return _scored(self._database.run(self._documents.search, embedding, k, filter, _recall(kwargs)))

    async def asimilarity_search_with_score_by_vector(
        self, embedding: Embedding, k: int = 4, filter: Filter | None = None, **kwargs: object
    ) -> Scored:
        return _scored(await self._database.arun(self._documents.search, embedding, k, filter, _recall(kwargs)))

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: object
    ) -> Scored:
        embedding = self._embedding.embed_query(query)
        return self.similarity_search_with_score_by_vector(embedding, k, filter, **kwargs)

    async def asimilarity_search_with_score(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: object
    ) -> Scored:
        embedding = await self._embedding.aembed_query(query)
        return await self.asimilarity_search_with_score_by_vector(embedding, k, filter, **kwargs)

    def similarity_search_by_vector(
        self, embedding: Embedding, k: int = 4, filter: Filter | None = None, **kwargs: object
    ) -> list[Document]:
        return _unscored(self.similarity_search_with_score_by_vector(embedding, k, filter, **kwargs))

    async def asimilarity_search_by_vector(
        self, embedding: Embedding, k: int = 4, filter: Filter | None = None, **kwargs: object
    ) -> list[Document]:
        return _unscored(await self.asimilarity_search_with_score_by_vector(embedding, k, filter, **kwargs))

    def similarity_search(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: object
    ) -> list[Document]:
        return _unscored(self.similarity_search_with_score(query, k, filter, **kwargs))

    async def asimilarity_search(
        self, query: str, k: int = 4, filter: Filter | None = None, **kwargs: object
    ) -> list[Document]:
        return _unscored(await self.asimilarity_search_with_score(query, k, filter, **kwargs))

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: Embedding,
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter | None = None,
        **kwargs: Any,
    ) -> list[Document]:
        hits = self._database.run(self._documents.search, embedding, max(k, fetch_k), filter, _recall(kwargs))
        return _diverse(embedding, hits, k, lambda_mult)

    async def amax_marginal_relevance_search_by_vector(
        self,
        embedding: Embedding,
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter | None = None,
        **kwargs: Any,
    ) -> list[Document]:
        search = self._documents.search
        hits = await self._database.arun(search, embedding, max(k, fetch_k), filter, _recall(kwargs))
        return _diverse(embedding, hits, k, lambda_mult)

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        embedding = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(embedding, k, fetch_k, lambda_mult, **kwargs)

    async def amax_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        embedding = await self._embedding.aembed_query(query)
        return await self.amax_marginal_relevance_search_by_vector(embedding, k, fetch_k, lambda_mult, **kwargs)

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        relevance = RELEVANCE[self._documents.metric]
        return lambda distance: min(1.0, max(0.0, relevance(distance)))


def _recall(kwargs: Mapping[str, object]) -> float | None:
    """Returns the one extra keyword that a search uses. LangChain's callers pass others, which are ignored."""
    return cast(float | None, kwargs.get("recall"))


def _scored(hits: list[Hit]) -> Scored:
    return [(hit.document, hit.distance) for hit in hits]


def _unscored(scored: Scored) -> list[Document]:
    return [document for document, _ in scored]


def _diverse(query: Embedding, hits: list[Hit], k: int, lambda_mult: float) -> list[Document]:
    """Chooses `k` of the hits by maximal marginal relevance."""
    chosen = maximal_marginal_relevance(np.array(query), [hit.embedding for hit in hits], lambda_mult, k)
    return [hits[number].document for number in chosen]
