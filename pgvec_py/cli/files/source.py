"""What every file format gives: named columns, and batches of checked vectors that know their place in the file."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from pgvec_py.core.names import MAX_NAME_BYTES
from pgvec_py.core.vectors import MAX_DIMS

VECTOR_NAMES = ("embedding", "embeddings", "vector", "vec", "emb")
BATCH_BYTES = 16 << 20
BATCH_ROWS = 4096


class BadFile(click.ClickException):
    """The message names the place and the cause."""


@dataclass
class Options:
    column: str | None = None
    embed: str | None = None  # the text to embed, in which case the file's vectors are not looked for
    encoding: str = "utf-8-sig"
    decimal_comma: bool = False


@dataclass
class Batch:
    places: Sequence[int]
    vectors: Any  # a matrix, or a list with None for NULL
    columns: dict[str, Sequence[Any]]

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(self.places[rows], self.vectors[rows], {name: cells[rows] for name, cells in self.columns.items()})


class Source(ABC):
    """Opening a source reads enough of the file to know its columns and their types."""

    unit = "row"  # what `Batch.places` counts

    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.options = path, options
        self.vector_column: str | None = None
        self.types: dict[str, str] = {}  # the SQL type that suits each of the other columns
        self.rows = 0
        self.dims: int | None = None
        self.notes: list[str] = []
        self.doubts: dict[str, str] = {}  # for a column that had to be text, the reason
        self.survey()

    @abstractmethod
    def survey(self) -> None:
        """Sets `vector_column`, `types` and `rows`."""

    @abstractmethod
    def batches(self, types: Mapping[str, str]) -> Iterator[Batch]:
        """`types` are those of the columns that the values are going into."""

    def fault(self, place: int, cause: object) -> BadFile:
        return BadFile(f"{self.path.name}, {self.unit} {place}: {cause}")

    def wanted_names(self) -> Sequence[str]:
        """The names of which the file must have one."""
        chosen = self.options.embed or self.options.column
        return [column_name(chosen)] if chosen else VECTOR_NAMES

    def choose_vector_column(self, names: Sequence[str]) -> None:
        found = [name for name in self.wanted_names() if name in names]
        if not found:
            raise self.no_vectors(names)
        if len(found) > 1:
            raise BadFile(f"{self.path.name} has the columns {' and '.join(found)}: choose one with --column")
        self.vector_column = None if self.options.embed else found[0]

    def no_vectors(self, names: Sequence[str]) -> BadFile:
        return BadFile(
            f"{self.path.name} has no column named {self.wanted_names()[0]}: it has {shorten(', '.join(names), 200)}."
            " Name the vectors' column with --column, or a text column with --embed"
        )

    def checked(self, places: Sequence[int], matrix: NDArray[Any]) -> NDArray[np.float32]:
        """`matrix` as float32, if its rows are finite and as long as the file's first vector."""
        self.dims = self.dims or matrix.shape[1]
        if not 1 <= matrix.shape[1] <= MAX_DIMS:
            raise self.fault(places[0], f"the vector has {matrix.shape[1]:,} numbers: expected 1 to {MAX_DIMS:,}")
        if matrix.shape[1] != self.dims:
            raise self.fault(places[0], f"the vector has {matrix.shape[1]} numbers, and earlier ones have {self.dims}")
        with np.errstate(over="ignore"):
            values = matrix.astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            row, position = np.argwhere(~np.isfinite(values))[0]
            raise self.fault(places[row], f"the vector holds {matrix[row, position]}: expected finite 32-bit numbers")
        return values

    def vector(self, place: int, value: object) -> NDArray[np.float32] | None:
        if value is None:
            return None
        try:
            return self.checked([place], parse_vector(value)[None])[0]
        except ValueError as error:
            raise self.fault(place, error) from None


def parse_vector(value: object) -> NDArray[np.float64]:
    """From a list of numbers, or from text as JSON, PostgreSQL or NumPy print one."""
    items = value
    if isinstance(value, str):
        text = value.strip()
        text = text[1:-1] if text[:1] + text[-1:] in ("[]", "{}", "()") else text
        items = text.split(",") if "," in text else text.replace(";", " ").split()
    if not isinstance(items, list):
        raise ValueError(f"expected a vector such as [0.1, 0.2], not {shorten(repr(value))}")
    try:
        if set(map(type, items)) <= {int, float, str}:
            return np.array(items, np.float64)
    except (ValueError, OverflowError):
        pass
    bad = next(item for item in items if not is_number(item))
    raise ValueError(f"the vector holds {shorten(repr(bad))}: expected numbers, as in [0.1, 0.2]")


def is_number(item: Any) -> bool:
    try:
        float(item)
    except (TypeError, ValueError, OverflowError):
        return False
    return not isinstance(item, bool)


def column_name(name: str) -> str:
    """In lower case and without spaces, so that SQL can name the column without quotes."""
    return re.sub(r"\s+", "_", name.strip().lower())


def column_names(names: Iterable[str]) -> list[str]:
    result = [column_name(name) or f"column_{number}" for number, name in enumerate(names, 1)]
    for name, count in Counter(result).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {shorten(name)}")
        if len(name.encode()) > MAX_NAME_BYTES:
            raise ValueError(f"the column name {shorten(name)} is longer than PostgreSQL's {MAX_NAME_BYTES} bytes")
    return result


def shorten(text: str, width: int = 60) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
