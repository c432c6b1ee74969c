"""Chooses who flushes in a test's database, and waits for the worker."""

import pytest

from tests.helpers.brute_force import status
from tests.helpers.sites import one, until


def turn_worker_off(db):
    """Holds for this connection and later ones. Small writes then stay pending, and large ones flush themselves."""
    db.execute(f"ALTER DATABASE {db.info.dbname} SET pgvec.max_workers = 0; SET pgvec.max_workers = 0")


def turn_worker_on(db):
    db.execute(f"ALTER DATABASE {db.info.dbname} RESET pgvec.max_workers; SET pgvec.max_workers = 2")


def _first_connection(request):
    return request.getfixturevalue("site").db if "site" in request.fixturenames else request.getfixturevalue("db")


@pytest.fixture
def no_worker(request):
    """Turns the worker off in the database of `site` or `db`, for a test that a flush in mid-course would spoil."""
    turn_worker_off(_first_connection(request))


@pytest.fixture(params=["worker", "writers"])
def each_flusher(request):
    """Runs a test with the worker, and again with writers that have to flush for themselves."""
    if request.param == "writers":
        turn_worker_off(_first_connection(request))


def wait_for_flush(db, index="idx", below=1):
    """Waits until fewer than so many rows are pending."""
    until(lambda: status(db, index)["pending"] < below)


def stray_files(site):
    """The cache files that belong to no segment, and to none of its layers."""
    layers = "SELECT json_array_elements(layers::json) ->> 'id' FROM pgvec._segments"
    known = one(site.db, f"SELECT ARRAY(SELECT id::text FROM pgvec._segments UNION {layers})")
    return {path for path in site.cache_files() if path.name[:36] not in known}
