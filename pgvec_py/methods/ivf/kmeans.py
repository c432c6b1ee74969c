"""Clusters points by a balanced k-means that never compares a point with every centroid.

Coarse clusters come first, and each gets centroids in proportion to its points. After that, a point is compared only
with the centroids near its present one.
"""

from math import isqrt

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.output import BLOCK_BYTES
from pgvec_py.build.points import Ids, Matrix, Points
from pgvec_py.build.workspace import ids_of
from pgvec_py.methods.shared import planes
from pgvec_py.methods.shared.cells import halve, means
from pgvec_py.runtime.library import library

SAMPLE = 48  # training points for each centroid
NEIGHBOURS = 96
# Multiples of the mean size: a crowded cluster is halved, and takes a sparse one's centroid.
CROWDED = 1.8
SPARSE = 0.5
Choices = tuple[NDArray[np.int64], Ids]  # label i chooses among ids[starts[i] : starts[i + 1]]


def centroid_planes(points: Points, centroids: Matrix) -> tuple[planes.PlaneArrays, Matrix]:
    """Planes whose value is the squared distance to a centroid, but for a common term; and the centroids as rounded."""
    arrays = planes.encode(points, centroids / 2 - points.centre / 2, np.zeros(len(centroids)))
    terms = arrays["plane_terms"]
    terms[:, 0] *= 2
    centred = planes.decode(points, arrays)
    terms[:, 0] *= -2
    terms[:, 1] = np.einsum("ij,ij->i", centred, centred)
    centred += points.centre
    return arrays, centred.clip(-3e38, 3e38, out=centred).astype(np.float32)


def group(points: Points, labels: Ids, count: int) -> tuple[Ids, Ids]:
    """Returns the places of `labels` in order of label, and each label's (start, stop) among them."""
    ends = points.workspace.counts(labels, count).cumsum()
    return points.workspace.argsort(labels), np.stack([np.r_[0, ends[:-1]], ends], 1).astype(np.int32)


def cluster(points: Points, count: int, rng: np.random.Generator) -> tuple[Matrix, Ids]:
    """Returns `count` centroids, and each point's label. `count` is at most the number of points."""
    workspace = points.workspace
    everyone = workspace.arange(points.count)
    sample = np.sort(workspace.sample(points.count, min(points.count, SAMPLE * count), rng))
    coarse_count = isqrt(count)
    few = np.sort(rng.choice(sample, min(len(sample), 4 * SAMPLE * coarse_count), replace=False))
    coarse = _Lloyd(points, points.vectors[rng.choice(few, coarse_count, replace=False)])
    any_coarse = np.array([0, coarse_count]), everyone[:coarse_count]
    for _ in range(5):
        coarse.recentre(few, coarse.assign(few, np.zeros_like(few), any_coarse))

    # Equal steps through the sample, sorted by coarse cluster, give each cluster its share of the seeds.
    shuffled = rng.permutation(sample)
    regions = coarse.assign(shuffled, np.zeros_like(shuffled), any_coarse)
    order = group(points, regions, coarse_count)[0]
    sample = shuffled[order]
    regions = regions[order]
    seeds = np.arange(count) * len(sample) // count
    fine = _Lloyd(points, points.vectors[sample[seeds]])
    first = np.searchsorted(regions[seeds], np.arange(coarse_count + 1))
    within = _choices([np.arange(a, b) if a < b else np.zeros(1) for a, b in zip(first, first[1:], strict=False)])
    for _ in range(3):
        labels = fine.assign(sample, regions.copy(), within)
        fine.recentre(sample, labels)
    for _ in range(4):
        fine.refine(sample, labels, balance=True)

    if len(sample) < points.count:
        near_coarse = _choices(list(fine.nearest(coarse.centroids)))
        labels = coarse.assign(everyone, workspace.zeros(points.count, np.int32), any_coarse)
        fine.assign(everyone, labels, near_coarse)
        fine.refine(everyone, labels, balance=True)
    else:
        labels = labels[sample.argsort()]
    fine.refine(everyone, labels, balance=False)
    return fine.centroids, labels


def _choices(lists: list[NDArray[np.number]]) -> Choices:
    return np.cumsum([0, *map(len, lists)]), np.concatenate(lists).astype(np.int32)


class _Lloyd:
    """Improves centroids by Lloyd's method: assign each point to the nearest, then move each to its points' mean."""

    def __init__(self, points: Points, centroids: Matrix) -> None:
        self.points = points
        self.centroids = centroids
        self.struct = points.struct()

    def assign(self, nodes: Ids, labels: Ids, choices: Choices) -> Ids:
        """Replaces each label with the nearest of its choices."""
        kernels = library("planes")
        points = self.points
        struct = kernels.Planes.from_fields(centroid_planes(points, self.centroids)[0])
        size = max(16, 2**27 // ((points.dims + 64) * int(np.diff(choices[0]).max())))
        points.workers.ranges(
            len(nodes),
            size,
            lambda t, i, j: kernels.relabel(points.queries[t], self.struct, struct, nodes[i:j], labels[i:j], *choices),
        )
        return labels

    def recentre(self, nodes: Ids, labels: Ids) -> None:
        order, ranges = group(self.points, labels, len(self.centroids))
        means(self.points, self.points.workspace.take(nodes, order), ranges, self.centroids)

    def nearest(self, targets: Matrix) -> Ids:
        """Returns the NEIGHBOURS nearest centroids of each target, in no order."""
        count = min(NEIGHBOURS, len(self.centroids))
        centre = self.points.centre / 2
        centred = self.centroids / 2 - centre
        unit = max(np.abs(centred).max(), np.abs(targets / 2 - centre).max(), np.float32(1e-37))
        centred /= unit
        halves = np.einsum("ij,ij->i", centred, centred) / 2
        step = max(1, BLOCK_BYTES // (16 * len(centred)))
        found = np.empty((len(targets), count), np.int32)
        for i in range(0, len(targets), step):
            scores = halves - (targets[i : i + step] / 2 - centre) / unit @ centred.T
            found[i : i + step] = scores.argpartition(count - 1, 1)[:, :count]
            self.points.workers.tick()
        return found

    def refine(self, nodes: Ids, labels: Ids, *, balance: bool) -> None:
        """One step of Lloyd's method among neighbouring centroids."""
        near = self.nearest(self.centroids)
        self.assign(nodes, labels, (np.arange(len(near) + 1) * near.shape[1], near))
        if balance:
            self._balance(nodes, labels, near)
        self.recentre(nodes, labels)

    def _balance(self, nodes: Ids, labels: Ids, near: Ids) -> None:
        """Halves each crowded cluster, with the centroid of a sparse one, whose points go to their neighbours."""
        workspace = self.points.workspace
        order, ranges = group(self.points, labels, len(near))
        sizes = ranges[:, 1] - ranges[:, 0]
        usual = len(nodes) / len(near)
        by_size = sizes.argsort(kind="stable")
        count = min((sizes > CROWDED * usual).sum(), (sizes < SPARSE * usual).sum())
        if not count:
            return
        sparse = by_size[:count]
        crowded = by_size[::-1][:count]
        is_sparse = np.isin(np.arange(len(near)), sparse)
        blocks = (ids_of(span)[is_sparse[labels[span]]] for span in workspace.spans(len(labels)))
        homeless = workspace.joined(blocks, int(sizes[sparse].sum()), np.int32)
        others = np.where(is_sparse[near], crowded[0], near).astype(np.int32)
        starts = np.arange(len(near) + 1) * near.shape[1]
        homes = self.assign(workspace.take(nodes, homeless), workspace.take(labels, homeless), (starts, others))
        workspace.put(labels, homeless, homes)

        members = workspace.take(nodes, order)
        places = workspace.places_of(nodes, self.points.count)
        halve(self.points, members, ranges[crowded])
        for label, (start, stop) in zip(sparse, ranges[crowded], strict=True):
            labels[places[members[(start + stop) // 2 : stop]]] = label
