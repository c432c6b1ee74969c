"""The names of indexes and vectorizers."""

from collections.abc import Iterator
from itertools import count
from zlib import crc32

from pgvec_py.core.errors import BAD_PARAMETER, PgvecError

MAX_NAME_BYTES = 63  # PostgreSQL's limit
INDEX_SUFFIX = "_pgvec"


def usual_index_name(table: str, column: str) -> str:
    """Returns the name of an index that was given none, where that name fits and is free."""
    return f"{table}_{column}{INDEX_SUFFIX}"


def default_index_names(table: str, column: str) -> Iterator[str]:
    """Yields the names to try, in order, for an index that was given none. All but the usual one hold a hash."""
    usual = usual_index_name(table, column)
    if len(usual.encode()) <= MAX_NAME_BYTES:
        yield usual
    for attempt in count():
        digest = crc32(repr((table, column, attempt)).encode())
        ending = f"_{digest:08x}{INDEX_SUFFIX}"
        start = f"{table}_{column}".encode()[: MAX_NAME_BYTES - len(ending)]
        yield start.decode(errors="ignore") + ending


def check_name(name: str, suffix: str = "") -> None:
    """Refuses a name that is empty, or too long for PostgreSQL once `suffix` is added to it."""
    size = len(name.encode())
    most = MAX_NAME_BYTES - len(suffix)
    if not 0 < size <= most:
        raise PgvecError(BAD_PARAMETER, f"name {name!r:.80} has {size} bytes; expected 1 to {most}")
