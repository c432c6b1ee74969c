"""Reads and empties the log of changed keys, pgvec._changes. A position that is a str is JSON, as in a record."""

from __future__ import annotations

from pgvec_py.core import jsontext
from pgvec_py.server import session
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.storage.log_position import Snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypedDict, TypeVar

    from pgvec_py.server.storage.log_position import LogPosition

    Result = TypeVar("Result")

    class Change(TypedDict):
        """A row of the log."""

        xid: int
        seq: str
        key: str


SNAPSHOT = "pg_current_snapshot()::text AS snapshot, coalesce(pg_current_xact_id_if_assigned()::text::int8, 0) AS me"
_RANGE = """SELECT ctid, xid, seq, key FROM pgvec._changes c
    WHERE index_id = $1 AND (c.xid, c.seq) >= ({}, {}) AND c.xid <= {} OFFSET 0"""
FEW_RANGES = 4  # that are quicker spelled out than passed as arrays
NO_LIMIT = 2**62
CLEARED_AT_ONCE = 4_000_000  # rows: bounds the array of their addresses that one DELETE holds


def _statement(template: str, types: str, ranges: int) -> tuple[str, str]:
    """Returns the SQL and the types of a statement over so many ranges; over arrays of them if `ranges` is 0."""
    first = len(types.split()) + 1
    if ranges:
        starts = range(first, first + 3 * ranges, 3)
        rows = " UNION ALL ".join(f"({_RANGE.format(f'${i}', f'${i + 1}', f'${i + 2}')})" for i in starts)
        types += " xid8 pg_lsn xid8" * ranges
    else:
        rows = f"""SELECT c.* FROM unnest(${first}, ${first + 1}, ${first + 2}) s (first, seq, last),
            LATERAL ({_RANGE.format("s.first", "s.seq", "s.last")}) c"""
        types += " xid8[] pg_lsn[] xid8[]"
    return template.format(unread=f"({rows}) c"), types


def _over_unread(run: Callable[..., Result], sql: str, types: str, position: LogPosition, *args: object) -> Result:
    """Runs `sql`, in which {unread} is the rows at a position, named c. The first of `args` is the index's id."""
    ranges = len(position) if len(position) <= FEW_RANGES else 0
    statement = session.log_statements.get((sql, ranges))
    if statement is None:
        statement = session.log_statements[sql, ranges] = _statement(sql, types, ranges)
    values = [value for bounds in position for value in bounds] if ranges else zip(*position, strict=True)
    return run(*statement, *args, *values)


def read(index_id: int, position: LogPosition, limit: int) -> list[Change]:
    """Returns up to `limit` of the rows at a position."""
    sql = "SELECT c.xid, c.seq, c.key FROM {unread} LIMIT $2"
    return _changes(_over_unread(spi.read, sql, "int8 int8", position, index_id, limit))


def read_serializably(index_id: int, rel: int, position: LogPosition, limit: int, doubted: int) -> list[Change]:
    """Is `read` for a serializable search, which must conflict with the writers of its table and with no others.

    Predicate locks on the log would cover other tables' rows too. So the table is locked in its place, and the rows of
    finished transactions are read with none. Those may include rolled-back ones, whose keys are merely fetched in vain.
    The rest are looked up by address: PostgreSQL then notes a conflict with each writer that the snapshot does not see.
    So are those of the transaction `doubted`, of which the caller must know whether they were rolled back.
    """
    spi.read("SELECT pgvec._note_read($1)", "oid", rel)
    given = index_id, spi.text(spi.read("SELECT pg_current_snapshot()::text")), doubted
    finished = """pg_visible_in_snapshot(c.xid, $2) AND c.xid <> $3
        AND c.xid IS DISTINCT FROM pg_current_xact_id_if_assigned()"""
    seen_sql = f"SELECT c.xid, c.seq, c.key FROM {{unread}} WHERE {finished} LIMIT $4"
    others_sql = f"SELECT array_agg(c.ctid)::text FROM {{unread}} WHERE NOT ({finished})"
    with backend.EveryVersion():
        seen = _over_unread(spi.read, seen_sql, "int8 pg_snapshot xid8 int8", position, *given, limit)
        others = _over_unread(spi.read, others_sql, "int8 pg_snapshot xid8", position, *given)
    sql = "SELECT xid, seq, key FROM pgvec._changes WHERE ctid = ANY ($1::tid[]) AND index_id + 0 = $2 LIMIT $3"
    own = spi.read(sql, "text int8 int8", spi.value(others), index_id, limit - len(seen))
    return _changes(seen) + _changes(own)


def _changes(rows: spi.Rows) -> list[Change]:
    return [{"xid": int(row["xid"]), "seq": row["seq"], "key": row["key"]} for row in rows]


def survey(limit: int) -> spi.Rows:
    """Returns each index record's `id`, `version`, whether it `shows_error`, and its `logged` rows up to `limit`."""
    rows = _RANGE.replace("$1", "i.id").format("(r ->> 0)::xid8", "(r ->> 1)::pg_lsn", "(r ->> 2)::xid8")
    sql = f"""SELECT i.id, i.version::text, i.upkeep_error IS NOT NULL AS shows_error, (
            SELECT count(*) FROM (SELECT FROM json_array_elements(i.unread::json) r, LATERAL ({rows}) c LIMIT $1) c
        ) AS logged FROM pgvec._indexes i"""
    return spi.read(sql, "int8", limit)


def is_quiet(index_id: int, version: str, position: LogPosition) -> bool | None:
    """Tells whether an index has no unread rows; None unless it still has this version. Call it as the extension."""
    sql = "SELECT NOT EXISTS (SELECT FROM {unread}) AS quiet FROM pgvec._indexes WHERE id = $1 AND version = $2"
    rows = _over_unread(spi.run, sql, "int8 uuid", position, index_id, version)
    return rows[0]["quiet"] if rows else None


def count(index_id: int, position: str, limit: int = NO_LIMIT) -> tuple[int, int]:
    """Counts the rows at a position, up to `limit`, and those of them that this transaction wrote."""
    sql = """SELECT count(*) AS rows, count(*) FILTER (WHERE xid = pg_current_xact_id_if_assigned()) AS own
        FROM (SELECT c.xid FROM {unread} LIMIT $2) c"""
    row = _over_unread(spi.read, sql, "int8 int8", jsontext.loads(position), index_id, limit)[0]
    return row["rows"], row["own"]


def take(index_id: int, position: str, limit: int, *, keys: bool = True) -> tuple[list[str], str, bool]:
    """Deletes up to `limit` rows. Returns their keys, the new position, and whether that was all that could be seen."""
    sql = f"""
        WITH taken AS (
            DELETE FROM pgvec._changes WHERE ctid = ANY (ARRAY(SELECT c.ctid FROM {{unread}} LIMIT $2)) RETURNING key
        ) SELECT to_json(found) FROM (
            SELECT array_agg(key) FILTER (WHERE $3) AS keys, count(*), pg_current_wal_insert_lsn() AS seq, {SNAPSHOT}
            FROM taken
        ) found
    """
    written = _over_unread(spi.write, sql, "int8 int8 bool", jsontext.loads(position), index_id, limit, keys)
    row = jsontext.loads(written.value or "")
    emptied = row["count"] < limit
    if emptied:
        position = jsontext.dumps(Snapshot(row["snapshot"], row["me"]).position(row["seq"]))
    return row["keys"] or [], position, emptied


def clear(index_id: int, position: str) -> str:
    """Deletes all rows that can be seen, and returns the new position."""
    emptied = False
    while not emptied:
        _, position, emptied = take(index_id, position, CLEARED_AT_ONCE, keys=False)
    return position


def wake_worker() -> bool:
    """Tells whether this database has a background worker or is about to, after starting one if need be."""
    return bool(spi.value(spi.read("SELECT pgvec._wake()")))
