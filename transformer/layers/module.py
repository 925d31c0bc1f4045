"""The base of every layer and model."""

import copy
import inspect
import operator
import os
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from fwmatrix import Generator, Matrix, asmatrix

from .parameter import Parameter, check_allowance
from .plain import encode

Seed: TypeAlias = int | Generator | None
Same = TypeVar("Same", bound="Module")

_TRAINING = ContextVar("training", default=True)

# Replaced whenever a module gains or loses an attribute that can hold parameters. A module does
# not know its parents, so this one token tells them all to look again.
_structure = object()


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
    _arguments: dict[str, Any]  # so that a checkpoint can build it again

    def __new__(cls: type[Same], *args: Any, **kwargs: Any) -> Same:
        module = super().__new__(cls)
        module.__dict__["_arguments"] = _constructor_arguments(cls, args, kwargs)
        return module

    def __init__(self, *, dtype: Any = "float32") -> None:
        self.dtype = Matrix.zeros(0, dtype=dtype).dtype
        for parameter in Contents(self).own_parameters:  # those assigned before this call
            parameter._cast(self.dtype)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_consume" not in vars(cls):  # an inherited shortcut would skip this class's forward
            cls._consume = Module._consume  # type: ignore[method-assign]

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
        """Keep `values` for the next `backward`, unless this is inference.

        They are not copied, so pass a copy of what may be changed in place before then.
        """
        if _TRAINING.get():
            self.__dict__["_record"] = values

    def recall(self) -> tuple[Any, ...]:
        """What the last `forward` remembered. It can be had only once."""
        return self._take("_record")

    def parameters(self) -> dict[str, Parameter]:
        """Every Parameter by its dotted name; a tied one under its first name only."""
        found: _Found | None = self.__dict__.get("_found")
        if found is None or not found.is_current():
            structure, contents = _structure, Contents(self)
            found = _Found(contents.parameters, structure, contents.containers)
            if _TRAINING.get():  # searching at each step would cost as much as a small model's step
                self.__dict__["_found"] = found
        return found.parameters.copy()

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
            module._set_dtype(dtype)
        for parameter in contents.parameters.values():
            parameter._cast(dtype)
        return twin

    def pack(self: Same, precision: str | None = None) -> Same:
        """Lay the weights out for fast inference, in place. Returns the module.

        With "int8" they are also rounded to 8 bits, for good. Training unpacks them again.
        """
        check_precision(precision, self.dtype)
        for module in Contents(self).modules.values():
            module._pack(precision)
        return self

    def save_weights(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint, which `load_weights` reads."""
        from transformer import checkpoint  # which needs this class

        checkpoint.save(self, path)

    def load_weights(self, path: str | os.PathLike[str]) -> None:
        """Take a checkpoint's weights. Every name and shape is checked before any is changed."""
        from transformer import checkpoint

        checkpoint.load_weights(self, path)

    def _keep(self, *values: Any) -> None:
        """`remember` for the built-in modules, which leaves that free for their subclasses."""
        if _TRAINING.get():
            self.__dict__["_kept"] = values

    def _take(self, record: str = "_kept") -> tuple[Any, ...]:
        try:
            values: tuple[Any, ...] = self.__dict__.pop(record)
        except KeyError:
            raise RuntimeError(
                f"{type(self).__name__}.backward needs a forward before it: one for each "
                "backward, and outside inference(). To use the same weights twice in a model, "
                "give two layers the same Parameter"
            ) from None
        return values

    def _private(self, x: Any) -> Matrix:
        """The input to keep: in training a copy, since the caller may go on to `x += ...`."""
        return Matrix(x, self.dtype) if _TRAINING.get() else asmatrix(x, self.dtype)

    def _consume(self, x: Any) -> Any:
        """`forward` of an x that nothing will change, so that a layer can skip `_private`."""
        return self.forward(x)

    def _pack(self, precision: str | None) -> None:
        """Pack those of its own parameters that gain by it."""

    def _set_dtype(self, dtype: Any) -> None:
        """Of this module alone, and not of its parameters."""
        self.dtype = Matrix.zeros(0, dtype=dtype).dtype

    def __setattr__(self, name: str, value: Any) -> None:
        old = self.__dict__.get(name)
        if isinstance(old, Parameter) and not (
            value is None or isinstance(value, Parameter | Module)
        ):
            raise TypeError(
                f"{name} is a Parameter, and would no longer be trained or saved; assign to "
                f"{name}.value instead"
            )
        super().__setattr__(name, value)
        if name == "forward":  # replaced on this one object, perhaps to watch it
            self.__dict__["_consume"] = partial(Module._consume, self)
        if isinstance(value, _SEARCHED) or isinstance(old, _SEARCHED):
            structure_changed()
            if not isinstance(value, Module):
                Contents(self)  # gives new parameters this module's dtype

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        structure_changed()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in _TRANSIENT}

    def __repr__(self) -> str:
        shown = [_brief(value) for value in self._arguments["args"]]
        shown += [
            f"{name}={_brief(value)}"
            for name, value in self._arguments["kwargs"].items()
            if name != "dtype" and value is not None
        ]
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
        self.own_parameters: list[Parameter] = []  # those that no part holds before it
        self.ties: dict[str, str] = {}  # a further name of something, to its first
        self.containers: list[tuple[Any, list[Any]]] = []  # lists and dict views, and their items
        self._names = {id(root): ""}  # of what the dicts above keep alive, so no id is reused
        self._open: set[int] = set()  # the containers being searched, as one may hold itself
        self._search_module(root, "")

    def _search_module(self, module: Module, prefix: str) -> None:
        for key, item in list(module.__dict__.items()):
            if isinstance(item, _SEARCHED) and key not in _NOT_SEARCHED:
                self._add(item, prefix + key, module)

    def _add(self, item: Any, name: str, owner: Module) -> None:
        if not isinstance(item, Parameter | Module):
            self._search_container(item, name, owner)
        elif id(item) in self._names:
            self.ties[name] = self._names[id(item)]
        elif name in self.parameters or name in self.modules:
            raise ValueError(f"two parts of the model have the name {name!r}")
        elif isinstance(item, Module):
            self._names[id(item)], self.modules[name] = name, item
            self._search_module(item, name + ".")
        else:
            self._names[id(item)], self.parameters[name] = name, item
            if owner is self.modules[""]:
                self.own_parameters.append(item)
            if not item._has_module:
                item._cast(owner.dtype)

    def _search_container(self, container: Any, name: str, owner: Module) -> None:
        if id(container) in self._open:
            return
        self._open.add(id(container))
        keyed = isinstance(container, dict)
        for view in (container.keys(), container.values()) if keyed else (container,):
            self.containers.append((view, list(view)))
        for key, item in container.items() if keyed else enumerate(container):
            if isinstance(item, _SEARCHED):
                self._add(item, f"{name}.{key}", owner)
        self._open.remove(id(container))


class _Found(NamedTuple):
    """A search's result, and what tells whether it still holds."""

    parameters: dict[str, Parameter]
    structure: object
    containers: list[tuple[Any, list[Any]]]

    def is_current(self) -> bool:
        for container, items in self.containers:
            if len(container) != len(items) or any(map(operator.is_not, container, items)):
                return False
        return self.structure is _structure


_SEARCHED = (Parameter, Module, list, tuple, dict)
_TRANSIENT = frozenset(["_record", "_kept", "_last_batch", "_found"])
_NOT_SEARCHED = _TRANSIENT | {"_arguments", "_vocab"}


def structure_changed() -> None:
    global _structure
    _structure = object()


def is_built_in(definition: Any) -> bool:
    """Whether a class or function is this package's, rather than a user's."""
    return str(getattr(definition, "__module__", "")).startswith("transformer.")


def children(module: Module) -> dict[str, Module]:
    """The modules that it holds directly, or in lists and dicts."""
    found: dict[str, Module] = {}
    for name, part in Contents(module).modules.items():
        if name and not any(name.startswith(f"{parent}.") for parent in found):
            found[name] = part
    return found


def _constructor_arguments(
    cls: type[Module], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Encoded now, before anything can change them, and with None for what need not be kept."""

    def kept(name: str | None, value: Any) -> Any:
        needless = (
            (name == "seed" and not hasattr(value, "__index__"))
            or (name == "embeddings" and isinstance(value, Mapping))  # they become weights
            or (name == "vocab" and is_built_in(cls.__init__))  # saved as an attribute
        )
        return None if needless else encode(value)

    declared = list(inspect.signature(cls.__init__).parameters.values())[1:] if args else []
    names = {i: p.name for i, p in enumerate(declared) if p.kind <= p.POSITIONAL_OR_KEYWORD}
    return {
        "args": [kept(names.get(i), value) for i, value in enumerate(args)],
        "kwargs": {name: kept(name, value) for name, value in kwargs.items()},
    }


def check_sizes(**sizes: Any) -> None:
    """Each must be a positive integer."""
    for name, size in sizes.items():
        if isinstance(size, bool) or not hasattr(size, "__index__"):
            raise TypeError(f"{name} must be an integer, not {size!r}")
        if size < 1:
            raise ValueError(f"{name} must be at least 1, not {size}")
        if name != "max_seq_len":  # which needs no weights where positions are sinusoids
            check_allowance(size)


def check_precision(precision: str | None, dtype: Any = "float32") -> None:
    choices = [str(dtype), "int8"] if dtype == "float32" else [str(dtype)]
    if precision is not None and precision not in choices:
        raise ValueError(f"precision must be {' or '.join(map(repr, choices))}, not {precision!r}")


def _brief(value: Any) -> str:
    return repr(value) if value is None or isinstance(value, int | float | str) else "..."
