"""A Matrix among PyTorch, pandas, SciPy, scikit-learn and matplotlib."""

import numpy as np
import pytest

from fwmatrix import Matrix
from fwmatrix.testing import LAYOUTS, assert_close, with_layout

VALUES = [[4.0, 1.0], [2.0, 3.0]]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture(params=["numpy", "torch"])
def from_dlpack(request):
    if np.lib.NumpyVersion(np.__version__) < "2.2.5":
        pytest.skip("an older NumPy lacks copy=, or makes what it imports read-only")
    return pytest.importorskip(request.param).from_dlpack


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layout", [layout for layout in LAYOUTS if layout != "reversed"])
def test_dlpack_shares_memory(from_dlpack, layout, dtype):
    A = with_layout(np.arange(24, dtype=dtype).reshape(2, 3, 4), layout)
    for options in ({}, {"copy": False}):
        shared = from_dlpack(A, **options)
        assert str(shared.dtype).endswith(dtype)
        shared[1, 2, 0] += 100
        A[0, 1, 3] -= 100
        assert shared.tolist() == A.tolist()
    assert not np.shares_memory(np.asarray(from_dlpack(A, copy=True)), A)


def test_dlpack_keeps_the_memory_alive(from_dlpack):
    kept = from_dlpack(Matrix.ones(8, 8)[1:])
    later = [Matrix.zeros(8, 8) for _ in range(20)]
    assert kept.sum() == 56
    assert not any(np.shares_memory(np.asarray(kept), A) for A in later)


@pytest.mark.parametrize("key", [np.s_[::-1], np.s_[:, ::-1], np.s_[0, ::-1]], ids=str)
def test_dlpack_copies_a_reversed_view(from_dlpack, key):
    A = Matrix(VALUES)[key]
    assert from_dlpack(A).tolist() == A.tolist()
    assert from_dlpack(A[:1]).tolist() == A[:1].tolist()
    assert tuple(from_dlpack(A[:0]).shape) == A[:0].shape
    with pytest.raises(BufferError, match="reversed"):
        from_dlpack(A, copy=False)


def test_dlpack_never_lets_read_only_memory_be_written(from_dlpack, tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    A = Matrix.from_numpy(np.load(tmp_path / "a.npy", mmap_mode="r"))
    copy = from_dlpack(A)
    copy += 1
    assert (A + 1).tolist() == copy.tolist()
    with pytest.raises(BufferError, match="read-only"):
        from_dlpack(A, copy=False)


def test_a_consumer_of_the_first_dlpack(torch):
    A = Matrix(VALUES)
    assert A.__dlpack_device__() == (1, 0)  # the CPU
    assert torch.from_dlpack(A.__dlpack__()).data_ptr() == np.asarray(A).ctypes.data


def test_from_a_tensor(torch):
    for dtype, ours in [("float32", "f"), ("float64", "d"), ("float16", "d"), ("int64", "d")]:
        tensor = torch.tensor(VALUES, dtype=getattr(torch, dtype))
        A = Matrix(tensor.T)
        tensor += 1
        assert (A.T.tolist(), A.dtype.char) == (VALUES, ours)
    with pytest.raises(RuntimeError, match="detach"):
        Matrix(torch.ones(2, requires_grad=True))
    with pytest.raises(TypeError, match="BFloat16"):
        Matrix(torch.ones(2, dtype=torch.bfloat16))


def test_a_tensor_on_either_side_follows_matrixs_rules(torch):
    A = Matrix(VALUES)
    assert torch.eye(2) * A == A * torch.eye(2) == A
    assert torch.as_tensor(A).tolist() == VALUES


def test_from_a_data_frame(pd):
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5], "c": [True, False]}, index=[7, 3])
    for each in (frame, frame.convert_dtypes(), frame.astype("category")):
        assert Matrix(each).tolist() == [[1, 0.5, 1], [2, 1.5, 0]]
        assert Matrix(each["b"]).tolist() == [0.5, 1.5]
    A = Matrix(frame.astype("float32"))
    assert A.dtype == "float32"
    A += 1  # a copy, though pandas hands out read-only arrays
    assert pd.DataFrame(A).to_numpy().tolist() == A.tolist()


def test_what_is_not_a_number_in_a_data_frame_is_located(pd):
    frame = pd.DataFrame({"a": [1, None], "b": [0.5, 1.5]})
    assert np.isnan(Matrix(frame)[1, 0])
    with pytest.raises(TypeError, match=r"<NA> at \[1, 0\]"):
        Matrix(frame.convert_dtypes())
    with pytest.raises(TypeError, match=r"'x' at \[0, 2\]"):
        Matrix(frame.assign(c=["x", "y"]))
    with pytest.raises(TypeError, match=r"Timestamp.* at \[0, 2\]"):
        Matrix(frame.assign(c=pd.Timestamp("2020-01-01")))


def test_pandas_on_the_left_is_never_element_wise(pd):
    frame, v = pd.DataFrame(VALUES), Matrix([1, 10])
    assert (frame * v).tolist() == [14, 32]
    assert (frame * Matrix.identity(2)).tolist() == VALUES
    with pytest.raises(TypeError, match="two vectors"):
        frame[0] * v


def test_scipy():
    linalg, sparse = pytest.importorskip("scipy.linalg"), pytest.importorskip("scipy.sparse")
    A, a = Matrix(VALUES), np.array(VALUES)
    assert_close(linalg.solve(A, Matrix([6, 8])), [1, 2])
    assert_close(linalg.expm(A.T), linalg.expm(a.T))
    assert sparse.csr_array(A).toarray().tolist() == VALUES
    with pytest.raises(TypeError, match=r"csr_array with \.toarray\(\)"):
        Matrix(sparse.csr_array(a))


def test_scikit_learn():
    pytest.importorskip("sklearn")
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import cross_val_score, train_test_split
    from sklearn.preprocessing import StandardScaler

    X = Matrix.normal(20, 2, seed=0)
    y = X * Matrix([2, -3]) + 1
    x = np.array(X)
    assert_close(LinearRegression().fit(X, y).predict(X), y)
    assert_close(StandardScaler().fit_transform(X), StandardScaler().fit_transform(x))
    assert_close(cross_val_score(LinearRegression(), X, y, cv=2), [1, 1])
    ours, theirs = (train_test_split(data, random_state=0) for data in (X, x))
    assert [Matrix(part) for part in ours] == theirs
    assert x == X


def test_matplotlib():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    axes, A = figure.subplots(), Matrix(VALUES)
    assert axes.imshow(A.T).get_array().tolist() == A.T.tolist()
    assert axes.plot(A[:, 0], A[:, 1])[0].get_xydata().tolist() == VALUES
    assert [line.get_ydata().tolist() for line in axes.plot(A)] == A.T.tolist()
    assert axes.scatter(A[:, 0], A[:, 1]).get_offsets().tolist() == VALUES
    assert axes.hist(A[0], bins=2)[0].tolist() == [1, 1]


def test_masks_of_other_libraries_are_no_factors(pd, torch):
    A = Matrix(VALUES)
    for mask in (pd.DataFrame(VALUES) > 2, torch.tensor(VALUES) > 2):
        with pytest.raises(TypeError, match="hadamard"):
            A * mask
        assert A.hadamard(mask).tolist() == [[4, 0], [0, 3]]


def test_equality_and_ufuncs_beside_pandas(pd):
    frame, A = pd.DataFrame(VALUES), Matrix(VALUES)
    assert np.mean(frame[0] == Matrix([4, 0])) == np.mean(Matrix([4, 0]) == frame[0]) == 0.5
    assert frame[A[:, 0] == 2].to_numpy().tolist() == [[2, 3]]
    assert np.maximum(A.T, frame).to_numpy().tolist() == [[4, 2], [2, 3]]


def test_a_masked_array_on_the_left_is_never_element_wise():
    A, a = Matrix(VALUES), np.array(VALUES)
    assert (np.ma.array(a) * A).tolist() == (a @ a).tolist()
    with pytest.raises(ValueError, match="masked"):
        np.ma.array(a, mask=a > 3) * A


def test_scipys_ufuncs_and_solvers():
    special, optimize = pytest.importorskip("scipy.special"), pytest.importorskip("scipy.optimize")
    A = Matrix(VALUES)
    assert_close(special.erf(A), A.erf())
    assert_close(optimize.least_squares(lambda x: A @ x - [6, 8], [0, 0]).x, [1, 2], rtol=1e-6)
