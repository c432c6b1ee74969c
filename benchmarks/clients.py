"""The Python layers against pgvector-python: a search at equal recall, and loading.

python -m benchmarks.clients
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psycopg
from pgvector.sqlalchemy import VECTOR
from sqlalchemy import Column, Integer, MetaData, Table, create_engine, make_url, select, text
from sqlalchemy.orm import Session, registry

from benchmarks import datasets, harness
from benchmarks.datasets import Dataset
from benchmarks.harness import Ask
from pgvec_py import psycopg as pgvec
from pgvec_py.sqlalchemy import Vector, nearest

RECALL = 0.95
REPEATS = 3


def mapped(table: str, vector_type: Any) -> Any:
    model = type(table, (), {})
    columns = Column("id", Integer, primary_key=True), Column("tag", Integer), Column("v", vector_type)
    registry().map_imperatively(model, Table(table, MetaData(), *columns))
    return model


def searches(url: str, db: psycopg.Connection[Any], data: Dataset) -> None:
    """Each ORM query builds its statement anew and loads whole instances, vectors included, as an application would."""
    ours, peer = harness.ensure_indexes(db, data)
    index, dims = f"{ours}_idx", data.rows.shape[1]
    our_model, peer_model = mapped(ours, Vector(dims)), mapped(peer, VECTOR(dims))
    engine = create_engine(make_url(url).set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT")
    session = Session(engine)

    def our_orm(options: dict[str, int] | None) -> Ask:
        def ask(query: Any) -> list[Any]:
            statement: Any = nearest(our_model.v, query, index=index, options=options).limit(10)
            return [(row.id, distance) for row, distance in session.execute(statement)]

        return ask

    def peer_orm(ef: int) -> Ask:
        def ask(query: Any) -> list[Any]:
            distance = getattr(peer_model.v, f"{data.metric}_distance")(query).label("distance")
            statement = select(peer_model, distance).order_by(distance).limit(10)
            return [(row.id, distance) for row, distance in session.execute(statement)]

        session.execute(text(f"SET hnsw.ef_search = {ef}"))
        return ask

    def peer_psycopg(ef: int) -> Ask:
        db.execute(f"SET hnsw.ef_search = {ef}")
        return harness.ask_peer(db, peer, data.metric)

    def time(make: Callable[[int], Ask]) -> float:
        points = harness.sweep(harness.EFFORTS, lambda ef: harness.measure(data, make(ef), ef), RECALL)
        return harness.time_at(points, RECALL)

    def row(name: str, make: Callable[[Any], Ask], theirs: float) -> list[object]:
        taken, untuned = time(lambda ef: make({"ef": ef})), harness.measure(data, make(None))
        return [name, theirs * 1e6, taken * 1e6, theirs / taken, untuned.seconds * 1e6, untuned.recall]

    peer_driver = time(peer_psycopg)
    rows = [
        row("ORM: nearest", our_orm, time(peer_orm)),
        row("psycopg: search", lambda options: lambda q: pgvec.search(db, index, q, options=options), peer_driver),
        row("psycopg: searcher", lambda options: pgvec.searcher(db, index, options=options), peer_driver),
    ]
    header = ["Client", "pgvector-python, µs", "pgvec, µs", "Speed-up", "pgvec by default, µs", "Its recall"]
    harness.report(f"Python searches, {data.name}, recall {RECALL}", header, rows)
    session.close()
    engine.dispose()


def loads(url: str, db: psycopg.Connection[Any], data: Dataset, folder: Path) -> None:
    """Into a table that has a primary key and no vector index."""
    np.save(folder / "rows.npy", data.rows)
    vector = f"vector({data.rows.shape[1]})"

    def peer_copy() -> None:
        with db.cursor().copy("COPY loaded (id, embedding) FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["int8", "vector"])
            for row in enumerate(data.rows):
                copy.write_row(row)

    def our_copy() -> None:
        pgvec.copy_vectors(db, "loaded", "embedding", data.rows, {"id": np.arange(len(data.rows))})

    def command() -> None:
        arguments = ["load", str(folder / "rows.npy"), "loaded", "--no-index", "--json", "--url", url]
        subprocess.run([sys.executable, "-m", "pgvec_py.cli", *arguments], check=True, stdout=subprocess.DEVNULL)

    def time(action: Callable[[], None], column: str) -> float:
        if action is not command:  # which makes its own
            db.execute(f"CREATE TABLE loaded (id bigint PRIMARY KEY, embedding {column})")
        db.execute("CHECKPOINT")
        try:
            taken = harness.seconds(action)
            assert db.execute("SELECT count(*) FROM loaded").fetchall() == [(len(data.rows),)]
            return taken
        finally:
            db.execute("DROP TABLE IF EXISTS loaded")

    ways = [
        ("pgvector-python's binary COPY", peer_copy, vector),
        ("copy_vectors", our_copy, vector),
        ("copy_vectors", our_copy, "real[]"),
        ("pgvec load, with its start-up", command, "real[]"),
    ]
    times = [min(time(action, column) for _ in range(REPEATS)) for _, action, column in ways]
    rows = [[name, column, taken, times[0] / taken] for (name, _, column), taken in zip(ways, times, strict=True)]
    harness.report(f"Python loading, {data.name}", ["Client", "Column", "Seconds", "Speed-up"], rows)


def run(url: str, data: Dataset) -> None:
    with harness.connect(url) as db, tempfile.TemporaryDirectory() as folder:
        searches(url, db, data)
        loads(url, db, data, Path(folder))


if __name__ == "__main__":
    with harness.server() as server_url:
        run(server_url, datasets.load("wordnet"))
