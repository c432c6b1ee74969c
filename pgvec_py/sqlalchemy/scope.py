"""The SELECT that holds a search, sorted into what the search applies itself and what can only follow it."""

from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import (
    BinaryExpression,
    BooleanClauseList,
    ClauseElement,
    CollectionAggregate,
    ColumnElement,
    FromClause,
    Join,
    Select,
    TableValuedAlias,
    exc,
)
from sqlalchemy.sql import operators
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.elements import _anonymous_label

from pgvec_py.sqlalchemy.arguments import Arguments, Question
from pgvec_py.sqlalchemy.functions import ROW_BY_ROW, VOLATILE
from pgvec_py.sqlalchemy.reading import Name, Reading, name_of, names_in, reader

ANOTHER_SEARCH = (
    "this statement uses the hits, distance or score of another search. Take them from the search itself, or join the"
    " other search as a subquery() with its own limit or k="
)


def _flatten(conditions: Iterable[ColumnElement[Any]]) -> Iterator[ColumnElement[Any]]:
    for condition in conditions:
        if isinstance(condition, BooleanClauseList) and condition.operator is operators.and_:
            yield from _flatten(condition.clauses)
        else:
            yield condition


class Scope:
    """The parts of the SELECT that `compiler` is in the middle of, as they bear on the search that gives `hits`."""

    def __init__(self, compiler: SQLCompiler, hits: TableValuedAlias) -> None:
        entry: Any = compiler.stack[-1]
        self.select: Select[Any] = entry["selectable"]
        self.hits = hits
        self.arguments: dict[str, ColumnElement[Any]] = {}
        self.froms: list[FromClause] = []  # what the filter reads
        self.conditions: list[ColumnElement[Any]] = []  # what the filter applies
        self.bounds: list[ColumnElement[Any]] = []  # each x of `distance < x`
        self.thinning: str | None = None  # a part that can drop hits after the search
        self.has_full_join = False

        self._read = reader(compiler)
        self._tables = names_in(entry["asfrom_froms"])
        self._later = {name_of(hits)}  # the tables that the search cannot see
        self._named: set[Name] = set()

        where = list(_flatten(self.select._where_criteria))
        self._question = self._take_arguments([part for part in where if isinstance(part, Arguments)])
        conditions = [part for part in where if not isinstance(part, Arguments)]
        readings = [self.read(part.self_group(against=operators.and_)) for part in conditions]
        self._has_text = any(reading.has_text for reading in readings)
        self._named.update(*(reading.tables for reading in readings))
        self._sort_froms([from_ for from_ in entry["compile_state"].froms if from_ in entry["asfrom_froms"]])
        self._sort_conditions(conditions, readings)

        self.columns = [self.read(column) for column in self.select._all_selected_columns]
        self.order = [self.read(term) for term in self.select._order_by_clauses]
        self.groups = [self.read(term) for term in self.select._group_by_clauses]
        self.having = [self.read(condition) for condition in self.select._having_criteria]

    def read(self, part: ClauseElement) -> Reading:
        """Find what a part of the SELECT uses, and refuse a distance or a score that is another search's."""
        reading = self._read(part)
        for table, question in reading.questions:
            if table == name_of(self.hits) and not question.is_same(self._question):
                raise exc.CompileError(ANOTHER_SEARCH)
        return reading

    def _take_arguments(self, found: list[Arguments]) -> Question:
        if not found or not all(arguments.question.is_same(found[0].question) for arguments in found):
            raise exc.CompileError(ANOTHER_SEARCH)
        for arguments in found:
            self.arguments.update(zip(arguments.names, arguments.values, strict=True))
        return found[0].question

    def _sort_froms(self, froms: list[FromClause]) -> None:
        if any(from_ is self.hits for from_ in froms):  # it came in with a column, and nothing joins it to a table
            raise exc.CompileError(ANOTHER_SEARCH)
        for from_ in froms:
            if not isinstance(from_, Join):
                self._named.update(self.read(from_).tables)
        for from_ in froms:
            if isinstance(from_, Join) or self._later.isdisjoint(self.read(from_).tables):
                self.froms.append(self._before_search(from_))
            else:
                self._later.update(names_in([from_]))
                self.thinning = "a join that depends on the hits"

    def _before_search(self, from_: FromClause) -> FromClause:
        """Return `from_` without the hits, what is joined to them, and the outer joins that nothing uses."""
        if not isinstance(from_, Join):
            return from_
        assert from_.onclause is not None
        right = names_in([from_.right])
        if right == {name_of(self.hits)}:
            self._named.update(self.read(from_.onclause).tables)
            return self._before_search(from_.left)

        readings = [self.read(from_.onclause), self.read(from_.right)]
        uses = readings[0].tables | readings[1].tables
        keeps_rows = from_.isouter and not from_.full
        # Eager loading joins anonymous aliases, whose columns only text can name without `_named` knowing.
        is_anonymous = all(isinstance(name, _anonymous_label) for _, name in right)
        is_unused = keeps_rows and is_anonymous and not self._has_text and self._named.isdisjoint(right)
        if not is_unused:
            self._named.update(uses)
            self._has_text |= readings[0].has_text
        self.has_full_join |= from_.full

        left = self._before_search(from_.left)
        if not self._later.isdisjoint(uses):
            self._later.update(right)
            if not keeps_rows:
                self.thinning = "a join that depends on the hits"
            return left
        return left if is_unused else Join(left, from_.right, from_.onclause, from_.isouter, from_.full)

    def _sort_conditions(self, conditions: list[ColumnElement[Any]], readings: list[Reading]) -> None:
        all_must_hold = not any(reading.has_bare_or for reading in readings)
        for condition, reading in zip(conditions, readings, strict=True):
            if volatile := reading.calls & VOLATILE:
                self.thinning = f"a condition that calls {min(volatile)}()"
            elif self._later.isdisjoint(reading.tables):
                self.conditions.append(condition)
            elif not (all_must_hold and self._take_cutoff(condition)):
                self.thinning = "a condition on the hits other than `distance < x` or `score > x`"

    def _take_cutoff(self, condition: ColumnElement[Any]) -> bool:
        """Tell whether a condition only cuts off the worst hits, and note its radius if it has one."""
        if not isinstance(condition, BinaryExpression):
            return False
        if condition.operator in (operators.lt, operators.le):
            lesser, greater = condition.left, condition.right
        elif condition.operator in (operators.gt, operators.ge):
            greater, lesser = condition.left, condition.right
        else:
            return False
        if "score" in self.hits.c:
            return self._is_column(greater, "score") and self._is_constant(lesser)
        if self._is_column(lesser, "distance") and self._is_constant(greater):
            self.bounds.append(greater)
            return True
        return False

    def _is_column(self, element: ColumnElement[Any], name: str) -> bool:
        return self.read(element).sql == self.read(self.hits.c[name]).sql

    def _is_constant(self, element: ColumnElement[Any]) -> bool:
        """Tell whether an expression has one value for all the rows of the SELECT."""
        reading = self.read(element)
        if isinstance(element, CollectionAggregate) or reading.has_text:
            return False
        return self._tables.isdisjoint(reading.tables) and reading.calls <= ROW_BY_ROW
