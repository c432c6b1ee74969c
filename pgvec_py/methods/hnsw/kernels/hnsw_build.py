"""Turns candidates into one level of a graph, with no locks and the same result on any number of threads.

`choose` writes only each node's own links. `link_back` then adds the reverse links, each thread to a range of ids.
"""

import numpy as np

from pgvec_py.kernels.common.codes import (
    estimate,
    estimate_all,
    estimate_four,
    insert_sorted,
    pack,
    unpack,
    use_node_as_query,
)
from pgvec_py.kernels.common.hits import has_bit, set_bit
from pgvec_py.kernels.common.layout import Part, Query
from pgvec_py.kernels.toolchain.abi import I32, I64, Struct, inline, jit, kernel
from pgvec_py.kernels.toolchain.simd import less, prefetch, splat
from pgvec_py.methods.hnsw.kernels.hnsw import Graph, descend, id_of, walk

LOOSENING = 1.4
LOOSEST = 2.5
HOSTS = 48  # the beam that looks for a node to hang a lost one on


class Level(Struct):
    part: Part
    names: I32  # the node of each id; empty at the bottom
    links: I32  # ids x room, padded with -1
    room: int  # more than `degree`, so that a list is pruned once for many additions
    degree: int
    least: int  # a node with fewer links chooses again, less strictly: sparse graphs have dead ends
    alpha: float


@inline
def _node(level: Level, i: int) -> int:
    return level.names[i] if len(level.names) else i


@inline
def _count(level: Level, i: int) -> int:
    count = 0
    while count < level.room and level.links[i * level.room + count] >= 0:
        count += 1
    return count


@jit
def _select(q: Query, level: Level, owner: int, size: int, alpha: float) -> int:
    """Links `owner` to each entry of the beam, nearest first, that no link kept before it is much closer to.

    With alpha above 1, a link with the owner's own code shadows only other such copies.
    """
    segment = level.part.segment
    links = level.links
    start = owner * level.room
    kept = 0
    nodes = q.touched
    for i in range(size):
        other = id_of(q.beam[i])
        limit = max(unpack(q.beam[i]) / alpha, 1e-37)
        use_node_as_query(q, segment, _node(level, other))
        shadowed = other == owner
        j = 0
        while j < kept and not shadowed:
            if q.quantised:
                shadowed = less(estimate_four(q, segment, nodes, j, kept - 1), splat(np.float32(limit), 4)) != 0
            else:
                shadowed = estimate(q, segment, nodes[j]) < limit
            j += 4 if q.quantised else 1
        if not shadowed:
            links[start + kept], nodes[kept] = other, _node(level, other)
            kept += 1
            if kept == level.degree:
                break
    for j in range(kept, level.room):
        links[start + j] = -1
    return kept


@jit
def _prune(q: Query, level: Level, owner: int, count: int) -> None:
    for j in range(count):
        q.touched[j] = _node(level, level.links[owner * level.room + j])
    use_node_as_query(q, level.part.segment, _node(level, owner))
    estimate_all(q, level.part.segment, q.touched, 0, count)
    for j in range(count):
        insert_sorted(q.beam, j, pack(q.estimates[j], level.links[owner * level.room + j] << 2))
    alpha = level.alpha
    while _select(q, level, owner, count, alpha) < min(count, level.least) and alpha < LOOSEST:
        alpha *= LOOSENING


@kernel
def choose(q: Query, level: Level, start: int, stop: int) -> int:
    """Turns each row of candidates, which has gaps and repeats, into the node's own links."""
    links = level.links
    visited = q.visited
    for owner in range(start, stop):
        first = owner * level.room
        count = 0
        for j in range(first, first + level.room):
            other = links[j]
            if other >= 0:
                links[first + count] = other
                count += not has_bit(visited, other)
                set_bit(visited, other)
        for j in range(first, first + count):
            visited[links[j] >> 6] = 0
        _prune(q, level, owner, count)
    return 0


@kernel
def link_back(q: Query, level: Level, owners: I32, table: I32, start: int, stop: int) -> int:
    """Adds the reverse of each link to an id between `start` and `stop`. `table` has a row for each owner."""
    links = level.links
    room = level.room
    width = len(table) // len(owners)
    for i in range(len(owners)):
        for j in range((i + 1) * width, min(len(table), (i + 2) * width)):
            if table[j] < 0:
                break
            prefetch(links, table[j] * room)
        for j in range(i * width, (i + 1) * width):
            other = table[j]
            count = 0
            if other < 0:
                break
            if start <= other < stop:
                while links[other * room + count] >= 0 and links[other * room + count] != owners[i]:
                    count += 1
                links[other * room + count] = owners[i]
                if count + 1 == room:
                    _prune(q, level, other, room)
    return 0


@kernel
def trim(q: Query, level: Level, start: int, stop: int) -> int:
    for i in range(start, stop):
        if level.links[i * level.room + level.degree] >= 0:
            _prune(q, level, i, _count(level, i))
    return 0


@kernel
def flood(links: I32, degree: int, origin: int, reached: I64, stack: I32) -> int:
    """Marks what can be reached from `origin` and was not marked yet. Returns how many that was."""
    set_bit(reached, origin)
    stack[0] = origin
    count = 1
    done = 0
    while done < count:
        if done + 8 < count:
            prefetch(links, stack[done + 8] * degree)
            prefetch(links, stack[done + 8] * degree + 16)
        for j in range(degree):
            other = links[stack[done] * degree + j]
            if other >= 0 and not has_bit(reached, other):
                set_bit(reached, other)
                stack[count] = other
                count += 1
        done += 1
    return count


@kernel
def connect(q: Query, level: Level, graph: Graph, reached: I64, stack: I32, start: int, stop: int) -> int:
    """Links to each node of the bottom level that the entry point does not reach, from a near one that it does."""
    part = level.part
    links = level.links
    room = level.room
    last = level.degree - 1
    for lost in range(start, stop):
        if has_bit(reached, lost):
            continue
        use_node_as_query(q, part.segment, lost)
        entry = graph.upper_nodes[descend(q, part, graph)]
        entry = entry if has_bit(reached, entry) else graph.upper_nodes[0]
        size = walk(q, part, links, room, level.names, entry, graph, HOSTS)
        host = id_of(q.beam[0])
        for i in range(min(size, 8) - 1, -1, -1):
            if links[id_of(q.beam[i]) * room + last] < 0:
                host = id_of(q.beam[i])
        slot = host * room + min(_count(level, host), last)
        # A link that has to make way now passes through the lost node, so its far end stays reached.
        present = links[slot] < 0
        for j in range(last + 1):
            present |= links[lost * room + j] == links[slot]
        if not present:
            links[lost * room + min(_count(level, lost), last)] = links[slot]
        links[slot] = lost
        flood(links, room, lost, reached, stack)
    return 0
