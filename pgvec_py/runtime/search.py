"""Plans a search over selections of segments, and runs it. Every method goes through here."""

from __future__ import annotations

from itertools import takewhile
from math import log2
from struct import pack

from pgvec_py.core.constants import NO_FINGER
from pgvec_py.core.methods import METRICS
from pgvec_py.native.kernels.protocol import RUNGS, RUNGS_AN_OCTAVE
from pgvec_py.runtime.curve import effort_for
from pgvec_py.runtime.effort import TUNING_UNIT, USUAL_RECALL, Efforts
from pgvec_py.runtime.keys import INTEGER_KEYS, KeyKind
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate, locate
from pgvec_py.runtime.segment import Segment, largest_first

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from pgvec_py.core.options import Tuning
    from pgvec_py.runtime.segment import Selection
    from pgvec_py.runtime.signatures import PartStruct, QueryStruct
    from pgvec_py.runtime.types import Bits, Buffer, SearchableSegment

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
# A scan on codes of four bits: see `kernels.common.quick_scan`.
QUICK_COST = 0.7  # of each node
QUICK_LEAST = 2000  # nodes; for fewer, or under 2 * HIT_COST for each hit, an exact scan is as quick
QUICK_RECALL = 0.999  # it is not trusted with this or more
MASKED_WORK = 3  # of a walk for a filter's hits, which stand out less, against its calibration's least
_BLANK_PART = library("layout").Part()


def scan_cost(nodes: int, want: int) -> int:
    """Returns the cost of scanning for the nearest of some nodes, in scanned nodes."""
    return nodes + min(nodes, HIT_COST * want)


def _scans_quickly(segment: Segment, eligible: int, want: int, recall: float, options: Mapping[str, int]) -> bool:
    """Says whether a scan of a filter's matches may be approximate, and would gain by it."""
    if eligible < QUICK_LEAST or eligible < 2 * HIT_COST * want or recall >= QUICK_RECALL:
        return False
    struct = segment.struct
    is_filtered = eligible * FILTERED_THINNING <= struct.nodes
    return is_filtered and struct.nibbles_length != 0 and segment.method.effort not in options


def _efforts(segment: Segment, want: int, recall: float, tuning: Tuning | None) -> Efforts:
    """Reads a segment's calibration. The segment keeps the last answer, since each write makes a new plan."""
    if segment.last_efforts is None or segment.last_efforts[0] != (want, recall, tuning):
        tuned = effort_for(tuning, min(want, tuning[-1][0]), recall) if tuning else None
        settings = (USUAL_RECALL, tuned[0] / TUNING_UNIT) if tuned else (recall, 1.0)
        efforts = Efforts(segment.header["rules"], want, *settings)
        segment.last_efforts = (want, recall, tuning), efforts
    return segment.last_efforts[1]


def _quick_part() -> PartStruct:
    part = _BLANK_PART.copy()
    part.search = library("quick_scan").search.address
    return part


def _method_search(
    segment: Segment, eligible: int, want: int, recall: float, options: Mapping[str, int], tuning: Tuning | None
) -> tuple[float, PartStruct] | None:
    """Returns the typical cost, in scanned nodes, and the part of a search by a segment's method or by a quick scan.

    None stands for an exact scan.
    """
    thinning = segment.struct.nodes / eligible
    node_cost = segment.header.get("node_cost", SCATTER_COST) * thinning
    is_quick = _scans_quickly(segment, eligible, want, recall, options)
    scanning = scan_cost(eligible, want) * (QUICK_COST if is_quick else 1)
    effort = options.get(segment.method.effort, 0) if segment.method.effort else 0
    template = _BLANK_PART
    if not segment.method.effort:
        cost = segment.header["scored"] * node_cost
    elif effort:
        cost = 0 if thinning < FILTERED_THINNING else SCANNED_PER_EFFORT * effort * thinning
    elif recall == 1 or "rules" not in segment.header:
        return None
    else:
        efforts = _efforts(segment, want, recall, tuning)
        cost = efforts.least_work * node_cost * (MASKED_WORK if is_quick else 1)
        template = efforts.part
        if cost < scanning:  # a walk that gives up is followed by an exact scan
            work = scan_cost(eligible, want) / node_cost
            effort = int(max(efforts.least, min(efforts.most, efforts.within(work)))) + 1
    if cost >= scanning:
        return (QUICK_COST * eligible, _quick_part()) if is_quick else None
    part = template.copy()
    part.effort = effort
    part.method = segment.method_struct.address
    part.search = segment.search
    return cost, part


def _aim(part: PartStruct, selection: Selection, nodes: Bits | None) -> None:
    """Points a part at a selection, which must outlive it. `Struct.set` would double the time of making a plan."""
    part.segment = selection.segment.struct.address
    if selection.rows is not None and nodes is not None:
        part.rows = selection.address
        part.rows_length = len(selection.rows) // 8
        part.nodes = selection.address if nodes is selection.rows else locate(nodes)[0]
        part.nodes_length = len(nodes) // 8


def _eligible_at(segment: Segment, rung: int) -> int:
    """Returns the most nodes that count as one rung. Plans round so, to choose just as a `Ladder` does."""
    return max(1, int(segment.struct.nodes / 2 ** (rung / RUNGS_AN_OCTAVE)))


class Ladder:
    """Holds the part that a plan would have for a segment at each rung, for `native.kernels.shortcut` to aim."""

    def __init__(self, segment: SearchableSegment | None, want: int, recall: float, tuning: Tuning | None) -> None:
        scanning = _BLANK_PART.copy()
        self.parts = [scanning] * RUNGS
        if isinstance(segment, Segment) and segment.search:
            for rung in takewhile(lambda rung: _eligible_at(segment, rung) > want, range(RUNGS)):
                if searched := _method_search(segment, _eligible_at(segment, rung), want, recall, {}, tuning):
                    self.parts[rung] = searched[1]
        for part in self.parts:
            part.want = part.want or want
        self.addresses = pack(f"{RUNGS}q", *[part.address for part in self.parts])


def ladder(segment: SearchableSegment | None, want: int, recall: float, tuning: Tuning | None) -> Ladder:
    """Returns a segment's ladder, or for None one that only scans. A stored segment keeps its last."""
    if not isinstance(segment, Segment):
        return Ladder(None, want, recall, None)
    if segment.last_ladder is None or segment.last_ladder[0] != (want, recall, tuning):
        segment.last_ladder = (want, recall, tuning), Ladder(segment, want, recall, tuning)
    return segment.last_ladder[1]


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
        self.rows = self.nodes = 0
        self.selections = selections
        self.parts: list[PartStruct] = []  # one for each selection
        self.exact = True
        self.cost = 0.0  # in scanned nodes
        if options.get("finger") is False:
            flags |= NO_FINGER
        roots = 0.0
        for selection in selections:
            self.rows += selection.count
            self.nodes = max(self.nodes, selection.segment.struct.nodes)
            roots += selection.count**0.5
        self.hits = max(1, min(want, self.rows))
        for selection in selections:
            segment = selection.segment
            nodes, eligible = selection.nodes()
            searched = None
            if segment.search and want < eligible and isinstance(segment, Segment):
                rung = int(RUNGS_AN_OCTAVE * log2(segment.struct.nodes / eligible))
                searched = _method_search(segment, _eligible_at(segment, rung), want, recall, options, tuning)
                self.exact &= not (searched and segment.method.effort)
            cost, part = searched or (eligible, _BLANK_PART.copy())
            _aim(part, selection, nodes)
            part.eligible = eligible
            part.want = part.want or want
            part.flags |= flags
            # Misses fall as effort rises, so the least work for a total of misses goes by the root of each one's rows.
            part.least_fraction = min(1.0, SHARED_EFFORT * selection.count**0.5 * roots / self.rows)
            self.cost += cost
            self.parts.append(part)
        self.addresses = pack(f"{len(self.parts)}q", *[part.address for part in self.parts])

    def slice_size(self) -> int:
        """Returns how many queries take some tens of milliseconds, with results that fit a few megabytes."""
        dims = self.selections[0].segment.struct.dims if self.parts else 1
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
