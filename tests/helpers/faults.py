"""Holds a statement at a chosen point, and looks for what a fault left behind."""

from concurrent.futures import ThreadPoolExecutor

from tests.helpers.sites import one, until


def in_background(connection, statement):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(connection.execute, statement)
    pool.shutdown(wait=False)
    return future


def blocked_at(site, table, statement, mode="SHARE"):
    """Runs a statement on a new connection, up to where it has to wait for one of pgvec's tables."""
    holder, connection = site.connect(), site.connect()
    holder.execute(f"BEGIN; LOCK pgvec.{table} IN {mode} MODE")
    future = in_background(connection, statement)
    until(lambda: future.done() or one(site.db, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
    assert not future.done(), future.result()
    return connection, holder
