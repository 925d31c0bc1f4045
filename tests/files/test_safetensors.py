import os
import pickle
import stat

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from fwmatrix import Matrix, load_matrices, open_matrices, save_matrices
from fwmatrix.testing import LAYOUTS, matrices, shapes, with_layout

TEXT = st.text('w.0 /"\\\n\0ñ😀')
OLD = {"w": Matrix([[1, 2], [3, 4]])}


@pytest.fixture
def path(tmp_path):
    save_matrices(tmp_path / "m.safetensors", OLD)
    return tmp_path / "m.safetensors"


@given(
    saved=st.dictionaries(TEXT, matrices(shapes(), elements=st.floats()), max_size=3),
    metadata=st.none() | st.dictionaries(TEXT, TEXT, max_size=2),
)
def test_a_round_trip_keeps_every_bit(tmp_path, saved, metadata):
    save_matrices(str(tmp_path / "m"), saved, metadata=metadata)
    loaded = load_matrices(str(tmp_path / "m"))
    assert loaded.metadata == (metadata or {})
    assert loaded.keys() == saved.keys()
    for name, A in saved.items():
        assert (loaded[name].shape, loaded[name].dtype) == (A.shape, A.dtype)
        assert bytes(loaded[name]) == bytes(A)


def test_views_are_saved_as_they_read(path):
    a = np.arange(6.0).reshape(2, 3)
    A = Matrix(a)
    views = {layout: with_layout(a, layout) for layout in LAYOUTS} | {"A": A, "T": A.T, "row": A[1]}
    save_matrices(path, views)
    assert load_matrices(path) == views
    assert safetensors.numpy.load_file(path)["T"].tolist() == a.T.tolist()


def test_what_is_loaded_is_writable_and_apart_from_the_file(path):
    loaded = load_matrices(path)
    loaded["w"] += 1
    assert load_matrices(path) == OLD
    path.write_bytes(b"")
    assert loaded["w"] == OLD["w"] + 1


@pytest.mark.posix
def test_file_modes(path):
    before = os.umask(0o027)
    try:
        save_matrices(path.with_name("new"), OLD)
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.with_name("new").stat().st_mode) == 0o640
    path.chmod(0o604)
    save_matrices(path, OLD)
    assert stat.S_IMODE(path.stat().st_mode) == 0o604


@pytest.mark.posix
def test_a_link_stays_a_link(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    save_matrices(link, {"v": Matrix([1])})
    assert link.is_symlink()
    assert list(load_matrices(path)) == ["v"]


def test_a_file_cut_off_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        cause = "empty" if length == 0 else "not a safetensors" if length < 9 else "cut off"
        with pytest.raises(ValueError, match=rf"m\.safetensors is {cause}"):
            load_matrices(path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda whole: whole + b"\0", "damaged"),
        (lambda whole: whole.replace(b"[2,2]", b"[2,3]"), "damaged"),
        (lambda whole: whole.replace(b"F64", b"F65"), "damaged"),
        (lambda whole: b"\xff" * 8 + whole[8:], "damaged"),
        (lambda _: pickle.dumps(OLD), "pickle"),
        (lambda _: b"PK\3\4" + bytes(40), "zip"),
        (lambda _: b"1,2,3\n4,5,6\n", "not a safetensors file"),
    ],
)
def test_other_damage_is_named(path, damage, cause):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=rf"m\.safetensors is .*{cause}"):
        load_matrices(path)


@pytest.mark.parametrize("array", [np.ones(2, "complex64"), np.ones(()), np.ones((1,) * 7)])
def test_a_tensor_that_no_matrix_can_hold_is_named(path, array):
    safetensors.numpy.save_file({"odd": array}, path)
    with pytest.raises(ValueError, match=r"'odd' in .* a Matrix is read from F16"):
        load_matrices(path)


def test_half_precision_becomes_float32(path):
    bits = np.arange(1 << 16, dtype="uint16").repeat(17)  # more than is read at once
    safetensors.numpy.save_file({"x": bits.view("float16")}, path)
    np.testing.assert_array_equal(load_matrices(path)["x"], bits.view("float16").astype("float32"))
    header = b'{"x":{"dtype":"BF16","shape":[3],"data_offsets":[0,6]}}'
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes.fromhex("803f49c0807f"))
    assert load_matrices(path)["x"].tolist() == [1, -3.140625, np.inf]


def test_an_open_file_reads_only_what_is_looked_up(path):
    safetensors.numpy.save_file({"odd": np.ones(2, "int64"), "w": np.eye(2)}, path)
    with open_matrices(path) as file:
        assert (list(file), "odd" in file) == (["odd", "w"], True)
        assert file["w"] == Matrix.identity(2)


def test_bad_paths_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        load_matrices(tmp_path / "missing")
    with pytest.raises(FileNotFoundError, match=r"missing[/\\]+m'"):
        save_matrices(tmp_path / "missing" / "m", OLD)
    with pytest.raises(PermissionError if os.name == "nt" else IsADirectoryError):
        load_matrices(tmp_path)
    with pytest.raises(OSError, match="not a regular file"):
        save_matrices(tmp_path, OLD)


@pytest.mark.parametrize(
    ("saved", "metadata", "error", "message"),
    [
        ({1: Matrix([1])}, None, ValueError, "1 cannot name"),
        ({"__metadata__": Matrix([1])}, None, ValueError, "cannot name"),
        ({"w": ["x"]}, None, TypeError, "real numbers"),
        (Matrix([1]), None, TypeError, "dict of names"),
        ({}, {"epoch": 3}, TypeError, "'epoch' to 3"),
    ],
)
def test_bad_arguments_leave_the_old_file(path, saved, metadata, error, message):
    with pytest.raises(error, match=message):
        save_matrices(path, saved, metadata)
    assert load_matrices(path) == OLD


def test_a_write_that_fails_midway_leaves_the_old_file_and_nothing_else(path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write .*m\.safetensors"):
            save_matrices(path, {"w": Matrix.ones(100, 100)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load_matrices(path) == OLD
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8", "int8", "bool"])
def test_integers_are_read_as_float64(tmp_path, dtype):
    path = tmp_path / "m.safetensors"
    safetensors.numpy.save_file({"ids": np.array([[0, 1]], dtype)}, path)
    ids = load_matrices(path)["ids"]
    assert (ids.tolist(), ids.dtype) == ([[0, 1]], "float64")
    safetensors.numpy.save_file({"ids": np.array([2**53 + 1])}, path)
    with pytest.raises(ValueError, match="would round"):
        load_matrices(path)
