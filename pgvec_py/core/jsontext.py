"""Reads JSON that pgvec or PostgreSQL wrote. Importing `json`, with `re`, would add a fifth to a first search."""

from __future__ import annotations

from _json import make_scanner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Settings:
    strict, object_hook, object_pairs_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float


_scan = make_scanner(_Settings)  # type: ignore[arg-type]


def loads(text: str) -> Any:
    return _scan(text, 0)[0]


def dumps(value: Any) -> str:
    import json

    return json.dumps(value)
