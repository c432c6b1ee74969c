"""SQLAlchemy conditions as a search's `filter` and `params`.

The text holds `$n` for each value, and `params` holds the statement's own bound parameters. So the SQL is the same
for any values, and SQLAlchemy's cache and the server's both hit.
"""

from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any

from sqlalchemy import (
    JSON,
    REAL,
    BindParameter,
    ColumnElement,
    DateTime,
    Dialect,
    Enum,
    Float,
    FromClause,
    Integer,
    Numeric,
    Select,
    String,
    Time,
    TupleType,
    exc,
    literal_column,
    tuple_,
)
from sqlalchemy.dialects.postgresql import INTERVAL, JSONPATH
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.types import TypeEngine, UserDefinedType

from pgvec_py.sqlalchemy.reading import side_compiler


class _Members(UserDefinedType[Any]):
    """The list of an IN as one array; for a list of tuples, the array of their members at `position`."""

    cache_ok = True

    def __init__(self, member: TypeEngine[Any], position: int | None) -> None:
        self.member, self.position = member, position

    def bind_processor(self, dialect: Dialect) -> Any:
        process = self.member._cached_bind_processor(dialect) or (lambda value: value)
        return lambda values: [process(value) for value in self._members(values, dialect)]

    def literal_processor(self, dialect: Dialect) -> Any:
        process: Any = self.member._cached_literal_processor(dialect)
        return lambda values: f"ARRAY[{', '.join(map(process, self._members(values, dialect)))}]"

    def _members(self, values: Iterable[Any], dialect: Dialect) -> Iterable[Any]:
        members = values if self.position is None else (value[self.position] for value in values)
        if not isinstance(self.member, Integer):
            return members
        # A list takes its type from its first member, so a later one can have a fraction. A driver's cast rounds it.
        if _is_cast_by_driver(self.member, dialect):
            return (round(member) if isinstance(member, float) else member for member in members)
        return (member for member in members if not isinstance(member, float | Decimal) or member % 1 == 0)


def _is_cast_by_driver(type_: TypeEngine[Any], dialect: Dialect) -> bool:
    return dialect._bind_typing_render_casts and type_._unwrapped_dialect_impl(dialect).render_bind_cast


def _is_real(type_: TypeEngine[Any]) -> bool:
    """Tell whether a column holds float4, which PostgreSQL also makes of FLOAT(24) and less."""
    return isinstance(type_, REAL) or isinstance(type_, Float) and (type_.precision or 53) <= 24


def _cast(compiler: SQLCompiler, type_: TypeEngine[Any]) -> str:
    """The cast to `type_`, with no length or scale that would cut a value short.

    It is empty where a value should take its type from the condition, as a quoted constant does.
    """
    if isinstance(type_, _Members):
        member = _cast(compiler, type_.member)
        return member and member + "[]"
    impl = type_._unwrapped_dialect_impl(compiler.dialect)
    if isinstance(impl, JSON.JSONIntIndexType):
        return "::integer"
    if isinstance(impl, JSON.JSONPathType) and not isinstance(type_, JSONPATH):
        return "::text[]"
    if isinstance(impl, Float | Numeric):
        return "::float8" if isinstance(impl, Float) else "::numeric"
    typed_by_driver = _is_cast_by_driver(type_, compiler.dialect)
    if not typed_by_driver and isinstance(impl, INTERVAL):
        return "::interval"
    if not typed_by_driver and isinstance(impl, DateTime | Time):
        return ("::time" if isinstance(impl, Time) else "::timestamp") + ("tz" if impl.timezone else "")
    is_text = isinstance(impl, String) and not (isinstance(impl, Enum) and impl.native_enum)
    is_open = not typed_by_driver and (impl._isnull or is_text or isinstance(impl, JSON.JSONElementType))
    return "" if is_open or compiler.dialect.name != "postgresql" else compiler.render_bind_cast(type_, impl, "")


def _render_bind(compiler: SQLCompiler, bind: BindParameter[Any], **kw: Any) -> str:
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
    outer_kw: dict[str, Any]
    values: list[str]
    correlated: Collection[FromClause]

    def placeholder(self, rendered: str) -> str:
        self.values.append(f"CAST({rendered} AS text)")
        return f"${len(self.values)}"

    def bindparam_string(self, name: str, *args: Any, **kw: Any) -> str:
        bind = self.binds[name]
        if bind.expanding:
            raise exc.CompileError("in a search's conditions, a list of values can only follow in_() or not_in()")
        rendered = _render_bind(self.outer, bind, skip_bind_expression=True, **self.outer_kw)
        cast = _cast(self, bind.type)
        driver_needs = cast or ("::text[]" if isinstance(bind.type, _Members) else "")
        return self.placeholder(rendered if rendered.endswith(driver_needs) else f"({rendered}){driver_needs}") + cast

    def visit_column(self, column: Any, *args: Any, **kw: Any) -> str:  # type: ignore[override]
        """A column of an enclosing statement, as in a LATERAL join, is a value to the search."""
        if column.table in self.correlated and not any(column.table in e["asfrom_froms"] for e in self.stack[1:]):
            cast = "::real" if _is_real(column.type) else _cast(self, column.type)
            return self.placeholder(self.outer.process(column, **self.outer_kw)) + cast
        return super().visit_column(column, *args, **kw)

    def _array(self, bind: BindParameter[Any], member: TypeEngine[Any], position: int | None) -> str:
        array = bind._clone(maintain_key=True)
        array.expanding, array.type = False, _Members(member, position)
        return _render_bind(self, array)

    def _list_for(self, left: TypeEngine[Any], bind: BindParameter[Any]) -> str:
        """Render the list of an IN as an array of the type in which the statement itself compares."""
        driver = getattr(self.dialect, "driver", None)  # the dialect of str() has none
        if driver != "psycopg2" or not isinstance(bind.type, Integer | Float | Numeric):
            return self._array(bind, bind.type, None)
        # psycopg2 writes numbers as bare constants, and several of those take the type of a real column.
        if _is_real(left):
            array = self._array(bind, Float(), None)
            return f"CASE WHEN cardinality({array}) > 1 THEN {array}::real[]::float8[] ELSE {array} END"
        return self._array(bind, left if isinstance(left, Float | Numeric) else bind.type, None)

    def _membership(self, binary: Any, **kw: Any) -> str | None:
        bind = binary.right
        while not isinstance(bind, BindParameter) and hasattr(bind, "_resolved"):  # a lambda's variable
            bind = bind._resolved
        if not isinstance(bind, BindParameter) or not bind.expanding:
            return None
        left = self.process(binary.left, **kw)
        if isinstance(bind.type, TupleType):
            members: list[tuple[Any, int | None]] = [(member, i) for i, member in enumerate(bind.type.types)]
        elif bind.type._has_bind_expression:
            members = [(bind.type, None)]
        else:
            return f"{left} = ANY ({self._list_for(binary.left.type, bind)})"
        arrays = [self._array(bind, *member) for member in members]
        arrays = [array if "::" in array else f"{array}::text[]" for array in arrays]
        names = [f"member_{i}" for i in range(len(members))]
        picked: list[Any] = [literal_column(name, member) for name, (member, _) in zip(names, members, strict=True)]
        picked = [c.type.bind_expression(c) if c.type._has_bind_expression else c for c in picked]
        columns = ", ".join(self.process(column, **kw) for column in picked)
        return f"{left} IN (SELECT {columns} FROM unnest({', '.join(arrays)}) AS members ({', '.join(names)}))"

    def visit_in_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        return self._membership(binary, **kw) or self._generate_generic_binary(binary, " IN ", **kw)

    def visit_not_in_op_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        membership = self._membership(binary, **kw)
        return f"(NOT ({membership}))" if membership else super().visit_not_in_op_binary(binary, operator, **kw)


class Filters:
    """Renders the conditions of one search. They share one list of `params`."""

    def __init__(self, outer: SQLCompiler, correlated: set[FromClause], **kw: Any) -> None:
        self.params: list[str] = []
        self._outer, self._correlated, self._kw = outer, correlated, kw

    def render(
        self,
        conditions: Sequence[ColumnElement[Any]],
        table: FromClause,
        froms: Sequence[FromClause],
        keys: Sequence[ColumnElement[Any]],
    ) -> str | None:
        """A condition on `table` for the rows that `SELECT keys FROM froms WHERE conditions` gives; None for all."""
        alone = list(froms) == [table]
        if alone and not conditions:
            return None
        compiler = side_compiler(_FilterCompiler, self._outer)
        compiler.outer = self._outer
        compiler.outer_kw = self._kw
        compiler.values = self.params
        compiler.correlated = self._correlated

        def enter(froms: set[FromClause]) -> None:
            entry: Any = {"asfrom_froms": froms, "correlate_froms": froms | self._correlated, "selectable": None}
            compiler.stack.append(entry)

        enter(self._correlated)
        if alone:
            enter({table})
            text = compiler._generate_delimited_and_list(conditions)  # as in WHERE, where text() gets no brackets
        else:
            # A raw SELECT is not the ORM's, which has made its joins and added its criteria already.
            rows = Select._create_raw_select(
                _raw_columns=list(keys),
                _from_obj=tuple(froms),
                _where_criteria=tuple(conditions),
                _correlate=tuple(self._correlated),
                _auto_correlate=False,
            )
            text = f"{compiler.process(tuple_(*table.primary_key))} IN ({compiler.process(rows)})"
        return f"({compiler._render_cte_clause()} SELECT {text})" if compiler.ctes else text
