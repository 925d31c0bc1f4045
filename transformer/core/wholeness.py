"""Whether a model would load as it is. A file holds no code, so only a trial can tell."""

import copyreg
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

from .building import assemble
from .checkpoint import describe, label_of
from .module import Module
from .structure import Contents

_ATOMS = str, bytes, int, float, bool, complex, type(None)
_ADVICE = (
    "Keep it as plain data, a Matrix or an array; or make it in the constructor; or delete it. "
    "Otherwise call save_weights, and later load_weights on a model that you build"
)


def check_whole(model: Module) -> None:
    """What is not plain data is not saved, so a constructor must give it again."""
    saved, ours = describe(model), Contents(model)
    try:
        theirs = Contents(assemble(saved))
    except Exception as error:  # a user's constructor may raise anything
        raise ValueError(f"this model would not load again: {error}. {_ADVICE}") from error
    comparison = _Comparison(ours, theirs)
    for name, entry in saved.sections["model"]["parts"].items():
        part, twin = ours.modules[name], theirs.modules[name]
        for attribute in entry["unsaved"]:
            if not comparison.alike(part._members()[attribute], twin._members()[attribute]):
                raise ValueError(
                    f"{type(part).__name__}.{attribute} cannot be saved, and is not as the "
                    f"constructor makes it. {_ADVICE}"
                )


class _Comparison:
    """Of values in two models, in which parts of the same name count as the same."""

    def __init__(self, *models: Contents) -> None:
        self._names = {
            id(item): name
            for contents in models
            for name, item in [*contents.modules.items(), *contents.parameters.items()]
        }
        self._begun: dict[tuple[int, int], object] = {}  # which keeps them, so no id is reused

    def alike(self, a: object, b: object) -> bool:
        if a is b or (id(a), id(b)) in self._begun:  # a value may hold itself
            return True
        if id(a) in self._names or id(b) in self._names:
            return self._names.get(id(a)) == self._names.get(id(b))
        if type(a).__qualname__ != type(b).__qualname__:
            return False
        if type(a) in _ATOMS or isinstance(a, CodeType):
            return a == b or (a != a and b != b)  # NaN
        self._begun[id(a), id(b)] = a, b
        first, second = _pieces(a), _pieces(b)
        return len(first) == len(second) and all(map(self.alike, first, second))


def _pieces(value: Any) -> list[object]:
    """All that decides how it acts: for most objects, what a pickle would keep."""
    if type(value) in (list, tuple):
        return list(value)
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *captured]
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # a class, a lock or an open file; each kind raises its own
        return [label_of(value)]
    return [list(each) if isinstance(each, Iterator) else each for each in reduced]
