"""Answers the view pgvec.indexes and pgvec.prewarm."""

from __future__ import annotations

import json
import mmap

from pgvec_py.server.catalog import filter_columns, lookup, registry
from pgvec_py.server.pg import backend, counters, spi
from pgvec_py.server.query.opening import open_index
from pgvec_py.server.storage import changelog, store

STATES = ("stale", "unbuilt", "ready")  # an index is in the first that any of its tables is
PREWARM_BYTES = 16 << 20  # read between looks for a cancel
OWNERS_ONLY = (
    *("chosen_method", "reason", "rows", "dead_rows", "pending", "segments", "bytes", "finger"),
    *("searches", "table_scans", "last_upkeep", "upkeep_error"),
)
# JSON spells a time in the one way that reads back the same under every DateStyle.
_UPKEEP = """SELECT to_json(max(written)) #>> '{}' AS last_upkeep, min(upkeep_error) AS upkeep_error
    FROM pgvec._indexes WHERE root = $1"""


def describe() -> list[dict[str, object]]:
    """Returns the rows of pgvec.indexes. A role that may only search an index sees nothing that depends on its rows."""
    readable = "(SELECT bool_and(has_column_privilege($1, c.oid, n, 'SELECT')) FROM unnest(i.columns) n)"
    condition = f"i.id = i.root AND ($2 OR pg_has_role($1, c.relowner, 'USAGE') OR {readable}) ORDER BY i.name"
    monitors = registry.monitors()
    totals = counters.totals()
    return [
        _describe(record, totals.get(record.id, [0, 0]))
        | ({} if monitors or registry.owns(record.table.owner) else dict.fromkeys(OWNERS_ONLY))
        for record in registry.records(condition, "oid bool", backend.user(), monitors)
    ]


def _describe(record: registry.IndexRecord, counts: list[int]) -> dict[str, object]:
    """Returns one index's row of pgvec.indexes, as its owner sees it."""
    partitions = record.partitions()
    spec = record.spec
    sql = "SELECT header, layers, rows FROM pgvec._segments WHERE index_id = ANY ($1) AND rows > 0 ORDER BY rows DESC"
    stored = spi.read(sql, "int8[]", [partition.id for partition in partitions if partition.state == "ready"])
    headers = [json.loads(row["header"]) for row in stored]
    layers = [layer for row in stored for layer in json.loads(row["layers"] or "[]")]
    rows = sum(row["rows"] for row in stored)
    largest = headers[0] if headers else {"method": "flat", "reason": "no rows are in segments yet"}
    return {
        **vars(spec),
        "name": record.name,
        "schema": record.schema,
        "table_name": record.rel,
        "column_name": record.table.column.name,
        "chosen_method": largest["method"] if headers or spec.method == "auto" else spec.method,
        "reason": largest["reason"],
        "dims": spec.dims or None,
        "options": json.dumps(spec.options),
        "state": min((member.state for member in (record, *partitions)), key=STATES.index),
        "rows": rows,
        "dead_rows": sum(header["values"]["rows"] for header in headers) - rows,
        "pending": sum(changelog.count(partition.id, partition.log_position).rows for partition in partitions),
        "segments": len(headers),
        "bytes": sum(header["size"] for header in (*headers, *layers)),
        "finger": bool(headers) and store.has_finger(headers[0]),
        "filter_columns": _filter_columns(record),
        "searches": counts[counters.SEARCHES],
        "table_scans": counts[counters.TABLE_SCANS],
        **spi.read(_UPKEEP, "int8", record.id)[0],
    }


def _filter_columns(record: registry.IndexRecord) -> list[str] | None:
    given = record.definition.filter_columns
    return ([column.shown for column in filter_columns.read(record)] or given) if given else None


def prewarm(name: str) -> int:
    """Touches every page of an index's cache files, and returns their size in bytes."""
    record = lookup.find_owned(name)
    size = 0
    with backend.as_owner(record.table.owner):
        index = open_index(record.qualified_name, (None, None))
    for segment in store.with_layers(index.selections):
        for start in range(0, len(segment.data), PREWARM_BYTES):
            segment.data[start : start + PREWARM_BYTES : mmap.PAGESIZE].tobytes()
            spi.allow_cancel()
        size += len(segment.data)
    return size
