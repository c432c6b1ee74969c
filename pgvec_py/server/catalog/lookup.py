"""Finds the index that a user names."""

from __future__ import annotations

from pgvec_py.core.errors import NO_SUCH_OBJECT, NULL_NOT_ALLOWED, PgvecError
from pgvec_py.server.catalog import registry
from pgvec_py.server.catalog.registry import IndexRecord


def find(name: str | None) -> IndexRecord:
    """Finds an index by its column, as in `table(column)`, or by its name. Raises if there is none."""
    if name is None:
        raise PgvecError(NULL_NOT_ALLOWED, "index is NULL; expected the name of an index")
    record = None
    if name.rstrip().endswith(")"):
        # Not at the top, where every connection's first search would wait for it.
        from pgvec_py.server.catalog import by_column

        record = by_column.find(name)
    record = record or registry.look_up(name)
    if record is None:
        raise PgvecError(NO_SUCH_OBJECT, f"index {name!r:.200} does not exist", "The view pgvec.indexes lists them.")
    return record


def find_owned(name: str | None) -> IndexRecord:
    """Finds an index for its table's owner. It locks the table, before any row of pgvec's, as DDL does."""
    record = find(name)
    registry.require_owner(record.table.owner, record.table.name)
    record.table.lock()
    return find(name)
