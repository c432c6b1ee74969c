"""Makes the arrays of a `Planes` struct; see `methods.shared.kernels.planes`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgvec_py.build.points import Points

Reals = NDArray[np.floating]
PlaneArrays = dict[str, NDArray[Any]]  # by the names of the struct's fields


def normals_name(points: Points) -> str:
    return "plane_codes" if points.values["stride"] else "plane_normals"


def encode(points: Points, normals: Reals, offsets: Reals) -> PlaneArrays:
    """Returns the arrays of the planes offset + <normal, x - points.centre>."""
    stride = int(points.values["stride"])
    peaks = np.abs(normals).max(1, initial=1e-37)
    scaled = (normals / peaks[:, None]).astype(np.float32, "C")
    scales = peaks.astype(np.float64)
    if stride:
        codes = np.full((len(normals), stride), 64, np.uint8)
        codes[:, : points.dims] = scaled * 63 + 64.5
        return {normals_name(points): codes, "plane_terms": np.stack([scales / 63, offsets], 1)}
    return {normals_name(points): scaled, "plane_terms": np.stack([scales, offsets], 1)}


def decode(points: Points, arrays: PlaneArrays) -> Reals:
    """Returns the normals as `encode` rounded them."""
    stored = arrays[normals_name(points)][:, : points.dims]
    centred = stored - 64.0 if points.values["stride"] else stored
    return np.asarray(centred * arrays["plane_terms"][:, :1])


def hyperplanes(points: Points, normals: Reals, levels: Reals, metric: str) -> PlaneArrays:
    """Returns the planes <normal, x> = level, for queries under `metric`.

    Under ip they were drawn among lifted points. A query lifts to unit length with a last coordinate of 0.
    """
    normals = normals[:, : points.dims]
    along = 0.0 if metric == "ip" else np.einsum("ij,j->i", normals, points.centre, dtype=np.float64)
    return encode(points, normals, along - levels)
