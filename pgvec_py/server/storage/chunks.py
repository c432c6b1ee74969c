"""A segment's bytes as rows of pgvec._chunks, a batch at a time."""

from __future__ import annotations

import os
from struct import Struct

from pgvec_py.core.vectors import COPY_HEADER
from pgvec_py.runtime.memory import memory_file
from pgvec_py.server.pg import spi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

CHUNK = 8112  # with its row's header and key, one page
BATCH = 128 * CHUNK

_row_start = Struct(">h i16s ii i").pack  # the number of fields, and then each with its size before it
_stream = 0  # the descriptor of the file that COPY reads


def read(header: dict[str, Any]) -> Iterator[bytes]:
    sql = """SELECT string_agg(data, '') FROM (
        SELECT data FROM pgvec._chunks WHERE segment = $1 AND number >= $2 AND number < $3 ORDER BY number) c"""
    for start in range(0, header["size"], BATCH):
        yield spi.value(spi.read(sql, "uuid int4 int4", header["id"], start // CHUNK, (start + BATCH) // CHUNK)) or b""


def stored_bytes(segment_id: str) -> int:
    sql = "SELECT coalesce(max(number) + 1, 0) FROM pgvec._chunks WHERE segment = $1"
    return spi.value(spi.read(sql, "uuid", segment_id)) * CHUNK


def write(segment_id: str, source: Callable[[int, int], Any], start: int) -> int:
    """Stores source(start, BATCH), where `start` is a multiple of BATCH, and returns where the next batch starts.

    COPY takes half the time of INSERT, which grows a table page by page and writes zeros to each first.
    """
    global _stream
    _stream = _stream or memory_file()
    data, name, parts = memoryview(source(start, BATCH)), bytes.fromhex(segment_id.replace("-", "")), [COPY_HEADER]
    for offset in range(0, len(data), CHUNK):
        chunk = data[offset : offset + CHUNK]
        parts += _row_start(3, len(name), name, 4, (start + offset) // CHUNK, len(chunk)), chunk  # type: ignore[arg-type]
    size = sum(map(len, parts))
    os.ftruncate(_stream, size)
    if os.pwritev(_stream, parts, 0) < size:
        raise MemoryError
    spi.write(f"COPY pgvec._chunks FROM '/proc/self/fd/{_stream}' (FORMAT binary)")
    return start + BATCH
