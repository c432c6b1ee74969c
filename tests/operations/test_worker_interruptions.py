"""DDL and signals that arrive while the worker flushes or merges."""

import uuid
from contextlib import ExitStack, contextmanager

import pytest

from tests.helpers.brute_force import call, clustered, ids, indexed, load, search, status
from tests.helpers.sites import DIMS, Site, assert_nothing_stored, one, until
from tests.helpers.upkeep import roomy_cluster, settle, worker

ROWS = clustered(22_000, DIMS)


@pytest.fixture(scope="module")
def admin(installation):
    """The templates `flush` and `merge` each have that work waiting for a worker."""
    with roomy_cluster(installation) as cluster, ExitStack() as stack:
        admin = Site(cluster, "postgres", stack)
        for name in ("flush", "merge"):
            admin.db.execute(f"CREATE DATABASE {name} TEMPLATE with_pgvec")
            admin.db.execute(f"ALTER DATABASE {name} SET pgvec.max_workers = 0")
        with cluster.connect("merge") as db:
            db.execute("SET maintenance_work_mem = '1MB'")
            indexed(db, ROWS, method="hnsw")
            assert status(db)["segments"] == 2
        with cluster.connect("flush") as db, cluster.connect("flush") as holder:
            indexed(db, ROWS[:100], method="hnsw")
            holder.execute("BEGIN; SELECT FROM pgvec._indexes FOR NO KEY UPDATE")  # so that the writer cannot flush
            load(db, ROWS[100:], first=100)
        yield admin


@contextmanager
def caught_in(admin, work):
    """Yields a site whose worker is at `work`, and cannot store the result until `site.db` commits."""
    name = f"{work}_{uuid.uuid4().hex[:8]}"
    admin.db.execute(f"CREATE DATABASE {name} TEMPLATE {work}")
    with ExitStack() as stack:
        site = Site(admin.cluster, name, stack)
        site.db.execute("BEGIN; LOCK pgvec._chunks IN SHARE MODE; SELECT pgvec._wake()")
        site.watcher = site.connect()
        site.worker = until(lambda: worker(site.watcher))
        database = one(site.db, "SELECT oid FROM pg_database WHERE datname = current_database()")
        site.merges = admin.cluster.data / "pgsql_tmp_pgvec" / str(database) / "pgsql_tmp_merges"
        locked = "SELECT count(*) FROM pg_locks WHERE pid = %s AND relation = 'items'::regclass"
        until(site.merges.exists if work == "merge" else lambda: one(site.watcher, locked, site.worker))
        yield site
    admin.db.execute(f"DROP DATABASE IF EXISTS {name}")


def assert_finished(db, index, rows):
    until(lambda: status(db, index)["segments"] <= 1 and not status(db, index)["pending"])
    settle(db, index)
    assert status(db, index)["rows"] == rows
    assert not call(db, "check", index)
    assert ids(search(db, ROWS[rows - 1], index, k=1, recall=1)) == ([rows - 1] if rows else [])


@pytest.mark.parametrize("work", ["flush", "merge"])
@pytest.mark.parametrize(
    ("statement", "index", "rows"),
    [
        ("ALTER TABLE items RENAME v TO w; ALTER TABLE items ADD extra float8 DEFAULT random()", "idx", len(ROWS)),
        ("SELECT pgvec.alter_index('idx', recall => 0.9, name => 'renamed')", "renamed", len(ROWS)),
        ("TRUNCATE items", "idx", 0),
    ],
    ids=["ALTER TABLE", "alter_index", "TRUNCATE"],
)
def test_ddl_goes_first_and_the_work_follows(admin, work, statement, index, rows):
    with caught_in(admin, work) as site:
        site.db.execute(f"{statement}; COMMIT")
        assert_finished(site.db, index, rows)
        until(lambda: len(site.cache_files()) == bool(rows))


@pytest.mark.parametrize("work", ["flush", "merge"])
@pytest.mark.parametrize("statement", ["DROP TABLE items", "SELECT pgvec.drop_index('idx')"])
def test_a_drop_leaves_nothing(admin, work, statement):
    with caught_in(admin, work) as site:
        site.db.execute(f"{statement}; COMMIT")
        until(lambda: not site.cache_files())
        assert_nothing_stored(site.db)


@pytest.mark.parametrize("work", ["flush", "merge"])
def test_the_worker_leaves_with_the_extension(admin, work):
    with caught_in(admin, work) as site:
        site.db.execute("DROP EXTENSION pgvec CASCADE; COMMIT")
        until(lambda: not worker(site.db))
        assert one(site.db, "SELECT count(*) FROM items") == len(ROWS)


def test_rows_that_change_during_a_merge_stay_changed(admin):
    with caught_in(admin, "merge") as site:
        site.db.execute("DELETE FROM items WHERE id >= 21900; UPDATE items SET v[1] = 99 WHERE id < 1000; COMMIT")
        until(lambda: one(site.db, "SELECT max(rows) FROM pgvec._segments") > 15_000)
        settle(site.db)
        assert status(site.db)["rows"] == 21_900
        assert not call(site.db, "check", "idx")


@pytest.mark.parametrize("work", ["flush", "merge"])
def test_the_worker_makes_way_for_commands_on_its_database(admin, work):
    with caught_in(admin, work) as site:
        site.watcher.close()
        site.db.close()
        admin.db.execute(f"CREATE DATABASE copy_of_{work} TEMPLATE {site.database}")
    for command in (f"ALTER DATABASE copy_of_{work} RENAME TO renamed_{work}", f"DROP DATABASE renamed_{work}"):
        with admin.cluster.connect(command.split()[2]) as db:
            assert not call(db, "check", "idx")
            until(lambda db=db: one(db, "SELECT pgvec._wake()") and worker(db))
        admin.db.execute(command)


def test_work_is_resumed_after_a_signal_with_no_further_write(admin):
    with ExitStack() as stack:
        sites = []
        for work, function in [("merge", "terminate"), ("merge", "cancel"), ("flush", "cancel")]:
            site = stack.enter_context(caught_in(admin, work))
            assert one(site.watcher, f"SELECT pg_{function}_backend(%s)", site.worker)
            until(lambda site=site: worker(site.watcher) != site.worker)
            site.db.execute("COMMIT")
            sites.append(site)
        for site in sites:
            assert_finished(site.db, "idx", len(ROWS))
            until(lambda site=site: len(site.cache_files()) == 1)
