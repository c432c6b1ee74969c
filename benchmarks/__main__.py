"""Runs pgvec beside pgvector, in one server.

python -m benchmarks [PART ...] [--data NAME ...]
"""

import argparse

from benchmarks import datasets, filters, footprint, harness, kernels, queries, recall, survey, writes

# Each part, and the data sets that it runs on unless told otherwise.
PARTS = {
    "build": (queries.builds, "wordnet fashion sift patches"),
    "query": (queries.curves, "wordnet fashion sift patches"),
    "footprint": (footprint.run, "wordnet sift"),
    "recall": (
        recall.run,
        "chunks chunks_other_topics chunks_other_source groups groups_new items wordnet fashion sift patches",
    ),
    "throughput": (queries.throughput, "wordnet"),
    "small": (queries.small, "wordnet"),
    "filter": (filters.filtered, "wordnet"),
    "bulk": (filters.bulk, "wordnet"),
    "finger": (kernels.finger, "wordnet fashion sift wide"),
    "hnswlib": (kernels.against_hnswlib, "wordnet"),
    "write": (writes.run, "wordnet"),
    "stall": (writes.stalls, "sift"),
    "survey": (survey.run, "sift"),
}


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
    with harness.server() as url:
        for part in parts:
            run, names = PARTS[part]
            run(url, map(datasets.load, arguments.data or names.split()))


main()
