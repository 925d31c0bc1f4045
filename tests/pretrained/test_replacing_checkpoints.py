"""`save_pretrained` into a folder that is not empty: the whole checkpoint, or nothing."""

import json
import os
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import pytest
from checkpoints import layout_of, seeded_file
from safetensors.numpy import load_file

import transformer
from transformer import SentenceEncoder, TextClassifier, TextGenerator

PUBLISHED = Path(__file__).parents[1] / "migrations" / "published"
TEXTS = ["good film", "bad film", "the cat", "the dog ran"]
QUICK = {"seed": 0, "epochs": 2, "lr": 0.01, "verbose": False}
pytestmark = pytest.mark.filterwarnings("ignore:transformers has no head")


@pytest.fixture
def copied(tmp_path):
    return lambda name: shutil.copytree(PUBLISHED / f"tiny-{name}", tmp_path / name)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def tuned(folder, labels, **options):
    return TextClassifier.from_pretrained(folder, **QUICK | options).fit(TEXTS, labels)


def answers(task):
    return task.classes_.tolist(), task.predict_proba(TEXTS).round(4).tolist()


@pytest.mark.parametrize("poolings", [("first", "first"), ("mean", "first"), ("first", "mean")])
def test_at_every_moment_the_folder_is_the_old_the_new_or_refused(tmp_path, poolings):
    """A copy that is taken after a call into the system is what a kill then would leave."""
    old, new = (
        tuned(PUBLISHED / "tiny-bert", labels, seed=seed, pooling=poolings[seed])
        for seed, labels in enumerate([[*"aabb"], [*"yxyx"]])
    )
    old.save_pretrained(out := tmp_path / "out")
    states = []

    def watch(frame, event, function):
        is_system = event == "c_return" and function.__module__ in (os.name, "io", "_io")
        if is_system and (now := contents(out)) not in states:
            shutil.copytree(out, tmp_path / str(len(states)))
            states.append(now)

    sys.setprofile(watch)
    try:
        new.save_pretrained(out)
    finally:
        sys.setprofile(None)
    seen, whole = set(), [answers(old), answers(new)]
    for number in range(len(states)):
        left = tmp_path / str(number)
        try:
            found = answers(TextClassifier.from_pretrained(left))
        except FileNotFoundError:
            found = None
        assert found in (None, *whole)
        seen.add(found and whole.index(found))
    assert seen == {0, None, 1}
    for number in range(len(states)):
        new.save_pretrained(left := tmp_path / str(number))  # which also clears the draft away
        assert contents(left).keys() == contents(out).keys()


def test_a_tuned_model_goes_back_to_its_own_folder(copied, tmp_path):
    folder = copied("mpnet")  # a sentence model, with Dense modules
    (folder / "special_tokens_map.json").write_text("{}")
    (folder / "README.md").write_text("ours")
    task = tuned(folder, [*"aabb"], pooling="first")
    task.save_pretrained(folder)
    task.save_pretrained(tmp_path / "fresh")
    assert contents(folder) == contents(tmp_path / "fresh") | {"README.md": b"ours"}
    assert answers(TextClassifier.from_pretrained(folder)) == answers(task)


def test_older_shards_and_settings_go(publish, copied, tmp_path):
    folder, _ = publish("BertModel", saving={"max_shard_size": "20KB"})
    (folder / "added_tokens.json").write_text(json.dumps({"cat": 7}))
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "tool_use.jinja").write_text("another's")
    task = TextGenerator.from_pretrained(PUBLISHED / "tiny-gpt2")
    task.save_pretrained(folder)
    task.save_pretrained(tmp_path / "fresh")
    assert contents(folder) == contents(tmp_path / "fresh")


def test_further_chat_templates_are_kept_and_used(copied, tmp_path):
    folder = copied("llama")
    (folder / "additional_chat_templates").mkdir()
    (folder / (name := "additional_chat_templates/tool_use.jinja")).write_text(
        text := "{{ raise_exception('for tools') }}"
    )
    TextGenerator.from_pretrained(folder).save(tmp_path / "file")
    for out in (tmp_path / "out", folder):
        transformer.load(tmp_path / "file").save_pretrained(out)
        assert (out / name).read_text() == text
    task = TextGenerator.from_pretrained(folder)
    task.chat("the cat", max_new_tokens=1)
    with pytest.raises(ValueError, match="for tools"):
        task.chat("the cat", max_new_tokens=1, template_options={"tools": [{"name": "f"}]})


@pytest.mark.parametrize("pooling", ["first", "mean"])
@pytest.mark.parametrize(
    "labels",
    [[10, 2, 10, 2], [True, False] * 2, [["a"], ["a", "b"], [], ["b"]], np.eye(4, 3, dtype=int)],
    ids=["numbers", "flags", "lists", "indicator"],
)
def test_a_classifier_comes_back_whole(tmp_path, labels, pooling):
    task = tuned(PUBLISHED / "tiny-bert", labels, pooling=pooling)
    task.save_pretrained(tmp_path / "a")
    TextClassifier.from_pretrained(tmp_path / "a").save_pretrained(tmp_path / "b")
    again = TextClassifier.from_pretrained(tmp_path / "b")
    assert answers(again) == answers(task)
    assert repr(again.predict(TEXTS)) == repr(task.predict(TEXTS))


def test_labels_that_were_renamed_outrank_their_old_types(tmp_path, edit_json):
    tuned(PUBLISHED / "tiny-bert", [0, 1, 0, 1], pooling="first").save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", id2label={0: "no", 1: "yes"})
    assert TextClassifier.from_pretrained(tmp_path).classes_.tolist() == ["no", "yes"]


@pytest.mark.posix
@pytest.mark.parametrize("precision", ["bfloat16", "int8", "int4"])
def test_rounded_weights_never_replace_their_originals(copied, tmp_path, monkeypatch, precision):
    before = contents(folder := copied("llama"))
    loaded = TextGenerator.from_pretrained(folder, precision=precision)
    loaded.save(tmp_path / "file")
    packed = TextGenerator.from_pretrained(folder)
    packed.model.pack(precision)
    (tmp_path / "link").symlink_to(folder)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    for task in (loaded, transformer.load(tmp_path / "file"), packed):
        for spelling in (folder, ".", "../llama/", "~/llama", tmp_path / "link"):
            with pytest.raises(FileExistsError, match="more digits than this model"):
                task.save_pretrained(spelling)
        task.save_pretrained(tmp_path / "out")  # again and again
    assert contents(folder) == before


def test_weights_that_are_no_finer_may_be_replaced(copied, tmp_path):
    path = (folder := copied("llama")) / "model.safetensors"
    shapes = layout_of(folder)[path.name]
    path.write_bytes(seeded_file({name: ["BF16", *each[1:]] for name, each in shapes.items()}))
    TextGenerator.from_pretrained(folder, precision="bfloat16").save_pretrained(folder)
    TextGenerator.from_pretrained(folder, precision="int8").save_pretrained(out := tmp_path / "out")
    with pytest.raises(FileExistsError, match="more digits"):
        TextGenerator.from_pretrained(out, precision="int4").save_pretrained(out)
    TextGenerator.from_pretrained(folder).save_pretrained(out)
    ours, theirs = (load_file(each / "model.safetensors") for each in (out, folder))
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", '{"database": "orders"}'),
        ("config.json", '{"model_type": "bert", "learning_rate": 0.1}'),
        ("config.json", '{"model_type": "vit", "architectures": ["ViTModel"]}'),
        ("config.json", "[1]"),
        ("config.json", "// a comment"),
        ("modules.json", '["app"]'),
        ("tokenizer.json", '{"word_index": {}}'),
        ("adapter_config.json", "{}"),
        ("model.safetensors", None),
    ],
)
def test_a_strangers_file_is_left_alone(tmp_path, name, content):
    task = SentenceEncoder.from_pretrained(PUBLISHED / "tiny-bert")
    task.save(tmp_path / name) if content is None else (tmp_path / name).write_text(content)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=r"holds an? .* left alone"):
        task.save_pretrained(tmp_path)
    assert contents(tmp_path) == before


def test_so_is_the_hubs_cache(tmp_path):
    snapshot = tmp_path / "models--some--model" / "snapshots" / ("a" * 40)
    shutil.copytree(PUBLISHED / "tiny-bert", snapshot)
    with pytest.raises(FileExistsError, match="the hub's cache"):
        tuned(snapshot, [*"aabb"]).save_pretrained(snapshot)


def test_a_patched_model_is_refused(tmp_path):
    task = SentenceEncoder.from_pretrained(PUBLISHED / "tiny-bert")
    task.model.blocks[0].forward = lambda x, **options: x
    with pytest.raises(ValueError, match=r"EncoderBlock\.forward"):
        task.save_pretrained(tmp_path / "out")


@pytest.mark.posix
def test_files_keep_their_modes_and_a_read_only_one_is_refused(copied):
    task = tuned(folder := copied("bert"), [*"aabb"])
    (folder / "model.safetensors").chmod(0o600)
    (folder / "config.json").chmod(0o640)
    task.save_pretrained(folder)
    modes = [(folder / name).stat().st_mode for name in ("model.safetensors", "config.json")]
    assert list(map(stat.S_IMODE, modes)) == [0o600, 0o640]
    (folder / "tokenizer.json").chmod(0o444)
    before = contents(folder)
    with pytest.raises(PermissionError, match="read-only"):
        tuned(folder, [*"xyxy"]).save_pretrained(folder)
    assert contents(folder) == before
