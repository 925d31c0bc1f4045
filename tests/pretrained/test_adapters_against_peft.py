"""The live peft opens our adapters and gives our outputs, and we open its."""

import warnings

import pytest

from fwmatrix.testing import assert_close
from transformer import (
    CrossEncoder,
    SentenceEncoder,
    TextClassifier,
    TextGenerator,
    TokenClassifier,
    Translator,
    inference,
)

TEXTS = ["the cat sat", "a dog ran", "good film", "bad film, bad"]
FAST = {"lr": 0.03, "epochs": 2, "seed": 0, "verbose": False}
IDS = [[2, 5, 6, 8, 3]]  # to BERT, "the cat sat"
LLAMA = "LlamaForCausalLM", {"tie_word_embeddings": True, "head_dim": 8}
QWEN = "Qwen3ForCausalLM", {"tie_word_embeddings": False, "head_dim": 8}
GPT2 = "GPT2LMHeadModel", {}
T5 = "T5ForConditionalGeneration", {"tie_word_embeddings": False}
BERT, ROBERTA, DISTILBERT = (("BertModel", {}), ("RobertaModel", {}), ("DistilBertModel", {}))
PHI, GEMMA = ("Phi3ForCausalLM", {}), ("Gemma3ForCausalLM", {})
MODERNBERT, BART = ("ModernBertForMaskedLM", {}), ("BartForConditionalGeneration", {})
# Each task's classes in `transformers` and peft, peft's name for it, and what it is tuned on.
TASKS = {
    TextGenerator: ("ForCausalLM", "CAUSAL_LM", [TEXTS]),
    Translator: ("ForSeq2SeqLM", "SEQ_2_SEQ_LM", [TEXTS, TEXTS[::-1]]),
    TextClassifier: ("ForSequenceClassification", "SEQ_CLS", [TEXTS, list("xyxz")]),
    CrossEncoder: ("ForSequenceClassification", "SEQ_CLS", [[TEXTS[:2], TEXTS[2:]], [0, 1]]),
    TokenClassifier: ("ForTokenClassification", "TOKEN_CLS", [TEXTS[:1], [[(4, 7, "pet")]]]),
    SentenceEncoder: ("", "FEATURE_EXTRACTION", [[TEXTS[:2], TEXTS[2:]]]),
}
LABELS = {TextClassifier: 3, TokenClassifier: 3, CrossEncoder: 1}


@pytest.fixture(scope="session")
def peft():
    return pytest.importorskip("peft")


def sized(kind):
    return {"num_labels": LABELS[kind]} if kind in LABELS else {}


def assert_same_outputs(task, peer, torch):
    names = ["input_ids", "decoder_input_ids"][: 1 + isinstance(task, Translator)]
    is_encoder = isinstance(task, SentenceEncoder)
    with inference(), torch.no_grad():
        ours = (
            task.encode(["the cat sat"]) if is_encoder else task.model.logits(*[IDS] * len(names))
        )
        theirs = peer.eval()(**dict.fromkeys(names, torch.tensor(IDS)))[0]
    theirs = theirs.mean(1) if is_encoder else theirs
    assert_close(ours.reshape(-1), theirs.reshape(-1).numpy(), atol=2e-4)


def opened_by_peft(peft, folder, kind):
    auto = getattr(peft, "AutoPeftModel" + (TASKS[kind][0] or "ForFeatureExtraction"))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=UserWarning, module="peft")  # as of a missing key
        return auto.from_pretrained(folder, **sized(kind))


@pytest.mark.parametrize(
    ("kind", "checkpoint"),
    [
        *[(TextGenerator, each) for each in (LLAMA, GPT2, PHI)],
        *[(Translator, each) for each in (T5, BART)],
        *[(TextClassifier, each) for each in (BERT, ROBERTA, DISTILBERT)],
        *[(kind, BERT) for kind in (CrossEncoder, TokenClassifier, SentenceEncoder)],
        *[(kind, MODERNBERT) for kind in (TextClassifier, TokenClassifier)],
    ],
    ids=lambda each: getattr(each, "__name__", None) or each[0],
)
def test_peft_opens_ours(publish, peft, torch, tmp_path, kind, checkpoint):
    base, _ = publish(checkpoint[0], **checkpoint[1])
    options = {"pooling": "first"} if kind is TextClassifier else {}
    task = kind.from_pretrained(base, **FAST, **options).fit(*TASKS[kind][2], lora=2)
    task.fit(*TASKS[kind][2], lora=1, warm_start=True).save_adapter(folder := tmp_path / "adapter")
    peer = opened_by_peft(peft, folder, kind)
    assert_same_outputs(task, peer, torch)
    assert_same_outputs(kind.from_pretrained(folder), peer, torch)


@pytest.mark.filterwarnings("ignore:transformers has no head")
def test_sentence_transformers_opens_ours(publish, peft, tmp_path):
    """A classifier's head on the mean is one of its modules, whose vectors are the logits."""
    st, (base, _) = pytest.importorskip("sentence_transformers"), publish("BertModel")
    encoder = SentenceEncoder.from_pretrained(base, pooling="max", normalize=True, **FAST)
    encoder.fit(*TASKS[SentenceEncoder][2], lora=2).save_adapter(folder := tmp_path / "encoder")
    for opened in SentenceEncoder.from_pretrained(folder), st.SentenceTransformer(str(folder)):
        assert_close(encoder.encode(TEXTS), opened.encode(TEXTS), atol=1e-4)
    classifier = TextClassifier.from_pretrained(base, **FAST).fit(TEXTS, list("xyxz"), lora=2)
    classifier.save_adapter(folder := tmp_path / "classifier")
    logits = st.SentenceTransformer(str(folder)).encode(TEXTS, convert_to_tensor=True)
    assert_close(classifier.predict_proba(TEXTS), logits.softmax(1).numpy(), atol=1e-4)


EVERY = {"target_modules": "all-linear"}
PATTERNS = {
    "rank_pattern": {"k_proj": 3, r"layers\.1\..*up_proj": 5},
    "alpha_pattern": {"v_proj": 1},
}


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(
    ("kind", "checkpoint", "options"),
    [
        (TextGenerator, LLAMA, EVERY | PATTERNS | {"use_rslora": True}),
        (TextGenerator, LLAMA, {"layers_to_transform": [1], "layers_pattern": "layers"}),
        (TextGenerator, LLAMA, EVERY | {"use_dora": True, "exclude_modules": ["k_proj"]}),
        (
            TextGenerator,
            QWEN,
            {"target_modules": ["lm_head", "up_proj"], "modules_to_save": ["k_proj"]},
        ),
        (TextGenerator, QWEN, {"modules_to_save": ["embed_tokens", "lm_head", "norm"]}),
        (TextGenerator, GPT2, EVERY),
        (TextGenerator, GPT2, {"bias": "all", "use_dora": True}),
        (TextGenerator, PHI, EVERY),
        (TextGenerator, GEMMA, {"modules_to_save": ["input_layernorm"]}),
        (TextClassifier, MODERNBERT, EVERY),
        (Translator, T5, {"target_modules": r"decoder\..*\.(k|v|wo)"}),
        (TextClassifier, BERT, EVERY),
        (TextClassifier, ROBERTA, {"bias": "lora_only"}),
        (TokenClassifier, BERT, {}),
        (SentenceEncoder, BERT, EVERY),
    ],
)
def test_we_open_pefts(publish, peft, hf, torch, tmp_path, kind, checkpoint, options):
    base, _ = publish(checkpoint[0], **checkpoint[1])
    ending, task_type, _ = TASKS[kind]
    torch.manual_seed(0)
    peer = peft.get_peft_model(
        getattr(hf, f"AutoModel{ending}").from_pretrained(base, **sized(kind)),
        peft.LoraConfig(task_type=task_type, r=2, lora_alpha=6, **options),
    )
    for parameter in peer.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    peer.save_pretrained(folder := tmp_path / "adapter")
    assert_same_outputs(task := kind.from_pretrained(folder), peer, torch)
    if options.keys() & {"use_dora", "bias"}:
        with pytest.raises(ValueError, match="without DoRA or biases"):
            task.save_adapter(folder)
    else:
        task.save_adapter(folder)
        assert_same_outputs(task, opened_by_peft(peft, folder, kind), torch)
