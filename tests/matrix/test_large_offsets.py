"""Rows that lie over 2 ** 31 elements apart, in a sparse file of which only they are touched."""

import tempfile

import numpy as np
import pytest
from numpy_oracle import assert_same

import fwmatrix
from fwmatrix import Matrix, concatenate, nn

WIDTH = 2**31 + 40
pytestmark = pytest.mark.posix  # for sparse files


@pytest.fixture
def huge():
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, "float32", "w+", shape=(3, WIDTH))


def test_indexing(huge):
    A = Matrix.from_numpy(huge)
    assert (A.shape, A.size, len(A[0])) == ((3, WIDTH), 3 * WIDTH, WIDTH)
    A[2, WIDTH - 1] = 7.0
    A[1, 2**31 : 2**31 + 2] = [5, 6]
    assert (huge[2, -1], huge[1, 2**31 + 1]) == (7, 6)
    assert A.T[-1, -1] == A.reshape(-1)[3 * WIDTH - 1] == A[::-1, ::-1][0, 0] == 7
    assert A[1, :: 2**31].tolist() == [0, 5]
    assert A.take([WIDTH + 2**31, -1]).tolist() == [5, 7]
    assert memoryview(A).nbytes == 12 * WIDTH


@pytest.mark.parametrize("step", [1, -1])
def test_arithmetic(huge, step):
    a = np.random.default_rng(0).integers(-9, 9, (3, 70)).astype("f")
    A = Matrix.from_numpy(huge)[::step, -70:]
    A[...] = a
    assert_same(A + A, a + a)
    assert_same(A * A.T, a @ a.T)
    assert_same(A.T * A, a.T @ a)
    assert_same(A[:, 0] * A, a[:, 0] @ a)
    assert_same(A * A[0], a @ a[0])
    assert_same(A.T.copy(), a.T)
    assert_same(fwmatrix.concatenate([A, A]), np.concatenate([a, a]))
    for axis in (None, 0, 1):
        assert_same(A.sum(axis), a.sum(axis))
        assert_same(A.max(axis), a.max(axis))
        np.testing.assert_array_equal(A.argmin(axis), a.argmin(axis), strict=True)
    A += A[::-1]
    np.testing.assert_array_equal(huge[::step, -70:], a + a[::-1])


@pytest.mark.parametrize(
    "call",
    [
        Matrix.svd,
        Matrix.qr,
        Matrix.trace,
        Matrix.tolist,
        concatenate,
        nn.mean_pool,
    ],
)
def test_empty_and_huge_is_refused_at_once(call):
    empty = Matrix.zeros(2**31, 0, 4)
    with pytest.raises(ValueError, match="empty"):
        call(empty)
    assert empty.argmax(2).shape == (2**31, 0)
    assert concatenate([empty, empty], axis=2).shape == (2**31, 0, 8)
