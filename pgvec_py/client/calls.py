"""Writes calls of pgvec's SQL functions for psycopg. Values are bound, so the text depends only on their names."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from uuid import UUID

import numpy as np
from psycopg.types.json import Jsonb

from pgvec_py.client.arrays import as_vector

KEY_TYPES: dict[type, str] = {int: "bigint", UUID: "uuid", str: "text"}

# The SQL type of each argument, from which the SQLAlchemy layer derives its own types too.
# Overloads are chosen by argument type, and psycopg picks an integer's type by its size, so each value is cast.
ARGUMENT_TYPES = {
    **dict.fromkeys(("index", "text_index", "text", "filter", "source_filter", "group_by", "asked"), "text"),
    **dict.fromkeys(("column_name", "method", "metric", "name", "weighting"), "text"),
    **dict.fromkeys(("max_distance", "after_distance", "after_score", "recall", "weight"), "float8"),
    **dict.fromkeys(("build", "if_not_exists", "if_exists", "rebuild", "unique_pairs"), "boolean"),
    **dict.fromkeys(("query", "queries"), "real[]"),
    **dict.fromkeys(("k", "per_group", "dims"), "integer"),
    "table_name": "regclass",
    **dict.fromkeys(("datum", "packed"), "bytea"),
    "options": "jsonb",
    **dict.fromkeys(("same", "filter_columns"), "text[]"),
}

Call = tuple[str, list[object]]  # a statement and its parameters


def sql_key_type(key_type: type) -> str:
    """Return the SQL type of the keys that a caller asks for by their Python type."""
    if key_type not in KEY_TYPES:
        raise ValueError(f"key_type is {key_type!r}: expected int, uuid.UUID or str")
    return KEY_TYPES[key_type]


@lru_cache(maxsize=512)
def _statement(function: str, required: tuple[str, ...], named: tuple[str, ...], params: int, key_type: type) -> str:
    """Write the text of a call with these argument names, and with this many `params`."""
    types = {**ARGUMENT_TYPES, "after_id": sql_key_type(key_type)}
    if unknown := [name for name in named if name not in types]:
        raise TypeError(f"{function}() got an unexpected keyword argument {unknown[0]!r}")
    arguments = [f"%s::{types[name]}" for name in required] + [f"{name} => %s::{types[name]}" for name in named]
    if params:
        arguments.append(f"params => ARRAY[{', '.join(['%s::text'] * params)}]")
    if key_type is not int and function != "explain":
        arguments.append(f"key_type => NULL::{KEY_TYPES[key_type]}")
    return f"SELECT * FROM pgvec.{function}({', '.join(arguments)})"


def _adapt(value: object) -> object:
    """Turn a value that psycopg would refuse, or would send as another type, into one that it sends rightly."""
    if isinstance(value, dict):
        return Jsonb(value)
    if isinstance(value, np.ndarray):
        return as_vector(value) if value.dtype == np.float32 else value.tolist()
    return list(value) if isinstance(value, tuple | set | frozenset | range) else value


def call(function: str, required: Mapping[str, object], optional: Mapping[str, Any]) -> Call:
    """Make a call with `required` by position and `optional` by name. None is left out, but `k=None` is NULL."""
    named = {name: value for name, value in optional.items() if value is not None or name == "k"}
    key_type = named.pop("key_type", int)
    params = named.pop("params", ())
    if not isinstance(params, list | tuple):
        raise TypeError(f"params is {params!r}: expected a list with a value for each of $1, $2, ...")
    if "after" in named:
        named["after_id"], named["after_distance"] = named.pop("after")
    statement = _statement(function, tuple(required), tuple(named), len(params), key_type)
    return statement, [*required.values(), *map(_adapt, (*named.values(), *params))]
