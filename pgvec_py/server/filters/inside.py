"""Answers a filter, or some of its clauses, from an index's filter columns, with no visit to the table.

Where a clause is left over, PostgreSQL checks the whole filter on the rows that pass the others.
"""

from __future__ import annotations

from ctypes import addressof, c_char
from itertools import accumulate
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
        query = f"SELECT FROM {record.table.name} WHERE {condition.expressions[number].text}"
        types = condition.parameter_types()
        arguments = condition.arguments(params)
        if arguments is None or len(query) > MOST_CHARACTERS:
            return
        names = [kind.name for kind in types]
        plpy.prepare(f"{query} LIMIT 0", names).execute(
            arguments
        )  # which raises whatever SELECT would for want of rights
        columns = filter_columns.of(record).columns
        self._types = filter_columns.of(record).types
        try:
            with guard.subtransaction():
                oids = [kind.oid for kind in types]
                translator = clauses.Translator(record.rel, columns, oids)
                translated = [translator.steps(clause) for clause in clauses.conjuncts(nodes.query(query, oids))]
            self._compile([found for found in translated if found], names)
            self.is_whole = all(translated)
        except (PgvecError, plpy.SPIError) as failure:  # as where a policy names a schema that the caller may not
            _reraise_cancel(failure)

    def _compile(self, translated: list[list[clauses.Step]], parameter_types: list[str]) -> None:
        if not translated:
            return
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


def explain(index: OpenIndex, condition: Condition, went_inside: bool) -> dict[str, list[str]]:
    """Tells which clauses were answered inside, which were not, and which filter columns would take in more."""
    record = index.record
    found: dict[str, list[str]] = {"inside": [], "outside": [], "worth_adding": []}
    query = f"SELECT FROM {record.table.name} WHERE {condition.expressions[0].text}"
    types = condition.parameter_types()
    if len(query) > MOST_CHARACTERS or not all(kind.is_known for kind in types):
        return found | {"outside": [condition.expressions[0].text]}
    with guard.subtransaction():
        oids = [kind.oid for kind in types]
        translator = clauses.Translator(record.rel, filter_columns.read(record), oids)
        for clause in clauses.conjuncts(nodes.query(query, oids)):
            is_inside = went_inside and translator.steps(clause) is not None
            found["inside" if is_inside else "outside"].append(clause.sql(record.rel))
            found["worth_adding"] += [node.sql(record.rel) for node in translator.lacking(clause)]
    return {name: [text for text in dict.fromkeys(texts) if text != "true"] for name, texts in found.items()}
