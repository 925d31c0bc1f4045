"""The base class of the models: training, evaluation, prediction and saving."""

import numbers
import os
from collections.abc import Iterable
from typing import Any

import fwmatrix
from fwmatrix import Generator, Matrix, nn

from .checkpoint import save
from .data import Batches, RowBatches, Rows, paired_rows, plain_rows, stratified_split
from .history import History
from .job import Job
from .layers.module import Module, Seed, check_sizes, inference, is_built_in
from .loop import Loop, Plan, evaluate
from .monitoring import Outcome
from .optimizers import Optimizer, as_optimizer
from .summary import summary
from .team import Alone


class Model(Module):
    """A Module whose `forward` maps a list of rows to a row of probabilities for each.

    From `forward` and `backward` it gets training, evaluation, prediction and saving.
    """

    _shuffler: Generator | None = None  # a seeded model's own, so that its seed fixes `fit` too

    def train_step(
        self, x: Any, y: Any, optimizer: Optimizer, *, label_smoothing: float = 0.0
    ) -> float:
        """Forward, loss, backward, step and zero_grad on one batch. Returns the loss."""
        self._check_training()
        try:
            loss = self._loss(x, y, label_smoothing).loss
            optimizer.step(self)
        finally:
            self.zero_grad()
        return loss

    def fit(
        self,
        x: Iterable[Any],
        y: Iterable[Any],
        *,
        epochs: int = 10,
        batch_size: int = 32,
        batch_tokens: int | None = None,
        minutes: float | None = None,
        optimizer: Optimizer | str = "adam",
        validation: float | tuple[Iterable[Any], Iterable[Any]] | None = None,
        patience: int | None = None,
        keep_best: str | None = None,
        label_smoothing: float = 0.0,
        shuffle: bool = True,
        seed: Seed = None,
        checkpoint: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        verbose: bool = True,
    ) -> History:
        """Train on from the present weights.

        With `batch_tokens`, a batch is rows of like length that hold about that many ids. Training
        stops after `minutes`, and a decay schedule is hurried to end then too.

        `validation` is a pair (x, y), or the fraction of each class to hold out. The weights that
        are kept are those of the epoch with the best `keep_best`, "val_loss" or "val_accuracy".
        With `patience`, that is "val_loss" by default, and training stops after that many epochs
        without a new best. `seed` fixes the split and the shuffling, which otherwise follow from
        the model's seed.

        With a `checkpoint` path, the same call carries on from where it was stopped. With
        `distributed`, the ranks of an MPI job share each batch.
        """
        with Job(self._shuffler if seed is None else seed, checkpoint, distributed, verbose) as job:
            check_sizes(epochs=epochs, batch_size=batch_size)
            if batch_tokens is not None:
                check_sizes(batch_tokens=batch_tokens)
            stepper = as_optimizer(optimizer)
            rows, held_out = self._split(x, y, validation, job.generator)
            for each in [rows, held_out] if held_out else [rows]:
                self._check_data(*each)
            plan = Plan(
                batches=RowBatches(*rows, batch_size, batch_tokens),
                held_out=RowBatches(*held_out, batch_size, batch_tokens) if held_out else None,
                optimizer=stepper, shuffler=job.generator if shuffle else None, epochs=epochs,
                minutes=minutes, patience=patience, keep_best=keep_best,
                label_smoothing=label_smoothing,
            )  # fmt: skip
            return Loop(self, plan, job).run()

    def evaluate(
        self, x: Iterable[Any], y: Iterable[Any], *, batch_size: int = 64
    ) -> dict[str, float]:
        """The mean "loss" and "accuracy" over the targets. Padding is not counted."""
        check_sizes(batch_size=batch_size)
        return self._evaluate(RowBatches(*paired_rows(x, y), batch_size))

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
        save(self, path)

    def _loss(self, x: Any, y: Any, label_smoothing: float = 0.0) -> Outcome:
        """In training, it also adds to the gradients."""
        probs = self.forward(x)
        loss, d_probs = nn.cross_entropy(probs, y, label_smoothing=label_smoothing)
        if self.training:
            self.backward(d_probs)
        return Outcome(loss, probs, y)

    def _check_training(self) -> None:
        if not self.training:
            raise RuntimeError("a model cannot be trained within inference()")

    def _evaluate(self, batches: Batches) -> dict[str, float]:
        return evaluate(self, batches, Alone())

    def _split(self, x: Any, y: Any, validation: Any, seed: Generator) -> tuple[Rows, Rows | None]:
        if validation is None:
            return paired_rows(x, y), None
        if isinstance(validation, numbers.Real):
            return self._hold_out(x, y, float(validation), seed)
        names = "validation x", "validation y"
        return paired_rows(x, y), paired_rows(*as_pair(validation), names)

    def _hold_out(self, x: Any, y: Any, fraction: float, seed: Generator) -> tuple[Rows, Rows]:
        return stratified_split(x, y, fraction, seed=seed)

    def _is_customised(self) -> bool:
        """Whether a user's subclass has its own forward or backward, which must not be bypassed."""
        if is_built_in(type(self)):
            return False
        theirs = [vars(cls) for cls in type(self).__mro__[:-1] if not is_built_in(cls)]
        return any("forward" in names or "backward" in names for names in theirs)

    def _check_data(self, x: list[Any], y: list[Any]) -> None:
        """Finds before training what would otherwise stop it part of the way through."""


def as_pair(validation: Any) -> tuple[Any, Any]:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise TypeError(f"validation must be a fraction or a pair (x, y), not {validation!r:.60}")
    return validation[0], validation[1]
