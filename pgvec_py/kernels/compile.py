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

from pgvec_py.kernels import target

SOURCE = Path(__file__).parent


def _sources(name: str, found: dict[str, str]) -> dict[str, str]:
    """The text of a module and of the kernel modules that it imports."""
    if name not in found:
        found[name] = (SOURCE / f"{name}.py").read_text()
        for imported in re.findall(r"^from pgvec_py\.kernels(?:\.| import )(\w+)", found[name], re.MULTILINE):
            _sources(imported, found)
    return found


def compile_module(
    name: str, level: tuple[str, str, str], *, linker: str | None, portable: bool = False, boundscheck: bool = False
) -> Path:
    """A cached folder with the module's manifest, and its shared library or, with no linker, its object file."""
    settings = {
        "NUMBA_CPU_NAME": level[0],
        "NUMBA_CPU_FEATURES": level[1],
        "NUMBA_BOUNDSCHECK": str(int(boundscheck)),
        "NUMBA_OPT": "0",  # emit optimises once, after linking
        "NUMBA_DISABLE_JIT": "0",
        "PGVEC_NEEDS": level[2],
        "PGVEC_INTRINSICS": "" if portable else level[2],
        # The small code model aborts inside a backend when llvmlite loads the object far from libc.
        "PGVEC_CODE_MODEL": "small" if linker else "large",
    }
    inputs = (settings, sorted(_sources(name, _sources("emit", {})).items()), version("numba"), version("llvmlite"))
    folder = user_cache_path("pgvec") / "kernels" / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            work = Path(scratch, name)
            work.mkdir()
            command = [sys.executable, "-m", "pgvec_py.kernels.emit", name, str(work)]
            subprocess.run(command, env=os.environ | settings, cwd=SOURCE.parents[1], check=True)
            if linker:
                link = [linker, "-shared", "-z", "noexecstack", "-o", f"{name}.so", f"{name}.o"]
                subprocess.run(link, cwd=work, check=True)
                (work / f"{name}.o").unlink()
            with suppress(OSError):  # another process got there first
                work.rename(folder)
    return folder


def for_this_machine(name: str) -> Path:
    """The folder of one module, for a process that is no backend."""
    portable, boundscheck = (os.environ.get(flag) == "1" for flag in ("PGVEC_PORTABLE", "NUMBA_BOUNDSCHECK"))
    level = target.choose(portable)
    return compile_module(name, level, linker=shutil.which("ld"), portable=portable, boundscheck=boundscheck)


def build_kernels(dest: Path, *, linker: str | None, portable: bool = False, boundscheck: bool = False) -> None:
    """Fills `dest` with what `runtime.library` loads."""
    paths = sorted(SOURCE.glob("*.py"), key=lambda path: -path.stat().st_size)
    names = [path.stem for path in paths if re.search(r"^@kernel$|\(Struct\):$", path.read_text(), re.MULTILINE)]
    level = target.choose(portable)
    dest.mkdir(parents=True, exist_ok=True)

    def install(name: str) -> None:
        for file in compile_module(name, level, linker=linker, portable=portable, boundscheck=boundscheck).iterdir():
            # A running backend may have the old file mapped, so it is replaced and never overwritten.
            shutil.copyfile(file, dest / f"{file.name}.new")
            (dest / f"{file.name}.new").replace(dest / file.name)
        (dest / f"{name}.{'o' if linker else 'so'}").unlink(missing_ok=True)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(install, names))
