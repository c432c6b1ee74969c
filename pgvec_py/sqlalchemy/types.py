"""The column type `Vector`, and the SQL functions that give or take one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    Dialect,
    Double,
    Integer,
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

from pgvec_py.client.arrays import RealArray, as_vector, unpack
from pgvec_py.core.vectors import MAX_DIMS


class Vector(TypeDecorator[Any]):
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

    def _checked(self, value: Any) -> RealArray | None:
        if value is None:
            return None
        vector = as_vector(value)
        if self.dim is not None and len(vector) != self.dim:
            raise ValueError(f"expected {self.dim} dimensions, not {len(vector)}")
        if not np.isfinite(vector.array).all():
            raise ValueError("a vector holds only finite float32 numbers: no NaN, no infinity")
        return vector

    # These replace ARRAY's own processors, which would walk each element in Python.
    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any]:
        return self._checked

    def literal_processor(self, dialect: Dialect) -> Callable[[Any], str]:
        return lambda value: f"'{{{','.join(map(repr, self._checked(value) or ()))}}}'::real[]"

    def result_processor(self, dialect: Dialect, coltype: object) -> Callable[[Any], Any]:
        # A textual SELECT has no column_expression, so there the driver has made the list.
        return lambda value: unpack(value) if isinstance(value, bytes | memoryview) else value

    def column_expression(self, column: ColumnElement[Any]) -> ColumnElement[Any]:
        return _Packed(column)

    def coerce_compared_value(self, op: Any, value: Any) -> Any:
        return Integer() if op is operators.getitem else ANY_VECTOR

    def compare_values(self, x: Any, y: Any) -> bool:
        return np.array_equal(x, y)

    class Comparator(TypeDecorator.Comparator[Any], ARRAY.Comparator[Any]):
        """Exact, computed row by row. Only `nearest` and its kin use an index."""

        def l2_distance(self, other: Any) -> ColumnElement[float]:
            return func.pgvec.l2_distance(self.expr, to_vector(other), type_=Double)

        def cosine_distance(self, other: Any) -> ColumnElement[float]:
            return func.pgvec.cosine_distance(self.expr, to_vector(other), type_=Double)

        def l1_distance(self, other: Any) -> ColumnElement[float]:
            return func.pgvec.l1_distance(self.expr, to_vector(other), type_=Double)

        def max_inner_product(self, other: Any) -> ColumnElement[float]:
            """The inner product negated, so that the best match sorts first."""
            return -func.pgvec.inner_product(self.expr, to_vector(other), type_=Double)

        def norm(self) -> ColumnElement[float]:
            return func.pgvec.norm(self.expr, type_=Double)

        def dims(self) -> ColumnElement[int]:
            return func.pgvec.dims(self.expr, type_=Integer)

        def l2_normalize(self) -> ColumnElement[Any]:
            return func.pgvec.l2_normalize(self.expr, type_=ANY_VECTOR)

    comparator_factory = Comparator  # type: ignore[assignment]


ANY_VECTOR = Vector()


class _Packed(FunctionElement[Any]):
    """A vector in a result, fetched as bytes: printing and parsing its numbers would cost more than the search."""

    type = ANY_VECTOR
    inherit_cache = True


@compiles(_Packed)
def _render_packed(element: _Packed, compiler: SQLCompiler, **kw: Any) -> str:
    column = compiler.process(element.clauses, **kw)
    # SQL with its values written out is for a view or for a reader, and neither wants bytes.
    return column if kw.get("literal_binds") else f"array_send(CAST({column} AS real[]))"


def to_vector(value: Any) -> ColumnElement[Any]:
    return cast(value, ANY_VECTOR)


def mean(column: Any) -> ColumnElement[Any]:
    """The aggregate: the element-wise mean of a column's vectors."""
    return func.pgvec.mean(to_vector(column), type_=ANY_VECTOR)


def vectorize(vectorizer: str, source: Any, *, query: bool = False) -> ColumnElement[Any]:
    """The vector that a vectorizer gives for a text or a `{feature: count}` dict, or for a column of either.

    `query` marks what is searched for, which the weighting `bm25` treats differently from what is stored.
    """
    counts = isinstance(source, Mapping) or isinstance(getattr(source, "type", None), JSON)
    arguments = cast(vectorizer, Text), cast(source, JSONB if counts else Text), true() if query else false()
    return func.pgvec.vectorize(*arguments, type_=ANY_VECTOR)


def project(indices: Any, weights: Any, dims: int) -> ColumnElement[Any]:
    """A dense random projection of the sparse vector that has `weights` at `indices`."""
    indices = indices.tolist() if isinstance(indices, np.ndarray) else indices
    arguments = cast(indices, ARRAY(BigInteger)), to_vector(weights), cast(dims, Integer)
    return func.pgvec.project(*arguments, type_=ANY_VECTOR)
