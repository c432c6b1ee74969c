"""What the builders of LSH and of Annoy share: the steps before and after they draw their hyperplanes."""

import numpy as np

from pgvec_py.build.calibrate import QUERIES, Trial
from pgvec_py.build.draft import Draft
from pgvec_py.build.hnsw import lift
from pgvec_py.build.points import Matrix, Points
from pgvec_py.runtime.segment import Selection


def arrange(draft: Draft) -> tuple[Points, Points]:
    """Stores the nodes. Returns them, and their counterparts among which `planes.hyperplanes` are drawn."""
    points = draft.points()
    points.drop_coarse_codes()
    draft.arrange(points, points.near_together(draft.rng))
    return points, lift(draft, points) if draft.spec.metric == "ip" else points


def calibrate(draft: Draft, points: Points) -> None:
    """Stores the values of `kernels.candidates.Candidates`, and the curve that follows from them."""

    def from_centre(vectors: Matrix) -> np.ndarray:
        return np.square(vectors - points.centre.astype(np.float64)).sum(1)

    segment = draft.out.segment()
    trial = Trial([Selection(segment)], draft.spec.metric, draft.workers, draft.samples)
    queries, tenth = trial.typical(min(QUERIES, 2**20 // points.dims))
    if len(tenth):
        spread = float(from_centre(points.vectors[:: points.count // len(tenth) + 1]).mean())
        values = {"spread": spread, "contrast": float(np.median((spread + from_centre(queries)) / tenth))}
        segment.own.held["candidates"].set(**values)
        draft.out.values |= values
    draft.out.header["curve"] = trial.curve()
