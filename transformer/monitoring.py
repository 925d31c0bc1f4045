"""What the training loop keeps track of: scores, time, and the best weights."""

import math
import operator
import time
from typing import Any, NamedTuple

from fwmatrix import Matrix

from .layers.module import Module, check_sizes
from .optimizers import Optimizer

_BAR = "{desc}{percentage:3.0f}% {bar:16} {elapsed}<{remaining}{postfix}"


class Outcome(NamedTuple):
    """Of one batch."""

    loss: float  # the mean over the targets that count
    output: Matrix  # a row of scores for each target
    targets: Any  # None where one does not count


class Tally:
    """Means over targets, not over batches, so that a short batch counts for what it holds."""

    def __init__(self) -> None:
        self.loss, self.right, self.count = 0.0, 0, 0

    def add(self, outcome: Outcome) -> None:
        targets = [t[0] if isinstance(t, list) else t for t in outcome.targets]  # a column
        count = len(targets) - targets.count(None)
        self.loss += outcome.loss * count
        self.right += sum(map(operator.eq, outcome.output.argmax(axis=1), targets))
        self.count += count

    def scores(self) -> dict[str, float]:
        if not self.count:
            raise ValueError("there is nothing to predict: every target is padding")
        return {"loss": self.loss / self.count, "accuracy": self.right / self.count}


class Progress:
    """How far training has got, by its steps or by the clock, whichever is further."""

    def __init__(
        self, epochs: int, batches: int, minutes: float | None, optimizer: Optimizer, verbose: bool
    ) -> None:
        from tqdm.auto import tqdm  # slow to import, and not needed to predict

        check_minutes(minutes)
        self.is_out_of_time = False
        self._epochs, self._steps, self._done = epochs, epochs * batches, 0
        self._start, self._seconds = time.monotonic(), minutes and 60 * minutes
        self._optimizer, self._earlier_steps = optimizer, optimizer.steps
        self._scores: dict[str, float] = {}
        self._bar = tqdm(total=self._steps, disable=not verbose, bar_format=_BAR, smoothing=0)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def advance(self, epoch: int, tally: Tally) -> None:
        self._done += 1
        place, title = self._done, f"epoch {epoch + 1}/{self._epochs}"
        if self._seconds:
            spent = min((time.monotonic() - self._start) / self._seconds, 1)
            self.is_out_of_time = spent == 1
            place, title = max(place, int(spent * self._steps)), f"epoch {epoch + 1}"
            hurried = int(spent * getattr(self._optimizer.lr, "total_steps", 0))
            self._optimizer.steps = max(self._earlier_steps + self._done, hurried)
        if not self._bar.disable:
            self._bar.set_description(title, refresh=False)
            if self._bar.update(place - self._bar.n) and tally.count:
                self.show(self._scores | tally.scores())

    def show(self, scores: dict[str, float]) -> None:
        self._scores = scores
        self._bar.set_postfix(scores, refresh=False)


def check_minutes(minutes: float | None) -> None:
    if minutes is not None and not 0 < minutes < math.inf:
        raise ValueError(f"minutes must be above 0 and finite, not {minutes}")


def minutes_left(minutes: float | None, started: float) -> float | None:
    """Of a budget that began at that `time.monotonic()`, less 1% for the last validation."""
    return minutes and max(0.99 * minutes - (time.monotonic() - started) / 60, 1e-9)


class BestWeights:
    """A copy of the weights from the epoch with the best score."""

    def __init__(self, model: Module, score: str, patience: int | None, validates: bool) -> None:
        if patience is not None:
            check_sizes(patience=patience)
        if score not in ("val_loss", "val_accuracy"):
            raise ValueError(f'keep_best must be "val_loss" or "val_accuracy", not {score!r}')
        if not validates:
            raise ValueError(f"watching {score}, as patience and keep_best do, needs validation=")
        self._parameters = [p for p in model.parameters().values() if p.trainable]
        self._score, self._patience = score, patience or math.inf
        self._epoch = 0
        self._best: tuple[float, ...] = ()
        self._weights: list[Matrix] = []

    def should_stop(self, epoch: int, scores: dict[str, float]) -> bool:
        accuracy = scores["val_accuracy"] if self._score == "val_accuracy" else 0
        merit = accuracy, -scores["val_loss"]  # the loss settles a tie
        if merit > self._best:
            self._epoch, self._best = epoch, merit
            self._weights = [parameter.value.copy() for parameter in self._parameters]
        return epoch - self._epoch >= self._patience

    def restore(self) -> int:
        """Put those weights back, and say which epoch's they are."""
        for parameter, weights in zip(self._parameters, self._weights, strict=True):
            parameter.value = weights
        return self._epoch
