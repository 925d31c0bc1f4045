"""A published model's own defaults for how it is decoded."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from transformer.pretrained.generation import decoding_defaults

Method = TypeVar("Method", bound=Callable[..., object])


def with_checkpoint_defaults(method: Method) -> Method:
    """Of the task's `_DECODING` options, one that a call leaves out is the checkpoint's. But a
    method that writes to the end by default is cut only by its caller."""
    parameters = inspect.signature(method).parameters
    positional = list(parameters)[1:]
    unlimited = {"max_new_tokens"} if parameters["max_new_tokens"].default is None else set()

    @wraps(method)
    def call(task: Any, *args: object, **options: object) -> object:
        usual = decoding_defaults(task._value.source)
        wanted = usual.keys() & {*task._DECODING} - {*positional[: len(args)], *unlimited}
        return method(task, *args, **{name: usual[name] for name in wanted} | options)

    return cast(Method, call)
