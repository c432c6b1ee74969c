"""Shows an index's stored structures as rows, to its table's owner. A node appears as the key of its first row."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pgvec_py.core.errors import NO_PRIVILEGE, WRONG_OBJECT_TYPE, PgvecError
from pgvec_py.runtime import keys as key_blocks
from pgvec_py.runtime.segment import Selection
from pgvec_py.server import catalog
from pgvec_py.server.index import open_index


def segments(name: str, *methods: str) -> Iterator[tuple[int, Any, list[Any]]]:
    """Each segment that one of `methods` built: its number from 1, itself, and the key of each of its rows."""
    entry = catalog.find_owned(name)
    if entry.spec.method not in ("auto", *methods):
        raise PgvecError(
            WRONG_OBJECT_TYPE, f"index {entry.name} uses {entry.spec.method}; expected {' or '.join(methods)}"
        )
    index = open_index(name)
    if index.guarded:  # FORCE ROW LEVEL SECURITY hides rows from the owner too
        raise PgvecError(NO_PRIVILEGE, f"row-level security on {entry.table.name} applies to the current role")
    for number, segment in enumerate((s.segment for s in index.selections if hasattr(s.segment, "file")), 1):
        if segment.header["method"] in methods:
            blocks = Selection(segment).blocks()
            yield (
                number,
                segment,
                [k for keys, _ in blocks for k in key_blocks.from_handles(keys, index.table.text_keys)],
            )


def hnsw_edges(name: str) -> Iterator[tuple[int, int, Any, Any]]:
    for number, segment, keys in segments(name, "hnsw"):
        arrays, graph = segment.arrays, segment.own
        for place, other in enumerate(arrays["links"].cast("i")):
            if other >= 0:
                yield number, 0, keys[place // graph.degree], keys[other]
        names, degree = arrays["upper_nodes"].cast("i"), graph.upper_degree
        stop = len(arrays["upper_links"]) // (4 * degree)
        for level, start in enumerate(reversed(memoryview(arrays["upper_starts"].tobytes()).cast("q")), 1):
            for place, other in enumerate(arrays["upper_links"].cast("i")[start * degree : stop * degree]):
                if other >= 0:
                    yield number, level, keys[names[place // degree]], keys[names[other]]
            stop = start
