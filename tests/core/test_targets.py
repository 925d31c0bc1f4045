"""Saving a model replaces nothing but a saved model."""

import shutil
from pathlib import Path

import pytest

import fwmatrix
import transformer
from fwmatrix import Matrix
from transformer.layers import Linear


def test_a_file_of_data_is_kept(tmp_path):
    (data := tmp_path / "data.csv").write_text("12345678{,1\n")
    for save in Linear(2, 2).save_weights, lambda path: fwmatrix.save_matrices(path, {}):
        with pytest.raises(ValueError, match=r"data\.csv.*would be lost"):
            save(data)
    assert data.read_text() == "12345678{,1\n"


def test_the_weights_of_another_program_are_kept(tmp_path):
    fwmatrix.save_matrices(path := tmp_path / "model.safetensors", {"w": Matrix([1.0])})
    with pytest.raises(ValueError, match="not a model that fwmatrix saved"):
        Linear(2, 2).save_weights(path)
    assert list(fwmatrix.load_matrices(path)) == ["w"]


def test_a_model_of_the_first_release_is_replaced(tmp_path):
    old = Path(__file__).parents[1] / "migrations/2bec9c3/transformer.safetensors"
    Linear(2, 2).save_weights(path := shutil.copy(old, tmp_path))
    assert isinstance(transformer.load(path), Linear)


@pytest.mark.parametrize(("name", "named"), [("model.GGUF", "not as GGUF"), ("model/", "folder")])
def test_a_name_that_promises_something_else(tmp_path, name, named):
    with pytest.raises((ValueError, OSError), match=named):
        Linear(2, 2).save_weights(f"{tmp_path}/{name}")
    assert not list(tmp_path.iterdir())


def test_load_names_a_gguf_file(tmp_path):
    (tmp_path / "model").write_bytes(b"GGUF\3\0\0\0" + bytes(100))
    with pytest.raises(ValueError, match="is a GGUF file"):
        transformer.load(tmp_path / "model")
