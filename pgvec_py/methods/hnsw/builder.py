"""Builds a multi-level graph, top level first."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.calibrate import rules_for
from pgvec_py.build.output import in_blocks
from pgvec_py.build.points import Ids, Points
from pgvec_py.build.recall_probe import RecallProbe
from pgvec_py.build.segment_builder import SegmentBuilder
from pgvec_py.build.stand_ins import Kind
from pgvec_py.build.workspace import SPAN
from pgvec_py.core.options import M, graph_candidates
from pgvec_py.methods.hnsw import finger, nibbles
from pgvec_py.methods.hnsw.leaves import GROUP_WIDTH, Leaves
from pgvec_py.methods.shared.lifting import lift
from pgvec_py.runtime.library import library
from pgvec_py.runtime.search import Plan
from pgvec_py.runtime.segment import Selection

if TYPE_CHECKING:
    from pgvec_py.runtime.signatures import GraphStruct, LevelStruct, QueryStruct

ALPHA = 1.03  # above 1 keeps a few more links, which raises the recall of hard queries
LEAST_LINKS = 5
LEAST_UPPER_LINKS = 10
TRIMMED_FRACTION = 0.2  # of nodes, which may lose links so that all rows are narrower
CACHED = 2 << 20  # codes of this size stay in the processor's cache, where reading them costs little
PROBE = 100  # an effort that misses little
NO_IDS = np.empty(0, np.int32)


def build(builder: SegmentBuilder) -> None:
    points = builder.points()
    spread = np.abs(points.vectors[:: max(1, points.count // 256)].astype(np.float64) - points.centre).mean()
    if spread and not 1e-15 < spread < 1e15:  # the beam could not hold their squares
        builder.out.header |= {"method": "flat", "reason": f"values of size {spread:.0e} are beyond a graph's range"}
        return builder.arrange(points)
    points.drop_coarse_codes()
    order = points.near_together(builder.rng)
    by_codes = points.values["stride"] and builder.spec.metric != "ip"
    with builder.arranging(points, order):
        arrays = _link(builder, points) if by_codes else None
    arrays = arrays or _link(builder, lift(builder, points) if builder.spec.metric == "ip" else points)
    links = np.asarray(builder.out.add("links", arrays.pop("links")), np.int32)
    for name, array in arrays.items():
        builder.out.add(name, array)
    _calibrate(builder, points, links)


def _link(builder: SegmentBuilder, points: Points) -> dict[str, NDArray[np.int32 | np.int64]]:
    """Links every level, and returns the arrays of a `Graph` struct."""
    m = builder.int_option("m", M)
    workspace = builder.workspace
    linker = _Linker(points, builder)
    # A node's level is implied by its place in a random order: each level holds 1/m of the one below.
    sizes = [points.count // m**level for level in range(32, 0, -1) if points.count // m**level > 1]
    upper_nodes = workspace.sample(points.count, max(sizes, default=1), builder.rng)
    levels = [np.empty((0, m), np.int32)]
    builder.workers.begin("linking", sum(sizes) + points.count)
    for size in sizes:
        level = linker.link(size, m, upper_nodes, workspace.arange(len(levels[-1])), levels[-1])
        levels.append(builder.scratch.add("upper links", linker.trim(level)))
    upper: dict[str, NDArray[np.int32 | np.int64]] = {
        "upper_nodes": upper_nodes,
        "upper_links": workspace.joined(levels, m * sum(sizes), np.int32),
        "upper_starts": np.cumsum([len(links) for links in levels], dtype=np.int64)[:-1],
    }

    named = (np.where(ids < 0, -1, upper_nodes[ids]) for ids in in_blocks(levels[-1], None))
    above = builder.scratch.add_blocks("links above", named, np.int32).reshape(-1, m)
    level = linker.link(points.count, 2 * m, NO_IDS, upper_nodes[: len(above)], above)
    if "m" not in builder.options:
        level.degree = _usual_degree(level.held["links"])
    links = linker.trim(level)
    linker.connect(level, library("hnsw").Graph.from_fields({"upper_degree": m, **upper}))
    builder.out.values |= {"degree": level.degree, "upper_degree": m}
    return {"links": links, **upper}


def _calibrate(builder: SegmentBuilder, points: Points, links: Ids) -> None:
    """Adds nibbles and then FINGER where they make searches quicker, and stores the rules."""
    segment = builder.out.segment()
    wanted = builder.options.get("finger")
    stride = points.values["stride"]
    probe = RecallProbe([Selection(segment)], builder.spec.metric, builder.workers)
    segment.method_struct.growth = builder.out.values["growth"] = _growth(probe)

    def measure() -> tuple[float, float]:
        plan = Plan(probe.selections, 10, 1.0, {"ef": PROBE})
        recalls, scored = probe.recalls(plan, probe.of_kind(Kind.ROW, probe.everyone))
        return 1 - float(recalls.mean()), scored

    hopeful = False
    if points.count * stride > CACHED:
        misses, scored = measure()
        nibbles.add(builder.out, points, segment.struct, misses, lambda: measure()[0])
        hopeful = wanted is None and finger.could_pay(segment.struct, links, PROBE, scored)
    if hopeful or (wanted and stride):
        finger.add(builder, points, links, probe, always=not hopeful)
    builder.out.header["rules"] = rules_for(probe)


def _growth(probe: RecallProbe) -> float:
    """Returns the power of n at which the n-th nearest score grows, around a typical row."""
    if probe.truth.shape[1] < 100 or probe.metric == "ip":  # a ratio of inner products means nothing
        return 0.0
    tenth, hundredth = probe.truth[probe.of_kind(Kind.ROW, probe.deep)][:, [9, 99]].T
    usable = (tenth > 0) & (hundredth > 0)
    power = 2 if probe.metric == "l2" else 1
    return min(1.0, power * float(np.median(np.log10(hundredth[usable] / tenth[usable])))) if usable.any() else 0.0


def _usual_degree(links: Ids) -> int:
    """Returns the narrowest row that holds all the links of most nodes. Every node pays for the widest in memory."""
    sample = links[:: 1 + len(links) // SPAN]
    return next((degree for degree in (M, M * 3 // 2) if (sample[:, degree] >= 0).mean() < TRIMMED_FRACTION), 2 * M)


class _Linker:
    """Runs the kernels that link one level at a time, on all cores."""

    def __init__(self, points: Points, builder: SegmentBuilder) -> None:
        self.points = points
        self.workers = builder.workers
        self.scratch = builder.scratch
        self.kernels = library("hnsw_build")
        self.leaves = Leaves(points, -(-graph_candidates(builder.options) // GROUP_WIDTH) * GROUP_WIDTH)
        self.part = library("layout").Part(segment=points.struct())
        # Slices of some tens of milliseconds keep a cancel prompt.
        self.slice = max(16, 2**26 // (self.leaves.room * int(points.values["stride"] or 4 * points.dims)))

    def link(self, count: int, degree: int, names: Ids, above_ids: Ids, above: Ids) -> LevelStruct:
        """Returns a level with each link in both directions, not yet trimmed. The level above lends it longer links."""
        links = self.leaves.candidates(count, names)
        level = self.kernels.Level(part=self.part, names=names, links=links, room=links.shape[1], alpha=ALPHA)
        level.set(degree=degree, least=min(degree, LEAST_UPPER_LINKS if len(names) else LEAST_LINKS))
        self._over_ids(self.kernels.choose, level)
        own = self.scratch.add("own links", links[:, :degree])
        self._link_back(level, self.points.workspace.arange(count), own)
        self._link_back(level, above_ids, above)
        return level

    def _link_back(self, level: LevelStruct, owners: Ids, table: Ids) -> None:
        """Adds the reverse of each link in `table`, whose rows belong to `owners`."""
        edges = np.linspace(0, len(level.held["links"]), 1 + self.workers.threads).astype(int)
        step = 8 * self.slice
        for i in range(0, len(owners), step):
            jobs = [(owners[i : i + step], table[i : i + step], *ids) for ids in pairwise(edges.tolist())]
            self.workers.each(jobs, lambda t, job: self.kernels.link_back(self.points.queries[t], level, *job))

    def trim(self, level: LevelStruct) -> Ids:
        self._over_ids(self.kernels.trim, level)
        return np.asarray(level.held["links"][:, : level.degree])

    def _over_ids(self, kernel: Callable[[QueryStruct, LevelStruct, int, int], int], level: LevelStruct) -> None:
        count = len(level.held["links"])
        spans = [(i, min(count, i + self.slice)) for i in range(0, count, self.slice)]
        self.workers.each(spans, lambda t, span: kernel(self.points.queries[t], level, *span))

    def connect(self, level: LevelStruct, graph: GraphStruct) -> None:
        """Adds links until every node can be reached from the entry point."""
        count = self.points.count
        entry = int(graph.held["upper_nodes"][0])
        reached = self.points.workspace.zeros(count // 64 + 1, np.int64)
        stack = self.points.workspace.zeros(count, np.int32)
        if self.kernels.flood(level.held["links"], level.room, entry, reached, stack) < count:
            for start in range(0, count, self.slice):
                stop = min(count, start + self.slice)
                self.kernels.connect(self.points.queries[0], level, graph, reached, stack, start, stop)
                self.workers.tick()
