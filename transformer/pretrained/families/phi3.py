"""Phi-3, Phi-3.5 and Phi-4: Mistral with joined weights, which may turn only part of each head."""

from transformer.pretrained.config import Config
from transformer.pretrained.family import in_blocks
from transformer.pretrained.rotary import Rotary, read_rotary

from . import llama
from .mistral import Mistral

JOINED = {"attention.qkv": "self_attn.qkv_proj", "feed_forward.linear1": "mlp.gate_up_proj"}
NAMES = llama.NAMES | in_blocks("blocks", "layers", JOINED)
DEFAULTS = {
    "vocab_size": 32064,
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "max_position_embeddings": 4096,
    "original_max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
}
ROTARY_KINDS = {"default": "default"} | dict.fromkeys(["longrope", "su", "yarn"], "longrope")


class Phi3(Mistral):
    architecture, names, defaults, usual_end_id = "Phi3", NAMES, DEFAULTS, 32000
    adopted_code = "configuration_phi3.Phi3", "modeling_phi3.Phi3", "Xenova/gpt-4o"

    def read(self, config: Config) -> None:
        config.require({"layer_types": None, "lm_head_bias": False})
        super().read(config)

    def read_rotaries(self, config: Config, context: int) -> list[Rotary]:
        size, kinds = self.head_size, ROTARY_KINDS
        rotary = read_rotary(config, size, context, kinds=kinds, may_be_partial=True)
        return [rotary] * self.num_layers
