"""Projections, sketches and vectorizers on batches, with no server. They run the kernels that the SQL functions do.

A batch is an iterable of records, each a mapping {feature: count} or a sequence of features; or a SciPy sparse matrix
of counts. A feature is a str or bytes. Bad input raises `PgvecError`.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import chain
from typing import Any, Self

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

__all__ = ["CountMinSketch", "PgvecError", "Vectorizer", "min_dims", "project"]

Feature = str | bytes
Matrix = NDArray[np.float32]
SLICE = 2048  # records that one thread takes at a time


def _csr(matrix: Any) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """The arrays of a matrix, which SciPy lets a caller leave inconsistent."""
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


def project(matrix: Any, dims: int) -> Matrix:
    """The dense random projection of each row of a SciPy sparse matrix, as `pgvec.project` gives it."""
    ends, columns, weights = _csr(matrix)
    if not np.isfinite(weights).all():
        raise PgvecError(BAD_DATA, f"the matrix has {weights[~np.isfinite(weights)][0]}; expected finite weights")
    out = np.empty((len(ends) - 1, vectorizing.check_size(dims)), np.float32)
    Workers().ranges(
        len(out), SLICE, lambda _, a, b: projection.project(ends[a : b + 1], columns, weights, dims, out[a:b])
    )
    return out


class _Batch:
    """Records that can be read a slice at a time. `features` names a matrix's columns, which else go by number."""

    def __init__(self, records: Any, features: Sequence[Feature] | None = None) -> None:
        self._records: Any = None
        if hasattr(records, "tocsr"):
            self._ends, columns, self._counts = _csr(records)
            if features is not None and len(features) != records.shape[1]:
                raise PgvecError(BAD_DATA, f"there are {len(features)} features; expected {records.shape[1]}")
            used, self._places = np.unique(columns, return_inverse=True)
            names = [str(column) if features is None else features[column] for column in used.tolist()]
            self._text, sizes = Records.pack(names)
            self._sizes = np.asarray(sizes)
            self._starts = self._sizes.cumsum() - self._sizes
            self.size = len(self._ends) - 1
        elif features is not None or isinstance(records, str | bytes | Mapping):
            raise PgvecError(BAD_DATA, "expected a list of records, or else a sparse matrix with its features")
        else:
            self._records = list(records)
            self.size = len(self._records)

    def read(self, into: Records, start: int, stop: int) -> Records:
        if self._records is None:
            ends = self._ends[start : stop + 1]
            places, counts = self._places[ends[0] : ends[-1]], self._counts[ends[0] : ends[-1]]
            into.read_packed(np.diff(ends), self._text, self._starts[places], self._sizes[places], counts)
            return into
        part = self._records[start:stop]
        for kind in set(map(type, part)):
            if issubclass(kind, str | bytes) or not hasattr(kind, "__len__"):
                raise PgvecError(
                    BAD_DATA,
                    f"a record is a {kind.__name__}; expected a mapping of counts or a list of features",
                    "Split a text into words first.",
                )
        features = list(chain.from_iterable(part))
        values = (record.values() if hasattr(record, "values") else [1] * len(record) for record in part)
        try:
            counts = np.fromiter(chain.from_iterable(values), np.float64, len(features))
        except (TypeError, ValueError, OverflowError) as fault:
            raise PgvecError(BAD_DATA, f"a count is not a finite number: {fault}") from None
        into.read_lists(list(map(len, part)), features, counts)
        return into


class CountMinSketch(Sketch):
    """Counts in bounded memory. The options are `sketch`, `width`, `depth`, `max_count` and `num_reserved`."""

    def fit(self, records: Any, features: Sequence[Feature] | None = None) -> Self:
        """Adds a batch to the document frequencies, the number of records and their total length."""
        return self._fit(_Batch(records, features))

    def _fit(self, batch: _Batch) -> Self:
        scratch, slices = Records(), range(0, batch.size, SLICE)
        for start in slices[1:]:  # so that a bad record leaves the sketch as it was
            batch.read(scratch, start, start + SLICE)
        for start in slices:
            self.add_read(batch.read(scratch, start, start + SLICE))
        return self

    def update(self, counts: Mapping[Feature, int] | Sequence[Feature]) -> None:
        """Adds whole amounts to features, outside any record."""
        records = _Batch([counts]).read(Records(), 0, 1)
        if (np.asarray(records.struct.held["counts"])[: records.struct.held["ends"][1]] % 1).any():
            raise PgvecError(BAD_DATA, "an amount is a fraction; expected whole numbers")
        library("sketch").add(self.struct, records.struct, records.text, False)

    def query(self, features: Iterable[Feature]) -> NDArray[np.float64]:
        """The estimated count of each feature."""
        batch = _Batch([feature] for feature in features)
        records, out = batch.read(Records(), 0, batch.size), np.empty(batch.size)
        library("sketch").estimate_all(self.struct, records.struct, records.text, out)
        return out


class Vectorizer:
    """Frozen once made: it has its own copy of `statistics`. Calling it on a batch gives a row for each record.

    A record with no feature left, which is NULL in SQL, gets a row of zeros.
    """

    def __init__(
        self,
        weighting: str = "tf",
        dims: int = vectorizing.DEFAULT_DIMS,
        statistics: Sketch | None = None,
        **options: Any,
    ) -> None:
        self._weighting = projection.Weighting(weighting, dims, deepcopy(options), deepcopy(statistics))
        self.weighting, self.dims = weighting, dims

    @property
    def statistics(self) -> Sketch | None:
        """A copy, to share or to merge."""
        return deepcopy(self._weighting.sketch)

    @classmethod
    def fit(
        cls,
        records: Any,
        weighting: str = "tfidf",
        dims: int = vectorizing.DEFAULT_DIMS,
        *,
        features: Sequence[Feature] | None = None,
        **options: Any,
    ) -> Self:
        """A vectorizer with the statistics of this batch. `options` may include the sketch's."""
        shape = {name: options.pop(name) for name in vectorizing.SKETCH_OPTIONS if name in options}
        vectorizing.weight_settings(weighting, dims, options)
        batch, scratch, out = _Batch(records, features), Records(), np.empty((64, dims), np.float32)
        fitted = cls(weighting, dims, CountMinSketch(**shape)._fit(batch), **options)
        if not any(fitted._weighting.apply(batch.read(scratch, i, i + 64), out) for i in range(0, batch.size, 64)):
            raise projection.drops_everything()
        return fitted

    @classmethod
    def load(cls, conn: Any, name: str) -> Self:
        """The vectorizer that `pgvec.create_vectorizer` made, through a psycopg connection."""
        from psycopg.rows import tuple_row

        with conn.cursor(row_factory=tuple_row, binary=True) as cursor:
            settings, cells = cursor.execute("SELECT * FROM pgvec._export_vectorizer(%s)", [name]).fetchone()
        sketch = projection.stored_sketch(settings, cells, CountMinSketch)
        return cls(settings["weighting"], settings["dims"], sketch, **settings["weights"])

    def __call__(self, records: Any, features: Sequence[Feature] | None = None, *, query: bool = False) -> Matrix:
        """With `query`, a bm25 vectorizer gives each feature the weight 1."""
        batch, workers = _Batch(records, features), Workers()
        out, scratch = np.empty((batch.size, self.dims), np.float32), [Records() for _ in range(workers.threads)]

        def work(thread: int, start: int, stop: int) -> None:
            self._weighting.apply(batch.read(scratch[thread], start, stop), out[start:stop], bool(query))

        workers.ranges(batch.size, SLICE, work)
        return out

    def __getstate__(self) -> tuple[Any, ...]:
        return self.weighting, self.dims, self._weighting.options, self._weighting.sketch

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._weighting, (self.weighting, self.dims) = projection.Weighting(*state), state[:2]
