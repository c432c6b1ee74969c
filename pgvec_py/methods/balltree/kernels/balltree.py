"""Searches a ball tree exactly: depth first, the nearer child first."""

import math

import numpy as np

from pgvec_py.core.constants import IP, L1
from pgvec_py.kernels.common.distance import score
from pgvec_py.kernels.common.layout import Part, Query
from pgvec_py.kernels.toolchain.abi import F32, F64, I32, Struct, inline, kernel, struct_at
from pgvec_py.kernels.toolchain.simd import prefetch, view
from pgvec_py.methods.shared.kernels.cells import rounding, scan_leaf


class Tree(Struct):
    cells: I32  # see `cells`; at most a few hundred deep
    centres: F32  # cells x dims
    radii: F64  # in l1 under l1, else in l2


tree_at = struct_at(Tree)


@inline
def _reach(q: Query, tree: Tree, cell: int, length: float, slack: float) -> tuple[float, float]:
    """Returns the least score of any node in a cell, and the score of its centre."""
    dims = len(q.vector)
    radius = tree.radii[cell]
    centre = score(q.metric, q.vector, 0, tree.centres, cell * dims, dims)
    if q.metric == IP:
        return centre - radius * length - slack, centre
    gap = max((centre if q.metric == L1 else math.sqrt(centre)) * (1 - 2 * rounding(dims)) - radius, 0.0)
    return gap if q.metric == L1 else gap * gap, centre


@kernel
def search(q: Query, part: Part) -> int:
    tree = tree_at(part.method)
    dims = part.segment.dims
    cells = tree.cells
    waiting = q.beam
    bounds = view(q.beam, np.float64)
    length = slack = 0.0
    if q.metric == IP:
        length = math.sqrt(-score(IP, q.vector, 0, q.vector, 0, dims)) * (1 + rounding(dims))
        longest = math.sqrt(-score(IP, tree.centres, 0, tree.centres, 0, dims)) + tree.radii[0]
        slack = 2 * rounding(dims) * length * longest

    waiting[0] = 0
    bounds[1] = -math.inf
    top = 2
    while top:
        top -= 2
        cell = waiting[top]
        bound = bounds[top + 1]
        while bound <= q.cutoff:
            child = cells[3 * cell + 2]
            if child <= 0:
                scan_leaf(q, part, cells[3 * cell], cells[3 * cell + 1])
                break
            prefetch(cells, 3 * child)
            first, first_centre = _reach(q, tree, child, length, slack)
            second, second_centre = _reach(q, tree, child + 1, length, slack)
            swap = second < first or (second == first and second_centre < first_centre)
            cell = child + swap
            bound = second if swap else first
            waiting[top] = child + 1 - swap
            bounds[top + 1] = first if swap else second
            top += 2 * (bounds[top + 1] <= q.cutoff)
            q.scored += 2
    return 1
