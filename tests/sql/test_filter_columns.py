"""Filters that are answered inside an index, against the same WHERE in a SELECT."""

import pytest

from tests.helpers.brute_force import call
from tests.helpers.flushing import wait_for_flush
from tests.helpers.sites import one

COLUMNS = ["tenant", "price", "in_stock", "name", "tags", "meta->>'source'"]
FILL = """INSERT INTO items SELECT g, ARRAY[random(), random(), random()],
        nullif(g %% 50, 7), nullif(g %% 1000, 3) / 10.0,
        nullif(g %% 3, 2) = 1, 'n' || g %% 20, CASE WHEN g %% 11 > 0 THEN ARRAY[g %% 5, nullif(g %% 7, 6)] END,
        jsonb_build_object('source', 's' || g %% 4), g %% 2
    FROM generate_series(%s::int, %s) g"""
FILTERS = [
    ("tenant = $1", ["5"]),
    ("tenant IN (1, 2, $1)", ["9"]),
    ("tenant <> ALL ($1)", ["{1,2}"]),
    ("NOT (tenant = ANY ($1))", ["{1,NULL}"]),
    ("in_stock AND price BETWEEN $1 AND $1 + 4", ["20.5"]),
    ("in_stock IS NOT TRUE OR tenant IS NULL", None),
    ("price > 10 AND NOT in_stock", None),
    ("name >= 'n17' AND 30 < tenant", None),
    ("tags && '{1,6}'", None),
    ("tags @> '{1,2}' OR tags <@ '{0,3}'", None),
    ("NOT (3 = ANY (tags))", None),
    ("meta->>'source' = $1 AND ($2::int IS NULL OR tenant = $2)", ["s1", None]),
    ("tenant = (SELECT current_setting('app.tenant'))::int", None),
]


@pytest.fixture
def items(db):
    db.execute(
        """CREATE TABLE items (id bigint PRIMARY KEY, v real[], tenant int, price numeric, in_stock bool, name varchar,
            tags int[], meta jsonb, other int);
        SET app.tenant = 4"""
    )
    db.execute(FILL, [1, 6000])
    call(db, "create_index", "items", "v", name="idx", metric="l2", filter_columns=COLUMNS)
    return db


def assert_as_select(db, filter, params=None, how="inside"):
    arguments = "'idx', '[0,0,0]', k => 100000, filter => %s, params => %s::text[]"
    found = one(db, f"SELECT array_agg(id ORDER BY id) FROM pgvec.search({arguments})", filter, params)
    for number, text in enumerate(params or (), 1):
        filter_text = locals().get("filter_text", filter).replace(f"${number}", "NULL" if text is None else f"'{text}'")
    where = locals().get("filter_text", filter).replace("'20.5' + 4", "24.5")
    assert found == one(db, f"SELECT array_agg(id ORDER BY id) FROM items WHERE {where}"), filter
    assert one(db, f"SELECT pgvec.explain({arguments})", filter, params)["filter"].startswith(how), filter


def test_filters_follow_writes_and_flushes(items):
    for statement in (
        "SELECT",
        "UPDATE items SET tenant = 5, price = 21, tags = '{}' WHERE id % 97 = 0",
        "UPDATE items SET v = '{1,1,1}', name = 'n99' WHERE id % 101 = 0",
        "DELETE FROM items WHERE id % 89 = 0",
        FILL.replace("%s::int, %s", "7001, 7100").replace("%%", "%"),
        "UPDATE items SET tenant = 4 WHERE id > 7050",
    ):
        items.execute(statement)
        for filter, params in FILTERS:
            assert_as_select(items, filter, params)
    wait_for_flush(items)
    for filter, params in FILTERS:
        assert_as_select(items, filter, params)
    assert_as_select(items, "tenant = 5 AND other = 1", how="inside, then")
    assert not call(items, "check", "idx")
