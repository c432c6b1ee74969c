"""Reads CSV files, and the bare matrices that numpy.savetxt writes."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import cast

from pgvec_py.cli.files.source import BadFile, Source, column_name, column_names
from pgvec_py.cli.files.text import MAX_LINE, Rows, TextFile
from pgvec_py.cli.files.values import is_number

HEADER_WITHIN = 100  # lines at the start of a file that are searched for its header
DELIMITERS = ",;\t|"
COMMENT = "# "  # what numpy.savetxt puts before a header and a footer
UNNAMED_INDEX = re.compile(r"unnamed:_\d+")
INTEGER = re.compile(r"[-+]?\d+")


class NoHeader(Exception):
    """The file is no CSV but a bare matrix."""


class Matrix(TextFile):
    """Reads a file in which each line holds the numbers of one vector, and there are no other columns."""

    untyped = True

    def survey(self) -> None:
        self.refuse_embedding()
        super().survey()
        self.notes.append("The file has no header, so all the numbers on a line are read as its vector.")

    def records(self) -> Rows:
        for line, text in enumerate(self.lines(), 1):
            if text.strip() and not _is_comment(text):
                numbers = text.replace(",", ".") if self.options.decimal_comma else text
                yield line, {self.wanted_names()[0]: numbers}


class Csv(TextFile):
    """Reads CSV whose vector is in one cell, or spread over columns numbered in order, such as e0, e1, e2."""

    untyped = True

    def survey(self) -> None:
        csv.field_size_limit(MAX_LINE)
        self.find_header()
        super().survey()
        for name in self.unnamed:
            if name not in self.filled:  # as a spreadsheet leaves beside its table
                self.types.pop(name, None)
        self.row_labels = {name for name in self.names if UNNAMED_INDEX.fullmatch(name)}
        if not self.header[0]:
            self.row_labels.add(self.names[0])

    def find_header(self) -> None:
        """Finds the header: the first line that names the vectors, under whichever separator makes it do so."""
        start = list(islice(self.lines(), HEADER_WITHIN))
        if not self.options.embed and not self.options.decimal_comma and _is_bare_matrix(self, start):
            raise NoHeader
        splits = sorted(_splits(start), key=lambda split: (split[0], -len(split[2])))
        for line, delimiter, row in splits:
            names = [column_name(cell) for cell in row]
            if line > 1 and all(map(is_number, names)) and _is_numbers(start[line - 2]):
                continue
            if not set(names).isdisjoint(self.wanted_names()) or self.numbered(names):
                self.header_line = line
                self.delimiter = delimiter
                self.header = names
                break
        else:
            raise self.no_header([row for _, _, row in splits], start)
        self.padded = delimiter == " " or f"{delimiter} " in start[line - 1]
        self.commented = start[line - 1].startswith(COMMENT) and all(map(_is_numbers, start[line : line + 1]))
        try:
            self.names = column_names(self.header)
        except ValueError as error:
            raise self.fault(self.header_line, error) from None
        self.unnamed = [name for name, cell in zip(self.names, self.header, strict=True) if not cell]
        self.filled: set[str] = set()
        if any(text.strip(f"{DELIMITERS} \r\n") for text in start[: self.header_line - 1]):
            self.notes.append(f"The header is line {self.header_line}. What stands above it was skipped.")
        self.choose_vector_column(self.header)
        positions = {name: position for position, name in enumerate(self.names)}
        self.numbers = [positions.pop(name) for name in self.element_columns]
        self.others = list(positions.values())

    def no_header(self, rows: list[list[str]], lines: list[str]) -> BadFile:
        """Returns the error for a file in which no header was found, with the likeliest remedy."""
        widest = max(rows, key=len, default=[])
        first = next((text for text in lines if not _is_comment(text)), "")
        if widest and (is_number(widest[-1]) or _is_numbers(first)):
            return BadFile(
                f"{self.path.name} has no header: add a line of names, such as id,embedding or id,e0,e1."
                " If each line is a vector and nothing else, pass --format matrix"
            )
        return self.no_vectors(widest)

    def records(self) -> Rows:
        lines = islice(self.lines(), self.header_line, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=self.padded, strict=True)
        width = max(number for number, cell in enumerate(self.header, 1) if cell)
        line = self.header_line + 1
        try:
            for row in reader:
                is_footer = self.commented and row and _is_comment(row[0])
                if any(map(str.strip, row)) and not is_footer and not self.repeats_header(row):
                    if len(row) < width or any(map(str.strip, row[len(self.names) :])):
                        hint = f": put quotes around a value with {self.delimiter!r} in it" if len(row) > width else ""
                        raise self.fault(line, f"the row has {len(row)} values, and the header {width}{hint}")
                    yield line, self.record(row)
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise self.fault(line, f"{error}: look for a stray or unclosed quote") from None

    def repeats_header(self, row: list[str]) -> bool:
        """Says whether a row is the header again, as in files joined end to end. One of bare numbers never is."""
        same = all(column_name(cell) == name for cell, name in zip(row, self.header, strict=False))
        return same and len(row) == len(self.header) and not all(map(is_number, self.header))

    def record(self, row: list[str]) -> dict[str, object]:
        """Returns a row's values by column. Numbered columns are gathered, so the survey need not type each."""
        row += [""] * (len(self.names) - len(row))
        record: dict[str, object] = {self.names[position]: row[position] for position in self.others}
        if self.element_columns:
            record[self.wanted_names()[0]] = [row[position] for position in self.numbers]
        self.filled.update(name for name in self.unnamed if record[name])
        return record

    def element_cells(self, line: int, record: dict[str, object]) -> list[str]:
        numbers = cast(list[str], record[self.wanted_names()[0]])  # as `record` gathered them
        if "," in "".join(numbers):
            if not self.options.decimal_comma:
                comma = next(cell for cell in numbers if "," in cell)
                raise self.fault(line, f"the vector holds {comma!r}: if that is a decimal comma, pass --decimal-comma")
            numbers = [cell.replace(",", ".") for cell in numbers]
        return numbers


def _splits(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Yields each line's number with each separator that it may have, and the cells which that separator gives."""
    for line, (text, following) in enumerate(pairwise([*lines, ""]), 1):
        delimiters = DELIMITERS
        if _is_numbers(following):
            text = text.removeprefix(COMMENT)
            # Spaces part the words of a title too, so they count only above as many numbers.
            if len(text.split()) == len(following.split()) > 1 and set(DELIMITERS).isdisjoint(following):
                delimiters += " "
        for delimiter in delimiters:
            with suppress(csv.Error):
                yield line, delimiter, next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])


def _is_comment(text: str) -> bool:
    """Says whether a line is a comment. A spreadsheet's error, such as #DIV/0!, is none."""
    return text.startswith(COMMENT) or text.strip() == "#"


def _fields(text: str) -> list[str]:
    return re.split(r"\s*[,;]\s*|\s+", text.strip())


def _is_numbers(text: str) -> bool:
    return all(map(is_number, _fields(text)))


def _is_bare_matrix(source: Source, lines: list[str]) -> bool:
    """Says whether these first lines are surely vectors, with neither a header nor ids among their numbers."""
    comments = [_fields(text.lstrip("#").lower()) for text in lines if _is_comment(text)]
    data = [text for text in lines if text.strip() and not _is_comment(text)]
    if not data or not all(map(_is_numbers, data)):
        return False
    rows = [_fields(text) for text in data]
    if len(rows[0]) < 2:
        return False
    if any(len(names) == len(rows[0]) and ("id" in names or source.numbered(names)) for names in comments):
        return False
    formats = {_format(cell) for row in rows for cell in row if cell[-1].isdigit()}
    # Numbers that count are a header above fractions, and pandas writes those from 0 above whole numbers too.
    if source.numbered(rows[0]) and (len(formats) > 1 or (rows[0][0] == "0" and " " not in data[0].strip())):
        return False
    firsts = [int(row[0]) for row in rows if INTEGER.fullmatch(row[0])]
    if len(firsts) == len(rows):
        counts = len(rows) > 1 and all(after == before + 1 for before, after in pairwise(firsts))
        return len(formats) == 1 and not counts
    # One format for all numbers is the mark of savetxt. Other programs' CSV may just have lost its header.
    return len(formats) == 1 or not set(",;") & set(data[0])


def _format(number: str) -> tuple[int, bool]:
    """Returns how many decimals the number is written with, and whether it has an exponent."""
    digits, _, exponent = number.lower().partition("e")
    return len(digits.partition(".")[2]), bool(exponent)
