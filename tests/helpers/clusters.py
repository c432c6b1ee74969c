"""Throwaway PostgreSQL clusters."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from pgvec_py.deploy.cluster import Cluster

SETTINGS = {
    "fsync": "off",
    "full_page_writes": "off",
    "shared_buffers": "256MB",
    "maintenance_work_mem": "256MB",
    "max_prepared_transactions": 20,
    "wal_level": "logical",
}


@contextmanager
def open_folder():
    """A temporary folder that the server's account can enter, which under root `tmp_path` is not."""
    with tempfile.TemporaryDirectory(prefix="pgvec-test-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@contextmanager
def running(installation, standby_of=None, **settings):
    with open_folder() as folder:
        cluster = Cluster(installation, folder / "data", {**SETTINGS, **settings})
        cluster.create(standby_of=standby_of)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop("immediate")
