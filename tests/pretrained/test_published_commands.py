"""The `fwmatrix` command, and the narrow precisions, on published checkpoints."""

import io
import json

import pytest

import transformer
from fwmatrix import Matrix, nn
from transformer import CrossEncoder, SentenceEncoder, TextGenerator
from transformer.commands import main

LINES = ["the dog ran", "", "good film", "the cat sat"]


@pytest.fixture
def run(capsys, monkeypatch):
    def run(*arguments, typed=LINES):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\n".join(typed).encode())))
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    return run


def test_chat(publish, run):
    folder = publish("Qwen2ForCausalLM")[0]
    llm, talk = TextGenerator.from_pretrained(folder), [{"role": "system", "content": "good"}]
    for turn in "the cat", "a dog":
        talk.append({"role": "user", "content": turn})
        talk.append({"role": "assistant", "content": llm.chat(talk, 5)})
    command = "chat", folder, "--system=good", "--max-new-tokens=5"
    first, second = (f"{message['content']}\n" for message in talk[2::2])
    assert run(*command, "--prompt=the cat") == first
    assert run(*command, typed=["the cat", "", "a dog"]) == first + second


def test_embed_search_and_rerank(publish, run, tmp_path):
    encoder = SentenceEncoder.from_pretrained(publish("BertModel")[0])
    encoder.save(saved := tmp_path / "encoder")
    run("embed", saved, "-o", tmp_path / "vectors.npy")
    assert Matrix.load(tmp_path / "vectors.npy") == encoder.encode(LINES)
    assert run("search", saved, "-", "good film", "--top=1") == "1.000  line 3: good film\n"
    ranker = publish("RobertaForSequenceClassification", num_labels=1)[0]
    texts = list(filter(None, LINES))
    ranked = [texts[i] for i, _ in CrossEncoder.from_pretrained(ranker).rank("cat", texts)]
    found = run("search", saved, "-", "cat", "--rerank", ranker).splitlines()
    assert [line.partition(": ")[2] for line in found] == ranked
    assert 0 < float(run("predict", ranker, typed=["cat\tthe cat sat"])) < 1


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("BertModel", "vector"),
        ("BertForSequenceClassification", "label"),
        ("BertForTokenClassification", "entities"),
        ("GPT2LMHeadModel", "continuation"),
        ("T5ForConditionalGeneration", "translation"),
    ],
)
def test_predict_finds_the_task(publish, run, kind, key):
    options = ["--max-new-tokens=3"] * (key in ("continuation", "translation"))
    lines = run("predict", publish(kind)[0], "--json", *options).splitlines()
    assert [next(iter(json.loads(line))) for line in lines] == [key] * len(LINES)


@pytest.mark.parametrize("precision", nn.PRECISIONS[1:])
@pytest.mark.parametrize("kind", ["LlamaForCausalLM", "GPT2LMHeadModel"])
def test_a_precision_is_the_same_whether_read_packed_or_saved(publish, tmp_path, kind, precision):
    folder, ids = publish(kind)[0], [[3, 9, 4, 7]]
    llm = TextGenerator.from_pretrained(folder, precision=precision)
    llm.save(tmp_path / "llm")
    loaded, exact = transformer.load(tmp_path / "llm"), TextGenerator.from_pretrained(folder).model
    assert loaded.model.blocks[0].attention.qkv.weight.stored.precision == precision
    assert loaded.model.projection.weight.stored.precision == precision.replace("4", "8")
    logits = llm.model.logits(ids)
    assert 0 < (logits - exact.logits(ids))[0].norm() < 0.5 * logits[0].norm()
    assert logits == loaded.model.logits(ids) == exact.pack(precision).logits(ids)
