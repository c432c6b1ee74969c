"""Counts pgvec's file descriptors in PostgreSQL's budget, `max_files_per_process`."""

import ctypes

# A build's two files and its progress, the file for COPY, and a cache file being written with its lock and its copy.
MOST_OPEN = 7


def reserve(count: int = MOST_OPEN) -> None:
    """Has PostgreSQL keep so many fewer of its own files open, for the life of the backend. It raises no error."""
    reserve_one = ctypes.PyDLL(None).ReserveExternalFD
    for _ in range(count):
        reserve_one()
