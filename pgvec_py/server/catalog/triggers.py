"""The four triggers that are an index's definition: writing them, and reading them back from the catalog."""

from __future__ import annotations

import os
import re
from typing import Any

import plpy

from pgvec_py.core import vectors
from pgvec_py.core.errors import BAD_TABLE, PgvecError
from pgvec_py.server.catalog import registry
from pgvec_py.server.catalog.definition import Definition, tag_of
from pgvec_py.server.catalog.filter_columns import FilterColumn, packed
from pgvec_py.server.catalog.table import Table
from pgvec_py.server.pg import backend, spi, writing

# pg_trigger.tgtype of an AFTER trigger, for each row but for TRUNCATE.
EVENTS = {5: "insert", 17: "update", 9: "delete", 32: "truncate"}


def create(table: Table, definition: Definition, filters: list[FilterColumn]) -> None:
    """Creates the triggers of a new index. The row triggers log keys in their WHEN conditions."""
    tag = definition.tag
    column = spi.quote(table.column.name)

    def logged(row: str, key: str) -> str:
        return f"pgvec._note({row}.tableoid, {tag}, {key})"

    old_key = table.key.text("OLD")
    new_key = table.key.text("NEW")
    old = logged("OLD", old_key)
    checked_key = table.kind.checked(table, new_key, definition)
    if computed := [each for each in filters if not each.is_plain]:  # one that fails must fail the write, not the flush
        can_be_computed = f"CASE WHEN NEW.{column} IS NULL THEN true ELSE {packed(computed, 'new')} IS NOT NULL END"
        checked_key = f"CASE WHEN {can_be_computed} THEN {checked_key} END"
    new = logged("NEW", checked_key)
    filters_changed = ""
    if filters:
        filters_changed = f"""WHEN NEW.{column} IS NULL THEN false
            WHEN {packed(filters, "old")} <> {packed(filters, "new")}
            THEN pgvec._note(NEW.tableoid, {-tag}, {new_key})"""
    before = table.kind.compared(table, "OLD")
    after = table.kind.compared(table, "NEW")
    either = f"{old}::integer + {new}::integer > 0"  # OR could skip one of the two
    # `Trigger.columns` counts on the indexed column coming first in the condition for INSERT.
    conditions = {
        "insert": f"CASE WHEN NEW.{column} IS NULL THEN false ELSE {new} END",
        "update": f"""CASE WHEN {table.key.value("OLD")} <> {table.key.value("NEW")} THEN {either}
            WHEN {before} IS DISTINCT FROM {after} THEN {new} {filters_changed} ELSE false END""",
        "delete": old,
    }
    for event, condition in conditions.items():
        _create(
            table.name, table.owner, definition.to_json(), f"{tag}_{event}", event, f"FOR EACH ROW WHEN ({condition})"
        )
    _create(table.name, table.owner, definition.to_json(), f"{tag}_truncate", "truncate", "")


def _create(table: str, owner: int, definition: str, name: str, event: str, rest: str) -> None:
    with backend.as_owner(owner):
        writing.execute(
            f"CREATE TRIGGER pgvec_{name} AFTER {event} ON {table} {rest}"
            f" EXECUTE FUNCTION pgvec._upkeep({plpy.quote_literal(definition)})"
        )


class Trigger:
    """A trigger that calls pgvec._upkeep. Making one raises unless it has the form that `create` gives."""

    def __init__(self, row: dict[str, Any]) -> None:
        self.oid = int(row["oid"])
        self.name: str = row["name"]  # quoted
        self.table: str = row["table"]
        self.rel: int = row["rel"]
        self.owner: int = row["owner"]
        self.on_foreign_table: bool = row["kind"] == "f"
        self.disabled: bool = row["enabled"] == "D"
        self.fires_always: bool = row["enabled"] == "A"
        self.cloned: bool = row["cloned"]  # from the table's parent
        self.definition: str = row["definition"]  # as JSON
        self._condition: str = row["condition"]
        tag = tag_of(self.definition)
        if tag is None or row["type"] not in EVENTS or not row["plain"]:
            raise self.not_ours("Use pgvec.create_index.")
        self.tag = tag
        self.event = EVENTS[row["type"]]

    def not_ours(self, hint: str | None = None) -> PgvecError:
        return PgvecError(BAD_TABLE, f"trigger {self.name} on {self.table} is not one that pgvec made", hint)

    def columns(self) -> list[int]:
        """Returns the numbers of the columns that the condition names, in order. These follow renames."""
        return [int(number) for number in re.findall(r":varattno (\d+)", self._condition)]

    def alter(self, command: str) -> None:
        """Runs a command as the owner, with the names in the places of {trigger} and {table}."""
        with backend.as_owner(self.owner):
            writing.execute(command.format(trigger=self.name, table=self.table))

    def drop(self) -> None:
        self.alter("DROP TRIGGER IF EXISTS {trigger} ON {table}")

    def redefine(self, definition: str) -> None:
        """Gives the trigger another argument. It then fires as a new one does, until `reconcile` has seen to that."""
        with backend.as_speller():
            text = spi.value(spi.run("SELECT pg_get_triggerdef($1)", "oid", self.oid))
        head = text[len("CREATE ") : text.rindex(" EXECUTE FUNCTION pgvec._upkeep('{")]
        with backend.as_owner(self.owner):
            writing.execute(
                f"CREATE OR REPLACE {head} EXECUTE FUNCTION pgvec._upkeep({plpy.quote_literal(definition)})"
            )

    def add_truncate(self) -> None:
        """Adds the trigger for TRUNCATE, which PostgreSQL does not clone to partitions.

        Its name is new, since a restore brings the old one too.
        """
        _create(self.table, self.owner, self.definition, f"{self.tag}_{os.urandom(3).hex()}_truncate", "truncate", "")


def read(rels: list[int]) -> dict[int, list[Trigger]]:
    """Returns pgvec's triggers on these tables, grouped by index id."""
    sql = """
        SELECT t.oid, quote_ident(t.tgname) AS name, c.oid::regclass::text AS table, c.oid::int8 AS rel,
            c.relowner::int8 AS owner, c.relkind AS kind, t.tgenabled AS enabled, t.tgparentid <> 0 AS cloned,
            t.tgtype AS type,
            convert_from(rtrim(t.tgargs, decode('00', 'hex')), getdatabaseencoding()) AS definition,
            coalesce(t.tgqual::text, '') AS condition,
            t.tgnargs = 1 AND t.tgconstraint = 0 AND t.tgattr = '' AND (t.tgtype = 32
                OR strpos(t.tgqual, format(':funcid %s ', 'pgvec._note'::regproc::oid)) > 0) AS plain
        FROM pg_trigger t JOIN pg_class c ON c.oid = t.tgrelid
        WHERE t.tgrelid = ANY ($1) AND t.tgfoid = 'pgvec._upkeep'::regproc ORDER BY t.oid
    """
    found: dict[int, list[Trigger]] = {}
    for trigger in map(Trigger, spi.read(sql, "oid[]", rels)):
        found.setdefault(registry.index_id(trigger.rel, trigger.tag), []).append(trigger)
    return found


def refuse(rel: str, tag: int, key: str, datum: bytes, dims: int) -> None:
    """Raises the error for a vector that a statement tried to write."""
    what = f"the vector of key {key:.100}"
    for record in registry.records("i.id = $1", "int8", registry.index_id(int(rel), tag)):
        sql = """SELECT bool_and(pg_catalog.has_column_privilege($1, $2, c, 'SELECT')) FROM unnest($3) c"""
        both = [record, *registry.records("i.id = $1", "int8", record.root)]
        granted = any(spi.value(spi.read(sql, "oid oid int2[]", backend.user(), e.rel, e.columns[1:])) for e in both)
        # As in PostgreSQL's own errors: a policy may let a role update rows that it cannot select.
        guarded = any(spi.value(spi.run("SELECT pg_catalog.row_security_active($1)", "oid", e.rel)) for e in both)
        what = record.table.describe(key if granted and not guarded else None)
    vectors.check(datum, dims, what)
