"""A search of one server's rows, and its stable form, whose result for any k begins its result for every larger k.

An approximate search for more rows finds some that a search for fewer missed, which moves all the rows after them. So
a stable list is made in blocks whose sizes do not depend on k, each being the page after the block before.
"""

from __future__ import annotations

from pgvec_py.server.filters import strategy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pgvec_py.server.filters.condition import Condition, Params
    from pgvec_py.server.filters.protocols import Hits
    from pgvec_py.server.query.request import Request

GROWTH = 4  # a block makes the list this many times as long, so all earlier blocks cost a fraction of the last


def nearest(request: Request, datum: bytes, condition: Condition | None, params: Params) -> tuple[Hits, str]:
    """Returns the hits among this server's rows, and how the filter was applied."""

    run = request.runner(datum)

    if not request.first_block or request.is_exact():
        return strategy.nearest(request.index, condition, params, request.k, run)

    stable = strategy.StableSearch(request.index, condition, params, run)
    size = request.first_block
    (keys, distances), how = stable.nearest(size)
    while len(keys) == size < request.k:
        request.continue_after(distances[-1], keys[-1], size)
        (more_keys, more_distances), how = stable.nearest(size * GROWTH - size)
        keys += more_keys
        distances += more_distances
        size *= GROWTH
    return (keys[: request.k], distances[: request.k]), how
