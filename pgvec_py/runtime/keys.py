"""Keys travel in blocks of bytes: int64 values, or UTF-8 texts that each end in a zero byte."""

from __future__ import annotations

from ctypes import string_at

from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate, locate, numbers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any


def to_block(keys: Collection[Any], text: bool) -> bytes:
    return "".join([key + "\0" for key in keys]).encode() if text else numbers(keys).obj


def starts(block: bytes, origin: int = 0) -> Any:
    """Where each text of a block starts, counted from `origin`."""
    result = allocate(block.count(0), "q")
    library("rows").split_keys(block, origin, result)
    return result


def handles(block: bytes, text: bool) -> Any:
    """The keys as kernels hold them: an int64 each, which for a text is its address inside `block`."""
    return starts(block, locate(block)[0]) if text else memoryview(block).cast("q")


def from_handles(values: Any, text: bool) -> list[Any]:
    return [string_at(address).decode() for address in values.tolist()] if text else values.tolist()
