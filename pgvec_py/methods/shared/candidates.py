"""Does the step that the builders of LSH and of Annoy have in common, before they draw their hyperplanes."""

from pgvec_py.build.draft import Draft
from pgvec_py.build.points import Points
from pgvec_py.methods.shared.lifting import lift


def arrange(draft: Draft) -> tuple[Points, Points]:
    """Stores the nodes. Returns them, and their counterparts among which `planes.hyperplanes` are drawn."""
    points = draft.points()
    points.drop_coarse_codes()
    draft.arrange(points, points.near_together(draft.rng))
    return points, lift(draft, points) if draft.spec.metric == "ip" else points
