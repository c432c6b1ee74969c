"""Reads and writes a segment's bytes as rows of pgvec._chunks, a batch at a time."""

from __future__ import annotations

import os
from struct import Struct

from pgvec_py.core.vectors import COPY_HEADER
from pgvec_py.runtime.memory import memory_file
from pgvec_py.server import session
from pgvec_py.server.pg import spi

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from pgvec_py.runtime.types import SegmentHeader

CHUNK = 8112  # with its row's header and key, one page
BATCH = 128 * CHUNK  # about a megabyte: trades the number of statements against the wait for a cancel

_row_start = Struct(">h i16s ii i").pack  # the number of fields, and then each with its size before it


def read(header: SegmentHeader) -> Iterator[bytes]:
    sql = """SELECT string_agg(data, '') FROM (
        SELECT data FROM pgvec._chunks WHERE segment = $1 AND number >= $2 AND number < $3 ORDER BY number) c"""
    for start in range(0, header["size"], BATCH):
        yield spi.value(spi.read(sql, "uuid int4 int4", header["id"], start // CHUNK, (start + BATCH) // CHUNK)) or b""


def stored_bytes(segment_id: str) -> int:
    """Returns how much of a segment is stored, rounded up to whole chunks."""
    sql = "SELECT coalesce(max(number) + 1, 0) FROM pgvec._chunks WHERE segment = $1"
    return spi.integer(spi.read(sql, "uuid", segment_id)) * CHUNK


def write(segment_id: str, source: Callable[[int, int], bytes | memoryview], start: int) -> int:
    """Stores source(start, BATCH), where `start` is a multiple of BATCH, and returns where the next batch starts.

    COPY takes half the time of INSERT, which grows a table page by page and writes zeros to each first.
    """
    session.copy_file = session.copy_file or memory_file()
    data = memoryview(source(start, BATCH))
    name = bytes.fromhex(segment_id.replace("-", ""))
    parts: list[bytes | memoryview] = [COPY_HEADER]
    for offset in range(0, len(data), CHUNK):
        chunk = data[offset : offset + CHUNK]
        parts += _row_start(3, len(name), name, 4, (start + offset) // CHUNK, len(chunk)), chunk
    size = sum(map(len, parts))
    os.ftruncate(session.copy_file, size)
    if os.pwritev(session.copy_file, parts, 0) < size:
        raise MemoryError
    spi.write(f"COPY pgvec._chunks FROM '/proc/self/fd/{session.copy_file}' (FORMAT binary)")
    return start + BATCH
