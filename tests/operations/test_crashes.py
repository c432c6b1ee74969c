"""Killed backends, servers and merges: no committed row is lost, and nothing is left behind."""

import json
import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from tests.helpers.brute_force import call, clustered, indexed, load, search, status
from tests.helpers.faults import blocked_at
from tests.helpers.sites import QUERY, ROWS, add_rows, assert_sound, one, until


def kill(site, victim, connection):
    """SIGKILL for the backend of `connection`, or for the postmaster and it. Returns once the server is back."""
    backend, postmaster = (
        connection.info.backend_pid,
        int((site.cluster.data / "postmaster.pid").read_text().split()[0]),
    )
    if victim == "server":
        children = Path(f"/proc/{postmaster}/task/{postmaster}/children").read_text().split()
        for pid in (postmaster, *map(int, children)):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        until(lambda: not any(Path(f"/proc/{pid}/exe").exists() for pid in (postmaster, *children)))
        for lock in (site.cluster.data / "postmaster.pid", *site.cluster.socket_dir.glob(".*.lock")):
            lock.unlink()  # where process 1 reaps no orphans, the postmaster's id stays taken
        site.cluster.start()
    else:
        os.kill(backend, signal.SIGKILL)

    def answers(db):
        with suppress(psycopg.OperationalError):
            return db().execute("SELECT").connection

    until(lambda: not answers(lambda: site.db))
    site.db = until(lambda: answers(site.connect))
    return site.db


def assert_no_litter(site):
    """After one more round of upkeep, every file and chunk belongs to a live segment."""
    db = site.db
    call(db, "optimize", "idx", rebuild=True)
    search(db, QUERY)
    headers = [json.loads(header) for (header,) in db.execute("SELECT header FROM pgvec._segments")]
    files = [path.name[:36] for path in (site.cluster.data / "pgsql_tmp_pgvec").rglob("*") if path.is_file()]
    assert sorted(files) == sorted(header["id"] for header in headers)
    assert one(db, "SELECT sum(length(data)) FROM pgvec._chunks") == sum(header["size"] for header in headers)


@pytest.mark.parametrize(("victim", "which"), [("backend", "debian"), ("server", "installation")])
def test_kill_during_build_flush_and_cache_write(new_site, request, victim, which):
    site = new_site(request.getfixturevalue(which), shared_buffers="32MB")
    indexed(site.db, ROWS)
    flush = "INSERT INTO items SELECT id + 1000 * g, tag, v FROM items, generate_series(10, 19) g WHERE id < 300"
    cases = [
        ("_segments", "SELECT pgvec.create_index('items', 'v', name => 'second')", "SHARE"),
        ("_segments", "SELECT pgvec.optimize('idx', rebuild => true)", "SHARE"),
        ("_chunks", flush, "SHARE"),
        ("_chunks", f"SELECT pgvec.search('idx', '{QUERY.tolist()}')", "ACCESS EXCLUSIVE"),
    ]
    for number, (table, statement, mode) in enumerate(cases, 1):
        add_rows(site.db, 1000 + 10 * number, 10)
        if "search" in statement:
            shutil.rmtree(site.cluster.data / "pgsql_tmp_pgvec")
        db = kill(site, victim, blocked_at(site, table, statement, mode)[0])
        assert one(db, "SELECT count(*) FROM items") == len(ROWS) + 10 * number
        assert_sound(db)
    assert_no_litter(site)


def merges(site):
    return list((site.cluster.data / "pgsql_tmp_pgvec").glob("*/*/merges/*"))


def merger(site):
    """The id of the process that works on one of this cluster's merges."""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            command = path.read_bytes()
            if not command.startswith(b"/bin/sh") and any(folder.name.encode() in command for folder in merges(site)):
                return int(path.parent.name)


def write_until(db, condition):
    """In statements too small to merge a large segment themselves."""
    for _ in range(200):
        if condition():
            return
        add_rows(db, one(db, "SELECT max(id) + 1 FROM items"), 600)
        db.execute("DELETE FROM items WHERE id IN (SELECT id FROM items ORDER BY id LIMIT 100)")
    raise AssertionError("wrote in vain")


def largest(db):
    return one(db, "SELECT id FROM pgvec._segments ORDER BY rows DESC LIMIT 1")


@pytest.mark.parametrize("fault", ["none", "merger", "server", "emptied", "rollback"])
def test_a_background_merge(new_site, fault):
    site = new_site(shared_buffers="32MB")
    db = site.db
    indexed(db, clustered(20_000, 8), method="hnsw", options={"m": 8, "ef_construction": 16})
    first = largest(db)
    write_until(db, lambda: merges(site))
    if fault == "merger":
        with suppress(TypeError, ProcessLookupError):  # it may have finished
            os.kill(merger(site), signal.SIGKILL)
        until(lambda: not merger(site))
        os.utime(merges(site)[0], (0, 0))  # as if the wait before another try were over
    elif fault == "server":
        db = kill(site, "server", db)
    elif fault == "emptied":
        shutil.rmtree(site.cluster.data / "pgsql_tmp_pgvec", ignore_errors=True)
    elif fault == "rollback":
        until(lambda: not merger(site))
        with db.transaction(force_rollback=True):
            write_until(db, lambda: largest(db) != first)
    assert_sound(db)
    write_until(db, lambda: until(lambda: not merger(site)) and largest(db) != first)
    assert_sound(db)
    assert_no_litter(site)


@pytest.mark.parametrize("key", ["bigint", "numeric"])
def test_searches_use_a_finished_merge_before_a_write_stores_it(site, key):
    db, reader = site.db, site.connect()
    db.execute(f"CREATE TABLE items (id {key} PRIMARY KEY, tag int, v real[])")
    load(db, clustered(20_000, 8))
    call(db, "create_index", "items", "v", "hnsw", "l2", "idx")

    def nearest():
        exact = {"recall": 1, "k": 100_000, "key_type": "text"}
        return call(reader, "explain", "idx", QUERY)[0][0]["segments"], search(reader, QUERY, **exact)

    first = largest(db)
    while not any(first.hex[:8] in (folder / "job.json").read_text() for folder in merges(site)):
        add_rows(db, int(one(db, "SELECT max(id) + 1 FROM items")), 1200)
    db.execute("DELETE FROM items WHERE id < 5")
    hits = nearest()[1]
    until(lambda: all((folder / "result.json").exists() for folder in merges(site)))
    segments, merged_hits = nearest()
    assert segments < status(db)["segments"] and merged_hits == hits
    assert len(hits) == one(db, "SELECT count(*) FROM items") and call(db, "check", "idx") == []

    shutil.rmtree(site.cluster.data / "pgsql_tmp_pgvec")
    assert nearest()[1] == hits
    reader = site.connect()
    assert nearest() == (status(db)["segments"], hits)
