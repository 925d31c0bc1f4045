"""Tiny checkpoints with random weights, written by `transformers`. None needs the network."""

import json
import string

import pytest

WORDS = "the cat dog sat ran good bad film Cat café cafe".split()  # noqa: SIM905
BERT_VOCAB = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *string.ascii_letters, *".,!"]
BERT_VOCAB += [f"##{letter}" for letter in string.ascii_lowercase]
ENCODER = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "intermediate_size": 40,
}
DECODER = ENCODER | {"hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
DECODER |= {"max_position_embeddings": 256, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {
    **dict.fromkeys(["Bert", "Roberta", "XLMRoberta", "MPNet"], ENCODER),
    **dict.fromkeys(["Llama", "Qwen2", "Qwen3"], DECODER),
    "DistilBert": {"dim": 24, "n_layers": 2, "n_heads": 3, "hidden_dim": 40},
    "GPT2": {"n_embd": 24, "n_layer": 2, "n_head": 3, "bos_token_id": 0, "eos_token_id": 0},
    "T5": {"d_model": 24, "num_layers": 2, "num_heads": 3, "d_kv": 6, "d_ff": 40},
}
SIZES["T5"]["decoder_start_token_id"] = 0
ANGLED = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
CHARACTERS = [*"▁", *string.ascii_letters, *".,!:é"]
TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message.role[0] }}: "
    "{{ message.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}a:{% if polite %} good{% endif %}{% endif %}"
)


def byte_pairs(special):
    """(vocabulary, merges)"""
    tokenizer = pytest.importorskip("tokenizers").ByteLevelBPETokenizer()
    texts = [" ".join(WORDS)] * 2
    tokenizer.train_from_iterator(texts, 300, special_tokens=special, show_progress=False)
    learned = json.loads(tokenizer.to_str())["model"]
    return learned["vocab"], list(map(tuple, learned["merges"]))


def numbered(tokens):
    return {token: i for i, token in enumerate(tokens)}


def new_tokenizer(hf, family, lower_case):
    unigrams = [(f"▁{word}", -1.0) for word in WORDS] + [(each, -4.0) for each in CHARACTERS]
    if family == "GPT2":
        return hf.GPT2Tokenizer(*byte_pairs(["<|endoftext|>"]))
    if family in ("Qwen2", "Qwen3"):
        pairs = byte_pairs(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
        return hf.Qwen2Tokenizer(*pairs, eos_token="<|im_end|>", chat_template=TEMPLATE)
    if family == "Roberta":
        return hf.RobertaTokenizer(*byte_pairs(ANGLED))
    if family == "XLMRoberta":
        return hf.XLMRobertaTokenizer([(token, 0.0) for token in ANGLED] + unigrams)
    if family == "T5":
        special = [(token, 0.0) for token in ("<pad>", "</s>", "<unk>")]
        return hf.T5Tokenizer(special + unigrams, extra_ids=2)
    if family == "Llama":  # as SentencePiece: a mark for a space, and bytes for other characters
        merges = [("▁", letter) for letter in string.ascii_lowercase]
        spare = [f"<0x{byte:02X}>" for byte in range(256)]
        tokens = ["<unk>", "<s>", "</s>", *spare, *CHARACTERS, *map("".join, merges)]
        return hf.LlamaTokenizer(
            numbered(tokens), merges, add_bos_token=True, chat_template=TEMPLATE
        )
    if family == "MPNet":
        return hf.MPNetTokenizer(numbered(ANGLED + BERT_VOCAB))
    return hf.BertTokenizer(numbered(BERT_VOCAB), do_lower_case=lower_case)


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
        tokenizer = new_tokenizer(hf, family, lower_case)
        sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 32, **SIZES[family]}
        torch.manual_seed(0)
        model = cls(cls.config_class(**sizes | settings)).eval()
        for parameter in model.parameters():  # ones and zeros would hide a misplaced weight
            parameter.data += 0.2 * torch.randn_like(parameter)
            parameter.data = parameter.data.to(getattr(torch, dtype))  # but not its buffers
        model.save_pretrained(folder, **saving or {})
        tokenizer.save_pretrained(folder)
        return folder, model.float().requires_grad_(False)

    return publish


@pytest.fixture
def edit_json():
    def edit(path, without=(), **changes):
        old = json.loads(path.read_text("utf-8")) if path.exists() else {}
        kept = {key: value for key, value in old.items() if key not in without}
        path.write_text(json.dumps(kept | changes))

    return edit


@pytest.fixture
def reopen(hf, tmp_path):
    """`save_pretrained`, and what `transformers` makes of it, with no weight missing or unused:
    (the folder, the model)."""

    def reopen(task, auto_class):
        task.save_pretrained(folder := tmp_path / "handed back")
        model, report = getattr(hf, auto_class).from_pretrained(folder, output_loading_info=True)
        assert not any(report.values()), report
        return folder, model.requires_grad_(False)

    return reopen
