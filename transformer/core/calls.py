"""What happens around every `forward`, so that its `backward` need not be written.

Within a Tape, a forward is simply recorded. Outside one, in training, it records a span of an
implicit tape, for `Module.backward` to walk. A module with its own backward is one opaque step.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from fwmatrix import Matrix, asmatrix, detach, tape

from .structure import TRAINING, is_built_in

Forward = TypeVar("Forward", bound=Callable[..., Any])

TAPE_BACKWARDS: set[Any] = set()  # the built-in `backward` functions, which walk a span


@contextmanager
def inference() -> Iterator[None]:
    """Within it, on this thread, there is no dropout and nothing is written to a module."""
    token = TRAINING.set(False)
    try:
        yield
    finally:
        TRAINING.reset(token)


def has_own_backward(module: Any) -> bool:
    """Of a module or of its class."""
    backward = module.backward
    return getattr(backward, "__func__", backward) not in TAPE_BACKWARDS


def traced(forward: Forward, *, has_span: bool = True) -> Forward:
    """It needs no span if its own class has a backward."""
    outside = _with_span if has_span else _without_span
    call = tape.traced(forward, TRAINING, TAPE_BACKWARDS, _as_one_step, outside)
    return cast(Forward, functools.wraps(forward)(call))


class PatchedForward:
    """A `forward` that was replaced on one module, traced as any other is."""

    def __init__(self, module: Any, function: Callable[..., Any]) -> None:
        self.module, self.__wrapped__ = module, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def forward(module: Any, *args: Any, **kwargs: Any) -> Any:
            return self.__wrapped__(*args, **kwargs)

        has_span = not has_own_backward(self.module)
        return traced(forward, has_span=has_span)(self.module, *args, **kwargs)


def _without_span(forward: Any, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    module.__dict__.pop("_last_call", None)
    return forward(module, *args, **kwargs)


def _with_span(forward: Any, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`_spans` lists those of its parents' forwards, which this one calls, and then its own."""
    for record in ("_spans", "_last_call"):
        module.__dict__.pop(record, None)
    for name in _names_by_place(forward)[len(args) :] if kwargs else ():
        if name not in kwargs:
            break
        args = (*args, kwargs.pop(name))
    if is_built_in(forward):  # so that a list or an array gets its gradient too
        args = module._as_inputs(args)
    span = tape.Span()
    output = span.record(module, forward, args, kwargs)
    spans = module.__dict__.setdefault("_spans", [])
    if spans:
        span.take_inputs(spans[-1])
    spans.append(span)
    return output


@functools.lru_cache(256)
def _names_by_place(forward: Any) -> list[str]:
    declared = list(inspect.signature(forward).parameters.values())[1:]
    return [p.name for p in declared if p.kind is p.POSITIONAL_OR_KEYWORD]


def _as_one_step(call: Any, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    parameters = [p for p in module.parameters().values() if p.trainable]

    def forward(*inputs: Any, **options: Any) -> Any:
        output = call(module, *inputs, **options)
        return asmatrix(output) if isinstance(output, list) else output

    def with_rule(*inputs: Any, **options: Any) -> Any:
        given, this_call = detach(inputs), object()
        output = forward(*inputs, **options)
        if TRAINING.get():
            module.__dict__["_last_call"] = this_call
        first_output = detach(output)

        def rule(*gradients: Any) -> Any:
            if module.__dict__.pop("_last_call", None) is not this_call:  # its record is another's
                _check_same(module, forward(*given, **options), first_output)
            earlier = [p._grad for p in parameters]
            try:
                for parameter in parameters:
                    parameter._grad = None
                return module.backward(*gradients), [p._grad for p in parameters]
            finally:
                for parameter, gradient in zip(parameters, earlier, strict=True):
                    parameter._grad = gradient

        return output, rule

    weights = [p.stored if isinstance(p.stored, Matrix) else p.stored.unpack() for p in parameters]
    return tape.call_with_rule(with_rule, args, kwargs, weights)


def _check_same(module: Any, again: Any, first: Any) -> None:
    if isinstance(first, tuple):
        for parts in zip(again, first, strict=True):
            _check_same(module, *parts)
    elif hasattr(first, "ndim") and Matrix(again) != first:
        raise RuntimeError(
            f"{type(module).__name__} has a backward of its own, and was called again before that "
            "ran; repeating the first call gives another result. Remove its backward, or use two "
            "layers that share their Parameters"
        )
