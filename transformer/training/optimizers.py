"""Adam, SGD and gradient clipping."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from fwmatrix import Matrix, nn
from transformer.core import (
    Checkpoint,
    Json,
    Module,
    Parameter,
    class_named,
    decode,
    encode,
    name_of,
)

Rate: TypeAlias = float | Callable[[int], float]


@dataclass
class _State:
    moments: list[Matrix]
    steps: int = 0


Gradient: TypeAlias = Matrix | nn.RowGradient
_Work: TypeAlias = list[Any]  # of (weights, gradient, *moments, the step's number from 1)


class Optimizer:
    """What the optimisers share.

    `lr` is a number or a schedule. Each step first shrinks a weight by lr * `weight_decay`.
    With `clip_norm`, gradients whose joint length is greater are scaled down to it.
    """

    _is_for_training = True  # so a model that holds one is saved without it

    def __init__(self, lr: Rate, weight_decay: float, clip_norm: float | None) -> None:
        if not callable(lr):
            _check_range("lr", lr)
        _check_range("weight_decay", weight_decay)
        if clip_norm is not None:
            _check_positive("clip_norm", clip_norm)
        self.lr, self.weight_decay, self.clip_norm = lr, weight_decay, clip_norm
        self.steps = 0
        self._states: dict[Parameter, _State] = {}

    def step(self, model: Module) -> None:
        """Update every trainable parameter, or, if a gradient is not finite, none."""
        parameters = _trainable(model)
        gradients = _gradients(parameters)
        norm = _finite_norm(model, gradients)
        scale = self.clip_norm / norm if self.clip_norm and norm > self.clip_norm else 1.0
        rate = self.lr(self.steps) if callable(self.lr) else self.lr
        work: _Work = []
        for p, gradient in zip(parameters, gradients, strict=True):
            state = self._states.get(p) or self._start(p, model)
            state.steps += 1
            weights = p.stored
            if type(weights) is not Matrix:  # a test is cheaper than the call that unpacks
                weights = p.value
            work.append((weights, gradient, *state.moments, state.steps))
        self._update(work, rate, scale)
        self.steps += 1

    def _start(self, parameter: Parameter, model: Module) -> _State:
        zeros = Matrix.zeros(parameter.shape, dtype=parameter.stored.dtype)
        self._states[parameter] = _State(self._moments(zeros))
        return self._states[parameter]

    def _keywords(self) -> Json:
        return {k: value for k, value in vars(self).items() if k[0] != "_" and k != "steps"}

    def _export(self, model: Module) -> tuple[Json, dict[str, Matrix]]:
        """A checkpoint's section and tensors, with its state for the model's parameters."""
        states = {n: self._states[p] for n, p in model.parameters().items() if p in self._states}
        moments = {
            f"optimizer/moment{i}/{name}": moment
            for name, state in states.items()
            for i, moment in enumerate(state.moments)
        }
        steps = {"steps": self.steps, "each": {name: state.steps for name, state in states.items()}}
        return name_of(type(self)) | {"keywords": encode(self._keywords())} | steps, moments

    def _import(self, model: Module, saved: Checkpoint) -> None:
        section, parameters = saved.sections["optimizer"], model.parameters()
        most, self.steps = len(self._moments(Matrix.zeros(0))), section["steps"]
        for parameter in parameters.values():
            self._states.pop(parameter, None)
        for name, steps in section["each"].items():
            keys = (f"optimizer/moment{i}/{name}" for i in range(most))
            moments = [saved.tensors[key] for key in keys if key in saved.tensors]
            self._states[parameters[name]] = _State(moments, steps)

    def _moments(self, zeros: Matrix) -> list[Matrix]:
        raise NotImplementedError

    def _update(self, work: _Work, lr: float, scale: float) -> None:
        raise NotImplementedError


class Adam(Optimizer):
    """Adam with bias correction; with `weight_decay` it is AdamW. `lr` may be a schedule.

    With `clip_norm`, gradients whose joint length is greater are scaled down to it.
    """

    def __init__(
        self,
        lr: Rate = 1e-3,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
    ) -> None:
        super().__init__(lr, weight_decay, clip_norm)
        _check_range("beta1", beta1, 1)
        _check_range("beta2", beta2, 1)
        _check_positive("eps", eps)
        self.beta1, self.beta2, self.eps = beta1, beta2, eps

    def _moments(self, zeros: Matrix) -> list[Matrix]:
        return [zeros, zeros.copy()]

    def _update(self, work: _Work, lr: float, scale: float) -> None:
        nn.adam_update_all(
            work, lr, self.beta1, self.beta2, self.eps, weight_decay=self.weight_decay,
            grad_scale=scale,
        )  # fmt: skip


class SGD(Optimizer):
    """velocity = momentum * velocity + gradient; w -= lr * velocity.

    `lr`, `weight_decay` and `clip_norm` are as in Adam.
    """

    def __init__(
        self,
        lr: Rate = 0.01,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
    ) -> None:
        super().__init__(lr, weight_decay, clip_norm)
        _check_range("momentum", momentum, 1)
        self.momentum = momentum

    def _moments(self, zeros: Matrix) -> list[Matrix]:
        return [zeros]

    def _update(self, work: _Work, lr: float, scale: float) -> None:
        nn.sgd_update_all(
            [(w, dw, velocity if self.momentum else None) for w, dw, velocity, _ in work],
            lr, momentum=self.momentum, weight_decay=self.weight_decay, grad_scale=scale,
        )  # fmt: skip


def clip_grad_norm(model: Module, max_norm: float) -> float:
    """Scale the gradients down to a joint length of `max_norm`. Returns the length before."""
    _check_positive("max_norm", max_norm)
    parameters = _trainable(model)
    norm = _finite_norm(model, _gradients(parameters))
    if norm > max_norm:
        for parameter in parameters:
            parameter.grad *= max_norm / norm
    return norm


def saved_optimizer(model: Module, saved: Checkpoint) -> Optimizer:
    """The one that was saved with the model, ready for its next step."""
    if "optimizer" not in saved.sections:
        raise ValueError("it holds no optimiser; give one to save, as optimizer=")
    section = saved.sections["optimizer"]
    optimizer = object.__new__(class_named(section, Optimizer))
    vars(optimizer).update(decode(section["keywords"]), _states={})
    optimizer._import(model, saved)
    return optimizer


def as_optimizer(optimizer: Optimizer | str) -> Optimizer:
    if isinstance(optimizer, Optimizer):
        return optimizer
    if isinstance(optimizer, str) and optimizer.lower() in ("adam", "sgd"):
        return Adam() if optimizer.lower() == "adam" else SGD()
    raise ValueError(f'optimizer must be Adam(...), SGD(...), "adam" or "sgd", not {optimizer!r}')


def _trainable(model: Module) -> list[Parameter]:
    if not isinstance(model, Module):
        raise TypeError(f"expected the model itself, not a {type(model).__name__}")
    return [p for p in model._parameters().values() if p.trainable]


def _gradients(parameters: list[Parameter]) -> list[Gradient]:
    """Still sparse, where they are."""
    return [p.grad if p._grad is None else p._grad for p in parameters]


def _finite_norm(model: Module, gradients: list[Gradient]) -> float:
    norm = nn.global_norm(gradients)
    if not math.isfinite(norm):
        trained = [(name, p) for name, p in model.parameters().items() if p.trainable]
        names = [name for name, p in trained if not math.isfinite(nn.global_norm([p.grad]))]
        raise FloatingPointError(
            f"the gradient of {', '.join(names[:3]) or 'the model'} holds NaN or infinity, so no "
            "weight was changed. The usual cause is a learning rate that is too high"
        )
    return norm


def _check_range(name: str, value: float, limit: float = math.inf) -> None:
    if not 0 <= value < limit:
        raise ValueError(f"{name} must be at least 0 and below {limit}, not {value}")


def _check_positive(name: str, value: float) -> None:
    if not value > 0:
        raise ValueError(f"{name} must be above 0, not {value}")
