"""Loads segments, which live in pgvec's tables and are searched through their copies in cache files."""

from __future__ import annotations

import os

from pgvec_py.core import jsontext
from pgvec_py.core.errors import CORRUPTED, REBUILD, PgvecError
from pgvec_py.runtime.files import CacheFile, FileWriter
from pgvec_py.runtime.layers import Layer
from pgvec_py.runtime.segment import Segment, Selection
from pgvec_py.server.pg import spi
from pgvec_py.server.storage import chunks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from pgvec_py.runtime.types import SegmentHeader
    from pgvec_py.server.catalog.registry import IndexRecord

WAIT_SECONDS = 0.01  # between looks at a file that another backend is writing, and for a cancel


class StoredSegment(Segment):
    """A segment mapped from its cache file, which is written first if it is missing."""

    def __init__(self, folder: str, header_text: str) -> None:
        header = jsontext.loads(header_text)
        self.id: str = header["id"]
        self.header_text = header_text
        self.file = CacheFile(folder, header)
        self.data = self.file.open() or _write_file(folder, header, self.file)
        self.is_overdue = False  # for the erasure of its dead rows, when it was last loaded
        self.layers: list[StoredLayer] = []  # likewise
        super().__init__(header, self.data)


class StoredLayer(Layer):
    """A layer of a segment's filter columns, mapped as the segment is."""

    def __init__(self, folder: str, header: SegmentHeader) -> None:
        self.file = CacheFile(folder, header)
        self.data = self.file.open() or _write_file(folder, header, self.file)
        super().__init__(header, self.data)


def stored_segments(selections: Iterable[Selection]) -> list[StoredSegment]:
    """Returns the segments of those selections that are not of pending rows."""
    return [selection.segment for selection in selections if isinstance(selection.segment, StoredSegment)]


def with_layers(selections: Iterable[Selection]) -> list[StoredSegment | StoredLayer]:
    """Returns all that has a cache file."""
    segments = stored_segments(selections)
    return [*segments, *(layer for segment in segments for layer in segment.layers)]


def segment_of(selection: Selection) -> StoredSegment:
    """Returns the segment of a selection that `load` gave."""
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
    mapped = {segment.header_text: segment for segment in known if segment.file.intact()}
    sql = """SELECT header, rows, live, layers, erase_by < statement_timestamp() AS overdue
        FROM pgvec._segments WHERE index_id = $1 AND rows > 0 ORDER BY rows DESC, id"""
    selections = []
    for row in spi.read(sql, "int8", record.id):
        segment = mapped.get(row["header"]) or StoredSegment(record.folder, row["header"])
        segment.is_overdue = bool(row["overdue"])
        layers = {layer.header["id"]: layer for layer in segment.layers if layer.file.intact()}
        headers = jsontext.loads(row["layers"]) if row["layers"] else []
        segment.layers = [layers.get(header["id"]) or StoredLayer(record.folder, header) for header in headers]
        selections.append(Selection(segment, row["live"], row["rows"]))
    return selections


def unused_files(folder: str, in_use: Iterable[str], before: float = float("inf")) -> list[str]:
    """Lists the files in a folder that were made `before` a time, but for those of the segments with these ids."""
    kept = (".", *in_use)  # a dot is how NFS keeps a deleted file that is still open
    try:
        files = [file for file in os.scandir(folder) if not file.name.startswith(kept)]
        return [file.path for file in files if file.stat().st_ctime < before]
    except FileNotFoundError:  # no files yet, or another backend is removing them
        return []


def remove_files(paths: list[str]) -> None:
    for path in paths:
        try:
            os.unlink(path)
        except IsADirectoryError:
            import shutil  # not at the top, where every first search would wait for it

            shutil.rmtree(path, ignore_errors=True)
        except FileNotFoundError:
            pass


def remove_old_files(record: IndexRecord, selections: list[Selection]) -> None:
    """Removes the cache files that a committed version has left behind. A later version's files are younger than it."""
    in_use = [stored.header["id"] for stored in with_layers(selections)]
    remove_files(unused_files(record.folder, in_use, record.written))
