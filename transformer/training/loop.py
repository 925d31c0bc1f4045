"""The one training loop. Between two steps it can be saved, and later go on to the same bits."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from fwmatrix import Generator, Matrix
from transformer.core import Contents, Json, Module, check_sizes, checkpoint, inference

from . import fingerprint
from .data import Batch, Batches, pick
from .history import History
from .interrupts import Interrupts
from .job import Job
from .losses import Metrics, Objective
from .monitoring import BestWeights, Progress
from .optimizers import Optimizer
from .processes import SingleProcess

if TYPE_CHECKING:
    from .model import Model

SECONDS_BETWEEN_SAVES = 180
Callback = Callable[[int, dict[str, float]], object]


@dataclasses.dataclass(kw_only=True)
class Plan:
    batches: Batches
    held_out: Batches | None
    optimizer: Optimizer
    shuffler: Generator | None
    epochs: int
    minutes: float | None = None
    patience: int | None = None
    keep_best: str | None = None
    objective: Objective = dataclasses.field(default_factory=Objective)
    callbacks: Sequence[Callback] = ()
    finish: Callable[[], None] | None = None  # after the last epoch's steps, before its validation


@dataclasses.dataclass
class _Position:
    epoch: int = 0
    batch: int = 0  # those done in this epoch
    steps: int = 0
    seconds: float = 0.0
    finished: bool = False
    shuffler: tuple[int, int] | None = None  # its state as this epoch began


class Loop:
    """`whole` is what a checkpoint holds, where that is more than the `model` that is trained.
    `task` describes the task that it belongs to, which may have `tensors` of its own."""

    def __init__(
        self,
        model: Model,
        plan: Plan,
        job: Job,
        whole: Module | None = None,
        task: Callable[[], Json] | None = None,
        tensors: Mapping[str, Matrix] = {},
    ) -> None:
        check_sizes(epochs=plan.epochs)
        model._check_training()
        self.history = History()
        self._model, self._plan, self._job, self._task = model, plan, job, task
        self._whole, self._tensors = model if whole is None else whole, tensors
        self._trained = {n: p for n, p in self._whole.parameters().items() if p.trainable}
        self._place = _Position(shuffler=plan.shuffler.state if plan.shuffler else None)
        self._metrics, self._interrupts, self._best = Metrics(), Interrupts(), None
        if plan.patience is not None or plan.keep_best is not None:
            score, validates = plan.keep_best or "val_loss", plan.held_out is not None
            if score == "val_accuracy" and not plan.objective.has_accuracy:
                raise ValueError('this loss has no accuracy, so keep_best must be "val_loss"')
            self._best = BestWeights(self._trained, score, plan.patience, validates)
        self._generators = {
            f"{name}.{key}": value
            for name, part in Contents(self._whole).modules.items()
            for key, value in vars(part).items()
            if isinstance(value, Generator) and key != "shuffler"
        }
        self._earlier_steps = plan.optimizer.steps

    def run(self) -> History:
        plan, job, place = self._plan, self._job, self._place
        self._model.zero_grad()
        self._start_or_resume()
        total = plan.epochs * plan.batches.count
        progress = Progress(total, plan.minutes, job, place.steps, place.seconds)
        with progress, self._interrupts.watching(termination=job.path is not None):
            try:
                while not place.finished:
                    self._train_epoch(progress)
                    self._end_epoch(progress)
            except (KeyboardInterrupt, SystemExit):
                self._save()
                raise
            finally:
                self._model.zero_grad()
        return self.history

    def _train_epoch(self, progress: Progress) -> None:
        plan, processes, place, model = self._plan, self._job.processes, self._place, self._model
        parameters = list(self._trained.values())
        if plan.shuffler is not None and place.shuffler is not None:
            plan.shuffler.state = place.shuffler
        for batch in islice(plan.batches.epoch(plan.shuffler), place.batch, None):
            if processes.size > 1:
                self._deal_generators()
            own = _share_of(model, batch, plan.objective, processes)
            metrics, seconds = processes.combine(parameters, own, progress.seconds())
            with self._interrupts:
                plan.optimizer.step(model)
                model.zero_grad()
                self._metrics = Metrics.of([self._metrics, metrics])
                place.batch, place.steps, place.seconds = place.batch + 1, place.steps + 1, seconds
                if plan.minutes:
                    total = getattr(plan.optimizer.lr, "total_steps", 0)
                    hurried = int(progress.spent(seconds) * total)
                    plan.optimizer.steps = max(self._earlier_steps + place.steps, hurried)
                if self._job.path and processes.size == 1:
                    self._drawn = self._generator_states()
            if progress.advance(place.steps, seconds, place.epoch, plan.epochs) and metrics.count:
                progress.show(self._metrics.scores(plan.objective.has_accuracy))
            if progress.spent(seconds) == 1:
                return
            if seconds - self._saved_at >= SECONDS_BETWEEN_SAVES:
                self._save()

    def _end_epoch(self, progress: Progress) -> None:
        plan, place = self._plan, self._place
        scores = self._metrics.scores(plan.objective.has_accuracy)
        is_last = progress.spent(place.seconds) == 1 or place.epoch + 1 == plan.epochs
        if is_last and plan.finish is not None:
            plan.finish()
        if plan.held_out is not None:
            checked = evaluate(self._model, plan.held_out, plan.objective, self._job.processes)
            scores |= {f"val_{name}": value for name, value in checked.items()}
        answers = [callback(place.epoch, dict(scores)) for callback in plan.callbacks]
        # Only a true bool, NumPy's too: a callback that logs may return a count of bytes.
        stopped = any(self._job.processes.gather("True" in map(str, answers)))
        with self._interrupts:
            for name, value in scores.items():
                self.history.history.setdefault(name, []).append(value)
            stalled = self._best is not None and self._best.should_stop(place.epoch, scores)
            place.epoch, place.batch, self._metrics = place.epoch + 1, 0, Metrics()
            place.shuffler = plan.shuffler.state if plan.shuffler else None
            place.finished = stopped or stalled or is_last
            if place.finished and self._best is not None:
                self.history.best_epoch = self._best.restore()
        progress.show(scores)
        self._save()

    def _generator_states(self) -> Json:
        return {name: generator.state for name, generator in self._generators.items()}

    def _deal_generators(self) -> None:
        """Each rank and step gets a stream of its own, whatever the ranks have drawn so far."""
        for name, generator in self._generators.items():
            key, drawn = self._drawn[name]
            stream = self._place.steps * self._job.processes.size + self._job.processes.rank
            generator.state = key, (drawn + (stream << 16)) % 2**64

    def _start_or_resume(self) -> None:
        job, self._drawn, self._saved_at = self._job, self._generator_states(), 0.0
        if not job.is_shared:
            return
        job.require(self._fingerprint())
        if job.saved is not None:
            self._restore(job.saved)
        elif job.processes.size > 1:
            leader = job.processes.from_leader(self._snapshot)
            self._restore(leader)
        job.saved = None  # as large as the model and its optimiser
        self._save()  # so that a folder that cannot be written fails now, and a killed draft goes
        copies = 1 + len(self._plan.optimizer._moments(Matrix.zeros(0))) + (self._best is not None)
        job.check_room(
            sum(
                p.stored.size * p.stored.dtype.itemsize * (copies if p.trainable else 1)
                for p in self._whole.parameters().values()
            )
        )

    def _fingerprint(self) -> Json:
        plan, names = self._plan, ("epochs", "minutes", "patience", "keep_best")
        loss = getattr(plan.objective.loss, "__name__", "a function")
        loss = loss if callable(plan.objective.loss) else plan.objective.loss
        return {
            **{name: str(getattr(plan, name)) for name in names},
            "label_smoothing": str(plan.objective.label_smoothing),
            "loss": None if loss == "cross_entropy" else loss,
            "from_logits": plan.objective.from_logits or None,
            "shuffle": plan.shuffler is not None,
            **plan.batches.settings,
            "training data": fingerprint.digest(plan.batches.contents()),
            "validation data": plan.held_out and fingerprint.digest(plan.held_out.contents()),
            **fingerprint.of_optimizer(plan.optimizer),
            **({} if self._task else fingerprint.of_model(self._whole)),  # a task resumes its own
        }

    def _snapshot(self) -> checkpoint.Checkpoint:
        optimizer, moments = self._plan.optimizer._export(self._whole)
        best, best_weights = self._best.export() if self._best else (None, {})
        training = {
            "root": self._job.root,
            "settings": self._job.settings,
            "choices": self._job.choices,
            "place": dataclasses.asdict(self._place),
            "metrics": dataclasses.asdict(self._metrics),
            "generators": self._drawn,
            "history": self.history.history,
            "earlier_steps": self._earlier_steps,
            "best": best,
        }
        sections = {"training": training, "optimizer": optimizer}
        weights = {name: p.stored for name, p in self._whole.parameters().items()}
        return checkpoint.Checkpoint(sections, weights, moments | best_weights)

    def _restore(self, saved: checkpoint.Checkpoint) -> None:
        state = saved.sections["training"]
        checkpoint.assign(self._whole, saved.weights)
        checkpoint.assign_arrays(self._whole, saved)
        self._plan.optimizer._import(self._whole, saved)
        self._earlier_steps = state["earlier_steps"]
        vars(self._place).update(state["place"])
        self._metrics, self._saved_at = Metrics(**state["metrics"]), self._place.seconds
        self._drawn, self.history.history = self._drawn | state["generators"], state["history"]
        for name, generator in self._generators.items():
            generator.state = self._drawn[name]
        if self._best is not None:
            self._best.load(state["best"], saved.tensors)
            self.history.best_epoch = self._best.epoch if self._place.finished else None

    def _save(self) -> None:
        self._saved_at = self._place.seconds if self._job.path else math.inf
        if self._job.path and self._job.processes.rank == 0:
            sections, _, tensors = self._snapshot()
            sections |= {"task": self._task()} if self._task else {}
            checkpoint.save(self._whole, self._job.path, sections, {**tensors, **self._tensors})


def evaluate(
    model: Model, batches: Batches, objective: Objective, processes: SingleProcess
) -> dict[str, float]:
    unsmoothed = Objective(objective.loss, from_logits=objective.from_logits)
    with inference():
        own = Metrics.of(
            _share_of(model, batch, unsmoothed, processes) for batch in batches.epoch()
        )
    return Metrics.of(processes.gather(own)).scores(objective.has_accuracy)


def _share_of(
    model: Model, batch: Batch, objective: Objective, processes: SingleProcess
) -> Metrics:
    """Runs this rank's rows of a batch, of which a short one may leave it none."""
    if processes.size > 1:
        batch = pick(batch, range(processes.rank, len(batch[0]), processes.size))
    x, y, weights = batch
    if not len(x):
        return Metrics()
    if model.training:
        return objective.metrics(*model._add_gradients(x, y, objective, weights))
    prediction = model._prediction(x, y)
    return objective.metrics(prediction, float(objective(prediction)))
