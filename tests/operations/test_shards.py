"""Foreign partitions: a coordinator and two shards, on loopback. The coordinator holds a partition too."""

import socket
import threading
import uuid
from contextlib import ExitStack

import numpy as np
import pytest

from tests.helpers.brute_force import assert_exact, call, ids, search
from tests.helpers.clusters import running
from tests.helpers.sites import (
    QUERY,
    RANDOM,
    ROWS,
    add_rows,
    assert_nothing_stored,
    fresh_site,
    one,
    refused,
    stored,
    until,
)

PASSWORD = uuid.uuid4().hex


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def clusters(installation, request):
    last = request.getfixturevalue("debian") if request.config.getoption("system") else installation
    with ExitStack() as stack:
        found = [
            stack.enter_context(running(which, listen_addresses="127.0.0.1", port=free_port(), shared_buffers="32MB"))
            for which in (installation, installation, last)
        ]
        for cluster in found:
            with cluster.connect() as db:
                db.execute("CREATE DATABASE with_pgvec")
                db.execute(f"ALTER ROLE postgres PASSWORD '{PASSWORD}'; CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}'")
            with cluster.connect("with_pgvec") as db:
                db.execute("CREATE EXTENSION pgvec CASCADE; CREATE EXTENSION postgres_fdw; CREATE EXTENSION dblink")
        yield found


def link(home, shards):
    for number, shard in enumerate(shards, 1):
        home.db.execute(f"""CREATE SERVER s{number} FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
            host '127.0.0.1', port '{shard.cluster.settings["port"]}', dbname '{shard.database}', fetch_size '1000')""")
        for user in ("postgres", "reader"):
            home.db.execute(
                f"CREATE USER MAPPING FOR {user} SERVER s{number} OPTIONS (user '{user}', password '{PASSWORD}')"
            )


@pytest.fixture
def sites(clusters, request):
    """The coordinator first. With the parameter 2, that is Debian's 15."""
    with ExitStack() as stack:
        found = [stack.enter_context(fresh_site(cluster)) for cluster in clusters]
        found.insert(0, found.pop(getattr(request, "param", 0)))
        link(found[0], found[1:])
        yield found


@pytest.fixture
def db(sites):
    """`items` has the ids 0 to 199 here, and 200 more on each shard."""
    db = sites[0].db
    db.execute("CREATE TABLE items (id bigint NOT NULL, tag int, v real[]) PARTITION BY RANGE (id)")
    db.execute("CREATE TABLE here PARTITION OF items (PRIMARY KEY (id)) FOR VALUES FROM (0) TO (200)")
    for number, shard in enumerate(sites[1:], 1):
        shard.db.execute("CREATE TABLE part (id bigint PRIMARY KEY, label int, v real[])")
        call(shard.db, "create_index", "part", "v", metric="l2")
        db.execute(f"""CREATE FOREIGN TABLE far{number} PARTITION OF items
            FOR VALUES FROM ({200 * number}) TO ({200 * number + 200}) SERVER s{number} OPTIONS (table_name 'part');
            ALTER FOREIGN TABLE far{number} ALTER tag OPTIONS (column_name 'label')""")
    add_rows(db, 0, 590)
    call(db, "create_index", "items", "v", name="idx", metric="l2")
    return db


FILTERS = (
    "true",
    "tag % 3 = 1",
    "items.id BETWEEN 250 AND 450",
    "id > 450",
    "id < 20",
    "id > 9000",
    "id IN (SELECT id * 3 FROM here)",
    "tag < current_setting('app.most')::int",
    "(SELECT count(*) FROM here) > 1000",
)


@pytest.mark.parametrize(
    "sites", [0, pytest.param(2, marks=pytest.mark.system)], indirect=True, ids=["embedded", "debian"]
)
def test_searches_agree_with_select(db):
    db.execute("SET app.most = 300")
    for where in FILTERS:
        assert_exact(db, QUERY, k=30, where=where.replace("%", "%%"))
        assert call(db, "explain", "idx", QUERY, filter=where)[0][0]["inside"] == []
        each = [search(db, query, filter=where, k=5) for query in ROWS[:3]]
        batch = call(db, "search_batch", "idx", ROWS[:3], filter=where, k=5)
        assert [row[:2] for row in batch] == [(n, key) for n, hits in enumerate(each, 1) for key in ids(hits)]
        sql = "SELECT (item).id, distance FROM pgvec.search_rows(NULL::items, 'idx', %s::real[], 5, %s)"
        assert db.execute(sql, [ROWS[0].tolist(), where]).fetchall() == each[0]
    assert search(db, QUERY, filter="tag > $1", params=["150"]) == search(db, QUERY, filter="tag > 150")
    assert call(db, "explain", "idx", QUERY, filter="id > 450")[0][0]["shards"] == 1


def test_pages_and_radius(db):
    everything = search(db, QUERY, k=1000)
    assert len(everything) == 590
    key, distance = everything[19]
    assert search(db, QUERY, after_distance=distance, after_id=key) == everything[20:30]
    assert search(db, QUERY, k=None, max_distance=everything[99][1]) == everything[:100]
    assert search(db, None) == []
    with refused("22000", "3 dimensions; expected 8"):
        search(db, QUERY[:3])


def test_writes_reach_the_shards_indexes(sites, db):
    add_rows(db, 590, 10)
    db.execute("DELETE FROM items WHERE id % 5 = 0 AND id >= 200")
    sites[1].db.execute("UPDATE part SET v = %s WHERE id = 201", [QUERY.tolist()])
    assert search(db, QUERY)[0] == (201, 0)
    assert_exact(db, QUERY, k=1000)
    assert stored(db)["changes"] == 0
    with refused("22000", "NaN"):
        db.execute("UPDATE items SET v[1] = 'NaN' WHERE id = 401")
    db.execute("ALTER TABLE items DETACH PARTITION far1")
    assert_exact(db, QUERY, k=1000)
    db.execute("ALTER TABLE items ATTACH PARTITION far1 FOR VALUES FROM (200) TO (400)")
    assert_exact(db, QUERY, k=1000)
    call(db, "optimize", "idx")
    assert call(db, "check", "idx") == []
    with refused("0A000", "has shards"):
        call(db, "neighbors", "idx")
    call(db, "drop_index", "idx")
    assert_nothing_stored(db)


def test_a_shard_that_is_down_is_named(sites, db):
    expected = search(db, QUERY, k=50)
    sites[2].cluster.restart("immediate")
    assert search(db, QUERY, k=50) == expected  # over a new connection
    sites[2].cluster.stop("immediate")
    try:
        for _ in range(2):
            with refused("08001", "shard public.far2 on server s2"):
                search(db, QUERY)
        with refused("08001", "far2"):
            call(db, "search_batch", "idx", ROWS[:2])
        assert len(search(db, QUERY, filter="id < 400")) == 10
    finally:
        sites[2].cluster.start()
    assert search(db, QUERY, k=50) == expected


def test_shards_are_asked_at_once_and_cancelled(sites, db):
    def cancel_once_both_wait():
        until(lambda: all(one(shard.db, "SELECT count(*) FROM pg_locks WHERE NOT granted") for shard in sites[1:]))
        db.cancel()

    for shard in sites[1:]:
        shard.db.execute("BEGIN; LOCK part")
    canceller = threading.Thread(target=cancel_once_both_wait)
    canceller.start()
    with refused("57014"):
        search(db, QUERY)
    canceller.join()
    for shard in sites[1:]:
        until(lambda shard=shard: not one(shard.db, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
        shard.db.execute("COMMIT")
    assert_exact(db, QUERY)


def test_the_callers_rights_hold_on_both_sides(sites, db):
    reader = sites[0].connect("reader")
    with refused("42501", "items"):
        search(reader, QUERY)
    db.execute("GRANT SELECT ON items TO reader")
    with refused("42501", "foreign server s1"):
        search(reader, QUERY)
    db.execute("GRANT USAGE ON FOREIGN SERVER s1, s2 TO reader")
    with refused("42501", "far1.*permission denied for table part"):
        search(reader, QUERY)
    for shard in sites[1:]:
        shard.db.execute("""GRANT SELECT ON part TO reader; ALTER TABLE part ENABLE ROW LEVEL SECURITY;
            CREATE POLICY odd ON part USING (id % 2 = 1)""")
    assert_exact(reader, QUERY, k=1000)
    db.execute("ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON items USING (tag % 3 = 0)")
    assert_exact(reader, QUERY, k=1000)
    db.execute("ALTER POLICY p ON items USING (tag % 5 = current_setting('app.part')::int)")
    for part in (1, 2):
        reader.execute(f"SET app.part = {part}")
        assert_exact(reader, QUERY, k=1000)
    db.execute("REVOKE USAGE ON FOREIGN SERVER s2 FROM reader")
    with refused("42501", "foreign server s2"):
        search(reader, QUERY)


def test_a_definer_leaves_no_connection_to_its_caller(sites, db):
    db.execute(f"""CREATE FUNCTION found() RETURNS bigint SECURITY DEFINER
        RETURN (SELECT count(*) FROM pgvec.search('idx', '{QUERY.tolist()}'))""")
    reader = sites[0].connect("reader")
    assert one(reader, "SELECT found()") == 10
    assert one(reader, "SELECT dblink_get_connections()") is None


def test_shards_alone_with_a_composite_key(sites):
    db = sites[0].db
    db.execute("CREATE TABLE t (shop text, id uuid, v real[]) PARTITION BY HASH (shop)")
    for number, shard in enumerate(sites[1:], 1):
        shard.db.execute("CREATE TABLE t (shop text, id uuid, v real[], PRIMARY KEY (id, shop))")
        db.execute(f"""CREATE FOREIGN TABLE t{number} PARTITION OF t
            FOR VALUES WITH (MODULUS 2, REMAINDER {number - 1}) SERVER s{number} OPTIONS (table_name 't')""")
        with refused("42704", f"t{number} .* no index on column v"):
            call(db, "create_index", "t", "v")
        call(shard.db, "create_index", "t", "v")
    call(db, "create_index", "t", "v", name="idx")
    db.execute(f"INSERT INTO t SELECT 'it''s \\' || g % 9, md5(g::text)::uuid, {RANDOM} FROM generate_series(1, 90) g")
    for where in (
        "true",
        "shop > 'it''s \\4'",
        "shop = 'it''s \\4'",
        "length(shop || current_user) > 0 AND id < 'a0000000000000000000000000000000'",
    ):
        sql = "SELECT (item).id, distance FROM pgvec.search_rows(NULL::t, 'idx', %s::real[], 7, %s)"
        found = db.execute(sql, [QUERY.tolist(), where]).fetchall()
        sql = f"SELECT id, pgvec.cosine_distance(v, %s::real[]) FROM t WHERE {where} ORDER BY 2 LIMIT 7"
        expected = db.execute(sql, [QUERY.tolist()]).fetchall()
        assert ids(found) == ids(expected)
        np.testing.assert_allclose([d for _, d in found], [d for _, d in expected], atol=1e-5)


def test_keys_that_could_repeat_are_refused(sites, db):
    with refused("42P16", r"primary key \(id\)"):
        db.execute("CREATE TABLE more PARTITION OF items FOR VALUES FROM (600) TO (700)")
    with refused("2BP01", "primary key"):
        db.execute("ALTER TABLE here DROP CONSTRAINT here_pkey")
    db.execute("""CREATE TABLE t (id bigint, label int, v real[]) PARTITION BY LIST (label);
        CREATE FOREIGN TABLE t1 PARTITION OF t DEFAULT SERVER s1 OPTIONS (table_name 'part')""")
    with refused("42P16", "keys could repeat"):
        call(db, "create_index", "t", "v", metric="l2")


def test_a_dump_of_the_coordinator(sites, db):
    cluster = sites[0].cluster
    with fresh_site(cluster) as copy:
        dump = cluster.run("pg_dump", sites[0].database).replace("CREATE SCHEMA pgvec;", "")
        cluster.run("psql", "-v", "ON_ERROR_STOP=1", copy.database, input=dump)
        assert_exact(copy.db, QUERY, k=1000)


def test_a_stable_result_begins_every_longer_one(db, sites):
    for shard, first in zip(sites[1:], (1000, 9000), strict=True):
        shard.db.execute(f"INSERT INTO part SELECT g, g, {RANDOM} FROM generate_series({first}, {first + 5000}) g")
        call(shard.db, "drop_index", "part(v)")
        call(shard.db, "create_index", "part", "v", metric="l2", method="hnsw", options={"m": 3})
    options = {"stable": True, "ef": 1}
    whole = search(db, QUERY, k=200, options=options)
    for k in (3, 10, 25, 70):
        assert search(db, QUERY, k=k, options=options) == whole[:k]
