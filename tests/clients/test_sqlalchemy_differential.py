"""Random statements on a search give the rows of the same statement on an exact distance, or ask for k=.

The data is a small grid under the L1 metric, so distances are exact in any precision and many of them tie.
"""

import os
from collections import Counter

import pytest
from sqlalchemy import (
    Integer,
    String,
    exc,
)
from sqlalchemy.orm import (
    Session,
)

from tests.helpers.orm_schema import engine_for
from tests.helpers.random_statements import ROWS, Builder, fill, models

pytestmark = pytest.mark.filterwarnings("ignore:Passing expression to ``distinct``")
STATEMENTS = 4 * int(os.environ.get("PGVEC_FUZZ_EXAMPLES", 40))  # for each type of key


def check(session, mapped, seed, k=None):
    """Compare the two statements of `seed`, and return the search's traits and whether it was answered."""
    search = Builder(mapped, seed, exact=False, k=k)
    try:
        found = search.rows(session)
    except exc.CompileError as refusal:
        assert "k=" in str(refusal) and k is None and not search.traits.plain, str(refusal)
        return search.traits, False

    traits = search.traits
    expected = Builder(mapped, seed, exact=True).rows(session)
    if k is None and traits.best_first and not traits.cut:
        # With neither a limit nor a radius, a search stops after ten hits.
        assert len({row[0] for row in found}) >= min(10, len({row[0] for row in expected}))
        expected = expected[: len(found)]
    if traits.ordered:
        assert found == expected
    else:
        everything = Builder(mapped, seed, exact=True, unlimited=True).rows(session)
        assert Counter(found) <= Counter(everything)
        if not (search.loads and search.extra):  # unique() merges rows, so their number depends on the ties
            assert [row[1] for row in found] == [row[1] for row in expected]
    return traits, True


@pytest.mark.parametrize(
    ("driver", "key_type", "key"),
    [
        ("psycopg", Integer, int),
        ("psycopg2", Integer, int),
        ("psycopg", String(collation="und-x-icu"), lambda i: "aBcD"[i % 4] + str(i)),
    ],
    ids=["integer", "psycopg2", "text"],
)
def test_a_statement_means_what_it_does_on_an_exact_distance(url, request, driver, key_type, key):
    mapped = models(key_type)
    answered = 0
    with engine_for(url, driver) as engine, Session(engine) as session:
        fill(session, mapped, key)
        for number in range(STATEMENTS):
            seed = f"{request.node.callspec.id} {number}"
            try:
                traits, is_answered = check(session, mapped, seed)
                if not is_answered and not traits.full_join:
                    check(session, mapped, seed, k=ROWS)  # as the refusal advises
            except Exception as failure:
                failure.add_note(f"seed {seed!r}:\n{Builder(mapped, seed, exact=False).build()}")
                raise
            answered += is_answered
    assert 0.5 * STATEMENTS < answered < STATEMENTS
