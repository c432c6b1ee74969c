"""Alembic support. Import this in env.py, and autogenerate follows `VectorIndex` and `TextIndex`.

It adds `op.create_pgvec_index` and `op.drop_pgvec_index`, each the reverse of the other.
"""

import logging
from collections.abc import Iterator
from typing import Any

from alembic.autogenerate import comparators, renderers
from alembic.autogenerate.api import AutogenContext
from alembic.operations import MigrateOperation, Operations, ops
from alembic.util import DispatchPriority
from sqlalchemy import Column, MetaData, Table, exc, text

from pgvec_py.sqlalchemy import Vector, VectorIndex
from pgvec_py.sqlalchemy.indexes import CreateSearchIndex, DropSearchIndex, SearchIndex, indexes_of

log = logging.getLogger("alembic.autogenerate.pgvec")

DEFAULTS = {"method": "auto", "metric": "cosine", "recall": 0.95, "options": {}}
INDEXES = text("""
SELECT i.name, i.schema, c.relname AS table_name, i.column_name, i.method, i.metric, i.dims, i.recall, i.options
FROM pgvec.indexes i JOIN pg_class c ON c.oid = i.table_name
ORDER BY i.schema, i.name
""")


@Operations.register_operation("create_pgvec_index")
class CreateIndexOp(MigrateOperation):
    def __init__(self, name: str, table: str, column: str, schema: str | None, settings: dict[str, Any]) -> None:
        self.name, self.table, self.column, self.schema, self.settings = name, table, column, schema, settings

    @classmethod
    def create_pgvec_index(
        cls, operations: Operations, name: str, table: str, column: str, *, schema: str | None = None, **settings: Any
    ) -> None:
        """Create an index. `settings` are the named arguments of `pgvec.create_index`."""
        operations.invoke(cls(name, table, column, schema, settings))

    def reverse(self) -> "DropIndexOp":
        return DropIndexOp(self.name, self.schema, created=self)

    def to_diff_tuple(self) -> tuple[Any, ...]:
        return "add_pgvec_index", self.schema, self.name


@Operations.register_operation("drop_pgvec_index")
class DropIndexOp(MigrateOperation):
    def __init__(
        self, name: str, schema: str | None, if_exists: bool = False, created: CreateIndexOp | None = None
    ) -> None:
        self.name, self.schema, self.if_exists, self.created = name, schema, if_exists, created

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

    def to_diff_tuple(self) -> tuple[Any, ...]:
        return "remove_pgvec_index", self.schema, self.name


class CreateExtensionOp(ops.ExecuteSQLOp):
    def __init__(self) -> None:
        super().__init__("CREATE EXTENSION IF NOT EXISTS pgvec CASCADE")

    def reverse(self) -> ops.OpContainer:
        """Nothing: others may have come to use the extension."""
        return ops.ModifyTableOps("pgvec", [])


@Operations.implementation_for(CreateIndexOp)
def _create(operations: Operations, op: CreateIndexOp) -> None:
    table = Table(op.table, MetaData(), schema=op.schema)
    settings = {key: value for key, value in op.settings.items() if value is not None}
    operations.execute(CreateSearchIndex(op.name, table, op.column, settings))


@Operations.implementation_for(DropIndexOp)
def _drop(operations: Operations, op: DropIndexOp) -> None:
    operations.execute(DropSearchIndex(op.name, Table(op.name, MetaData(), schema=op.schema), op.if_exists))


def _render_call(context: AutogenContext, function: str, *arguments: str, **named: Any) -> str:
    context.imports.add("import pgvec_py.alembic  # noqa: F401")
    parts = [repr(str(argument)) for argument in arguments]
    parts += [f"{key}={value!r}" for key, value in named.items() if value]
    return f"{context.opts['alembic_module_prefix'] or ''}{function}({', '.join(parts)})"


@renderers.dispatch_for(CreateIndexOp)
def _render_create(context: AutogenContext, op: CreateIndexOp) -> str:
    return _render_call(context, "create_pgvec_index", op.name, op.table, op.column, schema=op.schema, **op.settings)


@renderers.dispatch_for(DropIndexOp)
def _render_drop(context: AutogenContext, op: DropIndexOp) -> str:
    return _render_call(context, "drop_pgvec_index", op.name, schema=op.schema, if_exists=op.if_exists)


@comparators.dispatch_for("schema", qualifier="postgresql", priority=DispatchPriority.FIRST)
def _prepare(context: AutogenContext, upgrade: ops.UpgradeOps, schemas: set[str | None]) -> None:
    """For this run alone: leave the extension's own tables be, and render vector types with their imports."""
    schemas.discard("pgvec")
    users_own = context.opts.get("render_item")

    def render_item(kind: str, item: Any, context: AutogenContext) -> Any:
        rendered = users_own(kind, item, context) if users_own else False
        if rendered is False and kind == "type":
            module = type(item).__module__
            if type(item) is Vector:
                context.imports.add("from pgvec_py.sqlalchemy import Vector")
                return repr(item)
            if module.startswith("pgvector."):
                context.imports.add(f"import {module}")
        return rendered

    context.opts["render_item"] = render_item


def _flatten(container: ops.OpContainer) -> Iterator[Any]:
    for op in container.ops:
        yield from _flatten(op) if isinstance(op, ops.OpContainer) else [op]


def _differ(wanted: CreateIndexOp, found: CreateIndexOp) -> bool:
    # Without `dims` the first vector fixes the length, so any length is right.
    expected = {**DEFAULTS, "dims": found.settings.get("dims"), **wanted.settings}
    actual = {**DEFAULTS, "dims": None, **found.settings}
    return (wanted.table, wanted.column, expected) != (found.table, found.column, actual)


@comparators.dispatch_for("schema", qualifier="postgresql", priority=DispatchPriority.LAST)
def _compare(context: AutogenContext, upgrade: ops.UpgradeOps, schemas: set[str | None]) -> None:
    connection = context.connection
    assert connection is not None

    def place(schema: str | None, name: str) -> tuple[str | None, str]:
        return None if schema in (None, connection.dialect.default_schema_name) else str(schema), name

    def included(op: CreateIndexOp, index: SearchIndex, reflected: bool) -> bool:
        parents: Any = {"schema_name": op.schema, "table_name": op.table}
        return (
            context.run_name_filters(op.table, "table", {"schema_name": op.schema})
            and context.run_name_filters(op.name, "index", parents)
            and context.run_object_filters(index.table, op.table, "table", reflected, None)
            and context.run_object_filters(index, op.name, "index", reflected, None)
        )

    changes = list(_flatten(upgrade))
    tables = {place(table.schema, table.name): table for table in context.sorted_tables}
    dropped = {place(op.schema, op.table_name) for op in changes if isinstance(op, ops.DropTableOp)}
    # PostgreSQL refuses to change the type of a column that a trigger names, so the index is made again around that.
    retyped = {place(op.schema, op.table_name): set[str]() for op in changes if isinstance(op, ops.AlterColumnOp)}
    for op in changes:
        if isinstance(op, ops.AlterColumnOp) and op.modify_type is not None:
            retyped[place(op.schema, op.table_name)].add(op.column_name)

    wanted, rebuilt, declared = {}, set(), set()
    for (schema, _), table in tables.items():
        for index in indexes_of(table):
            op = CreateIndexOp(index.name, table.name, index.column_of(table).name, schema, index.settings_for(table))
            if (schema, op.name) in declared:
                raise exc.ArgumentError(f"two pgvec indexes of one schema are named {op.name!r}: rename one")
            declared.add((schema, op.name))
            if included(op, index, reflected=False):
                wanted[schema, op.name] = op
                if retyped.get((schema, table.name), set()) & {op.column, *(key.name for key in table.primary_key)}:
                    rebuilt.add((schema, op.name))

    installed = connection.scalar(text("SELECT count(*) FROM pg_extension WHERE extname = 'pgvec'"))
    drops = []
    for row in connection.execute(INDEXES).mappings().all() if installed else ():
        key = schema, name = place(row["schema"], row["name"])
        settings = {k: row[k] for k in (*DEFAULTS, "dims") if row[k] and row[k] != DEFAULTS.get(k)}
        if row["method"] == "bm25":
            settings = {k: settings[k] for k in ("method", "options") if k in settings}
        found = CreateIndexOp(name, row["table_name"], row["column_name"], schema, settings)
        if (schema, found.table) not in tables and (schema, found.table) not in dropped:
            continue  # the table is not this project's, and neither is its index, whatever the name
        if key in wanted:
            if key in rebuilt or _differ(wanted[key], found):
                drops.append(found.reverse())
            else:
                del wanted[key]
        elif key not in declared:
            reflected = Table(found.table, MetaData(), Column(found.column), schema=schema)
            if included(found, VectorIndex(name, reflected.c[found.column]), reflected=True):
                drops.append(found.reverse())

    for change, operations in (("removed", drops), ("added", wanted.values())):
        for operation in operations:
            log.info("Detected %s pgvec index %r", change, operation.name)
    # An index goes before its column does, and comes after it.
    extension = [CreateExtensionOp()] if wanted and not installed else []
    upgrade.ops[:] = [*extension, *drops, *upgrade.ops, *wanted.values()]
