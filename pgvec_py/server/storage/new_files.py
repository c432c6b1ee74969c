"""Removes the cache files of a build whose statement fails, wherever in pgvec's code that happens.

The files of a transaction that is rolled back later stay until the next sweep; see `store.sweep`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_open_blocks: list[list[Path]] = []  # for each `discarded_on_failure` that is running, the segments begun in it


def register(folder: str, segment_id: str) -> None:
    """Notes a segment whose file is about to be written."""
    for segments in _open_blocks:
        segments.append(Path(folder, segment_id))


@contextmanager
def discarded_on_failure() -> Iterator[None]:
    """Wraps an entry point that builds segments. An exception that leaves it rolls all of them back."""
    _open_blocks.append([])
    try:
        yield
    except BaseException:
        for segment in _open_blocks[-1]:
            for file in segment.parent.glob(f"{segment.name}*"):
                file.unlink(missing_ok=True)
        raise
    finally:
        _open_blocks.pop()
