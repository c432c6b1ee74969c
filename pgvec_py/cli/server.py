"""`pgvec server` and `pgvec install`."""

from pathlib import Path

import click

from pgvec_py import __version__
from pgvec_py.cli.common import say
from pgvec_py.deploy import embedded
from pgvec_py.deploy.install import install as install_into
from pgvec_py.deploy.installation import DEFAULT_VERSION, VERSIONS, Installation

folder_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path, resolve_path=True),
    default=embedded.default_folder,
    help="By default $PGVEC_DIR, else ~/.local/share/pgvec/server (root: /var/lib/pgvec/server).",
)


@click.group()
def server() -> None:
    """Run a private PostgreSQL that has pgvec in it."""


@server.command()
@folder_option
@click.option("--with-pgvector", is_flag=True, help="Add the pgvector extension too.")
@click.option(
    "--pg-version",
    type=click.IntRange(VERSIONS[0], VERSIONS[-1]),
    help=f"PostgreSQL's major version, for a new folder. By default {DEFAULT_VERSION}.",
)
def start(folder: Path, with_pgvector: bool, pg_version: int | None) -> None:
    """Start the server and print its URL.

    The first start downloads PostgreSQL and compiles the kernels; later ones work offline and keep the data.
    Only you can connect. The URL is all that goes to standard output:

    \b
        psql "$(pgvec server start)"
    """
    click.echo(embedded.start(folder, version=pg_version, pgvector=with_pgvector, report=say).url())


@server.command()
@folder_option
def stop(folder: Path) -> None:
    """Stop the server. Its data stays."""
    say("Stopped" if embedded.stop(folder) else f"No server is running in {folder}")


@click.command()
@click.option("--pg-config", default="pg_config", show_default=True, metavar="PATH", help="The server's pg_config.")
def install(pg_config: str) -> None:
    """Put the extension into a PostgreSQL that you already have.

    Run it on the server's machine, with the right to write to PostgreSQL's folders. The server needs PL/Python,
    of any Python from 3.11 on, and no restart.

    \b
        sudo "$(which pgvec)" install --pg-config /usr/lib/postgresql/17/bin/pg_config
    """
    installation = Installation.at(pg_config)
    install_into(installation, say)
    click.echo(f"Installed pgvec {__version__} in {installation.home}")
    click.echo("As a superuser, run CREATE EXTENSION pgvec CASCADE or, to upgrade, ALTER EXTENSION pgvec UPDATE.")
