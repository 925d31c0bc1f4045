"""SentenceEncoder.fit on pairs, and the prompts for queries and documents."""

import json

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import transformer
from fwmatrix import Matrix
from fwmatrix.testing import assert_close
from transformer import Linear, SentenceEncoder, Sequential
from transformer.commands import main
from transformer.models import long_texts
from transformer.models.similarity import MatchedPairs
from transformer.text.related import read_related
from transformer.training import Objective

PAIRS = [("cat", "good film"), ("dog", "the cat sat"), ("film", "bad dog"), ("ran", "the cafe")]
QUERIES, DOCUMENTS = map(list, zip(*PAIRS, strict=True))
QUICK = {"lr": 0.005, "dropout": 0.0, "normalize": True, "seed": 0, "verbose": False}


@pytest.fixture
def folder(publish, tmp_path):
    encoder = SentenceEncoder.from_pretrained(publish("BertModel")[0])
    encoder.model.projection = Sequential(Linear(24, 20, seed=0))
    encoder.save_pretrained(folder := tmp_path / "sentences")
    prompts = {"prompts": {"query": "good ", "document": "", "passage": "bad bad "}}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    return folder


def cosines(encoder, pairs=PAIRS):
    queries, documents = zip(*pairs, strict=True)
    return np.array(encoder.encode_query(queries) * encoder.encode_document(documents).T)


@pytest.mark.parametrize("lora", [None, 4])
def test_each_query_learns_to_find_its_document(folder, tmp_path, lora):
    encoder = SentenceEncoder.from_pretrained(folder, **QUICK)
    assert cosines(encoder).argmax(axis=1).tolist() != [0, 1, 2, 3]
    encoder.fit(iter(PAIRS), epochs=40, lora=lora, validation=PAIRS)
    assert cosines(encoder).argmax(axis=1).tolist() == [0, 1, 2, 3]
    assert encoder.history_["val_accuracy"][-1] == 1
    encoder.save(tmp_path / "file")
    encoder.save_pretrained(tmp_path / "out")
    for twin in transformer.load(tmp_path / "file"), encoder.from_pretrained(tmp_path / "out"):
        assert_close(cosines(twin), cosines(encoder), atol=1e-5)


def test_cosines_learn_their_scores(folder):
    scores = [0.9, 0.1, 0.5, 0.3]
    encoder = SentenceEncoder.from_pretrained(folder, **QUICK).fit(PAIRS, scores, epochs=60)
    assert_close(cosines(encoder).diagonal(), scores, atol=0.05)


def test_the_loss_takes_no_match_for_a_negative(folder):
    pairs = [*PAIRS, ("cat", "the " * 50 + "dog"), ("sat", "bad dog")]
    encoder = SentenceEncoder.from_pretrained(folder, **QUICK)
    scores = np.exp(20 * cosines(encoder, pairs).astype(float))
    scores[[0, 4, 2, 5], [4, 0, 5, 2]] = 0
    expected = np.mean([-np.log(scores.diagonal() / scores.sum(axis)) for axis in (0, 1)])
    assert encoder.fit(pairs, epochs=1).history_["loss"][0] == pytest.approx(expected, rel=1e-4)


def test_a_batch_that_is_read_twice_has_the_same_gradient(folder, monkeypatch):
    fitted = SentenceEncoder.from_pretrained(folder)._value
    x = [fitted.tokenizer.encode(pair, None) for pair in PAIRS]

    def gradients():
        fitted.model.zero_grad()
        numbers = [[i, i] for i in range(4)]
        MatchedPairs(fitted.model, 0, None)._add_gradients(x, numbers, Objective())
        return np.concatenate([np.ravel(p.grad) for p in fitted.model.parameters().values()])

    expected = gradients()
    monkeypatch.setattr(long_texts, "FEATURES_ON_TAPE", 10 * 24 * 2)
    assert_close(gradients(), expected, atol=1e-4 * abs(expected).max())


def test_a_checkpoint_is_of_one_job(folder, tmp_path):
    first = SentenceEncoder(pretrained=str(folder), epochs=2, **QUICK)
    second = clone(first).fit(PAIRS, checkpoint=tmp_path / "job")
    assert first.fit(PAIRS, checkpoint=tmp_path / "job").encode(QUERIES) == second.encode(QUERIES)
    with pytest.raises(ValueError, match="another job"):
        clone(first).fit(PAIRS, [1, 1, 0, 1], checkpoint=tmp_path / "job")


def test_plain_texts_train_nothing(folder):
    encoder = SentenceEncoder.from_pretrained(folder, **QUICK).fit(PAIRS, epochs=1)
    before = encoder.encode(QUERIES)
    make_pipeline(encoder, LogisticRegression()).fit(QUERIES, [0, 1, 0, 1])
    assert encoder.encode(QUERIES) == before


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([QUERIES], {"epochs": 2}, "needs pairs"),
        ([[("cat", "dog", "film")] * 2], {}, "pairs of strings"),
        ([PAIRS[:1]], {}, "at least two"),
        ([PAIRS, [1, 2, 3, 4]], {}, "from 0 to 1"),
        ([PAIRS, [1, 0]], {}, "has 4 rows"),
    ],
)
def test_what_cannot_be_learned_is_refused(folder, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        SentenceEncoder.from_pretrained(folder).fit(*arguments, **options)


def test_prompts_for_queries_and_documents(folder, tmp_path, capsys):
    encoder = SentenceEncoder.from_pretrained(folder, normalize=True)
    assert encoder.encode_query(["cat"]) == encoder.encode(["good cat"])
    assert encoder.encode_document(["cat"]) == encoder.encode(["bad bad cat"])
    assert encoder.encode_query(["cat"], prompt="") == encoder.encode(["cat"])
    (lines := tmp_path / "lines.txt").write_text("cat\n")
    for flags, query, text in [
        ([], "good dog", "bad bad cat"),
        (["--prompt=the ", "--document-prompt="], "the dog", "cat"),
    ]:
        assert main(["search", str(folder), str(lines), "dog", *flags]) == 0
        first, second = encoder.encode([query, text])
        assert capsys.readouterr().out == f"{float(first @ second):.3f}  line 1: cat\n"
    encoder.set_params(normalize=None)
    for flags, text in (
        ([], "bad bad cat"),
        (["--prompt-name=query"], "good cat"),
        (["--prompt="], "cat"),
    ):
        assert main(["embed", str(folder), str(lines), f"-o{tmp_path / 'v.npy'}", *flags]) == 0
        assert Matrix.load(tmp_path / "v.npy") == encoder.encode([text])


@pytest.mark.parametrize("scores", [None, [1, 0, 0.5, 1]])
def test_train_embed(folder, tmp_path, capsys, scores):
    rows = [
        ("query", "document", "score"),
        *zip(QUERIES, DOCUMENTS, scores or QUERIES, strict=True),
    ]
    table = tmp_path / "pairs.csv"
    table.write_text("".join(",".join(map(str, row[: 2 + bool(scores)])) + "\n" for row in rows))
    command = ["train", "embed", str(table), f"-o{tmp_path / 'file'}", "--seed=0", "--epochs=2"]
    assert main(command) == 1
    assert "--from" in capsys.readouterr().err
    assert main([*command, f"--from={folder}", "--lora=2"]) == 0
    expected = SentenceEncoder.from_pretrained(folder, seed=0).fit(PAIRS, scores, epochs=2, lora=2)
    assert transformer.load(tmp_path / "file").encode(QUERIES) == expected.encode(QUERIES)


@pytest.mark.parametrize(
    ("content", "options", "scores"),
    [
        ("id,answer,question\n7,It is red.,Which one?\n", {}, None),
        ("sentence1;sentence2;Score\nWhich one?;It is red.;0,5\n", {}, [0.5]),
        ("Which one?\tIt is red.\t1\n", {"score": 2}, [1]),
        ("Which one?\tIt is red.\t17\n", {"query": 0, "document": 1}, None),
        ("Which one?\tIt is red.\t0\n", {}, "whether a column scores"),
        ("query,passage,grade\nWhich one?,It is red.,0\n", {}, "whether a column scores"),
        ("query,passage,score\nWhich one?,It is red.,4\n", {}, "line 2 has the score '4'"),
    ],
)
def test_a_table_of_pairs(tmp_path, content, options, scores):
    (file := tmp_path / "pairs.csv").write_text(content)
    if isinstance(scores, str):
        with pytest.raises(ValueError, match=scores):
            read_related(file, **options)
    else:
        assert read_related(file, **options) == ([("Which one?", "It is red.")], scores)
