"""The base of every layer and model."""

import copy
import inspect
import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

from fwmatrix import Generator, Matrix

from .parameter import Parameter

Seed: TypeAlias = int | Generator | None
Same = TypeVar("Same", bound="Module")

_TRAINING = ContextVar("training", default=True)

# Arguments that only choose the starting weights, so that a copy need not be built with them.
_STARTING_ARGUMENTS = ("seed", "embeddings")


@contextmanager
def inference() -> Iterator[None]:
    """Within it, on this thread, there is no dropout and nothing is written to a module."""
    token = _TRAINING.set(False)
    try:
        yield
    finally:
        _TRAINING.reset(token)


class Module:
    """Holds Parameters and other Modules in its attributes, or in lists and dicts there.

    A subclass writes `forward`, which calls `remember` with what `backward` will need, and
    `backward`, which takes the gradient of what `forward` returned, adds to its parameters'
    gradients, and returns the gradient of each Matrix input.
    """

    dtype = Matrix.zeros(0, dtype="float32").dtype
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls: type[Same], *args: Any, **kwargs: Any) -> Same:
        module = super().__new__(cls)
        module.__dict__["_arguments"] = args, kwargs  # so that a checkpoint can build it again
        return module

    def __init__(self, *, dtype: Any = "float32") -> None:
        self.dtype = Matrix.zeros(0, dtype=dtype).dtype

    def forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def backward(self, *gradients: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no backward")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.forward(*inputs, **options)

    @property
    def training(self) -> bool:
        """False within `inference()`."""
        return _TRAINING.get()

    def remember(self, *values: Any) -> None:
        """Keep `values` for the next `backward`, unless this is inference. They are not copied."""
        if _TRAINING.get():
            self.__dict__["_record"] = values

    def recall(self) -> tuple[Any, ...]:
        """What the last `forward` remembered. It can be had only once."""
        try:
            record: tuple[Any, ...] = self.__dict__.pop("_record")
        except KeyError:
            raise RuntimeError(
                f"{type(self).__name__}.backward needs a forward before it: one for each "
                "backward, and outside inference()"
            ) from None
        return record

    def parameters(self) -> dict[str, Parameter]:
        """Every Parameter by its dotted name; a tied one under its first name only."""
        return Contents(self).parameters

    def count_params(self) -> int:
        """The number of weights."""
        return sum(parameter.stored.size for parameter in self.parameters().values())

    def zero_grad(self) -> None:
        for parameter in self.parameters().values():
            parameter.zero_grad()

    def astype(self: Same, dtype: Any) -> Same:
        """A copy whose parts and parameters all have this dtype."""
        twin = copy.deepcopy(self)
        contents = Contents(twin)
        for module in contents.modules.values():
            Module.__init__(module, dtype=dtype)
        for parameter in contents.parameters.values():
            parameter._cast(dtype)
        return twin

    def save_weights(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint, which `load_weights` reads."""
        from transformer import checkpoint  # which needs this class

        checkpoint.save(self, path)

    def load_weights(self, path: str | os.PathLike[str]) -> None:
        """Take a checkpoint's weights. Every name and shape is checked before any is changed."""
        from transformer import checkpoint

        checkpoint.load_weights(self, path)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if isinstance(value, Parameter | list | tuple | dict):
            Contents(self)  # gives new parameters this module's dtype

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_record"}

    def __repr__(self) -> str:
        args, kwargs = constructor_arguments(self)
        shown = [_brief(value) for value in args]
        shown += [f"{name}={_brief(value)}" for name, value in kwargs.items() if name != "dtype"]
        shown += [] if self.dtype == Module.dtype else [f"dtype='{self.dtype}'"]
        lines = [f"{type(self).__name__}({', '.join(shown)})"]
        lines += [
            textwrap.indent(f"{name}: {part!r}", "  ") for name, part in children(self).items()
        ]
        return "\n".join(lines)


class Contents:
    """What a module holds, by dotted name, in the order of its attributes. Its own name is ""."""

    def __init__(self, root: Module) -> None:
        self.modules: dict[str, Module] = {"": root}
        self.parameters: dict[str, Parameter] = {}
        self.ties: dict[str, str] = {}  # a further name of something, to its first
        self._names = {id(root): ""}
        self._search(root.__dict__.items(), "", root)

    def _search(self, items: Any, prefix: str, owner: Module) -> None:
        for key, item in items:
            if not isinstance(item, _SEARCHED) or key in _NOT_SEARCHED:
                continue
            name = f"{prefix}{key}"
            first = self._names.setdefault(id(item), name)
            if first is not name:
                if isinstance(item, Parameter | Module):
                    self.ties[name] = first
            elif isinstance(item, Parameter):
                if self.parameters.setdefault(name, item) is not item:
                    raise ValueError(f"two parameters have the name {name!r}")
                if not item._has_module:
                    item._cast(owner.dtype)
            elif isinstance(item, Module):
                self.modules[name] = item
                self._search(item.__dict__.items(), name + ".", item)
            else:
                inner = item.items() if isinstance(item, dict) else enumerate(item)
                self._search(inner, name + ".", owner)


_SEARCHED = (Parameter, Module, list, tuple, dict)
_NOT_SEARCHED = frozenset(["_arguments", "_record", "_last_batch", "_vocab"])


def children(module: Module) -> dict[str, Module]:
    """The modules that it holds directly, or in lists and dicts."""
    found: dict[str, Module] = {}
    for name, part in Contents(module).modules.items():
        if name and not any(name.startswith(f"{parent}.") for parent in found):
            found[name] = part
    return found


def constructor_arguments(module: Module) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """What it was built with, less what only chose its starting weights."""
    args, kwargs = module._arguments
    names = list(inspect.signature(type(module).__init__).parameters)[1:]
    blanked = [i for i, name in enumerate(names) if name in _STARTING_ARGUMENTS]
    return (
        tuple(None if i in blanked else value for i, value in enumerate(args)),
        {name: value for name, value in kwargs.items() if name not in _STARTING_ARGUMENTS},
    )


def check_sizes(**sizes: Any) -> None:
    """Each must be a positive integer."""
    for name, size in sizes.items():
        if isinstance(size, bool) or not hasattr(size, "__index__"):
            raise TypeError(f"{name} must be an integer, not {size!r}")
        if size < 1:
            raise ValueError(f"{name} must be at least 1, not {size}")


def _brief(value: Any) -> str:
    return repr(value) if value is None or isinstance(value, int | float | str) else "..."
