"""All that the server does differently for an index of vectors and one of text. A `Table` has one of these."""

from __future__ import annotations

from pgvec_py.core import vectors
from pgvec_py.core.errors import BAD_PARAMETER, WRONG_TYPE, PgvecError
from pgvec_py.core.methods import TEXT_METHODS
from pgvec_py.runtime.keys import KeyKind
from pgvec_py.runtime.pending import Pending
from pgvec_py.runtime.search import Searcher
from pgvec_py.server.pg import spi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pgvec_py.core.options import Spec
    from pgvec_py.server.catalog.table import Table

ARRAYS = ("real[]", "double precision[]")
PGVECTOR_TYPES = ("vector", "halfvec")


class Vectors:
    def settle(self, table: Table, spec: Spec) -> dict[str, Any]:
        """Checks the column, and returns what a new index's definition has beyond its spec."""
        column = table.column
        if column["type"] not in ARRAYS and column["type_name"] not in PGVECTOR_TYPES:
            raise PgvecError(
                WRONG_TYPE,
                f"column {column['name']} has type {column['type']};"
                " expected real[], double precision[], vector or halfvec",
                "A text column takes method => 'bm25'.",
            )
        declared = max(0, column["modifier"])
        if declared and spec.dims and declared != spec.dims:
            raise PgvecError(BAD_PARAMETER, f"dims is {spec.dims}; column {column['name']} is declared with {declared}")
        return {"dims": spec.dims or declared}

    def first_length(self, table: Table) -> int:
        """Of the table's first vector; 0 if there is none."""
        first = table.first()
        return vectors.check(first[1], None, table.describe(first[0])) if first else 0

    def _array(self, table: Table, row: str) -> str:
        array = "double precision[]" if table.column["type"] == ARRAYS[1] else "real[]"
        return f"{row}.{spi.quote(table.column['name'])}::{array}"

    def datum(self, table: Table, row: str) -> str:
        """SQL for the indexed column as the bytes that kernels take."""
        return f"pgvec._raw({self._array(table, row)})"

    def compared(self, table: Table, row: str) -> str:
        """SQL for a value that differs between two rows if their datums do."""
        return self.datum(table, row)

    def checked(self, table: Table, key: str, definition: dict[str, Any]) -> str:
        """SQL for a trigger that gives `key`, unless the row NEW must be refused."""
        arguments = f"{self._array(table, 'NEW')}, NEW.tableoid, {definition['tag']}, {definition['dims']}"
        return f"pgvec._checked({key}, {arguments})"

    def pending(self, spec: Spec, key_kind: KeyKind) -> Pending:
        return Pending(spec, key_kind)

    def searcher(self, spec: Spec, key_kind: KeyKind) -> Searcher:
        return Searcher(spec.metric, spec.dims, key_kind)

    def batch(self, table: Table, spec: Spec, keys: list[Any], datums: list[bytes]) -> Any:
        """Rows of the table, for `check` to compare with the segments."""
        from pgvec_py.server.admin.verification import VectorBatch

        return VectorBatch(table, spec, keys, datums)


def kind_of(rel: int, definition: dict[str, Any]) -> Any:
    if definition["method"] in TEXT_METHODS:
        from pgvec_py.server.catalog.texts import Texts

        return Texts(rel, definition)
    return Vectors()
