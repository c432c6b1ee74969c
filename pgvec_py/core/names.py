"""The names of indexes and vectorizers."""

from pgvec_py.core.errors import BAD_PARAMETER, PgvecError

MAX_NAME_BYTES = 63  # PostgreSQL's limit
INDEX_SUFFIX = "_pgvec"


def default_index_name(table: str, column: str) -> str:
    return f"{table}_{column}".encode()[: MAX_NAME_BYTES - len(INDEX_SUFFIX)].decode(errors="ignore") + INDEX_SUFFIX


def check_name(name: str, suffix: str = "") -> None:
    """`suffix` will be added to it."""
    size, most = len(name.encode()), MAX_NAME_BYTES - len(suffix)
    if not 0 < size <= most:
        raise PgvecError(BAD_PARAMETER, f"name {name!r:.80} has {size} bytes; expected 1 to {most}")
