"""Turns LangChain's filters into SQL conditions on a column of metadata.

A test of a field that is missing, null or of another type is NULL. So is its negation, and neither matches.
"""

import datetime
import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from typing import Any, TypeAlias

from sqlalchemy import Boolean, ColumnElement, Text, and_, any_, case, cast, false, func, literal, null, or_, true
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, JSONPATH

from pgvec_py.langchain.values import Json, is_list, native, to_json, to_key

Filter: TypeAlias = Mapping[Any, object]  # any keys: a Mapping's key type is invariant
Condition: TypeAlias = ColumnElement[bool]
Jsonb: TypeAlias = ColumnElement[Json]

COMPARISONS = {"$eq": "==", "$ne": "!=", "$lt": "<", "$lte": "<=", "$gt": ">", "$gte": ">="}  # as jsonpath has them
OPERATORS = (*COMPARISONS, "$between", "$in", "$nin", "$exists", "$like", "$ilike")
BEYOND_FLOATS = 10**400  # stands for infinity, which JSON lacks

DAY = "^[0-9]{4}-[0-9]{2}-[0-9]{2}"
# These replacements bring ISO 8601 to the one form that jsonpath reads in every version, with UTC for a missing zone.
TO_INSTANT = [
    (f"({DAY})$", r"\1T00:00:00"),
    (f"({DAY}[T ][0-9]+:[0-9]+)($|[Z+-])", r"\1:00\2"),
    ("([.][0-9]{6})[0-9]+", r"\1"),
    (f"({DAY}[T ][0-9:.]+)Z?$", r"\1+00:00"),
]


def condition(metadata: Jsonb, filter: Filter | None) -> Condition | None:
    """Returns the condition that `filter` means, or None if by its form alone it passes every document."""
    if is_absent(filter):
        return None
    found = _all_of(metadata, filter, negated=False)
    return None if found is true() else found


def is_absent(filter: object) -> bool:
    return filter is None or (isinstance(filter, Mapping) and not filter)


def _all_of(metadata: Jsonb, filter: object, negated: bool) -> Condition:
    """Joins the conditions of one filter by AND.

    `negated` says that an odd number of `$not` lie above, so that false and NULL must be kept apart.
    """
    if not isinstance(filter, Mapping) or not filter:
        raise ValueError(f"a filter is a dict with at least one condition, not {filter!r:.80}")
    parts = []
    for key, test in filter.items():
        name = to_key(key, "the filter")
        if name.startswith("$"):
            parts.append(_logical(metadata, name, test, negated))
        else:
            parts.append(_Field(metadata, name, negated).passes(test))
    return _and(parts)


def _logical(metadata: Jsonb, name: str, operand: object, negated: bool) -> Condition:
    """Returns the condition for `$and`, `$or` or `$not` over one filter or a list of them."""
    operator = name.lower()
    if operator not in ("$and", "$or", "$not"):
        raise ValueError(f"unknown filter operator {name!r}: expected a field's name, $and, $or or $not")
    filters = operand if isinstance(operand, list | tuple) else [operand]
    if not filters:
        raise ValueError(f"{name} takes at least one filter, and its list is empty")
    parts = [_all_of(metadata, filter, negated != (operator == "$not")) for filter in filters]
    if operator == "$and":
        return _and(parts)
    return _or(parts) if operator == "$or" else ~_or(parts)


# These two return true() and false() themselves, which SQLAlchemy's would wrap, so that `condition` knows them.
def _and(parts: list[Condition]) -> Condition:
    if any(part is false() for part in parts):
        return false()
    return true() if all(part is true() for part in parts) else and_(*parts)


def _or(parts: list[Condition]) -> Condition:
    if any(part is true() for part in parts):
        return true()
    return false() if all(part is false() for part in parts) else or_(*parts)


def _jsonb(value: Json) -> Jsonb:
    return cast(literal(json.dumps(value), Text), JSONB)


def _holds(stored: Jsonb, predicate: str, value: Json) -> Condition:
    """Tests a jsonpath predicate. It holds of a list if it does of a member, and is NULL between unlike types."""
    path = cast(literal(predicate, Text), JSONPATH)
    return func.jsonb_path_match(stored, path, _jsonb({"value": value}), true(), type_=Boolean)


def _member(parent: Jsonb, key: str) -> Jsonb:
    return parent.op("->", return_type=JSONB)(cast(key, Text))


@dataclass(frozen=True)
class _Field:
    """A field of the metadata, and the tests that a filter can make of it."""

    metadata: Jsonb
    name: str
    negated: bool

    @property
    def paths(self) -> list[list[str]]:
        """A dotted name leads into nested objects or, failing that, is itself a key."""
        return [self.name.split("."), [self.name]] if "." in self.name else [[self.name]]

    @property
    def stored(self) -> Jsonb:
        places = [reduce(_member, path, self.metadata) for path in self.paths]
        return func.coalesce(*places, type_=JSONB) if len(places) > 1 else places[0]

    @property
    def text(self) -> ColumnElement[str]:
        return self.stored.op("#>>", return_type=Text)(cast([], ARRAY(Text)))

    def passes(self, test: object) -> Condition:
        """Returns the condition for `test`: a value to equal, or a dict of operators and their operands."""
        if not isinstance(test, Mapping):
            return self._compare("$eq", test)
        if not test:
            raise ValueError(f"the filter on {self.name!r} is empty: expected a value, or an operator with one")
        return _and([self._apply(operator, operand) for operator, operand in test.items()])

    def _json(self, value: object) -> Json:
        return to_json(value, f"the filter on {self.name!r}")

    def _apply(self, operator: str, operand: object) -> Condition:
        if operator in COMPARISONS:
            return self._compare(operator, operand)
        if operator not in OPERATORS:
            raise ValueError(
                f"unknown filter operator {operator!r}: expected one of {', '.join(OPERATORS)}."
                " Name a nested field with dots, as in 'author.name'"
            )
        match operator, native(operand):
            case "$in" | "$nin", Collection() as members if is_list(members):
                return self._among(members) if operator == "$in" else ~self._among(members)
            case "$between", Collection() as bounds if is_list(bounds) and len(bounds) == 2:
                low, high = sorted(bounds) if isinstance(bounds, set | frozenset) else bounds
                return and_(self._compare("$gte", low), self._compare("$lte", high))
            case "$exists", bool(wanted):
                return self.stored.is_not(None) if wanted else self.stored.is_(None)
            case "$like", str(pattern):
                return self.text.like(self._json(pattern))
            case "$ilike", str(pattern):
                return self.text.ilike(self._json(pattern))
        expected = {"$in": "a list", "$nin": "a list", "$between": "a list of two values", "$exists": "True or False"}
        raise ValueError(f"{operator} takes {expected.get(operator, 'a string')}, not {operand!r:.80}")

    def _compare(self, operator: str, operand: object) -> Condition:
        """Returns the condition for one of `COMPARISONS`."""
        operand = native(operand)
        value = self._json(operand)
        orders = operator not in ("$eq", "$ne")
        if orders and isinstance(operand, float | Decimal) and operand in (math.inf, -math.inf):
            value = BEYOND_FLOATS if operand > 0 else -BEYOND_FLOATS
        if orders and value is None:
            return cast(null(), Boolean)
        stored = self.stored if value is None else func.nullif(self.stored, _jsonb(None), type_=JSONB)
        if isinstance(value, list | dict):
            if orders:
                raise ValueError(f"{operator} takes a single value, not {operand!r:.80}")
            return stored == _jsonb(value) if operator == "$eq" else stored != _jsonb(value)

        sign = COMPARISONS[operator]
        compared = _holds(stored, f"$ {sign} $value", value)
        if isinstance(operand, datetime.date):
            return case((func.jsonb_typeof(stored) == "array", compared), else_=self._compare_time(sign, operand))
        if operator == "$eq" and not self.negated:
            return self._contains(value) if len(self.paths) == 1 else and_(self._contains(value), compared)
        return compared

    def _contains(self, value: Json) -> Condition:
        """Tests equality in the form that the GIN index serves. It is false where a comparison would be NULL."""
        wanted: list[Json] = [value, [value]]
        nested = (
            reduce(lambda inner, key: {key: inner}, reversed(path), each) for path in self.paths for each in wanted
        )
        return or_(*(self.metadata.bool_op("@>")(_jsonb(document)) for document in nested))

    def _compare_time(self, sign: str, when: datetime.date) -> Condition:
        """Compares a date with the field's day, and a datetime with its instant, in whichever zone it is written."""
        if not isinstance(when, datetime.datetime):
            return _holds(func.to_jsonb(func.substring(self.text, DAY)), f"$ {sign} $value", when.isoformat())
        text = self.text
        for pattern, replacement in TO_INSTANT:
            text = func.regexp_replace(text, pattern, replacement)
        zoned = when.astimezone(datetime.UTC) if when.utcoffset() else when.replace(tzinfo=datetime.UTC)
        instant = zoned.isoformat(timespec="microseconds")
        return _holds(func.to_jsonb(text), f"$.datetime() {sign} $value.datetime()", instant)

    def _among(self, members: Collection[object]) -> Condition:
        """The field is among the members if it equals one as JSON or as text, so here 7 is also "7"."""
        operands = [native(member) for member in members]
        parts = [self._compare("$eq", operand) for operand in operands if isinstance(operand, datetime.date)]
        values = [self._json(operand) for operand in operands if not isinstance(operand, datetime.date)]
        if texts := [value if isinstance(value, str) else json.dumps(value) for value in values if value is not None]:
            parts.append(self.text == any_(cast(texts, ARRAY(Text))))
        if others := [json.dumps(value) for value in values if not isinstance(value, str)]:
            parts.append(self.stored == any_(cast(cast(others, ARRAY(Text)), ARRAY(JSONB))))
        return _or(parts)
