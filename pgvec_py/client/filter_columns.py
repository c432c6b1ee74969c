"""Checks and compares lists of filter columns, each of which is a column or an expression spelled as in SQL."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypedDict, TypeVar

T = TypeVar("T")

_TOKEN = re.compile(r"""'[^']*'|"((?:[^"]|"")+)"|([\w$]+)""")


class _Plan(TypedDict):
    Output: list[str]


class Explained(TypedDict):
    """Holds the part of EXPLAIN's JSON that spells a query's columns."""

    Plan: _Plan


def listed(columns: Iterable[T] | None) -> list[T]:
    """Return the argument `filter_columns` as a list. A lone string would be taken letter by letter."""
    if isinstance(columns, str):
        raise TypeError(f"filter_columns is the string {columns!r}: expected a list, such as [{columns!r}]")
    return [] if columns is None else list(columns)


def names_in(columns: Iterable[str]) -> set[str]:
    """Return the names in filter columns that PostgreSQL has spelled. Each column that they read is among them."""
    tokens = (token for column in columns for token in _TOKEN.findall(column))
    return {quoted.replace('""', '"') or bare for quoted, bare in tokens if quoted or bare}


def are_same(table: str, ours: Sequence[str], theirs: Sequence[str], run: Callable[[str], Sequence[Explained]]) -> bool:
    """Tell whether two lists differ in no more than their spelling. `run` returns the one value of a statement.

    PostgreSQL adds brackets and casts to what it is given, so it is asked to spell both lists.
    """
    if len(ours) != len(theirs):
        return False
    if list(ours) == list(theirs):
        return True
    columns = ", ".join(f"({column}\n)" for column in (*ours, *theirs))  # a comment ends with its line
    (explained,) = run(f"EXPLAIN (VERBOSE, FORMAT json) SELECT {columns} FROM {table} WHERE false")
    spelled = explained["Plan"]["Output"]
    return spelled[: len(ours)] == spelled[len(ours) :]
