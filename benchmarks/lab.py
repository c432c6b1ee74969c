"""The share of the rows that LSH and IVF scan, against their recall@10, over a grid of settings.

    python -m benchmarks.lab [--squad FOLDER] [--rows N]

Recall is agreement with exact search. The hit rate is how often the text that a query was written about is in the top
ten. FOLDER holds squad_dev_paragraphs.jsonl (id, text) and squad_dev_questions.jsonl (paragraph, text).
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psycopg

from benchmarks import datasets, harness
from benchmarks.datasets import QUERIES, Dataset, exact, load, wordnet_examples
from pgvec_py.psycopg import explain, search_batch

K = 10
BITS, TABLES, LISTS, NPROBES = (6, 8, 10), (1, 16, 64), 128, (1, 2, 4, 8, 16, 32)
Task = tuple[Dataset, Any]  # with the row that each query was written about
Result = tuple[str, str, float, float, float]


def wordnet(rows: int | None) -> Task:
    data, sources = load("wordnet"), np.array([row for _, row in wordnet_examples()[1]])
    if rows:
        data = data.cut(rows)
    return data, sources[: len(data.queries)]


def squad(folder: Path, rows: int | None) -> Task:
    from pgvec_py.embedding import Embedder

    paragraphs, questions = datasets.squad(folder)
    paragraphs = paragraphs[:rows]
    row_of = {paragraph["id"]: row for row, paragraph in enumerate(paragraphs)}
    questions = [question for question in questions if question["paragraph"] in row_of]
    questions = [questions[i] for i in np.random.default_rng(0).permutation(len(questions))[: 50 if rows else QUERIES]]
    embed = Embedder()
    vectors, queries = (embed([record["text"] for record in part]) for part in (paragraphs, questions))
    data = Dataset(f"squad_{len(vectors)}", "cosine", vectors, queries, exact(vectors, queries))
    return data, np.array([row_of[question["paragraph"]] for question in questions])


def results(db: psycopg.Connection[Any], data: Dataset, sources: Any) -> Iterator[Result]:
    table, _ = harness.load_tables(db, data.name, data.rows)

    def measure(**options: int) -> tuple[float, float, float]:
        ids, _ = search_batch(db, f"{table}_idx", data.queries, K, options=options)
        scored = np.mean([explain(db, f"{table}_idx", query, K, options=options)["scored"] for query in data.queries])
        return 100 * scored / len(data.rows), data.recall(ids.tolist(), K), (ids == sources[:, None]).any(1).mean()

    harness.build_ours(db, table, data.metric, "flat")
    yield "flat", "exact", *measure()
    for bits in BITS:
        for tables in TABLES:
            harness.build_ours(db, table, data.metric, "lsh", bits=bits, tables=tables)
            yield f"lsh, {bits} bits", f"{tables} tables", *measure(probes=1)
    harness.build_ours(db, table, data.metric, "ivf", lists=LISTS)
    for nprobe in NPROBES:
        yield f"ivf, {LISTS} lists", f"nprobe {nprobe}", *measure(nprobe=nprobe)


def plot(panels: dict[str, list[Result]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.6 * len(panels), 3.6), layout="constrained")
    for axes, (name, rows) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for label in dict.fromkeys(row[0] for row in rows[1:]):
            axes.semilogx(*zip(*(row[2:4] for row in rows if row[0] == label), strict=True), "o-", label=label)
        axes.set(title=name, xlabel="share scanned, %", ylabel="recall", ylim=(0, 1))
        axes.grid(which="both", alpha=0.3)
        axes.legend(fontsize="small")
    figure.savefig(harness.result_path("Lab", "png"), dpi=100)
    print(f"plot: {harness.result_path('Lab', 'png')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--squad", type=Path, metavar="FOLDER")
    parser.add_argument("--rows", type=int, help="cut every data set to this many rows, for a quick run")
    arguments = parser.parse_args()
    tasks = {"wordnet": wordnet(arguments.rows)}
    if arguments.squad:
        tasks["SQuAD"] = squad(arguments.squad, arguments.rows)
    with harness.server() as url, harness.connect(url) as db:
        panels = {name: list(results(db, *task)) for name, task in tasks.items()}
    for name, rows in panels.items():
        harness.report(f"Lab, {name}", ("method", "setting", "share scanned, %", "recall", "hit rate"), rows)
    plot(panels)


if __name__ == "__main__":
    main()
