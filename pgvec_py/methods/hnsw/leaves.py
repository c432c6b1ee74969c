"""Gives each node of a level its candidate links. The idea is PiPNN's (Rubel and others, 2026).

The nodes are split into small overlapping buckets, which the paper and this code call leaves; see
`hnsw.kernels.leaves`. Comparing a pair inside a leaf costs a twentieth of reaching one by a walk, so this beats
inserting node by node.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.points import Ids, Points
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate

if TYPE_CHECKING:
    from pgvec_py.runtime.signatures import LeavesStruct

LEAF = 512
FAN = 3  # leaves that a member of a group joins
GROUP_WIDTH = 4 * FAN  # candidates from each group
GROUP_LEADERS = 128
MOST_LEADERS = 1024
GROUP = 1 << 15  # the most members that one call takes, which keeps a cancel prompt

Slots = NDArray[np.int64]


class Leaves:
    def __init__(self, points: Points, room: int) -> None:
        """`room`, a multiple of GROUP_WIDTH, is the number of candidates for each node."""
        self.points = points
        self.workers = points.workers
        self.workspace = points.workspace
        self.room = room
        self.kernels = library("leaves")
        self.most = max(2 * LEAF, min(points.count, GROUP * 512 // max(512, points.dims)))
        self.scratch = [self._scratch() for _ in range(self.workers.threads)]

    def _scratch(self) -> "LeavesStruct":
        stride = -(-self.points.dims // 8) * 8
        rows = MOST_LEADERS + 32
        members = FAN * self.most
        tiles = library("tiles").Tiles(
            segment=self.points.struct(),
            stride=stride,
            centre=allocate(stride + 32, "f"),
            row=allocate(stride + 32, "f"),
            codes=allocate(rows * stride),
            factors=allocate(2 * rows, "f"),
            sums=allocate(rows, "i"),
            lanes=allocate(4 * (stride + 32), "i"),
            lane_factors=allocate(32, "f"),
            best=allocate(16 * LEAF, "i"),
            saved=allocate(LEAF * LEAF, "i"),
        )
        return self.kernels.Leaves(
            tiles=tiles,
            room=self.room,
            leaf=LEAF,
            slots=allocate(members + 1, "q"),
            spare=allocate(members + 1, "q"),
            stack=allocate(members + 1, "q"),
            nodes=allocate(self.most, "i"),
            leaders=allocate(GROUP_LEADERS, "i"),
            places=allocate(max(members, LEAF * LEAF), "i"),
            ends=allocate(GROUP_LEADERS, "q"),
        )

    def candidates(self, count: int, names: Ids) -> Ids:
        """Returns a row for each id, with repeats, and with -1 in gaps.

        `names` has the node of each id, unless it is empty.
        """
        for leaves in self.scratch:
            leaves.set(names=names, links=b"")
        fan = self.room // GROUP_WIDTH if count > LEAF else 1
        groups = self._groups(count, fan)
        links = self.workspace.zeros((count, self.room), np.int32)
        for span in self.workspace.spans(count, width=self.room):
            links[span] = -1
        for leaves in self.scratch:
            leaves.set(links=links)

        def fill(thread: int, group: Slots) -> None:
            self.kernels.fill(self.scratch[thread], group, self.room // fan, FAN)
            self.workers.done += len(group) // fan

        self.workers.each(sorted(groups, key=len, reverse=True), fill)
        return links

    def _groups(self, count: int, fan: int) -> list[Slots]:
        blocks = (np.arange(span.start, span.stop) * self.room for span in self.workspace.spans(count))
        everyone = self.workspace.joined(blocks, count, np.int64)
        if count <= LEAF:
            return [everyone]
        # Both splits then have about as many leaders for each copy that they make.
        waiting = self._split(everyone, fan, int(fan * (count / 120) ** 0.5))
        groups = []
        while waiting:
            group = waiting.pop()
            if len(group) > self.most:
                waiting += self._split(group, 1, 2 * len(group) // self.most)
            elif len(group):
                groups.append(group)
        return groups

    def _split(self, slots: Slots, fan: int, wanted: int) -> list[Slots]:
        """Sends each member to its `fan` nearest leaders, and returns their groups. With a fan of 1 it is in place."""
        nodes = self.workspace.zeros(len(slots), np.int32)
        places = self.workspace.zeros((len(slots), fan), np.int32)
        leaders = np.empty(min(MOST_LEADERS, max(3 * fan, wanted)), np.int32)
        self.kernels.list_nodes(self.scratch[0], slots, nodes)
        self.kernels.pick_leaders(nodes, leaders)

        def assign(thread: int, part: slice) -> None:
            library("tiles").nearest(self.scratch[thread].held["tiles"], nodes[part], leaders, fan, places[part])

        step = self.most // 4
        self.workers.each([slice(i, i + step) for i in range(0, len(slots), step)], assign)
        out = self.workspace.zeros(places.size, np.int64)
        ends = np.empty(len(leaders), np.int64)
        self.kernels.scatter(slots, places, GROUP_WIDTH, out, ends)
        if fan == 1:
            slots[:] = out
            out = slots
        return np.split(out, ends[:-1])
