import math
import pickle
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import transformer
from transformer import TextGenerator
from transformer.commands import main
from transformer.text.detokenizer import Detokenizer
from transformer.text.stops import Stops
from transformer.text.subwords import SubwordTokenizer

LINE = "Un año, 二人, three 🦉 owls; and then the end.\n"
TEXT = LINE * 30


def small(**options):
    defaults = {"d_model": 32, "num_layers": 1, "max_seq_len": 16, "seed": 0, "verbose": False}
    return TextGenerator(**defaults | options)


# So few subwords that the owl stays in bytes.
@pytest.fixture(scope="module", params=[{}, {"tokens": "subwords", "vocab_size": 262}], ids=str)
def generator(request):
    return small(lr=0.01, **request.param).fit(TEXT)


def test_it_writes_on_past_its_context_in_whole_characters(generator):
    pieces = list(generator.stream("Un a", 150, temperature=0))
    written = "".join(pieces)
    assert len(written) > 2 * len(LINE)
    assert TEXT.startswith("Un a" + written)
    assert len(pieces) > 50
    for count in range(1, 30):
        assert written.startswith(generator.generate("Un a", count, temperature=0))


def test_an_empty_prompt_an_unseen_one_and_a_long_one(generator):
    assert generator.generate("", 8, temperature=0).startswith("Un a")
    assert generator.generate("Ωζ", 20, seed=0)
    assert generator.generate(LINE + "Un año,", 3, temperature=0).startswith(" ")  # by max_seq_len


def test_a_prompt_longer_than_the_window_is_refused():
    generator = small(max_seq_len=None).fit(TEXT, epochs=1)
    with pytest.raises(ValueError, match=r"has 129 tokens.* holds 128.*max_seq_len=128"):
        generator.generate(TEXT[:129])
    assert generator.set_params(max_seq_len=128).generate(TEXT[:129], 1)


@pytest.mark.parametrize(
    ("options", "lora"),
    [({}, None), ({"precision": "int8"}, None), ({}, 8), ({"tokens": "subwords"}, None)],
)
def test_a_warm_start_learns_new_characters(options, lora, tmp_path):
    generator = small(lr=0.015, **options).fit("one two three\n" * 30, epochs=10)
    generator.fit("price: 42 USD 二€\n" * 30, warm_start=True, epochs=25, lora=lora)
    generator.save(tmp_path / "model")
    for each in (generator, transformer.load(tmp_path / "model")):
        assert each.generate("price:", temperature=0, stop="\n") == " 42 USD 二€"


def test_new_characters_change_nothing_that_it_knew():
    generator = small().fit("one two three\n" * 30, epochs=10)
    before = generator.generate(["", "one t"], 20, temperature=0)
    generator.set_params(lr=1e-9).fit("\tAZé" * 9, warm_start=True, epochs=1)
    assert generator.generate(["", "one t"], 20, temperature=0) == before


def test_a_last_space_begins_the_first_new_token():
    generator = small(tokens="subwords").fit("one two three " * 60, epochs=25)
    assert generator.generate("one ", 2, temperature=0) == "two three"
    found = generator.generate(["one ", "one", "one two "], 1, temperature=0)
    assert found == ["two", " two", "three"]


@given(st.lists(st.sampled_from([0, 1, 2 + 0x43, 2 + 0xC3, 2 + 0xA9, 2 + 0xFF, 999]), max_size=8))
@example([2 + 0x43, 2 + 0xFF, 1])
def test_stray_bytes_do_not_stop_a_stream(ids):
    tokenizer = SubwordTokenizer.of_characters("ab")
    text = Detokenizer(tokenizer)
    streamed, whole = "".join(map(text.take, ids)) + text.end(), tokenizer.decode(ids)
    assert re.sub("[^ab]", "", streamed) == re.sub("[^ab]", "", whole)
    assert streamed == whole or "\ufffd" in whole


def test_stop_strings(generator):
    assert (
        generator.generate("Un año, 二人,", temperature=0, stop=[" end", "owls; an"])
        == " three 🦉 "
    )
    assert generator.generate("Un", temperature=0, stop="\n") == LINE[2:-1]


@given(
    st.lists(st.text("ab", max_size=3)), st.lists(st.text("ab", min_size=1, max_size=4), max_size=3)
)
def test_stopping_does_not_depend_on_the_chunks(chunks, stops):
    text = expected = "".join(chunks)
    for end in range(len(text), 0, -1):
        if sizes := [len(stop) for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end - max(sizes)]
    reader = Stops(stops)
    passed = "".join(reader.take(chunk) for chunk in chunks if not reader.is_met)
    assert passed + reader.held == expected


def test_seeds(generator):
    texts = [generator.generate("Un", 60, temperature=5, top_k=10**6, seed=s) for s in (0, 0, 1)]
    assert texts[0] == texts[1] != texts[2]


def test_a_model_of_characters_writes_only_those_it_has_seen():
    generator = small().fit("abc", epochs=1)
    assert set(generator.generate("", 300, temperature=100, seed=0)) == set("abc")


def test_a_paused_stream_leaves_the_caller_free_to_train(generator):
    stream = generator.stream("Un")
    next(stream)
    assert generator.model.training


def test_loss(generator):
    ids = generator._value.tokenizer.encode(["Un año, z"])[0]
    probs = generator.model.predict([ids[:-1]])[0]
    nats = -sum(math.log(probs[t, token]) for t, token in enumerate(ids[1:]))
    assert generator.loss("Un año, z", per="token") == pytest.approx(
        nats / (len(ids) - 1), rel=1e-5
    )
    rest = len(generator._value.tokenizer.decode(ids[1:]))
    assert generator.loss("Un año, z") == pytest.approx(nats / rest, rel=1e-5)
    assert generator.loss(TEXT) < 0.3


def test_saving_and_pickling(generator, tmp_path):
    generator.save(tmp_path / "generator.safetensors")
    loaded = transformer.load(tmp_path / "generator.safetensors")
    for twin in (loaded, pickle.loads(pickle.dumps(generator))):
        assert twin.generate(temperature=3, seed=0) == generator.generate(temperature=3, seed=0)
        assert twin.history_ == generator.history_


def test_validation_keeps_the_best_weights_and_a_seed_fixes_them():
    first, second = (small().fit(TEXT, epochs=30, validation=LINE[::-1]) for _ in range(2))
    assert first.history_ == second.history_
    assert first.loss(LINE[::-1]) == pytest.approx(min(first.history_["val_loss"]), rel=1e-5)
    assert "val_loss" in small().fit(TEXT, epochs=1, validation=0.1).history_


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: small().fit(""), "too short"),
        (lambda _: small().fit(TEXT.encode()), "not a bytes; read a file first"),
        (lambda _: small().fit(TEXT, validation=2), "between 0 and 1"),
        (lambda _: small(tokens="words").fit(TEXT), "words"),
        (lambda _: small().generate(), "call fit or from_pretrained first"),
        (lambda g: g.stream(["Un"]), "one string"),
        (lambda g: g.stream(temperature=-1), "temperature"),
        (lambda g: g.stream(stop=""), "cannot be empty"),
        (lambda g: g.loss(TEXT, per="word"), "word"),
    ],
)
def test_bad_input(generator, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(generator)


def test_the_commands_on_a_file_with_a_byte_order_mark(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text("abcdefg " * 200, "utf-8-sig")
    assert main(["train", "generate", "text.txt", "-o", "model", "--epochs=15", "--seed=0"]) == 0
    assert main(["generate", "model", "--prompt=abc", "--temperature=0"]) == 0
    assert capsys.readouterr().out.startswith("abcdefg abcdefg")


def test_a_list_of_texts_is_learned_without_joining_them():
    generator = small().fit(["abcd", "wxyz"] * 4, epochs=150, validation=0.25)
    assert generator.generate(["a", "w"], 3, temperature=0) == ["bcd", "xyz"]
