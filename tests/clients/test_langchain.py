"""LangChain's standard suite, and what it leaves out: filters, values, names, engines, scores and diversity."""

import asyncio
import dataclasses
import enum
import re
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest
import pytest_asyncio
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_tests.integration_tests import VectorStoreIntegrationTests
from sqlalchemy import select
from sqlalchemy.ext.asyncio import create_async_engine

from pgvec_py.langchain import PgvecVectorStore, filters
from tests.helpers.brute_force import call
from tests.helpers.orm_schema import driver_url, engine_for
from tests.helpers.sites import one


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


class Colour(enum.Enum):
    RED = "red"


class Size(enum.IntEnum):
    LARGE = 3


@dataclasses.dataclass
class Box:
    width: Decimal


VALUES = [
    (datetime(2024, 5, 6, 7, 8, 9), "2024-05-06T07:08:09"),
    (datetime(2024, 5, 6, 7, 8, 9, 10, timezone(timedelta(hours=2))), "2024-05-06T07:08:09.000010+02:00"),
    (date(2024, 5, 6), "2024-05-06"),
    (time(7, 8), "07:08:00"),
    (timedelta(minutes=2), 120),
    (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    (Decimal("1.10"), 1.1),
    (Decimal(10**30 + 1), 10**30 + 1),
    (Decimal("NaN"), None),
    (Path("a/b.pdf"), "a/b.pdf"),
    (Colour.RED, "red"),
    (Size.LARGE, 3),
    ({10, 9, "a"}, [9, 10, "a"]),
    ((1, (2, date(2024, 5, 6))), [1, [2, "2024-05-06"]]),
    ("é".encode(), "é"),
    ("\\u0000", "\\u0000"),
    (np.int64(5), 5),
    (np.float32(0.1), 0.1),
    (np.bool_(True), True),
    (np.str_("s"), "s"),
    (np.array(4), 4),
    (np.array([[0.1, np.nan]], np.float32), [[0.1, None]]),
    (np.datetime64("2024-05-06T07:08:09.000000000"), "2024-05-06T07:08:09"),
    (np.datetime64("NaT", "ns"), None),
    (float("nan"), None),
    (-np.inf, None),
    (Box(Decimal(2)), {"width": 2}),
    (
        {1: "a", None: "b", Colour.RED: "c", date(2024, 5, 6): "d"},
        {"1": "a", "null": "b", "red": "c", "2024-05-06": "d"},
    ),
]


def test_ordinary_python_values_are_stored_and_found(engine):
    store = holding(engine, {str(n): {n: value} for n, (value, _) in enumerate(VALUES)})
    for n, (value, stored) in enumerate(VALUES):
        assert store.get_by_ids([str(n)])[0].metadata == {str(n): stored}, value
        for test in ({"$eq": value}, {"$eq": stored}, {"$in": [value]}):
            assert matching(store, {n: test}) == {str(n)}, test
        for test in ({"$ne": value}, {"$nin": (value,)}):
            assert matching(store, {n: test}) == set(), test


def test_the_missing_values_of_pandas_are_null(engine, monkeypatch):
    pandas = types.SimpleNamespace(NA=object(), NaT=datetime.min)  # its NaT is a datetime too
    monkeypatch.setitem(sys.modules, "pandas", pandas)
    store = holding(engine, {"a": {"count": pandas.NA, "day": pandas.NaT}})
    assert store.get_by_ids(["a"])[0].metadata == {"count": None, "day": None}


def test_arrays_serve_as_lists(engine):
    store = PgvecVectorStore(Line(), engine)
    store.add_embeddings(np.array(["0", "1"]), np.eye(2), np.array([{"n": 1}, {"n": 2}]), ids=np.arange(2))
    assert matching(store, {"n": {"$in": np.array([2, 3])}}) == {"1"}
    assert matching(store, {"n": {"$between": np.array([0.5, 1.5])}}) == {"0"}


def test_times_compare_as_instants_and_dates_as_days(url):
    times = {
        "east": datetime(2024, 5, 6, 12, tzinfo=timezone(timedelta(hours=5, minutes=30))),
        "west": "2024-05-06T03:00-05:00",
        "zulu": "2024-05-06T09:00:00.123456789Z",
        "naive": "2024-05-06 10:00:00",
        "day": date(2024, 5, 7),
        "impossible": "2024-13-45T00:00:00",
        "word": "soon",
        "number": 2024,
    }
    with engine_for(url, connect_args={"options": "-c TimeZone=Asia/Tokyo"}) as engine:
        store = holding(engine, {key: {"at": value} for key, value in times.items()})
        eight = datetime(2024, 5, 6, 8, tzinfo=UTC)
        assert matching(store, {"at": eight}) == {"west"}
        assert matching(store, {"at": {"$lt": eight}}) == {"east"}
        assert matching(store, {"at": {"$gt": eight.replace(tzinfo=None)}}) == {"zulu", "naive", "day"}
        assert matching(store, {"at": {"$nin": [eight]}}) == {"east", "zulu", "naive", "day"}
        assert matching(store, {"at": {"$lte": date(2024, 5, 6)}}) == {"east", "west", "zulu", "naive"}


class Unpaid(Line):
    def embed_documents(self, texts):
        raise AssertionError("a faulty batch was embedded")


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"page_content": "pa\0ge"}, "the text has a NUL at position 2"),
        ({"page_content": "\udc80"}, "the text has the lone surrogate"),
        ({"id": "scan-7\0"}, "the id has a NUL"),
        ({"metadata": {"pdf": {"by": ["x", "\0"]}}}, "metadata['pdf']['by'][1] has a NUL"),
        ({"metadata": {"a\0": 1}}, "the key 'a\\x00' of metadata has a NUL"),
        ({"metadata": {"path": Path("\udcff")}}, "metadata['path'] has the lone surrogate"),
        ({"metadata": {"raw": b"\0"}}, "metadata['raw'] has a NUL"),
        ({"metadata": {"raw": b"\xff"}}, "not UTF-8"),
        ({"metadata": {"thing": object()}}, "metadata['thing'] is of type object"),
        ({"metadata": {1: "a", "1": "b"}}, "two keys"),
        ({"metadata": {"loop": LOOP}}, "contains itself"),
    ],
    ids=lambda value: ascii(value) if isinstance(value, str) else "",
)
def test_a_faulty_document_is_named_before_anything_is_embedded(engine, db, fields, fault):
    store = PgvecVectorStore(Unpaid(), engine)
    documents = [Document("fine", id="good"), Document(**{"page_content": "page", "id": "scan-7", **fields})]
    message = rf"document 1 \(id 'scan-7.*{re.escape(fault)}"
    with pytest.raises(ValueError, match=message):
        store.add_documents(documents)
    with pytest.raises(ValueError, match=message):
        asyncio.run(store.aadd_documents(documents))
    assert one(db, "SELECT count(*) FROM documents") == 0


def test_a_document_with_no_id_is_named_by_its_place_and_text(store):
    with pytest.raises(ValueError, match=r"document 1 \(starting 'scan\\x00'\)"):
        store.add_embeddings(["fine", "scan\0"], [[1, 0], [1, 1]])
    assert numbers(store.get_by_ids(["\0", "3"])) == [3]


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
