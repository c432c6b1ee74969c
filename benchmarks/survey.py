"""Times each kind of search through each interface at three sizes, to find the slow paths. It has no peer."""

import subprocess
import sys
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Column, MetaData, Table, Text, Uuid, create_engine, make_url
from sqlalchemy.types import BigInteger, Integer

from benchmarks import harness
from benchmarks.datasets import Dataset
from benchmarks.harness import seconds
from pgvec_py.core.methods import METHODS
from pgvec_py.psycopg import as_vector, search
from pgvec_py.sqlalchemy import Vector, nearest

SIZES = (1000, 100_000, 1_000_000)
KEYS = {"bigint": ("id", BigInteger), "uuid": ("md5(id::text)::uuid", Uuid), "text": ("'key ' || id", Text)}
USUAL = {"method": "auto", "metric": "l2", "key": "bigint", "column": "real[]"}
VARIED = {
    "method": list(METHODS),
    "metric": ["cosine", "ip", "l1"],
    "key": ["uuid", "text"],
    "column": ["float8[]", "vector", "halfvec"],
}


def _case(url: str, db: Any, data: Dataset, source: str, size: int, case: dict[str, str]) -> list[Any]:
    key, (value, key_type) = case["key"], KEYS[case["key"]]
    db.execute("DROP TABLE IF EXISTS surveyed")
    db.execute(
        f"CREATE TABLE surveyed AS SELECT {value} AS id, tag, v::{case['column']} FROM {source} WHERE id < {size}"
    )
    db.execute("ALTER TABLE surveyed ADD PRIMARY KEY (id); CREATE INDEX ON surveyed (tag); ANALYZE surveyed")
    built = harness.build_ours(db, "surveyed", case["metric"], case["method"])

    def each(ask: Any) -> float:
        """Microseconds a query, over as many as fit in a tenth of a second, once they are warm."""
        ask(data.queries[0])
        queries = data.queries[: max(10, min(300, int(0.1 / seconds(lambda: ask(data.queries[1])))))]
        return 1e6 * min(seconds(lambda: [ask(query) for query in queries]) for _ in range(2)) / len(queries)

    def sql(call: str, prepare: bool = True) -> float:
        return each(
            lambda query: db.execute(
                f"SELECT * FROM pgvec.{call}", [as_vector(query)], prepare=prepare, binary=True
            ).fetchall()
        )

    plain = f"search('surveyed_idx', %b, key_type => NULL::{key}"
    table = Table(
        "surveyed", MetaData(), Column("id", key_type, primary_key=True), Column("tag", Integer), Column("v", Vector())
    )
    engine = create_engine(make_url(url).set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        core = each(lambda query: connection.execute(nearest(table.c.v, query, index="surveyed_idx").limit(10)).all())
    engine.dispose()
    command = [
        sys.executable,
        "-m",
        "pgvec_py.cli",
        "search",
        "surveyed_idx",
        str(data.queries[0].tolist()),
        "--url",
        url,
    ]
    return [
        built,
        sql(f"{plain})"),
        sql(f"{plain})", prepare=False),
        sql(f"{plain}, filter => 'tag < 10 AND now() IS NOT NULL')"),
        sql("search_rows(NULL::surveyed, 'surveyed_idx', %b)"),
        each(lambda query: search(db, "surveyed_idx", query, key_type=str)),
        core,
        seconds(lambda: subprocess.run(command, check=True, capture_output=True)),
    ]


def run(url: str, sets: Iterable[Dataset]) -> None:
    db, rows = harness.connect(url), []
    for data in sets:
        source = harness.load_tables(db, data.name, data.rows)[0]
        for size in sorted({min(size, len(data.rows)) for size in SIZES}):
            for change in [{}, *({name: value} for name, values in VARIED.items() for value in values)]:
                label = " ".join(*change.items()) if change else "the usual"
                rows.append((data.name, f"{size:,}", label, *_case(url, db, data, source, size, USUAL | change)))
                print(rows[-1], file=sys.stderr)
    db.execute("DROP TABLE surveyed")
    header = (
        "data",
        "rows",
        "case",
        "build, s",
        "SQL, µs",
        "unprepared",
        "1% filter",
        "search_rows",
        "psycopg",
        "SQLAlchemy",
    )
    harness.report("Survey", (*header, "command line, s"), rows)
