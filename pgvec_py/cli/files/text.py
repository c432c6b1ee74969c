"""CSV and JSON Lines files. They are read twice: once for the columns' types, and once to load."""

import csv
import json
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

from pgvec_py.cli.files import cells
from pgvec_py.cli.files.source import (
    BATCH_BYTES,
    BATCH_ROWS,
    BadFile,
    Batch,
    Source,
    column_name,
    column_names,
    is_number,
)

MAX_LINE = 64 << 20
MAX_COLUMNS = 1600
HEADER_WITHIN = 100
NUMBERED = re.compile(r"([a-z_]*)([0-9]{1,5})")
UNREADABLE = re.compile("[\0\ud800-\udfff]")

Rows = Iterator[tuple[int, dict[str, Any]]]


class TextFile(Source):
    unit = "line"
    untyped = False
    characters = 0  # read so far, by which batches are cut

    @abstractmethod
    def records(self) -> Rows:
        """Each row's line, and its values by column."""

    def lines(self) -> Iterator[str]:
        with self.path.open(encoding=self.options.encoding, errors="surrogateescape", newline="") as file:
            number = 0
            try:
                for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
                    if len(line) == MAX_LINE:
                        raise self.fault(number, f"the line is longer than {MAX_LINE >> 20} MB")
                    if ("\0" in line or not line.isascii()) and UNREADABLE.search(line):
                        raise self.wrong_encoding(number, " (it has a NUL byte)" if "\0" in line else "")
                    self.characters += len(line)
                    yield line
            except UnicodeError:
                raise self.wrong_encoding(number + 1) from None

    def wrong_encoding(self, line: int, sign: str = "") -> BadFile:
        name = self.options.encoding.removesuffix("-sig")
        return self.fault(line, f"this is not {name} text{sign}: pass --encoding, such as cp1252 or utf-16")

    def survey(self) -> None:
        columns: dict[str, cells.Column] = defaultdict(lambda: cells.Column(self.untyped, self.options.decimal_comma))
        vector_names = () if self.options.embed else self.wanted_names()
        for line, record in self.records():
            self.rows += 1
            for name, value in record.items():
                columns[name].see(line, None if name in vector_names else value)
            if len(columns) > MAX_COLUMNS:
                raise self.fault(line, f"there are more than PostgreSQL's {MAX_COLUMNS:,} columns")
        if self.rows:
            name, first = next(iter(columns.items()), ("", None))
            if first and first.is_total(line):
                raise self.fault(line, f"the last row's {name} is {record[name]}: remove the row of totals")
            self.choose_vector_column(list(columns))
        self.types = {name: column.type for name, column in columns.items() if name != self.vector_column}
        self.doubts = {name: doubt for name, column in columns.items() if (doubt := column.doubt())}

    def batches(self, types: Mapping[str, str]) -> Iterator[Batch]:
        block: list[tuple[int, dict[str, Any]]] = []
        self.characters = 0
        for row in self.records():
            block.append(row)
            if len(block) == BATCH_ROWS or self.characters > BATCH_BYTES:
                yield self.batch(block, types)
                block, self.characters = [], 0
        if block:
            yield self.batch(block, types)

    def batch(self, block: list[tuple[int, dict[str, Any]]], types: Mapping[str, str]) -> Batch:
        def value(line: int, record: dict[str, Any], name: str) -> Any:
            try:
                return cells.prepare(record.get(name), types[name], self.untyped, self.options.decimal_comma)
            except ValueError as error:
                raise self.fault(line, f"column {name}: {error}") from None

        vectors = [self.vector(line, record.get(self.vector_column or "")) for line, record in block]
        return Batch([line for line, _ in block], vectors, {n: [value(*row, n) for row in block] for n in self.types})


class JsonLines(TextFile):
    def records(self) -> Rows:
        names = lru_cache(maxsize=64)(column_names)
        for line, text in enumerate(self.lines(), 1):
            if not text.strip():
                continue
            try:
                record = json.loads(text)
                if not isinstance(record, dict):
                    raise ValueError('expected one object on each line, such as {"id": 1, "embedding": [0.1, 0.2]}')
                yield line, dict(zip(names(tuple(record)), record.values(), strict=True))
            except json.JSONDecodeError as error:
                cause = f"{error.msg} at character {error.pos + 1}: expected a whole JSON object on each line"
                raise self.fault(line, cause) from None
            except (ValueError, RecursionError) as error:
                raise self.fault(line, error) from None


class Csv(TextFile):
    """The vector is in one cell, or spread over columns numbered in order, such as e0, e1, e2."""

    untyped = True

    def survey(self) -> None:
        csv.field_size_limit(MAX_LINE)
        self.find_header()
        super().survey()
        for name in self.unnamed:
            if not self.filled & {name}:  # as a spreadsheet leaves beside its table
                self.types.pop(name, None)

    def find_header(self) -> None:
        """The header is the first line that names the vectors, under whichever separator makes it do so."""
        start = list(islice(self.lines(), HEADER_WITHIN))
        splits = []
        for line, text in enumerate(start, 1):
            for delimiter in ",;\t|":
                with suppress(csv.Error):
                    splits.append(
                        (line, delimiter, next(csv.reader([text], delimiter=delimiter, skipinitialspace=True)))
                    )
        splits.sort(key=lambda split: (split[0], -len(split[2])))
        for line, delimiter, row in splits:
            names = [column_name(cell) for cell in row]
            named = not set(names).isdisjoint(self.wanted_names())
            numbered = {} if named or self.options.embed else _numbered(names, self.options.column)
            if named or numbered:
                self.header_line, self.delimiter, self.header = line, delimiter, names
                self.padded = f"{delimiter} " in start[line - 1]
                break
        else:
            widest = max((row for _, _, row in splits), key=len, default=[])
            if widest and is_number(widest[-1]):
                raise BadFile(f"{self.path.name} has no header: add a line of names, such as id,embedding or id,e0,e1")
            raise self.no_vectors(widest)
        try:
            self.names = column_names(self.header)
        except ValueError as error:
            raise self.fault(self.header_line, error) from None
        self.unnamed = [name for name, cell in zip(self.names, self.header, strict=True) if not cell]
        self.filled: set[str] = set()
        if any(text.strip(",;\t| \r\n") for text in start[: self.header_line - 1]):
            self.notes.append(f"The header is line {self.header_line}. What stands above it was skipped.")
        self.spread = list(numbered.values())
        self.others = sorted(set(range(len(self.names))) - set(self.spread))
        if numbered:
            first, last = self.names[self.spread[0]], self.names[self.spread[-1]]
            if gaps := set(range(1, max(numbered))) - set(numbered):
                raise self.fault(
                    self.header_line, f"of the vector's columns up to {last}, number {min(gaps)} is missing"
                )
            self.notes.append(f"The vector is read from the columns {first} to {last}.")

    def records(self) -> Rows:
        lines = islice(self.lines(), self.header_line, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.padded, strict=True)
        width = max(number for number, cell in enumerate(self.header, 1) if cell)
        line = self.header_line + 1
        try:
            for row in reader:
                if any(map(str.strip, row)) and not self.repeats_header(row):
                    if len(row) < width or any(map(str.strip, row[len(self.names) :])):
                        hint = f": put quotes around a value with {self.delimiter!r} in it" if len(row) > width else ""
                        raise self.fault(line, f"the row has {len(row)} values, and the header {width}{hint}")
                    yield line, self.record(row)
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise self.fault(line, f"{error}: look for a stray or unclosed quote") from None

    def repeats_header(self, row: list[str]) -> bool:
        """As in files joined end to end. A header of bare numbers cannot be told from a vector."""
        same = all(column_name(cell) == name for cell, name in zip(row, self.header, strict=False))
        return same and len(row) == len(self.header) and not all(map(is_number, self.header))

    def record(self, row: list[str]) -> dict[str, Any]:
        row += [""] * (len(self.names) - len(row))
        record: dict[str, Any] = {self.names[position]: row[position] for position in self.others}
        self.filled.update(name for name in self.unnamed if record[name])
        if self.spread:
            numbers = [row[position] for position in self.spread]
            if self.options.decimal_comma:
                numbers = [cell.replace(",", ".") for cell in numbers]
            record[self.wanted_names()[0]] = numbers if any(numbers) else None
        return record

    def vector(self, place: int, value: object) -> Any:
        if isinstance(value, str) and value.strip().lower() in cells.MISSING:
            return None
        if isinstance(value, list) and (comma := next((cell for cell in value if "," in cell), None)):
            raise self.fault(place, f"the vector holds {comma!r}: if that is a decimal comma, pass --decimal-comma")
        return super().vector(place, value)


def _numbered(names: Sequence[str], prefix: str | None) -> dict[int, int]:
    """For the largest family of names such as e0, e1, e2, the position of each by its number, in that order."""
    families: dict[str, dict[int, int]] = defaultdict(dict)
    for position, name in enumerate(names):
        match = NUMBERED.fullmatch(name)
        if match and (not prefix or match[1].rstrip("_") == column_name(prefix)):
            families[match[1]][int(match[2])] = position
    stem = max(families, key=lambda stem: len(families[stem]), default="")
    family = dict(sorted(families[stem].items()))
    # Bare numbers are a header only where they just count: anything else is a row of data.
    is_data = not stem and (sum(map(is_number, names)) > len(family) or max(family, default=0) > len(family))
    return {} if len(family) < 2 or is_data else family
