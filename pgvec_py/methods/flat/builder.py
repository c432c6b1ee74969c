"""Builds no structure: every search scans the codes, and scores in float32 whatever they cannot rule out."""

from pgvec_py.build.draft import Draft


def build(draft: Draft) -> None:
    draft.arrange(draft.points())
