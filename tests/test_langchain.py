"""LangChain's standard suite, and what it leaves out: filters, scores and diversity."""

import pytest
from langchain_core.embeddings import Embeddings
from langchain_tests.integration_tests import VectorStoreIntegrationTests
from library import engine_for

from pgvec_py.langchain import PgvecVectorStore


@pytest.mark.filterwarnings("ignore:.*is marked with '@pytest.mark.asyncio'")
@pytest.mark.asyncio
class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, url):
        with engine_for(url) as engine:
            yield PgvecVectorStore(self.get_embeddings(), engine)


class Line(Embeddings):
    """The text "n" is a point that turns further from "0" as n grows."""

    def embed_query(self, text):
        return [1.0, float(text) / 10]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


@pytest.fixture
def store(url):
    texts = [str(n) for n in range(60)]
    metadatas = [{"n": n, "name": f"Doc {n}", "tags": [n % 2]} for n in range(58)] + [{"n": "7"}, {}]
    store = PgvecVectorStore.from_texts(texts, Line(), metadatas, ids=texts, connection=url, table="My Docs")
    yield store
    store.engine.dispose()


def numbers(documents):
    return [int(document.id) for document in documents]


def test_filters(store):
    cases = [
        ({"n": 7}, [7]),
        ({"n": "7"}, [58]),
        ({"n": {"$ne": 1}}, [0, 2, 3]),
        ({"n": {"$gt": 50, "$lte": 52}}, [51, 52]),
        ({"n": {"$lt": 2}}, [0, 1]),
        ({"n": {"$gte": 57}}, [57]),
        ({"n": {"$between": [40, 41]}}, [40, 41]),
        ({"n": {"$in": [30, 50]}}, [30, 50]),
        ({"n": {"$in": []}}, []),
        ({"n": {"$nin": list(range(57))}}, [57, 58, 59]),
        ({"name": {"$exists": False}}, [58, 59]),
        ({"name": {"$like": "Doc 4_"}}, [40, 41, 42]),
        ({"name": {"$ilike": "doc 5%"}}, [5, 50, 51]),
        ({"tags": [1]}, [1, 3, 5]),
        ({"$or": [{"n": 9}, {"$and": [{"n": {"$gt": 55}}, {"tags": [0]}]}]}, [9, 56]),
        ({"$not": {"name": {"$like": "Doc%"}}}, [58, 59]),
        ({"n'; --": 1}, []),
    ]
    for filter, expected in cases:
        assert numbers(store.similarity_search("0", 3, filter=filter)) == expected, filter
    with pytest.raises(ValueError, match=r"unknown filter operator '\$near'"):
        store.similarity_search("0", filter={"n": {"$near": 1}})


def test_scores_and_diversity(store):
    assert store.similarity_search_with_score("0", 1, filter={"n": 10})[0][1] == pytest.approx(1 - 0.5**0.5)
    assert store.similarity_search_with_relevance_scores("0", 1, filter={"n": 10})[0][1] == pytest.approx(0.5**0.5)
    assert numbers(store.max_marginal_relevance_search("0", 2, fetch_k=20, lambda_mult=0.1)) == [0, 19]
    assert numbers(store.as_retriever(search_kwargs={"k": 2, "filter": {"tags": [1]}}).invoke("0")) == [1, 3]


def test_deleting_needs_ids_or_a_filter(store):
    assert store.delete() is False
    store.delete([])
    store.delete(filter={"n": {"$between": [1, 57]}})
    assert numbers(store.similarity_search("0", 100)) == [0, 58, 59]


def test_reopening_keeps_the_documents_and_the_metric(store):
    assert numbers(PgvecVectorStore(Line(), store.engine, "My Docs").similarity_search("3", 1)) == [3]
    with pytest.raises(ValueError, match="metric cosine, not l2"):
        PgvecVectorStore(Line(), store.engine, "My Docs", metric="l2")
