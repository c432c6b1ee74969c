"""Searches an inverted file: the lists around the nearest centroids, sifted by signs, by codes, and in float32."""

import math

import numpy as np

from pgvec_py.core.constants import CALIBRATED, IP
from pgvec_py.kernels.common.codes import pack, unpack
from pgvec_py.kernels.common.effort import note_effort, should_scan, wanted_effort
from pgvec_py.kernels.common.heap import push, select, sort_complements
from pgvec_py.kernels.common.layout import Part, Query
from pgvec_py.kernels.common.shortlist import conclude, consider, last_listed, worst_wanted
from pgvec_py.kernels.toolchain.abi import I64, Struct, inline, jit, kernel, struct_at
from pgvec_py.kernels.toolchain.simd import lowest_bit, popcount, prefetch
from pgvec_py.methods.ivf.kernels.signs import DEVIATION, NODES, Signs, screen, tabulate
from pgvec_py.methods.shared.kernels.planes import Planes, face, value

PENDING = 32  # survivors of the signs that wait for their codes to arrive
# Deviations by which a node's estimate may miss and still be looked at. They rise with the fraction of lists probed, so
# that the signs lose fewer neighbours than the unprobed lists do.
LEAST_DOUBT = 1.9
MOST_DOUBT = 5.0
TABLE_NOISE = 0.03  # the rounding of the tables, as a fraction of the query's length


class Lists(Struct):
    list_starts: I64  # list i holds the nodes from list_starts[i] to list_starts[i + 1]
    planes: Planes  # each centroid's score, but for a term that is the same for all
    signs: Signs  # where the segment has codes


lists_at = struct_at(Lists)


@inline
def _allowed_in(q: Query, part: Part, block: int, start: int, stop: int) -> int:
    """Returns a bit for each allowed node of a block that lies between `start` and `stop`."""
    base = block * NODES
    bits = (1 << min(stop - base, NODES)) - (1 << max(start - base, 0))
    if len(part.nodes):
        bits &= part.nodes[block >> 1] >> (base & 63)
    return bits & ~(1 << (q.hidden - base)) if q.hidden // NODES == block else bits


@inline
def _doubt(probed: float) -> float:
    """Returns the doubt of a search that probes this fraction of the lists."""
    return LEAST_DOUBT + (MOST_DOUBT - LEAST_DOUBT) * min(1.0, probed) ** 0.7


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
    """Searches the nearest lists. The effort is their number; a filter gets as many allowed nodes as those have nodes.

    A user's effort counts the lists themselves, and a calibrated one lists of the average size.
    """
    lists = lists_at(part.method)
    segment = part.segment
    touched = q.touched
    starts = lists.list_starts
    stride = segment.stride
    gain = face(q, segment, False)
    if gain == 0:
        return 0
    count = len(starts) - 1
    order = q.beam[segment.nodes : segment.nodes + count]  # the shortlist has the start of the beam
    for i in range(count):
        order[i] = pack(value(q, segment, lists.planes, i, gain), i)

    step, low = tabulate(q, lists.signs, stride) if stride else (0.0, 0.0)
    scored = q.scored
    bound = q.cutoff
    last_hit = np.inf
    effort = wanted_effort(q, part, np.inf)
    doubt = _doubt(effort / count)
    ranked = size = pending = met = quota = 0
    for i in range(count):
        if i + 1 >= ranked and ranked < count:
            ranked = _rank_more(order, ranked, ranked + int(min(effort, count, 4 * i + 16)) * 3 // 2 + 2)
        start = starts[order[i] & 0xFFFFFFFF]
        stop = starts[(order[i] & 0xFFFFFFFF) + 1]
        if part.flags & CALIBRATED:
            if last_listed(q, part, size) < last_hit:
                last_hit = last_listed(q, part, size)
                effort = wanted_effort(q, part, last_hit)
                doubt = _doubt(effort / count)
            spent = met * count / segment.nodes
            if should_scan(part, effort, spent):
                return 0
            if spent >= effort and met >= part.want:
                break
        elif i < effort:
            quota += stop - start - (start <= q.hidden < stop)
        elif met >= max(quota, part.want):
            break

        centroid = q.bias + np.float64(unpack(order[i]))
        apart = q.length if q.metric == IP else math.sqrt(max(centroid, 0.0) + (TABLE_NOISE * q.length) ** 2)
        hopeful = low + doubt * DEVIATION * apart
        last = (stop - 1) // NODES
        following = starts[order[min(i + 1, count - 1)] & 0xFFFFFFFF] // NODES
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
                size = consider(q, part, size, touched[:pending])
                pending = 0
                bound = worst_wanted(q, part, size)
    size = consider(q, part, size, touched[:pending])
    conclude(q, part, size)
    q.scored = scored + met
    note_effort(q, effort)
    return 1
