"""`count_tokens` gives the length of what each task's model is given."""

import pytest

from transformer import CrossEncoder, SentenceEncoder, TextClassifier, TokenClassifier, Translator

TEXTS = ["the cat sat", "", "good film, xy"]


@pytest.mark.parametrize("kind", [SentenceEncoder, TextClassifier, CrossEncoder, TokenClassifier])
def test_an_encoder_counts_its_special_tokens_and_a_long_text_once(publish, kind):
    task = kind.from_pretrained(publish("BertModel")[0])
    assert task.count_tokens(TEXTS) == [5, 2, 7]
    assert (task.count_tokens(TEXTS[0]), task.count_tokens([])) == (5, [])
    assert task.count_tokens(["cat " * 100, "cat " * 30_000]) == [102, 30_002]
    cut = task.set_params(max_seq_len=6).count_tokens(TEXTS)
    assert cut == ([5, 2, 7] if kind is TokenClassifier else [5, 2, 6])
    with pytest.raises(ValueError, match=r"row 1 .* is None"):
        task.count_tokens(["a", None])


def test_pairs_and_prompts(publish):
    folder, _ = publish("BertModel")
    assert CrossEncoder.from_pretrained(folder).count_tokens([("the cat", "dog")]) == [6]
    encoder = SentenceEncoder.from_pretrained(folder)
    settings = {"prompts": {"query": "good film "}, "default_prompt_name": "query"}
    encoder._value.source["config_sentence_transformers.json"] = settings
    assert encoder.count_tokens("cat") == 5


def test_a_translator_counts_its_end_token(publish):
    translator = Translator.from_pretrained(publish("T5ForConditionalGeneration")[0])
    assert translator.count_tokens("the cat sat") == 4


def test_a_new_classifier_counts_words_and_marks():
    classifier = TextClassifier(verbose=False).fit(["good", "bad"], [1, 0], epochs=1)
    assert classifier.count_tokens(TEXTS) == [3, 0, 4]
