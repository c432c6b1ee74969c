"""Servers that a benchmark may crash, or needs several of."""

import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import harness
from pgvec_py.deploy import embedded
from pgvec_py.deploy.cluster import Cluster


@contextmanager
def scratch_server(*, on_loopback: bool = False) -> Iterator[Cluster]:
    """An empty server with the extension, which is deleted afterwards."""
    settings = {**harness.SETTINGS, "shared_buffers": "1GB", "max_wal_size": "2GB"}
    if on_loopback:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            settings |= {"listen_addresses": "127.0.0.1", "port": listener.getsockname()[1]}
    with tempfile.TemporaryDirectory(prefix="pgvec-benchmark-") as name:
        Path(name).chmod(0o755)
        cluster = embedded.start(Path(name, "server"), pgvector=True, settings=settings)
        try:
            yield cluster
        finally:
            cluster.stop("immediate")
