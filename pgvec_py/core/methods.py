"""The registry of index methods, which finds them as the folders of `pgvec_py/methods`.

A method's `__init__.py` describes it as `METHOD`, and imports nothing but this module. Its `builder.py` has
`build(builder)`. Unless it only scans, a module in its `kernels` folder has a `search` kernel and the struct that holds
its arrays. Descriptions are imported when first asked for, so that a search waits only for those that it needs.
"""

from __future__ import annotations

import os

from pgvec_py.core.constants import METRICS as METRICS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import TypeAlias

    OptionKind: TypeAlias = type | range | tuple[str, ...]  # a type, a range of whole numbers, or the words allowed

FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "methods")
MAX_EFFORT = 100_000_000
BITMAP_BYTES = 0.5  # for each row, of a build that keeps all else in its workspace
LEAF_SIZES = range(1, 65537)


class Method:
    """What the rest of pgvec needs to know of one index method."""

    def __init__(
        self,
        *,
        metrics: tuple[str, ...],
        kernel: tuple[str, str] | None,
        row_bytes: float = BITMAP_BYTES,
        inner_structs: Mapping[str, tuple[str, str]] | None = None,
        options: Mapping[str, OptionKind] | None = None,
        effort: str | None = None,
        least_effort: int = 0,
        effort_work: float = 0,
        squared_effort_work: float = 0,
        stand_in_misses: float = 1.55,
        of_text: bool = False,
        rank: int = 100,
    ) -> None:
        self.metrics = metrics
        self.kernel = kernel  # the kernel module and its struct; None for a method that only scans
        self.row_bytes = row_bytes  # private memory that a build needs for each row, and cannot move to files
        self.inner_structs = inner_structs or {}  # the module and struct of each field that is itself a struct
        self.options = options or {}  # to build. Methods that have an option of one name must give it one kind
        self.effort = effort  # the search option that sets the effort; None for an exact method
        self.least_effort = least_effort  # where calibration starts; 0 for k
        self.effort_work = effort_work  # what each unit of effort costs besides the nodes scored, in scored nodes
        self.squared_effort_work = squared_effort_work  # and what each unit of its square costs
        self.stand_in_misses = stand_in_misses  # real queries miss up to this many times as much as calibration's
        self.of_text = of_text  # whether it indexes texts, and not vectors
        self.rank = rank  # messages list the methods in this order


_FOLDER_NAMES = sorted(name for name in os.listdir(FOLDER) if name.isidentifier() and not name.startswith("_"))


class _Descriptions(dict[str, Method | None]):
    """Gives the description of any name, or None if it is no method's. A known name costs no Python call."""

    def __missing__(self, name: str) -> Method | None:
        if name not in _FOLDER_NAMES:
            return None
        package = __import__(f"pgvec_py.methods.{name}", fromlist=["__name__"])  # `importlib` is slow to import
        self[name] = getattr(package, "METHOD", None)  # the folder of shared code has none
        return self[name]


DESCRIPTIONS = _Descriptions(auto=None)


class _Methods:
    """The methods for vectors, or those for texts, as a read-only mapping. Going through it imports them all."""

    def __init__(self, *, of_text: bool) -> None:
        self._of_text = of_text
        self._all: dict[str, Method] = {}

    def _loaded(self) -> dict[str, Method]:
        if not self._all:
            found = [(name, self[name]) for name in _FOLDER_NAMES if name in self]
            self._all = dict(sorted(found, key=lambda pair: pair[1].rank))
        return self._all

    def get(self, name: str) -> Method | None:
        method = DESCRIPTIONS[name]
        return method if method and method.of_text == self._of_text else None

    def __getitem__(self, name: str) -> Method:
        method = self.get(name)
        if method is None:
            raise KeyError(name)
        return method

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.get(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaded())

    def __len__(self) -> int:
        return len(self._loaded())

    def keys(self) -> list[str]:
        return list(self._loaded())

    def values(self) -> list[Method]:
        return list(self._loaded().values())

    def items(self) -> list[tuple[str, Method]]:
        return list(self._loaded().items())


METHODS = _Methods(of_text=False)
TEXT_METHODS = _Methods(of_text=True)


def method_named(name: str) -> Method:
    return METHODS.get(name) or TEXT_METHODS[name]


def _option_kinds(method: Method) -> dict[str, OptionKind]:
    kinds = dict(method.options)
    if method.effort:
        kinds[method.effort] = range(1, MAX_EFFORT + 1)
    return kinds


def all_options() -> dict[str, OptionKind]:
    """Returns what each option takes, of a build or of a search, for every method."""
    kinds: dict[str, OptionKind] = dict(OPTION_KINDS)
    for method in (*METHODS.values(), *TEXT_METHODS.values()):
        kinds |= _option_kinds(method)
    return kinds


class _OptionKinds(dict[str, "OptionKind"]):
    """Gives what an option takes, looking first at the descriptions that have been imported."""

    def __missing__(self, name: str) -> OptionKind:
        for method in filter(None, DESCRIPTIONS.values()):
            self.update(_option_kinds(method))
        return self[name] if name in self else all_options()[name]


OPTION_KINDS = _OptionKinds(stable=bool)  # a search option that belongs to no method
