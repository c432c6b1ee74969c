"""Reads JSON that pgvec or PostgreSQL wrote. Importing `json`, with `re`, would add 27% to a first search."""

from __future__ import annotations

from _json import make_scanner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Settings:
    """What the C scanner reads from a `json.JSONDecoder`, with that class's defaults."""

    strict = True
    object_hook = None
    object_pairs_hook = None
    parse_int = int
    parse_float = float
    parse_constant = float


_scan = make_scanner(_Settings)  # type: ignore[arg-type]


def loads(text: str) -> Any:
    return _scan(text, 0)[0]


def dumps(value: object) -> str:
    import json  # not at the top, where every first search would wait for it

    return json.dumps(value)
