import numpy as np
import pytest


@pytest.fixture(scope="module", params=["float32", "float64"])
def dtype(request, simd_level):
    """Runs a test in each dtype, at each instruction set."""
    if np.finfo(np.longdouble).eps >= np.finfo(request.param).eps:
        pytest.skip("the twins need a long double that is wider than the dtype")
    return np.dtype(request.param)


@pytest.fixture(autouse=True)
def quiet_numpy():
    """NaN and infinity are among the inputs on purpose."""
    with np.errstate(all="ignore"):
        yield
