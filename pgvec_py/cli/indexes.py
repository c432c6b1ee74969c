"""`pgvec search`, `pgvec status`, `pgvec optimize` and `pgvec tune`."""

from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray
from psycopg import sql
from psycopg.rows import DictRow
from rich.filesize import decimal

from pgvec_py import psycopg as client
from pgvec_py.cli import common, remedies
from pgvec_py.cli.common import Connection, IndexRecord
from pgvec_py.cli.files import open_source
from pgvec_py.cli.files.source import Options
from pgvec_py.cli.files.values import parse_vector, shorten

BAR_WIDTH = 30
MAX_QUERIES = 2000


@click.command()
@click.argument("index")
@click.argument("query")
@click.option("-k", type=click.IntRange(1, 2**31 - 1), default=10, show_default=True, help="How many rows.")
@click.option("--filter", "condition", metavar="SQL", help="A condition on the table, such as 'shop = $1'.")
@click.option("--param", "params", multiple=True, metavar="VALUE", help="The value of $1, then of $2, and so on.")
@click.option("--recall", type=click.FloatRange(0, 1, min_open=True), help="In place of the index's own; 1 is exact.")
@click.option("--model", metavar="NAME", help="Embeds a QUERY in words. By default the model that `load` used.")
@common.url_option
@common.json_option
def search(
    index: str,
    query: str,
    k: int,
    condition: str | None,
    params: tuple[str, ...],
    recall: float | None,
    model: str | None,
    url: str | None,
    as_json: bool,
) -> None:
    """Print the rows nearest to QUERY: a vector in brackets, or words.

    INDEX is an index, or a table that has just one.

    \b
        pgvec search items '[0.1, 0.2, 0.3]' -k 5 --filter 'shop = $1' --param 7
        pgvec search articles 'how do tides work?'
    """
    with common.connect(url) as connection:
        found = common.find_index(connection, index)
        values = {"index": found["index"], "k": k, "filter": condition, "params": list(params) or None}
        if found["method"] == "bm25":
            rows = _search_text(connection, found, {**values, "query": query})
        else:
            vector = client.as_vector(_query_vector(connection, found, query, model))
            rows = _search_vectors(connection, found, {**values, "query": vector, "recall": recall})
    if as_json:
        common.print_json(rows)
    elif rows:
        measure = "score" if "score" in rows[0] else "distance"
        cells = [{name: _brief(value) for name, value in row["row"].items()} for row in rows]
        common.print_table([{f"({measure})": row[measure], **item} for row, item in zip(rows, cells, strict=True)])
    else:
        common.say("No row matches.")


def _brief(value: object) -> object:
    return shorten(str(value), 100) if isinstance(value, str | list | dict | float) else value


def _query_vector(connection: Connection, index: IndexRecord, query: str, model: str | None) -> NDArray[np.floating]:
    """Embeds the query if it is words and there is a model, and else reads it as a vector."""
    model = model or common.recorded_model(connection, index["table"], index["column_name"])
    if model and query.strip()[:1] + query.strip()[-1:] not in ("[]", "{}"):
        embedded: NDArray[np.float32] = common.open_embedder(model)([query])[0]
        return embedded
    advice = "To search with words, name the table's model with --model"
    try:
        vector = parse_vector(query)
    except ValueError as error:
        raise click.ClickException(f"{error}. {advice}") from None
    if vector is None:
        raise click.ClickException(f"the query has no numbers: expected a vector such as [0.1, 0.2]. {advice}")
    return vector


def _search_vectors(connection: Connection, index: IndexRecord, values: dict[str, object]) -> list[DictRow]:
    statement = """
        SELECT distance, to_json(item) AS row
        FROM pgvec.search_rows(NULL::{}, %(index)s::text, %(query)s::real[], k => %(k)s::int,
            filter => %(filter)s::text, params => %(params)s::text[], recall => %(recall)s::float8)
    """
    rows = common.records(connection, sql.SQL(statement).format(_table(index)), values)
    for row in rows:
        del row["row"][index["column_name"]]
    return rows


def _search_text(connection: Connection, index: IndexRecord, values: dict[str, object]) -> list[DictRow]:
    keys = common.primary_key(connection, index["table"])
    statement = """
        SELECT hit.score, to_json(item.*) AS row
        FROM pgvec.search_text(%(index)s::text, %(query)s::text, key_type => NULL::text, k => %(k)s::int,
            filter => %(filter)s::text, params => %(params)s::text[]) AS hit
        JOIN {} AS item ON ({columns}) = ({parts}) ORDER BY hit.score DESC, {columns}
    """
    # A key of several columns comes as the text of an array.
    texts = ["hit.id"] if len(keys) == 1 else [f"(hit.id::text[])[{place}]" for place in range(1, len(keys) + 1)]
    parts = ", ".join(f"{text}::{key['type']}" for text, key in zip(texts, keys, strict=True))
    columns = sql.SQL(", ").join(sql.Identifier("item", key["name"].replace("%", "%%")) for key in keys)
    query = sql.SQL(statement).format(_table(index), columns=columns, parts=sql.SQL(parts.replace("%", "%%")))
    return common.records(connection, query, values)


def _table(index: IndexRecord) -> sql.SQL:
    """Returns the index's table, for a statement that has placeholders."""
    return sql.SQL(index["table"].replace("%", "%%"))


@click.command(short_help="List the indexes, with their size and state.")
@click.argument("index", required=False)
@common.url_option
@common.json_option
def status(index: str | None, url: str | None, as_json: bool) -> None:
    """List the indexes, or those of one INDEX or table, with their size, state, searches and upkeep."""
    with common.connect(url) as connection:
        rows = common.find_indexes(connection, index) if index else common.indexes(connection)
        building = common.records(connection, "SELECT * FROM pgvec.progress")
    if as_json:
        _print_as_json(rows)
        return
    if rows:
        common.print_table([_summary(row) for row in rows])
    else:
        common.say("There is no pgvec index here. `pgvec load` or pgvec.create_index makes one.")
    for row in rows:
        if row["upkeep_error"]:
            click.echo(remedies.upkeep_fault(row))
    for build in building:
        click.echo(f"Building {build['index']}: {build['phase']}, {build['done']} of {build['total']}")


def _print_as_json(rows: list[IndexRecord]) -> None:
    common.print_json([{name: value for name, value in row.items() if name not in common.QUOTED_NAMES} for row in rows])


def _summary(row: IndexRecord) -> dict[str, object]:
    return {
        "index": row["shown"],
        "on": f"{row['table_name']}({row['column_name']})",
        "filter columns": ", ".join(row["filter_columns"] or ()),
        "method": row["chosen_method"] or row["method"],
        "metric": row["metric"],
        "dims": row["dims"],
        "state": row["state"],
        "rows": row["rows"],
        "pending": row["pending"],
        "size": None if row["bytes"] is None else decimal(row["bytes"]),
        "searches": row["searches"],
        "table scans": row["table_scans"],
        "last upkeep": row["last_upkeep"] and row["last_upkeep"].astimezone().strftime("%Y-%m-%d %H:%M:%S"),
    }


@click.command(short_help="Build an index, or merge it whole, while its table stays in use.")
@click.argument("index")
@click.option("--rebuild", is_flag=True, help="Build it anew even if it has nothing to gain.")
@common.url_option
@common.json_option
def optimize(index: str, rebuild: bool, url: str | None, as_json: bool) -> None:
    """Build INDEX anew from its table, if it is unbuilt, or has pending or dead rows or more segments than it needs.

    INDEX may be a table, which means each of its indexes. Neither readers nor writers are blocked.
    """
    with common.connect(url) as connection:
        found = common.find_indexes(connection, index)
        if len({row["table"] for row in found}) > 1:
            raise common.ambiguous(index, found)
        for row in found:
            with common.server_progress(connection, "Optimizing"):
                client.optimize(connection, row["index"], rebuild=rebuild)
        rows = common.find_indexes(connection, index)
    if as_json:
        _print_as_json(rows)
    else:
        common.print_table([_summary(row) for row in rows])


@click.command(short_help="Plot recall against speed, and store the curve.")
@click.argument("index")
@click.option(
    "--queries",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help=f"Real queries, in any format that `load` reads. The first {MAX_QUERIES:,} are used.",
)
@click.option("--dry-run", is_flag=True, help="Measure, and store nothing.")
@common.url_option
@common.json_option
def tune(index: str, queries: Path | None, dry_run: bool, url: str | None, as_json: bool) -> None:
    """Measure INDEX's recall against its speed, and store the curve, from which searches choose their effort."""
    with common.connect(url) as connection:
        found = common.find_index(connection, index)
        matrix = _read_queries(queries) if queries else None
        with common.server_progress(connection, "Measuring"):
            curve = (client.measure_recall if dry_run else client.tune)(connection, found["index"], matrix)
    if as_json:
        common.print_json(curve)
    elif curve:
        common.print_table(_plot(curve))
        click.echo(f"The target is recall {found['recall']:g}. " + ("Nothing was stored." if dry_run else "Stored."))
    else:
        common.say("There is nothing to tune: every search of this index is exact.")


def _read_queries(path: Path) -> NDArray[np.floating]:
    vectors: list[NDArray[np.float32]] = []
    with open_source(path, Options()) as source:
        for batch in source.batches({}):
            vectors += [vector for vector in batch.vectors if vector is not None]
            if len(vectors) >= MAX_QUERIES:
                break
    if not vectors:
        raise click.ClickException(f"{path.name} has no vectors")
    return np.array(vectors[:MAX_QUERIES])


def _plot(curve: list[DictRow]) -> list[DictRow]:
    """Returns the rows of a table that has a bar of speed for each level of recall."""
    speeds = [1000 / max(point["milliseconds"], 1e-6) for point in curve]
    return [
        {
            "effort": point["effort"],
            "recall": f"{point['recall']:.3f}",
            "scanned": f"{point['scanned']:.1%}",
            "index look-ups a second, without SQL": "█" * max(1, round(BAR_WIDTH * speed / max(speeds)))
            + f" {speed:,.0f}"
            + (" ← default" if point["is_default"] else ""),
        }
        for point, speed in zip(curve, speeds, strict=True)
    ]
