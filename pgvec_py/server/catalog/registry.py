"""Reads index records from pgvec's registry, the table pgvec._indexes."""

from __future__ import annotations

import plpy

from pgvec_py.core.errors import NO_PRIVILEGE, PgvecError
from pgvec_py.core.options import Spec
from pgvec_py.server import session
from pgvec_py.server.catalog import definition
from pgvec_py.server.catalog.column_kinds import kind_of
from pgvec_py.server.catalog.table import Table
from pgvec_py.server.pg import descriptors, spi
from pgvec_py.server.pg.backend import DATABASE, user
from pgvec_py.server.pg.failures import sqlstate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Base backups skip a folder with this prefix. So does pg_rewind, but only below the top of the data folder.
UNCOPIED = "pgsql_tmp_"
CACHE = f"{UNCOPIED}pgvec"  # in the data folder, where backends run; a restart keeps it
descriptors.reserve()  # for the files in it, before any is opened

_RECORDS = """
    SELECT i.id, i.root, i.rel::oid::int8, i.name, i.definition, i.columns, i.state, i.version::text, i.unread,
        i.since::text::int8, i.writer::text::int8, date_part('epoch', i.written) AS written,
        CASE WHEN i.root = i.id THEN i.dims ELSE (SELECT r.dims FROM pgvec._indexes r WHERE r.id = i.root) END AS dims,
        (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace) AS schema, c.relname, c.relkind,
        concat(i.rel, c.xmin, ARRAY(SELECT (attname, atttypid::regtype) FROM pg_attribute WHERE attrelid = c.oid
            AND attnum = ANY (i.columns))) AS shape,
        c.relfilenode::int8 AS file
    FROM pgvec._indexes i, LATERAL (SELECT c.xmin, c.* FROM pg_class c WHERE c.oid = i.rel OFFSET 0) c WHERE
"""


class IndexRecord:
    """An index on one table, as the current snapshot has it: a row of pgvec._indexes, with facts about the table.

    A partitioned index has a record for the named table, its root, and one for each partition.
    """

    def __init__(self, row: dict[str, Any]) -> None:
        self.id: int = row["id"]
        self.root: int = row["root"]  # the id of the named table's record
        self.rel: int = row["rel"]
        self.name: str = row["name"]  # only a root's may be used: that of a partition is NULL
        self.definition_text: str = row["definition"]
        self.definition = definition.parse(self.definition_text)
        self.columns: list[int] = row["columns"]  # the numbers of the indexed column and then of the key's
        self.dims: int = row["dims"]  # 0 until a vector fixes it
        self.state: str = row["state"]  # ready, unbuilt or stale
        self.since: int = row["since"]  # changes before this transaction were not logged
        self.version: str = row["version"]  # new whenever the segments or the state change
        self.version_bytes = bytes.fromhex(self.version.replace("-", ""))
        self.writer: int = row["writer"]  # the transaction that made this version
        self.written: float = row["written"]  # and when, in seconds since the epoch
        self.log_position: str = row["unread"]  # as JSON; see `storage.log_position`
        self.schema: str = row["schema"]
        self.relname: str = row["relname"]
        self.partitioned: bool = row["relkind"] == "p"
        self.shape: str = row["shape"]  # changes whenever the SQL in a Table could
        self.file: int = row["file"]  # the table's relfilenode

    @property
    def table(self) -> Table:
        shape, table = session.tables.get(self.id) or ("", None)
        if table is None or shape != self.shape:
            table = Table(self.rel, self.columns, kind_of(self.rel, self.definition))
            session.remember(session.tables, self.id, (self.shape, table), session.MAX_INDEXES)
        return table

    @property
    def qualified_name(self) -> str:
        return spi.quote_qualified(self.schema, self.name)

    @property
    def spec(self) -> Spec:
        """A new copy of the index's settings, with the length that its vectors now have."""
        defined = self.definition.spec
        return Spec(defined.method, defined.metric, self.dims, defined.recall, defined.options, defined.tuning)

    @property
    def folder(self) -> str:
        return cache_folder(self.id)

    def partitions(self, among: list[int] | None = None) -> list[IndexRecord]:
        """Returns the records of the tables that hold the rows, or of those of them that have these oids."""
        if among is not None:
            return records("i.id = ANY ($1)", "int8[]", [index_id(rel, self.definition.tag) for rel in among])
        if not self.partitioned:
            return [self]
        return records("i.root = $1 AND c.relkind <> 'p' ORDER BY i.id", "int8", self.id)


def index_id(rel: int, tag: int) -> int:
    return int(rel) << definition.TAG_BITS | tag


def cache_folder(index_id: int) -> str:
    return f"{CACHE}/{DATABASE}/{UNCOPIED}{index_id}"


def records(condition: str, types: str = "", *args: object) -> list[IndexRecord]:
    """Returns the records that meet an SQL condition, in which `i` is the registry and `c` is pg_class."""
    return [IndexRecord(row) for row in spi.read(_RECORDS + condition, types, *args)]


def by_id(index_id: int) -> IndexRecord | None:
    found = records("i.id = $1", "int8", index_id)
    return found[0] if found else None


def split_name(name: str) -> tuple[str | None, str]:
    """Splits a name as SQL spells it into its schema, if it has one, and its bare name."""
    if name.isascii() and name.isidentifier():
        return None, name.lower()
    try:
        parts = spi.value(spi.read("SELECT parse_ident($1)", "text", name))
    except plpy.SPIError as failure:
        if not sqlstate(failure).startswith("22"):
            raise
        parts = []
    if len(parts) == 2:
        return parts[0], parts[1]
    return None, parts[0] if len(parts) == 1 else name


def search_path() -> list[str]:
    return list(spi.value(spi.run("SELECT pg_catalog.current_schemas(false)")))


def look_up(name: str) -> IndexRecord | None:
    """Finds an index by its name as SQL would spell it, or else by the name exactly as create_index was given it."""
    names = session.split_names
    schema, bare = names.get(name) or session.remember(names, name, split_name(name), session.MAX_INDEXES)
    return _first_named(bare, schema) or _first_named(name, None)


def _first_named(name: str, schema: str | None) -> IndexRecord | None:
    """Returns the index with this name in the schema, or with none given the first on the search_path."""
    found = {record.schema: record for record in records("i.name = $1", "text", name)}
    for candidate in [schema] if schema else search_path():
        if candidate in found:
            return found[candidate]
    return None


def lock_name(schema: str, name: str) -> None:
    """Waits for any other transaction that is giving an index this name."""
    spi.read("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", "text", repr((schema, name)))


def owns(owner: int, role: int | None = None) -> bool:
    """Tells whether the current role, or the one given, has the rights of `owner`."""
    return bool(spi.value(spi.read("SELECT pg_has_role($1, $2, 'USAGE')", "oid oid", role or user(), owner)))


def monitors() -> bool:
    """Tells whether the current role may watch every index, as a member of pg_monitor."""
    return bool(spi.value(spi.read("SELECT pg_has_role($1, 'pg_monitor', 'USAGE')", "oid", user())))


def require_owner(owner: int, table: str) -> None:
    if not owns(owner):
        raise PgvecError(NO_PRIVILEGE, f"must be owner of table {table}")
