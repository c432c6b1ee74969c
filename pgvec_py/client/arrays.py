"""Converts between NumPy arrays and PostgreSQL's binary array format."""

import struct
from functools import lru_cache
from typing import Protocol, TypeAlias

import numpy as np
import psycopg
from numpy.typing import ArrayLike, NDArray
from psycopg.adapt import Dumper
from psycopg.pq import Format


class ConvertsToNumpy(Protocol):
    """pgvector's values and pandas' tables give their numbers this way."""

    def to_numpy(self) -> ArrayLike: ...


VectorLike: TypeAlias = ArrayLike | ConvertsToNumpy
MatrixLike: TypeAlias = ArrayLike | ConvertsToNumpy

ELEMENT_OIDS = {4: psycopg.postgres.types["float4"].oid, 8: psycopg.postgres.types["float8"].oid}  # by size in bytes


def cell(dtype: str) -> np.dtype[np.void]:
    """Return the layout of an array's element, or of a field of binary COPY: its size in bytes, then its value."""
    return np.dtype([("size", ">i4"), ("value", dtype)])


REAL_CELL = cell(">f4")
REAL_SIZE = np.array([4 << 32], np.uint64)  # the upper half of such a cell
FLOAT32 = np.dtype("<f4")


@lru_cache
def array_header(shape: tuple[int, ...], itemsize: int = 4) -> bytes:
    """Pack the number of axes, "has no NULL" and the element type, then each axis's length and lower bound."""
    bounds = [number for length in shape for number in (length, 1)]
    return struct.pack(f">{3 + len(bounds)}i", len(shape), 0, ELEMENT_OIDS[itemsize], *bounds)


def pack(values: NDArray[np.float32]) -> bytes:
    """Return an array as a binary real[]. One addition puts the size before each element."""
    return array_header(values.shape) + (values.view(np.uint32) + REAL_SIZE).byteswap().tobytes()


def unpack(data: bytes | memoryview) -> list[float]:
    """Return the numbers in what `array_send` gives for a real[]."""
    axes, has_null = struct.unpack_from(">ii", data)
    if axes > 1 or has_null:
        raise ValueError("the stored array is not a vector: it has a NULL in it, or more than one axis")
    cells = np.frombuffer(data, REAL_CELL, offset=12 + 8 * axes)  # after what `array_header` describes
    values: list[float] = cells["value"].astype(np.float32).tolist()
    return values


def numbers(values: VectorLike, axes: int) -> NDArray[np.generic]:
    """Return `values` as an array of real numbers with that many axes. An array is not copied."""
    array = np.asarray(values.to_numpy() if hasattr(values, "to_numpy") else values)
    if array.ndim != axes:
        wanted = "a vector" if axes == 1 else "a matrix with one vector in each row"
        raise ValueError(f"expected {wanted}, got {type(values).__name__} of shape {array.shape}")
    if array.dtype.kind not in "fiub":
        try:
            return np.array([float(x) for x in array.ravel().tolist()]).reshape(array.shape)
        except (TypeError, ValueError) as error:
            raise ValueError(f"a vector holds only real numbers: {error}") from None
    return array


def packed(values: VectorLike) -> bytes:
    """Return a query as bytea, the form that costs client and server least."""
    if type(values) is not np.ndarray or values.dtype is not FLOAT32 or values.ndim != 1:
        values = numbers(values, 1).astype(FLOAT32)
    return values.tobytes()


class RealArray(list[object]):
    """A query parameter that psycopg sends as a binary real[].

    It is a list so that every driver, and a connection older than this module, can send it as well.
    """

    __slots__ = ("array",)

    def __init__(self, array: NDArray[np.generic]) -> None:
        self.array = array.astype(np.float32)
        super().__init__(self.array.tolist())


class ArrayDumper(Dumper):
    """Tells psycopg how to send a `RealArray`."""

    format = Format.BINARY
    oid = psycopg.postgres.types["float4"].array_oid

    def dump(self, obj: RealArray) -> bytes:
        return pack(obj.array)


def as_vector(values: VectorLike) -> RealArray:
    """Make a real[] parameter of a vector: `conn.execute("SELECT pgvec.norm(%s)", [as_vector(v)])`."""
    return RealArray(numbers(values, 1))


# This is global so that no connection needs setting up, not even one in a pool or an engine.
# Only pgvec's own class is claimed: how psycopg treats lists and NumPy arrays does not change.
psycopg.adapters.register_dumper(RealArray, ArrayDumper)
