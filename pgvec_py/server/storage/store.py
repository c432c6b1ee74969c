"""Loads and saves segments, which live in pgvec's tables and are searched through their copies in cache files."""

from __future__ import annotations

import os

from pgvec_py.core import jsontext
from pgvec_py.core.errors import CORRUPTED, PgvecError
from pgvec_py.runtime.files import CacheFile, FileWriter
from pgvec_py.runtime.segment import Segment, Selection
from pgvec_py.server.pg import spi
from pgvec_py.server.storage import chunks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from pgvec_py.runtime.types import SegmentHeader
    from pgvec_py.server.catalog.registry import IndexRecord

WAIT_SECONDS = 0.01  # between looks at a file that another backend is writing, and for a cancel
REBUILD = "Run pgvec.optimize(index, rebuild => true)."


class StoredSegment(Segment):
    """A segment mapped from its cache file, which is written first if it is missing.

    One that is not `in_tables` is the result of a merge, and has only its file so far.
    """

    def __init__(self, folder: str, header_text: str, *, in_tables: bool = True) -> None:
        header = jsontext.loads(header_text)
        self.id: str = header["id"]
        self.header_text = header_text
        self.file = CacheFile(folder, header)
        self.in_tables = in_tables
        data = self.file.open()
        if data is None and not in_tables:
            raise FileNotFoundError(self.file.path)
        self.data = data or _write_file(folder, header, self.file)
        super().__init__(header, self.data)


def stored_segments(selections: Iterable[Selection]) -> list[StoredSegment]:
    """Returns the segments of those selections that are not of pending rows."""
    return [selection.segment for selection in selections if isinstance(selection.segment, StoredSegment)]


def segment_of(selection: Selection) -> StoredSegment:
    """Returns the segment of a selection that `load` or a merge gave."""
    assert isinstance(selection.segment, StoredSegment)
    return selection.segment


def has_finger(header: SegmentHeader) -> bool:
    """Tells whether a segment's graph has the tables of FINGER."""
    return "records" in header["arrays"]


def _write_file(folder: str, header: SegmentHeader, file: CacheFile) -> memoryview:
    """Copies a segment from its chunks to its cache file, and returns it mapped."""
    # Not at the top, where every first search would wait for them: the file is nearly always there.
    import fcntl
    import time

    from pgvec_py.server.storage import cache_folders

    cache_folders.remove_unused_now_and_then()  # on a standby, nothing else would
    with FileWriter(folder) as writer:
        # After a failover every backend misses at once: one writes, and the others wait for it.
        lock = os.open(folder, os.O_RDONLY)
        try:
            while (data := file.open()) is None:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    time.sleep(WAIT_SECONDS)
                    spi.allow_cancel()
                    continue
                if (data := file.open()) is not None:
                    break
                for chunk in chunks.read(header):
                    writer.append(chunk)
                if (writer.size, writer.checksum) != (header["size"], header["checksum"]):
                    raise PgvecError(CORRUPTED, f"segment {header['id']} does not match its checksum", REBUILD)
                writer.publish(file)
                return file.open() or writer.view()
        finally:
            os.close(lock)
    return data


def load(record: IndexRecord, known: Iterable[StoredSegment] = ()) -> list[Selection]:
    """Returns the live rows of each segment, largest first. Segments in `known` are not mapped again."""
    mapped = {segment.header_text: segment for segment in known if segment.in_tables and segment.file.intact()}
    sql = "SELECT header, rows, live FROM pgvec._segments WHERE index_id = $1 AND rows > 0 ORDER BY rows DESC, id"
    return [
        Selection(mapped.get(row["header"]) or StoredSegment(record.folder, row["header"]), row["live"], row["rows"])
        for row in spi.read(sql, "int8", record.id)
    ]


def save(record: IndexRecord, header: SegmentHeader, rows: int, live: bytes | bytearray | None = None) -> None:
    """Stores a segment's header, the number of its live rows, and their bits unless all are live."""
    sql = """INSERT INTO pgvec._segments VALUES ($1, $2, $3, $4, $5)
        ON CONFLICT (id) DO UPDATE SET header = $3, rows = $4, live = $5"""
    spi.write(
        sql, "uuid int8 text int4 bytea", header["id"], record.id, jsontext.dumps(header), rows, live and bytes(live)
    )


def delete(segment_ids: list[str]) -> None:
    sql = """WITH gone AS (DELETE FROM pgvec._segments WHERE id = ANY ($1))
        DELETE FROM pgvec._chunks WHERE segment = ANY ($1)"""
    if segment_ids:
        spi.write(sql, "uuid[]", segment_ids)


def retire(segment_id: str, budget: int) -> None:
    """Takes a segment out of use, and deletes about `budget` bytes of it. A later call goes on from there."""
    sql = """DELETE FROM pgvec._chunks WHERE segment = $1
        AND number > (SELECT max(number) FROM pgvec._chunks WHERE segment = $1) - $2"""
    count = budget // chunks.CHUNK + 1
    if spi.write(sql, "uuid int8", segment_id, count).count < count:
        delete([segment_id])
    else:
        spi.write("UPDATE pgvec._segments SET rows = 0, live = NULL WHERE id = $1 AND rows > 0", "uuid", segment_id)


def lacks_rules(index_id: int) -> bool:
    """Tells whether a segment still has the calibration of version 0.1.0, which searches cannot follow."""
    return bool(
        len(spi.read("SELECT FROM pgvec._segments WHERE index_id = $1 AND header::jsonb ? 'curve'", "int8", index_id))
    )


def segment_ids(index_id: int) -> list[str]:
    return [row["id"] for row in spi.read("SELECT id::text FROM pgvec._segments WHERE index_id = $1", "int8", index_id)]


def remove_old_files(record: IndexRecord, selections: list[Selection]) -> None:
    """Removes the cache files that a committed version has left behind. A later version's files are younger than it."""
    in_use = {segment.file.path for segment in stored_segments(selections)}
    try:
        for file in list(os.scandir(record.folder)):
            if file.name.startswith("."):  # how NFS keeps a deleted file that is still open
                continue
            if file.path not in in_use and file.is_file() and file.stat().st_ctime < record.written:
                os.unlink(file.path)
    except FileNotFoundError:  # no files yet, or another backend is removing them
        pass
