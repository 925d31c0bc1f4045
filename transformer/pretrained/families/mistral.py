"""Mistral: Llama with a sliding window."""

from transformer.core import Json
from transformer.pretrained.config import Config
from transformer.pretrained.family import AS_IN_FILE, layer_windows

from .llama import Llama

DEFAULTS: Json = {
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "sliding_window": 4096,
}


class Mistral(Llama):
    architecture, tokenizer, defaults = "Mistral", AS_IN_FILE, DEFAULTS

    def read(self, config: Config) -> None:
        config.require({"attention_bias": False, "mlp_bias": False})
        super().read(config)

    def read_windows(self, config: Config) -> list[int | None]:
        window = config.optional_size("sliding_window")
        return layer_windows(config, window, [True] * self.num_layers)
