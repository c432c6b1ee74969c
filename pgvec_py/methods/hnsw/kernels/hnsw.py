"""Searches a hierarchical navigable small world graph (Malkov and Yashunin, 2018).

The beam is one ascending array of `pack(estimate, id << 2 | flags)`. A node that may not be returned is walked like any
other, but does not count towards the beam's width.

A walk mostly waits for memory. So once the front of the beam has settled, each step works on three sets of nodes: it
fetches the links of one, fetches the codes of the last one's neighbours, and estimates the neighbours of the one
before. That takes a fifth less time than finishing each step before the next.
"""

import math

import numpy as np

from pgvec_py.core.constants import NO_CODES, NO_FINGER
from pgvec_py.kernels.common.codes import (
    estimate,
    estimate_all,
    estimate_fetched,
    fetch_codes,
    insert_sorted,
    nibble_deviation,
    nibbles_could_reach,
    pack,
    rerank,
    unpack,
)
from pgvec_py.kernels.common.effort import note_effort, should_scan, wanted_effort
from pgvec_py.kernels.common.hits import allowed, set_bit
from pgvec_py.kernels.common.layout import NIBBLES, Part, Query
from pgvec_py.kernels.common.scan import BLOCK
from pgvec_py.kernels.toolchain.abi import F32, I32, I64, Struct, inline, jit, kernel, struct_at
from pgvec_py.kernels.toolchain.simd import lowest_bit, prefetch
from pgvec_py.methods.hnsw.kernels.finger import EDGES, Finger, fetch_edges, screen, tabulate

# The flags of an item of the beam.
EXPANDED = 1  # its links have been followed
BARRED = 2  # it may not be returned
FAR = 3e38  # the estimate of a hidden entry point
MOST_WIDENING = 4  # times the effort, for a query with many nodes at about the same distance
NARROWING = 0.95  # the beam is narrowed once the effort that is wanted has fallen to this fraction
SETTLED = 1  # with more expanded nodes than this at the front of the beam, a walk overlaps its steps
TOGETHER = 2  # nodes that each step then expands; one takes a tenth longer
SOON = 4  # a node that enters the beam before this place has its links fetched at once, which saves 4%
MOST_ESTIMATED = (2 * TOGETHER + 1) * 128  # in one step, at the greatest degree


class Graph(Struct):
    """The links of every level of a segment's graph."""

    degree: int
    links: I32  # nodes x degree, padded with -1
    # Each upper level holds a prefix of upper_nodes, and its links are places in that array. The entry point is first.
    upper_degree: int
    upper_nodes: I32
    upper_links: I32
    upper_starts: I64  # the first row of each level in upper_links, top level first
    growth: float  # around a typical query, the n-th nearest score grows as n ** growth
    finger: Finger


graph_at = struct_at(Graph)


@inline
def id_of(item: int) -> int:
    return (item & 0xFFFFFFFF) >> 2


@inline
def _gather(links: I32, start: int, stop: int, visited: I64, touched: I32, count: int) -> int:
    """Appends the ids of links[start:stop] that are not yet visited to touched[:count]. Returns the new count."""
    for i in range(start, stop):
        other = links[i]
        if other < 0:
            break
        word = visited[np.uint64(other >> 6)]
        visited[np.uint64(other >> 6)] = word | 1 << (other & 63)
        touched[np.uint64(count)] = other
        count += ~word >> (other & 63) & 1
    return count


@inline
def _gather_some(links: I32, start: int, chosen: int, most: int, visited: I64, touched: I32, count: int) -> int:
    """Does what `_gather` does, for those of the `most` links from `start` on that have a bit in `chosen`."""
    chosen &= (1 << min(most, EDGES)) - 1
    while chosen:
        i = start + lowest_bit(chosen)
        chosen &= chosen - 1
        count = _gather(links, i, i + 1, visited, touched, count)
    return count


@inline
def _fetch_links(links: I32, degree: int, finger: Finger, screened: bool, node: int) -> None:
    for i in range(0, degree, 16):
        prefetch(links, node * degree + i)
    prefetch(links, (node + 1) * degree - 1)
    if screened:
        fetch_edges(finger, node)


@inline
def _expand(beam: I64, size: int, cursor: int) -> int:
    """Marks the item at `cursor` as expanded, and returns the place of the next that is not."""
    beam[cursor] |= EXPANDED
    while cursor < size and beam[cursor] & EXPANDED:
        cursor += 1
    return cursor


@inline
def _reach(want: int, effort: float, growth: float) -> tuple[int, float, float]:
    """Returns what an effort means for a walk: its width, its slack and its inner slack.

    The walk expands every node within `slack` times the score of the `width`-th allowed node, or within the inner
    slack times that of the node a quarter as far down the beam. So the effort is the beam of a typical query, and one
    with many nodes at about the same distance gets more.
    """
    width = max(want, int(math.sqrt(want * effort) if growth else effort))
    slack = (effort / width) ** growth
    return width, slack, slack * 3**growth


@inline
def _bound(beam: I64, edge: int, slack: float, inner_slack: float) -> float:
    """Returns the score beyond which no node is expanded; see `_reach`."""
    return max(unpack(beam[edge]) * slack, unpack(beam[edge >> 2]) * inner_slack)


@inline
def _room(part: Part, effort: float, thinning: float) -> int:
    """Returns the most items that a beam may hold."""
    return min(int((MOST_WIDENING * effort + 16) * thinning), part.segment.nodes)


@inline
def _allowed_items(beam: I64, size: int, most: int) -> tuple[int, int]:
    """Counts the beam's items that may be returned, up to `most`. Returns that, and the place of the last of them."""
    count = last = 0
    for i in range(size):
        if not beam[i] & BARRED:
            count = count + 1
            last = i
            if count == most:
                break
    return count, last


@inline
def _last_hit(beam: I64, size: int, want: int, masked: bool) -> float:
    """Returns the score of the `want`-th item that may be returned, or infinity if there are fewer."""
    count, place = _allowed_items(beam, size, want) if masked else (min(size, want), want - 1)
    return np.float64(unpack(beam[place])) if count == want else np.inf


@inline
def _start(q: Query, part: Part, names: I32, entry: int) -> tuple[int, bool]:
    """Puts the entry point in the beam. Returns how many ids are now visited, and whether the entry point is barred."""
    set_bit(q.visited, entry)
    q.touched[0] = entry
    count = 1
    if q.hidden >= 0 and len(names) == 0:
        set_bit(q.visited, q.hidden)
        q.touched[1] = q.hidden
        count = 2
    node = names[entry] if len(names) else entry
    barred = len(names) == 0 and not allowed(q, part, node)
    q.beam[0] = pack(FAR if node == q.hidden else estimate(q, part.segment, node), entry << 2 | BARRED * barred)
    return count, barred


@inline
def _list_nodes(names: I32, touched: I32, first: int, count: int) -> int:
    """Returns where in `touched` the nodes of the ids touched[first:count] start. An upper level's are appended."""
    if len(names):
        for i in range(count - first):
            touched[count + i] = names[touched[first + i]]
    return count if len(names) else first


@inline
def _list_near(estimates: F32, count: int, bound: float, places: I32) -> int:
    """Lists the places of the estimates below `bound`, without a branch for each, which could not be predicted."""
    near = 0
    for i in range(count):
        places[np.uint64(near)] = i
        near += estimates[np.uint64(i)] < bound
    return near


@inline
def _move_edge(beam: I64, place: int, barred: bool, live: int, edge: int, width: int) -> tuple[int, int]:
    """Returns the count of allowed items, up to `width`, and the place of the last, after an insertion at `place`."""
    if live < width:
        live += not barred
        if place <= edge:
            edge += 1
        elif not barred:
            edge = place
    elif place <= edge:
        edge += 1
        if not barred:
            edge -= 1
            while beam[edge] & BARRED:
                edge -= 1
    return live, edge


@inline
def _trim(beam: I64, size: int, least: int, bound: float) -> int:
    """Drops the items beyond `bound` from the end of the beam, keeping at least `least`. Returns the new size."""
    while size > least and unpack(beam[size - 1]) > bound:
        size -= 1
    return size


@inline
def _clear_visited(visited: I64, touched: I32, count: int) -> None:
    for i in range(count):
        visited[touched[i] >> 6] = 0


@jit
def walk(q: Query, part: Part, links: I32, degree: int, names: I32, entry: int, graph: Graph, width: int) -> int:
    """Searches one level best first, from the entry point `entry`. Returns the size of the beam, or 0 on giving up.

    `names` turns an upper level's ids into nodes. The beam has this `width`, or with 0 the one that the part's effort
    gives, which narrows as the hits improve.
    """
    segment = part.segment
    beam = q.beam
    visited = q.visited
    touched = q.touched
    estimates = q.estimates
    finger = graph.finger
    places = touched[len(touched) - MOST_ESTIMATED :]
    is_search = width == 0  # and not a descent through an upper level, or a build
    masked = is_search and len(part.nodes) != 0  # a filter bars some nodes
    paced = is_search and len(part.contrasts) != 0  # the effort follows the contrast of the hits
    coded = q.quantised != 0 or part.flags & NO_CODES != 0  # FINGER needs the query's code, even in a walk on float32
    screened = is_search and coded and finger.bits != 0 and not part.flags & NO_FINGER
    step, low = tabulate(q, segment, finger) if screened else (0.0, 0.0)

    want, growth = (part.want, graph.growth) if is_search else (width, 0.0)
    thinning = segment.nodes / part.eligible if masked else 1.0
    wanted = wanted_effort(q, part, np.inf) if is_search else float(width)
    effort = max(min(wanted, part.effort), want) if is_search else wanted
    width, slack, inner_slack = _reach(want, effort, growth)
    room = _room(part, effort, thinning)
    # A fixed effort is shared among parts: past the first `floor` nodes, the hits of earlier ones set a ceiling.
    ceiling = q.cutoff * max(4, effort / want) ** growth if growth and q.count == q.k and not paced else np.inf
    floor = max(12, int(effort * thinning * part.least_fraction))

    count, barred = _start(q, part, names, entry)
    size = 1
    cursor = 0
    bound = np.inf
    live = int(not barred)  # allowed items, counted up to `width`
    edge = 0  # the place of the last of those
    last_hit = np.inf
    steps = next_check = 1.0
    estimated = count  # the ids in `touched` after these are waiting for their codes
    queue = beam[len(beam) - 2 * TOGETHER :]  # the items that are waiting for their links
    queued = 0

    while size:
        if paced and steps >= next_check:  # better hits ask for less effort, and so for a narrower beam
            next_check = steps + 1 + want // 16
            hit = _last_hit(beam, size, want, masked)
            if hit < last_hit:
                last_hit = hit
                wanted = wanted_effort(q, part, hit)
            if should_scan(part, wanted, steps / thinning):
                break
            if max(wanted, want) < NARROWING * effort:
                effort = max(wanted, want)
                width, slack, inner_slack = _reach(want, effort, growth)
                live, edge = _allowed_items(beam, size, width)
                bound = min(bound, _bound(beam, edge, slack, inner_slack)) if live == width else bound
                room = max(_room(part, effort, thinning), 2 * edge + 16) if live == width else room
                if size > room:
                    size = room
                    bound = min(bound, unpack(beam[room - 1]))

        # Choose the next nodes to expand, and fetch their links.
        settled = cursor > SETTLED
        chosen_before = queued
        for _ in range(TOGETHER if settled else 1):
            if cursor < size and unpack(beam[cursor]) <= bound:
                queue[queued] = beam[cursor]
                queued += 1
                _fetch_links(links, degree, finger, screened, id_of(beam[cursor]))
                cursor = _expand(beam, size, cursor)
                steps += 1 / TOGETHER if settled else 1.0
        if queued == 0 and estimated == count:
            break

        # Gather the unvisited neighbours: with FINGER, only those that could lie within the bound.
        ready = chosen_before if settled else queued
        gathered_before = count
        for item in queue[:ready]:
            current = id_of(item)
            if screened and bound < np.inf:
                at = np.float64(unpack(item))
                for block in range(finger.blocks):
                    survivors = screen(q, segment, finger, current, block, at, bound, step, low)
                    start = current * degree + block * EDGES
                    count = _gather_some(links, start, survivors, degree - block * EDGES, visited, touched, count)
            else:
                count = _gather(links, current * degree, (current + 1) * degree, visited, touched, count)
        queued -= ready
        for i in range(queued):
            queue[i] = queue[ready + i]

        # Fetch their codes, and estimate those that have had time to arrive.
        first = estimated
        estimated = count
        if settled and q.quantised and len(names) == 0:
            fetch_codes(q, segment, touched, gathered_before, count)
            estimated = gathered_before
        start = _list_nodes(names, touched, first, count)
        estimate_fetched(q, segment, touched, start, estimated - first, gathered_before - first)

        # Those that are near enough enter the beam, and each may tighten the bound.
        near = _list_near(estimates, estimated - first, bound, places)
        for i in places[:near]:
            if not estimates[i] < bound or (len(names) and touched[count + i] == q.hidden):
                continue
            other = touched[first + i]
            barred = masked and not allowed(q, part, other)
            place = insert_sorted(beam, size, pack(estimates[i], other << 2 | BARRED * barred))
            size += 1
            if place < SOON:
                _fetch_links(links, degree, finger, screened, other)
            cursor = min(cursor, place)
            live, edge = _move_edge(beam, place, barred, live, edge, width)
            if live == width:
                bound = min(bound, _bound(beam, edge, slack, inner_slack))
            if size >= floor:
                bound = min(bound, max(ceiling, unpack(beam[floor - 1])))
            if size > room:
                size = room
                if masked and edge >= room or masked and live < width:
                    size = cursor = 0
                    break
                bound = min(bound, unpack(beam[room - 1]))
        size = _trim(beam, size, max(2 * width + 16, edge + 1), bound)

    _clear_visited(visited, touched, count)
    if paced and wanted > part.effort and wanted_effort(q, part, _last_hit(beam, size, want, masked)) > part.effort:
        return 0
    q.last_effort = effort
    return size


@jit
def descend(q: Query, part: Part, graph: Graph) -> int:
    """Walks greedily down the upper levels, and returns where it ended as a place in upper_nodes."""
    entry = 0
    for start in graph.upper_starts:
        links = graph.upper_links[start * graph.upper_degree :]
        walk(q, part, links, graph.upper_degree, graph.upper_nodes, entry, graph, 1)
        entry = id_of(q.beam[0])
    return entry


@jit
def _refine(q: Query, part: Part, found: int) -> int:
    """Estimates anew from their byte codes those of the beam's nodes that could be hits. Returns how many."""
    segment = part.segment
    beam = q.beam
    nodes = q.touched
    last = np.float64(unpack(beam[min(found, part.want) - 1])) if found else 0.0
    # More effort asks for a higher recall, and so for more deviations of the error.
    doubt = (2.5 + 0.5 * math.log(1 + q.last_effort / part.want)) * nibble_deviation(q, segment, last)
    count = 0
    for i in range(found):
        node = beam[i] & 0xFFFFFFFF
        if nibbles_could_reach(segment, node, unpack(beam[i]), doubt, last):
            nodes[count] = node
            count += 1
    for first in range(0, count, BLOCK):
        estimate_all(q, segment, nodes, first, min(BLOCK, count - first))
        for i in range(first, min(first + BLOCK, count)):
            insert_sorted(beam, i, pack(q.estimates[i - first], nodes[i]))
    return count


@kernel
def search(q: Query, part: Part) -> int:
    """Searches a segment's graph. The effort is the width of the beam that a typical query gets."""
    graph = graph_at(part.method)
    segment = part.segment
    beam = q.beam
    if part.flags & NO_CODES:
        q.quantised = 0
    narrow = q.quantised != 0 and len(segment.nibbles) != 0
    q.quantised = NIBBLES if narrow else q.quantised
    entry = q.twin if q.twin >= 0 else graph.upper_nodes[descend(q, part, graph)]
    size = walk(q, part, graph.links, graph.degree, graph.upper_nodes[:0], entry, graph, 0)
    q.quantised = min(q.quantised, 1)
    found = 0
    for i in range(size):
        if not beam[i] & BARRED:
            beam[found] = beam[i] >> 32 << 32 | id_of(beam[i])
            found += 1
    if size == 0 or (found < part.want and q.count < q.k):
        return 0
    note_effort(q, q.last_effort)
    if narrow:
        found = _refine(q, part, found)
    rerank(q, part, beam, found)
    return 1
