"""Mistral, Phi-3, SmolLM3, Gemma 3 and Qwen, past their windows and across longrope's switch."""

import json

import pytest
from checkpoints import ST, Peer, st

import transformer
from fwmatrix.testing import assert_close
from transformer import SentenceEncoder, TextClassifier, TextGenerator

ATOL = 1e-4  # a few layers of float32, on logits of a few units
NEW = 10
SWITCH = 16  # the prompts start below it and stay there, cross it, and start above it
PROMPTS = ["a", "the cat sat on", "Café 猫, a good film! the dog ran and ran"]
TEXTS = ["the cat sat", "a good, good film! " * 3, "dog"]
FACTORS = {"short_factor": [1.0, 1.5, 2.0], "long_factor": [3.0, 5.0, 9.0]}
LINEAR = {"rope_type": "linear", "factor": 8.0}
PHI = {
    "sliding_window": 20,
    "original_max_position_embeddings": SWITCH,
    "rope_parameters": {"rope_type": "longrope", "partial_rotary_factor": 0.75} | FACTORS,
}
GEMMA = {
    "sliding_window": 5,
    "query_pre_attn_scalar": 20,
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_parameters": {
        "full_attention": LINEAR | {"rope_theta": 900.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
    },
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
SMOL = {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 4}
QWEN = {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}
# A family, its settings, and the changes to config.json that give their older spelling.
CASES = {
    "Mistral": ("Mistral", {"sliding_window": 5, "head_dim": 12}, {}),
    "Mistral with no window": ("Mistral", {"sliding_window": None}, {}),
    "Phi-3": (
        "Phi3",
        PHI,
        {
            "without": ["rope_parameters"],
            "rope_scaling": {"type": "su"} | FACTORS,
            "partial_rotary_factor": 0.75,
            "auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"},
        },
    ),
    "Gemma 3": (
        "Gemma3",
        GEMMA,
        {
            "without": ["rope_parameters", "layer_types"],
            "sliding_window_pattern": 2,
            "rope_theta": 900,
            "rope_local_base_freq": 30,
            "rope_scaling": LINEAR,
        },
    ),
    "SmolLM3": (
        "SmolLM3",
        SMOL | {"rope_parameters": YARN},
        {"without": ["rope_parameters", "layer_types", "no_rope_layers"], "rope_scaling": YARN},
    ),
    "Qwen2": ("Qwen2", QWEN, {"without": ["layer_types"]}),
}
each_case = pytest.mark.parametrize("case", CASES)


@pytest.fixture
def published(publish, case):
    family, options, _ = CASES[case]
    return publish(f"{family}ForCausalLM", **options)


def answers_of(peer):
    """For each prompt: its ids, those that follow, and some of the logits of them all."""
    answers = []
    for ids in map(peer.ids, PROMPTS):
        whole = peer.model.generate(ids, max_new_tokens=NEW, do_sample=False, eos_token_id=None)
        logits = peer.model(whole).logits[0, :, ::20].numpy()
        answers.append((ids[0].tolist(), whole[0, ids.shape[1] :].tolist(), logits))
    return answers


def check(generator, answers):
    prompts, continuations, _ = map(list, zip(*answers, strict=True))
    assert generator._value.tokenizer.encode(PROMPTS, special_tokens=True) == prompts
    assert generator.model.generate(prompts, NEW) == continuations
    together = generator.model.logits([ids + new for ids, new, _ in answers])
    for row, (*_, logits) in enumerate(answers):
        assert_close(together[row, : len(logits), ::20], logits, atol=ATOL)


@each_case
def test_a_decoder_in_both_spellings_and_both_ways(published, recorded, edit_json, tmp_path, case):
    folder, peer = published
    answers = recorded(lambda: answers_of(peer), ATOL)
    if case == "Phi-3":
        lengths = [len(ids) for ids, *_ in answers]
        assert lengths[0] + NEW <= SWITCH < lengths[1] + NEW
        assert lengths[1] <= SWITCH < lengths[2]
    check(TextGenerator.from_pretrained(folder), answers)
    edit_json(folder / "config.json", **CASES[case][2])
    TextGenerator.from_pretrained(folder).save(tmp_path / "saved.safetensors")
    check(loaded := transformer.load(tmp_path / "saved.safetensors"), answers)
    loaded.save_pretrained(tmp_path / "out")
    check(TextGenerator.from_pretrained(tmp_path / "out"), answers)


@each_case
def test_transformers_reopens_a_tuned_decoder(published, reopen, edit_json, case):
    edit_json(published[0] / "config.json", **CASES[case][2])
    generator = TextGenerator.from_pretrained(published[0], seed=0, verbose=False)
    generator.fit(TEXTS, epochs=1)
    folder, peer = reopen(generator, "AutoModelForCausalLM")
    check(generator, answers_of(peer))
    assert "auto_map" not in json.loads((folder / "config.json").read_text())


@pytest.mark.parametrize("case", ["Phi-3"])
def test_a_prompt_that_is_read_in_chunks_is_turned_for_its_whole_length(published, monkeypatch):
    model, ids = TextGenerator.from_pretrained(published[0]).model, [list(range(5, 45))]
    monkeypatch.setattr("transformer.decoding.engine.CHUNK_ALONE", 7)
    assert model.generate(ids, NEW) == model.generate(ids, NEW, use_cache=False)


@pytest.mark.parametrize("case", ["Mistral", "Phi-3", "Gemma 3"])
def test_guesses_and_kept_prompts_change_no_text(published):
    generator = TextGenerator.from_pretrained(published[0])
    for prompt in ("a a a a a a" + " a" * more for more in (0, 4, 30, 8, 31)):
        fresh = TextGenerator.from_pretrained(published[0])
        expected = fresh.generate(prompt, 24, temperature=0, speculate=False)
        assert generator.generate(prompt, 24, temperature=0) == expected


@pytest.mark.parametrize("case", ["SmolLM3"])
def test_yarn_widens_the_window(published):
    assert TextGenerator.from_pretrained(published[0]).model.max_seq_len == 4 * 256


def sentence_model(publish, resave, kind, options, pooling):
    folder, _ = publish(kind, **options)

    def save(to):
        parts = st.sentence_transformer.modules
        text = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
        first = parts.Transformer(
            str(folder), modality_config=text, module_output_name="token_embeddings"
        )
        modules = [first, parts.Pooling(32, pooling), parts.Normalize()]
        model = st.SentenceTransformer(modules=modules, prompts={"query": "good: "})
        model.save(to, create_model_card=False)

    resave(folder, save, ST)
    return folder


each_sentence_model = pytest.mark.parametrize(
    ("kind", "options", "pooling"),
    [
        ("Qwen3Model", {"head_dim": 16}, "lasttoken"),
        ("Gemma3TextModel", GEMMA | {"use_bidirectional_attention": True}, "mean"),
    ],
    ids=["Qwen3", "Gemma3"],
)


@each_sentence_model
def test_a_decoder_as_a_sentence_encoder(publish, resave, recorded, kind, options, pooling):
    folder = sentence_model(publish, resave, kind, options, pooling)
    expected = recorded(
        lambda: st.SentenceTransformer(str(folder)).encode(TEXTS, prompt_name="query"), ATOL, ST
    )
    encoder = SentenceEncoder.from_pretrained(folder)
    assert_close(encoder.encode(TEXTS, prompt_name="query"), expected, atol=ATOL)


@each_sentence_model
def test_sentence_transformers_reopens_it(publish, resave, reopen, kind, options, pooling):
    pytest.importorskip("sentence_transformers")
    folder = sentence_model(publish, resave, kind, options, pooling)
    encoder = SentenceEncoder.from_pretrained(folder)
    theirs = st.SentenceTransformer(str(reopen(encoder, "AutoModel")[0]))
    assert_close(encoder.encode(TEXTS), theirs.encode(TEXTS), atol=ATOL)


@pytest.mark.parametrize("case", ["Phi-3"])
def test_a_plain_decoder_is_pooled_at_its_last_token(published, recorded):
    folder, peer = published[0], Peer(published[0], "AutoModel")
    expected = recorded(
        lambda: [peer.model(peer.ids(text)).last_hidden_state[0, -1] for text in TEXTS], ATOL
    )
    assert_close(SentenceEncoder.from_pretrained(folder).encode(TEXTS), expected, atol=ATOL)


@pytest.mark.filterwarnings("ignore:transformers has no head")
def test_a_classifier_on_a_decoder(publish, tmp_path):
    folder, _ = publish("Qwen3Model", head_dim=16)
    classifier = TextClassifier.from_pretrained(folder, seed=0, verbose=False)
    assert classifier.fit(TEXTS, list("xyz"), epochs=1).predict(TEXTS).tolist() == list("xyz")
    classifier.save_pretrained(tmp_path / "out")
    found = TextClassifier.from_pretrained(tmp_path / "out").predict_proba(TEXTS)
    assert_close(found, classifier.predict_proba(TEXTS), atol=ATOL)


def test_what_a_decoder_cannot_do_as_an_encoder_is_refused(publish, edit_json):
    folder, _ = publish("Qwen3Model", head_dim=16)
    edit_json(folder / "config.json", architectures=["Qwen3ForSequenceClassification"])
    with pytest.raises(ValueError, match="head of a Qwen3ForSequenceClassification is not"):
        TextClassifier.from_pretrained(folder)
    kinds = [{"type": f"sentence_transformers.models.{n}"} for n in ("Transformer", "Pooling")]
    (folder / "modules.json").write_text(json.dumps(kinds))
    edit_json(folder / "sentence_bert_config.json", modality_config={"message": {"format": "flat"}})
    with pytest.raises(ValueError, match="has message = "):
        SentenceEncoder.from_pretrained(folder)
