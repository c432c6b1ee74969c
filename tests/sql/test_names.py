"""No two columns share an index's name, and a search by column reaches no other column."""

import pytest
from psycopg.sql import SQL, Identifier

from tests.helpers.brute_force import call, ids, search
from tests.helpers.sites import one, refused


def create(db, table, *columns):
    """Row n is the nearest to [1, 0] in the n-th column, and in no other."""
    db.execute(SQL("CREATE TABLE {} (id int PRIMARY KEY)").format(Identifier(*table.split("/"))))
    db.execute(SQL("INSERT INTO {} SELECT generate_series(0, 3)").format(Identifier(*table.split("/"))))
    for place, column in enumerate(columns):
        statement = "ALTER TABLE {0} ADD {1} real[]; UPDATE {0} SET {1} = ARRAY[1, abs(id - {2})]"
        db.execute(SQL(statement).format(Identifier(*table.split("/")), Identifier(column), place))


def nearest(db, index):
    return ids(search(db, "[1,0]", index, k=1))[0]


def quoted(name):
    return Identifier(name).as_string()


@pytest.mark.parametrize("table", ["t" * 49, "t" * 63, "é" * 31, 'a "b" (c). ON d'])
def test_default_names_differ_at_any_length(db, table):
    columns = ["embedding_title", "embedding_body", "c" * 62 + "1", "c" * 62 + "2"]
    create(db, table, *columns)
    for _ in range(2):
        names = [call(db, "create_index", quoted(table), column, if_not_exists=True)[0][0] for column in columns]
        assert [nearest(db, name) for name in names] == [0, 1, 2, 3]
        assert [nearest(db, f"{quoted(table)}({column})") for column in columns] == [0, 1, 2, 3]
    assert one(db, "SELECT count(*) FROM pgvec.indexes WHERE octet_length(name) <= 63") == 4
    with refused("42710"):
        call(db, "create_index", quoted(table), columns[2])


def test_a_default_name_that_another_column_has(db):
    create(db, "a_b", "c")
    create(db, "a", "x", "b_c")
    assert call(db, "create_index", "a_b", "c") == [("a_b_c_pgvec",)]
    second = call(db, "create_index", "a", "b_c", if_not_exists=True)
    assert (nearest(db, "a_b_c_pgvec"), nearest(db, second[0][0]), nearest(db, "a(b_c)")) == (0, 1, 1)
    db.execute("DROP TABLE a_b")
    assert call(db, "create_index", "a", "b_c", if_not_exists=True) == [("a_b_c_pgvec",)]


def test_a_search_by_column_follows_renames(db):
    create(db, "items", "v", "w")
    call(db, "create_index", "items", "v")
    call(db, "create_index", "items", "w")
    assert nearest(db, "items(v)") == nearest(db, "items_v_pgvec ON public.items (v)") == 0
    db.execute("ALTER TABLE items RENAME v TO old; ALTER TABLE items RENAME w TO v")
    assert nearest(db, "items(v)") == 1
    with refused("42809", "items_v_pgvec is not on column v of items"):
        nearest(db, "items_v_pgvec ON items(v)")
    db.execute("ALTER TABLE items RENAME TO retired")
    create(db, "items", "v")
    with refused("42704", "column v of items"):
        nearest(db, "items(v)")


def test_a_search_by_column_reads_the_table_that_select_would(db):
    db.execute("CREATE SCHEMA a")
    create(db, "items", "v")
    create(db, "a/items", "x", "v")
    call(db, "create_index", "items", "v")
    db.execute("SET search_path = a, public")
    with refused("42704"):
        nearest(db, "items(v)")
    call(db, "create_index", "a.items", "v", name="other")
    assert (nearest(db, "items(v)"), nearest(db, "public.items(v)")) == (1, 0)


def test_several_indexes_on_a_column(db):
    create(db, "items", "v")
    for name in ("one", "items(v)"):
        call(db, "create_index", "items", "v", name=name, metric="l2")
    with refused("42702", r"items\(v\), one"):
        nearest(db, "items(v)")
    call(db, "create_index", "items", "v", metric="ip")
    metrics = [call(db, "explain", name, "[1,0]")[0][0]["metric"] for name in ("items(v)", '"items(v)"')]
    assert metrics == ["ip", "l2"]


def test_if_not_exists_never_returns_another_columns_index(db):
    create(db, "items", "v", "w")
    call(db, "create_index", "items", "v", name="idx")
    with refused("42710", "already exists, on column v of public.items"):
        call(db, "create_index", "items", "w", name="idx", if_not_exists=True)
