"""Qwen2: Llama with biases. Qwen3, as in Qwen3-Embedding: Llama with query and key norms."""

from transformer.pretrained.config import Config
from transformer.pretrained.family import MOST_LAYERS, layer_windows

from .llama import Llama

DEFAULTS = {
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
}


class Qwen2(Llama):
    architecture, tokenizer, defaults = "Qwen2", "Qwen2", DEFAULTS

    def read(self, config: Config) -> None:
        super().read(config)
        self.qkv_bias, self.output_bias, self.mlp_bias = True, False, False

    def read_windows(self, config: Config) -> list[int | None]:
        slides = config.flag("use_sliding_window", False)
        window = config.optional_size("sliding_window") if slides else None
        first = config.index("max_window_layers", 28, MOST_LAYERS) if slides else 0
        return layer_windows(config, window, [i >= first for i in range(self.num_layers)])


class Qwen3(Qwen2):
    architecture, defaults, qk_norm = "Qwen3", DEFAULTS | {"head_dim": 128}, True

    def read(self, config: Config) -> None:
        super().read(config)
        self.qkv_bias = self.output_bias = config.flag("attention_bias", False)
