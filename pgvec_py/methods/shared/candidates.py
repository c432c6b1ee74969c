"""Does the step that the builders of LSH and of Annoy have in common, before they draw their hyperplanes."""

from pgvec_py.build.points import Points
from pgvec_py.build.segment_builder import SegmentBuilder
from pgvec_py.methods.shared.lifting import lift


def arrange(builder: SegmentBuilder) -> tuple[Points, Points]:
    """Stores the nodes. Returns them, and their counterparts among which `planes.hyperplanes` are drawn."""
    points = builder.points()
    points.drop_coarse_codes()
    builder.arrange(points, points.near_together(builder.rng))
    return points, lift(builder, points) if builder.spec.metric == "ip" else points
