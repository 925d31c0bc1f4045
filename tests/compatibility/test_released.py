import json
import pickle
import shutil

import pytest
from released import HERE, JOBS, KINDS, PICKLED, job, public_api, seeded

import transformer
from fwmatrix.testing import assert_close
from transformer.core.checkpoint import FORMAT_VERSION

VERSIONS = [HERE / f"version{number}" for number in range(1, FORMAT_VERSION + 1)]


def test_public_names_and_signatures_are_as_recorded():
    recorded, present = set((HERE / "api.txt").read_text().splitlines()), set(public_api())
    assert sorted(recorded - present) == [], "programs that use these would break"
    assert sorted(present - recorded) == [], "if these are meant to be public, run released.py"


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", KINDS)
def test_a_saved_file_gives_what_it_gave(folder, name):
    loaded = transformer.load(folder / f"{name}.safetensors")
    expected = json.loads((folder / f"{name}.json").read_text())
    assert_close(KINDS[name][1](loaded), expected, atol=1e-5)  # instruction sets round differently


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_saved_job_is_still_taken_for_the_same_job(folder, tmp_path):
    path = shutil.copy(folder / "job.safetensors", tmp_path)
    expected = transformer.load(path).embedding.weight.value
    assert job(path).embedding.weight.value == expected


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", PICKLED)
def test_a_pickle_gives_what_it_gave(folder, name):
    path = folder / "pickles" / f"{name}.pickle"
    expected = json.loads(path.with_suffix(".json").read_text())
    assert_close(PICKLED[name][1](pickle.loads(path.read_bytes())), expected, atol=1e-5)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", JOBS)
def test_a_tasks_job_is_still_taken_for_the_same_job(folder, name, tmp_path):
    path = folder / "jobs" / f"{name}.safetensors"
    expected = json.loads(path.with_suffix(".json").read_text())
    assert JOBS[name](shutil.copy(path, tmp_path)).history_["loss"] == expected


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_seed_gives_what_it_gave(folder):
    assert_close(seeded(), json.loads((folder / "seeded.json").read_text()), atol=1e-12)


@pytest.mark.parametrize("name", ["classifier", "language_model", "transformer_seq2seq"])
def test_a_loaded_model_gets_its_dropout_from_its_seed(name):
    twice = [transformer.load(VERSIONS[0] / f"{name}.safetensors") for _ in range(2)]
    blocks = [(getattr(each, "blocks", None) or each.decoder)[0] for each in twice]
    assert blocks[0].dropout2.generator.state == blocks[1].dropout2.generator.state
