"""Creates, drops and lists vectorizers. All SQL on users' tables runs as the caller."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import plpy

from pgvec_py.core import vectorizing
from pgvec_py.core.errors import (
    BAD_PARAMETER,
    DUPLICATE_OBJECT,
    NO_SUCH_COLUMN,
    WRONG_TYPE,
    PgvecError,
)
from pgvec_py.core.options import BM25_DEFAULTS
from pgvec_py.core.vectorizing import SKETCH_OPTIONS, TABLE_SUFFIX, WEIGHT_OPTIONS
from pgvec_py.runtime.projection import drops_everything
from pgvec_py.runtime.records import Records
from pgvec_py.runtime.sketch import Sketch
from pgvec_py.server.catalog.columns import read_columns
from pgvec_py.server.catalog.table import batch_rows
from pgvec_py.server.catalog.text_columns import TEXT_TYPES, configuration, words_of
from pgvec_py.server.functions import vectorizers
from pgvec_py.server.functions.vectorizers import Vectorizer
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.pg.failures import sqlstate

OPTIONS: dict[str, Any] = WEIGHT_OPTIONS | SKETCH_OPTIONS | {"language": (str, None), "statistics_from": (list, [])}


class SourceColumn:
    """A column of text or of JSON counts, in a table or a view."""

    def __init__(self, table_name: str, name: str, config: int) -> None:
        rel = int(spi.value(spi.run("SELECT $1::pg_catalog.oid", "regclass", table_name)))
        sql = "SELECT attnum FROM pg_attribute WHERE attrelid = $1 AND attname::text = $2 AND attnum > 0"
        number = spi.value(spi.read(sql, "oid text", rel, name))
        if number is None:
            raise PgvecError(NO_SUCH_COLUMN, f"column {name!r:.80} of {table_name} does not exist")
        column = read_columns(rel, [number])[0]
        value = f"t.{column.quoted}"
        self.is_json = column.type in ("jsonb", "json")
        if self.is_json:
            datum = f"pgvec._raw_counts({value}::pg_catalog.jsonb)"
        elif column.type_name in TEXT_TYPES:
            datum = f'pgvec._words({config}, {value}::pg_catalog.text COLLATE pg_catalog."default")'
        else:
            raise PgvecError(WRONG_TYPE, f"column {name} has type {column.type}; expected text or jsonb")
        self._select = f"SELECT {datum} AS v FROM {column.table} t WHERE {value} IS NOT NULL"

    def batches(self) -> Iterator[list[bytes]]:
        cursor = plpy.cursor(self._select)
        datums = list[bytes]()
        while datums := [row["v"] for row in cursor.fetch(batch_rows(1, datums))]:
            yield datums


def create_vectorizer(
    name: str | None,
    table_name: str | None,
    column_name: str | None,
    weighting: str | None,
    dims: int,
    options_text: str | None,
) -> str | None:
    """Does the work of pgvec.create_vectorizer: checks the options, fits a sketch, and stores both."""
    table = vectorizers.table_of(name)
    options = json.loads(options_text or "{}")
    if (table_name is None) != (column_name is None):
        raise PgvecError(BAD_PARAMETER, "one of table_name and column_name is NULL; expected both or neither")
    if isinstance(options, dict) and isinstance(options.get("statistics_from"), str):
        options["statistics_from"] = [options["statistics_from"]]
    sources = [_source(other) for other in vectorizing.completed(options, OPTIONS)["statistics_from"]]
    fitted = table_name is not None or bool(sources)
    if weighting is None:
        weighting = "tfidf" if fitted else "tf"
    weights = {key: options[key] for key in WEIGHT_OPTIONS if key in options}
    shape = {key: options[key] for key in SKETCH_OPTIONS if key in options}
    listed = vectorizing.weight_settings(weighting, dims, weights)["filter"]
    if shape and not fitted:
        raise PgvecError(BAD_PARAMETER, f"option {min(shape)} is for a sketch, but there is no table to fit one to")
    language = configuration(options.get("language", sources[0][0] if sources else BM25_DEFAULTS["language"]))
    config = int(spi.value(spi.read("SELECT $1::regconfig::oid", "text", language)))
    _create_table(table, name)

    if sources:
        shape = {**sources[0][1].shape, **shape}
    sketch = Sketch(**shape) if fitted else None
    column = SourceColumn(table_name, column_name, config) if table_name and column_name is not None else None
    if sketch:
        _fill(sketch, language, sources, column)
    settings: vectorizers.VectorizerSettings = {
        "format": vectorizing.FORMAT,
        "weighting": weighting,
        "dims": dims,
        "options": options,
        "language": language,
        "weights": weights,
        "stemmed_filter": _stemmed(config, listed),
        "statistics": sketch.header() if sketch else None,
    }
    cells = bytes(sketch.cells) if sketch else None
    vectorizer = Vectorizer(settings, cells)
    if column and not any(vectorizer.vector(d, column.is_json, False) for batch in column.batches() for d in batch):
        raise drops_everything()
    spi.prepare(f"INSERT INTO {table} VALUES ($1, $2)", "jsonb bytea").execute([json.dumps(settings), cells])
    plpy.execute(
        f"COMMENT ON TABLE {table} IS 'A pgvec vectorizer. StoredSegment vectors depend on it, so do not change it'"
    )
    return name


def _create_table(table: str, name: str | None) -> None:
    try:
        plpy.execute(f"CREATE TABLE {table} (pgvec_settings pg_catalog.jsonb NOT NULL, pgvec_sketch pg_catalog.bytea)")
    except plpy.SPIError as failure:
        if sqlstate(failure) != "42P07":
            raise
        raise PgvecError(DUPLICATE_OBJECT, f"vectorizer {name} already exists, or else a table {table} does") from None


def _source(name: object) -> tuple[str, Sketch]:
    """Returns the language and the sketch of a vectorizer that the option statistics_from names."""
    if not isinstance(name, str):
        raise PgvecError(BAD_PARAMETER, f"statistics_from has {name!r:.80}; expected names of vectorizers")
    other = vectorizers.find(name)
    if other.sketch is None:
        raise PgvecError(BAD_PARAMETER, f"vectorizer {name} has no statistics to share; it was fitted to no table")
    return other.language, other.sketch


def _fill(sketch: Sketch, language: str, sources: list[tuple[str, Sketch]], column: SourceColumn | None) -> None:
    """Adds to a sketch the statistics of other vectorizers and of a column."""
    for theirs, other in sources:
        if theirs != language:
            raise PgvecError(BAD_PARAMETER, f"statistics_from names a vectorizer for {theirs}; expected {language}")
        sketch.merge(other)
    records = Records()
    for datums in column.batches() if column else ():
        records.read_datums(datums, bool(column and column.is_json))
        if not vectorizers.IN_UTF8:
            vectorizers.recode(records)
        sketch.add_read(records)


def _stemmed(config: int, listed: list[str]) -> list[str]:
    """Returns the words of the option filter as a text search configuration stems them."""
    records = Records()
    records.read_datum(words_of(config, "\n".join(listed)))
    if not vectorizers.IN_UTF8:
        vectorizers.recode(records)
    return [records.feature(place).decode() for place in range(records.struct.held["ends"][1])]


def drop_vectorizer(name: str | None, if_exists: bool | None) -> None:
    if vectorizers.stamp(name) is not None:
        plpy.execute(f"DROP TABLE {vectorizers.table_of(name)}")
    elif if_exists:
        plpy.notice(f"pgvec: vectorizer {name} does not exist, skipping")
    else:
        raise vectorizers.missing(name)


def describe() -> Iterator[dict[str, object]]:
    """Yields the rows of the view pgvec.vectorizers."""
    sql = """
        SELECT left(c.relname, -length($2)) AS name, n.nspname AS schema, c.oid::regclass::text AS stored_in,
            c.relowner::regrole::text AS owner
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind = 'r' AND right(c.relname, length($2)) = $2 AND NOT pg_is_other_temp_schema(n.oid)
            AND has_schema_privilege($1, n.oid, 'USAGE') AND has_table_privilege($1, c.oid, 'SELECT')
            AND NOT c.relrowsecurity AND EXISTS (SELECT FROM pg_attribute
                WHERE attrelid = c.oid AND attname = 'pgvec_settings' AND atttypid = 'jsonb'::regtype)
        ORDER BY 1, 2
    """
    for found in spi.read(sql, "oid text", backend.user(), TABLE_SUFFIX):
        for row in plpy.execute(f"SELECT pgvec_settings AS settings FROM ONLY {found['stored_in']} LIMIT 1"):
            yield found | row
