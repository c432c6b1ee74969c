"""Runs projections, sketches and vectorizers on batches, with no server, by the kernels that the SQL functions use.

A batch is an iterable of records, each a mapping {feature: count} or a sequence of features; or a SciPy sparse matrix
of counts. A feature is a str or bytes. Bad input raises `PgvecError`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import chain
from typing import TYPE_CHECKING, Any, Protocol, Self, cast

import numpy as np
from numpy.typing import NDArray

from pgvec_py.core import vectorizing
from pgvec_py.core.errors import BAD_DATA, PgvecError
from pgvec_py.core.vectorizing import min_dims
from pgvec_py.runtime import projection
from pgvec_py.runtime.library import library
from pgvec_py.runtime.records import Records
from pgvec_py.runtime.sketch import Sketch
from pgvec_py.runtime.workers import Workers

if TYPE_CHECKING:
    from psycopg import Connection

__all__ = ["CountMinSketch", "PgvecError", "Vectorizer", "min_dims", "project"]

SLICE = 2048  # records that one thread takes at a time: more take fewer calls, and divide the work less evenly
TRIAL_SLICE = 64  # records tried at a time for one that keeps a feature, which the first nearly always does


class SparseMatrix(Protocol):
    """Describes what pgvec uses of a SciPy sparse matrix or array, so that SciPy need not be installed."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[np.generic]: ...

    def tocsr(self) -> Any: ...


Feature = str | bytes
Record = Collection[Feature]  # a sequence of features, or a mapping from features to counts
Batch = Iterable[Record] | SparseMatrix
Matrix = NDArray[np.float32]
VectorizerState = tuple[str, int, Mapping[str, object], Sketch | None]  # the weighting, dims, options and statistics


def _csr(matrix: SparseMatrix) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """Returns a matrix's row ends, columns and values, after checking them: SciPy lets them be inconsistent."""
    if not hasattr(matrix, "tocsr") or len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
        raise PgvecError(BAD_DATA, f"the matrix is {matrix!r:.80}; expected a 2-D SciPy sparse matrix of real numbers")
    csr = matrix.tocsr()
    try:
        csr.check_format()
    except ValueError as fault:
        raise PgvecError(BAD_DATA, f"the sparse matrix is malformed: {fault}") from None
    ends, columns = (np.ascontiguousarray(part, np.int64) for part in (csr.indptr, csr.indices))
    if (np.diff(ends) < 0).any():
        raise PgvecError(BAD_DATA, "the sparse matrix is malformed: its indptr falls")
    return ends, columns, np.ascontiguousarray(csr.data, np.float64)


def project(matrix: SparseMatrix, dims: int) -> Matrix:
    """Returns the dense random projection of each row of a SciPy sparse matrix, as `pgvec.project` gives it."""
    ends, columns, weights = _csr(matrix)
    if not np.isfinite(weights).all():
        raise PgvecError(BAD_DATA, f"the matrix has {weights[~np.isfinite(weights)][0]}; expected finite weights")
    out = np.empty((len(ends) - 1, vectorizing.check_size(dims)), np.float32)

    def work(thread: int, start: int, stop: int) -> None:
        projection.project(ends[start : stop + 1], columns, weights, dims, out[start:stop])

    Workers().ranges(len(out), SLICE, work)
    return out


class _MatrixReader:
    """Reads the rows of a sparse matrix as records. `features` names its columns, which else go by number."""

    def __init__(self, matrix: SparseMatrix, features: Sequence[Feature] | None) -> None:
        self._ends, columns, self._counts = _csr(matrix)
        if features is not None and len(features) != matrix.shape[1]:
            raise PgvecError(BAD_DATA, f"there are {len(features)} features; expected {matrix.shape[1]}")
        used, self._places = np.unique(columns, return_inverse=True)
        names = [str(column) if features is None else features[column] for column in used.tolist()]
        self._text, sizes = Records.pack(names)
        self._sizes = np.asarray(sizes)
        self._starts = self._sizes.cumsum() - self._sizes
        self.size = len(self._ends) - 1

    def read(self, into: Records, start: int, stop: int) -> Records:
        """Fills `into` with the records from `start` up to `stop`, and returns it."""
        ends = self._ends[start : stop + 1]
        places = self._places[ends[0] : ends[-1]]
        counts = self._counts[ends[0] : ends[-1]]
        into.read_packed(np.diff(ends), self._text, self._starts[places], self._sizes[places], counts)
        return into


class _ListReader:
    """Reads records that are Python mappings or sequences."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._records = list(records)
        self.size = len(self._records)

    def read(self, into: Records, start: int, stop: int) -> Records:
        """Fills `into` with the records from `start` up to `stop`, and returns it."""
        records = self._records[start:stop]
        for kind in set(map(type, records)):
            if issubclass(kind, str | bytes) or not hasattr(kind, "__len__"):
                raise PgvecError(
                    BAD_DATA,
                    f"a record is a {kind.__name__}; expected a mapping of counts or a list of features",
                    "Split a text into words first.",
                )
        features = list(chain.from_iterable(records))
        values = (record.values() if hasattr(record, "values") else [1] * len(record) for record in records)
        try:
            counts = np.fromiter(chain.from_iterable(values), np.float64, len(features))
        except (TypeError, ValueError, OverflowError) as fault:
            raise PgvecError(BAD_DATA, f"a count is not a finite number: {fault}") from None
        into.read_lists(list(map(len, records)), features, counts)
        return into


def _reader(batch: Batch, features: Sequence[Feature] | None) -> _MatrixReader | _ListReader:
    if hasattr(batch, "tocsr"):
        return _MatrixReader(cast(SparseMatrix, batch), features)
    if features is not None or isinstance(batch, str | bytes | Mapping):
        raise PgvecError(BAD_DATA, "expected a list of records, or else a sparse matrix with its features")
    return _ListReader(batch)


class CountMinSketch(Sketch):
    """Counts in bounded memory. The options are `sketch`, `width`, `depth`, `max_count` and `num_reserved`."""

    def fit(self, records: Batch, features: Sequence[Feature] | None = None) -> Self:
        """Adds a batch to the document frequencies, the number of records and their total length."""
        return self._fit(_reader(records, features))

    def _fit(self, batch: _MatrixReader | _ListReader) -> Self:
        scratch = Records()
        slices = range(0, batch.size, SLICE)
        for start in slices[1:]:  # so that a bad record leaves the sketch as it was
            batch.read(scratch, start, start + SLICE)
        for start in slices:
            self.add_read(batch.read(scratch, start, start + SLICE))
        return self

    def update(self, counts: Record) -> None:
        """Adds whole amounts to features, outside any record."""
        records = _ListReader([counts]).read(Records(), 0, 1)
        if (np.asarray(records.struct.held["counts"])[: records.struct.held["ends"][1]] % 1).any():
            raise PgvecError(BAD_DATA, "an amount is a fraction; expected whole numbers")
        library("sketch").add(self.struct, records.struct, records.text, False)

    def query(self, features: Iterable[Feature]) -> NDArray[np.float64]:
        """Returns the estimated count of each feature."""
        batch = _ListReader([feature] for feature in features)
        records = batch.read(Records(), 0, batch.size)
        out = np.empty(batch.size)
        library("sketch").estimate_all(self.struct, records.struct, records.text, out)
        return out


class Vectorizer:
    """Turns a batch into a row for each record when called. It has its own copy of `statistics`, and never changes.

    A record with no feature left, which is NULL in SQL, gets a row of zeros.
    """

    def __init__(
        self,
        weighting: str = "tf",
        dims: int = vectorizing.DEFAULT_DIMS,
        statistics: Sketch | None = None,
        **options: object,
    ) -> None:
        self._weighting = projection.Weighting(weighting, dims, deepcopy(options), deepcopy(statistics))
        self.weighting = weighting
        self.dims = dims

    @property
    def statistics(self) -> Sketch | None:
        """A copy, to share or to merge."""
        return deepcopy(self._weighting.sketch)

    @classmethod
    def fit(
        cls,
        records: Batch,
        weighting: str = "tfidf",
        dims: int = vectorizing.DEFAULT_DIMS,
        *,
        features: Sequence[Feature] | None = None,
        **options: object,
    ) -> Self:
        """Makes a vectorizer with the statistics of this batch. `options` may include the sketch's."""
        shape = {name: options.pop(name) for name in vectorizing.SKETCH_OPTIONS if name in options}
        vectorizing.weight_settings(weighting, dims, options)
        batch = _reader(records, features)
        fitted = cls(weighting, dims, CountMinSketch(**shape)._fit(batch), **options)
        scratch = Records()
        out = np.empty((TRIAL_SLICE, dims), np.float32)
        slices = (batch.read(scratch, start, start + TRIAL_SLICE) for start in range(0, batch.size, TRIAL_SLICE))
        if not any(fitted._weighting.apply(some, out) for some in slices):
            raise projection.drops_everything()
        return fitted

    @classmethod
    def load(cls, conn: "Connection[object]", name: str) -> Self:
        """Fetches a vectorizer that `pgvec.create_vectorizer` made, through a psycopg connection."""
        from psycopg.rows import tuple_row  # nothing else here needs the driver

        with conn.cursor(row_factory=tuple_row, binary=True) as cursor:
            ((settings, cells),) = cursor.execute("SELECT * FROM pgvec._export_vectorizer(%s)", [name]).fetchall()
        sketch = projection.stored_sketch(settings, cells, CountMinSketch)
        return cls(settings["weighting"], settings["dims"], sketch, **settings["weights"])

    def __call__(self, records: Batch, features: Sequence[Feature] | None = None, *, query: bool = False) -> Matrix:
        """Returns a vector for each record. With `query`, a bm25 vectorizer gives each feature the weight 1."""
        batch = _reader(records, features)
        workers = Workers()
        out = np.empty((batch.size, self.dims), np.float32)
        scratch = [Records() for _ in range(workers.threads)]

        def work(thread: int, start: int, stop: int) -> None:
            self._weighting.apply(batch.read(scratch[thread], start, stop), out[start:stop], bool(query))

        workers.ranges(batch.size, SLICE, work)
        return out

    def __getstate__(self) -> VectorizerState:
        return self.weighting, self.dims, self._weighting.options, self._weighting.sketch

    def __setstate__(self, state: VectorizerState) -> None:
        self._weighting = projection.Weighting(*state)
        self.weighting, self.dims = state[:2]
