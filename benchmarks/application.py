"""An application's query: ten rows with their text, under a filter, from a table that is being written."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from benchmarks import application_queries as queries
from benchmarks import harness
from benchmarks.application_queries import BY_POLICY, FILTERS, NO_FILTER, POLICY, Ask, Filter
from benchmarks.application_shop import OURS, PEER, PLAIN, PRICES, Kind, Shop, Table, Write, database
from benchmarks.datasets import Dataset

FILTER_COLUMNS = ("tenant", "price", "in_stock")
PEER_RECALL = 0.94
BLOCK = 30  # queries that one side runs in a row: few enough for drift to cancel, and enough to keep its caches
READER = "shopper"  # a role that the policy applies to


@dataclass(frozen=True)
class Occasion:
    """Says what happens before each query."""

    name: str
    kinds: tuple[Kind, ...]  # taken in turn
    uncommitted: bool = False  # the write is the searching transaction's own


BUSY = Occasion("after each in turn", ("update", "insert", "delete"))
QUIET = Occasion("no write", ())
OCCASIONS = (
    QUIET,
    Occasion("after an update", ("update",)),
    Occasion("after an insert", ("insert",)),
    Occasion("after a delete", ("delete",)),
    Occasion("in a transaction that has inserted", ("insert",), uncommitted=True),
)


@dataclass(frozen=True)
class Side:
    """Holds one table, and the connection that searches it, in SQL or through the session."""

    table: Table
    db: harness.Connection
    session: Session


@dataclass(frozen=True)
class Sample:
    write: Write | None
    query: int
    value: int
    ids: list[int]
    seconds: float


@dataclass(frozen=True)
class Result:
    micros: float  # the mean for a query
    recall: float


class Application:
    """Runs the workload on a copy of the tables. `opened` makes one."""

    def __init__(self, shop: Shop, writer: harness.Connection, sides: dict[str, Side]) -> None:
        self.shop, self.writer, self.sides = shop, writer, sides

    def _sample(self, side: Side, ask: Ask, condition: Filter, occasion: Occasion, query: int) -> Sample:
        """Writes, and then times one query. The parameter depends on the query alone, so all sides get the same."""
        value = condition.values[np.random.default_rng(query).integers(len(condition.values))]
        vector = self.shop.queries[query]
        with side.db.transaction() if occasion.uncommitted else nullcontext():
            write = None
            if occasion.kinds:
                kind = occasion.kinds[query % len(occasion.kinds)]
                write = side.table.write(side.db if occasion.uncommitted else self.writer, kind)
            if condition.by_policy:
                side.db.execute("SELECT set_config('app.tenant', %s, false)", [str(value)], prepare=True)
            start = time.perf_counter()
            rows = ask(vector, value)
            seconds = time.perf_counter() - start
        return Sample(write, query, value, [row[0] for row in rows], seconds)

    def _run(self, asks: dict[str, Ask], condition: Filter, occasion: Occasion, count: int) -> dict[str, list[Sample]]:
        """Runs the sides in turn, a block at a time. Each side's first block is a warm-up on the last queries."""
        numbers = range(len(self.shop.queries))
        blocks = [numbers[-BLOCK:], *(numbers[:count][start : start + BLOCK] for start in range(0, count, BLOCK))]
        samples: dict[str, list[Sample]] = {name: [] for name in asks}
        for block in blocks:
            for name, ask in asks.items():
                samples[name] += [self._sample(self.sides[name], ask, condition, occasion, query) for query in block]
        return samples

    def race(
        self, asks: dict[str, Ask], condition: Filter, occasion: Occasion = BUSY, count: int | None = None
    ) -> dict[str, Result]:
        """Times a way to ask for each table, and scores each answer against the table as it then was."""
        results = {}
        for name, samples in self._run(asks, condition, occasion, count or len(self.shop.queries)).items():
            recalls = [_score(self.sides[name].table, condition, sample) for sample in samples]
            results[name] = Result(_micros(samples), fmean(recalls[BLOCK:]))
        return results

    def floor(self) -> float:
        """Returns the microseconds that ten rows take by key."""
        side = self.sides[OURS]
        keys = replace(NO_FILTER, values=range(PRICES))
        samples = self._run({OURS: queries.by_key(side.db, side.table)}, keys, BUSY, len(self.shop.queries))[OURS]
        for sample in samples:
            if sample.write:
                side.table.apply(sample.write)
        return _micros(samples)

    def our_sql(self, condition: Filter) -> dict[str, Ask]:
        """Returns the query for each of pgvec's tables."""
        return {name: queries.our_sql(side.db, name, condition) for name, side in self.sides.items() if name != PEER}

    def peer_sql(self, condition: Filter, ef: int | None) -> Ask:
        """Sets pgvector up for an iterative scan with this `ef_search`, or with None for a B-tree and a sort."""
        db = self.sides[PEER].db
        db.execute(f"SET enable_sort = {ef is None}")
        db.execute(f"SET hnsw.ef_search = {ef or 'DEFAULT'}")
        return queries.peer_sql(db, self.shop.metric, condition, sorting=ef is None)

    def choose_for_peer(self, condition: Filter) -> int | None:
        """Returns the least `ef_search` that reaches PEER_RECALL, or None where a B-tree and a sort are quicker."""

        def trial(ef: int | None, count: int | None) -> Result:
            return self.race({PEER: self.peer_sql(condition, ef)}, condition, QUIET, count)[PEER]

        sorting = np.inf if condition is NO_FILTER else trial(None, BLOCK).micros
        for ef in harness.EFFORTS:
            if trial(ef, BLOCK).micros > 2 * sorting:  # not worth a full trial
                return None
            result = trial(ef, None)
            if result.recall >= PEER_RECALL:
                return ef if result.micros < sorting else None
        return None

    @contextmanager
    def under(self, condition: Filter) -> Iterator[None]:
        """Puts the searching connections under the row-level policy, if that is what applies `condition`."""
        sides = self.sides if condition.by_policy else {}
        for name, side in sides.items():
            self.writer.execute(f"ALTER TABLE {name} ENABLE ROW LEVEL SECURITY")
            side.db.execute(f"SET ROLE {READER}")
        yield
        for name, side in sides.items():
            side.db.execute("RESET ROLE")
            self.writer.execute(f"ALTER TABLE {name} DISABLE ROW LEVEL SECURITY")


def _micros(samples: Sequence[Sample]) -> float:
    return 1e6 * fmean(sample.seconds for sample in samples[BLOCK:])


def _score(table: Table, condition: Filter, sample: Sample) -> float:
    if sample.write:
        table.apply(sample.write)
    return table.recall(sample.query, lambda now: condition.passes(now, sample.value), sample.ids)


def _set_up(db: harness.Connection, shop: Shop, table: str, columns: Sequence[str]) -> None:
    """Gives a table its policy and its index, and reads it into shared buffers."""
    db.execute(f"GRANT SELECT ON {table} TO {READER}")
    db.execute(f"CREATE POLICY by_tenant ON {table} USING ({POLICY})")
    if table == PEER:
        harness.prewarm(db, f"{PEER}_idx")
    else:
        inside = f", filter_columns => '{{{','.join(columns)}}}'" if table == OURS and columns else ""
        db.execute(
            f"SELECT pgvec.create_index('{table}', 'v', metric => '{shop.metric}', name => '{table}_idx'{inside})"
        )
    harness.prewarm(db, table, f"{table}_pkey", f"{table}_tenant_idx", f"{table}_price_idx")


def _side(stack: ExitStack, url: str, table: Table) -> Side:
    """Connects for one table. The session borrows the connection, so that it has the same settings."""
    db = stack.enter_context(harness.connect(url))
    if table.name == PEER:
        db.execute("SET hnsw.iterative_scan = relaxed_order; SET hnsw.max_scan_tuples = 1000000")
        db.execute("SET hnsw.scan_mem_multiplier = 16")
    engine = create_engine("postgresql+psycopg://", creator=lambda: db, isolation_level="AUTOCOMMIT")
    session = stack.enter_context(Session(engine))
    session.connection()
    return Side(table, db, session)


@contextmanager
def opened(
    url: str, data: Dataset, tables: Sequence[str] = (PEER, OURS, PLAIN), columns: Sequence[str] = FILTER_COLUMNS
) -> Iterator[Application]:
    """Yields the workload on fresh copies of `tables`, with pgvec's indexes newly built."""
    shop = Shop(data)
    with ExitStack() as stack:
        copy = stack.enter_context(database(url, shop, peer=PEER in tables))
        writer = stack.enter_context(harness.connect(copy))
        writer.execute("CREATE EXTENSION pgvec CASCADE")
        if not writer.execute("SELECT FROM pg_roles WHERE rolname = %s", [READER]).rowcount:
            writer.execute(f"CREATE ROLE {READER}")
        for table in tables:
            _set_up(writer, shop, table, columns)
        writer.execute("VACUUM ANALYZE pgvec._chunks")  # or these would start by themselves, beside what is timed
        writer.execute("CHECKPOINT")
        yield Application(shop, writer, {table: _side(stack, copy, Table(shop, table)) for table in tables})


def _compared(results: dict[str, Result]) -> list[float]:
    """Returns pgvector's time and recall, and then those of each of pgvec's tables, with the ratio."""
    peer = results[PEER]
    ours = (results[name] for name in (OURS, PLAIN) if name in results)
    return [peer.micros, peer.recall, *(x for one in ours for x in (one.micros, one.recall, peer.micros / one.micros))]


def _report(app: Application) -> None:
    """Runs every cell, and prints the three tables."""
    shop, sides = app.shop, app.sides
    peer_header, our_header = ["pgvector, µs", "recall"], ["pgvec, µs", "recall", "ratio"]
    header = [*peer_header, *our_header, "without filter_columns, µs", "recall", "ratio"]
    efforts, rows = {}, []
    for condition in (*FILTERS, BY_POLICY):
        with app.under(condition):
            ef = efforts[condition] = app.choose_for_peer(condition)
            results = app.race({PEER: app.peer_sql(condition, ef), **app.our_sql(condition)}, condition)
        rows.append([condition.name, f"ef_search {ef}" if ef else "B-tree, sort", *_compared(results)])
    rows.append(["ten rows by key", "", "", "", app.floor(), *[""] * 5])
    harness.report(f"An application, {shop.name}", ["filter", "pgvector's plan", *header], rows)

    rows = []
    for condition in FILTERS:
        app.peer_sql(condition, efforts[condition])
        asks = {
            PEER: queries.peer_orm(sides[PEER].session, shop, condition, sorting=efforts[condition] is None),
            OURS: queries.our_orm(sides[OURS].session, shop, OURS, condition),
        }
        rows.append([condition.name, *_compared(app.race(asks, condition))])
    harness.report(f"An application through the ORM, {shop.name}", ["filter", *peer_header, *our_header], rows)

    asks = {PEER: app.peer_sql(NO_FILTER, efforts[NO_FILTER]), **app.our_sql(NO_FILTER)}
    rows = [[occasion.name, *_compared(app.race(asks, NO_FILTER, occasion))] for occasion in OCCASIONS]
    harness.report(f"A search after a write, {shop.name}", ["when", *header], rows)


def run(url: str, sets: Iterable[Dataset]) -> None:
    for data in sets:
        with opened(url, data) as app:
            _report(app)


def pgvec_alone(url: str, data: Dataset, *, plain: bool = False, columns: Sequence[str] = FILTER_COLUMNS) -> None:
    """Prints pgvec's times without pgvector's, for tuning. `plain` adds the table that has no filter columns."""
    with opened(url, data, (OURS, PLAIN) if plain else (OURS,), columns) as app:

        def show(name: str, results: dict[str, Result]) -> None:
            cells = (f"{table} {one.micros:6,.0f} µs at {one.recall:.3f}" for table, one in results.items())
            print(f"{name:36}", *cells, sep="  ", flush=True)

        for condition in (*FILTERS, BY_POLICY):
            with app.under(condition):
                show(condition.name, app.race(app.our_sql(condition), condition))
        show("ten rows by key", {OURS: Result(app.floor(), 1)})
        for condition in FILTERS:
            ask = queries.our_orm(app.sides[OURS].session, app.shop, OURS, condition)
            show(f"ORM, {condition.name}", app.race({OURS: ask}, condition))
        for occasion in OCCASIONS:
            show(occasion.name, app.race(app.our_sql(NO_FILTER), NO_FILTER, occasion))
