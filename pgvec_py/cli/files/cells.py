"""Chooses a SQL type for a column of a text file, and prepares any file's values for a type."""

import re
from datetime import datetime
from decimal import Decimal

from pgvec_py.cli.files.values import MISSING, Number, json_text, shorten

TEXT_TYPES = {"text", "character varying", "character", "citext"}
INTEGER_TYPES = {"smallint", "integer", "bigint"}
NUMBER_TYPES = {*INTEGER_TYPES, "real", "double precision", "numeric"}

_DAY = r"\d{4}-\d\d-\d\d"
_TIME = rf"{_DAY}[ T]\d\d:\d\d(:\d\d(\.\d+)?)?"
# A leading zero or plus marks a code, such as a postcode or a telephone number, and those stay text.
NUMBERS = {
    "bigint": r"0|-?[1-9]\d*",
    "double precision": r"-?(((0|[1-9]\d*)\.\d*|\.\d+|\d(?=e[-+]))(e[-+]?\d{1,3})?|(?-i:inf))",
}
STRINGS = {
    "uuid": r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}",
    "date": _DAY,
    "timestamp": _TIME,
    "timestamptz": rf"{_TIME} ?(z|[-+]\d\d(:?\d\d)?)",
}
PATTERNS = {
    kind: re.compile(pattern, re.IGNORECASE | re.ASCII)
    for kind, pattern in {**NUMBERS, "boolean": "true|false", **STRINGS}.items()
}
JSON_TYPES = {bool: "boolean", dict: "jsonb", list: "jsonb"}
WIDER = {frozenset({"date", "timestamp"}): "timestamp"}
FRACTION = re.compile(r"[-+]?\d+(\.\d*(e[-+]?\d{1,3})?|e[-+]?\d{1,3})", re.IGNORECASE | re.ASCII)
DAY_AND_MONTH = re.compile(r"\d{1,2}[-./]\d{1,2}[-./]\d{2}")
LOCAL_DATE = re.compile(rf"{DAY_AND_MONTH.pattern}|\d{{4}}/\d\d?/\d|\d\d?[ -]\w{{3,9}}[ -]\d{{4}}$")
LOCAL_NUMBER = re.compile(r"[-+(−]?[$€£]?\s?\d[\d.,'\s]*[.,'\s]\d+\s?[%$€£)-]?|[$€£]\s?\d+|\d+\s?[%$€£]")


class Column:
    """Finds the narrowest type that holds every value seen. With `untyped`, as in CSV, numbers come as strings too."""

    def __init__(self, untyped: bool, decimal_comma: bool) -> None:
        self.untyped = untyped
        self.decimal_comma = decimal_comma
        self.examples: dict[str, tuple[int, object]] = {}  # the first line and value of each kind
        self.long_integers = False  # which a double would round
        self.fractions = False  # whether any number is written with a point or an exponent
        self.whole = True  # whether a bigint can hold every number, however it is written

    def see(self, line: int, value: object) -> None:
        """Takes account of one value of the column."""
        if isinstance(value, bytes):  # a JSON number that was only skimmed
            value = Number(value, "ascii")
        if kind := self._kind(value):
            self.examples.setdefault(kind, (line, value))

    def _kind(self, value: object) -> str | None:
        """Returns the SQL type that one value has by itself, or None if it is missing."""
        if _is_null(value):
            return None
        if type(value) in JSON_TYPES:
            return JSON_TYPES[type(value)]
        if isinstance(value, Number):
            return self._confirm("double precision", value)
        if isinstance(value, int):
            return self._confirm("bigint", str(value))
        text = str(value).strip()
        if self.untyped and text.lower() in MISSING:
            return None
        number = _with_point(text) if self.decimal_comma else text
        for kind in PATTERNS if self.untyped else STRINGS:
            if PATTERNS[kind].fullmatch(number if kind in NUMBERS else text):
                return self._confirm(kind, number if kind in NUMBERS else text)
        return "text"

    def _confirm(self, kind: str, text: str) -> str:
        """Returns `kind` if `text`, which looks like one, really fits that type, and else a type that it fits."""
        if kind == "bigint":
            self.long_integers |= len(text) > 15
            fits = len(text) <= 20 and -(2**63) <= int(text) < 2**63
            self.whole &= fits
            return kind if fits else "numeric"
        if kind == "double precision":
            self.fractions = True
            self.whole = self.whole and _integer(text) is not None
            return kind if _suits_double(text) else "numeric"
        if kind.startswith(("date", "time")):
            try:
                datetime.fromisoformat(text.upper())
            except ValueError:
                return "text"
        return kind

    @property
    def type(self) -> str:
        kinds = frozenset(self.examples)
        if len(kinds) == 1:
            return next(iter(kinds))
        if kinds and kinds <= NUMBER_TYPES:
            return "numeric" if self.long_integers or "numeric" in kinds else "double precision"
        return "jsonb" if "jsonb" in kinds else WIDER.get(kinds, "text")

    @property
    def key_type(self) -> str:
        """The column's type as a primary key. Ids with fractions are text, because 1.1 and 1.10 are different ids."""
        if self.type not in ("double precision", "numeric") or not self.fractions:
            return self.type
        return "bigint" if self.whole else "text"

    def is_total(self, line: int) -> bool:
        """Says whether `line` has a spreadsheet's "Total" in a column that is otherwise not text."""
        first, value = self.examples.get("text", (0, ""))
        return first == line and len(self.examples) > 1 and str(value).strip(" :").lower() in ("total", "totals", "sum")

    def doubt(self) -> str | None:
        """Says why the column is text, if it looks as if it was meant to hold something else."""
        if self.type != "text" or not self.examples:
            return None
        line, value = self.examples.get("text") or max(self.examples.values(), key=lambda example: example[0])
        cause = f"line {line} holds {shorten(repr(value))}"
        if LOCAL_DATE.match(str(value).strip()):
            return f"{cause}. For dates, write them as 2024-01-31"
        if self.untyped and len(str(value)) < 40 and LOCAL_NUMBER.fullmatch(str(value).strip()):
            return f"{cause}. For numbers, write them as 1234.5, or as 1234,5 and pass --decimal-comma"
        return cause if len(self.examples) > 1 else None


def prepare(value: object, sql_type: str, untyped: bool, decimal_comma: bool) -> object:
    """Returns `value` as `copy_vectors` should get it for a column of `sql_type`."""
    if _is_null(value) or (untyped and value == ""):
        return None
    if sql_type in TEXT_TYPES:
        return value if isinstance(value, str) else json_text(value)
    if sql_type in ("json", "jsonb") and not untyped:
        return json_text(value)
    if not isinstance(value, str):
        return value
    text = value.strip()
    # An enum may well have the label "none".
    if not text or (text.lower() in MISSING and (sql_type in {*NUMBER_TYPES, *PATTERNS} or "time" in sql_type)):
        return None
    if sql_type.startswith(("date", "timestamp")) and DAY_AND_MONTH.match(text):
        raise ValueError(f"{shorten(text)} could start with the day or with the month: write it as 2024-01-31")
    if decimal_comma and untyped and sql_type in NUMBER_TYPES:
        text = _with_point(text)
    if sql_type in INTEGER_TYPES and not text.isdigit() and (integer := _integer(text)) is not None:
        return str(integer)
    return text


def for_column(values: list[object], sql_type: str) -> list[object]:
    """Prepares a binary file's values: an integer column takes whole floats, which pandas makes of ids with a gap."""
    if sql_type not in INTEGER_TYPES or float not in set(map(type, values)):
        return values
    return [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]


def _is_null(value: object) -> bool:
    """Says whether a value is null, or the NaN that Python's json module writes for what pandas holds as missing."""
    return value is None or (type(value) is Number and value == "NaN")


def _integer(text: str) -> int | None:
    """Returns the bigint that is written as a float, such as 1.0 or 1e+16, or None if `text` is no such thing."""
    if not FRACTION.fullmatch(text):
        return None
    number = Decimal(text)
    return int(number) if -(2**63) <= number < 2**63 and number == int(number) else None


def _suits_double(text: str) -> bool:
    """Says whether a double gives the number back with all its digits, trailing zeros included."""
    shortest = repr(float(text))
    if shortest == text:
        return not text.endswith(".0")
    if "e" in text.lower():
        return Decimal(shortest) == Decimal(text)
    return Decimal(shortest).as_tuple() == Decimal(text).as_tuple()


def _with_point(text: str) -> str:
    """Swaps commas and points, so that 1,5 becomes 1.5, and 1.234 is refused where it may mean a thousand."""
    return text.translate(str.maketrans(",.", ".,"))
