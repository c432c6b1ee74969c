"""What pgvec.indexes tells of searches and upkeep, and to whom."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers.brute_force import call, indexed, search, status
from tests.helpers.sites import QUERY, ROWS, one, partitioned, refused

WATCHED = ("searches", "table_scans", "last_upkeep", "upkeep_error")


def test_a_monitor_sees_every_column_and_a_reader_no_counts(site):
    db = site.db
    monitor, reader = site.role(), site.role()
    db.execute(f"CREATE SCHEMA closed; SET search_path = closed; GRANT pg_monitor TO {monitor}")
    indexed(db, ROWS)
    db.execute("RESET search_path; UPDATE pgvec._indexes SET upkeep_error = 'no room'")
    assert status(site.connect(monitor)) == status(db)
    assert None not in [status(db)[column] for column in WATCHED]
    assert one(site.connect(reader), "SELECT count(*) FROM pgvec.indexes") == 0
    db.execute(f"GRANT SELECT ON closed.items TO {reader}")
    assert {status(site.connect(reader))[column] for column in WATCHED} == {None}


@pytest.mark.usefixtures("no_worker")
def test_upkeep_is_told_of_any_partition(site):
    db = site.db
    partitioned(db)
    db.execute("SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'; DELETE FROM p2 WHERE id = 200")
    call(db, "optimize", "idx")
    assert one(db, "SELECT last_upkeep = (SELECT max(written) FROM pgvec._indexes) FROM pgvec.indexes")
    assert status(db)["upkeep_error"] is None
    db.execute("UPDATE pgvec._indexes SET upkeep_error = 'no room' WHERE rel = 'p1'::regclass")
    assert status(db)["upkeep_error"] == "no room"


def counts(db, index="idx"):
    return status(db, index)["searches"], status(db, index)["table_scans"]


def test_every_kind_of_search_is_counted(site):
    db = site.db
    indexed(db, ROWS, build=False)
    db.execute("ALTER TABLE items ADD body text DEFAULT 'red cat'")
    call(db, "create_index", "items", "body", name="words", method="bm25")
    assert counts(db) == counts(db, "words") == (0, 0)
    kinds = [
        (1, 0, lambda: search(db, QUERY)),
        (1, 0, lambda: search(db, QUERY, filter="tag < 9", options={"stable": True}, k=50)),
        (1, 0, lambda: db.execute("SELECT * FROM pgvec.search_rows(NULL::items, 'idx', %s)", [QUERY.tolist()])),
        (1, 0, lambda: call(db, "explain", "idx", QUERY)),
        (7, 0, lambda: call(db, "search_batch", "idx", ROWS[:7])),
        (20, 0, lambda: call(db, "neighbors", "idx", source_filter="id < 20")),
        (0, 1, lambda: call(db, "search_text", "words", "cat")),
        (1, 1, lambda: call(db, "search_hybrid", "idx", QUERY, "words", "cat", k=200)),
        (0, 0, lambda: call(db, "prewarm", "idx")),
    ]
    searches = scans = texts = 0
    for is_built in (False, True):
        for of_vectors, of_texts, run in [kind for kind in kinds for _ in range(3)]:
            run()
            searches += of_vectors
            scans += 0 if is_built else of_vectors
            texts += of_texts
            assert (counts(db), counts(db, "words")) == ((searches, scans), (texts, 0))
        call(db, "optimize", "idx", rebuild=True)
    with refused("22023"):
        search(db, QUERY, k=-1)
    db.execute("ALTER TABLE items RENAME TO renamed")
    assert counts(db) == (searches, scans)


def test_counts_are_exact_over_connections_that_come_and_go(site):
    partitioned(site.db)

    def visit(_):
        with site.connect() as db:
            db.execute("SET default_transaction_read_only = on")
            sql = "SELECT count(*) FROM generate_series(1, 500) g, pgvec.search('idx', %s, k => 1 + 0 * g)"
            assert one(db, sql, QUERY.tolist()) == 500

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(visit, range(12)))
    assert counts(site.db) == (6000, 0)


def test_a_standby_and_a_copied_database_count_for_themselves_until_a_restart(new_site):
    primary = new_site(min_dynamic_shared_memory="1MB")
    indexed(primary.db, ROWS)
    search(primary.db, QUERY)
    primary.db.execute("CREATE DATABASE copied TEMPLATE postgres")
    standby = new_site(standby_of=primary.cluster)
    copied = primary.beside("copied")
    for _ in range(2):
        search(standby.db, QUERY)
    assert [counts(site.db)[0] for site in (primary, standby, copied)] == [1, 2, 0]
    standby.cluster.stop()
    standby.cluster.start()
    assert counts(standby.connect()) == (0, 0)


def test_a_backend_counts_thousands_of_indexes(db):
    db.execute("TABLE pgvec.indexes")
    db.execute("""DO $$
import random
from pgvec_py.server.pg import counters
ids = random.Random(0).sample(range(1, 1 << 62), 3000)
for _ in range(2):
    for number, index_id in enumerate(ids):
        counters.of_index(index_id)[counters.TABLE_SCANS] += number
assert counters.totals() == {index_id: [0, 2 * number] for number, index_id in enumerate(ids)}
$$ LANGUAGE plpython3u""")


def test_a_search_goes_on_uncounted_with_no_shared_memory_left(new_site):
    site = new_site(max_connections=10)
    indexed(site.db, ROWS)
    site.db.execute("""DO $$
from pgvec_py.server.pg import guard
with guard.subtransaction():
    while segment := guard.call("dsm_create", 8, 1):
        guard.call("dsm_pin_mapping", segment)
$$ LANGUAGE plpython3u""")
    assert len(search(site.connect(), QUERY)) == 10
    assert counts(site.db) == (0, 0)
