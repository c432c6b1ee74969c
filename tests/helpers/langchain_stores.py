"""Small LangChain stores whose nearest documents are known."""

import pytest
from langchain_core.embeddings import Embeddings

from pgvec_py.langchain import PgvecVectorStore
from tests.helpers.orm_schema import engine_for


class Line(Embeddings):
    """The text "n" is a point that turns further from "0" as n grows."""

    def embed_query(self, text):
        return [1.0, float(text) / 10]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


class Unpaid(Line):
    def embed_documents(self, texts):
        raise AssertionError("a faulty batch was embedded")


@pytest.fixture
def store(url):
    texts = [str(n) for n in range(60)]
    metadatas = [{"n": n, "name": f"Doc {n}", "tags": [n % 2]} for n in range(58)] + [{"n": "7"}, {}]
    store = PgvecVectorStore.from_texts(texts, Line(), metadatas, ids=texts, connection=url, table="My Docs")
    yield store
    store.engine.dispose()


def numbers(documents):
    return [int(document.id) for document in documents]


@pytest.fixture
def engine(url):
    with engine_for(url) as found:
        yield found


def holding(engine, metadatas, table="documents"):
    """Returns a store with a document for each id in `metadatas`."""
    texts = [str(n) for n in range(len(metadatas))]
    return PgvecVectorStore.from_texts(
        texts, Line(), [*metadatas.values()], ids=[*metadatas], connection=engine, table=table
    )


def matching(store, filter):
    return {document.id for document in store.similarity_search("0", 100, filter=filter)}
