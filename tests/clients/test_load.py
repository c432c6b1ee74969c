"""`pgvec load`: formats, types, faults and the index."""

import datetime
import json
import uuid
from decimal import Decimal

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from tests.helpers import loading
from tests.helpers.loading import column, table

pytestmark = pytest.mark.container

load = loading.load  # the fixture

CLEAN = 'id,title,price,day,embedding\n1,"Tea, green",2.5,2024-01-31,"[1,0.5]"\n2,Café,10,2024-02-01,"[-2,3]"\n'
ROWS = [
    (1, "Tea, green", 2.5, datetime.date(2024, 1, 31), [1, 0.5]),
    (2, "Café", 10, datetime.date(2024, 2, 1), [-2, 3]),
]
SEMICOLONS = "id;title;price;day;embedding\n1;Tea, green;2.5;2024-01-31;[1,0.5]\n2;Café;10;2024-02-01;[-2,3]\n"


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


def test_another_metric_gets_an_index_of_its_own(load, db):
    load("a.csv", CLEAN, index=True)
    assert "--index-name" in load("b.csv", "id,embedding\n3,[9 9]", "--metric", "l2", index=True, status=1)
    for key in (3, 4):
        load("b.csv", f"id,embedding\n{key},[9 9]", "--metric", "l2", "--index-name", "by_l2", index=True)
    assert db.execute("SELECT metric FROM pgvec.indexes ORDER BY 1").fetchall() == [("cosine",), ("l2",)]
