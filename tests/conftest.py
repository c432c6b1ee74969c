"""One real PostgreSQL for the whole run, and a fresh database in it for each test."""

import gc
import shutil
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from pgvec_py.deploy import host
from pgvec_py.deploy.install import install
from pgvec_py.deploy.installation import Installation, fetch
from pgvec_py.deploy.scripts import PACKAGE
from pgvec_py.testing.plugin import fresh_database, with_database
from tests.helpers.clusters import running

pytest_plugins = ["tests.helpers.sites", "tests.helpers.flushing"]

DEBIAN_PG_CONFIG = "/usr/lib/postgresql/15/bin/pg_config"
CLIENT_TESTS = ("test_psycopg", "test_sqlalchemy", "test_langchain")


def pytest_addoption(parser):
    parser.addoption("--container", action="store_true", help="run the tests marked container, against the image")
    parser.addoption("--system", action="store_true", help="also run the tests that need root and Debian's packages")


def pytest_collection_modifyitems(config, items):
    """Client tests and those marked `container` run against either server; `container_only` needs the image."""

    def wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        if config.getoption("container"):
            chosen = marks & {"container", "container_only"} or item.path.name.startswith(CLIENT_TESTS)
            return chosen and not {"installation", "debian", "new_cluster"} & set(item.fixturenames)
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        on_debian = "debian" in item.fixturenames or any(type(value) is str and value == "debian" for value in values)
        return "container_only" not in marks and (config.getoption("system") or not (on_debian or "system" in marks))

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture(scope="session")
def installation():
    """The embedded PostgreSQL, with pgvector and this checkout's pgvec."""
    found = fetch(pgvector=True)
    install(found)
    return found


@pytest.fixture(scope="session")
def debian():
    """Debian's PostgreSQL 15 with this checkout's pgvec. It is a copy, so the machine's own is left alone."""
    system = Installation.at(DEBIAN_PG_CONFIG)
    root = host.cache_home() / f"debian-{host.short_hash((PACKAGE, (system.bindir / 'postgres').stat().st_mtime))}"
    with host.locked(root), host.public_umask():
        if not (root / ".complete").exists():
            for folder in (system.bindir, system.pkglibdir, system.sharedir):
                copy = root / folder.relative_to("/usr")
                shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("pgvec", "bitcode"), dirs_exist_ok=True)
            (root / ".complete").touch()
    found = Installation.at(root / Path(DEBIAN_PG_CONFIG).relative_to("/usr"))
    install(found)
    return found


@pytest.fixture(scope="session")
def server(installation):
    """The shared `Cluster`. A test that stops or reconfigures a server takes its own from `new_cluster`."""
    with running(installation) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def server_url(request):
    """Where `url` makes its databases: the shared cluster or, with --container, the image."""
    with ExitStack() as stack:
        if request.config.getoption("container"):
            from pgvec_py.testing import PgvecContainer

            container = PgvecContainer(username="postgres", driver=None, command="postgres -c fsync=off")
            found = stack.enter_context(container).get_connection_url()
        else:
            found = request.getfixturevalue("server").url()
        with psycopg.connect(found, autocommit=True) as connection:
            connection.execute("CREATE DATABASE with_pgvec")
        with psycopg.connect(with_database(found, "with_pgvec")) as connection:
            connection.execute("CREATE EXTENSION pgvec CASCADE")
        yield found


@pytest.fixture
def new_cluster(request):
    """`new_cluster(installation=None, standby_of=None, **settings)` starts a `Cluster` with no extension created."""
    with ExitStack() as stack:

        def start(installation=None, standby_of=None, **settings):
            installation = installation or (
                standby_of.installation if standby_of else request.getfixturevalue("installation")
            )
            return stack.enter_context(running(installation, standby_of, **settings))

        yield start


@pytest.fixture
def url(server_url):
    """A fresh database with the extension."""
    with fresh_database(server_url, template="with_pgvec") as found:
        yield found


@pytest.fixture
def connect(url):
    """`connect(user=None, **options)` opens an autocommit connection. Roles need LOGIN, and outlive the test."""
    with ExitStack() as stack:

        def open_connection(user=None, **options):
            connection = psycopg.connect(url, **{"user": user, "autocommit": True, **options})
            stack.callback(connection.close)
            return connection

        yield open_connection


@pytest.fixture
def db(connect):
    """An autocommit connection to the fresh database, as the superuser."""
    return connect()


@pytest.fixture(autouse=True, scope="module")
def no_stray_connections():
    """One that the collector closed in a later test would log an error; inside ast.parse, that breaks Python 3.11."""
    yield
    gc.collect()
