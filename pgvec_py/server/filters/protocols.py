"""Says what filtering needs of its callers. Modules that a search imports take this under TYPE_CHECKING only."""

from collections.abc import Iterator
from typing import Protocol

from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.types import Key
from pgvec_py.server.catalog.table import Table
from pgvec_py.server.session import IndexCache, SnapshotCache

Hits = tuple[list[Key], list[float]]  # keys and distances, best first


class Run(Protocol):
    """Finds the k best rows of some selections, and with `skips_nearest` takes more care over the last of them."""

    def __call__(self, selections: list[Selection], k: int, skips_nearest: bool = False) -> Hits: ...


class OpenIndex(Protocol):
    """An index in one snapshot; `query.index.Index` says what the members are."""

    table: Table
    guarded: bool
    selections: list[Selection]
    unindexed: list[Table]
    cache: IndexCache
    snapshot_cache: SnapshotCache

    def layers(self) -> Iterator[list[Selection]]: ...
