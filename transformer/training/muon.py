"""Muon (Jordan et al. 2024): each hidden matrix steps equally far in all of its directions."""

import math
from collections import defaultdict
from typing import Any

from fwmatrix import Matrix, nn, stack
from transformer.core import Contents, Module, Parameter
from transformer.layers import BagEmbedding, Embedding, LearnedPositions, RelativePositions

from .optimizers import Adam, Gradient, Rate, _check_range, _State, _Work

# Each is s -> a s + b s^3 + c s^5, the nearest to 1 over all that the one before it gives (Amsel
# et al. 2025), and 1% beyond for rounding. Together they take [0.003, 1] into [0.78, 1.21].
QUINTICS = (
    (8.3019, -24.0424, 17.4699),
    (4.0078, -2.9266, 0.5425),
    (3.4896, -2.5654, 0.5028),
    (2.4973, -1.8126, 0.4217),
)
SHORTEST = 1e-4  # a line shorter than this may be only rounding, and is not stretched to 1
STACKED = 8  # matrices that iterate together; more would take memory and gain nothing
STEP_SIZE = 0.2  # the root mean square of a step of Adam's, for a rate of 1
_TABLES = Embedding, BagEmbedding, LearnedPositions, RelativePositions


class Muon(Adam):
    """A hidden matrix takes its Nesterov `momentum`, with every singular value brought near 1.

    Each neuron's part of that step is scaled to the usual size of Adam's, so `lr` means what it
    does there. Vectors, embeddings and the head that the model's `get_head` gives take Adam's
    own steps, with the other keywords.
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

    def _update(self, work: _Work, lr: float, scale: float) -> None:
        for_adam, alike = [], defaultdict(list)
        for each in work:
            w, gradient, velocity, *second_moment, _ = each
            if second_moment:
                for_adam.append(each)
            else:
                alike[min(w.shape), w.dtype].append((w, gradient, velocity))
        for group in alike.values():
            for first in range(0, len(group), STACKED):
                self._update_hidden(group[first : first + STACKED], lr, scale)
        super()._update(for_adam, lr, scale)

    def _update_hidden(
        self, work: list[tuple[Matrix, Gradient, Matrix]], lr: float, scale: float
    ) -> None:
        directions = []
        for _, gradient, velocity in work:
            gradient = scale * (gradient if isinstance(gradient, Matrix) else gradient.to_dense())
            velocity *= self.momentum
            velocity += gradient
            gradient += self.momentum * velocity
            directions.append(gradient)
        for (w, *_), step in zip(work, orthogonalized(directions), strict=True):
            nn.sgd_update(
                w, evened(step), lr, weight_decay=self.weight_decay,
                grad_scale=STEP_SIZE * math.sqrt(min(w.shape)),
            )  # fmt: skip


def orthogonalized(matrices: list[Matrix]) -> list[Matrix]:
    """Roughly U V' for each x = U S V'. Their shorter sides must be of one length.

    That is (x x')^(-1/2) x, so the iterations need only the small matrix x x'.
    """
    matrices = [x / (nn.global_norm([x]) or 1) for x in matrices]  # lest the squares overflow
    roots = _inverse_roots([x * x.T if _is_wide(x) else x.T * x for x in matrices])
    return [root * x if _is_wide(x) else x * root for root, x in zip(roots, matrices, strict=True)]


def evened(step: Matrix) -> Matrix:
    """Each column of a wide matrix, or row of a tall one, at a length of 1.

    U V' leaves those uneven, so that some neurons would hardly learn (Li et al. 2025).
    """
    lengths = step.norm(axis=0 if _is_wide(step) else 1, keepdims=True)
    return step.divide(lengths + SHORTEST)


def _inverse_roots(grams: list[Matrix]) -> list[Matrix]:
    """Each iteration is x = p(x x') x. It multiplies the root by p, and x x' by p twice.

    In a stack, a thread keeps whole matrices to itself from one product to the next.
    """
    bounds = [nn.global_norm([gram]) or 1 for gram in grams]  # on the largest eigenvalue
    gram = stack([gram / bound for gram, bound in zip(grams, bounds, strict=True)])
    roots = identity = Matrix.identity(gram.shape[-1], dtype=gram.dtype)
    for done, (a, b, c) in enumerate(QUINTICS, 1):
        factor = gram * gram
        factor *= c
        factor += b * gram
        factor += a * identity
        roots = factor * roots if done > 1 else factor
        if done < len(QUINTICS):
            gram = factor * gram * factor
    return [roots[i] / math.sqrt(bound) for i, bound in enumerate(bounds)]


def _is_wide(x: Matrix) -> bool:
    return x.shape[0] <= x.shape[1]


def _is_hidden(parameter: Parameter, model: Module) -> bool:
    if len(parameter.shape) != 2 or min(parameter.shape) == 1:
        return False
    contents = Contents(model)
    tables = (part for part in contents.modules.values() if isinstance(part, _TABLES))
    return parameter not in contents.of_heads().union(*(t.parameters().values() for t in tables))
