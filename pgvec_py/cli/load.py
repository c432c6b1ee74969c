"""`pgvec load` copies a file into a table, which it creates if need be, and indexes the vectors."""

import codecs
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NotRequired, TypedDict

import click
import numpy as np
import psycopg
from numpy.typing import NDArray
from psycopg import sql

from pgvec_py import psycopg as client
from pgvec_py.cli import common, remedies
from pgvec_py.cli.blame import write_or_blame
from pgvec_py.cli.common import Connection, IndexRecord
from pgvec_py.cli.files import FORMATS, open_source
from pgvec_py.cli.files.source import VECTOR_NAMES, BadFile, Batch, Options, Source, Vectors, column_name
from pgvec_py.cli.upsert import PLACE, STAGE, Upsert
from pgvec_py.client.filter_columns import Explained, are_same

if TYPE_CHECKING:
    from pgvec_py.embedding import Embedder

VECTOR_TYPES = ("real[]", "double precision[]", "vector", "halfvec")

COLUMNS = """
SELECT attname AS name, CASE WHEN typname IN ('vector', 'halfvec') THEN typname::text
       ELSE format_type(coalesce(nullif(typbasetype, 0), atttypid), NULL) END AS type
FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""


class Result(TypedDict):
    """Says what a load did. `--json` prints it as it is."""

    table: str
    created: bool
    columns: dict[str, str]
    column: str
    rows: int
    index: str | None
    notes: list[str]
    # Only with --upsert:
    inserted: NotRequired[int]
    updated: NotRequired[int]
    unchanged: NotRequired[int]


def _encoding(context: click.Context, parameter: click.Parameter, name: str) -> str:
    """Checks the option --encoding, and makes UTF-8 skip a byte order mark."""
    try:
        "".encode(name)
    except LookupError:
        raise click.BadParameter(f"there is no text encoding named {name}") from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


@click.command(short_help="Load a file of vectors or texts, and index it.")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("table")
@click.option("--column", metavar="NAME", help=f"The vectors' column. By default {', '.join(VECTOR_NAMES)}.")
@click.option("--embed", metavar="NAME", help="Make the vectors by embedding this text column.")
@click.option("--model", metavar="NAME", help="The ONNX model for --embed: a Hugging Face name or a folder.")
@click.option("--key", metavar="NAME", help="A new table's primary key. By default id, counted from 0 if absent.")
@click.option("--upsert", is_flag=True, help="Update rows that exist, found by the primary key or a unique --key.")
@click.option("--metric", type=click.Choice(["cosine", "l2", "ip", "l1"]), help="For a new index. By default cosine.")
@click.option("--method", metavar="NAME", help="For a new index: auto (the default), flat, hnsw, ivf and others.")
@click.option(
    "--filter-column",
    "filter_columns",
    multiple=True,
    metavar="NAME",
    help="For a new index: a column or a SQL expression to keep inside it, for quick filters. May be repeated.",
)
@click.option("--index-name", metavar="NAME", help="For a new index, such as a column's second.")
@click.option("--no-index", is_flag=True, help="Do not create an index.")
@click.option("--format", type=click.Choice(list(FORMATS)), help="By default it is taken from the file's name.")
@click.option("--encoding", default="utf-8", show_default=True, callback=_encoding, help="Of CSV and JSON.")
@click.option("--decimal-comma", is_flag=True, help="CSV: a half is written 0,5.")
@common.url_option
@common.json_option
def load(
    file: Path,
    table: str,
    model: str | None,
    key: str | None,
    upsert: bool,
    metric: str | None,
    method: str | None,
    filter_columns: tuple[str, ...],
    index_name: str | None,
    no_index: bool,
    format: str | None,
    url: str | None,
    as_json: bool,
    column: str | None,
    embed: str | None,
    encoding: str,
    decimal_comma: bool,
) -> None:
    """Load an npy, npz, fvecs, Parquet, CSV or JSON FILE into TABLE, and index it.

    A table that does not exist is created, with the file's other columns. Either every row goes in or none does.

    \b
        pgvec load vectors.npy items
        pgvec load products.parquet products --key sku --metric l2
        pgvec load articles.csv articles --embed body
        pgvec load changes.jsonl products --upsert
    """
    options = Options(column=column, embed=embed, encoding=encoding, decimal_comma=decimal_comma)
    with common.connect(url) as connection, connection.transaction(), ExitStack() as stack:
        with common.progress_bar("Reading", None):
            source = stack.enter_context(open_source(file, options, format))
        result = _load(connection, source, table, key, model, upsert)
        if not no_index:
            _index(connection, result, filter_columns, metric=metric, method=method, name=index_name)
    if as_json:
        common.print_json(result)
        return
    for note in result["notes"]:
        common.say(note)
    if result["created"]:
        columns = ", ".join(f"{name} {kind}" for name, kind in result["columns"].items())
        click.echo(f"Created {result['table']} ({columns})")
    indexed = f", indexed as {result['index']}" if result["index"] else ""
    counts = " ({inserted:,} inserted, {updated:,} updated, {unchanged:,} unchanged)".format(**result) if upsert else ""
    click.echo(f"Loaded {result['rows']:,} rows{counts} into {result['table']}{indexed}")


def _load(
    connection: Connection, source: Source, name: str, key: str | None, model: str | None, upserts: bool
) -> Result:
    """Copies the file into the table `name`, which is created first if it does not exist."""
    (found,) = common.records(connection, "SELECT to_regclass(%s)::text AS table, parse_ident(%s)", [name, name])
    table = found["table"] or sql.Identifier(*found["parse_ident"]).as_string(connection)
    column = source.vector_column or column_name(source.options.column or VECTOR_NAMES[0])
    if column in source.types:
        raise BadFile(f"{source.path.name} has a column {column} already: name the new vectors' column with --column")
    notes = list(source.notes)
    if not found["table"]:
        _create(connection, table, source, column, key)
        notes += [f"The column {name} is text, because {doubt}." for name, doubt in source.doubts.items()]
    types = {row["name"]: row["type"] for row in common.records(connection, COLUMNS, [table])}
    notes += _skip_row_labels(source, table, types)
    names = _match(source, table, types, column)
    column = names.pop(column)
    upsert = Upsert(connection, source, table, [column, *names.values()], key) if upserts else None
    if upsert:
        _store_uncompressed(connection, STAGE, column)
    embedder = _embedder(connection, table, column, model, not found["table"]) if source.options.embed else None
    missing = _copy_rows(connection, source, STAGE if upsert else table, column, names, types, embedder)
    if upsert:
        upsert.apply()
    if upsert and upsert.repeated:
        notes.append(f"{upsert.repeated:,} of the rows were skipped, because a later one has the same key.")
    if missing:
        notes.append(f"{missing:,} of the rows have no vector, so no search will find them.")
    # Statistics on a vector's elements help no plan, and take as long as the load.
    others = [sql.Identifier(name) for name in types if name != column] or [sql.Identifier(column)]
    connection.execute(sql.SQL("ANALYZE {} ({})").format(sql.SQL(table), sql.SQL(", ").join(others)))
    (shown,) = common.records(connection, "SELECT %s::regclass::text AS table", [table])
    result = Result(
        table=shown["table"],
        created=not found["table"],
        columns=types,
        column=column,
        rows=source.rows,
        index=None,
        notes=notes,
    )
    if upsert:
        result.update({"inserted": upsert.inserted, "updated": upsert.updated, "unchanged": upsert.unchanged})
    return result


def _copy_rows(
    connection: Connection,
    source: Source,
    table: str,
    column: str,
    names: Mapping[str, str],
    types: Mapping[str, str],
    embedder: "Embedder | None",
) -> int:
    """Copies the file's rows, and returns how many have no vector. `names` maps the file's columns to the table's."""

    def copy(whole: Batch, rows: slice) -> None:
        batch = whole[rows]
        columns = {names[name]: values for name, values in batch.columns.items()}
        if table == STAGE:
            columns[PLACE] = batch.places
        with connection.transaction():
            client.copy_vectors(connection, table, column, batch.vectors, columns)

    missing = 0
    with common.progress_bar("Embedding and loading" if embedder else "Loading", source.rows) as advance:
        for batch in source.batches({name: types[target] for name, target in names.items()}):
            if embedder:
                batch.vectors = _embed(embedder, batch.columns[source.wanted_names()[0]], advance)
            write_or_blame(source, batch.places, partial(copy, batch))
            if isinstance(batch.vectors, list):
                missing += len([vector for vector in batch.vectors if vector is None])
            if not embedder:  # which advances the bar itself
                advance(len(batch.places))
    return missing


def _create(connection: Connection, table: str, source: Source, column: str, key: str | None) -> None:
    """Creates a table with the file's columns, and a counter for its key if the file has none."""
    if key and column_name(key) not in source.types:
        raise BadFile(
            f"{source.path.name} has no column {key} to be the key: it has {', '.join(source.types) or 'none'}"
        )
    key = column_name(key or "id")
    if key in source.types:
        source.use_as_key(key)
    counter = {} if key in source.types else {key: "bigint GENERATED BY DEFAULT AS IDENTITY (MINVALUE 0 START 0)"}
    types = {**counter, **source.types, column: "real[]"}
    columns = sql.SQL(", ").join(sql.Identifier(name) + sql.SQL(f" {kind}") for name, kind in types.items())
    target = sql.SQL(table)
    connection.execute(sql.SQL("CREATE TABLE {} ({}, PRIMARY KEY ({}))").format(target, columns, sql.Identifier(key)))
    _store_uncompressed(connection, table, column)


def _store_uncompressed(connection: Connection, table: str, column: str) -> None:
    """Keeps PostgreSQL from trying to compress the vectors, which is slow and gains nothing."""
    statement = sql.SQL("ALTER TABLE {} ALTER {} SET STORAGE EXTERNAL")
    connection.execute(statement.format(sql.SQL(table), sql.Identifier(column)))


def _skip_row_labels(source: Source, table: str, types: Mapping[str, str]) -> list[str]:
    """Leaves out pandas' index, which it writes unasked, if the table has no column for it. Returns the notes."""
    skipped = sorted((source.row_labels & source.types.keys()) - set(map(column_name, types)))
    for name in skipped:
        del source.types[name]
    return [f"The rows' labels in {name} were skipped, because {table} has no such column." for name in skipped]


def _match(source: Source, table: str, types: Mapping[str, str], column: str) -> dict[str, str]:
    """Returns the table's column for each of the file's."""
    known = {column_name(name): name for name in types} | {name: name for name in types}
    vector_columns = [name for name, kind in types.items() if kind in VECTOR_TYPES and name not in source.types]
    if not source.options.column and len(vector_columns) == 1:
        known.setdefault(column, vector_columns[0])
    for name in (column, *source.types):
        if name not in known:
            raise BadFile(f"{table} has no column for {source.path.name}'s {name}: it has {', '.join(types)}")
    return {name: known[name] for name in (column, *source.types)}


def _embedder(connection: Connection, table: str, column: str, model: str | None, is_new: bool) -> "Embedder":
    """Loads the model, refuses one that the column was not filled by, and notes it on a new table's column."""
    recorded = common.recorded_model(connection, table, column)
    embedder = common.open_embedder(model or recorded)
    if recorded and embedder.model != recorded:
        raise click.ClickException(f"{table} was embedded with {recorded}, whose vectors do not mix with {model}'s")
    if is_new:
        comment = sql.SQL("COMMENT ON COLUMN {}.{} IS {}")
        connection.execute(
            comment.format(sql.SQL(table), sql.Identifier(column), common.MODEL_COMMENT + embedder.model)
        )
    return embedder


def _embed(embedder: "Embedder", values: Sequence[object], advance: Callable[[int], None]) -> Vectors:
    """Returns a vector for each text, and None for each that is empty."""
    texts = ["" if value is None else str(value).strip() for value in values]
    present = list(filter(None, texts))
    vectors: Iterator[NDArray[np.float32]] = iter(embedder(present, advance) if present else [])
    advance(len(texts) - len(present))
    return [next(vectors) if text else None for text in texts]


def _spelled(connection: Connection, filter_column: str, columns: Mapping[str, str]) -> str:
    """Returns a filter column as SQL. What names no column, of the table or as the file has it, is SQL already."""
    for name in (filter_column, column_name(filter_column)):
        if name in columns:
            return sql.Identifier(name).as_string(connection)
    return filter_column


def _keeps(connection: Connection, index: IndexRecord, filter_columns: Sequence[str]) -> bool:
    """Says whether an index has these filter columns, if any are asked for."""

    def run(statement: str) -> list[Explained]:
        explained: list[Explained] = connection.execute(statement).fetchall()[0][0]
        return explained

    return not filter_columns or are_same(index["table"], filter_columns, index["filter_columns"] or (), run)


def _index(connection: Connection, result: Result, filter_columns: Sequence[str], **settings: str | None) -> None:
    """Adds to `result` an index on its column with these settings, which is made now if there is none."""
    table = result["table"]
    column = result["column"]
    found = common.indexes(connection, "table_name = %s::regclass AND column_name = %s", [table, column])
    suitable = [index for index in found if all(value in (None, index.get(name)) for name, value in settings.items())]
    inside = [_spelled(connection, each, result["columns"]) for each in filter_columns]
    suitable = [index for index in suitable if _keeps(connection, index, inside)]
    if not suitable:
        try:
            result["index"] = common.build_index(connection, table, column, filter_columns=inside, **settings)
        except psycopg.errors.DuplicateObject as error:
            advice = "To add another, name it with --index-name. To add none, pass --no-index."
            raise click.ClickException(f"{error.diag.message_primary}\n{advice}") from error
        return
    index = min(suitable, key=lambda index: index["state"] != "ready")
    result["index"] = index["shown"]
    if index["state"] != "ready":
        result["notes"].append(f"{remedies.fault(index)}. {remedies.remedy(connection, index)}")
