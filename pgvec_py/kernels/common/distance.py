"""Computes exact distances between float32 vectors."""

import math
from typing import Any

import numpy as np

from pgvec_py.core.constants import COSINE, IP, L1, L2
from pgvec_py.kernels.toolchain.abi import F32, inline, jit
from pgvec_py.kernels.toolchain.simd import LANES, absolute, load, splat, total

ZERO: Any = np.float32(0)


@inline
def _term(metric: int, x: F32, y: F32) -> F32:
    if metric == IP:
        return x * y
    difference = x - y
    return absolute(difference) if metric == L1 else difference * difference


@inline
def sum_terms(metric: int, a: F32, i: int, b: F32, j: int, dims: int) -> float:
    first = second = splat(ZERO, LANES)
    done = 0
    while done + 2 * LANES <= dims:
        first += _term(metric, load(a, i + done, LANES), load(b, j + done, LANES))
        second += _term(metric, load(a, i + done + LANES, LANES), load(b, j + done + LANES, LANES))
        done += 2 * LANES
    result = total(first + second) if done else ZERO
    while done + 4 <= dims:
        result += total(_term(metric, load(a, i + done, 4), load(b, j + done, 4)))
        done += 4
    while done < dims:
        result += total(_term(metric, load(a, i + done, 1), load(b, j + done, 1)))
        done += 1
    return result


@jit
def _wide_sum(metric: int, a: F32, i: int, b: F32, j: int, dims: int) -> float:
    result = 0.0
    for d in range(dims):
        x, y = np.float64(a[i + d]), np.float64(b[j + d])
        result += x * y if metric == IP else abs(x - y) if metric == L1 else (x - y) * (x - y)
    return result


@jit
def score(metric: int, a: F32, i: int, b: F32, j: int, dims: int) -> float:
    """Returns what orders a[i:] and b[j:]: the squared distance under l2 and cosine (of unit vectors), else the
    distance.
    """
    if metric == IP:
        result: float = np.float64(sum_terms(IP, a, i, b, j, dims))
    elif metric == L1:
        result = np.float64(sum_terms(L1, a, i, b, j, dims))
    else:
        result = np.float64(sum_terms(L2, a, i, b, j, dims))
    if not 1e-30 < abs(result) < 3e38:  # float32 may have overflowed or underflowed
        result = _wide_sum(metric, a, i, b, j, dims)
    return 0.0 - result if metric == IP else result


@inline
def dot(a: F32, i: int, b: F32, j: int, dims: int) -> float:
    return sum_terms(IP, a, i, b, j, dims)


@inline
def to_distance(metric: int, value: float) -> float:
    return math.sqrt(value) if metric == L2 else min(value / 2, 2.0) if metric == COSINE else value


@inline
def to_cutoff(metric: int, distance: float) -> float:
    """Returns a score no less than that of any pair at `distance`."""
    if metric == L2:
        return distance * distance * (1 + 1e-12)
    if metric == COSINE:
        return 2 * distance if distance < 2 else np.inf
    return distance
