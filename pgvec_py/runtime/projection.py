"""Runs projections and vectorizers, for SQL and for Python alike."""

from __future__ import annotations

from array import array

from pgvec_py.core.errors import BAD_PARAMETER, NOT_READY, OUT_OF_RANGE, PgvecError
from pgvec_py.core.vectorizing import FORMAT, WEIGHTINGS, check_statistics, weight_settings
from pgvec_py.runtime.library import library
from pgvec_py.runtime.memory import allocate
from pgvec_py.runtime.records import Records
from pgvec_py.runtime.sketch import Sketch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from pgvec_py.runtime.types import Buffer, StoredVectorizer

# Settings that the kernel's struct takes as they are.
PLAIN = ("hash_dim", "normalize", "k1", "b", "min_df", "max_df", "min_n_features", "min_n_observations", "filter_out")


def new_sums(dims: int) -> memoryview[float]:
    """Allocates the scratch space in which a kernel adds up one vector."""
    return allocate((dims + 63) // 64 * 64, "d")


def in_range(result: int) -> int:
    """Passes on a kernel's result, or raises if it says that a vector overflowed."""
    if result < 0:
        raise PgvecError(OUT_OF_RANGE, "the vector is out of range for type real", "Scale the weights or counts down.")
    return result


def project(ends: Buffer, columns: Buffer, weights: Buffer, dims: int, out: Buffer) -> None:
    """Projects a checked CSR matrix into `out`. Its arrays are int64, int64 and float64."""
    in_range(library("projection").project(ends, columns, weights, dims, new_sums(dims), out))


def drops_everything() -> PgvecError:
    return PgvecError(
        BAD_PARAMETER,
        "these settings leave no feature in any of the records that the vectorizer was fitted to",
        "Check min_df, max_df, filter, min_n_features and min_n_observations. tfidf drops what all records have.",
    )


class Weighting:
    """A vectorizer's settings and statistics, checked. It keeps `sketch`, which must not change afterwards."""

    def __init__(self, weighting: str, dims: int, options: Mapping[str, object], sketch: Sketch | None) -> None:
        settings = weight_settings(weighting, dims, options)
        check_statistics(weighting, settings, sketch.records if sketch else None, sketch.length if sketch else 0)
        self.weighting = weighting
        self.dims = dims
        self.options = options
        self.sketch = sketch
        listed = Records()
        words = settings["filter"]
        count = listed.read_lists([len(words)], words, array("d", [1]) * len(words))
        self.struct = library("projection").Weighting(
            kind=WEIGHTINGS.index(weighting),
            dims=dims,
            power=1 / settings["temperature"],
            sketch=sketch.struct if sketch else library("sketch").Sketch(),
            documents=sketch.records if sketch else 0,
            mean_length=sketch.length / sketch.records if sketch else 0,
            listed=array("q", sorted(listed.struct.held["hashes"][:count])),
            **{name: settings[name] for name in PLAIN},
        )

    def apply(self, records: Records, out: Buffer, is_query: bool = False) -> int:
        """Writes a row of `out` for each record, which uses them up, and returns how many are not zero."""
        kernel = library("projection").vectorize
        return in_range(kernel(self.struct, records.struct, records.text, is_query, new_sums(self.dims), out))


def stored_sketch(settings: StoredVectorizer, cells: bytes | None, kind: type[Sketch] = Sketch) -> Sketch | None:
    """Restores a vectorizer's sketch, if it has one, from the two columns of its table."""
    if settings["format"] != FORMAT:
        raise PgvecError(NOT_READY, f"the vectorizer has format {settings['format']!r:.20}; expected {FORMAT}")
    return kind.restore(settings["statistics"], cells or b"") if settings["statistics"] else None
