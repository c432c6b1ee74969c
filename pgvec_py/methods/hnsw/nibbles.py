"""Codes of four bits, which halve what a walk of a graph reads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pgvec_py.build.output import BLOCK_BYTES, Output
from pgvec_py.build.points import Points
from pgvec_py.runtime.library import library

MORE_MISSES, NOISE = 1.25, 0.001  # what they may cost at equal effort; more, and neighbours lie too close for them


def add(out: Output, points: Points, struct: Any, plain: float, misses: Callable[[], float]) -> None:
    """Stores them for the segment `struct`, unless a search then `misses` more than the share `plain`."""
    before = out.hold()
    fields = _encode(out, points)
    struct.set(**fields)
    if misses() <= MORE_MISSES * plain + NOISE:
        out.values["nibble_error"] = fields["nibble_error"]
        out.release()
    else:
        struct.set(nibbles=b"", nibble_factors=b"")
        out.release(back_to=before)


def _encode(out: Output, points: Points) -> dict[str, Any]:
    size, struct = int(points.values["stride"]) // 2, points.struct()
    factors, errors = np.empty((points.count, 2), np.float32), np.empty(points.count, np.float32)

    def encode(thread: int, start: int) -> Any:
        rows = slice(start, min(points.count, start + step))
        nibbles = np.empty((rows.stop - start, size), np.uint8)
        library("arrange").encode_nibbles(points.queries[thread], struct, start, nibbles, factors[rows], errors[rows])
        return nibbles

    step = BLOCK_BYTES // 2 // size
    return {
        "nibbles": out.add_blocks("nibbles", out.workers.stream(range(0, points.count, step), encode), np.uint8),
        "nibble_factors": out.add("nibble_factors", factors),
        "nibble_error": float(np.quantile(errors, 0.9)),
    }
