"""The application workload's rows, its writes, and a copy of each table in NumPy that gives the exact answers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np
import psycopg
from numpy.typing import NDArray
from pgvector import Vector
from psycopg.conninfo import make_conninfo

from benchmarks import harness
from benchmarks.datasets import Dataset
from pgvec_py.psycopg import as_vector, copy_vectors

TENANTS = 1000
PRICES = 1000
IN_STOCK = 0.7
TEXT_BYTES = 150
QUERIES = 300
SPARE_ROWS = 4000  # more than a run inserts into one table
SPARE_NOISE = 0.3  # a new row is a stored one, moved by this share of the rows' spread
K = 10

# pgvector's table, pgvec's with filter columns, and pgvec's without.
PEER, OURS, PLAIN = "peer", "ours", "plain"

Kind = Literal["update", "insert", "delete"]
Mask = NDArray[np.bool_]


class Shop:
    """Holds the rows that every table starts with, and after them those to insert. A row's id is its number."""

    def __init__(self, data: Dataset) -> None:
        random = np.random.default_rng(0)
        self.name, self.metric, self.queries = data.name, data.metric, data.queries[:QUERIES]
        self.stored = len(data.rows)
        spare = data.rows[random.integers(self.stored, size=SPARE_ROWS)]
        spare = spare + SPARE_NOISE * spare.std(axis=0) * random.standard_normal(spare.shape, np.float32)
        if self.metric == "cosine":
            spare /= np.linalg.norm(spare, axis=1, keepdims=True)
        self.vectors = np.concatenate([data.rows, spare])
        count = len(self.vectors)
        ranks = np.arange(1, TENANTS + 1)
        self.tenant = random.choice(ranks, count, p=1 / ranks / (1 / ranks).sum())
        self.price = random.integers(PRICES, size=count)
        self.in_stock = random.random(count) < IN_STOCK
        half_norms = 0 if self.metric == "ip" else np.einsum("ij,ij->i", self.vectors, self.vectors) / 2
        self.scores = half_norms - self.queries @ self.vectors.T  # for each query, in the order of the distances

    def load(self, db: harness.Connection, table: str) -> None:
        """Makes a table of the stored rows, with its B-trees."""
        column = f"vector({self.vectors.shape[1]})" if table == PEER else "real[]"
        ids = np.arange(self.stored)
        others = {"id": ids, "tenant": self.tenant[ids], "price": self.price[ids], "in_stock": self.in_stock[ids]}
        with db.transaction():
            db.execute(f"""CREATE TABLE {table} (id bigint PRIMARY KEY, tenant int, price int, in_stock boolean,
                body text STORAGE PLAIN, v {column} STORAGE PLAIN)""")
            copy_vectors(db, table, "v", self.vectors[: self.stored], {**others, "body": list(map(body, ids))})
            db.execute(f"CREATE INDEX ON {table} (tenant); CREATE INDEX ON {table} (price)")
        db.execute(f"VACUUM (FREEZE, ANALYZE) {table}")


def body(row: int) -> str:
    """Returns a row's text."""
    return f"item {row} ".ljust(TEXT_BYTES, "x")


@contextmanager
def database(url: str, shop: Shop, *, peer: bool) -> Iterator[str]:
    """Yields the URL of a throwaway copy of the tables. The original stays, as pgvector's index is slow to build."""
    original, copy = f"application_{shop.name}", "application"
    with psycopg.connect(url, autocommit=True) as server:
        if not server.execute("SELECT FROM pg_database WHERE datname = %s", [original]).rowcount:
            server.execute(f"CREATE DATABASE {original}")
        with harness.connect(make_conninfo(url, dbname=original)) as db:
            for table in (OURS, PLAIN, PEER) if peer else (OURS, PLAIN):
                if db.execute("SELECT to_regclass(%s)", [table]).fetchall() == [(None,)]:
                    shop.load(db, table)
            if peer:
                harness.peer_graph_seconds(db, PEER, shop.metric)
        server.execute(f"DROP DATABASE IF EXISTS {copy} (FORCE)")
        server.execute(f"CREATE DATABASE {copy} TEMPLATE {original} STRATEGY file_copy")
        try:
            yield make_conninfo(url, dbname=copy)
        finally:
            server.execute(f"DROP DATABASE {copy} (FORCE)")


@dataclass(frozen=True)
class Write:
    kind: Kind
    row: int
    price: int


class Table:
    """Writes to one table, and follows it in NumPy. `apply` is apart from `write`, to keep it out of timed loops."""

    def __init__(self, shop: Shop, name: str) -> None:
        self.shop, self.name = shop, name
        self.tenant, self.in_stock, self.price = shop.tenant, shop.in_stock, shop.price.copy()
        self.alive = np.arange(len(shop.vectors)) < shop.stored
        self.random = np.random.default_rng(1)
        self.untouched = iter(self.random.permutation(shop.stored).tolist())
        self.spare = iter(range(shop.stored, len(shop.vectors)))

    def write(self, db: harness.Connection, kind: Kind) -> Write:
        """Changes one row that no write has touched."""
        row = next(self.spare if kind == "insert" else self.untouched)
        price = int(self.random.integers(PRICES))
        if kind == "update":
            db.execute(f"UPDATE {self.name} SET price = %s::int WHERE id = %s::bigint", [price, row], prepare=True)
        elif kind == "delete":
            db.execute(f"DELETE FROM {self.name} WHERE id = %s::bigint", [row], prepare=True)
        else:
            vector = (Vector if self.name == PEER else as_vector)(self.shop.vectors[row])
            values = [row, int(self.tenant[row]), price, bool(self.in_stock[row]), body(row), vector]
            db.execute(f"INSERT INTO {self.name} VALUES (%s, %s, %s, %s, %s, %b)", values, prepare=True)
        return Write(kind, row, price)

    def apply(self, write: Write) -> None:
        """Makes the same change in NumPy."""
        self.alive[write.row] = write.kind != "delete"
        self.price[write.row] = write.price

    def recall(self, query: int, passes: Callable[["Table"], Mask], ids: Sequence[int]) -> float:
        """Returns the share of the nearest passing rows that `ids` has. A row that should not be there is an error."""
        passing = self.alive & passes(self)
        assert passing[list(ids)].all(), f"{self.name} returned a row that is gone, or fails the filter: {ids}"
        scores = self.shop.scores[query]
        candidates = scores[passing]
        wanted = min(K, len(candidates))
        if not wanted:
            return 1.0
        limit = np.partition(candidates, wanted - 1)[wanted - 1]
        return int((scores[list(ids)] <= limit + 1e-6 * abs(limit)).sum()) / wanted
