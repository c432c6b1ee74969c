"""Killed backends, servers and workers: no committed row is lost, and nothing is left behind."""

import json
import os
import shutil
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path

import psycopg
import pytest

from pgvec_py.native.kernels.protocol import QUEUE
from tests.helpers.brute_force import call, clustered, indexed, load, search
from tests.helpers.faults import FLUSH_END, MERGE_END, blocked_at, worker_held_at
from tests.helpers.flushing import turn_worker_off, wait_for_flush
from tests.helpers.sites import QUERY, ROWS, add_rows, assert_sound, one, until


def kill(site, victim, backend):
    """SIGKILL for the process `backend`, or for the postmaster and it. Returns once the server is back."""
    postmaster = int((site.cluster.data / "postmaster.pid").read_text().split()[0])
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

    def files():
        found = os.walk(site.cluster.data / "pgsql_tmp_pgvec")
        return sorted(name[:36] for folder, _, names in found if not folder.endswith(QUEUE) for name in names)

    until(lambda: files() == sorted(header["id"] for header in headers))
    assert one(db, "SELECT sum(length(data)) FROM pgvec._chunks") == sum(header["size"] for header in headers)


@pytest.mark.parametrize(("victim", "which"), [("backend", "debian"), ("server", "installation")])
def test_kill_during_build_flush_and_cache_write(new_site, request, victim, which):
    site = new_site(request.getfixturevalue(which), shared_buffers="32MB")
    turn_worker_off(site.db)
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
        db = kill(site, victim, blocked_at(site, table, statement, mode)[0].info.backend_pid)
        assert one(db, "SELECT count(*) FROM items") == len(ROWS) + 10 * number
        assert_sound(db)
    assert_no_litter(site)


def interrupt(site, fault, worker):
    """Does something to a held worker, or to its files."""
    if fault in ("backend", "server"):
        kill(site, fault, worker)
    elif fault in ("cancel", "terminate"):
        site.db.execute(f"SELECT pg_{fault}_backend({worker})")
        until(lambda: not one(site.db, "SELECT count(*) FROM pg_stat_activity WHERE pid = %s", worker))
    elif fault == "emptied":
        shutil.rmtree(site.cluster.data / "pgsql_tmp_pgvec")


FAULTS = ["cancel", "terminate", "backend", "server", "emptied"]


def test_faults_during_the_workers_flush(new_site):
    site = new_site(shared_buffers="32MB")
    indexed(site.db, ROWS)
    for number, fault in enumerate(FAULTS, 1):
        worker, holder = worker_held_at(site, FLUSH_END, partial(add_rows, site.db, 10_000 * number, 1100))
        interrupt(site, fault, worker)
        holder.close()
        db = site.connect()
        assert one(db, "SELECT count(*) FROM items") == len(ROWS) + 1100 * number
        assert_sound(db)
        wait_for_flush(db)
        assert_sound(db)
    assert_no_litter(site)


def largest(db):
    return one(db, "SELECT id FROM pgvec._segments ORDER BY rows DESC LIMIT 1")


def held_merge(site):
    """Writes enough for the worker to merge a segment of 20,000 rows, and holds it just before it has done so."""

    def write():
        site.db.execute("DELETE FROM items WHERE id BETWEEN 100 AND 700")
        add_rows(site.db, 20_000, 11_000)

    return worker_held_at(site, MERGE_END, write)


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_during_a_merge(new_site, fault):
    site = new_site(shared_buffers="32MB")
    indexed(site.db, clustered(20_000, 8), method="hnsw", options={"m": 8, "ef_construction": 16})
    first = largest(site.db)
    worker, holder = held_merge(site)
    site.db.execute("DELETE FROM items WHERE id < 5")
    interrupt(site, fault, worker)
    holder.close()
    db = site.connect()
    assert_sound(db)
    until(lambda: largest(db) != first)
    assert_sound(db)
    assert_no_litter(site)


@pytest.mark.parametrize("key", ["bigint", "numeric"])
def test_a_merge_changes_no_answer(site, key):
    db, reader = site.db, site.connect()
    db.execute(f"CREATE TABLE items (id {key} PRIMARY KEY, tag int, v real[])")
    load(db, clustered(20_000, 8))
    call(db, "create_index", "items", "v", "hnsw", "l2", "idx")

    def nearest(connection):
        return search(connection, QUERY, recall=1, k=100_000, key_type="text")

    first = largest(db)
    _, holder = held_merge(site)
    db.execute("DELETE FROM items WHERE id < 5")
    hits = nearest(reader)
    assert len(hits) == one(db, "SELECT count(*) FROM items") and largest(db) == first
    holder.close()
    until(lambda: largest(db) != first)
    assert nearest(reader) == hits and call(db, "check", "idx") == []

    wait_for_flush(db)
    shutil.rmtree(site.cluster.data / "pgsql_tmp_pgvec", ignore_errors=True)
    assert nearest(reader) == nearest(site.connect()) == hits
