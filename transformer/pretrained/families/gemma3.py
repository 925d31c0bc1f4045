"""Gemma 3's text models: Llama with a norm on both sides of each step, and mostly local layers."""

from transformer.core import Module
from transformer.layers import EncoderBlock
from transformer.pretrained.config import Config
from transformer.pretrained.family import in_blocks, layer_windows
from transformer.pretrained.rotary import Rotary, of_layer_type, read_rotary

from . import llama

NORMS = {
    "output_norms.0": "post_attention_layernorm",
    "norm2": "pre_feedforward_layernorm",
    "output_norms.1": "post_feedforward_layernorm",
}
NAMES = llama.NAMES | in_blocks("blocks", "layers", NORMS)
DEFAULTS = {
    "vocab_size": 262208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "max_position_embeddings": 131072,
    "tie_word_embeddings": True,
}
BIDIRECTIONAL = "use_bidirectional_attention"


class Gemma3Encoder(llama.Llama):
    """Its attention may look both ways, as EmbeddingGemma's does."""

    architecture, tokenizer, names, defaults = "Gemma3Text", "Gemma", NAMES, DEFAULTS
    activation_setting, qk_norm, gains_start_at = "hidden_activation", True, 1.0

    def read(self, config: Config) -> None:
        config.require({"attn_logit_softcapping": None, "mlp_bias": False})
        self.causal = not config.flag(BIDIRECTIONAL, False)
        super().read(config)
        self.sentence_pooling = "last" if self.causal else "mean"
        self.scale = config.number("query_pre_attn_scalar", 256) ** -0.5
        self.embedding_scale = self.d_model**0.5

    def read_windows(self, config: Config) -> list[int | None]:
        width = config.size("sliding_window", 4096)
        period = config.size("sliding_window_pattern", 6)
        slides = [(i + 1) % period != 0 for i in range(self.num_layers)]
        return layer_windows(config, width if self.causal else width // 2 + 1, slides)

    def read_rotaries(self, config: Config, context: int) -> list[Rotary]:
        scaling = config.table("rope_scaling")
        sets = (
            of_layer_type(config, "full_attention", config.number("rope_theta", 1e6), scaling),
            of_layer_type(
                config, "sliding_attention", config.number("rope_local_base_freq", 1e4), {}
            ),
        )
        full, local = (read_rotary(each, self.head_size, context) for each in sets)
        return [local if window else full for window in self.windows]

    def block(self, layer: int) -> Module:
        return EncoderBlock.from_parts(
            self.attention(layer), self.network(), norms=[self.norm(), self.norm()],
            output_norms=[self.norm(), self.norm()], norm_first=True,
        )  # fmt: skip


class Gemma3(Gemma3Encoder):
    architecture, usual_end_id = "Gemma3", 1

    def read(self, config: Config) -> None:
        config.require({BIDIRECTIONAL: False, "final_logit_softcapping": None})
        super().read(config)
