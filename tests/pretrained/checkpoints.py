"""Tiny checkpoints as `transformers` writes them, with seeded values for their weights.

A checkpoint is recorded as its layout: each file's content, but for a file of weights only each
tensor's name, dtype and shape. The values follow from the names, so a variant costs a few lines.
"""

import json
import string
import struct
import tempfile
import zlib
from functools import cached_property
from pathlib import Path

import numpy as np
from references import Lazy, References
from safetensors import deserialize

hf, torch, st = map(Lazy, ["transformers", "torch", "sentence_transformers"])
PEERS, ST = ["torch", "transformers"], ["sentence_transformers"]
REFERENCES = References(Path(__file__).parent)
VERSIONS = "transformers_version", "__version__"
CASTS = {"float32": "float", "float16": "half", "bfloat16": "bfloat16"}  # a torch.nn.Module's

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
SIZES |= dict.fromkeys(["Mistral", "Phi3", "SmolLM3"], DECODER | {"pad_token_id": 0})
SIZES["Gemma3"] = DECODER | {"head_dim": 12, "bos_token_id": 2, "eos_token_id": 1}
SIZES["ModernBert"] = ENCODER | {"num_hidden_layers": 4, "local_attention": 6, "pad_token_id": 0}
SIZES["ModernBert"] |= {f"{role}_token_id": 2 for role in ("bos", "cls")}
SIZES["ModernBert"] |= {f"{role}_token_id": 3 for role in ("eos", "sep")}
SIZES["Bart"] = {"d_model": 24, "encoder_layers": 2, "decoder_layers": 1}
SIZES["Bart"] |= {"encoder_attention_heads": 3, "decoder_attention_heads": 2}
SIZES["Bart"] |= {"encoder_ffn_dim": 40, "decoder_ffn_dim": 32}
TOKENIZERS = {"Mistral": "Llama", "Phi3": "Llama", "SmolLM3": "Qwen2"}  # that are another's
TOKENIZERS |= {"ModernBert": "Bert", "Bart": "Roberta"}
ANGLED = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
CHARACTERS = [*"▁", *string.ascii_letters, *".,!:é"]
TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message.role[0] }}: "
    "{{ message.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}a:{% if polite %} good{% endif %}{% endif %}"
)


def byte_pairs(special):
    """(vocabulary, merges)"""
    tokenizer = Lazy("tokenizers").ByteLevelBPETokenizer()
    texts = [" ".join(WORDS)] * 2
    tokenizer.train_from_iterator(texts, 300, special_tokens=special, show_progress=False)
    learned = json.loads(tokenizer.to_str())["model"]
    return learned["vocab"], list(map(tuple, learned["merges"]))


def numbered(tokens):
    return {token: i for i, token in enumerate(tokens)}


def new_tokenizer(family, lower_case):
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
    if family in (
        "Llama",
        "Gemma3",
    ):  # as SentencePiece: a mark for a space, and bytes for other characters
        merges = [("▁", letter) for letter in string.ascii_lowercase]
        spare = [f"<0x{byte:02X}>" for byte in range(256)]
        kind, special = hf.LlamaTokenizer, ["<unk>", "<s>", "</s>"]
        if family == "Gemma3":
            kind, special = hf.GemmaTokenizer, ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"]
        tokens = [*special, *spare, *CHARACTERS, *map("".join, merges)]
        return kind(numbered(tokens), merges, add_bos_token=True, chat_template=TEMPLATE)
    if family == "MPNet":
        return hf.MPNetTokenizer(numbered(ANGLED + BERT_VOCAB))
    return hf.BertTokenizer(numbered(BERT_VOCAB), do_lower_case=lower_case)


def layout_of(folder):
    """Without the peers' versions, which change when nothing else does."""
    layout = {}
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        if path.suffix == ".safetensors":
            tensors = sorted(deserialize(path.read_bytes()))
            content = {name: [each["dtype"], *each["shape"]] for name, each in tensors}
        else:
            content = path.read_text("utf-8")
            content = json.loads(content) if path.suffix == ".json" else content
        if isinstance(content, dict):
            content = {key: value for key, value in content.items() if key not in VERSIONS}
        layout[path.relative_to(folder).as_posix()] = content
    return layout


def layout_saved_by(save):
    with tempfile.TemporaryDirectory() as folder:
        save(folder)
        return layout_of(Path(folder))


def seeded_bytes(name, dtype, *shape):
    """Noise everywhere, as ones and zeros would hide a misplaced weight."""
    random = np.random.RandomState(zlib.crc32(name.encode()))  # whose stream NumPy never changes
    is_gain = len(shape) == 1 and name.endswith("weight")
    values = random.normal(is_gain, 0.2, shape).astype("<f4")
    if name == "final_logits_bias":  # BART's, which is not trained
        values[:] = 0
    if dtype == "BF16":
        return (values.view("<u4") >> 16).astype("<u2").tobytes()
    return values.astype({"F32": "<f4", "F16": "<f2"}[dtype]).tobytes()


def seeded_file(tensors):
    """Written here, because safetensors writes bfloat16 from no NumPy array."""
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (dtype, *shape) in tensors.items():
        start, data = len(data), data + seeded_bytes(name, dtype, *shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


def write_layout(folder, layout):
    for name, content in layout.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".safetensors":
            path.write_bytes(seeded_file(content))
        else:
            path.write_bytes((json.dumps(content) if path.suffix == ".json" else content).encode())


def published_layout(kind, *, lower_case=True, **options):
    """That of a model of a `transformers` class, with its tokenizer."""
    family = next(name for name in SIZES if kind.startswith(name))
    tokens = TOKENIZERS.get(family, family)

    def save_tokenizer(folder):
        new_tokenizer(tokens, lower_case).save_pretrained(folder)

    def save_model(folder, dtype="float32", saving=None, **settings):
        sizes = {"vocab_size": len(new_tokenizer(tokens, lower_case)), **SIZES[family]}
        config = getattr(hf, kind).config_class(
            **{"max_position_embeddings": 32} | sizes | settings
        )
        model = getattr(hf, kind)(config)
        getattr(model, CASTS[dtype])().save_pretrained(folder, **saving or {})

    tokenizer = REFERENCES.answer(
        f"tokenizer of {tokens}, {lower_case=}", lambda: layout_saved_by(save_tokenizer), PEERS
    )
    return tokenizer | REFERENCES.answer(
        f"{kind} {json.dumps(options, sort_keys=True)}",
        lambda: layout_saved_by(lambda folder: save_model(folder, **options)),
        PEERS,
    )


class Peer:
    """What `transformers` reads from a folder. Nothing is read until it is needed."""

    def __init__(self, folder, kind):
        self.folder, self.kind = folder, kind

    @cached_property
    def tokenizer(self):
        return hf.AutoTokenizer.from_pretrained(self.folder)

    @cached_property
    def loaded(self):
        """The model, and a report of the weights that were missing or unused."""
        load = getattr(hf, self.kind).from_pretrained
        return load(self.folder, dtype="float32", output_loading_info=True)

    @property
    def model(self):
        return self.loaded[0].requires_grad_(False)

    def ids(self, text):
        return self.tokenizer(text, return_tensors="pt")["input_ids"]
