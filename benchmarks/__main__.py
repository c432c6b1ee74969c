"""Runs pgvec beside pgvector, in one server.

python -m benchmarks [PART ...] [--data NAME ...]
"""

import argparse
from contextlib import ExitStack

from benchmarks import (
    application,
    churn,
    datasets,
    filters,
    footprint,
    harness,
    kernels,
    queries,
    recall,
    scale,
    survey,
    tenants,
    upkeep,
    writes,
)
from benchmarks.servers import scratch_server

# Each part, and the data sets that it runs on unless told otherwise.
PARTS = {
    "build": (queries.builds, "wordnet fashion sift patches"),
    "query": (queries.curves, "wordnet fashion sift patches"),
    "footprint": (footprint.run, "wordnet sift"),
    "recall": (
        recall.run,
        "chunks chunks_other_topics chunks_other_source groups groups_new items wordnet fashion sift patches",
    ),
    "application": (application.run, "wordnet"),
    "throughput": (queries.throughput, "wordnet"),
    "small": (queries.small, "wordnet"),
    "filter": (filters.filtered, "wordnet"),
    "bulk": (filters.bulk, "wordnet"),
    "finger": (kernels.finger, "mpnet wordnet"),
    "hnswlib": (kernels.against_hnswlib, "wordnet"),
    "symphony": (kernels.against_symphony, "wordnet mpnet"),
    "write": (writes.run, "wordnet"),
    "insert": (writes.inserts, "wordnet"),
    "slow": (writes.slow_inserts, "wordnet"),
    "copy": (writes.copies, "wordnet"),
    "stall": (writes.stalls, "sift"),
    "quiet": (upkeep.quiet, "wordnet"),
    "churn": (churn.run, "wordnet"),
    "tenants": (tenants.run, ""),
    "scale": (scale.run, "sift"),
    "survey": (survey.run, "sift"),
}
# These get an empty server each, so that the worker and pgvec's tables have no other index.
ALONE = {"quiet", "churn", "tenants"}
START_THEIR_OWN = {"scale"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__.splitlines()[0])
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"all, or of: {', '.join(PARTS)} (default: the first three)"
    )
    parser.add_argument("--data", nargs="+", choices=list(datasets.SOURCES))
    arguments = parser.parse_args()
    parts = list(PARTS) if arguments.parts == ["all"] else arguments.parts or list(PARTS)[:3]
    if unknown := set(parts) - PARTS.keys():
        parser.error(f"unknown part {unknown.pop()}")
    with ExitStack() as stack:
        url = stack.enter_context(harness.server()) if set(parts) - ALONE - START_THEIR_OWN else ""
        for part in parts:
            run, names = PARTS[part]
            sets = map(datasets.load, arguments.data or names.split())
            if part in START_THEIR_OWN:
                run(sets)
            elif part in ALONE:
                with scratch_server() as cluster:
                    run(cluster.url(), sets)
            else:
                run(url, sets)


main()
