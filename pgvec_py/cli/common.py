"""Holds what the commands have in common: connecting, finding an index, progress bars and output."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING, TypedDict, cast

import click
import psycopg
from psycopg import sql
from psycopg.abc import Params
from psycopg.rows import DictRow, TupleRow, dict_row
from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from pgvec_py import psycopg as client
from pgvec_py.deploy import embedded

if TYPE_CHECKING:
    from pgvec_py.embedding import Embedder

Connection = psycopg.Connection[TupleRow]


class IndexRecord(TypedDict):
    """Describes an index by the columns of pgvec.indexes that the commands use, and the names that `indexes` adds."""

    name: str
    table_name: str
    column_name: str
    method: str
    chosen_method: str | None
    metric: str | None
    dims: int | None
    recall: float | None
    options: dict[str, object] | None
    state: str
    rows: int | None
    pending: int | None
    bytes: int | None
    searches: int | None
    table_scans: int | None
    last_upkeep: datetime | None
    upkeep_error: str | None
    filter_columns: list[str] | None
    index: str
    shown: str
    table: str


MODEL_COMMENT = "Embedded by pgvec with "
QUOTED_NAMES = ("index", "shown", "table")  # what `indexes` adds to the view's columns

KEY = """
SELECT attname AS name, format_type(atttypid, atttypmod) AS type
FROM pg_index, unnest((indkey::int2[])[:indnkeyatts - 1]) WITH ORDINALITY AS part (number, place), pg_attribute
WHERE indrelid = %s::regclass AND indisprimary AND attrelid = indrelid AND attnum = number ORDER BY place
"""

url_option = click.option(
    "--url",
    envvar="PGVEC_URL",
    show_envvar=True,
    metavar="URL",
    help="The database. By default the one that PGHOST and the like name, or else the embedded server's.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def say(message: str) -> None:
    """Prints a remark to standard error, which keeps standard output for results."""
    click.echo(message, err=True)


def describe(error: Exception) -> str:
    """Returns an error's message for the user: of a server's error, its text, detail and hint."""
    if not isinstance(error, psycopg.Error) or not error.diag.message_primary:
        return str(error).strip()
    return "\n".join(filter(None, [error.diag.message_primary, error.diag.message_detail, error.diag.message_hint]))


def resolve_url(url: str | None) -> str:
    """Returns what to connect to: `url`, or else libpq's own settings, or else the embedded server."""
    if url:
        return re.sub(r"^postgresql\+\w+:", "postgresql:", url)  # SQLAlchemy's form names a driver
    if os.environ.keys() & {"PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE"}:
        return ""
    cluster = embedded.find(embedded.default_folder())
    if not cluster or not cluster.running():
        raise click.ClickException("no database was named: pass --url, set PGDATABASE, or run `pgvec server start`")
    return cluster.url()


def connect(url: str | None, *, needs_extension: bool = True) -> Connection:
    """Opens an autocommit connection to the database that `resolve_url` chooses."""
    connection = psycopg.connect(
        resolve_url(url), autocommit=True, client_encoding="UTF8", fallback_application_name="pgvec"
    )
    if needs_extension and not records(connection, "SELECT FROM pg_extension WHERE extname = 'pgvec'"):
        with connection:
            raise click.ClickException(
                f"the database {connection.info.dbname} has no pgvec: run CREATE EXTENSION pgvec CASCADE in it"
            )
    return connection


def records(connection: Connection, query: str | sql.Composed, params: Params | None = None) -> list[DictRow]:
    return connection.cursor(row_factory=dict_row).execute(query, params).fetchall()


def indexes(connection: Connection, condition: str = "true", params: Params = ()) -> list[IndexRecord]:
    """Returns the rows of pgvec.indexes that meet `condition`, each with three names quoted as in SQL.

    `index` always has the schema, `shown` has it unless the bare name can mean nothing else, and `table` is the table.
    """
    query = f"""
        WITH visible AS (SELECT * FROM pgvec.indexes)
        SELECT own.*, format('%%I.%%I', schema, name) AS index, table_name::regclass::text AS table,
            CASE WHEN ARRAY[schema] = ARRAY(
                SELECT schema FROM visible WHERE name = own.name AND schema = ANY (current_schemas(false))
            ) THEN quote_ident(name) ELSE format('%%I.%%I', schema, name) END AS shown
        FROM visible AS own WHERE {condition} ORDER BY schema, name
    """
    return cast(list[IndexRecord], records(connection, query, params))


def find_indexes(connection: Connection, name: str) -> list[IndexRecord]:
    """Returns the indexes that `name` can mean, as an index or as a table. An index's full name means only it."""
    by_full_name = "parse_ident(%(name)s) = ARRAY[schema, name]"
    by_other_names = """table_name = to_regclass(%(name)s)
        OR parse_ident(%(name)s) = ARRAY[name] AND schema = ANY (current_schemas(false))"""
    found = indexes(connection, by_full_name, {"name": name}) or indexes(connection, by_other_names, {"name": name})
    if not found:
        raise click.ClickException(
            f"there is no pgvec index or indexed table named {name} among those that `pgvec status` shows this role"
        )
    return found


def find_index(connection: Connection, name: str) -> IndexRecord:
    """Returns the one index that `name` means, or asks the user to choose."""
    found = find_indexes(connection, name)
    if len(found) > 1:
        raise ambiguous(name, found)
    return found[0]


def ambiguous(name: str, found: Iterable[IndexRecord]) -> click.ClickException:
    return click.ClickException(f"{name} could mean {' or '.join(row['index'] for row in found)}: name one")


def primary_key(connection: Connection, table: str) -> list[DictRow]:
    """Returns the name and the type of each column of a table's primary key."""
    return records(connection, KEY, [table])


def recorded_model(connection: Connection, table: str, column: str) -> str | None:
    """Returns the model that `load --embed` noted on the column. Another model's vectors would give nonsense."""
    query = (
        "SELECT col_description(attrelid, attnum) AS note FROM pg_attribute"
        " WHERE attrelid = to_regclass(%s) AND attname = %s"
    )
    notes = [row["note"] or "" for row in records(connection, query, [table, column])]
    return next((note.removeprefix(MODEL_COMMENT) for note in notes if note.startswith(MODEL_COMMENT)), None)


def open_embedder(model: str | None) -> "Embedder":
    """Loads `model`, or the default one. The libraries for that are optional, so they are imported here."""
    try:
        from pgvec_py.embedding import DEFAULT_MODEL, Embedder
    except ImportError as error:
        raise click.ClickException(f"embedding text needs {error.name}: install pgvec with its extra [embed]") from None
    try:
        return Embedder(model or DEFAULT_MODEL)
    except Exception as error:  # the three libraries' errors share no narrower base
        raise click.ClickException(f"cannot load the model {model or DEFAULT_MODEL}: {error}") from error


def _progress() -> Progress:
    console = Console(stderr=True)
    columns = [*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()]
    return Progress(*columns, console=console, disable=not console.is_terminal)


@contextmanager
def progress_bar(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields the function that advances the bar."""
    with _progress() as progress:
        task = progress.add_task(title, total=total)
        yield lambda count: progress.advance(task, count)


@contextmanager
def server_progress(connection: Connection, title: str) -> Iterator[None]:
    """Shows what pgvec.progress says of `connection`, which is busy meanwhile."""
    finished = threading.Event()
    dsn = connection.info.dsn
    password = connection.info.password
    pid = connection.info.backend_pid

    def watch() -> None:
        # The work goes on whether or not a second connection can be had.
        with suppress(psycopg.Error), psycopg.connect(dsn, password=password, autocommit=True) as watcher:
            while not finished.wait(0.25):
                for row in records(watcher, "SELECT phase, done, total FROM pgvec.progress WHERE pid = %s", [pid]):
                    progress.update(
                        task, description=f"{title}: {row['phase']}", completed=row["done"], total=row["total"]
                    )

    with _progress() as progress:
        task = progress.add_task(title, total=None)
        if not progress.disable:
            threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            finished.set()
        progress.update(task, description=title, completed=1, total=1)


def build_index(
    connection: Connection,
    table: str,
    column: str,
    *,
    method: str | None = None,
    metric: str | None = None,
    name: str | None = None,
    filter_columns: Sequence[str] = (),
) -> str:
    """Creates an index while showing its progress, and returns its name."""
    with server_progress(connection, "Indexing"):
        return client.create_index(
            connection, table, column, method=method, metric=metric, name=name, filter_columns=filter_columns
        )


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=str, ensure_ascii=False))


def print_table(rows: Sequence[Mapping[str, object]], columns: Iterable[str] | None = None) -> None:
    names = list(columns or rows[0])
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in names:
        numeric = all(isinstance(row[name], int | float | None) for row in rows)
        table.add_column(_cell(name), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_cell(row[name]) for name in names))
    console = Console()
    (console if console.is_terminal else Console(width=1000)).print(table)


def _cell(value: object) -> Text:
    """Formats a value for a table, so that neither rich's markup nor the terminal's escapes in it act."""
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False)
    elif isinstance(value, float):
        value = f"{value:.6g}"
    return Text(printable("" if value is None else str(value)))


def printable(text: str) -> str:
    """Returns text from the database on one line, with nothing in it that a terminal would act on."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)
