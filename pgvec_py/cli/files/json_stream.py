"""Walks JSON text one value at a time, so that a file of any size needs the memory of one row."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pgvec_py.cli.files.text import MAX_LINE
from pgvec_py.cli.files.values import Number, shorten

READ_AHEAD = 1 << 20
SPACE = re.compile(r"[ \t\n]+")
DECODER = json.JSONDecoder(parse_float=Number, parse_constant=Number)
# This is quicker, for a pass that looks at few of the numbers. It gives them as bytes, which nothing else in JSON is.
SKIMMER = json.JSONDecoder(parse_float=str.encode, parse_constant=Number)


class BadJson(Exception):
    """The text is not JSON, from the value that starts on `line`."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class Stream:
    """Holds a position in JSON text. The json module decodes each value; this class steps over what parts them."""

    def __init__(self, pieces: Iterator[str], decoder: json.JSONDecoder) -> None:
        self.line = 1
        self.decoder = decoder
        self._pieces = pieces
        self._text = ""
        self._at = 0
        self._dropped = 0  # characters before `_text`
        self._line_start = 0  # counted from the start of the file

    @property
    def offset(self) -> int:
        """The number of characters passed so far."""
        return self._dropped + self._at

    def peek(self) -> str:
        """Moves to the next character that is not space and returns it, or nothing at the end of the file."""
        while self._at < len(self._text) or self._read():
            space = SPACE.match(self._text, self._at)
            if not space:
                return self._text[self._at]
            self._move(space.end())
        return ""

    def value(self) -> Any:
        """Decodes the next value whole."""
        self.peek()
        while True:
            try:
                value, end = self.decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if len(self._text) - self._at > MAX_LINE:
                    raise self._fault(
                        f"{error.msg}, or the row is longer than {MAX_LINE >> 20} MB", error.pos
                    ) from None
                if not self._read():
                    raise self._fault(error.msg.removesuffix(" at"), error.pos) from None
            except (ValueError, RecursionError) as error:
                raise BadJson(self.line, str(error)) from None
            else:
                # A number that ends the text read so far may go on, even after "e+".
                if end + 2 < len(self._text) or not self._read():
                    self._move(end)
                    return value

    def text(self) -> str:
        """Passes the next value, and returns it as it is written."""
        self.peek()
        start = self.offset
        self.value()
        return self._text[start - self._dropped : self._at]

    def elements(self) -> Iterator[None]:
        """Stops before each element of the array that comes next, for the caller to read it."""
        return self._items("[", "]")

    def members(self) -> Iterator[str]:
        """Yields each key of the object that comes next, for the caller to read its value."""
        for _ in self._items("{", "}"):
            if self.peek() != '"':
                raise self._fault("Expecting a name in double quotes", self._at)
            key = self.value()
            self._take(":")
            yield key

    def skip(self) -> None:
        """Passes the next value, holding no more than one of its elements at a time."""
        opening = self.peek()
        if opening not in ("[", "{"):
            self.value()
            return
        for _ in self.elements() if opening == "[" else self.members():
            self.value()

    def _items(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        more = self.peek() != closing
        while more:
            self.peek()
            yield
            more = self.peek() == ","
            if more:
                self._take(",")
        self._take(closing)

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._fault(f"Expecting {mark!r}", self._at)
        self._at += 1

    def _move(self, end: int) -> None:
        newline = self._text.rfind("\n", self._at, end)
        if newline >= 0:
            self.line += self._text.count("\n", self._at, end)
            self._line_start = self._dropped + newline + 1
        self._at = end

    def _read(self) -> bool:
        """Adds to the text, if the file has more. It grows by doubling, so a long value is decoded few times."""
        parts = [self._text[self._at :]]
        wanted = max(READ_AHEAD, len(parts[0]))
        for piece in self._pieces:
            parts.append(piece)
            wanted -= len(piece)
            if wanted <= 0:
                break
        if len(parts) == 1:
            return False
        self._dropped += self._at
        self._text = "".join(parts)
        self._at = 0
        return True

    def _fault(self, cause: str, position: int) -> BadJson:
        start = self.line
        self._move(position)
        line = "" if self.line == start else f"line {self.line}, "
        found = self._text[position : position + 30].partition("\n")[0]
        there = f", at {shorten(found, 20)}" if found else ""
        return BadJson(
            start, f"{cause} ({line}character {self.offset - self._line_start + 1}{there}): this is not JSON"
        )
