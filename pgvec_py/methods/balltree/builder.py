"""Builds a ball tree by one of Omohundro's constructions.

`online` and `bottom_up` shape the top of the tree, within a fixed budget of memory and time. Whatever leaf is then
still too large is halved on its widest spread, which is all that the default construction does.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.output import BLOCK_BYTES
from pgvec_py.build.points import Ids, Matrix, Points
from pgvec_py.build.segment_builder import SegmentBuilder
from pgvec_py.methods.shared.cells import LEAF_SIZE, SLICE, Cells, halve, in_parallel, means, measure_pruning
from pgvec_py.runtime.library import library

if TYPE_CHECKING:
    from pgvec_py.runtime.signatures import BallsStruct

DEEPEST = 48  # of the part that a construction shapes: its worst case is a chain
MOST_LEAVES = 2**15
JOIN_WORK = 2**29  # groups * groups * dims


def build(builder: SegmentBuilder) -> None:
    points = builder.points()
    leaf_size = builder.int_option("leaf_size", LEAF_SIZE)
    builder.workers.begin("splitting", 0)
    construct = {"split": _one_leaf, "online": _online, "bottom_up": _bottom_up}
    cells, order = construct[str(builder.options.get("construction", "split"))](points, leaf_size, builder.rng)
    _halve_leaves(points, cells, order, leaf_size)
    builder.arrange(points, order)

    nodes = np.arange(points.count, dtype=np.int32)
    ranges = cells.rows[:, :2]
    step = BLOCK_BYTES // (4 * points.dims)
    parts = (ranges[i : i + step].copy() for i in range(0, cells.count, step))
    blocks = (means(points, nodes, part, np.empty((len(part), points.dims), np.float32)) for part in parts)
    builder.out.add("radii", _radii(points, nodes, ranges, builder.out.add_blocks("centres", blocks, np.float32)))
    builder.out.add("cells", cells.rows)
    measure_pruning(builder, points)


def _halve_leaves(points: Points, cells: Cells, order: Ids, leaf_size: int) -> None:
    for _, ranges, _ in cells.grow(np.flatnonzero(cells.rows[:, 2] == 0), leaf_size):
        halve(points, order, ranges)


def _radii(points: Points, order: Ids, ranges: Ids, centres: Matrix) -> NDArray[np.float64]:
    """Returns the radius of each range of `order`. Long ranges go in pieces, to keep a cancel prompt."""
    step = SLICE // (points.dims + 16)
    counts = (ranges[:, 1] - ranges[:, 0] - 1) // step + 1
    firsts = counts.cumsum() - counts
    owners = np.arange(len(ranges)).repeat(counts)
    starts = ranges[owners, 0] + (np.arange(len(owners)) - firsts[owners]) * step
    pieces = np.stack([owners, starts, np.minimum(starts + step, ranges[owners, 1])], 1, dtype=np.int32)
    radii = np.empty(len(pieces))
    measure = library("balltree_build").measure
    in_parallel(
        points,
        pieces[:, 2] - pieces[:, 1],
        lambda q, part: measure(q, points.vectors, order, pieces[part], centres, radii[part]),
    )
    return np.maximum.reduceat(radii, firsts)


def _one_leaf(points: Points, leaf_size: int, rng: np.random.Generator) -> tuple[Cells, Ids]:
    return Cells([0, points.count, 0], points.workspace), np.arange(points.count, dtype=np.int32)


def _balls(points: Points, leaves: int, count: int) -> BallsStruct:
    room = 2 * leaves - 1
    return library("balltree_build").Balls(
        count=count,
        centres=np.zeros((room, points.dims), np.float32),
        radii=np.zeros(room),
        children=np.full((room, 2), -1, np.int32),
        sizes=np.zeros(room, np.int32),
        heads=np.full(room, -1, np.int32),
        costs=np.zeros(room),
    )


def _most_leaves(points: Points) -> int:
    return min(MOST_LEAVES, 2**20 // points.dims)


def _online(points: Points, leaf_size: int, rng: np.random.Generator) -> tuple[Cells, Ids]:
    """Inserts the points one by one, in a random order."""
    most = min(_most_leaves(points), 2 * points.count // leaf_size + 1)
    balls = _balls(points, most, 1)
    leaves = np.empty(points.count, np.int32)
    balls.set(links=np.empty(points.count, np.int32))
    capacity = max(leaf_size, 2 * points.count // most)
    arrivals = rng.permutation(points.count).astype(np.int32)
    step = max(1, SLICE // (4 * (points.dims + 64)))
    for start in range(0, points.count, step):
        batch = arrivals[start : start + step]
        library("balltree_build").insert(points.queries[0], points.vectors, balls, batch, capacity, DEEPEST, leaves)
        points.workers.tick()
    return _flatten(points, balls, 0, leaves)


def _bottom_up(points: Points, leaf_size: int, rng: np.random.Generator) -> tuple[Cells, Ids]:
    """Starts from groups that halving has made, since the work grows as the square of their number."""
    cells, order = _one_leaf(points, leaf_size, rng)
    most = min(_most_leaves(points), int((JOIN_WORK / (points.dims + 32)) ** 0.5))
    _halve_leaves(points, cells, order, max(leaf_size, 2 * points.count // most))
    groups = cells.rows[cells.rows[:, 2] == 0, :2]
    groups = groups[groups[:, 0].argsort()]
    count = len(groups)
    sizes = groups[:, 1] - groups[:, 0]

    balls = _balls(points, count, count)
    kernels = library("balltree_build")
    centres = means(points, order, groups, balls.held["centres"])
    labels = np.empty(points.count, np.int32)
    labels[order] = np.arange(count).repeat(sizes)
    balls.held["radii"][:count] = _radii(points, order, groups, centres)
    balls.held["sizes"][:count] = 1
    while kernels.join(points.queries[0], balls, max(1, 8 * SLICE // (count * (points.dims + 32)))):
        points.workers.tick()
    return _flatten(points, balls, balls.count - 1, labels)


def _flatten(points: Points, balls: BallsStruct, root: int, leaves: Ids) -> tuple[Cells, Ids]:
    """Returns the cells of a tree of balls, cut off at DEEPEST, and the points in leaf order.

    Point i is in ball leaves[i].
    """
    children = balls.held["children"].tolist()
    sizes = np.bincount(leaves, minlength=balls.count).tolist()
    downwards = [root]
    for ball in downwards:
        downwards += children[ball] if children[ball][0] >= 0 else ()
    for ball in reversed(downwards):
        sizes[ball] += sum(sizes[child] for child in children[ball] if child >= 0)
    starts = [0] * balls.count
    depths = [0] * balls.count
    rows = []
    for ball in downwards:  # breadth first, so the cells that are kept come first and siblings stay together
        first, second = children[ball]
        if first >= 0:
            starts[first], starts[second] = starts[ball], starts[ball] + sizes[first]
            depths[first] = depths[second] = depths[ball] + 1
        if depths[ball] <= DEEPEST:
            rows.append((starts[ball], starts[ball] + sizes[ball], first >= 0 and depths[ball] < DEEPEST))
    cells = Cells(rows, points.workspace)
    cells.rows[:, 2] *= 2 * cells.rows[:, 2].cumsum(dtype=np.int32) - 1
    return cells, np.array(starts, np.int32)[leaves].argsort(kind="stable").astype(np.int32)
