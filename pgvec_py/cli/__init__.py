"""The `pgvec` command."""

from typing import Any

import click
import psycopg

from pgvec_py import __version__
from pgvec_py.cli import server
from pgvec_py.deploy import DeployError


class Commands(click.Group):
    """Shows a fault that the user can mend as a message, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except psycopg.Error as error:
            parts = [error.diag.message_primary or str(error), error.diag.message_detail, error.diag.message_hint]
            raise click.ClickException("\n".join(filter(None, parts))) from error
        except BrokenPipeError:
            raise  # click ends quietly on it
        except (DeployError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Vector search inside PostgreSQL."""


main.add_command(server.server)
main.add_command(server.install)
