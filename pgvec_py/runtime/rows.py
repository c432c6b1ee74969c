"""The rows of one table in one snapshot: its selections, and the layers of their filter columns."""

from __future__ import annotations

from struct import pack

from pgvec_py.core.errors import CORRUPTED, REBUILD, PgvecError
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import locate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pgvec_py.runtime.layers import GrowingLayer, Layer
    from pgvec_py.runtime.segment import Selection

LAST_HOLDER = 62  # see `kernels.common.places.holders`


def as_parts(selections: Sequence[Selection]) -> bytes:
    """Returns selections as `kernels.common.places` takes them. They must outlive the result."""
    return b"".join([selection.part() for selection in selections])


class StoredLayers:
    """The layers of a table's stored segments, as `native.kernels.narrowing` takes them."""

    def __init__(self, by_segment: Sequence[Sequence[Layer]], types: list[int]) -> None:
        """`types` are those of the index's filter columns. A kernel would take a value of another for a pointer."""
        if types and not all(
            layers and all(layer.header["types"] == types for layer in layers) for layers in by_segment
        ):
            raise PgvecError(CORRUPTED, "an index's filter columns are not those that it was built with", REBUILD)
        self.types = types
        self._kept_alive = by_segment
        self.words = b"".join(
            pack("3q", layer.struct.address, number, layer.struct.slots)
            for number, layers in enumerate(by_segment)
            for layer in layers
        )


class Rows:
    """Never changes, so a search may go on with it while another statement moves the table's view on."""

    def __init__(self, selections: list[Selection], stored: StoredLayers, changed: GrowingLayer | None = None) -> None:
        """`changed` has the values of the rows that are in the change log."""
        self.selections = selections
        self.parts = as_parts(selections)
        self.types = stored.types
        self.layers = stored.words
        if changed:
            self.layers += pack("3q", changed.struct.address, 0, changed.struct.slots)
        self.changed = changed
        self._kept_alive = stored

    def holders(self, handles: memoryview) -> list[int]:
        """Returns the numbers of the selections that may have a row with one of these keys."""
        found = library("places").holders.raw(self.parts, len(self.parts) // 8, locate(handles)[0], len(handles))
        return [i for i in range(len(self.selections)) if found >> min(i, LAST_HOLDER) & 1] if found else []
