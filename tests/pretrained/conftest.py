"""Tiny checkpoints with random weights, written by `transformers`. None needs the network."""

import json
import string

import pytest

WORDS = "the cat dog sat ran good bad film Cat café cafe".split()  # noqa: SIM905
BERT_VOCAB = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *string.ascii_letters, *".,!"]
BERT_VOCAB += [f"##{letter}" for letter in string.ascii_lowercase]
SIZES = {
    "Bert": {
        "hidden_size": 24,
        "num_hidden_layers": 2,
        "num_attention_heads": 3,
        "intermediate_size": 40,
    },
    "DistilBert": {"dim": 24, "n_layers": 2, "n_heads": 3, "hidden_dim": 40},
    "GPT2": {"n_embd": 24, "n_layer": 2, "n_head": 3, "bos_token_id": 0, "eos_token_id": 0},
}


@pytest.fixture(scope="session")
def hf():
    return pytest.importorskip("transformers")


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def publish(hf, torch, tmp_path):
    """Saves a model of a `transformers` class, with its tokenizer: (the folder, the model)."""

    def publish(kind, *, dtype="float32", lower_case=True, saving=None, **settings):
        folder, cls = tmp_path / "published", getattr(hf, kind)
        family = next(name for name in SIZES if kind.startswith(name))
        if family == "GPT2":
            bytes_ = pytest.importorskip("tokenizers").ByteLevelBPETokenizer()
            texts = [" ".join(WORDS)] * 2
            bytes_.train_from_iterator(
                texts, 300, special_tokens=["<|endoftext|>"], show_progress=False
            )
            learned = json.loads(bytes_.to_str())["model"]
            tokenizer = hf.GPT2Tokenizer(learned["vocab"], list(map(tuple, learned["merges"])))
        else:
            vocab = {token: i for i, token in enumerate(BERT_VOCAB)}
            tokenizer = hf.BertTokenizer(vocab, do_lower_case=lower_case)
        sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 32, **SIZES[family]}
        torch.manual_seed(0)
        model = cls(cls.config_class(**sizes | settings)).eval()
        for parameter in model.parameters():  # ones and zeros would hide a misplaced weight
            parameter.data += 0.2 * torch.randn_like(parameter)
        model.to(getattr(torch, dtype)).save_pretrained(folder, **saving or {})
        tokenizer.save_pretrained(folder)
        return folder, model.float().requires_grad_(False)

    return publish


@pytest.fixture
def edit_json():
    def edit(path, **changes):
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return edit
