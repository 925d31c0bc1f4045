"""Muon (Jordan et al. 2024): each hidden matrix steps equally far in all of its directions."""

import math
from typing import Any

from fwmatrix import Matrix, nn
from transformer.core.module import Module
from transformer.core.parameter import Parameter
from transformer.core.structure import Contents
from transformer.layers.bags import BagEmbedding
from transformer.layers.embedding import Embedding
from transformer.layers.positions import LearnedPositions, RelativePositions

from .optimizers import Adam, Rate, _check_range, _State

# s -> a s + b s^3 + c s^5 lifts a small singular value fast, and keeps a large one near 1.
QUINTIC = 3.4445, -4.775, 2.0315
ITERATIONS = 4
STEP_SIZE = 0.2  # the root mean square of a step of Adam's, for a rate of 1
_TABLES = Embedding, BagEmbedding, LearnedPositions, RelativePositions


class Muon(Adam):
    """A hidden matrix takes its Nesterov `momentum`, with every singular value brought near 1.

    That step is scaled to the usual size of Adam's, so `lr` means what it does there. Vectors,
    embeddings and the model's `projection` take Adam's own steps, with the other keywords.
    """

    def __init__(self, lr: Rate = 1e-3, *, momentum: float = 0.95, **options: Any) -> None:
        super().__init__(lr, **options)
        _check_range("momentum", momentum, 1)
        self.momentum = momentum

    def _start(self, parameter: Parameter, model: Module) -> _State:
        state = super()._start(parameter, model)
        if _is_hidden(parameter, model):
            del state.moments[1]
        return state

    def _update(self, work: list[Any], lr: float, scale: float) -> None:
        for_adam = []
        for each in work:
            w, gradient, velocity, *second_moment, _ = each
            if second_moment:
                for_adam.append(each)
                continue
            gradient = scale * (gradient if isinstance(gradient, Matrix) else gradient.to_dense())
            velocity *= self.momentum
            velocity += gradient
            gradient += self.momentum * velocity
            nn.sgd_update(
                w, orthogonalized(gradient), lr, weight_decay=self.weight_decay,
                grad_scale=STEP_SIZE * math.sqrt(max(w.shape)),
            )  # fmt: skip
        super()._update(for_adam, lr, scale)


def orthogonalized(x: Matrix) -> Matrix:
    """Roughly U V', where x = U S V'. A singular value below a few hundredths of the largest stays
    below 1.

    Each iteration is x = p(x x') x. It is done on the small matrix x x', and x is multiplied once.
    """
    if not (size := nn.global_norm([x])):
        return x
    x, is_wide = x / size, x.shape[0] <= x.shape[1]
    gram = x * x.T if is_wide else x.T * x
    bound = nn.global_norm([gram])  # on the largest singular value's square
    gram /= bound
    a, b, c = QUINTIC
    constant = a * Matrix.identity(len(gram), dtype=x.dtype)
    product: Matrix | float = 1 / math.sqrt(bound)  # a number at first, which saves a product
    for left in reversed(range(ITERATIONS)):
        factor = gram * gram
        factor *= c
        factor += b * gram
        factor += constant
        product = factor * product
        if left:
            gram = factor * gram * factor
    return product * x if is_wide else x * product


def _is_hidden(parameter: Parameter, model: Module) -> bool:
    if len(parameter.shape) != 2 or min(parameter.shape) == 1:
        return False
    outer = [
        part
        for name, part in Contents(model).modules.items()
        if isinstance(part, _TABLES) or name == "projection"
    ]
    return not any(parameter in Contents(p).parameters.values() for p in outer)
