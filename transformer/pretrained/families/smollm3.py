"""SmolLM3: Llama, in which every fourth layer knows nothing of positions."""

from transformer.pretrained.config import Config
from transformer.pretrained.family import layer_windows
from transformer.pretrained.rotary import Rotary

from .llama import Llama

DEFAULTS = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "num_hidden_layers": 36,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "max_position_embeddings": 32768,
    "rope_theta": 2e6,
    "tie_word_embeddings": True,
}


class SmolLM3(Llama):
    architecture, tokenizer, defaults, usual_end_id = "SmolLM3", "PreTrained", DEFAULTS, 128001

    def read_windows(self, config: Config) -> list[int | None]:
        slides = config.flag("use_sliding_window", False)
        window = config.optional_size("sliding_window") if slides else None
        return layer_windows(config, window, [not turns for turns in self.turning(config)])

    def read_rotaries(self, config: Config, context: int) -> list[Rotary]:
        pairs = zip(super().read_rotaries(config, context), self.turning(config), strict=True)
        return [rotary if turns else Rotary({}, context) for rotary, turns in pairs]

    def turning(self, config: Config) -> list[bool]:
        """Whether each layer is rotary, which is what a 1 in no_rope_layers means."""
        interval = config.size("no_rope_layer_interval", 4)
        usual = [(i + 1) % interval != 0 for i in range(self.num_layers)]
        return config.per_layer("no_rope_layers", usual, {0: False, 1: True})
