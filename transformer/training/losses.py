"""What training minimises, and the weights that examples have in it."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, repeat, zip_longest
from typing import Any, NamedTuple, TypeAlias

from fwmatrix import Matrix, asmatrix, nn
from transformer.core import check_choice

from .data import Column, plain_rows

Loss: TypeAlias = str | Callable[[Matrix, Any], Matrix | float]
UNSCORED = -100  # a token's target that does not count, as in PyTorch
NEAREST_TO_CERTAIN = 1e-7  # a probability is kept this far from 0 and 1, so that its log is finite


class Prediction(NamedTuple):
    """A model's answer to a batch."""

    output: Matrix  # a row for each target
    targets: Any
    are_logits: bool = False  # the model's last softmax was left to the loss
    pad_id: int | None = None  # a target that does not count
    lengths: list[int] | None = None  # each example's number of targets, if it may not be 1
    best: list[int] | None = (
        None  # each row's likeliest class, given where the loss may overwrite the output
    )


@dataclass
class Metrics:
    """Sums over targets, not over batches, so that a short batch counts for what it holds."""

    loss: float = 0.0
    right: float = 0
    count: int = 0

    @classmethod
    def of(cls, parts: Iterable["Metrics"]) -> "Metrics":
        whole = cls()
        for part in parts:
            whole.loss += part.loss
            whole.right += part.right
            whole.count += part.count
        return whole

    def scores(self, with_accuracy: bool = True) -> dict[str, float]:
        if not self.count:
            raise ValueError("there is nothing to predict: every target is padding")
        accuracy = {"accuracy": self.right / self.count} if with_accuracy else {}
        return {"loss": self.loss / self.count, **accuracy}


def _binary_cross_entropy(probs: Matrix, targets: Matrix) -> Matrix:
    if probs.min() < 0 or probs.max() > 1:
        raise ValueError(
            "binary_cross_entropy needs outputs from 0 to 1; end the model with nn.sigmoid, or "
            "pass from_logits=True"
        )
    yes, no = (p.maximum(NEAREST_TO_CERTAIN).log() for p in (probs, 1 - probs))
    return -targets.hadamard(yes) - (1 - targets).hadamard(no)


def _binary_cross_entropy_of_logits(logits: Matrix, targets: Matrix) -> Matrix:
    """log(1 + exp(z)) - t z, with no exponential that can overflow."""
    size = abs(logits)
    return (logits + size) / 2 + (-size).exp().log1p() - targets.hadamard(logits)


ELEMENTWISE: dict[str, Callable[[Matrix, Matrix], Matrix]] = {
    "mse": lambda output, targets: (output - targets).power(2),
    "mae": lambda output, targets: abs(output - targets),
    "binary_cross_entropy": _binary_cross_entropy,
}


@dataclass
class Objective:
    loss: Loss = "cross_entropy"
    label_smoothing: float = 0.0
    positive_weights: list[float] | None = None  # for each output, where its target is 1
    offsets: list[float] | None = None  # added to the logits, which the prediction must hold
    from_logits: bool = False  # `forward` leaves out the last softmax or sigmoid

    def __post_init__(self) -> None:
        if not 0 <= self.label_smoothing <= 1:
            raise ValueError(f"label_smoothing must be from 0 to 1, not {self.label_smoothing}")
        if self.loss != "cross_entropy" and not callable(self.loss):
            check_choice("loss, if not a function,", self.loss, ["cross_entropy", *ELEMENTWISE])
        if self.label_smoothing and not self.has_accuracy:
            raise ValueError("label_smoothing is only for a cross-entropy")
        if self.from_logits and not self.has_accuracy:
            raise ValueError("from_logits is only for a cross-entropy")

    @property
    def has_accuracy(self) -> bool:
        return self.loss in ("cross_entropy", "binary_cross_entropy")

    def __call__(
        self, prediction: Prediction, weights: list[float] | None = None
    ) -> Matrix | float:
        """The mean loss, in which each example's is multiplied by its weight."""
        output, targets, are_logits, pad_id, lengths, best = prediction
        if self.from_logits and are_logits:
            raise ValueError("this model returns probabilities, so leave from_logits out")
        if weights is not None and lengths is not None:
            weights = list(chain.from_iterable(map(repeat, weights, lengths)))
        if self.loss == "cross_entropy":
            if isinstance(targets, Matrix):
                raise TypeError('each target must be an integer; for floats, try loss="mse"')
            if weights is not None and lengths is None:  # an example may have many rows
                rows_each = math.prod(asmatrix(output).shape[1:-1])
                weights = [weight for weight in weights for _ in range(rows_each)]
            if self.offsets is not None:
                output = output + Matrix(self.offsets, output.dtype)
            return nn.cross_entropy(
                output, targets, from_logits=are_logits or self.from_logits, pad_id=pad_id,
                label_smoothing=self.label_smoothing, weights=weights, overwrite=best is not None,
            )[0]  # fmt: skip
        output = nn.softmax(output) if are_logits else asmatrix(output)
        if pad_id is not None:
            rows = [row for row, target in enumerate(targets) if target != pad_id]
            output, targets = output.take(rows, axis=0), [targets[row] for row in rows]
            weights = weights and [weights[row] for row in rows]
        if not callable(self.loss):
            wanted = _shaped_like(output, targets)
            if self.has_accuracy and (wanted.min() < 0 or wanted.max() > 1):
                raise ValueError("binary_cross_entropy needs targets from 0 to 1")
            loss = _binary_cross_entropy_of_logits if self.from_logits else ELEMENTWISE[self.loss]
            each = loss(output, wanted + self.label_smoothing * (0.5 - wanted))
            if self.positive_weights is not None:
                each = each.hadamard(wanted.hadamard(self.positive_weights) + 1 - wanted)
            by_row = each.reshape(len(each), -1)
            return (by_row if weights is None else by_row.T.hadamard(weights)).mean()
        if weights is None:
            return self.loss(output, targets)
        losses = (self.loss(output[i : i + 1], targets[i : i + 1]) for i in range(len(output)))
        return sum(map(operator.mul, weights, losses)) / len(output)

    def metrics(self, prediction: Prediction, loss: float) -> Metrics:
        output, targets, right = asmatrix(prediction.output), prediction.targets, 0.0
        if self.loss == "cross_entropy":
            while len(targets) and isinstance(targets[0], list):  # down to a class for each row
                targets = list(chain.from_iterable(targets))
        count = len(targets) - (prediction.pad_id is not None and targets.count(prediction.pad_id))
        if self.loss == "cross_entropy":
            rows = output.reshape(len(targets), output.shape[-1])
            best = prediction.best or rows.argmax(1).tolist()
            counted = [None if t == prediction.pad_id else t for t in targets]
            right = sum(map(operator.eq, best, counted))
        elif self.has_accuracy:  # the share of a row's outputs on their target's side of a half
            leanings = output if self.from_logits else output - 0.5
            sides = leanings.hadamard(_shaped_like(output, targets) - 0.5).sign()
            right = sides.maximum(0).mean() * count
        return Metrics(loss * count, right, count)


def example_weights(
    y: Column, class_weight: str | Mapping[int, float] | None, sample_weight: list[float] | None
) -> list[float] | None:
    """The product of both kinds, scaled to a mean of 1."""
    if class_weight is None and sample_weight is None:
        return None
    weights = sample_weight or [1] * len(y)
    if class_weight is not None:
        classes = _classes(plain_rows(y, "y"))
        if not all(isinstance(c, int | float) and c % 1 == 0 for c in classes):
            raise ValueError("class_weight needs one class number for each row of y")
        if class_weight == "balanced":
            class_weight = {c: 1 / count for c, count in Counter(classes).items()}
        if not isinstance(class_weight, Mapping) or not class_weight.keys() & set(classes):
            raise ValueError(
                f'class_weight is "balanced" or a dict by class number, not {class_weight!r:.60}'
            )
        weights = [w * class_weight.get(c, 1) for w, c in zip(weights, classes, strict=True)]
    if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise ValueError("each weight must be at least 0 and finite, and one above 0")
    mean = sum(weights) / len(weights)
    return [weight / mean for weight in weights]


def _classes(targets: Column) -> list[Any]:
    """They may be a column."""
    return [t[0] if isinstance(t, list) and len(t) == 1 else t for t in targets]


def _shaped_like(output: Matrix, targets: Column) -> Matrix:
    """A vector may stand for a column. Anything else would broadcast into a wrong loss."""
    wanted = asmatrix(targets, output.dtype)
    if any(a != b for a, b in zip_longest(output.shape, wanted.shape, fillvalue=1)):
        raise ValueError(f"the output has shape {output.shape}, but the targets {wanted.shape}")
    return wanted.reshape(output.shape)
