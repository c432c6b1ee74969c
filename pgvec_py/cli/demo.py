"""`pgvec demo`: a semantic search of the standard library's docstrings."""

import ast
import sysconfig
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray
from psycopg import sql

from pgvec_py import psycopg as client
from pgvec_py.cli import common
from pgvec_py.cli.common import Connection, say
from pgvec_py.cli.files.values import shorten
from pgvec_py.deploy import embedded

SKIPPED = {"site-packages", "dist-packages", "test", "tests", "idlelib", "lib2to3", "tkinter", "turtledemo"}
QUESTIONS = (
    "How do I delete a folder and everything in it?",
    "pick a few items at random without repeats",
    "how alike are these two pieces of text?",
    "make a password that cannot be guessed",
)
FILTERED = ("stop waiting after some time", "asyncio")
K = 3

SEARCH = """\
SELECT hit.distance, d.name, d.summary
FROM pgvec.search({index}, %s::real[], k => {k}{more}) AS hit
JOIN pgvec_demo d USING (id) ORDER BY hit.distance"""


def _python_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(path.rglob("*.py"))
    return [path] if path.suffix == ".py" else []


def docstrings() -> Iterator[tuple[str, str]]:
    """Yields the name and first paragraph of each public function and class. No module is imported for that."""

    def walk(node: ast.Module | ast.ClassDef, prefix: str) -> Iterator[tuple[str, str]]:
        for child in node.body:
            if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and child.name[0] != "_":
                summary = " ".join((ast.get_docstring(child) or "").split("\n\n")[0].split())
                if len(summary) >= 20:
                    yield f"{prefix}.{child.name}", summary[:300]
                if isinstance(child, ast.ClassDef):
                    yield from walk(child, f"{prefix}.{child.name}")

    root = Path(sysconfig.get_path("stdlib"))
    for top in sorted(path for path in root.iterdir() if path.name not in SKIPPED and path.name[0] != "_"):
        for path in _python_files(top):
            parts = path.relative_to(root).with_suffix("").parts
            if SKIPPED.isdisjoint(parts):
                with warnings.catch_warnings(action="ignore"):
                    tree = ast.parse(path.read_bytes())
                yield from walk(tree, ".".join(part for part in parts if part != "__init__"))


@click.command(short_help="Search Python's standard library by meaning.")
@click.argument("questions", nargs=-1)
@click.option("--url", metavar="URL", help="Make the table pgvec_demo here and keep it. By default a passing server.")
@click.option("--limit", type=click.IntRange(1), help="Use only this many docstrings.")
def demo(questions: tuple[str, ...], url: str | None, limit: int | None) -> None:
    """Search Python's standard library by meaning, with QUESTIONS of your own or a few of ours.

    The first run downloads PostgreSQL and a small embedding model.
    """
    say("Loading the embedding model")
    embedder = common.open_embedder(None)
    with ExitStack() as stack:
        url = url or stack.enter_context(embedded.temporary(report=say)).url()
        connection = stack.enter_context(common.connect(url))
        names, summaries = zip(*islice(docstrings(), limit), strict=True)
        with connection.transaction():
            connection.execute(
                "CREATE TABLE pgvec_demo (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,"
                " module text, name text, summary text, embedding real[])"
            )
            say(f"Embedding {len(names):,} docstrings of the standard library with {embedder.model}")
            with common.progress_bar("Embedding", len(names)) as advance:
                vectors = embedder([f"{name}: {text}" for name, text in zip(names, summaries, strict=True)], advance)
            columns = {"module": [name.partition(".")[0] for name in names], "name": names, "summary": summaries}
            with common.progress_bar("Loading", len(names)) as advance:
                client.copy_vectors(connection, "pgvec_demo", "embedding", vectors, columns, advance=advance)
            connection.execute("ANALYZE pgvec_demo")
            click.secho("\nSELECT pgvec.create_index('pgvec_demo', 'embedding', method => 'hnsw')", fg="cyan")
            started = time.perf_counter()
            index = common.build_index(connection, "pgvec_demo", "embedding", method="hnsw")
        click.echo(f"Indexed {len(names):,} vectors in {time.perf_counter() - started:.1f} s")

        _ask(connection, index, {question: embedder([question])[0] for question in questions or QUESTIONS}, "")
        if not questions:
            question, module = FILTERED
            _ask(connection, index, {question: embedder([question])[0]}, f",\n    filter => $$module = '{module}'$$")


def _ask(connection: Connection, index: str, questions: dict[str, NDArray[np.float32]], more: str) -> None:
    """Prints the hits for each question, with the search's time and recall. `more` is further SQL arguments."""
    literal = sql.quote(index, connection)
    statement = SEARCH.format(index=literal, k=K, more=more)
    click.secho("\n" + statement.replace("%s::real[]", ":question"), fg="cyan")
    for question, vector in questions.items():
        query = [client.as_vector(vector)]
        exact = connection.execute(SEARCH.format(index=literal, k=K, more=f"{more}, recall => 1"), query).fetchall()
        connection.execute(statement, query, prepare=True)
        started = time.perf_counter()
        rows = connection.execute(statement, query, prepare=True).fetchall()
        milliseconds = (time.perf_counter() - started) * 1000
        recall = len({row[1:] for row in rows} & {row[1:] for row in exact}) / len(exact) if exact else 1
        click.echo(f"\n{click.style(question, bold=True)}  ({milliseconds:.2f} ms, recall {recall:.2f})")
        for distance, name, summary in rows:
            click.echo(shorten(f"  {distance:.3f}  {name}: {summary}", 110))
