"""Builds a multi-level graph, top level first. Each level starts as a copy of the one above and grows in batches."""

from itertools import pairwise
from typing import Any

import numpy as np

from pgvec_py.build import finger
from pgvec_py.build.draft import Draft
from pgvec_py.build.output import BLOCK_BYTES
from pgvec_py.build.points import Ids, Points
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import bitmap

M = 16
EF_CONSTRUCTION = 48
ALPHA = 1.03  # above 1 keeps a few more links, which raises the recall of hard queries
BATCH_SHARE = 0.1  # of the nodes already in; nodes of one batch cannot link to each other
NO_IDS = np.empty(0, np.int32)


def build(draft: Draft) -> None:
    points = draft.points()
    spread = np.abs(points.vectors[:: max(1, points.count // 256)].astype(np.float64) - points.centre).mean()
    if spread and not 1e-15 < spread < 1e15:  # the beam could not hold their squares
        draft.out.header |= {"method": "flat", "reason": f"values of size {spread:.0e} are beyond a graph's range"}
        return draft.arrange(points)
    points.drop_coarse_codes()
    draft.arrange(points, points.near_together(draft.rng))
    m = draft.options.get("m", M)
    builder = _Builder(lift(draft, points) if draft.spec.metric == "ip" else points, draft)

    # A node's level is implied by its place in a random order: each level holds 1/m of the one below.
    order = draft.rng.permutation(points.count).astype(np.int32)
    sizes = [points.count // m**level for level in range(32, 0, -1) if points.count // m**level > 1]
    upper_nodes = order[: max(sizes, default=1)]
    upper_links, above = np.empty((0, m), np.int32), np.full((1, m), -1, np.int32)
    starts: list[int] = []
    draft.workers.begin("linking", sum(sizes) + points.count)
    for size in sizes:
        level, links = builder.level(size, m, upper_nodes, _graph(m, upper_nodes, upper_links, starts))
        links[: len(above), :m] = above
        builder.grow(level, np.arange(size, dtype=np.int32), len(above))
        above = links[:, :m]
        starts.append(len(upper_links))
        upper_links = np.concatenate([upper_links, above])

    graph = _graph(m, upper_nodes, upper_links, starts)
    level, links = builder.level(points.count, 2 * m, NO_IDS, graph)
    links[upper_nodes, :m] = np.where(above < 0, -1, upper_nodes[above])
    builder.grow(level, order, len(upper_nodes))
    builder.connect(level, int(upper_nodes[0]))

    stored = draft.out.add("links", links[:, : 2 * m])
    del level, links
    for name in ("upper_nodes", "upper_links", "upper_starts"):
        draft.out.add(name, graph.held[name])
    draft.out.values |= {"degree": 2 * m, "upper_degree": m}
    finger.calibrate_graph(draft, points, stored)


def _graph(m: int, nodes: Ids, links: Ids, starts: list[int]) -> Any:
    return library("hnsw").Graph(
        upper_degree=m, upper_nodes=nodes, upper_links=links, upper_starts=np.array(starts, np.int64)
    )


def lift(draft: Draft, points: Points) -> Points:
    """The points with one more coordinate that makes them equally long: inner product then orders them as l2 does."""
    step = max(1, BLOCK_BYTES // (8 * points.dims))
    parts = [points.vectors[i : i + step] for i in range(0, points.count, step)]
    squares = [np.einsum("ij,ij->i", part, part, dtype=np.float64) for part in parts]
    longest = max(max(square.max() for square in squares), 1e-300)
    blocks = (
        np.c_[part, np.sqrt(longest - square)] / np.sqrt(longest) for part, square in zip(parts, squares, strict=True)
    )
    lifted = Points(
        draft.scratch.add_blocks("lifted", blocks, np.float32).reshape(points.count, -1), "l2", draft.scratch
    )
    lifted.drop_coarse_codes()
    return lifted


class _Builder:
    def __init__(self, points: Points, draft: Draft) -> None:
        self.points, self.workers, self.kernels = points, draft.workers, library("hnsw_build")
        self.width = draft.options.get("ef_construction", EF_CONSTRUCTION)
        self.part = library("layout").Part(segment=points.struct())
        # Slices of some tens of milliseconds keep a cancel prompt.
        self.slice = max(4, min(512, 2**24 // (self.width * (points.values["stride"] or 4 * points.dims))))

    def level(self, size: int, degree: int, names: Ids, graph: Any) -> tuple[Any, Ids]:
        links = np.full((size, degree * 3 // 2), -1, np.int32)
        level = self.kernels.Level(
            part=self.part,
            graph=graph,
            above=graph.upper_starts_length,
            names=names,
            links=links,
            room=links.shape[1],
            degree=degree,
            width=max(self.width, degree),
            alpha=ALPHA,
        )
        return level, links

    def grow(self, level: Any, order: Ids, done: int) -> None:
        """Inserts order[done:]."""
        while done < len(order):
            # In the order of storage, one insertion finds in the cache what the last one touched.
            batch = np.sort(order[done : done + max(1, min(int(done * BATCH_SHARE), 128 * self.slice))])
            self._insert(level, batch, len(order))
            done += len(batch)
        spans = [(i, min(len(order), i + 16 * self.slice)) for i in range(0, len(order), 16 * self.slice)]
        self.workers.each(spans, lambda t, span: self.kernels.trim(self.points.queries[t], level, *span))

    def _insert(self, level: Any, batch: Ids, count: int) -> None:
        queries, threads = self.points.queries, self.workers.threads
        size = min(self.slice, max(32, len(batch) // (8 * threads)))
        self.workers.ranges(len(batch), size, lambda t, i, j: self.kernels.insert(queries[t], level, batch[i:j]))
        shards = pairwise(np.linspace(0, count, 1 + (2 * threads if len(batch) > 256 else 1)).astype(int).tolist())
        self.workers.each(list(shards), lambda t, span: self.kernels.link_back(queries[t], level, batch, *span))

    def connect(self, level: Any, entry: int) -> None:
        count = self.points.count
        reached, stack = bitmap(count), np.empty(count, np.int32)
        if self.kernels.flood(level.held["links"], level.room, entry, reached, stack) < count:
            for start in range(0, count, 4 * self.slice):
                stop = min(count, start + 4 * self.slice)
                self.kernels.connect(self.points.queries[0], level, reached, stack, start, stop)
                self.workers.tick()
