"""Clusters the vectors, stores each cluster's nodes together, and codes their residuals in one bit a dimension."""

from math import sqrt

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.calibrate import rules_for
from pgvec_py.build.points import Matrix, Points
from pgvec_py.build.recall_probe import RecallProbe
from pgvec_py.build.segment_builder import SegmentBuilder
from pgvec_py.methods.ivf.kmeans import centroid_planes, cluster, group
from pgvec_py.runtime.library import library
from pgvec_py.runtime.segment import Selection

LISTS_PER_ROOT = 3  # of the number of nodes
LEAST_LIST = 64  # a shorter list would mostly be the unused ends of blocks
NODES = 32  # in a block
# The cost of a node in a list, against one in a scan.
SIGN_COST = 0.3
PLAIN_COST = 1.2


def build(builder: SegmentBuilder) -> None:
    points = builder.points()
    points.drop_coarse_codes()
    usual = min(int(LISTS_PER_ROOT * sqrt(points.count)), points.count // LEAST_LIST, 2**20 // points.dims)
    builder.workers.begin("clustering", 0)
    centroids, labels = cluster(points, max(1, min(builder.int_option("lists", usual), points.count)), builder.rng)
    order, ranges = group(points, labels, len(centroids))
    builder.arrange(points, order)

    used = ranges[:, 1] > ranges[:, 0]
    starts = builder.out.add("list_starts", np.append(ranges[used, 0], points.count).astype(np.int64))
    arrays, centroids = centroid_planes(points, centroids[used])
    if builder.spec.metric == "ip":
        arrays["plane_terms"] *= 0.5, 0
    for name, array in arrays.items():
        builder.out.add(name, array)
    builder.out.header["node_cost"] = SIGN_COST if points.values["stride"] else PLAIN_COST
    if points.values["stride"]:
        _add_signs(builder, points, centroids, starts)

    every_list = {"nprobe": len(centroids)}
    probe = RecallProbe([Selection(builder.out.segment())], builder.spec.metric, builder.workers, thorough=every_list)
    builder.out.header["rules"] = rules_for(probe)


def _add_signs(builder: SegmentBuilder, points: Points, centroids: Matrix, starts: NDArray[np.int64]) -> None:
    """Stores the sign of each dimension of each node's residual from its centroid, after a random rotation."""
    stride = int(points.values["stride"])
    struct = points.struct()
    workers = builder.workers
    shuffles = np.array([builder.rng.permutation(stride) for _ in range(3)], np.int32)
    flips = builder.rng.choice(np.array([-1 / 8, 1 / 8], np.float32), (3, stride))
    rotation = {"shuffles": builder.out.add("shuffles", shuffles), "flips": builder.out.add("flips", flips)}
    step = NODES * max(1, 2**17 // stride)

    def encode(thread: int, start: int) -> NDArray[np.uint8]:
        stop = min(points.count, start + step)
        blocks = np.zeros((-(-(stop - start) // NODES), 4 * stride + 8 * NODES), np.uint8)
        signs = library("signs").Signs(blocks=blocks, **rotation)
        first = int(starts.searchsorted(start, "right")) - 1
        library("signs").encode(
            points.queries[thread], struct, signs, centroids, starts, first, start, stop, builder.spec.metric == "ip"
        )
        return blocks

    workers.begin("coding signs", 0)
    builder.out.add_blocks("blocks", workers.stream(range(0, points.count, step), encode), np.uint8)
