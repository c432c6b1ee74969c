"""LangChain's standard suite, and what it leaves out: filters, names, engines, scores and diversity."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime

import pytest
import pytest_asyncio
from langchain_core.documents import Document
from langchain_tests.integration_tests import VectorStoreIntegrationTests
from sqlalchemy import select
from sqlalchemy.ext.asyncio import create_async_engine

from pgvec_py.langchain import PgvecVectorStore, filters
from tests.helpers import langchain_stores
from tests.helpers.brute_force import call
from tests.helpers.langchain_stores import Line, Unpaid, holding, matching, numbers
from tests.helpers.orm_schema import driver_url, engine_for
from tests.helpers.sites import one

# The fixtures.
engine = langchain_stores.engine
store = langchain_stores.store


@pytest.mark.filterwarnings("ignore:.*is marked with '@pytest.mark.asyncio'")
@pytest.mark.asyncio
class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, url):
        with engine_for(url) as engine:
            yield PgvecVectorStore(self.get_embeddings(), engine)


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
        ({"n": {"$nin": list(range(57))}}, [57]),
        ({"name": {"$exists": False}}, [58, 59]),
        ({"name": {"$like": "Doc 4_"}}, [40, 41, 42]),
        ({"name": {"$ilike": "doc 5%"}}, [5, 50, 51]),
        ({"tags": [1]}, [1, 3, 5]),
        ({"$or": [{"n": 9}, {"$and": [{"n": {"$gt": 55}}, {"tags": [0]}]}]}, [9, 56]),
        ({"$not": {"name": {"$like": "Doc%"}}}, []),
        ({"$not": {"name": {"$like": "Doc _"}}}, [10, 11, 12]),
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


FIELDS = {
    "seven": 7,
    "eight": 8,
    "digit": "7",
    "a": "a",
    "b": "b",
    "true": True,
    "null": None,
    "list": ["a", "b"],
    "object": {"x": 1},
}
# A test, the documents that pass it, and those that pass its negation. Any other is left out by both.
MEANINGS = [
    (7, "seven", "eight"),
    (7.0, "seven", "eight"),
    ("a", "a list", "digit b"),
    (True, "true", ""),
    (None, "null", "seven eight digit a b true list object"),
    (["a", "b"], "list", "seven eight digit a b true object"),
    ({"$eq": {"x": 1}}, "object", "seven eight digit a b true list"),
    ({"$ne": 7}, "eight", "seven"),
    ({"$ne": "a"}, "digit b list", "a"),
    ({"$ne": None}, "seven eight digit a b true list object", "null"),
    ({"$lt": 8}, "seven", "eight"),
    ({"$gt": "a"}, "b list", "digit a"),
    ({"$gt": float("nan")}, "", ""),
    ({"$between": [7.5, float("inf")]}, "eight", "seven"),
    ({"$in": [7]}, "seven digit", "eight a b true list object"),
    ({"$in": ["7", "a"]}, "seven digit a", "eight b true list object"),
    ({"$in": [None, True]}, "null true", "seven eight digit a b list object"),
    ({"$nin": ["7", "a"]}, "eight b true list object", "seven digit a"),
    ({"$like": "_"}, "seven eight digit a b", "true list object"),
    ({"$ilike": "A"}, "a", "seven eight digit b true list object"),
    ({"$exists": True}, " ".join(FIELDS), "missing scalar"),
]


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
@pytest.mark.parametrize(
    ("name", "wrap"),
    [
        ("f", lambda value: {"f": value}),
        ("info.by.f", lambda value: {"info": {"by": {"f": value}}}),
        ("info.f", lambda value: {"info.f": value}),
        ("it's 100% {\\ :x $1", lambda value: {"it's 100% {\\ :x $1": value}),
    ],
    ids=["plain", "nested", "dotted", "odd"],
)
def test_what_each_test_means_for_each_kind_of_field(url, driver, name, wrap):
    metadatas = {key: wrap(value) for key, value in FIELDS.items()} | {"missing": {}, "scalar": {"info": "f"}}
    with engine_for(url, driver) as engine:
        store = holding(engine, metadatas)
        for test, passing, failing in MEANINGS:
            assert matching(store, {name: test}) == {*passing.split()}, test
            assert matching(store, {"$not": {name: test}}) == {*failing.split()}, test
            assert matching(store, {"$NOT": [{"$not": {name: test}}]}) == {*passing.split()}, test
        store.delete(filter={name: {"$ne": 7}})
        assert matching(store, None) == metadatas.keys() - {"eight"}


def test_equality_uses_the_index_on_metadata(store):
    for filter in ({"n": 7}, {"info.source": "wiki"}):
        statement = select(store.table.c.id).where(filters.condition(store.table.c.metadata, filter))
        sql = statement.compile(store.engine, compile_kwargs={"literal_binds": True})
        with store.engine.connect() as connection:
            connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
            assert "My Docs_metadata_idx" in str(connection.exec_driver_sql(f"EXPLAIN {sql}").all())


@pytest.mark.parametrize(
    "filter",
    [
        *({operator: operand} for operator in ("$and", "$or", "$not") for operand in ([], (), {}, [{}], None)),
        {"$not": {"$or": []}},
        {"$or": [{"n": 1}, {}]},
        {"$and": [{"$and": []}]},
        {"n": {}},
        {"n": {"$exists": "false"}},
        {"n": {"$nin": "abc"}},
        {"n": {"$between": [1]}},
        {"n": {"$like": 1}},
        {"n": {"$gt": [1]}},
        {"n": {"m": 1}},
        {"n": "a\0"},
        {"\ud800": 1},
        [],
        "n = 1",
    ],
    ids=ascii,
)
def test_an_empty_or_malformed_filter_is_refused(store, filter):
    with pytest.raises(ValueError):
        store.delete(filter=filter)
    with pytest.raises(ValueError):
        store.similarity_search("0", filter=filter)
    assert len(matching(store, None)) == 60


def test_a_filter_that_leaves_nothing_out_deletes_nothing(store):
    everything, nothing = {"n": {"$nin": []}}, {"n": {"$in": set()}}
    for filter in (
        everything,
        {"$not": nothing},
        {"$and": [everything, everything]},
        {"$or": [{"n": 1}, everything]},
        {"$not": {"$and": [{"n": 1}, nothing]}},
        {"$not": {"$not": everything}},
    ):
        with pytest.raises(ValueError, match="would empty the store"):
            store.delete(filter=filter)
        assert len(matching(store, filter)) == 60
    assert store.delete(filter={}) is False
    store.delete([], {"n": 1})
    store.delete(filter=nothing)
    with pytest.raises(ValueError, match="expected a list of ids"):
        store.delete("12")
    assert len(matching(store, None)) == 60
    store.delete(filter={"$and": [everything, {"n": 1}]})
    assert numbers(store.similarity_search("0", 2)) == [0, 2]


@pytest.mark.parametrize("stem", ["t" * 62, "é" * 31, 'a "b" 100% :c.'])
def test_stores_with_like_names_share_no_index(engine, db, stem):
    for last in "123":
        holding(engine, {last: {}}, stem + last)
    for last in "123":
        assert matching(PgvecVectorStore(Line(), engine, stem + last), None) == {last}
    assert one(db, "SELECT count(DISTINCT name) FROM pgvec.indexes") == 3
    assert one(db, "SELECT count(*) FROM pg_indexes WHERE indexdef LIKE '%gin (metadata jsonb_path_ops)'") == 3


def test_a_name_that_postgresql_would_cut_is_refused(engine):
    with pytest.raises(ValueError, match="64 bytes"):
        PgvecVectorStore(Line(), engine, "é" * 32)


def test_stores_in_two_schemas_are_apart(engine, db):
    db.execute('CREATE SCHEMA "Other"')
    here = holding(engine, {"here": {}})
    there = holding(engine.execution_options(schema_translate_map={None: "Other"}), {"there": {}})
    assert (matching(here, None), matching(there, None)) == ({"here"}, {"there"})
    assert matching(PgvecVectorStore(Line(), engine, schema="Other"), None) == {"there"}


def test_a_renamed_store_keeps_its_index_and_frees_its_name(engine, db):
    holding(engine, {"old": {}})
    db.execute("ALTER TABLE documents RENAME TO archive")
    assert matching(holding(engine, {"new": {}}), None) == {"new"}
    assert matching(PgvecVectorStore(Line(), engine, "archive"), None) == {"old"}
    assert one(db, "SELECT count(*) FROM pgvec.indexes") == 2


def test_a_store_takes_the_index_of_its_metric(engine, db):
    holding(engine, {"a": {}})
    call(db, "create_index", "documents", "embedding", name="second", metric="l1")
    for metric, distance in {"cosine": 1 - 0.5**0.5, "l1": 1}.items():
        [(_, found)] = PgvecVectorStore(Line(), engine, metric=metric).similarity_search_with_score("10")
        assert found == pytest.approx(distance)


def test_a_role_that_only_reads_opens_a_store(engine, db):
    holding(engine, {"a": {"n": 1}})
    reader = f"reader_{db.info.dbname}"
    db.execute(f"CREATE ROLE {reader}; GRANT SELECT ON documents TO {reader}")
    with engine_for(engine.url, connect_args={"options": f"-c role={reader}"}) as reading:
        assert matching(PgvecVectorStore(Line(), reading), {"n": 1}) == {"a"}
        with pytest.raises(ValueError, match="metric cosine, not l2"):
            PgvecVectorStore(Line(), reading, metric="l2")


def test_a_dropped_index_is_made_again(engine, db):
    holding(engine, {"a": {}})
    call(db, "drop_index", one(db, "SELECT name FROM pgvec.indexes"))
    assert matching(PgvecVectorStore(Line(), engine), None) == {"a"}


@pytest.mark.parametrize("level", ["AUTOCOMMIT", "REPEATABLE READ"])
def test_workers_that_start_together_make_one_store(url, db, level):
    with engine_for(url, isolation_level=level) as engine, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: PgvecVectorStore(Line(), engine), range(4)))
    assert db.execute("SELECT state FROM pgvec.indexes").fetchall() == [("ready",)]


@pytest_asyncio.fixture(params=["psycopg", "asyncpg"])
async def async_engine(request, url):
    engine = create_async_engine(driver_url(url, request.param))
    yield engine
    await engine.dispose()


@pytest.mark.asyncio
async def test_an_asynchronous_engine_serves_every_method(async_engine):
    documents = [Document(str(n), id=str(n), metadata={"n": n, "day": date(2024, 1, 1 + n)}) for n in range(20)]
    store = await PgvecVectorStore.afrom_documents(documents, Line(), connection=async_engine, table="100% :x")
    await store.aadd_embeddings(["20"], [[1, 2]], ids=["20"])
    late = {"day": {"$gt": datetime(2024, 1, 10)}}
    assert numbers(await store.asimilarity_search("0", 2, filter=late)) == [10, 11]
    assert numbers(await store.asimilarity_search_by_vector([1, 2], 1)) == [20]
    assert numbers(await store.amax_marginal_relevance_search("0", 2, lambda_mult=0.1, filter={"n": {"$lt": 9}})) == [
        0,
        8,
    ]
    assert numbers(await store.as_retriever(search_kwargs={"k": 1}).ainvoke("4")) == [4]
    [(_, relevance)] = await store.asimilarity_search_with_relevance_scores("0", 1, filter={"n": 10})
    assert relevance == pytest.approx(0.5**0.5)
    await store.adelete(["1"])
    await store.adelete(filter={"n": {"$in": [2]}})
    assert await store.aget_by_ids(["1", "2", "3"]) == [Document("3", id="3", metadata={"n": 3, "day": "2024-01-04"})]

    with pytest.raises(ValueError, match="metric cosine, not l2"):
        await PgvecVectorStore(Line(), async_engine, "100% :x", metric="l2").asimilarity_search("0")
    with pytest.raises(TypeError, match="asynchronous engine"):
        PgvecVectorStore(Unpaid(), async_engine).add_texts(["1"])


@pytest.mark.asyncio
async def test_filters_mean_the_same_on_an_asynchronous_engine(async_engine):
    store = PgvecVectorStore(Line(), async_engine)
    await asyncio.gather(*(store.aadd_texts(["1"], [{"f": value}], ids=[key]) for key, value in FIELDS.items()))
    for test, passing, _ in MEANINGS:
        found = await store.asimilarity_search("0", 100, filter={"f": test})
        assert {document.id for document in found} == {*passing.split()}, test
