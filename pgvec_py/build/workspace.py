"""Holds the arrays of a build that have an item for each row, in private memory or else in files.

An expression of NumPy's over a whole such array makes private temporaries as large as it. So builders go through them
in `spans`, or use the operations here, which do.
"""

import mmap
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from pgvec_py.runtime.files import scratch_array
from pgvec_py.runtime.workers import Workers

SPAN = 1 << 17  # items that one expression handles
SMALL_BYTES = 1 << 20  # an array up to this size is always private, and is not counted
BUFFER_BYTES = 48 << 20  # of a build's memory are left for what does not grow with the rows

Ids = NDArray[np.int32]
Item = TypeVar("Item", bound=np.generic)


def ids_of(span: slice) -> Ids:
    return np.arange(span.start, span.stop, dtype=np.int32)


class Workspace:
    """Makes arrays, for the thread that runs a build. They are private while its allowance lasts."""

    def __init__(self, folder: str, workers: Workers) -> None:
        self._folder = folder
        self._workers = workers
        self._allowance = 0
        self._private: weakref.WeakKeyDictionary[mmap.mmap, int] = weakref.WeakKeyDictionary()  # with their sizes

    def allow(self, memory: int) -> None:
        """Sets the bytes of private memory that the whole build may take."""
        self._allowance = memory - BUFFER_BYTES

    def zeros(self, shape: int | tuple[int, int], dtype: type[Item]) -> NDArray[Item]:
        size = (shape[0] * shape[1] if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
        if size <= SMALL_BYTES:
            return np.zeros(shape, dtype)
        if size + sum(self._private.values()) > self._allowance:
            return np.frombuffer(scratch_array(self._folder, size), dtype).reshape(shape)
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)  # malloc would keep them after they are freed
        with suppress(AttributeError, OSError):  # not every system has huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
        self._private[pages] = size
        return np.frombuffer(pages, dtype).reshape(shape)

    def spans(self, stop: int, *, start: int = 0, width: int = 1) -> Iterator[slice]:
        """Divides a range of rows, each of `width` items, and looks for a cancel between the parts."""
        step = max(1, SPAN // width)
        for first in range(start, stop, step):
            if first > start:
                self._workers.tick()
            yield slice(first, min(stop, first + step))

    def joined(self, blocks: Iterable[NDArray[np.generic]], most: int, dtype: type[Item]) -> NDArray[Item]:
        """Returns the items of the blocks end to end. There are at most `most`."""
        array = self.zeros(most, dtype)
        count = 0
        for block in blocks:
            array[count : count + block.size].reshape(block.shape)[:] = block
            count += block.size
        return array[:count]

    def arange(self, count: int) -> Ids:
        return self.joined(map(ids_of, self.spans(count)), count, np.int32)

    def take(self, array: NDArray[Item], places: Ids) -> NDArray[Item]:
        """Returns array[places], for flat arrays."""
        if len(places) <= SPAN:
            return array.take(places)
        blocks = (array.take(places[span]) for span in self.spans(len(places)))
        return self.joined(blocks, len(places), array.dtype.type)

    def put(self, array: Ids, places: Ids, values: Ids) -> None:
        """Does array[places] = values."""
        for span in self.spans(len(places)):
            array[places[span]] = values[span]

    def places_of(self, ids: Ids, count: int) -> Ids:
        """Returns where each id below `count` stands among `ids`, which are distinct; 0 for one that does not."""
        places = self.zeros(count, np.int32)
        for span in self.spans(len(ids)):
            places[ids[span]] = ids_of(span)
        return places

    def argsort(self, labels: Ids) -> Ids:
        """Returns the stable order of labels, none of which is negative."""
        count = len(labels)

        def with_places(span: slice) -> NDArray[np.int64]:
            return labels[span].astype(np.int64) << 32 | ids_of(span)

        if count <= SPAN:
            return np.sort(with_places(slice(0, count))).astype(np.int32)
        pairs = self.joined(map(with_places, self.spans(count)), count, np.int64)
        pairs.sort()  # in place, which no stable sort of NumPy's is
        return self.joined((pairs[span].astype(np.int32) for span in self.spans(count)), count, np.int32)

    def counts(self, labels: Ids, kinds: int) -> NDArray[np.int64]:
        """Returns how often each label below `kinds` occurs."""
        counts = np.zeros(kinds, np.int64)
        for span in self.spans(len(labels)):
            counts += np.bincount(labels[span], minlength=kinds)
        return counts

    def sample(self, count: int, size: int, rng: np.random.Generator) -> Ids:
        """Returns `size` distinct ids below `count`, in a random order. Each span gives its share of them."""

        def share(span: slice) -> NDArray[np.int64]:
            wanted = span.stop * size // count - span.start * size // count
            return np.asarray(span.start + rng.choice(span.stop - span.start, wanted, replace=False))

        ids = self.joined(map(share, self.spans(count)), size, np.int32)
        if count > SPAN:
            rng.shuffle(ids)
        return ids
