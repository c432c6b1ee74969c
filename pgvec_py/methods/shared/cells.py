"""Grows the cells of a tree from the top down, and measures how well an exact tree prunes, for all tree builders."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pgvec_py.build.points import Ids, Matrix, Points
from pgvec_py.build.segment_builder import SegmentBuilder
from pgvec_py.build.workspace import SPAN, Workspace, ids_of
from pgvec_py.runtime.library import library
from pgvec_py.runtime.search import Plan, Searcher
from pgvec_py.runtime.segment import Selection

if TYPE_CHECKING:
    from pgvec_py.runtime.signatures import QueryStruct

Integers = NDArray[np.integer]
LEAF_SIZE = 32
TRIALS = 32  # searches from which a tree's pruning is measured
SLICE = 2**22  # coordinates in a slice of work


class Cells:
    """Rows of (start, stop, first child), as `shared.kernels.cells` describes them."""

    def __init__(self, rows: ArrayLike, workspace: Workspace) -> None:
        self._workspace = workspace
        self._room = np.array(rows, np.int32).reshape(-1, 3)
        self.count = len(self._room)

    @property
    def rows(self) -> Ids:
        return self._room[: self.count]

    def grow(self, leaves: Integers, leaf_size: int, batch: int = 2**16) -> Iterator[tuple[Integers, Ids, Ids]]:
        """Splits `leaves` until none is larger than `leaf_size`. Children inherit what a leaf has for a first child.

        Yields cells, their (start, stop) ranges and their middles, which the caller may move before it goes on.
        """
        workspace = self._workspace
        blocks: Iterable[Integers] = [leaves]
        most = len(leaves)
        while True:
            large = (cells[self.rows[cells, 1] - self.rows[cells, 0] > leaf_size] for cells in blocks)
            leaves = workspace.joined(large, most, np.int32)
            if not len(leaves):
                return
            first = self.count
            for i in range(0, len(leaves), batch):
                cells = leaves[i : i + batch]
                ranges = self.rows[cells, :2].copy()
                middles = ranges[:, 0] + (ranges[:, 1] - ranges[:, 0]) // 2
                yield cells, ranges, middles
                self._add_children(cells, middles)
            blocks = map(ids_of, workspace.spans(self.count, start=first))
            most = self.count - first

    def _add_children(self, cells: Integers, middles: Ids) -> None:
        children = self.rows[cells].repeat(2, 0)
        children[::2, 1] = children[1::2, 0] = middles
        self.rows[cells, 2] = self.count + 2 * np.arange(len(cells))
        if self.count + len(children) > len(self._room):
            room = self._workspace.zeros((self.count * 3 // 2 + len(children), 3), np.int32)
            room[: self.count] = self.rows
            self._room = room
        self._room[self.count : self.count + len(children)] = children
        self.count += len(children)


def in_parallel(points: Points, sizes: Integers, work: Callable[["QueryStruct", slice], object]) -> None:
    """Calls work(a thread's query, a slice of the items) on all cores. `sizes` has the points in each item."""
    ends = sizes.cumsum(dtype=np.int64) * (points.dims + 16) // SLICE
    cuts = [0, *(np.flatnonzero(np.diff(ends)) + 1).tolist(), len(sizes)]
    points.workers.each(list(map(slice, cuts, cuts[1:])), lambda thread, part: work(points.queries[thread], part))


def halve(points: Points, order: Ids, ranges: Ids) -> Matrix:
    """Splits ranges of `order` at the median of their widest axis; see `shared.kernels.cells.halve`."""
    splits = np.empty((len(ranges), 3), np.float32)
    sizes = ranges[:, 1] - ranges[:, 0]
    largest = int(sizes.max(initial=0))
    beams = [query.held["beam"] for query in points.queries]
    for query in points.queries if largest > SPAN else []:  # the kernel sorts a whole range in its query's beam
        query.set(beam=points.workspace.zeros(largest, np.int64))
    in_parallel(
        points, sizes, lambda q, part: library("cells").halve_all(q, points.vectors, order, ranges[part], splits[part])
    )
    for query, beam in zip(points.queries, beams, strict=True):
        query.set(beam=beam)
    return splits


def means(points: Points, order: Ids, ranges: Ids, out: Matrix) -> Matrix:
    """Writes the mean of each range of `order` to `out`, and returns it."""
    in_parallel(
        points,
        np.minimum(ranges[:, 1] - ranges[:, 0], 1024),
        lambda q, part: library("cells").means(q, points.vectors, order, ranges[part], out[part]),
    )
    return out


def measure_pruning(builder: SegmentBuilder, points: Points) -> None:
    """Stores how many nodes a typical search of the finished tree scores, which tells a plan when to scan instead."""
    builder.out.header["scored"] = 0
    plan = Plan([Selection(builder.out.segment())], 10, 1.0, {})
    queries = points.vectors
    picks = builder.rng.choice(len(queries), min(TRIALS, len(queries)), replace=False).astype(np.int32)
    searchers = [Searcher(builder.spec.metric, points.dims, builder.key_kind) for _ in range(builder.workers.threads)]
    builder.workers.begin("calibrating", len(picks))
    builder.workers.ranges(
        len(picks),
        max(1, SLICE // (points.count * points.dims)),
        lambda t, i, j: searchers[t].run_many(plan, 10, queries, picks[i:j], hidden=picks[i:j]),
    )
    builder.out.header["scored"] = max(1, sum(searcher.query.scored for searcher in searchers) // len(picks))
