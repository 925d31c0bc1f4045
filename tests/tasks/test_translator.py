import copy
import pickle
import re
from dataclasses import replace
from itertools import product

import pytest
import sacrebleu

import transformer
from transformer import Translator
from transformer.commands import main
from transformer.text.sentences import joined_sentences, split_sentences

NAMES = {"Tom": "Tomás", "Ann": "Ana", "John": "Juan", "Mary": "María"}
PLACES = {"at home": "en casa", "in Spain": "en España", "at sea": "en el mar"}
PAIRS = {
    english.format(name, place): spanish.format(NAMES[name], PLACES[place])
    for (english, spanish), name, place in product(
        [("{} is {}.", "{} está {}."), ("Is {} {}?", "¿Está {} {}?")], NAMES, PLACES
    )
}
SOURCES, TARGETS = list(PAIRS), list(PAIRS.values())


def small(architecture="transformer", **options):
    defaults = {"d_model": 48, "num_layers": 1, "max_seq_len": 40, "seed": 0, "verbose": False}
    return Translator(architecture, **defaults | options)


@pytest.fixture(scope="module", params=["transformer", "lstm"])
def translator(request):
    return small(request.param).fit(SOURCES, TARGETS)


@pytest.mark.parametrize("beam_size", [1, 4])
def test_it_keeps_case_accents_and_punctuation(translator, beam_size):
    assert translator.translate(iter(SOURCES), beam_size=beam_size) == TARGETS


def test_empty_and_untidy_sources(translator):
    texts = ["", " Tom  is\tat home.\n", " \n"]
    assert translator.translate(texts) == ["", "Tomás está en casa.", ""]
    assert translator.translate([""]) == [""]
    assert translator.translate([]) == []


def test_unseen_characters_reach_the_model_whole(translator):
    text, tokenizer = "Tom 在 🏠 <s> \0.", translator._value.tokenizer
    assert tokenizer.decode(tokenizer.encode([text])[0]).strip() == text
    assert translator.translate([text])[0]
    assert tokenizer.encode(["Mari\u0301a"]) == tokenizer.encode(["María"])


def test_a_long_source_is_refused_not_shortened(translator):
    with pytest.raises(ValueError, match=r"row 1 .* a sentence of over 40 subwords"):
        translator.translate(["Tom", "Tom " * 41])


def test_a_translation_that_does_not_end_is_an_error_that_holds_the_others():
    translator = small("lstm").fit(SOURCES, TARGETS, epochs=1)
    translator.model.projection.bias.value[-1] = -1e9  # the end token
    with pytest.raises(ValueError, match=r"1 of the 3 translations did not end.*row 1") as caught:
        translator.translate(["", "Tom", "102"])
    assert type(caught.value) is transformer.UnfinishedTranslationError
    assert pickle.loads(pickle.dumps(caught.value)).translations == ["", None, "102"]
    short, long = (translator.translate(["Tom"], max_new_tokens=n)[0] for n in (3, 100))
    assert 0 < len(short) < len(long)
    assert translator.score(SOURCES[:2], TARGETS[:2]) < 50
    assert translator.attention_weights("Tom")[0] == ["Tom"]


@pytest.mark.parametrize("beam_size", [1, 4])
def test_a_translation_of_unusual_length_goes_on_to_its_end(translator, beam_size):
    hurried = copy.copy(translator)
    hurried._fitted = replace(translator._value, length_ratio=0, length_slack=2)
    assert hurried.translate(SOURCES, beam_size=beam_size) == TARGETS


def test_score_is_sacrebleus(translator):
    references = [text.replace("casa", "CASA").replace("el mar", "la mar") for text in TARGETS]
    expected = sacrebleu.corpus_bleu(TARGETS, [references]).score
    assert translator.score(SOURCES, references) == expected < 90
    shouted = [text.upper().replace("?", "!") for text in TARGETS]
    assert translator.score(SOURCES, shouted, words_only=True) == pytest.approx(100)


def test_attention_by_words(translator, tmp_path):
    read, written, weights = translator.attention_weights("Is Maryann in Spain?")
    assert read == ["Is", "Maryann", "in", "Spain", "?"]
    assert "".join(written) == translator.translate(["Is Maryann in Spain?"])[0].replace(" ", "")
    assert weights.shape == (len(written), 5)
    assert weights.sum(axis=1).allclose(1)
    figure = translator.plot_attention("Is Maryann in Spain?", tmp_path / "attention.png")
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == read
    assert (tmp_path / "attention.png").exists()


def test_saving_and_pickling(translator, tmp_path):
    translator.save(tmp_path / "translator.safetensors")
    texts = [*SOURCES, "Spain is Tom"]
    for twin in (
        transformer.load(tmp_path / "translator.safetensors"),
        pickle.loads(pickle.dumps(translator)),
    ):
        assert twin.translate(texts) == translator.translate(texts)
        assert twin.get_params() == translator.get_params()
        assert twin.history_ == translator.history_


@pytest.mark.parametrize("architecture", ["transformer", "lstm"])
def test_the_same_seed_gives_the_same_model(architecture, set_threads):
    def weights(seed, threads):
        set_threads(threads)
        model = small(architecture, seed=seed).fit(SOURCES, TARGETS, epochs=3).model
        return [parameter.value for parameter in model.parameters().values()]

    assert weights(0, 1) == weights(0, 2) != weights(1, 2)


def test_a_budget_that_is_already_spent_still_gives_a_model():
    translator = small().fit(SOURCES, TARGETS, minutes=1e-7, validation=0.25)
    assert len(translator.history_["val_loss"]) == 1


def test_the_best_weights_are_kept():
    wrong = SOURCES, ["el el el el"] * len(SOURCES)
    translator = small().fit(SOURCES, TARGETS, epochs=40, validation=wrong)
    history = translator.history_
    found = translator.model.evaluate(*translator._value.examples(wrong, None))
    assert found["loss"] == pytest.approx(history["val_loss"][history.best_epoch], rel=1e-5)
    assert found["accuracy"] == max(history["val_accuracy"])


def test_long_pairs_are_learned_whole():
    sources = ["ab " * 300 + end for end in ("cat", "dog")]
    translator = Translator(d_model=16, num_layers=1, seed=0, verbose=False)
    translator.fit(sources, ["gato", "perro"], epochs=100)
    assert translator.translate(sources) == ["gato", "perro"]
    with pytest.raises(ValueError, match=r"begins 'ab ab.* has 5000 subwords.* takes 4096"):
        translator.fit(["ab " * 5000, "a"], ["c", "d"], warm_start=False)


def test_only_max_seq_len_leaves_a_pair_out():
    translator = small().fit([*SOURCES, "Tom " * 50], [*TARGETS, "Tomás"], epochs=1)
    assert len(translator._value.examples((["Tom", "Tom " * 50], ["a", "b"]), 40)[0]) == 1


def test_one_trained_on_paragraphs_takes_a_longer_text_by_sentences():
    pairs = {"Yes.": "Sí.", "No.": "Nunca.", "Yes. No.": "Quizá."}
    translator = small().fit(list(pairs), list(pairs.values()), epochs=100)
    found = translator.translate(["Yes. No.", "Yes. " * 50 + "No."])
    assert found == ["Quizá.", "Sí. " * 50 + "Nunca."]


def test_a_warm_start_learns_new_characters_and_new_kinds_of_text():
    translator = small().fit(["one", "two"], ["uno", "dos"], epochs=20)
    translator.fit(["42", "A. B? C"], ["cuarenta € 四", "abc"], warm_start=True, epochs=100)
    assert translator.translate(["42", "A. B? C"]) == ["cuarenta € 四", "abc"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: small().fit(["a", "b"], ["c"]), "2 sources but 1 targets, so row 1"),
        (lambda: small().fit(["a", " "], ["c", "d"]), "row 1 of the sources"),
        (lambda: small().fit(["a", "b"], ["", "d"]), "row 0 of the targets"),
        (lambda: small().fit(["a", float("nan")], ["c", "d"]), "row 1"),
        (lambda: small().fit("ab", "cd"), "single string"),
        (lambda: small().fit([], []), "no sources"),
        (lambda: small().fit(["a\ud800"], ["b"]), "surrogates"),
        (lambda: small().fit(["a"], ["b"], minutes=0), "minutes"),
        (lambda: small().fit(["a"], ["b"], validation=(["a"], [])), "validation targets"),
        (lambda: small("gru").fit(["a"], ["b"]), "architecture"),
        (lambda: small(vocab_size=10).fit(["a"], ["b"]), "at least 256"),
        (lambda: small(max_seq_len=1).fit(["a b"], ["b"]), "every pair is longer"),
        (lambda: small().translate(["a"]), "call fit or from_pretrained first"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_the_specifications_sample(run_sample, tmp_path):
    run = run_sample("translate.py")
    assert "1,264,401 parameters" in run.stdout, run.stderr
    first, last = map(float, re.search(r"loss: (\S+) at first, (\S+) at", run.stdout).groups())
    assert first == 2.83
    assert round(last, 3) <= 0.007
    assert re.findall(r"-> (.*)", run.stdout) == [
        "hola",
        "cómo estás",
        "estoy aprendiendo traducción automática",
        "cuál es tu nombre",
        "me encanta programar",
    ]
    assert (tmp_path / "translation_loss.png").exists()


def test_the_training_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pairs.tsv").write_text(
        "".join(f"{a}\t{b}\tCC\n" for a, b in PAIRS.items()), "utf-8"
    )
    command = ["train", "translate", "--held-out=0.01", "--seed=0", "-o", "model"]
    assert main([*command, "missing.tsv"]) == 1
    assert capsys.readouterr().err.startswith("error:")
    assert main([*command, "pairs.tsv", "--epochs", "60"]) == 0
    assert "Tom is at home. -> Tomás está en casa." in capsys.readouterr().out
    assert isinstance(transformer.load("model"), Translator)


def test_several_sentences_and_nothing_to_translate(translator):
    texts = [f"{SOURCES[0]} {SOURCES[-1]}", "-", "102", ""]
    assert translator.translate(texts) == [f"{TARGETS[0]} {TARGETS[-1]}", "-", "102", ""]


def test_one_trained_on_numbers_translates_them():
    assert small().fit(["1", "2"], ["one", "two"]).translate(["2"]) == ["two"]


@pytest.mark.parametrize(
    "sentences",
    [
        ["I am tired.", "Where is the hotel?"],
        ["Mr. J. Smith paid 3.50 in the U.S. Army, i.e. little!", "¿Y tú?", "So did I.", "Go"],
        ['He said "go."', "She went."],
    ],
)
def test_splitting_into_sentences(sentences):
    assert split_sentences(" ".join(sentences)) == sentences
    assert split_sentences("我累了。酒店在哪里？") == ["我累了。", "酒店在哪里？"]


@pytest.mark.parametrize("words_only", [False, True])
@pytest.mark.parametrize(
    ("right", "wrong"),
    [("我今天很累。", "我今天很好。"), ("ฉันเหนื่อยมาก", "ฉันสบายมาก"), ("मैं बहुत थका हूँ", "मैं बहुत थकी हूँ")],
)
def test_scores_in_any_script(right, wrong, words_only, monkeypatch):
    scorer = small()
    monkeypatch.setattr(scorer, "_translated", lambda texts, beam_size: (texts, set()))
    assert scorer.score([right], [right], words_only=words_only) == pytest.approx(100)
    assert 0 < scorer.score([wrong], [right], words_only=words_only) < 90


def test_sentences_are_joined_as_their_script_does():
    assert joined_sentences(["Hola.", "", "¿Qué tal?"]) == "Hola. ¿Qué tal?"
    assert joined_sentences(["我累了。", "旅馆在哪里？"]) == "我累了。旅馆在哪里？"
