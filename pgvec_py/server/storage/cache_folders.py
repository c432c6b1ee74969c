"""Removes the cache folders of indexes and databases that are gone."""

from __future__ import annotations

import shutil
import time
from contextlib import suppress
from pathlib import Path

from pgvec_py.server.catalog import registry
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.storage import progress

MERGES = f"{registry.CACHE}/{backend.DATABASE}/{registry.UNCOPIED}merges"  # the worker's, until they are stored
CHECK_SECONDS = 60  # between looks: trades their queries against how long dead files take up the disk


def remove_unused_now_and_then() -> None:
    """Calls `remove_unused` at most every CHECK_SECONDS, by the time of the database's folder.

    Nothing else tells a standby of a dropped index, or any server of a dropped database.
    """
    folder = Path(registry.CACHE, str(backend.DATABASE))
    with suppress(FileNotFoundError):
        if abs(time.time() - folder.stat().st_mtime) > CHECK_SECONDS and remove_unused():
            folder.touch()


def remove_unused() -> bool:
    """Removes the folders of dropped databases, and of indexes that were dropped or never committed.

    Returns whether it could look. It also removes the progress files of backends that died.
    """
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
