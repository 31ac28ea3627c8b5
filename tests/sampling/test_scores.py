"""The rows' leverages, against NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from samplegd.glm.block import Block
from samplegd.sampling.scores import leverages


@given(st.integers(0, 9), st.integers(1, 14), st.integers(0, 1200))
def test_leverages_are_squares_along_the_directions_up_to_a_limit(count, columns, rows):
    random = np.random.default_rng(rows)
    dense, directions = random.standard_normal((columns, rows)), random.standard_normal((count, columns))
    dense[-1, ::50] = 1e200
    block = Block(dense, np.zeros((0, rows), np.int32), columns, dense[0])
    with np.errstate(over="ignore"):
        expected = np.minimum(((directions @ dense) ** 2).sum(axis=0), 30)
    np.testing.assert_allclose(leverages(block, directions, 30.0), expected, rtol=1e-9)
