"""`pgvec search`, `status`, `optimize`, `tune`, `doctor` and `demo`."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo

from pgvec_py import psycopg as client
from pgvec_py.cli import common, main
from pgvec_py.embedding import Embedder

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
    assert "has no numbers" in pgvec("search", items, "[]", status=1)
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


def test_optimize(pgvec, db, items):
    def segments():
        return set(db.execute("SELECT id FROM pgvec._segments"))

    client.create_index(db, "items", "v", name="later", method="flat", build=False)
    db.execute("DELETE FROM items WHERE id < 10")
    rows = pgvec("optimize", "items", "--json")
    assert [(row["state"], row["rows"], row["pending"]) for row in rows] == [("ready", 2990, 0)] * 2
    before = segments()
    assert "ready" in pgvec("optimize", "later")
    assert segments() == before
    pgvec("optimize", "later", "--rebuild")
    assert len(segments() - before) == 1

    db.execute("ALTER TABLE items DISABLE TRIGGER USER")
    assert "is stale" in pgvec("optimize", "later", status=1)
    assert "no pgvec index" in pgvec("optimize", "other", status=1)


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


def test_status_and_doctor_tell_of_searches_and_upkeep(pgvec, db, items, monkeypatch):
    (row,) = pgvec("status", "--json")
    assert (row["searches"], row["table_scans"], row["upkeep_error"]) == (0, 0, None)
    assert f"{db.execute('SELECT last_upkeep FROM pgvec.indexes').fetchone()[0].astimezone():%F %T}" in pgvec("status")

    db.execute("UPDATE pgvec._indexes SET upkeep_error = E'no\\nroom'")
    assert f"The upkeep of public.{items} failed: no room" in pgvec("status")
    (fault,) = [finding for finding in pgvec("doctor", "--json", status=1) if not finding["ok"]]
    assert "no room" in fault["message"]
    db.execute(fault["remedy"].partition("run: ")[2])
    assert all(finding["ok"] for finding in pgvec("doctor", "--json"))

    listed = common.indexes
    counts = {"searches": 4321, "table_scans": 87}
    monkeypatch.setattr(common, "indexes", lambda connection: [row | counts for row in listed(connection)])
    assert "searches: 4,321, table scans: 87" in pgvec("doctor")
    assert {"4321", "87"} <= set(pgvec("status").split())


def test_a_monitor_can_run_doctor(url, db, items):
    db.execute("CREATE ROLE cli_monitor IN ROLE pg_monitor; CREATE SCHEMA closed")
    db.execute("ALTER TABLE items DISABLE TRIGGER USER; ALTER TABLE items SET SCHEMA closed")
    result = CliRunner().invoke(main, ["doctor", "--url", make_conninfo(url, options="-c role=cli_monitor")])
    assert "ALTER TABLE ONLY closed.items ENABLE ALWAYS" in result.output


def test_doctor_finds_workers_turned_off(new_site):
    site = new_site(**{"max_worker_processes": 0, "pgvec.max_workers": 0})
    result = CliRunner().invoke(main, ["doctor", "--json", "--url", site.cluster.url()])
    faults = [finding["message"].split(",")[0] for finding in json.loads(result.stdout) if not finding["ok"]]
    assert faults == ["max_worker_processes is 0", "pgvec.max_workers is 0"]


def follow_advice(pgvec, db):
    """Runs what `doctor` advises, and checks that this satisfies it and leaves every definition as it was."""
    query = "SELECT schema, name, table_name, column_name, method, metric, dims, recall, options FROM pgvec.indexes"
    before = db.execute(query).fetchall()
    remedies = [finding["remedy"] for finding in pgvec("doctor", "--json", status=1) if not finding["ok"]]
    for remedy in remedies:
        db.execute(remedy.removeprefix("Run: "))
    pgvec("doctor")
    assert db.execute(query).fetchall() == before
    return remedies


@pytest.mark.parametrize("table", ["whole", "part"])
@pytest.mark.parametrize(
    "disabled, damage, advice",
    [
        ("ALL", "", "ENABLE ALWAYS TRIGGER"),
        ("", "ALTER TABLE {table} DISABLE TRIGGER {trigger}", "ENABLE ALWAYS TRIGGER"),
        ("", "DROP TRIGGER {trigger} ON {table}", "create_index"),
        ("USER", "DROP TRIGGER {trigger} ON {table}", "create_index"),
    ],
)
def test_doctors_advice_mends_a_stale_index(pgvec, db, table, disabled, damage, advice):
    db.execute("""
        CREATE SCHEMA "It's 100%";
        CREATE TABLE whole (id int PRIMARY KEY, "V" real[], body text) PARTITION BY RANGE (id);
        ALTER TABLE whole SET SCHEMA "It's 100%";
        SET search_path = "It's 100%";
        CREATE TABLE part PARTITION OF whole FOR VALUES FROM (0) TO (100);
        CREATE TRIGGER own BEFORE UPDATE ON part FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
        ALTER TABLE part DISABLE TRIGGER own;
        INSERT INTO whole VALUES (1, '{1,0}', 'tea')
    """)
    client.create_index(db, "whole", "V", method="hnsw", metric="l2", name="By V", recall=0.8, options={"m": 8})
    client.create_index(db, "whole", "body", method="bm25", name="words")
    if disabled:
        db.execute(f"ALTER TABLE {table} DISABLE TRIGGER {disabled}")
    query = "SELECT tgname FROM pg_trigger WHERE tgrelid = %s::regclass AND tgname LIKE '%%truncate'"
    for (trigger,) in db.execute(query, [table]).fetchall():
        db.execute(damage.format(table=table, trigger=trigger))
    db.execute("INSERT INTO whole VALUES (2, '{0,1}', 'bread')")

    assert [advice in remedy for remedy in follow_advice(pgvec, db)] == [True, True]
    assert client.search(db, '"By V"', [0, 1], k=1) == [(2, 0)]
    assert db.execute("SELECT tgenabled FROM pg_trigger WHERE tgname = 'own'").fetchall() == [("D",)]


def test_load_says_how_to_mend_the_index_that_it_finds(pgvec, db, tmp_path):
    (tmp_path / "a.csv").write_text("embedding\n[1 0]\n")
    pgvec("load", tmp_path / "a.csv", "items")
    db.execute("ALTER TABLE items DISABLE TRIGGER USER")
    (note,) = pgvec("load", tmp_path / "a.csv", "items", "--json")["notes"]
    db.execute(note.partition("Run: ")[2])
    assert db.execute("SELECT state FROM pgvec.indexes").fetchall() == [("ready",)]


def test_a_printed_name_means_that_index(pgvec, db, tmp_path):
    db.execute("CREATE SCHEMA other")
    for table in ("items", "other.items", '"A b"', "t" * 62 + "1", "t" * 62 + "2"):
        (tmp_path / "a.jsonl").write_text(json.dumps({"origin": table, "embedding": [1, 0]}))
        for _ in ("makes the index", "finds the index"):
            index = pgvec("load", tmp_path / "a.jsonl", table, "--json")["index"]
            assert pgvec("search", index, "[1, 0]", "--json")[0]["row"]["origin"] == table
            assert index in pgvec("status")


def test_an_index_named_like_a_table_can_be_named(pgvec, db, items):
    db.execute("CREATE TABLE other (id int PRIMARY KEY, v real[]); INSERT INTO other VALUES (-1, '{1}')")
    client.create_index(db, "other", "v", name="items")
    assert "public.items or " in pgvec("search", "items", "[1]", status=1)
    assert "public.items or " in pgvec("optimize", "items", status=1)
    assert pgvec("search", "public.items", "[1]", "--json")[0]["row"] == {"id": -1}


@pytest.mark.parametrize("key", ["code", "code, n"])
def test_a_text_search_prints_the_row_that_it_found(pgvec, db, key):
    db.execute(f"CREATE TABLE notes (code char(2), n int, body text, PRIMARY KEY ({key}))")
    db.execute("INSERT INTO notes VALUES ('a', 1, 'tea'), ('ab', 2, 'bread')")
    client.create_index(db, "notes", "body", method="bm25")
    assert [hit["row"]["body"] for hit in pgvec("search", "notes", "bread", "--json")] == ["bread"]


def test_a_text_has_one_vector_in_any_company():
    embed = Embedder()
    texts = ["red running shoes", "SKU-99812", "Revenue rose, although margins fell again. " * 60, "!!!", "x", "潮汐"]
    alone = np.array([embed([text])[0] for text in texts])
    assert np.array_equal(embed(texts * 8), np.tile(alone, (8, 1)))
    assert np.linalg.norm(alone, axis=1) == pytest.approx(1)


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
