"""ALTER EXTENSION UPDATE to a later version gives what a fresh install of it does."""

import shutil

import pytest

from pgvec_py import __version__
from pgvec_py.deploy import host, scripts
from tests.helpers.versions import NEXT, RELEASED, definition, later_sources


@pytest.fixture
def next_version(installation, tmp_path):
    """Makes the later version available in the test installation, whose default version stays as it is."""
    files = scripts.extension_files(NEXT, later_sources(tmp_path), RELEASED)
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
