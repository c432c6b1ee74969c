"""Types the keyword arguments that the search functions have in common, and the keys that they return."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Generic, TypeAlias, TypedDict, TypeVar
from uuid import UUID

# A search returns keys of its `key_type`. Python 3.11 has no default for a TypeVar, and only type checkers need it.
if TYPE_CHECKING:
    import typing_extensions

    Key = typing_extensions.TypeVar("Key", bound=int | UUID | str, default=int)
else:
    Key = TypeVar("Key", bound=int | UUID | str)

Fused: TypeAlias = tuple[Key, float, int | None, int | None]  # id, score, vector rank, text rank
RawFused: TypeAlias = tuple[Key, float, int | None, int | None, float | None, float | None]  # and distance, BM25 score


class Filtering(TypedDict, Generic[Key], total=False):
    """Every search takes these."""

    filter: str | None  # one SQL condition on the table
    params: Sequence[object] | None  # Python values for its $1, $2, ...
    key_type: type[Key]  # int (the default), uuid.UUID, or str for any other key


class Searching(Filtering[Key], total=False):
    """Every search by vector takes these."""

    max_distance: float | None
    recall: float | None
    options: Mapping[str, object] | None


class Grouping(Filtering[Key], total=False):
    """Every search for one query takes these. With `group_by`, `k` counts groups."""

    group_by: str | None  # a column or an SQL expression
    per_group: int | None  # the most rows of each group; 1 by default


class SearchingOne(Searching[Key], Grouping[Key], total=False):
    """A search for one vector takes these."""


class Paging(SearchingOne[Key], total=False):
    """A single call of such a search takes these."""

    after: tuple[Key, float] | None  # the last (id, distance) of the page before


class Fusing(Grouping[Key], total=False):
    """A hybrid search takes these."""

    weight: float | None
    max_distance: float | None
    recall: float | None
    after: tuple[Key, float] | Fused[Key] | RawFused[Key] | None  # the last hit of the page before, or its (id, score)
