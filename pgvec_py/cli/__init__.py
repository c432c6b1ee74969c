"""The `pgvec` command."""

import click
import psycopg

from pgvec_py import __version__
from pgvec_py.cli import common, demo, doctor, indexes, load, server
from pgvec_py.deploy import DeployError


class Commands(click.Group):
    """Shows a fault that the user can mend as a message, with no traceback."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except psycopg.Error as error:
            raise click.ClickException(common.describe(error)) from error
        except BrokenPipeError:
            raise  # click ends quietly on it
        except (DeployError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Vector search inside PostgreSQL.

    \b
        pgvec server start
        pgvec load vectors.npy items
        pgvec search items '[0.1, 0.2, 0.3]'
    """


for command in (
    server.server,
    server.install,
    load.load,
    indexes.search,
    indexes.status,
    indexes.optimize,
    indexes.tune,
    doctor.doctor,
    demo.demo,
):
    main.add_command(command)
