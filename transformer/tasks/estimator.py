"""What every task shares: training a model, applying options to it, and saving it as one file."""

import copy
import math
import os
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from fwmatrix import Matrix
from transformer.core import checkpoint
from transformer.core.checks import Seed, check_sizes, warn
from transformer.core.plain import decode, encode
from transformer.core.structure import Part
from transformer.layers.adapters import merge_adapters
from transformer.training import Model
from transformer.training.history import History
from transformer.training.job import Job
from transformer.training.loop import Loop, Plan

from .conventions import Conventions, NotFittedError, not_fitted

__all__ = ["Estimator", "NotFittedError", "finite"]

Same = TypeVar("Same", bound="Estimator")


class Estimator(Conventions, checkpoint.Task):
    """`fit` checks the options. `_state` and `_set_state` carry what it learned, as plain data."""

    precision: str
    seed: Seed
    verbose: bool
    history_: History
    _model: Model | None = None
    _LIVE: ClassVar[tuple[str, ...]] = ("precision",)  # the options that concern a trained model
    _in_use: dict[str, Any]  # their values that it has
    _was_loaded = False

    @property
    def model(self) -> Any:
        """The trained network, after any option that has been changed is applied to it."""
        if self._model is None:
            raise not_fitted(f"this {type(self).__name__} is not trained yet; call fit first")
        if changed := {name for name, value in self._live().items() if value != self._in_use[name]}:
            draft = copy.copy(self)
            draft._apply(changed)
            vars(self).update(vars(draft), _in_use=self._live())
        return self._model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which `transformer.load` opens."""
        checkpoint.save(self.model, path, self._description())

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        vars(self).setdefault("_in_use", self._live())

    def _live(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._LIVE}

    def _apply(self, changed: set[str]) -> None:
        if refused := changed - {"precision"}:
            raise ValueError(
                f"{min(refused)} was {self._in_use[min(refused)]!r} when this model was trained, "
                "and cannot be changed for it; set it back, or fit again"
            )
        if changed and self._model is not None:
            self._model = copy.deepcopy(self._model).pack(self.precision)

    def _to_go_on(
        self: Same, warm_start: bool | None, job: Job, duplicate: Callable[[Any], Any]
    ) -> Same | None:
        """With `warm_start`, a copy of a trained task, which leaves this one whole on a failure."""
        if warm_start and self._model is not None:
            model = self.model  # first, so that the copy has no changed option left to apply
            twin = copy.copy(self)
            twin._model = duplicate(model)
            return twin
        if warm_start is None and self._has_work_to_lose() and job.saved is None:
            warn(
                "fit starts afresh, and drops what this task has been taught; pass warm_start=True "
                "to go on from its weights, or warm_start=False if this is meant"
            )
        return None

    def _has_work_to_lose(self) -> bool:
        return self._was_loaded

    def _description(self) -> dict[str, Any]:
        params = self.get_params()
        if isinstance(params.get("class_weight"), Mapping):  # perhaps a Counter
            params["class_weight"] = dict(params["class_weight"])
        if not hasattr(params.get("seed"), "__index__"):  # a generator's state is not kept
            params.pop("seed", None)
        params = {name: encode(value) for name, value in params.items()}
        decode(list(params.values()))  # refuses now what could not be loaded later
        history = {"history": self.history_.history} if hasattr(self, "history_") else {}
        return {"class": type(self).__name__, "params": params, **self._state(), **history}

    def _job(self, path: Any, distributed: bool, verbose: bool | None) -> Job:
        return Job(self.seed, path, distributed, self.verbose if verbose is None else verbose)

    def _setting(self, name: str, defaults: dict[str, Any]) -> Any:
        return defaults[name] if getattr(self, name) is None else getattr(self, name)

    def _epochs(self, given: int | None, usual: int, fewest_steps: int, batches: int) -> int:
        """`fit`'s, or the constructor's, or as many as a small set needs for the fewest steps."""
        chosen = (
            given,
            getattr(self, "epochs", None),
            max(usual, math.ceil(fewest_steps / batches)),
        )
        epochs = next(each for each in chosen if each is not None)
        check_sizes(epochs=epochs)
        return epochs

    def _train(self, plan: Plan, job: Job, part: Model | None = None, **learned: Any) -> None:
        """Train `part`, or else the `_model` among `learned`, and take those as attributes.

        After a failure the task is as it was, and after Ctrl-C it has the model so far.
        """
        draft = copy.copy(self)
        vars(draft).update(learned, _in_use=self._live(), _was_loaded=False)
        loop = Loop(part or draft.model, plan, job, draft.model, draft._description)
        draft.history_ = loop.history
        try:
            loop.run()
        except KeyboardInterrupt:
            merge_adapters(draft.model, self.precision)
            vars(self).update(vars(draft))
            raise
        merge_adapters(draft.model, self.precision)
        draft.model.pack(self.precision)
        vars(self).update(vars(draft))

    @classmethod
    def _restore(cls, model: Part, state: dict[str, Any]) -> "Estimator":
        if not isinstance(model, Model):
            raise ValueError(f"a {cls.__name__} cannot use a {type(model).__name__}")
        task = cls(**{name: decode(value) for name, value in state["params"].items()})
        merge_adapters(model, task.precision)  # of an unfinished job
        task._model, task._in_use, task._was_loaded = model, task._live(), True
        if "history" in state:
            task.history_ = History(state["history"])
        task._set_state(state)
        return task

    def _state(self) -> dict[str, Any]:
        raise NotImplementedError

    def _set_state(self, state: dict[str, Any]) -> None:
        raise NotImplementedError


def finite(output: Matrix) -> Matrix:
    """A model's output, which would otherwise pass for an answer."""
    if not math.isfinite(output.sum()):
        raise FloatingPointError(
            "the model gives NaN or infinity. After training, the usual cause is a learning rate "
            "that was too high"
        )
    return output
