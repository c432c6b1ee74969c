"""Every kind of dump, base backups and pg_upgrade bring an index back, searchable and following writes."""

import pytest

from pgvec_py.deploy import host
from pgvec_py.deploy.cluster import Cluster
from pgvec_py.deploy.install import install
from pgvec_py.deploy.installation import fetch
from tests.helpers.brute_force import call, search, status
from tests.helpers.clusters import open_folder
from tests.helpers.flushing import turn_worker_off, turn_worker_on, wait_for_flush
from tests.helpers.sites import QUERY, RANDOM, add_rows, assert_sound, one, partitioned


@pytest.fixture
def folder():
    with open_folder() as found:
        host.give_to_server(found)
        yield found


def fill(db):
    """A partitioned table, and a plain one that was renamed and has rows both in a segment and in the log."""
    partitioned(db, dims=8)
    db.execute("CREATE TABLE old (gone int, id bigint PRIMARY KEY, tag int, v real[])")
    call(db, "create_index", "old", "v", name="it's\nodd", method="hnsw", metric="l2", recall=0.9, options={"m": 8})
    db.execute("ALTER TABLE old DROP gone; ALTER TABLE old RENAME TO plain")
    add_rows(db, 0, 3000, "plain")
    wait_for_flush(db, "it's\nodd", below=3000)
    db.execute("DELETE FROM plain WHERE id % 100 = 0")
    db.execute("CREATE SCHEMA s; CREATE TABLE s.keyed (a uuid, b date, v real[], PRIMARY KEY (b, a))")
    db.execute(
        f"INSERT INTO s.keyed SELECT md5(g::text)::uuid, '2020-01-01'::date + g, {RANDOM} FROM generate_series(1, 50) g"
    )
    call(db, "create_index", "s.keyed", "v")


def definitions(db):
    sql = "SELECT schema, name, table_name::text, column_name, method, metric, dims, recall, options, state"
    return db.execute(f"{sql} FROM pgvec.indexes ORDER BY name").fetchall()


def assert_restored(db, only_plain=False):
    for index, table in [("it's\nodd", "plain"), ("idx", "items")][: 2 - only_plain]:
        assert_sound(db, index, table)
        db.execute(f"SET session_replication_role = replica; DELETE FROM {table} WHERE id % 3 = 1; RESET ALL")
        db.execute(f"UPDATE {table} SET v[1] = 5 WHERE id < 150")
        assert_sound(db, index, table)
    if not only_plain:
        db.execute("TRUNCATE p1; DELETE FROM s.keyed WHERE b < '2020-01-09'")
        assert_sound(db)
        assert call(db, "check", "s.keyed_v_pgvec") == []
        assert one(db, "SELECT count(*) FROM pg_trigger WHERE tgrelid = 'p1'::regclass") == 4


def blank(site, suffix="copy", owner="postgres"):
    site.db.execute(f"CREATE DATABASE {site.database}_{suffix} OWNER {owner}")
    return site.beside(f"{site.database}_{suffix}")


def psql(site, script, user="postgres"):
    site.cluster.run("psql", "-v", "ON_ERROR_STOP=1", "-U", user, site.database, input=script)


def test_plain_custom_and_parallel(site, folder):
    fill(site.db)
    run = site.cluster.run
    run("pg_dump", "-Fc", "-f", folder / "custom", site.database)
    run("pg_dump", "-Fd", "-j", "2", "-f", folder / "parallel", site.database)
    plain = run("pg_dump", site.database)
    assert "_chunks" not in plain
    for kind, options in {"plain": (), "custom": ("-1",), "parallel": ("-j", "4")}.items():
        copy = blank(site, kind)
        if kind == "plain":
            psql(copy, plain)
        else:
            run("pg_restore", "--exit-on-error", *options, "-d", copy.database, folder / kind)
        assert definitions(copy.db) == definitions(site.db)
        assert_restored(copy.db)


def test_triggers_that_come_before_the_rows_and_the_key(site, folder):
    """An order that a parallel restore may take."""
    fill(site.db)
    run, copy = site.cluster.run, blank(site)
    run("pg_dump", "-Fc", "-f", folder / "dump", site.database)
    run("pg_restore", "--section=pre-data", "-d", copy.database, folder / "dump")
    entries = run("pg_restore", "--list", "--section=data", "--section=post-data", folder / "dump").splitlines()
    triggers = [entry for entry in entries if " TRIGGER " in entry]
    for part in (triggers[::-1], [entry for entry in entries if entry not in triggers]):
        (folder / "list").write_text("\n".join(part))
        run("pg_restore", "--exit-on-error", "-L", folder / "list", "-d", copy.database, folder / "dump")
    assert definitions(copy.db) == definitions(site.db)
    assert_restored(copy.db)


@pytest.mark.parametrize("options", [(), ("--disable-triggers",)], ids=["logged", "unlogged"])
def test_schema_then_data(site, options):
    fill(site.db)
    copy = blank(site)
    psql(copy, site.cluster.run("pg_dump", "--schema-only", site.database))
    assert search(copy.db, QUERY) == []
    psql(copy, site.cluster.run("pg_dump", "--data-only", *options, site.database))
    assert definitions(copy.db) == definitions(site.db)
    assert_restored(copy.db)


def test_one_table(site):
    fill(site.db)
    copy = blank(site)
    copy.db.execute("CREATE EXTENSION pgvec CASCADE")
    psql(copy, site.cluster.run("pg_dump", "-t", "plain", site.database))
    assert_restored(copy.db, only_plain=True)
    psql(copy, site.cluster.run("pg_dump", "--clean", "-t", "plain", site.database))
    assert_restored(copy.db, only_plain=True)


def test_one_partition_comes_back_as_a_table_that_works(site):
    partitioned(site.db)
    copy = blank(site)
    copy.db.execute("CREATE EXTENSION pgvec CASCADE")
    site.cluster.run("psql", copy.database, input=site.cluster.run("pg_dump", "-t", "p1", site.database))
    copy.db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; TRUNCATE p1; ROLLBACK")
    call(copy.db, "create_index", "p1", "v", name="idx", metric="l2")
    assert_sound(copy.db, table="p1")


def test_by_an_ordinary_owner(site):
    role = site.role()
    site.db.execute(f"GRANT CREATE ON DATABASE {site.database} TO {role}")
    fill(site.connect(role))
    copy = blank(site, owner=role)
    copy.db.execute("CREATE EXTENSION pgvec CASCADE")
    options = "--no-comments", "--exclude-schema=pgvec"
    psql(copy, site.cluster.run("pg_dump", "-U", role, *options, site.database), role)
    assert {row[0] for row in copy.connect(role).execute("SELECT rows FROM pgvec.indexes")} == {50, 400, 2970}
    assert_restored(copy.db)


def test_a_base_backup_leaves_the_cache_out(new_site):
    site = new_site(shared_buffers="32MB")
    fill(site.db)
    copy = new_site(standby_of=site.cluster, shared_buffers="32MB")
    assert site.cache_files() and not copy.cache_files()
    copy.cluster.run("pg_ctl", "promote")
    assert_restored(copy.db)
    site.cluster.stop()
    site.cluster.run("pg_checksums", "--check")


def test_pg_upgrade(new_site, installation, folder):
    older = fetch(16)
    install(older)
    site = new_site(older, shared_buffers="32MB")
    turn_worker_off(site.db)
    fill(site.db)
    before, pending = definitions(site.db), status(site.db, "it's\nodd")["pending"]
    site.cluster.stop()
    site.cluster.run("pg_checksums", "--enable", "--no-sync")
    cluster = Cluster(installation, folder / "new", site.cluster.settings)
    cluster.create()
    (cluster.data / "pgvec.conf").touch()
    places = "-b", older.bindir, "-B", installation.bindir, "-d", site.cluster.data, "-D", cluster.data
    cluster.run("pg_upgrade", "--no-sync", *places, cwd=folder)
    cluster.start()
    try:
        with cluster.connect() as db:
            assert (definitions(db), status(db, "it's\nodd")["pending"]) == (before, pending)
            turn_worker_on(db)
            assert_restored(db)
            wait_for_flush(db, "it's\nodd")
    finally:
        cluster.stop("immediate")
