"""Finds which tables and functions a part of a statement uses.

The part is compiled on the side to find out. Only the compiler knows what a subquery correlates to, what a label's
name stands for, and what text() or a construct of the user's own puts in the SQL.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import ClauseElement, ColumnClause, ColumnElement, FromClause, Label, Over, TextClause
from sqlalchemy.sql.compiler import SQLCompiler

from pgvec_py.sqlalchemy import internals
from pgvec_py.sqlalchemy.arguments import QUERY, SearchQuery

C = TypeVar("C", bound=SQLCompiler)
Name = tuple[str | None, str | None]  # the schema and name of a table or an alias

_STRING = re.compile(r"'[^']*'")
_CALL = re.compile(r'((?:(?:"[^"]*"|[\w$]+)\.)*(?:"[^"]*"|[\w$]+))\s*\(')
_INNERMOST_BRACKETS = re.compile(r"\([^()]*\)")


def name_of(from_: FromClause) -> Name:
    """Return what SQL knows a table or an alias by, which stays the same when SQLAlchemy copies it."""
    return from_.schema, getattr(from_, "name", None)


def names_in(froms: Iterable[FromClause]) -> set[Name]:
    """Return the names of the tables and aliases that `froms` are made of."""
    return {name_of(part) for from_ in froms for part in internals.froms_within(from_) if hasattr(part, "name")}


def calls_in(sql: str) -> set[str]:
    """Return each name that stands before a bracket: the functions, and some of SQL's own words."""
    return {name.lower() for name in _CALL.findall(_STRING.sub("?", sql))}


@dataclass
class Reading:
    """Records what one part of a SELECT uses."""

    sql: str = ""  # with labels resolved, and ? for each value, subquery and window
    subqueries: list[str] = field(default_factory=list)
    windows: list[Over[object]] = field(default_factory=list)
    tables: set[Name] = field(default_factory=set)  # those that are not a subquery's own
    search_queries: list[tuple[Name, SearchQuery]] = field(default_factory=list)
    has_text: bool = False  # SQL written by hand can name any column

    @property
    def calls(self) -> set[str]:
        return calls_in(self.sql)

    @property
    def has_bare_or(self) -> bool:
        """Whether an OR stands outside all brackets, where it takes in the conditions around it."""
        sql = _STRING.sub("?", self.sql)
        while _INNERMOST_BRACKETS.search(sql):
            sql = _INNERMOST_BRACKETS.sub("?", sql)
        return re.search(r"\bor\b", sql, re.IGNORECASE) is not None


class _ReadingCompiler(SQLCompiler):
    """Fills in `reading`. The SQL that it makes is never run."""

    reading: Reading

    def visit_bindparam(self, *args: object, **kw: object) -> str:
        return "?"

    def visit_label(self, label: Label[object], **kw: object) -> str:  # type: ignore[override]
        return self.process(label.element)

    def visit_select(self, *args: object, **kw: object) -> str:
        self.reading.subqueries.append(super().visit_select(*args, **kw))  # type: ignore[no-untyped-call]
        return "?"

    def visit_over(self, over: Over[object], **kw: object) -> str:
        if len(self.stack) == 1:
            self.reading.windows.append(over)
        super().visit_over(over, **kw)  # type: ignore[no-untyped-call]
        return "?"

    def visit_textclause(self, clause: TextClause, **kw: object) -> str:  # type: ignore[override]
        self.reading.has_text = True
        sql: str = super().visit_textclause(clause, **kw)  # type: ignore[no-untyped-call]
        return sql

    def visit_column(self, column: ColumnClause[object], **kw: Any) -> str:  # type: ignore[override]
        if column.table is None:
            self.reading.has_text |= any(character.isalpha() for character in column.name)
        elif (name := name_of(column.table)) not in self._subquery_tables():
            self.reading.tables.add(name)
            search_query = internals.annotations_of(column).get(QUERY)
            if isinstance(search_query, SearchQuery):
                self.reading.search_queries.append((name, search_query))
        return super().visit_column(column, **kw)

    def _subquery_tables(self) -> set[Name]:
        return names_in(from_ for level in self.stack[1:] for from_ in level["asfrom_froms"])


@cache
def _with_mixin(mixin: type, base: type) -> type:
    """Return a subclass of the dialect's compiler `base` in which the methods of `mixin` come first."""
    return type(mixin.__name__, (mixin, base), {})


def side_compiler(mixin: type[C], outer: SQLCompiler) -> C:
    """Make an empty compiler that renders as `outer` does, but for what `mixin` overrides."""
    bases: tuple[type, type] = mixin, outer.dialect.statement_compiler
    compiler: C = _with_mixin(*bases)(outer.dialect, None)
    compiler.preparer = outer.preparer
    internals.copy_loader_criteria(outer, compiler)
    return compiler


def reader(outer: SQLCompiler) -> Callable[[ClauseElement], Reading]:
    """Make a function that reads parts of the SELECT that `outer` is in the middle of."""
    compiler = side_compiler(_ReadingCompiler, outer)
    compiler.stack.append(outer.stack[-1])

    def read(part: ClauseElement) -> Reading:
        reading = Reading()
        compiler.reading = reading
        is_table = isinstance(part, FromClause) and not isinstance(part, ColumnElement)
        reading.sql = compiler.process(part, asfrom=True) if is_table else compiler.process(part)
        return reading

    return read
