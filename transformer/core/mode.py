"""Whether this thread is training."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

Value = TypeVar("Value")

TRAINING = ContextVar("training", default=True)


def inference() -> AbstractContextManager[None]:
    """Within it, on this thread, there is no dropout and nothing is written to a module."""
    return setting(TRAINING, False)


@contextmanager
def setting(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
