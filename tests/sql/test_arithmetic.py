"""The distance and arithmetic functions, against NumPy."""

import numpy as np
import psycopg
import pytest

from tests.helpers.brute_force import call, distances

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("dims", [1, 3, 4, 15, 16, 33, 100, 1537, 16_000])
def test_against_numpy(db, dims):
    a, b = np.random.default_rng(dims).normal(size=(2, dims)).astype(np.float32)
    expected = {
        ("l2_distance", 2): distances("l2", [a], b)[0],
        ("l1_distance", 2): distances("l1", [a], b)[0],
        ("cosine_distance", 2): distances("cosine", [a], b)[0],
        ("inner_product", 2): -distances("ip", [a], b)[0],
        ("add", 2): a + b,
        ("subtract", 2): a - b,
        ("l2_normalize", 1): a / np.linalg.norm(a),
        ("norm", 1): np.linalg.norm(a),
        ("dims", 1): dims,
    }
    for (name, count), value in expected.items():
        np.testing.assert_allclose(call(db, name, *(a, b)[:count])[0][0], value, rtol=1e-4, atol=1e-6, err_msg=name)
    np.testing.assert_allclose(call(db, "scale", a, -2.5)[0][0], a * -2.5, rtol=1e-6)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("l2_distance('[0,0]', ARRAY[3,4])", 5),
        ("l2_distance(ARRAY[0.0,0.0], '{3,4}'::float8[])", 5),
        ("l2_distance('[3e38]', '[-3e38]')", pytest.approx(6e38)),
        ("l2_distance('[1]', NULL)", None),
        ("cosine_distance('[0,0]', '[1,1]')", None),
        ("cosine_distance('[1,2]', '[2,4]')", 0),
        ("cosine_distance('[3e38]', '[-3e38]')", 2),
        ("l2_normalize('[0,0]')", [0, 0]),
        ("norm('[3e37,4e37]')", pytest.approx(5e37)),
        ("mean(v) FROM (VALUES ('{1,2}'::real[]), (NULL), ('{2,6}')) t (v)", [1.5, 4]),
        ("mean(v) FROM (VALUES ('[3e38]'), ('[3e38]')) t (v)", [3e38]),
        ("mean('[1]') WHERE false", None),
    ],
)
def test_edge_cases(db, sql, expected):
    assert db.execute(f"SELECT pgvec.{sql}").fetchone()[0] == expected


@pytest.mark.parametrize(
    ("sql", "sqlstate"),
    [
        ("add('[3e38]', '[3e38]')", "22003"),
        ("add('[1]', '[1,2]')", "22000"),
        ("scale('[1]', 'NaN')", "22023"),
        ("dims(array_fill(0, ARRAY[16001]))", "54000"),
        ("mean(v) FROM (VALUES ('[1]'), ('[1,2]')) t (v)", "22000"),
    ],
)
def test_errors(db, sql, sqlstate):
    with pytest.raises(psycopg.Error) as caught:
        db.execute(f"SELECT pgvec.{sql}")
    assert caught.value.sqlstate == sqlstate
