"""Evaluates affine functions of the query: the hyperplanes of LSH and Annoy, and the distances to IVF's centroids.

A plane's value is offset + scale * <normal, query - centre>. Under ip the query is taken from the origin instead.
"""

import math

import numpy as np

from pgvec_py.core.constants import IP
from pgvec_py.kernels.common.codes import code_dot, fetch_node, pack, subtract, use_node_as_query
from pgvec_py.kernels.common.distance import dot, score
from pgvec_py.kernels.common.layout import Query, Segment
from pgvec_py.kernels.toolchain.abi import F32, F64, I32, I64, U8, Struct, inline, jit, kernel
from pgvec_py.kernels.toolchain.simd import prefetch


class Planes(Struct):
    plane_codes: U8  # planes x stride, coded as nodes are, where the segment has codes
    plane_normals: F32  # planes x dims, where it has none
    plane_terms: F64  # planes x 2: the scale and the offset


@jit
def face(q: Query, segment: Segment, unit: bool) -> float:
    """Readies an encoded query for `value`, and returns its gain: 0 if the planes cannot place this query.

    With `unit`, a query under ip counts as being of unit length.
    """
    if segment.stride == 0:
        subtract(q.vector, 0, segment.centre, 0.0 if q.metric == IP else 1.0, q.centred)
        gain = 1.0
    elif q.quantised:
        gain = q.scale if q.metric == IP else q.scale / 2
    else:
        return 0.0
    if unit and q.metric == IP:
        squared = -score(IP, q.vector, 0, q.vector, 0, segment.dims)
        return gain / math.sqrt(squared) if squared > 0 else 0.0
    return gain


@inline
def face_node(q: Query, segment: Segment, node: int) -> float:
    """Does what `face` does, for a stored node."""
    if segment.stride == 0:
        subtract(segment.vectors, node * segment.dims, segment.centre, 1.0, q.centred)
        return 1.0
    use_node_as_query(q, segment, node)
    return q.scale / 2


@inline
def value(q: Query, segment: Segment, planes: Planes, plane: int, gain: float) -> float:
    if segment.stride:
        product = np.float64(code_dot(planes.plane_codes, plane * segment.stride, q.code, segment.stride) - q.offset)
    else:
        product = np.float64(dot(planes.plane_normals, plane * segment.dims, q.centred, 0, segment.dims))
    terms = planes.plane_terms
    return terms[np.uint64(2 * plane + 1)] + terms[np.uint64(2 * plane)] * gain * product


@inline
def fetch_plane(segment: Segment, planes: Planes, plane: int) -> None:
    prefetch(planes.plane_terms, 2 * plane)
    for i in range(0, segment.stride, 64):
        prefetch(planes.plane_codes, plane * segment.stride + i)


@kernel
def relabel(q: Query, segment: Segment, planes: Planes, nodes: I32, labels: I32, starts: I64, choices: I32) -> int:
    """Gives each node the lowest plane among choices[starts[label] : starts[label + 1]], of which there is one."""
    for i in range(len(nodes)):
        fetch_node(segment, nodes[min(i + 2, len(nodes) - 1)])
        gain = face_node(q, segment, nodes[i])
        best = 2**63 - 1
        for plane in choices[starts[labels[i]] : starts[labels[i] + 1]]:
            best = min(best, pack(value(q, segment, planes, plane, gain), plane))
        labels[i] = best & 0xFFFFFFFF
    return 0


@kernel
def sides(q: Query, segment: Segment, planes: Planes, start: int, out: I32) -> int:
    """Sets bit b of out[i] where node start + i lies above plane b."""
    for i in range(len(out)):
        gain = face_node(q, segment, start + i)
        bits = 0
        for plane in range(len(planes.plane_terms) // 2):
            bits |= (value(q, segment, planes, plane, gain) > 0) << plane
        out[i] = bits
    return 0
