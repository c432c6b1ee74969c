"""Cache files and chunks: full disks, damage, and the removal of what is no longer needed."""

import errno
import os
import resource
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pgvec_py.deploy import host
from tests.helpers.brute_force import assert_exact, built, call, clustered, indexed, load, recall, search, status
from tests.helpers.flushing import turn_worker_off, wait_for_flush
from tests.helpers.sites import QUERY, ROWS, add_rows, assert_nothing_stored, assert_sound, one, refused, until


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


@pytest.mark.usefixtures("no_worker")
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


def limit_files(site, pid, size):
    """A limit on one process's file sizes stands for a full disk."""
    script = f"import resource; resource.prlimit({pid}, 1, ({size}, {resource.RLIM_INFINITY}))"
    host.run(site.cluster.installation.python(), "-c", script, **host.as_server())


def test_a_file_that_cannot_grow(site):
    db = site.db
    indexed(db, clustered(3000, 64), method="flat")
    size = status(db)["bytes"]
    shutil.rmtree(site.cache_files()[0].parent)
    limited = site.connect()
    limited.execute("SELECT pgvec.dims('[1]')")
    limit_files(site, limited.info.backend_pid, size // 2)
    query = clustered(1, 64, seed=3)[0]
    with refused("58030", "too large"):
        search(limited, query)
    assert site.cache_files() == []
    limit_files(site, limited.info.backend_pid, resource.RLIM_INFINITY)
    assert_sound(limited, query=query)


@pytest.mark.system
@pytest.mark.parametrize("flusher", ["worker", "writers"])
def test_a_full_disk(new_cluster, flusher):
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
        if flusher == "worker":
            load(db, rows[500:], 500)
            assert until(lambda: status(db)["upkeep_error"]).startswith("53100")
            assert_sound(db, query=rows[0])
            db.execute("DELETE FROM items WHERE id >= 500")
            until(lambda: not status(db)["upkeep_error"])
        else:
            turn_worker_off(db)
            with refused("53100"), db.transaction():
                load(db, rows[500:], 500)
        assert_sound(db, query=rows[0])
        load(db, rows[500:2000], 500)
        wait_for_flush(db, below=1500)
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


@pytest.mark.usefixtures("no_worker")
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
    wait_for_flush(db)
    assert len(list(cache.glob("[0-9]*/*"))) == 1
    call(db, "drop_index", "idx")
    assert_nothing_stored(db)
    assert list(cache.glob("[0-9]*/*")) == []


@pytest.mark.usefixtures("each_flusher")
def test_size_levels_off_over_reloads(site):
    db, sizes = site.db, []
    indexed(db, clustered(5000, 32))
    for cycle in range(1, 6):
        db.execute("DELETE FROM items WHERE id % 10 <> 0 OR id >= 5000")
        until(lambda: (found := status(db))["dead_rows"] + found["pending"] < 2500)
        load(db, clustered(4500, 32, seed=cycle), 5000 * cycle)
        wait_for_flush(db, below=2500)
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
