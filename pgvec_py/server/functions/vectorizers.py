"""Finds and runs vectorizers.

Each is the one row of an ordinary table, `<name>_vectorizer`, that its creator owns. So dumps, grants and schemas treat
it as the user's data that it is. That row is only ever read with the caller's rights, and is checked as any input is.
"""

from __future__ import annotations

import json
from array import array

import plpy

from pgvec_py.core import vectors
from pgvec_py.core.errors import CORRUPTED, NO_SUCH_OBJECT, NULL_NOT_ALLOWED, PgvecError
from pgvec_py.core.names import check_name
from pgvec_py.core.vectorizing import TABLE_SUFFIX
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate, locate
from pgvec_py.runtime.projection import Weighting, in_range, new_sums, stored_sketch
from pgvec_py.runtime.records import Records
from pgvec_py.server import session
from pgvec_py.server.catalog import registry
from pgvec_py.server.catalog.text_columns import words_of
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.pg.failures import sqlstate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgvec_py.runtime.types import StoredVectorizer

    class VectorizerSettings(StoredVectorizer):
        """The settings of a vectorizer that was made in the database."""

        language: str
        weights: dict[str, object]  # those of the options that decide the weighting
        stemmed_filter: list[str]


MAX_LOADED = 8  # each may hold a large sketch: trades memory against loading one again
MISSING = ("42P01", "42703", "3F000", "42809")  # no such table, column or schema, or not a table
IN_UTF8 = backend.IN_UTF8 or backend.IN_SQL_ASCII  # the latter's bytes are taken as they are
_vectorize = library("projection").vectorize.raw


def table_of(name: str | None) -> str:
    """Returns the quoted name of the vectorizer's table."""
    if name is None:
        raise PgvecError(NULL_NOT_ALLOWED, "name is NULL; expected the name of a vectorizer")
    schema, bare = registry.split_name(name)
    check_name(bare, TABLE_SUFFIX)
    return (f"{spi.quote(schema)}." if schema else "") + spi.quote(bare + TABLE_SUFFIX)


def recode(records: Records) -> None:
    """Converts features to UTF-8 before they are hashed, so that no vector depends on the database's encoding."""
    held = records.struct.held
    ends = held["ends"][: records.struct.size + 1].tolist()
    features = [records.feature(place) for place in range(ends[-1])]
    if not b"".join(features).isascii():
        sql = "SELECT convert(f, getdatabaseencoding(), 'UTF8') AS f FROM unnest($1) f"
        features = [row["f"] for row in spi.read(sql, "bytea[]", features)]
        lengths = [stop - start for start, stop in zip(ends, ends[1:], strict=False)]
        records.read_lists(lengths, features, array("d", held["counts"][: ends[-1]]))


class Vectorizer:
    """Turns texts or JSON counts into vectors, by the settings and the sketch that its row holds."""

    def __init__(self, settings: VectorizerSettings, cells: bytes | None) -> None:
        self.language = str(settings["language"])
        self.sketch = stored_sketch(settings, cells)
        weighting = settings["weighting"]
        dims = settings["dims"]
        options = settings["weights"]
        self._weightings = {True: Weighting(weighting, dims, options, self.sketch)}  # by whether the input is JSON
        # Text is stemmed before it is filtered, so its filter is too. That may leave too little, which counts survive.
        self._for_text = weighting, dims, options | {"filter": settings["stemmed_filter"]}, self.sketch
        self._records = Records()
        self._sums = new_sums(dims)
        self._datum = allocate(20 + 4 * dims)
        self._datum[:20] = vectors.header(dims)
        self._buffers = locate(self._sums)[0], len(self._sums), locate(self._datum)[0] + 20, dims
        self._config = 0

    def words(self, text: str) -> bytes:
        if not self._config:
            self._config = int(spi.value(spi.read("SELECT $1::regconfig::oid", "text", self.language)))
        return words_of(self._config, text)

    def vector(self, datum: bytes, is_json: bool, is_query: bool) -> bytes | None:
        """Returns the vector as a pgvec._reals_body, or None if no feature is left."""
        records = self._records
        records.read_datum(datum, is_json)
        if not IN_UTF8:
            recode(records)
        if is_json not in self._weightings:
            self._weightings[False] = Weighting(*self._for_text)
        weighting = self._weightings[is_json].struct
        text = records.text
        made = _vectorize(weighting.address, records.struct.address, text, len(text), is_query, *self._buffers)
        return self._datum.tobytes() if in_range(made) else None


def stamp(name: str | None) -> tuple[object, ...] | None:
    """Returns what identifies the vectorizer's row, or None if there is none. Raises unless the caller may read it."""
    try:
        if name not in session.vectorizer_statements:
            columns = "tableoid, xmin, ctid, pgvec_settings IS NULL OR pgvec_sketch IS NULL AS plain"
            session.remember(
                session.vectorizer_statements,
                name,
                plpy.prepare(f"SELECT {columns} FROM ONLY {table_of(name)} LIMIT 2"),
            )
        rows = session.vectorizer_statements[name].execute()
    except plpy.SPIError as failure:
        if sqlstate(failure) not in MISSING:
            raise
        return None
    return tuple(tuple(row.values()) for row in rows)


def export(name: str | None) -> tuple[str, bytes | None]:
    """Returns the settings as JSON, and the sketch's cells."""
    if len(_required(name)) != 1:
        raise _damaged(name)
    row = plpy.execute(f"SELECT pgvec_settings, pgvec_sketch FROM ONLY {table_of(name)}")[0]
    return row["pgvec_settings"], row["pgvec_sketch"]


def _required(name: str | None) -> tuple[object, ...]:
    found = stamp(name)
    if found is None:
        raise missing(name)
    return found


def missing(name: str | None) -> PgvecError:
    hint = "The view pgvec.vectorizers lists them."
    return PgvecError(NO_SUCH_OBJECT, f"vectorizer {name!r:.200} does not exist", hint)


def _damaged(name: str | None) -> PgvecError:
    return PgvecError(
        CORRUPTED,
        f"table {table_of(name)} does not hold the one row that create_vectorizer wrote",
        "Restore its data from a dump.",
    )


def find(name: str | None) -> Vectorizer:
    """Returns a loaded vectorizer. It looks at the table, and so at the caller's rights, once in each command."""
    command = backend.command()
    last = session.last_vectorizers.get(name)
    if last is not None and last[0] == command:
        return last[1]
    identity = _required(name)
    if identity not in session.loaded_vectorizers:
        if len(session.loaded_vectorizers) >= MAX_LOADED:
            del session.loaded_vectorizers[next(iter(session.loaded_vectorizers))]
            session.last_vectorizers.clear()
        settings, cells = export(name)
        try:
            session.loaded_vectorizers[identity] = Vectorizer(json.loads(settings), cells)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise _damaged(name) from None
    return session.remember(session.last_vectorizers, name, (command, session.loaded_vectorizers[identity]))[1]


def from_text(name: str, text: str, is_query: bool) -> bytes | None:
    vectorizer = find(name)
    return vectorizer.vector(vectorizer.words(text), False, is_query)


def from_counts(name: str, datum: bytes, is_query: bool) -> bytes | None:
    return find(name).vector(datum, True, is_query)
