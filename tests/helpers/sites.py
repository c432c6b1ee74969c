"""What the tests of operations share: databases on both servers, roles, waiting, and a look at what is stored."""

import time
import uuid
from contextlib import ExitStack, contextmanager

import psycopg
import pytest

from pgvec_py.testing.plugin import fresh_database
from tests.helpers.brute_force import assert_exact, call, clustered, status
from tests.helpers.clusters import running

DIMS = 8
ROWS = clustered(300, DIMS)
QUERY = clustered(1, DIMS, seed=99)[0]
RANDOM = f"ARRAY(SELECT 9 * random() - 4 + 0 * g FROM generate_series(1, {DIMS}))::real[]"  # for each row of `g`


class Site:
    """A database on a cluster."""

    def __init__(self, cluster, database, stack):
        self.cluster, self.database, self._stack = cluster, database, stack
        self.db = self.connect()

    def connect(self, user="postgres"):
        connection = psycopg.connect(self.cluster.url(self.database, user), autocommit=True)
        self._stack.callback(connection.close)
        return connection

    def beside(self, database):
        return Site(self.cluster, database, self._stack)

    def role(self):
        """The name of a new role that may log in and make tables."""
        name = f"role_{uuid.uuid4().hex[:12]}"
        self.db.execute(f"CREATE ROLE {name} LOGIN; GRANT CREATE ON SCHEMA public TO {name}")
        return name

    def cache_files(self):
        folder = (
            self.cluster.data
            / "pgsql_tmp_pgvec"
            / str(one(self.db, "SELECT oid FROM pg_database WHERE datname = current_database()"))
        )
        return sorted(path for path in folder.glob("*/*") if path.is_file())


@pytest.fixture(scope="module")
def templated(request):
    """Starts a cluster of the named installation once for the module."""
    with ExitStack() as stack:
        clusters = {}

        def cluster_of(name):
            if name not in clusters:
                clusters[name] = stack.enter_context(running(request.getfixturevalue(name)))
                with clusters[name].connect() as db:
                    db.execute("CREATE DATABASE with_pgvec")
                with clusters[name].connect("with_pgvec") as db:
                    db.execute("CREATE EXTENSION pgvec CASCADE")
            return clusters[name]

        yield cluster_of


@contextmanager
def fresh_site(cluster):
    with fresh_database(cluster.url(), "with_pgvec") as url, ExitStack() as stack:
        yield Site(cluster, psycopg.conninfo.conninfo_to_dict(url)["dbname"], stack)


@pytest.fixture(params=["installation", "debian"], ids=["embedded", "debian"])
def site(request, templated):
    """A fresh database, on the embedded PostgreSQL and again on Debian's 15."""
    with fresh_site(templated(request.param)) as found:
        yield found


@pytest.fixture
def new_site(new_cluster):
    """As `new_cluster`, with the extension in the database postgres unless `bare` or a standby."""
    with ExitStack() as stack:

        def start(*args, bare=False, **settings):
            site = Site(new_cluster(*args, **settings), "postgres", stack)
            if not bare and "standby_of" not in settings:
                site.db.execute("CREATE EXTENSION pgvec CASCADE")
            return site

        yield start


def one(db, sql, *args):
    return db.execute(sql, args or None).fetchone()[0]


def until(condition, seconds=60):
    """Waits for a true value, and returns it. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return found


@contextmanager
def refused(sqlstate, match=None):
    with pytest.raises(psycopg.Error, match=match) as caught:
        yield caught
    assert caught.value.sqlstate == sqlstate, caught.value


def add_rows(db, first, count, table="items"):
    db.execute("SELECT setseed(%s)", [first % 9973 / 9973])
    db.execute(
        f"INSERT INTO {table} (id, tag, v) SELECT g, g % 1000, {RANDOM}"
        f" FROM generate_series({first}, {first + count - 1}) g"
    )


def assert_sound(db, index="idx", table="items", state="ready", query=QUERY):
    """The index holds just the table's rows, and searches return them."""
    assert status(db, index.rpartition(".")[2])["state"] == state
    assert [fault for fault, _ in call(db, "check", index)] in ([], ["stale"] * (state == "stale"))
    assert_exact(db, query, k=100_000, table=table, index=index)


def stored(db):
    """How many rows each of pgvec's tables has."""
    return {
        name: one(db, f"SELECT count(*) FROM pgvec._{name}") for name in ("indexes", "segments", "chunks", "changes")
    }


def assert_nothing_stored(db):
    assert not any(stored(db).values())
    assert one(db, "SELECT count(*) FROM pg_trigger WHERE tgfoid = 'pgvec._upkeep'::regproc") == 0


def partitioned(db, rows=400, **named):
    """`items` with the partitions p0 to p3, of 100 ids each, and the index `idx`."""
    db.execute("CREATE TABLE items (id bigint PRIMARY KEY, tag int, v real[]) PARTITION BY RANGE (id)")
    for i in range(4):
        db.execute(f"CREATE TABLE p{i} PARTITION OF items FOR VALUES FROM ({100 * i}) TO ({100 * i + 100})")
    add_rows(db, 0, rows)
    call(db, "create_index", "items", "v", name="idx", metric="l2", **named)
