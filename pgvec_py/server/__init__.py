"""The extension's functions: the only code that runs SQL.

Imports run one way between the folders, as `.importlinter` sets out. `session` holds all that a connection keeps. What
a search imports must stay light, NumPy above all. No `__init__` imports anything of PostgreSQL, so the
policies (`filters.costs`, `maintenance.schedule`, `storage.log_position`) can be tested with no server.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

GENERATOR = 0x20  # the flag of a generator's code object


def entry(path: str) -> Callable[..., object]:
    """Returns the function `module.name` of this package, with its failures turned into PostgreSQL errors."""
    from pgvec_py.server.pg import failures  # not at the top, since it can be imported only in a backend

    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or NumPy's idle threads spin on the cores that builds need
    module, _, name = path.rpartition(".")
    function = getattr(__import__(f"{__name__}.{module}", fromlist=[name]), name)

    def call(*args: object) -> object:
        try:
            return function(*args)
        except failures.EXPECTED as failure:
            failures.raise_on_return(failure)
        return ()  # a function that returns a set must give something to iterate over

    def generate(*args: object) -> Iterator[object]:
        try:
            yield from function(*args)
        except failures.EXPECTED as failure:
            failures.raise_on_return(failure)

    return generate if function.__code__.co_flags & GENERATOR else call
