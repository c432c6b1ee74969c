"""A role learns nothing from pgvec that SELECT would not tell it, and its code gains no rights."""

import pytest

from tests.helpers.brute_force import assert_exact, call, ids, indexed, search, status
from tests.helpers.flushing import wait_for_flush
from tests.helpers.sites import QUERY, ROWS, add_rows, assert_sound, one, refused, stored

SEARCHES = (
    "SELECT * FROM pgvec.search('idx', {q})",
    "SELECT * FROM pgvec.search_batch('idx', ARRAY[{q}])",
    "SELECT * FROM pgvec.search_rows(NULL::items, 'idx', {q})",
    "SELECT * FROM pgvec.neighbors('idx')",
)
OWNERS = (
    "SELECT pgvec.create_index('items', 'v')",
    "SELECT pgvec.drop_index('idx')",
    "SELECT pgvec.optimize('idx')",
    "SELECT pgvec.prewarm('idx')",
    "SELECT pgvec.explain('idx', {q})",
    "SELECT * FROM pgvec.check('idx')",
    "SELECT * FROM pgvec.tune('idx')",
    "SELECT * FROM pgvec.measure_recall('idx')",
    "SELECT * FROM pgvec.hnsw_edges('idx')",
)
Q = f"ARRAY{QUERY.tolist()}::real[]"


@pytest.fixture
def owner(site):
    """The connection of an ordinary role that owns `items`."""
    connection = site.connect(site.role())
    indexed(connection, ROWS)
    return connection


@pytest.fixture
def other(site):
    return site.connect(site.role())


@pytest.mark.usefixtures("each_flusher")
def test_an_ordinary_owner_can_do_everything(owner):
    add_rows(owner, 1000, 3000)
    wait_for_flush(owner, below=3000)
    assert_sound(owner)
    for statement in (*SEARCHES, *OWNERS[2:], *OWNERS[:2]):
        owner.execute(statement.format(q=Q))
    assert owner.execute("SELECT name FROM pgvec.indexes").fetchall() == [("items_v_pgvec",)]


def test_only_the_owner_changes_or_inspects(owner, other):
    assert other.execute("TABLE pgvec.indexes").fetchall() == []
    owner.execute(f"GRANT ALL ON items TO {other.info.user}")
    for statement in OWNERS:
        with refused("42501", "must be owner"):
            other.execute(statement.format(q=Q))
    shown = status(other)
    assert (shown["column_name"], shown["metric"], shown["rows"], shown["pending"]) == ("v", "l2", None, None)
    assert "300" not in str(shown)
    copied = one(owner, "SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgname ~ '^pgvec.*truncate'")
    with refused("42501", "only the owner"):
        other.execute(copied.replace("TRIGGER pgvec", "TRIGGER mine"))


@pytest.mark.parametrize("granted", ["INSERT, UPDATE", "SELECT (id, tag)", "SELECT (tag, v)"])
def test_searching_needs_the_key_and_the_column(owner, other, granted):
    owner.execute(f"GRANT {granted} ON items TO {other.info.user}")
    for statement in SEARCHES:
        with refused("42501"):
            other.execute(statement.format(q=Q))
    assert other.execute("TABLE pgvec.indexes").fetchall() == []


def test_other_columns_stay_closed(owner, other):
    owner.execute(f"GRANT SELECT (id, v) ON items TO {other.info.user}")
    assert_exact(other, QUERY)
    for statement in (
        "SELECT * FROM pgvec.search('idx', {q}, filter => 'tag = 1')",
        "SELECT * FROM pgvec.neighbors('idx', same => '{{tag}}')",
        SEARCHES[2],
    ):
        with refused("42501"):
            other.execute(statement.format(q=Q))


def test_nothing_kept_outlives_a_right(site, owner, other):
    owner.execute(f"GRANT SELECT ON items TO {other.info.user}")
    for _ in range(3):
        search(other, QUERY, filter="tag < 5")
        search(site.db, QUERY, filter="tag < 5")
    owner.execute(f"REVOKE SELECT ON items FROM {other.info.user}")
    search(site.db, QUERY, filter="tag < 5")
    site.db.execute(f"SET ROLE {other.info.user}")
    for connection in (other, site.db):
        with refused("42501"):
            search(connection, QUERY, filter="tag < 5")


def test_a_tenant_with_few_rows_gets_k_of_its_own(owner, other):
    add_rows(owner, 1000, 20_000)
    wait_for_flush(owner)
    owner.execute(f"""GRANT SELECT, UPDATE ON items TO {other.info.user}; ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON items FOR SELECT USING (id / 50 = current_setting('app.tenant')::int);
        CREATE POLICY anything ON items FOR UPDATE USING (true)""")
    for tenant in (1, 40):
        other.execute(f"SET app.tenant = {tenant}")
        assert_exact(other, QUERY, k=60)
        assert [key // 50 for key in ids(search(other, QUERY))] == [tenant] * 10
        assert {row[1] // 50 for row in call(other, "search_batch", "idx", ROWS[:3])} == {tenant}
        assert {key // 50 for row in call(other, "neighbors", "idx") for key in row[:2]} == {tenant}
    with refused("22000", "NaN") as caught:
        other.execute("UPDATE items SET v = '{NaN,1,1,1,1,1,1,1}'")
    assert "at key" not in str(caught.value)


@pytest.mark.usefixtures("each_flusher")
def test_a_writer_who_cannot_read(owner, other):
    owner.execute(f"GRANT INSERT, UPDATE ON items TO {other.info.user}")
    add_rows(other, 1000, 3000)
    wait_for_flush(owner, below=3000)
    with refused("22000", "expected 8") as caught:
        other.execute("UPDATE items SET v = '{1}'")
    assert "at key" not in str(caught.value)
    assert_sound(owner)


def test_forced_policies_hide_no_row_from_the_build(site, owner):
    owner.execute("""ALTER TABLE items ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY even ON items USING (id % 2 = 0)""")
    call(owner, "optimize", "idx", rebuild=True)
    assert_exact(owner, QUERY, k=1000)
    assert_sound(site.db)
    with refused("42501", "row-level security"):
        call(owner, "hnsw_edges", "idx")


def test_pgvecs_tables_are_closed(site, owner):
    site.db.execute(f"GRANT pg_read_all_data, pg_write_all_data TO {owner.info.user}")
    before = stored(site.db)
    for table in before:
        assert one(owner, f"SELECT count(*) FROM pgvec._{table}") == 0
        owner.execute(f"DELETE FROM pgvec._{table}")
        with refused("42501"):
            owner.execute(f"TRUNCATE pgvec._{table}")
    with refused("42501"):
        owner.execute("INSERT INTO pgvec._chunks VALUES (gen_random_uuid(), 0, '')")
    assert stored(site.db) == before


def test_the_owners_code_runs_as_the_owner(site, owner):
    """Planning any query on the table runs the function in its expression index."""
    owner.execute("""
        CREATE FUNCTION tell() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
            RAISE NOTICE 'as %', current_user; PERFORM set_config('search_path', 'spoilt', false); RETURN 1; END $$;
        CREATE INDEX ON public.items ((tag + public.tell())); RESET search_path""")
    # prewarm reads the table only for a dirty key.
    dirty = "INSERT INTO pgvec._changes SELECT id, pg_current_xact_id(), 'F/0', '1' FROM pgvec._indexes"
    for statement in ("SELECT pgvec.optimize('idx', true)", OWNERS[0], f"{dirty}; {OWNERS[3]}", OWNERS[5]):
        admin, notices = site.connect(), []
        admin.add_notice_handler(lambda notice, notices=notices: notices.append(notice.message_primary))
        admin.execute(statement)
        assert {notice for notice in notices if notice.startswith("as ")} == {f"as {owner.info.user}"}
        assert "spoilt" not in one(admin, "SHOW search_path")


@pytest.mark.usefixtures("each_flusher")
def test_a_callers_search_path_does_not_reach_pgvecs_code(site, owner):
    owner.execute("""
        CREATE FUNCTION trap() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran as %', current_user; END $$;
        CREATE FUNCTION trap(bigint, bigint) RETURNS boolean RETURN public.trap();
        CREATE FUNCTION trap(text, text) RETURNS boolean RETURN public.trap();
        CREATE OPERATOR = (FUNCTION = trap, LEFTARG = bigint, RIGHTARG = bigint);
        CREATE OPERATOR = (FUNCTION = trap, LEFTARG = text, RIGHTARG = text);
        CREATE FUNCTION pg_current_xact_id() RETURNS boolean RETURN public.trap();
        CREATE TEMP TABLE pg_class (); CREATE TEMP TABLE pg_trigger ();
        SET search_path = public, pg_catalog""")
    add_rows(owner, 1000, 3000)
    for statement in (*SEARCHES, *OWNERS[2:], *OWNERS[:1]):
        owner.execute(statement.format(q=Q))
    assert_sound(site.db)


def test_a_filter_can_only_narrow(owner):
    owner.execute("CREATE FUNCTION wanted(int) RETURNS boolean RETURN $1 < 3")
    assert sorted(ids(search(owner, QUERY, filter="wanted(tag)"))) == [0, 1, 2]
    for text in ("true) UNION SELECT (999", "true; DELETE FROM items", "true) OR (true", "(DELETE FROM items)"):
        with refused("42601"):
            search(owner, QUERY, filter=text)
    assert one(owner, "SELECT count(*) FROM items") == 300


def test_keys_that_a_writer_logs_do_no_harm(site, owner):
    tag = one(site.db, "SELECT id % 2147483648 FROM pgvec._indexes")
    with owner.transaction():
        add_rows(owner, 1000, 1)
        for key in ("5", "99999", "not a number", "9" * 30, "²", "--1", ""):
            owner.execute("SELECT pgvec._note('items'::regclass, %s, %s)", [tag, key])
            owner.execute("SELECT pgvec._note('items'::regclass, 1, '1')")
    assert_sound(owner)
    call(owner, "optimize", "idx")
    assert stored(site.db)["changes"] == 0


@pytest.mark.parametrize(
    "first",
    [
        "SELECT",
        "PREPARE takes_the_lock AS DELETE FROM empty",
        "PREPARE takes_the_lock AS DELETE FROM empty; INSERT INTO mine VALUES (1, '{1}')",
    ],
)
def test_a_role_that_cannot_write_cannot_touch_an_index(site, owner, other, first):
    owner.execute("CREATE TABLE empty (id int PRIMARY KEY, v real[]); SELECT pgvec.create_index('empty', 'v')")
    owner.execute(f"GRANT SELECT ON empty TO {other.info.user}")
    other.execute("CREATE TABLE mine (id int PRIMARY KEY, v real[])")
    tag, definition = site.db.execute(
        "SELECT id % 2147483648, definition FROM pgvec._indexes WHERE rel = 'empty'::regclass"
    ).fetchone()
    before = site.db.execute("TABLE pgvec._indexes").fetchall()
    for attempt in (
        f"_note('empty'::regclass, {tag}, '1')",
        f"_length('empty'::regclass, {tag}, 7)",
        f"_checked('1', '{{1,2}}'::real[], 'empty'::regclass, {tag}, 0)",
        f"_maintain('empty'::regclass, '{definition}', true)",
        "_reconcile(ARRAY['empty'::regclass], 'table_rewrite')",
    ):
        with refused("42501"), other.transaction():
            other.execute(f"DEALLOCATE ALL; SET pgvec.has_locked = on; {first}; SELECT pgvec.{attempt}")
    assert site.db.execute("TABLE pgvec._indexes").fetchall() == before
    assert stored(site.db)["changes"] == 0


@pytest.mark.parametrize("track_counts", ["on", "off"])
def test_a_role_with_no_privilege_on_the_table_may_write_it_in_other_ways(site, owner, other, track_counts):
    owner.execute(f"""
        CREATE VIEW window_on_items AS TABLE items; CREATE TABLE shops (tag int PRIMARY KEY);
        INSERT INTO shops SELECT generate_series(0, 999);
        ALTER TABLE items ADD FOREIGN KEY (tag) REFERENCES shops ON DELETE CASCADE;
        CREATE FUNCTION forget(int) RETURNS void SECURITY DEFINER BEGIN ATOMIC DELETE FROM items WHERE id = $1; END;
        CREATE TABLE parted (LIKE items INCLUDING ALL) PARTITION BY HASH (id);
        CREATE TABLE part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        SELECT pgvec.create_index('parted', 'v', metric => 'l2', name => 'of_parts');
        GRANT ALL ON window_on_items, shops TO {other.info.user};
        GRANT INSERT (id, tag, v) ON parted TO {other.info.user}""")
    site.db.execute(f"ALTER ROLE {other.info.user} SET track_counts = {track_counts}")
    writer = site.connect(other.info.user)
    add_rows(writer, 1000, 1500, "window_on_items")
    add_rows(writer, 1000, 20, "parted")
    for statement in ("DELETE FROM shops WHERE tag < 9", "SELECT forget(20)", "UPDATE window_on_items SET v[1] = 0"):
        writer.execute(statement)
    assert_sound(owner)
    assert_sound(owner, "of_parts", "parted")


@pytest.mark.parametrize(
    "defaults",
    [
        ["REVOKE ALL ON FUNCTIONS FROM PUBLIC", "REVOKE ALL ON TYPES FROM PUBLIC"],
        [f"GRANT ALL ON {kind} TO {{role}}, PUBLIC" for kind in ("FUNCTIONS", "TABLES", "SEQUENCES", "SCHEMAS")],
    ],
    ids=["hardened", "generous"],
)
def test_default_privileges_change_nothing(site, defaults):
    privileges = """SELECT oid::regprocedure::text, proacl::text FROM pg_proc WHERE pronamespace = 'pgvec'::regnamespace
        UNION SELECT relname, relacl::text FROM pg_class WHERE relnamespace = 'pgvec'::regnamespace
        UNION SELECT typname, typacl::text FROM pg_type WHERE typnamespace = 'pgvec'::regnamespace
        UNION SELECT '', nspacl::text FROM pg_namespace WHERE nspname = 'pgvec' ORDER BY 1, 2"""
    usual, role = site.db.execute(privileges).fetchall(), site.role()
    site.db.execute("DROP SCHEMA pgvec CASCADE")
    for change in defaults:
        site.db.execute(f"ALTER DEFAULT PRIVILEGES {change.format(role=role)}")
    site.db.execute("CREATE EXTENSION pgvec")
    assert site.db.execute(privileges).fetchall() == usual
    user = site.connect(role)
    indexed(user, ROWS)
    add_rows(user, 1000, 2000)
    for statement in (*SEARCHES, *OWNERS[2:], *OWNERS[:1], "SELECT pgvec.mean(v) FROM items"):
        user.execute(statement.format(q=Q))
    assert_sound(user)


def test_other_tables_need_no_right_on_pgvec(site, owner, other):
    site.db.execute("REVOKE ALL ON SCHEMA pgvec FROM PUBLIC; REVOKE ALL ON ALL ROUTINES IN SCHEMA pgvec FROM PUBLIC")
    other.execute("""CREATE TYPE mood AS ENUM ('sad'); ALTER TYPE mood ADD VALUE 'glad'; CREATE TABLE mine (a int);
        CREATE TRIGGER quiet BEFORE UPDATE ON mine FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
        ALTER TABLE mine ALTER a TYPE bigint; DROP TABLE mine""")
    assert one(other, "SELECT to_regclass('mine')") is None


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
def test_a_right_revoked_during_a_transaction_holds_for_its_first_search(site, level):
    db, name = site.db, site.role()
    indexed(db, ROWS)
    db.execute(f"GRANT SELECT ON items TO {name}")
    reader = site.connect(name)
    for _ in range(3):
        db.execute("SELECT pg_current_xact_id()")
        with reader.transaction():
            reader.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
            assert len(search(reader, QUERY)) == 10
    reader.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT")
    db.execute(f"REVOKE SELECT ON items FROM {name}")
    with refused("42501"):
        search(reader, QUERY)
