"""The base of the tasks that `fit` trains."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from transformer.core import (
    Contents,
    FilePath,
    Parameter,
    Seed,
    build,
    check_sizes,
    check_whole,
    given,
    warn,
)
from transformer.layers import Dropout, add_adapters, sharing_weights
from transformer.pretrained.adapter import Adapter, digest
from transformer.training import Job, Loop, Model, Plan, check_minutes, fingerprint

from .task import Task, Value

LORA_RATE = 1e-3  # adapters start at nothing, and take larger steps than a whole model
SHORT_RUN = 20  # steps
_IN_PLAN = "verbose", "seed", "epochs", "batch_size", "batch_tokens", "label_smoothing"
_NOT_OF_JOB = *_IN_PLAN, "cache_bytes", "calibrate"


class Defaults(NamedTuple):
    """Of one way to train. A small set reaches the fewest steps by more epochs.

    Adapters have little time to grow in a short run, and may have a higher rate for that. It falls
    as the root of the steps, down to LORA_RATE.
    """

    lr: float
    epochs: int
    fewest_steps: int
    short_lora_lr: float = LORA_RATE


@dataclass(kw_only=True, eq=False, repr=False)
class TrainableTask(Task[Value]):
    dropout: float = 0.1
    epochs: int | None = None
    lr: float | None = None
    seed: Seed = None
    verbose: bool = True

    def _job(
        self, path: FilePath | None, distributed: bool, verbose: bool | None, minutes: float | None
    ) -> Job:
        check_minutes(minutes)  # now, and not when the texts have been read
        verbose = self.verbose if verbose is None else verbose
        return Job(self.seed, path, distributed, verbose, type(self).__name__)

    def _start(
        self,
        job: Job,
        data: Iterable[object],
        warm_start: bool | None,
        lora: int | None,
        prepare: Callable[[Value | None], Value],
    ) -> Value:
        """What to train, which leaves the task whole on a failure. It is the checkpoint's, if the
        job has one. Otherwise `prepare` makes it of the present or the published value, or anew."""
        self._check_options()
        check_sizes(**given(lora=lora))
        if job.is_shared:
            params = {
                n: str(value) for n, value in self.get_params().items() if n not in _NOT_OF_JOB
            }
            params |= {"pretrained": fingerprint.digest([params["pretrained"]]), "lora": str(lora)}
            job.require(params | {"text or label data": fingerprint.digest(data)})
        if (saved := job.saved) is not None:
            return self._restore(build(saved), saved.sections["task"]["fitted"], saved.tensors)
        base = self._base(warm_start, copy.deepcopy if lora is None else sharing_weights)
        if base is None and lora is not None:
            raise ValueError("lora tunes a trained model; use from_pretrained, or warm_start=True")
        for part in Contents(base.model).modules.values() if base else ():
            if isinstance(part, Dropout):
                vars(part).update(vars(Dropout(self.dropout, seed=job.generator)))
        earlier = set(base.model.parameters().values() if base else ())
        fitted = prepare(base)
        if lora is not None:  # a head for labels is trained too, as is whatever is new
            contents = Contents(fitted.model)
            trained = set(contents.parameters.values()) - earlier
            trained |= contents.of_heads() if fitted.labels else set()
            fitted = replace(fitted, adapter=self._adapter_before(fitted, trained, warm_start))
            add_adapters(fitted.model, lora, job.generator, trained)
        return fitted

    def _adapter_before(
        self, start: Value, trained: set[Parameter], warm_start: bool | None
    ) -> Adapter | None:
        """What the new updates will be added to. None if the base and they would not be enough."""
        is_rounded = warm_start and self._fitted and self._coarsest_precision() != "float32"
        if is_rounded or not (start.adapter or start.is_published):
            return None
        frozen = {n: digest(p) for n, p in start.model.parameters().items() if p not in trained}
        return (start.adapter or Adapter(frozen, frozen)).going_on(frozen)

    def _base(self, warm_start: bool | None, duplicate: Callable[[Model], Model]) -> Value | None:
        if (present := self._fitted) is not None:
            if warm_start or (present.is_published and self.precision == "float32"):
                return replace(present, model=duplicate(present.model))
            is_taught = present.was_loaded or self.pretrained is not None
            if warm_start is None and is_taught and not present.is_published:
                warn(
                    "fit starts afresh, and drops what this task has been taught; pass "
                    "warm_start=True to go on from its weights, or False if this is meant"
                )
        return None if self.pretrained is None else self._published("float32")

    def _schedule(
        self, job: Job, epochs: int | None, lora: int | None, usual: Defaults, batches: int
    ) -> tuple[int, float]:
        """The epochs and the peak rate: `fit`'s, or the constructor's, or the usual ones."""
        enough = max(usual.epochs, math.ceil(usual.fewest_steps / batches))
        epochs = job.choose("epochs", self.epochs if epochs is None else epochs, enough)
        check_sizes(epochs=epochs)
        short = usual.short_lora_lr * math.sqrt(min(SHORT_RUN / (epochs * batches), 1))
        return epochs, job.choose(
            "lr", self.lr, usual.lr if lora is None else max(short, LORA_RATE)
        )

    def _train(self, job: Job, start: Value, plan: Plan, part: Model | None = None) -> None:
        """Trains `part`, or else all of the model. A signal leaves the task the model so far."""
        if job.path is not None:  # the job will resume from that file alone
            check_whole(start.model)
        loop = Loop(
            part or start.model,
            plan,
            job,
            start.model,
            lambda: self._description(fitted),
            start.tensors(),
        )
        fitted = replace(start, history=loop.history, is_published=False, was_loaded=False)
        interrupt: BaseException | None = None
        try:
            loop.run()
        except (KeyboardInterrupt, SystemExit) as error:
            interrupt = error
        self._adopt_trained(fitted)
        if interrupt:
            raise interrupt
