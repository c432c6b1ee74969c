"""Turns those clauses of a filter that an index can answer into the steps of `native.kernels.steps`.

It works on PostgreSQL's parse of the filter and of the policies that apply, and takes only what it knows to mean the
same: an operator of a column's own B-tree family, in the column's collation, against something that is the same for
every row. PostgreSQL computes those values, and its functions compare them.
"""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import addressof, c_uint
from typing import NamedTuple

from pgvec_py.native.kernels import steps
from pgvec_py.native.kernels.steps import ABOVE, BELOW, EQUAL
from pgvec_py.server.catalog.filter_columns import FilterColumn, Order, unfitness
from pgvec_py.server.pg import backend, guard, nodes, spi
from pgvec_py.server.pg.nodes import Node, oid_of

MOST_STEPS = 2000  # of a clause; a longer one goes to PostgreSQL
MOST_DEPTH = 50
ANY_ORDER = BELOW | EQUAL | ABOVE

# PostgreSQL's own numbers, from stratnum.h, pg_operator.dat, pg_proc.dat and primnodes.h.
ORDERS_BY_STRATEGY = (0, BELOW, BELOW | EQUAL, EQUAL, EQUAL | ABOVE, ABOVE)
# By operator: what it tests with the column on its left, and on its right.
ARRAY_TESTS = {
    2750: (steps.OVERLAPS, steps.OVERLAPS),
    2751: (steps.CONTAINS, steps.IS_CONTAINED),
    2752: (steps.IS_CONTAINED, steps.CONTAINS),
}
TIMESTAMP_CMP_TIMESTAMPTZ = 2526
IS_NOT_NULL = 1
IS_FALSE = 1  # BoolTestType is twice this, or 0 for TRUE or 2 for UNKNOWN, and one more with NOT
IS_UNKNOWN = 2

_FORBIDDEN = "SELECT FROM pg_catalog.unnest($1) f WHERE NOT pg_catalog.has_function_privilege(f, 'EXECUTE')"


class Step(NamedTuple):
    """One step, with the SQL of the value that it takes."""

    kind: int
    negated: bool = False
    column: int = 0
    accepted: int = 0
    function: int = 0
    collation: int = 0
    value: str | None = None


class Unanswerable(Exception):
    """A clause has to go to PostgreSQL."""


def conjuncts(query: Node) -> list[Node]:
    """Returns the clauses that a row of the query's one table must all pass: its policies', and then its WHERE's."""
    waiting = [*query.children("rtable")[0].children("securityQuals"), *query.child("jointree").children("quals")][::-1]
    found = []
    while waiting:
        node = waiting.pop()
        if node.kind == "BOOLEXPR" and node.word("boolop") == "and":
            waiting += node.children("args")[::-1]
        else:
            found.append(node)
    return found


def _is_same_for_every_row(node: Node) -> bool:
    """A subquery on a table is not taken, since its text would lose the rights of the views in it."""
    return not (
        node.mentions(b"{VAR ") or node.mentions(b"{RANGETBLENTRY ") or node.is_true("contain_volatile_functions")
    )


def _relabelled(node: Node) -> list[Node]:
    """Returns a node, and what lies under each cast of it that changes no bytes."""
    forms = [node]
    while _is_free_cast(forms[-1]):
        forms.append(forms[-1].child("arg"))
    return forms


def _is_free_cast(node: Node) -> bool:
    if node.kind == "ARRAYCOERCEEXPR":
        return _relabelled(node.child("elemexpr"))[-1].kind == "CASETESTEXPR"
    return node.kind == "RELABELTYPE"


def _mirrored(orders: int) -> int:
    return orders & EQUAL | (ABOVE if orders & BELOW else 0) | (BELOW if orders & ABOVE else 0)


class Translator:
    """Translates the clauses of one statement, within a `guard.subtransaction`."""

    def __init__(self, rel: int, columns: Sequence[FilterColumn], parameter_types: Sequence[int]) -> None:
        self._rel = rel
        self._columns = [(nodes.pointer_to(column.node_text), column.order) for column in columns]
        self._parameter_types = parameter_types
        self._lacking: list[Node] | None = None

    def steps(self, clause: Node) -> list[Step] | None:
        """Returns the steps that find the rows for which a clause is true, or None if the index cannot."""
        try:
            found = self._translate(clause, False, 0)
        except Unanswerable:
            return None
        return None if len(spi.run(_FORBIDDEN, "oid[]", clause.functions())) else found

    def lacking(self, clause: Node) -> list[Node]:
        """Returns the expressions that the index would need as filter columns to answer a clause, if any would do."""
        lacking = self._lacking = list[Node]()
        try:
            return lacking if self.steps(clause) else []
        finally:
            self._lacking = None

    def _translate(self, node: Node, negated: bool, depth: int) -> list[Step]:
        """Returns the steps for the rows of which an expression is true, or if `negated` false."""
        if depth > MOST_DEPTH:
            raise Unanswerable
        if _is_same_for_every_row(node):
            return [Step(steps.CONSTANT, negated, value=self._value(node))]
        if self._find_column(node) is None:
            if node.kind == "BOOLEXPR":
                return self._connect(node, negated, depth + 1)
            if node.kind == "BOOLEANTEST":
                return self._test_truth(node, negated, depth + 1)
            if node.kind == "NULLTEST" and node.word("argisrow") == "false":
                is_negated = negated != (node.number("nulltesttype") == IS_NOT_NULL)
                return [Step(steps.IS_NULL, is_negated, self._column(node.child("arg"))[0])]
            if node.kind in ("OPEXPR", "SCALARARRAYOPEXPR") and len(node.children("args")) == 2:
                return [self._apply_operator(node, negated)]
        if node.kind != "VAR" and self._find_column(node) is None:
            raise Unanswerable
        number, order = self._column(node)
        return [Step(steps.COMPARES, negated, number, EQUAL, order.function, 0, "true")]

    def _connect(self, node: Node, negated: bool, depth: int) -> list[Step]:
        first, *others = node.children("args")
        if node.word("boolop") == "not":
            return self._translate(first, not negated, depth)
        joining = Step(steps.AND if (node.word("boolop") == "and") != negated else steps.OR)
        found = self._translate(first, negated, depth)
        for other in others:
            found = _limited([*found, *self._translate(other, negated, depth), joining])
        return found

    def _test_truth(self, node: Node, negated: bool, depth: int) -> list[Step]:
        """Translates IS TRUE and its like, which are never unknown."""
        test, has_not = divmod(node.number("booltesttype"), 2)
        found = self._translate(node.child("arg"), test == IS_FALSE, depth)
        if test == IS_UNKNOWN:
            found += [*self._translate(node.child("arg"), True, depth), Step(steps.OR), Step(steps.COMPLEMENT)]
        return _limited([*found, Step(steps.COMPLEMENT)] if negated != has_not else found)

    def _apply_operator(self, node: Node, negated: bool) -> Step:
        left, right = node.children("args")
        is_on_right = _is_same_for_every_row(left)
        column, value = (right, left) if is_on_right else (left, right)
        if not _is_same_for_every_row(value):
            raise Unanswerable
        number, order = self._column(column)
        if node.number("inputcollid") != order.collation:
            raise Unanswerable
        operator = node.number("opno")
        if node.kind == "OPEXPR" and order.is_array and operator in ARRAY_TESTS:
            if Order(column).function != order.function:  # a cast has given the elements another equality
                raise Unanswerable
            kind = ARRAY_TESTS[operator][is_on_right]
            return Step(kind, negated, number, EQUAL, order.function, order.collation, self._value(value))
        over_elements = node.kind == "SCALARARRAYOPEXPR" and is_on_right
        if order.is_array != over_elements:
            raise Unanswerable
        accepted, function = self._meaning(operator, order, is_on_right)
        if node.kind == "SCALARARRAYOPEXPR" and node.word("useOr") == "false":  # ALL is NOT ANY of the opposite
            accepted ^= ANY_ORDER
            negated = not negated
        kind = steps.ANY_ELEMENT if over_elements else steps.COMPARES
        return Step(kind, negated, number, accepted, function, order.collation, self._value(value))

    def _meaning(self, operator: int, order: Order, is_on_right: bool) -> tuple[int, int]:
        """Returns the orders of the column against the value that an operator accepts, and what compares them."""
        accepted = ORDERS_BY_STRATEGY[oid_of("get_op_opfamily_strategy", operator, order.family)]
        if not accepted:
            opposite = oid_of("get_negator", operator)
            is_equality = ORDERS_BY_STRATEGY[oid_of("get_op_opfamily_strategy", opposite, order.family)] == EQUAL
            if not is_equality or oid_of("get_negator", opposite) != operator:
                raise Unanswerable
            accepted = BELOW | ABOVE
        own_type = c_uint()
        other_type = c_uint()
        sides = (other_type, own_type) if is_on_right else (own_type, other_type)
        guard.call("op_input_types", operator, *map(addressof, sides))
        function = order.comparison_with(other_type.value)
        if own_type.value != order.input_type or not function:
            raise Unanswerable
        # The local times that a change of clocks skips are later moments than those just after them.
        if function == TIMESTAMP_CMP_TIMESTAMPTZ and not backend.has_fixed_time_zone():
            raise Unanswerable
        return _mirrored(accepted) if is_on_right else accepted, function

    def _find_column(self, node: Node) -> int | None:
        forms = _relabelled(node)
        matches = (i for form in forms for i, (pointer, _) in enumerate(self._columns) if form.equals(pointer))
        return next(matches, None)

    def _column(self, node: Node) -> tuple[int, Order]:
        """Returns the number and the order of the filter column that an expression is."""
        number = self._find_column(node)
        if number is not None:
            return number, self._columns[number][1]
        bare = _relabelled(node)[-1]
        if self._lacking is None or unfitness(bare, self._rel):
            raise Unanswerable
        self._lacking.append(bare)
        return 0, Order(bare)

    def _value(self, value: Node) -> str:
        """Returns SQL for an expression's bytes, if that parses back to the very same. A setting could round it."""
        node = _relabelled(value)[-1]
        sql = node.sql(self._rel)
        if not spi.can_send(sql):
            raise Unanswerable
        if node.kind != "PARAM":
            query = nodes.query(f"SELECT FROM pg_catalog.num_nulls({sql})", self._parameter_types)
            call = query.children("rtable")[0].children("functions")[0].child("funcexpr")
            if not call.child("args").equals(node.pointer()):
                raise Unanswerable
        return sql


def _limited(found: list[Step]) -> list[Step]:
    if len(found) > MOST_STEPS:
        raise Unanswerable
    return found
