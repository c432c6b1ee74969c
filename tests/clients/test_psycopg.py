"""The psycopg helpers, against NumPy and against what PostgreSQL reads back."""

import asyncio
import datetime
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import psycopg
import pytest
from psycopg.rows import dict_row

from pgvec_py import psycopg as pgvec
from pgvec_py.client import copy
from tests.helpers.orm_schema import QUERY, ROWS, VECTORS, best


@pytest.fixture
def index(db):
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY, shop int, name text, v real[])")
    columns = {"id": range(ROWS), "shop": np.arange(ROWS) % 10, "name": [f"it's {i % 3}%" for i in range(ROWS)]}
    pgvec.copy_vectors(db, "items", "v", VECTORS, columns)
    return pgvec.create_index(db, "items", "v", metric="l2", method="flat")


def ids(hits):
    return [hit[0] for hit in hits]


@pytest.mark.parametrize("column", ["real[]", "float8[]", "vector", "halfvec"])
def test_copy_of_any_matrix_into_any_vector_column(db, column, monkeypatch):
    monkeypatch.setattr(copy, "BLOCK_BYTES", 500)
    db.execute(f"CREATE EXTENSION vector; CREATE TABLE t (id serial, n int, v {column})")
    rng = np.random.default_rng(0)
    for dtype in ("<f4", ">f8", "f2", "u1", "i8"):
        for rows in (0, 1, 37):
            matrix = np.asfortranarray(rng.integers(200, size=(rows, 2 * rng.integers(1, 40))).astype(dtype))[:, ::2]
            db.execute("TRUNCATE t")
            blocks = []
            assert pgvec.copy_vectors(db, "t", "v", matrix, {"n": range(rows)}, advance=blocks.append) == rows
            assert sum(blocks) == rows
            assert db.execute("SELECT n, v::real[] FROM t ORDER BY id").fetchall() == list(enumerate(matrix.tolist()))


def test_copy_of_other_columns(db):
    key, day = uuid.uuid4(), datetime.date(2024, 2, 29)
    # Type: (what is given, what is read back).
    cases = {
        "smallint": ([1, None], [1, None]),
        "bigint": (["7", 2**62], [7, 2**62]),
        "real": (np.array([1, 2]), [1.0, 2.0]),
        "boolean": (np.array([True, False]), [True, False]),
        "numeric": (["1.50", Decimal(2)], [Decimal("1.5"), 2]),
        "text": (["é\t\\N'", ""], ["é\t\\N'", ""]),
        "char(3)": (np.array(["abc", "xyz"]), ["abc", "xyz"]),
        "uuid": ([key, str(key)], [key, key]),
        "date": ([day, "2024-02-29"], [day, day]),
        "timestamp": (np.array(["2024-02-29", "NaT"], "datetime64[ns]"), [datetime.datetime(2024, 2, 29), None]),
        "jsonb": ([{"a": [1]}, "[2]"], [{"a": [1]}, [2]]),
        "int[]": (np.array([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        "mood": (["glad", None], ["glad", None]),
        "positive": ([1, 2], [1, 2]),
    }
    db.execute("CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE SCHEMA s")
    db.execute(f"""CREATE TABLE s."100% Odd" (v real[], {", ".join(f'"{name} %" {name}' for name in cases)})""")
    given = {f"{name} %": values for name, (values, _) in cases.items()}
    pgvec.copy_vectors(db, 's."100% Odd"', "v", [[1, 2], None], given)
    vectors, *others = map(list, zip(*db.execute('TABLE s."100% Odd"'), strict=True))
    assert vectors == [[1, 2], None]
    assert others == [expected for _, expected in cases.values()]


@pytest.mark.parametrize(
    ("vectors", "columns", "message"),
    [
        (np.r_[np.ones((9000, 2)), [[1, np.nan]]], {}, "vector 9000 holds nan"),
        ([[1, 1e39]], {}, "vector 0 holds 1e\\+39"),
        ([[1, 2], [1]], {}, "vector 1 has 1 dimensions: expected 2"),
        (np.ones(3), {}, "expected a matrix"),
        (np.ones((1, 0)), {}, "1 to 16,000 dimensions"),
        ([[1]], {"n": [1, 2]}, 'column "n" needs a sequence of 1 values'),
        ([[1]], {"n": [2**31]}, "out of range"),
        ([[1]], {"n": [1.5]}, "invalid input syntax"),
        ([[1]], {"short": ["abc"]}, "too long"),
        ([[1]], {"typo": [1]}, 'no column "typo": it has n, short, v'),
    ],
)
def test_a_bad_copy_names_the_cause_and_adds_nothing(db, vectors, columns, message):
    db.execute("CREATE TABLE t (n int, short varchar(2), v real[])")
    with pytest.raises((ValueError, psycopg.Error), match=message):
        pgvec.copy_vectors(db, "t", "v", vectors, columns)
    assert db.execute("SELECT count(*) FROM t").fetchone() == (0,)


def test_a_vector_as_a_parameter(db):
    sent = db.execute("SELECT pg_typeof(%(v)s)::text, %(v)s", {"v": pgvec.as_vector(QUERY)}, binary=True).fetchone()
    assert sent == ("real[]", QUERY.tolist())


def test_search(db, index):
    hits = pgvec.search(db, index, QUERY)
    assert ids(hits) == best()
    assert [distance for _, distance in hits] == pytest.approx(np.linalg.norm(VECTORS[best()] - QUERY, axis=1))
    assert pgvec.search(db, index, QUERY.tolist(), 4, after=hits[2], recall=1) == hits[3:7]
    assert pgvec.search(db, index, QUERY, None, max_distance=(hits[5][1] + hits[6][1]) / 2) == hits[:6]
    filtered = {"filter": "shop = ANY ($1) AND name = $2 AND id > $3", "params": [(1, 2), "it's 0%", np.int64(9)]}
    expected = best([i for i in range(10, ROWS) if i % 10 in (1, 2) and i % 3 == 0], 5)
    assert ids(pgvec.search(db, index, QUERY, 5, **filtered)) == expected
    search = pgvec.searcher(db, index, 5, **filtered)
    assert [ids(search(query)) for query in (QUERY, QUERY.astype(float), QUERY.tolist())] == [expected] * 3
    with pytest.raises(TypeError, match="unexpected keyword argument 'fitler'"):
        pgvec.search(db, index, QUERY, fitler="true")


def test_threads_share_a_connection_that_searches_do_not_keep_alive(url, index):
    with psycopg.connect(url) as conn, ThreadPoolExecutor(4) as pool:
        firsts = pool.map(pgvec.search, [conn] * ROWS, [index] * ROWS, VECTORS)
        assert [hits[0][0] for hits in firsts] == list(range(ROWS))
    alive = weakref.ref(conn)
    del conn
    assert alive() is None


def test_the_connections_own_settings_are_no_obstacle(connect, index):
    conn = connect(row_factory=dict_row, cursor_factory=psycopg.ClientCursor, prepare_threshold=None)
    assert ids(pgvec.search(conn, index, QUERY)) == best()
    assert conn.execute("SELECT count(*) FROM pg_prepared_statements WHERE NOT from_sql").fetchone() == {"count": 0}


def test_search_batch_fills_and_pads_matrices(db, index):
    found, distances = pgvec.search_batch(db, index, VECTORS[:20], 4, filter="id < $1", params=[3])
    assert found.tolist() == [[*best(range(3), query=query), -1] for query in VECTORS[:20]]
    assert distances[:, :3] == pytest.approx(np.linalg.norm(VECTORS[found[:, :3]] - VECTORS[:20, None], axis=2))
    assert np.isinf(distances[:, 3]).all()
    assert pgvec.search_batch(db, index, VECTORS[:0], 4)[0].shape == (0, 4)


def test_uuid_keys(db):
    keys = [uuid.UUID(int=i) for i in range(ROWS)]
    db.execute("CREATE TABLE t (id uuid PRIMARY KEY, v real[])")
    pgvec.copy_vectors(db, "t", "v", VECTORS, {"id": keys})
    index = pgvec.create_index(db, "t", "v", metric="l2", method="flat")
    first = pgvec.search(db, index, QUERY, 5, key_type=uuid.UUID)
    second = pgvec.search(db, index, QUERY, 5, key_type=uuid.UUID, after=first[-1])
    assert ids(first + second) == [keys[i] for i in best()]
    assert pgvec.search_batch(db, index, VECTORS[:3], 1, key_type=uuid.UUID)[0][:, 0].tolist() == keys[:3]


def test_asynchronous_searches(url, index):
    async def run():
        async with await psycopg.AsyncConnection.connect(url) as conn:
            return await pgvec.search_async(conn, index, QUERY), await pgvec.search_batch_async(conn, index, [QUERY])

    hits, (found, _) = asyncio.run(run())
    assert ids(hits) == found[0].tolist() == best()


def test_neighbors(db, index):
    pairs = pgvec.neighbors(db, index, 1, source_filter="id < $1", params=[3], same=["shop"])
    assert sorted(pair[:2] for pair in pairs) == [
        (i, best(range(i + 10, ROWS, 10), 1, VECTORS[i])[0]) for i in range(3)
    ]


def test_upkeep(db, index):
    graph = pgvec.create_index(db, "items", "v", name="graph", method="hnsw", recall=0.9, options={"m": 8}, build=False)
    pgvec.optimize(db, graph, rebuild=True)
    pgvec.prewarm(db, graph)
    assert pgvec.check(db, graph) == []
    assert pgvec.explain(db, graph, QUERY)["pending"] == 0
    assert max(point["recall"] for point in pgvec.measure_recall(db, graph, VECTORS[:20] + 0.1, k=5)) > 0.9
    assert sum(point["is_default"] for point in pgvec.tune(db, graph)) == 1
    assert [(row["name"], row["rows"]) for row in pgvec.indexes(db)] == [(graph, ROWS), (index, ROWS)]
    pgvec.drop_index(db, graph)
    pgvec.drop_index(db, graph, if_exists=True)
    assert [row["name"] for row in pgvec.indexes(db)] == [index]
