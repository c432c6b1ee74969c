"""Collects a segment's rows, and hands its method's builder the distinct vectors and a file for its own arrays."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.calibrate import calibrate
from pgvec_py.build.choose import choose
from pgvec_py.build.output import Output, in_blocks
from pgvec_py.build.points import Ids, Matrix, Points
from pgvec_py.build.workspace import Workspace, ids_of
from pgvec_py.core.methods import METHODS
from pgvec_py.core.options import Spec
from pgvec_py.runtime.keys import KeyKind
from pgvec_py.runtime.library import library
from pgvec_py.runtime.pending import FAULTY, decode
from pgvec_py.runtime.segment import Selection
from pgvec_py.runtime.types import Buffer, Key, SegmentHeader
from pgvec_py.runtime.workers import Workers

HELD_KEY_BYTES = 2 << 20  # keys are moved to a file whenever there are this many


def _renumbered(slots: Ids, numbers: Ids) -> Ids:
    """Returns slots of a hash table with new numbers. A slot holds a number plus one, or zero if it is free."""
    return np.where(slots, numbers.take(slots - 1) + 1, 0)


class SegmentBuilder(ExitStack):
    """Collects rows; `finish` then builds a segment of them in `out`.

    A builder calls `arrange` once, and then adds what its struct names to `out.values` and with `out.add`.
    """

    def __init__(self, spec: Spec, key_kind: KeyKind, folder: str, workers: Workers) -> None:
        super().__init__()
        self.spec = spec
        self.key_kind = key_kind
        self.workers = workers
        self.workspace = Workspace(folder, workers)
        self.out = self.enter_context(Output(folder, workers, workspace=self.workspace))
        self.scratch = self.enter_context(Output(folder, workers, scratch=True, workspace=self.workspace))
        self._spooling = self.enter_context(ExitStack())
        self.rng = np.random.default_rng(0)
        self.rows = 0
        self._keys = bytearray()
        self._earlier_keys: list[NDArray[np.uint8]] = []

    def add_datums(self, keys: Sequence[Key], datums: Sequence[bytes]) -> int | None:
        """Adds the rows whose vectors can be results. Returns the place of the first faulty one, if any."""
        vectors = np.empty((len(keys), self.spec.dims), np.float32)
        status = decode(self.spec, datums, vectors)
        if any(status):
            keys = [key for key, fault in zip(keys, status, strict=True) if not fault]
        self._add(keys, vectors[: len(keys)])
        return status.index(FAULTY) if FAULTY in status else None

    def add_selection(self, selection: Selection) -> None:
        """Adds the selected rows of another segment, as a merge does."""
        vectors = np.frombuffer(selection.segment.arrays["vectors"], np.float32).reshape(-1, self.spec.dims)
        for keys, nodes in selection.blocks(1024):
            self._add(self.key_kind.from_handles(keys), vectors[np.asarray(nodes)])
            self.workers.tick()

    def _add(self, keys: Sequence[Key], vectors: Buffer) -> None:
        self._keys += self.key_kind.to_block(keys)
        if len(self._keys) >= HELD_KEY_BYTES:
            self._set_keys_aside()
        self._spool(vectors)
        self.rows += len(keys)

    def _set_keys_aside(self) -> None:
        block = np.frombuffer(self._keys, np.uint8)
        self._earlier_keys.append(self.workspace.joined([block], len(block), np.uint8))
        self._keys = bytearray()

    def _spool(self, array: Buffer) -> None:
        """Appends to the scratch file, while the caller reads on."""
        self._spooling.close()
        self._spooling.enter_context(self.workers.in_background(map(self.scratch.append, [array])))

    def _spooled(self) -> memoryview:
        self._spooling.close()
        return self.scratch.view()

    def finish(self, memory: int) -> SegmentHeader:
        """Builds and publishes the segment, and returns its header. There is at least one row."""
        self.workspace.allow(memory)
        self.vectors = self._distinct(np.frombuffer(self._spooled(), np.float32).reshape(self.rows, -1))
        method, self.out.header["reason"] = choose(self.spec, len(self.vectors))
        self.options = {name: value for name, value in self.spec.options.items() if name in METHODS[method].options}
        self.out.header["method"] = method
        import_module(f"pgvec_py.methods.{method}.builder").build(self)
        if METHODS[self.out.header["method"]].effort and "rules" not in self.out.header:
            self.out.header["rules"] = calibrate(self.out.segment(), self.spec.metric, self.workers)
        return self.out.finish()

    def _distinct(self, vectors: Matrix) -> Matrix:
        """Moves the distinct vectors to the front and returns them, noting which rows have each."""
        workspace = self.workspace
        twins = workspace.zeros(self.rows, np.int32)
        slots = workspace.zeros(3 * self.rows // 2 + 2, np.int32)
        for start in range(0, self.rows, 32768):
            library("twins").find_twins(vectors, self.spec.dims, slots, twins, start, min(self.rows, start + 32768))
            self.workers.tick()
        repeats = (ids_of(span)[twins[span] != ids_of(span)] for span in workspace.spans(self.rows))
        self._extra_rows = workspace.joined(repeats, int(self.rows - np.count_nonzero(slots)), np.int32)
        count = self.rows - len(self._extra_rows)
        # The last distinct rows move into the gaps, which spares a copy of all the others.
        gaps = self._extra_rows[: self._extra_rows.searchsorted(np.int32(count))]
        last = (ids_of(span)[twins[span] == ids_of(span)] for span in workspace.spans(self.rows, start=count))
        moved = workspace.joined(last, len(gaps), np.int32)
        for done, (gap, row) in enumerate(zip(gaps, moved, strict=True)):
            self.scratch.overwrite(int(gap) * 4 * self.spec.dims, vectors[row])
            if done % 4096 == 0:
                self.workers.tick()
        self._first_rows = workspace.arange(count)
        workspace.put(self._first_rows, gaps, moved)
        places = workspace.places_of(self._first_rows, self.rows)
        self._extra_points = workspace.take(places, workspace.take(twins, self._extra_rows))
        for span in workspace.spans(len(slots) if len(moved) else 0):
            slots[span] = _renumbered(slots[span], places)
        self._point_slots = slots
        return vectors[:count]

    def collected_keys(self) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        """Returns the keys in the order in which they came, as `Output.add_keys` takes them."""
        blocks = [*self._earlier_keys, np.frombuffer(self._keys, np.uint8)]
        block = self.workspace.joined(blocks, sum(map(len, blocks)), np.uint8)
        if not self.key_kind.is_text:
            return block.view(np.int64), np.empty(0, np.uint8)
        starts = self.workspace.zeros(self.rows, np.int64)
        library("rows").split_keys(block, 0, starts)
        return starts, block

    def int_option(self, name: str, default: int) -> int:
        return int(self.options.get(name, default))

    def points(self, *, coded: bool = True) -> Points:
        """Returns the distinct vectors for a builder to arrange, with their byte codes if `coded`."""
        return Points(self.vectors, "l1" if self.spec.metric == "l1" else "l2", self.scratch, coded=coded)

    def arrange(self, points: Points, order: Ids | None = None) -> None:
        """Stores the shared arrays, with point order[i] as node i. `points` then holds the nodes."""
        with self.arranging(points, order):
            pass

    @contextmanager
    def arranging(self, points: Points, order: Ids | None) -> Iterator[None]:
        """Is like `arrange`, but stores the vectors while the block runs, which must not read them or add to `out`."""
        self.workers.begin("storing vectors", 0)
        steps = self.out.adding("vectors", in_blocks(points.arrays.pop("vectors"), order), np.float32)
        points.arrays = {name: self.out.add(name, array, order) for name, array in points.arrays.items()}
        self.out.add("centre", points.centre)
        self.out.values |= points.values
        self._add_keys(order)
        with self.workers.in_background(steps):
            yield
        points.vectors = points.arrays["vectors"] = self.out.stored("vectors", np.float32).reshape(points.count, -1)

    def _add_keys(self, order: Ids | None) -> None:
        """Stores the rows' keys in node order, and the node of each row that repeats a vector."""
        workspace = self.workspace
        order = workspace.arange(len(self.vectors)) if order is None else order
        node_of = workspace.places_of(order, len(order))
        if METHODS[self.out.header["method"]].effort:
            slots = (_renumbered(self._point_slots[span], node_of) for span in workspace.spans(len(self._point_slots)))
            self.out.add_blocks("vector_slots", slots, np.int32)
        del self._point_slots
        extra_nodes = workspace.take(node_of, self._extra_points)
        by_node = workspace.argsort(extra_nodes)
        self.out.add("extra_nodes", extra_nodes, by_node)
        keys, text = self.collected_keys()
        rows = chain(in_blocks(self._first_rows, order), in_blocks(self._extra_rows, by_node))
        self.out.add_keys(workspace.joined(map(keys.take, rows), self.rows, np.int64), text)


def new_builder(spec: Spec, key_kind: KeyKind, folder: str, workers: Workers) -> SegmentBuilder:
    """Starts a segment. A text method collects other rows than vectors, so its builder module has its own class."""
    kind: type[SegmentBuilder] = SegmentBuilder
    if spec.of_text:
        kind = import_module(f"pgvec_py.methods.{spec.method}.builder").TextSegmentBuilder
    return kind(spec, key_kind, folder, workers)
