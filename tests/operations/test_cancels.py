"""A cancelled statement leaves the session and the index right, and no file behind."""

import os
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from tests.helpers.brute_force import assert_exact, call, clustered, indexed, search
from tests.helpers.faults import blocked_at, in_background
from tests.helpers.flushing import stray_files, turn_worker_on
from tests.helpers.sites import QUERY, ROWS, add_rows, assert_sound, one, refused, stored, until

LONG_BUILD = """SELECT pgvec.create_index('items', 'v', 'hnsw', name => 'slow',
    options => '{"ef_construction": 1000, "m": 64}')"""


def test_progress_and_cancel(site):
    db, builder, stranger = site.db, site.connect(), site.connect(site.role())
    indexed(db, clustered(60_000, 8), method="flat")
    before, files = stored(db), site.cache_files()
    future = in_background(builder, LONG_BUILD)
    sql = "SELECT pid, index, done, total FROM pgvec.progress WHERE done > 0 AND done < total"
    pid, name, done, _ = until(lambda: db.execute(sql).fetchone())
    assert (pid, name) == (builder.info.backend_pid, "slow")
    assert stranger.execute("TABLE pgvec.progress").fetchall() == []
    assert len(search(db, QUERY)) == 10
    until(lambda: (db.execute(sql).fetchone() or [done] * 3)[2] != done)
    builder.cancel()
    with refused("57014"):
        future.result()
    assert db.execute("TABLE pgvec.progress").fetchall() == []

    builder.execute("SET statement_timeout = '1s'")
    for statement in (LONG_BUILD, "SELECT count(*) FROM pgvec.neighbors('idx', k => 500)"):
        with refused("57014", "statement timeout"):
            builder.execute(statement)
    builder.execute("RESET statement_timeout")
    assert (stored(db), site.cache_files()) == (before, files)
    assert_exact(builder, QUERY, where="id < 500")


@pytest.mark.usefixtures("each_flusher")
def test_a_cancel_at_any_moment_leaves_the_session_right(site):
    db = site.db
    indexed(db, ROWS)
    for step, timeout in enumerate((1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233), 1):
        for statement in (
            f"SELECT pgvec.search('idx', '{QUERY.tolist()}', filter => 'tag < $1', params => '{{50}}')",
            f"""INSERT INTO items SELECT id + 1000 * (10 * {step} + g), tag, v
                FROM items, generate_series(1, 4) g WHERE id < 300""",
            "SELECT pgvec.optimize('idx')",
        ):
            with suppress(psycopg.errors.QueryCanceled), db.transaction():
                db.execute(f"SET LOCAL statement_timeout = {timeout}")
                db.execute(statement)
            db.rollback()
    assert db.execute("SELECT current_user, current_setting('search_path')").fetchone() == (
        "postgres",
        '"$user", public',
    )
    assert_sound(db)


@pytest.mark.parametrize("statement", ["SELECT pgvec.optimize('{}', true)", "UPDATE items SET {} WHERE id < 12000"])
@pytest.mark.parametrize(("index", "change"), [("idx", "v[1] = v[1] + 1"), ("words", "body = body || ' more'")])
@pytest.mark.usefixtures("no_worker")
def test_a_cancel_leaves_no_file_or_descriptor(site, statement, index, change):
    db = site.db
    indexed(db, clustered(30_000, 256))
    db.execute("ALTER TABLE items ADD body text; UPDATE items SET body = repeat(md5(id::text) || ' some words ', 9)")
    call(db, "create_index", "items", "body", name="words", method="bm25")
    statement = statement.format(index if "optimize" in statement else change)

    def descriptors():
        targets = map(os.readlink, Path(f"/proc/{db.info.backend_pid}/fd").iterdir())
        return [target for target in targets if "pgsql_tmp_pgvec" in target]

    strays = set()
    late_cancels = 0
    seconds = 0.01
    while True:
        try:
            with db.transaction(force_rollback=True):
                future = in_background(db, statement)  # not with a timeout, ahead of which a writer would give up
                if wait([future], seconds).not_done:
                    db.cancel()
                future.result()
            break
        except psycopg.errors.QueryCanceled as cancel:
            assert (descriptors(), one(db, "SELECT count(*) FROM pgvec.progress")) == ([], 0)
            late_cancels += "PL/Python" in str(cancel) and not stray_files(site) <= strays
            strays = stray_files(site)
        seconds += 0.01 + seconds / 5
    # A cancel that lands as pgvec returns, or later, is a rollback like any other, whose file the worker removes.
    assert late_cancels <= 1
    turn_worker_on(db)
    db.execute("DELETE FROM items WHERE id = 0")
    until(lambda: not stray_files(site))
    assert call(db, "check", index) == []


@pytest.mark.usefixtures("each_flusher")
def test_a_cancelled_optimize_keeps_the_index(site):
    indexed(site.db, ROWS)
    add_rows(site.db, 1000, 10)
    connection, holder = blocked_at(site, "_segments", "SELECT pgvec.optimize('idx', rebuild => true)")
    assert stray_files(site)
    add_rows(site.db, 2000, 3000)  # neither writers nor readers wait for it
    assert_exact(site.db, QUERY)
    connection.cancel()
    until(lambda: not one(site.db, "SELECT count(*) FROM pg_locks WHERE NOT granted") and not stray_files(site))
    holder.execute("COMMIT")
    assert_sound(site.db)
