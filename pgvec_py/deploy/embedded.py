"""The embedded server: a folder with a cluster in it, and a note of the PostgreSQL that it needs."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

import psycopg
from psycopg import sql
from psycopg.rows import TupleRow

from pgvec_py import __version__
from pgvec_py.deploy import DeployError, Report, host, scripts, silent
from pgvec_py.deploy.cluster import Cluster, Settings, machine_settings
from pgvec_py.deploy.install import install
from pgvec_py.deploy.installation import DEFAULT_VERSION, Installation, fetch

NOTE = "pgvec-server.json"
RELOADING = f"{__version__}+reloading"
# A limit of -2 marks what an interrupted DROP DATABASE leaves, which takes no connection.
DATABASES = "SELECT datname FROM pg_database WHERE datallowconn AND datconnlimit <> -2"


class Note(TypedDict, total=False):
    """Records, in the file `NOTE`, what a folder's server runs on. It is empty before the first start."""

    version: int  # PostgreSQL's major version
    pgvector: bool
    bindir: str
    functions: str  # the hash of the SQL functions that the databases have


def default_folder() -> Path:
    return Path(os.environ.get("PGVEC_DIR") or host.data_home() / "server")


def find(folder: Path) -> Cluster | None:
    """Returns the cluster that `start` made in `folder`, running or not."""
    note = _read_note(folder)
    if not note:
        return None
    pg_config = Path(note["bindir"], "pg_config")
    if not pg_config.exists():  # the cache was emptied
        return Cluster(fetch(note["version"], pgvector=note["pgvector"]), folder / "data")
    return Cluster(Installation.at(pg_config), folder / "data")


def start(
    folder: Path,
    *,
    version: int | None = None,
    pgvector: bool = False,
    settings: Settings | None = None,
    report: Report = silent,
) -> Cluster:
    """Returns a running server with the current extension in its database `postgres`.

    The folder remembers `version` and `pgvector`. A running server is restarted only to move to another installation.
    """
    with host.locked(folder):
        note = _read_note(folder)
        if not note and (folder / "data").exists():
            raise DeployError(f"{folder / 'data'} exists and was not made by pgvec: choose another folder")
        if note and version not in (None, note["version"]):
            raise DeployError(f"{folder} holds PostgreSQL {note['version']}'s data: use another folder for {version}")
        version = note.get("version", version or DEFAULT_VERSION)
        pgvector = pgvector or note.get("pgvector", False)

        installation = fetch(version, pgvector=pgvector, report=report)
        install(installation, report)
        cluster = Cluster(installation, _data_folder(folder, report), {**machine_settings(), **(settings or {})})
        if note and note["bindir"] != str(installation.bindir):
            cluster.stop()
        note |= {"version": version, "pgvector": pgvector, "bindir": str(installation.bindir)}
        host.publish(folder / NOTE, json.dumps(note).encode())

        report("Starting PostgreSQL")
        cluster.start()
        functions = scripts.script([])
        digest = host.short_hash(functions)
        if note.get("functions", digest) != digest:
            report("Updating the extension")
            _update(cluster, functions)
        with _maintaining(cluster) as connection:
            connection.execute("CREATE EXTENSION IF NOT EXISTS pgvec CASCADE")
            if pgvector:
                connection.execute("CREATE EXTENSION IF NOT EXISTS vector")
        host.publish(folder / NOTE, json.dumps({**note, "functions": digest}).encode())
        return cluster


def stop(folder: Path) -> bool:
    """Stops the server in `folder`, and says whether one was running."""
    cluster = find(folder)
    return cluster is not None and cluster.stop()


@contextmanager
def temporary(report: Report = silent) -> Iterator[Cluster]:
    """Yields a running server that is deleted afterwards, with its data."""
    with tempfile.TemporaryDirectory(prefix="pgvec-") as name:
        folder = Path(name)
        folder.chmod(0o755)  # under root, the server runs as another account
        try:
            yield start(folder, settings={"fsync": "off", "shared_buffers": "256MB"}, report=report)
        finally:
            stop(folder)
            shutil.rmtree((folder / "data").resolve(), ignore_errors=True)


def _read_note(folder: Path) -> Note:
    path = folder / NOTE
    if not path.exists():
        return {}
    if path.stat().st_uid != os.geteuid():  # the note names programs that we would run
        raise DeployError(f"the server in {folder} is another user's: run the command as that user")
    note: Note = json.loads(path.read_text())
    return note


def _data_folder(folder: Path, report: Report) -> Path:
    """Returns the server's data folder.

    Root's folders are often closed to the server's account, and are not ours to open: `data` is then a link.
    """
    data = folder / "data"
    if not data.exists() and not data.is_symlink() and not host.server_can_enter(folder):
        data.symlink_to(tempfile.mkdtemp(prefix="data-", dir=host.data_home()))
        report(f"The server's account cannot enter {folder}, so the data is kept in {data.resolve()}")
    return data


def _maintaining(cluster: Cluster, database: str = "postgres") -> psycopg.Connection[TupleRow]:
    """Connects without the limits that the database's settings put on its applications."""
    options = "-c default_transaction_read_only=off -c statement_timeout=0 -c role=none"
    return psycopg.connect(cluster.url(database), autocommit=True, options=options)


def _update(cluster: Cluster, functions: str) -> None:
    """Brings each database that has the extension to the current version, and its functions to the current source."""
    # PostgreSQL runs no script for an update to the same version, so that goes by way of a passing one.
    detour = {
        cluster.installation.extension_dir / f"pgvec--{__version__}--{RELOADING}.sql": "",
        cluster.installation.extension_dir / f"pgvec--{RELOADING}--{__version__}.sql": functions,
    }
    for path, text in detour.items():
        host.publish(path, text.encode())
    with _maintaining(cluster) as connection:
        databases = connection.execute(DATABASES).fetchall()
    for (database,) in databases:
        with _maintaining(cluster, database) as connection:
            found = connection.execute("SELECT extversion FROM pg_extension WHERE extname = 'pgvec'").fetchone()
            if not found:
                continue
            try:
                with connection.transaction():
                    for step in [RELOADING, __version__] if found[0] == __version__ else [__version__]:
                        connection.execute(sql.SQL("ALTER EXTENSION pgvec UPDATE TO {}").format(step))
            except psycopg.Error as error:
                raise DeployError(f"cannot update pgvec in the database {database}: {error}") from error
