"""Watches the background worker, without waking it."""

from contextlib import ExitStack, contextmanager

from tests.helpers.brute_force import search, status
from tests.helpers.clusters import running
from tests.helpers.sites import QUERY, Site, one, until

TABLE = "CREATE TABLE {} (id bigint PRIMARY KEY, tag int, v real[])"


@contextmanager
def roomy_cluster(installation):
    """A cluster on which no database waits for a worker, with the template that `fresh_site` copies."""
    with running(installation, max_worker_processes=16, **{"pgvec.max_workers": 12}) as cluster, ExitStack() as stack:
        admin = Site(cluster, "postgres", stack)
        admin.db.execute("CREATE DATABASE with_pgvec")
        with cluster.connect("with_pgvec") as db:
            db.execute("CREATE EXTENSION pgvec CASCADE")
        yield cluster
        assert "terminated by signal" not in cluster.log.read_text()


def empty_index(db, table="items", index="idx"):
    db.execute(TABLE.format(table))
    db.execute("SELECT pgvec.create_index(%s, 'v', name => %s, metric => 'l2', dims => 8)", [table, index])


def worker(db):
    """The process id of this database's worker, or None."""
    sql = "SELECT min(pid) FROM pg_stat_activity WHERE backend_type = 'pgvec worker' AND datname = current_database()"
    return one(db, sql)


def is_settled(db, index="idx"):
    found = status(db, index)
    return not found["pending"] and found["segments"] <= 2 and not found["upkeep_error"]


def settle(db, index="idx"):
    until(lambda: is_settled(db, index))


def settle_by_searching(db):
    until(lambda: search(db, QUERY) and is_settled(db))
