"""A PostgreSQL cluster in a data directory, which only the user who made it can reach."""

import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Unpack
from urllib.parse import quote

import psycopg
from psycopg.rows import TupleRow

from pgvec_py.deploy import DeployError, host
from pgvec_py.deploy.installation import Installation

SUPERUSER = "postgres"
PORT = 5432  # only names the socket, in a folder that is the cluster's own
MEGABYTE = 1 << 20

Settings = Mapping[str, str | int]


def machine_settings() -> dict[str, str | int]:
    """Chooses memory and workers for a server that shares this machine, or this container, with its clients."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # no control group, or no limit on it
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    megabytes = memory // MEGABYTE
    cores = len(os.sched_getaffinity(0))
    # Each size is a fraction of the memory, with a floor for a small machine and a ceiling for a large one.
    return {
        "shared_buffers": f"{min(max(megabytes // 4, 128), 16384)}MB",
        "effective_cache_size": f"{megabytes // 2}MB",
        "maintenance_work_mem": f"{min(max(megabytes // 8, 64), 8192)}MB",
        "work_mem": f"{min(max(megabytes // 512, 4), 64)}MB",
        "max_wal_size": f"{min(max(megabytes // 3, 1024), 16384)}MB",
        "wal_buffers": f"{min(max(megabytes // 128, 16), 128)}MB",
        "max_worker_processes": cores + 8,
        "max_parallel_workers": cores,
        "max_parallel_maintenance_workers": cores,
        "max_parallel_workers_per_gather": min(cores, 4),
    }


class Cluster:
    """Creates, starts and stops a cluster, on a Unix socket alone by default, in a folder closed to other users."""

    def __init__(self, installation: Installation, data: Path, settings: Settings | None = None) -> None:
        self.installation = installation
        self.data = data.resolve()
        self.settings = dict(settings or {})
        self.port = int(self.settings.get("port", PORT))
        self.log = self.data / "server.log"
        self.socket_dir = _socket_dir(self.data)

    def url(self, database: str = "postgres", user: str = SUPERUSER) -> str:
        return (
            f"postgresql://{quote(user, safe='')}@/{quote(database, safe='')}?host={self.socket_dir}&port={self.port}"
        )

    def connect(self, database: str = "postgres") -> psycopg.Connection[TupleRow]:
        """Opens an autocommit connection as the superuser."""
        return psycopg.connect(self.url(database), autocommit=True)

    def run(self, program: str, *arguments: str | Path, **options: Unpack[host.RunOptions]) -> str:
        """Runs one of the installation's programs on this cluster, as the server's account, and returns its output."""
        # Little is inherited: the caller's PATH or PYTHONPATH would lead the server's Python into the caller's.
        environment = {
            **{name: value for name, value in os.environ.items() if name.startswith(("OPENBLAS_", "OMP_"))},
            "PATH": f"{self.installation.bindir}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "PYTHONNOUSERSITE": "1",
            "PYTHONUSERBASE": os.devnull,  # or each connection's Python looks its account up
            "PGDATA": str(self.data),
            "PGHOST": str(self.socket_dir),
            "PGPORT": str(self.port),
            "PGUSER": SUPERUSER,
        }
        options = {"cwd": "/", "env": environment, **host.as_server(), **options}
        return host.run(self.installation.bindir / program, *arguments, **options)

    def exists(self) -> bool:
        return (self.data / "PG_VERSION").exists()

    def create(self, *, standby_of: "Cluster | None" = None) -> None:
        """Fills the data directory: with an empty cluster, or with a copy that follows the running `standby_of`."""
        host.public_folder(self.data.parent)
        if not host.server_can_enter(self.data.parent):
            raise DeployError(f"the account {host.ACCOUNT}, which runs the server, cannot enter {self.data.parent}")
        self.data.mkdir(mode=0o700, exist_ok=True)
        host.give_to_server(self.data)
        sync = ["--no-sync"] if self.settings.get("fsync") == "off" else []
        if standby_of:
            source = ["--dbname", standby_of.url(), "--checkpoint=fast", "--write-recovery-conf"]
            self.run("pg_basebackup", "--pgdata", self.data, *source, *sync)
            return
        access = ["--username", SUPERUSER, "--auth-local=trust", "--auth-host=scram-sha-256"]
        self.run("initdb", *access, "--encoding=UTF8", "--locale=C.UTF-8", "--no-instructions", *sync)
        # First, so that the owner's own lines in postgresql.conf win, bar the values that initdb chose.
        conf = self.data / "postgresql.conf"
        text = re.sub(r"^(?=shared_buffers|max_wal_size)", "#", conf.read_text(), flags=re.MULTILINE)
        conf.write_text(f"include 'pgvec.conf'\n{text}")

    def running(self) -> bool:
        try:
            self.run("pg_ctl", "status")
        except DeployError:
            return False
        return True

    def start(self) -> None:
        """Creates the cluster if need be, and returns once it takes connections."""
        if not self.exists():
            self.create()
        if self.running():
            return
        self._claim_socket_dir()
        settings = {
            "listen_addresses": "",
            "port": self.port,
            "unix_socket_directories": str(self.socket_dir),
            "unix_socket_permissions": "0700",
            "shared_preload_libraries": "plpython3",  # shortens each connection's first search
            **self.settings,
        }
        lines = ["# Rewritten at each start. Use ALTER SYSTEM or postgresql.conf to change a value."]
        lines += ["{} = '{}'".format(name, str(value).replace("'", "''")) for name, value in settings.items()]
        host.publish(self.data / "pgvec.conf", "\n".join([*lines, ""]).encode())
        host.give_to_server(self.data / "pgvec.conf")  # pg_rewind writes every file in the data folder
        try:
            # pg_ctl hands its arguments to a shell, so the folder's name is kept out of them.
            self.run("pg_ctl", "start", "--timeout=600", "--log", self.log.name, cwd=self.data)
        except DeployError as error:
            tail = self.log.read_text(errors="replace").splitlines()[-8:] if self.log.exists() else [str(error)]
            raise DeployError("\n".join([f"PostgreSQL did not start. {self.log} ends:", *tail])) from error

    def stop(self, mode: str = "fast") -> bool:
        """Says whether the server was running. The mode "immediate" is as good as a crash."""
        if not self.running():
            return False
        self.run("pg_ctl", "stop", "--timeout=600", "--mode", mode)
        with suppress(OSError):
            self.socket_dir.rmdir()
        return True

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def _claim_socket_dir(self) -> None:
        """Makes the socket's folder, and refuses one that others can enter: whoever reaches the socket is trusted."""
        host.public_folder(self.socket_dir.parent)
        with suppress(FileExistsError):
            self.socket_dir.mkdir(mode=0o700)
            host.give_to_server(self.socket_dir)
        found = self.socket_dir.lstat()
        if found.st_uid != host.server_account().pw_uid or found.st_mode & 0o077 or not stat.S_ISDIR(found.st_mode):
            raise DeployError(f"{self.socket_dir} is another user's, or is open to others: remove it")


def _socket_dir(data: Path) -> Path:
    """Chooses the socket's folder, which is the same at each start.

    A socket's path holds about 100 bytes, and goes unquoted into URLs and lists.
    """
    name = host.short_hash(data)
    folder = host.cache_home() / "run" / name
    return folder if re.fullmatch(r"[\w./-]{1,80}", str(folder), re.ASCII) else Path(f"/tmp/pgvec-{name}")
