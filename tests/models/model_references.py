"""What the comparisons with PyTorch share: their records, and weights that never change."""

import zlib
from pathlib import Path

import numpy as np
from references import Lazy, References

REFERENCES = References(Path(__file__).parent)
torch = Lazy("torch")
F = torch.nn.functional


def with_drawn_weights(model, std):
    """Each from its own name, since what a model's seed gives may change.

    None is left at 0 or 1, which would hide a misplaced term.
    """
    for name, parameter in model.parameters().items():
        rng = np.random.RandomState(zlib.crc32(name.encode()))  # whose stream NumPy never changes
        parameter.value = rng.normal(float(name.endswith("gamma")), std, parameter.shape)
    return model


def joined(tensors):
    """One array, which takes less room in the records than many."""
    return np.concatenate([np.ravel(tensor) for tensor in tensors])


def by_name(model, array):
    """Undoes `joined`, of a tensor for each parameter in the order of their sorted names."""
    shapes = {name: p.shape for name, p in sorted(model.parameters().items())}
    parts = np.split(array, np.cumsum([np.prod(shape) for shape in shapes.values()])[:-1])
    return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
