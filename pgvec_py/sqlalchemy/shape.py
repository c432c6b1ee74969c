"""Checks that a statement's first n rows all come from its n best hits, so its LIMIT can say how many to find.

They do where every hit gives at least one row, no row depends on a worse hit, and the rows sort as the hits do.
Each check here passes only what is known to keep to that.
"""

import re
from collections.abc import Sequence

from sqlalchemy import Integer, Over, Uuid

from pgvec_py.sqlalchemy import internals
from pgvec_py.sqlalchemy.aliases import Expression
from pgvec_py.sqlalchemy.arguments import TIE_BREAK
from pgvec_py.sqlalchemy.functions import AGGREGATES, RANKINGS, ROW_BY_ROW
from pgvec_py.sqlalchemy.reading import Reading, calls_in
from pgvec_py.sqlalchemy.scope import Scope

_COMMENT = re.compile(r"/\*.*?\*/|--.*?$", re.DOTALL | re.MULTILINE)
_DEFAULT_DIRECTION = re.compile(r"( ASC)?( NULLS (FIRST|LAST))?$")  # neither a measure nor a key is ever NULL


def sorts_as_server(keys: Sequence[Expression]) -> bool:
    """Tell whether ORDER BY on this key breaks ties as the search does."""
    return len(keys) == 1 and isinstance(keys[0].type, Integer | Uuid)


def _terms(order: Sequence[Reading]) -> list[str]:
    """Return the SQL of each ORDER BY term, without the words that leave its order as it is."""
    return [_DEFAULT_DIRECTION.sub("", term.sql) for term in order]


class Shape:
    """Checks one SELECT. Each check returns the part that stands in the way, in words for an error, or None."""

    def __init__(self, scope: Scope, keys: Sequence[Expression]) -> None:
        def sql(column: Expression) -> str:
            return scope.read(column).sql

        hits = scope.hits.c
        self._scope = scope
        self._select = scope.select
        self._sorts_as_server = sorts_as_server(keys)
        self._keys = [{sql(key), sql(hits[f"key_{i}"])} for i, key in enumerate(keys)]
        self._position = sql(hits.position)
        self._best_first = f"{sql(hits.score)} DESC" if "score" in hits else sql(hits.distance)

    def obstacle(self) -> str | None:
        """Name the first part of the statement that needs more hits than its LIMIT, if one does."""
        return self._scope.drops_hits or self._grouping() or self._clauses() or self._order() or self._expressions()

    def _grouping(self) -> str | None:
        scope = self._scope
        if scope.having:
            return "HAVING"
        if scope.groups and (not self._tell_hits_apart(scope.groups) or any(term.calls for term in scope.groups)):
            return "GROUP BY"
        if self._select.has_distinct_on:
            return "DISTINCT ON"
        if self._select.is_distinct and not self._tell_hits_apart(scope.columns):
            return "DISTINCT over columns that lack the primary key"
        return None

    def _tell_hits_apart(self, columns: Sequence[Reading]) -> bool:
        """Tell whether no two hits can agree in all of `columns`."""
        present = {column.sql for column in columns}
        return self._position in present or all(spellings & present for spellings in self._keys)

    def _clauses(self) -> str | None:
        select = self._select
        if select.skips_locked:
            return "SKIP LOCKED"
        if self._select.has_fetch_option("percent"):
            return "FETCH with PERCENT"
        if select.has_extension:
            return "DISTINCT ON, or another extension of SELECT,"
        added = [self._scope.read(text).sql for text in select.prefixes_and_suffixes]
        added += select.hints
        if any(_COMMENT.sub("", text).strip() for text in added):
            return "a prefix or a suffix"
        return None

    def _order(self) -> str | None:
        terms = _terms(self._scope.order)
        if self._is_order_of_hits(terms):
            return None
        if terms and terms[0] != self._best_first:
            return "an ORDER BY that does not begin with the best hit"
        # From here on, the search and the statement can disagree about hits that tie.
        if self._select.has_fetch_option("with_ties"):
            return "FETCH with TIES"
        if "after_key_0" in self._scope.arguments:
            return "after() with an ORDER BY that leaves ties open"
        if len(terms) < 2:
            return None
        if TIE_BREAK in internals.annotations_of(self._select.order_by[1]):
            return None if self._select.offset is None else "DISTINCT with OFFSET, on this type of key,"
        return "an ORDER BY that breaks ties in its own way"

    def _is_order_of_hits(self, terms: Sequence[str]) -> bool:
        """Tell whether `terms` sort any two hits as the search does. Further terms only sort the rows of one hit."""
        if terms and terms[0] == self._position:
            return True
        if len(terms) < 2 or terms[0] != self._best_first:
            return False
        return terms[1] == self._position or (self._sorts_as_server and terms[1] in self._keys[0])

    def _expressions(self) -> str | None:
        scope = self._scope
        known = ROW_BY_ROW | AGGREGATES | {"filter"} if scope.groups else ROW_BY_ROW
        for part in (*scope.columns, *scope.order):
            has_window_in_text = part.has_text and re.search(r"(?i)\bover\b", part.sql)
            if has_window_in_text or not all(map(self._is_ranking, part.windows)):
                return "a window function"
            # An aggregate in a subquery can belong to this SELECT, unless ORDER BY names a column that it would hide.
            nested = calls_in(" ".join(part.subqueries)) - {"select"} if not scope.order else set()
            if unknown := (part.calls | nested) - known:
                return f"{min(unknown)}(), which may be an aggregate or return a set,"
        return None

    def _is_ranking(self, window: Over[object]) -> bool:
        """Tell whether a window function only counts the rows of better hits."""
        if window.order_by is None or not self._scope.read(window.element).calls <= RANKINGS:
            return False
        partition_by = () if window.partition_by is None else window.partition_by.clauses
        partition = [self._scope.read(term) for term in partition_by]
        order = [self._scope.read(term) for term in window.order_by]
        if not all(term.calls <= ROW_BY_ROW for term in (*partition, *order)):
            return False
        return _terms(order) == [self._best_first] or self._is_order_of_hits(_terms(order))
