"""Answers pgvec.check, which compares the chunks, the cache files and the table with each other."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, cast

from pgvec_py.core import vectors
from pgvec_py.core.errors import REBUILD, PgvecError
from pgvec_py.core.options import Spec
from pgvec_py.runtime.files import CacheFile
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate, bitmap
from pgvec_py.runtime.pending import FAULTY, decode
from pgvec_py.runtime.segment import FORMAT, Selection
from pgvec_py.runtime.types import Key, SearchableSegment
from pgvec_py.runtime.workers import signals_blocked
from pgvec_py.server.admin import filter_values
from pgvec_py.server.catalog import lookup, registry
from pgvec_py.server.catalog.table import Table
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.query import partitions
from pgvec_py.server.query.index import load
from pgvec_py.server.session import IndexCache
from pgvec_py.server.storage import chunks, store

with signals_blocked():
    import numpy as np
    from numpy.typing import NDArray

if TYPE_CHECKING:
    from pgvec_py.runtime.signatures import PostingsStruct

MAX_FAULTS = 1000  # of rows, that are reported for one table
Fault = tuple[str, str]


def check(name: str) -> Iterator[Fault]:
    """Yields the faults of an index. Its rows are compared with the table only if its segments can be read."""
    root = lookup.find_owned(name)
    faults = [fault for partition in root.partitions() for fault in _storage(partition)]
    yield from faults
    if not any(kind in ("corrupt segment", "unknown format") for kind, _ in faults):
        with backend.as_owner(root.table.owner):
            index = load(root, IndexCache())
            if root.table.partitioned:
                index = partitions.open_local(index, partitions.partition_files(root.rel))
        opened = dict(zip(index.by_table, index.rows, strict=True))
        for partition in root.partitions():
            if partition.rel in opened:
                selections = opened[partition.rel].selections
                yield from islice(_rows(partition, selections), MAX_FAULTS)
                if partition.definition.filter_columns:
                    yield from islice(filter_values.faults(partition, opened[partition.rel]), MAX_FAULTS)
                yield from (fault for segment in store.stored_segments(selections) for fault in _graph(segment))


def _storage(partition: registry.IndexRecord) -> Iterator[Fault]:
    """Yields the faults of a table's stored segments, their layers, and the cache files of both."""
    if partition.state == "stale":
        yield "stale", f"a trigger on {partition.table.name} is disabled or missing, so searches scan the table"
    stored = spi.read(
        "SELECT header, layers FROM pgvec._segments WHERE index_id = $1 AND rows > 0", "int8", partition.id
    )
    layers = [layer for row in stored for layer in json.loads(row["layers"] or "[]")]
    for header in (*(json.loads(row["header"]) for row in stored), *layers):
        if header["format"] != FORMAT:
            yield "unknown format", f"{header['id']} has format {header['format']}, not {FORMAT}. {REBUILD}"
            continue
        if _checksum(chunks.read(header)) != (header["size"], header["checksum"]):
            yield "corrupt segment", f"the chunks of {header['id']} do not match its checksum. {REBUILD}"
        file = CacheFile(partition.folder, header)
        data = file.open()
        size = chunks.BATCH
        if data and _checksum(data[i : i + size] for i in range(0, len(data), size))[1] != header["checksum"]:
            os.utime(file.path)  # every backend now sees that it was changed, and has it written anew
            yield "corrupt cache file", f"the file of {header['id']} did not match its checksum, and has been discarded"


def _checksum(parts: Iterator[bytes | memoryview]) -> tuple[int, int]:
    size = checksum = 0
    for part in parts:
        size = size + len(part)
        checksum = zlib.crc32(part, checksum)
        spi.allow_cancel()
    return size, checksum


class VectorBatch:
    """Rows of the table. `keys` are those that the index should have."""

    difference = "wrong vector"

    def __init__(self, table: Table, spec: Spec, keys: list[Key], datums: list[bytes]) -> None:
        self._spec = spec
        self._wanted = np.empty((len(keys), spec.dims), np.float32)
        status = decode(spec, datums, self._wanted)
        self.keys = [key for key, fault in zip(keys, status, strict=True) if not fault]
        self.faults: list[Fault] = []
        for place in (place for place, fault in enumerate(status) if fault == FAULTY):
            try:
                vectors.check(datums[place], spec.dims, table.describe(keys[place]))
            except PgvecError as fault:
                self.faults.append(("faulty vector", str(fault)))

    def differs(
        self, places: NDArray[np.intp], segment: SearchableSegment, rows: NDArray[np.int32]
    ) -> NDArray[np.bool_]:
        """Tells whether each of these rows of the batch is unlike that row of the segment."""
        nodes = rows.copy()
        first = segment.struct.nodes
        arrays = segment.arrays
        nodes[rows >= first] = np.frombuffer(arrays.get("extra_nodes", b""), np.int32)[rows[rows >= first] - first]
        stored = np.frombuffer(arrays["vectors"], np.float32).reshape(-1, self._spec.dims)[nodes]
        # Another processor may round a unit vector differently.
        tolerance = 1e-6 if self._spec.metric == "cosine" else 0.0
        return np.asarray(~np.isclose(stored, self._wanted[places], rtol=tolerance, atol=0).all(1))


class TextBatch:
    """Rows of a table of texts, which are compared with a segment's by fingerprints of their words."""

    difference = "wrong text"

    def __init__(
        self,
        table: Table,
        spec: Spec,
        keys: list[Key],
        datums: list[bytes],
        known: dict[SearchableSegment, NDArray[np.int64]],
    ) -> None:
        """`known` holds the fingerprints of the index's segments from one batch to the next."""
        rows = table.kind.pending(spec, table.key_kind)
        rows.add(keys, datums)
        self.keys = keys
        self.faults: list[Fault] = []
        self._wanted = _fingerprints(rows.selection().segment)
        self._known = known

    def differs(
        self, places: NDArray[np.intp], segment: SearchableSegment, rows: NDArray[np.int32]
    ) -> NDArray[np.bool_]:
        if segment not in self._known:
            self._known[segment] = _fingerprints(segment)
        return np.asarray(self._known[segment][rows] != self._wanted[places])


def _fingerprints(segment: SearchableSegment) -> NDArray[np.int64]:
    fingerprints = np.zeros(segment.struct.rows, np.int64)
    library("inverting").fingerprint(cast("PostingsStruct", segment.method_struct), fingerprints)
    return fingerprints


def _rows(partition: registry.IndexRecord, selections: list[Selection]) -> Iterator[Fault]:
    """Yields the rows that the table and its segments disagree on."""
    table = partition.table
    spec = partition.spec
    unmatched = [np.unpackbits(np.frombuffer(s.bits(), np.uint8), bitorder="little").astype(bool) for s in selections]
    fingerprints: dict[SearchableSegment, NDArray[np.int64]] = {}
    for keys, datums in table.scan(4 * spec.width):
        batch = (
            TextBatch(table, spec, keys, datums, fingerprints)
            if spec.of_text
            else VectorBatch(table, spec, keys, datums)
        )
        yield from batch.faults
        keys = batch.keys
        block = table.key_kind.to_block(keys)
        copies = np.zeros(len(keys), int)
        wrong = np.zeros(len(keys), bool)
        for selection, left in zip(selections, unmatched, strict=True):
            if not selection.count:
                continue
            rows = np.empty(len(keys), np.int32)
            library("rows").find_rows(selection.segment.struct, table.key_kind.handles(block), rows)
            here = np.flatnonzero((rows >= 0) & left[rows])
            left[rows[here]] = False
            copies[here] += 1
            wrong[here] |= batch.differs(here, selection.segment, rows[here])
        for kind, places in (("missing row", copies == 0), ("repeated row", copies > 1), (batch.difference, wrong)):
            yield from ((kind, table.describe(keys[place])) for place in np.flatnonzero(places))
    for selection, left in zip(selections, unmatched, strict=True):
        for handles, _ in Selection(selection.segment, np.packbits(left, bitorder="little").tobytes()).blocks():
            yield from (("extra row", table.describe(key)) for key in table.key_kind.from_handles(handles))


def _graph(segment: store.StoredSegment) -> Iterator[Fault]:
    """Yields a fault if some nodes of a segment's graph cannot be reached."""
    if "links" in segment.arrays and segment.header["method"] == "hnsw":
        nodes = segment.struct.nodes
        entry_point = segment.arrays["upper_nodes"].cast("i")[0]
        reached = library("hnsw_build").flood(
            segment.arrays["links"], segment.method_struct.degree, entry_point, bitmap(nodes), allocate(nodes, "i")
        )
        if reached < nodes:
            yield (
                "unreachable nodes",
                f"{nodes - reached} nodes of segment {segment.id} have no path from its entry point",
            )
