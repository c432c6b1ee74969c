"""Reduces a search by inner product to one by distance, for builders that need a metric."""

import numpy as np

from pgvec_py.build.output import in_blocks
from pgvec_py.build.points import Points
from pgvec_py.build.segment_builder import SegmentBuilder


def lift(builder: SegmentBuilder, points: Points) -> Points:
    """Returns the points with one more coordinate that makes them equally long: inner product then orders them as l2
    does.
    """
    workspace = builder.workspace
    parts = in_blocks(points.vectors, None)
    sums = (np.einsum("ij,ij->i", part, part, dtype=np.float64) for part in parts)
    squares = workspace.joined(sums, points.count, np.float64)
    longest = max(squares.max(), 1e-300)
    blocks = (
        np.c_[points.vectors[span], np.sqrt(longest - squares[span])] / np.sqrt(longest)
        for span in workspace.spans(points.count, width=points.dims)
    )
    lifted = Points(
        builder.scratch.add_blocks("lifted", blocks, np.float32).reshape(points.count, -1), "l2", builder.scratch
    )
    lifted.drop_coarse_codes()
    return lifted
