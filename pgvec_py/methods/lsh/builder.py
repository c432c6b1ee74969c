"""Hashes the vectors by their sides of random hyperplanes, into several tables."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.points import Ids, Points
from pgvec_py.build.segment_builder import SegmentBuilder
from pgvec_py.methods.shared import candidates, planes
from pgvec_py.runtime.library import library

TABLES = 16
BUCKET_BITS = 4  # a bucket holds 2 ** this many nodes, if they spread evenly
MOST_BITS = 24


def build(builder: SegmentBuilder) -> None:
    points, space = candidates.arrange(builder)
    size = points.count.bit_length() - 1
    tables = builder.int_option("tables", TABLES)
    bits = builder.int_option("bits", min(MOST_BITS, max(1, size - BUCKET_BITS)))
    origin = space.centre if builder.options.get("center", True) else np.zeros_like(space.centre)
    out = builder.out
    stored = []

    def every_table() -> Iterator[Ids]:
        for _ in range(tables):
            normals = _normals(bits, space.dims, builder.rng)
            levels = normals @ origin
            stored.append(planes.hyperplanes(points, normals, levels, builder.spec.metric))
            yield _keys(space, planes.hyperplanes(space, normals, levels, "l2"))

    builder.workers.begin("hashing", tables * points.count)
    keys = builder.scratch.add_blocks("keys", every_table(), np.int32).reshape(tables, -1)
    for name, array in stored[0].items():
        out.add_blocks(name, (arrays[name] for arrays in stored), array.dtype)
    narrow = np.min_scalar_type(2**bits - 1)  # up to 16 bits are sorted by radix
    out.add_blocks("members", (table.astype(narrow).argsort(kind="stable") for table in keys), np.int32)

    shift = max(0, bits - size)
    firsts = [0]

    def every_bucket() -> Iterator[NDArray[np.int64]]:
        for table in range(tables):
            distinct, counts = np.unique_counts(keys[table])
            firsts.append(firsts[-1] + len(distinct))
            yield np.stack([distinct + np.int64(table << bits), table * points.count + counts.cumsum() - counts], 1)
        yield np.array([tables << bits, tables * points.count])

    buckets = out.add_blocks("buckets", every_bucket(), np.int64)[::2]
    directory = (
        first + buckets[first:last].searchsorted(np.arange(table << bits, (table + 1) << bits, 1 << shift))
        for table, (first, last) in enumerate(zip(firsts, firsts[1:], strict=False))
    )
    out.add_blocks("directory", directory, np.int64)
    out.values |= {"tables": tables, "key_bits": bits, "shift": shift}


def _normals(count: int, dims: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Unit vectors, orthogonal in runs of `dims`: independent bits fill the buckets more evenly."""
    runs = [rng.standard_normal((dims, min(dims, count - done))) for done in range(0, count, dims)]
    return np.concatenate([np.linalg.qr(run)[0].T for run in runs])


def _keys(space: Points, arrays: planes.PlaneArrays) -> Ids:
    """Hashes every point: its key has a bit for its side of each plane."""
    kernels = library("planes")
    keys = np.empty(space.count, np.int32)
    struct = space.struct()
    table = kernels.Planes.from_fields(arrays)
    space.workers.ranges(
        space.count,
        2**23 // (space.dims + 64),
        lambda t, i, j: kernels.sides(space.queries[t], struct, table, i, keys[i:j]),
    )
    return keys
