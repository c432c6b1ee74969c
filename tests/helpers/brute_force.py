"""Seeded data, and brute force in NumPy as the independent answer."""

import numpy as np

from pgvec_py.build.segment_builder import SegmentBuilder
from pgvec_py.core.options import Spec
from pgvec_py.psycopg import as_vector, copy_vectors
from pgvec_py.runtime.files import CacheFile
from pgvec_py.runtime.keys import INTEGER_KEYS
from pgvec_py.runtime.segment import Segment
from pgvec_py.runtime.workers import Workers

METRICS = ("l2", "cosine", "ip", "l1")


def clustered(rows, dims, seed=0):
    """Vectors that, like embeddings, lie in clusters on a space of few dimensions. Seeds share the clusters."""
    shape, rng = np.random.default_rng(dims), np.random.default_rng(seed)
    inner = min(dims, 12)
    centres, basis = shape.normal(size=(20, inner)), shape.normal(size=(inner, dims))
    points = centres[rng.integers(20, size=rows)] + 0.7 * rng.normal(size=(rows, inner))
    return (points @ basis + 0.1 * rng.normal(size=(rows, dims))).astype(np.float32)


def distances(metric, rows, query):
    rows, query = np.asarray(rows, np.float64), np.asarray(query, np.float64)
    if metric == "ip":
        return -(rows @ query)
    if metric == "cosine":
        return 1 - rows @ query / np.linalg.norm(rows, axis=1) / np.linalg.norm(query)
    differences = rows - query
    return np.abs(differences).sum(1) if metric == "l1" else np.sqrt(np.einsum("ij,ij->i", differences, differences))


def recall(metric, rows, queries, answers, k, among=slice(None)):
    """The share of each query's k nearest of rows[among] that its answer, a list of row numbers, holds. Ties count."""
    found = wanted = 0
    rows = np.asarray(rows, np.float64)
    for query, ids in zip(queries, answers, strict=True):
        true = distances(metric, rows, query)
        best = np.sort(true[among])[:k]
        found += (true[list(ids)] <= best[-1] + 1e-6 * abs(best[-1])).sum()
        wanted += len(best)
    return found / wanted


def built(folder, rows, method, metric="l2", **options):
    with SegmentBuilder(
        Spec(method, metric, rows.shape[1], 0.95, options), INTEGER_KEYS, str(folder), Workers()
    ) as builder:
        builder._add(range(len(rows)), rows)
        header = builder.finish(1 << 30)
    return Segment(header, CacheFile(str(folder), header).open())


def call(db, function, *args, select="*", **named):
    """The rows of pgvec.function(...). NumPy vectors go as real[], and dicts as jsonb."""
    from psycopg.types.json import Jsonb

    def adapt(value):
        if isinstance(value, np.ndarray):
            return as_vector(value) if value.ndim == 1 else value.tolist()
        return Jsonb(value) if isinstance(value, dict) else value

    casts = {"params": "::text[]", "same": "::text[]"}
    key_type = [f"key_type => NULL::{named.pop('key_type')}"] if "key_type" in named else []
    places = ["%s"] * len(args) + [f"{name} => %s{casts.get(name, '')}" for name in named] + key_type
    sql = f"SELECT {select} FROM pgvec.{function}({', '.join(places)})"
    return db.execute(sql, [adapt(value) for value in (*args, *named.values())]).fetchall()


def search(db, query, index="idx", **named):
    return call(db, "search", index, query, **named)


def ids(hits):
    return [hit[0] for hit in hits]


def load(db, rows, first=0, table="items"):
    """Row i gets the id first + i, and that modulo 1000 as its tag."""
    numbers = np.arange(first, first + len(rows))
    copy_vectors(db, table, "v", rows, {"id": numbers.tolist(), "tag": (numbers % 1000).tolist()})


def indexed(db, rows, metric="l2", column="real[]", **named):
    """Makes the table `items` (id, tag, v) with these rows, and the index `idx` on it."""
    db.execute(f"CREATE TABLE items (id bigint PRIMARY KEY, tag int, v {column})")
    if len(rows):
        load(db, rows)
    call(db, "create_index", "items", "v", name="idx", metric=metric, **named)


def status(db, index="idx"):
    return db.execute("SELECT to_jsonb(i) FROM pgvec.indexes i WHERE name = %s", [index]).fetchone()[0]


def assert_exact(db, query, metric="l2", k=10, where="true", table="items", **named):
    """`recall => 1` agrees with brute force over what SELECT sees in the same snapshot."""
    sql = f"""SELECT (SELECT json_agg(json_build_array(id, v)) FROM {table} WHERE v IS NOT NULL AND ({where})),
        (SELECT json_agg(json_build_array(id, distance))
            FROM pgvec.search(%s, %s, k => %s, recall => 1, filter => %s))"""
    arguments = [named.get("index", "idx"), as_vector(query), k, None if where == "true" else where.replace("%%", "%")]
    rows, hits = (part or [] for part in db.execute(sql, arguments).fetchone())
    true = dict(zip(ids(rows), distances(metric, [v for _, v in rows], query), strict=True)) if rows else {}
    assert len(hits) == len(set(ids(hits))) == min(k, len(rows))
    np.testing.assert_allclose([d for _, d in hits], sorted(true.values())[:k], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose([d for _, d in hits], [true[key] for key in ids(hits)], rtol=1e-4, atol=1e-5)
