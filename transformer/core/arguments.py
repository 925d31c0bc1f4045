"""What a module's constructor was given, to show it and to call it again."""

import inspect
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from .classes import is_public
from .types import Json
from .values import encode


class Arguments(NamedTuple):
    """Encoded at the call, before anything can change them."""

    args: list[object]
    kwargs: Json

    @classmethod
    def of(cls, kind: type, args: tuple[object, ...], kwargs: Json) -> "Arguments":
        def kept(name: str | None, value: object) -> object:
            if name == "seed" and not hasattr(value, "__index__"):
                return None  # it only chose the starting weights
            if name == "embeddings" and isinstance(value, Mapping):
                return None  # they became weights
            is_only_shown = hasattr(value, "__len__") and not needs_constructor(kind)
            return {"opaque": "..."} if is_only_shown and type(value) is not str else encode(value)

        names = dict(enumerate(_by_place(kind)))
        return cls(
            [kept(names.get(i), value) for i, value in enumerate(args)],
            {name: kept(name, value) for name, value in kwargs.items()},
        )

    def by_name(self, kind: type) -> Json:
        """With the defaults of those that were left out."""
        declared = _declared(kind).values()
        defaults = {p.name: p.default for p in declared if p.default is not p.empty}
        return defaults | dict(zip(_by_place(kind), self.args, strict=False)) | self.kwargs

    def shown(self, kind: type) -> list[str]:
        """By name if they have a default, and only if they differ from it."""
        declared = _declared(kind)
        optional = [
            n for n in _by_place(kind) if declared[n].default is not inspect.Parameter.empty
        ]
        required = len(_by_place(kind)) - len(optional) if optional else len(self.args)
        named = dict(zip(optional, self.args[required:], strict=False)) | self.kwargs
        placed, variadic = [*map(_brief, self.args[:required])], len(_by_place(kind))
        if "..." in placed[variadic:]:  # such as a Sequential's layers, which are listed below it
            placed[variadic:] = ["..."]
        return placed + [
            f"{name}={_brief(value)}"
            for name, value in named.items()
            if name != "dtype" and value != getattr(declared.get(name), "default", None)
        ]


def needs_constructor(kind: type) -> bool:
    """A public class's constructor leaves nothing that a file does not hold. A user's may."""
    return not is_public(next(base for base in kind.__mro__ if "__init__" in vars(base)))


@lru_cache(256)
def _declared(kind: type) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(kind.__init__).parameters.items())[1:])  # type: ignore[misc]


def _by_place(kind: type) -> list[str]:
    return [p.name for p in _declared(kind).values() if p.kind <= p.POSITIONAL_OR_KEYWORD]


def _brief(value: object) -> str:
    return repr(value) if value is None or isinstance(value, int | float | str) else "..."
