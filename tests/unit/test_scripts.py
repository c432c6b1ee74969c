"""The generated install and upgrade scripts."""

import shutil

import pytest

from pgvec_py import __version__
from pgvec_py.deploy import DeployError, host, scripts

NEXT = "99.0.0"
RELEASED = {__version__: {"migrations": scripts.migration_hashes()}}


@pytest.fixture
def sources(tmp_path):
    """A copy of the sources as a later version might have them: a migration more, and a function that needs it."""
    for name in ("sql", "migrations"):
        shutil.copytree(scripts.SOURCES / name, tmp_path / name)
    (tmp_path / "migrations/999_next.sql").write_text("CREATE TABLE pgvec.novelty (id int PRIMARY KEY);")
    (tmp_path / "sql/zz_next.sql").write_text(
        "CREATE OR REPLACE FUNCTION pgvec.novelties() RETURNS bigint RETURN (SELECT count(*) FROM novelty);"
    )
    return tmp_path


def test_released_migrations_are_unchanged():
    hashes = scripts.migration_hashes()
    assert scripts.RELEASES
    for release in scripts.RELEASES.values():
        assert release["migrations"].items() <= hashes.items()


@pytest.mark.parametrize("name", list(scripts.migration_hashes()))
def test_editing_any_released_migration_is_refused(sources, name):
    with (sources / "migrations" / name).open("a") as file:
        file.write("\n")
    with pytest.raises(DeployError, match=f"{name} has changed since version"):
        scripts.extension_files(NEXT, sources, RELEASED)


def test_a_new_migration_needs_a_new_version_and_the_last_place(sources):
    with pytest.raises(DeployError, match="999_next.sql needs a later version"):
        scripts.extension_files(__version__, sources, RELEASED)
    (sources / "migrations/000_early.sql").touch()
    with pytest.raises(DeployError, match="000_early.sql needs"):
        scripts.extension_files(NEXT, sources, RELEASED)


def test_a_python_body_is_one_call():
    assert 'return SD["call"](a, b)' in scripts.expand("AS $python$ text.bm25.search(a, b) $python$", "1")
    with pytest.raises(DeployError, match="one call"):
        scripts.expand("AS $python$ return 1 $python$", "1")


@pytest.fixture
def next_version(installation, sources):
    """Makes the later version available in the test installation, whose default version stays as it is."""
    files = scripts.extension_files(NEXT, sources, RELEASED)
    del files["pgvec.control"]
    home = installation.home.with_name(NEXT)
    with host.public_umask():
        shutil.copytree(installation.home, home, dirs_exist_ok=True)
    init = home / "pgvec_py/__init__.py"
    init.write_text(init.read_text().replace(__version__, NEXT))
    for name, text in files.items():
        host.publish(installation.extension_dir / name, text.encode())
    yield
    shutil.rmtree(home)
    for name in files:
        (installation.extension_dir / name).unlink()


def definition(server, database):
    """Every object of the extension, as pg_dump writes them for pg_upgrade, less what holds object ids."""
    dump = server.run("pg_dump", "--binary-upgrade", "--schema-only", "--no-owner", "--restrict-key=k", database)
    noise = ("binary_upgrade_set", "relfrozenxid", "WHERE oid =")
    return [line for line in dump.splitlines() if not any(word in line for word in noise)]


def test_an_upgraded_database_equals_a_fresh_one(server, next_version, db, connect):
    db.execute("""
        CREATE TABLE items AS SELECT i AS id, ARRAY[i, 1]::real[] AS v FROM generate_series(1, 200) AS i;
        ALTER TABLE items ADD PRIMARY KEY (id);
        SELECT pgvec.create_index('items', 'v', method => 'hnsw', metric => 'l2');
        CREATE VIEW near AS SELECT id FROM pgvec.search('items_v_pgvec', '[7.1, 1]', k => 2)
    """)
    db.execute("UPDATE items SET v = '{7, 1}' WHERE id = 100")
    before = db.execute("TABLE near").fetchall()

    connect().execute(f"ALTER EXTENSION pgvec UPDATE TO '{NEXT}'")
    assert connect().execute("TABLE near").fetchall() == before == [(7,), (100,)]
    assert db.execute("SELECT pgvec.novelties()").fetchone() == (0,)

    connect().execute("DROP TABLE items; DROP VIEW near")
    db.execute("CREATE DATABASE fresh_install")
    try:
        with server.connect("fresh_install") as fresh:
            fresh.execute(f"CREATE EXTENSION pgvec VERSION '{NEXT}' CASCADE")
        assert definition(server, db.info.dbname) == definition(server, "fresh_install")
    finally:
        db.execute("DROP DATABASE fresh_install WITH (FORCE)")
