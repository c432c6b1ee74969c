"""The Python values that a LangChain store takes in metadata and filters, and those that it refuses."""

import asyncio
import dataclasses
import enum
import re
import sys
import types
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest
from langchain_core.documents import Document

from pgvec_py.langchain import PgvecVectorStore
from tests.helpers import langchain_stores
from tests.helpers.langchain_stores import Line, Unpaid, holding, matching, numbers
from tests.helpers.orm_schema import engine_for
from tests.helpers.sites import one

# The fixtures.
engine = langchain_stores.engine
store = langchain_stores.store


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
