"""Scans a part's allowed nodes on their codes of four bits, which is quicker than an exact scan and all but exact."""

from pgvec_py.kernels.common.codes import nibble_deviation, nibbles_could_reach, reach, usual_caution
from pgvec_py.kernels.common.layout import NIBBLES, Part, Query
from pgvec_py.kernels.common.scan import keep_within, list_allowed, offer_best, round_scratch, round_size, scan_part
from pgvec_py.kernels.common.shortlist import conclude, consider
from pgvec_py.kernels.toolchain.abi import inline, kernel

DEVIATIONS = 4.0  # of its estimate, by which a node must lie beyond the cutoff to be ruled out
FAR = 1e37  # beyond every estimate; an infinite cutoff times an error of zero would be NaN


@inline
def _keep_doubtful(q: Query, part: Part, count: int) -> int:
    """Keeps those of a round's nodes that could still be hits. Returns how many."""
    segment = part.segment
    nodes = q.touched
    _, estimates = round_scratch(q)
    cutoff = min(reach(q, 0.0, segment.longest, min(1.0, 2 * usual_caution(segment))), FAR)  # for the query's error
    doubt = DEVIATIONS * nibble_deviation(q, segment, cutoff)
    kept = 0
    for i in range(keep_within(q, count, cutoff + doubt * segment.longest)):
        nodes[kept] = nodes[i]
        kept += nibbles_could_reach(segment, nodes[i], estimates[i], doubt, cutoff)
    return kept


@kernel
def search(q: Query, part: Part) -> int:
    """Offers the nodes with the best nibbles, and narrows those that are then in doubt by byte codes and float32."""
    segment = part.segment
    if not q.quantised or len(segment.nibbles) == 0:
        scan_part(q, part)
        return 1
    start = 0
    while start < segment.nodes:
        count, start = list_allowed(q, part, start, segment.nodes, round_size(q))
        q.quantised = NIBBLES
        offer_best(q, part, count)
        q.quantised = 1
        doubtful = _keep_doubtful(q, part, count)
        conclude(q, part, consider(q, part, 0, q.touched[:doubtful]))
        q.scored -= doubtful  # each node counts once
    return 1
