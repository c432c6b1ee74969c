"""Answers a filter, or some of its clauses, from an index's filter columns, with no visit to the table.

Where a clause is left over, PostgreSQL checks the whole filter on the rows that pass the others.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import addressof, c_char
from itertools import accumulate, chain, repeat
from struct import pack
from typing import TYPE_CHECKING

import plpy

from pgvec_py.core.errors import CANCELED, PgvecError
from pgvec_py.native.kernels import steps
from pgvec_py.runtime.library import library
from pgvec_py.runtime.segment import Selection
from pgvec_py.server.catalog import filter_columns
from pgvec_py.server.filters import clauses
from pgvec_py.server.pg import backend, guard, nodes, writing
from pgvec_py.server.pg.failures import describe

if TYPE_CHECKING:
    from pgvec_py.runtime.rows import Rows
    from pgvec_py.server.catalog.filter_columns import FilterColumn
    from pgvec_py.server.catalog.registry import IndexRecord
    from pgvec_py.server.filters.condition import Condition, Params
    from pgvec_py.server.filters.protocols import OpenIndex
    from pgvec_py.server.pg.spi import Statement

MOST_CHARACTERS = 1_000_000  # of a filter; the text of its parse is some twenty times as long
MOST_ARGUMENTS = 100  # of a function

_narrow = library("narrowing").narrow.address


class Inside:
    """What an index can answer of one of a condition's filters, under the catalogs of `epoch`."""

    def __init__(self, record: IndexRecord, condition: Condition, number: int, params: Params) -> None:
        self._epoch = backend.catalog_epoch()
        self.is_whole = False  # whether no clause is left over
        self._condition = condition
        self.statement: Statement | None = None
        self.answered: list[bool] = []  # for each clause
        arguments = condition.arguments(params)
        query = _query(record, condition, number)
        if arguments is None or len(query) > MOST_CHARACTERS:
            return
        names = [kind.name for kind in condition.parameter_types()]
        plpy.prepare(f"{query} LIMIT 0", names).execute(arguments)  # to raise what SELECT would for want of rights
        with _unless_it_fails():
            columns = filter_columns.of(record)
            self._types = columns.types
            translator = _translator(record, condition, columns.columns)
            translated = [_steps(translator, clause) for clause in _clauses(query, condition)]
            if all(translated) or any(step.kind != steps.CONSTANT for found in translated for step in found):
                self._compile([found for found in translated if found], names)
                self.answered = [bool(found) for found in translated]
                self.is_whole = all(translated)

    def _compile(self, translated: list[list[clauses.Step]], parameter_types: list[str]) -> None:
        program = [*translated[0], *(step for found in translated[1:] for step in (*found, clauses.Step(steps.AND)))]
        words = [int(number) for step in program for number in step[:-1]]
        changes = [1 if step.kind >= steps.IS_NULL else 0 if step.kind == steps.COMPLEMENT else -1 for step in program]
        self.program = library("narrowing").Program(
            steps=pack(f"{len(words)}q", *words), depth=max(accumulate(changes))
        )
        values = [step.value for step in program if step.value] or ["NULL"]
        calls = [", ".join(values[i : i + MOST_ARGUMENTS]) for i in range(0, len(values), MOST_ARGUMENTS)]
        packed = " OPERATOR(pg_catalog.||) ".join(f"pgvec._values({arguments})" for arguments in calls)
        self.statement = plpy.prepare(f"SELECT {packed} AS packed", parameter_types)

    def is_current(self) -> bool:
        return self._epoch == backend.catalog_epoch()

    def inputs(self) -> list[int]:
        """Returns for each parameter the oid of its type's input function, and the argument that this takes."""
        with guard.subtransaction():
            return [oid for kind in self._condition.parameter_types() for oid in writing.input_function(kind.oid)]

    def passing(self, index: OpenIndex, params: Params) -> list[Selection] | None:
        """Returns the rows that pass the clauses that are answered, or None if PostgreSQL has to see to them all."""
        arguments = self._condition.arguments(params)
        if self.statement is None or arguments is None:
            return None
        try:
            values = self.statement.execute(arguments)[0]["packed"]
        except plpy.SPIError as failure:  # SELECT might never have come to the part that failed
            _reraise_cancel(failure)
            return None
        selections = []
        with guard.subtransaction():
            for rows in index.rows:
                if rows.types != self._types:  # a trigger was replaced by hand
                    return None
                selections += self._narrowed(rows, values)
        return selections

    def _narrowed(self, rows: Rows, values: bytes) -> list[Selection]:
        sizes = [(selection.segment.struct.rows + 63) // 64 * 8 for selection in rows.selections]
        start = 8 * len(sizes)
        out = memoryview(bytearray(start + sum(sizes) + 8))
        address = addressof(c_char.from_buffer(out))
        parts = rows.parts, len(rows.parts) // 8
        guard.call(_narrow, self.program.address, values, *parts, rows.layers, len(rows.layers) // 8, address)
        narrowed = []
        for selection, size, count in zip(rows.selections, sizes, out.cast("q"), strict=False):
            if count:
                narrowed.append(Selection(selection.segment, out[start : start + size], count, address + start))
            start += size
        return narrowed


def _reraise_cancel(failure: Exception) -> None:
    if describe(failure)[0] == CANCELED:
        raise failure


@contextmanager
def _unless_it_fails() -> Iterator[None]:
    """Leaves a block at an error that SELECT need not meet, as where a policy names a schema that the role may not."""
    try:
        yield
    except (PgvecError, plpy.SPIError) as failure:
        _reraise_cancel(failure)


def _query(record: IndexRecord, condition: Condition, number: int) -> str:
    return f"SELECT FROM {record.table.name} WHERE {condition.expressions[number].text}"


def _clauses(query: str, condition: Condition) -> list[nodes.Node]:
    with guard.subtransaction():
        return clauses.conjuncts(nodes.query(query, [kind.oid for kind in condition.parameter_types()]))


def _translator(record: IndexRecord, condition: Condition, columns: list[FilterColumn]) -> clauses.Translator:
    with guard.subtransaction():
        return clauses.Translator(record.rel, columns, [kind.oid for kind in condition.parameter_types()])


def _steps(translator: clauses.Translator, clause: nodes.Node) -> list[clauses.Step]:
    """Returns the steps of a clause, or none if it has to go to PostgreSQL."""
    with _unless_it_fails(), guard.subtransaction():
        return translator.steps(clause) or []
    return []


def explain(index: OpenIndex, condition: Condition, params: Params, went_inside: bool) -> dict[str, list[str]]:
    """Tells which clauses were answered inside, which were not, and which filter columns would take in more."""
    query = _query(index.record, condition, 0)
    with _unless_it_fails():
        if len(query) <= MOST_CHARACTERS and condition.arguments(params) is not None:
            answered = condition.insides[0].answered if went_inside and 0 in condition.insides else []
            return _explain_clauses(index, condition, _clauses(query, condition), answered)
    return {"inside": [], "outside": [condition.expressions[0].text], "worth_adding": []}


def _explain_clauses(
    index: OpenIndex, condition: Condition, parsed: list[nodes.Node], answered: list[bool]
) -> dict[str, list[str]]:
    rel = index.record.rel
    found: dict[str, list[str]] = {"inside": [], "outside": [], "worth_adding": []}
    translator = _translator(index.record, condition, filter_columns.read(index.record))
    for clause, is_inside in zip(parsed, chain(answered, repeat(False)), strict=False):
        with guard.subtransaction():
            found["inside" if is_inside else "outside"].append(clause.sql(rel))
        if not is_inside and not index.shards:  # whose own indexes answer the filter
            with _unless_it_fails(), guard.subtransaction():
                found["worth_adding"] += [node.sql(rel) for node in translator.lacking(clause)]
    return {name: [text for text in dict.fromkeys(texts) if text != "true"] for name, texts in found.items()}
