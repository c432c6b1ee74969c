"""Says what filtering needs of its callers. Modules that a search imports take this under TYPE_CHECKING only."""

from collections.abc import Iterator, Sequence
from typing import Protocol, Self

from pgvec_py.runtime.rows import Rows
from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.types import Key
from pgvec_py.server.catalog.registry import IndexRecord
from pgvec_py.server.catalog.table import Table
from pgvec_py.server.session import IndexCache, SnapshotCache

Hits = tuple[list[Key], list[float]]  # keys and distances, best first


class Run(Protocol):
    """Finds the k best rows of some selections, and with `skips_nearest` takes more care over the last of them."""

    def __call__(self, selections: list[Selection], k: int, skips_nearest: bool = False) -> Hits: ...


class OpenIndex(Protocol):
    """An index in one snapshot; `query.index.Index` says what the members are."""

    record: IndexRecord
    rows: list[Rows]
    table: Table
    guarded: bool
    selections: list[Selection]
    unindexed: list[Table]
    cache: IndexCache
    snapshot_cache: SnapshotCache

    @property
    def shards(self) -> Sequence[object]: ...
    def only(self, selections: list[Selection]) -> Self: ...
    def layers(self) -> Iterator[list[Selection]]: ...
