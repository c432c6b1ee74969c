"""Makes queries from a segment's own rows, to stand in for the real ones that a build cannot know.

Real queries lie near rows, between them, and far from all of them, and each kind needs its own effort. A stored vector
alone would flatter: where rows come in groups, its siblings answer it at once.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.points import Ids, Matrix

# Queries of each kind. Their searches are most of a calibration's time, and these keep it under a third of a build's.
LEAST = 32
MOST = 56
NODES_FOR_EACH = 500
NEAR_FOR_EACH = 3  # times as many of the first two kinds, whose searches are quick
OUTSIDE = 2  # times the distance of a row from the centre
BLENDED_ROWS = 6  # enough for a sum that resembles none of them


class Kind(IntEnum):
    ROW = 0  # a stored vector whose node is hidden from its search, which would else find its answers as its links
    BETWEEN = 1  # between two rows, as the mean of a user's items is
    BLEND = 2  # spread as the rows are, but in none of their groups: a new topic
    RANDOM = 3  # in any direction from the rows' centre: another source
    REMOTE_BLEND = 4  # these two are not centred as the rows are: users against items
    REMOTE_RANDOM = 5


RANDOM_KINDS = (Kind.RANDOM, Kind.REMOTE_RANDOM)


class Queries(NamedTuple):
    vectors: Matrix  # in their stored form
    hidden: Ids  # for each query, the node that its search treats as absent, or -1
    kinds: NDArray[np.int8]

    @classmethod
    def given(cls, vectors: Matrix) -> "Queries":
        """A user's own queries, which count as one kind."""
        return cls(vectors, np.full(len(vectors), -1, np.int32), np.zeros(len(vectors), np.int8))


def stand_ins(rows: Matrix, metric: str) -> Queries:
    """Makes queries of every kind, in order of kind."""
    rng = np.random.default_rng(0)
    count = min(MOST, max(LEAST, len(rows) // NODES_FOR_EACH))
    centre = rows[:: max(1, len(rows) // 1024)].mean(0, dtype=np.float64)

    def random_rows(count: int = count) -> NDArray[np.float64]:
        return np.asarray(rows[rng.integers(len(rows), size=count)] - centre)

    def blend() -> NDArray[np.float64]:
        total = sum(rng.choice([-1, 1], (count, 1)) * random_rows() for _ in range(BLENDED_ROWS))
        return np.asarray(total / BLENDED_ROWS**0.5)

    def noise() -> NDArray[np.float64]:
        lengths = np.linalg.norm(random_rows(), axis=1, keepdims=True)
        return np.asarray(rng.standard_normal((count, len(centre)), np.float32) * (lengths / len(centre) ** 0.5))

    def remote(offsets: NDArray[np.float64]) -> NDArray[np.float64]:
        """Around the origin where directions count, and well outside the rows where distances do."""
        return offsets if metric in ("cosine", "ip") else centre + OUTSIDE * offsets

    near = NEAR_FOR_EACH * count
    hidden = np.sort(rng.choice(len(rows), min(near, len(rows)), replace=False)).astype(np.int32)
    made = {
        Kind.BETWEEN: centre + (random_rows(near) + random_rows(near)) / 2,
        Kind.BLEND: centre + blend() * rng.uniform(BLENDED_ROWS**-0.5, 1, (count, 1)),  # from their mean outwards
        Kind.RANDOM: centre + noise(),
        Kind.REMOTE_BLEND: remote(blend()),
        Kind.REMOTE_RANDOM: remote(noise()),
    }
    vectors = np.concatenate([rows[hidden], *(_stored_form(part, metric) for part in made.values())])
    kinds = np.repeat(np.array([Kind.ROW, *made], np.int8), [len(hidden), *map(len, made.values())])
    return Queries(vectors, np.pad(hidden, (0, len(vectors) - len(hidden)), constant_values=-1), kinds)


def _stored_form(vectors: NDArray[np.float64], metric: str) -> Matrix:
    if metric == "cosine":
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-300)
    largest = float(np.finfo(np.float32).max)
    return vectors.clip(-largest, largest).astype(np.float32)
