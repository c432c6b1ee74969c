"""What an index is asked to be, and the checks on every setting."""

from __future__ import annotations

from pgvec_py.core.errors import BAD_PARAMETER, OVER_LIMIT, PgvecError
from pgvec_py.core.methods import METHODS, METRICS, TEXT_METHODS
from pgvec_py.core.vectors import check_dims

TYPE_CHECKING = False  # importing `typing` would slow every connection's first search
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

Tuning = list[list["Any"]]  # what `tune` learned: a curve for `runtime.curve`, in `runtime.effort.TUNING_UNIT`

MAX_K = 1_000_000
FIRST_BLOCK = 10  # a stable search begins with the rows of an ordinary search for this many
MAX_EFFORT = 100_000_000
TEXT_WIDTH = 512
M, EF_CONSTRUCTION = 16, 48
BM25_DEFAULTS: dict[str, Any] = {"language": "english", "k1": 1.2, "b": 0.75}

# What each option takes: a type, a range of whole numbers, or a tuple of words.
OPTIONS: dict[str, Any] = {
    "m": range(2, 65),
    "ef_construction": range(4, 1001),
    "finger": bool,
    "stable": bool,
    "language": str,
    "k1": float,
    "b": float,
    "lists": range(1, 32769),
    "bits": range(1, 25),
    "tables": range(1, 257),
    "center": bool,
    "trees": range(1, 257),
    "leaf_size": range(1, 65537),
    "construction": ("split", "online", "bottom_up"),
    **dict.fromkeys(("ef", "nprobe", "probes", "search_k"), range(1, MAX_EFFORT + 1)),
}


def graph_candidates(options: dict[str, Any]) -> int:
    """How many candidates a node of a graph chooses its links from."""
    return int(max(options.get("ef_construction", EF_CONSTRUCTION), 3 * options.get("m", M)))


class Spec:
    """An index's settings. `dims` is 0 until the first vector fixes it."""

    def __init__(
        self, method: str, metric: str, dims: int, recall: float, options: dict[str, Any], tuning: Tuning | None = None
    ) -> None:
        self.method, self.metric, self.dims, self.recall, self.options = method, metric, dims, recall, options
        self.tuning = tuning

    def replace(self, **changes: Any) -> Spec:
        return Spec(**vars(self) | changes)

    @property
    def of_text(self) -> bool:
        return self.method in TEXT_METHODS

    @property
    def width(self) -> int:
        """The size of a row, in dimensions, for sizing batches and shares of work."""
        return TEXT_WIDTH if self.of_text else self.dims

    def check(self) -> None:
        check_choice("method", self.method, ("auto", *METHODS, *TEXT_METHODS))
        if self.of_text:
            check_options(self.options, TEXT_METHODS[self.method].options)
            return check_bm25(self.options)
        check_choice("metric", self.metric, METRICS)
        check_recall(self.recall)
        check_dims(self.dims, "the index")
        if self.metric == "l1" and isinstance(self.options, dict) and self.options.get("finger"):
            raise PgvecError(BAD_PARAMETER, "option finger does not take the metric l1; expected l2, cosine or ip")
        if self.method == "auto":
            check_options(self.options, dict.fromkeys(name for m in METHODS.values() for name in m.options))
            return
        if self.metric not in METHODS[self.method].metrics:
            able = ", ".join(name for name, method in METHODS.items() if self.metric in method.metrics)
            raise PgvecError(
                BAD_PARAMETER, f"method {self.method} does not take the metric {self.metric}; these do: {able}"
            )
        check_options(self.options, METHODS[self.method].options)


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        expected = f"one of: {', '.join(choices)}" if choices else "none"
        raise PgvecError(BAD_PARAMETER, f"unknown {what} {value!r:.80}; expected {expected}")


def check_options(options: object, names: Collection[str], kinds: dict[str, Any] = OPTIONS) -> None:
    if not isinstance(options, dict):
        raise PgvecError(BAD_PARAMETER, f"options is {options!r:.80}; expected a JSON object")
    for name, value in options.items():
        check_choice("option", name, names)
        kind = kinds[name]
        if isinstance(kind, tuple):
            check_choice(name, value, kind)
        elif isinstance(kind, range):
            if type(value) is not int or value not in kind:
                expected = f"a whole number from {kind[0]} to {kind[-1]}"
                raise PgvecError(BAD_PARAMETER, f"option {name} is {value!r:.80}; expected {expected}")
        elif type(value) is not kind and (kind, type(value)) != (float, int):
            expected = {bool: "true or false", float: "a number", str: "a string", list: "a list"}[kind]
            raise PgvecError(BAD_PARAMETER, f"option {name} is {value!r:.80}; expected {expected}")


def check_bm25(options: dict[str, Any]) -> None:
    for name, most in (("k1", 1000), ("b", 1)):
        if not 0 <= options.get(name, 0) <= most:
            raise PgvecError(BAD_PARAMETER, f"option {name} is {options[name]!r:.80}; expected 0 to {most}")


def check_recall(recall: float | None) -> None:
    if recall is None or not 0 < recall <= 1:
        raise PgvecError(BAD_PARAMETER, f"recall is {recall}; expected more than 0 and at most 1")


def check_k(k: int | None) -> int:
    if k is None or k < 1:
        raise PgvecError(BAD_PARAMETER, f"k is {'NULL' if k is None else k}; expected at least 1")
    if k > MAX_K:
        raise PgvecError(OVER_LIMIT, f"k is {k}; the limit is {MAX_K}")
    return k
