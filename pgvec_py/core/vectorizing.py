"""The settings of vectorizers and sketches, and the checks on them."""

from __future__ import annotations

import math

from pgvec_py.core.errors import BAD_PARAMETER, OVER_LIMIT, PgvecError
from pgvec_py.core.options import BM25_DEFAULTS, check_bm25, check_choice, check_options
from pgvec_py.core.vectors import check_dims

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from pgvec_py.core.methods import OptionKind
    from pgvec_py.runtime.types import SketchShape

FORMAT = 1
TABLE_SUFFIX = "_vectorizer"  # of the table that holds one
WEIGHTINGS = ("tf", "tfidf", "bm25")
DEFAULT_DIMS = 1024
MOST = 2**32 - 1
MAX_SKETCH_BYTES = 256 << 20  # so that a dump's line for it stays well below a gigabyte
COUNTERS = {"linear": (4, 0), "log16": (2, 1023), "log8": (1, 15)}  # bytes, and how far it is exact by default

# What each option takes, and its default.
SKETCH_OPTIONS: dict[str, tuple[OptionKind, object]] = {
    "sketch": (tuple(COUNTERS), "linear"),
    "width": (range(1, MAX_SKETCH_BYTES + 1), 2**18),
    "depth": (range(1, 33), 8),
    "max_count": (range(1, MOST + 1), MOST),
    "num_reserved": (range(65535), None),
}
WEIGHT_OPTIONS: dict[str, tuple[OptionKind, object]] = {
    "temperature": (float, 1),
    "min_df": (range(MOST + 1), 0),
    "max_df": (range(1, MOST + 1), MOST),
    "min_n_features": (range(2**31), 1),
    "min_n_observations": (range(2**53), 0),
    "filter": (list, []),
    "filter_out": (bool, True),
    "k1": (float, BM25_DEFAULTS["k1"]),
    "b": (float, BM25_DEFAULTS["b"]),
    "hash_dim": (range(2, 2**63), 2**31 - 1),
    "normalize": (bool, True),
}


def _refuse(message: str, hint: str | None = None) -> PgvecError:
    return PgvecError(BAD_PARAMETER, message, hint)


def completed(options: Mapping[str, object], known: dict[str, tuple[OptionKind, object]]) -> dict[str, Any]:
    """`options`, checked, with a default for each that is missing."""
    check_options(options, known, {name: kind for name, (kind, _) in known.items()})
    return {name: default for name, (_, default) in known.items()} | dict(options)


def check_size(dims: int) -> int:
    """Checks the number of dimensions of a projection. Python callers may pass any kind of integer."""
    if isinstance(dims, bool) or not hasattr(dims, "__index__") or dims < 1:
        raise _refuse(f"dims is {dims!r:.80}; expected a whole number of at least 1")
    check_dims(dims, "the projection")
    return int(dims)


def min_dims(rows: int, epsilon: float = 0.1) -> int:
    """Returns the Johnson-Lindenstrauss size, which keeps squared distances among `rows` points within 1 ± epsilon."""
    if not rows >= 1:
        raise _refuse(f"rows is {rows}; expected at least 1")
    if not 1e-6 <= epsilon < 1:
        raise _refuse(f"epsilon is {epsilon}; expected at least 0.000001 and less than 1")
    return max(1, int(4 * math.log(rows) / (epsilon**2 / 2 - epsilon**3 / 3)))


def sketch_shape(options: Mapping[str, object]) -> SketchShape:
    """Checks a sketch's options, and fills in their defaults."""
    shape = completed(options, SKETCH_OPTIONS)
    size, reserved = COUNTERS[shape["sketch"]]
    if shape["num_reserved"] is None:
        shape["num_reserved"] = reserved
    if (total := size * shape["width"] * shape["depth"]) > MAX_SKETCH_BYTES:
        raise PgvecError(OVER_LIMIT, f"the sketch would take {total} bytes; the limit is {MAX_SKETCH_BYTES}")
    top = 256**size - 1
    if shape["sketch"] == "linear":
        if (shape["max_count"], shape["num_reserved"]) != (MOST, 0):
            raise _refuse("max_count and num_reserved are for the sketches log16 and log8; this one is linear")
    elif not shape["num_reserved"] + 1 < top < shape["max_count"]:
        raise _refuse(f"sketch {shape['sketch']} expects num_reserved below {top - 1} and max_count above {top}")
    return {
        "sketch": shape["sketch"],
        "width": shape["width"],
        "depth": shape["depth"],
        "max_count": shape["max_count"],
        "num_reserved": shape["num_reserved"],
    }


def weight_settings(weighting: str, dims: int, options: Mapping[str, object]) -> dict[str, Any]:
    """Checks a vectorizer's options, and fills in their defaults."""
    check_choice("weighting", weighting, WEIGHTINGS)
    settings = completed(options, WEIGHT_OPTIONS)
    check_bm25(settings)
    if check_size(dims) >= settings["hash_dim"]:
        raise _refuse(f"hash_dim is {settings['hash_dim']}; expected more than dims, {dims}")
    if not 0.001 <= settings["temperature"] <= 1e9:
        raise _refuse(f"option temperature is {settings['temperature']!r:.80}; expected 0.001 to 1e9")
    if weighting != "bm25" and options.keys() & {"k1", "b"}:
        raise _refuse(f"k1 and b are for the weighting bm25; this one is {weighting}")
    if not all(isinstance(feature, str | bytes) for feature in settings["filter"]):
        raise _refuse(f"option filter is {settings['filter']!r:.80}; expected a list of strings")
    if not settings["filter_out"] and len(settings["filter"]) < max(1, settings["min_n_features"]):
        raise _refuse("filter_out is false, so only the filter's features are kept, and it has too few for any record")
    if settings["min_df"] > settings["max_df"]:
        raise _refuse(f"min_df is {settings['min_df']}; expected at most max_df, {settings['max_df']}")
    return settings


def check_statistics(weighting: str, settings: dict[str, Any], records: int | None, length: float) -> None:
    """Refuses settings that would drop every record. `records` is None where there is no sketch."""
    if records is None:
        if weighting != "tf" or (settings["min_df"], settings["max_df"]) != (0, MOST):
            needy = "min_df and max_df need" if weighting == "tf" else f"weighting {weighting} needs"
            raise _refuse(f"{needy} document frequencies", "Fit it to some records, or share another's statistics.")
    elif not 0 < length < math.inf or records < 1:
        raise _refuse(f"the statistics are of {records} records with {length:g} features in all; expected some")
    elif weighting == "tfidf" and records < 3:
        raise _refuse(f"tfidf gives every feature of {records} records the weight 0; expected at least 3 records")
    elif settings["min_df"] > records:
        raise _refuse(f"min_df is {settings['min_df']}; expected at most the number of records, {records}")
