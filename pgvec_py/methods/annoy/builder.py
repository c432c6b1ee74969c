"""Grows a forest of two-means splits, one tree after another and each level on all cores."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.output import BLOCK_BYTES
from pgvec_py.build.points import Ids, Matrix, Points
from pgvec_py.build.segment_builder import SegmentBuilder
from pgvec_py.methods.shared import candidates, planes
from pgvec_py.methods.shared.cells import Cells, in_parallel
from pgvec_py.runtime.library import library

TREES = 16
LEAF_SIZE = 64


def build(builder: SegmentBuilder) -> None:
    points, space = candidates.arrange(builder)
    trees = builder.int_option("trees", TREES)
    leaf_size = builder.int_option("leaf_size", LEAF_SIZE)
    cells = Cells([(0, points.count, -tree) for tree in range(trees)], builder.workspace)
    terms = [np.empty((0, 2))]
    members = []

    def every_normal() -> Iterator[NDArray[np.generic]]:
        for tree in range(trees):
            order = np.arange(points.count, dtype=np.int32)
            for _, ranges, middles in cells.grow(np.array([tree]), leaf_size, BLOCK_BYTES // (16 * space.dims)):
                normals, levels = _split(space, order, ranges, int(builder.rng.integers(2**62)), middles)
                arrays = planes.hyperplanes(points, normals, levels, builder.spec.metric)
                terms.append(arrays["plane_terms"])
                yield arrays[planes.normals_name(points)]
            members.append(builder.scratch.add("members", order))
            builder.workers.done += 1

    builder.workers.begin("splitting", trees)
    builder.out.add_blocks(
        planes.normals_name(points), every_normal(), np.uint8 if points.values["stride"] else np.float32
    )
    builder.out.add_blocks("plane_terms", terms, np.float64)
    builder.out.add_blocks("members", members, np.int32)
    builder.out.add("cells", cells.rows)
    builder.out.values["trees"] = trees


def _split(space: Points, order: Ids, ranges: Ids, seed: int, middles: Ids) -> tuple[Matrix, NDArray[np.float64]]:
    """Splits each range of `order` by a hyperplane, moving its middle. Returns the planes' normals and levels."""
    normals = np.empty((len(ranges), space.dims), np.float32)
    levels = np.empty(len(ranges))
    struct = space.struct()
    in_parallel(
        space,
        ranges[:, 1] - ranges[:, 0] + 200,
        lambda q, part: library("annoy").split_all(
            q, struct, order, ranges[part], seed, middles[part], normals[part], levels[part]
        ),
    )
    return normals, levels
