"""RoBERTa and XLM-RoBERTa: BERT, with positions that count on from the padding token's id."""

from dataclasses import replace
from typing import Any

from transformer.pretrained.family import Setting
from transformer.pretrained.folder import Folder

from .bert import BERT


def _skip_padding(folder: Folder, keywords: dict[str, Any]) -> None:
    padding = folder.config.get("pad_token_id", 1)
    if type(padding) is not int or padding < 0:
        raise folder.unsupported("pad_token_id", padding, "a token's id")
    keywords["padding_position"] = padding
    keywords["max_seq_len"] -= padding + 1


ROBERTA = replace(
    BERT,
    architecture="Roberta",
    tokenizer="Roberta",
    settings=BERT.settings | {"vocab_size": Setting("vocab_size", 50265)},
    derive=_skip_padding,
    prefix="roberta.",
    names=BERT.names
    | {"projection.linear1": "/classifier.dense", "projection.linear2": "/classifier.out_proj"},
)
XLM_ROBERTA = replace(
    ROBERTA, architecture="XLMRoberta", tokenizer="XLMRoberta", settings=BERT.settings
)
