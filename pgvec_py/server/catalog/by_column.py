"""Finds an index by the column that it is on: `table(column)`, or `name ON table(column)` to check a name."""

from __future__ import annotations

from pgvec_py.core.errors import AMBIGUOUS, NO_SUCH_OBJECT, WRONG_OBJECT_TYPE, PgvecError
from pgvec_py.core.names import INDEX_SUFFIX, usual_index_name
from pgvec_py.server.catalog import registry
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.pg import spi

_IDENTIFIER = r'(?:"(?:[^"]|"")+"|[^][\s".,;()0-9$][^][\s".,;()]*)'
_REFERENCE = rf"(?i)^\s*(?:({_IDENTIFIER})\s+ON\s+)?({_IDENTIFIER}(?:\.{_IDENTIFIER})?)\s*\(({_IDENTIFIER})\)\s*$"
# The caller runs this, so that the table is the one that its own SELECT would read.
_RESOLVE = """
    SELECT (pg_catalog.parse_ident(part[1]))[1] AS name, pg_catalog.to_regclass(part[2])::pg_catalog.oid AS rel,
        part[2] AS table, (pg_catalog.parse_ident(part[3]))[1]::pg_catalog.name AS column
    FROM pg_catalog.regexp_match($1, $2) part
"""


def indexes_on(rel: int, column: str) -> list[IndexRecord]:
    """Returns the indexes that were created on this column, and not those that it has as a partition."""
    number = "(SELECT attnum FROM pg_attribute WHERE attrelid = i.rel AND attname = $2)"
    return registry.records(
        f"i.rel = $1 AND i.id = i.root AND i.columns[1] = {number} ORDER BY i.name", "regclass name", rel, column
    )


def default_named(indexes: list[IndexRecord], column: str) -> IndexRecord | None:
    """Returns the one of a column's indexes that has the usual name, or else the only one with the usual suffix."""
    named = [record for record in indexes if record.name.endswith(INDEX_SUFFIX)]
    usual = [record for record in named if record.name == usual_index_name(record.relname, column)]
    found = usual or named
    return found[0] if len(found) == 1 else None


def find(reference: str) -> IndexRecord | None:
    """Returns None if `reference` names no table in this form. Raises unless it means exactly one index."""
    asked = spi.run(_RESOLVE, "text text", reference, _REFERENCE)[0]
    if asked["rel"] is None:
        return None
    place = f"column {asked['column']} of {asked['table']}"
    indexes = indexes_on(asked["rel"], asked["column"])
    names = ", ".join(record.name for record in indexes)
    if asked["name"] is not None:
        return _named(asked["name"], indexes, place)
    if not indexes:
        raise PgvecError(NO_SUCH_OBJECT, f"an index on {place} does not exist", "Make one with pgvec.create_index.")
    record = indexes[0] if len(indexes) == 1 else default_named(indexes, asked["column"])
    if record is None:
        raise PgvecError(AMBIGUOUS, f"{place} has the indexes {names}; expected one", "Name the one that you mean.")
    return record


def _named(name: str, indexes: list[IndexRecord], place: str) -> IndexRecord:
    """Returns the one of a column's indexes that has this name, or raises."""
    for record in indexes:
        if record.name == name:
            return record
    hint = "The view pgvec.indexes lists each index with its table and column."
    if registry.records("i.name = $1", "text", name):
        raise PgvecError(WRONG_OBJECT_TYPE, f"index {name} is not on {place}", hint)
    raise PgvecError(NO_SUCH_OBJECT, f"index {name} does not exist on {place}", hint)
