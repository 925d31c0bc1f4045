"""The base class of the models: training, evaluation, prediction and saving."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import fwmatrix
from fwmatrix import Generator, Matrix, Tape, asmatrix
from transformer.core import (
    FilePath,
    Module,
    NotPlainError,
    Seed,
    check_sizes,
    check_whole,
    decode,
    inference,
    save,
    summary,
)

from .data import (
    Batches,
    Column,
    RowBatches,
    examples_of,
    hold_out,
    holds_floats,
    matrix_or_rows,
    paired_rows,
)
from .history import History
from .job import Job
from .loop import Callback, Loop, Plan, evaluate
from .losses import Loss, Objective, Prediction, example_weights
from .optimizers import Optimizer, as_optimizer
from .processes import SingleProcess


class Model(Module):
    """A Module that gets training, evaluation, prediction and saving from its `forward`.

    `forward` takes a batch: a Matrix if x is one or is an array of floats, and otherwise a list of
    rows. It returns a row for each example, which for the default loss holds probabilities.
    """

    shuffler: Generator | None = None  # a seeded model's own, so that its seed fixes `fit` too
    _has_classes = True  # whether a row of y can be one class

    def train_step(
        self,
        x: Column,
        y: Column,
        optimizer: Optimizer,
        *,
        loss: Loss = "cross_entropy",
        from_logits: bool = False,
        label_smoothing: float = 0.0,
    ) -> float:
        """Forward, loss, backward, step and zero_grad on one batch. Returns the loss."""
        self._check_training()
        try:
            objective = Objective(loss, label_smoothing, from_logits=from_logits)
            _, value = self._add_gradients(x, y, objective)
            optimizer.step(self)
        finally:
            self.zero_grad()
        return value

    def fit(
        self,
        x: Iterable[object],
        y: Iterable[object],
        *,
        epochs: int = 10,
        batch_size: int = 32,
        batch_tokens: int | None = None,
        minutes: float | None = None,
        optimizer: Optimizer | str = "adam",
        loss: Loss = "cross_entropy",
        from_logits: bool = False,
        class_weight: str | Mapping[int, float] | None = None,
        sample_weight: Iterable[float] | None = None,
        callbacks: Iterable[Callback] = (),
        validation: float | tuple[Iterable[object], Iterable[object]] | None = None,
        patience: int | None = None,
        keep_best: str | None = None,
        label_smoothing: float = 0.0,
        shuffle: bool = True,
        seed: Seed = None,
        checkpoint: FilePath | None = None,
        distributed: bool = False,
        verbose: bool = True,
    ) -> History:
        """Train on from the present weights.

        `loss` is "cross_entropy", "binary_cross_entropy", "mse", "mae", or a function from (output,
        targets) to their mean loss. Each example counts by its `sample_weight`, times its class's
        in `class_weight`, a dict or "balanced". After each epoch, each of `callbacks` gets (epoch,
        scores), and one that returns True stops the training.

        With `from_logits`, a cross-entropy takes `forward`'s output as logits, not probabilities.

        With `batch_tokens`, a batch is rows of like length that hold about that many ids. Training
        stops after `minutes`, and a decay schedule is hurried to end then too.

        `validation` is a pair (x, y), or the fraction, of each class, to hold out. The weights that
        are kept are those of the epoch with the best `keep_best`, "val_loss" or "val_accuracy".
        With `patience`, that is "val_loss" by default, and training stops after that many epochs
        without a new best. `seed` fixes the split and the shuffling, which otherwise follow from
        the model's seed.

        With a `checkpoint` path, the same call carries on from where it was stopped. With
        `distributed`, the ranks of an MPI job share each batch.
        """
        with Job(self.shuffler if seed is None else seed, checkpoint, distributed, verbose) as job:
            check_sizes(epochs=epochs, batch_size=batch_size)
            if batch_tokens is not None:
                check_sizes(batch_tokens=batch_tokens)
            stepper = as_optimizer(optimizer)
            objective = Objective(loss, label_smoothing, from_logits=from_logits)
            x, y = examples_of(x, y)
            if sample_weight is not None:
                sample_weight = paired_rows(y, sample_weight, ("y", "sample_weight"))[1]
            classes = y if self._has_classes and objective.has_accuracy else None
            columns = x, y, sample_weight
            examples, held_out = hold_out(columns, validation, job.generator, examples_of, classes)
            for each in [examples, held_out] if held_out else [examples]:
                self._check_data(each[0], each[1], objective)
            x, y, sample_weight = examples
            weights = example_weights(y, class_weight, sample_weight)
            batches_of = partial(RowBatches, size=batch_size, tokens=batch_tokens)
            plan = Plan(
                batches=batches_of(x, y, weights=weights),
                held_out=held_out and batches_of(*held_out),
                optimizer=stepper, shuffler=job.generator if shuffle else None, epochs=epochs,
                minutes=minutes, patience=patience, keep_best=keep_best, objective=objective,
                callbacks=list(callbacks),
            )  # fmt: skip
            return Loop(self, plan, job).run()

    def evaluate(
        self,
        x: Iterable[object],
        y: Iterable[object],
        *,
        batch_size: int = 64,
        loss: Loss = "cross_entropy",
        from_logits: bool = False,
    ) -> dict[str, float]:
        """The mean "loss" over the targets, and a cross-entropy's "accuracy". Not of padding."""
        check_sizes(batch_size=batch_size)
        x, y = examples_of(x, y)
        return self._evaluate(RowBatches(x, y, batch_size), loss, from_logits)

    def predict(self, x: Iterable[Any], *, batch_size: int = 64) -> Matrix:
        """What `forward` gives, without dropout, and a batch at a time."""
        check_sizes(batch_size=batch_size)
        rows = matrix_or_rows(x, "x")
        batches = (rows[i : i + batch_size] for i in range(0, max(len(rows), 1), batch_size))
        with inference():
            return fwmatrix.concatenate([self.forward(self._as_batch(each)) for each in batches])

    def summary(self) -> None:
        """Print each part with its weights' shapes and their number."""
        print(summary(self))

    def save(self, path: FilePath, *, optimizer: Optimizer | None = None) -> None:
        """Write one safetensors file, which `transformer.load` opens.

        A model that would load differently, as after its `forward` was patched, is refused.
        With an `optimizer`, `load(path, optimizer=True)` gives both, to go on with the same bits.
        """
        check_whole(self)
        if optimizer is None:
            save(self, path)
            return
        section, moments = as_optimizer(optimizer)._export(self)
        try:
            decode(section["keywords"])
        except NotPlainError as error:
            raise ValueError(
                f"the optimiser cannot be saved, as its {error}; give it a number or a built-in "
                "schedule as lr, and set your own again after loading"
            ) from None
        save(self, path, {"optimizer": section}, moments)

    def _add_gradients(
        self, x: Column, y: Column, objective: Objective, weights: list[float] | None = None
    ) -> tuple[Prediction, float]:
        """Adds the gradient of the batch's loss to each trainable parameter's."""
        with Tape() as tape:
            prediction = self._prediction(x, asmatrix(y) if holds_floats(y) else y)
            loss = objective(prediction, weights)
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"the loss is {float(loss)}. The usual causes are NaN in the data, and a learning "
                "rate that is too high"
            )
        if tape.follows(loss) or any(p.trainable for p in self._parameters().values()):
            tape.backward(loss)
        return prediction, float(loss)

    def _prediction(self, x: Column, y: Column) -> Prediction:
        """A subclass may take a shorter way than through `forward`, if it can bypass that."""
        return Prediction(self.forward(self._as_batch(x)), y)

    def _as_batch(self, x: Column) -> Column:
        return Matrix(x, self.dtype) if holds_floats(x) else x

    def _check_training(self) -> None:
        if not self.training:
            raise RuntimeError("a model cannot be trained within inference()")

    def _evaluate(
        self, batches: Batches, loss: Loss = "cross_entropy", from_logits: bool = False
    ) -> dict[str, float]:
        return evaluate(self, batches, Objective(loss, from_logits=from_logits), SingleProcess())

    def _check_data(self, x: Column, y: Column, objective: Objective) -> None:
        """Finds before training what would otherwise stop it part of the way through."""
