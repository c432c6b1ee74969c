"""An index that was given no `dims` takes its length from the table's vectors, for as long as there are any."""

import pytest

from tests.helpers.brute_force import call, search, status
from tests.helpers.sites import refused

PLAIN = "CREATE TABLE items (id int PRIMARY KEY, v real[])"
PARTITIONED = f"{PLAIN} PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF items DEFAULT"
OPTIMIZE = "SELECT pgvec.optimize('idx', rebuild => true)"


def make(db, table=PLAIN, **named):
    db.execute(f"{table}; INSERT INTO items VALUES (1, '{{1,2}}')")
    call(db, "create_index", "items", "v", name="idx", metric="l2", **named)


@pytest.mark.parametrize("table", [PLAIN, PARTITIONED], ids=["plain", "partitioned"])
@pytest.mark.parametrize(
    "emptying", ["TRUNCATE items", f"DELETE FROM items; {OPTIMIZE}", f"UPDATE items SET v = NULL; {OPTIMIZE}"]
)
def test_an_emptied_table_takes_a_new_length(site, table, emptying):
    db, other = site.db, site.connect()
    make(db, table)
    call(db, "tune", "idx", "[[1,1]]")
    other.execute("INSERT INTO items VALUES (2, '{2,2}')")
    assert len(search(other, "[1,2]")) == 2
    db.execute(emptying)
    assert status(db)["dims"] is None
    db.execute("INSERT INTO items SELECT g, ARRAY[g, 0, 0] FROM generate_series(10, 3000) g")
    with refused("22000", "expected 3"):
        other.execute("INSERT INTO items VALUES (3, '{2,2}')")
    assert search(other, "[10,0,0]", k=2) == [(10, 0), (11, 1)]
    assert call(db, "check", "idx") == []


def test_a_length_that_was_given_or_is_in_use_stays(db):
    make(db, dims=2)
    db.execute(f"TRUNCATE items; {OPTIMIZE}")
    with refused("22000", "expected 2"):
        db.execute("INSERT INTO items VALUES (3, '{1,2,3}')")
    db.execute("DROP TABLE items")
    make(db, f"{PARTITIONED}; CREATE TABLE empty PARTITION OF items FOR VALUES FROM (5) TO (9)")
    db.execute(f"TRUNCATE empty; {OPTIMIZE}")
    with refused("22000", "expected 2"):
        db.execute("INSERT INTO items VALUES (6, '{1,2,3}')")


@pytest.mark.parametrize("undo", ["ROLLBACK", "PREPARE TRANSACTION 'length'"])
def test_a_new_length_that_is_rolled_back(db, undo):
    make(db)
    db.execute("BEGIN; TRUNCATE items; INSERT INTO items VALUES (2, '{1,2,3}'), (3, '{1,2,3}')")
    db.execute(undo)
    if undo != "ROLLBACK":
        db.execute("ROLLBACK PREPARED 'length'")
    with refused("22000", "expected 2"):
        db.execute("INSERT INTO items VALUES (4, '{1,2,3}')")


def test_a_writer_cannot_bring_the_old_length_back(db, connect):
    make(db)
    writer, old = connect(), connect()
    db.execute("DELETE FROM items")
    with writer.transaction():
        writer.execute("INSERT INTO items VALUES (2, '{2,2}')")
        db.execute(OPTIMIZE)
    assert status(db)["dims"] == 2
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    db.execute("TRUNCATE items; INSERT INTO items VALUES (3, '{1,2,3}')")
    with refused("40001"):
        old.execute("INSERT INTO items VALUES (4, '{2,2}')")
    old.execute("ROLLBACK")


def test_rows_that_no_trigger_saw_are_found(db):
    db.execute(PLAIN)
    call(db, "create_index", "items", "v", name="idx", metric="l2")
    db.execute("ALTER TABLE items DISABLE TRIGGER ALL; INSERT INTO items VALUES (1, '{3,4}')")
    assert search(db, "[0,0]") == [(1, 5)]


def test_a_snapshot_from_before_the_first_vector_cannot_write(db, connect):
    db.execute(PLAIN)
    call(db, "create_index", "items", "v", name="idx", metric="l2")
    old = connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    db.execute("INSERT INTO items VALUES (1, '{3,4}')")
    with refused("40001"):
        old.execute("INSERT INTO items VALUES (2, '{3,4}')")
