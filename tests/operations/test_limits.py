"""What a searching connection holds stays within limits that count bytes, over all its indexes."""

import os
import random
from pathlib import Path

import pytest

from tests.helpers.brute_force import assert_exact, call, clustered, load, search
from tests.helpers.sites import QUERY, ROWS, add_rows, one, refused
from tests.operations.test_memory import private_bytes


def in_backend(db, code):
    """Runs Python in a connection's backend, with the module `ledger` at hand."""
    db.execute("TABLE pgvec.indexes")
    db.execute(f"DO $$\nfrom pgvec_py.server.query import ledger\n{code}$$ LANGUAGE plpython3u")


def tenant(db, number, metric="l2", **named):
    db.execute(f"CREATE TABLE t{number} (id bigint PRIMARY KEY, tag int, v real[])")
    db.execute(f"ALTER TABLE t{number} ALTER v SET STORAGE PLAIN")
    call(db, "create_index", f"t{number}", "v", name=f"i{number}", metric=metric, **named)


def mapped(db):
    return Path(f"/proc/{db.info.backend_pid}/maps").read_text().count("pgsql_tmp_pgvec")


def open_files(db):
    return [os.readlink(path) for path in Path(f"/proc/{db.info.backend_pid}/fd").iterdir()]


@pytest.mark.usefixtures("no_worker")
def test_the_pending_rows_of_many_tables_share_a_budget(db, connect):
    rows = clustered(250, 768)
    with db.transaction():
        for number in range(40):
            tenant(db, number, dims=768)
            load(db, rows, 1000 * number, f"t{number}")
    reader = connect()
    reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    search(reader, rows[0], "i0")
    before = private_bytes(reader)
    for number in [*range(40), *range(40)]:
        assert search(reader, rows[7], f"i{number}", k=1)[0][0] == 1000 * number + 7
    assert private_bytes(reader) - before < 16 << 20 < 40 * rows.nbytes


@pytest.mark.usefixtures("no_worker")
def test_answers_stay_exact_while_indexes_push_each_other_out(db, connect):
    metrics = ["l2", "l2", "l2", "cosine", "cosine", "ip", "l2"]
    for number, metric in enumerate(metrics):
        tenant(db, number, metric)
        load(db, ROWS[number::3], table=f"t{number}")
        call(db, "optimize", f"i{number}")
    reader, rng = connect(), random.Random(0)
    in_backend(reader, "ledger.SPARE_BYTES = 0; ledger.LATEST = 2")
    for step in range(1, 120):
        number = rng.randrange(len(metrics))
        if rng.random() < 0.3:
            add_rows(db, 1000 * step, 40, f"t{number}")
        where = rng.choice(["true", "tag < 30"])
        assert_exact(reader, QUERY, metrics[number], where=where, table=f"t{number}", index=f"i{number}")
    assert mapped(reader) <= 2 * one(db, "SELECT max(segments) + 1 FROM pgvec.indexes")


def test_a_filter_may_push_out_the_index_that_it_filters(db):
    for number in range(3):
        tenant(db, number)
        load(db, ROWS, table=f"t{number}")
    in_backend(db, "ledger.SPARE_BYTES = 0; ledger.LATEST = 1")
    others = [f"id NOT IN (SELECT id FROM pgvec.search('i{n}', ARRAY{ROWS[n].tolist()}, k => 50))" for n in (1, 2)]
    for _ in range(3):
        assert_exact(db, QUERY, where=" AND ".join(others), table="t0", index="i0")


def test_partitions_that_do_not_fit_together_are_scanned(db):
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY, tag int, v real[]) PARTITION BY RANGE (id)")
    for i in range(4):
        db.execute(f"CREATE TABLE p{i} PARTITION OF items FOR VALUES FROM ({50 * i}) TO ({50 * i + 50})")
    call(db, "create_index", "items", "v", name="idx", metric="l2", dims=512)
    rows = clustered(200, 512)
    in_backend(db, "ledger.MAX_BYTES = 350_000")
    with db.transaction():  # in which the rows stay pending
        load(db, rows)
        told = call(db, "explain", "idx", rows[0])[0][0]
        assert (told["strategy"], told["pending"]) == ("table scan", 100)
        assert_exact(db, rows[0], k=200)
        told = call(db, "explain", "idx", rows[0], filter="id >= 150")[0][0]
        assert (told["strategy"], told["pending"]) == ("scan", 50)


def test_texts_count_by_their_size(db):
    db.execute("CREATE TABLE docs (id bigint PRIMARY KEY, body text)")
    call(db, "create_index", "docs", "body", name="words", method="bm25")
    in_backend(db, "ledger.MAX_BYTES = 200_000")
    add = "INSERT INTO docs SELECT g, (SELECT string_agg('w' || g * n, ' ') FROM generate_series(1, %s) n)"
    with db.transaction():  # in which the rows stay pending
        for first, words, strategy in [(1, 3, "bm25"), (21, 500, "table scan")]:
            db.execute(f"{add} FROM generate_series({first}, {first + 19}) g", [words])
            for _ in range(2):
                assert call(db, "explain", "words", "w38")[0][0]["strategy"] == strategy
        assert {key for key, _ in call(db, "search_text", "words", "w38")} == {19, 38}
        db.execute("ROLLBACK; BEGIN")
        db.execute(f"{add} FROM generate_series(1, 5) g", [3])
        assert call(db, "explain", "words", "w2")[0][0]["strategy"] == "bm25"


def test_a_search_locks_and_checks_a_table_without_opening_its_files(site):
    db, role = site.db, site.role()
    tenant(db, 0)
    load(db, ROWS, table="t0")
    call(db, "optimize", "i0")
    db.execute(f"GRANT SELECT (id) ON t0 TO {role}")
    reader = site.connect(role)
    with refused("42501", "permission denied for table t0"):
        search(reader, QUERY, "i0")
    db.execute(f"GRANT SELECT (v) ON t0 TO {role}")
    locks = "SELECT array_agg(mode) FROM pg_locks WHERE relation = 't0'::regclass AND pid = %s"
    for _ in range(4):
        db.execute("SELECT pg_current_xact_id()")
        with reader.transaction():
            assert len(search(reader, QUERY, "i0")) == 10
            assert one(db, locks, reader.info.backend_pid) == ["AccessShareLock"]
    table_file = one(db, "SELECT pg_relation_filepath('t0')")
    assert not [path for path in open_files(reader) if path.endswith(table_file)]


def test_postgresql_leaves_room_for_pgvecs_descriptors(new_site):
    site = new_site(max_files_per_process=64)
    touch_many = "SELECT query_to_xml(format('TABLE %s LIMIT 1', oid::regclass), false, false, '') FROM pg_class"
    touch_many += " WHERE relkind = 'r' AND relnamespace = 'pg_catalog'::regnamespace"
    plain = site.connect()
    plain.execute(touch_many)
    tenant(site.db, 0)
    load(site.db, ROWS, table="t0")
    call(site.db, "optimize", "i0")
    site.db.execute(touch_many)
    assert len(open_files(site.db)) <= len(open_files(plain)) - 6
