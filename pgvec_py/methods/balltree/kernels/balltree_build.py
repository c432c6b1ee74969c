"""Omohundro's on-line and bottom-up constructions of a ball tree (1989), and the radii of a finished tree.

The constructions decide only the tree's shape. The balls that they keep along the way need not be exact.
"""

import math

import numpy as np

from pgvec_py.core.constants import L1
from pgvec_py.kernels.common.distance import score
from pgvec_py.kernels.common.layout import Query
from pgvec_py.kernels.toolchain.abi import F32, F64, I32, Struct, inline, jit, kernel
from pgvec_py.methods.shared.kernels.cells import halve, mean, rounding

POWER = 8  # volume grows as radius ** dims, but beyond this power the largest ball decides everything


class Balls(Struct):
    count: int
    centres: F32
    radii: F64
    children: I32  # two for each ball; -1 in a leaf
    sizes: I32  # points in a leaf; `join` keeps 0 here for a ball that has a parent
    heads: I32  # `insert`: a leaf's first point. `join`: the best partner found for a ball, or -1
    links: I32  # `insert`: the next point of the same leaf, or -1
    costs: F64  # `join`: the radius of the ball around a ball and its partner


@inline
def _apart(q: Query, a: F32, i: int, b: F32, j: int) -> float:
    dims = len(q.vector)
    value = score(q.metric, a, i * dims, b, j * dims, dims)
    return value if q.metric == L1 else math.sqrt(value)


@inline
def _around(first: float, second: float, apart: float) -> float:
    """Returns the radius of the smallest ball around two balls."""
    return max(first, second, (apart + first + second) / 2)


@jit
def _enclose(q: Query, balls: Balls, target: int, ball: int, others: F32, other: int, radius: float) -> None:
    """Makes `target` the smallest ball around `ball` and the ball of this radius at others[other]."""
    dims = len(q.vector)
    centres = balls.centres
    apart = _apart(q, centres, ball, others, other)
    grown = _around(balls.radii[ball], radius, apart)
    fraction = min(1.0, (grown - balls.radii[ball]) / apart) if apart > 0 else 0.0
    for axis in range(dims):
        centres[target * dims + axis] = (
            centres[ball * dims + axis] * (1 - fraction) + others[other * dims + axis] * fraction
        )
    balls.radii[target] = grown


@jit
def _radius(q: Query, vectors: F32, members: I32, centres: F32, ball: int) -> float:
    radius = 0.0
    for point in members:
        radius = max(radius, _apart(q, vectors, point, centres, ball))
    return radius


@kernel
def measure(q: Query, vectors: F32, order: I32, pieces: I32, centres: F32, out: F64) -> int:
    """Writes, for each (centre, start, stop), a radius that surely reaches the points in that range of `order`."""
    for i in range(len(out)):
        members = order[pieces[3 * i + 1] : pieces[3 * i + 2]]
        out[i] = _radius(q, vectors, members, centres, pieces[3 * i]) * (1 + rounding(len(q.vector)))
    return 0


@jit
def _split(q: Query, vectors: F32, balls: Balls, leaf: int) -> None:
    members = q.touched[: balls.sizes[leaf]]
    point = balls.heads[leaf]
    for i in range(len(members)):
        members[i], point = point, balls.links[point]
    halve(q, vectors, members)
    for side in range(2):
        half = members[len(members) // 2 :] if side else members[: len(members) // 2]
        ball = balls.children[2 * leaf + side] = balls.count + side
        mean(q, vectors, half, balls.centres[ball * len(q.vector) :])
        balls.radii[ball] = _radius(q, vectors, half, balls.centres, ball)
        for point in half:
            balls.links[point] = balls.heads[ball]
            balls.heads[ball] = point
        balls.sizes[ball] = len(half)
    balls.count += 2


@kernel
def insert(q: Query, vectors: F32, balls: Balls, points: I32, capacity: int, deepest: int, leaves: I32) -> int:
    """Takes each point down from ball 0, into the child whose volume grows least. A leaf over `capacity` is halved."""
    power = min(len(q.vector), POWER)
    for point in points:
        ball = depth = 0
        while balls.children[2 * ball] >= 0:
            best = 0
            least = np.inf
            nearest = np.inf
            for side in range(2):
                child = balls.children[2 * ball + side]
                apart = _apart(q, vectors, point, balls.centres, child)
                radius = balls.radii[child]
                unit = balls.radii[balls.children[0]] + balls.radii[balls.children[1]] + 1e-300
                growth = (_around(radius, 0.0, apart) / unit) ** power - (radius / unit) ** power
                if side == 0 or growth < least or (growth == least and apart < nearest):
                    best = child
                    least = growth
                    nearest = apart
            if nearest > balls.radii[best]:
                _enclose(q, balls, best, best, vectors, point, 0.0)
            ball = best
            depth = depth + 1
        balls.links[point] = balls.heads[ball]
        balls.heads[ball] = point
        balls.sizes[ball] += 1
        leaves[point] = ball
        if balls.sizes[ball] > capacity and depth < deepest and balls.count + 2 <= len(balls.radii):
            _split(q, vectors, balls, ball)
            size = balls.sizes[ball]
            for i in range(size):
                leaves[q.touched[i]] = balls.count - 2 + (i >= size // 2)
    return 0


@jit
def _find_partner(q: Query, balls: Balls, ball: int) -> None:
    balls.costs[ball] = np.inf
    balls.heads[ball] = -1
    for other in range(balls.count):
        if balls.sizes[other] and other != ball:
            cost = _around(balls.radii[ball], balls.radii[other], _apart(q, balls.centres, ball, balls.centres, other))
            if balls.heads[ball] < 0 or cost < balls.costs[ball]:
                balls.costs[ball] = cost
                balls.heads[ball] = other


@kernel
def join(q: Query, balls: Balls, steps: int) -> int:
    """Joins the two parentless balls that fit the smallest ball, again and again. Returns 0 once one is left.

    A cost, at first 0, can only rise as partners are taken. So only the least need be brought up to date.
    """
    for _ in range(steps):
        if balls.count == len(balls.radii):
            return 0
        ball = -1
        for other in range(balls.count):
            if balls.sizes[other] and (ball < 0 or balls.costs[other] < balls.costs[ball]):
                ball = other
        partner = balls.heads[ball]
        parent = balls.count
        if partner < 0 or balls.sizes[partner] == 0:
            _find_partner(q, balls, ball)
            continue
        _enclose(q, balls, parent, ball, balls.centres, partner, balls.radii[partner])
        balls.children[2 * parent] = ball
        balls.children[2 * parent + 1] = partner
        balls.sizes[parent] = 1
        balls.sizes[ball] = 0
        balls.sizes[partner] = 0
        balls.count += 1
    return 1
