"""Distances and arithmetic on single vectors. These run no SQL, so they are safe in parallel queries."""

from __future__ import annotations

import math
from array import array

from pgvec_py.core import vectors
from pgvec_py.core.errors import BAD_PARAMETER, OUT_OF_RANGE, PgvecError
from pgvec_py.core.methods import METRICS
from pgvec_py.runtime.library import library
from pgvec_py.runtime.pending import FAULTY

_rows = library("rows")


def _decode(metric: str, *datums: bytes, length: int = 0) -> array[float] | None:
    """Returns the vectors end to end, as a search would store them; None if one is zero under cosine."""
    shape = vectors.shape(datums[0])
    length = length or (shape[0] if shape else 0)
    if not 0 < length <= vectors.MAX_DIMS:
        vectors.check(datums[0], None, "the vector")
    out = array("f", bytes(4 * length * len(datums)))
    sizes = array("q", map(len, datums))
    status = array("B", bytes(2))
    data = b"".join(datums)
    kept = _rows.decode_all.raw(
        METRICS.index(metric), data, len(data), *sizes.buffer_info(), length, *out.buffer_info(), *status.buffer_info()
    )
    if FAULTY in status:
        for place, datum in enumerate(datums):
            vectors.check(datum, length, "the second vector" if place else "the vector")
    return out if kept == len(datums) else None


def _values(*datums: bytes, length: int = 0) -> array[float]:
    return _decode("l2", *datums, length=length) or array("f")


def _result(values: array[float]) -> bytes:
    """Packs a vector as a pgvec._reals_body, unless it has overflowed."""
    if not math.isfinite(sum(values)):
        raise PgvecError(OUT_OF_RANGE, "the result is out of range for type real")
    return vectors.header(len(values)) + values


def distance(a: bytes, b: bytes, metric: str) -> float | None:
    pair = _decode(metric, a, b)
    if pair is None:
        return None
    value = _rows.pair_distance.raw(METRICS.index(metric), *pair.buffer_info(), len(pair) // 2)
    return 0.0 - value if metric == "ip" else value


def add(a: bytes, b: bytes, factor: float) -> bytes:
    pair = _values(a, b)
    return _result(array("f", [x + factor * y for x, y in zip(pair, pair[len(pair) // 2 :], strict=False)]))


def scale(a: bytes, factor: float) -> bytes:
    if not math.isfinite(factor):
        raise PgvecError(BAD_PARAMETER, f"factor is {factor}; expected a finite number")
    return _result(array("f", [x * factor for x in _values(a)]))


def normalize(a: bytes) -> bytes:
    return _result(_decode("cosine", a) or _values(a))


def norm(a: bytes) -> float:
    return math.hypot(*_values(a))


def dims(a: bytes) -> int:
    return len(_values(a))


def accumulate(state: bytes | None, a: bytes | None) -> bytes | None:
    """Adds a vector to the state of pgvec.mean, which is the sum in float64 and then the count."""
    if a is None:
        return state
    sums = array("d", state or b"")
    vector = _values(a, length=max(0, len(sums) - 1))
    if len(sums) != len(vector) + 1:
        sums = array("d", bytes(8 * len(vector) + 8))
    _rows.add_to.raw(*sums.buffer_info(), *vector.buffer_info())
    sums[-1] += 1
    return sums.tobytes()


def mean(state: bytes) -> list[float]:
    *sums, count = array("d", state)
    return array("f", [total / count for total in sums]).tolist()
