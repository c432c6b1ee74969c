"""The columns and expressions that an index keeps for filters.

They stand in the condition of its trigger for UPDATE, as the arguments of pgvec._values. So they follow renames, are
dumped and cloned to partitions, and what they use cannot be dropped from under them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pgvec_py.core.errors import (
    BAD_PARAMETER,
    CORRUPTED,
    NO_SUCH_OBJECT,
    NOT_SUPPORTED,
    NULL_NOT_ALLOWED,
    OVER_LIMIT,
    PgvecError,
)
from pgvec_py.server import session
from pgvec_py.server.pg import backend, guard, nodes, spi, syntax
from pgvec_py.server.pg.nodes import Node, oid_of

if TYPE_CHECKING:
    from pgvec_py.server.catalog.registry import IndexRecord
    from pgvec_py.server.catalog.table import Table

MOST_COLUMNS = 32
BAD_DEFINITION = "42P17"
B_TREE = 403  # in pg_am.dat
COMPARISON = 1  # the number of a B-tree's support function
_CONDITION = """SELECT tgqual::text AS condition, 'pgvec._values'::regproc::oid::text AS function FROM pg_trigger
    WHERE tgrelid = $1 AND tgfoid = 'pgvec._upkeep'::regproc AND tgtype = 17
        AND strpos(encode(tgargs, 'escape'), format('"tag": %s,', $2)) > 0"""
_COMPOSITE = "SELECT FROM pg_type WHERE oid IN (SELECT pgvec._types_within(ARRAY[$1])) AND typtype IN ('c', 'p')"
_TEMPORARY = "SELECT FROM pg_proc WHERE oid = ANY ($1) AND pronamespace = pg_my_temp_schema()"
_VIRTUAL = "SELECT FROM pg_attribute WHERE attrelid = $1 AND attnum = ANY ($2) AND attgenerated = 'v'"


class Order:
    """How a B-tree would order the values of an expression, or for an array its elements."""

    def __init__(self, expression: Node) -> None:
        self.type = oid_of("getBaseType", oid_of("exprType", expression.pointer()))
        self.collation = oid_of("exprCollation", expression.pointer())
        element_type = oid_of("get_element_type", self.type)
        self.is_array = bool(element_type)
        # Kernels get any array as its elements, and so could not compare elements that are arrays themselves.
        is_nested = element_type and oid_of("get_base_element_type", element_type)
        operator_class = 0 if is_nested else oid_of("GetDefaultOpClass", element_type or self.type, B_TREE)
        self.family = operator_class and oid_of("get_opclass_family", operator_class)
        self.input_type = operator_class and oid_of("get_opclass_input_type", operator_class)
        self.function = operator_class and self.comparison_with(self.input_type)

    def comparison_with(self, other_type: int) -> int:
        return oid_of("get_opfamily_proc", self.family, self.input_type, other_type, COMPARISON)


class FilterColumn:
    """One column or expression, in the forms that its users need."""

    def __init__(self, expression: Node, rel: int) -> None:
        """Call it within a `guard.subtransaction`, and with `backend.as_speller`."""
        self.node_text = expression.text()
        self.order = Order(expression)
        self.is_plain = expression.kind == "VAR"
        self.shown = expression.sql(rel)
        self.by_alias = {alias: expression.sql(rel, alias) for alias in ("t", "old", "new")}


def packed(columns: Sequence[FilterColumn], alias: str = "t") -> str:
    """Returns SQL for the values of a row's columns, as kernels take them."""
    return f"pgvec._values({', '.join(column.by_alias[alias] for column in columns)})"


class FilterColumns:
    """The filter columns of the index on one table."""

    def __init__(self, columns: list[FilterColumn], table: Table) -> None:
        self.columns = columns
        self.types = [column.order.type for column in columns]
        self.orders = [(column.order.function, column.order.collation) for column in columns]
        # A row with no value to index is never checked, so its expressions might fail.
        self.sql = f"CASE WHEN t.{table.column.quoted} IS NOT NULL THEN {packed(columns)} END"


def of(record: IndexRecord) -> FilterColumns:
    """Returns the filter columns of an index that has some, and whose triggers are all there."""
    epoch = backend.catalog_epoch(), backend.standard_strings()
    known = session.filter_columns.get(record.id)
    if known is None or known[0] != epoch:
        known = epoch, FilterColumns(read(record), record.table)
        if len(known[1].columns) != len(record.definition.filter_columns):
            raise PgvecError(CORRUPTED, f"the triggers on {record.table.name} have lost an index's filter columns")
        session.remember(session.filter_columns, record.id, known, session.MAX_INDEXES)
    return known[1]


def read(record: IndexRecord) -> list[FilterColumn]:
    """Finds the filter columns in an index's trigger. There are none if that is gone."""
    with backend.as_speller(), guard.subtransaction():
        for row in spi.run(_CONDITION, "oid int4", record.rel, record.definition.tag):
            for node in nodes.parse(guard.to_server(row["condition"])).descendants():
                is_ours = node.kind == "FUNCEXPR" and node.word("funcid") == row["function"]
                if is_ours and not node.mentions(b"{VAR :varno 2 "):  # OLD is the first table, as in a query
                    return [FilterColumn(argument, record.rel) for argument in node.children("args")]
    return []


def define(table: Table, given: Sequence[object]) -> list[FilterColumn]:
    """Checks the argument `filter_columns` of create_index."""
    if len(given) > MOST_COLUMNS:
        raise PgvecError(OVER_LIMIT, f"there are {len(given)} filter_columns; the limit is {MOST_COLUMNS}")
    columns: dict[str, FilterColumn] = {}
    for text in given:
        if not isinstance(text, str):
            code = NULL_NOT_ALLOWED if text is None else BAD_PARAMETER
            raise PgvecError(code, f"filter_columns is {given!r:.200}; expected a 1-D array of columns or expressions")
        column = _define(table, text)
        columns.setdefault(column.shown, column)
    return list(columns.values())


def _define(table: Table, text: str) -> FilterColumn:
    """Reads a column's exact name, or else an expression as the caller's SQL would."""
    sql = "SELECT FROM pg_attribute WHERE attrelid = $1 AND attname::text = $2 AND attnum > 0"
    spelled = spi.quote(text) if len(spi.read(sql, "oid text", table.oid, text)) else text
    syntax.check_expression(spelled, "filter column")
    with guard.subtransaction():
        query = nodes.query(f"SELECT FROM {table.name} WHERE ({spelled}\n) IS NULL")  # where no aggregate may stand
        expression = query.child("jointree").child("quals").child("arg")
        with backend.as_owner(table.owner):
            fault = unfitness(expression, table.oid)
        with backend.as_speller():
            column = FilterColumn(expression, table.oid)
    if not fault and not spi.can_send(column.shown):
        fault = NOT_SUPPORTED, "has letters beyond ASCII; expected none in a database that is not in UTF-8"
    if fault:
        raise PgvecError(fault[0], f"filter column {text!r:.200} {fault[1]}")
    return column


def unfitness(expression: Node, rel: int) -> tuple[str, str] | None:
    """Returns the SQLSTATE and the reason why an expression cannot be a filter column, if there is one."""
    numbers = [node.number("varattno") for node in expression.descendants() if node.kind == "VAR"]
    if expression.mentions(b"{SUBLINK ") or expression.mentions(b"{PARAM "):
        return NOT_SUPPORTED, "has a subquery or a parameter; expected an expression of the row"
    if not numbers or min(numbers) < 1:
        return BAD_DEFINITION, "uses no column, a system column or the whole row; expected ordinary columns"
    if len(spi.read(_VIRTUAL, "oid int2[]", rel, numbers)):
        return NOT_SUPPORTED, "uses a virtual column; expected stored columns"
    if len(spi.read(_TEMPORARY, "oid[]", expression.functions())):  # which would take the triggers with it, unnoticed
        return NOT_SUPPORTED, "calls a temporary function; expected one that outlasts the session"
    if guard.call("contain_mutable_functions", guard.call("expression_planner", expression.pointer())) & 0xFF:
        return BAD_DEFINITION, "is not immutable; expected what an index could be made on"
    order = Order(expression)
    if not order.function or len(spi.read(_COMPOSITE, "oid", order.type)):
        name = spi.text(spi.read("SELECT format_type($1, NULL)", "oid", order.type))
        return NO_SUCH_OBJECT, f"has type {name}; expected a type that has an order and no fields, or an array of one"
    if not order.collation and guard.call("type_is_collatable", order.type) & 0xFF:
        return "42P22", "has no single collation; expected a COLLATE clause"
    return None
