"""The one training loop, and the base class of the models that it trains."""

import math
import numbers
import operator
import os
from collections.abc import Callable, Iterable
from typing import Any

import fwmatrix
from fwmatrix import Generator, Matrix, nn

from . import checkpoint
from .data import batches, paired_rows, plain_rows, stratified_split
from .history import History
from .layers.module import Module, Seed, check_sizes, inference
from .optimizers import Optimizer, as_optimizer
from .summary import summary

# Runs one batch: (x, y) to (its mean loss, the model's output).
BatchRunner = Callable[[list[Any], list[Any]], tuple[float, Matrix]]


class Model(Module):
    """A Module whose `forward` maps a list of rows to a row of probabilities for each.

    From `forward` and `backward` it gets training, evaluation, prediction and saving.
    """

    _shuffler: Generator | None = None  # a seeded model's own, so that its seed fixes `fit` too

    def train_step(
        self, x: Any, y: Any, optimizer: Optimizer, *, label_smoothing: float = 0.0
    ) -> float:
        """Forward, loss, backward, step and zero_grad on one batch. Returns the loss."""
        return self._step(x, y, optimizer, label_smoothing)[0]

    def fit(
        self,
        x: Iterable[Any],
        y: Iterable[Any],
        *,
        epochs: int = 10,
        batch_size: int = 32,
        optimizer: Optimizer | str = "adam",
        validation: float | tuple[Iterable[Any], Iterable[Any]] | None = None,
        patience: int | None = None,
        label_smoothing: float = 0.0,
        shuffle: bool = True,
        seed: Seed = None,
        verbose: bool = True,
    ) -> History:
        """Train on from the present weights.

        `validation` is a pair (x, y), or the fraction of each class to hold out. With `patience`,
        training stops after that many epochs without a new lowest validation loss, and the best
        epoch's weights are kept. `seed` fixes the split and the shuffling, which otherwise follow
        from the model's seed.
        """
        from tqdm.auto import tqdm  # slow to import, and not needed to predict

        check_sizes(epochs=epochs, batch_size=batch_size)
        stepper = as_optimizer(optimizer)
        generator = Generator(self._shuffler if seed is None else seed)
        (x, y), held_out = _split(x, y, validation, generator)
        stopper = None if patience is None else _EarlyStopping(self, patience, held_out is not None)
        for rows in [(x, y), held_out] if held_out else [(x, y)]:
            self._check_data(*rows)

        def train(xs: list[Any], ys: list[Any]) -> tuple[float, Matrix]:
            result = self._step(xs, ys, stepper, label_smoothing)
            bar.update()
            return result

        history = History()
        self.zero_grad()
        steps = epochs * math.ceil(len(x) / batch_size)
        with tqdm(total=steps, unit="step", disable=not verbose, bar_format=_BAR) as bar:
            for epoch in range(epochs):
                bar.set_description(f"epoch {epoch + 1}/{epochs}", refresh=False)
                order = generator.permutation(len(x)) if shuffle else None
                scores = _score(train, batches(x, y, batch_size, order))
                if held_out:
                    checked = self.evaluate(*held_out, batch_size=batch_size)
                    scores |= {f"val_{name}": value for name, value in checked.items()}
                for name, value in scores.items():
                    history.history.setdefault(name, []).append(value)
                bar.set_postfix(scores, refresh=False)
                if stopper and stopper.should_stop(epoch, scores["val_loss"]):
                    break
        if stopper:
            history.best_epoch = stopper.restore()
        return history

    def evaluate(
        self, x: Iterable[Any], y: Iterable[Any], *, batch_size: int = 64
    ) -> dict[str, float]:
        """The mean "loss" and "accuracy" over the rows."""
        check_sizes(batch_size=batch_size)
        with inference():
            return _score(self._loss, batches(*paired_rows(x, y), batch_size))

    def predict(self, x: Iterable[Any], *, batch_size: int = 64) -> Matrix:
        """What `forward` gives, without dropout, and a batch at a time."""
        check_sizes(batch_size=batch_size)
        rows = plain_rows(x, "x")
        starts = range(0, max(len(rows), 1), batch_size)
        with inference():
            return fwmatrix.concatenate([self.forward(rows[i : i + batch_size]) for i in starts])

    def summary(self) -> None:
        """Print each part with its weights' shapes and their number."""
        print(summary(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which `transformer.load` opens."""
        checkpoint.save(self, path)

    def _loss(self, x: Any, y: Any, label_smoothing: float = 0.0) -> tuple[float, Matrix]:
        """The loss and the output; in training, it also adds to the gradients."""
        probs = self.forward(x)
        loss, d_probs = nn.cross_entropy(probs, y, label_smoothing=label_smoothing)
        if self.training:
            self.backward(d_probs)
        return loss, probs

    def _step(
        self, x: Any, y: Any, optimizer: Optimizer, label_smoothing: float
    ) -> tuple[float, Matrix]:
        if not self.training:
            raise RuntimeError("a model cannot be trained within inference()")
        try:
            result = self._loss(x, y, label_smoothing)
            optimizer.step(self)
        finally:
            self.zero_grad()
        return result

    def _check_data(self, x: list[Any], y: list[Any]) -> None:
        """Finds before training what would otherwise stop it part of the way through."""


_BAR = "{desc}{percentage:3.0f}% {bar:16} {elapsed}<{remaining}{postfix}"


def _split(
    x: Iterable[Any], y: Iterable[Any], validation: Any, generator: Generator
) -> tuple[tuple[list[Any], list[Any]], tuple[list[Any], list[Any]] | None]:
    if validation is None:
        return paired_rows(x, y), None
    if isinstance(validation, numbers.Real):
        return stratified_split(x, y, float(validation), seed=generator)
    return paired_rows(x, y), paired_rows(*as_pair(validation), ("validation x", "validation y"))


def as_pair(validation: Any) -> tuple[Any, Any]:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise TypeError(f"validation must be a fraction or a pair (x, y), not {validation!r:.60}")
    return validation[0], validation[1]


def _score(run: BatchRunner, pairs: Iterable[tuple[list[Any], list[Any]]]) -> dict[str, float]:
    """Means over rows, not over batches, so that a short last batch counts for what it holds."""
    total, right, rows = 0.0, 0, 0
    for x, y in pairs:
        loss, output = run(x, y)
        classes = [target[0] if isinstance(target, list) else target for target in y]  # a column
        total += loss * len(y)
        right += sum(map(operator.eq, output.argmax(axis=1), classes))
        rows += len(y)
    return {"loss": total / rows, "accuracy": right / rows}


class _EarlyStopping:
    def __init__(self, model: Module, patience: int, has_validation: bool) -> None:
        check_sizes(patience=patience)
        if not has_validation:
            raise ValueError("patience watches the validation loss, so it needs validation=")
        self.parameters, self.patience = list(model.parameters().values()), patience
        self.epoch, self.loss = 0, math.inf
        self.weights: list[Matrix] = []

    def should_stop(self, epoch: int, loss: float) -> bool:
        if loss < self.loss or not self.weights:
            self.epoch, self.loss = epoch, loss
            self.weights = [parameter.value.copy() for parameter in self.parameters]
        return epoch - self.epoch >= self.patience

    def restore(self) -> int:
        for parameter, weights in zip(self.parameters, self.weights, strict=True):
            parameter.value = weights
        return self.epoch
