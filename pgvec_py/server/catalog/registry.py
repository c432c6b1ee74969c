"""Finds indexes in pgvec's registry."""

from __future__ import annotations

import plpy

from pgvec_py.core import jsontext
from pgvec_py.core.errors import NO_PRIVILEGE, NO_SUCH_OBJECT, NULL_NOT_ALLOWED, PgvecError
from pgvec_py.core.options import Spec
from pgvec_py.server.catalog.kinds import kind_of
from pgvec_py.server.catalog.table import Table
from pgvec_py.server.pg import spi
from pgvec_py.server.pg.backend import DATABASE, user
from pgvec_py.server.pg.failures import sqlstate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Base backups skip a folder with this prefix. So does pg_rewind, but only below the top of the data folder.
UNCOPIED = "pgsql_tmp_"
CACHE = f"{UNCOPIED}pgvec"  # in the data folder, where backends run; a restart keeps it
MAX_REMEMBERED = 256

# `shape` changes whenever the SQL in a Table could.
_ENTRY = """
    SELECT i.id, i.root, i.rel::oid::int8, i.name, i.definition, i.columns, i.state, i.version::text, i.unread,
        i.since::text::int8, i.writer::text::int8, date_part('epoch', i.written) AS written,
        CASE WHEN i.root = i.id THEN i.dims ELSE (SELECT r.dims FROM pgvec._indexes r WHERE r.id = i.root) END AS dims,
        (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace) AS schema, c.relname, c.relkind,
        concat(i.rel, c.xmin, ARRAY(SELECT (attname, atttypid::regtype) FROM pg_attribute WHERE attrelid = c.oid
            AND attnum = ANY (i.columns))) AS shape,
        c.relfilenode::int8 AS file
    FROM pgvec._indexes i, LATERAL (SELECT c.xmin, c.* FROM pg_class c WHERE c.oid = i.rel OFFSET 0) c WHERE
"""
_names: dict[str, tuple[str | None, str]] = {}
_tables: dict[int, tuple[str, Table]] = {}


def remember(memory: dict[Any, Any], key: Any, value: Any) -> Any:
    """Adds to a cache, which forgets its oldest entry when full."""
    if len(memory) >= MAX_REMEMBERED and key not in memory:
        del memory[next(iter(memory))]
    memory[key] = value
    return value


class Entry:
    """An index on one table, as the current snapshot has it. The columns of pgvec._indexes say what the fields are."""

    id: int
    root: int
    rel: int
    name: str
    definition: str
    columns: list[int]
    dims: int
    state: str
    since: int
    version: str
    writer: int
    written: float
    unread: str
    schema: str
    relname: str
    relkind: str
    shape: str
    file: int

    def __init__(self, row: dict[str, Any]) -> None:
        self.__dict__ = row

    @property
    def table(self) -> Table:
        shape, table = _tables.get(self.id) or ("", None)
        if table is None or shape != self.shape:
            table = Table(self.rel, self.columns, kind_of(self.rel, jsontext.loads(self.definition)))
            remember(_tables, self.id, (self.shape, table))
        return table

    @property
    def qualified_name(self) -> str:
        return spi.quote_qualified(self.schema, self.name)

    @property
    def spec(self) -> Spec:
        given = jsontext.loads(self.definition)
        return Spec(given["method"], given["metric"], self.dims, given["recall"], given["options"], given.get("tuning"))

    @property
    def folder(self) -> str:
        return cache_folder(self.id)

    @property
    def keyless(self) -> bool:
        """Whether the named table has no primary key, as it cannot with foreign partitions. Its partitions have."""
        return bool(jsontext.loads(self.definition).get("keyless"))

    def leaves(self, among: list[int] | None = None) -> list[Entry]:
        """The entries of the tables that hold the rows."""
        if among is not None:
            return entries("i.id = ANY ($1)", "int8[]", [index_id(rel, self.id % 2**31) for rel in among])
        return (
            [self]
            if self.relkind != "p"
            else entries("i.root = $1 AND c.relkind <> 'p' ORDER BY i.id", "int8", self.id)
        )


def index_id(rel: int, tag: int) -> int:
    return int(rel) << 31 | tag


def cache_folder(index_id: int) -> str:
    return f"{CACHE}/{DATABASE}/{UNCOPIED}{index_id}"


def entries(condition: str, types: str = "", *args: Any) -> list[Entry]:
    return [Entry(row) for row in spi.read(_ENTRY + condition, types, *args)]


def split_name(name: str) -> tuple[str | None, str]:
    """The schema, if any, and the bare name."""
    if name.isascii() and name.isidentifier():
        return None, name.lower()
    try:
        parts = spi.value(spi.read("SELECT parse_ident($1)", "text", name))
    except plpy.SPIError as failure:
        if not sqlstate(failure).startswith("22"):
            raise
        parts = []
    return (parts[0], parts[1]) if len(parts) == 2 else (None, parts[0] if len(parts) == 1 else name)


def search_path() -> list[str]:
    return spi.value(spi.run("SELECT pg_catalog.current_schemas(false)"))


def look_up(name: str | None) -> Entry | None:
    """By its column, by a name as SQL would spell it, or else by the name exactly as create_index was given it."""
    if name is None:
        raise PgvecError(NULL_NOT_ALLOWED, "index is NULL; expected the name of an index")
    if name.rstrip().endswith(")"):
        from pgvec_py.server.catalog import by_column

        if entry := by_column.find(name):
            return entry
    schema, bare = _names.get(name) or remember(_names, name, split_name(name))
    path = None
    for schemas, wanted in (([schema] if schema else None, bare), (None, name)):
        found = {entry.schema: entry for entry in entries("i.name = $1", "text", wanted)}
        for place in schemas or path or (path := search_path()):
            if place in found:
                return found[place]
    return None


def find(name: str | None) -> Entry:
    entry = look_up(name)
    if entry is None:
        raise PgvecError(NO_SUCH_OBJECT, f"index {name!r:.200} does not exist", "The view pgvec.indexes lists them.")
    return entry


def lock_name(schema: str, name: str) -> None:
    """Waits for any other transaction that is giving an index this name."""
    spi.read("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", "text", repr((schema, name)))


def owns(owner: int, role: int | None = None) -> bool:
    return bool(spi.value(spi.read("SELECT pg_has_role($1, $2, 'USAGE')", "oid oid", role or user(), owner)))


def require_owner(owner: int, table: str) -> None:
    if not owns(owner):
        raise PgvecError(NO_PRIVILEGE, f"must be owner of table {table}")


def find_owned(name: str | None) -> Entry:
    """Also locks the table, before any row of pgvec's: DDL takes the two in that order."""
    entry = find(name)
    require_owner(entry.table.owner, entry.table.name)
    entry.table.lock()
    return find(name)
