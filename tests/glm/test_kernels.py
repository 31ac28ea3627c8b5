"""The compiled loops, against NumPy."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from samplegd.glm import elementary, gram
from samplegd.glm.block import Block
from samplegd.glm.linalg import mirrored, residual_rows, skipping_cholesky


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


@pytest.mark.parametrize("across", [3, 4])
@pytest.mark.parametrize("columns", [1, 4, 7, 13])
def test_a_tile_is_multiplied_alike_on_every_processor(monkeypatch, across, columns):
    monkeypatch.setattr(gram, "ACROSS", across)
    monkeypatch.setattr(gram, "_plus", gram._plus.py_func)
    x, out = np.random.default_rng(columns).standard_normal((columns + 1, 9)), np.zeros((columns + 4, columns + 4))
    gram._add_products.py_func(x[:-1], x[-1:], 7, 4, out)
    np.testing.assert_allclose(np.tril(out[:-3, :-3]), np.tril(x[:, :7] @ x[:, :7].T))


PRESENCE = st.sampled_from([0, 0.1, 0.9, 1])


@given(
    columns=st.integers(1, 30),
    rows=st.integers(0, 1300),
    coded=st.lists(PRESENCE, min_size=1, max_size=4),
    valued=st.lists(PRESENCE, max_size=3),
    levels=st.sampled_from([1, 3, 12]),  # few enough to be summed by combination, or too many
)
def test_the_sparse_products_are_those_of_the_whole_matrix(columns, rows, coded, valued, levels):
    random, presence = np.random.default_rng(rows), coded + valued
    dense, weights = np.vstack([np.ones(rows), random.standard_normal((columns - 1, rows))]), random.random(rows)
    groups = random.permutation(levels * len(presence)).reshape(-1, levels)
    codes = np.array(
        [np.where(random.random(rows) < p, random.choice(g, rows), -1) for p, g in zip(presence, groups, strict=True)],
        np.int32,
    )
    values = np.vstack([np.ones((len(coded), rows)), random.standard_normal((len(valued), rows))])
    x = np.vstack([dense, ((codes[:, None] == np.arange(groups.size)[:, None]) * values[:, None]).sum(axis=0)])
    products = {"places": codes[len(coded) :], "values": values[len(coded) :]} if valued else {}
    found = np.zeros((len(x), len(x)))
    Block(dense, codes[: len(coded)], len(x), dense[0], **products).add_gram(found, weights)
    np.testing.assert_allclose(mirrored(found), (x * weights) @ x.T, atol=1e-10)


@given(st.integers(1, 200), st.sampled_from([1, 2, 5]))
def test_wide_matrices_are_mirrored_and_give_their_residuals(size, step):
    x = np.random.default_rng(size).standard_normal((size, 2 * size + 5))
    square, columns = x @ x.T, np.arange(0, size, step)
    np.testing.assert_array_equal(mirrored(np.tril(square)[None])[0], square)
    rows = residual_rows(skipping_cholesky(square, 1e-12), columns)
    np.testing.assert_allclose(rows[np.arange(len(columns)), columns], 1)
    np.testing.assert_allclose((rows @ square)[np.arange(size) < columns[:, None]], 0, atol=1e-9)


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
