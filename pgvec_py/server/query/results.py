"""Hits in the form that the searching functions return: see pgvec._hits."""

from __future__ import annotations

from struct import Struct

from pgvec_py.core.vectors import FLOAT8, INT8, PADDING, unpacked
from pgvec_py.runtime.memory import numbers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pgvec_py.server.catalog.table import Table

_header = Struct("5i").pack


def packed(values: Any, element: int = INT8) -> bytes:
    """A pgvec._packed, from a list or a buffer."""
    if type(values) is list:
        values = numbers(values, "q" if element == INT8 else "d")
    return b"".join((_header(1, 0, element, len(values), 1), values, PADDING))


def keys_as_asked(table: Table, key_type: str | None, keys: Any) -> tuple[bytes | None, list[Any] | None]:
    """The keys in the field for integers or in the field for texts."""
    return (None, list(keys)) if table.key_kind.is_text or key_type == "text" else (packed(keys), None)


def hits(table: Table, key_type: str | None, keys: Any, distances: Any) -> tuple[Any, ...]:
    return packed(distances, FLOAT8), *keys_as_asked(table, key_type, keys)


def pairs(table: Table, key_type: str | None, sources: Any, ranks: Any, keys: Any, distances: Any) -> tuple[Any, ...]:
    """A pgvec._pairs. `sources` is in its two fields already."""
    return sources[0], packed(ranks), *hits(table, key_type, keys, distances), sources[1]


def read(result: tuple[Any, ...]) -> tuple[list[Any], list[Any]]:
    """The keys and distances of a pgvec._hits."""
    distances, ids, keys = result
    return keys if ids is None else unpacked(ids, "q").tolist(), unpacked(distances, "d").tolist()
