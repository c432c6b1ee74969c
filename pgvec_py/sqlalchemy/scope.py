"""Sorts the SELECT that holds a search into what the search applies itself and what can only follow it."""

from collections.abc import Iterable, Iterator

from sqlalchemy import (
    BinaryExpression,
    BooleanClauseList,
    ClauseElement,
    CollectionAggregate,
    FromClause,
    Join,
    TableValuedAlias,
    exc,
)
from sqlalchemy.sql import operators
from sqlalchemy.sql.compiler import SQLCompiler

from pgvec_py.sqlalchemy import internals
from pgvec_py.sqlalchemy.aliases import Expression
from pgvec_py.sqlalchemy.arguments import Arguments, SearchQuery
from pgvec_py.sqlalchemy.functions import ROW_BY_ROW, VOLATILE
from pgvec_py.sqlalchemy.reading import Name, Reading, name_of, names_in, reader

ANOTHER_SEARCH = (
    "this statement uses the hits, distance or score of another search. Take them from the search itself, or join the"
    " other search as a subquery() with its own limit or k="
)


def _flatten(conditions: Iterable[Expression]) -> Iterator[Expression]:
    """Yield the conditions one by one, with each AND taken apart."""
    for condition in conditions:
        if isinstance(condition, BooleanClauseList) and condition.operator is operators.and_:
            yield from _flatten(condition.clauses)
        else:
            yield condition


class Scope:
    """Sorts the parts of the SELECT that `compiler` is in the middle of, for the search that gives `hits`."""

    def __init__(self, compiler: SQLCompiler, hits: TableValuedAlias) -> None:
        self.select = internals.current_select(compiler)
        self.hits = hits
        self.arguments: dict[str, Expression] = {}
        self.froms: list[FromClause] = []  # what the filter reads
        self.conditions: list[Expression] = []  # what the filter applies
        self.bounds: list[Expression] = []  # each x of `distance < x`
        self.drops_hits: str | None = None  # names a part that can drop hits after the search
        self.has_full_join = False

        self._read = reader(compiler)
        self._tables = names_in(compiler.stack[-1]["asfrom_froms"])
        self._after_search = {name_of(hits)}  # the tables that the search cannot see
        self._referenced: set[Name] = set()  # the tables that a condition or a needed join refers to

        where = list(_flatten(self.select.where))
        self._search_query = self._take_arguments([part for part in where if isinstance(part, Arguments)])
        conditions = [part for part in where if not isinstance(part, Arguments)]
        readings = [self.read(part.self_group(against=operators.and_)) for part in conditions]
        self._has_text = any(reading.has_text for reading in readings)
        self._referenced.update(*(reading.tables for reading in readings))
        self._sort_froms(internals.current_froms(compiler))
        self._sort_conditions(conditions, readings)

        self.columns = [self.read(column) for column in self.select.columns]
        self.order = [self.read(term) for term in self.select.order_by]
        self.groups = [self.read(term) for term in self.select.group_by]
        self.having = [self.read(condition) for condition in self.select.having]

    def read(self, part: ClauseElement) -> Reading:
        """Find what a part of the SELECT uses, and refuse a distance or a score that is another search's."""
        reading = self._read(part)
        for table, search_query in reading.search_queries:
            if table == name_of(self.hits) and not search_query.is_same(self._search_query):
                raise exc.CompileError(ANOTHER_SEARCH)
        return reading

    def _take_arguments(self, found: list[Arguments]) -> SearchQuery:
        """Collect the search's arguments from the WHERE list, and return the one query that they belong to."""
        if not found or not all(arguments.search_query.is_same(found[0].search_query) for arguments in found):
            raise exc.CompileError(ANOTHER_SEARCH)
        for arguments in found:
            self.arguments.update(zip(arguments.names, arguments.values, strict=True))
        return found[0].search_query

    def _sort_froms(self, froms: list[FromClause]) -> None:
        """Put into `self.froms` those items of the FROM list that do not depend on the hits."""
        if any(from_ is self.hits for from_ in froms):  # it came in with a column, and nothing joins it to a table
            raise exc.CompileError(ANOTHER_SEARCH)
        for from_ in froms:
            if not isinstance(from_, Join):
                self._referenced.update(self.read(from_).tables)
        for from_ in froms:
            if isinstance(from_, Join) or self._after_search.isdisjoint(self.read(from_).tables):
                self.froms.append(self._before_search(from_))
            else:
                self._after_search.update(names_in([from_]))
                self.drops_hits = "a join that depends on the hits"

    def _before_search(self, from_: FromClause) -> FromClause:
        """Return `from_` without the hits, what is joined to them, and the outer joins that nothing uses."""
        if not isinstance(from_, Join):
            return from_
        assert from_.onclause is not None
        right = names_in([from_.right])
        if right == {name_of(self.hits)}:
            self._referenced.update(self.read(from_.onclause).tables)
            return self._before_search(from_.left)

        readings = [self.read(from_.onclause), self.read(from_.right)]
        uses = readings[0].tables | readings[1].tables
        keeps_rows = from_.isouter and not from_.full
        # Eager loading joins anonymous aliases, whose columns only text can name without `_referenced` knowing.
        is_anonymous = all(internals.is_anonymous_name(name) for _, name in right)
        is_unused = keeps_rows and is_anonymous and not self._has_text and self._referenced.isdisjoint(right)
        if not is_unused:
            self._referenced.update(uses)
            self._has_text |= readings[0].has_text
        self.has_full_join |= from_.full

        left = self._before_search(from_.left)
        if not self._after_search.isdisjoint(uses):
            self._after_search.update(right)
            if not keeps_rows:
                self.drops_hits = "a join that depends on the hits"
            return left
        return left if is_unused else Join(left, from_.right, from_.onclause, from_.isouter, from_.full)

    def _sort_conditions(self, conditions: list[Expression], readings: list[Reading]) -> None:
        """Make each condition a filter or a cutoff, or else note that it can drop hits after the search."""
        all_must_hold = not any(reading.has_bare_or for reading in readings)
        for condition, reading in zip(conditions, readings, strict=True):
            if volatile := reading.calls & VOLATILE:
                self.drops_hits = f"a condition that calls {min(volatile)}()"
            elif self._after_search.isdisjoint(reading.tables):
                self.conditions.append(condition)
            elif not (all_must_hold and self._take_cutoff(condition)):
                self.drops_hits = "a condition on the hits other than `distance < x` or `score > x`"

    def _take_cutoff(self, condition: Expression) -> bool:
        """Tell whether a condition only cuts off the worst hits, and note its radius if it has one."""
        if not isinstance(condition, BinaryExpression):
            return False
        if condition.operator in (operators.lt, operators.le):
            lesser = condition.left
            greater = condition.right
        elif condition.operator in (operators.gt, operators.ge):
            lesser = condition.right
            greater = condition.left
        else:
            return False
        if "score" in self.hits.c:
            return self._is_column(greater, "score") and self._is_constant(lesser)
        if self._is_column(lesser, "distance") and self._is_constant(greater):
            self.bounds.append(greater)
            return True
        return False

    def _is_column(self, element: Expression, name: str) -> bool:
        """Tell whether `element` is the hits' own column `name`, and not a table's column of that name."""
        return self.read(element).sql == self.read(self.hits.c[name]).sql

    def _is_constant(self, element: Expression) -> bool:
        """Tell whether an expression has one value for all the rows of the SELECT."""
        reading = self.read(element)
        if isinstance(element, CollectionAggregate) or reading.has_text:
            return False
        return self._tables.isdisjoint(reading.tables) and reading.calls <= ROW_BY_ROW
