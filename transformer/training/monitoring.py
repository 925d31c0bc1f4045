"""What the training loop keeps track of: time, and the best weights."""

import math
import sys
import time
from collections.abc import Mapping

from fwmatrix import Matrix
from transformer.core import Json, Parameter, check_sizes

from .job import Job

_BAR = "{desc}{percentage:3.0f}% {bar:16} {elapsed}<{remaining}{postfix}"
_SECONDS_BETWEEN_LINES = 10
_FOR_TRAINING = 0.99  # of a time budget; the rest is for the last validation


class _Log:
    """Where standard error is a file, each drawing of the bar is a plain line."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip("\r\n").rstrip(), file=sys.stderr, flush=True)


class Progress:
    """The clock and the bar, which goes by the steps or by the clock, whichever is further.

    `steps` and `seconds` are those of the run that this one resumes.
    """

    def __init__(
        self, total: int, minutes: float | None, job: Job, steps: int, seconds: float
    ) -> None:
        from tqdm.auto import tqdm  # slow to import, and not needed to predict

        check_minutes(minutes)
        now = time.monotonic()
        self._total, self._start, self._budget = total, now - seconds, math.inf
        if minutes:
            budget = max(_FOR_TRAINING * 60 * minutes - (now - job.started), 1e-9)
            self._budget = job.processes.from_leader(lambda: budget)
        self._scores: dict[str, float] = {}
        look: Json = {"bar_format": _BAR}
        if not (sys.stderr and sys.stderr.isatty()) and "ipykernel" not in sys.modules:
            look = {"bar_format": _BAR.replace("{bar:16} ", ""), "file": _Log()}
            look |= {"mininterval": _SECONDS_BETWEEN_LINES, "miniters": 1}
        self._bar = tqdm(
            total=total, initial=self._place(steps, seconds), disable=not job.verbose,
            smoothing=0, **look,
        )  # fmt: skip

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def seconds(self) -> float:
        return time.monotonic() - self._start

    def spent(self, seconds: float) -> float:
        """The share of the time budget, which is 0 if there is none."""
        return min(seconds / self._budget, 1)

    def advance(self, steps: int, seconds: float, epoch: int, epochs: int) -> bool:
        """Returns whether the bar was drawn, and so would show new scores."""
        if not self._bar.disable:
            title = f"epoch {epoch + 1}" + f"/{epochs}" * (self._budget == math.inf)
            self._bar.set_description(title, refresh=False)
        return bool(self._bar.update(self._place(steps, seconds) - self._bar.n))

    def show(self, scores: dict[str, float]) -> None:
        self._scores |= scores
        self._bar.set_postfix(self._scores, refresh=False)

    def _place(self, steps: int, seconds: float) -> int:
        return max(steps, int(self.spent(seconds) * self._total))


def check_minutes(minutes: float | None) -> None:
    if minutes is not None and not 0 < minutes < math.inf:
        raise ValueError(f"minutes must be above 0 and finite, not {minutes}")


class BestWeights:
    """A copy of the weights from the epoch with the best score."""

    def __init__(
        self, parameters: dict[str, Parameter], score: str, patience: int | None, validates: bool
    ) -> None:
        if patience is not None:
            check_sizes(patience=patience)
        if score not in ("val_loss", "val_accuracy"):
            raise ValueError(f'keep_best must be "val_loss" or "val_accuracy", not {score!r}')
        if not validates:
            raise ValueError(f"watching {score}, as patience and keep_best do, needs validation=")
        self._parameters = {f"training/best/{name}": p for name, p in parameters.items()}
        self._score, self._patience = score, patience or math.inf
        self.epoch = 0
        self._merit: list[float] = []
        self._weights: dict[str, Matrix] = {}

    def should_stop(self, epoch: int, scores: dict[str, float]) -> bool:
        accuracy = scores["val_accuracy"] if self._score == "val_accuracy" else 0
        merit = [accuracy, -scores["val_loss"]]  # the loss settles a tie
        if merit > self._merit:
            self.epoch, self._merit = epoch, merit
            self._weights = {name: p.value.copy() for name, p in self._parameters.items()}
        return epoch - self.epoch >= self._patience

    def restore(self) -> int:
        """Put those weights back, and say which epoch's they are."""
        for name, parameter in self._parameters.items():
            parameter.value = self._weights[name]
        return self.epoch

    def export(self) -> tuple[Json, dict[str, Matrix]]:
        return {"epoch": self.epoch, "merit": self._merit}, self._weights

    def load(self, state: Json, tensors: Mapping[str, Matrix]) -> None:
        self.epoch, self._merit = state["epoch"], state["merit"]
        self._weights = {name: tensors[name] for name in self._parameters if self._merit}
