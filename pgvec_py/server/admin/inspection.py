"""pgvec.indexes and prewarm."""

from __future__ import annotations

import json
import mmap
from typing import Any

from pgvec_py.server.catalog import registry
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.query.index import open_index
from pgvec_py.server.storage import changelog

STATES = ("stale", "unbuilt", "ready")  # an index is in the first that any of its tables is
OWNERS_ONLY = ("chosen_method", "reason", "rows", "dead_rows", "pending", "segments", "bytes", "finger")


def describe() -> list[dict[str, Any]]:
    """A role that may only search an index sees its definition, and nothing that depends on the rows."""
    readable = "(SELECT bool_and(has_column_privilege($1, c.oid, n, 'SELECT')) FROM unnest(i.columns) n)"
    condition = f"i.id = i.root AND (pg_has_role($1, c.relowner, 'USAGE') OR {readable}) ORDER BY i.name"
    return [
        _describe(entry) | ({} if registry.owns(entry.table.owner) else dict.fromkeys(OWNERS_ONLY))
        for entry in registry.entries(condition, "oid", backend.user())
    ]


def _describe(entry: registry.Entry) -> dict[str, Any]:
    leaves, spec = entry.leaves(), entry.spec
    sql = "SELECT header, rows FROM pgvec._segments WHERE index_id = ANY ($1) AND rows > 0 ORDER BY rows DESC"
    stored = spi.read(sql, "int8[]", [leaf.id for leaf in leaves if leaf.state == "ready"])
    headers, rows = [json.loads(row["header"]) for row in stored], sum(row["rows"] for row in stored)
    largest = headers[0] if headers else {"method": "flat", "reason": "no rows are in segments yet"}
    return {
        **vars(spec),
        "name": entry.name,
        "schema": entry.schema,
        "table_name": entry.rel,
        "column_name": entry.table.column["name"],
        "chosen_method": largest["method"] if headers or spec.method == "auto" else spec.method,
        "reason": largest["reason"],
        "dims": spec.dims or None,
        "options": json.dumps(spec.options),
        "state": min((part.state for part in (entry, *leaves)), key=STATES.index),
        "rows": rows,
        "dead_rows": sum(header["values"]["rows"] for header in headers) - rows,
        "pending": sum(changelog.count(leaf.id, leaf.unread, 2**62)[0] for leaf in leaves),
        "segments": len(headers),
        "bytes": sum(header["size"] for header in headers),
        "finger": "records" in largest.get("arrays", ()),
    }


def prewarm(name: str) -> int:
    entry, size = registry.find_owned(name), 0
    with backend.as_owner(entry.table.owner):
        index = open_index(entry.qualified_name, (None, None))
    for segment in (s.segment for s in index.selections if hasattr(s.segment, "file")):
        for start in range(0, len(segment.data), 16 << 20):
            segment.data[start : start + (16 << 20) : mmap.PAGESIZE].tobytes()
            spi.allow_cancel()
        size += len(segment.data)
    return size
