"""The embedded server and `pgvec install`, used as from a shell."""

import json
import os
import pwd
import shutil
import socket
import stat
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import platformdirs
import psycopg
import pytest

from pgvec_py import psycopg as client
from pgvec_py.deploy import DeployError, embedded, host, scripts
from pgvec_py.deploy.install import install
from pgvec_py.deploy.installation import Installation
from tests.helpers.clusters import open_folder

CHECKOUT = scripts.PACKAGE.parent
VECTORS = np.random.default_rng(1).normal(size=(600, 24)).astype(np.float32)
NEAREST = np.argsort(np.linalg.norm(VECTORS - VECTORS[5], axis=1))[:3].tolist()


@pytest.fixture
def offline():
    """An environment whose proxy is a port that we hold and do not listen on, so a download fails at once."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = "http://{}:{}".format(*closed.getsockname())
        yield os.environ | dict.fromkeys(("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"), proxy)


def pgvec(*arguments, **options):
    return host.run(sys.executable, "-m", "pgvec_py.cli", *arguments, cwd=CHECKOUT, **options).strip()


def as_nobody():
    account = pwd.getpwnam("nobody")
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


def fill(connection):
    connection.execute("CREATE TABLE items (id bigint PRIMARY KEY, embedding real[])")
    client.copy_vectors(connection, "items", "embedding", VECTORS, {"id": np.arange(len(VECTORS))})
    client.create_index(connection, "items", "embedding", method="hnsw", metric="l2")


def nearest(connection):
    return [key for key, _ in client.search(connection, "items_embedding_pgvec", VECTORS[5], k=3)]


@pytest.fixture
def folder(tmp_path):
    """A long, odd name, inside a folder that is closed to other accounts."""
    path = tmp_path / ("a 'long' \"näme\", $HOME & 100% " * 5).strip()
    yield path
    embedded.stop(path)
    shutil.rmtree((path / "data").resolve(), ignore_errors=True)


def test_the_server_restarts_offline_with_its_data(folder, offline):
    url = pgvec("server", "start", "--dir", folder, umask=0o077)
    assert pgvec("server", "start", "--dir", folder) == url
    with psycopg.connect(url, autocommit=True) as connection:
        fill(connection)
        assert connection.execute("SHOW shared_buffers").fetchone() != ("128MB",)
    pgvec("server", "stop", "--dir", folder)
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(url)

    assert pgvec("server", "start", "--dir", folder, env=offline) == url
    with psycopg.connect(url) as connection:
        assert nearest(connection) == NEAREST

    embedded.find(folder).stop("immediate")
    pgvec("server", "start", "--dir", folder, "--with-pgvector")
    pgvec("server", "start", "--dir", folder)
    with psycopg.connect(url) as connection:
        assert nearest(connection) == NEAREST
        assert connection.execute("SELECT '[0]'::vector <-> '[2]'").fetchone() == (2,)

    with pytest.raises(DeployError, match="holds PostgreSQL 18's data"):
        pgvec("server", "start", "--dir", folder, "--pg-version", "16")


def test_a_start_picks_up_changed_source(folder, monkeypatch):
    with embedded.start(folder).connect() as connection:
        fill(connection)
    script = scripts.script
    added = "CREATE OR REPLACE FUNCTION pgvec.added() RETURNS int RETURN 7;"
    monkeypatch.setattr(scripts, "script", lambda *arguments: script(*arguments) + added)
    installed = embedded.find(folder).installation.home / "pgvec_py"
    (installed / "left_over.py").touch()
    (installed / "server/__init__.py").write_text("raise ImportError")
    with embedded.start(folder).connect() as connection:
        assert connection.execute("SELECT pgvec.added()").fetchone() == (7,)
        assert nearest(connection) == NEAREST
    assert not (installed / "left_over.py").exists()


def test_a_folder_with_other_data_is_left_alone(tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(DeployError, match="was not made by pgvec"):
        embedded.start(tmp_path)


def test_strangers_are_refused(server):
    with server.connect() as connection:
        assert connection.execute("SHOW listen_addresses").fetchone() == ("",)
    for folder in (server.socket_dir, server.data):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    if host.is_root():  # no one else can act as another user
        with pytest.raises(DeployError, match="Permission denied"):
            server.run("psql", server.url(), "-c", "SELECT", **as_nobody())


def test_an_open_socket_folder_is_refused(new_cluster):
    cluster = new_cluster()
    cluster.stop()
    cluster.socket_dir.mkdir()
    cluster.socket_dir.chmod(0o777)
    with pytest.raises(DeployError, match="open to others"):
        cluster.start()
    cluster.socket_dir.rmdir()


def test_install_says_what_is_missing(tmp_path):
    with pytest.raises(DeployError, match="cannot run"):
        pgvec("install", "--pg-config", tmp_path / "pg_config")
    with pytest.raises(DeployError, match="Install postgresql-plpython3-16"):
        install(Installation(tmp_path, tmp_path, tmp_path, 16))


def test_install_is_safe_under_a_running_server(debian, new_cluster, offline):
    with new_cluster(debian).connect() as connection:
        connection.execute("CREATE EXTENSION pgvec CASCADE")
        fill(connection)
        assert nearest(connection) == NEAREST
        pgvec("install", "--pg-config", debian.bindir / "pg_config", env=offline, umask=0o077)
        assert nearest(connection) == NEAREST
    modes = {path: path.stat().st_mode for path in debian.home.rglob("[!.]*")}
    assert [path for path, mode in modes.items() if not mode & stat.S_IROTH or mode & 0o022] == []
    assert any(debian.home.glob("pgvec_py/server/__pycache__/*.pyc"))


def bare_copy(debian, root):
    """The pg_config of a copy of Debian's PostgreSQL with no pgvec in it."""
    with host.public_umask():
        shutil.copytree(debian.bindir.parents[3], root, ignore=shutil.ignore_patterns("pgvec*"))
    return root / "lib/postgresql/15/bin/pg_config"


def run_main_job(cluster):
    with cluster.connect() as connection:
        connection.execute("CREATE EXTENSION pgvec CASCADE")
        fill(connection)
        return nearest(connection)


def test_install_needs_a_linker(tmp_path, monkeypatch):
    (tmp_path / "plpython3.so").write_bytes(b"libpython3.11")
    (tmp_path / "riscv64-linux-gnu-ld").touch()  # for another processor
    before = set(tmp_path.iterdir())
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DeployError, match="Install the package binutils"):
        install(Installation(tmp_path, tmp_path, tmp_path, 16))
    assert set(tmp_path.iterdir()) == before


def test_the_embedded_server_brings_its_own_linker(installation, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert host.run(installation.linker(), "--version").startswith("GNU ld")


@pytest.fixture(scope="module", params=[pytest.param("wheel", marks=pytest.mark.system), "git"])
def outsider(request, installation):
    """Runs `pgvec` as an ordinary user who installed it, with no extras, outside the checkout and on Python 3.13."""
    with ExitStack() as stack:
        home = stack.enter_context(open_folder())
        repository = home / "repository"
        for name in host.run("git", "ls-files", "-co", "--exclude-standard", cwd=CHECKOUT).splitlines():
            if (CHECKOUT / name).exists():
                host.publish(repository / name, (CHECKOUT / name).read_bytes())
        if request.param == "wheel":
            host.run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", home, repository)
            (requirement,) = home.glob("*.whl")
        else:
            identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
            for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
                host.run("git", *command, cwd=repository)
            requirement = f"git+file://{repository}"
        host.run(installation.python(), "-m", "venv", home / "venv", umask=0o022)
        host.run(home / "venv/bin/pip", "install", "--no-compile", requirement, umask=0o022)
        shutil.rmtree(repository)

        if request.param == "git":  # compiling from nothing is slow, and once is proof enough
            shutil.copytree(platformdirs.user_cache_path("pgvec") / "kernels", home / ".cache/pgvec/kernels")

        user = as_nobody() if host.is_root() else {}
        if user:
            host.run("chown", "-R", "nobody", home)
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "PG"))}
        environment |= {"HOME": str(home), "PATH": "/usr/bin:/bin"}

        def run(*arguments):
            return host.run(home / "venv/bin/pgvec", *arguments, cwd=home, env=environment, **user).strip()

        run.home, run.user = home, user
        stack.callback(run, "server", "stop")
        yield run


def test_the_main_job_outside_the_checkout(outsider):
    np.save(outsider.home / "vectors.npy", VECTORS)
    (outsider.home / "vectors.npy").chmod(0o644)
    assert outsider("server", "start").startswith("postgresql://")
    outsider("load", "vectors.npy", "items", "--metric", "l2", "--method", "hnsw")
    hits = json.loads(outsider("search", "items", str(VECTORS[5].tolist()), "-k", "3", "--json"))
    assert [hit["row"]["id"] for hit in hits] == NEAREST
    assert "WRONG" not in outsider("doctor")
    if outsider.user:
        with pytest.raises(DeployError, match="is another user's"):
            embedded.stop(outsider.home / ".local/share/pgvec/server")


def test_install_into_a_server_with_another_python(outsider, debian, new_cluster):
    root = outsider.home / "debian"
    pg_config = bare_copy(debian, root)
    if outsider.user:
        with pytest.raises(DeployError, match="run the command as root, or as the owner"):
            outsider("install", "--pg-config", pg_config)
        host.run("chown", "-R", "nobody", root)
    with pytest.raises(DeployError, match="lacks the extension's script"):
        outsider("doctor", "--pg-config", pg_config)
    outsider("install", "--pg-config", pg_config)
    assert "WRONG" not in outsider("doctor", "--pg-config", pg_config)

    installation = Installation.at(pg_config)
    assert not Path(outsider.home, f"venv/lib/python{installation.python_version()}").exists()
    assert run_main_job(new_cluster(installation)) == NEAREST
