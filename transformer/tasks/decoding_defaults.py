"""A published model's own defaults for how it is decoded."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from transformer.pretrained.generation import decoding_defaults

Method = TypeVar("Method", bound=Callable[..., object])


def with_checkpoint_defaults(method: Method) -> Method:
    """Of the task's `_DECODING` options, one that a call leaves out is the checkpoint's."""
    positional = list(inspect.signature(method).parameters)[1:]

    @wraps(method)
    def call(task: Any, *args: object, **options: object) -> object:
        usual = decoding_defaults(task._value.source)
        wanted = usual.keys() & {*task._DECODING} - {*positional[: len(args)]}
        return method(task, *args, **{name: usual[name] for name in wanted} | options)

    return cast(Method, call)
