"""Copies pgvec_py, its compiled kernels, NumPy and the extension's scripts into a PostgreSQL installation."""

import os
import sys
import tempfile
from pathlib import Path

from pgvec_py.deploy import DeployError, Report, host, scripts, silent
from pgvec_py.deploy.installation import Installation
from pgvec_py.native.kernels.protocol import LIBRARY

MADE_IN_PLACE = {"__pycache__", "compiled"}


def install(installation: Installation, report: Report = silent) -> None:
    """Makes `CREATE EXTENSION pgvec CASCADE` work. It is safe while the server runs, and quick if nothing changed."""
    python_version = installation.python_version()
    files = scripts.extension_files()
    home = installation.home
    linker = installation.linker()
    try:
        with host.locked(home), host.public_umask():
            needs = [] if installation.has_own("numpy") else ["numpy>=2"]
            _add_libraries(home, needs, python_version, report)
            changed = _mirror(scripts.PACKAGE, home / "pgvec_py")
            report("Installing the kernels (compiling them takes a minute or two, the first time)")
            _add_kernels(home / "pgvec_py" / "compiled", linker)
            host.publish(installation.pkglibdir / LIBRARY, (home / "pgvec_py" / "compiled" / "door.so").read_bytes())
            if python := installation.python():
                # The server cannot write here, so each connection would otherwise compile what it imports.
                # Python's own check misses an edit within the same second, hence -f.
                host.run(python, "-I", "-m", "compileall", "-q", *(["-f"] if changed else []), home / "pgvec_py")
                if needs:
                    host.run(python, "-I", "-m", "compileall", "-q", "-x", r"/numpy/(.*/)?tests/", home)
            for name, text in files.items():
                host.publish(installation.extension_dir / name, text.encode())
    except PermissionError as error:
        raise DeployError(
            f"cannot write {error.filename}: run the command as root, or as the owner of {installation.pkglibdir}"
        ) from error


def _add_kernels(dest: Path, linker: str) -> None:
    # Imported here, so that no other command waits for the compiler.
    from pgvec_py.kernels.toolchain.compile import build_kernels

    build_kernels(
        dest,
        linker=linker,
        portable=os.environ.get("PGVEC_PORTABLE") == "1",
        boundscheck=os.environ.get("NUMBA_BOUNDSCHECK") == "1",
    )


def _add_libraries(home: Path, requirements: list[str], python_version: str, report: Report) -> None:
    """Installs wheels built for the server's Python, whichever Python this process runs."""
    record = home / "libraries.txt"
    wanted = "\n".join([f"# Python {python_version}", *requirements, ""])
    if not requirements or (record.exists() and record.read_text() == wanted):
        return
    report(f"Fetching {' and '.join(requirements)} for the server's Python {python_version}")
    with tempfile.TemporaryDirectory() as staging:
        options = ["--target", staging, "--python-version", python_version, "--only-binary", ":all:", "--no-compile"]
        host.run(sys.executable, "-m", "pip", "install", "--quiet", *options, *requirements)
        for folder in Path(staging).iterdir():
            if folder.is_dir() and folder.name != "bin":
                _mirror(folder, home / folder.name)
    host.publish(record, wanted.encode())


def _mirror(source: Path, dest: Path) -> bool:
    """Makes `dest` hold the files of `source` and no others, and says whether that changed anything."""
    wanted = _listing(source)
    stale = _listing(dest) - wanted
    written = [host.publish(dest / name, (source / name).read_bytes()) for name in wanted]
    for name in stale:
        (dest / name).unlink()
    return any(written) or bool(stale)


def _listing(folder: Path) -> set[Path]:
    """Returns the relative paths of the files under `folder`, but for those that are made in place."""
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {name for name in names if MADE_IN_PLACE.isdisjoint(name.parts)}
