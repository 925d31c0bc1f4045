"""MPNet: RoBERTa with no token types, and with T5's relative positions as well as its own."""

from transformer.core import Module
from transformer.layers import RelativePositions
from transformer.pretrained.config import Config
from transformer.pretrained.family import in_blocks

from . import roberta

ATTENTION = {
    "attention.qkv": "attention.attn.q attention.attn.k attention.attn.v",
    "attention.output": "attention.attn.o",
    "norm1": "attention.LayerNorm",
}
NAMES = roberta.NAMES | in_blocks("blocks", "encoder.layer", ATTENTION)
NAMES["relative_positions"] = "encoder.relative_attention_bias"


class MPNet(roberta.Roberta):
    architecture, tokenizer, prefix, names = "MPNet", "MPNet", "mpnet.", NAMES
    usual_vocab_size = 30527

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config.require({"relative_attention_num_buckets": 32})
        self.token_types = 0

    def padding_id(self, config: Config) -> int:
        return 1  # whatever the configuration says

    def relative_positions(self) -> Module:
        return RelativePositions(self.n_heads, buckets=32)
