"""Halves the vectors at the median of their widest axis until the leaves are small, and stores them in leaf order."""

import numpy as np

from pgvec_py.build.segment_builder import SegmentBuilder
from pgvec_py.methods.shared.cells import LEAF_SIZE, SLICE, Cells, halve, measure_pruning


def build(builder: SegmentBuilder) -> None:
    points = builder.points()
    cells = Cells([0, points.count, 0], builder.workspace)
    order = builder.workspace.arange(points.count)
    builder.workers.begin("splitting", 0)
    leaf_size = builder.int_option("leaf_size", LEAF_SIZE)
    least_leaf = (leaf_size + 1) // 2
    splits = builder.workspace.zeros((2 * points.count // least_leaf + 1, 3), np.float32)
    for parents, ranges, _ in cells.grow(np.zeros(1, int), leaf_size):
        splits[parents] = halve(points, order, ranges)
    builder.arrange(points, order)

    box = points.vectors[[0, 0]]
    step = max(1, SLICE // (points.dims + 16))
    for start in range(0, points.count, step):
        block = points.vectors[start : start + step]
        box[:] = np.minimum(box[0], block.min(0)), np.maximum(box[1], block.max(0))
        builder.workers.tick()
    for name, array in (("cells", cells.rows), ("splits", splits[: cells.count]), ("box", box)):
        builder.out.add(name, array)
    measure_pruning(builder, points)
