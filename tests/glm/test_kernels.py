"""The compiled loops, against NumPy."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from samplegd.glm import elementary, gram
from samplegd.glm.linalg import skipping_cholesky


def assert_within_two_places(ours, theirs):
    if np.isfinite(theirs):
        assert abs(ours - theirs) <= 2 * np.spacing(abs(theirs))
    else:
        np.testing.assert_equal(ours, theirs)


@given(st.floats() | st.floats(-760, 720) | st.floats(0.5, 2))
@example(5e-324)
@example(709.78)
@example(-745.1)
@example(float("nan"))
@example(float("inf"))
@example(-0.0)
def test_exp_and_log(x):
    with np.errstate(all="ignore"):
        assert_within_two_places(elementary.exp(x), np.exp(x))
        assert_within_two_places(elementary.log(x), np.log(x))


@pytest.mark.parametrize(("precision", "error"), [(np.float64, 1e-13), (np.float32, 1e-5)])
@given(
    columns=st.integers(1, 14) | st.integers(gram.NARROW - 1, gram.NARROW + 2),
    rows=st.integers(0, 40) | st.integers(500, 2100),
    least_weight=st.sampled_from([None, 0, -1]),
)
def test_cross_products(precision, error, columns, rows, least_weight):
    random = np.random.default_rng(rows)
    dense = np.vstack([np.ones(rows), random.standard_normal((columns - 1, rows))])
    weights = None if least_weight is None else least_weight + random.random(rows) * 3
    expected = (dense if weights is None else dense * weights) @ dense.T
    product = gram.cross_products(dense, weights, precision)
    np.testing.assert_allclose(np.tril(product), np.tril(expected), rtol=0, atol=error * rows)
    np.testing.assert_allclose(product[:, 0], expected[:, 0], rtol=0, atol=1e-13 * rows)


@given(st.lists(st.booleans(), min_size=1, max_size=12), st.integers(0, 99))
def test_the_factorisation_skips_exactly_the_dependent_columns(fresh, seed):
    random, columns = np.random.default_rng(seed), np.zeros((40, 0))
    for new in fresh:
        column = random.standard_normal(40) if new else columns @ random.standard_normal(columns.shape[1])
        columns = np.column_stack([columns, column])
    columns *= 10.0 ** random.integers(-6, 6, len(fresh))
    lower, sizes = skipping_cholesky(columns.T @ columns, 1e-11), np.linalg.norm(columns, axis=0)
    assert list(np.diagonal(lower) > 0) == fresh
    assert (np.abs(lower @ lower.T - columns.T @ columns) <= 1e-9 * np.outer(sizes, sizes)).all()
