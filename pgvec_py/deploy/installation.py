"""A PostgreSQL installation: its programs, its folders and its Python. `cluster` runs servers from one."""

import asyncio
import os
import platform
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from pgvec_py import __version__
from pgvec_py.deploy import DeployError, Report, host, silent
from pgvec_py.deploy.scripts import PACKAGE

VERSIONS = (15, 16, 17, 18)
DEFAULT_VERSION = 18
EMBEDDED_PYTHON = "3.12"  # later ones take 3 ms longer to import ctypes, in each connection


@dataclass(frozen=True)
class Installation:
    """Holds the folders and the major version that an installation's pg_config reports."""

    bindir: Path
    pkglibdir: Path
    sharedir: Path
    version: int

    @classmethod
    def at(cls, pg_config: str | Path) -> "Installation":
        lines = host.run(pg_config, "--bindir", "--pkglibdir", "--sharedir", "--version").splitlines()
        match = re.match(r"PostgreSQL (\d+)", lines[3]) if len(lines) == 4 else None
        if not match:
            raise DeployError(f"{pg_config} is not PostgreSQL's pg_config")
        if int(match[1]) not in VERSIONS:
            raise DeployError(f"pgvec needs PostgreSQL {VERSIONS[0]} to {VERSIONS[-1]}, and {pg_config} is {lines[3]}")
        return cls(Path(lines[0]), Path(lines[1]), Path(lines[2]), int(match[1]))

    @property
    def home(self) -> Path:
        """The folder that backends put on `sys.path`."""
        return self.pkglibdir / "pgvec" / __version__

    @property
    def extension_dir(self) -> Path:
        return self.sharedir / "extension"

    def python_version(self) -> str:
        """Returns the version of the Python library that PL/Python is linked against, such as "3.11"."""
        plpython = self.pkglibdir / "plpython3.so"
        if not plpython.exists():
            raise DeployError(
                f"this PostgreSQL has no PL/Python ({plpython} is missing). Install postgresql-plpython3-{self.version}"
                f" (Debian, Ubuntu) or postgresql{self.version}-plpython3 (Red Hat)"
            )
        match = re.search(rb"libpython3\.(\d+)", plpython.read_bytes())
        if not match or int(match[1]) < 11:
            found = f"Python 3.{int(match[1])}" if match else "no shared Python library"
            raise DeployError(f"pgvec needs Python 3.11 or later in the server, and {plpython} uses {found}")
        return f"3.{int(match[1])}"

    def python(self) -> str | None:
        """Finds an interpreter of the server's Python version, if there is one."""
        folders = [str(self.bindir), "/usr/bin", *os.get_exec_path()]
        return shutil.which(f"python{self.python_version()}", path=os.pathsep.join(folders))

    def linker(self) -> str:
        """Finds a linker for the kernels: a conda environment's own, or else the system's."""
        found = next(self.bindir.glob("*-conda-*-ld"), None) or shutil.which("ld")
        if not found:
            raise DeployError("pgvec needs the linker `ld`, which is not on PATH. Install the package binutils")
        return str(found)

    def has_own(self, package: str) -> bool:
        """Whether the installation is a conda environment whose Python already has `package`."""
        return any((self.bindir.parent / "conda-meta").glob(f"{package}-[0-9]*.json"))


def fetch(version: int = DEFAULT_VERSION, *, pgvector: bool = False, report: Report = silent) -> Installation:
    """Returns PostgreSQL with PL/Python and a linker from conda-forge, which is downloaded on first use.

    Each copy of pgvec_py gets an installation of its own, since its code is installed there. The files are hard links.
    """
    specs = [f"postgresql-plpython {version}.*", f"python {EMBEDDED_PYTHON}.*", "numpy >=2"]
    specs += ["pgvector"] if pgvector else []
    prefix = host.cache_home() / f"postgresql-{version}-{host.short_hash((PACKAGE, specs))}"
    with host.locked(prefix), host.public_umask():
        if not (prefix / ".complete").exists():
            report(f"Fetching PostgreSQL {version}")
            try:
                asyncio.run(_download(specs, prefix))
            except Exception as error:  # rattler's errors share no narrower base
                raise DeployError(f"cannot fetch PostgreSQL {version} from conda-forge: {error}") from error
            # The packages' bytecode is stale once unpacked. The server cannot renew it, and would compile at
            # each import.
            library = prefix / "lib" / f"python{EMBEDDED_PYTHON}"
            unused = r"/(tests?|idlelib|tkinter|f2py|turtledemo)/"
            host.run(prefix / "bin" / library.name, "-I", "-m", "compileall", "-q", "-j0", "-x", unused, library)
            (prefix / ".complete").touch()
    return Installation.at(prefix / "bin" / "pg_config")


async def _download(specs: list[str], prefix: Path) -> None:
    import rattler

    # Not rattler's usual cache: hard links share their modes, and files there may be closed to the server's account.
    cache = host.cache_home() / "downloads"
    linker = f"ld_impl_linux-{platform.machine().removeprefix('x86_')}"  # conda calls x86-64 "linux-64"
    records = await rattler.solve(
        ["conda-forge"],
        [*specs, linker],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)
