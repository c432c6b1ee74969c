"""Reads the folders of merges that run in the background; see `build.merge`.

Only a write can store a result. Until one has, searches use its file in place of its sources, so a table that has gone
quiet is as quick to search as its last merge made it.
"""

from __future__ import annotations

import os

from pgvec_py.core import jsontext
from pgvec_py.runtime.segment import Selection
from pgvec_py.server.storage.store import StoredSegment, segment_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

# The cache may be emptied at any time, or be cut short by a crash.
GONE = (FileNotFoundError, ValueError, StopIteration)


class MergeJob:
    """Reads the folder of one merge. `current` is always an index's live rows, by segment id."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.sources: list[str] = [
            header["id"] for header, _ in jsontext.loads(self._read("job.json").decode())["sources"]
        ]

    def _read(self, name: str) -> bytes:
        with open(f"{self.folder}/{name}", "rb") as file:
            return file.read()

    def _live_at_start(self, source: str) -> int:
        """Returns a bit for each row of a source that went into the merge."""
        return int.from_bytes(self._read(f"{source}.live"), "little")

    def finished(self) -> bool:
        return os.access(f"{self.folder}/result.json", os.F_OK)

    def intact(self) -> bool:
        """Tells, as a cache file does, whether an index that was opened while this ran is still the best to search."""
        return not self.finished()

    def applies(self, current: dict[str, Selection]) -> bool:
        """Tells whether every row now live in the sources went into the job. A rollback can undo that."""
        return all(
            name in current and not int.from_bytes(current[name].bits(), "little") & ~self._live_at_start(name)
            for name in self.sources
        )

    def segment(self, known: Iterable[StoredSegment] = ()) -> StoredSegment:
        """Returns the result of a finished job, without mapping it again if it is among `known`."""
        text = self._read("result.json").decode()
        mapped = (segment for segment in known if segment.header_text == text and not segment.in_tables)
        segment = next(mapped, None)
        return segment if segment and segment.file.intact() else StoredSegment(self.folder, text, in_tables=False)

    def replace(self, current: dict[str, Selection], segment: StoredSegment) -> Selection:
        """Puts the result in the place of its sources, less the rows that they have lost meanwhile."""
        merged = Selection(segment)
        for name in self.sources:
            now = current[name].bits()
            lost = (self._live_at_start(name) & ~int.from_bytes(now, "little")).to_bytes(len(now), "little")
            for keys, _ in Selection(current[name].segment, lost).blocks(1 << 16):
                merged = merged.without(keys)
        for name in self.sources:
            del current[name]
        current[segment.id] = merged
        return merged


def folders(index_folder: str) -> list[str]:
    """Lists the folders of an index's merges."""
    try:
        return [f"{index_folder}/merges/{name}" for name in sorted(os.listdir(f"{index_folder}/merges"))]
    except FileNotFoundError:
        return []


def with_results(
    index_folder: str, selections: list[Selection], known: list[StoredSegment]
) -> tuple[list[Selection], list[MergeJob]]:
    """Returns the selections with finished merges applied, and the merges of them that are still running."""
    current = {segment_of(selection).id: selection for selection in selections}
    running = []
    for folder in folders(index_folder):
        try:
            job = MergeJob(folder)
            if not job.applies(current):
                continue
            if job.finished():
                job.replace(current, job.segment(known))
            else:
                running.append(job)
        except GONE:
            continue
    return sorted(current.values(), key=lambda selection: -selection.count), running
