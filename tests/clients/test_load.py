"""`pgvec load`."""

import datetime
import gzip
import json
import tracemalloc
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
from click.testing import CliRunner

from pgvec_py.cli import main
from pgvec_py.cli.files import json_rows, json_stream, open_source
from pgvec_py.cli.files.source import Options

pytestmark = pytest.mark.container

CLEAN = 'id,title,price,day,embedding\n1,"Tea, green",2.5,2024-01-31,"[1,0.5]"\n2,Café,10,2024-02-01,"[-2,3]"\n'
ROWS = [
    (1, "Tea, green", 2.5, datetime.date(2024, 1, 31), [1, 0.5]),
    (2, "Café", 10, datetime.date(2024, 2, 1), [-2, 3]),
]
SEMICOLONS = "id;title;price;day;embedding\n1;Tea, green;2.5;2024-01-31;[1,0.5]\n2;Café;10;2024-02-01;[-2,3]\n"


@pytest.fixture
def load(url, tmp_path):
    """Writes `content`, if any, to the file, loads that into `items`, and returns what was printed."""

    def run(name, content=None, *options, status=0, index=False):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        arguments = ["load", str(tmp_path / name), "items", "--url", url, *options, *([] if index else ["--no-index"])]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


def table(db):
    return db.execute("SELECT * FROM items ORDER BY 1", binary=True).fetchall()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        "sep=;\n" + SEMICOLONS,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Products, spring\n\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("id,title", " ID ,Title").replace("embedding", "Embedding"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n2,", "\nid,title,price,day,embedding\n2,"),
        CLEAN.replace('"[1,0.5]"', "[1.  0.5]").replace("[-2,3]", "{-2, 3}"),
        CLEAN.replace("embedding", "e0,e1").replace('"[', "").replace(']"', ""),
    ],
)
def test_csv_as_people_save_it(load, db, content):
    load("a.csv", content)
    assert table(db) == ROWS


def test_other_encodings_and_decimal_commas_are_asked_for(load, db):
    assert "line 3: this is not utf-8 text: pass --encoding" in load("a.csv", CLEAN.encode("cp1252"), status=1)
    commas = "id;title;price;day;0;1\n1;Tea, green;2,5;2024-01-31;1;0,5\n2;Café;10;2024-02-01;-2;3\n"
    assert "line 2: the vector holds '0,5'" in load("a.csv", commas, status=1)
    load("a.csv", commas.encode("utf-16"), "--encoding", "utf-16", "--decimal-comma")
    assert table(db) == ROWS


def test_numbered_columns_in_any_order(load, db):
    numbers = sorted(range(12), key=str)
    load("a.csv", ",".join(f"dim_{n}" for n in numbers) + "\n" + ",".join(f"{n}.5" for n in numbers))
    assert table(db) == [(0, [n + 0.5 for n in range(12)])]


def test_types_lose_nothing(load, db):
    key = uuid.UUID(int=5)
    output = load(
        "a.csv",
        "id,zip,big,flag,mixed,when,x); drop table items; --,vector\n"
        f"{key},01234,99999999999999999999,TRUE,1,01/02/2024,NA,[1]\n{uuid.UUID(int=6)},5,1,,n.a.,,3,\n",
    )
    assert table(db)[0] == (key, "01234", Decimal("99999999999999999999"), True, "1", "01/02/2024", None, [1])
    assert "mixed is text, because line 3 holds 'n.a.'" in output
    assert "when is text" in output
    assert "1 of the rows have no vector" in output


def test_json_lines(load, db):
    records = [{"Id": "7", "embedding": [1, 2], "meta": {"a": [1]}}, {"id": "8", "vec2": True, "meta": "x"}]
    load("a.jsonl", "\n\n".join(map(json.dumps, records)))
    assert table(db) == [("7", {"a": [1]}, None, [1, 2]), ("8", "x", True, None)]


@pytest.mark.parametrize("dtype, order", [("<f4", "C"), (">f8", "F"), ("u1", "C"), ("f2", "C")])
def test_npy_rows_are_numbered_from_zero(load, db, tmp_path, dtype, order):
    matrix = np.random.default_rng(2).uniform(0, 200, (50, 7)).astype(dtype, order=order)
    np.save(tmp_path / "a.npy", matrix)
    load("a.npy")
    load("a.npy")
    assert table(db) == list(enumerate(matrix.astype("f4").tolist() * 2))


def test_fvecs(load, db):
    content = b"".join(np.int32(2).tobytes() + np.float32(row).tobytes() for row in ([1, 2], [3, 4.5]))
    assert "row 1: the file ends in the middle" in load("a.fvecs", content[:-2], status=1)
    assert "is this fvecs?" in load("a.fvecs", b"some text", status=1)
    load("a.fvecs", content)
    assert table(db) == [(0, [1, 2]), (1, [3, 4.5])]


@pytest.mark.parametrize("last", [[3.0, 4.0], None])
def test_parquet(load, db, tmp_path, last):
    moment = datetime.datetime(2024, 1, 31, 12, tzinfo=datetime.UTC)
    columns = {
        "SKU": ["a", "b"],
        "at": pyarrow.array([moment, None], pyarrow.timestamp("ns", "UTC")),
        "shop": pyarrow.array(["x", "x"]).dictionary_encode(),
        "tags": [["t"], []],
        "raw": [b"\0\xff", None],
        "n": [1, None],
        "emb": [[1.0, 2.0], last],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    load("a.parquet", None, "--key", "SKU")
    assert table(db) == [("a", moment, "x", ["t"], b"\0\xff", 1, [1, 2]), ("b", None, "x", [], None, None, last)]


def test_an_existing_table_decides_the_types(load, db):
    db.execute("CREATE EXTENSION vector")
    db.execute('CREATE TABLE items (id int PRIMARY KEY, "Title" varchar(20), price numeric, day date, v vector(2))')
    ambiguous = CLEAN.replace("2024-02-01", "01/02/2024")
    assert "line 3: column day: 01/02/2024 could start with the day" in load("a.csv", ambiguous, status=1)
    assert "line 3: invalid input syntax for type numeric" in load("a.csv", CLEAN.replace(",10,", ",ten,"), status=1)
    assert "no column for a.csv's cost" in load("a.csv", CLEAN.replace("price", "cost"), status=1)
    assert table(db) == []
    load("a.csv", CLEAN)
    assert db.execute('SELECT id, "Title", price, day, v::real[] FROM items').fetchall() == ROWS


@pytest.mark.parametrize(
    "row, cause",
    [
        ('9999,"[1,2,3]"', "has 3 numbers, and earlier ones have 2"),
        ('9999,"[1,nan]"', "holds nan"),
        ('9999,"[1,1e39]"', "holds 1e+39"),
        ("9999,[1 ... 2]", "holds '...'"),
        ('9999,"[1,2"', "holds '[1'"),
        ("9999,[1,2]", "the row has 3 values, and the header 2"),
        ('9999,"[1,2]', "unclosed quote"),
        ('17,"[1,2]"', "Key (id)=(17) already exists"),
        (',"[1,2]"', "null value"),
    ],
)
def test_a_late_fault_names_its_line_and_leaves_nothing(load, db, row, cause):
    good = [f'{key},"[{key},1]"' for key in range(5000)]
    output = load("a.csv", "\n".join(["id,embedding", *good, row]), status=1)
    assert "a.csv, line 5002: " in output
    assert cause in output
    assert db.execute("SELECT to_regclass('items')").fetchone() == (None,)


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.csv", "", "has no rows"),
        ("a.csv", "id,embedding\n", "has no rows"),
        ("a.csv", "id;name\n1;x\n", "no column named embedding: it has id, name"),
        ("a.csv", "0.5,0.25\n1.5,2\n", "has no header"),
        ("a.csv", "e0,e1,e3\n1,2,3\n", "number 2 is missing"),
        ("a.csv", "id,e0,e1\n1,2,3\nTotal,2,3\n", "line 3: the last row's id is Total"),
        ("a.csv", "id,ID,embedding\n1,2,[1]\n", "2 columns are named id"),
        ("a.jsonl", '{"embedding": [1]}\n{"embedding": [1, null]}', "line 2: the vector holds None"),
        ("a.jsonl", '{"embedding": [1]}\n{"embedding": [1', "line 2: Expecting"),
        ("a.npy", "text", "not a whole npy file"),
        ("a.parquet", "text", "cannot read a.parquet as Parquet"),
        ("a.xlsx", "text", "pass --format"),
    ],
)
def test_unreadable_files(load, name, content, message):
    assert message in load(name, content, status=1)


def test_the_index_is_made_once_and_guards_later_loads(load, db):
    assert "indexed as items_embedding_pgvec" in load("a.csv", CLEAN, "--metric", "l2", index=True)
    load("b.csv", 'id,embedding\n3,"[9,9]"', index=True)
    assert "b.csv, line 2: " in load("b.csv", 'id,embedding\n4,"[9,9,9]"', index=True, status=1)
    assert db.execute("SELECT metric FROM pgvec.indexes").fetchall() == [("l2",)]
    assert db.execute("SELECT id FROM pgvec.search('items_embedding_pgvec', '[8,8]')").fetchall() == [(3,), (1,), (2,)]


def test_a_failed_index_undoes_the_load(load, db):
    assert "nonesuch" in load("a.csv", CLEAN, "--method", "nonesuch", index=True, status=1)
    assert db.execute("SELECT to_regclass('items')").fetchone() == (None,)


def column(db, name):
    """The column's type, and its values as PostgreSQL prints them."""
    rows = db.execute(f'SELECT pg_typeof("{name}")::text, "{name}"::text FROM items ORDER BY embedding').fetchall()
    return rows[0][0], [value for _, value in rows]


def with_column(suffix, name, values):
    """A file in which each of `values` stands exactly as given, with vectors that keep the rows in order."""
    if suffix == "csv":
        return f"{name},embedding\n" + "".join(f"{value},[{n}]\n" for n, value in enumerate(values))
    rows = [f'{{"{name}": {value}, "embedding": [{n}]}}' for n, value in enumerate(values)]
    return "\n".join(rows) if suffix == "jsonl" else f"[{','.join(rows)}]"


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json"])
@pytest.mark.parametrize(
    "values, kind",
    [
        (["1.10", "1.1", "2"], "numeric"),
        (["1.0", "2.5"], "numeric"),
        (["0.1234567890123456789012", "1.5"], "numeric"),
        (["9007199254740993", "0.5"], "numeric"),
        (["123456789012345678901234567890", "1"], "numeric"),
        (["9223372036854775807", "-9223372036854775808"], "bigint"),
        (["0.1", "1e-07", "3", "0.30000000000000004"], "double precision"),
    ],
)
def test_numbers_are_kept_as_written(load, db, suffix, values, kind):
    load(f"a.{suffix}", with_column(suffix, "x", values))
    assert column(db, "x") == (kind, values)


@pytest.mark.parametrize("values", [["007", "8"], ["1e5", "2"], ["+4420794600", "5"], ["1.10", "1.2.3"]])
def test_codes_stay_text(load, db, values):
    load("a.csv", with_column("csv", "x", values))
    assert column(db, "x") == ("text", values)


def test_json_numbers_are_kept_among_texts_and_in_objects(load, db):
    load("a.jsonl", with_column("jsonl", "x", ["1.10", "1e5", '"007"', "NaN"]))
    assert column(db, "x") == ("text", ["1.10", "1e5", "007", None])
    db.execute("DROP TABLE items")
    load("a.jsonl", with_column("jsonl", "x", ['{"v": [1.10, NaN, "é"]}', "0.12345678901234567890"]))
    assert column(db, "x") == ("jsonb", ['{"v": [1.10, null, "é"]}', "0.12345678901234567890"])


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize(
    "values, expected",
    [
        (["1.0", "2", "1e+16", "9007199254740993.0"], ("bigint", ["1", "2", str(10**16), "9007199254740993"])),
        (["1.1", "1.10", "2.0"], ("text", ["1.1", "1.10", "2.0"])),
    ],
)
def test_a_key_is_never_a_float(load, db, suffix, values, expected):
    load(f"a.{suffix}", with_column(suffix, "sku", values), "--key", "sku")
    assert column(db, "sku") == expected


def test_an_integer_column_takes_whole_numbers_only(load, db):
    db.execute("CREATE TABLE items (id int PRIMARY KEY, embedding real[])")
    assert "line 3: invalid input" in load("a.csv", with_column("csv", "id", ["1.0", "2.5"]), status=1)
    load("a.csv", with_column("csv", "id", ["1.0", "2.00"]))
    assert column(db, "id") == ("integer", ["1", "2"])


@pytest.mark.parametrize("nothing", ["[]", "[ ]", "{}", "", "nan", "None", "<NA>", '"array([], dtype=float32)"'])
def test_no_vector_in_csv(load, db, nothing):
    assert "1 of the rows have no vector" in load("a.csv", f"id,embedding\n1,{nothing}\n2,[1 2]\n")
    assert table(db) == [(1, None), (2, [1, 2])]


@pytest.mark.parametrize("nothing", ["[]", "null", "NaN", '""', '"[]"'])
def test_no_vector_in_json(load, db, nothing):
    load("a.json", f'[{{"embedding": {nothing}}}, {{"embedding": [1, 2]}}]')
    assert table(db) == [(0, None), (1, [1, 2])]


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


def test_another_metric_gets_an_index_of_its_own(load, db):
    load("a.csv", CLEAN, index=True)
    assert "--index-name" in load("b.csv", "id,embedding\n3,[9 9]", "--metric", "l2", index=True, status=1)
    for key in (3, 4):
        load("b.csv", f"id,embedding\n{key},[9 9]", "--metric", "l2", "--index-name", "by_l2", index=True)
    assert db.execute("SELECT metric FROM pgvec.indexes ORDER BY 1").fetchall() == [("cosine",), ("l2",)]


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
