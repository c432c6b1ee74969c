"""Runs a query, or many, over the parts of a plan."""

from pgvec_py.core.constants import VALID
from pgvec_py.kernels.common.codes import FINEST, encode_query, exact
from pgvec_py.kernels.common.effort import sample_scores
from pgvec_py.kernels.common.hits import allowed, begin, finish, offer
from pgvec_py.kernels.common.layout import Part, Query, part_at
from pgvec_py.kernels.common.rows import decode
from pgvec_py.kernels.common.scan import scan_part
from pgvec_py.kernels.common.twins import node_with
from pgvec_py.kernels.toolchain.abi import F32, F64, I32, I64, U8, Struct, call, jit, kernel
from pgvec_py.kernels.toolchain.simd import move


@jit
def _offer_twin(q: Query, part: Part) -> None:
    """Offers the node that has the query's own vector, which an approximate search could miss."""
    node = node_with(part.segment, q.vector)
    if node >= 0 and allowed(q, part, node):
        offer(q, part, node, exact(q, part.segment, node))
        q.twin = node


@kernel
def run(q: Query, plan: I64) -> int:
    """Searches for q.vector, and returns the number of hits. `plan` holds the addresses of parts."""
    begin(q)
    for address in plan:
        part = part_at(address)
        encode_query(q, part.segment, FINEST)
        q.twin = -1
        if part.search != 0:
            _offer_twin(q, part)
        if len(part.contrasts):
            sample_scores(q, part.segment)
        if part.search == 0 or call(part.search, q, part) == 0:
            scan_part(q, part)
            q.scans += part.search != 0
    finish(q)
    return q.count


@kernel
def load_query(q: Query, datum: U8) -> int:
    """Decodes a datum into q.vector, and returns its status."""
    q.scored = 0
    q.scans = 0
    return decode(q.metric, datum, 0, len(datum), q.vector, 0, len(q.vector))


class Repeat(Struct):
    """A search in which only the query changes, and where its hits go."""

    query: Query
    plan: I64
    keys: I64
    distances: F64


@kernel
def repeat(search: Repeat, datum: U8) -> int:
    """Runs a prepared search for a new query. Returns the number of hits, or -1 if the query is not valid."""
    q = search.query
    if load_query(q, datum) != VALID:
        return -1
    q.k = len(search.keys)
    run(q, search.plan)
    move(search.keys, 0, q.keys, 0, q.count)
    move(search.distances, 0, q.distances, 0, q.count)
    return q.count


@kernel
def spread(sources: I64, counts: I32, repeated: I64, ranks: I64) -> int:
    """Writes, for each hit of a batch, the source of its query and its rank."""
    done = 0
    for i in range(len(counts)):
        for rank in range(1, counts[i] + 1):
            repeated[done] = sources[i]
            ranks[done] = rank
            done += 1
    return done


@kernel
def run_many(
    q: Query, plan: I64, vectors: F32, picks: I32, own_keys: I64, hidden: I32, keys: I64, distances: F64, counts: I32
) -> int:
    """Searches for each of the stored-form `vectors` that `picks` names, and writes the hits end to end.

    Each query leaves out its entry of `own_keys`, if there are any; and treats its entry of `hidden` as absent.
    """
    dims = len(q.vector)
    written = 0
    q.has_own_key = len(own_keys)
    for i in range(len(picks)):
        move(q.vector, 0, vectors, picks[i] * dims, dims)
        q.hidden = hidden[i] if len(hidden) else -1
        q.own_key = own_keys[i] if len(own_keys) else 0
        counts[i] = run(q, plan)
        move(keys, written, q.keys, 0, q.count)
        move(distances, written, q.distances, 0, q.count)
        written += q.count
    q.has_own_key = 0
    q.hidden = -1
    return written
