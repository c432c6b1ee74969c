"""Turns Python values into what PostgreSQL can store. Metadata and filters go the same way, so that they agree."""

import dataclasses
import datetime
import json
import math
import re
import sys
from collections.abc import Collection, Mapping, Set
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from typing import TypeAlias

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

Json: TypeAlias = None | bool | int | float | str | list["Json"] | dict[str, "Json"]

UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def checked_text(text: object, place: str) -> str:
    """Returns `text` if PostgreSQL can store it. The error for any other names `place`."""
    if not isinstance(text, str):
        raise ValueError(f"{place} is {text!r:.80}; expected a string")
    if found := UNSTORABLE.search(text):
        fault = "a NUL" if found[0] == "\0" else f"the lone surrogate {found[0]!r}"
        raise ValueError(f"{place} has {fault} at position {found.start()}, which PostgreSQL cannot store")
    return text


def is_list(value: object) -> bool:
    """Says whether `value` is stored as a JSON array."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Collection) and not isinstance(
        value, str | bytes | bytearray | memoryview | Mapping | Enum
    )


def native(value: object) -> object:
    """Returns the standard library's counterpart of an enum's member, or of a scalar of NumPy or pandas."""
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    match value:
        case Enum():
            return native(value.value)
        case np.ndarray() if value.ndim == 0:
            return native(value[()])
        case np.floating():
            return float(str(value))  # a float32 of 0.1 is then 0.1, as a filter would spell it
        case np.datetime64() | np.timedelta64() if isinstance(value.item(), int):  # too fine a unit for Python
            return value.astype(f"{value.dtype.kind}8[us]").item()
        case np.generic():
            return value.item()
    return value


def to_json(value: object, place: str) -> Json:
    """Returns `value` as plain JSON data. The error for one that has no such form names where in `place` it lies."""
    try:
        return _convert(value, place)
    except RecursionError:
        raise ValueError(f"{place} contains itself, or is nested too deeply") from None


def to_key(key: object, place: str) -> str:
    """Returns the text that stands for `key` in a JSON object."""
    plain = to_json(key, f"the key {key!r:.80} of {place}")
    return plain if isinstance(plain, str) else json.dumps(plain)


def _convert(value: object, place: str) -> Json:
    match value := native(value):
        case None | int():
            return value
        case str():
            return checked_text(value, place)
        case float():
            return value if math.isfinite(value) else None
        case Decimal() if not value.is_finite():
            return None
        case Decimal() | Fraction():
            return int(value) if value == int(value) else float(value)
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return value.total_seconds()
        case PurePath():
            return checked_text(str(value), place)
        case bytes() | bytearray() | memoryview():
            return checked_text(_decoded(bytes(value), place), place)
        case Mapping():
            return _object(value, place)
        case BaseModel():
            return _convert(value.model_dump(), place)
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return _convert(dataclasses.asdict(value), place)
        case Set():
            return sorted((_convert(member, place) for member in value), key=_order)
        case Collection():
            return [_convert(member, f"{place}[{number}]") for number, member in enumerate(value)]
    try:
        plain = to_jsonable_python(value)
    except ValueError:
        raise ValueError(f"{place} is of type {type(value).__name__}, which has no JSON form") from None
    return _convert(plain, place)


def _decoded(data: bytes, place: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise ValueError(f"{place} holds bytes that are not UTF-8 text: encode them, as with base64") from None


def _object(mapping: Mapping[object, object], place: str) -> dict[str, Json]:
    members: dict[str, Json] = {}
    for key, value in mapping.items():
        name = to_key(key, place)
        if name in members:
            raise ValueError(f"{place} has two keys that JSON spells {name!r}")
        members[name] = _convert(value, f"{place}[{name!r}]")
    return members


def _order(member: Json) -> tuple[int, float, str]:
    """Puts the members of a set in one order, so that equal sets are equal arrays."""
    if isinstance(member, int | float):
        return 0, member, ""
    return 1, 0, member if isinstance(member, str) else json.dumps(member)
