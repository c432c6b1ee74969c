"""Writes SQL as a string inside SQL, since pgvec's functions take names and conditions as text."""

import secrets
from typing import NamedTuple

from sqlalchemy import Table
from sqlalchemy.sql.compiler import IdentifierPreparer

from pgvec_py.sqlalchemy import internals

# schema_translate_map puts its names in after compiling, when nothing can be escaped any more. A quote that
# nobody can guess is safe whatever they hold.
_QUOTE = f"$q{secrets.token_hex(8)}"


def literal(rendered: str) -> str:
    """Return a string constant that holds `rendered`, in which the compiler has already escaped percent signs."""
    if "__[SCHEMA_" not in rendered and "\\" not in rendered:
        return "'" + rendered.replace("'", "''") + "'"
    quote = f"{_QUOTE}_{rendered.count(_QUOTE)}$"  # a search inside a filter has a quote of its own
    return quote + rendered + quote


def text_literal(preparer: IdentifierPreparer, text: str) -> str:
    """Return a string constant that holds `text`, which has not been through the compiler."""
    return literal(text.replace("%", "%%") if internals.doubles_percents(preparer) else text)


def index_literal(preparer: IdentifierPreparer, table: Table, name: str) -> str:
    """Render an index's name, with the schema of its table."""
    schema = preparer.schema_for_object(table)
    return literal((preparer.quote_schema(schema) + "." if schema else "") + preparer.quote(name))


class IndexReference(NamedTuple):
    """Refers to the index on a column. The server finds it by the column, and checks its name if one is given."""

    column: str
    name: str | None

    def render(self, preparer: IdentifierPreparer, table: Table) -> str:
        place = f"{preparer.format_table(table)}({preparer.quote(self.column)})"
        return literal(place if self.name is None else f"{preparer.quote(self.name)} ON {place}")
