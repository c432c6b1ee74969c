"""Finds the table, the entity and the primary key behind a column that the user asks to search."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypeAlias, cast

from sqlalchemy import FromClause, SQLColumnExpression, Table, exc

from pgvec_py.sqlalchemy import internals
from pgvec_py.sqlalchemy.aliases import Expression, TableColumn

if TYPE_CHECKING:  # a user of Core alone need not load the ORM
    from sqlalchemy.orm.util import AliasedClass

ColumnLike: TypeAlias = SQLColumnExpression[object]  # a Core column or a mapped attribute
Entity: TypeAlias = "type[object] | AliasedClass[object] | FromClause"


def table_column(column: ColumnLike) -> TableColumn:
    """Return the table's own column behind a mapped attribute or a column of an alias."""
    expression = getattr(column, "expression", None)
    found = list(getattr(expression, "base_columns", ()))
    table = getattr(found[0], "table", None) if len(found) == 1 else None
    if not isinstance(table, Table):
        raise exc.ArgumentError(f"expected a column of a table or of a mapped class, got {column!r}")
    stored: TableColumn = table.c[found[0].key]
    return stored


def primary_key_in(selectable: FromClause, table: Table) -> list[Expression]:
    """Return the columns that hold the primary key of `table` in `selectable`: the table, an alias or a join."""
    return [cast(Expression, selectable.corresponding_column(key)) for key in table.primary_key]


@dataclass(frozen=True, eq=False)
class Source:
    """Describes what a search returns rows of: a mapped class, a table, or an alias of either."""

    entity: Entity
    table: Table
    keys: list[Expression]
    key_attributes: list[str]  # the keys' names on a mapped instance; empty for Core

    @classmethod
    def of(cls, column: ColumnLike) -> Self:
        """Return the source that `column` belongs to."""
        table = table_column(column).table
        if not table.primary_key:
            raise exc.ArgumentError(f"table {table.name!r} has no primary key, which a search needs")
        expression = cast(Expression, column).expression
        mapping = internals.mapping_of(expression)
        if mapping is None:
            return cls(expression.table, table, primary_key_in(expression.table, table), [])
        attributes = [mapping.mapper.get_property_by_column(key).key for key in table.primary_key]
        return cls(mapping.entity, table, primary_key_in(mapping.selectable, table), attributes)
