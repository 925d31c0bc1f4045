"""The families that write text, against `transformers`, and handed back to it."""

import json

import pytest
from safetensors.numpy import load_file, save_file

import transformer
from fwmatrix.testing import assert_close
from transformer import TextGenerator, Translator

PROMPTS = ["the cat sat\non a good film", "Café 猫", "a"]
ATOL = 5e-5  # two layers of float32, on logits of a few units
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SHORT = {"original_max_position_embeddings": 64, "rope_theta": 500.0}
T5 = "T5ForConditionalGeneration"


@pytest.fixture
def check_generator(hf):
    def check(folder, model, generator=None):
        tokenizer = hf.AutoTokenizer.from_pretrained(folder)
        generator, expected = generator or TextGenerator.from_pretrained(folder), []
        for prompt in PROMPTS:
            ids = tokenizer(prompt, return_tensors="pt")["input_ids"]
            assert_close(generator.model.logits(ids.tolist()), model(ids).logits.numpy(), atol=ATOL)
            (whole,) = model.generate(ids, max_new_tokens=8, do_sample=False).tolist()
            (found,) = generator.model.generate(ids.tolist(), 8, end_id=generator._ends())
            assert found == [i for i in whole[ids.shape[1] :] if i not in generator._ends()]
            assert generator._prompt_ids(prompt) == ids[0].tolist()
            expected.append("".join(generator.stream(prompt, 8, temperature=0)))
        assert generator.generate(PROMPTS, 8, temperature=0) == expected
        return generator

    return check


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("Llama", {}),
        ("Llama", {"tie_word_embeddings": True, "dtype": "bfloat16", "num_key_value_heads": 4}),
        ("Llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 12, "rms_norm_eps": 0.1}),
        ("Llama", {"rope_parameters": LLAMA3 | SHORT, "hidden_act": "gelu"}),
        ("Llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0} | SHORT}),
        ("Llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 3.0} | SHORT}),
        ("Qwen2", {"tie_word_embeddings": True, "vocab_size": 320}),
        ("Qwen2", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0} | SHORT}),
        ("Qwen3", {"head_dim": 16, "saving": {"max_shard_size": "30KB"}}),
        ("Qwen3", {"head_dim": 6, "attention_bias": True}),
    ],
    ids=str,
)
def test_a_language_model_both_ways(publish, check_generator, reopen, tmp_path, family, options):
    folder, model = publish(f"{family}ForCausalLM", **options)
    generator = check_generator(folder, model)
    generator.save(tmp_path / "saved.safetensors")
    loaded = check_generator(folder, model, transformer.load(tmp_path / "saved.safetensors"))
    handed_back, peer = reopen(loaded, "AutoModelForCausalLM")
    check_generator(handed_back, peer, generator)
    check_generator(handed_back, model)


def test_the_older_spelling_of_rotary_scaling(publish, check_generator, edit_json):
    folder, model = publish("LlamaForCausalLM", rope_parameters=LLAMA3 | SHORT)
    scaling = LLAMA3 | {"original_max_position_embeddings": 64}
    edit_json(folder / "config.json", ["rope_parameters"], rope_scaling=scaling, rope_theta=500)
    check_generator(folder, model)


@pytest.mark.parametrize("case", ["its own head", "only the head", "aliases", "a padding token"])
def test_gpt2_as_people_leave_it(publish, check_generator, reopen, edit_json, hf, case):
    folder, _ = publish("GPT2LMHeadModel", vocab_size=310, activation_function="gelu_python")
    weights = load_file(folder / "model.safetensors")
    if case == "its own head":
        weights["lm_head.weight"] = weights["transformer.wte.weight"][::-1].copy()
    elif case == "only the head":
        weights["lm_head.weight"] = weights.pop("transformer.wte.weight")
    elif case == "aliases":
        edit_json(folder / "config.json", ["n_head"], num_attention_heads=2)
    else:
        edit_json(folder / "special_tokens_map.json", pad_token="good film")
        edit_json(folder / "tokenizer_config.json", ["pad_token"])
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    peer = hf.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    generator = check_generator(folder, peer)
    check_generator(*reopen(generator, "AutoModelForCausalLM"), generator)


def test_every_end_token_and_the_checkpoints_defaults(publish, edit_json):
    folder, _ = publish("Qwen2ForCausalLM")
    plain = TextGenerator.from_pretrained(folder)
    (ids,) = plain.model.generate([plain._prompt_ids("the cat")], 9)
    stop = next(i for i in range(3, 9) if ids[i] not in ids[:i])
    edit_json(folder / "generation_config.json", eos_token_id=[2, ids[stop]])
    found = TextGenerator.from_pretrained(folder).generate("the cat", 9, temperature=0)
    assert found == plain.generate("the cat", stop, temperature=0)

    own = {"temperature": 0.6, "top_k": 7, "top_p": 0.9, "repetition_penalty": 1.3}
    edit_json(folder / "generation_config.json", eos_token_id=2, do_sample=True, **own)
    edit_json(folder / "generation_config.json", max_new_tokens=12)
    generator = TextGenerator.from_pretrained(folder)
    assert generator.generate("a", seed=1) == plain.generate("a", 12, seed=1, **own)
    assert generator.chat("a", seed=1) == plain.chat("a", 12, seed=1, **own)
    usual = {"temperature": 1.0, "top_k": None, "top_p": 1.0, "repetition_penalty": 1.0}
    assert generator.generate("a", 20, seed=1, **usual) == plain.generate("a", 20, seed=1)


def test_streamed_pieces_keep_their_spaces(publish, hf):
    folder, _ = publish("LlamaForCausalLM")
    pieces, tokenizer = (
        TextGenerator.from_pretrained(folder)._pieces,
        hf.AutoTokenizer.from_pretrained(folder),
    )
    ids = tokenizer("the 猫 sat  on</s> a", add_special_tokens=False)["input_ids"]
    text = tokenizer.decode(ids, skip_special_tokens=True)
    assert "".join(pieces.decode_as_they_come(ids, runs_on=False)) == text
    chunks = list(pieces.decode_as_they_come(ids))
    assert ("".join(chunks), "猫" in chunks) == (f" {text}", True)


@pytest.fixture
def check_translator(hf):
    def check(folder, model, translator=None):
        tokenizer, expected = hf.AutoTokenizer.from_pretrained(folder), []
        translator = translator or Translator.from_pretrained(folder)
        for text in [*PROMPTS, "dog film " * 90]:
            ids = tokenizer(text, return_tensors="pt")["input_ids"]
            new = model.generate(ids, max_new_tokens=20, do_sample=False)
            logits = model(ids, decoder_input_ids=new).logits.numpy()
            assert_close(translator.model.logits(ids.tolist(), new.tolist()), logits, atol=ATOL * 4)
            expected.append(tokenizer.decode(new[0], skip_special_tokens=True).strip())
        texts = [*PROMPTS, "dog film " * 90, ""]
        assert translator.translate(texts, beam_size=1, max_new_tokens=20) == [*expected, ""]
        return translator

    return check


@pytest.mark.filterwarnings("ignore:.*did not end")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1},
        {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 20},
    ],
    ids=str,
)
def test_t5_both_ways(publish, check_translator, reopen, tmp_path, options):
    folder, model = publish(T5, **options)
    translator = check_translator(folder, model)
    translator.save(tmp_path / "saved.safetensors")
    loaded = transformer.load(tmp_path / "saved.safetensors")
    check_translator(*reopen(loaded, "AutoModelForSeq2SeqLM"), loaded)
    read, written, weights = translator.attention_weights("the cat")
    assert (read, weights.shape) == (["the", "cat"], (len(written), 2))


def test_a_folder_of_another_checkpoint_is_not_mixed_into(publish, tmp_path):
    generator = TextGenerator.from_pretrained(publish("GPT2LMHeadModel")[0])
    generator.save_pretrained(tmp_path / "out")
    generator.save_pretrained(tmp_path / "out")
    (tmp_path / "out" / "added_tokens.json").write_text(json.dumps({"cat": 7}))
    with pytest.raises(FileExistsError, match=r"added_tokens\.json of another checkpoint"):
        generator.save_pretrained(tmp_path / "out")


def test_only_a_published_model_is_handed_back(publish, tmp_path):
    generator = TextGenerator(num_layers=1, d_model=8, epochs=1, verbose=False).fit("abcabc")
    for pretrained in (None, publish("GPT2LMHeadModel")[0]):
        with pytest.raises(ValueError, match="began as a published one"):
            generator.set_params(pretrained=pretrained).save_pretrained(tmp_path / "out")
