"""Runs the project's image as a testcontainers container."""

import os
import secrets
from contextlib import closing
from typing import Any

from testcontainers.community.postgres import PostgresContainer
from testcontainers.core.docker_client import DockerClient

import docker


def default_image() -> str:
    # With "localhost", a missing image is an error, and not a download of a stranger's image of the same name.
    return os.environ.get("PGVEC_IMAGE", "localhost/pgvec")


class PgvecContainer(PostgresContainer):
    """PostgreSQL with the extension created. Build the image first: `docker build -t localhost/pgvec .`

    `get_connection_url()` suits SQLAlchemy, and `get_connection_url(driver=None)` psycopg and psql.
    """

    def __init__(
        self, image: str | None = None, *, password: str | None = None, driver: str | None = "psycopg", **options: Any
    ) -> None:
        # The engine opens the port to the network, and a superuser can run any program: hence no fixed password.
        password = password or secrets.token_hex(16)
        super().__init__(image or default_image(), password=password, driver=driver, **options)


def image_available() -> bool:
    """Says whether a container engine answers and has the image."""
    try:
        with closing(DockerClient().client) as client:
            client.images.get(default_image())
    except docker.errors.DockerException:
        return False
    return True
