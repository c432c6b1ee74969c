"""Searches tables of hyperplane hashes, with multi-probe (Lv et al., 2007).

Flipping some of the query's bits costs the sum of its squared margins at those planes. One heap yields the buckets of
all tables by ascending cost. Its entries are `pack(cost, table << 24 | ranks)`, where `ranks` has a bit for each
flipped plane, counted from the one that lies nearest to the query.
"""

from pgvec_py.kernels.common.codes import insert_sorted, pack, unpack
from pgvec_py.kernels.common.heap import pop, push
from pgvec_py.kernels.common.layout import Part, Query
from pgvec_py.kernels.common.shortlist import consider
from pgvec_py.kernels.toolchain.abi import I64, Struct, inline, jit, kernel, struct_at
from pgvec_py.kernels.toolchain.simd import lowest_bit, prefetch
from pgvec_py.methods.shared.kernels.candidates import GIVE_UP, Candidates, gather, next_goal, settle
from pgvec_py.methods.shared.kernels.planes import Planes, face, value

AHEAD = 16  # buckets that are looked up together, so that their cache misses overlap


class Tables(Struct):
    tables: int
    key_bits: int
    planes: Planes  # tables x key_bits
    candidates: Candidates  # each table's members are in order of key
    buckets: I64  # table << key_bits | key and the first place in `members`, for each bucket; then one past the end
    shift: int
    directory: I64  # the first bucket for each value of (table << key_bits | key) >> shift


tables_at = struct_at(Tables)


@jit
def _hash(q: Query, part: Part, tables: Tables, gain: float, homes: I64, margins: I64) -> None:
    """Finds the query's bucket in each table, and that table's `pack(squared margin, bit)`, ascending."""
    bits = tables.key_bits
    for table in range(tables.tables):
        homes[table] = table << bits
        for bit in range(bits):
            margin = value(q, part.segment, tables.planes, table * bits + bit, gain)
            homes[table] |= (margin > 0) << bit
            insert_sorted(margins[table * bits :], bit, pack(margin * margin, bit))


@inline
def _next_bucket(heap: I64, size: int, bits: int, homes: I64, margins: I64) -> tuple[int, int]:
    """Pops the cheapest probe and pushes the two that follow from it. Returns its bucket and the heap's size."""
    entry = pop(heap, size)
    size -= 1
    probe = entry & 0xFFFFFFFF
    cost = unpack(entry)
    table = probe >> 24
    ranks = probe & 0xFFFFFF
    last = -1
    bucket = homes[table]
    own = margins[table * bits :]
    while ranks:
        last = lowest_bit(ranks)
        bucket ^= 1 << (own[last] & 0xFF)
        ranks &= ranks - 1
    if last + 1 < bits:
        cost += unpack(own[last + 1])
        size = push(heap, size, pack(cost, probe | 1 << (last + 1)))
        if last >= 0:
            size = push(heap, size, pack(cost - unpack(own[last]), probe + (1 << last)))
    return bucket, size


@kernel
def search(q: Query, part: Part) -> int:
    """Probes the tables. The effort is the number of buckets for each table, the query's own included."""
    tables = tables_at(part.method)
    bits = tables.key_bits
    count = tables.tables
    buckets = tables.buckets
    members = tables.candidates.members
    gain = face(q, part.segment, True)
    room = q.beam[part.segment.nodes :]
    reserved = AHEAD + count * (bits + 1)
    if gain == 0 or reserved + count > len(room):
        return 0
    batch = room[:AHEAD]
    homes = room[AHEAD:]
    margins = room[AHEAD + count :]
    heap = room[reserved:]
    _hash(q, part, tables, gain, homes, margins)
    for table in range(count):
        heap[table] = pack(-0.0, table << 24)

    size = count
    goal = 0.0
    listed = found = met = seen = probed = 0
    while size:
        # Under a filter, a probe counts for the fraction of its members that are allowed.
        spent = probed / count * ((met + 1) / (seen + 1) if len(part.nodes) else 1.0)
        if spent >= goal and found >= part.want:
            listed = consider(q, part, listed, q.touched[listed:found])
            goal = next_goal(q, part, listed, spent)
            if goal <= spent:
                return settle(q, part, listed, found, goal != GIVE_UP)
        if size + AHEAD > len(heap) or seen - met > 8 * part.eligible + 4096:  # a scan is then the cheaper
            return settle(q, part, listed, found, False)
        taken = 0
        left = int(max(goal, 1.0) * count) - probed
        while size and taken < min(AHEAD, left if left > 0 else 1 - left // 4):
            batch[taken], size = _next_bucket(heap, size, bits, homes, margins)
            prefetch(tables.directory, batch[taken] >> tables.shift)
            taken += 1
        for i in range(taken):
            place = tables.directory[batch[i] >> tables.shift]
            while buckets[2 * place] < batch[i]:
                place += 1
            batch[i] = place if buckets[2 * place] == batch[i] else -1
            prefetch(members, buckets[2 * place + 1])
        for place in batch[:taken]:
            if place >= 0:
                start = buckets[2 * place + 1]
                stop = buckets[2 * place + 3]
                found, more = gather(q, part, members, start, stop, found)
                met = met + more
                seen = seen + stop - start
        probed += taken
    return settle(q, part, listed, found, True)
