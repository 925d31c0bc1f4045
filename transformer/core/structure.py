"""What a module holds: finding its parts and parameters, and putting one in another's place."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, TypeGuard

from .parameter import Parameter

if TYPE_CHECKING:
    from .module import Module

CONTAINERS = (list, tuple, dict)
LONGEST_WATCHED = 100  # a longer list of plain data, such as a vocabulary, is taken to stay plain
_DEEPEST = 50  # a list may hold itself

Watched = list[tuple[Collection[object], list[object]]]  # lists and dict views, and their items

# Replaced whenever a module gains or loses an attribute that can hold parameters. A module does
# not know its parents, so this one token tells them all to look again.
_structure = object()


def structure_changed() -> None:
    global _structure
    _structure = object()


def is_module(item: object) -> TypeGuard[Module]:
    return hasattr(type(item), "_members")


def is_only_parts(item: object, depth: int = 0) -> bool:
    """Whether it is a part, or a list or dict that `place` can make again from its parts' names."""
    if not isinstance(item, CONTAINERS):
        return isinstance(item, Parameter) or is_module(item)
    if isinstance(item, dict):
        if not all(type(key) is str and not key.isdigit() and "." not in key for key in item):
            return False
        item = item.values()
    return bool(item) and depth < _DEEPEST and all(is_only_parts(each, depth + 1) for each in item)


class Contents:
    """What a module holds, by dotted name, in the order of its attributes. Its own name is ""."""

    def __init__(self, root: Module) -> None:
        self.modules: dict[str, Module] = {"": root}
        self.parameters: dict[str, Parameter] = {}
        self.ties: dict[str, str] = {}  # a further name of something, to its first
        self._names = {id(root): ""}  # of what the dicts above keep alive, so no id is reused
        self._structure = _structure
        self._watched: Watched = []
        self._search(root, "")

    def is_current(self) -> bool:
        """Whether a new search would find the same."""
        for container, items in self._watched:
            if len(container) != len(items) or True in map(operator.is_not, container, items):
                return False
        return self._structure is _structure

    def of_heads(self) -> set[Parameter]:
        """The parameters of every part that a module calls its head."""
        heads = (module.get_head() for module in self.modules.values())
        return {p for head in heads if head is not None for p in head.parameters().values()}

    def _search(self, module: Module, prefix: str) -> None:
        for key, item in held_by(module, self._watched):
            name = prefix + key
            if id(item) in self._names:
                self.ties[name] = self._names[id(item)]
            elif name in self.parameters or name in self.modules:
                raise ValueError(f"two parts of the model have the name {name!r}")
            elif isinstance(item, Parameter):
                self._names[id(item)], self.parameters[name] = name, item
                if not item._has_module:
                    item._cast(module.dtype)
            else:
                self._names[id(item)], self.modules[name] = name, item
                self._search(item, name + ".")


def held_by(module: Module, watched: Watched) -> Iterator[tuple[str, Module | Parameter]]:
    """What it holds directly, or in lists and dicts. Those are added to `watched`."""

    def search(item: object, name: str, outer: set[int]) -> Iterator[tuple[str, Any]]:
        if isinstance(item, Parameter) or is_module(item):
            yield name, item
        elif isinstance(item, CONTAINERS) and id(item) not in outer:  # it may hold itself
            pairs = list(item.items() if isinstance(item, dict) else enumerate(item))
            inner = [pair for pair in pairs if type(pair[1]) not in (str, int, float)]
            found = [x for k, v in inner for x in search(v, f"{name}.{k}", outer | {id(item)})]
            if not isinstance(item, tuple) and (found or len(item) <= LONGEST_WATCHED):
                views = (item.keys(), item.values()) if isinstance(item, dict) else (item,)
                watched.extend((view, list(view)) for view in views)
            yield from found

    for name, member in module._members().items():
        yield from search(member, name, set())


def place(root: Module, name: str, item: Module | Parameter | None) -> None:
    """Puts it where that dotted name is, making any list or dict on the way. None removes."""
    *path, last = name.split(".")
    holder: Any = root
    for step, following in zip(path, [*path[1:], last], strict=False):
        if (inner := _item(holder, step)) is None:
            _put(holder, step, inner := [] if following.isdigit() else {}, name)
        holder = inner
    _put(holder, last, item, name)
    structure_changed()


def _item(holder: Any, step: str) -> object:
    if isinstance(holder, list | tuple):
        return holder[int(step)] if int(step) < len(holder) else None
    members = holder if isinstance(holder, dict) else holder._members()
    return next((item for key, item in members.items() if str(key) == step), None)


def _put(holder: object, step: str, item: object, name: str) -> None:
    if isinstance(holder, list):
        holder[int(step) : int(step) + 1] = [] if item is None else [item]
    elif isinstance(holder, dict) and item is not None:
        holder[next((key for key in holder if str(key) == step), step)] = item
    elif is_module(holder) and item is not None:
        object.__setattr__(holder, step, item)
    else:
        raise ValueError(f"the model's {name} is not as it was saved, and cannot be made so")
