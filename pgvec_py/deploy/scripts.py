"""Generates the control file and the install and upgrade scripts from `migrations/` and `sql/`."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypedDict

from pgvec_py import __version__
from pgvec_py.deploy import DeployError

PACKAGE = Path(__file__).resolve().parent.parent
SOURCES = PACKAGE if (PACKAGE / "migrations").is_dir() else PACKAGE.parent  # a wheel, or else a checkout


class Release(TypedDict):
    """What a released version stored, and so what every later version must open."""

    commit: str
    segment_format: int
    migrations: dict[str, str]  # as `migration_hashes` returned them


Releases = Mapping[str, Release]
RELEASES: Releases = json.loads(Path(__file__).with_name("releases.json").read_text())

CONTROL = """\
comment = 'Vector search: fast, and right by default'
default_version = '{version}'
schema = pgvec
requires = 'plpython3u'
relocatable = false
superuser = true
encoding = 'UTF8'
"""

GUARD = '\\echo Use "CREATE EXTENSION pgvec CASCADE" or "ALTER EXTENSION pgvec UPDATE" to run this file. \\quit\n'

# The folder comes from the backend's own pkglib_path, which no role can set. PL/Python passes arguments as
# globals, so the locals here start with an underscore, lest they hide one.
LOADER = """$python$
if "call" not in SD:
    import ctypes as _ctypes, sys as _sys
    _lib = (_ctypes.c_char * 1024).in_dll(_ctypes.CDLL(None), "pkglib_path").value
    _home = _lib.decode(_sys.getfilesystemencoding(), "surrogateescape") + "/pgvec/{version}"
    if _sys.path[:1] != [_home]:
        _sys.path.insert(0, _home)
    if getattr(_sys.modules.get("pgvec_py"), "__version__", "{version}") != "{version}":  # the extension was updated
        for _name in [_name for _name in _sys.modules if _name.partition(".")[0] == "pgvec_py"]:
            del _sys.modules[_name]
    from pgvec_py.server import entry as _entry
    SD["call"] = _entry("{name}")
return SD["call"]({arguments})
$python$"""

BODY = re.compile(r"\$python\$(.*?)\$python\$", re.DOTALL)
CALL = re.compile(r"\s*(\w+(?:\.\w+)+)\((.*)\)\s*", re.DOTALL)


def expand(script: str, version: str) -> str:
    """Replaces each body `$python$ module.function(arguments) $python$` by one that loads and calls the function."""

    def loader(body: re.Match[str]) -> str:
        call = CALL.fullmatch(body[1])
        if not call:
            raise DeployError(f"a $python$ body must be one call, module.function(...), not {body[1].strip()!r}")
        return LOADER.format(version=version, name=call[1], arguments=call[2])

    return BODY.sub(loader, script)


def migration_hashes(sources: Path = SOURCES) -> dict[str, str]:
    """The SHA-256 of each migration, in the order in which they run."""
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in _files(sources / "migrations")}


def script(migrations: Iterable[str], version: str = __version__, sources: Path = SOURCES) -> str:
    """The named migrations, then every function's current definition."""
    paths = [sources / "migrations" / name for name in migrations] + _files(sources / "sql")
    parts = (f"-- {path.parent.name}/{path.name}\n{expand(path.read_text('utf-8'), version)}" for path in paths)
    return "\n".join([GUARD, *parts])


def extension_files(
    version: str = __version__, sources: Path = SOURCES, releases: Releases = RELEASES
) -> dict[str, str]:
    """The text of each file for the server's `extension` folder, by name. Every release upgrades in one step."""
    migrations = migration_hashes(sources)
    files = {f"pgvec--{version}.sql": script(migrations, version, sources)}
    for release, record in releases.items():
        frozen = record["migrations"]
        for name, digest in frozen.items():
            if migrations.get(name) != digest:
                raise DeployError(f"migrations/{name} has changed since version {release}: add a new migration instead")
        added = [name for name in migrations if name not in frozen]
        if added and (release == version or added[0] < max(frozen, default="")):
            raise DeployError(f"migrations/{added[0]} needs a later version and a later number than release {release}")
        if release != version:
            files[f"pgvec--{release}--{version}.sql"] = script(added, version, sources)
    # Last, so that a server never offers a version whose script is not there yet.
    files["pgvec.control"] = CONTROL.format(version=version)
    return files


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.sql"))
