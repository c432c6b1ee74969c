"""The fixture and the container that users' own tests get."""

import os
import sys

import psycopg
import pytest

from pgvec_py.deploy import host, scripts

USERS_TEST = """
import psycopg, pytest

@pytest.mark.parametrize("twice", [1, 2])
def test_search(pgvec_url, twice):
    with psycopg.connect(pgvec_url) as db:
        db.execute("CREATE TABLE t (id int PRIMARY KEY, v real[]); INSERT INTO t VALUES (1, '{1,0}'), (2, '{0,1}')")
        db.execute("SELECT pgvec.create_index('t', 'v')")
        assert db.execute("SELECT id FROM pgvec.search('t_v_pgvec', '[0,3]')").fetchall() == [(2,), (1,)]
        print("reached by", "socket" if db.info.host.startswith("/") else "port")
"""


@pytest.mark.container
def test_the_fixture_takes_a_container_if_it_can(tmp_path, request):
    in_container = request.config.getoption("container")
    (tmp_path / "test_users.py").write_text(USERS_TEST)
    environment = {**os.environ, "PYTHONPATH": str(scripts.PACKAGE.parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    if not in_container:
        environment["DOCKER_HOST"] = f"unix://{tmp_path}/no-engine.sock"
    output = host.run(
        sys.executable, "-m", "pytest", "-s", "-p", "pgvec_py.testing.plugin", cwd=tmp_path, env=environment
    )
    assert "2 passed" in output
    assert ("reached by port" if in_container else "reached by socket") in output


@pytest.mark.container_only
def test_the_container():
    import sqlalchemy

    from pgvec_py.testing import PgvecContainer

    with PgvecContainer(username="app", dbname="shop") as container:
        with sqlalchemy.create_engine(container.get_connection_url(), poolclass=sqlalchemy.NullPool).connect() as db:
            row = db.exec_driver_sql("SELECT current_database(), pgvec.l2_distance('[0,0]', '[3,4]')").one()
        assert row == ("shop", 5)
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(container.get_connection_url(driver=None), password="test")
