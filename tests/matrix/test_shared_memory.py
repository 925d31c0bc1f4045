import copy
import ctypes
import hashlib
import io
import pickle
import weakref
from collections import deque

import numpy as np
import pytest
from hypothesis import given
from numpy_oracle import ANY_FLOAT, any_matrix, assert_same

from fwmatrix import Matrix
from fwmatrix.testing import LAYOUTS, with_layout


@pytest.mark.parametrize("n", [3, 130])  # within one vector; over tiles and threads
@pytest.mark.parametrize(
    "statement",
    [
        "A += B.T",
        "A -= B",
        "A -= B[0]",
        "A += B[:, :1]",
        "A += B[::-1, ::-1]",
        "A[1:] += B[:-1]",
        "A @= B",
        "A @= B.T",
        "A[1:] = B[:-1]",
        "A[:-1] = B[1:]",
        "A[:, 1:] = B[:, :-1]",
        "A[...] = B.T",
        "A[::-1] = B",
        "A[1] = B[:, 0]",
    ],
)
def test_overlap_acts_as_if_the_right_side_were_copied(statement, n):
    start = np.random.default_rng(0).integers(-9, 9, (n, n)).astype("d")
    expected = start.copy()
    exec(statement, {"A": expected, "B": start})
    for alias in (lambda A: A, np.asarray):
        A = Matrix(start)
        exec(statement, {"A": A, "B": alias(A)})
        assert_same(A, expected)


def test_overlap_between_dtypes():
    wide = np.zeros(64)
    narrow = wide.view("f")[:64]
    narrow[:] = range(64)
    Matrix.from_numpy(wide)[:] = Matrix.from_numpy(narrow)
    assert wide.tolist() == list(range(64))


@pytest.mark.parametrize(
    "export",
    [
        np.asarray,
        memoryview,
        np.from_dlpack,
        lambda A: A.T.T,
        lambda A: A.reshape(-1).reshape(8, 8),
        lambda A: np.asarray(A[:])[:],
        lambda A: Matrix.from_numpy(np.asarray(A)),
    ],
)
def test_an_export_outlives_its_matrix(export):
    A = Matrix.ones(8, 8)
    kept = export(A + A)
    later = [A * 5 for _ in range(50)]
    assert kept.tolist() == [[2] * 8] * 8
    assert not any(np.shares_memory(kept, result) for result in later)


def test_a_shared_array_lives_exactly_as_long_as_its_views():
    array = np.arange(4.0)
    alive = weakref.ref(array)
    view = Matrix.from_numpy(array)[1:]
    del array
    assert alive() is not None
    assert view.tolist() == [1, 2, 3]
    del view
    assert alive() is None


def test_a_new_matrix_inherits_nothing_from_a_dead_one():
    source = Matrix([[1, 2], [3, 4]], "float32")
    views = [source.diagonal() for _ in range(5000)]  # read-only, and more than are kept as spares
    del views
    sums = [Matrix.ones(2) + i for i in range(5000)]
    for each in sums:
        each[1:] += 1
    assert [each.tolist() for each in sums] == [[i + 1, i + 2] for i in range(5000)]
    assert source.tolist() == [[1, 2], [3, 4]]


def test_round_trips_build_no_chain_of_owners():
    A = Matrix([1, 2])
    first = np.asarray(A)
    alive = weakref.ref(first)
    A = Matrix.from_numpy(first)
    del first
    assert alive() is None  # a long chain would overflow the stack when it is released
    assert A.tolist() == [1, 2]


@pytest.fixture(params=["flag", "bytes", "memory map", "broadcast", "repeated"])
def read_only(request, tmp_path):
    array = np.ones((2, 2))
    if request.param == "flag":
        array.flags.writeable = False
    elif request.param == "bytes":
        array = np.frombuffer(array.tobytes()).reshape(2, 2)
    elif request.param == "memory map":
        np.save(tmp_path / "a.npy", array)
        array = np.load(tmp_path / "a.npy", mmap_mode="r")
    elif request.param == "broadcast":
        array = np.broadcast_to(1.0, (2, 2))
    else:
        array = np.lib.stride_tricks.as_strided(array, strides=(0, 8))
    return Matrix.from_numpy(array)


def test_read_only_memory_can_be_read_and_copied(read_only):
    assert (read_only * read_only + read_only.T).tolist() == [[3, 3], [3, 3]]
    assert read_only.sum() == 4
    for duplicate in (read_only.copy(), Matrix(read_only), pickle.loads(pickle.dumps(read_only))):
        duplicate += 1
        assert duplicate.sum() == 8


def test_read_only_memory_cannot_be_written(read_only):
    writes = [
        "A[0, 0] = 5.0",
        "A[0] = 5",
        "A[[0]] = 5",
        "A.T[0][0] = 5.0",
        "A.reshape(1, 2, 2)[...] = 5",
    ]
    writes += ["A += 1", "A -= A", "A *= 2", "A *= A", "A /= 2", "A @= A", "A **= 2"]
    for statement in [*writes, "np.asarray(A)[0] = 5"]:
        with pytest.raises(ValueError, match="read-only"):
            exec(statement, {"A": read_only, "np": np})
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(bytes(32)).readinto(read_only)
    assert read_only == Matrix.ones(2, 2)


@given(any_matrix())
def test_the_buffer_describes_the_matrix(A):
    view = memoryview(A)
    assert view.obj is A
    assert (view.shape, view.format, view.readonly) == (A.shape, A.dtype.char, False)
    assert view.tobytes() == np.array(A.tolist(), A.dtype).tobytes()


def test_consumers_of_plain_bytes():
    a = np.arange(6.0).reshape(2, 3)
    A = Matrix.zeros(2, 3)
    io.BytesIO(a.tobytes()).readinto(A)
    assert_same(A, a)
    assert hashlib.sha256(A).digest() == hashlib.sha256(a).digest()
    with pytest.raises(BufferError, match="contiguous"):
        hashlib.sha256(A.T)


@pytest.mark.parametrize(
    ("flags", "accepted"),
    [
        pytest.param(0x08, ["contiguous"], id="ND"),
        pytest.param(0x18, LAYOUTS, id="STRIDES"),
        pytest.param(0x38, ["contiguous"], id="C_CONTIGUOUS"),
        pytest.param(0x58, ["transposed"], id="F_CONTIGUOUS"),
        pytest.param(0x98, ["contiguous", "transposed"], id="ANY_CONTIGUOUS"),
    ],
)
def test_a_request_for_an_order_is_met_or_refused(flags, accepted):
    buffer = (ctypes.c_void_p * 16)()  # room for a Py_buffer, which starts with the address
    for layout in LAYOUTS:
        A = with_layout(np.ones((2, 3)), layout)
        if layout in accepted:
            ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(A), buffer, flags)
            assert buffer[0] == np.asarray(A).ctypes.data
            ctypes.pythonapi.PyBuffer_Release(buffer)
        else:
            with pytest.raises(BufferError, match="contiguous"):
                ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(A), buffer, flags)


def test_numpy_copies_only_when_asked():
    A = Matrix([1, 2])
    assert np.shares_memory(np.asarray(A, copy=False), A.__array__())
    assert not np.shares_memory(np.array(A), A)
    assert not np.shares_memory(A.__array__(copy=True), A)
    assert A.__array__("float32").dtype == "float32"


@pytest.mark.parametrize(
    "call",
    [
        np.exp,
        np.sum,
        np.transpose,
        np.linalg.det,
        lambda x: np.mean(x, axis=0),
        lambda x: np.argmax(x, axis=1),
        lambda x: np.clip(a=x, a_min=2, a_max=3),
        lambda x: np.multiply(x, x),
        lambda x: np.reshape(x, (1, 1, 2, 2)),
        lambda x: np.block([[x, x], [x, np.eye(2)]]),
        lambda x: np.concatenate(deque([x, x])),
        lambda x: np.einsum("ij,jk", x, x),
    ],
)
def test_numpys_functions_give_numpys_results(call):
    a = np.array([[1.0, 2], [3, 4]])
    result, expected = call(Matrix(a)), call(a)
    assert type(result) is type(expected)
    np.testing.assert_array_equal(result, expected, strict=True)


@given(any_matrix(ANY_FLOAT))
def test_pickle_and_copy(A):
    protocols = range(pickle.HIGHEST_PROTOCOL + 1)
    copies = [pickle.loads(pickle.dumps(A, protocol)) for protocol in protocols]
    for duplicate in (*copies, copy.copy(A), copy.deepcopy(A)):
        assert_same(duplicate, np.asarray(A))
        assert not np.shares_memory(duplicate, A)


def test_one_matrix_under_two_names_stays_one():
    A = Matrix([1, 2])
    for first, second in (copy.deepcopy([A, A]), pickle.loads(pickle.dumps([A, A]))):
        assert first is second is not A
