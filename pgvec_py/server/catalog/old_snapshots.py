"""Keeps a transaction whose snapshot is out of date from harming an index.

DDL acts on a table as it is now, while pgvec's queries on the catalogs see it as the transaction's snapshot has it.
Under REPEATABLE READ and SERIALIZABLE the two may differ, and pgvec would then judge a table that is no longer there.
"""

from __future__ import annotations

from pgvec_py.core.errors import SERIALIZATION_FAILURE, PgvecError
from pgvec_py.server.catalog import registry
from pgvec_py.server.pg import backend, spi

# The versions of all the catalog rows that pgvec reads of some tables, their parents and their partitions.
_VERSIONS = """
    WITH RECURSIVE
        given(rel) AS (
            SELECT unnest($1)
            UNION SELECT tgrelid FROM pg_trigger WHERE $1 IS NULL AND tgfoid = 'pgvec._upkeep'::regproc
        ),
        below(rel) AS (TABLE given UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = rel),
        above(rel) AS (TABLE given UNION SELECT inhparent FROM pg_inherits JOIN above ON inhrelid = rel),
        family(rel) AS (TABLE below UNION TABLE above)
    SELECT 'trigger' AS kind, concat(t.oid, '/', t.xmin) AS version
    FROM family JOIN pg_trigger t ON tgrelid = rel AND tgfoid = 'pgvec._upkeep'::regproc
    UNION SELECT 'table', concat(rel, '/', c.xmin) FROM family JOIN pg_class c ON c.oid = rel
    UNION SELECT 'column', concat(rel, '/', attnum, '/', a.xmin) FROM family JOIN pg_attribute a ON attrelid = rel
    UNION SELECT 'key', concat(indexrelid, '/', i.xmin) FROM family JOIN pg_index i ON indrelid = rel AND indisprimary
    UNION SELECT 'namesake', concat(c.oid, '/', c.relnamespace)
    FROM family JOIN pgvec._indexes own ON own.rel = family.rel::regclass
        JOIN pgvec._indexes other ON other.name = own.name JOIN pg_class c ON c.oid = other.rel
"""


def require_current(rels: list[int]) -> None:
    """Raises if any of these tables is indexed, and has been altered by a commit that the snapshot does not see."""
    if backend.isolation() > backend.READ_COMMITTED:
        spi.read("SELECT pgvec._require_current_snapshot($1)", "oid[]", rels)


def compare(rels: list[str] | None) -> None:
    """Does the work of `require_current`, as a STABLE function must. None stands for all indexed tables."""
    seen = _versions(rels)
    with backend.LatestSnapshot():
        latest = _versions(rels)
    if seen != latest and any(kind == "trigger" for kind, _ in seen | latest):
        raise PgvecError(
            SERIALIZATION_FAILURE,
            "a table was indexed, or an indexed one altered, after this transaction began",
            "Retry the transaction.",
        )


def latest_length(index_id: int) -> int | None:
    """Returns the length that a vector written now must have, or None if the index is not registered."""
    with backend.LatestSnapshot():
        record = registry.by_id(index_id)
    return record.dims if record else None


def _versions(rels: list[str] | None) -> set[tuple[str, str]]:
    return {(row["kind"], row["version"]) for row in spi.read(_VERSIONS, "oid[]", rels)}
