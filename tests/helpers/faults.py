"""Holds a statement, or the worker, at a chosen point."""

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
    pids = holder.info.backend_pid, connection.info.backend_pid
    future = in_background(connection, statement)
    until(lambda: future.done() or one(site.db, "SELECT %s = ANY (pg_blocking_pids(%s))", *pids))
    assert not future.done(), future.result()
    return connection, holder


# What the worker does to pgvec._segments at the end of each kind of work, when the new file is complete.
FLUSH_END = "INSERT ON pgvec._segments FOR EACH ROW WHEN (NEW.rows > 0)"
MERGE_END = "UPDATE ON pgvec._segments FOR EACH ROW WHEN (NEW.rows = 0)"


def worker_held_at(site, point, write):
    """Calls `write`, and holds the worker at a point until the returned connection closes. Also returns its pid.

    A trigger holds it, since it would not wait for a lock.
    """
    holder = site.connect()
    holder.execute(f"""SELECT pg_advisory_lock(1);
        CREATE OR REPLACE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            WHILE NOT pg_try_advisory_xact_lock_shared(1) LOOP PERFORM pg_sleep(0.02); END LOOP;
            RETURN NEW;
        END $$;
        CREATE OR REPLACE TRIGGER hold BEFORE {point} EXECUTE FUNCTION hold()""")
    write()
    asleep = """SELECT min(pid) FROM pg_stat_activity
        WHERE backend_type = 'pgvec worker' AND datname = current_database() AND wait_event = 'PgSleep'"""
    return until(lambda: one(site.db, asleep)), holder
