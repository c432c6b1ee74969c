"""The statements that create, alter and drop an index, and the steps that create one without blocking writers."""

import json
from collections.abc import Callable, Mapping

from sqlalchemy import Executable, Table, exc, text
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import ExecutableDDLElement
from sqlalchemy.sql.compiler import DDLCompiler, IdentifierPreparer

from pgvec_py.sqlalchemy.quoting import IndexReference, index_literal, literal, text_literal

UNDO_WAIT = "2s"  # for the lock that drops the index of a failed build; the table's readers queue up behind it

# A local setting outlives its statement only inside a transaction. The server looks, so this holds offline too.
REQUIRE_AUTOCOMMIT = (
    text("SELECT set_config('pgvec.in_transaction', 'on', true)"),
    text("""DO $$ BEGIN
    IF current_setting('pgvec.in_transaction', true) = 'on' THEN
        RAISE active_sql_transaction USING
            MESSAGE = 'pgvec: an index cannot be created concurrently inside a transaction',
            HINT = 'Use op.get_context().autocommit_block() in Alembic, or else the isolation level AUTOCOMMIT.';
    END IF;
END $$"""),
)


class CreateSearchIndex(ExecutableDDLElement):
    """Creates the index `name` on `column` of `table`, with the named arguments in `settings`."""

    def __init__(self, name: str, table: Table, column: str, settings: Mapping[str, object]) -> None:
        self.name = name
        self.table = table
        self.column = column
        self.settings = settings


class BuildSearchIndex(ExecutableDDLElement):
    """Builds the index that `created` made, unless it is ready."""

    def __init__(self, created: CreateSearchIndex) -> None:
        self.created = created


class UndoSearchIndex(ExecutableDDLElement):
    """Drops the index that `created` made, or fails if its table stays busy."""

    def __init__(self, created: CreateSearchIndex) -> None:
        self.created = created


class AlterSearchIndex(ExecutableDDLElement):
    """Alters the index `name` that is in the schema of `table`, with the named arguments in `changes`."""

    def __init__(self, name: str, table: Table, changes: Mapping[str, object]) -> None:
        self.name = name
        self.table = table
        self.changes = changes


class DropSearchIndex(ExecutableDDLElement):
    """Drops the index `name` that is on `column` of `table`, or with no column, that is in the schema of `table`."""

    def __init__(self, name: str, table: Table, if_exists: bool, column: str | None = None) -> None:
        self.name = name
        self.table = table
        self.if_exists = if_exists
        self.column = column


def create_concurrently(create: CreateSearchIndex, execute: Callable[[Executable], object]) -> None:
    """Commit an index unbuilt, and then build it while writers go on. `execute` must commit each statement.

    If the build fails the index is dropped, unless it may have been there before.
    """
    if "build" in create.settings:
        raise exc.ArgumentError("postgresql_concurrently builds the index in a step of its own: leave out build")
    for statement in REQUIRE_AUTOCOMMIT:
        execute(statement)
    execute(CreateSearchIndex(create.name, create.table, create.column, {**create.settings, "build": False}))
    try:
        execute(BuildSearchIndex(create))
    except BaseException as failure:
        if create.settings.get("if_not_exists") or not _try_to_undo(create, execute):
            failure.add_note(
                f"The index {create.name} is left unbuilt, so its searches scan the table."
                " pgvec.optimize builds it, and pgvec.drop_index removes it."
            )
        raise


def _try_to_undo(create: CreateSearchIndex, execute: Callable[[Executable], object]) -> bool:
    try:
        execute(UndoSearchIndex(create))
    except exc.SQLAlchemyError:
        return False
    return True


def _constant(preparer: IdentifierPreparer, value: object) -> str:
    if isinstance(value, int | float):
        return json.dumps(value)
    if isinstance(value, list | tuple):
        return f"ARRAY[{', '.join(_constant(preparer, member) for member in value)}]::text[]"
    return text_literal(preparer, value if isinstance(value, str) else json.dumps(value))


def _call(preparer: IdentifierPreparer, function: str, *rendered: str, **named: object) -> str:
    """Write a call of one of pgvec's functions, with the `rendered` arguments first."""
    arguments = [*rendered, *(f"{key} => {_constant(preparer, value)}" for key, value in named.items())]
    return f"SELECT pgvec.{function}({', '.join(arguments)})"


def _call_on(preparer: IdentifierPreparer, function: str, name: str, table: Table, column: str) -> str:
    """Write a call on the index `name`, which fails if that is not on this column."""
    return _call(preparer, function, IndexReference(column, name).render(preparer, table))


def _listed(preparer: IdentifierPreparer, name: str, table: Table) -> str:
    """Write the clauses that give one row if the table has the index `name`, and else none."""
    table_name = literal(preparer.format_table(table))
    return f"FROM pgvec.indexes WHERE table_name = to_regclass({table_name}) AND name = {text_literal(preparer, name)}"


@compiles(CreateSearchIndex)
def _render_create(element: CreateSearchIndex, compiler: DDLCompiler, **kw: object) -> str:
    preparer = compiler.preparer
    table = literal(preparer.format_table(element.table))
    column = text_literal(preparer, element.column)
    return _call(preparer, "create_index", table, column, name=element.name, **element.settings)


@compiles(BuildSearchIndex)
def _render_build(element: BuildSearchIndex, compiler: DDLCompiler, **kw: object) -> str:
    index = element.created
    build = _call_on(compiler.preparer, "optimize", index.name, index.table, index.column)
    if not index.settings.get("if_not_exists"):
        return build
    return f"{build} {_listed(compiler.preparer, index.name, index.table)} AND state <> 'ready'"


@compiles(UndoSearchIndex)
def _render_undo(element: UndoSearchIndex, compiler: DDLCompiler, **kw: object) -> str:
    index = element.created
    drop = _call_on(compiler.preparer, "drop_index", index.name, index.table, index.column)
    return f"{drop} FROM set_config('lock_timeout', '{UNDO_WAIT}', true)"


@compiles(AlterSearchIndex)
def _render_alter(element: AlterSearchIndex, compiler: DDLCompiler, **kw: object) -> str:
    name = index_literal(compiler.preparer, element.table, element.name)
    return _call(compiler.preparer, "alter_index", name, **element.changes)


@compiles(DropSearchIndex)
def _render_drop(element: DropSearchIndex, compiler: DDLCompiler, **kw: object) -> str:
    preparer = compiler.preparer
    if element.column is None:
        named = {"if_exists": True} if element.if_exists else {}
        return _call(preparer, "drop_index", index_literal(preparer, element.table, element.name), **named)
    drop = _call_on(preparer, "drop_index", element.name, element.table, element.column)
    return f"{drop} {_listed(preparer, element.name, element.table)}" if element.if_exists else drop
