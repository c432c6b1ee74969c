"""Text search, hybrid search and vectorizers through the Python layers, against the same calls in SQL."""

from functools import partial

import numpy as np
import pytest
from sqlalchemy import select

from pgvec_py import psycopg as pgvec
from pgvec_py.sqlalchemy import hybrid, project, search_text, vectorize
from tests.helpers.orm_schema import QUERY, ROWS, Chunk, filled_session

VECTOR = QUERY.tolist()


@pytest.fixture
def session(url, db):
    with filled_session(url) as session:
        db.execute("UPDATE chunks SET note = repeat('apple ', id % 7) || repeat('pear ', id % 11)")
        pgvec.create_index(db, "chunks", "note", method="bm25")
        yield session


def test_text_search(session, db):
    everything = db.execute(f"SELECT * FROM pgvec.search_text('chunks_note_pgvec', 'apples', k => {ROWS})").fetchall()
    expected = [hit for hit in everything if hit[0] % 10 == 3][:12]
    rows = session.execute(search_text(Chunk.note, "apples").where(Chunk.tenant == 3).limit(12))
    assert [(chunk.id, score) for chunk, score in rows] == expected
    assert pgvec.search_text(db, "chunks_note_pgvec", "apples", 12, filter="tenant = $1", params=[3]) == expected
    assert len(expected) == 12


def test_hybrid_search(session, db):
    arguments = "'chunks_vec', %s::real[], 'chunks_note_pgvec', 'pear', k => 12, filter => 'tenant = 3', weight => 0.3"
    expected = db.execute(f"SELECT * FROM pgvec.search_hybrid({arguments})", [VECTOR]).fetchall()
    search = hybrid(Chunk.embedding, QUERY, Chunk.note, "pear", weight=0.3).where(Chunk.tenant == 3).limit(12)
    rows = session.execute(search.add_columns(*search.hits.c["vector_rank", "text_rank", "distance", "text_score"]))
    assert [(chunk.id, *rest) for chunk, *rest in rows] == expected
    found = partial(
        pgvec.search_hybrid, db, "chunks_vec", QUERY, "chunks_note_pgvec", "pear", filter="tenant = 3", weight=0.3
    )
    assert found(12, raw=True) == expected and len(expected) == 12
    assert found(12) == [hit[:4] for hit in expected]
    assert found(7, after=found(5)[-1], raw=True) == expected[5:]


def test_vectorizers_and_projection(session, db):
    pgvec.create_vectorizer(db, "fruit", "chunks", "note", weighting="bm25", dims=64)
    query = """SELECT pgvec.vectorize('fruit', 'apple pear'::text), pgvec.vectorize('fruit', '{"appl": 2}'::jsonb),
               pgvec.project('{5, 9000000000}', '{1, 2}', 16)"""
    words, counts, projected = db.execute(query, binary=True).fetchone()
    columns = (
        vectorize("fruit", Chunk.note),
        vectorize("fruit", {"appl": 2}),
        project(np.array([5, 9 * 10**9]), [1, 2], 16),
    )
    assert tuple(session.execute(select(*columns).where(Chunk.id == 1)).one()) == (words, counts, projected)
    assert pgvec.vectorize(db, "fruit", "apple pear").tolist() == words and len(words) == 64
    assert pgvec.vectorize(db, "fruit", "") is None
    text = "apple apple apple pear"
    (asked,) = db.execute("SELECT pgvec.vectorize('fruit', %s::text, query => true)", [text], binary=True).fetchone()
    assert session.scalar(select(vectorize("fruit", text, query=True))) == asked
    assert (
        pgvec.vectorize(db, "fruit", text, query=True).tolist() == asked != pgvec.vectorize(db, "fruit", text).tolist()
    )
    session.rollback()
    pgvec.drop_vectorizer(db, "fruit")
    assert db.execute("SELECT count(*) FROM pgvec.vectorizers").fetchone() == (0,)
