"""Crashes, cancels, a full disk and damaged files: no committed row is lost, and nothing is left behind."""

import errno
import json
import os
import resource
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from pgvec_py.deploy import host
from tests.helpers.brute_force import assert_exact, built, call, clustered, indexed, load, recall, search, status
from tests.helpers.sites import QUERY, ROWS, add_rows, assert_nothing_stored, assert_sound, one, refused, stored, until

LONG_BUILD = """SELECT pgvec.create_index('items', 'v', 'hnsw', name => 'slow',
    options => '{"ef_construction": 1000, "m": 64}')"""


def in_background(connection, statement):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(connection.execute, statement)
    pool.shutdown(wait=False)
    return future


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


def blocked_at(site, table, statement, mode="SHARE"):
    """Runs a statement on a new connection, up to where it has to wait for one of pgvec's tables."""
    holder, connection = site.connect(), site.connect()
    holder.execute(f"BEGIN; LOCK pgvec.{table} IN {mode} MODE")
    future = in_background(connection, statement)
    until(lambda: future.done() or one(site.db, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
    assert not future.done(), future.result()
    return connection, holder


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
def test_a_cancel_leaves_no_file_or_descriptor(site, statement, index, change):
    db = site.db
    indexed(db, clustered(30_000, 256))
    db.execute("ALTER TABLE items ADD body text; UPDATE items SET body = repeat(md5(id::text) || ' some words ', 9)")
    call(db, "create_index", "items", "body", name="words", method="bm25")
    statement = statement.format(index if "optimize" in statement else change)

    def descriptors():
        targets = map(os.readlink, Path(f"/proc/{db.info.backend_pid}/fd").iterdir())
        return [target for target in targets if "pgsql_tmp_pgvec" in target]

    files, timeout = site.cache_files(), 10
    while True:
        try:
            with db.transaction(force_rollback=True):
                db.execute(f"SET LOCAL statement_timeout = {timeout}")
                db.execute(statement)
            break
        except psycopg.errors.QueryCanceled as cancel:
            # A cancel that lands once pgvec has returned is a rollback like any other, whose file the next sweep takes.
            if "PL/Python" in str(cancel):
                assert (site.cache_files(), descriptors(), one(db, "SELECT count(*) FROM pgvec.progress")) == (
                    files,
                    [],
                    0,
                )
            files = site.cache_files()
        timeout += 10 + timeout // 5
    assert call(db, "check", index) == []


def test_a_file_system_without_nameless_files(tmp_path, monkeypatch):
    real_open = os.open

    def as_on_nfs(path, flags, *rest):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, "Operation not supported")
        return real_open(path, flags, *rest)

    monkeypatch.setattr(os, "open", as_on_nfs)
    segment = built(tmp_path, ROWS, "flat")
    assert sorted(segment.arrays["vectors"].cast("f")) == sorted(ROWS.ravel())
    assert [path.name[:36] for path in tmp_path.iterdir()] == [segment.header["id"]]


def test_a_cancelled_optimize_keeps_the_index(site):
    indexed(site.db, ROWS)
    add_rows(site.db, 1000, 10)
    files = site.cache_files()
    connection, holder = blocked_at(site, "_segments", "SELECT pgvec.optimize('idx')")
    add_rows(site.db, 2000, 3000)  # neither writers nor readers wait for it
    assert_exact(site.db, QUERY)
    connection.cancel()
    until(lambda: not one(site.db, "SELECT count(*) FROM pg_locks WHERE NOT granted") and site.cache_files() == files)
    holder.execute("COMMIT")
    assert_sound(site.db)


def test_building_in_parts(site):
    db, rows, notices = site.db, clustered(35_000, 8), []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    db.execute("SET maintenance_work_mem = '1MB'")
    indexed(db, rows, method="hnsw")
    parts = status(db)["segments"]
    assert parts > 2 and f"in {parts} parts" in notices[-1]
    queries = clustered(100, 8, seed=5)
    assert recall("l2", rows, queries, [[key for key, _ in search(db, query)] for query in queries], 10) > 0.93
    assert call(db, "check", "idx") == []
    db.execute("RESET maintenance_work_mem")
    call(db, "optimize", "idx")
    assert status(db)["segments"] == 1


def test_a_file_that_cannot_grow(site):
    """A limit on one backend's file sizes stands for a full disk."""
    db = site.db
    indexed(db, clustered(3000, 64), method="flat")
    size = status(db)["bytes"]
    shutil.rmtree(site.cache_files()[0].parent)
    limited = site.connect()
    limited.execute("SELECT pgvec.dims('[1]')")

    def limit(size):
        script = f"import resource; resource.prlimit({limited.info.backend_pid}, 1, ({size}, {resource.RLIM_INFINITY}))"
        host.run(site.cluster.installation.python(), "-c", script, **host.as_server())

    limit(size // 2)
    query = clustered(1, 64, seed=3)[0]
    with refused("58030", "too large"):
        search(limited, query)
    assert site.cache_files() == []
    limit(resource.RLIM_INFINITY)
    assert_sound(limited, query=query)


@pytest.mark.system
def test_a_full_disk(new_cluster):
    """The server runs in a mount namespace of its own, where its cache folder is a small file system."""
    cluster = new_cluster(shared_buffers="32MB")
    cluster.stop()
    cache = cluster.data / "pgsql_tmp_pgvec"
    cache.mkdir()
    account = host.server_account()
    mount = f'mount -t tmpfs -o size=3m,uid={account.pw_uid} tmpfs "$0" && exec "$@"'
    start = [cluster.installation.bindir / "pg_ctl", "start", "-D", cluster.data, "-l", cluster.log]
    become = ["setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"]
    cluster._claim_socket_dir()
    host.run("unshare", "-m", "sh", "-c", mount, cache, *become, *start, env={"PATH": "/usr/bin:/bin"}, cwd="/")
    with cluster.connect() as db:
        db.execute("CREATE EXTENSION pgvec CASCADE")
        rows = clustered(20_000, 64)
        indexed(db, rows[:500])
        with refused("53100"), db.transaction():
            load(db, rows[500:], 500)
        assert_sound(db, query=rows[0])
        load(db, rows[500:2000], 500)
        assert_sound(db, query=rows[0])


@pytest.mark.parametrize("damage", ["deleted", "folder deleted", "cut short", "emptied", "overwritten"])
def test_a_damaged_cache_file_is_written_again(site, damage):
    db = site.db
    indexed(db, clustered(2000, 8), method="hnsw")
    expected = search(db, QUERY)
    (path,) = site.cache_files()
    good = path.read_bytes()
    if damage == "deleted":
        path.unlink()
    elif damage == "folder deleted":
        shutil.rmtree(site.cluster.data / "pgsql_tmp_pgvec")
    elif damage == "overwritten":
        with path.open("r+b") as file:
            file.write(b"\x7f" * len(good))
    else:
        os.truncate(path, len(good) // 2 if damage == "cut short" else 0)
    assert search(db, QUERY) == search(site.connect(), QUERY) == expected
    assert path.read_bytes() == good


def test_many_backends_miss_the_cache_at_once(site):
    indexed(site.db, clustered(3000, 8))
    expected, connections = search(site.db, QUERY), [site.connect() for _ in range(6)]
    shutil.rmtree(site.cache_files()[0].parent)
    barrier = threading.Barrier(len(connections))
    with ThreadPoolExecutor(len(connections)) as pool:
        assert list(pool.map(lambda db: (barrier.wait(), search(db, QUERY))[1], connections)) == [expected] * 6
    assert len(site.cache_files()) == 1


def test_prewarm_writes_the_files_for_everyone(site):
    indexed(site.db, ROWS)
    site.cache_files()[0].unlink()
    assert call(site.connect(), "prewarm", "idx") == [(status(site.db)["bytes"],)]
    with site.db.transaction():
        site.db.execute("LOCK pgvec._chunks")
        reader = site.connect()
        reader.execute("SET lock_timeout = '10s'")
        assert_exact(reader, QUERY)


def faults(db):
    return sorted(fault for fault, _ in call(db, "check", "idx"))


def test_check_finds_silent_damage_to_a_file(site):
    indexed(site.db, ROWS)
    (path,) = site.cache_files()
    before = path.stat()
    with path.open("r+b") as file:
        file.write(b"rot!")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert faults(site.db) == ["corrupt cache file"]
    assert_sound(site.db)


@pytest.mark.parametrize(
    "damage", ["UPDATE pgvec._chunks SET data = set_byte(data, 9, get_byte(data, 9) # 1)", "DELETE FROM pgvec._chunks"]
)
def test_corrupt_chunks(site, damage):
    db = site.db
    indexed(db, ROWS)
    db.execute(f"{damage} WHERE number = 0")
    assert faults(db) == ["corrupt segment"]
    site.cache_files()[0].unlink()
    with refused("XX001", "rebuild => true"):
        search(site.connect(), QUERY)
    call(db, "optimize", "idx", rebuild=True)
    assert_sound(db)


def test_check_finds_rows_that_differ(site):
    db = site.db
    indexed(db, ROWS)
    add_rows(db, 1000, 1)
    db.execute("DELETE FROM items WHERE id = 1; UPDATE items SET v[1] = 77 WHERE id = 2; DELETE FROM pgvec._changes")
    found = dict(call(db, "check", "idx"))
    assert {fault: detail.split()[-1] for fault, detail in found.items()} == {
        "missing row": "1000",
        "extra row": "1",
        "wrong vector": "2",
    }
    call(db, "optimize", "idx", rebuild=True)
    assert_sound(db)


def test_a_segment_of_another_format(site):
    db = site.db
    indexed(db, ROWS)
    db.execute("""UPDATE pgvec._segments SET header = header::jsonb || '{"format": 999}'""")
    with refused("55000", "format 999"):
        search(site.connect(), QUERY)
    assert faults(db) == ["unknown format"]
    call(db, "optimize", "idx", rebuild=True)
    assert_sound(db)


def test_files_of_what_is_gone_are_removed(new_site):
    site = new_site(shared_buffers="32MB")
    db, cache = site.db, site.cluster.data / "pgsql_tmp_pgvec"
    db.execute("CREATE DATABASE other")
    with site.cluster.connect("other") as other:
        other.execute("CREATE EXTENSION pgvec CASCADE")
        indexed(other, ROWS)
    indexed(db, ROWS)
    with db.transaction(force_rollback=True):
        call(db, "create_index", "items", "v", name="undone")
    db.execute("DROP DATABASE other")
    assert len(list(cache.glob("*/*/*"))) == 3
    os.utime(site.cache_files()[0].parent.parent, (0, 0))  # as if the last sweep were long ago
    add_rows(db, 1000, 3000)
    assert len(list(cache.glob("[0-9]*/*"))) == 1
    call(db, "drop_index", "idx")
    assert_nothing_stored(db)
    assert list(cache.glob("[0-9]*/*")) == []


def test_size_levels_off_over_reloads(site):
    db, sizes = site.db, []
    indexed(db, clustered(5000, 32))
    for cycle in range(1, 6):
        db.execute("DELETE FROM items WHERE id % 10 <> 0 OR id >= 5000")
        assert status(db)["dead_rows"] + status(db)["pending"] < 2500
        load(db, clustered(4500, 32, seed=cycle), 5000 * cycle)
        db.execute("VACUUM")
        sizes.append(
            one(db, "SELECT pg_total_relation_size('pgvec._chunks') + pg_total_relation_size('pgvec._changes')")
        )
    assert sizes[-1] <= 1.5 * max(sizes[:2])
    assert_sound(db, query=clustered(1, 32)[0])


@pytest.mark.kernels
@pytest.mark.parametrize("dims", [1, 2001, 3072, 4096, 16_000])
def test_every_length_is_stored_and_searched(db, dims):
    rows = clustered(150, dims)
    indexed(db, rows[:100], method="hnsw")
    load(db, rows[100:], 100)
    assert recall("l2", rows, rows[95:105], [[key for key, _ in search(db, row)] for row in rows[95:105]], 10) > 0.9
    assert faults(db) == []
    with refused("54000", "16001 dimensions; the limit is 16000"):
        db.execute("INSERT INTO items VALUES (-1, 0, array_fill(1, '{16001}'))")
