"""The application workload's filters, and how each side asks for ten rows: in SQL, and through the ORM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pgvector import Vector as PeerVector
from pgvector.sqlalchemy import VECTOR
from sqlalchemy import BigInteger, Boolean, Column, ColumnElement, Integer, MetaData, Text, and_, select
from sqlalchemy import Table as CoreTable
from sqlalchemy.orm import Session, deferred, registry

from benchmarks import harness
from benchmarks.application_shop import PEER, PRICES, K, Mask, Shop, Table
from benchmarks.datasets import Matrix
from pgvec_py.sqlalchemy import Vector, nearest

Ask = Callable[[Matrix, int], Sequence[Sequence[Any]]]  # from a query and the filter's parameter to rows, id first
PRICE_BAND = 40
POLICY = "tenant = current_setting('app.tenant')::int"


@dataclass(frozen=True)
class Filter:
    """Spells one condition for SQL, the ORM and NumPy."""

    name: str
    values: range  # of its parameter
    sql: str | None
    orm: Callable[[Any, int], ColumnElement[bool]] | None
    passes: Callable[[Table, int], Mask]
    by_policy: bool = False  # POLICY applies it, and the query says nothing


def _of_tenant(table: Table, tenant: int) -> Mask:
    mask: Mask = table.tenant == tenant
    return mask


def _tenants(name: str, ranks: range) -> Filter:
    return Filter(name, ranks, "tenant = $1", lambda item, tenant: item.tenant == tenant, _of_tenant)


NO_FILTER = Filter("no filter", range(1), None, None, lambda table, _: table.alive)
FILTERS = (
    NO_FILTER,
    _tenants("a big tenant", range(1, 4)),
    _tenants("a middling tenant", range(10, 40)),
    _tenants("a small tenant", range(100, 500)),
    Filter(
        "price and stock",
        range(PRICES - PRICE_BAND),
        f"in_stock AND price BETWEEN $1 AND $1 + {PRICE_BAND}",
        lambda item, low: and_(item.in_stock, item.price.between(low, low + PRICE_BAND)),
        lambda table, low: table.in_stock & (table.price >= low) & (table.price <= low + PRICE_BAND),
    ),
)
BY_POLICY = Filter("a middling tenant, by policy", range(10, 40), None, None, _of_tenant, by_policy=True)


def our_sql(db: harness.Connection, table: str, condition: Filter) -> Ask:
    """Joins a search to its table, prepared and in binary."""
    filtering = f", filter => '{condition.sql}', params => ARRAY[%s]" if condition.sql else ""
    sql = f"""SELECT id, body, distance FROM pgvec.search('{table}_idx', %b, k => {K}{filtering}) hit
        JOIN {table} USING (id) ORDER BY distance"""
    cursor = db.cursor(binary=True)
    if condition.sql:
        return lambda query, value: cursor.execute(sql, [query.tobytes(), str(value)], prepare=True).fetchall()
    return lambda query, _: cursor.execute(sql, [query.tobytes()], prepare=True).fetchall()


def peer_sql(db: harness.Connection, metric: str, condition: Filter, *, sorting: bool) -> Ask:
    """Asks pgvector likewise. With `sorting`, adding zero keeps the HNSW index out of the plan."""
    where = f"WHERE {condition.sql.replace('$1', '%(value)s::int')}" if condition.sql else ""
    distance = f"(v {harness.OPERATORS[metric]} %(query)b){' + 0' if sorting else ''}"
    sql = f"SELECT id, body, {distance} AS distance FROM {PEER} {where} ORDER BY distance LIMIT {K}"
    cursor = db.cursor(binary=True)
    return lambda query, value: cursor.execute(
        sql, {"query": PeerVector(query), "value": value}, prepare=True
    ).fetchall()


def by_key(db: harness.Connection, table: Table) -> Ask:
    """Fetches ten rows that no write has deleted, with no search: the floor under every other query."""
    sql = f"SELECT id, body FROM {table.name} WHERE id = ANY (%b::bigint[])"
    cursor = db.cursor(binary=True)
    keys = np.random.default_rng(2).choice(np.flatnonzero(table.alive), (PRICES, K)).tolist()
    return lambda _, value: cursor.execute(sql, [keys[value]], prepare=True).fetchall()


def _model(shop: Shop, table: str) -> Any:
    """Maps a table. The vector is deferred on both sides, since the application wants the text."""
    vector: Column[Any] = Column("v", (VECTOR if table == PEER else Vector)(shop.vectors.shape[1]))
    key = Column("id", BigInteger, primary_key=True)
    others = Column("tenant", Integer), Column("price", Integer), Column("in_stock", Boolean), Column("body", Text)
    model = type(table, (), {})
    columns = CoreTable(table, MetaData(), key, *others, vector)
    registry().map_imperatively(model, columns, properties={"v": deferred(vector)})
    return model


def our_orm(session: Session, shop: Shop, table: str, condition: Filter) -> Ask:
    """Builds the statement anew for each query, and loads instances."""
    item, index = _model(shop, table), f"{table}_idx"

    def ask(query: Matrix, value: int) -> list[tuple[int, str]]:
        statement: Any = nearest(item.v, query, index=index)
        if condition.orm:
            statement = statement.where(condition.orm(item, value))
        return [(found.id, found.body) for found, _ in session.execute(statement.limit(K))]

    return ask


def peer_orm(session: Session, shop: Shop, condition: Filter, *, sorting: bool) -> Ask:
    """Does the same with pgvector-python."""
    item = _model(shop, PEER)
    measure = getattr(item.v, "max_inner_product" if shop.metric == "ip" else f"{shop.metric}_distance")

    def ask(query: Matrix, value: int) -> list[tuple[int, str]]:
        distance = (measure(query) + 0 if sorting else measure(query)).label("distance")
        statement = select(item, distance)
        if condition.orm:
            statement = statement.where(condition.orm(item, value))
        return [(found.id, found.body) for found, _ in session.execute(statement.order_by(distance).limit(K))]

    return ask
