"""The two kinds of primary key, integer and text, and the forms in which keys travel.

A block is many keys as bytes: int64 values, or UTF-8 texts that each end in a zero byte. A handle is one key as a
kernel holds it: the integer itself, or the address of the text inside a block, which must outlive the handle.
"""

from __future__ import annotations

from ctypes import string_at
from struct import pack

from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate, locate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from pgvec_py.runtime.types import Key


class KeyKind:
    """Converts the keys of one table between Python values, blocks and handles."""

    is_text: bool

    def to_block(self, keys: Collection[Key]) -> bytes:
        raise NotImplementedError

    def handles(self, block: bytes) -> memoryview:
        raise NotImplementedError

    def from_handles(self, handles: memoryview) -> list[int] | list[str]:
        raise NotImplementedError


class IntegerKeys(KeyKind):
    """The keys of a table whose primary key is one integer column."""

    is_text = False

    def to_block(self, keys: Collection[Key]) -> bytes:
        return pack(f"{len(keys)}q", *keys)

    def handles(self, block: bytes) -> memoryview:
        return memoryview(block).cast("q")

    def from_handles(self, handles: memoryview) -> list[int] | list[str]:
        return handles.tolist()


class TextKeys(KeyKind):
    """The keys of any other table, each in its text form."""

    is_text = True

    def to_block(self, keys: Collection[Key]) -> bytes:
        return "".join([f"{key}\0" for key in keys]).encode()

    def handles(self, block: bytes) -> memoryview:
        return text_starts(block, locate(block)[0])

    def from_handles(self, handles: memoryview) -> list[int] | list[str]:
        return [string_at(address).decode() for address in handles.tolist()]


INTEGER_KEYS = IntegerKeys()
TEXT_KEYS = TextKeys()


def key_kind_of(is_text: bool) -> KeyKind:
    return TEXT_KEYS if is_text else INTEGER_KEYS


def text_starts(block: bytes, origin: int = 0) -> memoryview:
    """Finds where each text of a block starts, counted from `origin`."""
    starts = allocate(block.count(0), "q")
    library("rows").split_keys(block, origin, starts)
    return starts
