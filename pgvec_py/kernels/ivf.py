"""Searches an inverted file: the lists around the nearest centroids, sifted by signs, by codes, and in float32."""

import math

import numpy as np

from pgvec_py.kernels.abi import F64, I64, Struct, inline, jit, kernel, struct_at
from pgvec_py.kernels.codes import pack, unpack
from pgvec_py.kernels.heap import push, select, sort_complements
from pgvec_py.kernels.layout import IP, Part, Query
from pgvec_py.kernels.planes import Planes, face, value
from pgvec_py.kernels.shortlist import ADAPT, conclude, consider, squared_reach, worst_wanted
from pgvec_py.kernels.signs import DEVIATION, NODES, Signs, screen, tabulate
from pgvec_py.kernels.simd import lowest_bit, popcount, prefetch

PENDING = 32  # survivors of the signs that wait for their codes to arrive
# Deviations by which a node's estimate may miss and still be looked at. They rise with the share of lists probed, so
# that the signs lose fewer neighbours than the unprobed lists do.
LEAST_DOUBT, MOST_DOUBT = 1.9, 5.0
LEAST, MOST = 0.25, 6.0  # times the effort, for an adaptive search
TABLE_NOISE = 0.03  # the rounding of the tables, as a share of the query's length


class Lists(Struct):
    list_starts: I64  # list i holds the nodes from list_starts[i] to list_starts[i + 1]
    planes: Planes  # each centroid's score, but for a term that is the same for all
    signs: Signs  # where the segment has codes
    gaps: F64  # for a typical query, how far its n-th centroid's score exceeds its first, over its 10th best score


lists_at = struct_at(Lists)


@inline
def _allowed_in(q: Query, part: Part, block: int, start: int, stop: int) -> int:
    """A bit for each allowed node of a block that lies between `start` and `stop`."""
    base = block * NODES
    bits = (1 << min(stop - base, NODES)) - (1 << max(start - base, 0))
    if len(part.nodes):
        bits &= part.nodes[block >> 1] >> (base & 63)
    return bits & ~(1 << (q.hidden - base)) if q.hidden // NODES == block else bits


@inline
def _done_enough(work: float, gap: float, usual: float) -> bool:
    """Whether to stop at a list whose centroid is `gap` behind the first, after `work` times the effort.

    The gap opens slowly for a query that is unlike the rows, which so gets more lists. The fourth power is about the
    highest that costs no more than a fixed number of lists does at equal recall.
    """
    return work >= MOST or (work >= LEAST and math.sqrt(math.sqrt(work)) * gap >= usual)


@jit
def _rank_more(order: I64, ranked: int, more: int) -> int:
    """Extends the sorted start of `order`, and returns its new length."""
    rest = order[ranked:]
    more = min(more, len(rest))
    if more < len(rest):
        select(rest, more)
    for i in range(more):
        push(rest, i, ~rest[i])
    sort_complements(rest, more)
    return ranked + more


@kernel
def search(q: Query, part: Part) -> int:
    """`part.effort` is the number of lists to probe. A filter gets as many allowed nodes as those have nodes."""
    lists, segment, effort, touched = lists_at(part.method), part.segment, part.effort, q.touched
    starts, stride, gain = lists.list_starts, segment.stride, face(q, segment, False)
    if gain == 0:
        return 0
    count = len(starts) - 1
    order = q.beam[segment.nodes : segment.nodes + count]  # the shortlist has the start of the beam
    for i in range(count):
        order[i] = pack(value(q, segment, lists.planes, i, gain), i)

    step, low = tabulate(q, lists.signs, stride) if stride else (0.0, 0.0)
    doubt = LEAST_DOUBT + (MOST_DOUBT - LEAST_DOUBT) * min(1.0, effort / count) ** 0.7
    adaptive = part.flags & ADAPT != 0 and effort < len(lists.gaps)
    scored, bound = q.scored, q.cutoff
    ranked = size = pending = met = quota = 0
    for i in range(count):
        if i + 1 >= ranked and ranked < count:
            ranked = _rank_more(order, ranked, ranked + min(effort, count) * 3 // 2 + 2)
        start, stop = starts[order[i] & 0xFFFFFFFF], starts[(order[i] & 0xFFFFFFFF) + 1]
        if adaptive:
            work, gap = met * count / (effort * segment.nodes), unpack(order[i]) - unpack(order[0])
            if met >= part.want and _done_enough(work, gap, lists.gaps[effort] * squared_reach(q, part, size)):
                break
        elif i < effort:
            quota += stop - start - (start <= q.hidden < stop)
        elif met >= max(quota, part.want):
            break

        centroid = q.bias + np.float64(unpack(order[i]))
        apart = q.length if q.metric == IP else math.sqrt(max(centroid, 0.0) + (TABLE_NOISE * q.length) ** 2)
        hopeful = low + doubt * DEVIATION * apart
        last, following = (stop - 1) // NODES, starts[order[min(i + 1, count - 1)] & 0xFFFFFFFF] // NODES
        for block in range(start // NODES, last + 1):
            bits = _allowed_in(q, part, block, start, stop)
            met += popcount(bits)
            if bits and stride:
                upcoming = block + 2 if block + 2 <= last else following + block + 1 - last
                bits &= screen(q, lists.signs, stride, block, upcoming, step, hopeful, bound - centroid)
            while bits:
                touched[pending] = block * NODES + lowest_bit(bits)
                prefetch(segment.codes, touched[pending] * stride)
                prefetch(segment.codes, touched[pending] * stride + stride - 64)
                pending += 1
                bits &= bits - 1
            if pending >= PENDING or (block == last and (size < part.want or 4 * pending >= PENDING)):
                size, pending = consider(q, part, size, touched[:pending]), 0
                bound = worst_wanted(q, part, size)
    size = consider(q, part, size, touched[:pending])
    conclude(q, part, size)
    q.scored = scored + met
    return 1
