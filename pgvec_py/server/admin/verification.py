"""pgvec.check: compares the chunks, the cache files and the table with each other."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator
from typing import Any

from pgvec_py.core import vectors
from pgvec_py.core.errors import PgvecError
from pgvec_py.core.options import Spec
from pgvec_py.runtime.files import CacheFile
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate, bitmap
from pgvec_py.runtime.pending import FAULTY, decode
from pgvec_py.runtime.segment import FORMAT, Selection
from pgvec_py.runtime.workers import signals_blocked
from pgvec_py.server.catalog import registry
from pgvec_py.server.catalog.table import Table
from pgvec_py.server.pg import backend, spi
from pgvec_py.server.query import pruning
from pgvec_py.server.query.index import Index, Kept
from pgvec_py.server.storage import chunks, store

with signals_blocked():
    import numpy as np

MAX_FAULTS = 1000
Fault = tuple[str, str]


def check(name: str) -> Iterator[Fault]:
    root = registry.find_owned(name)
    faults = [fault for leaf in root.leaves() for fault in _storage(leaf)]
    yield from faults
    if not any(kind in ("corrupt segment", "unknown format") for kind, _ in faults):
        with backend.as_owner(root.table.owner):
            index = Index(root, Kept())
            if root.table.partitioned:
                index = pruning.open_local(index, pruning.leaf_files(root.rel))
        for leaf in root.leaves():
            if leaf.rel in index.by_table:
                selections = index.by_table[leaf.rel]
                yield from (fault for fault, _ in zip(_rows(leaf, selections), range(MAX_FAULTS), strict=False))
                yield from (fault for selection in selections for fault in _graph(selection.segment))


def _storage(leaf: registry.Entry) -> Iterator[Fault]:
    if leaf.state == "stale":
        yield "stale", f"a trigger on {leaf.table.name} is disabled or missing, so searches scan the table"
    for row in spi.read("SELECT header FROM pgvec._segments WHERE index_id = $1 AND rows > 0", "int8", leaf.id):
        header = json.loads(row["header"])
        if header["format"] != FORMAT:
            yield "unknown format", f"{header['id']} has format {header['format']}, not {FORMAT}. {store.REBUILD}"
            continue
        if _checksum(chunks.read(header)) != (header["size"], header["checksum"]):
            yield "corrupt segment", f"the chunks of {header['id']} do not match its checksum. {store.REBUILD}"
        file = CacheFile(leaf.folder, header)
        data = file.open()
        size = chunks.BATCH
        if data and _checksum(data[i : i + size] for i in range(0, len(data), size))[1] != header["checksum"]:
            os.utime(file.path)  # every backend now sees that it was changed, and has it written anew
            yield "corrupt cache file", f"the file of {header['id']} did not match its checksum, and has been discarded"


def _checksum(parts: Iterator[Any]) -> tuple[int, int]:
    size = checksum = 0
    for part in parts:
        size, checksum = size + len(part), zlib.crc32(part, checksum)
        spi.allow_cancel()
    return size, checksum


class VectorBatch:
    """Rows of the table. `keys` are those that the index should have."""

    def __init__(self, table: Table, spec: Spec, keys: list[Any], datums: list[bytes]) -> None:
        self._spec, self._wanted = spec, np.empty((len(keys), spec.dims), np.float32)
        status = decode(spec, datums, self._wanted)
        self.keys = [key for key, fault in zip(keys, status, strict=True) if not fault]
        self.faults: list[Fault] = []
        for place in (place for place, fault in enumerate(status) if fault == FAULTY):
            try:
                vectors.check(datums[place], spec.dims, table.describe(keys[place]))
            except PgvecError as fault:
                self.faults.append(("faulty vector", str(fault)))

    difference = "wrong vector"

    def differs(self, places: Any, segment: Any, rows: Any) -> Any:
        """Whether each of these rows of the batch is unlike that row of the segment."""
        nodes, first, arrays = rows.copy(), segment.struct.nodes, segment.arrays
        nodes[rows >= first] = np.frombuffer(arrays.get("extra_nodes", b""), np.int32)[rows[rows >= first] - first]
        stored = np.frombuffer(arrays["vectors"], np.float32).reshape(-1, self._spec.dims)[nodes]
        # Another processor may round a unit vector differently.
        return ~np.isclose(stored, self._wanted[places], rtol=1e-6 * (self._spec.metric == "cosine"), atol=0).all(1)


def _rows(leaf: registry.Entry, selections: list[Selection]) -> Iterator[Fault]:
    table, spec = leaf.table, leaf.spec
    unmatched = [np.unpackbits(np.frombuffer(s.bits(), np.uint8), bitorder="little").astype(bool) for s in selections]
    for keys, datums in table.scan(4 * spec.width):
        batch = table.kind.batch(table, spec, keys, datums)
        yield from batch.faults
        keys = batch.keys
        block = table.key_kind.to_block(keys)
        copies, wrong = np.zeros(len(keys), int), np.zeros(len(keys), bool)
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


def _graph(segment: Any) -> Iterator[Fault]:
    if "links" in segment.arrays and segment.header["method"] == "hnsw":
        nodes, entry = segment.struct.nodes, segment.arrays["upper_nodes"].cast("i")[0]
        reached = library("hnsw_build").flood(
            segment.arrays["links"], segment.method_struct.degree, entry, bitmap(nodes), allocate(nodes, "i")
        )
        if reached < nodes:
            yield (
                "unreachable nodes",
                f"{nodes - reached} nodes of segment {segment.id} have no path from its entry point",
            )
