"""Removes what is left of indexes and databases that are gone."""

from __future__ import annotations

import shutil
from pathlib import Path

from pgvec_py.server import backend, catalog, changelog, spi, store


def forget(index_id: int, unread: str = changelog.EVERYTHING) -> None:
    """Deletes all that is stored for an index on one table, but its registry row. A rollback needs no file back."""
    store.delete(store.segment_ids(index_id))
    changelog.clear(index_id, unread)
    shutil.rmtree(Path(catalog.CACHE, str(backend.DATABASE), str(index_id)), ignore_errors=True)


def sweep() -> None:
    """Removes the cache folders of dropped databases, and of indexes whose creation was rolled back or crashed."""
    databases = {str(row["oid"]) for row in spi.read("SELECT oid FROM pg_database")}
    current = backend.isolation() == backend.READ_COMMITTED  # an older snapshot would miss new ones
    gone = [folder for folder in Path(catalog.CACHE).glob("[0-9]*") if folder.name not in databases]
    sql = """SELECT FROM pgvec._indexes WHERE id = $1 UNION ALL
        SELECT FROM pg_locks WHERE relation = ($1 >> 31)::oid AND mode = 'ShareRowExclusiveLock'
            AND pid <> pg_backend_pid()"""
    known = {str(row["id"]) for row in spi.read("SELECT id FROM pgvec._indexes")}
    for folder in Path(catalog.CACHE, str(backend.DATABASE)).glob("[0-9]*"):
        if folder.name not in known and not len(spi.read(sql, "int8", folder.name)):
            gone.append(folder)
    for folder in gone if current else ():
        shutil.rmtree(folder, ignore_errors=True)
