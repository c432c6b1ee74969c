"""Removes what is left of indexes and databases that are gone."""

from __future__ import annotations

import shutil
import time
from contextlib import suppress
from pathlib import Path

from pgvec_py.server.catalog import registry
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.storage import changelog, progress, store

SWEEP_SECONDS = 60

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
    unread = spi.value(spi.write("DELETE FROM pgvec._indexes WHERE id = $1 RETURNING unread", "int8", index_id))
    store.delete(store.segment_ids(index_id))
    changelog.clear(index_id, unread or changelog.EVERYTHING)
    shutil.rmtree(registry.cache_folder(index_id), ignore_errors=True)


def sweep() -> None:
    """Also deletes what a drop left because its snapshot did not see it, and keys that were logged for no index."""
    _sweep_files()
    sql = "SELECT pg_try_advisory_xact_lock(hashtextextended('pgvec sweep', 0))"
    if backend.isolation() == backend.READ_COMMITTED:
        orphans = spi.read(_ORPHANS)
        for row in orphans if len(orphans) and spi.value(spi.read(sql)) else ():
            forget(row["id"])


def sweep_files_now_and_then() -> None:
    """Nothing tells a standby of a dropped index, or any server of a dropped database. A folder's time is the clock."""
    folder = Path(registry.CACHE, str(backend.DATABASE))
    with suppress(FileNotFoundError):
        if abs(time.time() - folder.stat().st_mtime) > SWEEP_SECONDS and _sweep_files():
            folder.touch()


def _sweep_files() -> bool:
    """Removes the cache folders of dropped databases, and of indexes that were dropped or never committed."""
    if backend.isolation() != backend.READ_COMMITTED:  # an older snapshot would miss new ones
        return False
    # Listed first, so that a folder made meanwhile is not judged by an earlier look at the catalogs.
    databases = list(Path(registry.CACHE).glob("[0-9]*"))
    indexes = list(Path(registry.CACHE, str(backend.DATABASE)).glob("*[0-9]"))
    known = {str(row["oid"]) for row in spi.read("SELECT oid FROM pg_database")}
    gone = [folder for folder in databases if folder.name not in known]
    in_use = {Path(registry.cache_folder(row["id"])) for row in spi.read("SELECT id FROM pgvec._indexes")}
    sql = """SELECT FROM pg_locks WHERE relation = ($1 >> 31)::oid AND pid <> pg_backend_pid()
        AND mode IN ('ShareRowExclusiveLock', 'AccessExclusiveLock')
        UNION ALL SELECT FROM pgvec._indexes WHERE id = $1"""
    for folder in set(indexes) - in_use:
        index_id = folder.name.partition(registry.UNCOPIED)[2]
        if not index_id or not len(spi.read(sql, "int8", index_id)):
            gone.append(folder)
    for folder in gone:
        shutil.rmtree(folder, ignore_errors=True)
    progress.report()
    return True
