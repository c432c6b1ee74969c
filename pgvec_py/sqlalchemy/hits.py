"""The call of a search function in a statement's FROM list.

A condition outside a search would starve it of rows. So the call is rendered last of all, from the SELECT that
holds it as the compiler finally sees it: by then the ORM has made its joins and added its loader criteria.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import (
    BinaryExpression,
    BooleanClauseList,
    ColumnElement,
    Dialect,
    FromClause,
    Integer,
    Join,
    TableValuedAlias,
    Uuid,
    column,
    exc,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import operators
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.elements import _anonymous_label
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.sql.visitors import InternalTraversal, iterate
from sqlalchemy.types import NullType, TypeEngine

from pgvec_py.client.calls import ARGUMENT_TYPES
from pgvec_py.sqlalchemy.filters import Filters
from pgvec_py.sqlalchemy.quoting import index_literal, literal

DEFAULT_K = 10


class Arguments(ColumnElement[Any]):
    """The values of one search. They ride in the WHERE list, where they render as nothing.

    So all searches of a column start from one ready-made SELECT, and a later value overrides an earlier one.
    """

    type = NullType()
    inherit_cache = True
    _traverse_internals = [
        ("names", InternalTraversal.dp_plain_obj),
        ("values", InternalTraversal.dp_clauseelement_tuple),
    ]

    def __init__(self, values: dict[str, ColumnElement[Any]]) -> None:
        self.names, self.values = tuple(values), tuple(values.values())


@compiles(Arguments)
def _render_nothing(element: Arguments, compiler: SQLCompiler, **kw: Any) -> str:
    return ""


class SearchCall(FunctionElement[Any]):
    """`function` on `indexes` of `table`. Its clauses are the key as the statement names it, perhaps by an alias."""

    inherit_cache = True
    _traverse_internals = [
        *FunctionElement._traverse_internals,
        ("function", InternalTraversal.dp_string),
        ("indexes", InternalTraversal.dp_plain_obj),
        ("table", InternalTraversal.dp_has_cache_key),
    ]

    def __init__(self, function: str, indexes: tuple[str, ...], table: Any, keys: Sequence[Any]) -> None:
        super().__init__(*keys)
        self.function, self.indexes, self.table = function, indexes, table

    def hits(self, measures: dict[str, TypeEngine[Any]]) -> TableValuedAlias:
        """The result: `key_0`, ... for the key, `neighbor_key_0`, ... from `neighbors`, `measures` and `position`."""
        prefixes = ("key", "neighbor_key") if self.function == "neighbors" else ("key",)
        keys = {f"{prefix}_{i}": key.type for prefix in prefixes for i, key in enumerate(self.table.primary_key)}
        columns = {**keys, **measures, "position": Integer()}
        return self.table_valued(*(column(name, type_) for name, type_ in columns.items()))


def _is_hits(from_: FromClause) -> bool:
    return isinstance(from_, TableValuedAlias) and isinstance(from_.element, SearchCall)


def _key_type(table: Any, dialect: Dialect) -> str:
    impl, *more = (key.type._unwrapped_dialect_impl(dialect) for key in table.primary_key)
    if not more and isinstance(impl, Integer):
        return "bigint"
    return "uuid" if not more and isinstance(impl, Uuid) and impl.native_uuid else "text"


def _sql_type(compiler: SQLCompiler, type_: TypeEngine[Any]) -> str:
    sql = compiler.dialect.type_compiler_instance.process(type_, identifier_preparer=compiler.preparer)
    return sql.partition(" COLLATE ")[0]


def _flatten(conditions: Iterable[Any]) -> Iterator[Any]:
    for condition in conditions:
        if isinstance(condition, BooleanClauseList) and condition.operator is operators.and_:
            yield from _flatten(condition.clauses)
        else:
            yield condition


class _Scope:
    """The SELECT that holds a search, sorted into what the search must apply and what can only follow it."""

    def __init__(self, entry: Any, function: str) -> None:
        self.select = entry["selectable"]
        self.arguments: dict[str, Any] = {}
        self.conditions: list[ColumnElement[Any]] = []
        self.bounds: list[ColumnElement[Any]] = []
        where = list(_flatten(self.select._where_criteria))
        shown = [from_ for from_ in entry["compile_state"].froms if from_ in entry["asfrom_froms"]]
        self._later = {part for from_ in shown for part in from_._from_objects if _is_hits(part)}
        self._named = {getattr(element, "table", None) for condition in where for element in iterate(condition)}
        self.froms = [self._before_search(from_) for from_ in shown]
        for condition in where:
            if isinstance(condition, Arguments):
                self.arguments.update(zip(condition.names, condition.values, strict=True))
            elif self._later.isdisjoint(condition._from_objects):
                self.conditions.append(condition)
            else:
                self._follow(condition, function)

    def _before_search(self, from_: FromClause) -> FromClause:
        """`from_` without the hits, what is joined to them, and the outer joins of eager loading."""
        if not isinstance(from_, Join):
            return from_
        assert from_.onclause is not None
        right = from_.right._from_objects
        tables = [part for part in right if not isinstance(part, Join)]
        # Text cannot name an anonymous alias, so `_named` knows of every use of one.
        anonymous = all(isinstance(getattr(part, "name", None), _anonymous_label) for part in tables)
        unused = from_.isouter and not from_.full and anonymous and self._named.isdisjoint(right)
        if not unused:
            self._named.update(getattr(element, "table", None) for element in iterate(from_.onclause))
        left = self._before_search(from_.left)
        if not self._later.isdisjoint(from_.onclause._from_objects):
            self._later.update(right)
            return left
        return left if unused else Join(left, from_.right, from_.onclause, from_.isouter, from_.full)

    def _follow(self, condition: Any, function: str) -> None:
        """A condition on the hits stays outside, which is right only where it cuts off the tail."""
        if isinstance(condition, BinaryExpression) and self._later.isdisjoint(condition.right._from_objects):
            measure = getattr(condition.left, "name", None)
            if measure == "distance" and condition.operator in (operators.lt, operators.le):
                if not condition.right._from_objects:
                    self.bounds.append(condition.right)
                    return
            if measure == "score" and condition.operator in (operators.gt, operators.ge):
                return
        if function != "neighbors" and "k" not in self.arguments:
            raise exc.CompileError(
                "a condition on the hits can only be `distance < x` or `score > x`: any other would leave too few rows."
                " Use .after() for the next page, or give k= to choose among the k best"
            )


def _arguments(call: SearchCall, compiler: SQLCompiler, entry: Any, **kw: Any) -> list[str]:
    scope = _Scope(entry, call.function)
    given, keys, key_type = scope.arguments, list(call.clauses), _key_type(call.table, compiler.dialect)

    def value(element: ColumnElement[Any], sql_type: str) -> str:
        return f"CAST({compiler.process(element, **kw)} AS {sql_type})"

    indexes = [index_literal(compiler.preparer, call.table, name) for name in call.indexes]
    queries = [value(given.pop(name), ARGUMENT_TYPES[name]) for name in ("query", "text") if name in given]
    required = [item for pair in zip(indexes, queries, strict=False) for item in pair] or indexes
    named = {} if key_type == "bigint" else {"key_type": f"NULL::{key_type}"}

    bounds = [*scope.bounds, *([given.pop("max_distance")] if "max_distance" in given else [])]
    if bounds:
        named["max_distance"] = f"least({', '.join(value(bound, 'float8') for bound in bounds)})"
    if "k" not in given:
        named["k"] = _k(scope.select, call.function, bool(bounds), value)

    after = [given.pop(name) for name in list(given) if name.startswith("after_key_")]
    if after and scope.select._distinct and not scope.select._distinct_on and not sorts_as_server(keys):
        raise exc.CompileError(
            "after() cannot follow a distinct() page unless the key is one integer or uuid: tied rows would repeat."
            " Use .where(relationship.any(...)) in place of the join, or .offset()"
        )
    if after:
        # The server knows a key that is not an integer by a text that no session setting changes.
        parts = [value(part, _sql_type(compiler, key.type)) for part, key in zip(after, keys, strict=True)]
        parts = [f"pgvec._key_text({part})" if key_type == "text" else part for part in parts]
        named["after_id"] = f"ARRAY[{', '.join(parts)}]::text" if len(parts) > 1 else parts[0]

    filters = Filters(compiler, entry["correlate_froms"] - entry["asfrom_froms"], **kw)
    source = [given.pop("source")] if "source" in given else []
    text = filters.render(scope.conditions, call.table, scope.froms, keys)
    if text:
        named["filter"] = literal(text)
    if call.function == "neighbors":
        own = filters.render(source, call.table, scope.froms, keys) if source else None
        if text or own:
            named["source_filter"] = literal(" AND ".join(part for part in (text, own) if part))
    if filters.params:
        named["params"] = f"ARRAY[{', '.join(filters.params)}]"

    named.update({name: value(element, ARGUMENT_TYPES[name]) for name, element in given.items()})
    return [*required, *(f"{name} => {text}" for name, text in named.items())]


def _k(select: Any, function: str, bounded: bool, value: Any) -> str:
    """Enough hits for the statement's LIMIT and OFFSET. In `neighbors` those count pairs, not hits for each row."""
    limit = select._limit_clause if select._fetch_clause is None else select._fetch_clause
    offset = select._offset_clause
    if function == "neighbors":
        limit = offset = None
    if limit is None and bounded:
        return "NULL::integer"
    k = str(DEFAULT_K) if limit is None else value(limit, "integer")
    if offset is not None:
        k += f" + {value(offset, 'integer')}"
    return f"greatest({k}, 1)"  # LIMIT 0 is valid, and k => 0 is not


@compiles(SearchCall)
def _render_call(call: SearchCall, compiler: SQLCompiler, enclosing_alias: Any = None, **kw: Any) -> str:
    kw = {"literal_binds": True} if kw.get("literal_binds") else {}
    # A subquery among the arguments is worked out before the search, so it must not correlate to the searched table.
    entry = compiler.stack[-1]
    enclosing = entry["correlate_froms"] - entry["asfrom_froms"]
    compiler.stack[-1] = {**entry, "correlate_froms": enclosing, "asfrom_froms": set()}
    arguments = _arguments(call, compiler, entry, **kw)
    compiler.stack[-1] = entry

    keys = list(call.table.primary_key)
    as_text = _key_type(call.table, compiler.dialect) == "text"
    columns = []
    for name, hit in enclosing_alias.c.items():
        prefix, is_key, i = name.rpartition("key_")
        if is_key:
            text = f"{prefix}id" if len(keys) == 1 else f"({prefix}id::text[])[{int(i) + 1}]"
            key = f"CAST({text} AS {_sql_type(compiler, hit.type)})" if as_text else text
            columns.append(f"{key} AS {name}")
        elif name != "position":
            columns.append(name)
        elif not sorts_as_server(keys):
            columns.append("row_number() OVER () AS position")
    return f"(SELECT {', '.join(columns)} FROM pgvec.{call.function}({', '.join(arguments)}))"


def sorts_as_server(keys: Sequence[Any]) -> bool:
    """Whether ORDER BY on this key breaks ties as the search does. Paging needs the two to agree."""
    return len(keys) == 1 and isinstance(keys[0].type, Integer | Uuid)
