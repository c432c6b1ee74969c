"""Finds the row of a file that the database refuses."""

from collections.abc import Callable, Sequence

import psycopg

from pgvec_py.cli import common
from pgvec_py.cli.files.source import Source

ROW_FAULTS = (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.RaiseException, ValueError)


def write_or_blame(source: Source, places: Sequence[int], write: Callable[[slice], None]) -> None:
    """Writes the rows at these places. Where they are refused, halves them until the first at fault stands alone.

    `write` takes a slice of the rows, and must leave nothing behind when it fails.
    """

    def attempt(start: int, stop: int) -> None:
        try:
            write(slice(start, stop))
        except ROW_FAULTS as error:
            if stop - start == 1:
                raise source.fault(places[start], common.describe(error)) from error
            middle = (start + stop) // 2
            attempt(start, middle)
            attempt(middle, stop)

    attempt(0, len(places))
