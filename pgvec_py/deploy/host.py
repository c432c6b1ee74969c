"""Gives deployment what it needs of the operating system: an account, folders, locks, atomic writes and programs."""

import fcntl
import hashlib
import os
import pwd
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict, Unpack

import platformdirs

from pgvec_py.deploy import DeployError

ACCOUNT = "pgvec"


class Identity(TypedDict, total=False):
    """The arguments of `subprocess.run` that say who runs a program."""

    user: int
    group: int
    extra_groups: list[int]


class RunOptions(Identity, total=False):
    """The arguments of `subprocess.run` that a caller of `run` may choose."""

    cwd: str | Path
    env: Mapping[str, str]
    input: str
    umask: int


def is_root() -> bool:
    return os.geteuid() == 0


def server_account() -> pwd.struct_passwd:
    """Returns who runs PostgreSQL: the caller or, as it refuses root, a system account that does nothing else."""
    if not is_root():
        return pwd.getpwuid(os.geteuid())
    with locked(cache_home()):
        try:
            return pwd.getpwnam(ACCOUNT)
        except KeyError:
            run("/usr/sbin/useradd", "--system", "--user-group", "-d", "/nonexistent", "-s", "/bin/false", ACCOUNT)
            return pwd.getpwnam(ACCOUNT)


def as_server() -> Identity:
    """Returns the arguments for `subprocess` that run a program as the server's account."""
    if not is_root():
        return {}
    account = server_account()
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


def give_to_server(path: Path) -> None:
    if is_root():
        account = server_account()
        os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)


def server_can_enter(folder: Path) -> bool:
    return subprocess.run(["/bin/sh", "-c", 'test -x "$0"', folder], **as_server()).returncode == 0


def cache_home() -> Path:
    """Returns the folder for what can be fetched again. Root's own home is closed to the server's account."""
    return public_folder(Path("/var/cache/pgvec") if is_root() else platformdirs.user_cache_path("pgvec"))


def data_home() -> Path:
    """Returns the folder for what cannot be fetched again, such as a server's data."""
    return public_folder(Path("/var/lib/pgvec") if is_root() else platformdirs.user_data_path("pgvec"))


def short_hash(value: object) -> str:
    return hashlib.sha256(os.fsencode(str(value))).hexdigest()[:12]


@contextmanager
def public_umask() -> Iterator[None]:
    """What is made meanwhile can be read by the server's account and written by the caller alone."""
    before = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(before)


def public_folder(path: Path) -> Path:
    """Makes the folder if need be, so that the server's account can read it, and returns it."""
    with public_umask():
        path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes `folder` if need be, and keeps out other processes that lock it."""
    descriptor = os.open(public_folder(folder) / ".lock", os.O_CREAT | os.O_WRONLY | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def publish(path: Path, content: bytes) -> bool:
    """Makes `path` a world-readable file with `content`, and says whether that changed it.

    The file is replaced and never rewritten: a backend that has it mapped would crash.
    """
    if path.is_file() and path.read_bytes() == content:
        return False
    with tempfile.NamedTemporaryFile(dir=public_folder(path.parent), prefix=".", delete=False) as file:
        file.write(content)
        os.fchmod(file.fileno(), 0o644)
    os.replace(file.name, path)
    return True


def run(*command: str | Path, **options: Unpack[RunOptions]) -> str:
    """Runs a program to its end and returns what it printed. `options` go to `subprocess.run`."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    except OSError as error:
        raise DeployError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        raise DeployError(f"{Path(command[0]).name} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout
