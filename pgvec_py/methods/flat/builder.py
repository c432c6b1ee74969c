"""Builds no structure: every search scans the codes, and scores in float32 whatever they cannot rule out."""

from pgvec_py.build.segment_builder import SegmentBuilder


def build(builder: SegmentBuilder) -> None:
    builder.arrange(builder.points())
