"""peft's adapter_config.json, of which each setting is honoured or refused."""

import math
import re
from functools import cached_property

from .config import Config
from .family import TEXTS, TOKENS
from .patterns import Patterns

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
WRAPPER = "base_model.model."  # before the name of each tensor
OWN = "fwmatrix"  # our key in the weights' metadata
# By how the name of the model's class ends.
TASK_TYPES = {
    TEXTS: "SEQ_CLS",
    TOKENS: "TOKEN_CLS",
    "ForConditionalGeneration": "SEQ_2_SEQ_LM",
    "ForCausalLM": "CAUSAL_LM",
    "LMHeadModel": "CAUSAL_LM",
    "Model": "FEATURE_EXTRACTION",
}
_HONOURED = """peft_type task_type base_model_name_or_path revision r lora_alpha rank_pattern
    alpha_pattern use_rslora use_dora bias modules_to_save target_modules exclude_modules
    layers_to_transform layers_pattern init_lora_weights"""
# These concern training, or follow from the model, or count only beside one that is refused.
_WITHOUT_EFFECT = """peft_version auto_mapping inference_mode lora_dropout runtime_config
    fan_in_fan_out ensure_weight_tying megatron_core qalora_group_size eva_config"""
# The other ways to start, such as PiSSA's, also change the base's weights.
_STARTS = True, False, "gaussian", "eva", "orthogonal"


class AdapterConfig(Config):
    """A `module` is named as in the model that peft wrapped."""

    def check(self) -> None:
        self.choice("peft_type", "", {"LORA": None})
        self.choice("task_type", "CAUSAL_LM", dict.fromkeys(TASK_TYPES.values()))
        self.choice("bias", "none", dict.fromkeys(["none", "all", "lora_only"]))
        known = f"{_HONOURED} {_WITHOUT_EFFECT}".split()
        self.require({name: None for name in self.settings if name not in known})
        if (start := self.settings.get("init_lora_weights", True)) not in _STARTS:
            raise self.unsupported("init_lora_weights", start, " or ".join(map(str, _STARTS)))

    @property
    def is_plain(self) -> bool:
        """Whether it has only low-rank updates and whole modules, as those that we write do."""
        return not self.flag("use_dora", False) and self._find("bias", "none")[1] == "none"

    def rank(self, module: str) -> int:
        return self._of(module, "r", "rank_pattern").size("r", 8)

    def scale(self, module: str) -> float:
        rank = self.rank(module)
        alpha = self._of(module, "lora_alpha", "alpha_pattern").number("lora_alpha", 8)
        return alpha / (math.sqrt(rank) if self.flag("use_rslora", False) else rank)

    def leaves_out(self, module: str) -> str | None:
        """The setting by which peft would pass over this module's update, if there is one."""
        if self._lists("exclude_modules", module):
            return "exclude_modules"
        targets = self.settings.get("target_modules")
        if targets not in (None, "all-linear") and not self._lists("target_modules", module):
            return "target_modules"
        layers = self.settings.get("layers_to_transform")
        if layers in (None, []) or (isinstance(targets, list) and module in targets):
            return None
        for stack in _as_list(self.settings.get("layers_pattern") or r"[^.]*"):
            if found := self._match("layers_pattern", rf"(.*?\.)?{stack}\.(?P<n>\d+)\..*", module):
                return None if int(found["n"]) in _as_list(layers) else "layers_to_transform"
        return "layers_pattern"

    def _of(self, module: str, name: str, patterns: str) -> Config:
        """With the value of the first pattern that matches, in place of the usual one."""
        if not isinstance(given := self.settings.get(patterns) or {}, dict):
            raise self.unsupported(patterns, given, "a dict")
        for pattern, value in given.items():
            if self._match(patterns, rf"(.*\.)?({pattern})", module):
                return Config(f"{self.owner}, for {module},", {name: value})
        return self

    def _lists(self, name: str, module: str) -> bool:
        """A string is a regular expression, and a list holds the ends of names."""
        if isinstance(given := self.settings.get(name) or [], str):
            return bool(self._match(name, given, module))
        return any(f".{module}".endswith(f".{end}") for end in _as_list(given))

    def _match(self, name: str, pattern: str, module: str) -> re.Match[str] | None:
        try:
            return self._patterns.fullmatch(pattern, module)
        except ValueError as needed:
            raise self.unsupported(name, self.settings.get(name), str(needed)) from None

    @cached_property
    def _patterns(self) -> Patterns:
        return Patterns()


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
