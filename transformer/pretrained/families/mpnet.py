"""MPNet: RoBERTa with no token types, and with T5's relative positions as well as its own."""

from dataclasses import replace
from typing import Any

from transformer.pretrained.family import Setting, in_blocks
from transformer.pretrained.folder import Folder

from .roberta import ROBERTA

ATTENTION = {
    "attention.qkv": "attention.attn.q attention.attn.k attention.attn.v",
    "attention.output": "attention.attn.o",
    "norm1": "attention.LayerNorm",
}


def _skip_padding(folder: Folder, keywords: dict[str, Any]) -> None:
    keywords["max_seq_len"] -= 2


MPNET = replace(
    ROBERTA,
    architecture="MPNet",
    tokenizer="MPNet",
    settings=ROBERTA.settings | {"vocab_size": Setting("vocab_size", 30527)},
    options={"token_types": 0, "padding_position": 1, "relative_buckets": 32},
    derive=_skip_padding,
    required={"relative_attention_num_buckets": 32, "is_causal": False},
    prefix="mpnet.",
    names=ROBERTA.names
    | in_blocks("blocks", "encoder.layer", ATTENTION)
    | {"relative_positions": "encoder.relative_attention_bias"},
)
