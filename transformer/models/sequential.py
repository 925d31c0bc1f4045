"""Layers, one after another."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

from fwmatrix import Matrix
from transformer.core import Lengths, Module, given
from transformer.layers import ACTIVATIONS, Activation
from transformer.training import Model

Layer: TypeAlias = Module | str | Callable[[Matrix], Matrix]

_NAMES: dict[object, str] = {function: name for name, function in ACTIVATIONS.items()}
_NAMES[Matrix.tanh] = "tanh"


class Sequential(Model):
    """Each layer takes the output of the one before it. The dtype is that of the first Module.

    A layer is a Module, an activation such as "relu" or `nn.softmax`, or any function of a Matrix;
    but a model with a function of your own needs `save_weights` and `load_weights`.
    """

    def __init__(self, *layers: Layer | Sequence[Layer]) -> None:
        is_list = len(layers) == 1 and isinstance(layers[0], list | tuple)
        listed = cast(Sequence[Layer], layers[0] if is_list else layers)
        dtype = next((layer.dtype for layer in listed if isinstance(layer, Module)), Module.dtype)
        super().__init__(dtype=dtype)
        self.layers = [
            each if isinstance(each, Module) else Activation(_NAMES.get(each, each), dtype=dtype)
            for each in listed
        ]

    def forward(self, x: Any, *, lengths: Lengths = None) -> Any:
        for layer in self.layers:
            x = layer.forward(x, **given(lengths=lengths))
        return x

    def __getitem__(self, index: int) -> Module:
        return self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)
