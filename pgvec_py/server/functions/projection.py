"""Answers pgvec.project and pgvec.min_dims. These run no SQL, so they are safe in parallel queries."""

from __future__ import annotations

import math
from array import array
from struct import unpack_from

from pgvec_py.core import vectorizing, vectors
from pgvec_py.core.errors import BAD_DATA, NULL_NOT_ALLOWED, PgvecError
from pgvec_py.runtime import projection


def _elements(datum: bytes, size: int, what: str) -> bytes:
    """Returns the bytes of the elements, each of this size, of a 1-D array that has no NULLs."""
    axes, offset, _, length = unpack_from("4i", datum + bytes(16))
    if axes not in (0, 1):
        raise PgvecError(BAD_DATA, f"{what} is a {axes}-D array; expected a 1-D array")
    body = datum[offset - 4 if offset else 20 :]
    if len(body) != length * size:
        raise PgvecError(NULL_NOT_ALLOWED, f"{what} has a NULL element; expected numbers")
    return body


def project(indices: bytes, weights: bytes, dims: int) -> bytes:
    """Returns the dense random projection of a sparse vector, as a pgvec._reals_body."""
    columns = array("q", _elements(indices, 8, "indices"))
    values = array("d", array("f", _elements(weights, 4, "weights")))
    if len(columns) != len(values):
        raise PgvecError(BAD_DATA, f"indices has {len(columns)} elements and weights {len(values)}; expected as many")
    if min(columns, default=0) < 0:
        raise PgvecError(BAD_DATA, f"indices has {min(columns)}; expected numbers from 0")
    if not math.isfinite(sum(values)):
        place, value = next((i, value) for i, value in enumerate(values, 1) if not math.isfinite(value))
        raise PgvecError(BAD_DATA, f"weights has {value} at position {place}; expected finite numbers")
    out = bytearray(4 * vectorizing.check_size(dims))
    projection.project(array("q", (0, len(columns))), columns, values, dims, out)
    return vectors.header(dims) + out


def min_dims(rows: int, epsilon: float) -> int:
    return vectorizing.min_dims(rows, epsilon)
