"""Layers, one after another."""

from typing import Any

from fwmatrix import Matrix
from transformer.core.module import Module
from transformer.layers.cache import given
from transformer.layers.linear import ACTIVATIONS, Activation
from transformer.training import Model

_NAMES = {function: name for name, function in ACTIVATIONS.items()} | {Matrix.tanh: "tanh"}


class Sequential(Model):
    """Each layer takes the output of the one before it. The dtype is that of the first Module.

    A layer is a Module, an activation such as "relu" or `nn.softmax`, or any function of a Matrix;
    but a model with a function of your own can only be loaded by `load_weights`.
    """

    def __init__(self, *layers: Any) -> None:
        listed = layers[0] if len(layers) == 1 and isinstance(layers[0], list | tuple) else layers
        dtype = next((layer.dtype for layer in listed if isinstance(layer, Module)), "float32")
        super().__init__(dtype=dtype)
        self.layers: list[Any] = list(listed)
        for place, layer in enumerate(listed):
            if not isinstance(layer, Module | None):  # None keeps a place while a file is loaded
                self.layers[place] = Activation(_NAMES.get(layer, layer), dtype=dtype)

    def forward(self, x: Any, *, lengths: Any = None) -> Any:
        for layer in self.layers:
            x = layer.forward(x, **given(lengths=lengths))
        return x

    def __getitem__(self, index: int) -> Any:
        return self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)
