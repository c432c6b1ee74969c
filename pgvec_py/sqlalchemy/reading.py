"""What a part of a statement uses: which tables, and which functions.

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

from pgvec_py.sqlalchemy.arguments import QUESTION, Question

C = TypeVar("C", bound=SQLCompiler)
Name = tuple[str | None, str | None]

_STRING = re.compile(r"'[^']*'")
_CALL = re.compile(r'((?:(?:"[^"]*"|[\w$]+)\.)*(?:"[^"]*"|[\w$]+))\s*\(')
_INNERMOST_BRACKETS = re.compile(r"\([^()]*\)")


def name_of(from_: FromClause) -> Name:
    """Return what SQL knows a table or an alias by, which stays the same when SQLAlchemy copies it."""
    return from_.schema, getattr(from_, "name", None)


def names_in(froms: Iterable[FromClause]) -> set[Name]:
    """Return the names of the tables and aliases that `froms` are made of."""
    return {name_of(part) for from_ in froms for part in from_._from_objects if hasattr(part, "name")}


def calls_in(sql: str) -> set[str]:
    """Return each name that stands before a bracket: the functions, and some of SQL's own words."""
    return {name.lower() for name in _CALL.findall(_STRING.sub("?", sql))}


@dataclass
class Reading:
    """What one part of a SELECT uses."""

    sql: str = ""  # with labels resolved, and ? for each value, subquery and window
    subqueries: list[str] = field(default_factory=list)
    windows: list[Over[Any]] = field(default_factory=list)
    tables: set[Name] = field(default_factory=set)  # those that are not a subquery's own
    questions: list[tuple[Name, Question]] = field(default_factory=list)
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

    def visit_bindparam(self, *args: Any, **kw: Any) -> str:  # type: ignore[override]
        return "?"

    def visit_label(self, label: Label[Any], **kw: Any) -> str:  # type: ignore[override]
        return self.process(label.element)

    def visit_select(self, *args: Any, **kw: Any) -> str:  # type: ignore[override]
        self.reading.subqueries.append(super().visit_select(*args, **kw))
        return "?"

    def visit_over(self, over: Over[Any], **kw: Any) -> str:
        if len(self.stack) == 1:
            self.reading.windows.append(over)
        super().visit_over(over, **kw)
        return "?"

    def visit_textclause(self, clause: TextClause, **kw: Any) -> str:  # type: ignore[override]
        self.reading.has_text = True
        return super().visit_textclause(clause, **kw)

    def visit_column(self, column: ColumnClause[Any], **kw: Any) -> str:  # type: ignore[override]
        if column.table is None:
            self.reading.has_text |= any(character.isalpha() for character in column.name)
        elif (name := name_of(column.table)) not in self._subquery_tables():
            self.reading.tables.add(name)
            if QUESTION in column._annotations:
                self.reading.questions.append((name, column._annotations[QUESTION]))
        return super().visit_column(column, **kw)

    def _subquery_tables(self) -> set[Name]:
        return names_in(from_ for entry in self.stack[1:] for from_ in entry["asfrom_froms"])


@cache
def _with_mixin(mixin: type, base: type) -> type:
    return type(mixin.__name__, (mixin, base), {})


def side_compiler(mixin: type[C], outer: SQLCompiler) -> C:
    """Make an empty compiler that renders as `outer` does, but for what `mixin` overrides."""
    bases: tuple[type, type] = mixin, outer.dialect.statement_compiler
    compiler: C = _with_mixin(*bases)(outer.dialect, None)
    compiler.preparer = outer.preparer
    compiler._global_attributes = outer._global_attributes  # loader criteria, for subqueries
    return compiler


def reader(outer: SQLCompiler) -> Callable[[ClauseElement], Reading]:
    """Make a function that reads parts of the SELECT that `outer` is in the middle of."""
    compiler = side_compiler(_ReadingCompiler, outer)
    compiler.stack.append(outer.stack[-1])

    def read(part: ClauseElement) -> Reading:
        reading = compiler.reading = Reading()
        is_table = isinstance(part, FromClause) and not isinstance(part, ColumnElement)
        reading.sql = compiler.process(part, asfrom=True) if is_table else compiler.process(part)
        return reading

    return read
