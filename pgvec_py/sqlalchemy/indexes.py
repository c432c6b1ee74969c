"""Makes pgvec's indexes part of a table's definition, as `VectorIndex` and `TextIndex`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias, cast

from sqlalchemy import (
    BindParameter,
    ClauseElement,
    Column,
    Connection,
    SQLColumnExpression,
    Table,
    TextClause,
    event,
    exc,
)
from sqlalchemy.sql import visitors

from pgvec_py.client.filter_columns import listed
from pgvec_py.sqlalchemy import internals
from pgvec_py.sqlalchemy.aliases import Parameter, TableColumn
from pgvec_py.sqlalchemy.ddl import CreateSearchIndex, DropSearchIndex, create_concurrently
from pgvec_py.sqlalchemy.quoting import IndexReference

FilterColumn: TypeAlias = str | SQLColumnExpression[object] | TextClause


def _element(column: FilterColumn) -> str | ClauseElement:
    """Return the column or expression behind a filter column. A string is looked up once the table is known."""
    element = column.__clause_element__() if hasattr(column, "__clause_element__") else column
    if not isinstance(element, str | ClauseElement):
        raise exc.ArgumentError(f"a filter column is a name, a column or a SQL expression, not {column!r}")
    return element


class SearchIndex(internals.TableItem):
    """The base of both kinds of index. It is no `Index`, for which SQLAlchemy and Alembic would emit CREATE INDEX."""

    table: Table

    def __init__(
        self,
        name: str,
        column: str | SQLColumnExpression[object],
        settings: Mapping[str, object],
        filter_columns: Sequence[FilterColumn] | None,
        concurrently: bool,
    ) -> None:
        self.name = name
        self.concurrently = concurrently  # whether a table that exists is indexed without blocking its writers
        self._settings = {key: value for key, value in settings.items() if value is not None}
        self.filter_columns = [_element(each) for each in listed(filter_columns)]
        # Declarative gives a mapped_column() its name and key later, so the column itself is held.
        self._column: str | TableColumn = (
            column.__clause_element__() if hasattr(column, "__clause_element__") else column  # type: ignore[assignment]
        )
        if not isinstance(self._column, str) and isinstance(self._column.table, Table):
            self.attach_to(self._column.table)

    def on_attach(self, table: Table) -> None:
        self.table = table
        self.column_of(table)  # refuses a column that the table lacks
        # The listener is also the record that the table has this index, and follows it through to_metadata().
        # Nothing listens for a drop: the index goes with its table.
        if self not in indexes_of(table):
            event.listen(table, "after_create", self, propagate=True)

    def __call__(self, table: Table, connection: Connection, **kw: object) -> None:
        """Create the index along with its table. SQLAlchemy calls this as the table's `after_create` listener."""
        if connection.dialect.name == "postgresql":
            connection.execute(self._create_statement(table, checkfirst=False))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {getattr(self._column, 'name', self._column)!r})"

    def column_of(self, table: Table) -> TableColumn:
        """Return the indexed column in `table`, which may be a copy of the table that declared the index."""
        key = self._column if isinstance(self._column, str) else self._column.key
        if key not in table.c:
            raise exc.ArgumentError(f"{self!r}: table {table.name!r} has no column {key!r}")
        return table.c[key]

    def settings_for(self, table: Table) -> dict[str, object]:
        """Return the named arguments of `pgvec.create_index`, but for the name."""
        dims = getattr(self.column_of(table).type, "dim", None)  # pgvector-python's types call it `dim` too
        settings = dict(self._settings)
        if dims:
            settings.setdefault("dims", dims)
        if self.filter_columns:
            settings["filter_columns"] = [self._spelled(each) for each in self.filter_columns]
        return settings

    def _spelled(self, column: str | ClauseElement) -> str:
        """Return a filter column as SQL. A string that names no column is SQL already."""
        if isinstance(column, str):
            named = {each.name: each for each in self.table.c} | dict(self.table.c.items())
            return self._spelled(named[column]) if column in named else column
        for part in visitors.iterate(column):
            if isinstance(part, Column) and not self.table.c.contains_column(part):
                raise exc.ArgumentError(f"{self!r}: the filter column {part} is not in table {self.table.name!r}")
        options = {"include_table": False, "literal_binds": True}
        return str(column.compile(dialect=internals.plain_dialect(), compile_kwargs=options))

    def _create_statement(self, table: Table, checkfirst: bool) -> CreateSearchIndex:
        settings = self.settings_for(table) | ({"if_not_exists": True} if checkfirst else {})
        return CreateSearchIndex(self.name, table, self.column_of(table).name, settings)

    def create(self, connection: Connection, checkfirst: bool = False) -> None:
        """Create the index on a table that exists already. `create_all` does it for a new one."""
        statement = self._create_statement(self.table, checkfirst)
        if self.concurrently:
            create_concurrently(statement, connection.execute)
        else:
            connection.execute(statement)

    def drop(self, connection: Connection, checkfirst: bool = False) -> None:
        """Drop the index from its table. One of the same name on another table is left alone."""
        connection.execute(DropSearchIndex(self.name, self.table, checkfirst, self.column_of(self.table).name))


class VectorIndex(SearchIndex):
    """An index for `nearest`, `hybrid` and `neighbors`. What is left out has `pgvec.create_index`'s default."""

    def __init__(
        self,
        name: str,
        column: str | SQLColumnExpression[object],
        *,
        method: str | None = None,
        metric: str | None = None,
        dims: int | None = None,
        recall: float | None = None,
        options: Mapping[str, object] | None = None,
        filter_columns: Sequence[FilterColumn] | None = None,
        postgresql_concurrently: bool = False,
    ) -> None:
        settings = {"method": method, "metric": metric, "dims": dims, "recall": recall, "options": options}
        super().__init__(name, column, settings, filter_columns, postgresql_concurrently)


class TextIndex(SearchIndex):
    """A BM25 index on a text column, for `search_text` and `hybrid`."""

    def __init__(
        self,
        name: str,
        column: str | SQLColumnExpression[object],
        *,
        options: Mapping[str, object] | None = None,
        filter_columns: Sequence[FilterColumn] | None = None,
        postgresql_concurrently: bool = False,
    ) -> None:
        super().__init__(name, column, {"method": "bm25", "options": options}, filter_columns, postgresql_concurrently)


def indexes_of(table: Table) -> list[SearchIndex]:
    """Return the pgvec indexes that `table` declares."""
    return [listener for listener in table.dispatch.after_create if isinstance(listener, SearchIndex)]


def constants_of_filter_columns(table: Table, condition: ClauseElement) -> Iterator[Parameter]:
    """Yield the values in those parts of `condition` that have the form of a filter column of `table`."""
    declared = [each for index in indexes_of(table) for each in index.filter_columns if not isinstance(each, str)]
    for part in cast(Iterator[ClauseElement], visitors.iterate(condition)):
        # The values are no part of a statement's cache key, so they cannot count here.
        if any(each.compare(part, compare_values=False, compare_keys=False) for each in declared):
            yield from (inner for inner in visitors.iterate(part) if isinstance(inner, BindParameter))


def index_on(column: TableColumn, name: str | None) -> IndexReference:
    """Refer to the index on `column`: the one named, or else the one declared, or else whichever the database has."""
    if name:
        return IndexReference(column.name, name)
    names = [index.name for index in indexes_of(column.table) if index.column_of(column.table) is column]
    if len(names) > 1:
        raise exc.ArgumentError(f"{column} has the indexes {', '.join(names)}: choose one with index=")
    return IndexReference(column.name, names[0] if names else None)
