"""Matrix Market files, against SciPy's writer, and with the faults that its reader lets pass."""

import io

import numpy as np
import pytest

from fwmatrix import Matrix

pytestmark = pytest.mark.filterwarnings("error")
BANNER = "%%MatrixMarket matrix "


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("field", ["real", "integer"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_what_scipy_writes(file, symmetry, field, is_sparse):
    scipy = pytest.importorskip("scipy")
    a = np.random.default_rng(0).integers(-2, 3, (5, 5))
    a = {"general": a[:3], "symmetric": a + a.T, "skew-symmetric": a - a.T}[symmetry]
    a = a / 8 if field == "real" else a
    written = scipy.sparse.coo_array(a) if is_sparse else a
    scipy.io.mmwrite(stream := io.BytesIO(), written, "a note", field, symmetry=symmetry)
    assert Matrix.load(file(stream.getvalue(), "a.mtx")).tolist() == a.tolist()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (BANNER + "array real general\n0 3\n", np.zeros((0, 3))),
        (BANNER + "coordinate real general\n1 2 0\n", [[0, 0]]),
        (BANNER + "array real general\n1 2\n1.5D+02\n-inf", [[150, -np.inf]]),
        (BANNER + "coordinate pattern symmetric\r\n\r\n2 2 1\r\n2\t1\r\n", [[0, 1], [1, 0]]),
        (BANNER + "coordinate real general\n1 1 2\n1 1 2\n% and\n1 1 3\n", [[5]]),
        ("%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 5\n", [[0, 5], [0, 0]]),
        ("\n %%matrixmarket Matrix Array Real General\n1 1\n7\n", [[7]]),
    ],
)
def test_forms(file, content, expected):
    np.testing.assert_array_equal(Matrix.load(file(content, "a.txt")), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("array real symmetric\n2 300\n1\n2\n3\n", "line 2: a symmetric matrix cannot be 2 x 300"),
        ("array real symmetric\n2 2\n1\n2\n", "calls for 3 entries, but there are 2.*cut off"),
        ("array real general\n1 1\n1\n2\n", "calls for 1 entries, but there are 2"),
        ("array real general\n3 1\n1\n\n1,5\n2\n", "line 5 must hold 1 number"),
        ("array real general\n1 1\n1e999\n", "line 3 .* too large"),
        ("array real general\n", "must give the numbers of rows and columns"),
        ("array integer general\n1 1\n1.5\n", "line 3 does not hold an integer"),
        ("array complex general\n1 1\n1 2\n", "not the banner of a real matrix"),
        ("coordinate real general\n2 2 2\n1 1 1\n2 2\n", "line 4 must hold 3 numbers"),
        ("coordinate real general\n2 2 1\n1 1 1 5\n", "line 3 must hold 3 numbers"),
        ("coordinate real general\n2 2 1\n0 1 1\n", "line 3 names no element of a 2 x 2"),
        ("coordinate real general\n2 2 1\n1.5 1 1\n", "line 3 names no element"),
        ("coordinate real symmetric\n2 2 2\n1 2 1\n2 1 1\n", "line 3 has its mirror image"),
        ("coordinate real skew-symmetric\n2 2 1\n1 1 1\n", "line 3 is not 0"),
    ],
)
def test_faults(file, content, message):
    with pytest.raises(ValueError, match=message):
        Matrix.load(file(BANNER + content, "a.mtx"))


def test_triplets_with_no_banner_are_not_the_matrix(file):
    with pytest.raises(ValueError, match="not the banner"):
        Matrix.load(file("2 2 1\n1 2 5\n", "a.mtx"))
