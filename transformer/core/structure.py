"""What a module holds: finding its parts and parameters, and what it was built from."""

import inspect
import operator
import textwrap
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from fwmatrix import Matrix

from .parameter import Packing, Parameter
from .plain import encode

Same = TypeVar("Same", bound="Part")
TRAINING = ContextVar("training", default=True)  # if false, nothing is written to a module

# Replaced whenever a module gains or loses an attribute that can hold parameters. A module does
# not know its parents, so this one token tells them all to look again.
_structure = object()


class Part:
    """The side of a Module that can be searched, copied and saved."""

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

    def _packings(self, precision: str | None) -> dict[Parameter, Packing]:
        """Those of its own parameters that gain by being packed."""
        return {}

    def _fused(self) -> dict[str, list[int]]:
        """Its Linears that are several side by side, by attribute, with the widths of those."""
        return {}

    def _upgrade(self, weights: dict[str, Any]) -> None:
        """Bring weights that an earlier release saved for this model up to date, in place."""

    def _set_dtype(self, dtype: Any) -> None:
        """Of this module alone, and not of its parameters."""
        self.dtype = Matrix.zeros(0, dtype=dtype).dtype

    def _parameters(self) -> dict[str, Parameter]:
        """Searching at each step would cost as much as a small model's step."""
        found: _Found | None = self.__dict__.get("_found")
        if found is None or not found.is_current():
            structure, contents = _structure, Contents(self)
            found = _Found(contents.parameters, structure, contents.containers)
            if TRAINING.get():
                self.__dict__["_found"] = found
        return found.parameters

    def __setattr__(self, name: str, value: Any) -> None:
        old = self.__dict__.get(name)
        if isinstance(old, Parameter) and not isinstance(value, Parameter | Part | None):
            raise TypeError(
                f"{name} is a Parameter, and would no longer be trained or saved; assign to "
                f"{name}.value instead"
            )
        super().__setattr__(name, value)
        if isinstance(value, _SEARCHED) or isinstance(old, _SEARCHED):
            structure_changed()
            if not isinstance(value, Part):
                Contents(self)  # gives new parameters this module's dtype

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        structure_changed()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in _TRANSIENT}

    def __repr__(self) -> str:
        args, kwargs = essential(type(self), **self._arguments)
        shown = [*map(_brief, args), *(f"{k}={_brief(v)}" for k, v in kwargs.items())]
        shown += [] if self.dtype == Part.dtype else [f"dtype='{self.dtype}'"]
        lines = [f"{type(self).__name__}({', '.join(shown)})"]
        lines += [
            textwrap.indent(f"{name}: {part!r}", "  ") for name, part in children(self).items()
        ]
        return "\n".join(lines)


class Contents:
    """What a module holds, by dotted name, in the order of its attributes. Its own name is ""."""

    def __init__(self, root: Part) -> None:
        self.modules: dict[str, Part] = {"": root}
        self.parameters: dict[str, Parameter] = {}
        self.own_parameters: list[Parameter] = []  # those that no part holds before it
        self.ties: dict[str, str] = {}  # a further name of something, to its first
        self.containers: list[tuple[Any, list[Any]]] = []  # lists and dict views, and their items
        self._names = {id(root): ""}  # of what the dicts above keep alive, so no id is reused
        self._open: set[int] = set()  # the containers being searched, as one may hold itself
        self._search_module(root, "")

    def _search_module(self, module: Part, prefix: str) -> None:
        for key, item in list(module.__dict__.items()):
            if isinstance(item, _SEARCHED) and key not in _NOT_SEARCHED:
                self._add(item, prefix + key, module)

    def _add(self, item: Any, name: str, owner: Part) -> None:
        if not isinstance(item, Parameter | Part):
            self._search_container(item, name, owner)
        elif id(item) in self._names:
            self.ties[name] = self._names[id(item)]
        elif name in self.parameters or name in self.modules:
            raise ValueError(f"two parts of the model have the name {name!r}")
        elif isinstance(item, Part):
            self._names[id(item)], self.modules[name] = name, item
            self._search_module(item, name + ".")
        else:
            self._names[id(item)], self.parameters[name] = name, item
            if owner is self.modules[""]:
                self.own_parameters.append(item)
            if not item._has_module:
                item._cast(owner.dtype)

    def _search_container(self, container: Any, name: str, owner: Part) -> None:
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


_SEARCHED = (Parameter, Part, list, tuple, dict)
_TRANSIENT = frozenset(["_record", "_spans", "_last_call", "_last_batch", "_found"])
_NOT_SEARCHED = _TRANSIENT | {"_arguments", "_vocab"}


def structure_changed() -> None:
    global _structure
    _structure = object()


def is_built_in(definition: Any) -> bool:
    """Whether a class or function is this package's, rather than a user's."""
    return str(getattr(definition, "__module__", "")).startswith("transformer.")


def children(module: Part) -> dict[str, Part]:
    """The modules that it holds directly, or in lists and dicts."""
    found: dict[str, Part] = {}
    for name, part in Contents(module).modules.items():
        if name and not any(name.startswith(f"{parent}.") for parent in found):
            found[name] = part
    return found


def _constructor_arguments(
    cls: type[Part], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Encoded now, before anything can change them, and with None for what need not be kept."""

    def kept(name: str | None, value: Any) -> Any:
        needless = (
            (name == "seed" and not hasattr(value, "__index__"))
            or (name == "embeddings" and isinstance(value, Mapping))  # they become weights
            # A vocabulary is saved as an attribute, and a Sequential's layers as its parts.
            or (name in ("vocab", None) and is_built_in(cls.__init__))
        )
        return None if needless else encode(value)

    declared = list(inspect.signature(cls.__init__).parameters.values())[1:] if args else []
    names = {i: p.name for i, p in enumerate(declared) if p.kind <= p.POSITIONAL_OR_KEYWORD}
    return {
        "args": [kept(names.get(i), value) for i, value in enumerate(args)],
        "kwargs": {name: kept(name, value) for name, value in kwargs.items()},
    }


def essential(cls: type, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Arguments in one spelling: by name if they have a default, and only if they differ from it.

    The dtype is left out, since a part's may have changed since.
    """
    declared = dict(list(inspect.signature(cls.__init__).parameters.items())[1:])  # type: ignore[misc]
    optional = [p for p in declared.values() if p.kind is p.POSITIONAL_OR_KEYWORD][: len(args)]
    named = {
        p.name: value for p, value in zip(optional, args, strict=False) if p.default != p.empty
    }
    return args[: len(args) - len(named)], {
        name: value
        for name, value in (named | kwargs).items()
        if name != "dtype" and value != getattr(declared.get(name), "default", None)
    }


def _brief(value: Any) -> str:
    return repr(value) if value is None or isinstance(value, int | float | str) else "..."
