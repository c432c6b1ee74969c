"""A segment's file while it is being written: named arrays, and the header that describes them."""

from collections.abc import Iterable, Iterator
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from pgvec_py.build.workspace import Item, Workspace
from pgvec_py.runtime.files import CacheFile, FileWriter
from pgvec_py.runtime.library import library
from pgvec_py.runtime.segment import FORMAT, Segment
from pgvec_py.runtime.types import SegmentHeader
from pgvec_py.runtime.workers import Workers

BLOCK_BYTES = 2 << 20  # large arrays are handled in pieces of this size, which bounds private memory


def in_blocks(array: NDArray[Item], order: NDArray[np.integer] | None) -> Iterator[NDArray[Item]]:
    """Yields the rows of `array`, or of array[order], without holding all of that in memory."""
    step = max(1, BLOCK_BYTES // max(1, array[:1].nbytes))
    for i in range(0, len(array if order is None else order), step):
        yield array[i : i + step] if order is None else array.take(order[i : i + step], 0)


class Output(FileWriter):
    """Writes named arrays to a new file, and keeps the header that will describe them."""

    def __init__(
        self, folder: str, workers: Workers, *, scratch: bool = False, workspace: Workspace | None = None
    ) -> None:
        """A scratch file keeps large temporary arrays in the page cache and out of private memory."""
        super().__init__(folder, checksum=not scratch)
        self.folder = folder
        self.workers = workers
        self.workspace = workspace or Workspace(folder, workers)
        self._held: int | None = None
        self.values: dict[str, float] = {}
        self.arrays: dict[str, tuple[int, int]] = {}
        self.header: SegmentHeader = {
            "format": FORMAT,
            "id": str(uuid4()),
            "method": "flat",
            "arrays": self.arrays,
            "values": self.values,
        }

    def adding(self, name: str, blocks: Iterable[ArrayLike], dtype: DTypeLike) -> Iterator[None]:
        """Stores an array that comes in pieces, one for each step."""
        self.append(bytes(-self.size % 64))
        start = self.size
        for block in blocks:
            self.append(np.ascontiguousarray(block, dtype))
            yield
        self.arrays[name] = start, self.size - start
        if self._summing:
            self.write_back()

    def stored(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """Maps an array that has been stored, flat and read-only."""
        start, size = self.arrays[name]
        return np.frombuffer(self.view()[start : start + size], dtype)

    def add_blocks(self, name: str, blocks: Iterable[ArrayLike], dtype: DTypeLike) -> NDArray[Any]:
        for _ in self.adding(name, blocks, dtype):
            self.workers.tick()
        return self.stored(name, dtype)

    def add(self, name: str, array: NDArray[Item], order: NDArray[np.integer] | None = None) -> NDArray[Item]:
        """Stores `array`, or array[order], and returns it as stored."""
        count = len(array if order is None else order)
        return self.add_blocks(name, in_blocks(array, order), array.dtype).reshape(count, *array.shape[1:])

    def add_keys(self, keys: NDArray[np.int64], key_text: NDArray[np.uint8]) -> None:
        """Stores each row's key, or where it starts in `key_text`, and the table that finds a row by its key."""
        slots = self.workspace.zeros(len(keys) * 3 // 2 + 2, np.int32)
        library("rows").index_keys(
            library("layout").Segment(rows=len(keys), keys=keys, key_text=key_text, key_slots=slots), 0
        )
        self.values["rows"] = len(keys)
        for name, array in (("keys", keys), ("key_text", key_text), ("key_slots", slots)):
            self.add(name, array)

    def hold(self) -> tuple[int, int]:
        """Marks a point to which `release` can go back. What is added after it is not `settled` until then."""
        self._held = self.size
        return self.size, self.checksum

    def release(self, back_to: tuple[int, int] | None = None) -> None:
        """Ends a `hold`, and with `back_to`, which it returned, takes back all that was added since."""
        self._held = None
        if back_to:
            self.truncate(*back_to)
            for name in [name for name, (start, size) in self.arrays.items() if start + size > self.size]:
                del self.arrays[name]

    def settled(self) -> int:
        """Returns how many bytes are in the file for good."""
        return self.flushed if self._held is None else min(self.flushed, self._held)

    def segment(self) -> Segment:
        """Returns what has been stored so far, ready to be searched."""
        return Segment(self.header, self.view())

    def finish(self) -> SegmentHeader:
        """Publishes the file in the cache, and returns its header."""
        self.header["size"] = self.size
        self.header["checksum"] = self.checksum
        with self.workers.in_background(map(self.publish, [CacheFile(self.folder, self.header)])):
            pass  # no quicker, but the caller's ticks go on while the disk is waited for, so a cancel is heard
        return self.header
