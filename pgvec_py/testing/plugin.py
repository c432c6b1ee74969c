"""The pytest fixtures. pytest loads this module in every run, so it imports nothing heavy until one is used."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import pytest


def with_database(url: str, database: str) -> str:
    """Returns `url` with another database's name in it."""
    base, mark, query = url.partition("?")
    return f"{base.rpartition('/')[0]}/{database}{mark}{query}"


@contextmanager
def fresh_database(server_url: str, template: str | None = None) -> Iterator[str]:
    """Yields the URL of a new database with the extension, and drops it afterwards. A `template` has it already."""
    import psycopg

    def execute(url: str, statement: str) -> None:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(statement)

    name = f"test_{uuid.uuid4().hex}"
    url = with_database(server_url, name)
    execute(server_url, f"CREATE DATABASE {name}" + (f" TEMPLATE {template} STRATEGY file_copy" if template else ""))
    try:
        if not template:
            execute(url, "CREATE EXTENSION pgvec CASCADE")
        yield url
    finally:
        execute(server_url, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def pgvec_server_url() -> Iterator[str]:
    """One server for the run: a container where there is an engine and an image, and the embedded one otherwise."""
    if find_spec("testcontainers"):
        from pgvec_py.testing.container import PgvecContainer, image_available

        if image_available():
            with PgvecContainer(driver=None, command="postgres -c fsync=off") as container:
                yield container.get_connection_url()
            return

    from pgvec_py.deploy import embedded

    with embedded.temporary() as cluster:
        yield cluster.url()


@pytest.fixture
def pgvec_url(pgvec_server_url: str) -> Iterator[str]:
    """The superuser's URL for a fresh database with the extension."""
    with fresh_database(pgvec_server_url) as url:
        yield url
