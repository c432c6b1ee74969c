"""What pgvec.indexes tells of searches and upkeep, and to whom."""

from tests.helpers.brute_force import call, indexed, status
from tests.helpers.sites import ROWS, one, partitioned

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


def test_upkeep_is_told_of_any_partition(site):
    db = site.db
    partitioned(db)
    db.execute("SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'; DELETE FROM p2 WHERE id = 200")
    call(db, "optimize", "idx")
    assert one(db, "SELECT last_upkeep = (SELECT max(written) FROM pgvec._indexes) FROM pgvec.indexes")
    assert status(db)["upkeep_error"] is None
    db.execute("UPDATE pgvec._indexes SET upkeep_error = 'no room' WHERE rel = 'p1'::regclass")
    assert status(db)["upkeep_error"] == "no room"
