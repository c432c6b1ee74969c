"""Removes what is left of indexes and databases that are gone."""

from __future__ import annotations

import shutil

from pgvec_py.server.catalog import registry
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.storage import cache_folders, changelog, inventory, log_position

# Steps from one index's rows to the next's, so the time does not depend on how many rows they have.
_ORPHANS = """
    WITH RECURSIVE found (id) AS (
        SELECT min(index_id) FROM pgvec._changes
        UNION ALL SELECT (SELECT min(index_id) FROM pgvec._changes WHERE index_id > f.id)
        FROM found f WHERE f.id IS NOT NULL
    ) SELECT id FROM found f WHERE id IS NOT NULL AND NOT EXISTS (SELECT FROM pgvec._indexes i WHERE i.id = f.id)
    UNION SELECT id FROM pgvec._indexes i WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = i.rel)
"""


def forget(index_id: int) -> None:
    """Deletes all that is stored for an index on one table. A rollback needs no file back."""
    position = spi.write("DELETE FROM pgvec._indexes WHERE id = $1 RETURNING unread", "int8", index_id).value
    inventory.delete(inventory.segment_ids(index_id))
    changelog.clear(index_id, position or log_position.EVERYTHING)
    shutil.rmtree(registry.cache_folder(index_id), ignore_errors=True)


def collect() -> None:
    """Removes unused cache folders, what a drop left because its snapshot did not see it, and keys of no index."""
    cache_folders.remove_unused()
    if backend.isolation() != backend.READ_COMMITTED:
        return
    orphans = spi.read(_ORPHANS)
    if len(orphans) and spi.value(spi.read("SELECT pg_try_advisory_xact_lock(hashtextextended('pgvec sweep', 0))")):
        for row in orphans:
            forget(row["id"])
