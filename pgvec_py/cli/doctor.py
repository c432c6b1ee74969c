"""`pgvec doctor` checks an installation step by step, and says how to mend what is wrong."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import click
import psycopg

from pgvec_py import __version__
from pgvec_py import psycopg as client
from pgvec_py.cli import common, remedies
from pgvec_py.cli.common import Connection, IndexRecord
from pgvec_py.deploy import DeployError
from pgvec_py.deploy.installation import VERSIONS, Installation

REINSTALL = "On the server's machine, run: pgvec install --pg-config PATH"

# The settings that turn upkeep in the background off when they are 0, with what turns it on again.
WORKER_SETTINGS = {
    "max_worker_processes": "Set max_worker_processes to 8, its default, and restart the server",
    "pgvec.max_workers": "Remove pgvec.max_workers from the configuration, or set it above 0, and reload that",
}

TRIAL = """
CREATE SCHEMA pgvec_doctor;
CREATE TABLE pgvec_doctor.trial AS SELECT i AS id, ARRAY[i, 1]::real[] AS v FROM generate_series(1, 100) AS i;
ALTER TABLE pgvec_doctor.trial ADD PRIMARY KEY (id)
"""


@dataclass
class Finding:
    """Holds the result of one check and, for a fault, what to do about it."""

    ok: bool
    message: str
    remedy: str | None = None


def check(ok: bool, good: str, bad: str, remedy: str) -> Finding:
    """Returns the finding `good` if `ok`, and else `bad` with its remedy."""
    return Finding(True, good) if ok else Finding(False, bad, remedy)


@click.command()
@click.option("--pg-config", metavar="PATH", help="Check this installation's files, and a database only with --url.")
@common.url_option
@common.json_option
def doctor(pg_config: str | None, url: str | None, as_json: bool) -> None:
    """Say what is wrong with an installation, and how to mend it.

    It changes nothing: its trial index is rolled back. The exit status is 1 if something is wrong.
    """
    findings = list(examine_files(pg_config)) if pg_config else []
    if url or not pg_config:
        findings += examine_database(url)
    if as_json:
        common.print_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            mark = click.style("ok   ", fg="green") if finding.ok else click.style("WRONG", fg="red")
            click.echo(f"{mark} {finding.message}" + (f"\n      {finding.remedy}" if finding.remedy else ""))
    if not all(finding.ok for finding in findings):
        raise SystemExit(1)


def examine_files(pg_config: str) -> Iterator[Finding]:
    """Checks that an installation has PL/Python and all of pgvec's files. It needs no running server."""
    try:
        installation = Installation.at(pg_config)
        python = installation.python_version()
    except DeployError as error:
        yield Finding(False, str(error))
        return
    yield Finding(True, f"PostgreSQL {installation.version} has PL/Python, with Python {python}")
    home = installation.home
    parts = {
        "the extension's script": (installation.extension_dir / f"pgvec--{__version__}.sql").exists(),
        "the package": (home / "pgvec_py" / "__init__.py").exists(),
        "the compiled kernels": any(home.glob("pgvec_py/compiled/*.so")),
        "NumPy": installation.has_own("numpy") or any(home.glob(f"numpy/_core/*-{python.replace('.', '')}-*.so")),
    }
    missing = ", ".join(name for name, present in parts.items() if not present)
    remedy = f"Run: pgvec install --pg-config {shlex.quote(pg_config)}"
    yield check(not missing, f"pgvec {__version__} is in {home}", f"pgvec {__version__} lacks {missing}", remedy)


def examine_database(url: str | None) -> Iterator[Finding]:
    """Checks a running database, as far as the first fault that would make later checks fail too."""
    try:
        connection = common.connect(url, needs_extension=False)
    except (psycopg.Error, click.ClickException) as error:
        yield Finding(False, f"Cannot connect: {common.describe(error)}", "Check the URL, and that the server runs")
        return
    with connection:
        for finding in _prerequisites(connection):
            yield finding
            if not finding.ok:
                return
        if connection.info.parameter_status("is_superuser") == "on":
            yield _server_python(connection)
        yield from _workers(connection)
        trial = _trial(connection)
        yield trial
        if trial.ok:
            yield from _indexes(connection)


def _prerequisites(connection: Connection) -> Iterator[Finding]:
    """Checks the server and the extension. Each check depends on the one before, so stop at the first fault."""
    major = connection.info.server_version // 10000
    database = connection.info.dbname
    wanted = f"Use PostgreSQL {VERSIONS[0]} to {VERSIONS[-1]}"
    yield check(major in VERSIONS, f"Connected to PostgreSQL {major}", f"The server is PostgreSQL {major}", wanted)
    offered = {row["name"]: row for row in common.records(connection, "SELECT * FROM pg_available_extensions")}
    remedy = f"Install postgresql-plpython3-{major} or its like. Many managed hosts do not offer it"
    yield check("plpython3u" in offered, "The server has PL/Python", "The server has no PL/Python", remedy)
    yield check("pgvec" in offered, "The server has pgvec's files", "The server does not have pgvec's files", REINSTALL)
    created = offered["pgvec"]["installed_version"]
    newest = offered["pgvec"]["default_version"]
    if not created:
        yield Finding(False, f"{database} has no pgvec", "As a superuser, run: CREATE EXTENSION pgvec CASCADE")
    yield check(
        created == newest,
        f"{database} has pgvec {created}",
        f"{database} has pgvec {created}, and the server's files are {newest}",
        "As a superuser, run: ALTER EXTENSION pgvec UPDATE",
    )


def _server_python(connection: Connection) -> Finding:
    """Checks that PL/Python runs. It imports nothing of pgvec, whose faults have another remedy."""
    try:
        connection.execute("DO LANGUAGE plpython3u 'pass'")
    except psycopg.Error as error:
        return Finding(False, f"PL/Python does not run: {common.describe(error)}", "Reinstall the server's PL/Python")
    return Finding(True, "PL/Python runs")


def _workers(connection: Connection) -> Iterator[Finding]:
    """Checks that the server may start the background workers that look after indexes."""
    for name, remedy in WORKER_SETTINGS.items():
        (setting,) = common.records(connection, "SELECT current_setting(%s, true) AS value", [name])
        value = setting["value"] or "at its default"
        is_off = value.isdecimal() and int(value) == 0
        yield check(not is_off, f"{name} is {value}", f"{name} is 0, so no worker looks after the indexes", remedy)


def _trial(connection: Connection) -> Finding:
    """Builds and searches a small index, which takes the package, NumPy and the kernels."""
    try:
        with connection.transaction(force_rollback=True):
            connection.execute(TRIAL)
            client.create_index(connection, "pgvec_doctor.trial", "v", method="hnsw", metric="l2", name="trial_index")
            hits = client.search(connection, "pgvec_doctor.trial_index", [42, 1], k=1)
    except (psycopg.errors.InsufficientPrivilege, psycopg.errors.ReadOnlySqlTransaction) as error:
        return Finding(True, f"No trial index was built: {common.describe(error)}")
    except psycopg.Error as error:
        return Finding(False, f"A trial index failed: {common.describe(error)}", REINSTALL)
    return check(hits == [(42, 0)], "A trial index was built and searched", f"A trial search gave {hits}", REINSTALL)


def _indexes(connection: Connection) -> Iterator[Finding]:
    for index in common.indexes(connection):
        if index["state"] == "ready":
            yield Finding(True, f"{index['index']} is ready{_usage(index)}")
        else:
            yield Finding(False, remedies.fault(index), remedies.remedy(connection, index))
        if index["upkeep_error"]:
            yield Finding(False, remedies.upkeep_fault(index), remedies.upkeep_remedy(connection, index))


def _usage(index: IndexRecord) -> str:
    """Tells of an index's searches, if the role sees them. Table scans may be long past, so they are no fault."""
    if not index["searches"]:
        return ""
    return f"; since the server started, searches: {index['searches']:,}, table scans: {index['table_scans']:,}"
