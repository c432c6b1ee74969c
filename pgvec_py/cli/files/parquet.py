"""Reads Parquet files. pyarrow is optional, so each function that needs it imports it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from pgvec_py.cli.files.cells import for_column
from pgvec_py.cli.files.source import (
    BATCH_BYTES,
    BATCH_ROWS,
    BadFile,
    Batch,
    Source,
    Vectors,
    column_name,
    column_names,
)
from pgvec_py.cli.files.values import json_text

if TYPE_CHECKING:
    from pyarrow import Array, DataType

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
UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
PERIOD = re.compile(r"period\[(.+)\]")


class Parquet(Source):
    """Reads a Parquet file. Rows count from 0, as in Arrow and pandas."""

    def survey(self) -> None:
        try:
            import pyarrow.parquet
        except ImportError:
            raise BadFile("reading Parquet needs pyarrow: install pgvec with its extra [parquet]") from None
        with self.reading():
            self.file = pyarrow.parquet.ParquetFile(self.path, pre_buffer=False, buffer_size=BATCH_BYTES)
            self.names = column_names(self.file.schema_arrow.names)
            self.rows = self.file.metadata.num_rows
            self.read_pandas_metadata(self.file.schema_arrow.pandas_metadata or {})
        self.choose_vector_column(self.names)
        kinds = dict(zip(self.names, self.file.schema_arrow.types, strict=True))
        self.types = dict.fromkeys(self.ranges, "bigint")
        for name in self.other_names(self.names):
            self.types[name] = "text" if name in self.periods else _sql_type(kinds[name])
        self.row_labels = set(filter(UNNAMED_INDEX.fullmatch, self.types))

    def read_pandas_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Notes what pandas stores indirectly: an evenly spaced index as a range, and a period as a count."""
        self.ranges: dict[str, range] = {}
        for index in metadata.get("index_columns", ()):
            if isinstance(index, dict) and index["kind"] == "range":
                labels = range(index["start"], index["stop"], index["step"])
                name = column_name("__index_level_0__" if index["name"] is None else str(index["name"]))
                says_something = index["name"] is not None or labels != range(self.rows)
                if says_something and len(labels) == self.rows and name not in self.names:
                    self.ranges[name] = labels
        self.periods: dict[str, str] = {}
        for column in metadata.get("columns", ()):
            if period := PERIOD.fullmatch(str(column.get("numpy_type"))):
                self.periods[column_name(column["field_name"])] = period[1]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Names the file in any error that pyarrow raises meanwhile."""
        import pyarrow

        try:
            yield
        except (pyarrow.ArrowException, ValueError) as error:
            raise BadFile(f"cannot read {self.path.name} as Parquet: {error}") from None

    def batches(self, types: Mapping[str, str]) -> Iterator[Batch]:
        start = 0
        with self.reading():
            for block in self.file.iter_batches(BATCH_ROWS):
                places = range(start, start + len(block))
                start = places.stop
                arrays = dict(zip(self.names, block.columns, strict=True))
                columns = {name: self.values(name, places, arrays, kind) for name, kind in types.items()}
                yield Batch(places, self.vectors(places, arrays), columns)

    def values(self, name: str, places: range, arrays: Mapping[str, "Array"], sql_type: str) -> Sequence[object]:
        if name in self.ranges:
            return list(self.ranges[name][places.start : places.stop])
        if name in self.periods:
            return _periods(name, _storage(arrays[name]).to_pylist(), self.periods[name])
        return _values(arrays[name], sql_type)

    def vectors(self, places: range, arrays: Mapping[str, "Array"]) -> Vectors:
        """Returns a block's vectors: all at once where they are regular, and else row by row."""
        import pyarrow.compute

        if self.element_columns:
            matrix = np.column_stack([arrays[name].to_numpy(zero_copy_only=False) for name in self.element_columns])
            if matrix.dtype.kind in "fiu" and not np.isnan(matrix).any():
                return self.checked(places, matrix)
            return self.stacked(places, list(map(self.vector_from_elements, places, matrix.tolist())))
        if not self.vector_column:
            return []
        array = _storage(arrays[self.vector_column])
        if _is_list_of_floats(array.type) and not array.null_count:
            lengths = pyarrow.compute.list_value_length(array).to_numpy()
            flat = array.flatten()
            if 0 < lengths.min() == lengths.max() and not flat.null_count:
                return self.checked(places, flat.to_numpy().reshape(len(array), lengths[0]))
        return self.stacked(places, list(map(self.vector, places, array.to_pylist())))


def _storage(array: "Array") -> "Array":
    """Returns the plain array beneath one of an extension type, such as a tensor."""
    return getattr(array, "storage", array)


def _is_list_of_floats(kind: "DataType") -> bool:
    import pyarrow

    return "list" in str(kind) and hasattr(kind, "value_type") and pyarrow.types.is_floating(kind.value_type)


def _periods(name: str, ordinals: list[int | None], unit: str) -> list[str | None]:
    try:
        import pandas
    except ImportError:
        raise BadFile(f"the column {name} holds pandas periods: install pandas to read them") from None
    return [None if ordinal is None else str(pandas.Period(ordinal=ordinal, freq=unit)) for ordinal in ordinals]


def _sql_type(kind: "DataType") -> str:
    if hasattr(kind, "index_type"):  # a dictionary, as pandas writes categories
        return _sql_type(kind.value_type)
    if getattr(kind, "tz", None):
        return "timestamptz"
    return ARROW_TYPES.get(str(kind).replace("(", "[").partition("[")[0], "jsonb")


def _values(array: "Array", sql_type: str) -> Sequence[object]:
    import pyarrow

    # Neither Python nor PostgreSQL keeps nanoseconds.
    if pyarrow.types.is_timestamp(array.type):
        array = array.cast(pyarrow.timestamp("us", array.type.tz), safe=False)
    elif pyarrow.types.is_duration(array.type):
        array = array.cast(pyarrow.duration("us"), safe=False)
    elif pyarrow.types.is_float16(array.type):
        array = array.cast(pyarrow.float32())
    elif _sql_type(array.type) == "jsonb":
        array = _storage(array)
    values = array.to_pylist()
    if sql_type in ("json", "jsonb") and _sql_type(array.type) != "text":
        return [None if value is None else json_text(value) for value in values]
    return for_column(values, sql_type)
