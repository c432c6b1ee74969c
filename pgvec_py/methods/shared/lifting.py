"""Reduces a search by inner product to one by distance, for builders that need a metric."""

import numpy as np

from pgvec_py.build.output import BLOCK_BYTES
from pgvec_py.build.points import Points
from pgvec_py.build.segment_builder import SegmentBuilder


def lift(builder: SegmentBuilder, points: Points) -> Points:
    """Returns the points with one more coordinate that makes them equally long: inner product then orders them as l2
    does.
    """
    step = max(1, BLOCK_BYTES // (8 * points.dims))
    parts = [points.vectors[i : i + step] for i in range(0, points.count, step)]
    squares = [np.einsum("ij,ij->i", part, part, dtype=np.float64) for part in parts]
    longest = max(max(square.max() for square in squares), 1e-300)
    blocks = (
        np.c_[part, np.sqrt(longest - square)] / np.sqrt(longest) for part, square in zip(parts, squares, strict=True)
    )
    lifted = Points(
        builder.scratch.add_blocks("lifted", blocks, np.float32).reshape(points.count, -1), "l2", builder.scratch
    )
    lifted.drop_coarse_codes()
    return lifted
