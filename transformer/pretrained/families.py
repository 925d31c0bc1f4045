"""Each family of checkpoints as a table, and our model built from it."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from fwmatrix import Matrix, concatenate
from transformer.core.checks import check_sizes
from transformer.core.module import Module
from transformer.core.parameter import weights_to_be_loaded
from transformer.core.structure import Contents
from transformer.layers.linear import FeedForward, Linear
from transformer.models.bert import Bert
from transformer.models.language import LanguageModel

from .folder import Folder


class Family(NamedTuple):
    settings: dict[str, tuple[str | None, Any]]  # ours, to their name and their default
    required: dict[str, Any]  # their settings that must be absent or have this value
    prefix: str  # before most names, in a checkpoint with a head
    block: str
    layers: dict[str, str]  # ours to theirs. Several are joined side by side
    head_activation: str = ""
    linear_is_transposed: bool = True  # (d_out, d_in)


BERT = Family(
    {
        "num_layers": ("num_hidden_layers", 12),
        "d_model": ("hidden_size", 768),
        "n_heads": ("num_attention_heads", 12),
        "vocab_size": ("vocab_size", 30522),
        "max_seq_len": ("max_position_embeddings", 512),
        "d_ff": ("intermediate_size", 3072),
        "activation": ("hidden_act", "gelu"),
        "eps": ("layer_norm_eps", 1e-12),
    },
    {"position_embedding_type": "absolute", "is_decoder": False},
    "bert.",
    "encoder.layer.{}.",
    {
        "embedding": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "embedding_norm": "embeddings.LayerNorm",
        "attention.qkv": "attention.self.query attention.self.key attention.self.value",
        "attention.output": "attention.output.dense",
        "norm1": "attention.output.LayerNorm",
        "feed_forward.linear1": "intermediate.dense",
        "feed_forward.linear2": "output.dense",
        "norm2": "output.LayerNorm",
        "projection.linear1": "pooler.dense",
        "projection.linear2": "classifier",
    },
    head_activation="tanh",
)
DISTILBERT = Family(
    {
        "num_layers": ("n_layers", 6),
        "d_model": ("dim", 768),
        "n_heads": ("n_heads", 12),
        "vocab_size": ("vocab_size", 30522),
        "max_seq_len": ("max_position_embeddings", 512),
        "d_ff": ("hidden_dim", 3072),
        "activation": ("activation", "gelu"),
        "eps": (None, 1e-12),
    },
    {},
    "distilbert.",
    "transformer.layer.{}.",
    {
        "embedding": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "embedding_norm": "embeddings.LayerNorm",
        "attention.qkv": "attention.q_lin attention.k_lin attention.v_lin",
        "attention.output": "attention.out_lin",
        "norm1": "sa_layer_norm",
        "feed_forward.linear1": "ffn.lin1",
        "feed_forward.linear2": "ffn.lin2",
        "norm2": "output_layer_norm",
        "projection.linear1": "pre_classifier",
        "projection.linear2": "classifier",
    },
    head_activation="relu",
)
GPT2 = Family(
    {
        "num_layers": ("n_layer", 12),
        "d_model": ("n_embd", 768),
        "n_heads": ("n_head", 12),
        "vocab_size": ("vocab_size", 50257),
        "max_seq_len": ("n_positions", 1024),
        "d_ff": ("n_inner", None),
        "activation": ("activation_function", "gelu_new"),
        "eps": ("layer_norm_epsilon", 1e-5),
    },
    {
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "tie_word_embeddings": True,
    },
    "transformer.",
    "h.{}.",
    {
        "embedding": "wte",
        "positions": "wpe",
        "norm1": "ln_1",
        "attention.qkv": "attn.c_attn",
        "attention.output": "attn.c_proj",
        "norm2": "ln_2",
        "feed_forward.linear1": "mlp.c_fc",
        "feed_forward.linear2": "mlp.c_proj",
        "final_norm": "ln_f",
    },
    linear_is_transposed=False,
)
_REQUIRED_OF_ALL = {"add_cross_attention": False, "pruned_heads": {}, "quantization_config": None}
_ACTIVATIONS = {"gelu": "gelu", "relu": "relu", "silu": "silu", "swish": "silu", "tanh": "tanh"}
_ACTIVATIONS |= dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu_tanh")
# A parameter's last name, to theirs. Old checkpoints also say gamma and beta.
_KINDS = {
    "weight": ["weight"],
    "bias": ["bias"],
    "gamma": ["weight", "gamma"],
    "beta": ["bias", "beta"],
}


def load_encoder(
    folder: Folder, precision: str, *, with_head: bool
) -> tuple[Bert, list[str] | None]:
    """The model, and if it has a classification head that was asked for, its labels."""
    family = _family(folder, {"bert": BERT, "distilbert": DISTILBERT})
    labels = _labels(folder) if with_head else None
    with folder.weights() as weights, weights_to_be_loaded(folder.sizes()):
        model: Bert = _build(Bert, folder, family)
        if labels:
            head = FeedForward(model.d_model, model.d_model, activation=family.head_activation)
            head.linear2 = Linear(model.d_model, len(labels))
            model.set_head("first", head, len(labels))
        _fill(model, folder, family, weights, precision)
        if family is BERT:  # a lone text is all of the first type, so that adds to every position
            shape = folder.config.get("type_vocab_size", 2), model.d_model
            types = _read(
                folder, family, weights, ["embeddings.token_type_embeddings.weight"], shape
            )
            model.parameters()["positions.weight"].value += types[0]
    return model, labels


def load_language_model(folder: Folder, precision: str) -> LanguageModel:
    family = _family(folder, {"gpt2": GPT2})
    with folder.weights() as weights, weights_to_be_loaded(folder.sizes()):
        model: LanguageModel = _build(
            LanguageModel, folder, family, norm_first=True, tie_embeddings=True, embedding="plain"
        )
        _fill(model, folder, family, weights, precision)
    return model


def _family(folder: Folder, families: dict[str, Family]) -> Family:
    kind = folder.config.get("model_type")
    if not isinstance(kind, str) or kind not in families:
        raise folder.unsupported("model_type", kind, f"{' or '.join(families)}, for this task,")
    for setting, value in (_REQUIRED_OF_ALL | families[kind].required).items():
        if folder.config.get(setting, value) != value:
            raise folder.unsupported(setting, folder.config[setting], repr(value))
    return families[kind]


def _labels(folder: Folder) -> list[str] | None:
    config = folder.config
    if "ForSequenceClassification" not in str(config.get("architectures")):
        return None
    if not (names := config.get("id2label")):
        check_sizes(num_labels=(count := config.get("num_labels", 2)))
        names = {str(i): f"LABEL_{i}" for i in range(count)}
    problem = "regression" if len(names) < 2 else config.get("problem_type")
    if problem not in (None, "single_label_classification"):
        raise folder.unsupported("problem_type", problem, "one label for each text")
    if set(names) != set(map(str, range(len(names)))):
        raise ValueError(f"{folder.name}: id2label must number its labels from 0")
    return [names[str(i)] for i in range(len(names))]


def _build(cls: Any, folder: Folder, family: Family, **options: Any) -> Any:
    found = {}
    for ours, (theirs, default) in family.settings.items():
        found[ours] = value = folder.config.get(theirs, default) if theirs else default
        if ours == "activation" and str(value) not in _ACTIVATIONS:
            raise folder.unsupported(str(theirs), value, f"one of {', '.join(_ACTIVATIONS)}")
        numeric = isinstance(value, int | float if ours == "eps" else int) and value > 0
        if ours != "activation" and value != default and not numeric:
            raise folder.unsupported(str(theirs), value, "a positive number")
    found["activation"] = _ACTIVATIONS[found["activation"]]
    try:
        return cls(**found, **options)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{folder.name}: {error}") from None


def _fill(
    model: Module, folder: Folder, family: Family, weights: Mapping[str, Matrix], precision: str
) -> None:
    """Each parameter is read and packed in turn, so memory holds little more than the model."""
    contents = Contents(model)
    for name, parameter in contents.parameters.items():
        owner, _, kind = name.rpartition(".")
        block, layer = "", owner
        if numbered := re.fullmatch(r"blocks\.(\d+)\.(.*)", owner):
            block, layer = family.block.format(numbered[1]), numbered[2]
        sources = family.layers[layer].split()
        shape = (*parameter.shape[:-1], parameter.shape[-1] // len(sources))
        flip = family.linear_is_transposed and isinstance(contents.modules[owner], Linear)
        parts = []
        for source in sources:
            names = [f"{block}{source}.{ending}" for ending in _KINDS[kind]]
            parts.append(_read(folder, family, weights, names, shape[::-1] if flip else shape))
        joined = concatenate(parts) if len(parts) > 1 else parts[0]
        parameter._adopt(joined.T if flip and kind == "weight" else joined)
        del parts, joined
        if kind == "weight":  # through a tie too, as GPT-2's table is its projection
            for user in [name, *(other for other, first in contents.ties.items() if first == name)]:
                contents.modules[user.rpartition(".")[0]]._pack(precision)


def _read(
    folder: Folder,
    family: Family,
    weights: Mapping[str, Matrix],
    names: list[str],
    shape: tuple[int, ...],
) -> Matrix:
    advice = "the checkpoint is incomplete, or does not match its config.json; download it again"
    for name in (prefix + name for name in names for prefix in (family.prefix, "")):
        if name in weights:
            if (matrix := weights[name]).shape != shape:
                raise ValueError(
                    f"{folder.name}: {name} has shape {matrix.shape}, not {shape}: {advice}"
                )
            return matrix
    raise ValueError(f"{folder.name} has no weight {names[0]}: {advice}")
