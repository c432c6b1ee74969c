"""`pgvec load --upsert`."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from tests.helpers import loading
from tests.helpers.loading import table
from tests.helpers.sites import one, until

pytestmark = pytest.mark.container

load = loading.load  # the fixture


def counts(output):
    result = json.loads(output)
    return result["inserted"], result["updated"], result["unchanged"]


def write(path, rows):
    """Writes pairs of an id and a vector in the format that the file's name says."""
    ids, vectors = zip(*rows, strict=True)
    records = [{"id": key, "embedding": vector} for key, vector in rows]
    match path.suffix:
        case ".csv":
            path.write_text("id,embedding\n" + "".join(f'{key},"{vector}"\n' for key, vector in rows))
        case ".json":
            path.write_text(json.dumps(records))
        case ".jsonl":
            path.write_text("\n".join(map(json.dumps, records)))
        case ".parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
        case ".npz":
            np.savez(path, id=ids, embedding=np.float32(vectors))
        case ".npy":
            np.save(path, np.array(rows, [("id", "i8"), ("embedding", "f4", 2)]))


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.jsonl", "a.parquet", "a.npz", "a.npy"])
def test_each_format_that_has_keys(load, db, tmp_path, name):
    write(tmp_path / name, [(1, [1, 0]), (2, [2, 0]), (3, [3, 0])])
    assert "3 rows (3 inserted, 0 updated, 0 unchanged)" in load(name, None, "--upsert")
    write(tmp_path / name, [(4, [9, 9]), (2, [2, 2]), (3, [3, 0]), (4, [4, 0])])
    output = load(name, None, "--upsert", "--json")
    assert counts(output) == (1, 1, 1)
    assert "1 of the rows were skipped" in output
    assert table(db) == [(1, [1, 0]), (2, [2, 2]), (3, [3, 0]), (4, [4, 0])]


def test_random_files_agree_with_a_dict(load, db, tmp_path):
    rng = random.Random(15)
    expected = {}
    for size in (40, 9000, 300):
        rows = [(rng.randrange(8000), [rng.randrange(1, 4), 1]) for _ in range(size)]
        last = dict(rows)
        new = len(last.keys() - expected.keys())
        same = sum(expected.get(key) == vector for key, vector in last.items())
        write(tmp_path / "a.csv", rows)
        assert counts(load("a.csv", None, "--upsert", "--json", index=True)) == (new, len(last) - new - same, same)
        expected |= last
        assert table(db) == sorted(expected.items())
    assert db.execute("SELECT * FROM pgvec.check('items(embedding)')").fetchall() == []


@pytest.mark.parametrize("kind", ["real[]", "halfvec(2)"])
@pytest.mark.usefixtures("no_worker")
def test_only_what_differs_is_written_or_indexed(load, db, kind):
    db.execute("CREATE EXTENSION IF NOT EXISTS vector")
    db.execute(f"CREATE TABLE items (id int PRIMARY KEY, price numeric, extra json, embedding {kind})")
    rows = "id,price,extra,embedding\n1,1.1,{},[0.1 1]\n2,2.2,,[0.2 1]\n3,3.3,{},[0.3 1]\n"
    load("a.csv", rows, index=True)
    version = one(db, "SELECT xmin::text FROM items WHERE id = 2")
    assert counts(load("a.csv", rows.replace("1.1", "1.10").replace("[0.3 1]", ""), "--upsert", "--json")) == (0, 2, 1)
    assert one(db, "SELECT xmin::text FROM items WHERE id = 2") == version
    assert str(one(db, "SELECT price FROM items WHERE id = 1")) == "1.10"
    assert one(db, "SELECT array_agg(id) FROM items WHERE embedding IS NULL") == [3]
    assert one(db, "SELECT array_agg(key) FROM pgvec._changes") == ["3"]


def test_columns_that_the_file_lacks_keep_their_values(load, db):
    db.execute("""CREATE TABLE items (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, title text NOT NULL,
        stock int DEFAULT 7, embedding real[])""")
    db.execute("INSERT INTO items (title, stock) VALUES ('tea', 1)")
    load("a.csv", "id,embedding\n1,[1 2]\n", "--upsert")
    assert "line 3: null value" in load("a.csv", "id,embedding\n1,[3 4]\n5,[5 6]\n", "--upsert", status=1)
    load("a.csv", "id,title,embedding\n5,bread,[5 6]\n", "--upsert")
    assert table(db) == [(1, "tea", 1, [1, 2]), (5, "bread", 7, [5, 6])]


def test_a_key_of_two_columns_with_odd_names_on_partitions(load, db):
    db.execute("""
        CREATE TABLE items ("Shop" int, "100%" text, v real[], PRIMARY KEY ("Shop", "100%")) PARTITION BY LIST ("Shop");
        CREATE TABLE rest PARTITION OF items DEFAULT;
        INSERT INTO items VALUES (1, 'a', '{0}')
    """)
    assert counts(load("a.csv", "shop,100%,embedding\n1,a,[1]\n2,a,[2]\n", "--upsert", "--json")) == (1, 1, 0)
    assert table(db) == [(1, "a", [1]), (2, "a", [2])]


def test_another_unique_column_can_be_the_key(load, db):
    db.execute("CREATE TABLE items (id serial PRIMARY KEY, sku text UNIQUE, shop int, embedding real[])")
    for rows in ("a,1,[1]\n", "b,1,[2]\na,1,[3]\n"):
        load("a.csv", "sku,shop,embedding\n" + rows, "--upsert", "--key", "SKU")
    assert table(db) == [(1, "a", 1, [3]), (2, "b", 1, [2])]
    assert "no unique column shop" in load("a.csv", None, "--upsert", "--key", "shop", status=1)


def test_rows_need_keys(load, db, tmp_path):
    np.save(tmp_path / "a.npy", np.eye(2))
    load("a.npy")
    assert "a.npy has no column id" in load("a.npy", None, "--upsert", status=1)
    assert "line 3: the key (id) is missing" in load("a.csv", "id,embedding\n0,[5 5]\n,[6 6]\n", "--upsert", status=1)
    db.execute("ALTER TABLE items DROP CONSTRAINT items_pkey")
    assert "has no primary key" in load("a.csv", None, "--upsert", status=1)
    assert table(db) == [(0, [1, 0]), (1, [0, 1])]


def test_a_refused_update_names_its_line_and_changes_nothing(load, db):
    load("a.csv", "id,n,embedding\n1,1,[1]\n2,2,[2]\n")
    db.execute("ALTER TABLE items ADD CHECK (n > 0)")
    assert "line 4: new row" in load("a.csv", "id,n,embedding\n3,3,[3]\n1,5,[1]\n2,0,[2]\n", "--upsert", status=1)
    assert table(db) == [(1, 1, [1]), (2, 2, [2])]


def test_a_key_that_another_transaction_adds_meanwhile_is_updated(load, db, connect):
    db.execute("CREATE TABLE items (id int PRIMARY KEY, embedding real[])")
    watcher = connect()
    waits = "SELECT count(*) FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))"
    with ThreadPoolExecutor() as pool, db.transaction():
        db.execute("INSERT INTO items VALUES (1, '{0}')")
        loaded = pool.submit(load, "a.csv", "id,embedding\n1,[1]\n", "--upsert", "--json")
        until(lambda: loaded.done() or one(watcher, waits, db.info.backend_pid))
    assert counts(loaded.result()) == (0, 1, 0)
    assert table(db) == [(1, [1])]
