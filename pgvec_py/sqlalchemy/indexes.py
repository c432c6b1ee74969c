"""Makes pgvec's indexes part of a table's definition, as `VectorIndex` and `TextIndex`."""

import json
from collections.abc import Mapping

from sqlalchemy import Connection, SQLColumnExpression, Table, event, exc
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import ExecutableDDLElement
from sqlalchemy.sql.compiler import DDLCompiler

from pgvec_py.sqlalchemy import internals
from pgvec_py.sqlalchemy.aliases import TableColumn
from pgvec_py.sqlalchemy.quoting import IndexReference, index_literal, literal, text_literal


class SearchIndex(internals.TableItem):
    """The base of both kinds of index. It is no `Index`, for which SQLAlchemy and Alembic would emit CREATE INDEX."""

    table: Table

    def __init__(self, name: str, column: str | SQLColumnExpression[object], settings: Mapping[str, object]) -> None:
        self.name = name
        self._settings = {key: value for key, value in settings.items() if value is not None}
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
        return settings

    def _create_statement(self, table: Table, checkfirst: bool) -> "CreateSearchIndex":
        settings = self.settings_for(table) | ({"if_not_exists": True} if checkfirst else {})
        return CreateSearchIndex(self.name, table, self.column_of(table).name, settings)

    def create(self, connection: Connection, checkfirst: bool = False) -> None:
        """Create the index on a table that exists already. `create_all` does it for a new one."""
        connection.execute(self._create_statement(self.table, checkfirst))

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
    ) -> None:
        settings = {"method": method, "metric": metric, "dims": dims, "recall": recall, "options": options}
        super().__init__(name, column, settings)


class TextIndex(SearchIndex):
    """A BM25 index on a text column, for `search_text` and `hybrid`."""

    def __init__(
        self, name: str, column: str | SQLColumnExpression[object], *, options: Mapping[str, object] | None = None
    ) -> None:
        super().__init__(name, column, {"method": "bm25", "options": options})


def indexes_of(table: Table) -> list[SearchIndex]:
    """Return the pgvec indexes that `table` declares."""
    return [listener for listener in table.dispatch.after_create if isinstance(listener, SearchIndex)]


def index_on(column: TableColumn, name: str | None) -> IndexReference:
    """Refer to the index on `column`: the one named, or else the one declared, or else whichever the database has."""
    if name:
        return IndexReference(column.name, name)
    names = [index.name for index in indexes_of(column.table) if index.column_of(column.table) is column]
    if len(names) > 1:
        raise exc.ArgumentError(f"{column} has the indexes {', '.join(names)}: choose one with index=")
    return IndexReference(column.name, names[0] if names else None)


class CreateSearchIndex(ExecutableDDLElement):
    """Creates the index `name` on `column` of `table`, with the named arguments in `settings`."""

    def __init__(self, name: str, table: Table, column: str, settings: Mapping[str, object]) -> None:
        self.name = name
        self.table = table
        self.column = column
        self.settings = settings


class DropSearchIndex(ExecutableDDLElement):
    """Drops the index `name` that is on `column` of `table`, or with no column, that is in the schema of `table`."""

    def __init__(self, name: str, table: Table, if_exists: bool, column: str | None = None) -> None:
        self.name = name
        self.table = table
        self.if_exists = if_exists
        self.column = column


@compiles(CreateSearchIndex)
def _render_create(element: CreateSearchIndex, compiler: DDLCompiler, **kw: object) -> str:
    def constant(value: object) -> str:
        if isinstance(value, int | float):
            return json.dumps(value)
        return text_literal(compiler.preparer, value if isinstance(value, str) else json.dumps(value))

    named = [f"{key} => {constant(value)}" for key, value in {"name": element.name, **element.settings}.items()]
    table = literal(compiler.preparer.format_table(element.table))
    return f"SELECT pgvec.create_index({table}, {constant(element.column)}, {', '.join(named)})"


@compiles(DropSearchIndex)
def _render_drop(element: DropSearchIndex, compiler: DDLCompiler, **kw: object) -> str:
    preparer = compiler.preparer
    if element.column is None:
        name = index_literal(preparer, element.table, element.name)
        return f"SELECT pgvec.drop_index({name}{', if_exists => true' if element.if_exists else ''})"
    drop = f"SELECT pgvec.drop_index({IndexReference(element.column, element.name).render(preparer, element.table)})"
    if not element.if_exists:
        return drop
    table = literal(preparer.format_table(element.table))
    name = text_literal(preparer, element.name)
    return f"{drop} FROM pgvec.indexes WHERE table_name = to_regclass({table}) AND name = {name}"
