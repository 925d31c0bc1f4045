"""Classes by name. A file or a pickle names ours as the package exports them, so they can move."""

import sys
from collections.abc import Callable, Iterator
from typing import TypeVar

from .types import Json

Base = TypeVar("Base")


def public_class(name: str) -> type | None:
    package = sys.modules["transformer"]
    found = getattr(package, name) if name in package.__all__ else None
    return found if isinstance(found, type) else None


def is_public(cls: type) -> bool:
    return public_class(cls.__name__) is cls


def name_of(cls: type) -> Json:
    return {"class": cls.__name__} | ({} if is_public(cls) else {"module": cls.__module__})


def class_named(saved: Json, base: type[Base]) -> type[Base]:
    """Undoes `name_of`. It imports nothing, so a user's class must be defined by now."""
    name, module = saved["class"], saved.get("module")
    named = [c for c in _subclasses(base) if c.__name__ == name and is_public(c) != bool(module)]
    if not named:
        advice = "define or import it first" if module else "upgrade fwmatrix"
        raise ValueError(f"it needs the class {name}; {advice}")
    # The module's name can differ, as a script's is __main__. A notebook's latest definition wins.
    return ([c for c in named if c.__module__ == module] or named)[-1]


def _subclasses(cls: type[Base]) -> Iterator[type[Base]]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _subclasses(subclass)


def reduce_by_name(item: object) -> tuple[Callable[[str], object], tuple[str], object]:
    """How an instance of a public class is pickled."""
    state = item.__getstate__() if hasattr(item, "__getstate__") else vars(item)
    return blank, (type(item).__name__,), state


def blank(name: str) -> object:
    """An instance with no state yet. Pickles name this function, so it must stay here."""
    return bare(getattr(sys.modules["transformer"], name))


def made(name: str, *arguments: object) -> object:
    """An instance from its constructor. Pickles name this function too."""
    return getattr(sys.modules["transformer"], name)(*arguments)


def bare(cls: type[Base]) -> Base:
    """An instance whose constructor has not run.

    It gets a dict of its own, as the one that `vars` would make is several times slower to read.
    """
    instance = object.__new__(cls)
    object.__setattr__(instance, "__dict__", {})
    return instance
