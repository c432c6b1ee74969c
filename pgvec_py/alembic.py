"""Alembic support. Import this in env.py, and autogenerate follows `VectorIndex` and `TextIndex`.

It adds `op.create_pgvec_index`, `op.alter_pgvec_index` and `op.drop_pgvec_index`.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Literal, cast

from alembic.autogenerate import comparators, renderers
from alembic.autogenerate.api import AutogenContext
from alembic.operations import MigrateOperation, Operations, ops
from alembic.util import DispatchPriority
from sqlalchemy import Column, Connection, MetaData, RowMapping, Table, exc, text

from pgvec_py.client import filter_columns
from pgvec_py.sqlalchemy import Vector, VectorIndex
from pgvec_py.sqlalchemy.ddl import AlterSearchIndex, CreateSearchIndex, DropSearchIndex, create_concurrently
from pgvec_py.sqlalchemy.indexes import SearchIndex, indexes_of
from pgvec_py.sqlalchemy.internals import plain_dialect

log = logging.getLogger("alembic.autogenerate.pgvec")

Place = tuple[str | None, str]  # the schema, None for the default one, and the name of a table or an index

# The defaults of pgvec.create_index, which a script leaves out. A test holds them to the SQL function's.
DEFAULTS: dict[str, object] = {"method": "auto", "metric": "cosine", "recall": 0.95, "options": {}}
INDEXES = text("""
SELECT i.name, i.schema, c.relname AS table_name, i.column_name, i.method, i.metric, i.dims, i.recall, i.options,
    i.filter_columns
FROM pgvec.indexes i JOIN pg_class c ON c.oid = i.table_name
ORDER BY i.schema, i.name
""")


@Operations.register_operation("create_pgvec_index")
class CreateIndexOp(MigrateOperation):
    """The migration step that creates a pgvec index."""

    def __init__(
        self,
        name: str,
        table: str,
        column: str,
        schema: str | None,
        settings: Mapping[str, object],
        concurrently: bool = False,
    ) -> None:
        self.name = name
        self.table = table
        self.column = column
        self.schema = schema
        self.settings = settings
        self.concurrently = concurrently

    @property
    def recall(self) -> object:
        return self.settings.get("recall", DEFAULTS["recall"])

    @property
    def filter_columns(self) -> list[str]:
        return filter_columns.listed(cast(Sequence[str] | None, self.settings.get("filter_columns")))

    @classmethod
    def create_pgvec_index(
        cls,
        operations: Operations,
        name: str,
        table: str,
        column: str,
        *,
        schema: str | None = None,
        postgresql_concurrently: bool = False,
        **settings: object,
    ) -> None:
        """Create an index. `settings` are the named arguments of `pgvec.create_index`.

        With `postgresql_concurrently`, which needs an `autocommit_block`, the table's writers go on during the build.
        """
        operations.invoke(cls(name, table, column, schema, settings, postgresql_concurrently))

    def reverse(self) -> "DropIndexOp":
        return DropIndexOp(self.name, self.schema, created=self)

    def to_diff_tuple(self) -> tuple[str, str | None, str]:
        return "add_pgvec_index", self.schema, self.name


@Operations.register_operation("alter_pgvec_index")
class AlterIndexOp(MigrateOperation):
    """The migration step that changes a pgvec index's recall or name. None leaves either as it is."""

    def __init__(
        self, name: str, schema: str | None, recall: object, new_name: str | None, existing_recall: object = None
    ) -> None:
        self.name = name
        self.schema = schema
        self.recall = recall
        self.new_name = new_name
        self.existing_recall = existing_recall

    @classmethod
    def alter_pgvec_index(
        cls,
        operations: Operations,
        name: str,
        *,
        schema: str | None = None,
        recall: float | None = None,
        new_name: str | None = None,
    ) -> None:
        """Change an index's default recall, its name or both, with no build."""
        operations.invoke(cls(name, schema, recall, new_name))

    def reverse(self) -> "AlterIndexOp":
        if self.recall is not None and self.existing_recall is None:
            raise ValueError(f"altering {self.name!r} cannot be reversed without the recall that it had")
        old_name = self.name if self.new_name else None
        return AlterIndexOp(self.new_name or self.name, self.schema, self.existing_recall, old_name, self.recall)

    def to_diff_tuple(self) -> tuple[str, str | None, str]:
        return "modify_pgvec_index", self.schema, self.name


@Operations.register_operation("drop_pgvec_index")
class DropIndexOp(MigrateOperation):
    """The migration step that drops a pgvec index. `created` is the step that would make it again."""

    def __init__(
        self, name: str, schema: str | None, if_exists: bool = False, created: CreateIndexOp | None = None
    ) -> None:
        self.name = name
        self.schema = schema
        self.if_exists = if_exists
        self.created = created

    @classmethod
    def drop_pgvec_index(
        cls, operations: Operations, name: str, *, schema: str | None = None, if_exists: bool = False
    ) -> None:
        """Drop an index."""
        operations.invoke(cls(name, schema, if_exists))

    def reverse(self) -> CreateIndexOp:
        if self.created is None:
            raise ValueError(f"dropping {self.name!r} cannot be reversed without the index's definition")
        return self.created

    def to_diff_tuple(self) -> tuple[str, str | None, str]:
        return "remove_pgvec_index", self.schema, self.name


class CreateExtensionOp(ops.ExecuteSQLOp):
    """The migration step that creates the extension, for a database that lacks it."""

    def __init__(self) -> None:
        super().__init__("CREATE EXTENSION IF NOT EXISTS pgvec CASCADE")

    def reverse(self) -> ops.OpContainer:
        """Do nothing on a downgrade, since others may have come to use the extension."""
        return ops.ModifyTableOps("pgvec", [])


@Operations.implementation_for(CreateIndexOp)
def _create(operations: Operations, op: CreateIndexOp) -> None:
    table = Table(op.table, MetaData(), schema=op.schema)
    given = {**op.settings, "filter_columns": op.filter_columns or None}
    settings = {key: value for key, value in given.items() if value is not None}
    statement = CreateSearchIndex(op.name, table, op.column, settings)
    if op.concurrently:
        create_concurrently(statement, operations.execute)
    else:
        operations.execute(statement)


@Operations.implementation_for(AlterIndexOp)
def _alter(operations: Operations, op: AlterIndexOp) -> None:
    changes = {key: value for key, value in {"recall": op.recall, "name": op.new_name}.items() if value is not None}
    operations.execute(AlterSearchIndex(op.name, Table(op.name, MetaData(), schema=op.schema), changes))


@Operations.implementation_for(DropIndexOp)
def _drop(operations: Operations, op: DropIndexOp) -> None:
    operations.execute(DropSearchIndex(op.name, Table(op.name, MetaData(), schema=op.schema), op.if_exists))


def _render_call(context: AutogenContext, function: str, *arguments: str, **named: object) -> str:
    """Write a call of `op.<function>` for a script, without the named arguments that are empty."""
    context.imports.add("import pgvec_py.alembic  # noqa: F401")
    parts = [repr(str(argument)) for argument in arguments]
    parts += [f"{key}={value!r}" for key, value in named.items() if value is not False and value not in (None, {})]
    return f"{context.opts['alembic_module_prefix'] or ''}{function}({', '.join(parts)})"


@renderers.dispatch_for(CreateIndexOp)
def _render_create(context: AutogenContext, op: CreateIndexOp) -> list[str]:
    named = {"schema": op.schema, **op.settings, "postgresql_concurrently": op.concurrently}
    call = _render_call(context, "create_pgvec_index", op.name, op.table, op.column, **named)
    if not op.concurrently:
        return [call]
    # Alembic indents the lines of a block, and ends it at an empty one.
    return [f"with {_render_call(context, 'get_context')}.autocommit_block():", call, ""]


@renderers.dispatch_for(AlterIndexOp)
def _render_alter(context: AutogenContext, op: AlterIndexOp) -> str:
    return _render_call(context, "alter_pgvec_index", op.name, schema=op.schema, recall=op.recall, new_name=op.new_name)


@renderers.dispatch_for(DropIndexOp)
def _render_drop(context: AutogenContext, op: DropIndexOp) -> str:
    return _render_call(context, "drop_pgvec_index", op.name, schema=op.schema, if_exists=op.if_exists)


@comparators.dispatch_for("schema", qualifier="postgresql", priority=DispatchPriority.FIRST)
def _prepare(context: AutogenContext, upgrade: ops.UpgradeOps, schemas: set[str | None]) -> None:
    """For this run alone: leave the extension's own tables be, and render vector types with their imports."""
    schemas.discard("pgvec")
    users_own = context.opts.get("render_item")

    def render_item(kind: str, item: object, context: AutogenContext) -> str | Literal[False]:
        rendered: str | Literal[False] = users_own(kind, item, context) if users_own else False
        if rendered is False and kind == "type":
            module = type(item).__module__
            if type(item) is Vector:
                context.imports.add("from pgvec_py.sqlalchemy import Vector")
                return repr(item)
            if module.startswith("pgvector."):
                context.imports.add(f"import {module}")
        return rendered

    context.opts["render_item"] = render_item


def _flatten(container: ops.OpContainer) -> Iterator[MigrateOperation]:
    for op in container.ops:
        if isinstance(op, ops.OpContainer):
            yield from _flatten(op)
        else:
            yield op


def _needs_build(wanted: CreateIndexOp, found: CreateIndexOp) -> bool:
    """Tell whether two indexes differ in more than their names, their recalls and their filter columns."""
    ignored = {"recall": None, "filter_columns": None}
    # Without `dims` the first vector fixes the length, so any length is right.
    expected = {**DEFAULTS, "dims": found.settings.get("dims"), **wanted.settings, **ignored}
    actual = {**DEFAULTS, "dims": None, **found.settings, **ignored}
    same_column = (wanted.schema, wanted.table, wanted.column) == (found.schema, found.table, found.column)
    return not same_column or expected != actual


def _settings_of(row: RowMapping) -> dict[str, object]:
    """Return the arguments that would make the index in a row of `INDEXES` again, but for the defaults."""
    names = ("method", "options") if row["method"] == "bm25" else (*DEFAULTS, "dims")
    return {name: row[name] for name in (*names, "filter_columns") if row[name] and row[name] != DEFAULTS.get(name)}


def _same_filter_columns(connection: Connection, wanted: CreateIndexOp, found: CreateIndexOp) -> bool:
    """Tell whether two indexes of one table keep the same filter columns, however those are spelled."""

    def run(statement: str) -> Sequence[filter_columns.Explained]:
        autocommits = getattr(connection.connection.dbapi_connection, "autocommit", False)
        with nullcontext() if autocommits else connection.begin_nested():
            result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
            return cast(Sequence[filter_columns.Explained], result.scalar_one())

    table = plain_dialect().identifier_preparer.format_table(Table(found.table, MetaData(), schema=found.schema))
    try:
        return filter_columns.are_same(table, wanted.filter_columns, found.filter_columns, run)
    except exc.ProgrammingError:  # one of them needs a column or a function that the migration has yet to make
        return False


class _Comparison:
    """Works out which indexes a migration must drop, alter and create, given the other changes that it makes."""

    def __init__(self, context: AutogenContext, connection: Connection, upgrade: ops.UpgradeOps) -> None:
        self._context = context
        self._connection = connection
        self._default_schema = connection.dialect.default_schema_name
        self._tables = {self._place(table.schema, table.name): table for table in context.sorted_tables}
        self._new_tables: set[Place] = set()
        self._dropped_tables: set[Place] = set()
        self._retyped_columns: set[tuple[Place, str]] = set()
        for op in _flatten(upgrade):
            if isinstance(op, ops.CreateTableOp):
                self._new_tables.add(self._place(op.schema, op.table_name))
            elif isinstance(op, ops.DropTableOp):
                self._dropped_tables.add(self._place(op.schema, op.table_name))
            elif isinstance(op, ops.AlterColumnOp) and op.modify_type is not None:
                self._retyped_columns.add((self._place(op.schema, op.table_name), op.column_name))

        self.creates: dict[Place, CreateIndexOp] = {}
        self.alters: list[AlterIndexOp] = []
        self.drops: list[DropIndexOp] = []
        self._undeclared: list[CreateIndexOp] = []
        self._declared: set[Place] = set()
        for (schema, _), table in self._tables.items():
            for index in indexes_of(table):
                self._add_declared(schema, table, index)

    def add_existing(self, row: RowMapping) -> None:
        """Take account of an index in the database: it stays, is altered, is made again, or is not declared."""
        place = self._place(row["schema"], row["name"])
        schema, name = place
        found = CreateIndexOp(name, row["table_name"], row["column_name"], schema, _settings_of(row))
        if (schema, found.table) not in self._tables and (schema, found.table) not in self._dropped_tables:
            return  # the table is not this project's, and neither is its index, whatever the name
        if place in self.creates:
            if self._can_become(found, place):
                self._keep(found, place)
            else:
                found.concurrently = self.creates[place].concurrently  # for the downgrade
                self.drops.append(found.reverse())
        elif place not in self._declared:
            reflected = Table(found.table, MetaData(), Column(found.column), schema=schema)
            if self._is_included(found, VectorIndex(name, reflected.c[found.column]), reflected=True):
                self._undeclared.append(found)

    def settle_undeclared(self) -> None:
        """Rename each index that is declared under another name, and drop the rest. Call it after `add_existing`."""
        for found in self._undeclared:
            place = next((place for place in self.creates if self._can_become(found, place)), None)
            if place:
                self._keep(found, place)
            else:
                self.drops.append(found.reverse())

    def _can_become(self, found: CreateIndexOp, place: Place) -> bool:
        """Tell whether an index in the database can serve, with no build, as the one declared at `place`."""
        wanted = self.creates[place]
        if _needs_build(wanted, found) or self._reads_retyped_column(found):
            return False
        return _same_filter_columns(self._connection, wanted, found)

    def _reads_retyped_column(self, found: CreateIndexOp) -> bool:
        """Tell whether an index is in the way: PostgreSQL refuses to change the type of a column in a trigger."""
        table = (found.schema, found.table)
        keys = (key.name for key in self._tables[table].primary_key)
        columns = (found.column, *keys, *filter_columns.names_in(found.filter_columns))
        return any((table, column) in self._retyped_columns for column in columns)

    def _keep(self, found: CreateIndexOp, place: Place) -> None:
        """Let an index in the database be the one declared at `place`, and alter what differs."""
        wanted = self.creates.pop(place)
        new_name = None if wanted.name == found.name else wanted.name
        if wanted.recall != found.recall:
            self.alters.append(AlterIndexOp(found.name, found.schema, wanted.recall, new_name, found.recall))
        elif new_name:
            self.alters.append(AlterIndexOp(found.name, found.schema, None, new_name))

    def _add_declared(self, schema: str | None, table: Table, index: SearchIndex) -> None:
        """Plan to create a declared index, until `add_existing` finds that the database has it."""
        op = CreateIndexOp(index.name, table.name, index.column_of(table).name, schema, index.settings_for(table))
        # A new table has no writers, so its migration can stay one transaction.
        op.concurrently = index.concurrently and (schema, table.name) not in self._new_tables
        place = (schema, op.name)
        if place in self._declared:
            raise exc.ArgumentError(f"two pgvec indexes of one schema are named {op.name!r}: rename one")
        self._declared.add(place)
        if self._is_included(op, index, reflected=False):
            self.creates[place] = op

    def _place(self, schema: str | None, name: str) -> Place:
        if schema in (None, self._default_schema):
            return None, name
        return str(schema), name

    def _is_included(self, op: CreateIndexOp, index: SearchIndex, reflected: bool) -> bool:
        """Tell whether the user's `include_name` and `include_object` pass both the index and its table."""
        context = self._context
        return (
            context.run_name_filters(op.table, "table", {"schema_name": op.schema})
            and context.run_name_filters(op.name, "index", {"schema_name": op.schema, "table_name": op.table})
            and context.run_object_filters(index.table, op.table, "table", reflected, None)
            and context.run_object_filters(index, op.name, "index", reflected, None)
        )


@comparators.dispatch_for("schema", qualifier="postgresql", priority=DispatchPriority.LAST)
def _compare(context: AutogenContext, upgrade: ops.UpgradeOps, schemas: set[str | None]) -> None:
    """Add the steps for pgvec's indexes around those that Alembic has found."""
    connection = context.connection
    assert connection is not None
    comparison = _Comparison(context, connection, upgrade)
    installed = connection.scalar(text("SELECT count(*) FROM pg_extension WHERE extname = 'pgvec'"))
    if installed:
        for row in connection.execute(INDEXES).mappings().all():
            comparison.add_existing(row)
    comparison.settle_undeclared()

    creates = list(comparison.creates.values())
    for drop in comparison.drops:
        log.info("Detected removed pgvec index %r", drop.name)
    for alter in comparison.alters:
        log.info("Detected changed pgvec index %r", alter.name)
    for create in creates:
        log.info("Detected added pgvec index %r", create.name)
    # An index goes before its column does, and comes after it. A name is given up before another index takes it.
    extension = [CreateExtensionOp()] if creates and not installed else []
    upgrade.ops[:] = [*extension, *comparison.drops, *comparison.alters, *upgrade.ops, *creates]
