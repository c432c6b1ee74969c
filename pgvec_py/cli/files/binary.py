"""The files that NumPy saves, and fvecs."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgvec_py.cli.files.cells import for_column
from pgvec_py.cli.files.compression import unpacking
from pgvec_py.cli.files.source import BATCH_BYTES, BadFile, Batch, Source, column_names
from pgvec_py.cli.files.values import json_text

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
    """A matrix with a vector in each row, or an array of records. Rows count from 0, as in NumPy."""

    def survey(self) -> None:
        arrays = self.arrays()
        self.choose_vector_column(list(arrays))
        self.matrix = self.find_matrix(arrays)
        lengths = arrays[self.wanted_names()[0]] if self.matrix is None else self.matrix
        self.rows = len(np.atleast_1d(lengths))
        self.columns: dict[str, NDArray[Any]] = {}
        for name in self.other_names(arrays):
            if arrays[name].shape[:1] == (self.rows,):
                self.columns[name] = arrays[name]
            else:
                self.notes.append(f"The array {name} was skipped: it does not have a value for each row.")
        self.types = {name: self.sql_type(name, array) for name, array in self.columns.items()}

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Returns the file's arrays, by the names of the columns that they fill."""
        return self.fields(self.map(self.path, self.path.name))

    def fields(self, array: NDArray[Any]) -> dict[str, NDArray[Any]]:
        if array.dtype.names:
            return self.named({name: array[name] for name in array.dtype.names})
        self.refuse_embedding()
        return {self.wanted_names()[0]: array}

    def named(self, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        try:
            return dict(zip(column_names(arrays), arrays.values(), strict=True))
        except ValueError as error:
            raise BadFile(f"{self.path.name}: {error}") from None

    def map(self, path: Path, title: str) -> NDArray[Any]:
        try:
            return np.asarray(np.lib.format.open_memmap(path, mode="r"))
        except ValueError as error:
            if "Python objects" in str(error):
                raise BadFile(
                    f"{title} holds pickled Python objects, and reading those could run any code:"
                    " save numpy.stack(vectors) for vectors, and texts.astype(str) for texts"
                ) from None
            raise BadFile(f"{title} is not a whole npy file of numbers: {error}") from None

    def find_matrix(self, arrays: Mapping[str, NDArray[Any]]) -> NDArray[Any] | None:
        if not self.vector_column:
            return None
        matrix = np.column_stack([arrays[name] for name in self.spread]) if self.spread else arrays[self.vector_column]
        if matrix.ndim == 3 and matrix.shape[1] == 1:  # a model's batches of one, stacked
            matrix = matrix[:, 0]
        if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
            hint = ". For a single vector, save vector.reshape(1, -1)" if matrix.ndim == 1 else ""
            raise BadFile(
                f"{self.path.name} holds {matrix.dtype} in the shape {matrix.shape}:"
                f" expected a matrix of real numbers, with a vector in each row{hint}"
            )
        return matrix

    def sql_type(self, name: str, array: NDArray[Any]) -> str:
        kind = array.dtype.kind
        if kind not in SQL_TYPES:
            raise BadFile(f"{self.path.name} holds {array.dtype} in {name}, which no column can take")
        return "jsonb" if array.ndim > 1 else SQL_TYPES.get(f"{kind}{array.itemsize}", SQL_TYPES[kind])

    def batches(self, types: Mapping[str, str]) -> Iterator[Batch]:
        arrays = [*self.columns.values(), *([] if self.matrix is None else [self.matrix])]
        step = BATCH_BYTES // (sum(max(4 * array[:1].size, array[:1].nbytes) for array in arrays) + 64) + 1
        for start in range(0, self.rows, step):
            rows = slice(start, start + step)
            places = range(self.rows)[rows]
            vectors = None if self.matrix is None else self.checked(places, self.matrix[rows])
            columns = {name: _values(self.columns[name][rows], kind) for name, kind in types.items()}
            yield Batch(places, vectors, columns)


class Npz(Npy):
    """Several arrays: one holds the vectors, and those of the same length become columns."""

    def arrays(self) -> dict[str, NDArray[Any]]:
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
    """Each vector is its length as an int32, then its float32 values, all little-endian."""

    def map(self, path: Path, title: str) -> NDArray[Any]:
        size = path.stat().st_size
        words = np.memmap(path, "<i4", "r", shape=(size // 4,)) if size > 3 else [0]
        width = int(words[0]) + 1
        if not 1 < width <= len(words):
            raise self.fault(0, f"the length is given as {width - 1}, in a file of {size} bytes: is this fvecs?")
        rows = np.asarray(words)[: len(words) // width * width].reshape(-1, width)
        if len(wrong := np.flatnonzero(rows[:, 0] != width - 1)):
            raise self.fault(wrong[0], f"the vector has {rows[wrong[0], 0]} numbers, and earlier ones have {width - 1}")
        if size != rows.nbytes:
            raise self.fault(len(rows), "the file ends in the middle of the vector")
        return rows[:, 1:].view("<f4")


def _values(array: NDArray[Any], sql_type: str) -> list[Any]:
    if array.dtype.kind in "Mm":  # finer units would come out as bare integers
        array = array.astype(f"{array.dtype.kind}8[us]")
    if array.ndim > 1:
        return [json_text(value) for value in array.tolist()]
    return for_column(array.tolist(), sql_type)
