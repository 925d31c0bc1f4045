"""What every task shares: scikit-learn's conventions for options, and saving as one file."""

import copy
import inspect
import os
from typing import Any, TypeVar

from transformer.core import checkpoint
from transformer.core.checks import Seed
from transformer.core.plain import decode, encode
from transformer.core.structure import Part
from transformer.training import Model
from transformer.training.history import History
from transformer.training.job import Job
from transformer.training.loop import Loop, Plan

Same = TypeVar("Same", bound="Estimator")


class NotFittedError(ValueError, AttributeError):
    """Of the same two kinds as scikit-learn's."""


class Estimator(checkpoint.Task):
    """A subclass's constructor only stores its keywords, under their own names; `fit` checks them.

    `_state` and `_set_state` carry whatever else `fit` learned, as plain data.
    """

    precision: str
    seed: Seed
    verbose: bool
    history_: History
    _model: Model | None = None

    @property
    def model(self) -> Any:
        """The trained network."""
        if self._model is None:
            raise NotFittedError(f"this {type(self).__name__} is not trained yet; call fit first")
        return self._model

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's keywords, with their present values."""
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self: Same, **params: Any) -> Same:
        """Change some of the constructor's keywords, for the next `fit`."""
        known = self._defaults()
        if unknown := params.keys() - known.keys():
            raise ValueError(
                f"{type(self).__name__} has no option {min(unknown)!r}; it has {', '.join(known)}"
            )
        vars(self).update(params)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which `transformer.load` opens."""
        checkpoint.save(self.model, path, self._description())

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None

    def __repr__(self) -> str:
        defaults = self._defaults()
        changed = [f"{k}={v!r}" for k, v in self.get_params().items() if v != defaults[k]]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _description(self) -> dict[str, Any]:
        params = self.get_params()
        if not hasattr(params.get("seed"), "__index__"):  # a generator's state is not kept
            params.pop("seed", None)
        params = {name: encode(value) for name, value in params.items()}
        decode(list(params.values()))  # refuses now what could not be loaded later
        return {"class": type(self).__name__, "params": params, **self._state()}

    def _job(self, path: Any, distributed: bool, verbose: bool | None) -> Job:
        return Job(self.seed, path, distributed, self.verbose if verbose is None else verbose)

    def _train(self, plan: Plan, job: Job, part: Model | None = None, **learned: Any) -> None:
        """Train `part`, or else the `_model` among `learned`, and take those as attributes.

        After a failure the task is as it was, and after Ctrl-C it has the model so far.
        """
        draft = copy.copy(self)
        vars(draft).update(learned)
        loop = Loop(part or draft.model, plan, job, draft.model, draft._description)
        draft.history_ = loop.history
        try:
            loop.run()
        except KeyboardInterrupt:
            vars(self).update(vars(draft))
            raise
        draft.model.pack(self.precision)
        vars(self).update(vars(draft))

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        """Of a subclass that passes `**options` on, its own keywords and its parents'."""
        defaults: dict[str, Any] = {}
        for owner in cls.__mro__[: cls.__mro__.index(Estimator)]:
            declared = inspect.signature(owner).parameters.values()
            named = {p.name: p.default for p in declared if p.kind != p.VAR_KEYWORD}
            defaults = named | defaults
            if len(named) == len(declared):
                break
        return defaults

    @classmethod
    def _restore(cls, model: Part, state: dict[str, Any]) -> "Estimator":
        if not isinstance(model, Model):
            raise ValueError(f"a {cls.__name__} cannot use a {type(model).__name__}")
        task = cls(**{name: decode(value) for name, value in state["params"].items()})
        task._model = model
        task._set_state(state)
        return task

    def _state(self) -> dict[str, Any]:
        raise NotImplementedError

    def _set_state(self, state: dict[str, Any]) -> None:
        raise NotImplementedError
