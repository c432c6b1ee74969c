"""Defines the column type `Vector`, and the SQL functions that give or take one."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    Dialect,
    Double,
    Integer,
    LargeBinary,
    SQLColumnExpression,
    Text,
    TypeDecorator,
    cast,
    false,
    func,
    true,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, REAL
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import operators
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from pgvec_py.client.arrays import RealArray, VectorLike, as_vector, packed, unpack
from pgvec_py.core.vectors import MAX_DIMS
from pgvec_py.sqlalchemy.aliases import SqlType

VectorArgument: TypeAlias = VectorLike | SQLColumnExpression[object]


def _require_finite(vector: NDArray[np.float32]) -> None:
    if not np.isfinite(vector).all():
        raise ValueError("a vector holds only finite float32 numbers: no NaN, no infinity")


class Vector(TypeDecorator[list[float]]):
    """A real[] column of `dim` numbers. It takes lists and NumPy arrays, and gives lists."""

    impl = ARRAY(REAL)
    cache_ok = True
    hashable = False

    def __init__(self, dim: int | None = None) -> None:
        if dim is not None and not 1 <= dim <= MAX_DIMS:
            raise ValueError(f"a vector has 1 to {MAX_DIMS:,} dimensions, not {dim:,}")
        self.dim = dim

    def __repr__(self) -> str:
        return f"Vector({self.dim or ''})"

    @property
    def python_type(self) -> type:
        return list

    def _checked(self, value: VectorLike | None) -> RealArray | None:
        if value is None:
            return None
        vector = as_vector(value)
        if self.dim is not None and len(vector) != self.dim:
            raise ValueError(f"expected {self.dim} dimensions, not {len(vector)}")
        _require_finite(vector.array)
        return vector

    # These replace ARRAY's own processors, which would walk each element in Python.
    def bind_processor(self, dialect: Dialect) -> Callable[[VectorLike | None], RealArray | None]:
        return self._checked

    def literal_processor(self, dialect: Dialect) -> Callable[[VectorLike | None], str]:
        def render(value: VectorLike | None) -> str:
            elements = ",".join(map(repr, self._checked(value) or ()))
            return f"'{{{elements}}}'::real[]"

        return render

    def result_processor(
        self, dialect: Dialect, coltype: object
    ) -> Callable[[bytes | memoryview | list[float] | None], list[float] | None]:
        # A textual SELECT has no column_expression, so there the driver has made the list.
        return lambda value: unpack(value) if isinstance(value, bytes | memoryview) else value

    def column_expression(self, column: ColumnElement[list[float]]) -> ColumnElement[list[float]]:
        return _Packed(column)

    def coerce_compared_value(self, op: operators.OperatorType | None, value: object) -> SqlType:
        return Integer() if op is operators.getitem else ANY_VECTOR

    def compare_values(self, x: ArrayLike, y: ArrayLike) -> bool:
        return np.array_equal(x, y)

    class Comparator(TypeDecorator.Comparator[Sequence[float]], ARRAY.Comparator[float]):
        """Adds exact distances, computed row by row. Only the search functions use an index."""

        def l2_distance(self, other: VectorArgument) -> ColumnElement[float]:
            return func.pgvec.l2_distance(self.expr, to_vector(other), type_=Double)

        def cosine_distance(self, other: VectorArgument) -> ColumnElement[float]:
            return func.pgvec.cosine_distance(self.expr, to_vector(other), type_=Double)

        def l1_distance(self, other: VectorArgument) -> ColumnElement[float]:
            return func.pgvec.l1_distance(self.expr, to_vector(other), type_=Double)

        def max_inner_product(self, other: VectorArgument) -> ColumnElement[float]:
            """Return the inner product negated, so that the best match sorts first."""
            return -func.pgvec.inner_product(self.expr, to_vector(other), type_=Double)

        def norm(self) -> ColumnElement[float]:
            return func.pgvec.norm(self.expr, type_=Double)

        def dims(self) -> ColumnElement[int]:
            return func.pgvec.dims(self.expr, type_=Integer)

        def l2_normalize(self) -> ColumnElement[list[float]]:
            return func.pgvec.l2_normalize(self.expr, type_=ANY_VECTOR)

    comparator_factory = Comparator


ANY_VECTOR = Vector()


class _QueryBytes(TypeDecorator[VectorLike]):
    """Sends the vector to search for as bytea, which costs every driver and the server less than an array does."""

    impl = LargeBinary
    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> Callable[[VectorLike | None], bytes | None]:
        def process(value: VectorLike | None) -> bytes | None:
            if value is None:
                return None
            data = packed(value)
            _require_finite(np.frombuffer(data, np.float32))
            return data

        return process

    def literal_processor(self, dialect: Dialect) -> Callable[[VectorLike | None], str]:
        return ANY_VECTOR.literal_processor(dialect)  # SQL with its values written out is for a reader


QUERY_BYTES = _QueryBytes()


class _Packed(FunctionElement[list[float]]):
    """Fetches a vector as bytes, since printing and parsing its numbers would cost more than the search."""

    type = ANY_VECTOR
    inherit_cache = True


@compiles(_Packed)
def _render_packed(element: _Packed, compiler: SQLCompiler, **kw: object) -> str:
    column = compiler.process(element.clauses, **kw)
    # SQL with its values written out is for a view or for a reader, and neither wants bytes.
    return column if kw.get("literal_binds") else f"array_send(CAST({column} AS real[]))"


def to_vector(value: VectorArgument) -> ColumnElement[list[float]]:
    return cast(value, ANY_VECTOR)


def mean(column: SQLColumnExpression[object]) -> ColumnElement[list[float]]:
    """Aggregate a column's vectors into their element-wise mean."""
    return func.pgvec.mean(to_vector(column), type_=ANY_VECTOR)


def vectorize(
    vectorizer: str, source: str | Mapping[str, float] | SQLColumnExpression[object], *, query: bool = False
) -> ColumnElement[list[float]]:
    """Compute a vectorizer's vector for a text or a `{feature: count}` dict, or for a column of either.

    `query` marks what is searched for, which the weighting `bm25` treats differently from what is stored.
    """
    is_counts = isinstance(source, Mapping) or isinstance(getattr(source, "type", None), JSON)
    record = cast(source, JSONB) if is_counts else cast(source, Text)
    return func.pgvec.vectorize(cast(vectorizer, Text), record, true() if query else false(), type_=ANY_VECTOR)


def project(
    indices: Sequence[int] | NDArray[np.integer] | SQLColumnExpression[object], weights: VectorArgument, dims: int
) -> ColumnElement[list[float]]:
    """Compute a dense random projection of the sparse vector that has `weights` at `indices`."""
    indices = indices.tolist() if isinstance(indices, np.ndarray) else indices
    arguments = cast(indices, ARRAY(BigInteger)), to_vector(weights), cast(dims, Integer)
    return func.pgvec.project(*arguments, type_=ANY_VECTOR)
