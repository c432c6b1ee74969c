"""Plans a search over selections of segments, and runs it. Every method goes through here."""

from __future__ import annotations

from pgvec_py.core.constants import CALIBRATED, NO_FINGER
from pgvec_py.core.methods import METRICS
from pgvec_py.runtime.curve import effort_for
from pgvec_py.runtime.effort import TUNING_UNIT, USUAL_RECALL, Efforts
from pgvec_py.runtime.keys import INTEGER_KEYS, KeyKind
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate, locate, numbers
from pgvec_py.runtime.segment import Segment, largest_first

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from pgvec_py.core.options import Tuning
    from pgvec_py.runtime.segment import Selection
    from pgvec_py.runtime.signatures import PartStruct, QueryStruct
    from pgvec_py.runtime.types import Buffer, Field

INFINITY = float("inf")
SCATTER_COST = 2.5  # of a node that a method scores, against one that a scan does
# A user's own effort is followed unless a filter leaves under one node in this many,
FILTERED_THINNING = 2
SCANNED_PER_EFFORT = 20  # and then each unit of it is taken to cost as much as scanning this many nodes
SLICE_WORK = 2e8  # nodes times dimensions: more makes a batch slower to cancel, and less adds calls
SLICE_HITS = 100_000  # keeps the results of one slice of a batch within a few megabytes
HIT_COST = 100  # of each hit that a scan keeps, most of which it replaces several times
SHARED_EFFORT = 0.7  # finding a few of the hits takes about this much of the effort of finding them all
SLACK = 1024  # items of scratch space beyond one for each node


def scan_cost(nodes: int, want: int) -> int:
    """Returns the cost of scanning for the nearest of some nodes, in scanned nodes."""
    return nodes + min(nodes, HIT_COST * want)


def _efforts(segment: Segment, want: int, recall: float, tuning: Tuning | None) -> Efforts:
    """Reads a segment's calibration. The segment keeps the last answer, since each write makes a new plan."""
    if segment.last_efforts is None or segment.last_efforts[0] != (want, recall, tuning):
        tuned = effort_for(tuning, min(want, tuning[-1][0]), recall) if tuning else None
        settings = (USUAL_RECALL, tuned[0] / TUNING_UNIT) if tuned else (recall, 1.0)
        efforts = Efforts(segment.header["rules"], want, *settings)
        segment.last_efforts = (want, recall, tuning), efforts
    return segment.last_efforts[1]


def _method_search(
    segment: Segment, eligible: int, want: int, recall: float, options: Mapping[str, int], tuning: Tuning | None
) -> tuple[float, dict[str, Field]]:
    """Returns the typical cost of searching a segment by its method, in scanned nodes, and the fields that do so."""
    thinning = segment.struct.nodes / eligible
    node_cost = segment.header.get("node_cost", SCATTER_COST) * thinning
    if not segment.method.effort:
        return segment.header["scored"] * node_cost, {}
    effort = options.get(segment.method.effort)
    if effort:
        cost = 0 if thinning < FILTERED_THINNING else SCANNED_PER_EFFORT * effort * thinning
        return cost, {"effort": effort}
    if recall == 1 or "rules" not in segment.header:
        return INFINITY, {}
    efforts = _efforts(segment, want, recall, tuning)
    limit = max(efforts.least, min(efforts.most, efforts.within(scan_cost(eligible, want) / node_cost)))
    return efforts.least_work * node_cost, efforts.fields | {"flags": CALIBRATED, "effort": int(limit) + 1}


class Plan:
    """How to search each selection for the `want` nearest rows: with its method, or by a scan where that is cheaper."""

    def __init__(
        self,
        selections: Sequence[Selection],
        want: int,
        recall: float,
        options: Mapping[str, int],
        flags: int = 0,
        tuning: Tuning | None = None,
    ) -> None:
        self.source = selections
        selections = largest_first(selections)
        self.want = want
        self.rows = sum(s.count for s in selections)
        self.hits = max(1, min(want, self.rows))
        self.nodes = max((s.segment.struct.nodes for s in selections), default=0)
        self.selections = selections
        self.parts: list[PartStruct] = []  # one for each selection
        self.exact = True
        self.cost = 0.0  # in scanned nodes
        if options.get("finger") is False:
            flags |= NO_FINGER
        # Misses fall as effort rises, so the least work for a total of misses goes by the root of each one's rows.
        roots = SHARED_EFFORT * sum(s.count**0.5 for s in selections) / max(1, self.rows)
        for selection in selections:
            segment = selection.segment
            nodes, eligible = selection.nodes()
            least_fraction = min(1.0, selection.count**0.5 * roots)
            part = library("layout").Part(
                segment=segment.struct, eligible=eligible, want=want, least_fraction=least_fraction, flags=flags
            )
            if selection.rows is not None and nodes is not None:
                part.set(rows=selection.rows, nodes=nodes)
            cost: float = eligible
            if segment.search and want < eligible and isinstance(segment, Segment):
                searched, settings = _method_search(segment, eligible, want, recall, options, tuning)
                if searched < scan_cost(eligible, want):
                    part.method = segment.method_struct.address
                    part.search = segment.search
                    part.set_fields(settings)
                    part.flags |= flags  # beside those of the settings
                    self.exact &= not segment.method.effort
                    cost = searched
            self.cost += cost
            self.parts.append(part)
        self.addresses = numbers([part.address for part in self.parts]).tobytes()

    def slice_size(self) -> int:
        """Returns how many queries take some tens of milliseconds, with results that fit a few megabytes."""
        dims = self.parts[0].held["segment"].dims if self.parts else 1
        return max(1, min(int(SLICE_WORK / ((self.cost + 100) * (dims + 200))), SLICE_HITS // self.want))


class Searcher:
    """Holds one thread's query, its hits and its scratch space."""

    def __init__(self, metric: str, dims: int, key_kind: KeyKind = INTEGER_KEYS) -> None:
        padded = (dims + 63) // 64 * 64
        self.vector = allocate(dims, "f")
        self.query = library("layout").Query(
            metric=METRICS.index(metric),
            vector=self.vector,
            hidden=-1,
            centred=_aligned(4 * padded),
            code=_aligned(padded),
            text_keys=key_kind.is_text,
            max_distance=INFINITY,
            after_distance=-INFINITY,
            estimates=allocate(SLACK, "f"),
            tables=_aligned(16 * padded),
        )
        self._nodes = self._k = -1

    def reserve(self, nodes: int, k: int) -> QueryStruct:
        """Makes room to search segments of this size for k hits, and returns the query."""
        if nodes > self._nodes:
            self._nodes = nodes = max(nodes, 2 * self._nodes)
            self.query.set(
                visited=allocate(nodes // 64 + 1, "q"),
                touched=allocate(2 * nodes + SLACK, "i"),
                beam=allocate(2 * nodes + SLACK, "q"),
            )
        if k > self._k:
            self._k = k
            self.keys = allocate(k, "q")
            self.distances = allocate(k, "d")
            self.query.set(keys=self.keys, distances=self.distances)
        self.query.k = k
        return self.query

    def run_many(
        self, plan: Plan, k: int, vectors: Buffer, picks: Buffer, own_keys: Buffer = b"", hidden: Buffer = b""
    ) -> tuple[memoryview, memoryview[float], memoryview]:
        """Searches for each picked vector. Returns the hits' key handles and distances, end to end, and each query's
        count.
        """
        k = max(1, min(k, plan.rows))
        keys = allocate(k * len(picks), "q")
        distances = allocate(k * len(picks), "d")
        counts = allocate(len(picks), "i")
        query = self.reserve(plan.nodes, k)
        total = library("search").run_many(
            query, plan.addresses, vectors, picks, own_keys, hidden, keys, distances, counts
        )
        return keys[:total], distances[:total], counts


def _aligned(size: int) -> memoryview:
    """Allocates bytes that start on a cache line."""
    buffer = allocate(size + 64)
    start = -locate(buffer)[0] % 64
    return buffer[start : start + size]
