"""The worker and its server: restarts, standbys, and too few slots or turns."""

import psycopg

from tests.helpers.brute_force import indexed, status
from tests.helpers.faults import in_background
from tests.helpers.sites import RANDOM, ROWS, add_rows, assert_sound, one, until
from tests.helpers.upkeep import empty_index, is_settled, settle, settle_by_searching, worker

KEEP_THE_BACKLOG = "BEGIN; SELECT FROM pgvec._indexes FOR NO KEY UPDATE"


def take_a_slot(site):
    """Returns a connection whose parallel query keeps one of `max_worker_processes` until it is cancelled."""
    hog = site.connect()
    hog.execute("SET debug_parallel_query = on")
    launched = "SELECT count(*) FROM pg_stat_activity WHERE leader_pid = %s"
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE pid = %s AND wait_event = 'PgSleep'"
    pid = hog.info.backend_pid
    while True:
        query = in_background(hog, "SELECT pg_sleep(600)")
        until(lambda: one(site.db, launched, pid) or one(site.db, sleeping, pid))
        if one(site.db, launched, pid):
            return hog
        hog.cancel()  # the slot was not free yet
        query.exception()


def test_a_search_resumes_upkeep_after_a_restart_or_a_promotion(new_site):
    site = new_site()
    indexed(site.db, ROWS)
    for first, mode in ((1000, "fast"), (2000, "immediate")):
        site.connect().execute(KEEP_THE_BACKLOG)
        add_rows(site.db, first, 500)
        until(lambda site=site: worker(site.db))
        site.cluster.restart(mode)
        site = site.beside("postgres")
        assert status(site.db)["pending"] == 500
        settle_by_searching(site.db)
        assert_sound(site.db)

    site.connect().execute(KEEP_THE_BACKLOG)
    add_rows(site.db, 3000, 500)
    standby = new_site(standby_of=site.cluster)
    until(lambda: status(standby.db)["pending"] == 500)
    site.cluster.stop("immediate")
    assert_sound(standby.db)
    assert not worker(standby.db)
    assert one(standby.db, "SELECT pg_promote()")
    settle_by_searching(standby.db)
    assert_sound(standby.db)


def test_writers_flush_while_no_slot_is_free(new_site):
    site = new_site(max_worker_processes=1, max_logical_replication_workers=0)
    db = site.db
    indexed(db, ROWS)
    hog = take_a_slot(site)

    for first in range(1000, 7000, 500):
        add_rows(db, first, 500)
    assert status(db)["pending"] < 4000
    assert "no background worker was free" in status(db)["upkeep_error"]

    # A writer with little time may fail as any statement can, but never leaves more for the next one to do.
    hurried = site.connect()
    hurried.execute("SET statement_timeout = 40")
    written = 0
    for first in range(10_000, 16_000, 20):
        try:
            hurried.execute(f"INSERT INTO items SELECT g, 0, {RANDOM} FROM generate_series({first}, {first + 19}) g")
            written += 20
        except psycopg.errors.QueryCanceled:
            pass
    assert written > 5000
    add_rows(db, 20_000, 10)
    assert_sound(db)
    assert not worker(db)

    hog.cancel()
    settle_by_searching(db)
    assert_sound(db)


def test_the_launcher_gives_up_the_last_slot(new_site):
    site = new_site(max_worker_processes=2, max_logical_replication_workers=0)
    db = site.db
    indexed(db, ROWS)
    add_rows(db, 500, 10)
    settle(db)
    db.execute("SELECT pg_terminate_backend(%s, 60000)", [worker(db)])  # the launcher then waits to replace it
    hog = take_a_slot(site)
    add_rows(db, 1000, 100)
    settle_by_searching(db)
    hog.cancel()


def test_databases_take_turns(new_site):
    admin = new_site(**{"pgvec.max_workers": 2})
    empty_index(admin.db)
    admin.db.close()
    admin = admin.beside("template1")
    sites = []
    for number in range(5):
        admin.db.execute(f"CREATE DATABASE tenant{number} TEMPLATE postgres")
        sites.append(admin.beside(f"tenant{number}"))
    busy, quiet = sites[:2], sites[2:]
    keys = iter(range(10**6))
    # A worker holds two locks. A process that finds no turn has one, and leaves at once.
    working = """SELECT count(*) FROM (SELECT FROM pg_locks WHERE locktype = 'userlock' AND mode = 'ExclusiveLock'
        AND pid IN (SELECT pid FROM pg_stat_activity WHERE backend_type = 'pgvec worker')
        GROUP BY pid HAVING count(*) = 2) w"""

    def write_and_count():
        for site in busy:
            add_rows(site.db, next(keys), 1)
        count = one(admin.db, working)
        assert count <= 2
        return count

    until(lambda: write_and_count() == 2)
    for site in quiet:
        add_rows(site.db, 0, 100)
    until(lambda: write_and_count() >= 0 and all(is_settled(site.db) for site in quiet))
    for site in sites:
        settle(site.db)
        assert_sound(site.db)

    admin.db.execute("ALTER SYSTEM SET pgvec.max_workers = 0")
    admin.db.execute("SELECT pg_reload_conf()")
    until(lambda: not write_and_count())
