"""Compiles every kernel module, reusing results while source, libraries and processor stay the same."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from pgvec_py.kernels.toolchain import target
from pgvec_py.native.kernels.protocol import ALIASES

PACKAGE = Path(__file__).parents[2]
CONSTANTS = PACKAGE / "core" / "constants.py"  # the only module outside `kernels` folders that kernels may import
# A library is named after its file, so no two files in `kernels` folders may share a name.
SOURCES = {path.stem: path for path in PACKAGE.glob("**/kernels/**/*.py") if path.stem != "__init__"}
DOOR = "door"  # the one that PostgreSQL itself loads


def _dotted_name(path: Path) -> str:
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


def _sources(name: str, found: dict[str, str]) -> dict[str, str]:
    """Collects the text of a module and of the kernel modules that it imports."""
    if name not in found:
        found[name] = SOURCES[name].read_text()
        for module, first in re.findall(r"^from (pgvec_py\S*\.kernels\S*) import (\w*)", found[name], re.MULTILINE):
            stem = module.rpartition(".")[2]
            _sources(stem if stem in SOURCES else first, found)
    return found


def compile_module(
    name: str, level: tuple[str, str, str], *, linker: str | None, portable: bool = False, boundscheck: bool = False
) -> Path:
    """Returns a cached folder with the module's manifest and shared library or, with no linker, object file."""
    settings = {
        "NUMBA_CPU_NAME": level[0],
        "NUMBA_CPU_FEATURES": level[1],
        "NUMBA_BOUNDSCHECK": str(int(boundscheck)),
        "NUMBA_OPT": "0",  # emit optimises once, after linking
        "NUMBA_DISABLE_JIT": "0",
        "PGVEC_NEEDS": level[2],
        "PGVEC_INTRINSICS": "" if portable else level[2],
        # The small code model aborts when llvmlite loads the object far from libc.
        "PGVEC_CODE_MODEL": "small" if linker else "large",
    }
    sources = sorted(_sources(name, _sources("emit", {})).items())
    inputs = (settings, sources, CONSTANTS.read_text(), version("numba"), version("llvmlite"))
    folder = user_cache_path("pgvec") / "kernels" / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            work = Path(scratch, name)
            work.mkdir()
            command = [sys.executable, "-m", _dotted_name(SOURCES["emit"]), _dotted_name(SOURCES[name]), str(work)]
            subprocess.run(command, env=os.environ | settings, cwd=PACKAGE.parent, check=True)
            if linker:
                link = [linker, "-shared", "-z", "noexecstack", "-o", f"{name}.so", f"{name}.o"]
                if name == DOOR:
                    link += [f"--defsym={alias}=pgvec_{DOOR}_{kernel}" for alias, kernel in ALIASES.items()]
                subprocess.run(link, cwd=work, check=True)
                (work / f"{name}.o").unlink()
            with suppress(OSError):  # another process got there first
                work.rename(folder)
    return folder


def for_this_machine(name: str) -> Path:
    """Returns the folder of one module, for a process that is no backend. It needs no linker."""
    portable, boundscheck = (os.environ.get(flag) == "1" for flag in ("PGVEC_PORTABLE", "NUMBA_BOUNDSCHECK"))
    level = target.choose(portable)
    return compile_module(name, level, linker=shutil.which("ld"), portable=portable, boundscheck=boundscheck)


def build_kernels(dest: Path, *, linker: str, portable: bool = False, boundscheck: bool = False) -> None:
    """Fills `dest` with what `runtime.library` loads."""
    paths = sorted(SOURCES.values(), key=lambda path: -path.stat().st_size)
    names = [path.stem for path in paths if re.search(r"^@kernel$|\(Struct\):$", path.read_text(), re.MULTILINE)]
    level = target.choose(portable)
    dest.mkdir(parents=True, exist_ok=True)

    def install(name: str) -> None:
        for file in compile_module(name, level, linker=linker, portable=portable, boundscheck=boundscheck).iterdir():
            # A running backend may have the old file mapped, so it is replaced and never overwritten.
            shutil.copyfile(file, dest / f"{file.name}.new")
            (dest / f"{file.name}.new").replace(dest / file.name)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(install, names))
