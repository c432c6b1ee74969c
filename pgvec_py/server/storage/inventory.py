"""Records which segments an index has, in pgvec._segments. `store` loads them for searching.

A segment with no live rows is not in use: its chunks are still being stored, or being deleted.
"""

from __future__ import annotations

import math

from pgvec_py.core import jsontext
from pgvec_py.core.merging import SegmentFacts, rest_seconds
from pgvec_py.runtime.types import Bits, SegmentHeader
from pgvec_py.server.pg import spi
from pgvec_py.server.storage import chunks

_LAYER_ID = "(json_array_elements(layers::json) ->> 'id')"


def save(index_id: int, header: SegmentHeader, rows: int, live: Bits | None = None, *, tidied: bool = False) -> None:
    """Stores a segment's header, the number of its live rows, and their bits unless all are live."""
    sql = """INSERT INTO pgvec._segments AS s SELECT $1, $2, $3, $4, $5,
            CASE WHEN $5 IS NOT NULL THEN rested END, CASE WHEN $7 THEN rested END
        FROM (VALUES (clock_timestamp() + make_interval(secs => $6))) v (rested)
        ON CONFLICT (id) DO UPDATE SET header = $3, rows = $4, live = $5,
            erase_by = coalesce(s.erase_by, excluded.erase_by), tidy_after = coalesce(s.tidy_after, excluded.tidy_after)
    """
    values = header["id"], index_id, jsontext.dumps(header), rows, live and bytes(live), rest_seconds(header["size"])
    spi.write(sql, "uuid int8 text int4 bytea float8 bool", *values, tidied)


def facts(index_id: int) -> list[SegmentFacts]:
    """Returns what upkeep decides by, for each of an index's segments, without opening any."""
    sql = """SELECT id::text, rows AS live, (header::json -> 'values' ->> 'rows')::int8 AS rows,
            date_part('epoch', erase_by) AS erase_by, date_part('epoch', tidy_after) AS tidy_after
        FROM pgvec._segments WHERE index_id = $1"""
    return [
        SegmentFacts(row["id"], row["live"], row["rows"], row["erase_by"] or math.inf, row["tidy_after"] or 0.0)
        for row in spi.read(sql, "int8", index_id)
    ]


def segment_ids(index_id: int) -> list[str]:
    """Returns the ids of all of an index's segments, the empty ones too."""
    sql = "SELECT id::text FROM pgvec._segments WHERE index_id = $1"
    return [row["id"] for row in spi.read(sql, "int8", index_id)]


def ids_in_use(index_id: int) -> list[str]:
    """Returns the ids of an index's segments that have rows, and of their layers."""
    sql = f"""WITH used AS (SELECT id, layers FROM pgvec._segments WHERE index_id = $1 AND rows > 0)
        SELECT id::text FROM used UNION ALL SELECT {_LAYER_ID} FROM used"""
    return [row["id"] for row in spi.read(sql, "int8", index_id)]


def set_layers(segment_id: str, headers: list[SegmentHeader], dropped: list[str]) -> None:
    """Stores the headers of a segment's layers, and deletes the chunks of those that they replace."""
    spi.write("UPDATE pgvec._segments SET layers = $2 WHERE id = $1", "uuid text", segment_id, jsontext.dumps(headers))
    delete(dropped)


def delete(ids: list[str]) -> None:
    sql = f"""WITH gone AS (DELETE FROM pgvec._segments WHERE id = ANY ($1) RETURNING layers)
        DELETE FROM pgvec._chunks WHERE segment = ANY ($1 || ARRAY(SELECT {_LAYER_ID}::uuid FROM gone))"""
    if ids:
        spi.write(sql, "uuid[]", ids)


def retire(ids: list[str]) -> None:
    """Takes segments out of use, and leaves their chunks to `delete_some`."""
    spi.write("UPDATE pgvec._segments SET rows = 0, live = NULL WHERE id = ANY ($1)", "uuid[]", ids)


def delete_some(segment_id: str, size: int) -> None:
    """Deletes about `size` bytes of a segment that is not in use, and its record with the last of them."""
    sql = """DELETE FROM pgvec._chunks WHERE segment = $1
        AND number > (SELECT max(number) FROM pgvec._chunks WHERE segment = $1) - $2"""
    count = size // chunks.CHUNK + 1
    if spi.write(sql, "uuid int8", segment_id, count).count < count:
        delete([segment_id])


def lacks_rules(index_id: int) -> bool:
    """Tells whether a segment still has the calibration of version 0.1.0, which searches cannot follow."""
    return bool(
        len(spi.read("SELECT FROM pgvec._segments WHERE index_id = $1 AND header::jsonb ? 'curve'", "int8", index_id))
    )
