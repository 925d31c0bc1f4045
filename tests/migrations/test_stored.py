"""What users stored with a release opens, gives the outputs that it gave, and resumes."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import released
from kinds import JOBS, PICKLED, SAVED, first_move, history_of, watching_steps

import transformer
from fwmatrix.testing import assert_close

HERE = Path(__file__).resolve().parent
RELEASES = sorted(index.parent for index in HERE.glob("*/outputs.json"))
ATOL = 1e-5  # instruction sets round differently


def records(pattern, folders=RELEASES):
    paths = [path for folder in folders for path in sorted(folder.glob(pattern))]
    assert paths, f"no record is like {pattern}"
    return pytest.mark.parametrize("path", paths, ids=lambda p: p.relative_to(HERE).as_posix())


def recorded(path):
    release, *name = path.relative_to(HERE).parts
    if release == released.FOLDER.name:
        return json.loads(path.with_suffix(".json").read_text())
    return json.loads((HERE / release / "outputs.json").read_text("utf-8"))["/".join(name)]


def near(expected):
    """Plain data that equals any of the same shape whose floats are close to its own."""
    if isinstance(expected, dict):
        return {key: near(value) for key, value in expected.items()}
    if isinstance(expected, list):
        return list(map(near, expected))
    return pytest.approx(expected, abs=ATOL) if isinstance(expected, float) else expected


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """A record must open without the published checkpoint that it began as."""
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
def test_no_record_is_lost(folder):
    files = {path.relative_to(folder).as_posix() for path in folder.rglob("*.*")}
    assert files == {"outputs.json", *json.loads((folder / "outputs.json").read_text("utf-8"))}


@records("*.safetensors")
def test_a_saved_file_gives_what_it_gave(path):
    assert SAVED[path.stem].outputs(transformer.load(path)) == near(recorded(path))


@records("pickles/*.pickle")
def test_a_pickle_gives_what_it_gave(path):
    assert PICKLED[path.stem].outputs(pickle.loads(path.read_bytes())) == near(recorded(path))


@records("unfinished/*.safetensors")
def test_an_unfinished_checkpoint_opens_as_the_model_so_far(path):
    assert JOBS[path.stem].outputs(transformer.load(path)) == near(recorded(path)["loaded"])


@records("unfinished/*.safetensors")
def test_an_unfinished_checkpoint_resumes(path, tmp_path):
    then = recorded(path)
    shutil.copytree(HERE / "published", tmp_path, dirs_exist_ok=True)
    with watching_steps() as steps:
        fitted = JOBS[path.stem].fit(checkpoint=shutil.copy(path, tmp_path))
    history = history_of(fitted)

    assert [step.number for step in steps] == list(range(then["steps_done"], then["steps"]))
    assert {step.optimizer for step in steps} == {then["optimizer"]}
    assert steps[0].weights == pytest.approx(then["squared_weights"], rel=1e-5)
    earlier = {name: values[: then["epochs_done"]] for name, values in history.items()}
    assert earlier == then["history_done"]
    assert len(history["loss"]) == then["epochs"]
    assert getattr(fitted, "best_epoch", None) == then["best_epoch"]
    # The order of the batches and the dropout may be others, so allow a share of the whole fall.
    first, *_, last = then["final_loss"]
    assert history["loss"][-1] == pytest.approx(last, abs=0.25 * (first - last))


@records("unfinished/*.safetensors")
def test_an_unfinished_checkpoint_resumes_with_its_optimizer(path, tmp_path):
    shutil.copytree(HERE / "published", tmp_path, dirs_exist_ok=True)
    moved = first_move(JOBS[path.stem], shutil.copy(path, tmp_path))
    assert moved == pytest.approx(recorded(path)["first_move"], rel=1e-3)


@records("*.safetensors", [released.FOLDER])
def test_a_saved_file_of_the_first_release_gives_what_it_gave(path):
    assert_close(released.OUTPUTS[path.stem](transformer.load(path)), recorded(path), atol=ATOL)


@records("pickles/*.pickle", [released.FOLDER])
def test_a_pickle_of_the_first_release_gives_what_it_gave(path):
    restored = pickle.loads(path.read_bytes())
    assert_close(released.OUTPUTS[path.stem](restored), recorded(path), atol=ATOL)


@records("job.safetensors", [released.FOLDER])
def test_a_finished_job_of_the_first_release_is_not_run_again(path, tmp_path):
    with watching_steps() as steps:
        model = released.job(shutil.copy(path, tmp_path))
    assert steps == []
    expected = transformer.load(path).embedding.weight.value
    assert model.embedding.weight.value.tolist() == expected.tolist()


@records("jobs/*.safetensors", [released.FOLDER])
def test_a_tasks_finished_job_of_the_first_release_is_not_run_again(path, tmp_path):
    with watching_steps() as steps:
        task = released.JOBS[path.stem](shutil.copy(path, tmp_path))
    assert steps == []
    assert task.history_["loss"] == recorded(path)


@pytest.mark.parametrize("name", ["classifier", "language_model", "transformer_seq2seq"])
def test_a_loaded_model_gets_its_dropout_from_its_seed(name):
    twice = [transformer.load(released.FOLDER / f"{name}.safetensors") for _ in range(2)]
    blocks = [(getattr(each, "blocks", None) or each.decoder)[0] for each in twice]
    assert blocks[0].dropout2.generator.state == blocks[1].dropout2.generator.state
