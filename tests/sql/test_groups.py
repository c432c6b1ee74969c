"""group_by gives the best rows of the best groups: those that grouping the whole ranking in plain SQL gives."""

import random

import numpy as np
import psycopg
import pytest

from pgvec_py import psycopg as pgvec
from tests.helpers.brute_force import call, clustered, distances, ids, indexed, search

ROWS = 600
TABLE = f"""
    CREATE EXTENSION citext SCHEMA elsewhere;
    CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN feeling AS mood;
    CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    CREATE TABLE chunks (id {{key}} PRIMARY KEY, n int, doc int, amount numeric, name elsewhere.citext,
        title text COLLATE caseless, felt feeling, extra jsonb, body text, v real[]) {{partitions}};
    INSERT INTO chunks SELECT {{value}}, i, CASE WHEN i < 300 THEN 0 WHEN i % 11 > 0 THEN i % 37 END,
        round(i % 9, i % 4), (ARRAY['a', 'A', 'b', 'B', 'c'])[i % 6], (ARRAY['x', 'X', 'y'])[i % 3 + 1],
        (ARRAY['sad', 'glad'])[i / 290]::mood, jsonb_build_object('source', i / 25),
        repeat('fish ', i % 4) || repeat('boat ', i % 7) || repeat('net ', i / 100),
        CASE WHEN i % 50 < 49 THEN ARRAY[i / 3, i % 5] END
    FROM generate_series(0, {ROWS - 1}) i;
    SELECT pgvec.create_index('chunks', 'v', name => 'idx', metric => 'l1', build => {{build}});
    SELECT pgvec.create_index('chunks', 'body', name => 'words', method => 'bm25', build => {{build}});
    UPDATE chunks SET v[2] = 9, body = 'fish' WHERE n % 13 = 0 AND v IS NOT NULL; DELETE FROM chunks WHERE n % 17 = 0"""
HALVES = """PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF chunks FOR VALUES FROM (0) TO (350);
    CREATE TABLE high PARTITION OF chunks DEFAULT"""
GROUPINGS = ["doc", "doc", "amount", "name", "title", "felt", "extra->'source'", "id", "doc, name", "n > 590", "v[:1]"]


def make(db, key="bigint", value="i", partitions="", build=True):
    db.execute("CREATE SCHEMA elsewhere")
    db.execute(TABLE.format(key=key, value=value, partitions=partitions, build=build))


def grouped(db, hits, group_by, k, per_group):
    """Picks from a whole ranking, with the groups that GROUP BY makes."""
    groups = db.execute(f"SELECT array_agg(id::text) FROM chunks GROUP BY {group_by}").fetchall()
    group_of = {key: number for number, (keys,) in enumerate(groups) for key in keys}
    chosen = {}
    for hit in hits:
        chosen.setdefault(group_of[str(hit[0])], []).append(hit)
    kept = {hit for group in list(chosen.values())[:k] for hit in group[:per_group]}
    return [hit for hit in hits if hit in kept]


def compare_at_random(db, seed, count, **named):
    for number in range(count):
        rng = random.Random(f"{seed} {number}")
        query = np.array([rng.choice([0, 60, 150, 200]), rng.randrange(5)], np.float32)
        text = rng.choice(["fish", "boat net", "whale"])
        radius = {"max_distance": rng.choice([None, None, 40.0])}
        function, arguments, own = rng.choice(
            [
                ("search", ("idx", query), radius),
                ("search_text", ("words", text), {}),
                ("search_hybrid", ("idx", query, "words", text), radius | {"weight": rng.choice([0.0, 0.3, 0.5, 1.0])}),
            ]
        )
        own |= named | rng.choice([{}, {"filter": "n % 3 > 0"}, {"filter": "n > $1", "params": ["280"]}])
        groups = {
            "group_by": rng.choice(GROUPINGS),
            "k": rng.choice([1, 2, 5, 100]),
            "per_group": rng.choice([1, 2, 20]),
        }
        expected = grouped(db, call(db, function, *arguments, k=ROWS, **own), **groups)
        assert call(db, function, *arguments, **own, **groups) == expected, (function, arguments, own, groups)


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ({}, {}),
        ({"key": "text", "value": "'it''s ' || i"}, {"key_type": "text"}),
        ({"key": "uuid", "value": "md5(i::text)::uuid", "build": False}, {"key_type": "uuid"}),
        ({"partitions": HALVES}, {}),
    ],
    ids=["integer", "text", "unbuilt", "partitions"],
)
def test_groups_are_those_of_the_whole_ranking(db, no_worker, request, table, named):
    make(db, **table)
    compare_at_random(db, request.node.callspec.id, 60, **named)


def test_the_callers_rights_apply(db, connect):
    make(db)
    role = f"reader_{db.info.dbname[-12:]}"
    db.execute(f"""CREATE ROLE {role} LOGIN; GRANT SELECT (id, v) ON chunks TO {role};
        ALTER TABLE chunks ENABLE ROW LEVEL SECURITY; CREATE POLICY odd ON chunks USING (n % 2 = 1)""")
    reader = connect(role)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        search(reader, "[0,0]", group_by="doc")
    db.execute(f"GRANT SELECT ON chunks TO {role}")
    compare_at_random(reader, "rights", 40)


def test_the_other_ways_to_ask(db):
    make(db)
    query = np.array([150, 0], np.float32)
    groups = {"group_by": "doc", "per_group": 2}
    hits = search(db, query, k=4, **groups)
    assert len(hits) == 8
    assert pgvec.search(db, "idx", query, 4, **groups) == pgvec.searcher(db, "idx", 4, **groups)(query) == hits
    assert len(pgvec.search_text(db, "words", "fish", 4, **groups)) == 8
    assert len(pgvec.search_hybrid(db, "idx", query, "words", "fish", 4, **groups)) == 8
    rows = """SELECT (item).id, distance
        FROM pgvec.search_rows(NULL::chunks, 'idx', '[150,0]', 4, group_by => 'doc', per_group => 2)"""
    assert db.execute(rows).fetchall() == hits
    for index, asked in (("idx", query), ("idx", "[150,0]"), ("words", "fish")):
        assert pgvec.explain(db, index, asked, 4, **groups).items() >= {"groups": 4, "rows": 8}.items()

    within = search(db, query, k=None, max_distance=9.0)
    assert search(db, query, k=None, max_distance=9.0, **groups) == grouped(db, within, k=None, **groups)
    assert search(db, query, group_by=None) == search(db, query)
    assert search(db, None, **groups) == []
    assert search(db, query, group_by="extra->>$2", filter="n > $1", params=["9", "source"]) == search(
        db, query, group_by="extra->>'source'", filter="n > 9"
    )
    assert len(search(db, query, k=3, group_by="random() < 0.5", per_group=2)) <= 6


BAD_ARGUMENTS = [
    ("group_by => 'nothing'", "42703"),
    ("group_by => ''", "42601"),
    ("group_by => 'tag) FROM items; SELECT (1'", "42601"),
    ("group_by => 'max(tag)'", "42803"),
    ("group_by => 'unnest(v)'", "0A000"),
    ("group_by => 'to_json(tag)'", "42883"),
    ("group_by => 'tag + $1'", "22023"),
    ("group_by => 'tag', params => '{1}'", "22023"),
    ("group_by => 'tag', per_group => 0", "22023"),
    ("group_by => 'tag', per_group => NULL", "22023"),
    ("group_by => 'tag', k => NULL", "22023"),
    ("group_by => 'tag', key_type => NULL::uuid", "42804"),
    ("per_group => 2", "22023"),
    ("group_by => 'tag', after_distance => 1, after_id => 1", "0A000"),
    ("""group_by => 'tag', options => '{"stable": true}'""", "0A000"),
]


def test_bad_arguments(db):
    indexed(db, clustered(5, 2))
    for arguments, sqlstate in BAD_ARGUMENTS:
        with pytest.raises(psycopg.Error) as failure:
            db.execute(f"SELECT * FROM pgvec.search('idx', '[1,2]', {arguments})")
        assert failure.value.sqlstate == sqlstate, arguments


def test_a_call_without_group_by_goes_to_a_plain_overload(db):
    """Each call must resolve as it does with the grouped overloads out of the way."""
    db.execute("CREATE TABLE t (id int)")
    tails = ["", ", 5", ", '5'", ", NULL", ", 5::int2, 'true'", ", '5', 'true', '{}'", ", NULL, max_distance => 1"]
    tails += [
        ", NULL::text",
        ", NULL::uuid, '5'",
        ", NULL::bigint, 5",
        ", NULL::varchar, 5",
        ", k => '5', filter => NULL",
    ]
    tails += [f", key_type => NULL{cast}" for cast in ("", "::int", "::bigint", "::uuid", "::text", "::varchar")]
    tails += [", after_id => '5'", ", after_id => 5", ", after_id => '5', key_type => NULL::text"]
    queries = ("'[1]'", "'[1]'::text", "ARRAY[1]", "'[1]'::varchar")
    heads = [
        "search(@, #",
        "explain(@, #",
        "search_rows(NULL::t, @, #",
        "search_hybrid(@, #, 'w', 'a'",
        "search_text(@, #",
    ]
    calls = [
        f"{head.replace('@', index).replace('#', query)}{tail})"
        for head in heads
        for index in ("'i'", "'i'::text", "'i'::varchar", "'i'::name")
        for query in queries
        for tail in tails
    ]
    db.execute("""CREATE FUNCTION resolved(call text) RETURNS text LANGUAGE plpgsql AS $$
        DECLARE
            found text;
        BEGIN
            EXECUTE 'CREATE TEMP VIEW v AS SELECT FROM pgvec.' || call;
            SELECT substring(ev_action::text FROM ':funcid ([0-9]+)') INTO found
            FROM pg_rewrite WHERE ev_class = to_regclass('v');
            RAISE division_by_zero;
        EXCEPTION WHEN division_by_zero OR syntax_error_or_access_rule_violation OR data_exception THEN
            RETURN found;
        END $$""")
    resolve = "SELECT call, resolved(call) FROM unnest(%s::text[]) call"
    db.execute("SET session_replication_role = replica")  # spares each view the event triggers
    now = dict(db.execute(resolve, [calls]).fetchall())
    overloads = "SELECT oid::regprocedure::text FROM pg_proc WHERE 'pgvec._index_name'::regtype = ANY (proargtypes)"
    for (overload,) in db.execute(overloads).fetchall():
        db.execute(f"ALTER EXTENSION pgvec DROP FUNCTION {overload}; DROP FUNCTION {overload}")
    plain = {call: function for call, function in db.execute(resolve, [calls]) if function}
    assert len(plain) > len(calls) / 3
    assert {call: now[call] for call in plain} == plain


def documents(count, chunks, dims, seed):
    centres = clustered(count, dims, seed)
    noise = np.random.default_rng(seed).normal(size=(count * chunks, dims))
    return (np.repeat(centres, chunks, axis=0) + noise).astype(np.float32)


@pytest.mark.parametrize("method", ["hnsw", "ivf"])
def test_recall_on_chunked_documents_in_one_round(db, method):
    rows = documents(1500, 20, 32, seed=0)
    indexed(db, rows, method=method)
    db.execute("CREATE INDEX ON items ((id / 20)); ANALYZE items")
    queries = clustered(60, 32, seed=1)
    for per_group in (1, 3):
        found_groups = found_rows = 0
        for query in queries:
            true = distances("l2", rows, query).reshape(-1, 20)
            best = np.argsort(true.min(axis=1))[:10]
            hits = ids(search(db, query, group_by="id / 20", per_group=per_group))
            assert sorted(np.unique(np.array(hits) // 20, return_counts=True)[1]) == [per_group] * 10
            found_groups += len({key // 20 for key in hits} & set(best))
            found_rows += len(set(hits) & {20 * doc + i for doc in best for i in np.argsort(true[doc])[:per_group]})
        assert found_groups >= 0.95 * 10 * len(queries)
        assert found_rows >= 0.95 * 10 * per_group * len(queries)
    work = [pgvec.explain(db, "idx", query, group_by="id / 20") for query in queries]
    assert sum(one["rounds"] == 1 and one["listings"] == 0 for one in work) >= 0.9 * len(queries)
    assert max(one["candidates"] for one in work) <= 400


def test_a_huge_group_is_set_aside_and_a_far_row_is_found(db):
    rng = np.random.default_rng(0)
    rows = np.concatenate([rng.normal(size=(30_000, 8)), rng.normal(size=(400, 8)) + 20]).astype(np.float32)
    rows[30_001::2] += 500
    indexed(db, rows, method="hnsw")
    group_by = "CASE WHEN id >= 30000 THEN id / 2 END"
    query = np.zeros(8, np.float32)
    true = distances("l2", rows, query)
    firsts = 30_000 + 2 * np.argsort(true[30_000::2])[:9]
    expected = sorted([*np.argsort(true)[:2], *firsts, *(firsts + 1)], key=true.__getitem__)
    assert ids(search(db, query, group_by=group_by, per_group=2)) == expected
    assert pgvec.explain(db, "idx", query, group_by=group_by)["candidates"] < 5000
