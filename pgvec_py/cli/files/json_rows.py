"""Reads JSON Lines, a JSON array, and the other layouts that pandas calls orients."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, cast

from pgvec_py.cli.files.json_stream import DECODER, READ_AHEAD, SKIMMER, BadJson, Stream
from pgvec_py.cli.files.source import BadFile, column_name, column_names
from pgvec_py.cli.files.text import Rows, TextFile
from pgvec_py.cli.files.values import Number, is_number, json_text

INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")
DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+")
NO_LABEL = object()

# A row's line, its label in the data frame's index, and the row as an object or an array.
RawRows = Iterator[tuple[int, object, object]]
Layout = Callable[[Stream], RawRows]


class Json(TextFile):
    """Reads JSON in any layout. A fault is placed by its line, or by its row from 0 where rows have no lines."""

    def survey(self) -> None:
        self.header: list[str] | None = None  # the names of the values in a row that is an array
        self.decoder = SKIMMER
        self.has_objects = False
        self.unnamed = False  # whether `header` is made up
        self.names = lru_cache(maxsize=64)(column_names)
        try:
            self.layout = self.find_layout()
            self.name_arrays()
        except BadJson as error:
            raise self.line_fault(error.line, error) from None
        super().survey()
        self.decoder = DECODER

    def stream(self) -> Stream:
        return Stream(self.pieces(READ_AHEAD, newline=None), self.decoder)

    def find_layout(self) -> Layout:
        """Returns the function that reads this file's rows, judging by how the file starts."""
        stream = self.stream()
        opening = stream.peek()
        if opening not in ("[", "{"):
            return _lines
        layout = _array_layout(stream) if opening == "[" else self.object_layout(stream)
        if layout is _columns or (layout is not _lines and self.is_one_line()):
            self.unit = "row"
        return layout

    def is_one_line(self) -> bool:
        pieces = self.pieces(READ_AHEAD, newline=None)
        first = next(pieces, "")
        second = next(pieces, "")
        return not first.endswith("\n") or not second.strip()

    def object_layout(self, stream: Stream) -> Layout:
        """Tells the layouts apart by the first object's keys, and the first character of what each key holds."""
        shape = {}
        for key in stream.members():
            shape[key] = stream.peek()
            stream.skip()
        if stream.peek():
            return _lines
        if shape == {"schema": "{", "data": "["}:
            self.row_labels = {"index"}
            return _data
        if shape.get("data") == "[" and shape.keys() - {"name", "columns", "index"} == {"data"}:
            if "[" in (shape.get("columns"), shape.get("index")):
                return self.split_layout(shape)
        names = [column_name(key) for key in shape]
        named = not set(names).isdisjoint(self.wanted_names())
        if set(shape.values()) != {"{"}:
            is_series = not named and "[" in shape.values() and set(shape.values()) <= {"[", "n"}
            return _index if is_series else _lines
        return _columns if named else self.nested_layout(names)

    def nested_layout(self, names: list[str]) -> Layout:
        """Decides whether an object of objects holds rows or columns, by which level names the vectors."""
        _, _, first = next(_index(self.stream()))
        inner = [column_name(key) for key in cast(dict[str, object], first)]
        if not set(inner).isdisjoint(self.wanted_names()):
            return _index
        outer_stems, inner_stems = (not all(map(is_number, self.numbered(keys).values())) for keys in (names, inner))
        if outer_stems != inner_stems:
            return _columns if outer_stems else _index
        if self.numbered(names) and self.numbered(inner):
            raise BadFile(
                f"{self.path.name} numbers both its rows and its columns, so either could be the vectors:"
                ' write it with orient="records" or orient="split"'
            )
        return _index if self.numbered(inner) else _columns

    def split_layout(self, shape: dict[str, str]) -> Layout:
        """Returns the reader for the orient "split", whose names and labels stand apart and are read beforehand."""
        parts: dict[str, Any] = {}
        stream = self.stream()
        stream.decoder = DECODER
        for key in stream.members():
            if key == "data":
                stream.skip()
            else:
                parts[key] = [stream.value() for _ in stream.elements()] if shape[key] == "[" else stream.value()
        if shape.get("columns") == "[":
            self.header = [str(name) for name in parts["columns"]]
        labels = parts["index"] if shape.get("index") == "[" else []

        def labelled_rows(stream: Stream) -> RawRows:
            for number, (line, _, row) in enumerate(_data(stream)):
                yield line, labels[number] if number < len(labels) else NO_LABEL, row

        return labelled_rows

    def name_arrays(self) -> None:
        """Makes up names for rows that are arrays, unless they hold only numbers and so are bare vectors."""
        if self.header is not None:
            return
        for _, _, row in self.layout(self.stream()):
            self.has_objects = isinstance(row, dict)
            if self.has_objects or _is_vector(row):
                return
            if isinstance(row, list) and any(value is not None for value in row):
                self.unnamed = True
                self.header = [f"column_{number}" for number in range(1, len(row) + 1)]
                vectors = [position for position, value in enumerate(row) if _is_vector(value)]
                if self.wanted_names()[0] in self.header or self.options.embed:
                    return
                if len(vectors) == 1:
                    self.header[vectors[0]] = self.wanted_names()[0]
                if vectors:
                    return

    def numbered(self, names: Sequence[str]) -> dict[int, str]:
        """Made-up names are numbered too, but are no sign of a vector."""
        return {} if self.unnamed else super().numbered(names)

    def records(self) -> Rows:
        stream = self.stream()
        passed = 0
        try:
            for number, (line, label, row) in enumerate(self.layout(stream)):
                place = line if self.unit == "line" else number
                self.characters += stream.offset - passed
                passed = stream.offset
                try:
                    yield place, self.record(label, row)
                except ValueError as error:
                    raise self.fault(place, error) from None
        except BadJson as error:
            raise self.line_fault(error.line, error) from None

    def record(self, label: object, row: object) -> dict[str, object]:
        """Returns a row's values by column, with its label if it has one."""
        if isinstance(row, dict):
            record = dict(zip(self.names(tuple(row)), row.values(), strict=True))
        elif self.header is not None and isinstance(row, list):
            if len(row) != len(self.header):
                raise ValueError(f"the row has {len(row)} values: expected {len(self.header)}")
            record = dict(zip(self.names(tuple(self.header)), row, strict=True))
        elif not self.has_objects and (row is None or isinstance(row, list)):
            self.refuse_embedding()
            record = {self.wanted_names()[0]: row}
        else:
            found = "an array" if isinstance(row, list) else "a single value"
            example = '{"id": 1, "embedding": [0.1, 0.2]}'
            raise ValueError(f"expected an object such as {example}, not {found}")
        if label is NO_LABEL:
            return record
        name = "__index_level_0__" if "index" in record else "index"
        self.row_labels.add(name)
        return {name: label, **record}


def _is_vector(value: object) -> bool:
    return isinstance(value, list) and bool(value) and set(map(type, value)) <= {int, bytes, Number}


def _array_layout(stream: Stream) -> Layout:
    """An array is the whole table, unless it starts with a number or a text and so is the first of many rows."""
    for _ in stream.elements():
        first = stream.value()
        return _array if first is None or isinstance(first, dict | list) else _lines
    return _array


def _label(key: str) -> object:
    """Returns a row's label. JSON's keys are all strings, so pandas writes numbers as strings there too."""
    if INTEGER.fullmatch(key):
        return int(key)
    return Number(key) if DECIMAL.fullmatch(key) else key


def _lines(stream: Stream) -> RawRows:
    """Reads rows that follow one another, as in JSON Lines."""
    while stream.peek():
        yield stream.line, NO_LABEL, stream.value()


def _elements(stream: Stream) -> RawRows:
    for _ in stream.elements():
        yield stream.line, NO_LABEL, stream.value()


def _array(stream: Stream) -> RawRows:
    """Reads an array of rows, which pandas calls "records" or "values"."""
    yield from _elements(stream)
    if stream.peek():
        raise BadJson(stream.line, "more follows the array's end: put all the rows in one array, or one on each line")


def _data(stream: Stream) -> RawRows:
    """Reads the rows under the key "data", where the orients "table" and "split" have them."""
    for key in stream.members():
        if key == "data":
            yield from _elements(stream)
        else:
            stream.skip()


def _index(stream: Stream) -> RawRows:
    """Reads an object of rows by their labels."""
    for key in stream.members():
        yield stream.line, _label(key), stream.value()


def _columns(stream: Stream) -> RawRows:
    """Reads an object of columns. No row is whole before the last column, so all are held, as compact text."""
    rows: dict[str, list[str]] = {}
    for name in stream.members():
        for key in stream.members():
            rows.setdefault(key, []).append(f"{json_text(name)}:{stream.text()}")
    for key, members in rows.items():
        yield stream.line, _label(key), stream.decoder.decode("{" + ",".join(members) + "}")
