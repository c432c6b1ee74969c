"""Gives `.group_by()` on a search one of its two meanings.

A statement that selects or sorts by the plain distance, and does not group by it, would be an error as SQL. Its terms
go inside the search, and its limit counts groups. Any other statement keeps SQL's own GROUP BY. Later calls can change
which it is, so each takes the terms out of the search, and puts them in again if they belong there.
"""

from collections.abc import Mapping, Sequence
from typing import cast

from sqlalchemy import ClauseElement, ColumnClause, ColumnElement, FromClause, Integer, Table, TextClause, exc
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import visitors
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.visitors import InternalTraversal

from pgvec_py.sqlalchemy import internals
from pgvec_py.sqlalchemy.aliases import Expression, SelectStatement
from pgvec_py.sqlalchemy.arguments import Arguments, SearchQuery
from pgvec_py.sqlalchemy.reading import Reading, name_of
from pgvec_py.sqlalchemy.source import Source

TERM = "group_term_"  # begins the name of each term among the search's arguments
ALL_ROWS = 2**31 - 1


@internals.traversed(groups=InternalTraversal.dp_clauseelement)
class GroupLimit(ColumnElement[int]):
    """A limit that counts groups. The search applies it, so as a limit on rows it is either none or zero."""

    type = Integer()
    inherit_cache = True

    def __init__(self, groups: Expression) -> None:
        self.groups = groups


@compiles(GroupLimit)
def _render_limit(limit: GroupLimit, compiler: SQLCompiler, **kw: object) -> str:
    return f"least({compiler.process(limit.groups, **kw)}, 1) * {ALL_ROWS}"


def as_given(limit: Expression | None) -> Expression | None:
    """Return a statement's limit as the user gave it."""
    return limit.groups if isinstance(limit, GroupLimit) else limit


def terms_in(arguments: Mapping[str, Expression]) -> list[Expression]:
    """Return what a search with these arguments groups by."""
    return [value for name, value in arguments.items() if name.startswith(TERM)]


def _arguments_in(part: Expression) -> dict[str, Expression]:
    return dict(zip(part.names, part.values, strict=True)) if isinstance(part, Arguments) else {}


def take_out(statement: SelectStatement) -> Expression | None:
    """Turn the search's grouping, if it has one, into SQL's own in place. Return its `per_group`, if that was given."""
    clauses = internals.SelectClauses(statement)
    for part in clauses.where:
        arguments = _arguments_in(part)
        if terms := terms_in(arguments):
            internals.regroup_in_place(statement, [other for other in clauses.where if other is not part], terms)
            if isinstance(clauses.limit, GroupLimit):
                internals.limit_in_place(statement, clauses.limit.groups)
            return arguments.get("per_group")
    return None


def put_in(
    statement: SelectStatement, hits: FromClause, source: Source, query: SearchQuery, per_group: Expression | None
) -> None:
    """Move the statement's GROUP BY inside its search, in place, if that is what it means."""
    clauses = internals.SelectClauses(statement)
    terms = [_resolved(term, hits, source) for term in clauses.group_by]
    if per_group is None:
        uses_hits = any(_is_column_of(_bare(part), hits) for part in (*clauses.columns, *clauses.order_by))
        if not terms or not uses_hits or any(_may_use(term, hits) for term in terms):
            return
    elif not terms:
        raise exc.ArgumentError("group_by() has per_group=, but nothing to group by")
    arguments = {f"{TERM}{number}": term for number, term in enumerate(terms)}
    if per_group is not None:
        arguments["per_group"] = per_group
    if clauses.limit is not None and not any("k" in _arguments_in(part) for part in clauses.where):
        internals.limit_in_place(statement, GroupLimit(clauses.limit))
    internals.regroup_in_place(statement, [*clauses.where, Arguments(query, arguments)], [])


def _resolved(term: Expression, hits: FromClause, source: Source) -> Expression:
    """Return the searched table's column if `term` is a string that names one, and else `term`."""
    name = internals.label_named_by(term)
    columns = source.keys[0].table.c
    return columns[name] if name is not None and name in columns and name not in hits.c else term


def _bare(part: ClauseElement) -> ClauseElement:
    """Return a column or a term of ORDER BY without its label and its direction."""
    while isinstance(inner := getattr(part, "element", None), ClauseElement):
        part = inner
    return part


def _is_column_of(element: object, from_: FromClause) -> bool:
    return isinstance(element, ColumnClause) and element.table is not None and name_of(element.table) == name_of(from_)


def _may_use(term: Expression, hits: FromClause) -> bool:
    """Tell whether a term has a column of the hits, or SQL written by hand that could name one."""
    return any(
        _is_column_of(element, hits)
        or isinstance(element, TextClause)
        or (isinstance(element, ColumnClause) and element.table is None)
        or internals.label_named_by(cast(ClauseElement, element)) is not None
        for element in visitors.iterate(term)
    )


def on_table(term: Expression, reading: Reading, table: Table, keys: Sequence[Expression]) -> Expression:
    """Return a term in the columns of the searched table itself, where `keys` may be those of an alias."""
    searched = keys[0].table
    if not reading.tables <= {name_of(searched)}:
        raise exc.CompileError(
            f"a search can only group by the columns of {table.name}, not by {reading.sql}."
            " Group by the foreign key, or by a scalar subquery"
        )

    def own_column(element: object, **kw: object) -> Expression | None:
        if name_of(searched) == name_of(table) or not _is_column_of(element, searched):
            return None
        return table.corresponding_column(cast(ColumnClause[object], element))

    return visitors.replacement_traverse(term, {}, own_column)
