"""The families that write text, against `transformers`, and handed back to it."""

import pytest
from safetensors.numpy import load_file, save_file

import transformer
from fwmatrix.testing import assert_close
from transformer import TextGenerator, Translator
from transformer.text.detokenizer import Detokenizer

PROMPTS = ["the cat sat\non a good film", "Café 猫", "a"]
SOURCES = [*PROMPTS, "dog film " * 90]
ATOL = 5e-5  # two layers of float32, on logits of a few units
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SHORT = {"original_max_position_embeddings": 64, "rope_theta": 500.0}
T5 = "T5ForConditionalGeneration"


def continuations(peer):
    """For each prompt: its ids, their logits, and the ids that follow."""
    answers = []
    for ids in map(peer.ids, PROMPTS):
        (whole,) = peer.model.generate(ids, max_new_tokens=8, do_sample=False).tolist()
        answers.append((ids[0].tolist(), peer.model(ids).logits.numpy(), whole[ids.shape[1] :]))
    return answers


def check_generator(generator, answers):
    for prompt, (ids, logits, new) in zip(PROMPTS, answers, strict=True):
        assert_close(generator.model.logits([ids]), logits, atol=ATOL)
        (found,) = generator.model.generate([ids], 8, end_id=generator._value.ends)
        assert found == [i for i in new if i not in generator._value.ends]
        assert generator._prompt(prompt).ids == ids
    streamed = ["".join(generator.stream(prompt, 8, temperature=0)) for prompt in PROMPTS]
    assert generator.generate(PROMPTS, 8, temperature=0) == streamed


def each_way_back(task, tmp_path):
    """The task, what `load` makes of its file, and what that one hands back."""
    task.save(tmp_path / "saved.safetensors")
    loaded = transformer.load(tmp_path / "saved.safetensors")
    loaded.save_pretrained(tmp_path / "out")
    return task, loaded, type(task).from_pretrained(tmp_path / "out")


each_language_model = pytest.mark.parametrize(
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


@each_language_model
def test_a_language_model_both_ways(publish, recorded, tmp_path, family, options):
    folder, peer = publish(f"{family}ForCausalLM", **options)
    answers = recorded(lambda: continuations(peer), ATOL)
    for generator in each_way_back(TextGenerator.from_pretrained(folder), tmp_path):
        check_generator(generator, answers)


@each_language_model
def test_transformers_reopens_a_language_model(publish, reopen, tmp_path, family, options):
    folder, _ = publish(f"{family}ForCausalLM", **options)
    generator, loaded, _ = each_way_back(TextGenerator.from_pretrained(folder), tmp_path)
    check_generator(generator, continuations(reopen(loaded, "AutoModelForCausalLM")[1]))


def test_the_older_spelling_of_rotary_scaling(publish, recorded, edit_json):
    folder, peer = publish("LlamaForCausalLM", rope_parameters=LLAMA3 | SHORT)
    answers = recorded(lambda: continuations(peer), ATOL)
    scaling = LLAMA3 | {"original_max_position_embeddings": 64}
    edit_json(folder / "config.json", ["rope_parameters"], rope_scaling=scaling, rope_theta=500)
    check_generator(TextGenerator.from_pretrained(folder), answers)


@pytest.fixture(params=["its own head", "only the head", "aliases", "a padding token"])
def untidy_gpt2(publish, edit_json, request):
    case = request.param
    folder, peer = publish("GPT2LMHeadModel", vocab_size=310, activation_function="gelu_python")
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
    return TextGenerator.from_pretrained(folder), peer


def test_gpt2_as_people_leave_it(untidy_gpt2, recorded, tmp_path):
    generator, peer = untidy_gpt2
    answers = recorded(lambda: continuations(peer), ATOL)
    for each in each_way_back(generator, tmp_path):
        check_generator(each, answers)


def test_transformers_reopens_such_a_gpt2(untidy_gpt2, reopen):
    generator, _ = untidy_gpt2
    check_generator(generator, continuations(reopen(generator, "AutoModelForCausalLM")[1]))


def test_every_end_token_and_the_checkpoints_defaults(publish, edit_json):
    folder, _ = publish("Qwen2ForCausalLM")
    plain = TextGenerator.from_pretrained(folder)
    (ids,) = plain.model.generate([plain._prompt("the cat").ids], 9)
    stop = next(i for i in range(3, 9) if ids[i] not in ids[:i])
    edit_json(folder / "generation_config.json", eos_token_id=[2, ids[stop]])
    found = TextGenerator.from_pretrained(folder).generate("the cat", 9, temperature=0)
    assert found == plain.generate("the cat", stop, temperature=0)

    own = {"temperature": 0.6, "top_k": 7, "top_p": 0.9, "repetition_penalty": 1.3}
    edit_json(folder / "generation_config.json", eos_token_id=2, do_sample=True, **own)
    edit_json(folder / "generation_config.json", max_new_tokens=12)
    generator = TextGenerator.from_pretrained(folder)
    assert generator.generate("a", seed=1) == plain.generate("a", 12, seed=1, **own)
    assert generator.chat("a", 30, seed=1) == plain.chat("a", 30, seed=1, **own)
    whole = generator.chat("a", seed=1, stop=generator.chat("a", 30, seed=1)[-4:])
    assert len(whole) > len(plain.chat("a", 12, seed=1, **own))
    usual = {"temperature": 1.0, "top_k": None, "top_p": 1.0, "repetition_penalty": 1.0}
    assert generator.generate("a", 20, seed=1, **usual) == plain.generate("a", 20, seed=1)


def test_streamed_pieces_keep_their_spaces(publish, recorded):
    folder, peer = publish("LlamaForCausalLM")
    tokenizer = TextGenerator.from_pretrained(folder)._value.tokenizer
    ids = recorded(lambda: peer.tokenizer.encode("the 猫 sat  on</s> a", add_special_tokens=False))
    text = recorded(lambda: peer.tokenizer.decode(ids, skip_special_tokens=True))
    assert "".join(map(Detokenizer(tokenizer, runs_on=False).take, ids)) == text
    chunks = list(map(Detokenizer(tokenizer).take, ids))
    assert ("".join(chunks), "猫" in chunks) == (f" {text}", True)


def translations(peer):
    """For each source: its ids, those of its translation, their logits, and the text."""
    answers = []
    for ids in map(peer.ids, SOURCES):
        new = peer.model.generate(ids, max_new_tokens=20, do_sample=False)
        logits = peer.model(ids, decoder_input_ids=new).logits.numpy()
        text = peer.tokenizer.decode(new[0], skip_special_tokens=True).strip()
        answers.append((ids.tolist(), new.tolist(), logits, text))
    return answers


def check_translator(translator, answers):
    for ids, new, logits, _ in answers:
        assert_close(translator.model.logits(ids, new), logits, atol=ATOL * 4)
    sources, expected = list(SOURCES), [text for *_, text in answers]
    with pytest.raises(ValueError, match=r"row 1 .* has '猫'"):
        translator.translate(sources)
    del sources[1], expected[1]
    assert translator.translate([*sources, ""], beam_size=1, max_new_tokens=20) == [*expected, ""]


each_t5 = pytest.mark.parametrize(
    "options",
    [
        {},
        {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1},
        {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 20},
    ],
    ids=str,
)


@each_t5
def test_transformers_reopens_t5(publish, reopen, tmp_path, options):
    _, loaded, _ = each_way_back(Translator.from_pretrained(publish(T5, **options)[0]), tmp_path)
    check_translator(loaded, translations(reopen(loaded, "AutoModelForSeq2SeqLM")[1]))


@each_t5
def test_t5_both_ways(publish, recorded, tmp_path, options):
    folder, peer = publish(T5, **options)
    translator = Translator.from_pretrained(folder)
    answers = recorded(lambda: translations(peer), ATOL * 4)
    for each in each_way_back(translator, tmp_path):
        check_translator(each, answers)
    read, written, weights = translator.attention_weights("the cat")
    assert (read, weights.shape) == (["the", "cat"], (len(written), 2))


def test_only_a_published_model_is_handed_back(publish, tmp_path):
    generator = TextGenerator(num_layers=1, d_model=8, epochs=1, verbose=False).fit("abcabc")
    for pretrained in (None, publish("GPT2LMHeadModel")[0]):
        with pytest.raises(ValueError, match="began as a published one"):
            generator.set_params(pretrained=pretrained).save_pretrained(tmp_path / "out")
