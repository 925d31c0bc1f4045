"""An adapter gives the model that was tuned, or is refused. None of this needs peft."""

import copy
import json
import pickle
import shutil

import pytest

import fwmatrix
import transformer
from fwmatrix import Matrix, asmatrix
from fwmatrix.testing import assert_close
from transformer import LanguageModel, SentenceEncoder, TextClassifier, TextGenerator
from transformer.commands.cli import main

TEXTS = ["the cat sat", "a dog ran", "good film", "bad film, bad"]
FAST = {"lr": 0.03, "epochs": 2, "seed": 0, "verbose": False}
CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
QUERY = "base_model.model.model.layers.0.self_attn.q_proj"
ENDLESS = r"(.|.|.)*\d\d"


@pytest.fixture
def base(publish):
    return publish("LlamaForCausalLM", tie_word_embeddings=True, head_dim=8)[0]


@pytest.fixture
def llm(base):
    return TextGenerator.from_pretrained(base, **FAST).fit(TEXTS, lora=2)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "adapter"


def assert_same_weights(task, other):
    ours, theirs = task.model.parameters(), other.model.parameters()
    assert list(ours) == list(theirs)
    for name in ours:
        assert_close(asmatrix(ours[name].stored), asmatrix(theirs[name].stored), atol=1e-6)


def reopened(task, folder, **options):
    task.save_adapter(folder, **options)
    return type(task).from_pretrained(folder, **FAST)


def options_in(folder):
    return json.loads((folder / CONFIG).read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_ranks_add_up_over_warm_starts_files_and_folders(llm, base, out, tmp_path):
    assert_same_weights(reopened(llm, out), llm)
    assert not (out / "model.safetensors").exists() and options_in(out)["r"] == 2
    llm.fit(TEXTS[:2], lora=1, warm_start=True).save(path := tmp_path / "llm.safetensors")
    llm = transformer.load(path).fit(TEXTS[2:], lora=3, warm_start=True)
    assert_same_weights(again := reopened(llm, out, base=base), llm)
    assert_same_weights(reopened(again.fit(TEXTS, lora=1), out), again)  # into its own folder
    assert options_in(out)["r"] == 7 and options_in(out)["base_model_name_or_path"] == str(base)


def test_a_fit_that_starts_afresh_has_only_its_own_updates(llm, out):
    assert_same_weights(reopened(llm.fit(TEXTS, lora=3, warm_start=False), out), llm)
    assert options_in(out)["r"] == 3


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda task: pickle.loads(pickle.dumps(task))])
def test_a_copy_keeps_it(llm, base, out, copied):
    for parameter in llm.model.parameters().values():
        _ = parameter.value  # which unpacks it, and changes nothing
    assert_same_weights(reopened(copied(llm), out, base=base), llm)


def test_an_interrupted_job_keeps_the_earlier_updates(llm, base, out, tmp_path, monkeypatch):
    predict, calls = LanguageModel._prediction, iter(range(1))

    def interrupted(model, x, y):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return predict(model, x, y)

    job = {"lora": 1, "warm_start": True, "checkpoint": tmp_path / "job"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LanguageModel, "_prediction", interrupted)
        llm.fit(TEXTS, **job)
    assert_same_weights(reopened(llm, out), llm)
    assert_same_weights(reopened(transformer.load(tmp_path / "job"), out, base=base), llm)
    resumed = TextGenerator.from_pretrained(base, **FAST).fit(TEXTS, **job)
    assert_same_weights(reopened(resumed, out), resumed)
    assert options_in(out)["r"] == 3


@pytest.mark.parametrize("precision", ["bfloat16", "int8", "int4"])
def test_rounding_leaves_the_adapter_of_the_floats(llm, base, out, tmp_path, precision):
    llm.save_adapter(out)
    llm.save(path := tmp_path / "llm.safetensors")
    rounded = TextGenerator.from_pretrained(base, precision=precision, **FAST).fit(TEXTS, lora=2)
    opened = TextGenerator.from_pretrained(out, precision=precision)
    assert opened.model.blocks[0].attention.qkv.weight.stored.precision == precision
    rounded.save(other := tmp_path / "rounded.safetensors")
    for task in opened, transformer.load(other), transformer.load(path, precision=precision):
        assert_same_weights(reopened(task, out, base=base), llm)
    with pytest.raises(ValueError, match="warm start on rounded weights"):
        rounded.fit(TEXTS, lora=2, warm_start=True).save_adapter(out)


def nudge(llm):
    llm.model.embedding.weight.value[3, 3] += 1e-6


@pytest.mark.parametrize(
    "change",
    [
        nudge,
        lambda llm: llm.model.blocks.pop(),
        lambda llm: llm.model.pack("int8"),
        lambda llm: llm.fit(TEXTS, warm_start=True),
        lambda llm: llm.fit(TEXTS, warm_start=False).fit(TEXTS, lora=2, warm_start=True),
        lambda llm: (nudge(llm), llm.fit(TEXTS, lora=2, warm_start=True)),
        lambda llm: (nudge(llm), llm.set_params(precision="int8")),
    ],
)
def test_any_other_change_to_the_weights_is_refused(llm, out, tmp_path, change):
    change(llm)
    llm.save(path := tmp_path / "llm.safetensors")
    for task in llm, transformer.load(path):
        with pytest.raises(ValueError, match="not its base plus an adapter"):
            task.save_adapter(out)
    assert not out.exists()


@pytest.mark.parametrize("change", [nudge, lambda llm: llm.model.blocks.pop()])
def test_so_is_one_before_the_fit(base, out, change):
    llm = TextGenerator.from_pretrained(base, **FAST)
    with pytest.raises(ValueError, match="not its base plus an adapter"):
        llm.save_adapter(out)
    change(llm)
    with pytest.raises(ValueError, match="is not the base that this adapter was trained on"):
        llm.fit(TEXTS, lora=2).save_adapter(out)


def test_a_base_that_has_been_replaced_is_refused(llm, base, out):
    llm.save_adapter(out)
    llm.save_pretrained(base)
    for step in llm.save_adapter, TextGenerator.from_pretrained:
        with pytest.raises(ValueError, match="is not the base that this adapter was trained on"):
            step(out)


def test_a_path_is_written_only_as_the_bases_name(llm, base, out, tmp_path):
    def holding_path(folder):
        return [name for name, data in contents(folder).items() if tmp_path.name.encode() in data]

    opened, others = reopened(llm, out), tmp_path / "others"
    assert holding_path(out) == [CONFIG]
    opened.save_pretrained(others)
    opened.save(path := others / "llm.safetensors")
    (others / "pickle").write_bytes(pickle.dumps(opened))
    assert holding_path(others) == []
    for task in transformer.load(path), llm.set_params(pretrained=None):
        with pytest.raises(ValueError, match=r"names no base.*base_model_name_or_path"):
            reopened(task, out)
        assert holding_path(out) == []
    llm.save_adapter(out, base=base)
    shutil.rmtree(base)
    with pytest.raises(FileNotFoundError, match=r"base is missing.*base_model_name_or_path"):
        TextGenerator.from_pretrained(out)


def test_only_an_older_adapter_is_replaced(llm, base, out):
    llm.save_adapter(out)
    (out / "README.md").write_text("mine")
    (out / "special_tokens_map.json").write_text('{"eos_token": "a"}')
    llm.save_adapter(out)
    assert (out / "README.md").exists() and not (out / "special_tokens_map.json").exists()
    (out / CONFIG).write_text('{"port": 80}')
    for folder, cause in (base, "holds a config.json or a model"), (out, f"holds a {CONFIG}"):
        before = contents(folder)
        with pytest.raises(FileExistsError, match=cause):
            llm.save_adapter(folder)
        assert contents(folder) == before


def test_a_failed_save_leaves_the_older_adapter(llm, out, monkeypatch):
    llm.save_adapter(out)
    before = contents(out)
    monkeypatch.setattr(fwmatrix, "save_matrices", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        llm.fit(TEXTS, lora=1, warm_start=True).save_adapter(out)
    assert contents(out) == before


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("peft_type", "IA3"),
        ("task_type", "QUESTION_ANS"),
        ("init_lora_weights", "pissa"),
        ("lora_bias", True),
        ("layer_replication", [[0, 2], [1, 2]]),
        ("alora_invocation_tokens", [5]),
        ("trainable_token_indices", [0]),
        ("target_parameters", ["mlp.experts.down_proj"]),
        ("a_later_setting", 1),
        ("layers_to_transform", 0),
        ("target_modules", ".*q_proj"),
        ("target_modules", "("),
        ("exclude_modules", ["q_proj"]),
        ("rank_pattern", [4]),
        ("lora_alpha", "16"),
    ],
)
def test_a_setting_that_is_not_honoured_is_named(llm, out, edit_json, name, value):
    llm.save_adapter(out)
    ends = [module.rpartition(".")[2] for module in options_in(out)["target_modules"]]
    edit_json(out / CONFIG, **{"target_modules": ends} | {name: value})
    with pytest.raises(ValueError, match=name):
        TextGenerator.from_pretrained(out)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("target_modules", ENDLESS, "matched within"),
        ("exclude_modules", ENDLESS, "matched within"),
        ("layers_pattern", ENDLESS, "matched within"),
        ("rank_pattern", {ENDLESS: 4}, "matched within"),
        ("alpha_pattern", {ENDLESS: 4}, "matched within"),
        ("target_modules", "a{1000000000}", "repeats written out"),
        ("target_modules", "((a{1000}){1000}){1000}", "repeats written out"),
        ("target_modules", "(" * 40 + "a" + ")+" * 40, "repeats written out"),
        ("rank_pattern", {f"{i}a{{999}}": 4 for i in range(999)}, "repeats written out"),
        ("target_modules", "(?x)a{1 000 000 000}", "flag x"),
        ("target_modules", "(" * 5000 + ")" * 5000, "a regular expression is"),
        ("target_modules", "(?R)", "no recursion"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_pattern_that_runs_on_is_refused(llm, out, edit_json, monkeypatch, name, value, cause):
    monkeypatch.setattr("transformer.pretrained.patterns.MOST_SECONDS", 0.2)
    llm.save_adapter(out)
    usual = {"target_modules": ".*", "layers_to_transform": [0, 1]}
    edit_json(out / CONFIG, **usual | {name: value})
    with pytest.raises(ValueError, match=f"{name} = .*{cause}"):
        TextGenerator.from_pretrained(out)


def test_a_pattern_may_look_ahead_and_count(llm, out, edit_json):
    llm.save_adapter(out)
    edit_json(out / CONFIG, target_modules=r"^(?!.*vision)\bmodel\.layers\.[\d]{1,}(\.\w+)+")
    assert TextGenerator.from_pretrained(out).loss("the cat") == pytest.approx(llm.loss("the cat"))


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("base_model.model.model.embed_tokens.lora_embedding_A", (2, 9), "lora_embedding_A, which"),
        ("base_model.model.model.embed_tokens.weight", (9, 32), "embed_tokens.weight, which"),
        ("base_model.model.lm_head.lora_A.weight", (2, 32), "lm_head.lora_A.weight, which"),
        (f"{QUERY}.lora_A.weight", (3, 32), r"has shape \(3, 32\), not \(2, 32\)"),
        (f"{QUERY}.lora_B.weight", None, "has no .*lora_B"),
        (f"{QUERY}.lora_A.weight", None, "lora_B.weight, which"),
    ],
)
def test_so_is_a_tensor(llm, out, name, shape, cause):
    llm.save_adapter(out)
    tensors = dict(fwmatrix.load_matrices(out / WEIGHTS)) | {name: shape and Matrix.zeros(*shape)}
    fwmatrix.save_matrices(out / WEIGHTS, {k: v for k, v in tensors.items() if v is not None})
    with pytest.raises(ValueError, match=cause):
        TextGenerator.from_pretrained(out)


def test_pickled_weights_are_never_read(llm, out):
    llm.save_adapter(out)
    (out / WEIGHTS).rename(out / "adapter_model.bin")
    with pytest.raises(FileNotFoundError, match="Pickled weights"):
        TextGenerator.from_pretrained(out)


@pytest.mark.filterwarnings("ignore:transformers has no head")
@pytest.mark.parametrize("pooling", ["first", "mean", None])
@pytest.mark.parametrize("labels", [[7, 3, 7, 5], [["a"], ["a", "b"], [], ["b"]]])
def test_a_classifier_keeps_its_head_and_labels(publish, out, pooling, labels):
    classifier = TextClassifier.from_pretrained(publish("BertModel")[0], pooling=pooling, **FAST)
    classifier.fit(TEXTS, labels, lora=2).set_params(freeze_encoder=True)
    opened = reopened(classifier.fit(TEXTS, labels, warm_start=True), out)  # only the head changed
    assert opened.classes_.tolist() == classifier.classes_.tolist()
    assert_close(opened.predict_proba(TEXTS), classifier.predict_proba(TEXTS), atol=1e-5)


def test_a_classifier_of_names_has_one_too(publish, out, tmp_path):
    SentenceEncoder.from_pretrained(publish("BertModel")[0]).save_pretrained(
        base := tmp_path / "base"
    )
    classifier = TextClassifier.from_pretrained(base, labels=["cat", "film"], **FAST)
    classifier.fit(TEXTS, ["cat", "cat", "film", "film"], lora=2)
    with pytest.warns(UserWarning, match="transformers has no head"):
        opened = reopened(classifier, out)
    assert_close(opened.predict_proba(TEXTS), classifier.predict_proba(TEXTS), atol=1e-5)


def test_the_command(base, out, tmp_path, capsys):
    def run(*arguments):
        return main(list(map(str, arguments))), capsys.readouterr()

    (text := tmp_path / "text.txt").write_text(" ".join(TEXTS))
    path, whole = tmp_path / "llm.safetensors", tmp_path / "whole"
    run("train", "generate", text, "--from", base, "--lora", 2, "--epochs", 2, "-o", path)
    assert run("export", path, "-o", out, "--adapter", "--base", base)[0] == 0
    assert run("export", out, "-o", whole)[0] == 0 and not (whole / CONFIG).exists()
    for folder in out, whole:
        assert_same_weights(TextGenerator.from_pretrained(folder), transformer.load(path))
    LanguageModel(1, 8, 2, 11, 6).save(bare := tmp_path / "bare.safetensors")
    for arguments, cause in [
        ((whole, "-o", out, "--adapter"), "not its base plus an adapter"),
        ((path, "-o", out, "--base", base), "needs --adapter"),
        ((path, "-o", out), "holds an adapter"),
        ((bare, "-o", out), "is a LanguageModel"),
        ((path, "-o", tmp_path / "llm.gguf"), "writes a folder"),
        ((whole, "-o", whole), "also an input"),
    ]:
        status, printed = run("export", *arguments)
        assert status == 1 and cause in printed.err
