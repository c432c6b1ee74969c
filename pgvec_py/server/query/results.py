"""Packs hits in the form that the searching functions return: see the type pgvec._hits."""

from __future__ import annotations

from struct import Struct, pack

from pgvec_py.core.vectors import FLOAT8, INT8, PADDING, unpacked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from array import array

    from pgvec_py.runtime.types import Key
    from pgvec_py.server.catalog.table import Table
    from pgvec_py.server.filters.protocols import Hits

    Keys = list[Key] | list[int] | list[str] | array[int]
    Numbers = Keys | list[float] | array[float] | memoryview[int] | memoryview[float]
    KeyFields = tuple[bytes | None, list[Key] | None]  # packed integers, or else texts
    PackedHits = tuple[bytes | bytearray, bytes | bytearray | None, list[Key] | None]  # a pgvec._hits

_header = Struct("5i").pack
_CODES = {INT8: "q", FLOAT8: "d"}


def packed(values: Numbers, element: int = INT8) -> bytes:
    """Makes a pgvec._packed from a list or a buffer."""
    body = pack(f"{len(values)}{_CODES[element]}", *values) if isinstance(values, list) else values
    return b"".join((_header(1, 0, element, len(values), 1), body, PADDING))


def keys_as_asked(table: Table, key_type: str | None, keys: Keys) -> KeyFields:
    """Puts the keys in a result's field for integers or in its field for texts."""
    if table.key_kind.is_text or key_type == "text":
        return None, list(keys)
    return packed(keys), None


def hits(table: Table, key_type: str | None, keys: Keys, distances: Numbers) -> PackedHits:
    return packed(distances, FLOAT8), *keys_as_asked(table, key_type, keys)


def pairs(
    table: Table, key_type: str | None, sources: KeyFields, ranks: Numbers, keys: Keys, distances: Numbers
) -> tuple[object, ...]:
    """Makes a pgvec._pairs. `sources` comes from `keys_as_asked`."""
    return sources[0], packed(ranks), *hits(table, key_type, keys, distances), sources[1]


def read(result: PackedHits) -> Hits:
    """Unpacks the keys and distances of a pgvec._hits."""
    distances, ids, keys = result
    if ids is not None:
        keys = [*unpacked(ids, "q")]
    return keys or [], [*unpacked(distances, "d")]
