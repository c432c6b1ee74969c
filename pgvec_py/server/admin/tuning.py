"""Answers pgvec.measure_recall and pgvec.tune, and calibrates the segments that an earlier version stored."""

from __future__ import annotations

import json
from time import perf_counter
from typing import NamedTuple

from pgvec_py.core.errors import BAD_PARAMETER, NOT_READY, OVER_LIMIT, READ_ONLY, WRONG_OBJECT_TYPE, PgvecError
from pgvec_py.core.methods import METHODS
from pgvec_py.core.options import Spec
from pgvec_py.runtime.search import Plan
from pgvec_py.runtime.segment import largest_first
from pgvec_py.runtime.workers import Workers, signals_blocked
from pgvec_py.server.catalog import lookup, registry
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.ddl import definitions
from pgvec_py.server.maintenance import versions
from pgvec_py.server.pg import spi
from pgvec_py.server.query.bulk import decode_queries
from pgvec_py.server.query.opening import open_index
from pgvec_py.server.query.request import Request, SearchArguments
from pgvec_py.server.storage import inventory, store

with signals_blocked():
    import numpy as np

    from pgvec_py.build.calibrate import calibrate
    from pgvec_py.build.points import Matrix
    from pgvec_py.build.recall_probe import RecallProbe
    from pgvec_py.build.tune import learn

MAX_QUERIES = 2000  # more are thinned out evenly
MAX_MEASURED_K = 10_000
STEP = 1.5  # between the efforts that are measured
MOST_SCANNED = 0.5  # the fraction of the nodes at which they end, since a scan is then as good
ENOUGH = 0.995  # the recall at which they end


class Measurement(NamedTuple):
    """A row of pgvec.measure_recall."""

    effort: int | None
    recall: float
    scanned: float
    milliseconds: float
    is_default: bool


def _queries(spec: Spec, datum: bytes | None) -> Matrix | None:
    """Decodes the queries that a user gave, if any, and thins them out to MAX_QUERIES."""
    if spec.of_text:
        raise PgvecError(WRONG_OBJECT_TYPE, "a text index is exact, so it has nothing to tune")
    if datum is None:
        return None
    decoded, numbers = decode_queries(spec, datum)
    if not numbers or not spec.dims:
        raise PgvecError(BAD_PARAMETER, "there are no usable queries; expected a 2-D array with a query in each row")
    queries = np.frombuffer(decoded.cast("B"), np.float32).reshape(-1, spec.dims)[: len(numbers)]
    return queries[:: -(-len(queries) // MAX_QUERIES)].copy()


def measure_recall(name: str, datum: bytes | None, k: int | None) -> list[tuple[object, ...]]:
    """Measures recall and time at the default effort and at a rising series of fixed ones."""
    lookup.find_owned(name)
    index = open_index(name)
    k = Request(index, SearchArguments(k)).k
    if k > MAX_MEASURED_K:
        raise PgvecError(OVER_LIMIT, f"k is {k}; the limit for measuring recall is {MAX_MEASURED_K}")
    if index.unindexed:
        raise PgvecError(
            NOT_READY, f"index {index.record.name} is not built, so its searches are exact", "Run pgvec.optimize."
        )
    selections = largest_first(index.selections)
    queries = _queries(index.spec, datum)
    if not selections:
        return []
    probe = RecallProbe(selections, index.spec.metric, Workers(spi.allow_cancel), queries, k)
    probe.workers = Workers(spi.allow_cancel, threads=1)  # so that the time is that of one query
    nodes = sum(selection.segment.struct.nodes for selection in selections)

    def measure(plan: Plan, is_default: bool) -> Measurement:
        """Reports the recall of the kind of query that fares worst. A user's own queries are all of one kind."""
        start = perf_counter()
        recalls, scored = probe.recalls(plan, probe.everyone)
        milliseconds = 1000 * (perf_counter() - start) / len(recalls)
        worst = min(recalls[probe.queries.kinds == kind].mean() for kind in np.unique(probe.queries.kinds))
        return Measurement(probe.typical_effort(plan), float(worst), min(1.0, scored / nodes), milliseconds, is_default)

    default = Plan(selections, k, index.spec.recall, {}, tuning=index.spec.tuning)
    probe.run(default, probe.everyone)  # maps the pages that the queries need
    rows = [measure(default, True)]
    effort = getattr(selections[0].segment, "method", METHODS["flat"]).least_effort or k
    while not default.exact:
        plan = Plan(selections, k, 1.0, {method.effort: effort for method in METHODS.values() if method.effort})
        row = measure(plan, False)
        rows.append(row)
        if plan.exact or row.recall >= ENOUGH or row.scanned > MOST_SCANNED or effort > nodes:
            break
        effort = max(effort + 1, int(effort * STEP))
    return [tuple(row) for row in sorted(rows, key=lambda row: row.effort or nodes)]


def tune(name: str, datum: bytes | None) -> None:
    """Learns how much effort these queries need beside the calibrated one. With none, it forgets that."""
    root = lookup.find_owned(name)
    if spi.value(spi.read("SELECT current_setting('transaction_read_only')::boolean")):
        raise PgvecError(READ_ONLY, f"cannot tune index {root.name} in a read-only transaction")
    _tune(root, _queries(root.spec, datum))


def _tune(root: IndexRecord, queries: Matrix | None) -> None:
    stored = [
        selection
        for partition in root.partitions()
        if partition.state == "ready"
        for selection in store.load(partition)
    ]
    tuning = None
    if queries is not None and stored:
        tuning = learn(largest_first(stored), root.spec.metric, Workers(spi.allow_cancel), queries)
    if tuning != root.spec.tuning:
        definitions.set_tuning(root, tuning)


def calibrate_stored() -> None:
    """Gives rules to the segments of version 0.1.0, and turns the queries that its `tune` kept into a tuning."""
    for partition in registry.records("i.state = 'ready' AND c.relkind <> 'p' ORDER BY i.id"):
        if inventory.lacks_rules(partition.id) and (record := versions.lock_in_turn(partition)):
            for selection in store.load(record):
                header = json.loads(store.segment_of(selection).header_text)
                if header.pop("curve", None):
                    header["rules"] = calibrate(
                        store.segment_of(selection), record.spec.metric, Workers(spi.allow_cancel)
                    )
                    inventory.save(record.id, header, selection.count, selection.rows)
            versions.publish(record, record.log_position, record.state)
    for root in registry.records("i.samples IS NOT NULL AND i.state = 'ready' ORDER BY i.id"):
        samples = spi.value(spi.read("SELECT samples FROM pgvec._indexes WHERE id = $1", "int8", root.id))
        _tune(root, np.frombuffer(samples, np.float32).reshape(-1, root.dims))
        spi.write("UPDATE pgvec._indexes SET samples = NULL WHERE id = $1", "int8", root.id)
