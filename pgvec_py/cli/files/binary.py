"""Reads the files that NumPy saves, and fvecs."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from pgvec_py.cli.files.cells import for_column
from pgvec_py.cli.files.compression import unpacking
from pgvec_py.cli.files.source import BATCH_BYTES, BadFile, Batch, Source, Vectors, column_names
from pgvec_py.cli.files.values import json_text

ROW_OVERHEAD = 64  # bytes added for each row, which bounds the rows in a batch of very short ones

# By a dtype's kind, or its kind and size.
SQL_TYPES = {
    "b": "boolean",
    "i": "bigint",
    "u": "bigint",
    "u8": "numeric",
    "f": "real",
    "f8": "double precision",
    "U": "text",
    "S": "bytea",
    "M": "timestamp",
    "m": "interval",
}


class Npy(Source):
    """Reads a matrix with a vector in each row, or an array of records. Rows count from 0, as in NumPy."""

    def survey(self) -> None:
        arrays = self.arrays()
        self.choose_vector_column(list(arrays))
        self.matrix = self.find_matrix(arrays)
        lengths = arrays[self.wanted_names()[0]] if self.matrix is None else self.matrix
        self.rows = len(np.atleast_1d(lengths))
        self.columns: dict[str, NDArray[np.generic]] = {}
        for name in self.other_names(arrays):
            if arrays[name].shape[:1] == (self.rows,):
                self.columns[name] = arrays[name]
            else:
                self.notes.append(f"The array {name} was skipped: it does not have a value for each row.")
        self.types = {name: self.sql_type(name, array) for name, array in self.columns.items()}

    def arrays(self) -> dict[str, NDArray[np.generic]]:
        """Returns the file's arrays, by the names of the columns that they fill."""
        return self.fields(self.map(self.path, self.path.name))

    def fields(self, array: NDArray[np.generic]) -> dict[str, NDArray[np.generic]]:
        """Returns an array of records field by field, and any other array as the vectors."""
        if array.dtype.names:
            records = cast(NDArray[np.void], array)
            return self.named({name: records[name] for name in array.dtype.names})
        self.refuse_embedding()
        return {self.wanted_names()[0]: array}

    def named(self, arrays: Mapping[str, NDArray[np.generic]]) -> dict[str, NDArray[np.generic]]:
        """Returns the arrays under the names that their columns get."""
        try:
            return dict(zip(column_names(arrays), arrays.values(), strict=True))
        except ValueError as error:
            raise BadFile(f"{self.path.name}: {error}") from None

    def map(self, path: Path, title: str) -> NDArray[np.generic]:
        """Maps a file into memory as one array. `title` names it in errors."""
        try:
            return np.asarray(np.lib.format.open_memmap(path, mode="r"))
        except ValueError as error:
            if "Python objects" in str(error):
                raise BadFile(
                    f"{title} holds pickled Python objects, and reading those could run any code:"
                    " save numpy.stack(vectors) for vectors, and texts.astype(str) for texts"
                ) from None
            raise BadFile(f"{title} is not a whole npy file of numbers: {error}") from None

    def find_matrix(self, arrays: Mapping[str, NDArray[np.generic]]) -> NDArray[np.generic] | None:
        """Returns the vectors as one matrix, or None if they are to be made by embedding."""
        if not self.vector_column:
            return None
        matrix = (
            np.column_stack([arrays[name] for name in self.element_columns])
            if self.element_columns
            else arrays[self.vector_column]
        )
        if matrix.ndim == 3 and matrix.shape[1] == 1:  # a model's batches of one, stacked
            matrix = matrix[:, 0]
        if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
            hint = ". For a single vector, save vector.reshape(1, -1)" if matrix.ndim == 1 else ""
            raise BadFile(
                f"{self.path.name} holds {matrix.dtype} in the shape {matrix.shape}:"
                f" expected a matrix of real numbers, with a vector in each row{hint}"
            )
        return matrix

    def sql_type(self, name: str, array: NDArray[np.generic]) -> str:
        kind = array.dtype.kind
        if kind not in SQL_TYPES:
            raise BadFile(f"{self.path.name} holds {array.dtype} in {name}, which no column can take")
        return "jsonb" if array.ndim > 1 else SQL_TYPES.get(f"{kind}{array.itemsize}", SQL_TYPES[kind])

    def batches(self, types: Mapping[str, str]) -> Iterator[Batch]:
        arrays = [*self.columns.values(), *([] if self.matrix is None else [self.matrix])]
        row_bytes = sum(max(4 * array[:1].size, array[:1].nbytes) for array in arrays)  # at least as float32
        step = BATCH_BYTES // (row_bytes + ROW_OVERHEAD) + 1
        for start in range(0, self.rows, step):
            rows = slice(start, start + step)
            places = range(self.rows)[rows]
            vectors: Vectors = [] if self.matrix is None else self.checked(places, self.matrix[rows])
            columns = {name: _values(self.columns[name][rows], kind) for name, kind in types.items()}
            yield Batch(places, vectors, columns)


class Npz(Npy):
    """Reads several arrays: one holds the vectors, and those of the same length become columns."""

    def arrays(self) -> dict[str, NDArray[np.generic]]:
        found = {}
        with unpacking(self.path), zipfile.ZipFile(self.path) as archive:
            for member in archive.namelist():
                name = member.removesuffix(".npy")
                found[name] = self.map(Path(archive.extract(member, self.scratch)), f"{name} in {self.path.name}")
        arrays = self.named(found)
        if len(arrays) == 1 and not self.options.embed:
            return self.fields(*arrays.values())
        matrices = [name for name, array in arrays.items() if array.ndim > 1]
        if len(matrices) == 1 and not self.options.embed and arrays.keys().isdisjoint(self.wanted_names()):
            arrays[self.wanted_names()[0]] = arrays.pop(matrices[0])
        return arrays

    def numbered(self, names: Sequence[str]) -> dict[int, str]:
        """The names arr_0, arr_1 and so on are those of separate arrays, not of a vector's numbers."""
        return {}


class Fvecs(Npy):
    """Reads vectors that are each a length as an int32 and then float32 values, all little-endian."""

    def map(self, path: Path, title: str) -> NDArray[np.generic]:
        size = path.stat().st_size
        words = np.memmap(path, "<i4", "r", shape=(size // 4,)) if size > 3 else [0]
        width = int(words[0]) + 1
        if not 1 < width <= len(words):
            raise self.fault(0, f"the length is given as {width - 1}, in a file of {size} bytes: is this fvecs?")
        rows = np.asarray(words)[: len(words) // width * width].reshape(-1, width)
        wrong = np.flatnonzero(rows[:, 0] != width - 1)
        if len(wrong):
            raise self.fault(wrong[0], f"the vector has {rows[wrong[0], 0]} numbers, and earlier ones have {width - 1}")
        if size != rows.nbytes:
            raise self.fault(len(rows), "the file ends in the middle of the vector")
        return rows[:, 1:].view("<f4")


def _values(array: NDArray[np.generic], sql_type: str) -> list[object]:
    """Returns an array's values as Python objects for a column of `sql_type`."""
    if array.dtype.kind in "Mm":  # finer units would come out as bare integers
        array = array.astype(f"{array.dtype.kind}8[us]")
    if array.ndim > 1:
        return [json_text(value) for value in array.tolist()]
    return for_column(array.tolist(), sql_type)
