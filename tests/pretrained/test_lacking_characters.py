"""A published model that writes keeps each character of a text, or refuses the text."""

import json

import pytest

from transformer import TextGenerator, Translator

T5 = "T5ForConditionalGeneration"


@pytest.mark.parametrize(("text", "lacking"), [("the 猫", "猫"), ("cat☃s", "☃"), ("x ≤ y", "≤")])
def test_t5_refuses_what_it_would_lose(publish, text, lacking):
    t5 = Translator.from_pretrained(publish(T5)[0], epochs=1, verbose=False)
    calls = [
        ("texts", lambda: t5.translate(["cat", text], max_new_tokens=2)),
        ("sources", lambda: t5.fit(["cat", text], ["a", "b"])),
        ("targets", lambda: t5.fit(["a", "b"], ["cat", text])),
    ]
    for name, call in calls:
        with pytest.raises(ValueError, match=f"row 1 .*{name} .*has '{lacking}'"):
            call()
    t5.translate(["the\tcat\n\nsat", "the <extra_id_0> sat"], max_new_tokens=2)


@pytest.mark.parametrize("beam_size", [1, 4])
def test_t5_never_writes_its_unknown_token(publish, beam_size):
    """t5-small would, for a capital Ş."""
    t5 = Translator.from_pretrained(publish(T5)[0], lr=0.01, dropout=0, seed=0, verbose=False)
    t5.fit(["cat"] * 3, ["<unk> dog", "<unk> dog", "good dog"], epochs=100)
    assert t5.translate(["cat"], beam_size=beam_size) == ["good dog"]


def test_a_tokenizer_that_drops_a_byte(publish):
    """SmolLM2's lacks some, and has no unknown token."""
    folder = publish("Qwen2ForCausalLM")[0]
    saved = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    vocab = saved["model"]["vocab"]
    vocab["aa"], vocab["unused"] = vocab.pop("~"), vocab.pop("ç")  # the first byte of 猫
    saved["model"]["merges"].append(["a", "a"])
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    llm = TextGenerator.from_pretrained(folder, verbose=False)
    for text in ("a ~ b", "a 猫 b"):
        talk = [{"role": "user", "content": "a"}, {"role": "assistant", "content": text}]
        for call in (llm.generate, llm.chat, llm.loss, llm.fit, lambda _, t=talk: llm.fit([t])):
            with pytest.raises(ValueError, match=f"has '{text[2]}'"):
                call(text)
    llm.generate("é \ufffd <unk> \0", 1)


def test_a_byte_level_t5_keeps_white_space(publish):
    folder = publish(T5)[0]
    tokenizers = pytest.importorskip("tokenizers")
    letters = ["<pad>", "</s>", *"abcĠĊĉ"]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: i for i, c in enumerate(letters)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(letters[:2])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    sources, targets = ["a\n  b", "a b"], ["  c\n\tb\n", "a"]
    t5 = Translator.from_pretrained(folder, lr=0.01, dropout=0, seed=0, verbose=False)
    assert t5.fit(sources, targets, epochs=150).translate(sources) == targets


def test_a_checkpoints_limit_does_not_cut_a_translation(publish, edit_json):
    folder = publish(T5)[0]
    edit_json(folder / "generation_config.json", max_new_tokens=2)
    t5 = Translator.from_pretrained(folder, lr=0.01, dropout=0, seed=0, verbose=False)
    assert t5.fit(["cat"], ["the dog ran"], epochs=60).translate(["cat"]) == ["the dog ran"]
