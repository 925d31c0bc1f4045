"""Nothing that holds a model tells where its checkpoint lay."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.base import clone

import transformer
from transformer import SentenceEncoder, TextClassifier, TextGenerator

TEXTS, LABELS = ["good film", "bad film", "the cat", "the dog"], [0, 1, 0, 1]
QUICK = {"seed": 0, "epochs": 1, "verbose": False}


@pytest.fixture
def folder(publish, edit_json, tmp_path):
    folder = publish("BertModel")[0].rename(tmp_path / "alice")
    edit_json(folder / "config.json", _name_or_path="/home/alice/base")
    files = {"special_tokens_map_file": "/home/alice/map.json", "cache_dir": "C:\\alice"}
    edit_json(folder / "tokenizer_config.json", name_or_path="alice/run", **files)
    return folder


@pytest.mark.parametrize("is_tuned", [False, True])
@pytest.mark.parametrize("is_relative", [False, True])
def test_no_record_holds_a_path(folder, tmp_path, monkeypatch, is_relative, is_tuned):
    monkeypatch.chdir(tmp_path)
    (out := tmp_path / "out").mkdir()
    name = "alice" if is_relative else folder
    task = TextClassifier.from_pretrained(name, cache_dir=folder / "cache", **QUICK)
    if is_tuned:
        task.fit(TEXTS, LABELS, checkpoint=out / "job")
    task.save(out / "task")
    task.model.save(out / "model")
    task.save_pretrained(out / "folder")
    (out / "pickle").write_bytes(pickle.dumps(task))
    assert [p.name for p in out.rglob("*") if p.is_file() and b"alice" in p.read_bytes()] == []
    for twin in (
        task,
        copy.copy(task),
        copy.deepcopy(task),
        pickle.loads(pickle.dumps(clone(task))),
    ):
        assert twin.pretrained == str(name)


def test_a_fit_that_needs_the_base_asks_for_it(folder, tmp_path):
    task = TextClassifier.from_pretrained(folder, **QUICK).fit(TEXTS, LABELS)
    task.save(tmp_path / "file")
    for again in (transformer.load(tmp_path / "file"), pickle.loads(pickle.dumps(task))):
        with pytest.raises(ValueError, match=r"set_params\(pretrained=folder\)"):
            again.fit(TEXTS, LABELS, warm_start=False)
        again.fit(TEXTS, LABELS, warm_start=True)
        again.set_params(pretrained=folder).fit(TEXTS, LABELS, warm_start=False)
        assert np.array_equal(again.predict_proba(TEXTS), task.predict_proba(TEXTS))


def test_so_does_an_option_that_goes_back_to_the_checkpoints(folder):
    encoder = pickle.loads(pickle.dumps(SentenceEncoder.from_pretrained(folder, pooling="max")))
    with pytest.raises(ValueError, match="pretrained="):
        encoder.set_params(pooling=None)
    encoder.set_params(pooling=None, pretrained=folder)
    assert encoder.encode(TEXTS) == SentenceEncoder.from_pretrained(folder).encode(TEXTS)


def test_a_token_that_looks_like_a_setting_is_kept(publish, edit_json, tmp_path):
    folder, _ = publish("Qwen2ForCausalLM", tie_word_embeddings=True, vocab_size=320)
    edit_json(folder / "tokenizer_config.json", without=["added_tokens_decoder"])
    edit_json(folder / "added_tokens.json", read_file=319)
    TextGenerator.from_pretrained(folder).save_pretrained(tmp_path / "out")
    for name in ("added_tokens.json", "tokenizer.json"):
        assert "read_file" in (tmp_path / "out" / name).read_text("utf-8")
