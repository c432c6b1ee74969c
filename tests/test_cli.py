"""`pgvec search`, `status`, `tune`, `doctor` and `demo`."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo

from pgvec_py import psycopg as client
from pgvec_py.cli import main

pytestmark = pytest.mark.container

VECTORS = np.random.default_rng(3).normal(size=(3000, 16)).astype(np.float32)
QUERY = str(VECTORS[0].tolist())


@pytest.fixture
def pgvec(url):
    def run(*arguments, status=0):
        result = CliRunner().invoke(main, [*map(str, arguments), "--url", url], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


@pytest.fixture
def items(db):
    db.execute("CREATE TABLE items (id int PRIMARY KEY, shop int, title text DEFAULT E'[red]a\\x1b[2J', v real[])")
    keys = np.arange(len(VECTORS))
    client.copy_vectors(db, "items", "v", VECTORS, {"id": keys, "shop": keys % 10})
    return client.create_index(db, "items", "v", method="hnsw", metric="l2")


def test_search(pgvec, items):
    distances = np.linalg.norm(VECTORS[7::10] - VECTORS[0], axis=1)
    hits = pgvec("search", items, QUERY, "-k", 4, "--filter", "shop = $1", "--param", 7, "--recall", 1, "--json")
    assert [hit["row"]["id"] for hit in hits] == (np.argsort(distances)[:4] * 10 + 7).tolist()
    assert [hit["distance"] for hit in hits] == pytest.approx(np.sort(distances)[:4], rel=1e-5)

    text = pgvec("search", "public.items", QUERY)
    assert "[red]a [2J" in text
    assert "\x1b" not in text
    assert "--model" in pgvec("search", items, "some words", status=1)
    assert "16" in pgvec("search", items, "[1, 2]", status=1)
    assert "no pgvec index or indexed table named other" in pgvec("search", "other", QUERY, status=1)


def test_a_reader_can_search(url, db, items):
    db.execute("CREATE ROLE cli_reader; GRANT SELECT ON items TO cli_reader")
    reader = make_conninfo(url, options="-c role=cli_reader")
    result = CliRunner().invoke(main, ["search", "items", QUERY, "-k", "1", "--json", "--url", reader])
    assert json.loads(result.stdout)[0]["row"]["id"] == 0
    assert items in CliRunner().invoke(main, ["status", "--url", reader]).output


def test_odd_names(pgvec, db, tmp_path):
    db.execute('CREATE SCHEMA "My 100%"')
    (tmp_path / "a.csv").write_text("id,embedding\nx,[1 0]\ny,[0 1]\n")
    pgvec("load", tmp_path / "a.csv", '"My 100%"."A.b"')
    assert pgvec("search", '"My 100%"."A.b"', "[0, 2]", "-k", 1, "--json") == [{"distance": 0, "row": {"id": "y"}}]


def test_words_find_embedded_text_and_indexed_text(pgvec, db, tmp_path):
    (tmp_path / "a.csv").write_text("Body,n\nThe moon pulls the sea,1\nBake the bread for an hour,2\n,3\n")
    assert pgvec("load", tmp_path / "a.csv", "notes", "--embed", "body", "--json")["rows"] == 3
    assert [hit["row"]["n"] for hit in pgvec("search", "notes", "how do tides work?", "--json")] == [1, 2]

    client.create_index(db, "notes", "body", method="bm25", name="words")
    assert [hit["row"]["n"] for hit in pgvec("search", "words", "bread", "--json")] == [2]
    assert "name one" in pgvec("search", "notes", "bread", status=1)


def test_status(pgvec, items):
    (row,) = pgvec("status", "--json")
    assert (row["name"], row["rows"], row["state"]) == (items, 3000, "ready")
    assert pgvec("status", "items", "--json") == [row]
    assert "items(v)" in pgvec("status")


def test_tune(pgvec, items, tmp_path):
    np.save(tmp_path / "queries.npy", np.random.default_rng(4).normal(size=(100, 16)))
    curve = pgvec("tune", items, "--queries", tmp_path / "queries.npy", "--json")
    assert [point["recall"] >= 0.9 for point in curve if point["is_default"]] == [True]
    assert pgvec("tune", items, "--dry-run").count("← default") == 1


def test_doctor(pgvec, db, items):
    assert "A trial index was built and searched" in pgvec("doctor")
    assert db.execute("SELECT count(*) FROM pgvec.indexes").fetchone() == (1,)
    client.create_index(db, "items", "v", name="later", build=False)
    (fault,) = [finding for finding in pgvec("doctor", "--json", status=1) if not finding["ok"]]
    db.execute(fault["remedy"].removeprefix("Run: "))
    pgvec("doctor")

    db.execute("DROP EXTENSION pgvec CASCADE")
    assert "CREATE EXTENSION pgvec CASCADE" in pgvec("doctor", status=1)
    assert "CREATE EXTENSION pgvec CASCADE" in pgvec("status", status=1)


def test_the_usual_variables_name_the_database(db, items, tmp_path):
    info = db.info
    values = {"HOST": info.host, "PORT": info.port, "USER": info.user, "PASSWORD": info.password}
    environment = {f"PG{name}": str(value) for name, value in {**values, "DATABASE": info.dbname}.items()}
    assert items in CliRunner().invoke(main, ["status"], env={**environment, "PGVEC_URL": None}).output

    nothing = {**dict.fromkeys([*environment, "PGVEC_URL"]), "PGVEC_DIR": str(tmp_path)}
    assert "no database was named" in CliRunner().invoke(main, ["status"], env=nothing).output


def test_demo(pgvec):
    output = pgvec("demo", "--limit", 500, "encode an object using the standard Base64 alphabet")
    assert "pgvec.search(" in output
    assert "recall 1.00" in output
    assert "base64.b64encode" in output or "base64.standard_b64encode" in output
