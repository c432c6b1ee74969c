"""Text search against GIN, vectorizers against Pocket Dimension, and hit rates on SQuAD.

python -m benchmarks.text [search] [vectorize] [--squad FOLDER]

`vectorize` needs the extra text-peers. FOLDER has squad_dev_paragraphs.jsonl, with `id` and `text`, and
squad_dev_questions.jsonl, with `text` and the id of its `paragraph`.
"""

import argparse
import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psycopg
from psycopg.types.json import Jsonb

from benchmarks import datasets, harness
from pgvec_py.psycopg import as_vector, copy_vectors
from pgvec_py.text import CountMinSketch, Vectorizer

Connection = psycopg.Connection[Any]
RECORDS = 100_000
# The peer has a stored tsvector, so that ranking parses no text, and its index in shared buffers.
ANY_WORD = """SELECT id, ts_rank(words, query) AS score
    FROM texts_peer, CAST(replace(plainto_tsquery('english', %s)::text, '&', '|') AS tsquery) query
    WHERE words @@ query ORDER BY score DESC LIMIT 10"""


def quickest(action: Callable[[], object]) -> float:
    return min(harness.seconds(action) for _ in range(3))


def search(db: Connection, texts: list[str], queries: list[str]) -> None:
    db.execute("DROP TABLE IF EXISTS texts_ours, texts_peer")
    db.execute("CREATE TABLE texts_ours (id bigint PRIMARY KEY, body text)")
    db.execute("INSERT INTO texts_ours SELECT n, body FROM unnest(%s::text[]) WITH ORDINALITY u (body, n)", [texts])
    db.execute("CREATE TABLE texts_peer AS TABLE texts_ours")
    ours = "SELECT pgvec.create_index('texts_ours', 'body', 'bm25', name => 'texts_idx')"
    peer = """ALTER TABLE texts_peer ADD words tsvector GENERATED ALWAYS AS (to_tsvector('english', body)) STORED;
        CREATE INDEX texts_gin ON texts_peer USING gin (words)"""
    builds = [harness.seconds(partial(db.execute, sql)) for sql in (ours, peer)]
    db.execute("VACUUM ANALYZE texts_ours, texts_peer")
    harness.prewarm(db, "texts_ours", "texts_peer", "texts_gin")
    sizes = "SELECT bytes, pg_relation_size('texts_gin') FROM pgvec.indexes WHERE name = 'texts_idx'"
    megabytes = [size / 2**20 for size in db.execute(sizes).fetchall()[0]]
    cursor = db.cursor(binary=True)

    def each(sql: str) -> float:
        return (
            1e6 * quickest(lambda: [cursor.execute(sql, [q], prepare=True).fetchall() for q in queries]) / len(queries)
        )

    times = [each("SELECT id, score FROM pgvec.search_text('texts_idx', %s)"), each(ANY_WORD)]
    harness.report(
        "Text search",
        ["", "pgvec", "GIN with ts_rank", "ratio"],
        [
            [name, *pair, pair[1] / pair[0]]
            for name, pair in (("any-word query, µs", times), ("build, s", builds), ("index, MB", megabytes))
        ],
    )


def vectorize(db: Connection, texts: list[str], sizes: Sequence[int] = (128, 1024)) -> None:
    """Each contender gets the records in its own form, and the same fitted frequencies. Only vectorizing is timed."""
    from pocket_dimension.vectorizer import TFIDFVectorizer, TFVectorizer
    from sketchnu.countmin import CountMin

    records = [Counter(re.findall(r"\w+", text.lower())) for text in texts]
    theirs = [
        {"id": str(i), "features": [word.encode() for word in record], "counts": list(record.values())}
        for i, record in enumerate(records)
    ]
    sketch, their_sketch = CountMinSketch().fit(records), CountMin("linear", 2**18)
    for record in theirs:
        their_sketch.update(record["features"])
    their_sketch.n_added_records[1] = len(records)
    db.execute("DROP TABLE IF EXISTS records")
    db.execute("CREATE TABLE records AS SELECT jsonb_array_elements(%s) AS counts", [Jsonb(records)])
    db.execute("VACUUM ANALYZE records")

    rows = []
    for weighting in ("tf", "tfidf"):
        for dims in sizes:
            fitted = weighting != "tf"
            peer = TFIDFVectorizer(dims, their_sketch) if fitted else TFVectorizer(dims)
            ours = Vectorizer(weighting, dims, sketch if fitted else None)
            db.execute("SELECT pgvec.drop_vectorizer('timed', if_exists => true)")
            source = ["records", "counts"] if fitted else [None, None]
            db.execute("SELECT pgvec.create_vectorizer('timed', %s, %s, %s, %s)", [*source, weighting, dims])
            vectors, kept = peer(theirs[:1000])
            difference = float(np.abs(ours(records[:1000])[kept.astype(int)] - vectors).max())
            in_sql = partial(db.execute, "SELECT count(pgvec.vectorize('timed', counts)) FROM records")
            their, python, sql = map(quickest, (partial(peer, theirs), partial(ours, records), in_sql))
            rows.append([weighting, dims, their, python, their / python, sql, their / sql, difference])
    header = ["weighting", "dims", "Pocket Dimension, s", "Python, s", "ratio", "SQL, s", "ratio", "largest difference"]
    harness.report(f"Vectorizing {len(records)} records", header, rows)


def embedded(texts: list[str]) -> datasets.Matrix:
    from pgvec_py.embedding import Embedder

    path = datasets.CACHE / f"texts-{hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:16]}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, Embedder()(texts))
    return np.load(path)


def squad(db: Connection, folder: Path) -> None:
    paragraphs, questions = datasets.squad(folder)
    texts, asked = ([row["text"] for row in rows] for rows in (paragraphs, questions))
    db.execute("DROP TABLE IF EXISTS squad; SELECT pgvec.drop_vectorizer('squad', if_exists => true)")
    db.execute("CREATE TABLE squad (id bigint PRIMARY KEY, body text, v real[], projected real[])")
    copy_vectors(db, "squad", "v", embedded(texts), {"id": [row["id"] for row in paragraphs], "body": texts})
    db.execute("""
        SELECT pgvec.create_vectorizer('squad', 'squad', 'body', 'bm25', options => '{"normalize": false}');
        UPDATE squad SET projected = pgvec.vectorize('squad', body);
        SELECT pgvec.create_index('squad', 'v', name => 'squad_vectors'),
            pgvec.create_index('squad', 'projected', 'flat', 'ip', 'squad_projected'),
            pgvec.create_index('squad', 'body', 'bm25', name => 'squad_text')""")
    calls = {
        "search_text": "search_text('squad_text', %(text)s)",
        "search, MiniLM": "search('squad_vectors', %(vector)s)",
        "search_hybrid": "search_hybrid('squad_vectors', %(vector)s, 'squad_text', %(text)s)",
        "search, bm25 vectorizer": "search('squad_projected', pgvec.vectorize('squad', %(text)s, true))",
    }
    queries = [{"text": text, "vector": as_vector(v)} for text, v in zip(asked, embedded(asked), strict=True)]
    rows = []
    for name, call in calls.items():
        found = [[key for (key,) in db.execute(f"SELECT id FROM pgvec.{call}", query)] for query in queries]
        pairs = list(zip(questions, found, strict=True))
        rows.append([name, *(float(np.mean([q["paragraph"] in keys[:k] for q, keys in pairs])) for k in (1, 10))])
    harness.report("SQuAD hit rates", ["", "first", "in the top 10"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.text", description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help="search, vectorize (default: both, unless --squad)")
    parser.add_argument("--squad", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    parts = arguments.parts or ([] if arguments.squad else ["search", "vectorize"])
    if unknown := set(parts) - {"search", "vectorize"}:
        parser.error(f"unknown part {unknown.pop()}")
    with harness.server() as url, harness.connect(url) as db:
        if "search" in parts:
            search(db, *datasets.wordnet_texts())
        if "vectorize" in parts:
            vectorize(db, datasets.wordnet_texts()[0][:RECORDS])
        if arguments.squad:
            squad(db, arguments.squad)


if __name__ == "__main__":
    main()
