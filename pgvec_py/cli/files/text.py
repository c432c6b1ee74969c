"""Holds what text formats have in common. They are read twice: once for the columns' types, and once to load."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pgvec_py.cli.files import cells
from pgvec_py.cli.files.source import BATCH_BYTES, BATCH_ROWS, BadFile, Batch, Source, Vector
from pgvec_py.core.vectors import MAX_DIMS

MAX_LINE = 64 << 20
MAX_COLUMNS = 1600
UNREADABLE = re.compile("[\0\ud800-\udfff]")

Rows = Iterator[tuple[int, dict[str, object]]]


class TextFile(Source):
    """The base of formats that are read row by row. A format supplies `records`."""

    unit = "line"
    untyped = False  # whether every value comes as a string, as in CSV
    characters = 0  # read so far, by which batches are cut

    @abstractmethod
    def records(self) -> Rows:
        """Yields each row's place, and its values by column."""

    def lines(self) -> Iterator[str]:
        """Yields the file's lines, and refuses one that is too long to hold."""
        for number, line in enumerate(self.pieces(MAX_LINE, newline=""), 1):
            if len(line) == MAX_LINE:
                raise self.line_fault(number, f"the line is longer than {MAX_LINE >> 20} MB")
            self.characters += len(line)
            yield line

    def pieces(self, size: int, newline: str | None) -> Iterator[str]:
        """Yields the file's lines, those longer than `size` in several pieces."""
        number = 1
        with self.path.open(encoding=self.options.encoding, errors="surrogateescape", newline=newline) as file:
            try:
                while piece := file.readline(size):
                    if ("\0" in piece or not piece.isascii()) and UNREADABLE.search(piece):
                        raise self.wrong_encoding(number, " (it has a NUL byte)" if "\0" in piece else "")
                    yield piece
                    if piece[-1] in "\r\n":
                        number += 1
            except UnicodeError:
                raise self.wrong_encoding(number) from None

    def line_fault(self, line: int, cause: object) -> BadFile:
        """Names a line, even in a file whose rows are otherwise counted."""
        return BadFile(f"{self.path.name}, line {line}: {cause}")

    def wrong_encoding(self, line: int, sign: str = "") -> BadFile:
        name = self.options.encoding.removesuffix("-sig")
        return self.line_fault(line, f"this is not {name} text{sign}: pass --encoding, such as cp1252 or utf-16")

    def survey(self) -> None:
        columns: dict[str, cells.Column] = defaultdict(lambda: cells.Column(self.untyped, self.options.decimal_comma))
        vector_names = () if self.options.embed else self.wanted_names()
        for line, record in self.records():
            self.rows += 1
            for name, value in record.items():
                columns[name].see(line, None if name in vector_names else value)
            if len(columns) > MAX_COLUMNS + MAX_DIMS:
                raise self.fault(line, f"there are more than PostgreSQL's {MAX_COLUMNS:,} columns")
        if not self.rows:
            return
        name, first = next(iter(columns.items()), ("", None))
        if first and first.is_total(line):
            raise self.fault(line, f"the last row's {name} is {record[name]}: remove the row of totals")
        if not self.vector_column:
            self.choose_vector_column(list(columns))
        self.columns = {name: columns[name] for name in self.other_names(columns)}
        self.types = {name: column.type for name, column in self.columns.items()}
        self.doubts = {name: doubt for name, column in self.columns.items() if (doubt := column.doubt())}

    def use_as_key(self, name: str) -> None:
        self.types[name] = self.columns[name].key_type

    def batches(self, types: Mapping[str, str]) -> Iterator[Batch]:
        records = self.records()
        while batch := self.batch(records, types):
            yield batch

    def batch(self, records: Rows, types: Mapping[str, str]) -> Batch | None:
        """Takes the next rows from `records`. Each is converted at once, since its text takes far more memory."""
        places: list[int] = []
        vectors: list[Vector] = []
        columns: dict[str, list[object]] = {name: [] for name in types}
        self.characters = 0
        for place, record in records:
            places.append(place)
            vectors.append(self.record_vector(place, record))
            for name, kind in types.items():
                try:
                    value = cells.prepare(record.get(name), kind, self.untyped, self.options.decimal_comma)
                except ValueError as error:
                    raise self.fault(place, f"column {name}: {error}") from None
                columns[name].append(value)
            if len(places) == BATCH_ROWS or self.characters > BATCH_BYTES:
                break
        return Batch(places, self.stacked(places, vectors), columns) if places else None

    def record_vector(self, line: int, record: dict[str, object]) -> Vector:
        if self.element_columns:
            return self.vector_from_elements(line, self.element_cells(line, record))
        return self.vector(line, record.get(self.vector_column or ""))

    def element_cells(self, line: int, record: dict[str, object]) -> Sequence[object]:
        """Returns a row's values in the vector's numbered columns."""
        return [record.get(name) for name in self.element_columns]
