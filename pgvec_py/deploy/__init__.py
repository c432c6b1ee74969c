"""Puts the extension into PostgreSQL servers, and runs an embedded one."""

from collections.abc import Callable

Report = Callable[[str], object]
"""Is told, in a few words, of each step that may take a while."""


class DeployError(Exception):
    """Something about the machine or the server that the user can mend. The message says how."""


def silent(step: str) -> None:
    """The `Report` of callers with nowhere to show progress."""
