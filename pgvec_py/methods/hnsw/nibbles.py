"""Adds codes of four bits to a graph's segment, which halve what a walk reads."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.output import BLOCK_BYTES, Output
from pgvec_py.build.points import Points
from pgvec_py.runtime.library import library

if TYPE_CHECKING:
    from pgvec_py.runtime.signatures import SegmentStruct

# What they may cost at equal effort, as a factor on the misses and a margin. More, and neighbours lie too close.
MORE_MISSES = 1.25
NOISE = 0.001


def add(out: Output, points: Points, struct: "SegmentStruct", plain: float, misses: Callable[[], float]) -> None:
    """Stores the codes for the segment `struct`, unless a search then `misses` clearly more than `plain`."""
    before = out.hold()
    nibbles, factors, error = _encode(out, points)
    struct.set(nibbles=nibbles, nibble_factors=factors, nibble_error=error)
    if misses() <= MORE_MISSES * plain + NOISE:
        out.values["nibble_error"] = error
        out.release()
    else:
        struct.set(nibbles=b"", nibble_factors=b"")
        out.release(back_to=before)


def _encode(out: Output, points: Points) -> tuple[NDArray[np.uint8], NDArray[np.float32], float]:
    size = int(points.values["stride"]) // 2
    struct = points.struct()
    factors = points.workspace.zeros((points.count, 2), np.float32)
    errors = points.workspace.zeros(points.count, np.float32)

    def encode(thread: int, start: int) -> NDArray[np.uint8]:
        rows = slice(start, min(points.count, start + step))
        nibbles = np.empty((rows.stop - start, size), np.uint8)
        library("arrange").encode_nibbles(points.queries[thread], struct, start, nibbles, factors[rows], errors[rows])
        return nibbles

    step = BLOCK_BYTES // 2 // size
    stored = out.add_blocks("nibbles", out.workers.stream(range(0, points.count, step), encode), np.uint8)
    return stored, out.add("nibble_factors", factors), float(np.quantile(errors, 0.9, overwrite_input=True))
