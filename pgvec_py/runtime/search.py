"""Plans a search over selections of segments, and runs it. Every method goes through here."""

from __future__ import annotations

from pgvec_py.core.methods import METRICS
from pgvec_py.runtime.curve import effort_for
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate, locate, numbers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from pgvec_py.runtime.segment import Selection

INFINITY = float("inf")
SCATTER_COST = 2.5  # of a node that a method scores, against one that a scan does
NO_FINGER, NO_CODES, ADAPT = 1, 2, 4  # Part.flags
SHARED_EFFORT = 0.7  # finding a few of the hits takes about this much of the effort of finding them all
SLACK = 1024  # scratch entries beyond one for each node


def _effort(segment: Any, want: int, recall: float) -> tuple[int, float, int]:
    """The effort, the nodes that it scores, and how many rows to look for. The segment keeps the last."""
    if segment.last_effort[0] != (want, recall):
        # Few hits make a noisy curve, and a search that finds ten finds the first as often.
        curve = segment.header["curve"]
        choices = [(*(effort_for(curve, k, recall) or (0, INFINITY)), k) for k in {want, max(want, 10)}]
        segment.last_effort = (want, recall), min(choices, key=lambda choice: choice[1])
    return segment.last_effort[1]


class Plan:
    """How to search each selection for the `want` nearest rows: with its method, or by a scan where that is cheaper."""

    def __init__(
        self, selections: Sequence[Selection], want: int, recall: float, options: dict[str, Any], flags: int = 0
    ) -> None:
        self.source = selections
        selections = sorted((s for s in selections if s.count), key=lambda s: -s.count)
        self.want, self.rows = want, sum(s.count for s in selections)
        self.hits = max(1, min(want, self.rows))
        self.nodes = max((s.segment.struct.nodes for s in selections), default=0)
        self.selections, self.parts, self.exact = selections, [], True
        self.cost = 0.0  # in scanned nodes
        flags |= NO_FINGER * (options.get("finger") is False)
        # Misses fall as effort rises, so the least work for a total of misses goes by the root of each one's rows.
        roots = SHARED_EFFORT * sum(s.count**0.5 for s in selections) / max(1, self.rows)
        for selection in selections:
            segment = selection.segment
            nodes, eligible = selection.nodes()
            share = min(1.0, selection.count**0.5 * roots)
            part = library("layout").Part(
                segment=segment.struct, eligible=eligible, want=want, share=share, flags=flags
            )
            if nodes is not None:
                part.set(rows=selection.rows, nodes=nodes)
            cost = eligible
            if segment.search and want < eligible:
                thinning, effort = segment.struct.nodes / eligible, options.get(segment.method.effort)
                node_cost = segment.header.get("node_cost", SCATTER_COST)
                if not segment.method.effort:
                    searched = segment.header["scored"] * thinning * node_cost
                elif effort:
                    searched = min(effort * thinning * 20, eligible - (thinning < 2))  # the expert's word stands
                elif recall == 1:
                    searched = INFINITY
                else:
                    effort, scored, part.want = _effort(segment, want, recall)
                    part.flags |= ADAPT
                    searched = scored * thinning * node_cost
                if searched < eligible:
                    part.set(method=segment.own.address, search=segment.search, effort=effort or 0)
                    self.exact &= not segment.method.effort
                    cost = searched
            self.cost += cost
            self.parts.append(part)
        self.addresses = numbers([part.address for part in self.parts]).obj
        self.size = len(self.parts)

    def slice_size(self) -> int:
        """How many queries take some tens of milliseconds, with results that fit a few megabytes."""
        dims = self.parts[0].held["segment"].dims if self.parts else 1
        return max(1, min(int(2e8 / ((self.cost + 100) * (dims + 200))), 100_000 // self.want))


class Searcher:
    """One thread's query and scratch space."""

    def __init__(self, metric: str, dims: int, text_keys: bool = False) -> None:
        padded = (dims + 63) // 64 * 64
        self.vector = allocate(dims, "f")
        self.query = library("layout").Query(
            metric=METRICS.index(metric),
            vector=self.vector,
            hidden=-1,
            centred=_aligned(4 * padded),
            code=_aligned(padded),
            text_keys=text_keys,
            max_distance=INFINITY,
            after_distance=-INFINITY,
            estimates=allocate(SLACK, "f"),
            tables=_aligned(16 * padded),
        )
        self._nodes = self._k = -1

    def reserve(self, nodes: int, k: int) -> Any:
        """Makes room to search segments of this size for k hits, and returns the query."""
        if nodes > self._nodes:
            self._nodes = nodes = max(nodes, 2 * self._nodes)
            self.query.set(
                visited=allocate(nodes // 64 + 1, "q"),
                touched=allocate(2 * nodes + SLACK, "i"),
                beam=allocate(2 * nodes + SLACK, "q"),
            )
        if k > self._k:
            self._k, self.keys, self.distances = k, allocate(k, "q"), allocate(k, "d")
            self.query.set(keys=self.keys, distances=self.distances)
        self.query.k = k
        return self.query

    def run_many(
        self, plan: Plan, k: int, vectors: Any, picks: Any, own_keys: Any = b"", hide: bool = False
    ) -> tuple[Any, Any, Any]:
        """The key handles and distances of the hits, end to end, and the number for each query."""
        k = max(1, min(k, plan.rows))
        keys, distances = allocate(k * len(picks), "q"), allocate(k * len(picks), "d")
        counts = allocate(len(picks), "i")
        query = self.reserve(plan.nodes, k)
        total = library("search").run_many(
            query, plan.addresses, vectors, picks, own_keys, hide, keys, distances, counts
        )
        return keys[:total], distances[:total], counts


def _aligned(size: int) -> Any:
    buffer = allocate(size + 64)
    start = -locate(buffer)[0] % 64
    return buffer[start : start + size]
