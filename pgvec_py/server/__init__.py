"""The extension's functions: the only code that runs SQL. What a search imports must stay light, NumPy above all."""

from __future__ import annotations

import os

from pgvec_py.server.pg import failures

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or NumPy's idle threads spin on the cores that builds need
GENERATOR = 0x20  # of a code object's flags


def entry(path: str) -> Callable[..., Any]:
    """The function `module.name` of this package, with its failures turned into PostgreSQL errors."""
    module, _, name = path.rpartition(".")
    function = getattr(__import__(f"{__name__}.{module}", fromlist=[name]), name)

    def call(*args: Any) -> Any:
        try:
            return function(*args)
        except failures.EXPECTED as failure:
            failures.raise_on_return(failure)
        return ()  # a function that returns a set must give something to iterate over

    def generate(*args: Any) -> Iterator[Any]:
        try:
            yield from function(*args)
        except failures.EXPECTED as failure:
            failures.raise_on_return(failure)

    return generate if function.__code__.co_flags & GENERATOR else call
