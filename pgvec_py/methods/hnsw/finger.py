"""Learns FINGER's basis and edge codes for a graph, and keeps them where they make it faster at equal recall."""

import time
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.points import Ids, Matrix, Points
from pgvec_py.build.recall_probe import FEW_HITS, RecallProbe
from pgvec_py.build.segment_builder import SegmentBuilder
from pgvec_py.build.stand_ins import Kind
from pgvec_py.core.constants import NO_FINGER
from pgvec_py.runtime.library import library
from pgvec_py.runtime.search import Plan

if TYPE_CHECKING:
    from pgvec_py.runtime.signatures import SegmentStruct

BITS = 128
EDGES = 32  # in a block
CAUTION = 0.5  # deviations of the estimate's error added to every cosine: an error then costs work, not a neighbour
WORTH_KEEPING = 0.8  # of the plain kernel's time: a smaller gain is not worth a kilobyte a node
UNSCREENED = 130  # nodes scored on the way down, while the beam fills, and to re-rank
LEAST_GAIN = 8  # at 4.6, FINGER saved under a tenth of the time; at 12, over a third
TESTED_RECALL = 0.98  # about what queries that are like the rows get by default
NODE_COST = 5.0  # see `runtime.search.Plan`: each node scored stands for edge records too


def could_pay(segment: "SegmentStruct", links: Ids, effort: int, scored: float) -> bool:
    """Says whether the codes that a search reads far outweigh the edge records that it would read in their place."""
    record = -(-links.shape[1] // EDGES) * EDGES * (BITS // 8 + 16)
    code = segment.stride // 2 if segment.nibbles_length else segment.stride
    return bool((scored - UNSCREENED) * code > LEAST_GAIN * effort * record)


def add(builder: SegmentBuilder, points: Points, links: Ids, probe: RecallProbe, *, always: bool) -> bool:
    """Stores FINGER for the probe's graph, unless it does not pay. The graph's rules then hold without it too."""
    out = builder.out
    graph = probe.segment.method_struct
    recall = TESTED_RECALL
    if sum((links[span, 1] >= 0).sum() for span in points.workspace.spans(len(links))) < 32:
        return False
    plain = None if always else _effort(probe, recall)
    before = out.hold()
    arrays, values = _encode(builder, points, links, _learn_basis(points, links, builder.rng))
    graph.set(finger=library("finger").Finger.from_fields({**arrays, **values}))
    if not always and not _pays(probe, plain, _effort(probe, recall)):
        graph.set(finger=library("finger").Finger())
        out.release(back_to=before)
        return False
    out.values |= values
    out.header["node_cost"] = NODE_COST
    out.release()
    return True


def _effort(probe: RecallProbe, recall: float) -> int | None:
    """Returns the least fixed effort at which queries that are like the rows reach a recall, if one does."""
    rows = probe.of_kind(Kind.ROW, probe.everyone)
    for effort in (int(FEW_HITS * 1.4**step) for step in range(15)):
        if probe.recalls(Plan(probe.selections, FEW_HITS, 1.0, {"ef": effort}), rows)[0].mean() >= recall:
            return effort
    return None


def _pays(probe: RecallProbe, plain: int | None, screened: int | None) -> bool:
    """Times searches with and without FINGER, each at the effort that it needs, and says whether it pays."""
    if plain is None or screened is None:
        return False
    plans = [Plan(probe.selections, 10, 1.0, {"ef": e}, flags) for e, flags in ((screened, 0), (plain, NO_FINGER))]
    times: list[list[float]] = [[], []]
    for _ in range(2):
        for plan, taken in zip(plans, times, strict=True):
            start = time.process_time()
            probe.run(plan, probe.of_kind(Kind.ROW, probe.everyone))
            taken.append(time.process_time() - start)
    return min(times[0]) < WORTH_KEEPING * min(times[1])


def _neighbours(links: Ids, nodes: Ids, rng: np.random.Generator) -> Ids:
    """Returns a random link of each node."""
    return np.asarray(links[nodes, rng.integers((links[nodes] >= 0).sum(1).clip(1))].clip(0))


def _residuals(points: Points, nodes: Ids, around: Ids) -> Matrix:
    """Returns what is left of each node's vector after taking out the direction of the node that it is `around`."""
    x, c = points.vectors[nodes] - points.centre, points.vectors[around] - points.centre
    x, c = x / points.values["longest"], c / points.values["longest"]
    along = np.einsum("ij,ij->i", x, c) / np.einsum("ij,ij->i", c, c).clip(1e-12)
    return np.asarray(x - along[:, None] * c)


def _learn_basis(points: Points, links: Ids, rng: np.random.Generator) -> Matrix:
    """Returns the residuals' leading directions, turned at random so that every bit carries equal variance."""
    bits = min(BITS, points.dims // 8 * 8)
    nodes = rng.integers(points.count, size=min(6000, 2**22 // points.dims), dtype=np.int32)
    sample = _residuals(points, _neighbours(links, nodes, rng), nodes)
    basis = rng.standard_normal((points.dims, bits), np.float32)
    for _ in range(3):  # subspace iteration, which unlike an eigendecomposition is linear in the dimensions
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
        points.workers.tick()
    return np.asarray(np.linalg.qr(rng.standard_normal((bits, bits), np.float32))[0] @ basis.T)


def _match(points: Points, links: Ids, basis: Matrix, rng: np.random.Generator) -> tuple[float, float]:
    """Fits estimated to true cosines between residuals. Returns the slope, and the intercept plus the error margin."""
    nodes = rng.integers(points.count, size=min(3000, 2**21 // points.dims), dtype=np.int32)
    edges = _residuals(points, _neighbours(links, nodes, rng), nodes)
    queries = _residuals(points, _neighbours(links, _neighbours(links, nodes, rng), rng), nodes)
    lengths = np.linalg.norm(edges, axis=1) * np.linalg.norm(queries, axis=1)
    z = edges @ basis.T
    estimated = (z * z).sum(1) / np.abs(z).sum(1).clip(1e-30) * np.einsum("ij,ij->i", np.sign(z), queries @ basis.T)
    true = np.einsum("ij,ij->i", edges, queries)
    usable = (lengths > 1e-9) & (true < 0.999 * lengths)  # neither is the node itself, nor are they the same
    if usable.sum() < 16:
        return 0.0, 1.0  # every cosine is taken as 1, which rules out no neighbour wrongly
    estimated = estimated[usable] / lengths[usable]
    true = true[usable] / lengths[usable]
    slope = true.std() / max(estimated.std(), 1e-9)
    errors = true - slope * estimated
    return float(slope), float(errors.mean() + CAUTION * errors.std())


def _encode(
    builder: SegmentBuilder, points: Points, links: Ids, basis: Matrix
) -> tuple[dict[str, NDArray[np.generic]], dict[str, float]]:
    """Stores the arrays of a `Finger` struct, and returns them and its values."""
    scales = np.abs(basis).max(1) / 63
    codes = np.zeros((len(basis), int(points.values["stride"])), np.int8)
    codes[:, : points.dims] = np.rint(basis / scales[:, None])
    basis = codes[:, : points.dims] * scales[:, None]
    slope, margin = _match(points, links, basis, builder.rng)
    bits = len(basis)
    blocks = -(-links.shape[1] // EDGES)
    step = 4096
    values = {"bits": bits, "blocks": blocks, "margin": margin}

    rows = max(64, 2**21 // points.dims)
    parts = ((points.vectors[i : i + rows] - points.centre) @ basis.T for i in range(0, points.count, rows))
    projected = builder.scratch.add_blocks("projected", parts, np.float32)
    struct = points.struct()
    workers = points.workers

    def encode(thread: int, start: int) -> NDArray[np.uint8]:
        stop = min(points.count, start + step)
        records = np.zeros(((stop - start) * blocks, EDGES * (bits // 8 + 16)), np.uint8)
        finger = library("finger").Finger(records=records, bits=bits, blocks=blocks, margin=margin)
        library("finger").encode(
            points.queries[thread], struct, finger, links, links.shape[1], projected, slope, start, stop
        )
        return records

    workers.begin("coding edges", 0)
    arrays = {"basis": builder.out.add("basis", codes + 64), "basis_scales": builder.out.add("basis_scales", scales)}
    arrays["records"] = builder.out.add_blocks(
        "records", workers.stream(range(0, points.count, step), encode), np.uint8
    )
    return arrays, values
