"""`pgvec load` on each way that pandas and NumPy write vectors."""

import datetime
import gzip
import json
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

from pgvec_py.cli.files import json_rows, json_stream, open_source
from pgvec_py.cli.files.source import Options
from tests.helpers import loading
from tests.helpers.loading import column, table

pytestmark = pytest.mark.container

load = loading.load  # the fixture

MATRIX = (np.arange(120).reshape(3, 40) / 8 - 3).astype(np.float32)  # wide enough for NumPy to wrap its lines
NUMBERED_ROWS = list(enumerate(MATRIX.tolist()))
WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path),
    "bare.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.tsv": lambda frame, path: frame.to_csv(path, sep="\t", na_rep="NaN"),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "indented.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    **{
        f"{orient}.json": lambda frame, path, orient=orient: frame.to_json(path, orient=orient)
        for orient in ("records", "split", "index", "columns", "table")
    },
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("layout", ["cells", "numbered columns"])
@pytest.mark.parametrize("exists", [False, True])
def test_a_data_frame_however_pandas_writes_it(load, db, tmp_path, name, layout, exists):
    frame = pd.DataFrame({"id": [7.0, 8.0, 10.0], "title": ["Tea,\ngreen", None, "Café"]}, index=[4, 9, 2])
    frame["stock"] = pd.array([1, None, 3], "Int64")
    if layout == "cells":
        frame["embedding"] = [MATRIX[0], None, MATRIX[2]]
    else:
        frame = frame.join(pd.DataFrame(MATRIX[::2], index=[4, 2]).add_prefix("e"))
    if exists:
        db.execute("CREATE TABLE items (id bigint PRIMARY KEY, title text, stock int, embedding real[])")
    WRITERS[name](frame, tmp_path / name)
    load(name)
    title = "NaN" if name == "a.tsv" else None
    assert db.execute("SELECT id, title, stock, embedding FROM items ORDER BY id").fetchall() == [
        (7, "Tea,\ngreen", 1, MATRIX[0].tolist()),
        (8, title, None, None),
        (10, "Café", 3, MATRIX[2].tolist()),
    ]
    assert column(db, "id")[0] == "bigint"


@pytest.mark.parametrize(
    "cell",
    [
        np.ndarray.tolist,
        list,
        tuple,
        repr,
        lambda row: repr(row.astype(">f8")),
        lambda row: list(row.astype("f2")),
        lambda row: row[None],
        lambda row: [row],
    ],
)
def test_vectors_as_python_and_numpy_print_them(load, db, tmp_path, cell):
    pd.DataFrame({"embedding": [cell(row) for row in MATRIX]}).to_csv(tmp_path / "a.csv", index=False)
    load("a.csv")
    assert table(db) == NUMBERED_ROWS


@pytest.mark.parametrize("cell", [str, repr])
def test_an_abbreviated_vector_is_refused(load, tmp_path, cell):
    pd.DataFrame({"embedding": [cell(np.ones(1536, "f4"))]}).to_csv(tmp_path / "a.csv")
    assert "line 2: the vector holds '...', where NumPy left numbers out" in load("a.csv", status=1)


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in ("index.json", "columns.json")])
def test_a_frame_that_is_only_a_matrix(load, db, tmp_path, name):
    WRITERS[name](pd.DataFrame(MATRIX).rename(columns=str if "table" in name else int), tmp_path / name)
    load(name)
    assert db.execute("SELECT id, embedding FROM items ORDER BY id").fetchall() == NUMBERED_ROWS


def test_json_without_names(load, db, tmp_path):
    pd.DataFrame(MATRIX).to_json(tmp_path / "a.json")
    assert "numbers both its rows and its columns" in load("a.json", status=1)
    pd.DataFrame(MATRIX).to_json(tmp_path / "a.json", orient="values")
    load("a.json")
    assert table(db) == NUMBERED_ROWS

    db.execute("DROP TABLE items")
    pd.DataFrame({"sku": ["x", "y"], "v": [None, [1, 2]]}).to_json(tmp_path / "a.json", orient="values")
    load("a.json", None, "--key", "column_1")
    assert table(db) == [("x", None), ("y", [1, 2])]


@pytest.mark.parametrize("orient", ["index", "split"])
def test_a_series_of_vectors(load, db, tmp_path, orient):
    pd.Series([[1, 2], None], index=["x", "y"]).to_json(tmp_path / "a.json", orient=orient)
    load("a.json", None, "--key", "index")
    assert table(db) == [("x", [1, 2]), ("y", None)]


@pytest.mark.parametrize("index", [pd.RangeIndex(10, 16, 2), pd.Index([10, 12, 15]), pd.Index([1.0, 2.0, 5.0])])
def test_parquet_keeps_a_named_index(load, db, tmp_path, index):
    pd.DataFrame({"embedding": list(MATRIX)}, index=index.rename("id")).to_parquet(tmp_path / "a.parquet.gzip")
    load("a.parquet.gzip")
    assert table(db) == list(zip(index, MATRIX.tolist(), strict=True))
    assert column(db, "id")[0] == "bigint"


def test_parquet_with_pandas_types(load, db, tmp_path):
    columns = {
        "shop": pd.Categorical(["x", None]),
        "flag": pd.array([True, None], "boolean"),
        "big": pd.array([2**64 - 1, None], "UInt64"),
        "half": np.array([0.5, np.nan], "f2"),
        "month": pd.PeriodIndex(["2024-01", None], freq="M"),
        "wait": pd.to_timedelta([86400 * 10**9 + 1, None], "ns"),
        "embedding": [np.array([1, 0.5], "f2"), np.array([], "f2")],
    }
    pd.DataFrame(columns).to_parquet(tmp_path / "a.parquet.gz")
    load("a.parquet.gz")
    assert table(db) == [(0, "x", True, 2**64 - 1, 0.5, "2024-01", datetime.timedelta(1), [1, 0.5]), (1, *[None] * 7)]


@pytest.mark.parametrize(
    "vectors",
    [
        pyarrow.FixedSizeListArray.from_arrays(MATRIX.astype("f2").ravel(), 40),
        pyarrow.FixedShapeTensorArray.from_numpy_ndarray(MATRIX),
        pyarrow.array(MATRIX.tolist(), pyarrow.large_list(pyarrow.float64())),
        pyarrow.array(map(str, MATRIX)).dictionary_encode(),
    ],
)
def test_parquet_vector_types(load, db, tmp_path, vectors):
    pyarrow.parquet.write_table(pyarrow.table({"embedding": vectors}), tmp_path / "a.parquet")
    load("a.parquet")
    assert table(db) == NUMBERED_ROWS


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "zst", "tar", "tar.gz"])
def test_compressed_files(load, db, tmp_path, suffix):
    path = tmp_path / f"a.csv.{suffix}"
    pd.DataFrame({"embedding": MATRIX.tolist()}).to_csv(path, index=False)
    content = path.read_bytes()
    load(path.name)
    assert table(db) == NUMBERED_ROWS
    assert f"cannot unpack {path.name}" in load(path.name, content[: len(content.rstrip(b"\0")) - 40], status=1)


@pytest.mark.parametrize(
    "name, write",
    [
        ("a.npy", lambda path: np.save(path, MATRIX[:, None])),
        ("a.npz", lambda path: np.savez(path, MATRIX)),
        ("a.npz", lambda path: np.savez_compressed(path, x=np.asfortranarray(MATRIX, ">f8"), model="small")),
        ("a.txt", lambda path: np.savetxt(path, MATRIX)),
        ("a.txt.gz", lambda path: np.savetxt(path, MATRIX, header="My vectors", footer="The end")),
        ("a.txt", lambda path: np.savetxt(path, MATRIX, fmt="%8.3f")),
        ("a.tsv", lambda path: np.savetxt(path, MATRIX, fmt="%s", delimiter="\t")),
        ("a.csv", lambda path: np.savetxt(path, MATRIX, delimiter=",")),
        ("a.csv", lambda path: np.savetxt(path, MATRIX, delimiter=",", header=",".join(f"e{n}" for n in range(40)))),
        (
            "a.txt",
            lambda path: np.savetxt(
                path, np.c_[:3, MATRIX], header=" ".join(["id", *(f"e{n}" for n in range(40))]), footer="The end"
            ),
        ),
    ],
)
def test_a_matrix_however_numpy_writes_it(load, db, tmp_path, name, write):
    write(tmp_path / name)
    load(name)
    assert table(db) == NUMBERED_ROWS


@pytest.mark.parametrize("content", ["5 0.5 0.25\n9 1.5 2\n", "1,7,7\n2,8,8\n3,1,2\n", "# id x y\n1.0 2.0 3.0\n"])
def test_numbers_that_may_start_with_an_id_are_asked_about(load, db, content):
    assert "--format matrix" in load("a.txt", content, status=1)
    load("a.txt", content, "--format", "matrix")
    assert {len(vector) for _, vector in table(db)} == {3}


@pytest.mark.parametrize(
    "content, vectors",
    [
        ("1\t2\n0.5\t7\n", [[0.5, 7]]),
        ("0,1\n5,7\n", [[5, 7]]),
        ("0 1\n0.5 7\n", [[0.5, 7]]),
        ("0 1\n5 7\n", [[0, 1], [5, 7]]),
        ("1,2\n5,7\n", [[1, 2], [5, 7]]),
    ],
)
def test_a_first_line_that_counts(load, db, content, vectors):
    load("a.csv", content)
    assert table(db) == list(enumerate(vectors))


def test_a_spreadsheets_error_is_no_comment(load):
    assert "line 2: the vector holds '#DIV/0!'" in load("a.csv", "1,2\n#DIV/0!,3\n", "--format", "matrix", status=1)


@pytest.mark.parametrize("name", ["a.npz", "a.npy"])
def test_arrays_beside_the_vectors_become_columns(load, db, tmp_path, name):
    kinds = [("id", ">f8"), ("title", "U5"), ("day", "M8[ns]"), ("embedding", "f4", 2)]
    records = np.array([(5, "Café", "2024-01-31", [1, 2]), (7, "007", "NaT", [3, 4])], kinds)
    np.save(tmp_path / "a.npy", records)
    np.savez(tmp_path / "a.npz", **{field: records[field] for field in records.dtype.names})
    load(name)
    assert table(db) == [(5, "Café", datetime.datetime(2024, 1, 31), [1, 2]), (7, "007", None, [3, 4])]
    assert column(db, "id")[0] == "bigint"


def test_arrays_that_cannot_be_loaded(load, tmp_path):
    np.savez(tmp_path / "a.npz", train=MATRIX, test=MATRIX)
    assert "it has train, test. Name the vectors' column with --column" in load("a.npz", status=1)
    np.save(tmp_path / "a.npy", pd.Series(list(MATRIX)).to_numpy())
    assert "numpy.stack" in load("a.npy", status=1)
    assert "cannot unpack a.npz" in load("a.npz", "text", status=1)


@pytest.mark.parametrize(
    "content, message",
    [
        ('[{"embedding": [1]},\n{"embedding": [1, 2]}]', "line 2: the vector has 2 numbers"),
        ('[{"embedding": [1]}, {"embedding": [1, 2]}]', "row 1: the vector has 2 numbers"),
        ('[{"embedding": [1]},\n{"embedding": [1]}', "line 2: Expecting ']'"),
        ('[{"embedding": [1]}]\n[{"embedding": [1]}]', "line 2: more follows the array's end"),
        ('{"embedding": [1]}\n{"embedding": [1\n{"embedding": [1]}', "line 2: Expecting ',' delimiter (line 3"),
        ('{"embedding": [1]}\n[1]', "line 2: expected an object"),
        ("[]", "has no rows"),
    ],
)
def test_faults_in_json(load, content, message):
    assert message in load("a.json.gz", gzip.compress(content.encode()), status=1)


@pytest.mark.parametrize("size", range(1, 12))
def test_json_reads_the_same_wherever_it_is_cut(load, db, monkeypatch, size):
    monkeypatch.setattr(json_stream, "READ_AHEAD", size)
    monkeypatch.setattr(json_rows, "READ_AHEAD", size)
    load("a.json", '{"x": {"5": 1.25e+30, "6": 123456.5}, "embedding": {"5": [1, 2], "6": null}}')
    assert table(db) == [(0, 5, 1.25e30, [1, 2]), (1, 6, 123456.5, None)]


def test_a_json_array_is_not_held_in_memory(tmp_path):
    path = tmp_path / "a.json"
    path.write_text(json.dumps([{"text": "x" * 10_000, "embedding": [1]}] * 4000))
    tracemalloc.start()
    with open_source(path, Options()) as source:
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert source.rows == 4000
    assert peak < path.stat().st_size / 4
