"""Measures the recall of searches against exact answers, for calibration and tuning."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.points import Ids, Matrix
from pgvec_py.build.stand_ins import Queries, stand_ins
from pgvec_py.core.constants import TILE
from pgvec_py.runtime.coding import stride_of
from pgvec_py.runtime.keys import key_kind_of
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate
from pgvec_py.runtime.search import Plan, Searcher
from pgvec_py.runtime.segment import Segment, Selection
from pgvec_py.runtime.workers import Workers

# The values of k at which segments are calibrated.
FEW_HITS = 10
MANY_HITS = 100
MANY_HITS_STEP = 4  # one query in this many is enough where each has a hundred hits to miss
EFFORT_SAMPLE = 25  # queries from which a typical effort is read
MOST_CONTRAST = 1000  # beyond any that tells of more than a degenerate segment

Floats = NDArray[np.float64]


class _BatchScan:
    """Finds the exact answers of many queries in one pass; see `kernels.common.batch_scan`."""

    def __init__(self, metric: str, dims: int, size: int) -> None:
        self.searchers = [Searcher(metric, dims) for _ in range(size)]
        stride = stride_of(metric, dims)
        self._struct = library("batch_scan").BatchScan(
            lanes=allocate(size * stride),
            starts=allocate(size * stride // 16),
            scales=allocate(size, "f"),
            biases=allocate(size, "f"),
            limits=allocate(size, "f"),
        )

    def search(self, count: int, plan: Plan) -> None:
        self._struct.set(queries=np.array([searcher.query.address for searcher in self.searchers[:count]]))
        library("batch_scan").search(self._struct, plan.addresses)


class RecallProbe:
    """Queries with their exact answers over some selections, of which the largest comes first."""

    def __init__(
        self,
        selections: Sequence[Selection],
        metric: str,
        workers: Workers,
        queries: Matrix | None = None,
        k: int | None = None,
        thorough: Mapping[str, int] | None = None,
    ) -> None:
        """Without `queries` it makes stand-ins. Without `k` it is for a calibration, and has answers for both its ks.

        `thorough` are search options that are exact, and quicker than a scan.
        """
        self.selections = selections
        self.metric = metric
        self.workers = workers
        segment = selections[0].segment
        if queries is None:
            rows = np.frombuffer(segment.arrays["vectors"], np.float32).reshape(-1, segment.struct.dims)
            self.queries = stand_ins(rows[: segment.struct.nodes], metric)
        else:
            self.queries = Queries.given(queries)
        self.everyone = np.arange(len(self.queries.vectors), dtype=np.int32)
        self.deep = self.everyone[:: 1 if k else MANY_HITS_STEP]  # the queries whose answers go to the greatest k
        key_kind = key_kind_of(segment.struct.key_text_length > 0)
        self.searchers = [Searcher(metric, segment.struct.dims, key_kind) for _ in range(workers.threads)]
        workers.begin("calibrating", len(self.everyone))
        plan = Plan(selections, k or MANY_HITS, 1.0, thorough or {})
        is_searched = any(part.search for part in plan.parts)
        self.truth = self.run(plan, self.everyone)[0] if is_searched else self._scan(plan)

    @property
    def segment(self) -> Segment:
        """The stored segment that is being calibrated, which is the first."""
        segment = self.selections[0].segment
        assert isinstance(segment, Segment)
        return segment

    def _scan(self, plan: Plan) -> Floats:
        """Returns what `run` would for all the queries, more quickly, given a plan that only scans."""
        vectors, hidden, _ = self.queries
        wants = np.full(len(vectors), min(FEW_HITS, plan.hits))
        wants[self.deep] = plan.hits
        found = np.full((len(vectors), plan.hits), np.nan)
        size = TILE * min(4, 4 * plan.slice_size(), -(-len(vectors) // (TILE * self.workers.threads)))
        scans = [_BatchScan(self.metric, vectors.shape[1], size) for _ in range(self.workers.threads)]

        def work(thread: int, start: int, stop: int) -> None:
            searchers = scans[thread].searchers[: stop - start]
            for place, searcher in enumerate(searchers, start):
                searcher.vector[:] = vectors[place]
                searcher.reserve(0, int(wants[place])).hidden = int(hidden[place])
            scans[thread].search(len(searchers), plan)
            for searcher, row in zip(searchers, found[start:stop], strict=True):
                row[: searcher.query.count] = searcher.distances[: searcher.query.count]

        self.workers.ranges(len(vectors), size, work)
        return found

    def run(self, plan: Plan, picks: Ids) -> tuple[Floats, float]:
        """Searches for the picked queries. Returns a row of distances for each, padded with NaN, and the mean number of
        nodes scored.
        """
        found = np.full((len(picks), max(1, min(plan.want, plan.rows))), np.nan)
        picks = np.ascontiguousarray(picks)
        hidden = self.queries.hidden[picks]
        before = sum(searcher.query.scored for searcher in self.searchers)

        def work(thread: int, start: int, stop: int) -> None:
            _, distances, counts = self.searchers[thread].run_many(
                plan, plan.want, self.queries.vectors, picks[start:stop], hidden=hidden[start:stop]
            )
            found[start:stop][np.arange(found.shape[1]) < np.asarray(counts)[:, None]] = distances

        self.workers.ranges(len(picks), min(plan.slice_size(), len(picks) // (2 * self.workers.threads) + 4), work)
        return found, (sum(searcher.query.scored for searcher in self.searchers) - before) / max(1, len(picks))

    def recalls(self, plan: Plan, picks: Ids) -> tuple[Floats, float]:
        """Each picked query's recall, in which a tie with the last true row counts; and the mean nodes scored."""
        found, scored = self.run(plan, picks)
        return self.judge(found, picks, plan.want), scored

    def judge(self, found: Floats, picks: Ids, k: int) -> Floats:
        """Returns the recall of each row of a result of `run`."""
        truth = self.truth[picks, :k]
        wanted = np.isfinite(truth).sum(1)
        hits = (found <= np.fmax.reduce(truth, 1)[:, None]).sum(1)
        return np.where(wanted > 0, hits / np.maximum(wanted, 1), 1.0)

    def typical_effort(self, plan: Plan) -> int | None:
        """Returns the median effort that a plan's searches settle on in their first segment, or None if most scan."""
        efforts = []
        for pick in self.everyone[:: len(self.everyone) // EFFORT_SAMPLE + 1, None]:
            self.searchers[0].run_many(plan, plan.want, self.queries.vectors, pick, hidden=self.queries.hidden[pick])
            efforts.append(self.searchers[0].query.effort)
        return sorted(efforts)[len(efforts) // 2] or None

    def of_kind(self, kind: int, picks: Ids) -> Ids:
        return np.asarray(picks[self.queries.kinds[picks] == kind])

    def contrasts(self, distances: Floats, picks: Ids) -> Floats:
        """Returns the contrasts of hits in the first segment. `distances` has a row for each pick.

        `kernels.common.effort` says what a contrast is.
        """
        means, units = np.empty((2, len(picks), 1))
        query = self.searchers[0].reserve(0, 1)
        segment = self.selections[0].segment.struct
        library("effort").describe_scores(query, segment, self.queries.vectors[picks], means, units)
        scores = {"l2": distances**2, "cosine": 2 * distances}.get(self.metric, distances)
        return np.nan_to_num((means - scores) / units).clip(-MOST_CONTRAST, MOST_CONTRAST)
