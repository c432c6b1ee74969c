"""What an index is asked to be, and the checks on every setting."""

from __future__ import annotations

from pgvec_py.core.errors import BAD_PARAMETER, OVER_LIMIT, PgvecError
from pgvec_py.core.methods import DESCRIPTIONS, METHODS, METRICS, OPTION_KINDS, TEXT_METHODS
from pgvec_py.core.vectors import check_dims

TYPE_CHECKING = False  # importing `typing` would slow every connection's first search
if TYPE_CHECKING:
    from collections.abc import Collection, Mapping
    from typing import TypeAlias, TypedDict, Unpack

    from pgvec_py.core.methods import OptionKind

    Options: TypeAlias = dict[
        str, bool | int | float | str
    ]  # to build an index; each method's description lists its own
    # What `tune` learned: a curve for `runtime.curve`, in `runtime.effort.TUNING_UNIT`. JSON has lists for the pairs.
    Tuning: TypeAlias = list[tuple[int, list[list[float]]]]

    class SpecChanges(TypedDict, total=False):
        method: str
        metric: str
        dims: int
        recall: float
        options: Options
        tuning: Tuning | None

else:
    Options = dict
    Tuning = list

MAX_K = 1_000_000
FIRST_BLOCK = 10  # a stable search begins with the rows of an ordinary search for this many
TEXT_WIDTH = 512  # a text row counts as a vector of this many dimensions where work is divided
M = 16
EF_CONSTRUCTION = 48
BM25_DEFAULTS: Options = {"language": "english", "k1": 1.2, "b": 0.75}


def graph_candidates(options: Options) -> int:
    """Returns how many candidates a node of a graph chooses its links from."""
    return max(int(options.get("ef_construction", EF_CONSTRUCTION)), 3 * int(options.get("m", M)))


class Spec:
    """An index's settings. `dims` is 0 until the first vector fixes it."""

    def __init__(
        self, method: str, metric: str, dims: int, recall: float, options: Options, tuning: Tuning | None = None
    ) -> None:
        self.method = method
        self.metric = metric
        self.dims = dims
        self.recall = recall
        self.options = options
        self.tuning = tuning

    def replace(self, **changes: Unpack[SpecChanges]) -> Spec:
        settings = dict(vars(self))
        settings.update(changes)
        return Spec(**settings)

    @property
    def of_text(self) -> bool:
        method = DESCRIPTIONS[self.method]
        return method is not None and method.of_text

    @property
    def width(self) -> int:
        """The size of a row, in dimensions, for sizing batches and slices of work."""
        return TEXT_WIDTH if self.of_text else self.dims

    def check(self) -> None:
        """Refuses settings that no index can have."""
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


def check_options(options: object, names: Collection[str], kinds: Mapping[str, OptionKind] = OPTION_KINDS) -> None:
    """Refuses options that are not among `names`, or whose values are not of their kinds."""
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


def check_bm25(options: Mapping[str, object]) -> None:
    for name, most in (("k1", 1000), ("b", 1)):
        value = options.get(name, 0)
        if not isinstance(value, int | float) or not 0 <= value <= most:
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
