"""Reads and empties the log of changed keys, pgvec._changes. A position that is a str is JSON, as in a record."""

from __future__ import annotations

from ctypes import string_at
from struct import pack

from pgvec_py.core import jsontext
from pgvec_py.runtime.library import library
from pgvec_py.server import session
from pgvec_py.server.pg import backend, guard, spi
from pgvec_py.server.storage import log_position

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    from pgvec_py.server.catalog.registry import IndexRecord
    from pgvec_py.server.storage.log_position import LogPosition

    Result = TypeVar("Result")
    Change = tuple[int, int, int, str]  # a row of the log: its xid, its seq, whether it is filter_only, and its key

_read = library("log").read.address
_found = library("log").Found()

SNAPSHOT = "pg_current_snapshot()::text AS snapshot, coalesce(pg_current_xact_id_if_assigned()::text::int8, 0) AS me"
_RANGE = """SELECT ctid, xid, seq, key, filter_only FROM pgvec._changes c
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
    spelled = log_position.spelled(position)
    values = [value for bounds in spelled for value in bounds] if ranges else zip(*spelled, strict=True)
    return run(*statement, *args, *values)


def read(record: IndexRecord, position: LogPosition, limit: int) -> list[Change] | None:
    """Returns up to `limit` of the rows at a position, or None if the active snapshot has another version."""
    words = [number for bounds in position for number in bounds]
    with guard.subtransaction():
        ranges = pack(f"{len(words)}q", *words)
        count = guard.call(_read, _found.address, record.id, record.version_bytes, ranges, len(words), limit)
    if count <= 0:
        return None if count else []
    numbers = memoryview(string_at(_found.numbers, 24 * count)).cast("q")
    block = string_at(_found.keys, _found.keys_size - 1)
    keys = block.decode().split("\0") if backend.IN_UTF8 else map(guard.from_server, block.split(b"\0"))
    return list(zip(numbers[::3], numbers[1::3], numbers[2::3], keys, strict=True))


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
    seen_sql = f"SELECT c.xid, c.seq, c.filter_only, c.key FROM {{unread}} WHERE {finished} LIMIT $4"
    others_sql = f"SELECT array_agg(c.ctid)::text FROM {{unread}} WHERE NOT ({finished})"
    with backend.EveryVersion():
        seen = _over_unread(spi.read, seen_sql, "int8 pg_snapshot xid8 int8", position, *given, limit)
        others = _over_unread(spi.read, others_sql, "int8 pg_snapshot xid8", position, *given)
    sql = "SELECT * FROM pgvec._changes WHERE ctid = ANY ($1::tid[]) AND index_id + 0 = $2 LIMIT $3"
    own = spi.read(sql, "text int8 int8", spi.value(others), index_id, limit - len(seen))
    return _changes(seen) + _changes(own)


def _changes(rows: spi.Rows) -> list[Change]:
    return [(int(r["xid"]), log_position.parse_seq(r["seq"]), bool(r["filter_only"]), r["key"]) for r in rows]


def survey(limit: int) -> spi.Rows:
    """Returns each index record's `id`, `version`, whether it `shows_error`, and its `logged` rows up to `limit`."""
    rows = _RANGE.replace("$1", "i.id").format("(r ->> 0)::xid8", "(r ->> 1)::pg_lsn", "(r ->> 2)::xid8")
    sql = f"""SELECT i.id, i.version::text, i.upkeep_error IS NOT NULL AS shows_error, (
            SELECT count(*) FROM (SELECT FROM json_array_elements(i.unread::json) r, LATERAL ({rows}) c LIMIT $1) c
        ) AS logged FROM pgvec._indexes i"""
    return spi.read(sql, "int8", limit)


def count(index_id: int, position: str, limit: int = NO_LIMIT) -> LogCounts:
    """Counts the rows at a position, up to `limit`."""
    sql = """SELECT count(*) AS rows, count(*) FILTER (WHERE xid = pg_current_xact_id_if_assigned()) AS own,
            count(*) FILTER (WHERE filter_only) AS filter_only
        FROM (SELECT c.xid, c.filter_only FROM {unread} LIMIT $2) c"""
    return LogCounts(**_over_unread(spi.read, sql, "int8 int8", log_position.from_json(position), index_id, limit)[0])


class LogCounts:
    """Counts some rows of the log, those that this transaction wrote, and those that left a vector as it was."""

    def __init__(self, rows: int, own: int, filter_only: int) -> None:
        self.rows = rows
        self.own = own
        self.filter_only = filter_only


class Taken:
    """Holds the keys of rows that were deleted from the log, and the position after them."""

    def __init__(self, keys: list[str], filter_only: list[str], position: str, emptied: bool) -> None:
        self.keys = keys  # but for those of `filter_only` rows
        self.filter_only = filter_only
        self.position = position
        self.emptied = emptied  # whether that was all that could be seen


def take(index_id: int, position: str, limit: int, *, keys: bool = True) -> Taken:
    """Deletes up to `limit` rows."""
    sql = f"""
        WITH taken AS (
            DELETE FROM pgvec._changes WHERE ctid = ANY (ARRAY(SELECT c.ctid FROM {{unread}} LIMIT $2)) RETURNING *
        ) SELECT to_json(found) FROM (
            SELECT array_agg(key) FILTER (WHERE $3 AND filter_only IS NOT TRUE) AS keys,
                array_agg(key) FILTER (WHERE $3 AND filter_only) AS filter_only,
                count(*), pg_current_wal_insert_lsn() AS seq, {SNAPSHOT}
            FROM taken
        ) found
    """
    written = _over_unread(spi.write, sql, "int8 int8 bool", log_position.from_json(position), index_id, limit, keys)
    row = jsontext.loads(written.value or "")
    emptied = row["count"] < limit
    if emptied:
        snapshot = log_position.parse_snapshot(row["snapshot"], row["me"])
        position = jsontext.dumps(log_position.spelled(snapshot.position(log_position.parse_seq(row["seq"]))))
    return Taken(row["keys"] or [], row["filter_only"] or [], position, emptied)


def clear(index_id: int, position: str) -> str:
    """Deletes all rows that can be seen, and returns the new position."""
    taken = take(index_id, position, CLEARED_AT_ONCE, keys=False)
    while not taken.emptied:
        taken = take(index_id, position, CLEARED_AT_ONCE, keys=False)
    return taken.position


def some_keys(index_id: int, position: str, limit: int) -> list[str]:
    """Returns the keys of up to `limit` rows at a position."""
    sql = "SELECT c.key FROM {unread} LIMIT $2"
    rows = _over_unread(spi.read, sql, "int8 int8", log_position.from_json(position), index_id, limit)
    return [row["key"] for row in rows]


def wake_worker() -> bool:
    """Tells whether this database has a background worker or is about to, after starting one if need be."""
    return bool(spi.value(spi.read("SELECT pgvec._wake()")))
