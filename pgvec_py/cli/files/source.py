"""Defines what every file format gives: named columns, and batches of checked vectors with their place in the file."""

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

from pgvec_py.cli.files.values import is_missing, is_number, parse_vector, shorten
from pgvec_py.core.names import MAX_NAME_BYTES
from pgvec_py.core.vectors import MAX_DIMS

VECTOR_NAMES = ("embedding", "embeddings", "vector", "vec", "emb")
# Larger batches take fewer COPY statements, and more memory.
BATCH_BYTES = 16 << 20
BATCH_ROWS = 4096
NUMBERED = re.compile(r"([a-z_]*)([0-9]{1,5})")

Vector = NDArray[np.float64] | None
Vectors = NDArray[np.float32] | list[NDArray[np.float32] | None]


class BadFile(click.ClickException):
    """Reports a fault in a file, with a message that names the place and the cause."""


@dataclass
class Options:
    """Holds what the user has said about how to read a file."""

    column: str | None = None
    embed: str | None = None  # the text to embed, in which case the file's vectors are not looked for
    encoding: str = "utf-8-sig"
    decimal_comma: bool = False


@dataclass
class Batch:
    """Holds some rows of a file, with the line or row number of each in `places`."""

    places: Sequence[int]
    vectors: Vectors  # a matrix, or a list with None for NULL; empty where they have yet to be embedded
    columns: Mapping[str, Sequence[object]]

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(self.places[rows], self.vectors[rows], {name: cells[rows] for name, cells in self.columns.items()})


class Source(ABC):
    """The base of each file format. Opening one reads enough of the file to know its columns and their types."""

    unit = "row"  # what `Batch.places` counts

    def __init__(self, path: Path, options: Options, scratch: Path) -> None:
        self.path = path
        self.options = options
        self.scratch = scratch  # a folder that lasts as long as the source is open
        self.vector_column: str | None = None
        self.element_columns: list[str] = []  # the columns of a vector that has one for each number
        self.row_labels: set[str] = set()  # the columns that hold a data frame's unnamed index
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
        """Yields the file's rows, with their values prepared for columns of these SQL `types`."""

    def use_as_key(self, name: str) -> None:
        """Gives the column a type in which distinct ids stay distinct, and which is never a float."""
        if self.types[name] in ("real", "double precision"):
            self.types[name] = "bigint" if self.is_whole(name) else "numeric"

    def is_whole(self, name: str) -> bool:
        """Says whether a column of floats holds only numbers that a bigint can."""
        columns = (batch.columns[name] for batch in self.batches(self.types))
        return all(fits_bigint(value) for values in columns for value in values if value is not None)

    def fault(self, place: int, cause: object) -> BadFile:
        return BadFile(f"{self.path.name}, {self.unit} {place}: {cause}")

    def wanted_names(self) -> Sequence[str]:
        """Returns the column names of which the file must have one."""
        chosen = self.options.embed or self.options.column
        return [column_name(chosen)] if chosen else VECTOR_NAMES

    def choose_vector_column(self, names: Sequence[str]) -> None:
        """Finds the vectors among the columns: in the one with a wanted name, or else in numbered ones."""
        found = [name for name in self.wanted_names() if name in names]
        if len(found) > 1:
            raise BadFile(f"{self.path.name} has the columns {' and '.join(found)}: choose one with --column")
        if found:
            self.vector_column = None if self.options.embed else found[0]
            return
        family = self.numbered(names)
        if not family:
            raise self.no_vectors(names)
        self.vector_column = self.wanted_names()[0]
        self.element_columns = list(family.values())
        first = self.element_columns[0]
        last = self.element_columns[-1]
        if gaps := set(range(1, max(family))) - set(family):
            raise BadFile(f"{self.path.name}: of the vector's columns up to {last}, number {min(gaps)} is missing")
        self.notes.append(f"The vector is read from the columns {first} to {last}.")

    def numbered(self, names: Sequence[str]) -> dict[int, str]:
        """Returns the largest family of names such as e0, e1, e2, by their numbers and in that order."""
        if self.options.embed:
            return {}
        families: dict[str, dict[int, str]] = defaultdict(dict)
        for name in names:
            match = NUMBERED.fullmatch(name)
            if match and (not self.options.column or match[1].rstrip("_") == column_name(self.options.column)):
                families[match[1]][int(match[2])] = name
        stem = max(families, key=lambda stem: len(families[stem]), default="")
        family = dict(sorted(families[stem].items()))
        # Bare numbers are names only where they just count: anything else is a row of data.
        is_data = not stem and (
            len(list(filter(is_number, names))) > len(family) or max(family, default=0) > len(family)
        )
        return {} if len(family) < 2 or is_data else family

    def other_names(self, names: Iterable[str]) -> list[str]:
        """Returns those of `names` that are no part of the vector."""
        taken = {self.vector_column, *self.element_columns}
        return [name for name in names if name not in taken]

    def refuse_embedding(self) -> None:
        """Stops --embed on a file that holds only vectors."""
        if self.options.embed:
            raise BadFile(f"{self.path.name} holds only numbers, so there is no text to embed")

    def no_vectors(self, names: Sequence[str]) -> BadFile:
        return BadFile(
            f"{self.path.name} has no column named {self.wanted_names()[0]}: it has {shorten(', '.join(names), 200)}."
            " Name the vectors' column with --column, or a text column with --embed"
        )

    def check_length(self, place: int, length: int) -> None:
        """Refuses a vector that is empty, too long, or not as long as the file's first."""
        self.dims = self.dims or length
        if not 1 <= length <= MAX_DIMS:
            raise self.fault(place, f"the vector has {length:,} numbers: expected 1 to {MAX_DIMS:,}")
        if length != self.dims:
            raise self.fault(place, f"the vector has {length} numbers, and earlier ones have {self.dims}")

    def checked(self, places: Sequence[int], matrix: NDArray[np.generic]) -> NDArray[np.float32]:
        """Returns `matrix` as float32, if its rows are finite and as long as the file's first vector."""
        self.check_length(places[0], matrix.shape[1])
        with np.errstate(over="ignore"):
            values = matrix.astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            row, position = np.argwhere(~np.isfinite(values))[0]
            raise self.fault(places[row], f"the vector holds {matrix[row, position]}: expected finite 32-bit numbers")
        return values

    def vector(self, place: int, value: object) -> Vector:
        """Reads the vector in one cell, and checks its length. Its numbers are left for `stacked` to check."""
        try:
            numbers = parse_vector(value)
        except ValueError as error:
            raise self.fault(place, error) from None
        if numbers is not None:
            self.check_length(place, len(numbers))
        return numbers

    def vector_from_elements(self, place: int, cells: Sequence[object]) -> Vector:
        """Reads the vector in numbered columns. There is none where all of them are empty."""
        return None if all(map(is_missing, cells)) else self.vector(place, cells)

    def stacked(self, places: Sequence[int], vectors: list[Vector]) -> Vectors:
        """Checks the vectors' numbers all at once, and returns a matrix unless some row has no vector."""
        present = [row for row, vector in enumerate(vectors) if vector is not None]
        if not present:
            return [None] * len(vectors)
        matrix = self.checked([places[row] for row in present], np.array([vectors[row] for row in present]))
        if len(present) == len(vectors):
            return matrix
        rows = iter(matrix)
        return [None if vector is None else next(rows) for vector in vectors]


def fits_bigint(number: object) -> bool:
    """Says whether `number` is a float that a bigint holds exactly."""
    return isinstance(number, float | np.floating) and number.is_integer() and -(2**63) <= int(number) < 2**63


def column_name(name: str) -> str:
    """Returns `name` in lower case and without spaces, so that SQL can name the column without quotes."""
    return re.sub(r"\s+", "_", name.strip().lower())


def column_names(names: Iterable[str]) -> list[str]:
    """Returns a column's name for each of `names`, and refuses those that clash or are too long."""
    result = [column_name(name) or f"column_{number}" for number, name in enumerate(names, 1)]
    for name, count in Counter(result).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {shorten(name)}")
        if len(name.encode()) > MAX_NAME_BYTES:
            raise ValueError(f"the column name {shorten(name)} is longer than PostgreSQL's {MAX_NAME_BYTES} bytes")
    return result
