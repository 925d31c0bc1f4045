"""What a family of checkpoints has to say: its configuration, and the names of its weights."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from transformer.core.module import Module
from transformer.core.parameter import Parameter
from transformer.layers.linear import fused_widths

from .folder import Folder

ACTIVATIONS = {"relu": "relu", "relu2": "relu2", "silu": "silu", "swish": "silu", "tanh": "tanh"}
ACTIVATIONS |= dict.fromkeys(["gelu", "gelu_python"], "gelu")
ACTIVATIONS |= dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu_tanh")
ACTIVATIONS |= dict.fromkeys(["gelu_python_tanh", "gelu_accurate"], "gelu_tanh")
_GATED = {"silu": "swiglu", "gelu": "geglu", "gelu_tanh": "geglu_tanh", "relu": "reglu"}
GATED_ACTIVATIONS = {name: _GATED[ours] for name, ours in ACTIVATIONS.items() if ours in _GATED}
_REQUIRED_OF_ALL: dict[str, Any] = {
    "auto_map": None,  # code of the checkpoint's own
    "quantization_config": None,
    "add_cross_attention": False,
    "pruned_heads": {},
}
_ENDINGS = {"weight": "weight", "bias": "bias", "gamma": "weight", "beta": "bias"}


class Setting(NamedTuple):
    names: str  # theirs, apart by spaces; the first that is there counts
    default: Any
    choices: dict[str, Any] | None = None  # their values to ours; otherwise it is a number or flag

    def read(self, folder: Folder, config: dict[str, Any] | None = None) -> Any:
        config = folder.config if config is None else config
        name = next((name for name in self.names.split() if config.get(name) is not None), None)
        value = self.default if name is None else config[name]
        if self.choices is not None:
            if not isinstance(value, str) or value not in self.choices:
                raise folder.unsupported(str(name), value, f"one of {', '.join(self.choices)}")
            return self.choices[value]
        if isinstance(self.default, bool):
            return bool(value)
        kinds = (int, float) if isinstance(self.default, float) else (int,)
        if name is not None and not (type(value) in kinds and 0 < value < math.inf):
            raise folder.unsupported(name, value, "a positive number")
        return value


class Tensor(NamedTuple):
    """One of theirs, as some of the last axis of one of our parameters."""

    name: str  # without the family's prefix
    in_head: bool  # and so never has it
    columns: slice
    is_transposed: bool


@dataclass(frozen=True, kw_only=True)
class Family:
    architecture: str  # how its classes' names begin in `transformers`
    tokenizer: str  # and its usual tokenizer's
    model: Any  # our class
    settings: dict[str, Setting]  # by our keyword
    options: dict[str, Any] = field(default_factory=dict)  # keywords that it always has
    derive: Callable[[Folder, dict[str, Any]], None] | None = None  # completes the keywords
    required: dict[str, Any] = field(default_factory=dict)  # see Folder.require
    # Our modules to theirs, from the embedding on, with {} for a block's number. Several are joined
    # side by side, and one that starts with / belongs to a head. "NAME gated" is for where a gate
    # changes their names.
    names: dict[str, str]
    prefix: str = ""  # before the other names, in a checkpoint with a head
    head_activation: str = "tanh"  # of a classifier
    linear_is_transposed: bool = True  # (d_out, d_in)

    def keywords(self, folder: Folder) -> dict[str, Any]:
        """For our class. Whatever would change the outputs, and is not among them, is refused."""
        folder.require(folder.config, _REQUIRED_OF_ALL | self.required)
        found = {ours: setting.read(folder) for ours, setting in self.settings.items()}
        found |= self.options
        if self.derive:
            self.derive(folder, found)
        return found

    def tensors(self, model: Module) -> Iterator[tuple[str, Parameter, list[Tensor]]]:
        """Each parameter by name, with what it is made of."""
        fused = fused_widths(model)
        for name, parameter in model.parameters().items():
            owner, _, kind = name.rpartition(".")
            pattern, numbers = re.sub(r"\.\d+\.", ".{}.", owner), re.findall(r"\.(\d+)\.", owner)
            if pattern not in self.names or kind not in _ENDINGS:
                raise ValueError(f"a {self.architecture} checkpoint has no place for {name}")
            if len(fused.get(owner, ())) > 1 and f"{pattern} gated" in self.names:
                pattern += " gated"
            sources = [source.format(*numbers) for source in self.names[pattern].split()]
            tensors, start = [], 0
            widths = fused[owner] if len(sources) > 1 else parameter.shape[-1:]
            for source, width in zip(sources, widths, strict=True):
                in_head, columns = source.startswith("/"), slice(start, start + width)
                flipped = owner in fused and (self.linear_is_transposed or in_head)
                theirs = f"{source.lstrip('/')}.{_ENDINGS[kind]}"
                tensors.append(Tensor(theirs, in_head, columns, flipped and kind == "weight"))
                start += width
            yield name, parameter, tensors


def in_blocks(ours: str, theirs: str, names: dict[str, str]) -> dict[str, str]:
    """The names within each block of a list."""
    return {
        f"{ours}.{{}}.{part}": " ".join(f"{theirs}.{{}}.{source}" for source in sources.split())
        for part, sources in names.items()
    }
