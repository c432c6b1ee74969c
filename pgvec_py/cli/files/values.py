"""Reads single values as files write them: numbers, vectors, and the spellings of a missing value."""

import json
import math
import re
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

MISSING = {"", "null", "none", "na", "n/a", "#n/a", "<na>", "nan", "nat", "\\n"}
NUMPY_ARRAY = re.compile(r"array\(\s*(\[[^\[\]]*\]|\[\[[^\[\]]*\]\])(?:,\s*\w+=(?:\([\d, ]*\)|[\w'<>]+))*\)")
NUMPY_SCALAR = re.compile(r"(?:np|numpy)\.\w+\('?([^()']*)'?\)")
BRACKETS = ("[]", "{}", "()")
ABBREVIATED = (
    "the vector holds '...', where NumPy left numbers out of a long array, so the file lacks them:"
    " write it again with each vector as vector.tolist(), or as Parquet"
)


class Number(str):
    """A JSON number with a point or an exponent, kept as it was written."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def parse_vector(value: object) -> NDArray[np.float64] | None:
    """Reads a list of numbers, or text as JSON, PostgreSQL, Python or NumPy print one. None stands for no vector."""
    if is_missing(value):
        return None
    items = _split(value) if type(value) is str else value
    if isinstance(items, list) and len(items) == 1 and isinstance(items[0], list):  # a matrix of one row
        items = items[0]
    if not isinstance(items, list):
        raise ValueError(f"expected a vector such as [0.1, 0.2], not {shorten(repr(value))}")
    if not items:
        return None
    try:
        if set(map(type, items)) <= {int, float, str, Number, Decimal}:
            return np.fromiter(map(float, items), np.float64, len(items))
    except (ValueError, OverflowError):
        pass
    bad = next(item for item in items if not is_number(item) or isinstance(item, bytes))
    if str(bad).strip() == "...":
        raise ValueError(ABBREVIATED)
    raise ValueError(f"the vector holds {shorten(repr(bad))}: expected numbers, as in [0.1, 0.2]")


def _split(text: str) -> list[str]:
    """Returns the numbers in a vector's text, each still as text."""
    if "(" in text:
        text = NUMPY_ARRAY.sub(r"\1", text)
        text = NUMPY_SCALAR.sub(r"\1", text)
    text = _unwrap(_unwrap(text))  # the second pair of brackets is that of a matrix of one row
    return text.split(",") if "," in text else text.replace(";", " ").split()


def _unwrap(text: str) -> str:
    text = text.strip()
    if text.startswith("(") and text.endswith(",)"):  # a tuple of one
        return text[1:-2]
    return text[1:-1] if text[:1] + text[-1:] in BRACKETS else text


def is_missing(value: object) -> bool:
    """Says whether `value` is one of the ways to write that there is no number or no vector."""
    if isinstance(value, str):
        text = value.strip()
        return len(text) < 5 and text.lower() in MISSING
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_number(item: object) -> bool:
    """Says whether `item` is a number, or text that reads as one."""
    try:
        float(item)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return False
    return not isinstance(item, bool)


def json_text(value: object) -> str:
    """Writes `value` as JSON with its numbers as they were written. JSON has no NaN, so that becomes null."""
    if type(value) is int:
        return str(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_encode(key)}: {json_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(json_text, value)) + "]"
    if isinstance(value, Number | float) and is_missing(value):
        return "null"
    return value if isinstance(value, Number) else _encode(value)


_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode


def shorten(text: str, width: int = 60) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
