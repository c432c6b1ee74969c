"""Renders SQLAlchemy conditions as a search's `filter` and `params`.

The text holds `$n` for each value, and `params` holds the statement's own bound parameters. So the SQL is the same
for any values, and SQLAlchemy's cache and the server's both hit. Only a value that says which filter column is meant,
such as a JSON key, has to be in the text. It is bound too, and the server quotes it and puts it in.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, cast

from sqlalchemy import (
    JSON,
    REAL,
    BinaryExpression,
    BindParameter,
    ColumnClause,
    DateTime,
    Dialect,
    Enum,
    Float,
    FromClause,
    Integer,
    Numeric,
    String,
    Table,
    Time,
    TupleType,
    exc,
    literal_column,
    tuple_,
)
from sqlalchemy.dialects.postgresql import INTERVAL, JSONPATH
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.operators import OperatorType
from sqlalchemy.types import UserDefinedType

from pgvec_py.sqlalchemy import internals
from pgvec_py.sqlalchemy.aliases import Expression, Parameter, SqlType
from pgvec_py.sqlalchemy.indexes import constants_of_filter_columns
from pgvec_py.sqlalchemy.quoting import literal
from pgvec_py.sqlalchemy.reading import side_compiler

# PostgreSQL makes float4 of FLOAT(p) up to this precision, and float8 of a greater one or none.
REAL_PRECISION = 24
# Stands on both sides of a constant's number in a rendered condition. No SQL can hold it.
GAP = "\0"


class _Members(UserDefinedType[Iterable[object]]):
    """Binds the list of an IN as one array; or for a list of tuples, the array of their members at `position`."""

    cache_ok = True

    def __init__(self, member: SqlType, position: int | None) -> None:
        self.member = member
        self.position = position

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], list[object]]:
        process = internals.bind_processor_of(self.member, dialect)
        if process is None:
            return lambda values: list(self._members(values, dialect))
        return lambda values: [process(value) for value in self._members(values, dialect)]

    def literal_processor(self, dialect: Dialect) -> Callable[[Iterable[object]], str]:
        # For a type with no literal form, the call fails, and SQLAlchemy reports the value that it could not render.
        process = cast(Callable[[object], str], internals.literal_processor_of(self.member, dialect))
        return lambda values: f"ARRAY[{', '.join(map(process, self._members(values, dialect)))}]"

    def _members(self, values: Iterable[Any], dialect: Dialect) -> Iterable[object]:
        members = values if self.position is None else (value[self.position] for value in values)
        if not isinstance(self.member, Integer):
            return members
        # A list takes its type from its first member, so a later one can have a fraction. A driver's cast rounds it.
        if internals.is_cast_by_driver(self.member, dialect):
            return (round(member) if isinstance(member, float) else member for member in members)
        return (member for member in members if not isinstance(member, float | Decimal) or member % 1 == 0)


def _is_real(type_: SqlType) -> bool:
    """Tell whether a column of this type holds float4."""
    if isinstance(type_, REAL):
        return True
    if isinstance(type_, Float) and type_.precision:
        return type_.precision <= REAL_PRECISION
    return False


def _is_text(type_: SqlType) -> bool:
    return isinstance(type_, String) and not (isinstance(type_, Enum) and type_.native_enum)


def _cast(compiler: SQLCompiler, type_: SqlType) -> str:
    """Return the cast to `type_`, with no length or scale that would cut a value short.

    It is empty where a value should take its type from the condition, as a quoted constant does.
    """
    if isinstance(type_, _Members):
        member = _cast(compiler, type_.member)
        return f"{member}[]" if member else ""
    impl = internals.dialect_type(type_, compiler.dialect)
    if isinstance(impl, JSON.JSONIntIndexType):
        return "::integer"
    if isinstance(impl, JSON.JSONPathType) and not isinstance(type_, JSONPATH):
        return "::text[]"
    if isinstance(impl, Float):
        return "::float8"
    if isinstance(impl, Numeric):
        return "::numeric"
    if not internals.is_cast_by_driver(type_, compiler.dialect):
        if isinstance(impl, INTERVAL):
            return "::interval"
        if isinstance(impl, Time):
            return "::timetz" if impl.timezone else "::time"
        if isinstance(impl, DateTime):
            return "::timestamptz" if impl.timezone else "::timestamp"
        if _is_text(impl) or internals.is_untyped(impl) or isinstance(impl, JSON.JSONElementType):
            return ""
    if compiler.dialect.name != "postgresql":
        return ""
    return cast(str, compiler.render_bind_cast(type_, impl, ""))  # type: ignore[no-untyped-call]


def _list_parameter(element: Expression | None) -> Parameter | None:
    """Return the parameter that holds the list of an IN, or None if its right side is something else."""
    while element is not None and not isinstance(element, BindParameter):
        element = internals.lambda_variable_value(element)
    return element if element is not None and element.expanding else None


def _render_bind(compiler: SQLCompiler, bind: Parameter, **kw: object) -> str:
    """Render a parameter with `compiler`, which then sends its value at each execution."""
    if not isinstance(bind.type, _Members):
        return compiler.process(bind, **kw)
    # The array has its list's key, and so its value at each execution. But the list is in the statement too, so
    # the array needs a name of its own, and must not take the list's place under the key.
    compiler.bind_names.setdefault(bind, f"pgvec_list_{len(compiler.bind_names)}")
    before = compiler.binds.get(bind.key)
    rendered = compiler.process(bind, **kw)
    compiler.binds.pop(bind.key, None)
    if before is not None:
        compiler.binds[bind.key] = before
    return rendered


class _FilterCompiler(SQLCompiler):
    """Renders a condition for the search to run on its own, and hands each value to the statement's compiler."""

    outer: SQLCompiler
    outer_kw: Mapping[str, object]
    values: list[str]
    constants: list[str]
    constant_keys: Collection[str]  # of the parameters that are a part of a declared filter column
    correlated: Collection[FromClause]

    def placeholder(self, rendered: str) -> str:
        """Add a rendered value to the search's `params`, and return the `$n` that stands for it."""
        self.values.append(f"CAST({rendered} AS text)")
        return f"${len(self.values)}"

    def constant(self, spelling: str) -> str:
        """Return the gap for a constant that the SQL expression `spelling` writes out."""
        self.constants.append(spelling)
        return f"{GAP}{len(self.constants) - 1}{GAP}"

    def bindparam_string(self, name: str, *args: object, **kw: object) -> str:
        bind = self.binds[name]
        if bind.expanding:
            raise exc.CompileError("in a search's conditions, a list of values can only follow in_() or not_in()")
        rendered = _render_bind(self.outer, bind, skip_bind_expression=True, **self.outer_kw)
        suffix = _cast(self, bind.type)
        driver_suffix = suffix
        if not suffix and isinstance(bind.type, _Members):
            driver_suffix = "::text[]"
        if not rendered.endswith(driver_suffix):
            rendered = f"({rendered}){driver_suffix}"
        impl = internals.dialect_type(bind.type, self.dialect)
        quoted = f"quote_nullable(CAST({rendered} AS text))"
        if isinstance(impl, JSON.JSONElementType) and not isinstance(bind.type, JSONPATH):
            return self.constant(quoted) + suffix
        # These two are spelled with no cast, as they are in the index's definition.
        if bind.key in self.constant_keys and _is_text(impl):
            return self.constant(quoted)
        if bind.key in self.constant_keys and isinstance(impl, Integer):
            digits = f"coalesce(CAST(CAST({rendered} AS bigint) AS text), 'NULL')"
            return f"({self.constant(digits)})"
        return self.placeholder(rendered) + suffix

    def visit_column(self, column: ColumnClause[object], *args: Any, **kw: Any) -> str:
        """Pass a column of an enclosing statement, as in a LATERAL join, to the search as a value."""
        is_own = any(column.table in level["asfrom_froms"] for level in self.stack[1:])
        if column.table in self.correlated and not is_own:
            suffix = "::real" if _is_real(column.type) else _cast(self, column.type)
            return self.placeholder(self.outer.process(column, **self.outer_kw)) + suffix
        return super().visit_column(column, *args, **kw)

    def _array(self, bind: Parameter, member: SqlType, position: int | None) -> str:
        """Render the list in `bind`, or the members of its tuples at `position`, as one array parameter."""
        array = internals.clone_with_key(bind)
        array.expanding = False
        array.type = _Members(member, position)
        return _render_bind(self, array)

    def _list_for(self, left: SqlType, bind: Parameter) -> str:
        """Render the list of an IN as an array of the type in which the statement itself compares."""
        driver = getattr(self.dialect, "driver", None)  # the dialect of str() has none
        if driver != "psycopg2" or not isinstance(bind.type, Integer | Float | Numeric):
            return self._array(bind, bind.type, None)
        # psycopg2 writes numbers as bare constants, and several of those take the type of a real column.
        if _is_real(left):
            array = self._array(bind, Float(), None)
            return f"CASE WHEN cardinality({array}) > 1 THEN {array}::real[]::float8[] ELSE {array} END"
        return self._array(bind, left if isinstance(left, Float | Numeric) else bind.type, None)

    def _unnested(self, bind: Parameter, members: Sequence[tuple[SqlType, int | None]], **kw: object) -> str:
        """Render a list as a subquery with a column for each of `members`: a type, and its position in a tuple."""
        arrays = []
        names = []
        columns: list[Expression] = []
        for number, (type_, position) in enumerate(members):
            array = self._array(bind, type_, position)
            arrays.append(array if "::" in array else f"{array}::text[]")
            names.append(f"member_{number}")
            column: Expression = literal_column(names[-1], type_)
            if internals.has_bind_expression(column.type):
                column = cast(Expression, column.type.bind_expression(cast(Parameter, column)))
            columns.append(column)
        selected = ", ".join(self.process(column, **kw) for column in columns)
        return f"SELECT {selected} FROM unnest({', '.join(arrays)}) AS members ({', '.join(names)})"

    def _membership(self, binary: BinaryExpression[bool], **kw: object) -> str | None:
        """Render an IN over a list so that the SQL is the same for any length. Return None for any other IN."""
        bind = _list_parameter(binary.right)
        if bind is None:
            return None
        left = self.process(binary.left, **kw)
        if isinstance(bind.type, TupleType):
            members = [(type_, position) for position, type_ in enumerate(bind.type.types)]
            return f"{left} IN ({self._unnested(bind, members, **kw)})"
        if internals.has_bind_expression(bind.type):
            return f"{left} IN ({self._unnested(bind, [(bind.type, None)], **kw)})"
        return f"{left} = ANY ({self._list_for(binary.left.type, bind)})"

    def visit_in_op_binary(self, binary: BinaryExpression[bool], operator: OperatorType, **kw: object) -> str:
        return self._membership(binary, **kw) or internals.render_plain_in(self, binary, kw)

    def visit_not_in_op_binary(self, binary: BinaryExpression[bool], operator: OperatorType, **kw: object) -> str:
        membership = self._membership(binary, **kw)
        if membership:
            return f"(NOT ({membership}))"
        return cast(str, super().visit_not_in_op_binary(binary, operator, **kw))  # type: ignore[no-untyped-call]


class Filters:
    """Renders the conditions of one search. They share one list of `params`."""

    def __init__(self, outer: SQLCompiler, correlated: set[FromClause], **kw: object) -> None:
        self.params: list[str] = []
        self._constants: list[str] = []
        self._outer = outer
        self._correlated = correlated
        self._kw = kw

    def render(
        self,
        conditions: Sequence[Expression],
        table: Table,
        froms: Sequence[FromClause],
        keys: Sequence[Expression],
    ) -> str | None:
        """Render a condition on `table` for the rows of `SELECT keys FROM froms WHERE conditions`; None for all."""
        alone = list(froms) == [table]
        if alone and not conditions:
            return None
        compiler = side_compiler(_FilterCompiler, self._outer)
        compiler.outer = self._outer
        compiler.outer_kw = self._kw
        compiler.values = self.params
        compiler.constants = self._constants
        compiler.constant_keys = {bind.key for each in conditions for bind in constants_of_filter_columns(table, each)}
        compiler.correlated = self._correlated

        internals.enter_select(compiler, self._correlated, self._correlated)
        if alone:
            internals.enter_select(compiler, {table}, self._correlated)
            text = internals.render_conditions(compiler, conditions)
        else:
            # The ORM has made its joins and added its criteria already, and must not do so again.
            rows = internals.raw_select(keys, froms, conditions, self._correlated)
            text = f"{compiler.process(tuple_(*table.primary_key))} IN ({compiler.process(rows)})"
        return f"({internals.render_with_clause(compiler)} SELECT {text})" if compiler.ctes else text

    def as_text(self, rendered: str) -> str:
        """Return the SQL expression that gives a rendered condition as text, with its constants put in."""
        pieces = enumerate(rendered.split(GAP))
        return " || ".join(self._constants[int(piece)] if place % 2 else literal(piece) for place, piece in pieces)
