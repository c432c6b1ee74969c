"""Reads files of vectors, a batch at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pgvec_py.cli.files import compression
from pgvec_py.cli.files.binary import Fvecs, Npy, Npz
from pgvec_py.cli.files.delimited import Csv, Matrix, NoHeader
from pgvec_py.cli.files.json_rows import Json
from pgvec_py.cli.files.parquet import Parquet
from pgvec_py.cli.files.source import BadFile, Options, Source

FORMATS: dict[str, type[Source]] = {
    "npy": Npy,
    "npz": Npz,
    "fvecs": Fvecs,
    "parquet": Parquet,
    "csv": Csv,
    "matrix": Matrix,
    "json": Json,
    "jsonl": Json,
}
OTHER_SUFFIXES = {"tsv": "csv", "txt": "csv", "ndjson": "jsonl", "pq": "parquet"}


@contextmanager
def open_source(path: Path, options: Options, format: str | None = None) -> Iterator[Source]:
    """Surveys the file, and yields it ready to be read. Whatever had to be unpacked is removed afterwards."""
    format = format or _format(path)
    if not path.is_file():
        raise BadFile(f"{path} is not a regular file: it is read twice, so save it first")
    with TemporaryDirectory(prefix="pgvec-load-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        if compression.suffix(path) and not (format == "parquet" and _is_parquet(path)):
            path = compression.unpack(path, scratch)
        try:
            source = FORMATS[format](path, options, scratch) if path.stat().st_size else None
        except NoHeader:
            source = Matrix(path, options, scratch)
        if not source or not source.rows:
            raise BadFile(f"{path.name} has no rows")
        yield source


def _format(path: Path) -> str:
    name = path.name.lower().removesuffix(compression.suffix(path))
    suffix = "parquet" if name.endswith(".parquet.gzip") else Path(name).suffix.lstrip(".")
    format = OTHER_SUFFIXES.get(suffix, suffix)
    if format not in FORMATS:
        raise BadFile(f"cannot tell what {path.name} holds from its name: pass --format, one of {', '.join(FORMATS)}")
    return format


def _is_parquet(path: Path) -> bool:
    """Parquet is compressed inside, and pandas leaves it at that even under a name such as a.parquet.gz."""
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"
