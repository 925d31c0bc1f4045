"""The tiny random checkpoints in published/. Writing one needs `transformers` and PyTorch."""

import json
import string

from fwmatrix import Matrix, save_matrices

WORDS = ["the", "cat", "dog", "good", "bad"]
LETTERS = [*string.ascii_lowercase, *".:"]
WORD_PIECES = [*WORDS, *LETTERS, *(f"##{letter}" for letter in string.ascii_lowercase)]
ANGLED = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message.role[0] }}: "
    "{{ message.content }}{{ eos_token }}{% endfor %}{% if add_generation_prompt %}a:{% endif %}"
)

ENCODER = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2}
ENCODER |= {"intermediate_size": 6, "max_position_embeddings": 40}
DECODER = ENCODER | {"hidden_size": 8, "num_key_value_heads": 1, "max_position_embeddings": 64}
DECODER |= {"bos_token_id": 1, "eos_token_id": 2}
DISTILBERT = {"dim": 4, "n_layers": 1, "n_heads": 2, "hidden_dim": 6, "max_position_embeddings": 40}
GPT2 = {"n_embd": 4, "n_layer": 1, "n_head": 2, "n_positions": 64}
GPT2 |= {"bos_token_id": 0, "eos_token_id": 0}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 16, "rope_theta": 50.0}
T5 = {"d_model": 4, "num_layers": 1, "num_heads": 2, "d_kv": 3, "d_ff": 6}
T5 |= {"decoder_start_token_id": 0, "relative_attention_num_buckets": 8}


def labelled(*labels):
    return {"id2label": dict(enumerate(labels)), "label2id": numbered(labels)}


def numbered(tokens):
    return {token: i for i, token in enumerate(tokens)}


# A folder's class in `transformers`, and its configuration.
CHECKPOINTS = {
    "tiny-bert": ("BertModel", ENCODER),
    "tiny-bert-reranker": ("BertForSequenceClassification", ENCODER | {"num_labels": 1}),
    "tiny-distilbert": (
        "DistilBertForSequenceClassification",
        DISTILBERT | labelled("neutral", "positive", "negative"),
    ),
    "tiny-roberta": ("RobertaForSequenceClassification", ENCODER | labelled("yes", "no")),
    "tiny-xlm-roberta": (
        "XLMRobertaForTokenClassification",
        ENCODER | labelled("O", "B-PET", "I-PET"),
    ),
    "tiny-mpnet": ("MPNetModel", ENCODER),
    "tiny-gpt2": ("GPT2LMHeadModel", GPT2),
    "tiny-llama": ("LlamaForCausalLM", DECODER | {"rope_parameters": LLAMA3}),
    "tiny-qwen2": ("Qwen2ForCausalLM", DECODER | {"tie_word_embeddings": True}),
    "tiny-qwen3": ("Qwen3ForCausalLM", DECODER | {"head_dim": 6}),
    "tiny-t5": ("T5ForConditionalGeneration", T5),
    "tiny-t5-gated": (
        "T5ForConditionalGeneration",
        T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    ),
}


def byte_pairs(special, space="Ġ"):
    """(vocabulary, merges), of the bytes that the records' texts have."""
    merges = [(space, letter) for letter in "cdgt"]
    return numbered([*special, space, *LETTERS, *map("".join, merges)]), merges


def new_tokenizer(hf, kind):
    unigrams = [(f"▁{word}", -1.0) for word in WORDS] + [(each, -4.0) for each in ["▁", *LETTERS]]
    if kind.startswith("GPT2"):
        return hf.GPT2Tokenizer(*byte_pairs(["<|endoftext|>"]))
    if kind.startswith("Qwen"):
        pairs = byte_pairs(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
        return hf.Qwen2Tokenizer(*pairs, eos_token="<|im_end|>", chat_template=TEMPLATE)
    if kind.startswith("Llama"):
        pairs = byte_pairs(["<unk>", "<s>", "</s>"], space="▁")
        return hf.LlamaTokenizer(*pairs, add_bos_token=True, chat_template=TEMPLATE)
    if kind.startswith("Roberta"):
        return hf.RobertaTokenizer(*byte_pairs(ANGLED))
    if kind.startswith("XLMRoberta"):
        return hf.XLMRobertaTokenizer([(token, 0.0) for token in ANGLED] + unigrams)
    if kind.startswith("T5"):
        special = [(token, 0.0) for token in ("<pad>", "</s>", "<unk>")]
        return hf.T5Tokenizer(special + unigrams, extra_ids=2)
    if kind.startswith("MPNet"):
        return hf.MPNetTokenizer(numbered([*ANGLED, "[UNK]", *WORD_PIECES]))
    return hf.BertTokenizer(numbered(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORD_PIECES]))


def add_sentence_modules(folder):
    """As sentence-transformers lays them out: a pooling, a Dense module, a norm, and prompts."""
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3_Norm"}
    files = {
        "modules.json": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (kind, path) in enumerate(paths.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": 32, "do_lower_case": False},
        "config_sentence_transformers.json": {
            "prompts": {"query": "q: ", "document": "d: "},
            "default_prompt_name": "document",
        },
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True, "include_prompt": False},
        "2_Dense/config.json": {"in_features": 4, "out_features": 3, "bias": True}
        | {"activation_function": "torch.nn.modules.activation.Tanh"},
    }
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents))
    weights = {
        "linear.weight": Matrix.normal(3, 4, seed=0, dtype="float32"),
        "linear.bias": Matrix.normal(3, seed=1, dtype="float32"),
    }
    save_matrices(folder / "2_Dense" / "model.safetensors", weights)


def publish(folder):
    """Writes the checkpoint that has the folder's name."""
    import torch
    import transformers

    kind, settings = CHECKPOINTS[folder.name]
    cls, tokenizer = getattr(transformers, kind), new_tokenizer(transformers, kind)
    torch.manual_seed(0)
    model = cls(cls.config_class(vocab_size=len(tokenizer), **settings))
    for parameter in model.parameters():  # ones and zeros would hide a misplaced weight
        parameter.data += 0.4 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if folder.name == "tiny-mpnet":
        add_sentence_modules(folder)
