"""Searches a k-d tree exactly, with the incremental bounds of Arya and Mount (1993).

Every metric's score is a sum over the axes. So is a cell's bound, and stepping to a far child changes one term of it.
"""

import numpy as np

from pgvec_py.core.constants import IP, L1
from pgvec_py.kernels.common.layout import Part, Query
from pgvec_py.kernels.toolchain.abi import F32, I32, Struct, inline, kernel, struct_at
from pgvec_py.kernels.toolchain.simd import view
from pgvec_py.methods.shared.kernels.cells import rounding, scan_leaf

DEPTH = 64  # more than halving can reach


class Tree(Struct):
    cells: I32  # see `cells`
    splits: F32  # cells x 3: the axis, the first child's greatest coordinate on it, and the second child's least
    box: F32  # the least coordinates of all nodes, and then the greatest


tree_at = struct_at(Tree)


@inline
def _term(metric: int, x: float, edge: float) -> float:
    return -x * edge if metric == IP else abs(x - edge) if metric == L1 else (x - edge) * (x - edge)


@kernel
def search(q: Query, part: Part) -> int:
    tree = tree_at(part.method)
    dims = part.segment.dims
    metric = q.metric
    vector = q.vector
    cells = tree.cells
    splits = tree.splits
    terms = view(q.tables, np.float64)
    bound = 0.0
    magnitude = 0.0
    for axis in range(dims):
        x = np.float64(vector[axis])
        low = np.float64(tree.box[axis])
        high = np.float64(tree.box[dims + axis])
        terms[axis] = _term(metric, x, (high if x > 0 else low) if metric == IP else min(max(x, low), high))
        bound += terms[axis]
        magnitude += abs(x) * max(-low, high)
    # Rounding must not put a node's score below its cell's bound.
    shrink = 1.0 if metric == IP else 1 - rounding(dims)
    slack = rounding(dims) * magnitude if metric == IP else 0.0

    # A far child waits as (cell, axis, changes made before it, term, bound). A change is (axis, the former term).
    waiting = q.beam[: 5 * DEPTH]
    changes = q.beam[5 * DEPTH : 7 * DEPTH]
    waiting_reals = view(waiting, np.float64)
    former = view(changes, np.float64)
    cell = top = changed = 0
    while True:
        while cells[np.uint64(3 * cell + 2)] > 0:
            child = cells[np.uint64(3 * cell + 2)]
            axis = int(splits[np.uint64(3 * cell)])
            x = np.float64(vector[np.uint64(axis)])
            low = np.float64(splits[np.uint64(3 * cell + 1)])
            high = np.float64(splits[np.uint64(3 * cell + 2)])
            above = x > 0 if metric == IP else 2 * x > low + high
            term = _term(metric, x, low if above else high)
            far = bound + (term - terms[np.uint64(axis)])
            waiting[top] = child + 1 - above
            waiting[top + 1] = axis
            waiting[top + 2] = changed
            waiting_reals[top + 3] = term
            waiting_reals[top + 4] = far
            top += 5 * (far * shrink - slack <= q.cutoff)
            cell = child + above
        scan_leaf(q, part, cells[3 * cell], cells[3 * cell + 1])

        top -= 5
        while top >= 0 and waiting_reals[top + 4] * shrink - slack > q.cutoff:
            top -= 5
        if top < 0:
            return 1
        while changed > waiting[top + 2]:
            changed -= 2
            terms[changes[changed]] = former[changed + 1]
        cell = waiting[top]
        axis = waiting[top + 1]
        bound = waiting_reals[top + 4]
        changes[changed], former[changed + 1] = axis, terms[axis]
        terms[axis] = waiting_reals[top + 3]
        changed += 2
