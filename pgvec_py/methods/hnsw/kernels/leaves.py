"""Finds candidate links by comparing all pairs within small, overlapping leaves.

A member of a group is a slot: the place in `links` where that node's candidates from the group are to go. A split sends
each member to its `fan` nearest leaders, and each copy takes its own part of the slot. So threads share nothing.
"""

from pgvec_py.kernels.common.rows import mix
from pgvec_py.kernels.common.tiles import Tiles, nearest
from pgvec_py.kernels.toolchain.abi import I32, I64, Struct, jit, kernel
from pgvec_py.kernels.toolchain.simd import move


class Leaves(Struct):
    """One thread's view of a level, and its scratch space."""

    tiles: Tiles
    names: I32  # the node of each id; empty at the bottom
    links: I32  # ids x room
    room: int
    leaf: int  # the size of the largest; the usual one has half as many members
    slots: I64  # the members of a group's parts
    spare: I64
    stack: I64  # where each part that is still to do starts in `slots`
    nodes: I32
    leaders: I32
    places: I32
    ends: I64


@kernel
def list_nodes(leaves: Leaves, slots: I64, nodes: I32) -> int:
    for i in range(len(slots)):
        owner = slots[i] // leaves.room
        nodes[i] = leaves.names[owner] if len(leaves.names) else owner
    return 0


@kernel
def pick_leaders(nodes: I32, leaders: I32) -> int:
    """Picks one leader from each run of nodes. Near nodes are stored together, so leaders spread as the nodes do."""
    for i in range(len(leaders)):
        start = i * len(nodes) // len(leaders)
        stop = (i + 1) * len(nodes) // len(leaders)
        leaders[i] = nodes[start + (mix(mix(len(nodes), i), 0) & 0xFFFFFFFF) % (stop - start)]
    return 0


@kernel
def scatter(slots: I64, places: I32, width: int, out: I64, ends: I64) -> int:
    """Sorts the members by their leaders' places into `out`, each copy with `width` columns of its slot.

    Where one leader takes nearly all, as among equal codes, splitting would never end: then the order decides.
    """
    fan = len(places) // len(slots)
    for attempt in range(2):
        ends[:] = 0
        largest = 0
        for i in range(len(places)):
            places[i] = i * len(ends) // len(places) if attempt else places[i]
            ends[places[i]] += 1
            largest = max(largest, ends[places[i]])
        if fan > 1 or largest < len(slots) - len(slots) // 16:
            break
    done = 0
    for i in range(len(ends)):
        ends[i], done = done, done + ends[i]
    for i in range(len(slots)):
        for j in range(fan):
            place = places[i * fan + j]
            out[ends[place]] = slots[i] + j * width
            ends[place] += 1
    return 0


@jit
def _compare(leaves: Leaves, slots: I64, width: int) -> None:
    """Fills `width` columns of each slot with the nearest other members."""
    nodes = leaves.nodes[: len(slots)]
    places = leaves.places
    k = min(width + 1, len(slots))
    list_nodes(leaves, slots, nodes)
    nearest(leaves.tiles, nodes[:0], nodes, k, places)
    for i in range(len(slots)):
        nodes[i] = slots[i] // leaves.room
    for i in range(len(slots)):
        count = 0
        for j in range(k):
            if places[i * k + j] != i and count < width:
                leaves.links[slots[i] + count] = nodes[places[i * k + j]]
                count += 1


@jit
def _split(leaves: Leaves, group: I64, fan: int, width: int, parts: int) -> int:
    """Puts the parts of a group on the stack, which has `parts` already. Returns its new size."""
    start = leaves.stack[parts]
    nodes = leaves.nodes[: len(group)]
    places = leaves.places[: fan * len(group)]
    count = min(len(leaves.leaders), max(3 * fan, 2 * len(places) // leaves.leaf))
    leaders = leaves.leaders[:count]
    ends = leaves.ends[:count]
    list_nodes(leaves, group, nodes)
    pick_leaders(nodes, leaders)
    nearest(leaves.tiles, nodes, leaders, fan, places)
    scatter(group, places, width, leaves.spare, ends)
    move(leaves.slots, start, leaves.spare, 0, len(places))
    for i in range(count):
        if ends[i] > (ends[i - 1] if i else 0):
            leaves.stack[parts + 1] = start + ends[i]
            parts += 1
    return parts


@kernel
def fill(leaves: Leaves, group: I64, width: int, fan: int) -> int:
    """Fills `width` columns of each slot of a group: from `fan` leaves, unless the group is one."""
    if len(group) <= leaves.leaf:
        _compare(leaves, group, width)
        return 0
    part = group
    parts = 0
    width = width // fan
    while True:
        if len(part) <= leaves.leaf:
            _compare(leaves, part, width)
        else:
            parts = _split(leaves, part, fan, width, parts)
            fan = 1
        if not parts:
            return 0
        parts -= 1
        part = leaves.slots[leaves.stack[parts] : leaves.stack[parts + 1]]
