"""Tokenizer, pad_sequences and the checks on texts."""

import json
import pickle
import unicodedata

import numpy as np
import pytest

from transformer.text import Tokenizer, pad_sequences
from transformer.text.inputs import as_texts

TEXTS = ["The cat sat on the mat.", "The dog ate my cat's homework; the dog!"]


def fitted(texts=TEXTS, **options):
    tokenizer = Tokenizer(**options)
    tokenizer.fit_on_texts(texts)
    return tokenizer


def test_ids_follow_frequency_then_first_appearance():
    tokenizer = fitted()
    words = ["the", "dog", "cat", "sat", "on", "mat", "ate", "my", "cat's", "homework"]
    assert list(tokenizer.word_index.items()) == list(zip(words, range(1, 11), strict=True))
    assert tokenizer.index_word == dict(enumerate(words, start=1))
    assert list(tokenizer.word_counts.items())[:2] == [("the", 4), ("cat", 1)]
    assert tokenizer.texts_to_sequences(["The dog flew, the cat sat", ""]) == [[1, 2, 1, 3, 4], []]
    assert tokenizer.sequences_to_texts(np.array([[0, 1, 2], [3, 99, 4]])) == ["the dog", "cat sat"]


def test_fitting_again_adds_to_the_counts():
    tokenizer = fitted(["a b"])
    tokenizer.fit_on_texts(text for text in ["b c"])
    assert tokenizer.word_index == {"b": 1, "a": 2, "c": 3}


def test_num_words_limits_the_ids_but_not_the_index():
    tokenizer = fitted(num_words=3)
    assert len(tokenizer.word_index) == 10
    assert tokenizer.texts_to_sequences(["the cat dog"]) == [[1, 2]]
    assert tokenizer.sequences_to_texts([[1, 3, 2]]) == ["the dog"]


def test_oov_token_stands_for_unknown_and_rare_words():
    tokenizer = fitted(num_words=4, oov_token="<unk>")
    assert tokenizer.texts_to_sequences(["the cat dog flew"]) == [[2, 1, 3, 1]]
    assert tokenizer.sequences_to_texts([[0, 2, 4, 3]]) == ["<unk> the <unk> dog"]


def test_oov_token_keeps_id_one_when_the_texts_hold_it():
    assert fitted(["a a unk b"], oov_token="unk").word_index == {"unk": 1, "a": 2, "b": 3}


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("¿Quién eres tú? ¡Hola!", {}, ["quién", "eres", "tú", "hola"]),
        ("año ano", {}, ["año", "ano"]),
        ("„Gut“ \u2013 «très»… bien—sí", {}, ["gut", "très", "bien", "sí"]),
        ("你好\uff0c世界。", {}, ["你好", "世界"]),
        ("नमस्ते दुनिया।", {}, ["नमस्ते", "दुनिया"]),
        ("สวัสดี ที่นี่", {}, ["สวัสดี", "ที่นี่"]),
        ("don\u2019t don't \u2018go\u2019", {}, ["don't", "go"]),
        ("l\u2019eau", {"filters": "'"}, ["l", "eau"]),
        ("5€ 👍", {}, ["5€", "👍"]),
        ("<start> a_b\tc\nd", {}, ["start", "a", "b", "c", "d"]),
        ("<start> ¿ qué ?", {"filters": ""}, ["<start>", "¿", "qué", "?"]),
        ("<start> ¿qué?", {"filters": "?"}, ["<start>", "qué"]),
        ("Ab ab", {"lower": False}, ["Ab", "ab"]),
        ("a b/c.d", {"split": "/"}, ["a b", "c", "d"]),
        ("¿Ab e\u0301", {"char_level": True}, ["¿", "a", "b", " ", "é"]),
        (["New York", "!"], {}, ["new york", "!"]),
    ],
)
def test_words(text, options, words):
    assert list(fitted([text], **options).word_counts) == words


def test_composed_and_decomposed_accents_share_an_id():
    tokenizer = fitted(["AÑO", unicodedata.normalize("NFD", "año")])
    assert tokenizer.word_counts == {"año": 2}


def test_options_are_positional_in_the_order_of_keras():
    tokenizer = Tokenizer(5, "!", False, "-", False, "?")
    tokenizer.fit_on_texts(["A-b!c"])
    assert tokenizer.word_index == {"?": 1, "A": 2, "b": 3, "c": 4}


def through_json(tokenizer):
    return Tokenizer.from_config(json.loads(json.dumps(tokenizer.get_config(), sort_keys=True)))


@pytest.mark.parametrize("copy", [through_json, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_restored_tokenizer_carries_on_alike(copy):
    original = fitted(num_words=np.int64(6), oov_token="?", lower=False)
    restored = copy(original)
    assert vars(restored) == vars(original)
    for tokenizer in (original, restored):
        tokenizer.fit_on_texts(["zebra mat"])
    assert restored.word_index == original.word_index


def test_an_incomplete_config_is_refused():
    with pytest.raises(ValueError, match=r"lacks .*word_index"):
        Tokenizer.from_config({"lower": True})


def test_a_bad_row_leaves_the_tokenizer_unchanged():
    tokenizer = fitted(["a"])
    with pytest.raises(ValueError, match="row 1"):
        tokenizer.fit_on_texts(["b", None])
    assert tokenizer.word_counts == {"a": 1}


@pytest.mark.parametrize("take", [as_texts, Tokenizer().fit_on_texts, fitted().texts_to_sequences])
@pytest.mark.parametrize(
    ("texts", "error", "message"),
    [
        ("hello", TypeError, r"single string.*\['hello'\]"),
        ({"a": "b"}, TypeError, "whole dict"),
        (None, TypeError, "not NoneType"),
        (["a", float("nan")], ValueError, "row 1 .* is nan"),
        (["a", "b", None], ValueError, "row 2 .* is None"),
    ],
)
def test_bad_texts(take, texts, error, message):
    with pytest.raises(error, match=message):
        take(texts)


def test_texts_become_plain_strings():
    assert [type(text) for text in as_texts(np.array(["a", "b"]))] == [str, str]


def test_a_series_is_taken_by_position_and_a_frame_is_refused():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"text": ["a", "b"]}, index=[1, 0])
    assert as_texts(frame["text"]) == ["a", "b"]
    with pytest.raises(TypeError, match="one column"):
        as_texts(frame)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[0, 0, 0], [0, 0, 1], [2, 3, 4]]),
        ({"padding": "post", "value": -1}, [[-1, -1, -1], [1, -1, -1], [2, 3, 4]]),
        ({"maxlen": 2}, [[0, 0], [0, 1], [3, 4]]),
        ({"maxlen": 2, "truncating": "post"}, [[0, 0], [0, 1], [2, 3]]),
        ({"maxlen": 4}, [[0, 0, 0, 0], [0, 0, 0, 1], [0, 2, 3, 4]]),
        ({"maxlen": 0}, [[], [], []]),
    ],
)
def test_padding(options, expected):
    padded = pad_sequences([[], (1,), np.array([2, 3, 4])], **options)
    assert padded.dtype == np.int32
    assert padded.tolist() == expected


def test_padding_nothing_keeps_two_axes():
    assert pad_sequences([]).shape == (0, 0)
    assert pad_sequences([], 3).shape == (0, 3)


def test_padding_to_another_dtype():
    assert pad_sequences([[0.5]], 2, "float32").tolist() == [[0, 0.5]]


@pytest.mark.parametrize(
    ("sequences", "options", "message"),
    [
        ([1, 2], {}, "row 0 .* int"),
        ([[1], "23"], {}, "row 1 .* str"),
        ([[1]], {"padding": "left"}, "padding .* 'left'"),
        ([[1]], {"truncating": "end"}, "truncating .* 'end'"),
        ([[1]], {"maxlen": -1}, "maxlen"),
    ],
)
def test_bad_padding(sequences, options, message):
    with pytest.raises(ValueError, match=message):
        pad_sequences(sequences, **options)


def test_a_long_run_of_combining_marks_is_kept_whole():
    """Sorting them all into their canonical order would take minutes."""
    tokenizer = Tokenizer(char_level=True)
    tokenizer.fit_on_texts(["x" + "\u0301\u0316" * 500_000])
    assert tokenizer.word_counts == {"x": 1, "\u0301": 500_000, "\u0316": 500_000}


@pytest.mark.parametrize("options", [{}, {"filters": ""}])
def test_any_white_space_separates_words(options):
    tokenizer = Tokenizer(**options)
    tokenizer.fit_on_texts(["good film\r\n", "bad\xa0film", "dull\u3000film\u2028"])
    assert list(tokenizer.word_index) == ["film", "good", "bad", "dull"]


@pytest.mark.parametrize(
    ("sequences", "options"),
    [([[0.5, 1.7]], {}), ([[1], []], {"value": 0.5}), ([[2**40]], {}), ([[2]], {"dtype": bool})],
)
def test_padding_changes_no_number(sequences, options):
    with pytest.raises(ValueError, match="cannot hold"):
        pad_sequences(sequences, **options)
    assert pad_sequences([[1.0, 2.0]]).tolist() == [[1, 2]]
