"""Removes the cache files of a build whose statement fails, wherever in pgvec's code that happens.

The files of a transaction that is rolled back later stay until the worker finds them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pgvec_py.server import session
from pgvec_py.server.pg import guard


def register(folder: str, segment_id: str) -> None:
    """Notes a segment whose file is about to be written."""
    for segments in session.new_segments:
        segments.append(Path(folder, segment_id))


@contextmanager
def discarded_on_failure() -> Iterator[None]:
    """Wraps an entry point that builds segments. An exception that leaves it rolls all of them back."""
    session.new_segments.append([])
    try:
        with guard.subtransaction():
            yield
    except BaseException:
        for segment in session.new_segments[-1]:
            for file in segment.parent.glob(f"{segment.name}*"):
                file.unlink(missing_ok=True)
        raise
    finally:
        session.new_segments.pop()
