"""Unpacks a file that is compressed in one of the ways that pandas and NumPy choose by its name."""

import bz2
import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol, TypeVar

from pgvec_py.cli.files.source import BadFile

Member = TypeVar("Member")
# zipfile raises RuntimeError for a password or an unknown method.
FAULTS = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    """Names the file in the error of whichever library fails to unpack it."""
    try:
        yield
    except FAULTS as error:
        raise BadFile(f"cannot unpack {path.name}: {error}") from None


class Readable(Protocol):
    """An open file of any of the libraries, which gives its unpacked bytes."""

    def read(self, size: int = ..., /) -> bytes: ...


def _only(path: Path, members: Sequence[Member]) -> Member:
    if len(members) != 1:
        raise BadFile(f"{path.name} holds {len(members)} files: unpack it, and load one of them")
    return members[0]


@contextmanager
def _open_zip(path: Path) -> Iterator[Readable]:
    with zipfile.ZipFile(path) as archive:
        # macOS adds a folder of its own to each archive that it makes.
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        with archive.open(_only(path, names)) as file:
            yield file


@contextmanager
def _open_tar(path: Path) -> Iterator[Readable]:
    with tarfile.open(path) as archive:
        file = archive.extractfile(_only(path, [member for member in archive if member.isfile()]))
        assert file is not None  # only a member that is no file has no content
        yield file


def _open_zstandard(path: Path) -> AbstractContextManager[Readable]:
    try:
        import pyarrow
    except ImportError:
        raise BadFile("reading Zstandard needs pyarrow: install pgvec with its extra [parquet]") from None
    stream: AbstractContextManager[Readable] = pyarrow.input_stream(str(path), compression="zstd")
    return stream


# The first suffix that fits counts.
OPENERS: dict[str, Callable[[Path], AbstractContextManager[Readable]]] = {
    **dict.fromkeys((".tar", ".tar.gz", ".tar.bz2", ".tar.xz"), _open_tar),
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
    ".zst": _open_zstandard,
}


def suffix(path: Path) -> str:
    """Returns the end of the file's name that says how it is compressed, which may be empty."""
    return next((ending for ending in OPENERS if path.name.lower().endswith(ending)), "")


def unpack(path: Path, folder: Path) -> Path:
    """Writes the file's content into `folder`, under the same name so that messages name the file that was given."""
    target = folder / path.name
    with unpacking(path), OPENERS[suffix(path)](path) as packed, target.open("wb") as file:
        shutil.copyfileobj(packed, file)
    return target
