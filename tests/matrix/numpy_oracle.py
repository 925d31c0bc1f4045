"""What the tests of Matrix share: comparison with NumPy, and strategies for NumPy's rules."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices, mutually_broadcastable_shapes

from fwmatrix import Matrix
from fwmatrix.testing import matrices, shapes

# Sums and products of a few of these are exact in either dtype, in any order.
WHOLE = st.integers(-9, 9)
ANY_FLOAT = st.floats() | st.floats(-10, 10) | st.sampled_from([np.nan, np.inf, -np.inf, -0.0])
LONGEST = {1: 5, 2: 5, 3: 5, 4: 3, 5: 2, 6: 2}  # side, for each number of axes


def assert_same(actual, expected):
    """`actual` is a Matrix of NumPy's shape, dtype and values; or a float, if no axis is left."""
    __tracebackhide__ = True
    if np.ndim(expected) == 0:
        assert type(actual) is float
        np.testing.assert_array_equal(actual, float(expected))
    else:
        assert type(actual) is Matrix
        np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


def assert_array(actual, expected):
    __tracebackhide__ = True
    assert type(actual) is np.ndarray
    np.testing.assert_array_equal(actual, expected, strict=True)


def gamma(n, dtype):
    """The relative error that n roundings can add up to: n u / (1 - n u)."""
    u = float(np.finfo(dtype).eps) / 2
    return n * u / (1 - n * u)


def any_shape(min_dims=1, max_dims=6, min_side=0):
    """The more axes, the shorter they are."""
    return st.integers(min_dims, max_dims).flatmap(
        lambda n: shapes(min_dims=n, max_dims=n, min_side=min_side, max_side=LONGEST[n])
    )


def any_matrix(elements=WHOLE, **limits):
    return matrices(any_shape(**limits), elements=elements)


@st.composite
def broadcastable(draw, elements=ANY_FLOAT):
    pair = mutually_broadcastable_shapes(
        num_shapes=2, min_dims=1, max_dims=6, min_side=0, max_side=3
    )
    return [draw(matrices(shape, elements=elements)) for shape in draw(pair).input_shapes]


def keys(shape):
    """Integers, slices, None and ..., that leave at most six axes."""
    return basic_indices(shape, max_dims=6, allow_newaxis=True).filter(
        lambda key: np.empty(shape)[key].ndim <= 6
    )
