"""Which primary keys an index can hold. Segments keep a key as UTF-8 text, which must stand for it for good."""

from __future__ import annotations

from pgvec_py.core.errors import NOT_SUPPORTED, UNTRANSLATABLE, PgvecError
from pgvec_py.server.catalog import registry
from pgvec_py.server.catalog.table import Table
from pgvec_py.server.pg import backend, spi

# Among a type and those that it is made of, one whose text changes with a setting, a rename or an added attribute.
_UNSTABLE = """
    SELECT format_type(oid, NULL) FROM pgvec._types_within(ARRAY[$1]) part JOIN pg_type ON oid = part
    WHERE typtype = 'c' OR typnamespace = 'pg_catalog'::regnamespace AND (typname = 'money' OR typname ~ '^reg')
"""


def check(table: Table) -> None:
    """Refuses a table whose key would fail later, or come to mean another row."""
    for column in table.key.columns:
        if unstable := spi.value(spi.read(_UNSTABLE, "oid", column.type_id)):
            raise PgvecError(
                NOT_SUPPORTED,
                f"key column {column.name} of {table.name} holds the type {unstable}, whose text can change",
                "Use a key of numbers, text, uuids, dates or the like, in one column or several.",
            )
    table.check_look_up()
    if table.key_kind.is_text and not backend.IN_UTF8:
        if key := table.first_key_where(f"NOT pgvec._fits_utf8({table.key.text('t')})"):
            raise _untranslatable(table, key)


def refuse_written(rel: str, tag: int, key: bytes) -> None:
    """Raises for a key with no UTF-8 form, unless its row is being deleted, rekeyed or left with no value."""
    text = f"convert_from(decode('{key.hex()}', 'hex'), getdatabaseencoding())"
    record = registry.by_id(registry.index_id(int(rel), tag))
    if record is None:  # the index is newer than the snapshot
        raise PgvecError(UNTRANSLATABLE, "the key has no form in UTF-8, which an index needs")
    table = record.table
    if table.first_key_where(table.key.equals("t", text)):
        raise _untranslatable(table, None)


def _untranslatable(table: Table, key: bytes | None) -> PgvecError:
    """Makes the error for a key with no UTF-8 form. Only an owner's shows it: a writer may not read it."""
    encoding = spi.value(spi.read("SELECT getdatabaseencoding()"))
    shown = "" if key is None else f" {key!r:.200}"
    return PgvecError(
        UNTRANSLATABLE, f"a key{shown} of {table.name} has no form in UTF-8; expected {encoding} text that has one"
    )
