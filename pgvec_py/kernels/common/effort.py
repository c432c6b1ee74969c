"""Sets the effort of each search from the contrast of its hits.

A hit's contrast is how far its score lies below the mean of a segment's scores for that query, as a fraction of that
mean. An inner product has no zero to measure from, so its unit is the query's length times a distance between nodes.
Rows that stand out are easy to find: whatever the method, the effort that a recall needs falls steeply with the
contrast of the last hit, and `build.calibrate` measures how. A search's hits only ever improve, so the effort that it
asks for only ever falls, and it stops once it has spent that much.
"""

import math

from pgvec_py.core.constants import IP, L2
from pgvec_py.kernels.common.codes import FINEST, encode_query, estimate_all
from pgvec_py.kernels.common.distance import score
from pgvec_py.kernels.common.layout import NIBBLES, Part, Query, Segment
from pgvec_py.kernels.toolchain.abi import F32, F64, inline, jit, kernel
from pgvec_py.kernels.toolchain.simd import move

SAMPLE = 64  # nodes from which the mean score is estimated
PATIENCE = 4  # a search that still wants more than its limit gives up after one part in this many of the limit


@inline
def _product_unit(q: Query, segment: Segment) -> float:
    dims = segment.dims
    vectors = segment.vectors
    across = score(L2, vectors, 0, vectors, (segment.nodes - 1) * dims, dims)
    return math.sqrt(-score(IP, q.vector, 0, q.vector, 0, dims)) * math.sqrt(across)


@jit
def sample_scores(q: Query, segment: Segment) -> None:
    """Estimates an encoded query's mean score, and its unit of contrast. Overwrites the start of q.touched."""
    count = min(SAMPLE, segment.nodes)
    for i in range(count):
        q.touched[i] = (2 * i + 1) * segment.nodes // (2 * count)  # near nodes are stored together, so this spreads
    quantised = q.quantised
    scored = q.scored
    q.quantised = NIBBLES if quantised and len(segment.nibbles) else quantised
    estimate_all(q, segment, q.touched, 0, count)
    q.quantised = quantised
    q.scored = scored
    total = 0.0
    for i in range(count):
        total += q.estimates[i]
    q.mean_score = total / count
    q.contrast_unit = max(_product_unit(q, segment) if q.metric == IP else q.mean_score, 1e-100)


@jit
def _effort_at(q: Query, part: Part, hit: float) -> float:
    contrasts = part.contrasts
    efforts = part.log_efforts
    contrast = (q.mean_score - hit) / q.contrast_unit
    if not contrast > contrasts[0]:
        return math.exp(efforts[0])
    for i in range(1, len(contrasts)):
        if contrast < contrasts[i]:
            along = (contrast - contrasts[i - 1]) / (contrasts[i] - contrasts[i - 1])
            return math.exp(efforts[i - 1] + along * (efforts[i] - efforts[i - 1]))
    return math.exp(efforts[len(efforts) - 1])


@inline
def wanted_effort(q: Query, part: Part, last_hit: float) -> float:
    """Returns the effort that a search needs if the last of the hits that it has found in this part has this score.

    A radius, or the hits of earlier parts, also say how far any hit here must stand out. That counts for less, since
    it does not show that the search has come to the right place.
    """
    if len(part.contrasts) == 0:
        return float(part.effort)
    effort = _effort_at(q, part, last_hit)
    return min(effort, part.cutoff_factor * _effort_at(q, part, q.cutoff)) if q.cutoff < last_hit else effort


@inline
def should_scan(part: Part, wanted: float, spent: float) -> bool:
    """Says whether a search should give up, since a scan costs less than the effort that it wants."""
    return wanted > part.effort and spent * PATIENCE >= part.effort


@inline
def note_effort(q: Query, effort: float) -> None:
    """Keeps the effort of the first part that is searched, for `explain`."""
    q.effort = q.effort or int(math.ceil(effort))


@kernel
def describe_scores(q: Query, segment: Segment, queries: F32, means: F64, units: F64) -> int:
    """Writes what `sample_scores` estimates for each of the stored-form `queries`."""
    dims = len(q.vector)
    for i in range(len(means)):
        move(q.vector, 0, queries, i * dims, dims)
        encode_query(q, segment, FINEST)
        sample_scores(q, segment)
        means[i] = q.mean_score
        units[i] = q.contrast_unit
    return 0
