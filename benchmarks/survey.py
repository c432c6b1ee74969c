"""Times each kind of index and each call through each interface at three sizes, to find slow paths. It has no peer."""

import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Column, MetaData, Table, Text, Uuid, create_engine, make_url
from sqlalchemy.types import BigInteger, Integer

from benchmarks import harness
from benchmarks.datasets import Dataset
from benchmarks.harness import seconds
from pgvec_py import psycopg as client
from pgvec_py import sqlalchemy as orm
from pgvec_py.core.methods import METHODS

SIZES = (1000, 100_000, 1_000_000)
KEYS = {"bigint": ("id", BigInteger), "uuid": ("md5(id::text)::uuid", Uuid), "text": ("'key ' || id", Text)}
USUAL = {"method": "auto", "metric": "l2", "key": "bigint", "column": "real[]"}
VARIED = {
    "method": [name for name in METHODS if name != "hnsw"],
    "metric": ["cosine", "ip", "l1"],
    "key": ["uuid", "text"],
    "column": ["float8[]", "vector", "halfvec"],
}
# Twelve words to a row, the n-th commonest of which occurs about 1/n as often.
BODY = """(SELECT string_agg('w' || floor(50000 ^ ((hashint8(id * 12 + i) & 65535) / 65536.0::float8)), ' ')
    FROM generate_series(0, 11) i)"""
INDEX, TEXT_INDEX = "surveyed_idx", "surveyed_text"
INTERFACES = ("SQL, µs", "unprepared", "psycopg", "SQLAlchemy", "command line, s")


@dataclass
class Call:
    """One call in each interface that has it. The functions take a query's vector and its words."""

    sql: str
    psycopg: Callable[[Any, str], object] | None = None
    sqlalchemy: Callable[[Any, str], Any] | None = None
    command: tuple[str, ...] | None = None
    before: str | None = None  # a statement that another connection runs before each call, untimed


class Survey:
    def __init__(self, url: str, data: Dataset) -> None:
        self.url, self.data, self.db, self.other = url, data, harness.connect(url), harness.connect(url)
        self.source = harness.load_tables(self.db, data.name, data.rows)[0]
        ranks = (50000 ** np.random.default_rng(0).random((len(data.queries), 3))).astype(int)
        self.queries = [
            (vector, " ".join(f"w{n}" for n in row)) for vector, row in zip(data.queries, ranks, strict=True)
        ]
        self.engine = create_engine(make_url(url).set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT")

    def make(self, size: int, case: dict[str, str], body: str = "NULL") -> float:
        """Returns the seconds that the index took."""
        self.key, (value, key_type) = case["key"], KEYS[case["key"]]
        self.db.execute(f"""DROP TABLE IF EXISTS surveyed;
            CREATE TABLE surveyed AS SELECT {value} AS id, tag, v::{case["column"]}, {body}::text AS body
                FROM {self.source} WHERE id < {size};
            ALTER TABLE surveyed ADD PRIMARY KEY (id); CREATE INDEX ON surveyed (tag); ANALYZE surveyed (id, tag)""")
        columns = Column("tag", Integer), Column("v", orm.Vector()), Column("body", Text)
        self.table = Table("surveyed", MetaData(), Column("id", key_type, primary_key=True), *columns)
        return harness.build_ours(self.db, "surveyed", case["metric"], case["method"])

    def each(self, ask: Callable[[Any, str], object], before: str | None) -> float:
        """Microseconds a call, over as many as fit in a twentieth of a second, in the last of three passes."""

        def one(query: tuple[Any, str]) -> float:
            if before:
                self.other.execute(before, prepare=True)
            return seconds(lambda: ask(*query))

        count = max(5, min(200, int(0.05 / min(map(one, self.queries[:3])))))
        return [1e6 * float(np.mean([one(query) for query in self.queries[:count]])) for _ in range(3)][-1]

    def time(self, call: Call) -> list[Any]:
        def sql(prepare: bool) -> Callable[[Any, str], object]:
            return lambda vector, words: self.db.execute(
                f"SELECT * FROM pgvec.{call.sql}",
                {"v": client.as_vector(vector), "w": words},
                prepare=prepare,
                binary=True,
            ).fetchall()

        with self.engine.connect() as connection:
            statement = call.sqlalchemy
            core = statement and (lambda *query: connection.execute(statement(*query)).all())
            row = [self.each(ask, call.before) if ask else "" for ask in (sql(True), sql(False), call.psycopg, core)]
        command = [sys.executable, "-m", "pgvec_py.cli", "search", *(call.command or ()), "--url", self.url]
        return [*row, seconds(lambda: subprocess.run(command, check=True, capture_output=True)) if call.command else ""]

    def search(self, k: int = 10, below: int | None = None, before: str | None = None) -> Call:
        """`below` keeps that many rows of each thousand."""
        condition = None if below is None else f"tag < {below}"
        where = [] if below is None else [self.table.c.tag < below]
        key_type = int if self.key == "bigint" else str
        named = f"key_type => NULL::{self.key}, k => {k}" + (f", filter => '{condition}'" if condition else "")
        return Call(
            f"search('{INDEX}', %(v)b, {named})",
            lambda vector, _: client.search(self.db, INDEX, vector, k, filter=condition, key_type=key_type),
            lambda vector, _: orm.nearest(self.table.c.v, vector, index=INDEX).where(*where).limit(k),
            None if before else (INDEX, str(self.queries[0][0].tolist()), f"-k{k}", f"--filter={condition or 'true'}"),
            before,
        )

    def calls(self) -> dict[str, Call]:
        db, columns, commit = self.db, self.table.c, "SELECT pg_current_xact_id()"
        insert = "INSERT INTO surveyed SELECT (SELECT max(id) + 1 FROM surveyed), 0, v FROM surveyed WHERE id = 0"
        return {
            "search": self.search(),
            "k = 100": self.search(100),
            "after a commit": self.search(before=commit),
            **{f"filter on {below / 10:g}%": self.search(below=below) for below in (500, 10, 1)},
            **{f"filter on {below / 10:g}%, after a commit": self.search(10, below, commit) for below in (500, 10, 1)},
            "search_rows": Call(f"search_rows(NULL::surveyed, '{INDEX}', %(v)b)"),
            "search_text": Call(
                f"search_text('{TEXT_INDEX}', %(w)s)",
                lambda _, words: client.search_text(db, TEXT_INDEX, words),
                lambda _, words: orm.search_text(columns.body, words, index=TEXT_INDEX).limit(10),
                (TEXT_INDEX, self.queries[0][1]),
            ),
            "search_hybrid": Call(
                f"search_hybrid('{INDEX}', %(v)b, '{TEXT_INDEX}', %(w)s)",
                lambda vector, words: client.search_hybrid(db, INDEX, vector, TEXT_INDEX, words),
                lambda vector, words: orm.hybrid(
                    columns.v, vector, columns.body, words, index=INDEX, text_index=TEXT_INDEX
                ),
            ),
            "vectorize": Call("vectorize('surveyed', %(w)s)", lambda _, words: client.vectorize(db, "surveyed", words)),
            "l2_distance": Call("l2_distance(%(v)b, %(v)b)"),
            "after an insert": self.search(before=insert),
        }


def run(url: str, sets: Iterable[Dataset]) -> None:
    kinds, calls = [], []
    for data in sets:
        survey = Survey(url, data)
        for size in sorted({min(size, len(data.rows)) for size in SIZES}):
            for change in ({name: value} for name, values in VARIED.items() for value in values):
                built = survey.make(size, USUAL | change)
                kinds.append((data.name, f"{size:,}", " ".join(*change.items()), built, *survey.time(survey.search())))
            kinds.append(
                (data.name, f"{size:,}", "the usual", survey.make(size, USUAL, BODY), *survey.time(survey.search()))
            )
            client.create_index(survey.db, "surveyed", "body", method="bm25", name=TEXT_INDEX)
            client.create_vectorizer(survey.db, "surveyed", weighting="tf")
            calls += [(data.name, f"{size:,}", name, *survey.time(call)) for name, call in survey.calls().items()]
            client.drop_vectorizer(survey.db, "surveyed")
        survey.db.execute("DROP TABLE surveyed")
    harness.report("Survey of indexes", ("data", "rows", "index", "build, s", *INTERFACES), kinds)
    harness.report("Survey of calls", ("data", "rows", "call", *INTERFACES), calls)
