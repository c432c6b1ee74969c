"""Chooses the `ColumnKind` of an index, and holds the one for vectors. `text_columns` has the other."""

from __future__ import annotations

from pgvec_py.core import vectors
from pgvec_py.core.errors import BAD_PARAMETER, WRONG_TYPE, PgvecError
from pgvec_py.runtime.keys import KeyKind
from pgvec_py.runtime.pending import Pending
from pgvec_py.runtime.search import Searcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgvec_py.core.options import Spec
    from pgvec_py.server.catalog.definition import Definition
    from pgvec_py.server.catalog.table import ColumnKind, Table

ARRAYS = ("real[]", "double precision[]")
PGVECTOR_TYPES = ("vector", "halfvec")


class VectorColumn:
    """The `ColumnKind` of an index of vectors."""

    def validate_column(self, table: Table, definition: Definition) -> None:
        spec = definition.spec
        column = table.column
        if column.type not in ARRAYS and column.type_name not in PGVECTOR_TYPES:
            raise PgvecError(
                WRONG_TYPE,
                f"column {column.name} has type {column.type}; expected real[], double precision[], vector or halfvec",
                "A text column takes method => 'bm25'.",
            )
        declared = max(0, column.modifier)
        if declared and spec.dims and declared != spec.dims:
            raise PgvecError(BAD_PARAMETER, f"dims is {spec.dims}; column {column.name} is declared with {declared}")
        definition.spec = spec.replace(dims=spec.dims or declared)

    def first_length(self, table: Table) -> int:
        first = table.first()
        return vectors.check(first[1], None, table.describe(first[0])) if first else 0

    def _array(self, table: Table, row: str) -> str:
        array = "double precision[]" if table.column.type == ARRAYS[1] else "real[]"
        return f"{row}.{table.column.quoted}::{array}"

    def datum(self, table: Table, row: str) -> str:
        return f"pgvec._raw({self._array(table, row)})"

    def compared(self, table: Table, row: str) -> str:
        return self.datum(table, row)

    def checked(self, table: Table, key: str, definition: Definition) -> str:
        arguments = f"{self._array(table, 'NEW')}, NEW.tableoid, {definition.tag}, {definition.spec.dims}"
        return f"pgvec._checked({key}, {arguments})"

    def pending(self, spec: Spec, key_kind: KeyKind) -> Pending:
        return Pending(spec, key_kind)

    def searcher(self, spec: Spec, key_kind: KeyKind) -> Searcher:
        return Searcher(spec.metric, spec.dims, key_kind)


def kind_of(rel: int, definition: Definition) -> ColumnKind:
    """Returns the kind of column that an index on this table has."""
    if not definition.spec.of_text:
        return VectorColumn()
    # Not at the top, where every connection's first search of vectors would wait for it.
    from pgvec_py.server.catalog.text_columns import TextColumn

    return TextColumn(rel, definition)
