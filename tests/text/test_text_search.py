"""search_text and search_hybrid, against BM25 computed in Python from what SELECT sees."""

import math
import uuid
from collections import Counter

import numpy as np
import psycopg
import pytest

from pgvec_py import psycopg as pgvec
from tests.helpers.brute_force import call, clustered, ids, search, status
from tests.helpers.flushing import wait_for_flush
from tests.helpers.sites import until

pytestmark = pytest.mark.kernels
SIMPLE = {"language": "simple"}


def sentences(count, seed=0, longest=30):
    """Words that follow Zipf's law, as real ones do."""
    rng = np.random.default_rng(seed)
    return [" ".join(f"w{n % 3000}" for n in rng.zipf(1.2, rng.integers(longest))) for _ in range(count)]


def add(db, bodies, first=0):
    sql = "INSERT INTO docs SELECT %s + n - 1, n %% 10, body FROM unnest(%s::text[]) WITH ORDINALITY u (body, n)"
    db.execute(sql, [first, bodies])


def indexed(db, bodies, options=SIMPLE, **named):
    db.execute("CREATE TABLE docs (id bigint PRIMARY KEY, tag int, body text)")
    add(db, bodies)
    call(db, "create_index", "docs", "body", method="bm25", name="idx", options=options, **named)


def find(db, text, **named):
    return call(db, "search_text", "idx", text, **named)


def bm25(bodies, query, k1=1.2, b=0.75):
    documents = {key: Counter(body.split()) for key, body in bodies.items()}
    mean = sum(words.total() for words in documents.values()) / max(1, len(documents))
    scores = Counter()
    for word in set(query.split()):
        having = [key for key, words in documents.items() if word in words]
        idf = math.log(1 + (len(documents) - len(having) + 0.5) / (len(having) + 0.5))
        for key in having:
            count = documents[key][word]
            scores[key] += idf * count / (count + k1 * (1 - b + b * documents[key].total() / mean))
    return scores


def assert_exact(db, queries, k=10, where=None, key_type=None, **options):
    rows = db.execute(f"SELECT id, body, {where or 'true'} FROM docs WHERE body IS NOT NULL").fetchall()
    passing = {key for key, _, passes in rows if passes}
    for query in queries:
        scores = bm25({key: body for key, body, _ in rows}, query, **options)
        wanted = sorted((score for key, score in scores.items() if key in passing), reverse=True)[:k]
        hits = find(db, query, k=k, filter=where, **({"key_type": key_type} if key_type else {}))
        assert [score for _, score in hits] == pytest.approx(wanted, rel=1e-12)
        assert [score for _, score in hits] == pytest.approx([scores[key] for key in ids(hits)], rel=1e-12)
        assert set(ids(hits)) <= passing
        assert hits == sorted(set(hits), key=lambda hit: (-hit[1], hit[0]))


QUERIES = sentences(5, seed=99, longest=12) + ["w1", "w1 w1 w2 w900 absent"]


@pytest.mark.parametrize("options", [{}, {"k1": 0, "b": 0}, {"k1": 2, "b": 1}])
def test_pruning_changes_no_result(db, options):
    indexed(db, sentences(10_000, longest=12), SIMPLE | options)
    assert_exact(db, QUERIES, **options)
    assert_exact(db, QUERIES[:1], k=20_000, **options)
    for query in sentences(150, seed=1, longest=20):  # with room for every row, nothing is pruned
        everything = "SELECT * FROM pgvec.search_text('idx', %s, k => 10000) LIMIT 3"
        assert find(db, query, k=3) == db.execute(everything, [query]).fetchall()


@pytest.mark.usefixtures("no_worker")
def test_scores_follow_changes_and_are_the_same_after_a_flush(db, connect):
    indexed(db, sentences(3000))
    reader = connect()
    assert_exact(reader, QUERIES)
    db.execute("DELETE FROM docs WHERE id % 50 = 0")
    db.execute("UPDATE docs SET body = CASE WHEN id % 2 = 0 THEN body || ' w1 fresh' END WHERE id % 71 = 0")
    db.execute("UPDATE docs SET id = id + 100000 WHERE id % 97 = 0")
    add(db, sentences(40, seed=2), 5000)
    assert status(db)["pending"] > 0
    assert_exact(reader, [*QUERIES, "fresh"])
    assert call(db, "check", "idx") == []
    before = [find(reader, query) for query in QUERIES]
    call(db, "optimize", "idx")
    assert status(db)["pending"] == 0
    assert [find(reader, query) for query in QUERIES] == before


def test_flushes_and_merges_keep_every_row(db):
    indexed(db, sentences(20_000, longest=6))
    for step in range(14):
        add(db, sentences(900, seed=step + 1, longest=6), 20_000 + 900 * step)
        db.execute("DELETE FROM docs WHERE id %% 211 = %s", [step])
        wait_for_flush(db, below=1500)
    until(lambda: db.execute("SELECT max(rows) > 20000 FROM pgvec._segments").fetchone()[0])
    assert call(db, "check", "idx") == []
    assert_exact(db, QUERIES[:3])


def test_a_search_sees_its_own_snapshot(db, connect):
    indexed(db, sentences(300))
    old = connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = find(old, "w1 w2")
    with db.transaction(force_rollback=True):
        add(db, ["w1 unheard"], 1000)
        assert ids(find(db, "unheard")) == [1000]
    assert find(db, "unheard") == []
    add(db, sentences(2000, seed=3), 1000)
    assert find(old, "w1 w2") == before != find(db, "w1 w2")
    old.execute("COMMIT")
    db.execute("TRUNCATE docs")
    assert find(db, "w1") == []


@pytest.mark.parametrize("build", [True, False])
def test_a_filter_chooses_rows_and_leaves_scores_alone(db, build):
    indexed(db, sentences(4500, longest=8), build=build)
    nested = "id NOT IN (SELECT id FROM pgvec.search_text('idx', 'w2 w3'))"
    for where in (None, "tag = 3", "id < 20", "false", nested):
        assert_exact(db, QUERIES[-2:], where=where)
    assert find(db, "w1", filter="tag = $1", params=["3"]) == find(db, "w1", filter="tag = 3")


@pytest.mark.parametrize("build", [True, False])
def test_rows_that_a_policy_hides_do_not_show_in_scores(db, connect, build):
    indexed(db, sentences(1000), build=build)
    role = f"reader_{uuid.uuid4().hex}"
    db.execute(f"""CREATE ROLE {role} LOGIN; ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON docs USING (tag = current_setting('app.tag')::int)""")
    reader = connect(role)
    reader.execute("SET app.tag = 3")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        find(reader, "w1")
    db.execute(f"GRANT SELECT ON docs TO {role}")
    for tag in (3, 4, 11):
        reader.execute(f"SET app.tag = {tag}")
        assert_exact(reader, QUERIES)
        assert_exact(reader, QUERIES, where="id > 500")


def test_partitions_share_statistics_and_keys_may_be_uuids(db):
    db.execute("""CREATE TABLE docs (id uuid PRIMARY KEY, body varchar(500)) PARTITION BY HASH (id);
        CREATE TABLE a PARTITION OF docs FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE b PARTITION OF docs FOR VALUES WITH (MODULUS 2, REMAINDER 1)""")
    call(db, "create_index", "docs", "body", method="bm25", name="idx", options=SIMPLE)
    assert find(db, "w1", key_type="uuid") == []
    for count in (3000, 30):
        sql = "INSERT INTO docs SELECT gen_random_uuid(), unnest(%s::text[])"
        db.execute(sql, [sentences(count, seed=count, longest=8)])
        assert_exact(db, QUERIES, key_type="uuid")
    assert call(db, "check", "idx") == []


def test_counts_are_exact_past_the_limits_of_a_tsvector(db):
    huge = " ".join(f"w{i % 200_000}{'x' * 60}" for i in range(150_000)) + " w1 last"
    assert len(huge) > 10_000_000
    indexed(db, ["w1 " * 1000, "w1 " * 256, "w1 " * 255, " ".join(sentences(3000)), huge, "", None, "w2"])
    assert_exact(db, ["w1", "last w2 w7"])
    assert ids(find(db, huge, k=1)) == [4]


def test_long_texts_are_cut_between_words_and_outside_tags(db):
    indexed(db, ["w1_" * 3000, "w1," * 3000, '<a title="hidden words here">w1</a> ' * 3000, "w1 " * 3000])
    assert len({score for _, score in find(db, "w1")}) == 1
    assert (len(find(db, "w1")), find(db, "hidden words w 1")) == (4, [])


def test_text_on_postgresql_15(new_cluster, debian):
    with psycopg.connect(new_cluster(debian).url(), autocommit=True) as db:
        db.execute("CREATE EXTENSION pgvec CASCADE")
        indexed(db, [*sentences(200), "w1 " * 1000])
        assert_exact(db, QUERIES)
        call(db, "create_vectorizer", "words", "docs", "body", dims=64, options=SIMPLE)
        assert call(db, "vectorize", "words", "w5 w9 w5") == call(db, "vectorize", "words", {"w5": 2, "w9": 1})


def test_the_language_stems_and_any_script_is_searched(db, connect):
    indexed(db, ["The cats were running", "the of and", "Привет мир", "東京 タワー", "مرحبا بالعالم", ""], options=None)
    latin = connect(client_encoding="LATIN1")
    assert ids(find(latin, "a CAT runs")) == [0]
    assert [ids(find(db, text)) for text in ("мир", "東京", "مرحبا")] == [[2], [3], [4]]
    assert [find(db, text) for text in ("", "the of", None, "'); & | !")] == [[]] * 4


def test_the_configuration_is_kept_whatever_the_search_path_or_its_name(db, connect):
    db.execute("CREATE SCHEMA own; CREATE TEXT SEARCH CONFIGURATION own.words (COPY = german)")
    db.execute("SET search_path = public, own")
    indexed(db, ["die Katzen"], {"language": "words"})
    db.execute("ALTER TEXT SEARCH CONFIGURATION own.words RENAME TO other")
    assert ids(find(connect(), "Katze")) == [0]
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        db.execute("DROP TEXT SEARCH CONFIGURATION own.other")
    db.execute("ALTER TEXT SEARCH CONFIGURATION own.other ALTER MAPPING REPLACE german_stem WITH simple")
    assert [fault for fault, _ in call(connect(), "check", "idx")] == ["wrong text"]


def test_a_search_imports_no_numpy(db, connect):
    indexed(db, sentences(100))
    add(db, ["w1"], 1000)
    fresh = connect()
    assert len(find(fresh, "w1", filter="tag < 9")) == 10
    fresh.execute("DO $$ import sys; assert 'numpy' not in sys.modules $$ LANGUAGE plpython3u")


@pytest.fixture
def both(db):
    indexed(db, sentences(300))
    rows = clustered(300, 8)
    db.execute("ALTER TABLE docs ADD v real[]")
    db.cursor().executemany("UPDATE docs SET v = %s WHERE id = %s", [(v, i) for i, v in enumerate(rows.tolist())])
    db.execute("INSERT INTO docs VALUES (1000, 3, 'unheard', NULL)")
    call(db, "create_index", "docs", "v", name="vec")
    return rows


@pytest.mark.parametrize(("weight", "where"), [(0.5, None), (0.8, "tag = 3"), (0.0, None), (1.0, None)])
def test_hybrid_fuses_the_two_rankings(db, both, weight, where):
    sides = search(db, both[0], "vec", k=50, filter=where), find(db, "unheard w5", k=50, filter=where)
    ranks = [{key: rank for rank, key in enumerate(ids(side), 1)} for side in sides]
    scores = Counter()
    for share, side in zip((weight, 1 - weight), ranks, strict=True):
        scores += {key: 2 * share / (60 + rank) for key, rank in side.items()}
    best = sorted(scores, key=lambda key: (-scores[key], key))[:30]
    hits = call(db, "search_hybrid", "vec", both[0], "idx", "unheard w5", k=30, filter=where, weight=weight)
    assert [hit[:4] for hit in hits] == [
        (key, pytest.approx(scores[key]), ranks[0].get(key), ranks[1].get(key)) for key in best
    ]


def test_hybrid_goes_on_with_one_side(db, both):
    text_alone = 1 / 61, None, 1, None, find(db, "unheard")[0][1]
    assert (1000, *text_alone) in call(db, "search_hybrid", "vec", both[0], "idx", "unheard")
    assert call(db, "search_hybrid", "vec", None, "idx", "unheard", key_type="text") == [("1000", *text_alone)]
    assert ids(call(db, "search_hybrid", "vec", both[0], "idx", "")) == ids(search(db, both[0], "vec"))


def test_wrong_calls_are_refused(db, both):
    db.execute("CREATE TABLE other (id int PRIMARY KEY, body text)")
    call(db, "create_index", "other", "body", method="bm25", name="elsewhere")
    create = "create_index('docs', 'body', name => 'new', method => 'bm25', "
    for statement, sqlstate, message in [
        ("search('idx', '[1]')", "42809", "not a vector index"),
        ("search_batch('idx', '[[1]]')", "42809", "not a vector index"),
        ("neighbors('idx')", "42809", "not a vector index"),
        ("measure_recall('idx')", "42809", "not a vector index"),
        ("tune('idx')", "42809", "nothing to tune"),
        ("hnsw_edges('idx')", "42809", "uses bm25"),
        ("search_text('vec', 'a')", "42809", "not a text index"),
        ("search_text('idx', 'a', k => 0)", "22023", "k is 0"),
        ("search_text('idx', 'a', key_type => NULL::uuid)", "42804", "not uuid"),
        ("search_hybrid('idx', '[1]', 'idx', 'a')", "42809", "not a vector index"),
        ("search_hybrid('vec', '[1]', 'elsewhere', 'a')", "22023", "expected one table"),
        ("search_hybrid('vec', '[1]', 'idx', 'a')", "22000", "expected 8"),
        ("search_hybrid('vec', '[1]', 'idx', 'a', weight => 'NaN')", "22023", "weight is nan"),
        ("search_hybrid('vec', '[1]', 'idx', 'a', after_id => 1)", "22023", "without after_score"),
        ("search_hybrid('vec', '[1]', 'idx', 'a', after_score => 'NaN')", "22023", "after_score is NaN"),
        ("search_hybrid('vec', '[1]', 'idx', 'a', recall => 2)", "22023", "recall is 2"),
        ("create_index('docs', 'v', name => 'new', method => 'bm25')", "42804", "expects text"),
        ("create_index('docs', 'body', name => 'new')", "42804", "has type text"),
        (create + "dims => 3)", "22023", "takes none"),
        (create + """options => '{"b": 2}')""", "22023", "expected 0 to 1"),
        (create + """options => '{"language": "no such"}')""", "42704", "text search configuration"),
    ]:
        with pytest.raises(psycopg.Error, match=message) as raised:
            db.execute(f"SELECT * FROM pgvec.{statement}")
        assert raised.value.sqlstate == sqlstate, statement


def test_explain_on_a_text_index(db):
    db.execute("""CREATE TABLE notes (id int PRIMARY KEY, body text);
        INSERT INTO notes VALUES (1, 'red shoe'), (2, 'red hat'), (3, '[1, 2]')""")
    name = pgvec.create_index(db, "notes", "body", method="bm25")
    told = pgvec.explain(db, name, "red", filter="id > $1", params=[1])
    assert (told["strategy"], told["exact"], told["rows"], told["segments"]) == ("bm25", True, 1, 1)
    assert call(db, "explain", name, "[1, 2]")[0][0]["rows"] == 1
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="is a text index"):
        call(db, "explain", name, "red", recall=0.9)
