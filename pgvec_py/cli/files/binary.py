"""npy, fvecs and Parquet files."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgvec_py.cli.files.source import BATCH_BYTES, BATCH_ROWS, BadFile, Batch, Source, column_names

ARROW_TYPES = {
    **dict.fromkeys(("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"), "bigint"),
    **dict.fromkeys(("uint64", "decimal32", "decimal64", "decimal128", "decimal256"), "numeric"),
    **dict.fromkeys(("halffloat", "float"), "real"),
    **dict.fromkeys(("string", "large_string", "string_view", "null"), "text"),
    **dict.fromkeys(("binary", "large_binary", "binary_view", "fixed_size_binary"), "bytea"),
    **dict.fromkeys(("date32", "date64"), "date"),
    **dict.fromkeys(("time32", "time64"), "time"),
    "double": "double precision",
    "bool": "boolean",
    "duration": "interval",
    "timestamp": "timestamp",
    "extension<arrow.uuid>": "uuid",
}


class Npy(Source):
    """A matrix with a vector in each row. Rows count from 0, as in NumPy."""

    def survey(self) -> None:
        if self.options.embed:
            raise BadFile(f"{self.path.name} holds only numbers, so there is no text to embed")
        self.matrix = self.map()
        self.rows = len(self.matrix)

    def map(self) -> NDArray[Any]:
        try:
            matrix = np.lib.format.open_memmap(self.path, mode="r")
        except ValueError as error:
            raise BadFile(f"{self.path.name} is not a whole npy file of numbers: {error}") from None
        if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
            raise BadFile(
                f"{self.path.name} holds {matrix.dtype} in the shape {matrix.shape}:"
                " expected a matrix of real numbers, with a vector in each row"
            )
        return np.asarray(matrix)

    def batches(self, types: Mapping[str, str]) -> Iterator[Batch]:
        step = BATCH_BYTES // (4 * self.matrix.shape[1] + 64) + 1
        for start in range(0, self.rows, step):
            places = range(start, min(start + step, self.rows))
            yield Batch(places, self.checked(places, self.matrix[start : start + step]), {})


class Fvecs(Npy):
    """Each vector is its length as an int32, then its float32 values, all little-endian."""

    def map(self) -> NDArray[Any]:
        words = np.memmap(self.path, "<i4", "r", shape=(size // 4,)) if (size := self.path.stat().st_size) > 3 else [0]
        width = int(words[0]) + 1
        if not 1 < width <= len(words):
            raise self.fault(0, f"the length is given as {width - 1}, in a file of {size} bytes: is this fvecs?")
        rows = np.asarray(words)[: len(words) // width * width].reshape(-1, width)
        if len(wrong := np.flatnonzero(rows[:, 0] != width - 1)):
            raise self.fault(wrong[0], f"the vector has {rows[wrong[0], 0]} numbers, and earlier ones have {width - 1}")
        if size != rows.nbytes:
            raise self.fault(len(rows), "the file ends in the middle of the vector")
        return rows[:, 1:].view("<f4")


class Parquet(Source):
    """Rows count from 0, as in Arrow and pandas."""

    def survey(self) -> None:
        try:
            import pyarrow.parquet
        except ImportError:
            raise BadFile("reading Parquet needs pyarrow: install pgvec with its extra [parquet]") from None
        with self.reading():
            self.file = pyarrow.parquet.ParquetFile(self.path, pre_buffer=False, buffer_size=BATCH_BYTES)
            self.names = column_names(self.file.schema_arrow.names)
        self.choose_vector_column(self.names)
        fields = zip(self.names, self.file.schema_arrow.types, strict=True)
        self.types = {name: _sql_type(kind) for name, kind in fields if name != self.vector_column}
        self.rows = self.file.metadata.num_rows

    @contextmanager
    def reading(self) -> Iterator[None]:
        import pyarrow

        try:
            yield
        except (pyarrow.ArrowException, ValueError) as error:
            raise BadFile(f"cannot read {self.path.name} as Parquet: {error}") from None

    def batches(self, types: Mapping[str, str]) -> Iterator[Batch]:
        start = 0
        with self.reading():
            for block in self.file.iter_batches(BATCH_ROWS):
                places = range(start, start := start + len(block))
                arrays = dict(zip(self.names, block.columns, strict=True))
                vectors = self.vectors(places, arrays.pop(self.vector_column)) if self.vector_column else None
                yield Batch(places, vectors, {name: _values(array, types[name]) for name, array in arrays.items()})

    def vectors(self, places: range, array: Any) -> Any:
        import pyarrow.compute

        if "list" in str(array.type) and pyarrow.types.is_floating(array.type.value_type) and not array.null_count:
            lengths, flat = pyarrow.compute.list_value_length(array).to_numpy(), array.flatten()
            if lengths.min() == lengths.max() and not flat.null_count:
                return self.checked(places, flat.to_numpy().reshape(len(array), lengths[0]))
        return [self.vector(place, value) for place, value in zip(places, array.to_pylist(), strict=True)]


def _sql_type(kind: Any) -> str:
    if hasattr(kind, "index_type"):  # a dictionary, as pandas writes categories
        return _sql_type(kind.value_type)
    if getattr(kind, "tz", None):
        return "timestamptz"
    return ARROW_TYPES.get(str(kind).replace("(", "[").partition("[")[0], "jsonb")


def _values(array: Any, sql_type: str) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_timestamp(array.type):  # neither Python nor PostgreSQL keeps nanoseconds
        array = array.cast(pyarrow.timestamp("us", array.type.tz), safe=False)
    values = array.to_pylist()
    if sql_type in ("json", "jsonb") and _sql_type(array.type) != "text":
        return [None if value is None else json.dumps(value, default=str) for value in values]
    return values
