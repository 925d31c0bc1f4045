"""One batch: the forward, the loss, and the walk back."""

import math
from typing import Any

from fwmatrix import Matrix, Tape, asmatrix
from transformer.core.calls import has_own_backward
from transformer.core.module import Module

from .data import holds_floats, plain_rows
from .losses import Objective, Prediction


class Predictor(Module):
    """What the loop needs of a Model."""

    _input_count = 0

    def _prediction(self, x: Any, y: Any) -> Prediction:
        """A subclass may take a shorter way than through `forward`, if that is the built-in one."""
        return Prediction(self.forward(self._as_batch(x)), y)

    def _as_batch(self, x: Any) -> Any:
        """An array of floats becomes a Matrix, but a model with its own backward gets lists."""
        if not holds_floats(x):
            return x
        return plain_rows(x, "x") if has_own_backward(self) else Matrix(x, self.dtype)

    def _check_training(self) -> None:
        if not self.training:
            raise RuntimeError("a model cannot be trained within inference()")


def add_gradients(
    model: Predictor, x: Any, y: Any, objective: Objective, weights: list[float] | None = None
) -> tuple[Prediction, float]:
    """Adds the gradient of the batch's loss to each trainable parameter's."""
    with Tape() as tape:
        prediction = model._prediction(x, asmatrix(y) if holds_floats(y) else y)
        loss = objective(prediction, weights)
        is_constant = isinstance(loss, float)
    if not math.isfinite(loss):
        raise FloatingPointError(
            f"the loss is {float(loss)}. The usual causes are NaN in the data, and a learning rate "
            "that is too high"
        )
    if not is_constant or any(p.trainable for p in model.parameters().values()):
        tape.backward(loss)
    return prediction, float(loss)
