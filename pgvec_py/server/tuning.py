"""measure_recall and tune."""

from __future__ import annotations

from time import perf_counter
from typing import Any

from pgvec_py.core.errors import BAD_PARAMETER, NOT_READY, OVER_LIMIT, WRONG_OBJECT_TYPE, PgvecError
from pgvec_py.core.methods import METHODS
from pgvec_py.core.options import Spec
from pgvec_py.runtime.search import Plan
from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.workers import Workers, signals_blocked
from pgvec_py.server import background, catalog, spi, store, upkeep
from pgvec_py.server.bulk import decode_queries
from pgvec_py.server.index import open_index
from pgvec_py.server.request import Request

with signals_blocked():
    import numpy as np

    from pgvec_py.build.calibrate import ENOUGH, STEP, Trial

MAX_QUERIES = 2000  # more are thinned out evenly
MAX_MEASURED_K = 10_000


def _queries(spec: Spec, datum: bytes | None) -> Any:
    if spec.of_text:
        raise PgvecError(WRONG_OBJECT_TYPE, "a text index is exact, so it has nothing to tune")
    if datum is None:
        return None
    decoded, numbers = decode_queries(spec, datum)
    if not numbers or not spec.dims:
        raise PgvecError(BAD_PARAMETER, "there are no usable queries; expected a 2-D array with a query in each row")
    queries = np.frombuffer(decoded, np.float32).reshape(-1, spec.dims)[: len(numbers)]
    return queries[:: -(-len(queries) // MAX_QUERIES)].copy()


def measure_recall(name: str, datum: bytes | None, k: int | None) -> list[tuple[Any, ...]]:
    catalog.find_owned(name)
    index = open_index(name)
    k = Request(index, k, None, None, None).k
    if k > MAX_MEASURED_K:
        raise PgvecError(OVER_LIMIT, f"k is {k}; the limit for measuring recall is {MAX_MEASURED_K}")
    if index.unindexed:
        raise PgvecError(
            NOT_READY, f"index {index.entry.name} is not built, so its searches are exact", "Run pgvec.optimize."
        )
    selections = sorted((s for s in index.selections if s.count), key=lambda s: -s.count)
    queries = _queries(index.spec, datum)
    if not selections:
        return []
    trial = Trial(selections, index.spec.metric, Workers(spi.allow_cancel), queries, k)
    trial.workers = Workers(spi.allow_cancel, threads=1)  # so that the time is that of one query
    nodes = sum(s.segment.struct.nodes for s in selections)

    def measure(plan: Plan, default: bool) -> tuple[Any, ...]:
        start = perf_counter()
        recalls, scored = trial.recalls(plan)
        effort = next((part.effort for part in plan.parts if part.search and part.effort), None)
        return (
            effort,
            float(recalls.mean()),
            min(1.0, scored / max(1, nodes - trial.hide)),
            1000 * (perf_counter() - start) / len(recalls),
            default,
        )

    default = Plan(selections, k, index.spec.recall, {})
    measure(default, True)  # maps the pages that the queries need
    rows, effort = [measure(default, True)], getattr(selections[0].segment, "method", METHODS["flat"]).least_effort or k
    while not default.exact:
        plan = Plan(selections, k, 1.0, {method.effort: effort for method in METHODS.values() if method.effort})
        if effort != rows[0][0]:
            rows.append(measure(plan, False))
        if plan.exact or rows[-1][1] >= ENOUGH or rows[-1][2] > 0.5 or effort > nodes:
            break
        effort = max(effort + 1, int(effort * STEP))
    return sorted(rows, key=lambda row: row[0] or nodes)


def tune(name: str, datum: bytes | None) -> None:
    """Keeps the queries, for later merges to calibrate on, and calibrates every segment again."""
    root = catalog.find_owned(name)
    queries = _queries(root.spec, datum)
    spi.write(
        "UPDATE pgvec._indexes SET samples = $2 WHERE id = $1",
        "int8 bytea",
        root.id,
        None if queries is None else queries.tobytes(),
    )
    for entry in filter(None, map(upkeep.lock_in_turn, root.leaves())):
        background.cancel(entry)  # which would bring the old calibration back
        for selection in store.load(entry) if entry.state == "ready" else ():
            segment, header = selection.segment, selection.segment.header
            if "curve" in header:
                trial = Trial([Selection(segment)], entry.spec.metric, Workers(spi.allow_cancel), queries)
                header["curve"] = trial.curve()
                store.save(entry, header, selection.count, selection.rows)
        upkeep.publish(entry, entry.unread, entry.state)
