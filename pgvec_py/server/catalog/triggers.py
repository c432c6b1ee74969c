"""The four triggers that are an index's definition: writing them, and reading them back from the catalog."""

from __future__ import annotations

import json
import os
import re
from typing import Any

import plpy

from pgvec_py.core import vectors
from pgvec_py.core.errors import BAD_TABLE, PgvecError
from pgvec_py.server.catalog import registry
from pgvec_py.server.catalog.table import Table
from pgvec_py.server.pg import backend, spi

# pg_trigger.tgtype of an AFTER trigger, for each row but for TRUNCATE.
EVENTS = {5: "insert", 17: "update", 9: "delete", 32: "truncate"}


def create(table: Table, definition: dict[str, Any]) -> None:
    tag, column = definition["tag"], spi.quote(table.column["name"])

    def note(row: str, key: str) -> str:
        return f"pgvec._note({row}.tableoid, {tag}, {key})"

    old_key, new_key = table.key_text("OLD"), table.key_text("NEW")
    old, new = note("OLD", old_key), note("NEW", table.kind.checked(table, new_key, definition))
    before, after = table.kind.compared(table, "OLD"), table.kind.compared(table, "NEW")
    # `Trigger.columns` counts on the indexed column coming first in the condition for INSERT.
    conditions = {
        "insert": f"CASE WHEN NEW.{column} IS NULL THEN false ELSE {new} END",
        "update": f"""CASE WHEN {table.key("OLD")} <> {table.key("NEW")} THEN {old}::integer + {new}::integer > 0
            WHEN {before} IS DISTINCT FROM {after} THEN {new} ELSE false END""",
        "delete": old,
    }
    for event, condition in conditions.items():
        _create(
            table.name, table.owner, json.dumps(definition), f"{tag}_{event}", event, f"FOR EACH ROW WHEN ({condition})"
        )
    _create(table.name, table.owner, json.dumps(definition), f"{tag}_truncate", "truncate", "")


def _create(table: str, owner: int, definition: str, name: str, event: str, rest: str) -> None:
    with backend.as_owner(owner):
        plpy.execute(
            f"CREATE TRIGGER pgvec_{name} AFTER {event} ON {table} {rest}"
            f" EXECUTE FUNCTION pgvec._upkeep({plpy.quote_literal(definition)})"
        )


class Trigger:
    oid: int
    name: str  # quoted
    table: str
    rel: int
    owner: int
    kind: str
    enabled: str
    cloned: bool  # from the table's parent
    definition: str
    condition: str
    plain: bool
    type: int

    def __init__(self, row: dict[str, Any]) -> None:
        self.__dict__ = row
        try:
            self.tag = json.loads(self.definition)["tag"]
        except (ValueError, TypeError, KeyError):
            self.tag = None
        self.event = EVENTS.get(self.type)
        if type(self.tag) is not int or not 0 < self.tag < 2**31 or not self.event or not self.plain:
            raise PgvecError(
                BAD_TABLE, f"trigger {self.name} on {self.table} is not one that pgvec made", "Use pgvec.create_index."
            )

    def columns(self) -> list[int]:
        """The numbers of the columns that the condition names, in order. Unlike arguments, these follow renames."""
        return [int(number) for number in re.findall(r":varattno (\d+)", self.condition)]

    def alter(self, command: str) -> None:
        with backend.as_owner(self.owner):
            plpy.execute(command.format(trigger=self.name, table=self.table))

    def drop(self) -> None:
        self.alter("DROP TRIGGER IF EXISTS {trigger} ON {table}")

    def redefine(self, definition: str) -> None:
        """Gives the trigger another argument. It then fires as a new one does, until `reconcile` has seen to that."""
        text = spi.value(spi.read("SELECT pg_get_triggerdef($1)", "oid", self.oid))
        head = text[len("CREATE ") : text.rindex(" EXECUTE FUNCTION pgvec._upkeep('{")]
        with backend.as_owner(self.owner):
            plpy.execute(f"CREATE OR REPLACE {head} EXECUTE FUNCTION pgvec._upkeep({plpy.quote_literal(definition)})")

    def add_truncate(self) -> None:
        """Statement triggers are not cloned to partitions. The name is new, since a restore brings the old one too."""
        _create(self.table, self.owner, self.definition, f"{self.tag}_{os.urandom(3).hex()}_truncate", "truncate", "")


def read(rels: list[int]) -> dict[int, list[Trigger]]:
    """By index id."""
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
    for entry in registry.entries("i.id = $1", "int8", registry.index_id(int(rel), tag)):
        sql = """SELECT bool_and(pg_catalog.has_column_privilege($1, $2, c, 'SELECT')) FROM unnest($3) c"""
        both = [entry, *registry.entries("i.id = $1", "int8", entry.root)]
        granted = any(spi.value(spi.read(sql, "oid oid int2[]", backend.user(), e.rel, e.columns[1:])) for e in both)
        # As in PostgreSQL's own errors: a policy may let a role update rows that it cannot select.
        guarded = any(spi.value(spi.run("SELECT pg_catalog.row_security_active($1)", "oid", e.rel)) for e in both)
        what = entry.table.describe(key if granted and not guarded else None)
    vectors.check(datum, dims, what)
