"""Reads files of vectors, a batch at a time."""

from pathlib import Path

from pgvec_py.cli.files.binary import Fvecs, Npy, Parquet
from pgvec_py.cli.files.source import BadFile, Options, Source
from pgvec_py.cli.files.text import Csv, JsonLines

FORMATS: dict[str, type[Source]] = {"npy": Npy, "fvecs": Fvecs, "parquet": Parquet, "csv": Csv, "jsonl": JsonLines}
OTHER_SUFFIXES = {"tsv": "csv", "txt": "csv", "ndjson": "jsonl", "json": "jsonl", "pq": "parquet"}


def open_source(path: Path, options: Options, format: str | None = None) -> Source:
    suffix = path.suffix.lower().lstrip(".")
    format = format or OTHER_SUFFIXES.get(suffix, suffix)
    if format not in FORMATS:
        raise BadFile(f"cannot tell what {path.name} holds from its name: pass --format, one of {', '.join(FORMATS)}")
    if not path.is_file():
        raise BadFile(f"{path} is not a regular file: it is read twice, so save it first")
    source = FORMATS[format](path, options) if path.stat().st_size else None
    if not source or not source.rows:
        raise BadFile(f"{path.name} has no rows")
    return source
