"""Measures recall against exact search, to learn which effort each recall needs.

A stored vector makes a flattering query: it finds its own node, whose links are the answer. So its node is hidden from
the search, which then behaves as it does for a vector that was never stored.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.points import Ids, Matrix
from pgvec_py.runtime.coding import stride_of
from pgvec_py.runtime.curve import LEVELLED_OFF
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate
from pgvec_py.runtime.search import ADAPT, SCATTER_COST, Plan, Searcher
from pgvec_py.runtime.segment import Segment, Selection
from pgvec_py.runtime.workers import Workers

KS = (1, 10, 100)
QUERIES = 400
GRAPH_QUERIES = 1000  # a graph misses seldom but then by much, which a small sample overlooks
MANY_HITS_QUERIES = 250  # enough where each has a hundred hits to miss
TILE = 16  # queries that are scanned for in one register
STEP = 1.4  # between efforts
ENOUGH = 0.996  # the recall at which a curve ends
STAND_IN_MISSES = 1.35  # real queries, which may be unlike the rows, are assumed to miss this much more
CONFIDENCE = 1.645  # standard errors taken off a measured recall

Curve = list[list[float]]


class _Team:
    """See `kernels.team`."""

    def __init__(self, metric: str, dims: int, size: int) -> None:
        self.searchers, stride = [Searcher(metric, dims) for _ in range(size)], stride_of(metric, dims)
        by_query = {name: allocate(size, "f") for name in ("scales", "biases", "limits")}
        self._struct = library("team").Team(
            lanes=allocate(size * stride), starts=allocate(size * stride // 16), **by_query
        )

    def search(self, count: int, plan: Plan) -> None:
        self._struct.set(queries=np.array([searcher.query.address for searcher in self.searchers[:count]]))
        library("team").search(self._struct, plan.addresses)


class Trial:
    """Queries with their exact answers over some selections. Without `queries`, stored vectors stand in."""

    def __init__(
        self,
        selections: Sequence[Selection],
        metric: str,
        workers: Workers,
        queries: Matrix | None,
        k: int | None = None,
        thorough: dict[str, int] | None = None,
    ) -> None:
        """Without `k`, it is for a curve. `thorough` are search options that are exact, and quicker than a scan."""
        self.selections, self.metric, self.workers, self.hide = selections, metric, workers, queries is None
        struct = selections[0].segment.struct
        if queries is None:
            self.vectors = selections[0].segment.arrays["vectors"]
            # A small segment holds few of a search's hits, and is not worth many queries.
            most = GRAPH_QUERIES if "links" in selections[0].segment.arrays else QUERIES
            count = min(most, struct.nodes, max(100, struct.nodes // 50))
            self.picks = np.sort(np.random.default_rng(0).choice(struct.nodes, count, replace=False)).astype(np.int32)
        else:
            self.vectors, self.picks = queries, np.arange(len(queries), dtype=np.int32)
        self.searchers = [Searcher(metric, struct.dims, bool(struct.key_text_length)) for _ in range(workers.threads)]
        workers.begin("calibrating", len(self.picks))
        step = 1 if k else -(-len(self.picks) // MANY_HITS_QUERIES)
        self.deep = np.arange(0, len(self.picks), step)  # the queries whose answers go to the greatest k
        wants = np.full(len(self.picks), KS[-2])
        wants[self.deep] = k or KS[-1]
        plan = Plan(selections, k or KS[-1], 1.0, thorough or {})
        searched = any(part.search for part in plan.parts)
        self.truth = self.run(plan, self.picks)[0] if searched else self._scan(plan, wants.clip(max=plan.hits))

    def _scan(self, plan: Plan, wants: NDArray[np.int64]) -> NDArray[np.float64]:
        """As `run`, for a plan that only scans, with its own number of hits for each query."""
        found, dims = np.full((len(self.picks), plan.hits), np.nan), len(self.searchers[0].vector)
        vectors = np.frombuffer(self.vectors, np.float32).reshape(-1, dims)
        size = TILE * min(4, 4 * plan.slice_size(), -(-len(self.picks) // (TILE * self.workers.threads)))
        teams = [_Team(self.metric, dims, size) for _ in range(self.workers.threads)]

        def work(thread: int, start: int, stop: int) -> None:
            searchers = teams[thread].searchers[: stop - start]
            for place, searcher in enumerate(searchers, start):
                searcher.vector[:] = vectors[self.picks[place]]
                searcher.reserve(0, int(wants[place])).hidden = int(self.picks[place]) if self.hide else -1
            teams[thread].search(len(searchers), plan)
            for searcher, row in zip(searchers, found[start:stop], strict=True):
                row[: searcher.query.count] = searcher.distances[: searcher.query.count]

        self.workers.ranges(len(self.picks), size, work)
        return found

    def run(self, plan: Plan, picks: Ids) -> tuple[NDArray[np.float64], float]:
        """A row of distances for each query, padded with NaN, and the mean number of nodes scored."""
        found = np.full((len(picks), max(1, min(plan.want, plan.rows))), np.nan)
        before = sum(searcher.query.scored for searcher in self.searchers)

        def work(thread: int, start: int, stop: int) -> None:
            _, distances, counts = self.searchers[thread].run_many(
                plan, plan.want, self.vectors, picks[start:stop], hide=self.hide
            )
            found[start:stop][np.arange(found.shape[1]) < np.asarray(counts)[:, None]] = distances

        self.workers.ranges(len(picks), min(plan.slice_size(), len(picks) // (2 * self.workers.threads) + 8), work)
        return found, (sum(searcher.query.scored for searcher in self.searchers) - before) / max(1, len(picks))

    def recalls(self, plan: Plan, which: Any = slice(None)) -> tuple[NDArray[np.float64], float]:
        """Each query's recall, where a row that ties with the last true one counts, and the mean nodes scored."""
        found, scored = self.run(plan, self.picks[which])
        truth = self.truth[which, : plan.want]
        wanted = np.isfinite(truth).sum(1)
        hits = (found <= np.fmax.reduce(truth, 1)[:, None]).sum(1)
        return np.where(wanted > 0, hits / np.maximum(wanted, 1), 1.0), scored

    def growth(self) -> float:
        """The power of n at which the n-th nearest score grows, for a typical query."""
        if self.truth.shape[1] < 100 or self.metric == "ip":  # a ratio of inner products means nothing
            return 0.0
        near, far = self.truth[:, 9], self.truth[:, 99]
        usable = (near > 0) & (far > 0)
        power = 2 if self.metric == "l2" else 1
        return min(1.0, power * float(np.median(np.log10(far[usable] / near[usable])))) if usable.any() else 0.0

    def typical(self, count: int) -> tuple[Matrix, NDArray[np.float64]]:
        """At most `count` queries, and the squared distance to the tenth nearest of each. None under ip."""
        tenth = self.truth[:, :10][:, -1]
        usable = np.flatnonzero((tenth > 0) & (self.metric != "ip"))
        usable = usable[:: len(usable) // count + 1]
        vectors = np.frombuffer(self.vectors, np.float32).reshape(-1, self.selections[0].segment.struct.dims)
        return vectors[self.picks[usable]], 2 * tenth[usable] if self.metric == "cosine" else tenth[usable] ** 2

    def curve(self) -> list[Any]:
        """See `runtime.curve`. The trial is of one whole segment."""
        return [[k, self.points(k)] for k in KS]

    def points(self, k: int) -> Curve:
        segment = self.selections[0].segment
        asked = self.deep if k == KS[-1] else np.arange(len(self.picks))
        recalls = np.zeros(len(asked))
        points: Curve = []
        effort, scored, reached = float(segment.method.least_effort or k), 0.0, 0.0
        step = STEP**2 if segment.method.least_effort else STEP  # their curves are smoother than a graph's
        most = segment.struct.nodes * min(0.99, 1.25 / segment.header.get("node_cost", SCATTER_COST))
        while reached < ENOUGH and scored < most and effort < 64 * segment.struct.nodes:
            # A query that has all its answers keeps them at greater efforts. A few stay in, to measure the work.
            which = (recalls < 1) | (np.arange(len(recalls)) % 32 == 0)
            plan = Plan(self.selections, k, 1.0, {segment.method.effort: int(effort)}, ADAPT)
            recalls[which], scored = self.recalls(plan, asked[which])
            reached = recalls.mean()
            # One imagined miss keeps the bound below 1, however lucky the sample.
            padded = np.append(recalls, 1 - 1 / k**0.25)
            bound = padded.mean() - CONFIDENCE * padded.std() / len(padded) ** 0.5
            bound = round(float(1 - (1 - bound) * (STAND_IN_MISSES if self.hide else 1)), 5)
            if not points or bound > points[-1][1]:
                points.append([int(effort), bound, round(max(scored, 1.0), 1)])
            elif reached > LEVELLED_OFF + 0.015 and effort > 8 * points[-1][0]:
                break  # what is left hangs on the hidden nodes
            else:
                effort *= STEP
            effort = max(effort + 1, effort * step)
        if reached >= ENOUGH and points[-1][1] < LEVELLED_OFF:  # for want of queries, not of recall
            more = (1 - points[-1][1]) / (1 - LEVELLED_OFF)
            points.append([int(points[-1][0] * more) + 1, LEVELLED_OFF, points[-1][2] * more])
        return points


def calibrate(segment: Segment, metric: str, workers: Workers, queries: Matrix | None) -> list[Any]:
    return Trial([Selection(segment)], metric, workers, queries).curve()
